/* Elementwise sums of any number of sources, for one TYPE. A thread reads its vectors of every source before it writes
 * them, so dst may be any of the sources. */
#ifndef KERNELS_GPU_ADD_H
#define KERNELS_GPU_ADD_H

#define ADD_VECS GPU_ADD_VECS_PER_THREAD

DEVICE gpu_address source_at(PARAM const gpu_add_args *args, bytes table, uint32_t i) {
    if (args->src_table)
        return LOAD_ITEM(gpu_address, table, i);
    return args->srcs[i];
}

/* The offset of the thread's vector k, from the start of the block's share. */
DEVICE int vec_offset(int k) { return (k * GPU_THREADS + (int)THREAD) * GPU_VEC_BYTES; }

DEVICE void load_vecs(vec *vecs, bytes share, int share_bytes, int is_plain, int width) {
    if (is_plain) {
        UNROLL for (int k = 0; k < ADD_VECS; k++) vecs[k] = LOAD(vec, share + vec_offset(k));
    } else {
        UNROLL for (int k = 0; k < ADD_VECS; k++) {
            vecs[k] = load_part(share + vec_offset(k), share_bytes - vec_offset(k), width);
        }
    }
}

#endif

/* Where the thread keeps sum i between launches. */
DEVICE bytes TYPED(carried)(bytes carry, int i) {
    return carry + (((uint64_t)BLOCK * ADD_VECS * LANES + (uint64_t)i) * GPU_THREADS + THREAD) * sizeof(SUM);
}

KERNEL(TYPED(add), gpu_add_args) {
    const uint64_t start = (uint64_t)BLOCK * GPU_ADD_BLOCK_BYTES;
    const int share_bytes = (int)SMALLER(args->size_bytes - start, GPU_ADD_BLOCK_BYTES);
    if (vec_offset(0) >= share_bytes)
        return;
    const int is_plain = args->aligned && share_bytes == GPU_ADD_BLOCK_BYTES;
    bytes table = MEMORY(args->src_table);
    SUM sums[ADD_VECS * LANES];
    vec vecs[ADD_VECS];
    uint32_t next = 0;
    if (args->carry_in) {
        bytes carry = MEMORY(args->carry_in);
        UNROLL for (int i = 0; i < ADD_VECS * LANES; i++) sums[i] = LOAD(SUM, TYPED(carried)(carry, i));
    } else {
        const gpu_address src = source_at(args, table, next++);
        load_vecs(vecs, MEMORY(src) + start, share_bytes, is_plain, BYTES);
        UNROLL for (int i = 0; i < ADD_VECS * LANES; i++) sums[i] = DECODE(get_lane(vecs[i / LANES], i % LANES, BYTES));
    }
    NO_UNROLL for (; next < args->n_srcs; next++) {
        const gpu_address src = source_at(args, table, next);
        load_vecs(vecs, MEMORY(src) + start, share_bytes, is_plain, BYTES);
        UNROLL for (int k = 0; k < ADD_VECS; k++) TYPED(add_vec)(sums + k * LANES, vecs[k]);
    }
    if (args->carry_out) {
        bytes carry = MEMORY(args->carry_out);
        UNROLL for (int i = 0; i < ADD_VECS * LANES; i++) STORE(SUM, TYPED(carried)(carry, i), sums[i]);
        return;
    }
    bytes dst = MEMORY(args->dst) + start;
    UNROLL for (int k = 0; k < ADD_VECS; k++) {
        store_part(dst + vec_offset(k), share_bytes - vec_offset(k), BYTES, TYPED(encode_vec)(sums + k * LANES));
    }
}
