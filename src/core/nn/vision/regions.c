/* Three ways to make a small image of a fixed size from each box. */
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "core/nn/common/scratch.h"
#include "core/nn/vision/blend.h"
#include "core/nn/vision/vision.h"
#include "core/profiler/record.h"

typedef struct region_job {
    const nd_array *x, *out;
    const nd_regions *regions;
    const atomic_bool *is_cancelled;
    nd_roi_align_options align;
    bool is_nearest;
    float fill;
} region_job;

static int64_t image_of(const nd_regions *regions, int64_t region)
{
    const nd_array *images = regions->images;
    return images->dtype == ND_I32 ? ((const int32_t *)images->data)[region]
                                   : ((const int64_t *)images->data)[region];
}

static bd_status check_image(double image, const nd_array *x, bd_error *err)
{
    if (image >= 0 && image < (double)x->shape.dims[0])
        return BD_OK;
    return bd_fail(err, BD_INVALID, "a box lies in image %.0f; expected 0 to %" PRId64, image,
                   x->shape.dims[0] - 1);
}

/* Runs `work` on the regions, of which each reads that many pixels. */
static bd_status for_regions(region_job *job, nd_scratch_fn *work, double reads, size_t scratch_bytes,
                             nd_context *ctx)
{
    int64_t count = job->out->shape.dims[0];
    for (int64_t region = 0; region < count; region++)
        BD_TRY(check_image((double)image_of(job->regions, region), job->x, ctx->err));
    ND_AUTO pixels = {0};
    BD_TRY(nd_arrange_pixels(job->x, reads * (double)count / (double)job->x->shape.dims[0], &pixels, ctx));
    region_job arranged = *job;
    arranged.x = &pixels;
    arranged.is_cancelled = ctx->is_cancelled;
    return nd_parallel_with_scratch(count, 4 * nd_count(job->out) / count, scratch_bytes, work, &arranged,
                                    ctx->err);
}

static void *output_of(const nd_array *out, int64_t region)
{
    return (char *)out->data + region * out->strides[0] * (int64_t)nd_dtype_size(out->dtype);
}

/* One axis of a box, cut into bins. */
typedef struct bins {
    nd_dtype dtype;
    int64_t extent;
    double start, size, samples;
    bool is_adaptive;
} bins;

static bins cut_box(const region_job *job, int64_t region, int axis)
{
    nd_dtype dtype = job->x->dtype;
    double ends[2];
    for (int i = 0; i < 2; i++) {
        double given = nd_real_at(job->regions->boxes->data, dtype, 4 * region + 2L * i + 1 - axis);
        ends[i] =
            nd_rounded(dtype, nd_rounded(dtype, given * job->align.scale) - 0.5 * job->align.is_half_pixel);
    }
    double length = nd_rounded(dtype, ends[1] - ends[0]);
    if (!job->align.is_half_pixel && length < 1)
        length = 1;
    double size = nd_rounded(dtype, length / (double)job->out->shape.dims[2 + axis]);
    bool is_adaptive = job->align.samples == 0;
    double samples = !is_adaptive ? (double)job->align.samples : size > 0 && isfinite(size) ? ceil(size) : 0;
    return (bins){dtype, job->x->shape.dims[2 + axis], ends[0], size, samples, is_adaptive};
}

/* Adaptive samples lie over half a pixel apart, so only so many meet the image however large the box is. */
static int64_t most_samples(int64_t samples, int64_t extent)
{
    return samples ? samples : 2 * extent + 8;
}

/* Two taps for each of a bin's samples that meets the image, by rising place. Returns their number. */
static int64_t sample_bin(const bins *b, int64_t bin, nd_axis_tap *taps)
{
    double origin = nd_rounded(b->dtype, b->start + nd_rounded(b->dtype, (double)bin * b->size));
    double first = b->is_adaptive && origin < -2 ? floor((-2 - origin) * b->samples / b->size) : 0;
    int64_t most = most_samples(b->is_adaptive ? 0 : (int64_t)b->samples, b->extent), count = 0;
    for (int64_t i = 0; i < most && first + (double)i < b->samples; i++) {
        double sample = b->size < 0 ? b->samples - 1 - (double)i : first + (double)i;
        double within = nd_rounded(b->dtype, nd_rounded(b->dtype, (sample + 0.5) * b->size) / b->samples);
        double place = nd_rounded(b->dtype, origin + within);
        if (!(place <= (double)b->extent))
            break;
        if (place < -1)
            continue;
        place = BD_MIN(BD_MAX(place, 0), (double)(b->extent - 1));
        int64_t low = (int64_t)place;
        taps[count++] = (nd_axis_tap){low, (double)(low + 1) - place};
        taps[count++] = (nd_axis_tap){BD_MIN(low + 1, b->extent - 1), place - (double)low};
    }
    return count;
}

