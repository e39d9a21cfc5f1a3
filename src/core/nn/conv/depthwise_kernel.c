/* Convolution of each channel with its own filter, a vector of channels at a time. A tile goes down the
 * lines with a few channels, so that the inputs which it shares with the tile above are still at hand.
 *
 * Narrow groups lie side by side in a vector. They take a round for each channel of a group, and between
 * rounds the sums move on by a lane within their group. So every sum meets every input of its own group and
 * of no other, and no lane is idle. */
#include "core/nn/common/kernel.h"
#include "core/nn/conv/kernels.h"
#include "core/simd/lookup.h"

enum {
    PIXELS = 7,    /* outputs side by side in registers; the common image widths are multiples of 7 */
    WIDEST = 7,    /* of the windows with code of their own */
    CHANNELS = 32, /* that go down together; four times as many under a small window */
};

/* Up to PIXELS outputs of each of some lines of one image. */
typedef struct column {
    const nd_scan *scan;
    const float *image, *weights;
    int64_t weight_stride, rounds;
    int64_t first_line, end_line;
    int64_t origin;      /* the first input column */
    int64_t pixels, gap; /* how many outputs, and how far apart */
    nd_output output;    /* of the first pixel in the image's first line */
    bool picks;          /* whether a vector of inputs cannot be loaded as it lies */
} column;

/* A line of the window, for one vector of channels. Offsets count floats from `x`. */
typedef struct window_line {
    const float *x, *weights;
    int64_t weight_stride;
    int64_t at, step, extent; /* of the first input, to the next, and of the line's end */
    int64_t left;             /* floats to read, where they are picked */
    ivec picked;              /* which of those each lane takes */
} window_line;

typedef enum access {
    COMMON,  /* only half a window at either end can be outside the image */
    CHECKED, /* any input can */
    PICKED,  /* likewise, and the lanes are picked */
} access;

/* Left to itself, the compiler works out every address of a tile beforehand and keeps them on the stack. */
VEC_INLINE int64_t next_offset(int64_t offset, int64_t step)
{
    offset += step;
    __asm__ volatile("" : "+r"(offset));
    return offset;
}

/* Likewise it would add the parts of an address anew for each pixel. */
VEC_INLINE float *settled(const float *address)
{
    __asm__ volatile("" : "+r"(address));
    return (float *)address;
}

/* Adds `width` taps, for pixels that are `stride` inputs apart. Each input is loaded once for all its
 * outputs. */
VEC_INLINE void add_taps(vec *sums, const window_line *line, int width, int stride, access how)
{
    vec filter[WIDEST];
    UNROLLED
    for (int tap = 0; tap < width; tap++)
        filter[tap] = vec_pinned(vec_load(line->weights + tap * line->weight_stride));
    const int span = (PIXELS - 1) * stride + width;
    int64_t at = line->at;
    UNROLLED
    for (int i = 0; i < span; i++, at = next_offset(at, line->step)) {
        bool is_checked = how != COMMON || i < width / 2 || i >= span - width / 2;
        if (is_checked && __builtin_expect((uint64_t)at >= (uint64_t)line->extent, 0))
            continue;
        vec x = how == PICKED ? vec_permute(vec_load_first(line->x + at, (size_t)line->left), line->picked)
                              : vec_load(line->x + at);
        UNROLLED
        for (int pixel = 0; pixel < PIXELS; pixel++)
            if (i - pixel * stride >= 0 && i - pixel * stride < width)
                sums[pixel] = vec_add_product(sums[pixel], x, filter[i - pixel * stride]);
    }
}

/* Takes the taps `width` at a time, but leaves 6 or 9 to threes. Returns how many are left. */
VEC_INLINE int64_t add_pieces(vec *sums, window_line *line, int64_t taps, int width, int stride, access how)
{
    for (; taps >= width && (width == 3 || (taps != 6 && taps != 9)); taps -= width) {
        add_taps(sums, line, width, stride, how);
        line->at += width * line->step;
        line->weights += width * line->weight_stride;
    }
    return taps;
}

/* Any window. `spacing` is how many floats lie between the inputs of neighbouring pixels. */
VEC_INLINE void add_any(vec *sums, window_line line, int64_t taps, int64_t spacing, bool picks)
{
    if (!VEC_IS_BASELINE && spacing == line.step && !picks) {
        taps = add_pieces(sums, &line, taps, 4, 1, CHECKED);
        taps = add_pieces(sums, &line, taps, 3, 1, CHECKED);
    } else if (!VEC_IS_BASELINE && spacing == line.step) {
        taps = add_pieces(sums, &line, taps, 3, 1, PICKED);
    } else if (!VEC_IS_BASELINE && spacing == 2 * line.step) {
        taps = add_pieces(sums, &line, taps, 4, 2, PICKED);
        taps = add_pieces(sums, &line, taps, 3, 2, PICKED);
    }
    int64_t tap_step = line.step;
    for (line.step = spacing; taps > 0; taps--, line.at += tap_step, line.weights += line.weight_stride) {
        if (picks)
            add_taps(sums, &line, 1, 1, PICKED);
        else
            add_taps(sums, &line, 1, 1, CHECKED);
    }
}

