/* src/core/nn/vision/blend.h: weighted sums of an image's pixels. Which pixels make a point is worked out
 * once, and serves all channels. Private to this folder. */
#pragma once

#include "base/util.h"
#include "core/array/context.h"

enum {
    ND_BLEND_POINTS = 256,
};

/* One image, or some of its channels. Steps count elements. */
typedef struct nd_image {
    const void *data;
    nd_dtype dtype;
    int64_t channels, channel_step;
    int axes;
    const int64_t *extents, *steps;
} nd_image;

/* Of x [images, channels, extents...], which has any strides and outlives the result. */
static inline nd_image nd_image_at(const nd_array *x, int64_t index)
{
    return (nd_image){(const char *)x->data + index * x->strides[0] * (int64_t)nd_dtype_size(x->dtype),
                      x->dtype,
                      x->shape.dims[1],
                      x->strides[1],
                      x->shape.rank - 2,
                      x->shape.dims + 2,
                      x->strides + 2};
}

/* Gives x under its own shape, but with the channels side by side in memory if that pays when each image has
 * `reads` pixels read. The results are the same either way. The caller releases *out, on failure too. */
BD_MUST_USE bd_status nd_arrange_pixels(const nd_array *x, double reads, nd_array *out, nd_context *ctx);

/* A pixel, and its part in a point. */
typedef struct nd_tap {
    int64_t offset;
    double weight;
    float narrow_weight;
} nd_tap;

/* The same along one axis. */
typedef struct nd_axis_tap {
    int64_t index;
    double weight;
} nd_axis_tap;

/* Points that wait to be computed. Channel c of the next one goes to out[c * out_step]. */
typedef struct nd_blend {
    nd_image image;
    void *out;
    int64_t out_step;
    int points;
    nd_tap *next, *limit; /* a point may begin only up to the limit */
    const nd_tap *ends[ND_BLEND_POINTS];
    nd_tap taps[];
} nd_blend;

/* The size of a blend whose points have at most that many taps. */
size_t nd_blend_bytes(int64_t point_taps);

void nd_blend_start(nd_blend *blend, const nd_image *image, void *out, int64_t out_step);

/* Computes the points that wait. */
void nd_blend_flush(nd_blend *blend);

static inline nd_tap nd_tap_of(int64_t offset, double weight)
{
    return (nd_tap){offset, weight, (float)weight};
}

/* Adds each combination of the taps along the image's one to three axes. */
static inline void nd_blend_add_grid(nd_blend *blend, nd_axis_tap *const *taps, const int64_t *counts,
                                     double scale)
{
    const int64_t *steps = blend->image.steps;
    int last = blend->image.axes - 1;
    nd_tap *next = blend->next;
    if (last == 1 && counts[0] == 2 && counts[1] == 2) { /* by far the most usual */
#pragma GCC unroll 4
        for (int i = 0; i < 4; i++) {
            nd_axis_tap row = taps[0][i / 2], column = taps[1][i % 2];
            next[i] =
                nd_tap_of(row.index * steps[0] + column.index * steps[1], scale * row.weight * column.weight);
        }
        blend->next = next + 4;
        return;
    }
    for (int64_t i = 0; i < (last > 1 ? counts[0] : 1); i++) {
        nd_axis_tap plane = last > 1 ? taps[0][i] : (nd_axis_tap){0, 1};
        for (int64_t j = 0; j < (last > 0 ? counts[last - 1] : 1); j++) {
            nd_axis_tap row = last > 0 ? taps[last - 1][j] : (nd_axis_tap){0, 1};
            int64_t offset = plane.index * steps[0] + row.index * steps[BD_MAX(last - 1, 0)];
            double weight = scale * plane.weight * row.weight;
            for (const nd_axis_tap *tap = taps[last]; tap < taps[last] + counts[last]; tap++)
                *next++ = nd_tap_of(offset + tap->index * steps[last], weight * tap->weight);
        }
    }
    blend->next = next;
}

/* Ends a point. One without taps is 0. */
static inline void nd_blend_end_point(nd_blend *blend)
{
    blend->ends[blend->points++] = blend->next;
    if (blend->points == ND_BLEND_POINTS || blend->next > blend->limit)
        nd_blend_flush(blend);
}

/* Element `index` of floats. */
static inline double nd_real_at(const void *data, nd_dtype dtype, int64_t index)
{
    return dtype == ND_F32 ? ((const float *)data)[index] : ((const double *)data)[index];
}

static inline void nd_set_real(void *data, nd_dtype dtype, int64_t index, double value)
{
    if (dtype == ND_F32)
        ((float *)data)[index] = (float)value;
    else
        ((double *)data)[index] = value;
}

/* Places are worked out in the image's own precision, which decides on which side of an edge they fall. */
static inline double nd_rounded(nd_dtype dtype, double value)
{
    return dtype == ND_F32 ? (float)value : value;
}

/* For a value that fits. */
static inline int64_t nd_floor(double value)
{
    int64_t whole = (int64_t)value;
    return whole - ((double)whole > value);
}

/* The one or two pixels around a place, without those outside the image. Returns their number. */
static inline int64_t nd_taps_around(double place, int64_t extent, nd_axis_tap *taps)
{
    if (!(place > -1 && place < (double)extent))
        return 0;
    int64_t low = nd_floor(place), count = 0;
    if (low >= 0)
        taps[count++] = (nd_axis_tap){low, (double)(low + 1) - place};
    if (low + 1 < extent)
        taps[count++] = (nd_axis_tap){low + 1, place - (double)low};
    return count;
}

/* For the threads of a parallel loop, which have an error each. */
static inline bd_status nd_check_wanted(const atomic_bool *is_cancelled, bd_error *err)
{
    return nd_check_cancelled(&(nd_context){err, .is_cancelled = is_cancelled});
}
