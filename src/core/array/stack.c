#include "core/array/stack.h"

#include "base/util.h"
#include "core/array/layout.h"
#include "core/array/packing.h"
#include "core/profiler/record.h"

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

static bool can_share(const nd_array *a)
{
    return a->buffer && nd_is_dense(a, ND_C);
}

static bd_status pack_members(const nd_array *const *arrays, nd_stack *stack, bd_error *err)
{
    size_t element_bytes = 0, text_bytes = 0;
    for (size_t i = 0; i < stack->count; i++) {
        if (arrays[i]->dtype != stack->dtype)
            return bd_fail(err, BD_INVALID, "member %zu of a stack of %s is %s", i,
                           nd_dtype_name(stack->dtype), nd_dtype_name(arrays[i]->dtype));
        BD_TRY(nd_packed_size(arrays[i], &element_bytes, &text_bytes, err));
    }
    BD_TRY(nd_buffer_new(element_bytes + text_bytes, &stack->buffer, err));
    char *next = nd_buffer_data(stack->buffer);
    char *text = next + element_bytes;
    for (size_t i = 0; i < stack->count; i++) {
        stack->members[i] = (nd_member){next, arrays[i]->shape};
        nd_pack(arrays[i], ND_C, next, &text);
        next += nd_array_bytes(arrays[i]);
    }
    return BD_OK;
}

bd_status nd_stack_join(const nd_array *const *arrays, size_t count, nd_stack *out, bd_error *err)
{
    if (count == 0)
        return bd_fail(err, BD_INVALID, "a stack needs at least one member");
    nd_stack stack;
    BD_TRY(nd_stack_new(arrays[0]->dtype, count, &stack, err));
    bd_status status = BD_OK;
    if (count == 1 && can_share(arrays[0])) {
        stack.members[0] = (nd_member){arrays[0]->data, arrays[0]->shape};
        stack.buffer = nd_buffer_retain(arrays[0]->buffer);
    } else {
        /* No output is named: one member's NaN must not make a panic mode fail them all. */
        status = ND_PROFILED(pack_members(arrays, &stack, err), err, "join", "stack_members");
    }
    if (status == BD_OK)
        *out = stack;
    else
        nd_stack_release(&stack);
    return status;
}

bd_status nd_stack_from_rows(const nd_array *a, nd_stack *out, bd_error *err)
{
    if (a->shape.rank == 0)
        return bd_fail(err, BD_INVALID, "a rank-0 array has no rows");
    ND_AUTO dense = {0};
    if (can_share(a))
        dense = nd_retain(a);
    else
        BD_TRY(nd_dup(a, ND_C, &dense, err));
    BD_TRY(nd_stack_new(a->dtype, (size_t)a->shape.dims[0], out, err));

    nd_shape row = {.rank = a->shape.rank - 1};
    for (int axis = 0; axis < row.rank; axis++)
        row.dims[axis] = a->shape.dims[axis + 1];
    size_t row_bytes = (size_t)nd_shape_count(&row) * nd_dtype_size(a->dtype);
    for (size_t i = 0; i < out->count; i++)
        out->members[i] = (nd_member){(char *)dense.data + i * row_bytes, row};
    out->buffer = BD_TAKE(dense.buffer);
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