/* With a depth multiplier, several lanes read one input channel. Returns the first that is read. */
VEC_INLINE int64_t pick_channels(const nd_scan *scan, int64_t out_channel, window_line *line)
{
    int64_t first = out_channel;
    line->picked = ivec_iota();
    if (scan->out_channels > scan->channels) {
        int64_t multiplier = scan->out_channels / scan->channels;
        vec place = vec_from_ints(line->picked + (int32_t)(out_channel % multiplier)) + 0.5F;
        line->picked = __builtin_convertvector(place / (float)multiplier, ivec);
        first /= multiplier;
    }
    line->left = BD_MIN(scan->channels - first, VEC_LANES);
    return first;
}

/* For a tile that is not whole, or has an addend. */
static __attribute__((noinline)) void store_some(const column *t, const vec *sums, int64_t row, int64_t c,
                                                 int64_t left)
{
    const nd_output output = t->output;
    const limits clip = limits_of(&output.activation);
    for (int64_t pixel = 0; pixel < t->pixels; pixel++)
        store_sums(&output, clip, row + pixel * t->gap, c, left, sums[pixel]);
}

/* The output channels [first, end). A width of 0 stands for any window, anywhere. */
VEC_INLINE void convolve_column(const column *shared, int64_t first, int64_t end, int width, int stride,
                                bool grouped)
{
    const column t = *shared; /* a copy that the stores cannot alias */
    const nd_window *window = &t.scan->window;
    const int64_t channels = t.scan->channels, extent = t.scan->size[1] * channels;
    const int64_t line_step = window->dilation[0] * extent, row_weights = window->size[1] * t.weight_stride;
    const int64_t rounds = grouped ? t.rounds : 1, round_weights = window->size[0] * row_weights;
    const int32_t within = (int32_t)rounds - 1;
    const ivec next_lane = (ivec_iota() & ~within) | ((ivec_iota() + 1) & within);
    window_line line = {NULL,  NULL, t.weight_stride, t.origin * channels, window->dilation[1] * channels,
                        extent};
    const limits clip = limits_of(&t.output.activation);
    const vec low = vec_set(clip.low), high = vec_set(clip.high);
    const int64_t last_whole = t.pixels == PIXELS && !t.output.addend ? end - VEC_LANES : -1;
    const int64_t out_step = t.gap * t.output.stride;
    for (int64_t y = t.first_line; y < t.end_line; y++) {
        int64_t position = y * t.scan->out_size[1];
        float *outputs = t.output.data + position * t.output.stride;
        nd_reach rows = nd_reach_within(t.scan, 0, y, 0, t.scan->size[0]);
        for (int64_t c = first; c < end; c += VEC_LANES) {
            int64_t top = rows.origin * extent + (width ? c : pick_channels(t.scan, c, &line));
            vec bias = load_bias(&t.output, c, end - c);
            vec sums[PIXELS] = {bias, bias, bias, bias, bias, bias, bias};
            for (int64_t round = 0; round < rounds; round++) {
                if (rounds > 1) {
                    UNROLLED
                    for (int pixel = 0; pixel < PIXELS; pixel++)
                        sums[pixel] = vec_permute(sums[pixel], next_lane);
                }
                for (int64_t row = rows.begin; row < rows.end; row++) {
                    line.x = settled(t.image + (top + row * line_step));
                    line.weights = t.weights + round * round_weights + row * row_weights + c;
                    if (width)
                        add_taps(sums, &line, width, stride, COMMON);
                    else
                        add_any(sums, line, window->size[1], t.gap * window->stride[1] * channels, t.picks);
                }
            }
            if (__builtin_expect(c <= last_whole, 1)) {
                float *out = settled(outputs + c);
                int64_t at = 0, step = next_offset(0, out_step);
                UNROLLED
                for (int pixel = 0; pixel < PIXELS; pixel++, at = next_offset(at, step))
                    vec_store(out + at, vec_clamp(sums[pixel], low, high));
            } else {
                store_some(shared,
                           (const vec[]){sums[0], sums[1], sums[2], sums[3], sums[4], sums[5], sums[6]},
                           position, c, end - c);
            }
        }
    }
}

typedef void column_fn(const column *t, int64_t first, int64_t end);

#define DEFINE_COLUMN(width, stride, grouped)                                                                \
    static void column_##width##_by_##stride##_##grouped(const column *t, int64_t first, int64_t end)        \
    {                                                                                                        \
        convolve_column(t, first, end, width, stride, grouped);                                              \
    }
