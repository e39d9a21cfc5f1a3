/* Products whose right side is not known at load. It is packed a block at a time, in the cache. */
#include "core/array/layout.h"
#include "core/nn/common/scratch.h"
#include "core/nn/matmul/matmul.h"
#include "core/nn/matmul/panels.h"
#include "core/ops/blas.h"
#include "core/profiler/record.h"
#include "core/threads/yield.h"

enum {
    BLOCK_ROWS = 288,
    BLOCK_COLUMNS = 128,
    BLOCK_DEPTH = 384,
    FEWEST_ROWS = 4, /* that repay the packing */
    FEWEST_COLUMNS = 8,
};

typedef struct job {
    nd_array a, b; /* with out's leading axes */
    const nd_array *out;
    int64_t rows, depth, columns;
    int64_t block_rows, down, across;
} job;

static float *element_at(const nd_array *a, int64_t matrix, int64_t row, int64_t column)
{
    int axis = a->shape.rank - 2;
    return (float *)a->data + nd_offset_of(a, matrix, axis) + row * a->strides[axis] +
           column * a->strides[axis + 1];
}

static bd_status multiply_blocks(const void *context, int64_t begin, int64_t end, void *scratch,
                                 BD_UNUSED bd_error *err)
{
    const job *j = context;
    const nd_panel_kernels *kernels = nd_panel_current();
    const int axis = j->out->shape.rank - 2;
    for (int64_t index = begin; index < end; index++) {
        int64_t matrix = index / j->across / j->down, row = index / j->across % j->down * j->block_rows;
        int64_t column = index % j->across * BLOCK_COLUMNS;
        nd_panel_product p = {.rows = BD_MIN(j->rows - row, j->block_rows),
                              .end_column = BD_MIN(j->columns - column, BLOCK_COLUMNS),
                              .left_stride = j->a.strides[axis],
                              .factors = &(float){1},
                              .addend_stride = j->out->strides[axis],
                              .out = element_at(j->out, matrix, row, column),
                              .out_stride = j->out->strides[axis]};
        for (int64_t done = 0; done < j->depth; done += p.depth, p.addend = p.out) {
            nd_strided right = {element_at(&j->b, matrix, done, column), j->b.strides[axis],
                                j->b.strides[axis + 1]};
            p.depth = BD_MIN(j->depth - done, BLOCK_DEPTH);
            p.left = element_at(&j->a, matrix, row, done);
            p.right = kernels->pack(&right, p.depth, p.end_column, scratch);
            kernels->multiply(&p);
            nd_yield();
        }
    }
    return BD_OK;
}

static nd_array with_leading_axes(const nd_array *a, const nd_array *out)
{
    nd_array view = *a;
    while (view.shape.rank < out->shape.rank)
        view = nd_borrow_unsqueezed(&view, 0);
    for (int axis = 0; axis < out->shape.rank - 2; axis++) {
        view.strides[axis] *= view.shape.dims[axis] != 1;
        view.shape.dims[axis] = out->shape.dims[axis];
    }
    return view;
}

static bd_status multiply(const nd_array *a, const nd_array *b, const nd_array *out, bd_error *err)
{
    const int last = out->shape.rank - 1;
    job j = {with_leading_axes(a, out), with_leading_axes(b, out),        out,
             out->shape.dims[last - 1], a->shape.dims[a->shape.rank - 1], out->shape.dims[last]};
    j.block_rows = bd_ceil_div(j.rows, bd_ceil_div(j.rows, BLOCK_ROWS));
    j.down = bd_ceil_div(j.rows, j.block_rows);
    j.across = bd_ceil_div(j.columns, BLOCK_COLUMNS);
    int64_t width = BD_MIN(j.columns, BLOCK_COLUMNS);
    int64_t floats = nd_panels_floats(nd_panel_current(), BD_MIN(j.depth, BLOCK_DEPTH), width);
    return nd_parallel_with_scratch(nd_shape_span(&out->shape, 0, last - 1) * j.down * j.across,
                                    (j.block_rows + FEWEST_ROWS) * width / 16 * j.depth + 100,
                                    (size_t)floats * sizeof(float), multiply_blocks, &j, err);
}

static bool suits_panels(const nd_array *a, const nd_array *b, const nd_array *out)
{
    const int last = out->shape.rank - 1;
    nd_shape shape;
    bd_error ignored;
    return a->dtype == ND_F32 && b->dtype == ND_F32 && out->dtype == ND_F32 && a->shape.rank >= 2 &&
           b->shape.rank >= 2 && nd_matmul_shape(&a->shape, &b->shape, &shape, &ignored) == BD_OK &&
           nd_shape_equal(&shape, &out->shape) && nd_count(a) > 0 && nd_count(b) > 0 &&
           shape.dims[last - 1] >= FEWEST_ROWS && shape.dims[last] >= FEWEST_COLUMNS &&
           a->strides[a->shape.rank - 1] == 1 && out->strides[last] == 1;
}

bd_status nd_matmul_computed(const nd_array *a, const nd_array *b, const nd_array *out, nd_context *ctx)
{
    if (ctx->stream || !suits_panels(a, b, out))
        return nd_matmul(a, b, out, ctx);
    return ND_PROFILED(multiply(a, b, out, ctx->err), ctx, "nn", "matmul", .in = {a, b}, .out = out,
                       .is_product = true);
}
