/* src/core/ops/picks.h: moves blocks of elements from or to the places that picks, which are checked numbers
 * of blocks, choose. Private to core/ops. */
#pragma once

#include "core/ops/elementwise.h"

enum {
    ND_NO_PICK = -1
};

/* The bytes under one index of the axes before `axis`. */
static inline size_t nd_block_bytes(const nd_array *a, int axis)
{
    return (size_t)nd_shape_span(&a->shape, axis, a->shape.rank) * nd_dtype_size(a->dtype);
}

/* Blocks of `size` bytes. One with ND_NO_PICK stays as it is. */
void nd_take_picks(char *to, const char *from, const int64_t *picks, int64_t count, size_t size);

/* Blocks of `length` elements, in order. Each replaces what it lands on, or joins it through *combine if that
 * is not NULL: ND_ADD, ND_MUL, ND_MAX or ND_MIN, of numbers. */
void nd_put_picks(char *to, const char *from, const int64_t *picks, int64_t count, nd_dtype dtype,
                  int64_t length, const nd_binary_op *combine);
