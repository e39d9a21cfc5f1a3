#include "serving/infer/sample.h"

#include "core/ops/copy.h"

bd_status bd_sample_values(const char *name, const nd_array *array, bd_error *err)
{
    int64_t count = nd_count(array);
    if (array->dtype == ND_STRING) {
        for (int64_t i = 0; i < count; i++)
            ((nd_string *)array->data)[i] = bd_string("text");
        return BD_OK;
    }
    /* 0 is an index into anything, but a mask or a length of 0 leaves nothing to compute. */
    if (ND_TYPE(array->dtype) & (ND_INTEGERS | ND_TYPE(ND_BOOL)))
        return nd_fill(array, strcasestr(name, "mask") || strcasestr(name, "len"), ND_HOST(err));

    ND_AUTO hundredths = {0};
    BD_TRY(nd_empty(ND_F64, &array->shape, ND_C, &hundredths, ND_HOST(err)));
    for (int64_t i = 0; i < count; i++)
        ((double *)hundredths.data)[i] = (double)((i * 37 + 11) % 101) / 100;
    return nd_cast(&hundredths, array, ND_HOST(err));
}

bd_status bd_sample_fill(bd_infer *infer, int64_t extent, bd_error *err)
{
    for (size_t i = 0; i < infer->signature->input_count; i++) {
        const bd_port *port = &infer->signature->inputs[i];
        if (port->fallback.buffer && !port->is_optional)
            continue;
        nd_shape shape = port->shape.rank < 0 ? *ND_SHAPE(-1, -1) : port->shape;
        for (int axis = 0; axis < shape.rank; axis++)
            if (shape.dims[axis] < 0)
                shape.dims[axis] = axis ? extent : 1;

        nd_array *slot;
        BD_TRY(bd_infer_add_input(infer, bd_string(port->name), bd_string(nd_dtype_name(port->dtype)), &shape,
                                  &slot, err));
        BD_TRY(bd_infer_allocate(infer, slot, err));
        BD_TRY(bd_sample_values(port->name, slot, err));
    }
    return bd_infer_seal(infer, false, err);
}
