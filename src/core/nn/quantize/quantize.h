/* src/core/nn/quantize/quantize.h: linear quantisation of float32. */
#pragma once

#include "core/nn/common/epilogue.h"

/* Widens a range, which starts as {0, 0}, to hold `count` floats. NaN is passed over. */
void nd_widen_range(const float *x, int64_t count, float range[2]);

/* Spreads such a range over 0 to 255. */
nd_quantization nd_quantization_of_range(const float range[2]);

/* What DynamicQuantizeLinear chooses for all of x: its range, widened to hold 0, over 0 to 255. */
BD_MUST_USE bd_status nd_quantization_choose(const nd_array *x, nd_quantization *out, bd_error *err);

/* out, of ND_U8 or ND_I8, = round(x / scale) + zero_point, with ties to even, saturated. */
BD_MUST_USE bd_status nd_quantize(const nd_array *x, nd_quantization quantization, const nd_array *out,
                                  nd_context *ctx);

/* out = (x - zero_point) * scale, for x of ND_U8 or ND_I8. */
BD_MUST_USE bd_status nd_dequantize(const nd_array *x, nd_quantization quantization, const nd_array *out,
                                    nd_context *ctx);

/* out = x, quantised to ND_U8 and made real again. It may be x itself. */
BD_MUST_USE bd_status nd_round_to(const nd_array *x, nd_quantization rounding, const nd_array *out,
                                  nd_context *ctx);

/* A real value is scale * (its integer - zero point). */
typedef struct nd_grid {
    /* One value for all; or one for each index of `axis`; or, with a block size, shaped as the array but
     * with one index of `axis` for each block of it. */
    const nd_array *scale;
    const nd_array *zero_point; /* NULL, or as many of the integers' type */
    int axis;
    int64_t block_size; /* 0 for none */
} nd_grid;

/* To integers of 8 or 16 bits, rounding halves to even and saturating. x may also be ND_I32. */
BD_MUST_USE bd_status nd_quantize_linear(const nd_array *x, const nd_grid *grid, const nd_array *out,
                                         nd_context *ctx);
BD_MUST_USE bd_status nd_dequantize_linear(const nd_array *x, const nd_grid *grid, const nd_array *out,
                                           nd_context *ctx);

/* Element `index` of a zero point of 8 bits; 0 for NULL. */
static inline int32_t nd_zero_point_at(const nd_array *zero_point, int64_t index)
{
    if (!zero_point)
        return 0;
    return zero_point->dtype == ND_U8 ? ((const uint8_t *)zero_point->data)[index]
                                      : ((const int8_t *)zero_point->data)[index];
}

/* Integers less their zero point (NULL, or broadcast) as float64, in which their sums of products are
 * exact. The caller releases *out, on failure too. */
BD_MUST_USE bd_status nd_centred(const nd_array *x, const nd_array *zero_point, nd_array *out,
                                 nd_context *ctx);
