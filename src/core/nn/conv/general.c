/* A convolution is a product of the weights with "columns": for each channel and tap, what the tap
 * reads at each position. The transposed one runs the same two steps backwards. */
#include <math.h>

#include "base/util.h"
#include "core/array/layout.h"
#include "core/nn/conv/packed.h"
#include "core/nn/matmul/matmul.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "core/profiler/record.h"

enum {
    SLAB_ELEMENTS = 1 << 20,    /* columns are made for about this many at a time */
    MAX_ROW_ELEMENTS = 1 << 22, /* or for one row of positions; a longer row is cut along its next axis */
};

/* Some rows of one image's positions. */
typedef struct slab {
    nd_sliding sliding; /* shifted to the first of them */
    nd_array image;     /* [1, channels, extents...] */
    nd_array positions; /* [1, other channels, rows, extents...], dense but for the channels */
    nd_array columns;   /* [channels, taps, rows, extents...] */
} slab;

static bd_status move_taps(const slab *s, bool adds_to_image, nd_context *ctx)
{
    for (int64_t tap = 0; tap < s->columns.shape.dims[1]; tap++) {
        nd_array image = s->image;
        nd_array column = nd_borrow_range(&s->columns, 1, tap, 1, 1);
        column = nd_borrow_swapped(&column, 0, 1);
        if (!nd_sliding_narrow(&s->sliding, tap, &image, &column))
            continue;
        BD_TRY(adds_to_image ? nd_binary(ND_ADD, &image, &column, &image, ctx)
                             : nd_copy(&image, &column, ctx));
    }
    return BD_OK;
}

static bd_status convolve_slab(const nd_general_conv *c, const slab *s, nd_context *ctx)
{
    int64_t count = nd_shape_span(&s->positions.shape, 2, s->positions.shape.rank);
    int64_t width = s->positions.shape.dims[1] / c->groups;
    int64_t depth = nd_shape_span(&s->columns.shape, 0, 2) / c->groups;
    nd_array weights = nd_borrow_as(c->weights, ND_SHAPE(c->groups, width, depth));
    nd_array columns = nd_borrow_as(&s->columns, ND_SHAPE(c->groups, depth, count));
    nd_array positions = nd_borrow_as(&s->positions, ND_SHAPE(c->groups, width, count));
    positions.strides[1] = s->positions.strides[1];
    positions.strides[0] = width * positions.strides[1];
    if (c->is_transposed) {
        weights = nd_borrow_swapped(&weights, 1, 2);
        BD_TRY(nd_matmul_computed(&weights, &positions, &columns, ctx));
        return move_taps(s, true, ctx);
    }
    BD_TRY(nd_fill(&s->columns, 0, ctx));
    BD_TRY(move_taps(s, false, ctx));
    return nd_matmul_computed(&weights, &columns, &positions, ctx);
}

/* Of the columns for one index of the positions' `axis`. */
static double row_elements(const nd_shape *columns, int axis)
{
    return (double)nd_shape_span(columns, 0, 2) * (double)nd_shape_span(columns, axis + 1, columns->rank);
}

/* Narrows the slab's positions along one of their axes. */
static void take_rows(slab *s, int axis, int64_t first, int64_t count)
{
    s->positions = nd_borrow_range(&s->positions, axis, first, count, 1);
    s->sliding.before[axis - 2] -= first * s->sliding.stride[axis - 2];
}

/* Of a whole slab's columns. Slabs follow each other along the axis *cut. */
static nd_shape columns_shape(const nd_general_conv *c, const nd_array *images, const nd_array *positions,
                              int *cut)
{
    nd_shape shape = positions->shape;
    shape.dims[0] = images->shape.dims[1];
    shape.dims[1] = nd_sliding_taps(&c->sliding);
    for (*cut = 2; *cut + 1 < shape.rank && row_elements(&shape, *cut) > MAX_ROW_ELEMENTS; ++*cut)
        shape.dims[*cut] = 1;
    shape.dims[*cut] = BD_MIN((int64_t)ceil(SLAB_ELEMENTS / row_elements(&shape, *cut)), shape.dims[*cut]);
    return shape;
}

