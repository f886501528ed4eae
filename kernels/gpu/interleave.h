/* Pack and Unpack of channels, and Concat and Split of narrow rows. A strided copy would use a few bytes of each memory
 * transaction; here a tile passes through shared memory, so both sides move whole vectors in order. */

#define TILE_VECS_PER_THREAD (GPU_TILE_BYTES / GPU_VEC_BYTES / GPU_THREADS)
/* A spare word after every 32 spreads a column over the banks of shared memory. */
#define PADDED_TILE_WORDS (GPU_TILE_BYTES / 4 + GPU_TILE_BYTES / 128)

DEVICE LOCAL unsigned char *in_tile(LOCAL uint32_t *tile, uint32_t byte) {
    return (LOCAL unsigned char *)tile + (byte + byte / 128 * 4);
}

typedef struct {
    uint64_t first_row;
    uint32_t first_column, n_rows, n_columns;
} tile_bounds;

/* Some bytes of a matrix, at most a vector of which matter. */
typedef struct {
    uint64_t offset;
    int n_bytes;
} span;

DEVICE tile_bounds bounds_of_block(PARAM const gpu_interleave_args *args) {
    tile_bounds t;
    t.first_row = (uint64_t)(BLOCK / args->n_strips) * args->tile_rows;
    t.first_column = BLOCK % args->n_strips * args->strip_columns;
    t.n_rows = (uint32_t)SMALLER(args->n_rows - t.first_row, args->tile_rows);
    t.n_columns = SMALLER(args->n_columns - t.first_column, args->strip_columns);
    return t;
}

DEVICE uint32_t nth_vec(int k) { return (uint32_t)k * GPU_THREADS + THREAD; }

/* Where the tile's vector q lies in the wide matrix. */
DEVICE span wide_span(PARAM const gpu_interleave_args *args, tile_bounds t, uint32_t q) {
    const uint32_t pitch = args->n_columns * args->unit_bytes, byte = q * GPU_VEC_BYTES;
    span s;
    if (args->n_strips == 1) {
        s.offset = t.first_row * pitch + byte;
        s.n_bytes = (int)(t.n_rows * pitch) - (int)byte;
        return s;
    }
    const uint32_t row = byte / GPU_TILE_ROW_BYTES, within = byte % GPU_TILE_ROW_BYTES;
    s.offset = (t.first_row + row) * pitch + (t.first_column * args->unit_bytes + within);
    s.n_bytes = row < t.n_rows ? (int)(t.n_columns * args->unit_bytes) - (int)within : 0;
    return s;
}

/* One vector of a narrow matrix, and a walk over its units in the tile. */
typedef struct {
    gpu_address matrix;
    span part;
    uint32_t byte, column, width;
} narrow_vec;

/* The narrow matrices' shares of the tile, one after another, also make up a tile's worth of vectors. This is vector q.
 */
DEVICE narrow_vec find_narrow_vec(PARAM const gpu_interleave_args *args, bytes table, tile_bounds t, uint32_t q) {
    const uint32_t unit = args->unit_bytes, vecs_per_column = args->tile_rows * unit / GPU_VEC_BYTES;
    const uint32_t nth = q / vecs_per_column, i = t.first_column + SMALLER(nth, t.n_columns - 1);
    gpu_column owner;
    if (args->column_table)
        owner = LOAD_ITEM(gpu_column, table, i);
    else
        owner = args->columns[i];
    const uint32_t left = owner.first - t.first_column, row_bytes = owner.width * unit;
    const uint32_t byte = (q - left * vecs_per_column) * GPU_VEC_BYTES, row = byte / row_bytes;
    narrow_vec v;
    v.matrix = owner.narrow;
    v.part.offset = t.first_row * row_bytes + byte;
    v.part.n_bytes = nth < t.n_columns ? (int)(t.n_rows * row_bytes) - (int)byte : 0;
    v.column = byte - row * row_bytes;
    v.width = row_bytes;
    v.byte = row * args->tile_pitch_bytes + left * unit + v.column;
    return v;
}

DEVICE narrow_vec next_unit(narrow_vec v, uint32_t tile_pitch_bytes, int unit) {
    v.column += (uint32_t)unit;
    v.byte += (uint32_t)unit;
    if (v.column == v.width) {
        v.column = 0;
        v.byte += tile_pitch_bytes - v.width;
    }
    return v;
}

