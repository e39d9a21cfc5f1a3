#include "core/array/shape.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/util.h"

bd_status nd_shape_bytes(const nd_shape *shape, nd_dtype dtype, size_t *bytes, bd_error *err)
{
    if (shape->rank < 0 || shape->rank > ND_MAX_RANK)
        return bd_fail(err, BD_INVALID, "rank %d is outside 0 to %d", shape->rank, ND_MAX_RANK);
    int64_t size = (int64_t)nd_dtype_size(dtype);
    bool is_empty = false;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t extent = shape->dims[axis];
        if (extent < 0)
            return bd_fail(err, BD_INVALID, "shape %s has a negative extent", nd_shape_text(shape).text);
        if (extent == 0)
            is_empty = true;
        else if (!bd_checked_mul(size, extent, &size))
            return bd_fail(err, BD_INVALID, "the size of shape %s overflows", nd_shape_text(shape).text);
    }
    *bytes = is_empty ? 0 : (size_t)size;
    return BD_OK;
}

static int64_t extent_from_end(const nd_shape *shape, int distance)
{
    return distance <= shape->rank ? shape->dims[shape->rank - distance] : 1;
}

bd_status nd_shape_broadcast(const nd_shape *a, const nd_shape *b, nd_shape *out, bd_error *err)
{
    nd_shape both = {.rank = BD_MAX(a->rank, b->rank)};
    for (int distance = 1; distance <= both.rank; distance++) {
        int64_t left = extent_from_end(a, distance), right = extent_from_end(b, distance);
        if (left != right && left != 1 && right != 1)
            return bd_fail(err, BD_INVALID, "shapes %s and %s do not broadcast", nd_shape_text(a).text,
                           nd_shape_text(b).text);
        both.dims[both.rank - distance] = left == 1 ? right : left;
    }
    *out = both;
    return BD_OK;
}

nd_shape_string nd_shape_text(const nd_shape *shape)
{
    nd_shape_string result = {"["};
    size_t used = 1;
    for (int axis = 0; axis < shape->rank && axis < ND_MAX_RANK; axis++)
        used += (size_t)snprintf(result.text + used, sizeof result.text - used, "%s%" PRId64, axis ? "," : "",
                                 shape->dims[axis]);
    result.text[used] = ']';
    return result;
}
