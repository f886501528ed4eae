/* Sums over any axes, for one TYPE and INDEX_BITS. There are no atomics, and vectors are counted from the start of each
 * row wherever that lies, so the order of the additions depends on the shape alone. */
#define REDUCE(name) INDEXED(TYPED(name))
#define STEPS_AT_ONCE GPU_STEPS_AT_ONCE

/* What the row holds from its vector `inner` on, up to a vector. */
DEVICE int REDUCE(bytes_from)(PARAM const gpu_reduce_args *args, INDEX inner) {
    return (int)SMALLER((INDEX)args->row_bytes - inner * GPU_VEC_BYTES, GPU_VEC_BYTES);
}

/* Adds steps `step`, `step + team_size`, ... of one column, whose vectors hold `column_bytes` unless rows are reduced.
 */
DEVICE void REDUCE(add_steps)(SUM *sums, PARAM const gpu_reduce_args *args, bytes column, int column_bytes, INDEX step,
                              INDEX end) {
    const INDEX stride = args->team_size;
    const uint32_t last = args->n_reduced - 1;
    NO_UNROLL for (; step < end; step += STEPS_AT_ONCE * stride) {
        INDEXED(position) at[STEPS_AT_ONCE];
        UNROLL for (int k = 0; k < STEPS_AT_ONCE; k++) at[k] =
            INDEXED(start_at)(SMALLER(step + (INDEX)k * stride, end - 1));
        NO_UNROLL for (uint32_t i = 0; i < last; i++) {
            UNROLL for (int k = 0; k < STEPS_AT_ONCE; k++) at[k] =
                INDEXED(cross_axis)(at[k], args->reduced[i], i == 0, 0);
        }
        UNROLL for (int k = 0; k < STEPS_AT_ONCE; k++) at[k] = INDEXED(cross_axis)(at[k], args->reduced[last], 0, 1);
        if (args->aligned) {
            vec vecs[STEPS_AT_ONCE];
            UNROLL for (int k = 0; k < STEPS_AT_ONCE; k++) {
                vecs[k] = step + (INDEX)k * stride < end ? LOAD(vec, column + at[k].src) : zero_vec();
            }
            UNROLL for (int k = 0; k < STEPS_AT_ONCE; k++) TYPED(add_vec)(sums, vecs[k]);
            continue;
        }
        vec vecs[STEPS_AT_ONCE];
        UNROLL for (int k = 0; k < STEPS_AT_ONCE; k++) {
            const int n_bytes = args->row_reduced ? REDUCE(bytes_from)(args, at[k].inner) : column_bytes;
            vecs[k] = load_part(column + at[k].src, step + (INDEX)k * stride < end ? n_bytes : 0, BYTES);
        }
        UNROLL for (int k = 0; k < STEPS_AT_ONCE; k++) TYPED(add_vec)(sums, vecs[k]);
    }
}

/* Leaves the team's total with its member 0. Each thread hands its sums over once, so a round needs one barrier. */
DEVICE void REDUCE(add_team)(SUM *sums, int n_lanes, LOCAL SUM *handed, uint32_t size, uint32_t member, uint32_t gap) {
    NO_UNROLL for (uint32_t rest = size / 2; rest > 0; rest /= 2) {
        if (member >= rest && member < 2 * rest) {
            UNROLL for (int i = 0; i < LANES; i++) {
                if (i < n_lanes)
                    handed[(uint32_t)i * GPU_THREADS + THREAD] = sums[i];
            }
        }
        BARRIER();
        if (member < rest) {
            UNROLL for (int i = 0; i < LANES; i++) {
                if (i < n_lanes)
                    sums[i] = ADD(sums[i], handed[(uint32_t)i * GPU_THREADS + THREAD + rest * gap]);
            }
        }
    }
}

INDEXED(KERNEL)(REDUCE(reduce), gpu_reduce_args) {
    SHARED(SUM, handed, LANES * GPU_THREADS);
    const team_place me = place_in_team(args);
    const INDEX column = (INDEX)me.column;
    const int is_wanted = column < (INDEX)args->n_columns;

    INDEXED(position) at = INDEXED(start_at)(is_wanted ? column : 0);
    NO_UNROLL for (uint32_t i = 0; i < args->n_kept; i++) at = INDEXED(cross_axis)(at, args->kept[i], i == 0, 0);
    const int n_bytes = args->row_reduced ? BYTES : REDUCE(bytes_from)(args, at.inner);

    SUM sums[LANES];
    UNROLL for (int i = 0; i < LANES; i++) sums[i] = 0;
    const INDEX begin = me.split * (INDEX)args->steps_per_split;
    const INDEX end = is_wanted ? SMALLER(begin + (INDEX)args->steps_per_split, (INDEX)args->n_steps) : 0;
    REDUCE(add_steps)(sums, args, MEMORY(args->src) + at.src, n_bytes, begin + me.member, end);
    if (args->row_reduced) {
        UNROLL for (int i = 1; i < LANES; i++) sums[0] = ADD(sums[0], sums[i]);
    }
    REDUCE(add_team)(sums, n_bytes / BYTES, handed, args->team_size, me.member, me.gap);
    if (!is_wanted || me.member != 0)
        return;
    /* Through shared memory, where member 0 has handed nothing over, the long code of a division is needed once. */
    if (!SCALAR_IS_INTEGER(ELEMENT) && args->n_terms) {
        UNROLL for (int i = 0; i < LANES; i++) handed[(uint32_t)i * GPU_THREADS + THREAD] = sums[i];
        NO_UNROLL for (uint32_t i = 0; i < LANES; i++) handed[i * GPU_THREADS + THREAD] /= (SUM)args->n_terms;
        UNROLL for (int i = 0; i < LANES; i++) sums[i] = handed[(uint32_t)i * GPU_THREADS + THREAD];
    }

    bytes dst = MEMORY(args->dst);
    const uint64_t output = me.split * args->n_outputs + (uint64_t)at.dst;
    if (!SCALAR_IS_INTEGER(ELEMENT) && BYTES <= 4 && args->store_as) {
        const int width = args->store_as == SCALAR_F32 ? 4 : 2;
        UNROLL for (int i = 0; i < LANES; i++) {
            if (i * BYTES < n_bytes)
                store_lane(dst + (output + (uint64_t)i) * (uint64_t)width, width,
                           scalar_narrow(args->store_as, (float)sums[i]));
        }
        return;
    }
    store_part(dst + output * BYTES, n_bytes, BYTES, TYPED(encode_vec)(sums));
}

#undef REDUCE
#undef STEPS_AT_ONCE
