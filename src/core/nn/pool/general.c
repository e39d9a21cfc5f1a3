#include <math.h>

#include "base/util.h"
#include "core/array/layout.h"
#include "core/nn/pool/pool.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "core/ops/loop.h"
#include "core/profiler/record.h"

enum {
    MAX_PLANAR = 1 << 29, /* elements, so that no side is too long for the tuned kernels */
    SHORT_LINE = 48,      /* pixels, up to which a line costs less than starting it does */
    SMALL_PLANE = 64 * SHORT_LINE,
    PLANES_AT_ONCE = 32,
};

/* Whether the tuned kernels take it, with each channel as an image of its own. */
static bool suits_planes(const nd_array *x, const nd_sliding *sliding, const nd_array *out,
                         const nd_context *ctx)
{
    bool suits = x->dtype == ND_F32 && !ctx->stream && sliding->axes == x->shape.rank - 2 &&
                 nd_count(x) > 0 && nd_count(x) < MAX_PLANAR && nd_is_dense(x, ND_C) &&
                 nd_is_dense(out, ND_C);
    for (int axis = 0; axis < sliding->axes; axis++)
        suits &= sliding->dilation[axis] == 1;
    return suits;
}

static nd_array as_planes(const nd_array *a)
{
    int rank = BD_MAX(a->shape.rank, 4);
    nd_shape shape = {rank, {nd_shape_span(&a->shape, 0, 2), 1, 1, 1, 1}};
    for (int axis = 2; axis < a->shape.rank; axis++)
        shape.dims[axis + rank - 1 - a->shape.rank] = a->shape.dims[axis];
    return nd_borrow_as(a, &shape);
}

/* Makes a few small planes at a time the channels of one image. Each result has the same bits as without. */
static bd_status pool_as_channels(nd_pool_kind kind, const nd_array *planes, const nd_window *window,
                                  const nd_pads *pads, const nd_array *results, nd_context *ctx)
{
    int64_t total = planes->shape.dims[0];
    ND_AUTO room = {0};
    BD_TRY(nd_empty(ND_F32, ND_SHAPE((nd_count(planes) + nd_count(results)) / total, PLANES_AT_ONCE), ND_C,
                    &room, ctx));
    nd_array all_in = nd_borrow_swapped(planes, 0, 3), all_out = nd_borrow_swapped(results, 0, 3);
    for (int64_t first = 0; first < total; first += PLANES_AT_ONCE) {
        int64_t count = BD_MIN(total - first, PLANES_AT_ONCE);
        nd_array from = nd_borrow_range(&all_in, 3, first, count, 1);
        nd_array to = nd_borrow_range(&all_out, 3, first, count, 1);
        nd_array image = nd_borrow(room.data, ND_F32, &from.shape);
        nd_array pooled = nd_borrow((float *)room.data + nd_count(&image), ND_F32, &to.shape);
        BD_TRY(nd_copy(&from, &image, ctx));
        BD_TRY(nd_pool2d(kind, &image, window, pads, &pooled, ctx));
        BD_TRY(nd_copy(&pooled, &to, ctx));
    }
    return BD_OK;
}

static bool is_small(const nd_array *planes)
{
    const int64_t *dims = planes->shape.dims;
    return dims[2] <= SHORT_LINE && dims[1] * dims[2] <= SMALL_PLANE;
}

static bd_status pool_planes(nd_pool_kind kind, const nd_array *x, const nd_sliding *sliding,
                             const nd_array *out, nd_context *ctx)
{
    nd_array planes = as_planes(x), results = as_planes(out);
    if (sliding->axes == 3)
        return nd_pool3d(kind, &planes, sliding, &results, ctx);
    nd_window window;
    nd_pads pads;
    nd_sliding_part(sliding, 0, sliding->axes, &window, &pads);
    if (x->shape.dims[1] >= PLANES_AT_ONCE / 2 && is_small(&planes) && is_small(&results))
        return pool_as_channels(kind, &planes, &window, &pads, &results, ctx);
    return nd_pool2d(kind, &planes, &window, &pads, &results, ctx);
}

/* Combines each element of out with everything in its window. x may have any strides. */
static bd_status accumulate(nd_binary_op op, const nd_array *x, const nd_sliding *sliding,
                            const nd_array *out, nd_context *ctx)
{
    for (int64_t tap = 0, taps = nd_sliding_taps(sliding); tap < taps; tap++) {
        nd_array image = *x;
        nd_array positions = *out;
        if (nd_sliding_narrow(sliding, tap, &image, &positions))
            BD_TRY(nd_binary(op, &positions, &image, &positions, ctx));
    }
    return BD_OK;
}

