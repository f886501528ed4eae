/* Picks the kernel that transposes some matrices.
 *
 * The squares kernel overruns a row or a column that is shorter than a square's. That is harmless until the end of the
 * source, or until the last columns of a solid destination, and what is left there moves a unit at a time. */
#include "kernels/cpu/moves.h"

static bool may_overrun(const char *row, ptrdiff_t at, const char *src_end) {
    return src_end - row - at >= CPU_SQUARE_BYTES;
}

/* How many matrices, from the first, have no row too near the end. */
static size_t count_overrunnable(const cpu_matrices *m, const char *src_end) {
    const char *highest = m->rows[0];
    for (size_t r = 1; r < m->n_rows; r++)
        highest = m->rows[r] > highest ? m->rows[r] : highest;
    size_t n = m->count;
    while (n > 0 && !may_overrun(highest, m->src_at + (ptrdiff_t)(n - 1) * m->src_step, src_end))
        n--;
    return n;
}

static void transpose_near_end(const cpu_kernels *kernels, const cpu_matrices *m, const char *src_end) {
    const size_t side = CPU_SQUARE_BYTES / m->width;
    cpu_matrices most = *m, rest = *m;
    if (m->n_rows >= side) {
        for (most.n_rows = 0; most.n_rows < m->n_rows && may_overrun(m->rows[most.n_rows], m->src_at, src_end);)
            most.n_rows++;
        rest.rows += most.n_rows;
        rest.n_rows -= most.n_rows;
        rest.dst_at += (ptrdiff_t)(most.n_rows * m->width);
    } else {
        rest.n_columns = cpu_min(m->n_columns, cpu_parts(side, m->n_rows));
        most.n_columns -= rest.n_columns;
        rest.columns += most.n_columns;
        rest.src_at += (ptrdiff_t)(most.n_columns * m->width);
    }
    const bool has_squares = (m->n_rows >= side ? most.n_rows : most.n_columns) >= side;
    if (has_squares)
        kernels->squares(&most);
    kernels->move->transpose(has_squares ? &rest : m);
}

static void transpose_by_squares(const cpu_kernels *kernels, const cpu_matrices *m, const cpu_surroundings *around) {
    cpu_matrices some = *m;
    if (m->n_columns * m->width < CPU_SQUARE_BYTES)
        some.count = count_overrunnable(m, around->src_end);
    if (m->n_rows * m->width < CPU_SQUARE_BYTES)
        some.count = cpu_min(some.count, around->has_solid_stack ? m->count - 1 : 0);
    kernels->squares(&some);
    for (size_t i = some.count; i < m->count; i++) {
        some.count = 1;
        some.dst_at = m->dst_at + (ptrdiff_t)i * m->dst_step;
        some.src_at = m->src_at + (ptrdiff_t)i * m->src_step;
        transpose_near_end(kernels, &some, around->src_end);
    }
}

void cpu_transpose(const cpu_kernels *kernels, const cpu_matrices *m, const cpu_surroundings *around) {
    const size_t column_bytes = m->n_rows * m->width;
    const bool packs = around->has_solid_columns && cpu_fits_shuffles(kernels, m->n_rows, m->width, m->n_columns);
    const bool unpacks = around->has_solid_rows && cpu_fits_shuffles(kernels, m->n_columns, m->width, m->n_rows);
    const bool may_overrun_columns = around->has_solid_columns && m->n_columns * column_bytes >= CPU_SQUARE_BYTES;
    if (packs && (!unpacks || m->n_rows < m->n_columns))
        kernels->shuffle->interleave(m);
    else if (unpacks)
        kernels->shuffle->deinterleave(m);
    else if (cpu_fits_squares(m->width) && (column_bytes >= CPU_SQUARE_BYTES || may_overrun_columns))
        transpose_by_squares(kernels, m, around);
    else
        kernels->move->transpose(m);
}
