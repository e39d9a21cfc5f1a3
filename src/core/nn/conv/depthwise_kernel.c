/* Convolution of each channel with its own filter, a vector of channels at a time. A tile goes down the
 * lines with a few channels, so that the inputs which it shares with the tile above are still at hand. */
#include "core/nn/common/kernel.h"
#include "core/nn/conv/kernels.h"

enum {
    PIXELS = 7,    /* outputs side by side in registers; the common image widths are multiples of 7 */
    WIDEST = 7,    /* of the windows with code of their own */
    CHANNELS = 32, /* that go down together; four times as many under a narrow window */
};

/* Up to PIXELS outputs of each of some lines of one image. */
typedef struct column {
    const nd_scan *scan;
    const float *image, *weights;
    int64_t weight_stride;
    int64_t first_line, end_line;
    int64_t origin; /* the first input column */
    int64_t pixels;
    nd_output output; /* of the first pixel in the image's first line */
} column;

/* Left to itself, the compiler works out every address of a tile beforehand and keeps them on the stack. */
VEC_INLINE int64_t next_offset(int64_t offset, int64_t step)
{
    offset += step;
    __asm__ volatile("" : "+r"(offset));
    return offset;
}

/* For a window whose width and stride are constants: each input is loaded once for all its outputs.
 * Only half a window at either end can be outside the image. */
VEC_INLINE void add_shared(vec *sums, const column *t, const float *line, const float *weights,
                           int64_t channels, int64_t extent, int width, int stride)
{
    vec filter[WIDEST];
    UNROLLED
    for (int tap = 0; tap < width; tap++)
        filter[tap] = vec_pinned(vec_load(weights + tap * t->weight_stride));
    const int span = (PIXELS - 1) * stride + width;
    int64_t at = t->origin * channels;
    UNROLLED
    for (int i = 0; i < span; i++, at = next_offset(at, channels)) {
        if ((i < width / 2 && at < 0) || (i >= span - width / 2 && at >= extent))
            continue;
        vec x = vec_load(line + at);
        UNROLLED
        for (int pixel = 0; pixel < PIXELS; pixel++)
            if (i - pixel * stride >= 0 && i - pixel * stride < width)
                sums[pixel] = vec_add_product(sums[pixel], x, filter[i - pixel * stride]);
    }
}

VEC_INLINE void add_any(vec *sums, const column *t, const float *line, const float *weights, int64_t left)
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

/* The channels [first, end). A width of 0 stands for any window, anywhere, and allows a short vector and
 * an addend. */
VEC_INLINE void convolve_column(const column *shared, int64_t first, int64_t end, int width, int stride)
{
    const column t = *shared; /* a copy that the stores cannot alias */
    const limits clip = limits_of(&t.output.activation);
    const int64_t channels = t.scan->channels, line_length = t.scan->size[1] * channels;
    const int64_t line_step = t.scan->window.dilation[0] * line_length;
    const int64_t row_weights = t.scan->window.size[1] * t.weight_stride;
    for (int64_t y = t.first_line; y < t.end_line; y++) {
        nd_reach rows = nd_reach_within(t.scan, 0, y, 0, t.scan->size[0]);
        int64_t pixel_row = y * t.scan->out_size[1];
        for (int64_t c = first; c < end; c += VEC_LANES) {
            int64_t left = width ? VEC_LANES : end - c;
            vec bias = load_bias(&t.output, c, left);
            vec sums[PIXELS] = {bias, bias, bias, bias, bias, bias, bias};
            for (int64_t row = rows.begin; row < rows.end; row++) {
                const float *line = t.image + (rows.origin * line_length + row * line_step + c);
                const float *weights = t.weights + row * row_weights + c;
                if (width)
                    add_shared(sums, &t, line, weights, channels, line_length, width, stride);
                else
                    add_any(sums, &t, line, weights, left);
            }
            int64_t at = pixel_row * channels + c;
            UNROLLED
            for (int pixel = 0; pixel < PIXELS; pixel++, at = next_offset(at, channels)) {
                if (width && !t.output.addend)
                    vec_store(t.output.data + at,
                              vec_clamp(sums[pixel], vec_set(clip.low), vec_set(clip.high)));
                else if (pixel < t.pixels)
                    store_sums(&t.output, clip, 0, at, left, sums[pixel]);
            }
        }
    }
}

typedef void column_fn(const column *t, int64_t first, int64_t end);

#define DEFINE_COLUMN(width, stride)                                                                         \
    static void column_##width##_by_##stride(const column *t, int64_t first, int64_t end)                    \
    {                                                                                                        \
        convolve_column(t, first, end, width, stride);                                                       \
    }
#define NAME_COLUMN(width, stride) [width][stride] = column_##width##_by_##stride,
#define EACH_COLUMN(X) X(0, 0) X(3, 1) X(3, 2) X(5, 1) X(5, 2) X(7, 1) X(7, 2)

EACH_COLUMN(DEFINE_COLUMN)
static column_fn *const columns[WIDEST + 1][3] = {EACH_COLUMN(NAME_COLUMN)};

/* NULL unless the window is common and the tile whole. */
static column_fn *common_column(const column *t)
{
    const nd_window *window = &t->scan->window;
    int64_t width = window->size[1], stride = window->stride[1], first_centre = t->origin + width / 2;
    if (t->pixels < PIXELS || window->dilation[1] != 1 || width > WIDEST || stride > 2 || first_centre < 0 ||
        first_centre + (PIXELS - 1) * stride >= t->scan->size[1])
        return NULL;
    return columns[width][stride];
}

static void depthwise(const nd_scan *scan, int64_t line, int64_t count, const float *weights)
{
    int64_t width = scan->out_size[1], image = line / scan->out_size[0], first = line % scan->out_size[0];
    column t = {scan,    scan->x + image * scan->size[0] * scan->size[1] * scan->channels,
                weights, nd_padded(scan->channels, PANEL_WIDTH),
                first,   first + count};
    int64_t together = scan->window.size[1] <= 3 ? 4 * CHANNELS : CHANNELS;
    for (int64_t x = 0; x < width; x += PIXELS) {
        /* The last tile steps back to be whole, unless that would add an addend twice. */
        if (!scan->output.addend && width >= PIXELS)
            x = BD_MIN(x, width - PIXELS);
        t.origin = x * scan->window.stride[1] - scan->pads.before[1];
        t.pixels = BD_MIN(width - x, PIXELS);
        t.output = nd_output_at(&scan->output, (line - first) * width + x, 0);
        column_fn *common = common_column(&t);
        int64_t whole = common ? scan->channels / VEC_LANES * VEC_LANES : 0;
        for (int64_t c = 0; c < whole; c += together)
            common(&t, c, BD_MIN(c + together, whole));
        if (whole < scan->channels)
            columns[0][0](&t, whole, scan->channels);
    }
    if (needs_second_pass(&scan->output.activation))
        KERNEL(nd_activate)(&scan->output, line * width, count * width, scan->channels);
}

const nd_depthwise_kernels KERNEL(nd_depthwise_current) = {depthwise};
