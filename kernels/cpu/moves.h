/* Ways to move elements that several planners share. Each picks the kernels that suit the shape.
 *
 * Only whole cache lines stream well, so short runs that are to be streamed are first *staged*: put together in the
 * first cache. */
#ifndef KERNELS_CPU_MOVES_H
#define KERNELS_CPU_MOVES_H

#include "kernels/cpu/plan.h"

typedef struct {
    const cpu_kernels *kernels;
    size_t element_bytes;
    bool stream;
} cpu_copier;

/* ---- piece.c: part of one piece of a copy job ---- */

/* Indices [first, first + count) of the outermost axis, and all of the others. */
void cpu_piece_copy_rows(const cpu_copier *copier, const job_piece *piece, size_t first, size_t count);
/* Elements [begin, end), in the order of the job's serial loop. Each lands `origin` elements early in dst. */
void cpu_piece_copy_range(const cpu_copier *copier, const job_piece *piece, size_t begin, size_t end, size_t origin);
/* The same for a copier that streams, with staging where that helps. */
void cpu_piece_stream_range(const cpu_copier *copier, const job_piece *piece, size_t begin, size_t end);

/* ---- matrices.c ---- */

/* What lies around the rows and columns of some matrices. */
typedef struct {
    const char *src_end; /* Nothing at or past this may be read. */
    /* Whether each follows the one before it: a matrix's rows in src, its columns in dst, and then the matrices too. */
    bool has_solid_rows, has_solid_columns, has_solid_stack;
} cpu_surroundings;

/* Transposes matrices whose src_step is not negative. */
void cpu_transpose(const cpu_kernels *kernels, const cpu_matrices *m, const cpu_surroundings *around);

/* Whether the squares kernel takes units of this size. */
static inline bool cpu_fits_squares(size_t width) { return width < CPU_SQUARE_BYTES && cpu_is_power_of_two(width); }

/* Whether the shuffle kernels take planes of `count` units. */
static inline bool cpu_fits_shuffles(const cpu_kernels *kernels, size_t n_planes, size_t width, size_t count) {
    const cpu_shuffle_kernels *shuffle = kernels->shuffle;
    return shuffle && n_planes >= 2 && n_planes <= shuffle->most_planes && width <= CPU_SQUARE_BYTES &&
           cpu_is_power_of_two(width) && n_planes * width <= CPU_LINE_BYTES &&
           count * width >= shuffle->least_plane_bytes;
}

/* ---- planes.c: packed[i][c] = planes[c][i] for i below count, and the reverse. Elements may have any size ---- */

enum { CPU_MAX_PLANES = 256, CPU_MAX_PACKED_BYTES = 16384 /* An element of each plane. */ };

void cpu_interleave(const cpu_copier *copier, char *packed, const char *const *planes, size_t n_planes, size_t count);
void cpu_deinterleave(const cpu_copier *copier, char *const *planes, const char *packed, size_t n_planes, size_t count);

static inline void cpu_prefetch(const char *src, size_t bytes) {
    for (size_t at = 0; at < bytes; at += CPU_LINE_BYTES)
        __builtin_prefetch(src + at, 0, 2);
}

#endif
