/* src/core/nn/conv/conv.h: convolution. The tuned kernels take packed weights and 2-D channels-last images;
 * the general form takes any weights and channels-first ones. */
#pragma once

#include "core/device/parameters.h"
#include "core/nn/common/sliding.h"
#include "core/nn/matmul/matmul.h"

enum {
    ND_WINOGRAD_TILE = 4,    /* outputs along the side of one of Winograd's tiles */
    ND_WINOGRAD_POINTS = 36, /* products for a tile, in place of 144 */
};

typedef struct nd_conv nd_conv;

/* Whether integer weights of this shape can be packed and then beat floats on the
 * current instruction set. */
bool nd_conv_int8_pays(const nd_shape *weights, const nd_window *window, int64_t groups);

/* Copies weights [out channels, in channels / groups, height, width], as ONNX has them, with which
 * window->size must agree. Floats may have any strides, unless they are consumed. Bytes are dense. If the
 * window is dilated along the width, or there are groups, they need a multiple of 4 input channels; and
 * groups need weights that are signed with zero points of 0, or unsigned with 128. On BD_OK the caller owns
 * *out. */
BD_MUST_USE bd_status nd_conv_new(const nd_array *weights, const nd_window *window, int64_t groups,
                                  const nd_pack_options *options, nd_conv **out, bd_error *err);

/* The same for floats on the CPU, with the window sliding over the output: each input pixel is a position.
 * The weights still have the output channels first. */
BD_MUST_USE bd_status nd_conv_new_transposed(const nd_array *weights, const nd_window *window, int64_t groups,
                                             const nd_pack_options *options, nd_conv **out, bd_error *err);

/* Accepts NULL. */
void nd_conv_free(nd_conv *conv);
BD_DEFINE_AUTO(nd_conv)

/* Whether float weights of this shape may get a Winograd copy. */
bool nd_winograd_suits_groups(const nd_shape *weights, const nd_window *window, int64_t groups);

/* Of the weights' Winograd copy; 0 if there is none. */
size_t nd_conv_winograd_bytes(const nd_conv *conv);

/* out [images, out height, out width, out channels] = epilogue(the convolution of
 * x [images, height, width, in channels]). They must not overlap. On the CPU, out may be
 * some of the channels of a dense array. */
BD_MUST_USE bd_status nd_conv_run(const nd_conv *conv, const nd_array *x, const nd_pads *pads,
                                  const nd_epilogue *epilogue, const nd_array *out, nd_context *ctx);

/* The same for integer weights, with the arithmetic of nd_matmul_int8_layer. */
BD_MUST_USE bd_status nd_conv_run_int8(const nd_conv *conv, const nd_array *x, const nd_pads *pads,
                                       const nd_int8_layer *layer, const nd_epilogue *epilogue,
                                       const nd_array *out, nd_context *ctx);

/* The bytes that it takes as scratch, at least. */
double nd_conv_int8_scratch(const nd_conv *conv, const nd_array *x, const nd_pads *pads, const nd_array *out);

typedef struct nd_general_conv {
    nd_sliding sliding;
    int64_t groups;
    /* [out channels, in channels / groups, window...], or if transposed
     * [in channels, out channels / groups, window...] */
    const nd_array *weights;
    const nd_array *bias; /* NULL, or [out channels] */
    bool is_transposed;   /* then the window slides over `out`, and each element of x is a position */
} nd_general_conv;

/* Floats. x and out are [images, channels, extents...]. */
BD_MUST_USE bd_status nd_conv_general(const nd_general_conv *convolution, const nd_array *x,
                                      const nd_array *out, nd_context *ctx);

/* The elements, of x's type, that it takes as scratch. */
double nd_conv_general_scratch(const nd_general_conv *c, const nd_array *x, const nd_array *out);