static bd_status sum_windows(const nd_array *x, const nd_sliding *sliding, const nd_array *out,
                             nd_context *ctx)
{
    BD_TRY(nd_fill(out, 0, ctx));
    return accumulate(ND_ADD, x, sliding, out, ctx);
}

/* An array shaped as x in which each element is its own index. */
static bd_status number_elements(const nd_array *x, nd_order order, nd_array *out, bd_error *err)
{
    BD_TRY(nd_empty(ND_I64, &x->shape, ND_C, out, ND_HOST(err)));
    int64_t *numbers = out->data;
    for (int64_t i = 0, count = nd_count(x); i < count; i++)
        numbers[i] = i;
    for (int axis = 2; order == ND_F && axis < x->shape.rank; axis++)
        out->strides[axis] = nd_shape_span(&x->shape, 2, axis);
    return BD_OK;
}

/* It has no branch, which would be mispredicted. */
ND_KERNEL(mark_floats, float element = ND_AT(float, 1);
          int64_t is_best = (element == ND_AT(float, 2)) | (isnan(element) != 0);
          ND_AT(int64_t, 0) ^= (ND_AT(int64_t, 0) ^ ND_AT(int64_t, 3)) & -is_best)

/* Takes a tap's index where its element is the maximum, or NaN. */
static bd_status mark_maxima(const nd_array *found, const nd_array *image, const nd_array *best,
                             const nd_array *places, nd_context *ctx)
{
    if (image->dtype == ND_F32 && !ctx->stream && nd_count(found) > 0) {
        nd_loop loop;
        nd_loop_plan((const nd_array *[]){found, image, best, places}, 4, &loop);
        nd_loop_run(&loop, mark_floats);
        return BD_OK;
    }
    ND_AUTO is_best = {0};
    BD_TRY(nd_empty(ND_BOOL, &best->shape, ND_C, &is_best, ctx));
    BD_TRY(nd_binary(ND_EQUAL, image, best, &is_best, ctx));
    BD_TRY(nd_where(&is_best, places, found, found, ctx));
    if (!(ND_TYPE(image->dtype) & ND_FLOATS))
        return BD_OK;
    BD_TRY(nd_unary(ND_IS_NAN, image, &is_best, ctx));
    return nd_where(&is_best, places, found, found, ctx);
}

/* Visits the taps backwards, so that the first of equal maxima, or the first NaN, is written last. */
static bd_status locate_maxima(const nd_array *x, const nd_sliding *sliding, const nd_array *maxima,
                               const nd_array *indices, nd_order order, nd_context *ctx)
{
    ND_AUTO numbers = {0};
    BD_TRY(number_elements(x, order, &numbers, ctx->err));
    BD_TRY(nd_fill(indices, -1, ctx));
    for (int64_t tap = nd_sliding_taps(sliding) - 1; tap >= 0; tap--) {
        nd_array image = *x;
        nd_array best = *maxima;
        nd_array places = numbers;
        nd_array found = *indices;
        if (nd_sliding_narrow(sliding, tap, &image, &best) &&
            nd_sliding_narrow(sliding, tap, &places, &found))
            BD_TRY(mark_maxima(&found, &image, &best, &places, ctx));
    }
    return BD_OK;
}

static bd_status max_pool(const nd_array *x, const nd_sliding *sliding, const nd_array *out,
                          const nd_array *indices, nd_order order, nd_context *ctx)
{
    double lowest = -INFINITY;
    if (ND_TYPE(x->dtype) & ND_INTEGERS)
        lowest = ND_TYPE(x->dtype) & ND_SIGNED ? -ldexp(1, 8 * (int)nd_dtype_size(x->dtype) - 1) : 0;
    BD_TRY(nd_fill(out, lowest, ctx));
    BD_TRY(accumulate(ND_MAX, x, sliding, out, ctx));
    return indices ? locate_maxima(x, sliding, out, indices, order, ctx) : BD_OK;
}

