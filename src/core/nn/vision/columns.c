/* Between images and "columns": for each channel and tap of a window, what it reads at each position. */
#include "core/nn/common/scratch.h"
#include "core/nn/matmul/matmul.h"
#include "core/nn/vision/blend.h"
#include "core/nn/vision/vision.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "core/profiler/record.h"

enum {
    SLAB_ELEMENTS = 1 << 19, /* columns are made for about this many at a time */
    LINE_ELEMENTS = 16,
    FOLDED_ELEMENTS = 1 << 13,
};

/* Some positions of one image. */
typedef struct slab {
    const nd_deformable_conv *conv;
    const nd_array *x, *out;
    int64_t image, first;
    nd_array columns; /* [groups, channels of a group * taps, positions] */
} slab;

/* An item is one tap of one offset group. */
static bd_status sample_taps(const void *context, int64_t begin, int64_t end, void *scratch,
                             bd_error *err BD_UNUSED)
{
    const slab *s = context;
    const nd_deformable_conv *c = s->conv;
    const nd_sliding *window = &c->sliding;
    int64_t count = nd_sliding_taps(window), positions = s->out->strides[1], pitch = s->columns.strides[1];
    int64_t channels = s->x->shape.dims[1] / c->offset_groups;
    nd_dtype dtype = s->x->dtype;
    nd_axis_tap room[ND_MAX_SLIDING_AXES][2], *taps[] = {room[0], room[1], room[2]};
    for (int64_t item = begin; item < end; item++) {
        int64_t group = item / count, plane = s->image * c->offset_groups * count + item;
        nd_array part = nd_borrow_range(s->x, 1, group * channels, channels, 1);
        nd_image image = nd_image_at(&part, s->image);
        int64_t skipped = (group * channels * count + item % count) * pitch;
        nd_blend_start(scratch, &image, (char *)s->columns.data + skipped * (int64_t)nd_dtype_size(dtype),
                       count * pitch);
        int64_t at[ND_MAX_SLIDING_AXES], shift[ND_MAX_SLIDING_AXES], counts[ND_MAX_SLIDING_AXES] = {0};
        const int64_t *extents = s->out->shape.dims + 2;
        for (int64_t axis = window->axes - 1, rest = s->first, tap = item % count; axis >= 0; axis--) {
            at[axis] = rest % extents[axis];
            shift[axis] = tap % window->size[axis] * window->dilation[axis] - window->before[axis];
            rest /= extents[axis];
            tap /= window->size[axis];
        }
        for (int64_t position = s->first; position < s->first + s->columns.shape.dims[2]; position++) {
            for (int axis = 0; axis < window->axes; axis++) {
                double offset =
                    nd_real_at(c->offsets->data, dtype, (plane * window->axes + axis) * positions + position);
                double place = (double)(at[axis] * window->stride[axis] + shift[axis]) + offset;
                counts[axis] = nd_taps_around(nd_rounded(dtype, place), image.extents[axis], taps[axis]);
            }
            for (int axis = window->axes - 1; axis >= 0 && ++at[axis] == extents[axis]; axis--)
                at[axis] = 0;
            nd_blend_add_grid(scratch, taps, counts,
                              c->mask ? nd_real_at(c->mask->data, dtype, plane * positions + position) : 1);
            nd_blend_end_point(scratch);
        }
        nd_blend_flush(scratch);
    }
    return BD_OK;
}

/* An odd number of cache lines, so that the rows of the columns do not evict each other. */
static int64_t slab_positions(const nd_deformable_conv *c, const nd_array *x, const nd_array *out)
{
    int64_t depth = BD_MAX(x->shape.dims[1] * nd_sliding_taps(&c->sliding), 1);
    int64_t lines = SLAB_ELEMENTS / depth / LINE_ELEMENTS | 1;
    return BD_MIN(lines * LINE_ELEMENTS, nd_shape_span(&out->shape, 2, out->shape.rank));
}

double nd_conv_deformable_scratch(const nd_deformable_conv *c, const nd_array *x, const nd_array *out)
{
    return (double)(x->shape.dims[1] * nd_sliding_taps(&c->sliding)) * (double)slab_positions(c, x, out);
}

