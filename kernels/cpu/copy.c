/* A copy is seen as a table of elements, with its pieces side by side, and a chunk is a rectangle of that table.
 *
 * Pieces that cut up the rows of one operand, as those of a Split or a Concat do, share their outermost axis. Its
 * indices are then the table's rows, so a chunk goes through that operand once and in order. Any other copy is a table
 * of one row. */
#include "kernels/cpu/moves.h"

enum {
    /* A chunk goes through its pieces for a band of rows at a time: about what the first cache holds, */
    BAND_BYTES = 16384,
    /* but enough of each piece to be worth the visit. */
    VISIT_BYTES = 512,
    /* Pieces with rows this long share few cache lines, so their band need not fit a cache. */
    LONG_ROW_BYTES = 2048,
};

typedef enum { BY_PIECE, INTERLEAVE, DEINTERLEAVE } copy_method;

typedef struct {
    cpu_plan plan;
    copy_method method;
    size_t n_rows, chunk_rows, band_rows;
    size_t n_columns, chunk_columns, chunks_across;
    size_t n_cached_chunks; /* Of a copy that streams. */
    size_t starts[];        /* The first column of each piece, and then n_columns. */
} copy_plan;

static size_t extra_bytes(const job *j) { return (j->copy.n_pieces + 1) * sizeof(size_t); }

static size_t count_rows(const job_copy *copy) {
    const job_axis *rows = copy->pieces[0].axes;
    bool cut_src = rows->src_stride > 1, cut_dst = rows->dst_stride > 1;
    for (size_t i = 1; i < copy->n_pieces && (cut_src || cut_dst); i++) {
        const job_piece *piece = &copy->pieces[i];
        if (piece->axes->size != rows->size)
            return 1;
        cut_src &= piece->src.allocation == copy->pieces[0].src.allocation;
        cut_dst &= piece->dst.allocation == copy->pieces[0].dst.allocation;
        cut_src &= piece->axes->src_stride == rows->src_stride;
        cut_dst &= piece->axes->dst_stride == rows->dst_stride;
    }
    if (copy->n_pieces == 1 || !(cut_src || cut_dst))
        return 1;
    return (size_t)rows->size;
}

static bool follows(job_operand operand, job_operand first, size_t bytes) {
    return operand.allocation == first.allocation && operand.offset_bytes == first.offset_bytes + bytes;
}

/* Whether the pieces are short runs of one length that are packed together on one side and contiguous on the other. */
static copy_method choose_method(const copy_plan *p) {
    const job_copy *copy = &p->plan.job->copy;
    const size_t n = copy->n_pieces, width = p->starts[1] * copy->element_bytes;
    if (n > CPU_MAX_PLANES || width >= LONG_ROW_BYTES || n * width > CPU_MAX_PACKED_BYTES)
        return BY_PIECE;
    const int64_t plane_stride = (int64_t)p->starts[1], packed_stride = (int64_t)p->n_columns;
    bool packs = true, unpacks = true;
    for (size_t i = 0; i < n; i++) {
        const job_piece *piece = &copy->pieces[i];
        const job_axis *rows = piece->axes, *inner = rows + 1;
        bool solid = piece->n_axes == 1 || (piece->n_axes == 2 && inner->dst_stride == 1 && inner->src_stride == 1);
        if (!solid || !piece->src.allocation || p->starts[i + 1] - p->starts[i] != p->starts[1])
            return BY_PIECE;
        packs &= rows->dst_stride == packed_stride && rows->src_stride == plane_stride &&
                 follows(piece->dst, copy->pieces[0].dst, i * width);
        unpacks &= rows->src_stride == packed_stride && rows->dst_stride == plane_stride &&
                   follows(piece->src, copy->pieces[0].src, i * width);
    }
    return packs ? INTERLEAVE : unpacks ? DEINTERLEAVE : BY_PIECE;
}

static size_t count_band_rows(const copy_plan *p) {
    const job_copy *copy = &p->plan.job->copy;
    const size_t row_bytes = p->n_columns * copy->element_bytes;
    const int64_t src_stride = copy->pieces[0].axes->src_stride;
    if (row_bytes < LONG_ROW_BYTES * copy->n_pieces || src_stride <= 0)
        return cpu_items_within(BAND_BYTES, row_bytes, p->n_rows);
    return CPU_STREAMS * cpu_parts(CPU_STREAM_GAP_BYTES, (size_t)src_stride * copy->element_bytes);
}

/* The bytes that the pieces read, with what they repeat counted once. */
static size_t count_source_bytes(const job_copy *copy) {
    size_t total = 0;
    for (const job_piece *piece = copy->pieces; piece < copy->pieces + copy->n_pieces; piece++) {
        size_t bytes = piece->src.allocation ? copy->element_bytes : 0;
        for (int i = 0; i < piece->n_axes; i++)
            bytes *= piece->axes[i].src_stride ? (size_t)piece->axes[i].size : 1;
        total += bytes;
    }
    return total;
}

/* Writing to memory is slower than reading it. So as much of the result as fits beside the source stays in the cache,
 * for its reader or for the buffer's next use, and only the rest streams. */
static void choose_stores(copy_plan *p, size_t dst_bytes) {
    cpu_plan *plan = &p->plan;
    if (2 * dst_bytes < plan->stream_bytes)
        return;
    const size_t room = plan->stream_bytes - cpu_min(plan->stream_bytes, count_source_bytes(&plan->job->copy));
    plan->stream = dst_bytes > room;
    p->n_cached_chunks = room / cpu_parts(dst_bytes, plan->n_chunks[0]);
}

