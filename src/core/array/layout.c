#include "core/array/layout.h"

#include "base/util.h"

bool nd_is_vector(const nd_array *a)
{
    int long_axes = 0;
    for (int axis = 0; axis < a->shape.rank; axis++)
        long_axes += a->shape.dims[axis] > 1;
    return long_axes <= 1;
}

/* The step from each element to the next in `order`, or 0 if it varies. */
static inline int64_t even_step(const nd_array *a, nd_order order)
{
    int rank = a->shape.rank;
    int64_t step = 1, count = 1;
    bool is_even = true;
    for (int i = 0; i < rank; i++) {
        int axis = order == ND_C ? rank - 1 - i : i;
        int64_t extent = a->shape.dims[axis];
        if (extent == 1)
            continue;
        if (count == 1)
            step = a->strides[axis];
        is_even &= a->strides[axis] == step * count;
        count *= extent;
    }
    if (count == 0)
        return 1;
    return is_even ? step : 0;
}

bool nd_is_dense(const nd_array *a, nd_order order)
{
    return even_step(a, order) == 1;
}

int64_t nd_ews(const nd_array *a)
{
    return a->is_tad && !nd_is_vector(a) ? 0 : even_step(a, a->order);
}

bool nd_loop_is_flat(const nd_array *const *operands, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!nd_ews(operands[i]) || (operands[i]->order != operands[0]->order && !nd_is_vector(operands[i])))
            return false;
    return true;
}

int nd_choose_inner_axis(int rank, const int64_t *extents, const int64_t *largest_strides)
{
    int nearest = -1, longest = -1;
    for (int axis = 0; axis < rank; axis++) {
        if (extents[axis] <= 1)
            continue;
        if (nearest < 0 || largest_strides[axis] < largest_strides[nearest])
            nearest = axis;
        if (longest < 0 || extents[axis] > extents[longest])
            longest = axis;
    }
    if (nearest < 0)
        return 0;
    return (extents[longest] - 1) / 10 >= extents[nearest] ? longest : nearest;
}

int64_t nd_offset_of(const nd_array *a, int64_t index, int axes)
{
    int64_t offset = 0;
    for (int axis = axes - 1; axis >= 0 && index; axis--) {
        offset += index % a->shape.dims[axis] * a->strides[axis];
        index /= a->shape.dims[axis];
    }
    return offset;
}

inline nd_span nd_span_of(const nd_array *a)
{
    int64_t first = 0, last = 0;
    for (int axis = 0; axis < a->shape.rank; axis++) {
        if (a->shape.dims[axis] == 0)
            return (nd_span){0, 0};
        int64_t reach = (a->shape.dims[axis] - 1) * a->strides[axis];
        first += BD_MIN(reach, 0);
        last += BD_MAX(reach, 0);
    }
    uintptr_t data = (uintptr_t)a->data, size = nd_dtype_size(a->dtype);
    return (nd_span){data + (uintptr_t)first * size, data + (uintptr_t)(last + 1) * size};
}

nd_array nd_spread(const nd_array *a, const nd_shape *shape)
{
    nd_array spread = {.data = a->data, .dtype = a->dtype, .shape = *shape};
    for (int axis = 0; axis < a->shape.rank; axis++)
        spread.strides[shape->rank - a->shape.rank + axis] = a->shape.dims[axis] == 1 ? 0 : a->strides[axis];
    return spread;
}

bool nd_may_overlap(const nd_array *a, const nd_array *b)
{
    nd_span left = nd_span_of(a), right = nd_span_of(b);
    return left.start < right.end && right.start < left.end;
}
