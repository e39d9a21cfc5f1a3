#include "core/ops/elementwise.h"

#include "core/ops/functions.h"
#include "core/ops/move.h"
#include "core/ops/scalar_kernels.h"
#include "core/profiler/record.h"

/* clang-format off */
#define NAME(op, name, expression) [ND_##op] = #name,
static const char *const unary_names[ND_UNARY_COUNT] = {
    ND_FLOAT_UNARY_FUNCTIONS(NAME) ND_LIBRARY_UNARY_FUNCTIONS(NAME) ND_FLOAT_TESTS(NAME)
    [ND_NOT] = "not", [ND_BIT_NOT] = "bit_not",
};
const char *const nd_binary_names[ND_BINARY_COUNT] = {ND_INTEGER_BINARY_FUNCTIONS(NAME) ND_COMPARISONS(NAME)};
/* clang-format on */

uint32_t nd_unary_dtypes(nd_unary_op op)
{
    uint32_t dtypes = op == ND_SHRINK ? ND_INTEGERS : 0;
    for (nd_dtype dtype = 0; dtype < ND_DTYPE_COUNT; dtype++)
        dtypes |= nd_unary_kernel(op, dtype) ? ND_TYPE(dtype) : 0;
    return dtypes;
}

uint32_t nd_binary_dtypes(nd_binary_op op)
{
    uint32_t dtypes = 0;
    for (nd_dtype dtype = 0; dtype < ND_DTYPE_COUNT; dtype++)
        dtypes |= nd_binary_kernel(op, dtype) ? ND_TYPE(dtype) : 0;
    return dtypes;
}

/* For operands that no kernel takes as they are: works on copies of type `dtype`, and casts the result. */
static bd_status map_as(nd_dtype dtype, nd_strip_kernel *kernel, const nd_function *function,
                        const nd_array *x, const nd_array *y, const nd_array *out, nd_context *ctx)
{
    ND_AUTO left = {0};
    ND_AUTO right = {0};
    ND_AUTO result = {0};
    BD_TRY(nd_check_writable(out, ctx->err));
    BD_TRY(nd_as_dense(x, dtype, &left, ctx));
    if (y)
        BD_TRY(nd_as_dense(y, dtype, &right, ctx));
    BD_TRY(nd_empty(dtype, &out->shape, ND_C, &result, ctx));
    BD_TRY(nd_map(kernel, function, (const nd_array *[]){&result, &left, &right}, y ? 3 : 2, ctx));
    nd_move(&result, out, ctx->stream);
    return BD_OK;
}

static bd_status unary(nd_unary_op op, float alpha, float beta, const nd_array *x, const nd_array *out,
                       nd_context *ctx)
{
    bool is_test = op == ND_IS_NAN || op == ND_IS_INF;
    BD_TRY(nd_check_dtype(unary_names[op], out, ND_TYPE(is_test ? ND_BOOL : x->dtype), ctx->err));
    nd_strip_kernel *kernel = nd_unary_kernel(op, x->dtype);
    nd_function function = {ND_JOB_UNARY, (int)op, alpha, beta};
    if (kernel)
        return nd_map(kernel, &function, (const nd_array *[]){out, x}, 2, ctx);
    BD_TRY(nd_check_dtype(unary_names[op], x, nd_unary_dtypes(op), ctx->err));
    return map_as(ND_F64, nd_unary_kernel(op, ND_F64), &function, x, NULL, out, ctx);
}

bd_status nd_unary_with(nd_unary_op op, float alpha, float beta, const nd_array *x, const nd_array *out,
                        nd_context *ctx)
{
    return ND_PROFILED(unary(op, alpha, beta, x, out, ctx), ctx, "transform", unary_names[op], .in = {x},
                       .out = out);
}

bd_status nd_unary(nd_unary_op op, const nd_array *x, const nd_array *out, nd_context *ctx)
{
    return nd_unary_with(op, 1, 1, x, out, ctx);
}

static bd_status mixed_power(const nd_array *x, const nd_array *y, const nd_array *out, nd_context *ctx)
{
    static const nd_function power = {ND_JOB_BINARY, ND_POW};
    BD_TRY(nd_check_dtype("pow", y, ND_NUMBERS, ctx->err));
    if (!(ND_TYPE(x->dtype) & ND_FLOATS)) {
        nd_dtype common = ND_TYPE(y->dtype) & ND_FLOATS ? ND_F64 : ND_I64;
        return map_as(common, nd_binary_kernel(ND_POW, common), &power, x, y, out, ctx);
    }
    ND_AUTO exponent = {0};
    BD_TRY(nd_scratch_copy(y, x->dtype, &exponent, ctx));
    return nd_map(nd_binary_kernel(ND_POW, x->dtype), &power, (const nd_array *[]){out, x, &exponent}, 3,
                  ctx);
}

