/* src/core/nn/quantized.h: exact products of 8-bit integers. See epilogue.h for the rules. */
#pragma once

#include "base/util.h"
#include "core/nn/epilogue.h"

/* What DynamicQuantizeLinear chooses for all of x: its range, widened to hold 0, over 0 to 255. */
BD_MUST_USE bd_status nd_quantization_choose(const nd_array *x, nd_quantization *out, bd_error *err);

/* out, of ND_U8 or ND_I8, = round(x / scale) + zero_point, with ties to even, saturated. */
BD_MUST_USE bd_status nd_quantize(const nd_array *x, nd_quantization quantization, const nd_array *out,
                                  bd_error *err);

/* out = x, quantised to ND_U8 and made real again. It may be x itself. */
BD_MUST_USE bd_status nd_round_to(const nd_array *x, nd_quantization rounding, const nd_array *out,
                                  bd_error *err);

/* Whether, on the current instruction set, integer weights [depth, columns] beat floats and cannot overflow.
 */
bool nd_int8_product_pays(int64_t depth, int64_t columns);

typedef struct nd_packed_int8 nd_packed_int8;

/* Copies weights [K, N] of ND_U8 or ND_I8, which may have any strides. zero_points (of the same type)
 * and scales are NULL, for 0 and 1, or have 1 or N elements. On BD_OK the caller owns *out. */
BD_MUST_USE bd_status nd_packed_int8_new(const nd_array *weights, const nd_array *zero_points,
                                         const nd_array *scales, nd_packed_int8 **out, bd_error *err);

/* Accepts NULL. */
void nd_packed_int8_free(nd_packed_int8 *packed);
BD_DEFINE_AUTO(nd_packed_int8)

size_t nd_packed_int8_bytes(const nd_packed_int8 *packed);

/* Multiplies x [..., K] by the weights, each less its zero points, with sums that never saturate.
 * `rows` has row_count entries: 1 for all of x, or one for each of its rows, so that members with
 * their own scales share a call. x is ND_U8 or ND_I8; or float32, which is quantised to ND_U8 on the
 * way as nd_quantize would. If out [..., N] is ND_I32 it gets the sums, and scales and epilogue are
 * not read. If it is float32 it gets epilogue(sum * (the row's scale * the column's)). */
BD_MUST_USE bd_status nd_packed_int8_product(const nd_packed_int8 *weights, const nd_array *x,
                                             const nd_quantization *rows, size_t row_count,
                                             const nd_epilogue *epilogue, const nd_array *out, bd_error *err);

/* What a statically quantised model fixes around its weights. */
typedef struct nd_int8_layer {
    nd_quantization input;    /* to ND_U8 */
    const nd_array *bias;     /* NULL, or one float for each column */
    nd_quantization rounding; /* as in nd_activation */
    nd_quantization residual; /* of the epilogue's, if that is ND_U8 */
} nd_int8_layer;

/* As nd_packed_int8_product with real results. The epilogue gets the real sums plus the layer's bias,
 * rounded. x, the residual and out are each float32 or ND_U8. An out of ND_U8 gets the integers of the
 * activation's `after`, and the activation may only clip. */
BD_MUST_USE bd_status nd_int8_layer_product(const nd_packed_int8 *weights, const nd_array *x,
                                            const nd_int8_layer *layer, const nd_epilogue *epilogue,
                                            const nd_array *out, bd_error *err);