/* Leaves one tap for each pixel. */
static int64_t merge_taps(nd_axis_tap *taps, int64_t count)
{
    int64_t merged = 0;
    for (int64_t i = 0; i < count; i++) {
        if (merged == 0 || taps[i].index > taps[merged - 1].index)
            taps[merged++] = taps[i];
        else
            taps[merged - 1 - (merged > 1 && taps[i].index < taps[merged - 1].index)].weight +=
                taps[i].weight;
    }
    return merged;
}

enum {
    MAX_CHANNELS = 8, /* whose maxima are taken together */
};

/* take_max for some channels of float32. */
static void take_maxima(const nd_image *image, int64_t first, nd_axis_tap *const *taps, const int64_t *counts,
                        bool has_zero, float *out, int64_t out_step)
{
    typedef float quad __attribute__((vector_size(16)));
    typedef int32_t mask __attribute__((vector_size(16)));
    const int64_t step = image->channel_step;
    quad best[MAX_CHANNELS / 4];
    for (int part = 0; part < MAX_CHANNELS / 4; part++)
        best[part] = (has_zero ? 0 : -INFINITY) - (quad){0};
    for (const nd_axis_tap *row = taps[0]; row < taps[0] + counts[0]; row++)
        for (const nd_axis_tap *tap = taps[1]; tap < taps[1] + counts[1]; tap++) {
            const float *x = (const float *)image->data + first * step + row->index * image->steps[0] +
                             tap->index * image->steps[1];
            float weight = (float)(row->weight * tap->weight);
#pragma GCC unroll 2
            for (int64_t part = 0; part < MAX_CHANNELS / 4; part++) {
                const float *at = x + 4 * part * step;
                quad value = weight * (quad){at[0], at[step], at[2 * step], at[3 * step]};
                mask wins = (value > best[part]) | (value != value); // NOLINT(misc-redundant-expression)
                best[part] = (quad)((wins & (mask)value) | (~wins & (mask)best[part]));
            }
        }
    for (int channel = 0; channel < MAX_CHANNELS; channel++)
        out[channel * out_step] = best[channel / 4][channel % 4];
}

/* As ONNX defines it: the largest of the weighted pixels, and not of the values between them. */
static void take_max(const nd_image *image, nd_axis_tap *const *taps, const int64_t *counts, bool has_zero,
                     void *out, int64_t out_step)
{
    int64_t channel = 0;
    for (; image->dtype == ND_F32 && channel + MAX_CHANNELS <= image->channels; channel += MAX_CHANNELS)
        take_maxima(image, channel, taps, counts, has_zero, (float *)out + channel * out_step, out_step);
    for (; channel < image->channels; channel++) {
        double best = has_zero ? 0 : -INFINITY;
        for (const nd_axis_tap *row = taps[0]; row < taps[0] + counts[0]; row++) {
            int64_t line = channel * image->channel_step + row->index * image->steps[0];
            for (const nd_axis_tap *tap = taps[1]; tap < taps[1] + counts[1]; tap++) {
                double value = row->weight * tap->weight *
                               nd_real_at(image->data, image->dtype, line + tap->index * image->steps[1]);
                best = value > best || isnan(value) ? value : best;
            }
        }
        nd_set_real(out, image->dtype, channel * out_step, best);
    }
}

static int64_t axis_taps(const region_job *job, int axis)
{
    return 2 * most_samples(job->align.samples, job->x->shape.dims[2 + axis]);
}

