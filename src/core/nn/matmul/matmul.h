/* src/core/nn/matmul/matmul.h: products with packed weights. core/ops/blas.h has the general ones. */
#pragma once

#include "core/nn/common/epilogue.h"
#include "core/nn/weights/weights.h"

/* out [..., N] = epilogue(x [..., K] times float weights). They must not overlap. */
BD_MUST_USE bd_status nd_matmul_packed(const nd_packed *weights, const nd_array *x,
                                       const nd_epilogue *epilogue, const nd_array *out, nd_context *ctx);

/* As nd_matmul, and faster for most float32 matrices on the CPU. out must overlap neither a, b nor itself. */
BD_MUST_USE bd_status nd_matmul_computed(const nd_array *a, const nd_array *b, const nd_array *out,
                                         nd_context *ctx);

/* Whether the current instruction set multiplies integers faster than floats. */
bool nd_int8_pays(void);

/* Whether it does, and integer weights [depth, columns] cannot overflow a sum. */
bool nd_matmul_int8_pays(int64_t depth, int64_t columns);

/* Multiplies x [..., K] by integer weights, each less its zero points, with sums that never saturate.
 * `rows` has row_count entries: 1 for all of x, or one for each of its rows, so that members with
 * their own scales share a call. x is ND_U8 or ND_I8; or float32, which is quantised to ND_U8 on the
 * way as nd_quantize would. If out [..., N] is ND_I32 it gets the sums, and scales and epilogue are
 * not read. If it is float32 it gets epilogue(sum * (the row's scale * the column's)). */
BD_MUST_USE bd_status nd_matmul_int8(const nd_packed *weights, const nd_array *x, const nd_quantization *rows,
                                     size_t row_count, const nd_epilogue *epilogue, const nd_array *out,
                                     nd_context *ctx);

/* What a statically quantised model fixes around its weights. */
typedef struct nd_int8_layer {
    nd_quantization input;    /* to ND_U8 */
    const nd_array *bias;     /* NULL, or one float for each column */
    nd_quantization rounding; /* as in nd_activation */
    nd_quantization residual; /* of the epilogue's, if that is ND_U8 */
} nd_int8_layer;

/* As nd_matmul_int8 with real results. The epilogue gets the real sums plus the layer's bias,
 * rounded. x, the residual and out are each float32 or ND_U8. An out of ND_U8 gets the integers of the
 * activation's `after`, and the activation may only clip. */
BD_MUST_USE bd_status nd_matmul_int8_layer(const nd_packed *weights, const nd_array *x,
                                           const nd_int8_layer *layer, const nd_epilogue *epilogue,
                                           const nd_array *out, nd_context *ctx);
