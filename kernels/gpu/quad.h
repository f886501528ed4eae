/* Four elements of any real type, as their bits. The kernels that use quads learn their types and function at run time:
 * every thread takes the same branches, which cost little beside the memory traffic, and one kernel serves them all. */

#define EACH_OF_QUAD(i) UNROLL for (int i = 0; i < GPU_QUAD; i++) /* NOLINT(bugprone-macro-parentheses) */

DEVICE int is_whole_quad(bytes p, int n, int width) {
    return n >= GPU_QUAD && misalignment(p, SMALLER(GPU_QUAD * width, GPU_VEC_BYTES)) == 0;
}

DEVICE void load_narrow_quad(uint64_t *quad, bytes p, int width) {
    const vec v = load_unit(p, GPU_QUAD * width);
    EACH_OF_QUAD(i) quad[i] = get_lane(v, i, width);
}

DEVICE void store_narrow_quad(bytes p, const uint64_t *quad, int width) {
    vec v = zero_vec();
    EACH_OF_QUAD(i) v = with_lane(v, i, width, quad[i]);
    store_unit(p, GPU_QUAD * width, v);
}

/* The first n elements, which may be more than there are. The rest are zeros. */
DEVICE void load_quad(uint64_t *quad, bytes p, int n, int width) {
    if (!is_whole_quad(p, n, width)) {
        EACH_OF_QUAD(i) quad[i] = i < n ? load_lane(p + i * width, width) : 0;
    } else if (width == 8) {
        const vec low = LOAD(vec, p), high = LOAD(vec, p + GPU_VEC_BYTES);
        EACH_OF_QUAD(i) quad[i] = get_lane(i < 2 ? low : high, i % 2, 8);
    } else if (width == 4) {
        load_narrow_quad(quad, p, 4);
    } else if (width == 2) {
        load_narrow_quad(quad, p, 2);
    } else {
        load_narrow_quad(quad, p, 1);
    }
}

DEVICE void store_quad(bytes p, const uint64_t *quad, int n, int width) {
    if (!is_whole_quad(p, n, width)) {
        EACH_OF_QUAD(i) {
            if (i < n)
                store_lane(p + i * width, width, quad[i]);
        }
    } else if (width == 8) {
        STORE(vec, p, with_lane(with_lane(zero_vec(), 0, 8, quad[0]), 1, 8, quad[1]));
        STORE(vec, p + GPU_VEC_BYTES, with_lane(with_lane(zero_vec(), 0, 8, quad[2]), 1, 8, quad[3]));
    } else if (width == 4) {
        store_narrow_quad(p, quad, 4);
    } else if (width == 2) {
        store_narrow_quad(p, quad, 2);
    } else {
        store_narrow_quad(p, quad, 1);
    }
}
