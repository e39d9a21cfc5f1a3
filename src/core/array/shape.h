/* src/core/array/shape.h: the extents of an array. */
#pragma once

#include <stdbool.h>

#include "base/status.h"
#include "core/array/dtype.h"

enum {
    ND_MAX_RANK = 8
};

/* Entries of dims past the rank mean nothing. */
typedef struct nd_shape {
    int rank;
    int64_t dims[ND_MAX_RANK];
} nd_shape;

/* ND_SHAPE(2, 3) points at a rank-2 shape that lives until the end of the block. */
#define ND_SHAPE(...) (&(nd_shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define ND_SCALAR (&(nd_shape){0})

/* The product of dims[from..to), for a shape that nd_shape_bytes has accepted. */
static inline int64_t nd_shape_span(const nd_shape *shape, int from, int to)
{
    int64_t count = 1;
    for (int axis = from; axis < to; axis++)
        count *= shape->dims[axis];
    return count;
}

static inline int64_t nd_shape_count(const nd_shape *shape)
{
    return nd_shape_span(shape, 0, shape->rank);
}

static inline bool nd_shape_equal(const nd_shape *a, const nd_shape *b)
{
    if (a->rank != b->rank)
        return false;
    for (int axis = 0; axis < a->rank; axis++)
        if (a->dims[axis] != b->dims[axis])
            return false;
    return true;
}

/* The size of a dense array. BD_INVALID for a bad rank, a negative extent, or extents whose
 * product in bytes (zeros left out) overflows int64_t. */
BD_MUST_USE bd_status nd_shape_bytes(const nd_shape *shape, nd_dtype dtype, size_t *bytes, bd_error *err);

/* The shape that a and b broadcast to by numpy's rule. out may be either of them. */
BD_MUST_USE bd_status nd_shape_broadcast(const nd_shape *a, const nd_shape *b, nd_shape *out, bd_error *err);

/* For messages: printf("%s", nd_shape_text(&shape).text) prints "[2,3]". */
typedef struct nd_shape_string {
    char text[ND_MAX_RANK * 21 + 2];
} nd_shape_string;
nd_shape_string nd_shape_text(const nd_shape *shape);

/* Whether `from` broadcasts to `to` without making it larger. */
static inline bool nd_broadcasts_to(const nd_shape *from, const nd_shape *to)
{
    for (int back = 1; back <= from->rank; back++) {
        int64_t extent = from->dims[from->rank - back];
        if (back > to->rank || (extent != 1 && extent != to->dims[to->rank - back]))
            return false;
    }
    return true;
}
