/* Vectors in registers, and moving them at any alignment. A lane is one element or unit of a vector. Lane numbers and
 * widths are constants wherever speed matters, and then all of this folds to a few instructions. */
#ifndef KERNELS_GPU_VEC_H
#define KERNELS_GPU_VEC_H

typedef GLOBAL unsigned char *bytes;

#define SMALLER(a, b) ((a) < (b) ? (a) : (b))
/* An unrolled loop over i below n, where n becomes a constant only after inlining. The bound, `most`, is one already,
 * for compilers that unroll first. */
#define EACH(i, n, most) UNROLL for (int i = 0; i < (most); i++) if (i < (n)) /* NOLINT(bugprone-macro-parentheses) */
#define EACH_LANE(i, width) EACH(i, GPU_VEC_BYTES / (width), GPU_VEC_BYTES)
#define EACH_UNIT(k, n) EACH(k, n, GPU_UNITS_PER_THREAD(1))
#define LOAD_ITEM(type, table, i) LOAD(type, (table) + (uint64_t)(i) * sizeof(type))

DEVICE vec make_vec(uint32_t x, uint32_t y, uint32_t z, uint32_t w) {
    vec v;
    v.x = x, v.y = y, v.z = z, v.w = w;
    return v;
}

DEVICE vec zero_vec(void) { return make_vec(0, 0, 0, 0); }

DEVICE uint32_t get_word(vec v, int i) { return i == 0 ? v.x : i == 1 ? v.y : i == 2 ? v.z : v.w; }

DEVICE uint32_t lane_mask(int width) { return 0xffffffffU >> (32 - 8 * width); }

DEVICE uint64_t get_lane(vec v, int i, int width) {
    if (width == 8)
        return (uint64_t)get_word(v, 2 * i + 1) << 32 | get_word(v, 2 * i);
    return get_word(v, i * width / 4) >> (i * width % 4 * 8) & lane_mask(width);
}

/* Sets a lane that was zero. */
DEVICE vec with_lane(vec v, int i, int width, uint64_t value) {
    const uint32_t low = (uint32_t)value, high = (uint32_t)(value >> 32);
    if (width == 8)
        return i == 0 ? make_vec(low, high, v.z, v.w) : make_vec(v.x, v.y, low, high);
    const int word = i * width / 4;
    const uint32_t bits = (low & lane_mask(width)) << (i * width % 4 * 8);
    return make_vec(v.x | (word == 0 ? bits : 0), v.y | (word == 1 ? bits : 0), v.z | (word == 2 ? bits : 0),
                    v.w | (word == 3 ? bits : 0));
}

DEVICE uint64_t load_lane(bytes p, int width) {
    if (width == 8)
        return LOAD(uint64_t, p);
    return width == 4 ? LOAD(uint32_t, p) : width == 2 ? LOAD(uint16_t, p) : LOAD(uint8_t, p);
}

DEVICE void store_lane(bytes p, int width, uint64_t value) {
    if (width == 8)
        STORE(uint64_t, p, value);
    else if (width == 4)
        STORE(uint32_t, p, (uint32_t)value);
    else if (width == 2)
        STORE(uint16_t, p, (uint16_t)value);
    else
        STORE(uint8_t, p, (uint8_t)value);
}

/* A unit is a whole vector or its first lane. */
DEVICE vec load_unit(bytes p, int width) {
    return width == GPU_VEC_BYTES ? LOAD(vec, p) : with_lane(zero_vec(), 0, width, load_lane(p, width));
}

DEVICE void store_unit(bytes p, int width, vec v) {
    if (width == GPU_VEC_BYTES)
        STORE(vec, p, v);
    else
        store_lane(p, width, get_lane(v, 0, width));
}

/* One element in every lane. A width of 0 reads nothing and gives zeros. */
DEVICE vec load_repeated(bytes p, int width) {
    if (width == 0)
        return zero_vec();
    const uint64_t value = load_lane(p, width);
    const uint32_t low = (uint32_t)value * (width == 1 ? 0x01010101U : width == 2 ? 0x00010001U : 1U);
    const uint32_t high = width == 8 ? (uint32_t)(value >> 32) : low;
    return make_vec(low, high, low, high);
}

DEVICE int misalignment(bytes p, int width) { return (int)((size_t)p & (size_t)(width - 1)); }

DEVICE uint32_t funnel(uint32_t low, uint32_t high, int bits) {
    return (uint32_t)(((uint64_t)high << 32 | low) >> bits);
}

/* A vector that may start within a word. Shifting it into place waits for its loads, so that is a step of its own. */
typedef struct {
    vec words;
    uint32_t last;
    int skew_bits;
} skewed_vec;

DEVICE skewed_vec not_skewed(vec v) {
    skewed_vec s;
    s.words = v, s.last = 0, s.skew_bits = 0;
    return s;
}

/* 16 bytes from a multiple of `width`. Reads whole every aligned word that holds one of them, which stays inside the
 * allocation because its size is a multiple of 4. */
DEVICE skewed_vec load_skewed(bytes p, int width) {
    if (misalignment(p, GPU_VEC_BYTES) == 0)
        return not_skewed(LOAD(vec, p));
    const int skew = width < 4 ? misalignment(p, 4) : 0;
    p -= skew;
    skewed_vec s;
    s.words = make_vec(LOAD(uint32_t, p), LOAD(uint32_t, p + 4), LOAD(uint32_t, p + 8), LOAD(uint32_t, p + 12));
    s.last = skew ? LOAD(uint32_t, p + 16) : 0;
    s.skew_bits = 8 * skew;
    return s;
}

DEVICE vec straighten(skewed_vec s) {
    return make_vec(funnel(s.words.x, s.words.y, s.skew_bits), funnel(s.words.y, s.words.z, s.skew_bits),
                    funnel(s.words.z, s.words.w, s.skew_bits), funnel(s.words.w, s.last, s.skew_bits));
}

/* As much of a vector as lies within `n_bytes`, which may be negative or more than a vector. The rest is zeros. */
DEVICE vec load_part(bytes p, int n_bytes, int width) {
    if (n_bytes >= GPU_VEC_BYTES)
        return misalignment(p, GPU_VEC_BYTES) == 0 ? LOAD(vec, p) : straighten(load_skewed(p, width));
    vec v = zero_vec();
    EACH_LANE(i, width) {
        if (i * width < SMALLER(n_bytes, GPU_VEC_BYTES - width))
            v = with_lane(v, i, width, load_lane(p + i * width, width));
    }
    return v;
}

DEVICE void store_part(bytes p, int n_bytes, int width, vec v) {
    if (n_bytes >= GPU_VEC_BYTES && misalignment(p, GPU_VEC_BYTES) == 0) {
        STORE(vec, p, v);
        return;
    }
    EACH_LANE(i, width) {
        if (i * width < n_bytes)
            store_lane(p + i * width, width, get_lane(v, i, width));
    }
}

#endif