DEVICE void tile_to_narrow(bytes matrix, narrow_vec at, LOCAL uint32_t *tile, uint32_t tile_pitch_bytes, int unit) {
    vec v = zero_vec();
    EACH_LANE(i, unit) {
        LOCAL unsigned char *p = in_tile(tile, at.byte);
        v = with_lane(v, i, unit, unit == 4 ? *(LOCAL uint32_t *)p : unit == 2 ? *(LOCAL uint16_t *)p : *p);
        at = next_unit(at, tile_pitch_bytes, unit);
    }
    store_part(matrix + at.part.offset, at.part.n_bytes, unit, v);
}

DEVICE void narrow_to_tile(LOCAL uint32_t *tile, narrow_vec at, vec v, uint32_t tile_pitch_bytes, int unit) {
    EACH_LANE(i, unit) {
        LOCAL unsigned char *p = in_tile(tile, at.byte);
        if (unit == 4)
            *(LOCAL uint32_t *)p = (uint32_t)get_lane(v, i, 4);
        else if (unit == 2)
            *(LOCAL uint16_t *)p = (uint16_t)get_lane(v, i, 2);
        else
            *p = (unsigned char)get_lane(v, i, 1);
        at = next_unit(at, tile_pitch_bytes, unit);
    }
}

DEVICE LOCAL uint32_t *tile_vec(LOCAL uint32_t *tile, uint32_t q) {
    return (LOCAL uint32_t *)in_tile(tile, q * GPU_VEC_BYTES);
}

KERNEL(deinterleave, gpu_interleave_args) {
    SHARED(uint32_t, tile, PADDED_TILE_WORDS);
    const tile_bounds t = bounds_of_block(args);
    bytes wide = MEMORY(args->wide), table = MEMORY(args->column_table);
    vec vecs[TILE_VECS_PER_THREAD];
    UNROLL for (int k = 0; k < TILE_VECS_PER_THREAD; k++) {
        const span s = wide_span(args, t, nth_vec(k));
        vecs[k] = load_part(wide + s.offset, s.n_bytes, 1);
    }
    UNROLL for (int k = 0; k < TILE_VECS_PER_THREAD; k++) {
        UNROLL for (int i = 0; i < 4; i++) tile_vec(tile, nth_vec(k))[i] = get_word(vecs[k], i);
    }
    BARRIER();
    NO_UNROLL for (int k = 0; k < TILE_VECS_PER_THREAD; k++) {
        const narrow_vec at = find_narrow_vec(args, table, t, nth_vec(k));
        if (at.part.n_bytes <= 0)
            continue;
        bytes matrix = MEMORY(at.matrix);
        if (args->unit_bytes == 4)
            tile_to_narrow(matrix, at, tile, args->tile_pitch_bytes, 4);
        else if (args->unit_bytes == 2)
            tile_to_narrow(matrix, at, tile, args->tile_pitch_bytes, 2);
        else
            tile_to_narrow(matrix, at, tile, args->tile_pitch_bytes, 1);
    }
}

KERNEL(interleave, gpu_interleave_args) {
    SHARED(uint32_t, tile, PADDED_TILE_WORDS);
    const tile_bounds t = bounds_of_block(args);
    bytes wide = MEMORY(args->wide), table = MEMORY(args->column_table);
    narrow_vec at[TILE_VECS_PER_THREAD];
    vec vecs[TILE_VECS_PER_THREAD];
    UNROLL for (int k = 0; k < TILE_VECS_PER_THREAD; k++) {
        at[k] = find_narrow_vec(args, table, t, nth_vec(k));
        vecs[k] =
            at[k].matrix ? load_part(MEMORY(at[k].matrix) + at[k].part.offset, at[k].part.n_bytes, 1) : zero_vec();
    }
    UNROLL for (int k = 0; k < TILE_VECS_PER_THREAD; k++) {
        if (at[k].part.n_bytes <= 0)
            continue;
        if (args->unit_bytes == 4)
            narrow_to_tile(tile, at[k], vecs[k], args->tile_pitch_bytes, 4);
        else if (args->unit_bytes == 2)
            narrow_to_tile(tile, at[k], vecs[k], args->tile_pitch_bytes, 2);
        else
            narrow_to_tile(tile, at[k], vecs[k], args->tile_pitch_bytes, 1);
    }
    BARRIER();
    NO_UNROLL for (int k = 0; k < TILE_VECS_PER_THREAD; k++) {
        const span s = wide_span(args, t, nth_vec(k));
        if (s.n_bytes <= 0)
            continue;
        LOCAL const uint32_t *words = tile_vec(tile, nth_vec(k));
        const vec v = make_vec(words[0], words[1], words[2], words[3]);
        if (args->unit_bytes == 4)
            store_part(wide + s.offset, s.n_bytes, 4, v);
        else
            store_part(wide + s.offset, s.n_bytes, 1, v);
    }
}
