#include "core/array/stack.h"

#include "base/util.h"

bd_status nd_stack_new(nd_dtype dtype, size_t count, nd_stack *out, bd_error *err)
{
    size_t bytes;
    if (!bd_checked_mul(count, sizeof(nd_member), &bytes))
        return bd_fail(err, BD_INVALID, "the size of a stack of %zu members overflows", count);
    nd_buffer *table;
    BD_TRY(nd_buffer_new(bytes, &table, err));
    *out = (nd_stack){.dtype = dtype, .count = count, .members = nd_buffer_data(table), .table = table};
    return BD_OK;
}

bd_status nd_stack_as_array(const nd_stack *stack, nd_array *out, bd_error *err)
{
    if (stack->count == 0)
        return bd_fail(err, BD_INVALID, "an empty stack has no shape");
    const nd_member *members = stack->members;
    const nd_shape *row = &members[0].shape;
    if (row->rank == ND_MAX_RANK)
        return bd_fail(err, BD_INVALID, "members of rank %d leave no room for another axis", ND_MAX_RANK);
    size_t row_bytes = (size_t)nd_shape_count(row) * nd_dtype_size(stack->dtype);
    for (size_t i = 1; i < stack->count; i++) {
        if (!nd_shape_equal(&members[i].shape, row))
            return bd_fail(err, BD_INVALID, "member %zu has shape %s, but member 0 has %s", i,
                           nd_shape_text(&members[i].shape).text, nd_shape_text(row).text);
        if (row_bytes && members[i].data != (char *)members[0].data + i * row_bytes)
            return bd_fail(err, BD_INVALID, "member %zu does not follow the one before it in memory", i);
    }
    nd_shape shape = {row->rank + 1, {(int64_t)stack->count}};
    for (int axis = 0; axis < row->rank; axis++)
        shape.dims[axis + 1] = row->dims[axis];
    *out = nd_borrow(members[0].data, stack->dtype, &shape);
    out->buffer = nd_buffer_retain(stack->buffer);
    return BD_OK;
}

nd_array nd_stack_member(const nd_stack *stack, size_t index)
{
    nd_array member = nd_borrow(stack->members[index].data, stack->dtype, &stack->members[index].shape);
    member.buffer = nd_buffer_retain(stack->buffer);
    return member;
}

void nd_stack_release(nd_stack *stack)
{
    nd_buffer_release(stack->buffer);
    nd_buffer_release(stack->table);
    *stack = (nd_stack){0};
}