#define NAME_COLUMN(width, stride, grouped)                                                                  \
    [width][stride][grouped] = column_##width##_by_##stride##_##grouped,
#define EACH_BASIC_COLUMN(X) X(0, 0, 1) X(3, 1, 0) X(3, 2, 0) X(5, 1, 0) X(7, 1, 0)
#if VEC_IS_BASELINE
#define EACH_COLUMN(X) EACH_BASIC_COLUMN(X)
#else
#define EACH_COLUMN(X) EACH_BASIC_COLUMN(X) X(5, 2, 0) X(7, 2, 0) X(3, 1, 1) X(3, 2, 1)
#endif

EACH_COLUMN(DEFINE_COLUMN)
static column_fn *const columns[WIDEST + 1][3][2] = {EACH_COLUMN(NAME_COLUMN)};
static column_fn *const any_column = column_0_by_0_1;

static column_fn *code_for(const column *t)
{
    const nd_window *window = &t->scan->window;
    int64_t width = window->size[1], stride = window->stride[1], dilation = window->dilation[1];
    int64_t first_centre = t->origin + width / 2 * dilation;
    bool is_common = !t->picks && dilation == t->gap && width <= WIDEST && stride <= 2 && first_centre >= 0 &&
                     first_centre + (PIXELS - 1) * t->gap * stride < t->scan->size[1];
    column_fn *code = is_common ? columns[width][stride][t->rounds > 1] : NULL;
    return code ? code : any_column;
}

/* A short last vector is loaded whole, with some of the next pixel in lanes that are not stored. Returns the
 * first of the column's lines for which that might run past the image. */
static int64_t first_unsafe_line(const column *t)
{
    const nd_scan *scan = t->scan;
    const nd_window *w = &scan->window;
    int64_t last = t->origin + (PIXELS - 1) * t->gap * w->stride[1] + (w->size[1] - 1) * w->dilation[1];
    if (scan->channels % VEC_LANES == 0 || (scan->size[1] - 1 - last) * scan->channels >= VEC_LANES)
        return t->end_line;
    int64_t above = scan->size[0] - 1 + scan->pads.before[0] - (w->size[0] - 1) * w->dilation[0];
    if (above <= 0 || scan->size[1] * scan->channels < VEC_LANES)
        return t->first_line;
    return BD_MIN(BD_MAX(bd_ceil_div(above, w->stride[0]), t->first_line), t->end_line);
}

static void convolve_channels(column t)
{
    const int64_t channels = t.scan->out_channels, end_line = t.end_line;
    int64_t together = t.scan->window.size[1] <= 3 && t.rounds == 1 ? 4 * CHANNELS : CHANNELS;
    int64_t unsafe = t.picks ? end_line : first_unsafe_line(&t);
    int64_t whole = unsafe < end_line ? channels / VEC_LANES * VEC_LANES : channels;
    column_fn *code = code_for(&t);
    for (int64_t c = 0; c < whole; c += together)
        code(&t, c, BD_MIN(c + together, whole));
    if (whole == channels)
        return;
    t.end_line = unsafe;
    code(&t, whole, channels);
    t.first_line = unsafe;
    t.end_line = end_line;
    t.picks = true;
    any_column(&t, whole, channels);
}

static void depthwise(const nd_scan *scan, int64_t line, int64_t count, const float *weights, int64_t rounds)
{
    const nd_window *window = &scan->window;
    int64_t width = scan->out_size[1], image = line / scan->out_size[0], first = line % scan->out_size[0];
    column t = {scan,         scan->x + image * scan->size[0] * scan->size[1] * scan->channels,
                weights,      nd_padded(scan->out_channels, PANEL_WIDTH),
                rounds,       first,
                first + count};
    t.picks = scan->out_channels > scan->channels;
    /* Outputs as far apart as the taps share their inputs. */
    t.gap = window->stride[1] == 1 && 4 * window->dilation[1] <= width ? window->dilation[1] : 1;
    for (int64_t start = 0; start < width; start += PIXELS * t.gap) {
        for (int64_t phase = start; phase < BD_MIN(start + t.gap, width); phase++) {
            int64_t x = phase, missing = BD_MAX(PIXELS - bd_ceil_div(width - x, t.gap), 0);
            /* The last tile steps back to be whole, unless that would add an addend twice. */
            if (start > 0 && scan->output.addend != scan->output.data) {
                x -= missing * t.gap;
                missing = 0;
            }
            t.origin = x * window->stride[1] - scan->pads.before[1];
            t.pixels = PIXELS - missing;
            t.output = nd_output_at(&scan->output, (line - first) * width + x, 0);
            convolve_channels(t);
        }
    }
    if (needs_second_pass(&scan->output.activation))
        KERNEL(nd_activate)(&scan->output, line * width, count * width, scan->out_channels);
}

const nd_depthwise_kernels KERNEL(nd_depthwise_current) = {depthwise};