static bd_status binary(nd_binary_op op, const nd_array *x, const nd_array *y, const nd_array *out,
                        nd_context *ctx)
{
    const char *name = nd_binary_names[op];
    nd_strip_kernel *kernel = nd_binary_kernel(op, x->dtype);
    if (!kernel)
        return bd_fail(ctx->err, BD_INVALID, "%s does not take %s", name, nd_dtype_name(x->dtype));
    bool is_comparison = op >= ND_EQUAL && op <= ND_GREATER_EQUAL;
    BD_TRY(nd_check_dtype(name, out, ND_TYPE(is_comparison ? ND_BOOL : x->dtype), ctx->err));
    if (op == ND_POW && y->dtype != x->dtype)
        return mixed_power(x, y, out, ctx);
    BD_TRY(nd_check_dtype(name, y, ND_TYPE(x->dtype), ctx->err));
    return nd_map(kernel, &(nd_function){ND_JOB_BINARY, (int)op}, (const nd_array *[]){out, x, y}, 3, ctx);
}

static const char *binary_family(const nd_array *x, const nd_array *y)
{
    if (nd_shape_equal(&x->shape, &y->shape))
        return "pairwise";
    return nd_count(x) == 1 || nd_count(y) == 1 ? "scalar" : "broadcast";
}

bd_status nd_binary(nd_binary_op op, const nd_array *x, const nd_array *y, const nd_array *out,
                    nd_context *ctx)
{
    return ND_PROFILED(binary(op, x, y, out, ctx), ctx, binary_family(x, y), nd_binary_names[op],
                       .in = {x, y}, .out = out);
}

bd_status nd_scalar(nd_binary_op op, const nd_array *x, double y, const nd_array *out, nd_context *ctx)
{
    BD_TRY(nd_check_dtype(nd_binary_names[op], x, ND_NUMBERS | ND_TYPE(ND_BOOL), ctx->err));
    BD_TRY(nd_check_shape(nd_binary_names[op], out, &x->shape, ctx->err));
    nd_number number;
    return ND_PROFILED(binary(op, x, nd_number_as(x->dtype, y, &number), out, ctx), ctx, "scalar",
                       nd_binary_names[op], .in = {x}, .out = out);
}

static bd_status clip(const nd_array *x, const nd_array *low, const nd_array *high, const nd_array *out,
                      nd_context *ctx)
{
    BD_TRY(nd_check_dtype("clip", x, ND_NUMBERS, ctx->err));
    /* x is its own lower bound, but as an upper bound it would undo the lower one. */
    if (!high)
        return binary(ND_MAX, x, low ? low : x, out, ctx);
    const nd_array *operands[] = {out, x, low ? low : x, high};
    for (int i = 0; i < 4; i++)
        BD_TRY(nd_check_dtype("clip", operands[i], ND_TYPE(x->dtype), ctx->err));
    return nd_map(nd_clip_kernel(x->dtype), &(nd_function){ND_JOB_CLIP}, operands, 4, ctx);
}

bd_status nd_clip(const nd_array *x, const nd_array *low, const nd_array *high, const nd_array *out,
                  nd_context *ctx)
{
    return ND_PROFILED(clip(x, low, high, out, ctx), ctx, "transform", "clip", .in = {x, low, high},
                       .out = out);
}

static bd_status where(const nd_array *condition, const nd_array *x, const nd_array *y, const nd_array *out,
                       nd_context *ctx)
{
    BD_TRY(nd_check_dtype("where", condition, ND_TYPE(ND_BOOL), ctx->err));
    BD_TRY(nd_check_dtype("where", x, ND_TYPE(out->dtype), ctx->err));
    BD_TRY(nd_check_dtype("where", y, ND_TYPE(out->dtype), ctx->err));
    return nd_map(nd_where_kernel(out->dtype), &(nd_function){ND_JOB_WHERE},
                  (const nd_array *[]){out, condition, x, y}, 4, ctx);
}

bd_status nd_where(const nd_array *condition, const nd_array *x, const nd_array *y, const nd_array *out,
                   nd_context *ctx)
{
    return ND_PROFILED(where(condition, x, y, out, ctx), ctx, "conditional", "where", .in = {condition, x, y},
                       .out = out);
}
