/* Each block of pixels gives every channel's mean, and its squares about that. Those are joined in doubles,
 * and a second pass scales. The blocks depend only on the size of one image. */
#include "core/nn/norm/groups.h"

#include <math.h>

#include "base/util.h"
#include "core/array/view.h"
#include "core/nn/norm/kernels.h"
#include "core/nn/norm/norm.h"
#include "core/ops/copy.h"
#include "core/profiler/record.h"
#include "core/threads/workers.h"

enum {
    BLOCK_PIXELS = 128,
    CACHED_FLOATS = 1 << 17, /* images go a few at a time, so that the second pass finds them in the cache */
};

typedef struct job {
    const nd_group_norm *norm;
    int64_t pixels, channels, blocks; /* of an image */
    const float *x;
    float *out;
    float *moments; /* [image][block][mean, squares][channel] */
    float *factors; /* [image][mean, scale, bias][channel] */
} job;

static job job_for(const nd_array *x)
{
    int last = x->shape.rank - 1;
    int64_t pixels = nd_shape_span(&x->shape, 1, last);
    return (job){NULL, pixels, x->shape.dims[last], bd_ceil_div(pixels, BLOCK_PIXELS)};
}

static int64_t block_pixels(const job *j, int64_t block)
{
    return BD_MIN(BLOCK_PIXELS, j->pixels - block % j->blocks * BLOCK_PIXELS);
}

static int64_t block_start(const job *j, int64_t block)
{
    return (block / j->blocks * j->pixels + block % j->blocks * BLOCK_PIXELS) * j->channels;
}

static void measure_blocks(void *context, int64_t begin, int64_t end)
{
    const job *j = context;
    for (int64_t block = begin; block < end; block++)
        nd_norm_current()->measure(j->x + block_start(j, block), block_pixels(j, block), j->channels,
                                   j->moments + 2 * block * j->channels);
}

static void join_groups(void *context, int64_t begin, int64_t end)
{
    const job *j = context;
    int64_t width = j->channels / j->norm->groups;
    bool is_by_channel = nd_count(j->norm->scale) == j->channels;
    for (int64_t item = begin; item < end; item++) {
        int64_t image = item / j->norm->groups, group = item % j->norm->groups, first = group * width;
        const float *moments = j->moments + 2 * image * j->blocks * j->channels + first;
        double centre = *moments, sum = 0, squares = 0, count = (double)(j->pixels * width);
        for (int64_t left = j->pixels; left > 0; left -= BLOCK_PIXELS, moments += 2 * j->channels) {
            double pixels = (double)BD_MIN(left, BLOCK_PIXELS);
            for (int64_t c = 0; c < width; c++) {
                double off = moments[c] - centre;
                sum += pixels * off;
                squares += pixels * off * off + moments[j->channels + c];
            }
        }
        double variance = (squares - sum * sum / count) / count;
        double factor = 1 / sqrt((variance < 0 ? 0 : variance) + j->norm->epsilon);
        float *factors = j->factors + 3 * image * j->channels;
        for (int64_t c = first; c < first + width; c++) {
            factors[c] = (float)(centre + sum / count);
            factors[j->channels + c] =
                (float)(factor * ((const float *)j->norm->scale->data)[is_by_channel ? c : group]);
            factors[2 * j->channels + c] = ((const float *)j->norm->bias->data)[is_by_channel ? c : group];
        }
    }
}

static void scale_blocks(void *context, int64_t begin, int64_t end)
{
    const job *j = context;
    for (int64_t block = begin; block < end; block++) {
        const float *factors = j->factors + 3 * (block / j->blocks) * j->channels;
        nd_output output = {j->out + block_start(j, block), j->channels, factors + 2 * j->channels,
                            .activation = j->norm->activation};
        nd_norm_current()->scale(&(nd_scaled_rows){j->x + block_start(j, block), block_pixels(j, block),
                                                   j->channels, j->channels, factors, factors + j->channels},
                                 &output);
    }
}

static int64_t floats_per_image(const job *j)
{
    return (2 * j->blocks + 3) * j->channels;
}

static bd_status run_kernels(const nd_array *x, const nd_group_norm *norm, const nd_array *out,
                             nd_context *ctx)
{
    job j = job_for(x);
    int64_t images = x->shape.dims[0], size = j.pixels * j.channels;
    int64_t most = BD_MIN(images, bd_ceil_div(CACHED_FLOATS, size));
    ND_AUTO scratch = {0};
    BD_TRY(nd_empty(ND_F32, ND_SHAPE(most, floats_per_image(&j)), ND_C, &scratch, ctx));
    j.norm = norm;
    j.factors = scratch.data;
    j.moments = j.factors + 3 * most * j.channels;
    for (int64_t first = 0; first < images; first += most) {
        int64_t count = BD_MIN(most, images - first), work = size / j.blocks / 4;
        j.x = (const float *)x->data + first * size;
        j.out = (float *)out->data + first * size;
        nd_parallel_for(count * j.blocks, work, measure_blocks, &j);
        nd_parallel_for(count * norm->groups, 4 * j.blocks * j.channels / norm->groups, join_groups, &j);
        nd_parallel_for(count * j.blocks, work, scale_blocks, &j);
    }
    return BD_OK;
}

/* For a device, and for groups that cut through channels. */
__attribute__((cold, noinline)) static bd_status run_on_planes(const nd_array *x, const nd_group_norm *norm,
                                                               const nd_array *out, nd_context *ctx)
{
    job j = job_for(x);
    int64_t images = x->shape.dims[0], size = j.pixels * j.channels, scales = nd_count(norm->scale);
    nd_array from = nd_borrow_as(x, ND_SHAPE(images, j.pixels, j.channels)),
             to = nd_borrow_as(out, &from.shape);
    from = nd_borrow_swapped(&from, 1, 2);
    to = nd_borrow_swapped(&to, 1, 2);
    ND_AUTO planes = {0};
    BD_TRY(nd_converted(&from, ND_F32, &planes, ctx));
    nd_array rows = nd_borrow_as(&planes, ND_SHAPE(images, norm->groups, size / norm->groups));
    BD_TRY(nd_layer_norm(&rows, &(nd_norm){1, norm->epsilon}, &rows, ctx));
    rows = nd_borrow_as(&planes, ND_SHAPE(images, scales, size / scales));
    nd_array scale = nd_borrow_along(norm->scale, 1, 3), bias = nd_borrow_along(norm->bias, 1, 3);
    BD_TRY(nd_scale_shift(&rows, &scale, &bias, &rows, ctx));
    return nd_copy(&planes, &to, ctx);
}

bd_status nd_normalize_groups(const nd_array *x, const nd_group_norm *norm, const nd_array *out,
                              nd_context *ctx)
{
    if (nd_count(x) == 0)
        return BD_OK;
    if (ctx->stream || job_for(x).channels % norm->groups)
        return run_on_planes(x, norm, out, ctx);
    return ND_PROFILED(run_kernels(x, norm, out, ctx), ctx, "nn", "group_norm", .in = {x}, .out = out);
}

double nd_group_norm_scratch(const nd_array *x, int64_t groups)
{
    job j = job_for(x);
    return (double)(j.channels % groups ? nd_count(x) : floats_per_image(&j)) * sizeof(float);
}
