/* Pools down the window's rows, whole lines at a time, and then along the line that this leaves. */
#include "core/nn/common/kernel.h"
#include "core/nn/pool/kernels.h"
#include "core/simd/bytes.h"
#include "core/simd/lookup.h"

VEC_INLINE vec combine(bool max, vec a, vec b)
{
    return max ? vec_max_nan(a, b) : a + b;
}

VEC_INLINE void combine_lines(bool max, const float *a, const float *b, int64_t length, float *scratch)
{
    int64_t i = 0;
#pragma GCC unroll 4
    for (; i < length - VEC_LANES; i += VEC_LANES)
        vec_store(scratch + i, combine(max, vec_load(a + i), vec_load(b + i)));
    size_t left = (size_t)(length - i);
    vec_store(scratch + i, combine(max, vec_load_first(a + i, left), vec_load_first(b + i, left)));
}

/* How many elements an average divides by, along one axis. */
VEC_INLINE int64_t counted(const nd_scan *scan, nd_pool_kind kind, int axis, int64_t position,
                           nd_reach inside)
{
    if (kind == ND_POOL_AVERAGE_PADDED)
        inside = nd_reach_within(scan, axis, position, -scan->pads.before[axis],
                                 scan->size[axis] + scan->pads.after[axis]);
    return inside.end - inside.begin;
}

/* Returns the pooled line, which is in the scratch if there is more than one row. */
VEC_INLINE const float *pool_rows(const nd_scan *scan, bool max, int64_t image, nd_reach rows, float *scratch)
{
    int64_t length = scan->size[1] * scan->channels;
    const float *pooled = NULL;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        const float *line =
            scan->x + (image * scan->size[0] + rows.origin + row * scan->window.dilation[0]) * length;
        if (pooled)
            combine_lines(max, pooled, line, length, scratch);
        pooled = pooled ? scratch : line;
    }
    return pooled;
}

/* Some outputs of a line whose windows all cover the same number of inputs. */
typedef struct stretch {
    const float *in;
    float *out;
    int64_t pixels, channels;
    int64_t pixel_step, tap_step;
    float divisor;
} stretch;

VEC_INLINE vec pool_window(const float *in, int64_t left, bool max, int64_t taps, stretch s)
{
    vec result = taps > 0 ? vec_load_up_to(in, left) : vec_set(max ? -INFINITY : 0);
    for (int64_t tap = 1; tap < taps; tap++)
        result = combine(max, result, vec_load_up_to(in + tap * s.tap_step, left));
    return max ? result : result / s.divisor;
}

/* A plane, with a stride: pools at every input, and keeps the lanes that are outputs. */
VEC_INLINE void pool_strided_plane(stretch s, bool max, int64_t taps)
{
    const int64_t most = (VEC_LANES - 1) / s.pixel_step + 1;
    const ivec kept = ivec_iota() * (int32_t)s.pixel_step & (VEC_LANES - 1);
    for (; s.pixels > 0; s.pixels -= most, s.in += most * s.pixel_step, s.out += most) {
        int64_t count = BD_MIN(most, s.pixels);
        vec pooled = pool_window(s.in, (count - 1) * s.pixel_step + 1, max, taps, s);
        vec_store_first(s.out, (size_t)count, vec_permute(pooled, kept));
    }
}

VEC_INLINE void pool_stretch(stretch s, bool max, int64_t taps)
{
    if (s.pixel_step == s.channels) { /* the pixels are one run */
        s.channels *= s.pixels;
        s.pixels = 1;
    }
    int64_t whole = s.channels / VEC_LANES * VEC_LANES;
    int64_t left = s.channels - whole;
    for (; s.pixels > 0; s.pixels--, s.in += s.pixel_step, s.out += s.channels) {
        for (int64_t c = 0; c < whole; c += VEC_LANES)
            vec_store(s.out + c, pool_window(s.in + c, VEC_LANES, max, taps, s));
        if (left)
            vec_store_first(s.out + whole, (size_t)left, pool_window(s.in + whole, left, max, taps, s));
    }
}

VEC_INLINE void pool_line(const nd_scan *scan, int64_t line, nd_pool_kind kind, bool max, float *scratch)
{
    const nd_window *window = &scan->window;
    int64_t y = line % scan->out_size[0];
    nd_reach rows = nd_reach_within(scan, 0, y, 0, scan->size[0]);
    const float *pooled = pool_rows(scan, max, line / scan->out_size[0], rows, scratch);
    stretch s = {.channels = scan->channels,
                 .pixel_step = window->stride[1] * scan->channels,
                 .tap_step = window->dilation[1] * scan->channels};
    for (int64_t x = 0; x < scan->out_size[1]; x += s.pixels) {
        nd_reach columns = nd_reach_within(scan, 1, x, 0, scan->size[1]);
        int64_t taps = pooled ? columns.end - columns.begin : 0;
        int64_t room = scan->size[1] - 1 - columns.origin - (taps - 1) * window->dilation[1];
        int64_t count = counted(scan, kind, 0, y, rows) * counted(scan, kind, 1, x, columns);
        s.pixels = taps == window->size[1] ? BD_MIN(room / window->stride[1] + 1, scan->out_size[1] - x) : 1;
        s.in = taps > 0 ? pooled + columns.origin * s.channels + columns.begin * s.tap_step : scratch;
        s.out = scan->output.data + (line * scan->out_size[1] + x) * s.channels;
        s.divisor = (float)BD_MAX(count, 1);
        if (s.channels == 1 && s.pixels > 1 && s.pixel_step > 1 && s.pixel_step < VEC_LANES)
            pool_strided_plane(s, max, taps);
        else if (taps == 2)
            pool_stretch(s, max, 2);
        else if (taps == 3)
            pool_stretch(s, max, 3);
        else
            pool_stretch(s, max, taps);
    }
}

static void pool(const nd_scan *scan, int64_t line, nd_pool_kind kind, float *scratch)
{
    if (kind == ND_POOL_MAX)
        pool_line(scan, line, ND_POOL_MAX, true, scratch);
    else
        pool_line(scan, line, kind, false, scratch);
}

/* Whole vectors are read wherever the image has room for them, and only the store is short. */
static void max_pool_bytes(const nd_scan *given, int64_t line, const uint8_t *x, uint8_t *out)
{
    const nd_scan scan = *given; /* a copy that the stores cannot alias */
    const int64_t channels = scan.channels, size = scan.size[0] * scan.size[1] * channels;
    const int64_t across = scan.window.dilation[1] * channels,
                  down = scan.window.dilation[0] * scan.size[1] * channels;
    nd_reach rows = nd_reach_within(&scan, 0, line % scan.out_size[0], 0, scan.size[0]);
    x += line / scan.out_size[0] * size;
    out += line * scan.out_size[1] * channels;
    for (int64_t position = 0; position < scan.out_size[1]; position++, out += channels) {
        nd_reach columns = nd_reach_within(&scan, 1, position, 0, scan.size[1]);
        int64_t corner = (rows.origin * scan.size[1] + columns.origin) * channels + columns.begin * across;
        for (int64_t c = 0; c < channels; c += VEC_BYTES) {
            bvec greatest = {0};
            for (int64_t row = rows.begin; row < rows.end; row++)
                for (int64_t at = corner + row * down + c, i = columns.begin; i < columns.end;
                     i++, at += across)
                    greatest = bvec_max(greatest, bvec_load_up_to(x + at, size - at));
            bvec_store_up_to(out + c, channels - c, greatest);
        }
    }
}

const nd_pool_kernels KERNEL(nd_pool_current) = {pool, max_pool_bytes};
