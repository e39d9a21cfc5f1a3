/* src/core/nn/bytes/bytes.h: operations on values that are held as unsigned bytes, on the CPU. */
#pragma once

#include "base/util.h"
#include "core/nn/common/epilogue.h"

enum {
    ND_BYTE_VALUES = 256
};

/* out = table[x], for bytes of either sign, which index it as unsigned ones. It may be x itself. */
BD_MUST_USE bd_status nd_look_up_bytes(const nd_array *x, const uint8_t table[ND_BYTE_VALUES],
                                       const nd_array *out, nd_context *ctx);

/* The real values that an array stands for. */
typedef struct nd_reals {
    const nd_array *array; /* of ND_U8 or float32 */
    nd_quantization grid;  /* if it holds bytes */
} nd_reals;

/* activation(x * factor + sign * addend), as bytes. The factor or the addend may have no array. */
typedef struct nd_byte_arithmetic {
    nd_reals x; /* of bytes */
    nd_reals factor, addend;
    float sign;
    nd_activation activation; /* it at most clips, and `after` is the grid of the result */
} nd_byte_arithmetic;

/* Whether x has the result's shape, and the others are bytes of that shape too (one at most), or only repeat
 * along adjacent axes before the last, as [N, 1, 1, C] and [C] do in an image. */
bool nd_byte_arithmetic_fits(const nd_byte_arithmetic *a, const nd_shape *out);

/* For operands that fit. `out` may be an operand. */
BD_MUST_USE bd_status nd_byte_arithmetic_run(const nd_byte_arithmetic *a, const nd_array *out,
                                             nd_context *ctx);

/* out, of images * channels floats, gets the means of x [images, pixels..., channels]. */
BD_MUST_USE bd_status nd_mean_of_bytes(const nd_array *x, nd_quantization grid, const nd_array *out,
                                       nd_context *ctx);

/* A convolution with one filter for each channel, from bytes to bytes. Its sums are exact. */
typedef struct nd_byte_filters nd_byte_filters;

typedef struct nd_filter_source {
    const nd_array *weights; /* bytes [channels, taps...] of either sign */
    /* Each has one value, or one for each channel. The last two may be NULL. */
    const nd_array *scales, *zero_points, *bias;
    nd_window window;
    nd_quantization input;
    nd_activation activation; /* as in nd_byte_arithmetic */
} nd_filter_source;

/* Whether such filters take the window, and beat floats on the current instruction set. */
bool nd_byte_filters_pay(int64_t channels, const nd_window *window);

/* The most that nd_byte_filters_new takes. */
size_t nd_byte_filters_bytes(int64_t channels, const nd_window *window);

/* On BD_OK the caller owns *out, and passes it to free(). */
BD_MUST_USE bd_status nd_byte_filters_new(const nd_filter_source *source, nd_byte_filters **out,
                                          bd_error *err);

/* x is [images, height, width, channels] and out [images, out height, out width, channels]. */
BD_MUST_USE bd_status nd_byte_filters_run(const nd_byte_filters *filters, const nd_array *x,
                                          const nd_pads *pads, const nd_array *out, nd_context *ctx);