static bool is_pointwise(const nd_general_conv *c, const nd_array *x, const nd_array *out)
{
    bool is_plain = !c->is_transposed;
    for (int axis = 0; axis < c->sliding.axes; axis++)
        is_plain &= c->sliding.size[axis] == 1 && c->sliding.stride[axis] == 1 && !c->sliding.before[axis] &&
                    x->shape.dims[axis + 2] == out->shape.dims[axis + 2];
    return is_plain;
}

double nd_conv_general_scratch(const nd_general_conv *c, const nd_array *x, const nd_array *out)
{
    if (nd_count(x) == 0 || nd_count(out) == 0 || is_pointwise(c, x, out))
        return 0;
    double repacking = nd_conv_repacking_scratch(c, x, out);
    if (repacking > 0)
        return repacking;
    int cut;
    nd_shape shape = c->is_transposed ? columns_shape(c, out, x, &cut) : columns_shape(c, x, out, &cut);
    return row_elements(&shape, cut) * (double)shape.dims[cut];
}

static bd_status convolve_images(const nd_general_conv *c, const nd_array *images, const nd_array *positions,
                                 nd_context *ctx)
{
    const int64_t *extents = positions->shape.dims;
    int cut;
    nd_shape shape = columns_shape(c, images, positions, &cut);
    int64_t step = shape.dims[cut];
    ND_AUTO scratch = {0};
    BD_TRY(nd_empty(images->dtype, &shape, ND_C, &scratch, ctx));
    int64_t per_image = nd_shape_span(&positions->shape, 2, cut);
    for (int64_t index = 0; index < extents[0] * per_image; index++) {
        slab all_rows = {c->sliding, nd_borrow_range(images, 0, index / per_image, 1, 1),
                         nd_borrow_range(positions, 0, index / per_image, 1, 1)};
        for (int axis = 2; axis < cut; axis++)
            take_rows(&all_rows, axis,
                      index / nd_shape_span(&positions->shape, axis + 1, cut) % extents[axis], 1);
        for (int64_t row = 0; row < extents[cut]; row += step) {
            slab s = all_rows;
            shape.dims[cut] = BD_MIN(step, extents[cut] - row);
            take_rows(&s, cut, row, shape.dims[cut]);
            s.columns = nd_borrow_as(&scratch, &shape);
            BD_TRY(convolve_slab(c, &s, ctx));
        }
    }
    return BD_OK;
}

/* The images are their own columns. */
static bd_status convolve_pointwise(const nd_general_conv *c, const nd_array *x, const nd_array *out,
                                    nd_context *ctx)
{
    int64_t images = x->shape.dims[0], pixels = nd_shape_span(&x->shape, 2, x->shape.rank);
    int64_t depth = x->shape.dims[1] / c->groups, width = out->shape.dims[1] / c->groups;
    nd_array weights = nd_borrow_as(c->weights, ND_SHAPE(c->groups, width, depth));
    nd_array columns = nd_borrow_as(x, ND_SHAPE(images, c->groups, depth, pixels));
    nd_array positions = nd_borrow_as(out, ND_SHAPE(images, c->groups, width, pixels));
    return nd_matmul_computed(&weights, &columns, &positions, ctx);
}

static bd_status convolve(const nd_general_conv *c, const nd_array *x, const nd_array *out, nd_context *ctx)
{
    bool is_empty = nd_count(x) == 0 || nd_count(out) == 0;
    if (!is_empty && !ctx->stream && nd_conv_repacking_scratch(c, x, out) > 0)
        return nd_conv_repacking(c, x, out, ctx);
    if (c->is_transposed || is_empty)
        BD_TRY(nd_fill(out, 0, ctx));
    if (!is_empty && is_pointwise(c, x, out) && nd_is_dense(x, ND_C) && nd_is_dense(out, ND_C))
        BD_TRY(convolve_pointwise(c, x, out, ctx));
    else if (!is_empty)
        BD_TRY(c->is_transposed ? convolve_images(c, out, x, ctx) : convolve_images(c, x, out, ctx));
    if (!c->bias)
        return BD_OK;
    nd_array bias = nd_borrow_along(c->bias, 1, out->shape.rank);
    return nd_binary(ND_ADD, out, &bias, out, ctx);
}

bd_status nd_conv_general(const nd_general_conv *convolution, const nd_array *x, const nd_array *out,
                          nd_context *ctx)
{
    return ND_PROFILED(convolve(convolution, x, out, ctx), ctx, "layers", "convolve", .in = {x}, .out = out);
}
