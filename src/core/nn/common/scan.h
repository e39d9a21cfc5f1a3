/* src/core/nn/common/scan.h: a window sliding over channels-last images, as convolution and pooling
 * kernels see it. */
#pragma once

#include "base/util.h"
#include "core/device/parameters.h"
#include "core/nn/common/output.h"

/* Channels-last images under a window, and where the results go: a row of `output` for each position. */
typedef struct nd_scan {
    const float *x;
    int64_t images, size[2], channels;
    int64_t out_size[2], out_channels;
    nd_window window;
    nd_pads pads;
    nd_output output;
} nd_scan;

/* The window's indices [begin, end) along an axis that fall within [low, high) at an output position. */
typedef struct nd_reach {
    int64_t origin; /* where index 0 falls */
    int64_t begin, end;
} nd_reach;

static inline nd_reach nd_reach_within(const nd_scan *scan, int axis, int64_t position, int64_t low,
                                       int64_t high)
{
    int64_t dilation = scan->window.dilation[axis];
    nd_reach r = {position * scan->window.stride[axis] - scan->pads.before[axis], 0, scan->window.size[axis]};
    if (r.origin < low)
        r.begin = BD_MIN(bd_ceil_div(low - r.origin, dilation), r.end);
    if (r.origin + (r.end - 1) * dilation >= high)
        r.end = r.origin < high ? bd_ceil_div(high - r.origin, dilation) : 0;
    return r;
}

BD_MUST_USE bd_status nd_check_window(const nd_window *window, bd_error *err);

/* Checks images, window, pads and epilogue, and describes them. */
BD_MUST_USE bd_status nd_scan_from(const nd_array *x, const nd_window *window, const nd_pads *pads,
                                   const nd_epilogue *epilogue, const nd_array *out, nd_scan *scan,
                                   bd_error *err);

/* Checks the images against weights that turn `channels` into `out_channels`. */
BD_MUST_USE bd_status nd_check_channels(const nd_scan *scan, int64_t channels, int64_t out_channels,
                                        bd_error *err);

/* How far the windows reach along an axis, padding included. */
static inline int64_t nd_covered(const nd_scan *scan, int axis)
{
    const nd_window *w = &scan->window;
    return (scan->out_size[axis] - 1) * w->stride[axis] + (w->size[axis] - 1) * w->dilation[axis] + 1;
}
