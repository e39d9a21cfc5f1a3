#include "core/ops/copy.h"

#include <string.h>

#include "core/ops/cast.h"
#include "core/ops/elementwise.h"
#include "core/ops/move.h"
#include "core/ops/permute.h"
#include "core/profiler/record.h"

static bd_status convert(const nd_array *x, const nd_array *out, nd_context *ctx)
{
    nd_strip_kernel *kernel = x->dtype == out->dtype ? NULL : nd_cast_kernel(x->dtype, out->dtype);
    if (!kernel && x->dtype != out->dtype)
        return bd_fail(ctx->err, BD_INVALID, "%s cannot be cast to %s", nd_dtype_name(x->dtype),
                       nd_dtype_name(out->dtype));
    if (!kernel && !ctx->stream && nd_try_permute(x, out))
        return BD_OK;
    return nd_map(kernel, &(nd_function){ND_JOB_CAST}, (const nd_array *[]){out, x}, 2, ctx);
}

bd_status nd_copy(const nd_array *x, const nd_array *out, nd_context *ctx)
{
    BD_TRY(nd_check_dtype("copy", out, ND_TYPE(x->dtype), ctx->err));
    return ND_PROFILED(convert(x, out, ctx), ctx, "copy", "copy", .in = {x}, .out = out);
}

bd_status nd_cast(const nd_array *x, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(convert(x, out, ctx), ctx, "copy", "cast", .in = {x}, .out = out);
}

static bd_status fill(const nd_array *out, double value, nd_context *ctx)
{
    BD_TRY(nd_check_dtype("assign", out, ND_ANY_TYPE & ~ND_TYPE(ND_STRING), ctx->err));
    nd_number number;
    return convert(nd_number_as(out->dtype, value, &number), out, ctx);
}

bd_status nd_fill(const nd_array *out, double value, nd_context *ctx)
{
    return ND_PROFILED(fill(out, value, ctx), ctx, "scalar", "assign", .out = out);
}

static bd_status compare(const nd_array *a, const nd_array *b, bool *equal, nd_context *ctx)
{
    *equal = a->dtype == b->dtype && nd_shape_equal(&a->shape, &b->shape);
    if (!*equal)
        return BD_OK;
    nd_dtype dtype = nd_binary_dtypes(ND_EQUAL) & ND_TYPE(a->dtype) ? a->dtype : ND_F32;
    ND_AUTO left = {0};
    ND_AUTO right = {0};
    ND_AUTO same = {0};
    BD_TRY(nd_as_dense(a, dtype, &left, ctx));
    BD_TRY(nd_as_dense(b, dtype, &right, ctx));
    BD_TRY(nd_empty(ND_BOOL, &a->shape, ND_C, &same, ND_HOST(ctx->err)));
    BD_TRY(nd_binary(ND_EQUAL, &left, &right, &same, ctx));
    *equal = !memchr(same.data, false, (size_t)nd_count(&same));
    return BD_OK;
}

bd_status nd_equal(const nd_array *a, const nd_array *b, bool *equal, nd_context *ctx)
{
    return ND_PROFILED(compare(a, b, equal, ctx), ctx, "reduce_pair", "equals", .in = {a, b});
}
