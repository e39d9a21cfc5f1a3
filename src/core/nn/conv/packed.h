/* src/core/nn/conv/packed.h: the inside of an nd_conv, and the two halves of nd_conv_run. Private to
 * this folder. */
#pragma once

#include "core/nn/common/scan.h"
#include "core/nn/conv/conv.h"
#include "core/nn/weights/packed.h"

struct nd_conv {
    /* A matrix for each group, with a row for each place in the window and input channel. If depthwise there
     * is only one, which is not cut into panels. Integer weights have each run of the window padded to whole
     * words. */
    nd_packed *packed;
    nd_window window;
    int64_t groups, channels, out_channels;
    bool is_depthwise;
    nd_matrix winograd;              /* no data if there is no such copy */
    int64_t run_length, runs_across; /* only for integer weights */
};

/* Fills conv->packed and the runs. */
BD_MUST_USE bd_status nd_conv_pack_int8(nd_conv *conv, const nd_array *weights,
                                        const nd_pack_options *options, bd_error *err);

/* Checks the arrays, without looking at their elements, and describes them. */
BD_MUST_USE bd_status nd_conv_scan(const nd_conv *conv, const nd_array *x, const nd_pads *pads,
                                   const nd_epilogue *epilogue, const nd_array *out, nd_scan *scan,
                                   bd_error *err);

/* On the CPU. */
BD_MUST_USE bd_status nd_conv_run_scan(const nd_conv *conv, const nd_scan *scan, bd_error *err);