static bd_status align_regions(const void *context, int64_t begin, int64_t end, void *scratch, bd_error *err)
{
    const region_job *job = context;
    const int64_t *size = job->out->shape.dims + 2;
    nd_axis_tap *taps[2] = {scratch, (nd_axis_tap *)scratch + axis_taps(job, 0)};
    nd_blend *blend = (nd_blend *)(taps[1] + axis_taps(job, 1));
    for (int64_t region = begin; region < end; region++) {
        nd_image image = nd_image_at(job->x, image_of(job->regions, region));
        bins rows = cut_box(job, region, 0), columns = cut_box(job, region, 1);
        double samples = BD_MAX(rows.samples * columns.samples, 1);
        char *out = output_of(job->out, region);
        nd_blend_start(blend, &image, out, size[0] * size[1]);
        for (int64_t row = 0; row < size[0]; row++) {
            BD_TRY(nd_check_wanted(job->is_cancelled, err));
            int64_t counts[2] = {sample_bin(&rows, row, taps[0])};
            if (!job->align.takes_max)
                counts[0] = merge_taps(taps[0], counts[0]);
            for (int64_t column = 0; column < size[1]; column++, out += nd_dtype_size(image.dtype)) {
                counts[1] = sample_bin(&columns, column, taps[1]);
                if (job->align.takes_max) {
                    take_max(&image, taps, counts, (double)counts[0] * (double)counts[1] < 4 * samples, out,
                             size[0] * size[1]);
                    continue;
                }
                counts[1] = merge_taps(taps[1], counts[1]);
                nd_blend_add_grid(blend, taps, counts, 1 / samples);
                nd_blend_end_point(blend);
            }
        }
        nd_blend_flush(blend);
    }
    return BD_OK;
}

double nd_roi_align_reads(const nd_shape *x, const nd_roi_align_options *options, const nd_shape *out)
{
    double reads = 1;
    for (int axis = 2; axis < 4; axis++) {
        double count = (double)out->dims[axis], extent = (double)x->dims[axis];
        reads *= options->samples ? 2 * (double)options->samples * count
                                  : (options->takes_max ? 4 : 1) * extent + 2 * count;
    }
    return reads;
}

bd_status nd_roi_align(const nd_array *x, const nd_regions *regions, const nd_roi_align_options *options,
                       const nd_array *out, nd_context *ctx)
{
    region_job job = {x, out, regions, .align = *options};
    int64_t rows = axis_taps(&job, 0), columns = axis_taps(&job, 1);
    size_t bytes = (size_t)(rows + columns) * sizeof(nd_axis_tap) +
                   nd_blend_bytes(BD_MIN(rows, x->shape.dims[2]) * BD_MIN(columns, x->shape.dims[3]));
    double reads = options->takes_max ? 0 : nd_roi_align_reads(&x->shape, options, &out->shape);
    return ND_PROFILED(for_regions(&job, align_regions, reads, bytes, ctx), ctx, "vision", "roi_align",
                       .in = {x, regions->boxes}, .out = out);
}

/* The taps of one index of a crop's axis; none if it lies outside the image. */
static int64_t crop_taps(const region_job *job, int64_t region, int axis, int64_t index, nd_axis_tap *taps)
{
    const float *box = (const float *)job->regions->boxes->data + 4 * region + axis;
    int64_t steps = job->out->shape.dims[2 + axis] - 1;
    float last = (float)(job->x->shape.dims[2 + axis] - 1), place;
    if (steps == 0)
        place = (box[0] + box[2]) / 2 * last;
    else if (index == 0 || index == steps)
        place = box[index ? 2 : 0] * last;
    else
        place = box[0] * last + (float)index * ((box[2] - box[0]) * last / (float)steps);
    if (!(place >= 0 && place <= last))
        return 0;
    int64_t count =
        nd_taps_around(job->is_nearest ? roundf(place) : place, job->x->shape.dims[2 + axis], taps);
    return count - (count == 2 && taps[1].weight == 0);
}