bd_status nd_max_pool(const nd_array *x, const nd_sliding *sliding, const nd_array *out,
                      const nd_array *indices, nd_order order, nd_context *ctx)
{
    if (!indices && suits_planes(x, sliding, out, ctx))
        return pool_planes(ND_POOL_MAX, x, sliding, out, ctx);
    return ND_PROFILED(max_pool(x, sliding, out, indices, order, ctx), ctx, "layers", "max_pool", .in = {x},
                       .out = out);
}

/* The divisors are the sums over an image of ones, which may take in the padding. */
static bd_status average_pool(const nd_array *x, const nd_sliding *sliding, bool counts_padding,
                              const nd_array *out, nd_context *ctx)
{
    nd_sliding counting = *sliding;
    nd_array ones = {.data = x->dtype == ND_F32 ? (void *)&(float){1} : &(double){1}, .dtype = x->dtype};
    nd_shape positions = {.rank = ones.shape.rank = sliding->axes};
    for (int i = 0; i < sliding->axes; i++) {
        positions.dims[i] = out->shape.dims[2 + i];
        ones.shape.dims[i] = x->shape.dims[2 + i];
        if (counts_padding) {
            ones.shape.dims[i] += sliding->before[i] + sliding->after[i];
            counting.before[i] = 0;
        }
    }
    ND_AUTO counts = {0};
    BD_TRY(nd_empty(x->dtype, &positions, ND_C, &counts, ctx));
    BD_TRY(sum_windows(&ones, &counting, &counts, ctx));
    BD_TRY(sum_windows(x, sliding, out, ctx));
    return nd_binary(ND_DIV, out, &counts, out, ctx);
}

bd_status nd_average_pool(const nd_array *x, const nd_sliding *sliding, bool counts_padding,
                          const nd_array *out, nd_context *ctx)
{
    if (suits_planes(x, sliding, out, ctx))
        return pool_planes(counts_padding ? ND_POOL_AVERAGE_PADDED : ND_POOL_AVERAGE, x, sliding, out, ctx);
    return ND_PROFILED(average_pool(x, sliding, counts_padding, out, ctx), ctx, "layers", "average_pool",
                       .in = {x}, .out = out);
}

/* Sums |x| ^ p over each window. */
static bd_status sum_powers(const nd_array *x, const nd_sliding *sliding, double p, const nd_array *out,
                            nd_context *ctx)
{
    ND_AUTO powers = {0};
    BD_TRY(nd_empty(x->dtype, &x->shape, ND_C, &powers, ctx));
    BD_TRY(nd_unary(ND_ABS, x, &powers, ctx));
    BD_TRY(nd_scalar(ND_POW, &powers, p, &powers, ctx));
    return sum_windows(&powers, sliding, out, ctx);
}

static bd_status lp_pool(const nd_array *x, const nd_sliding *sliding, double p, const nd_array *out,
                         nd_context *ctx)
{
    BD_TRY(sum_powers(x, sliding, p, out, ctx));
    return nd_scalar(ND_POW, out, 1 / p, out, ctx);
}

bd_status nd_lp_pool(const nd_array *x, const nd_sliding *sliding, double p, const nd_array *out,
                     nd_context *ctx)
{
    return ND_PROFILED(lp_pool(x, sliding, p, out, ctx), ctx, "layers", "norm_pool", .in = {x}, .out = out);
}

static bd_status local_response_norm(const nd_array *x, const nd_response_norm *norm, const nd_array *out,
                                     nd_context *ctx)
{
    nd_shape shape = {3, {x->shape.dims[0], x->shape.dims[1], nd_shape_span(&x->shape, 2, x->shape.rank)}};
    nd_array planes = nd_borrow_as(x, &shape);
    nd_array sums = nd_borrow_as(out, &shape);
    nd_sliding channels = {2, {norm->size, 1}, {1, 1}, {1, 1}, {(norm->size - 1) / 2}};
    BD_TRY(sum_powers(&planes, &channels, 2, &sums, ctx));
    BD_TRY(nd_unary_with(ND_AFFINE, norm->alpha / (float)norm->size, norm->bias, out, out, ctx));
    BD_TRY(nd_scalar(ND_POW, out, norm->beta, out, ctx));
    return nd_binary(ND_DIV, x, out, out, ctx);
}

bd_status nd_local_response_norm(const nd_array *x, const nd_response_norm *norm, const nd_array *out,
                                 nd_context *ctx)
{
    return ND_PROFILED(local_response_norm(x, norm, out, ctx), ctx, "layers", "local_response_norm",
                       .in = {x}, .out = out);
}
