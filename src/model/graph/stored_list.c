#include "model/graph/stored_list.h"

bd_status bd_list_take(bd_list_reader *reader, int64_t count, nd_array *out, bd_error *err)
{
    const nd_array *list = reader->list;
    count = BD_MIN(count, bd_list_left(reader));
    if (count == 0)
        *out = nd_borrow(NULL, ND_I64, ND_SHAPE(0));
    else if (bd_stored_list_of(list))
        BD_TRY(bd_stored_list_of(list)->read(reader, count, out, err));
    else
        *out = nd_borrow((char *)list->data + (size_t)reader->taken * nd_dtype_size(list->dtype), list->dtype,
                         ND_SHAPE(count));
    reader->taken += count;
    return BD_OK;
}