static bd_status multiply_slabs(const nd_deformable_conv *c, const nd_array *x, const nd_array *out,
                                nd_context *ctx)
{
    int64_t taps = nd_sliding_taps(&c->sliding), corners = 1 << c->sliding.axes;
    int64_t depth = x->shape.dims[1] / c->groups * taps, width = out->shape.dims[1] / c->groups;
    int64_t positions = out->strides[1], step = slab_positions(c, x, out);
    ND_AUTO pixels = {0};
    ND_AUTO columns = {0};
    BD_TRY(nd_arrange_pixels(x, (double)positions * (double)(taps * corners), &pixels, ctx));
    BD_TRY(nd_empty(x->dtype, ND_SHAPE(c->groups, depth, step), ND_C, &columns, ctx));
    nd_array weights = nd_borrow_as(c->weights, ND_SHAPE(c->groups, width, depth));
    nd_array results = nd_borrow_as(out, ND_SHAPE(out->shape.dims[0] * c->groups, width, positions));
    for (slab s = {c, &pixels, out}; s.image < out->shape.dims[0]; s.image++) {
        for (s.first = 0; s.first < positions; s.first += step) {
            BD_TRY(nd_check_cancelled(ctx));
            int64_t count = BD_MIN(step, positions - s.first);
            s.columns = nd_borrow_range(&columns, 2, 0, count, 1);
            BD_TRY(nd_parallel_with_scratch(c->offset_groups * taps,
                                            count * (x->shape.dims[1] / c->offset_groups + 32),
                                            nd_blend_bytes(corners), sample_taps, &s, ctx->err));
            nd_array part = nd_borrow_range(&results, 0, s.image * c->groups, c->groups, 1);
            part = nd_borrow_range(&part, 2, s.first, count, 1);
            BD_TRY(nd_matmul_computed(&weights, &s.columns, &part, ctx));
        }
    }
    return BD_OK;
}

static bd_status deform(const nd_deformable_conv *c, const nd_array *x, const nd_array *out, nd_context *ctx)
{
    BD_TRY(nd_count(x) ? multiply_slabs(c, x, out, ctx) : nd_fill(out, 0, ctx));
    if (!c->bias)
        return BD_OK;
    nd_array bias = nd_borrow_along(c->bias, 1, out->shape.rank);
    return nd_binary(ND_ADD, out, &bias, out, ctx);
}

bd_status nd_conv_deformable(const nd_deformable_conv *convolution, const nd_array *x, const nd_array *out,
                             nd_context *ctx)
{
    return ND_PROFILED(deform(convolution, x, out, ctx), ctx, "vision", "deformable_conv",
                       .in = {x, convolution->offsets}, .out = out);
}

/* Adds a column to the strided places of an image, from `axis` on. A column's rows are dense. */
static void add_floats(const nd_array *image, const nd_array *column, int axis, float *restrict to,
                       const float *restrict from)
{
    int64_t count = image->shape.dims[axis], step = image->strides[axis];
    if (axis + 2 < image->shape.rank) {
        for (int64_t i = 0; i < count; i++)
            add_floats(image, column, axis + 1, to + i * step, from + i * column->strides[axis]);
        return;
    }
    int64_t width = image->shape.dims[axis + 1], stride = image->strides[axis + 1];
    typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));
    for (int64_t row = 0, pitch = column->strides[axis]; row < count; row++) {
        int64_t i = 0;
        for (; stride == 1 && i + 4 <= width; i += 4)
            *(quad *)(to + row * step + i) += *(const quad *)(from + row * pitch + i);
        for (; i < width; i++)
            to[row * step + i * stride] += from[row * pitch + i];
    }
}

static bd_status fold_channels(const nd_array *columns, const nd_sliding *sliding, const nd_array *out,
                               nd_context *ctx)
{
    BD_TRY(nd_fill(out, 0, ctx));
    for (int64_t tap = 0; tap < columns->shape.dims[2]; tap++) {
        BD_TRY(nd_check_cancelled(ctx));
        nd_array image = nd_borrow_unsqueezed(out, 2), column = nd_borrow_range(columns, 2, tap, 1, 1);
        if (!nd_sliding_narrow(sliding, tap, &image, &column))
            continue;
        if (out->dtype == ND_F32) /* the general op is slow on short or strided rows */
            add_floats(&image, &column, 0, image.data, column.data);
        else
            BD_TRY(nd_binary(ND_ADD, &image, &column, &image, ctx));
    }
    return BD_OK;
}

/* A few channels at a time, so that they stay in cache while every tap is added. */
static bd_status fold_columns(const nd_array *columns, const nd_sliding *sliding, const nd_array *out,
                              nd_context *ctx)
{
    int64_t channels = out->shape.dims[1];
    int64_t step = BD_MAX(FOLDED_ELEMENTS / BD_MAX(nd_shape_span(&out->shape, 2, out->shape.rank), 1), 1);
    for (int64_t index = 0; index < out->shape.dims[0]; index++) {
        nd_array from = nd_borrow_range(columns, 0, index, 1, 1), to = nd_borrow_range(out, 0, index, 1, 1);
        for (int64_t first = 0; first < channels; first += step) {
            int64_t count = BD_MIN(step, channels - first);
            nd_array some = nd_borrow_range(&from, 1, first, count, 1);
            nd_array image = nd_borrow_range(&to, 1, first, count, 1);
            BD_TRY(fold_channels(&some, sliding, &image, ctx));
        }
    }
    return BD_OK;
}

bd_status nd_fold_columns(const nd_array *columns, const nd_sliding *sliding, const nd_array *out,
                          nd_context *ctx)
{
    return ND_PROFILED(fold_columns(columns, sliding, out, ctx), ctx, "vision", "fold_columns",
                       .in = {columns}, .out = out);
}
