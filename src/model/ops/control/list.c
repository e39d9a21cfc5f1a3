#include "model/ops/control/list.h"

#include <string.h>

#include "core/ops/join.h"
#include "model/ops/common.h"

enum {
    ITEM_OVERHEAD =
        2 * sizeof(nd_array) + 256, /* its place in a list that doubles, and the smallest buffer */
};

size_t bd_list_item_bytes(const nd_array *item)
{
    return ITEM_OVERHEAD + nd_array_bytes(item) + bd_text_bytes(item);
}

bd_status bd_allowance_hold(const nd_allowance *allowance, size_t *held, size_t more, bd_error *err)
{
    if (!bd_checked_add(*held, more, held) || *held > allowance->bytes)
        return bd_fail(err, BD_TOO_LARGE,
                       "its values grew past the %zu bytes of memory that the request has left",
                       allowance->bytes);
    return BD_OK;
}

bd_status bd_list_append(bd_list *list, const nd_array *item, bd_error *err)
{
    if (list->count == list->capacity) {
        size_t capacity = 2 * list->capacity + 4;
        BD_TRY(list->memory ? nd_buffer_move(&list->memory, 0, list->count * sizeof *item,
                                             capacity * sizeof *item, err)
                            : nd_buffer_new(capacity * sizeof *item, &list->memory, err));
        list->items = nd_buffer_data(list->memory);
        list->capacity = capacity;
    }
    /* A small part of a large buffer would keep more alive than it is counted for. */
    bool is_part = item->buffer && nd_buffer_capacity(item->buffer) / 2 > bd_list_item_bytes(item);
    nd_array *place = &list->items[list->count];
    BD_TRY(is_part ? nd_dup(item, ND_C, place, ND_HOST(err)) : bd_array_keep(item, place, err));
    list->count++;
    return BD_OK;
}

static bd_status joined_shape(const nd_array *items, size_t count, int axis, bool is_new_axis, nd_shape *out,
                              bd_error *err)
{
    *out = is_new_axis ? nd_borrow_unsqueezed(items, axis).shape : items->shape;
    for (size_t i = 1; i < count; i++) {
        nd_shape others = items[i].shape;
        if (!is_new_axis)
            others.dims[axis] = items->shape.dims[axis];
        if (!nd_shape_equal(&others, &items->shape) ||
            !bd_checked_add(out->dims[axis], is_new_axis ? 1 : items[i].shape.dims[axis], &out->dims[axis]))
            return bd_fail(err, BD_INVALID, "cannot join shapes %s and %s", nd_shape_text(&items->shape).text,
                           nd_shape_text(&items[i].shape).text);
    }
    return BD_OK;
}

bd_status bd_join_items(const nd_array *items, size_t count, int64_t axis, bool is_new_axis, nd_array *out,
                        bd_error *err)
{
    nd_shape shape;
    int along;
    BD_TRY(bd_set_rank(&shape, items->shape.rank + is_new_axis, err));
    BD_TRY(bd_axis(axis, shape.rank, &along, err));
    BD_TRY(joined_shape(items, count, along, is_new_axis, &shape, err));
    ND_AUTO table = {0};
    BD_TRY(nd_buffer_new(count * sizeof(nd_array), &table.buffer, err));
    nd_array *views = nd_buffer_data(table.buffer);
    for (size_t i = 0; i < count; i++)
        views[i] = is_new_axis ? nd_borrow_unsqueezed(&items[i], along) : items[i];
    ND_AUTO joined = {0};
    BD_TRY(nd_empty(items->dtype, &shape, ND_C, &joined, ND_HOST(err)));
    BD_TRY(nd_concat(views, count, along, &joined, ND_HOST(err)));
    return bd_array_keep(&joined, out, err);
}

bd_status bd_cut_item(const nd_array *a, int axis, int64_t start, int64_t count, bool keeps_axis,
                      nd_array *out, bd_error *err)
{
    ND_AUTO view = {0};
    BD_TRY(nd_range(a, axis, start, count, 1, &view, err));
    if (!keeps_axis) {
        size_t after = (size_t)(--view.shape.rank - axis) * sizeof(int64_t);
        memmove(view.shape.dims + axis, view.shape.dims + axis + 1, after);
        memmove(view.strides + axis, view.strides + axis + 1, after);
    }
    return bd_array_keep(&view, out, err);
}

void bd_list_release(bd_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        nd_release(&list->items[i]);
    nd_buffer_release(list->memory);
    *list = (bd_list){0};
}
