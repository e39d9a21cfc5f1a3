#include "core/ops/create.h"

#include <string.h>

#include "base/util.h"
#include "core/array/layout.h"
#include "core/ops/move.h"
#include "core/profiler/record.h"

static bd_status allocate(nd_dtype dtype, const nd_shape *shape, nd_order order, size_t bytes, nd_array *out,
                          nd_context *ctx)
{
    nd_buffer *buffer;
    BD_TRY(dtype == ND_STRING ? nd_buffer_new(bytes, &buffer, ctx->err)
                              : nd_buffer_place(bytes, &buffer, ctx));
    *out = nd_borrow_in(order, nd_buffer_data(buffer), dtype, shape);
    out->buffer = buffer;
    return BD_OK;
}

bd_status nd_empty(nd_dtype dtype, const nd_shape *shape, nd_order order, nd_array *out, nd_context *ctx)
{
    size_t bytes;
    BD_TRY(nd_shape_bytes(shape, dtype, &bytes, ctx->err));
    return allocate(dtype, shape, order, bytes, out, ctx);
}

bd_status nd_zeros(nd_dtype dtype, const nd_shape *shape, nd_order order, nd_array *out, nd_context *ctx)
{
    BD_TRY(nd_empty(dtype, shape, order, out, ctx));
    if (nd_is_on_device(out->data))
        nd_move(&(nd_array){.data = &(uint64_t){0}, .dtype = dtype}, out, ctx->stream);
    else
        memset(out->data, 0, nd_array_bytes(out));
    return BD_OK;
}

/* Sizes stay below 2^63, so that a caller may add any two. */
static bool grow(size_t *size, size_t by)
{
    return bd_checked_add(*size, by, size) && *size <= INT64_MAX;
}

/* Adds to *elements the bytes of a dense copy of a, and to *text the bytes of its strings. */
static bd_status packed_size(const nd_array *a, size_t *elements, size_t *text, bd_error *err)
{
    size_t bytes;
    BD_TRY(nd_shape_bytes(&a->shape, a->dtype, &bytes, err));
    bool fits = grow(elements, bytes);
    int64_t strings = a->dtype == ND_STRING ? nd_count(a) : 0;
    for (int64_t i = 0; fits && i < strings; i++)
        fits = grow(text, ((const nd_string *)a->data)[nd_offset_of(a, i, a->shape.rank)].size);
    return fits ? BD_OK : bd_fail(err, BD_INVALID, "the size of the copy overflows");
}

/* Copies a to `elements`, densely in `order`, and its strings' bytes to *text, which moves past them. */
static void pack(const nd_array *a, nd_order order, void *elements, char **text, nd_stream *stream)
{
    int64_t count = nd_count(a);
    if (count == 0)
        return;
    if (nd_is_dense(a, order) && !stream) {
        memcpy(elements, a->data, (size_t)count * nd_dtype_size(a->dtype));
    } else {
        nd_array copy = nd_borrow_in(order, elements, a->dtype, &a->shape);
        nd_move(a, &copy, stream);
    }
    if (a->dtype != ND_STRING)
        return;
    for (nd_string *string = elements; count-- > 0; string++) {
        if (string->size)
            memcpy(*text, string->bytes, string->size);
        string->bytes = *text;
        *text += string->size;
    }
}

bd_status nd_dup(const nd_array *a, nd_order order, nd_array *out, nd_context *ctx)
{
    size_t element_bytes = 0, text_bytes = 0;
    BD_TRY(packed_size(a, &element_bytes, &text_bytes, ctx->err));
    nd_array copy;
    BD_TRY(allocate(a->dtype, &a->shape, order, element_bytes + text_bytes, &copy, ctx));
    char *text = (char *)copy.data + element_bytes;
    pack(a, order, copy.data, &text, ctx->stream);
    *out = copy;
    return BD_OK;
}

bd_status nd_linspace(nd_dtype dtype, double first, double last, int64_t count, nd_array *out,
                      nd_context *ctx)
{
    if (dtype == ND_STRING)
        return bd_fail(ctx->err, BD_INVALID, "linspace does not take %s", nd_dtype_name(dtype));
    ND_AUTO exact = {0};
    BD_TRY(nd_empty(ND_F64, ND_SHAPE(count), ND_C, &exact, ND_HOST(ctx->err)));
    double *values = exact.data;
    for (int64_t i = 0; i < count; i++)
        values[i] = i == 0           ? first
                    : i == count - 1 ? last
                                     : first + (last - first) * (double)i / (double)(count - 1);
    return nd_scratch_copy(&exact, dtype, out, ctx);
}

static bd_status pack_members(const nd_array *const *arrays, nd_stack *stack, nd_context *ctx)
{
    size_t element_bytes = 0, text_bytes = 0;
    for (size_t i = 0; i < stack->count; i++) {
        if (arrays[i]->dtype != stack->dtype)
            return bd_fail(ctx->err, BD_INVALID, "member %zu of a stack of %s is %s", i,
                           nd_dtype_name(stack->dtype), nd_dtype_name(arrays[i]->dtype));
        BD_TRY(packed_size(arrays[i], &element_bytes, &text_bytes, ctx->err));
    }
    BD_TRY(nd_buffer_new(element_bytes + text_bytes, &stack->buffer, ctx->err));
    char *next = nd_buffer_data(stack->buffer);
    char *text = next + element_bytes;
    for (size_t i = 0; i < stack->count; i++) {
        stack->members[i] = (nd_member){next, arrays[i]->shape};
        pack(arrays[i], ND_C, next, &text, ctx->stream);
        next += nd_array_bytes(arrays[i]);
    }
    return BD_OK;
}

bd_status nd_stack_join(const nd_array *const *arrays, size_t count, nd_stack *out, nd_context *ctx)
{
    if (count == 0)
        return bd_fail(ctx->err, BD_INVALID, "a stack needs at least one member");
    nd_stack stack;
    BD_TRY(nd_stack_new(arrays[0]->dtype, count, &stack, ctx->err));
    bd_status status = BD_OK;
    if (count == 1 && arrays[0]->buffer && nd_is_dense(arrays[0], ND_C)) {
        stack.members[0] = (nd_member){arrays[0]->data, arrays[0]->shape};
        stack.buffer = nd_buffer_retain(arrays[0]->buffer);
    } else {
        /* No output is named: one member's NaN must not make a panic mode fail them all. */
        status = ND_PROFILED(pack_members(arrays, &stack, ctx), ctx, "join", "stack_members");
    }
    if (status == BD_OK)
        *out = stack;
    else
        nd_stack_release(&stack);
    return status;
}
