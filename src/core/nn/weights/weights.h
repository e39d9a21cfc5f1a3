/* src/core/nn/weights/weights.h: constant matrices, packed once into the format that suits them. Packed
 * weights may be read from any thread. */
#pragma once

#include "base/util.h"
#include "core/array/array.h"

/* How exact products of float32 weights must be. Where no format gives less, they stay float32. */
typedef enum nd_precision {
    ND_PRECISION_FP32,
    ND_PRECISION_BF16,  /* both operands may be rounded to bfloat16; the sums stay float32 */
    ND_PRECISION_INT16, /* or to 16-bit fixed point, with a scale for every 64 terms of a sum */
} nd_precision;

/* Whether any product takes that precision with this CPU's current kernels. */
bool nd_precision_is_available(nd_precision precision);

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

/* All zeros keeps the weights, and their precision. */
typedef struct nd_pack_options {
    nd_precision precision;
    nd_source_use use;
    /* For integer weights: NULL, for 0 and 1, or one for all columns or for each. The zero points have the
     * weights' type. */
    const nd_array *zero_points, *scales;
    nd_stream *stream; /* float weights go to its device; NULL for the host */
    /* The rows will come from other layers. Otherwise they may be anyone's features, with any offsets, and
     * ND_PRECISION_INT16 checks each. */
    bool is_hidden;
} nd_pack_options;

typedef struct nd_packed nd_packed;

/* Copies weights [K, N] of float32, ND_U8 or ND_I8, with any strides. On BD_OK the caller owns *out. */
BD_MUST_USE bd_status nd_packed_new(const nd_array *weights, const nd_pack_options *options, nd_packed **out,
                                    bd_error *err);

/* Accepts NULL. */
void nd_packed_free(nd_packed *packed);
BD_DEFINE_AUTO(nd_packed)

/* Columns padded to whole panels, as every format stores them. */
int64_t nd_packed_columns(int64_t columns);
