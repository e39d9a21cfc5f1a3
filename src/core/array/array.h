/* src/core/array/array.h: strided arrays. An nd_array is a small value; its elements live in a buffer. */
#pragma once

#include "core/array/shape.h"
#include "core/memory/buffer.h"

typedef struct nd_context nd_context; /* in context.h */
typedef struct nd_stream nd_stream;   /* see device/device.h */

typedef enum nd_order {
    ND_C, /* the last axis varies fastest */
    ND_F, /* the first does */
} nd_order;

/* All zeros is "no array", which nd_release accepts. A copy made by assignment borrows. */
typedef struct nd_array {
    void *data;        /* the element at coordinates 0 */
    nd_buffer *buffer; /* one reference, or NULL if someone else keeps the memory alive */
    nd_dtype dtype;
    nd_order order;
    bool is_tad; /* made by nd_tad, which matters to its element-wise stride */
    nd_shape shape;
    int64_t strides[ND_MAX_RANK]; /* in elements; 0 repeats an element, and negative walks back */
} nd_array;

/* A dense c-order array over memory that the caller keeps alive. It needs no release. */
static inline nd_array nd_borrow(void *data, nd_dtype dtype, const nd_shape *shape)
{
    nd_array a = {.data = data, .dtype = dtype, .shape = *shape};
    int64_t stride = 1;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        a.strides[axis] = stride;
        stride *= shape->dims[axis];
    }
    return a;
}

/* The same in either order. */
nd_array nd_borrow_in(nd_order order, void *data, nd_dtype dtype, const nd_shape *shape);

/* The same array with a reference of its own. */
static inline nd_array nd_retain(const nd_array *a)
{
    nd_buffer_retain(a->buffer);
    return *a;
}

/* Drops the reference and leaves "no array". */
void nd_release(nd_array *a);

/* `ND_AUTO a = {0};` is released when it leaves scope. */
#define ND_AUTO __attribute__((cleanup(nd_release))) nd_array

static inline int64_t nd_count(const nd_array *a)
{
    return nd_shape_count(&a->shape);
}

/* What its elements take when dense. The text of strings is not included. */
static inline size_t nd_array_bytes(const nd_array *a)
{
    return (size_t)nd_count(a) * nd_dtype_size(a->dtype);
}
