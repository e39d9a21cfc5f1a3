/* src/core/layers/quantize.h: linear quantisation of float32. See borrow.h for the rules. */
#pragma once

#include "core/layers/borrow.h"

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
                                         bd_error *err);
BD_MUST_USE bd_status nd_dequantize_linear(const nd_array *x, const nd_grid *grid, const nd_array *out,
                                           bd_error *err);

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
BD_MUST_USE bd_status nd_centred(const nd_array *x, const nd_array *zero_point, nd_array *out, bd_error *err);
