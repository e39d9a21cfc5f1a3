/* src/model/graph/stored_list.h: list attributes that stay in the model's file, to be read a part at a time.
 *
 * Such an attribute's array has its type and length but no data, and its buffer holds a
 * bd_stored_list. The file is open only during import, so only the node's `prepare` may read it. */
#pragma once

#include "base/util.h"
#include "core/array/array.h"

/* Set `list` and zero the rest. A copy reads on from the same place, apart from the original. */
typedef struct bd_list_reader {
    const nd_array *list; /* stored or not; NULL stands for an empty one */
    int64_t taken;
    size_t span;           /* these three are the place in the file: which of the list's spans, */
    uint64_t packed, next; /* where the rest of a packed run begins, and where the next field does */
} bd_list_reader;

typedef struct bd_stored_list {
    bd_status (*read)(bd_list_reader *reader, int64_t count, nd_array *out, bd_error *err);
} bd_stored_list;

/* NULL for an ordinary array. */
static inline const bd_stored_list *bd_stored_list_of(const nd_array *list)
{
    return !list->data && list->buffer ? nd_buffer_data(list->buffer) : NULL;
}

static inline int64_t bd_list_left(const bd_list_reader *reader)
{
    return reader->list ? nd_count(reader->list) - reader->taken : 0;
}

/* The next `count` elements, or as many as are left. The caller releases *out, which may borrow from the
 * list. Strings need not end in a zero. */
BD_MUST_USE bd_status bd_list_take(bd_list_reader *reader, int64_t count, nd_array *out, bd_error *err);
