/* Grids of places, and reading an image at them. */
#include <math.h>

#include "core/nn/common/scratch.h"
#include "core/nn/vision/kernels.h"
#include "core/ops/create.h"
#include "core/profiler/record.h"

enum {
    BLOCK_POINTS = 1024
};

/* Beyond this a place has no fraction left, and up to it its index fits. */
static const double FARTHEST = 0x1p52;

typedef struct sample_job {
    const nd_array *x, *grid, *out;
    nd_sampling how;
    int64_t points, blocks; /* of one image */
    const atomic_bool *is_cancelled;
} sample_job;

/* The pixel that padding puts at an index outside the image; -1 for a zero. */
static int64_t padded_index(const nd_sampling *how, int64_t index, int64_t extent)
{
    if (how->padding == ND_SAMPLE_ZEROS)
        return -1;
    if (how->padding == ND_SAMPLE_BORDER || extent == 1)
        return index < 0 ? 0 : extent - 1;
    int64_t period = 2 * (extent - how->aligns_corners);
    index = (index % period + period) % period;
    return index < extent ? index : period - index - !how->aligns_corners;
}

/* Keys' kernel, with the coefficient -0.75. */
static double cubic_weight(double distance)
{
    return distance <= 1 ? (1.25 * distance - 2.25) * distance * distance + 1
                         : -0.75 * (((distance - 5) * distance + 8) * distance - 4);
}

/* A NaN counts as far before the image. Returns the number of taps. */
static inline int64_t taps_at(const nd_sampling *how, nd_dtype dtype, double given, int64_t extent,
                              nd_axis_tap *taps)
{
    double scaled = nd_rounded(dtype, nd_rounded(dtype, given + 1) * (double)(extent - how->aligns_corners));
    double place = nd_rounded(dtype, scaled - !how->aligns_corners) / 2;
    place = place > -FARTHEST ? BD_MIN(place, FARTHEST) : -FARTHEST;
    int64_t first = nd_floor(how->mode == ND_SAMPLE_NEAREST ? nearbyint(place) : place), count = 0;
    int64_t last = first + (how->mode == ND_SAMPLE_CUBIC ? 2 : how->mode == ND_SAMPLE_LINEAR);
    for (int64_t index = first - (how->mode == ND_SAMPLE_CUBIC); index <= last; index++) {
        double distance = fabs((double)index - place);
        double weight = how->mode == ND_SAMPLE_LINEAR  ? 1 - distance
                        : how->mode == ND_SAMPLE_CUBIC ? cubic_weight(distance)
                                                       : 1;
        taps[count] =
            (nd_axis_tap){index >= 0 && index < extent ? index : padded_index(how, index, extent), weight};
        count += taps[count].index >= 0;
    }
    return count;
}

/* Whether to take a vector of points at a time, and not one of channels. */
static bool suits_plane_kernel(const nd_image *image, const nd_sampling *how)
{
    return image->dtype == ND_F32 && image->axes == 2 && how->mode == ND_SAMPLE_LINEAR &&
           how->padding != ND_SAMPLE_REFLECTION && image->steps[1] == 1 &&
           BD_MIN(image->extents[0], image->extents[1]) > 1 &&
           BD_MAX(image->extents[0], image->extents[1]) < 1 << 23 &&
           image->extents[0] * image->steps[0] <= INT32_MAX;
}

static bd_status sample_blocks(const void *context, int64_t begin, int64_t end, void *scratch, bd_error *err)
{
    const sample_job *job = context;
    nd_axis_tap room[ND_MAX_SLIDING_AXES][4], *taps[] = {room[0], room[1], room[2]};
    int64_t counts[ND_MAX_SLIDING_AXES] = {0};
    for (int64_t block = begin; block < end; block++) {
        BD_TRY(nd_check_wanted(job->is_cancelled, err));
        int64_t index = block / job->blocks, first = block % job->blocks * BLOCK_POINTS;
        nd_image image = nd_image_at(job->x, index);
        int64_t skipped = index * image.channels * job->points + first;
        if (suits_plane_kernel(&image, &job->how)) {
            nd_vision_current()->sample_plane(
                &image, &job->how, (const float *)job->grid->data + 2 * (index * job->points + first),
                BD_MIN(job->points - first, BLOCK_POINTS), (float *)job->out->data + skipped, job->points);
            continue;
        }
        nd_blend_start(scratch, &image,
                       (char *)job->out->data + skipped * (int64_t)nd_dtype_size(image.dtype), job->points);
        for (int64_t point = first; point < BD_MIN(first + BLOCK_POINTS, job->points); point++) {
            int64_t after = (index * job->points + point + 1) * image.axes;
            for (int axis = 0; axis < image.axes; axis++)
                counts[axis] = taps_at(&job->how, image.dtype,
                                       nd_real_at(job->grid->data, image.dtype, after - 1 - axis),
                                       image.extents[axis], taps[axis]);
            nd_blend_add_grid(scratch, taps, counts, 1);
            nd_blend_end_point(scratch);
        }
        nd_blend_flush(scratch);
    }
    return BD_OK;
}

