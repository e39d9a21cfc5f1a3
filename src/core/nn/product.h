/* src/core/nn/product.h: products with a constant matrix, packed once. See epilogue.h for the rules. */
#pragma once

#include "base/util.h"
#include "core/nn/epilogue.h"

typedef struct nd_packed nd_packed;

/* Copies weights [K, N], which may have any strides. On BD_OK the caller owns *out. */
BD_MUST_USE bd_status nd_packed_new(const nd_array *weights, nd_packed **out, bd_error *err);

/* Accepts NULL. */
void nd_packed_free(nd_packed *packed);
BD_DEFINE_AUTO(nd_packed)

size_t nd_packed_bytes(const nd_packed *packed);

/* out [..., N] = epilogue(x [..., K] times the weights). They must not overlap. */
BD_MUST_USE bd_status nd_packed_product(const nd_packed *weights, const nd_array *x,
                                        const nd_epilogue *epilogue, const nd_array *out, bd_error *err);
