/* src/model/ops/quantized/quantized.h: what the quantised operators share. */
#pragma once

#include "core/nn/common/epilogue.h"
#include "model/ops/nn/shapes.h"

#define BD_BYTE_TYPES (ND_TYPE(ND_U8) | ND_TYPE(ND_I8))

/* Whether a constant matrix of bytes can be packed with this zero point or scale, which may be left out. */
static inline bool bd_packs_with(const bd_value *weights, const bd_value *per_column)
{
    if (!weights->is_constant || weights->rank != 2 || nd_count(&weights->constant) == 0)
        return false;
    return !per_column || (per_column->is_constant && per_column->rank <= 1 &&
                           (nd_count(&per_column->constant) == 1 ||
                            nd_count(&per_column->constant) == weights->constant.shape.dims[1]));
}

/* For `prepare`: that two inputs of integers have one type and width. The second may be left out. */
BD_MUST_USE bd_status bd_expect_alike_integers(const bd_node *node, size_t first, size_t second,
                                               bd_error *err);

/* Whether it is a DequantizeLinear of constant bytes that may be a layer's weights. Accepts NULL. */
bool bd_dequantizes_weights(const bd_node *node);

/* The one constant scale and zero point of a QuantizeLinear or a DequantizeLinear between floats and bytes,
 * as those of unsigned bytes. All zeros if it has none, and for NULL. */
nd_quantization bd_fixed_grid(const bd_node *node);

/* Internal operators take a grid as a constant pair of floats: the scale and the zero point. All zeros for
 * NULL. */
nd_quantization bd_grid_of(const bd_value *pair);

static inline bool bd_grids_are_alike(nd_quantization a, nd_quantization b)
{
    return a.scale == b.scale && a.zero_point == b.zero_point;
}
