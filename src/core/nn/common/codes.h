/* src/core/nn/common/codes.h: integers of 2, 4 or 8 bits as model files store them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A code is never negative: a signed integer is moved up by half its range. */
typedef struct nd_codes {
    const uint8_t *data;
    int bits;           /* of a code */
    int stored_bits;    /* that each takes in `data`: as many, or 8 */
    bool is_signed;     /* as stored */
    bool is_high_first; /* the first code of a byte is in its high bits */
} nd_codes;

/* The code that stands for a stored 0. */
static inline int nd_code_of_zero(const nd_codes *codes)
{
    return codes->is_signed ? 1 << (codes->bits - 1) : 0;
}

static inline uint32_t nd_code_at(const nd_codes *codes, int64_t index)
{
    uint64_t bit = (uint64_t)index * (uint64_t)codes->stored_bits;
    int shift = codes->is_high_first ? 8 - codes->stored_bits - (int)(bit % 8) : (int)(bit % 8);
    return (uint32_t)((codes->data[bit / 8] >> shift) + nd_code_of_zero(codes)) & ((1U << codes->bits) - 1);
}
