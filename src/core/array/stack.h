/* src/core/array/stack.h: several arrays back to back in one buffer, each with its own shape. */
#pragma once

#include "core/array/array.h"

typedef struct nd_member {
    void *data; /* dense, in c order, inside the stack's buffer */
    nd_shape shape;
} nd_member;

/* All zeros is "no stack", which nd_stack_release accepts. */
typedef struct nd_stack {
    nd_dtype dtype;
    size_t count;
    nd_member *members; /* inside `table` */
    nd_buffer *buffer;  /* the elements, and the bytes of strings */
    nd_buffer *table;
} nd_stack;

/* A stack with room for `count` members and nothing else: the caller sets the members, and gives
 * the stack a reference to the buffer that they lie in. */
BD_MUST_USE bd_status nd_stack_new(nd_dtype dtype, size_t count, nd_stack *out, bd_error *err);

/* A view of one member that the caller owns and that outlives the stack. */
nd_array nd_stack_member(const nd_stack *stack, size_t index);

void nd_stack_release(nd_stack *stack);
