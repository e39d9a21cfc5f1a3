/* src/core/array/packing.h: copying arrays into fresh memory, with the bytes of their strings. Private to
 * core. */
#pragma once

#include "core/array/array.h"

/* A dense array over memory that the caller keeps alive. */
nd_array nd_borrow_in(nd_order order, void *data, nd_dtype dtype, const nd_shape *shape);

/* Adds to *elements the bytes of a dense copy of a, and to *text the bytes of its strings. */
BD_MUST_USE bd_status nd_packed_size(const nd_array *a, size_t *elements, size_t *text, bd_error *err);

/* Copies a to `elements`, densely in `order`, and its strings' bytes to *text, which moves past them. */
void nd_pack(const nd_array *a, nd_order order, void *elements, char **text);
