/* Pools down the window's rows, whole lines at a time, and then along the line that this leaves. */
#include "core/nn/kernels/shared.h"

VEC_INLINE vec combine(bool max, vec a, vec b)
{
    return max ? vec_max_nan(a, b) : a + b;
}

/* How many elements an average divides by, along one axis. */
VEC_INLINE int64_t counted(const nd_scan *scan, nd_pooling kind, int axis, int64_t position, nd_reach inside)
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
        for (int64_t i = 0; pooled && i < length; i += VEC_LANES)
            vec_store(scratch + i, combine(max, vec_load_up_to(pooled + i, length - i),
                                           vec_load_up_to(line + i, length - i)));
        pooled = pooled ? scratch : line;
    }
    return pooled;
}

VEC_INLINE void pool_line(const nd_scan *shared, int64_t line, nd_pooling kind, bool max, float *scratch)
{
    const nd_scan scan = *shared; /* a copy that the stores cannot alias */
    int64_t y = line % scan.out_size[0];
    nd_reach rows = nd_reach_within(&scan, 0, y, 0, scan.size[0]);
    const float *pooled = pool_rows(&scan, max, line / scan.out_size[0], rows, scratch);
    int64_t height = counted(&scan, kind, 0, y, rows);
    int64_t step = scan.window.dilation[1] * scan.channels;
    float *out = scan.output.data + line * scan.out_size[1] * scan.channels;
    for (int64_t x = 0; x < scan.out_size[1]; x++, out += scan.channels) {
        nd_reach columns = nd_reach_within(&scan, 1, x, 0, scan.size[1]);
        int64_t count = max ? 1 : height * counted(&scan, kind, 1, x, columns);
        int64_t taps = pooled ? columns.end - columns.begin : 0;
        int64_t first = columns.origin * scan.channels + columns.begin * step;
        for (int64_t c = 0; c < scan.channels; c += VEC_LANES) {
            int64_t left = scan.channels - c;
            vec result = taps > 0 ? vec_load_up_to(pooled + first + c, left) : vec_set(max ? -INFINITY : 0);
            for (int64_t tap = 1; tap < taps; tap++)
                result = combine(max, result, vec_load_up_to(pooled + first + tap * step + c, left));
            vec_store_up_to(out + c, left, max ? result : result / (float)BD_MAX(count, 1));
        }
    }
}

void KERNEL(nd_nn_pool)(const nd_scan *scan, int64_t line, nd_pooling kind, float *scratch)
{
    if (kind == ND_POOL_MAX)
        pool_line(scan, line, ND_POOL_MAX, true, scratch);
    else
        pool_line(scan, line, kind, false, scratch);
}
