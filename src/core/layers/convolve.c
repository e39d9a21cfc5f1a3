/* A convolution is a product of the weights with "columns": for each channel and tap, what the tap
 * reads at each position. The transposed one runs the same two steps backwards. */
#include "core/layers/convolve.h"

#include "base/util.h"
#include "core/ops/blas.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "core/profiler.h"

enum {
    SLAB_ELEMENTS = 1 << 20,   /* columns are made for about this many at a time */
    MAX_ROW_ELEMENTS = 1 << 28 /* or for one row of positions, up to this many */
};

/* Some rows of one image's positions. */
typedef struct slab {
    nd_sliding sliding; /* shifted to the first of them */
    nd_array image;     /* [1, channels, extents...] */
    nd_array positions; /* [1, other channels, rows, extents...], dense but for the channels */
    nd_array columns;   /* [channels, taps, rows, extents...] */
} slab;

static bd_status move_taps(const slab *s, bool adds_to_image, bd_error *err)
{
    for (int64_t tap = 0; tap < s->columns.shape.dims[1]; tap++) {
        nd_array image = s->image;
        nd_array column = nd_part(&s->columns, 1, tap, 1, 1);
        column = nd_swapped(&column, 0, 1);
        if (!nd_sliding_narrow(&s->sliding, tap, &image, &column))
            continue;
        BD_TRY(adds_to_image ? nd_binary(ND_ADD, &image, &column, &image, err)
                             : nd_copy(&image, &column, err));
    }
    return BD_OK;
}

static bd_status convolve_slab(const nd_convolution *c, const slab *s, bd_error *err)
{
    int64_t count = nd_shape_span(&s->positions.shape, 2, s->positions.shape.rank);
    int64_t width = s->positions.shape.dims[1] / c->groups;
    int64_t depth = nd_shape_span(&s->columns.shape, 0, 2) / c->groups;
    nd_array weights = nd_as(c->weights, ND_SHAPE(c->groups, width, depth));
    nd_array columns = nd_as(&s->columns, ND_SHAPE(c->groups, depth, count));
    nd_array positions = nd_as(&s->positions, ND_SHAPE(c->groups, width, count));
    positions.strides[1] = s->positions.strides[1];
    positions.strides[0] = width * positions.strides[1];
    if (c->is_transposed) {
        weights = nd_swapped(&weights, 1, 2);
        BD_TRY(nd_matmul(&weights, &positions, &columns, err));
        return move_taps(s, true, err);
    }
    BD_TRY(nd_fill(&s->columns, 0, err));
    BD_TRY(move_taps(s, false, err));
    return nd_matmul(&weights, &columns, &positions, err);
}

static bd_status convolve_images(const nd_convolution *c, const nd_array *images, const nd_array *positions,
                                 bd_error *err)
{
    nd_shape shape = positions->shape;
    int64_t rows = shape.dims[2];
    shape.dims[0] = images->shape.dims[1];
    shape.dims[1] = nd_sliding_taps(&c->sliding);
    int64_t row_elements;
    if (!bd_checked_mul(nd_shape_span(&shape, 0, 2), nd_shape_span(&shape, 3, shape.rank), &row_elements) ||
        row_elements > MAX_ROW_ELEMENTS)
        return bd_fail(err, BD_TOO_LARGE, "one row of the convolution reads more than %d values",
                       MAX_ROW_ELEMENTS);
    int64_t step = shape.dims[2] = BD_MIN(bd_ceil_div(SLAB_ELEMENTS, row_elements), rows);
    ND_AUTO scratch = {0};
    BD_TRY(nd_empty(images->dtype, &shape, ND_C, &scratch, err));
    for (int64_t index = 0; index < images->shape.dims[0]; index++) {
        nd_array all_rows = nd_part(positions, 0, index, 1, 1);
        for (int64_t row = 0; row < rows; row += step) {
            shape.dims[2] = BD_MIN(step, rows - row);
            slab s = {c->sliding, nd_part(images, 0, index, 1, 1),
                      nd_part(&all_rows, 2, row, shape.dims[2], 1), nd_as(&scratch, &shape)};
            s.sliding.before[0] -= row * s.sliding.stride[0];
            BD_TRY(convolve_slab(c, &s, err));
        }
    }
    return BD_OK;
}

static bd_status convolve(const nd_convolution *c, const nd_array *x, const nd_array *out, bd_error *err)
{
    bool is_empty = nd_count(x) == 0 || nd_count(out) == 0;
    if (c->is_transposed || is_empty)
        BD_TRY(nd_fill(out, 0, err));
    if (!is_empty)
        BD_TRY(c->is_transposed ? convolve_images(c, out, x, err) : convolve_images(c, x, out, err));
    if (!c->bias)
        return BD_OK;
    nd_array bias = nd_along(c->bias, 1, out->shape.rank);
    return nd_binary(ND_ADD, out, &bias, out, err);
}

bd_status nd_convolve(const nd_convolution *convolution, const nd_array *x, const nd_array *out,
                      bd_error *err)
{
    return ND_PROFILED(convolve(convolution, x, out, err), err, "layers", "convolve", .in = {x}, .out = out);
}
