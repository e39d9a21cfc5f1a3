/* src/core/nn/quantize/table.h: looks up slices of a table that is quantised in blocks. */
#pragma once

#include "core/array/array.h"
#include "core/nn/common/codes.h"

/* An element is (its code - zero point) * scale. The scales have the table's shape, but with one index of
 * `block_axis` for each block of it. The zero points lie likewise, in rows of `zero_row` codes. */
typedef struct nd_quantized_table {
    nd_shape shape;
    nd_codes codes;
    int block_axis;
    int64_t block_size;
    const nd_array *scales;
    nd_codes zero_codes; /* without data, all are `common_zero_point` */
    int64_t zero_row;
    int common_zero_point;
} nd_quantized_table;

/* As nd_take, but an index that is out of range gives zeros. The caller has checked the shapes. */
void nd_take_quantized(const nd_quantized_table *table, int axis, const nd_array *indices,
                       const nd_array *out);

/* Stores `count` codes in `out` with no bits between them. */
void nd_codes_compact(const nd_codes *codes, int64_t count, uint8_t *out);
