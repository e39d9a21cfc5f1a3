/* src/serving/infer/tensor_binary.h: tensors as the protocol's raw bytes: little-endian, row-major, and
 * strings each behind a 32-bit length. */
#pragma once

#include "serving/infer/infer.h"

/* Fills a slot of `infer` from `bytes`. If `owner` is not NULL it is their buffer, which the slot
 * shares instead of copying where it can. */
BD_MUST_USE bd_status bd_binary_read(bd_infer *infer, nd_array *slot, nd_string bytes, nd_buffer *owner,
                                     bd_error *err);

/* Both take a dense c-order array. */
size_t bd_binary_size(const nd_array *array);
void bd_binary_write(bd_bytes *out, const nd_array *array);