int64_t nd_sampling_taps(const nd_sampling *sampling, int axes)
{
    return (int64_t)1 << axes * (sampling->mode == ND_SAMPLE_CUBIC ? 2 : sampling->mode == ND_SAMPLE_LINEAR);
}

static bd_status grid_sample(const nd_array *x, const nd_array *grid, const nd_sampling *sampling,
                             const nd_array *out, nd_context *ctx)
{
    int64_t points = nd_shape_span(&out->shape, 2, out->shape.rank);
    int64_t taps = nd_sampling_taps(sampling, x->shape.rank - 2);
    ND_AUTO pixels = {0};
    BD_TRY(nd_arrange_pixels(x, (double)points * (double)taps, &pixels, ctx));
    sample_job job = {&pixels,          grid, out, *sampling, points, bd_ceil_div(points, BLOCK_POINTS),
                      ctx->is_cancelled};
    return nd_parallel_with_scratch(x->shape.dims[0] * job.blocks,
                                    BD_MIN(points, BLOCK_POINTS) * taps * (x->shape.dims[1] + 8),
                                    nd_blend_bytes(taps), sample_blocks, &job, ctx->err);
}

bd_status nd_grid_sample(const nd_array *x, const nd_array *grid, const nd_sampling *sampling,
                         const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(grid_sample(x, grid, sampling, out, ctx), ctx, "vision", "grid_sample",
                       .in = {x, grid}, .out = out);
}

static double spaced(int64_t index, int64_t extent, bool aligns_corners)
{
    if (!aligns_corners)
        return (double)(2 * index + 1) / (double)extent - 1;
    return extent > 1 ? (double)(2 * index) / (double)(extent - 1) - 1 : -1;
}

static bd_status affine_grid(const nd_array *matrices, bool aligns_corners, const nd_array *out,
                             nd_context *ctx)
{
    int axes = out->shape.rank - 2;
    int64_t width = out->shape.dims[axes], lines = nd_shape_span(&out->shape, 0, axes);
    ND_AUTO across = {0};
    BD_TRY(nd_empty(ND_F64, ND_SHAPE(width), ND_C, &across, ctx));
    double *places = across.data;
    void *data = out->data;
    nd_dtype dtype = out->dtype;
    for (int64_t i = 0; i < width; i++)
        places[i] = spaced(i, width, aligns_corners);

    for (int64_t line = 0; line < lines; line++) {
        double outer[ND_MAX_RANK];
        int64_t image = line;
        for (int column = 1; column < axes; image /= out->shape.dims[axes - column++])
            outer[column] = spaced(image % out->shape.dims[axes - column], out->shape.dims[axes - column],
                                   aligns_corners);
        outer[axes] = 1;
        for (int row = 0; row < axes; row++) {
            int64_t at = (image * axes + row) * (axes + 1);
            double slope = nd_real_at(matrices->data, out->dtype, at), base = 0;
            for (int column = 1; column <= axes; column++)
                base += nd_real_at(matrices->data, out->dtype, at + column) * outer[column];
            for (int64_t i = 0, to = line * width * axes + row; i < width; i++, to += axes)
                nd_set_real(data, dtype, to, slope * places[i] + base);
        }
    }
    return BD_OK;
}

bd_status nd_affine_grid(const nd_array *matrices, bool aligns_corners, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(affine_grid(matrices, aligns_corners, out, ctx), ctx, "vision", "affine_grid",
                       .in = {matrices}, .out = out);
}
