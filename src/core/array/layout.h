/* src/core/array/layout.h: what strides say about an array, and the loop that they lead to. */
#pragma once

#include "core/array/array.h"

/* At most one axis is longer than 1. */
bool nd_is_vector(const nd_array *a);

/* Whether the elements lie side by side in `order`, whatever order the array reports. */
bool nd_is_dense(const nd_array *a, nd_order order);

/* The element-wise stride (EWS): the step from each element to the next in the array's own order.
 * 0 if there is no such step, as for any TAD that is not a vector. */
int64_t nd_ews(const nd_array *a);

/* Whether an element-wise op on these operands, of one shape, runs as a single loop: all have an
 * EWS, and they are vectors or agree in order. */
bool nd_loop_is_flat(const nd_array *const *operands, size_t count);

/* The axis that the general loop runs innermost: the one whose largest stride over the operands is smallest,
 * unless the longest axis is more than 10 times as long. */
int nd_choose_inner_axis(int rank, const int64_t *extents, const int64_t *largest_strides);

/* How many elements from a->data lies the index-th position, last axis fastest, of the first `axes` axes. */
int64_t nd_offset_of(const nd_array *a, int64_t index, int axes);

/* The addresses that an array reaches across, from its lowest byte to past its highest. 0 if it is empty. */
typedef struct nd_span {
    uintptr_t start, end;
} nd_span;
nd_span nd_span_of(const nd_array *a);

/* Borrows an array that is known to broadcast to `shape`, under that shape. */
nd_array nd_spread(const nd_array *a, const nd_shape *shape);

/* Whether the spans of memory that two arrays reach across meet. */
bool nd_may_overlap(const nd_array *a, const nd_array *b);
