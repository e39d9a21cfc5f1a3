/* Convolution of each channel with its own filter, a vector of channels at a time. */
#include "core/nn/kernels/shared.h"

enum {
    PIXELS = 7, /* outputs side by side in registers; the common image widths are multiples of 7 */
    WIDEST = 7, /* of the windows with code of their own */
};

typedef struct line_job {
    const nd_scan *scan;
    const float *image, *weights;
    int64_t weight_stride;
    nd_reach rows;
    nd_output output;
} line_job;

/* For a window whose width and stride are constants: each input is loaded once for all its outputs. */
VEC_INLINE void add_shared(vec *sums, const line_job *job, const float *line, int64_t origin,
                           const float *weights, int width, int stride)
{
    vec filter[WIDEST];
    UNROLLED
    for (int tap = 0; tap < width; tap++)
        filter[tap] = vec_load(weights + tap * job->weight_stride);
    uint64_t extent = (uint64_t)job->scan->size[1];
    int64_t channels = job->scan->channels;
    int64_t at = origin * channels;
    UNROLLED
    for (int i = 0; i < (PIXELS - 1) * stride + width; i++, at += channels) {
        vec x = __builtin_expect((uint64_t)(origin + i) < extent, 1) ? vec_load(line + at) : vec_set(0);
        UNROLLED
        for (int pixel = 0; pixel < PIXELS; pixel++)
            if (i - pixel * stride >= 0 && i - pixel * stride < width)
                sums[pixel] = vec_fma(x, filter[i - pixel * stride], sums[pixel]);
    }
}

VEC_INLINE void add_any(vec *sums, const line_job *job, const float *line, int64_t origin,
                        const float *weights, int64_t left)
{
    const nd_scan *scan = job->scan;
    for (int64_t tap = 0; tap < scan->window.size[1]; tap++) {
        vec filter = vec_load(weights + tap * job->weight_stride);
        UNROLLED
        for (int pixel = 0; pixel < PIXELS; pixel++) {
            int64_t at = origin + tap * scan->window.dilation[1] + pixel * scan->window.stride[1];
            if ((uint64_t)at < (uint64_t)scan->size[1])
                sums[pixel] = vec_fma(vec_load_up_to(line + at * scan->channels, left), filter, sums[pixel]);
        }
    }
}

/* The channels [channel, end) of a line. A width of 0 stands for any window, and allows a short vector. */
VEC_INLINE void convolve_line(const line_job *job, int64_t channel, int64_t end, int width, int stride)
{
    const nd_scan *scan = job->scan;
    const nd_output output = job->output;
    limits clip = limits_of(&output.activation);
    for (int64_t x = 0; x < scan->out_size[1]; x += PIXELS) {
        int64_t origin = x * scan->window.stride[1] - scan->pads.before[1];
        int64_t pixels = scan->out_size[1] - x;
        for (int64_t c = channel; c < end; c += VEC_LANES) {
            int64_t left = width ? VEC_LANES : end - c;
            vec sums[PIXELS];
            UNROLLED
            for (int pixel = 0; pixel < PIXELS; pixel++)
                sums[pixel] = load_bias(&output, c, left);
            for (int64_t row = job->rows.begin; row < job->rows.end; row++) {
                int64_t y = job->rows.origin + row * scan->window.dilation[0];
                const float *line = job->image + y * scan->size[1] * scan->channels + c;
                const float *weights = job->weights + row * scan->window.size[1] * job->weight_stride + c;
                if (width)
                    add_shared(sums, job, line, origin, weights, width, stride);
                else
                    add_any(sums, job, line, origin, weights, left);
            }
            UNROLLED
            for (int pixel = 0; pixel < PIXELS; pixel++)
                if (pixel < pixels)
                    store_sums(&output, clip, x + pixel, c, left, sums[pixel]);
        }
    }
}

/* Returns how many channels it has done: none, if the window is not a common one. */
static int64_t convolve_common(const line_job *job)
{
    const nd_window *window = &job->scan->window;
    int64_t whole = job->scan->channels / VEC_LANES * VEC_LANES;
    int64_t done = 0;
    UNROLLED
    for (int width = 3; width <= WIDEST; width += 2) {
        UNROLLED
        for (int stride = 1; stride <= 2; stride++) {
            if (window->size[1] == width && window->stride[1] == stride && window->dilation[1] == 1) {
                convolve_line(job, 0, whole, width, stride);
                done = whole;
            }
        }
    }
    return done;
}

void KERNEL(nd_nn_depthwise)(const nd_scan *scan, int64_t line, const float *weights)
{
    line_job job = {
        .scan = scan,
        .image = scan->x + line / scan->out_size[0] * scan->size[0] * scan->size[1] * scan->channels,
        .weights = weights,
        .weight_stride = nd_padded(scan->channels, PANEL_WIDTH),
        .rows = nd_reach_within(scan, 0, line % scan->out_size[0], 0, scan->size[0]),
        .output = nd_output_at(&scan->output, line * scan->out_size[1], 0),
    };
    int64_t done = convolve_common(&job);
    if (done < scan->channels)
        convolve_line(&job, done, scan->channels, 0, 0);
    if (needs_second_pass(&job.output.activation))
        KERNEL(nd_nn_activate)(&job.output, 0, scan->out_size[1], scan->channels);
}
