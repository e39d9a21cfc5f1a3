/* src/model/ops/control/list.h: a growing list of arrays: a sequence, or what a loop has yielded so far. */
#pragma once

#include "model/graph/operator.h"

/* All zeros is an empty list. */
typedef struct bd_list {
    nd_array *items;
    size_t count, capacity;
    nd_buffer *memory;
} bd_list;

/* The memory that an item keeps in use. */
size_t bd_list_item_bytes(const nd_array *item);

/* Adds `more` to *held, unless that is more than the request has left. */
BD_MUST_USE bd_status bd_allowance_hold(const nd_allowance *allowance, size_t *held, size_t more,
                                        bd_error *err);

/* Appends a dense array that outlives `item`. */
BD_MUST_USE bd_status bd_list_append(bd_list *list, const nd_array *item, bd_error *err);

/* Joins count >= 1 dense arrays along `axis`, or along a new axis at that place. The caller owns *out. */
BD_MUST_USE bd_status bd_join_items(const nd_array *items, size_t count, int64_t axis, bool is_new_axis,
                                    nd_array *out, bd_error *err);

/* Of a dense array, `count` indices of `axis` from `start`; without `keeps_axis`, one index and no axis.
 * The caller owns *out, which is dense. */
BD_MUST_USE bd_status bd_cut_item(const nd_array *a, int axis, int64_t start, int64_t count, bool keeps_axis,
                                  nd_array *out, bd_error *err);

void bd_list_release(bd_list *list);

/* Makes *out an empty sequence. The caller releases it, on failure too. In sequences.c. */
BD_MUST_USE bd_status bd_sequence_new(nd_array *out, bd_error *err);
