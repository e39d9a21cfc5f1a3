/* src/core/nn/packing.h: packing weights that the caller may have no more need of. */
#pragma once

#include "core/nn/conv.h"
#include "core/nn/product.h"
#include "core/nn/quantized.h"

typedef enum nd_source_use {
    ND_PRESERVE,
    ND_CONSUME, /* their elements are undefined afterwards, even on failure. They must lie in a host buffer */
} nd_source_use;

enum {
    ND_LEAST_CONSUMED_BYTES = 16 << 20 /* smaller weights are copied whole */
};

/* About the most memory that packing adds at any time, for weights that take `bytes` when packed. */
static inline size_t nd_packing_bytes(size_t bytes, nd_source_use use)
{
    return use == ND_CONSUME && bytes > ND_LEAST_CONSUMED_BYTES
               ? ND_LEAST_CONSUMED_BYTES + (bytes - ND_LEAST_CONSUMED_BYTES) / 4
               : bytes;
}

/* As nd_conv_new, nd_packed_new and nd_packed_int8_new. */
BD_MUST_USE bd_status nd_conv_from(const nd_array *weights, const nd_window *window, int64_t groups,
                                   nd_source_use use, nd_conv **out, bd_error *err);
BD_MUST_USE bd_status nd_packed_from(const nd_array *weights, nd_source_use use, nd_packed **out,
                                     bd_error *err);
BD_MUST_USE bd_status nd_packed_int8_from(const nd_array *weights, const nd_array *zero_points,
                                          const nd_array *scales, nd_source_use use, nd_packed_int8 **out,
                                          bd_error *err);
