#include "core/nn/attention/masks.h"

#include <math.h>

#include "core/array/view.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"

bd_status nd_mask_from_flags(const nd_array *allowed, double penalty, nd_dtype dtype, nd_array *mask,
                             nd_context *ctx)
{
    nd_array zero = nd_borrow(&(double){0}, dtype, ND_SCALAR);
    BD_TRY(nd_empty(dtype, &allowed->shape, ND_C, mask, ctx));
    BD_TRY(nd_fill(mask, penalty, ctx));
    return nd_where(allowed, &zero, mask, mask, ctx);
}

bd_status nd_mask_from(const nd_array *given, nd_dtype dtype, nd_array *mask, nd_context *ctx)
{
    if (given->dtype == ND_BOOL)
        return nd_mask_from_flags(given, -INFINITY, dtype, mask, ctx);
    *mask = nd_borrow_as(given, &given->shape);
    return BD_OK;
}

/* 0, 1 and so on, on the host. */
static bd_status count_up(int64_t count, nd_array *out, bd_error *err)
{
    BD_TRY(nd_empty(ND_I64, ND_SHAPE(count), ND_C, out, ND_HOST(err)));
    for (int64_t i = 0; i < count; i++)
        ((int64_t *)out->data)[i] = i;
    return BD_OK;
}

/* Bools [examples, 1, 1, keys]: how each key's number compares with its example's limit. The caller releases
 * *out, on failure too. */
static bd_status compare_keys(nd_binary_op op, const nd_array *limits, int64_t keys, nd_array *out,
                              nd_context *ctx)
{
    nd_array column = nd_borrow_as(limits, ND_SHAPE(nd_count(limits), 1, 1, 1));
    ND_AUTO wide = {0};
    ND_AUTO numbers = {0};
    BD_TRY(nd_converted(&column, ND_I64, &wide, ctx));
    BD_TRY(count_up(keys, &numbers, ctx->err));
    BD_TRY(nd_empty(ND_BOOL, ND_SHAPE(nd_count(limits), 1, 1, keys), ND_C, out, ctx));
    return nd_binary(op, &numbers, &wide, out, ctx);
}

bd_status nd_mask_from_ranges(const nd_array *starts, const nd_array *ends, int64_t keys, float penalty,
                              nd_array *mask, nd_context *ctx)
{
    ND_AUTO allowed = {0};
    ND_AUTO has_started = {0};
    BD_TRY(compare_keys(ND_LESS, ends, keys, &allowed, ctx));
    if (starts) {
        BD_TRY(compare_keys(ND_GREATER_EQUAL, starts, keys, &has_started, ctx));
        BD_TRY(nd_binary(ND_AND, &allowed, &has_started, &allowed, ctx));
    }
    return nd_mask_from_flags(&allowed, penalty, ND_F32, mask, ctx);
}

bd_status nd_window_flags(const nd_key_window *window, int64_t queries, int64_t keys, nd_array *flags,
                          bd_error *err)
{
    BD_TRY(nd_empty(ND_BOOL, ND_SHAPE(queries + keys), ND_C, flags, ND_HOST(err)));
    bool *main_diagonal = (bool *)flags->data + queries;
    for (int64_t i = -queries; i < keys; i++)
        main_diagonal[i] = !window->is_set || (i >= window->first && i <= window->last);
    flags->data = main_diagonal;
    flags->shape = *ND_SHAPE(queries, keys);
    flags->strides[0] = -1;
    flags->strides[1] = 1;
    return BD_OK;
}
