/* src/model/ops/quantized/quantized.h: what the quantised operators share. */
#pragma once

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