/* The cached chunks are spread evenly, so that memory is busy all along. */
static bool streams(const copy_plan *p, size_t chunk) {
    return p->plan.stream && chunk * p->n_cached_chunks % p->plan.n_chunks[0] >= p->n_cached_chunks;
}

static void init(cpu_plan *plan) {
    copy_plan *p = (copy_plan *)plan;
    const job_copy *copy = &plan->job->copy;
    p->n_rows = count_rows(copy);
    p->n_columns = 0;
    for (size_t i = 0; i < copy->n_pieces; i++) {
        size_t columns = 1;
        for (int axis = p->n_rows > 1; axis < copy->pieces[i].n_axes; axis++)
            columns *= (size_t)copy->pieces[i].axes[axis].size;
        p->starts[i] = p->n_columns;
        p->n_columns += columns;
    }
    p->starts[copy->n_pieces] = p->n_columns;
    p->method = p->n_rows > 1 ? choose_method(p) : BY_PIECE;

    const size_t row_bytes = p->n_columns * copy->element_bytes, cost = 2 * copy->element_bytes;
    size_t least_rows = 1;
    if (p->method == BY_PIECE && p->n_rows > 1) /* With very many pieces, a chunk takes only some of them. */
        least_rows =
            cpu_items_within(cpu_min(VISIT_BYTES, plan->chunk_bytes / 2) * copy->n_pieces, row_bytes, p->n_rows);
    p->chunk_rows = cpu_max(least_rows, cpu_even_items_within(plan->chunk_bytes, 2 * row_bytes, p->n_rows));
    p->band_rows = cpu_max(least_rows, count_band_rows(p));
    p->chunk_columns = p->method == BY_PIECE
                           ? cpu_even_items_within(plan->chunk_bytes, p->chunk_rows * cost, p->n_columns)
                           : p->n_columns;
    p->chunks_across = cpu_parts(p->n_columns, p->chunk_columns);
    plan->n_chunks[0] = cpu_parts(p->n_rows, p->chunk_rows) * p->chunks_across;
    choose_stores(p, p->n_rows * row_bytes);
}

static void shuffle_rows(const copy_plan *p, size_t first, size_t count, bool stream) {
    const job_copy *copy = &p->plan.job->copy;
    const size_t n = copy->n_pieces, width = p->starts[1] * copy->element_bytes;
    const bool packs = p->method == INTERLEAVE;
    char *planes[CPU_MAX_PLANES];
    for (size_t i = 0; i < n; i++)
        planes[i] = cpu_address(packs ? copy->pieces[i].src : copy->pieces[i].dst) + first * width;
    char *packed = cpu_address(packs ? copy->pieces[0].dst : copy->pieces[0].src) + first * n * width;
    const cpu_copier copier = {p->plan.kernels, width, stream};
    if (packs)
        cpu_interleave(&copier, packed, (const char *const *)planes, n, count);
    else
        cpu_deinterleave(&copier, planes, packed, n, count);
}

static size_t find_piece(const copy_plan *p, size_t column) {
    size_t low = 0, high = p->plan.job->copy.n_pieces;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        *(p->starts[middle] <= column ? &low : &high) = middle;
    }
    return low;
}

/* What piece i has of `count` rows from `first` and of columns [left, right). */
static void copy_piece(const copy_plan *p, size_t i, size_t first, size_t count, size_t left, size_t right,
                       bool stream) {
    const job_piece *piece = &p->plan.job->copy.pieces[i];
    const cpu_copier copier = {p->plan.kernels, p->plan.job->copy.element_bytes, stream};
    const size_t start = p->starts[i], columns = p->starts[i + 1] - start;
    size_t begin = cpu_max(left, start) - start, end = cpu_min(right - start, columns);
    if (p->n_rows == 1 && copier.stream) {
        cpu_piece_stream_range(&copier, piece, begin, end);
        return;
    }
    if (end - begin == columns) {
        cpu_piece_copy_rows(&copier, piece, first, p->n_rows > 1 ? count : (size_t)piece->axes->size);
        return;
    }
    for (size_t row = first; row < first + count; row++)
        cpu_piece_copy_range(&copier, piece, row * columns + begin, row * columns + end, 0);
}

static void run(const cpu_plan *plan, void *scratch, int phase, size_t chunk) {
    (void)scratch, (void)phase;
    const copy_plan *p = (const copy_plan *)plan;
    size_t top = chunk / p->chunks_across * p->chunk_rows, bottom = cpu_min(top + p->chunk_rows, p->n_rows);
    const bool stream = streams(p, chunk);
    if (p->method != BY_PIECE) {
        shuffle_rows(p, top, bottom - top, stream);
        return;
    }
    size_t left = chunk % p->chunks_across * p->chunk_columns, right = cpu_min(left + p->chunk_columns, p->n_columns);
    size_t first_piece = find_piece(p, left);
    for (size_t row = top; row < bottom; row += p->band_rows)
        for (size_t i = first_piece; p->starts[i] < right; i++)
            copy_piece(p, i, row, cpu_min(p->band_rows, bottom - row), left, right, stream);
}

const cpu_planner cpu_copy_planner = {sizeof(copy_plan), init, run, .extra_bytes = extra_bytes};
