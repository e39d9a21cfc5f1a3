/* src/model/ops/quantized/blockwise.h: BlockwiseDense, the layer whose weights keep their 2, 4 or 8 bits. */
#pragma once

#include "core/nn/common/codes.h"
#include "model/graph/graph.h"

/* Its attribute `layout`: the operator whose weights, scales, zero points and attributes it was given. */
typedef enum bd_blockwise_layout {
    BD_LAYOUT_NBITS,      /* MatMulNBits */
    BD_LAYOUT_BNB4,       /* MatMulBnb4 */
    BD_LAYOUT_DEQUANTIZE, /* DequantizeLinear, with the product's `transB` */
} bd_blockwise_layout;

/* The integers of a constant, or none for NULL. Bytes of the file hold as many of `bits` as fit. */
static inline nd_codes bd_codes_of(const bd_value *value, int bits)
{
    if (!value)
        return (nd_codes){0};
    if (value->narrow_bits)
        return (nd_codes){value->constant.data, value->narrow_bits, 8, value->dtype == ND_I8};
    return (nd_codes){value->constant.data, bits, bits};
}
