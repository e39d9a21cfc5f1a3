#include "core/ops/square.h"

#include <math.h>

#include "core/ops/create.h"
#include "core/profiler/record.h"

typedef struct matrix {
    double *at;
    int64_t rows, width;
} matrix;

/* Brings up the row whose element in that column is largest. Returns -1 if two rows changed places, else 1.
 */
static double choose_pivot(const matrix *m, int64_t column)
{
    double *top = m->at + column * m->width, *best = top;
    for (int64_t row = column + 1; row < m->rows; row++)
        if (!(fabs(m->at[row * m->width + column]) <= fabs(best[column])))
            best = m->at + row * m->width;
    for (int64_t i = column; i < m->width; i++) {
        double kept = top[i];
        top[i] = best[i];
        best[i] = kept;
    }
    return best == top ? 1 : -1;
}

static void subtract(double *row, const double *top, double factor, int64_t count)
{
    typedef double pair __attribute__((vector_size(16), aligned(8), may_alias));
    int64_t i = 0;
#pragma GCC unroll 2
    for (; i + 2 <= count; i += 2)
        *(pair *)(row + i) -= factor * *(const pair *)(top + i);
    if (i < count)
        row[i] -= factor * top[i];
}

/* Clears what lies below the diagonal. If there are further columns it goes on to make the identity. */
static bd_status eliminate(const matrix *m, double *determinant, nd_context *ctx)
{
    bool solves = m->width > m->rows;
    *determinant = 1;
    for (int64_t column = 0; column < m->rows; column++) {
        BD_TRY(nd_check_cancelled(ctx));
        *determinant *= choose_pivot(m, column);
        double *top = m->at + column * m->width, pivot = top[column];
        *determinant *= pivot;
        if (pivot == 0 && !solves)
            break;
        for (int64_t i = column + 1; i < m->width; i++)
            top[i] /= pivot;
        for (int64_t row = solves ? 0 : column; row < m->rows; row++) {
            double *other = m->at + row * m->width, factor = other[column];
            if (other != top)
                subtract(other + column + 1, top + column + 1, factor, m->width - column - 1);
        }
    }
    return BD_OK;
}

static void set_element(const nd_array *a, int64_t at, double value)
{
    if (a->dtype == ND_F32)
        ((float *)a->data)[at] = (float)value;
    else
        ((double *)a->data)[at] = value;
}

static bd_status reduce_matrices(const nd_array *x, bool inverts, const nd_array *out, nd_context *ctx)
{
    int64_t side = x->shape.dims[x->shape.rank - 1], count = nd_shape_span(&x->shape, 0, x->shape.rank - 2);
    ND_AUTO work = {0};
    BD_TRY(nd_empty(ND_F64, ND_SHAPE(side, inverts ? 2 * side : side), ND_C, &work, ctx));
    matrix m = {work.data, side, work.shape.dims[1]};
    for (int64_t index = 0, read = 0, written = 0; index < count; index++) {
        for (int64_t row = 0; row < side; row++) {
            for (int64_t i = 0; i < side; i++, read++)
                m.at[row * m.width + i] =
                    x->dtype == ND_F32 ? ((const float *)x->data)[read] : ((const double *)x->data)[read];
            for (int64_t i = side; i < m.width; i++)
                m.at[row * m.width + i] = i - side == row;
        }
        double determinant;
        BD_TRY(eliminate(&m, &determinant, ctx));
        if (!inverts)
            set_element(out, written++, determinant);
        for (int64_t row = 0; row < side; row++)
            for (int64_t i = side; i < m.width; i++)
                set_element(out, written++, m.at[row * m.width + i]);
    }
    return BD_OK;
}

bd_status nd_determinant(const nd_array *x, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(reduce_matrices(x, false, out, ctx), ctx, "square", "determinant", .in = {x},
                       .out = out);
}

bd_status nd_inverse(const nd_array *x, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(reduce_matrices(x, true, out, ctx), ctx, "square", "inverse", .in = {x}, .out = out);
}