static bd_status crop_regions(const void *context, int64_t begin, int64_t end, void *scratch, bd_error *err)
{
    const region_job *job = context;
    int64_t width = job->out->shape.dims[3], points = job->out->shape.dims[2] * width;
    nd_axis_tap rows[2], columns[2];
    for (int64_t region = begin; region < end; region++) {
        BD_TRY(nd_check_wanted(job->is_cancelled, err));
        nd_image image = nd_image_at(job->x, image_of(job->regions, region));
        float *out = output_of(job->out, region);
        nd_blend_start(scratch, &image, out, points);
        for (int64_t point = 0; point < points;) {
            int64_t counts[2] = {crop_taps(job, region, 0, point / width, rows)};
            for (int64_t column = 0; column < width; column++, point++) {
                counts[1] = crop_taps(job, region, 1, column, columns);
                if (counts[0] && counts[1]) {
                    nd_blend_add_grid(scratch, (nd_axis_tap *[]){rows, columns}, counts, 1);
                    nd_blend_end_point(scratch);
                    continue;
                }
                nd_blend_flush(scratch);
                for (int64_t channel = 0; channel < image.channels; channel++)
                    out[channel * points + point] = job->fill;
                nd_blend_start(scratch, &image, out + point + 1, points);
            }
        }
        nd_blend_flush(scratch);
    }
    return BD_OK;
}

bd_status nd_crop_and_resize(const nd_array *x, const nd_regions *regions, bool is_nearest, float fill,
                             const nd_array *out, nd_context *ctx)
{
    region_job job = {x, out, regions, .is_nearest = is_nearest, .fill = fill};
    double reads = 4 * (double)nd_shape_span(&out->shape, 2, 4);
    return ND_PROFILED(for_regions(&job, crop_regions, reads, nd_blend_bytes(4), ctx), ctx, "vision",
                       "crop_and_resize", .in = {x, regions->boxes}, .out = out);
}

/* The pixels [range[0], range[1]) of one bin along an axis. `box` holds that axis's ends two floats apart. */
static void pool_range(const float *box, float scale, int64_t bin, int64_t count, int64_t extent,
                       int64_t *range)
{
    float start = roundf(box[0] * scale), size = fmaxf(roundf(box[2] * scale) - start + 1, 1) / (float)count;
    double ends[2] = {start + floorf((float)bin * size), start + ceilf((float)(bin + 1) * size)};
    for (int i = 0; i < 2; i++)
        range[i] = ends[i] > 0 ? (int64_t)BD_MIN(ends[i], (double)extent) : 0;
}

static void pool_bin(const nd_image *image, const int64_t *rows, const int64_t *columns, float *out,
                     int64_t out_step)
{
    for (int64_t channel = 0; channel < image->channels; channel++) {
        const float *x = (const float *)image->data + channel * image->channel_step;
        float best = rows[0] < rows[1] && columns[0] < columns[1] ? -FLT_MAX : 0;
        for (int64_t row = rows[0]; row < rows[1]; row++)
            for (int64_t column = columns[0]; column < columns[1]; column++)
                best = BD_MAX(x[row * image->steps[0] + column * image->steps[1]], best);
        out[channel * out_step] = best;
    }
}

static bd_status roi_max_pool(const nd_array *x, const nd_array *rois, float scale, const nd_array *out,
                              nd_context *ctx)
{
    const int64_t *size = out->shape.dims + 2;
    for (int64_t region = 0; region < out->shape.dims[0]; region++) {
        const float *roi = (const float *)rois->data + 5 * region;
        BD_TRY(nd_check_cancelled(ctx));
        BD_TRY(check_image(roi[0], x, ctx->err));
        nd_image image = nd_image_at(x, (int64_t)roi[0]);
        for (int64_t bin = 0; bin < size[0] * size[1]; bin++) {
            int64_t rows[2], columns[2];
            pool_range(roi + 2, scale, bin / size[1], size[0], image.extents[0], rows);
            pool_range(roi + 1, scale, bin % size[1], size[1], image.extents[1], columns);
            pool_bin(&image, rows, columns, (float *)output_of(out, region) + bin, size[0] * size[1]);
        }
    }
    return BD_OK;
}

bd_status nd_roi_max_pool(const nd_array *x, const nd_array *rois, float scale, const nd_array *out,
                          nd_context *ctx)
{
    return ND_PROFILED(roi_max_pool(x, rois, scale, out, ctx), ctx, "vision", "roi_max_pool", .in = {x, rois},
                       .out = out);
}
