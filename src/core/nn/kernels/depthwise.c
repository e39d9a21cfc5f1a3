/* Convolution of each channel with its own filter, a vector of channels at a time. */
#include "core/nn/kernels/shared.h"

enum {
    PIXELS = 7, /* outputs side by side in registers; the common image widths are multiples of 7 */
    WIDEST = 7, /* of the windows with code of their own */
};

/* Up to PIXELS outputs of a line. */
typedef struct tile {
    const nd_scan *scan;
    const float *line, *weights; /* of the window's first row that is inside the image */
    int64_t rows;
    int64_t line_step, weight_stride;
    int64_t origin; /* the first input column */
    int64_t pixels;
    nd_output output;
} tile;

/* For a window whose width and stride are constants: each input is loaded once for all its outputs.
 * Only half a window at either end can be outside the image. */
VEC_INLINE void add_shared(vec *sums, const tile *t, const float *line, const float *weights,
                           int64_t channels, int64_t extent, int width, int stride)
{
    vec filter[WIDEST];
    UNROLLED
    for (int tap = 0; tap < width; tap++)
        filter[tap] = vec_load(weights + tap * t->weight_stride);
    const int span = (PIXELS - 1) * stride + width;
    const float *middle = line + (t->origin + width / 2) * channels;
    UNROLLED
    for (int i = 0; i < span; i++) {
        if ((i < width / 2 && t->origin + i < 0) || (i >= span - width / 2 && t->origin + i >= extent))
            continue;
        vec x = vec_pinned(vec_load(middle + (i - width / 2) * channels));
        UNROLLED
        for (int pixel = 0; pixel < PIXELS; pixel++)
            if (i - pixel * stride >= 0 && i - pixel * stride < width)
                sums[pixel] = vec_add_product(sums[pixel], x, filter[i - pixel * stride]);
    }
}

VEC_INLINE void add_any(vec *sums, const tile *t, const float *line, const float *weights, int64_t left)
{
    const nd_scan *scan = t->scan;
    for (int64_t tap = 0; tap < scan->window.size[1]; tap++) {
        vec filter = vec_load(weights + tap * t->weight_stride);
        UNROLLED
        for (int pixel = 0; pixel < PIXELS; pixel++) {
            int64_t at = t->origin + tap * scan->window.dilation[1] + pixel * scan->window.stride[1];
            if ((uint64_t)at < (uint64_t)scan->size[1])
                sums[pixel] = vec_fma(vec_load_up_to(line + at * scan->channels, left), filter, sums[pixel]);
        }
    }
}

/* The channels [first, end). A width of 0 stands for any window, anywhere, and allows a short vector. */
VEC_INLINE void convolve_tile(const tile *shared, int64_t first, int64_t end, int width, int stride)
{
    const tile t = *shared; /* a copy that the stores cannot alias */
    limits clip = limits_of(&t.output.activation);
    int64_t channels = t.scan->channels;
    int64_t extent = t.scan->size[1];
    int64_t row_weights = t.scan->window.size[1] * t.weight_stride;
    for (int64_t c = first; c < end; c += VEC_LANES) {
        int64_t left = width ? VEC_LANES : end - c;
        vec bias = load_bias(&t.output, c, left);
        vec sums[PIXELS] = {bias, bias, bias, bias, bias, bias, bias};
        for (int64_t row = 0; row < t.rows; row++) {
            const float *line = t.line + row * t.line_step + c;
            const float *weights = t.weights + row * row_weights + c;
            if (width)
                add_shared(sums, &t, line, weights, channels, extent, width, stride);
            else
                add_any(sums, &t, line, weights, left);
        }
        UNROLLED
        for (int pixel = 0; pixel < PIXELS; pixel++)
            if (width || pixel < t.pixels)
                store_sums(&t.output, clip, pixel, c, left, sums[pixel]);
    }
}

/* Returns how many channels it has done: none, unless the window is common and the tile whole. */
static int64_t convolve_common(const tile *t)
{
    const nd_window *window = &t->scan->window;
    int64_t first_centre = t->origin + window->size[1] / 2;
    if (t->pixels < PIXELS || window->dilation[1] != 1 || first_centre < 0 ||
        first_centre + (PIXELS - 1) * window->stride[1] >= t->scan->size[1])
        return 0;
    int64_t whole = t->scan->channels / VEC_LANES * VEC_LANES;
    int64_t done = 0;
    UNROLLED
    for (int width = 3; width <= WIDEST; width += 2) {
        UNROLLED
        for (int stride = 1; stride <= 2; stride++) {
            if (window->size[1] == width && window->stride[1] == stride) {
                convolve_tile(t, 0, whole, width, stride);
                done = whole;
            }
        }
    }
    return done;
}

void KERNEL(nd_nn_depthwise)(const nd_scan *scan, int64_t line, const float *weights)
{
    int64_t width = scan->out_size[1];
    int64_t line_length = scan->size[1] * scan->channels;
    nd_reach rows = nd_reach_within(scan, 0, line % scan->out_size[0], 0, scan->size[0]);
    tile t = {scan, .rows = rows.end - rows.begin, .line_step = scan->window.dilation[0] * line_length,
              .weight_stride = nd_padded(scan->channels, PANEL_WIDTH)};
    if (t.rows > 0) {
        int64_t y = rows.origin + rows.begin * scan->window.dilation[0];
        t.line = scan->x + (line / scan->out_size[0] * scan->size[0] + y) * line_length;
        t.weights = weights + rows.begin * scan->window.size[1] * t.weight_stride;
    }
    for (int64_t x = 0; x < width; x += PIXELS) {
        /* The last tile steps back to be whole, unless that would add an addend twice. */
        if (!scan->output.addend && width >= PIXELS)
            x = BD_MIN(x, width - PIXELS);
        t.origin = x * scan->window.stride[1] - scan->pads.before[1];
        t.pixels = BD_MIN(width - x, PIXELS);
        t.output = nd_output_at(&scan->output, line * width + x, 0);
        int64_t done = convolve_common(&t);
        if (done < scan->channels)
            convolve_tile(&t, done, scan->channels, 0, 0);
    }
    if (needs_second_pass(&scan->output.activation))
        KERNEL(nd_nn_activate)(&scan->output, line * width, width, scan->channels);
}
