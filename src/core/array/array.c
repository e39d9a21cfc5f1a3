#include "core/array/array.h"

nd_array nd_borrow_in(nd_order order, void *data, nd_dtype dtype, const nd_shape *shape)
{
    if (order == ND_C)
        return nd_borrow(data, dtype, shape);
    nd_array a = {.data = data, .dtype = dtype, .order = ND_F, .shape = *shape};
    int64_t stride = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        a.strides[axis] = stride;
        stride *= shape->dims[axis];
    }
    return a;
}

void nd_release(nd_array *a)
{
    nd_buffer_release(a->buffer);
    *a = (nd_array){0};
}
