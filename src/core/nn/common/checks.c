#include "core/nn/common/checks.h"

#include <inttypes.h>

#include "core/array/layout.h"

static bd_status check_type(const char *name, const nd_array *a, unsigned dtypes, bd_error *err)
{
    if (!(ND_TYPE(a->dtype) & dtypes))
        return bd_fail(err, BD_INVALID, "%s cannot be of type %s", name, nd_dtype_name(a->dtype));
    return BD_OK;
}

bd_status nd_check_dense(const char *name, const nd_array *a, unsigned dtypes, int64_t count, bd_error *err)
{
    if (!a)
        return BD_OK;
    BD_TRY(check_type(name, a, dtypes, err));
    if (nd_count(a) != count)
        return bd_fail(err, BD_INVALID, "%s has shape %s, but must have %" PRId64 " elements", name,
                       nd_shape_text(&a->shape).text, count);
    if (count > 1 && !nd_is_dense(a, ND_C))
        return bd_fail(err, BD_INVALID, "%s must be dense and in c order", name);
    return BD_OK;
}

bd_status nd_check_view(const char *name, const nd_array *a, unsigned dtypes, int rank, bd_error *err)
{
    if (a->shape.rank != rank)
        return bd_fail(err, BD_INVALID, "%s has shape %s, but must have rank %d", name,
                       nd_shape_text(&a->shape).text, rank);
    return check_type(name, a, dtypes, err);
}

bd_status nd_output_from(const nd_array *out, const nd_epilogue *epilogue, nd_output *output, bd_error *err)
{
    if (out->shape.rank < 1)
        return bd_fail(err, BD_INVALID, "the output cannot be a scalar");
    int64_t columns = out->shape.dims[out->shape.rank - 1];
    BD_TRY(nd_check_floats("the output", out, nd_count(out), err));
    BD_TRY(nd_check_floats("the bias", epilogue->bias, columns, err));
    BD_TRY(nd_check_floats("the residual", epilogue->residual, nd_count(out), err));
    *output = (nd_output){.data = out->data,
                          .stride = columns,
                          .bias = nd_floats_of(epilogue->bias),
                          .addend = nd_floats_of(epilogue->residual),
                          .addend_stride = columns,
                          .activation = epilogue->activation};
    return BD_OK;
}

/* -1 unless the last axis is `length` long. */
static int64_t rows_of(const nd_shape *shape, int64_t length)
{
    int last = shape->rank - 1;
    return last >= 0 && shape->dims[last] == length ? nd_shape_span(shape, 0, last) : -1;
}

bd_status nd_count_rows(const nd_array *x, int64_t depth, const nd_array *out, int64_t columns, int64_t *rows,
                        bd_error *err)
{
    *rows = rows_of(&x->shape, depth);
    if (*rows < 0 || *rows != rows_of(&out->shape, columns))
        return bd_fail(err, BD_INVALID, "%s times weights [%" PRId64 ",%" PRId64 "] cannot give %s",
                       nd_shape_text(&x->shape).text, depth, columns, nd_shape_text(&out->shape).text);
    return BD_OK;
}
