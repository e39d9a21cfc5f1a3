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
