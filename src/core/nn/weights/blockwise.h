/* src/core/nn/weights/blockwise.h: weights of 2, 4 or 8 bits with a scale for each block of a column. They
 * keep their width when packed, and nd_matmul_packed multiplies float rows by them. */
#pragma once

#include "core/nn/common/codes.h"
#include "core/nn/weights/weights.h"

/* A matrix [depth, columns], neither of them 0, whose weights are (level - zero point) * scale. Each pair of
 * steps leads to the next row, or block of rows, and to the next column. The caller has checked that they
 * stay within the arrays. */
typedef struct nd_blockwise {
    int64_t depth, columns;
    int64_t block_size; /* at most the depth */
    nd_codes codes;
    int64_t code_steps[2];
    const float *levels; /* for each code of 4 bits; NULL if a code is its own level */

    const float *scales;
    int64_t scale_steps[2];
    int64_t scale_divisor; /* of the index that those steps give; at least 1 */

    /* The zero points are the first of these that is there. */
    nd_codes zero_codes;
    const float *zero_points;
    float common_zero_point;
    int64_t zero_steps[2];
} nd_blockwise;

/* About what packing them allocates. */
size_t nd_blockwise_packed_bytes(const nd_blockwise *weights);

/* On BD_OK the caller owns *out. Blocks that do not fill whole 32-bit words are packed as floats. */
BD_MUST_USE bd_status nd_blockwise_pack(const nd_blockwise *weights, nd_packed **out, bd_error *err);
