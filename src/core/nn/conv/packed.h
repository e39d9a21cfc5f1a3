/* src/core/nn/conv/packed.h: what the files of this folder share of a packed convolution. */
#pragma once

#include "core/nn/conv/kernels.h"
#include "core/nn/weights/packed.h"

typedef enum nd_conv_method {
    /* `packed` has a matrix for each group, with a row for each place in the window and input channel.
     * Integer weights have each run of the window padded to whole words. */
    ND_BY_WINDOWS,
    /* For narrow groups too. `packed` has the rows that nd_depthwise_kernels reads, not cut into panels. */
    ND_DEPTHWISE,
    /* `taps` has for each place in the window a matrix for each group. */
    ND_BY_TAPS,
    /* `taps` has a matrix for each line of the window, with a column for each place and output channel. */
    ND_BY_LINES,
} nd_conv_method;

struct nd_conv {
    nd_packed *packed;
    nd_window window;
    int64_t groups, channels, out_channels;
    nd_conv_method method;
    bool is_transposed;
    nd_packed **taps;
    int64_t tap_count;
    nd_matrix winograd;              /* no data if there is no such copy */
    int64_t run_length, runs_across; /* this and the next only for integer weights */
    int64_t bundle;                  /* groups that are multiplied as one, with zeros between them */
};

/* The products in one sum. */
static inline int64_t nd_conv_depth(const nd_conv *conv)
{
    return conv->window.size[0] * conv->window.size[1] * (conv->channels / conv->groups);
}

/* Fills conv->packed and the runs. */
BD_MUST_USE bd_status nd_conv_pack_int8(nd_conv *conv, const nd_array *weights,
                                        const nd_pack_options *options, bd_error *err);

/* Checks the arrays, without looking at their elements, and describes them. */
BD_MUST_USE bd_status nd_conv_scan(const nd_conv *conv, const nd_array *x, const nd_pads *pads,
                                   const nd_epilogue *epilogue, const nd_array *out, nd_scan *scan,
                                   bd_error *err);

/* On the CPU. */
BD_MUST_USE bd_status nd_conv_run_scan(const nd_conv *conv, const nd_scan *scan, bd_error *err);

/* taps.c: for a convolution that has `taps` or is transposed. */
BD_MUST_USE bd_status nd_convolve_by_taps(const nd_conv *conv, const nd_scan *scan, bd_error *err);

/* unfold.c convolves at chosen positions from copies of their windows (im2col), to the bits of the
 * convolution that reads each window where it lies. */

/* The floats in one window, all groups together. */
static inline int64_t nd_window_floats(const nd_scan *scan)
{
    return scan->window.size[0] * scan->window.size[1] * scan->channels;
}

/* Copies the window of one output, with zeros for its padding. Positions are counted through all images. */
void nd_unfold_window(const nd_scan *scan, int64_t position, float *to);

/* Multiplies `count` such copies, which lie one after another, by `first` and the other groups' matrices. */
BD_MUST_USE bd_status nd_multiply_unfolded(const nd_matrix *first, const nd_scan *scan, const float *windows,
                                           int64_t count, const nd_output *output, bd_error *err);

/* winograd.c does a 3x3 convolution with a quarter of the multiplications. */

/* Whether weights [out channels, in channels, height, width] in one group deserve a Winograd copy. */
bool nd_winograd_suits_weights(const nd_shape *weights, const nd_window *window);

/* Whether the copy is faster on images of this size, however many there are. */
bool nd_winograd_suits_images(const nd_scan *scan, int64_t groups);

/* Makes ND_WINOGRAD_POINTS matrices for each group, one after another. On BD_OK the caller frees first->data.
 */
BD_MUST_USE bd_status nd_winograd_pack(const nd_array *weights, int64_t groups, nd_matrix *first,
                                       bd_error *err);

BD_MUST_USE bd_status nd_winograd_run(const nd_conv *conv, const nd_scan *scan, bd_error *err);

/* computed.c. The floats that nd_conv_repacking takes for arrays that are not empty; 0 if it would not gain.
 */
double nd_conv_repacking_scratch(const nd_general_conv *c, const nd_array *x, const nd_array *out);

/* As nd_conv_general, on the CPU. */
BD_MUST_USE bd_status nd_conv_repacking(const nd_general_conv *c, const nd_array *x, const nd_array *out,
                                        nd_context *ctx);
