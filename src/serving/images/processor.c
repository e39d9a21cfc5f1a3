#include "serving/images/processor.h"

#include <inttypes.h>
#include <math.h>

enum {
    LONGEST_RESIZED = 1 << 26
};

/* Each rounds as transformers does. */
static void size_by_edges(int64_t shortest, int64_t longest, const int64_t given[2], int64_t out[2])
{
    int shorter = given[1] <= given[0];
    double small = (double)given[shorter], large = (double)given[!shorter], edge = (double)shortest;
    if (longest && large / small * edge > (double)longest)
        edge = (double)longest * small / large;
    out[shorter] = (int64_t)nearbyint(edge);
    out[!shorter] = out[shorter] == given[shorter] ? given[!shorter] : (int64_t)(edge * large / small);
}

static void resized_size(const bd_image_processor *processor, const int64_t given[2], int64_t out[2])
{
    const int64_t *size = processor->size;
    double scale = fmin((double)size[0] / (double)given[0], (double)size[1] / (double)given[1]);
    for (int axis = 0; axis < 2; axis++)
        out[axis] = processor->rule == BD_SIZE_EXACT    ? size[axis]
                    : processor->rule == BD_SIZE_WITHIN ? (int64_t)((double)given[axis] * scale)
                                                        : given[axis];
    if (processor->rule == BD_SIZE_BY_EDGES)
        size_by_edges(size[0], size[1], given, out);
}

/* Gives what is kept of the axis, its extent in the end, and the padding before it. */
static bd_resized_axis crop_axis(const bd_image_processor *processor, int axis, int64_t resized,
                                 int64_t *extent, int64_t *padding)
{
    int64_t origin = 0, first = 0, end = resized;
    *extent = resized;
    for (size_t i = 0; i < processor->crop_count; i++) {
        origin += (*extent - processor->crops[i][axis]) / 2;
        *extent = processor->crops[i][axis];
        first = BD_MAX(first, origin);
        end = BD_MIN(end, origin + *extent);
    }
    *padding = first - origin;
    return (bd_resized_axis){resized, first, end - first};
}

bd_status bd_image_processor_plan(const bd_image_processor *processor, int64_t height, int64_t width,
                                  bd_image_plan *out, bd_error *err)
{
    int64_t size[2];
    resized_size(processor, (int64_t[]){height, width}, size);
    *out = (bd_image_plan){{processor->filter}, *ND_SHAPE(1, BD_RGB, 0, 0)};
    int64_t *extents = out->shape.dims + 2;
    out->resize.y = crop_axis(processor, 0, size[0], &extents[0], &out->top);
    out->resize.x = crop_axis(processor, 1, size[1], &extents[1], &out->left);
    if (out->resize.y.count < 1 || out->resize.x.count < 1 || BD_MAX(size[0], size[1]) > LONGEST_RESIZED ||
        extents[0] * extents[1] > BD_MOST_PIXELS)
        return bd_fail(err, BD_INVALID,
                       "the image is too narrow: its %" PRId64 " by %" PRId64
                       " pixels would be resized to %" PRId64 " by %" PRId64 "; crop it",
                       width, height, size[1], size[0]);
    return BD_OK;
}

bd_status bd_image_processor_run(const bd_image_processor *processor, const bd_image_file *file,
                                 const bd_image_plan *plan, float *out, nd_context *ctx)
{
    ND_AUTO pixels = {0};
    BD_TRY(bd_image_resample(file, &plan->resize, &pixels, ctx));
    const int64_t height = plan->shape.dims[2], width = plan->shape.dims[3], *steps = pixels.strides;
    const int64_t rows = plan->resize.y.count, columns = plan->resize.x.count;
    for (int plane = 0; plane < BD_RGB; plane++, out += height * width) {
        int channel = processor->is_bgr ? BD_RGB - 1 - plane : plane;
        const float *values = processor->values[channel];
        for (int64_t i = 0; i < height * width && rows * columns < height * width; i++)
            out[i] = values[0];
        for (int64_t y = 0; y < rows; y++) {
            const uint8_t *from = (const uint8_t *)pixels.data + y * steps[0] + channel;
            float *to = out + (plan->top + y) * width + plan->left;
            for (int64_t x = 0; x < columns; x++)
                to[x] = values[from[x * steps[1]]];
        }
    }
    return BD_OK;
}
