#include "core/ops/copy.h"

#include <string.h>

#include "core/ops/elementwise.h"
#include "core/ops/move.h"
#include "core/profiler/record.h"

static bd_status convert(const nd_array *x, const nd_array *out, bd_error *err)
{
    nd_kernel *kernel = nd_move_kernel(x->dtype, out->dtype);
    if (!kernel)
        return bd_fail(err, BD_INVALID, "%s cannot be cast to %s", nd_dtype_name(x->dtype),
                       nd_dtype_name(out->dtype));
    return nd_map(kernel, &(nd_function){ND_JOB_CAST}, (const nd_array *[]){out, x}, 2, err);
}

bd_status nd_copy(const nd_array *x, const nd_array *out, bd_error *err)
{
    BD_TRY(nd_check_dtype("copy", out, ND_TYPE(x->dtype), err));
    return ND_PROFILED(convert(x, out, err), err, "copy", "copy", .in = {x}, .out = out);
}

bd_status nd_cast(const nd_array *x, const nd_array *out, bd_error *err)
{
    return ND_PROFILED(convert(x, out, err), err, "copy", "cast", .in = {x}, .out = out);
}

static bd_status fill(const nd_array *out, double value, bd_error *err)
{
    BD_TRY(nd_check_dtype("assign", out, ND_ANY_TYPE & ~ND_TYPE(ND_STRING), err));
    nd_number number;
    return convert(nd_number_as(out->dtype, value, &number), out, err);
}

bd_status nd_fill(const nd_array *out, double value, bd_error *err)
{
    return ND_PROFILED(fill(out, value, err), err, "scalar", "assign", .out = out);
}

bd_status nd_ones(nd_dtype dtype, const nd_shape *shape, nd_order order, nd_array *out, bd_error *err)
{
    ND_AUTO ones = {0};
    BD_TRY(nd_empty(dtype, shape, order, &ones, err));
    BD_TRY(fill(&ones, 1, err));
    *out = nd_retain(&ones);
    return BD_OK;
}

bd_status nd_from_values(const void *values, nd_dtype dtype, const nd_shape *shape, nd_order order,
                         nd_array *out, bd_error *err)
{
    size_t bytes;
    BD_TRY(nd_shape_bytes(shape, dtype, &bytes, err));
    nd_array listed = nd_borrow((void *)values, dtype, shape);
    return nd_dup(&listed, order, out, err);
}

bd_status nd_linspace(nd_dtype dtype, double first, double last, int64_t count, nd_array *out, bd_error *err)
{
    if (dtype == ND_STRING)
        return bd_fail(err, BD_INVALID, "linspace does not take %s", nd_dtype_name(dtype));
    ND_AUTO exact = {0};
    {
        ND_ON_HOST;
        BD_TRY(nd_empty(ND_F64, ND_SHAPE(count), ND_C, &exact, err));
    }
    double *values = exact.data;
    for (int64_t i = 0; i < count; i++)
        values[i] = i == 0           ? first
                    : i == count - 1 ? last
                                     : first + (last - first) * (double)i / (double)(count - 1);
    return nd_scratch_copy(&exact, dtype, out, err);
}

static bd_status compare(const nd_array *a, const nd_array *b, bool *equal, bd_error *err)
{
    *equal = a->dtype == b->dtype && nd_shape_equal(&a->shape, &b->shape);
    if (!*equal)
        return BD_OK;
    nd_dtype dtype = nd_binary_dtypes(ND_EQUAL) & ND_TYPE(a->dtype) ? a->dtype : ND_F32;
    ND_AUTO left = {0};
    ND_AUTO right = {0};
    ND_AUTO same = {0};
    BD_TRY(nd_as_dense(a, dtype, &left, err));
    BD_TRY(nd_as_dense(b, dtype, &right, err));
    {
        ND_ON_HOST;
        BD_TRY(nd_empty(ND_BOOL, &a->shape, ND_C, &same, err));
    }
    BD_TRY(nd_binary(ND_EQUAL, &left, &right, &same, err));
    *equal = !memchr(same.data, false, (size_t)nd_count(&same));
    return BD_OK;
}

bd_status nd_equal(const nd_array *a, const nd_array *b, bool *equal, bd_error *err)
{
    return ND_PROFILED(compare(a, b, equal, err), err, "reduce_pair", "equals", .in = {a, b});
}
