#include "core/nn/quantize/quantize.h"

#include <math.h>

#include "core/array/view.h"
#include "core/nn/common/checks.h"
#include "core/nn/quantize/kernels.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "core/ops/index.h"
#include "core/profiler/record.h"
#include "core/threads/workers.h"

enum {
    PIECE = 1024 /* elements that a thread takes at a time */
};

void nd_widen_range(const float *x, int64_t count, float range[2])
{
    float least = 0;
    float greatest = 0;
    nd_quantize_current()->range(x, count, &least, &greatest);
    range[0] = BD_MIN(range[0], least);
    range[1] = BD_MAX(range[1], greatest);
}

nd_quantization nd_quantization_of_range(const float range[2])
{
    float scale = range[1] == range[0] ? 1 : (range[1] - range[0]) / UINT8_MAX;
    return (nd_quantization){scale, (int32_t)nearbyintf(fminf(fmaxf(-range[0] / scale, 0), UINT8_MAX))};
}

bd_status nd_quantization_choose(const nd_array *x, nd_quantization *out, bd_error *err)
{
    BD_TRY(nd_check_floats("the input", x, nd_count(x), err));
    float range[2] = {0};
    nd_widen_range(x->data, nd_count(x), range);
    *out = nd_quantization_of_range(range);
    return BD_OK;
}

typedef struct conversion {
    const nd_array *x, *out;
    nd_quantization quantization;
} conversion;

static void convert_pieces(void *context, int64_t begin, int64_t end)
{
    const conversion *c = context;
    const nd_quantize_kernels *kernels = nd_quantize_current();
    int64_t first = begin * PIECE, count = BD_MIN(end * PIECE, nd_count(c->x)) - first;
    const void *x = (const char *)c->x->data + (size_t)first * nd_dtype_size(c->x->dtype);
    void *out = (char *)c->out->data + (size_t)first * nd_dtype_size(c->out->dtype);
    if (c->x->dtype != ND_F32)
        kernels->dequantize(x, count, c->quantization, c->x->dtype, out);
    else if (c->out->dtype != ND_F32)
        kernels->quantize(x, count, c->quantization, c->out->dtype, out);
    else
        kernels->round(x, count, c->quantization, out);
}

static bd_status convert(conversion c, unsigned from, unsigned to, bd_error *err)
{
    BD_TRY(nd_check_dense("the input", c.x, from, nd_count(c.x), err));
    BD_TRY(nd_check_dense("the output", c.out, to, nd_count(c.x), err));
    if (nd_count(c.x) > 0)
        nd_parallel_for(bd_ceil_div(nd_count(c.x), PIECE), PIECE / 2, convert_pieces, &c);
    return BD_OK;
}

bd_status nd_quantize(const nd_array *x, nd_quantization quantization, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(convert((conversion){x, out, quantization}, ND_TYPE(ND_F32), ND_BYTE_TYPES, ctx->err),
                       ctx, "nn", "quantize", .in = {x}, .out = out);
}

bd_status nd_dequantize(const nd_array *x, nd_quantization quantization, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(convert((conversion){x, out, quantization}, ND_BYTE_TYPES, ND_TYPE(ND_F32), ctx->err),
                       ctx, "nn", "dequantize", .in = {x}, .out = out);
}

bd_status nd_round_to(const nd_array *x, nd_quantization rounding, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(convert((conversion){x, out, rounding}, ND_TYPE(ND_F32), ND_TYPE(ND_F32), ctx->err),
                       ctx, "nn", "round", .in = {x}, .out = out);
}

static int64_t block_of(const void *grid, int axis BD_UNUSED, int64_t index)
{
    return index / ((const nd_grid *)grid)->block_size;
}

/* out = out `op` a parameter of the grid. */
static bd_status apply(nd_binary_op op, const nd_array *parameter, const nd_grid *grid, const nd_array *out,
                       nd_context *ctx)
{
    if (!parameter)
        return BD_OK;
    ND_AUTO floats = nd_borrow_as(parameter, &parameter->shape);
    if (parameter->dtype != ND_F32)
        BD_TRY(nd_converted(parameter, ND_F32, &floats, ctx));
    if (grid->block_size) {
        ND_AUTO repeated = {0};
        BD_TRY(nd_empty(ND_F32, &out->shape, ND_C, &repeated, ctx));
        BD_TRY(nd_remap(&floats, &(nd_mapping){ND_AXIS(grid->axis), block_of, grid}, &repeated, ctx));
        return nd_binary(op, out, &repeated, out, ctx);
    }
    nd_array view = nd_count(&floats) == 1 ? nd_borrow_as(&floats, ND_SCALAR)
                                           : nd_borrow_along(&floats, grid->axis, out->shape.rank);
    return nd_binary(op, out, &view, out, ctx);
}

static bd_status quantize_on_grid(const nd_array *x, const nd_grid *grid, const nd_array *out,
                                  nd_context *ctx)
{
    ND_AUTO steps = {0};
    BD_TRY(nd_converted(x, ND_F32, &steps, ctx));
    BD_TRY(apply(ND_DIV, grid->scale, grid, &steps, ctx));
    BD_TRY(nd_unary(ND_ROUND, &steps, &steps, ctx));
    BD_TRY(apply(ND_ADD, grid->zero_point, grid, &steps, ctx));
    float levels = ldexpf(1, 8 * (int)nd_dtype_size(out->dtype));
    float lowest = ND_TYPE(out->dtype) & ND_SIGNED ? -levels / 2 : 0;
    nd_array low = nd_borrow(&lowest, ND_F32, ND_SCALAR);
    nd_array high = nd_borrow(&(float){lowest + levels - 1}, ND_F32, ND_SCALAR);
    BD_TRY(nd_clip(&steps, &low, &high, &steps, ctx));
    return nd_cast(&steps, out, ctx);
}

bd_status nd_quantize_linear(const nd_array *x, const nd_grid *grid, const nd_array *out, nd_context *ctx)
{
    if (x->dtype == ND_F32 && nd_dtype_size(out->dtype) == 1 && nd_count(grid->scale) == 1) {
        nd_quantization all = {*(const float *)grid->scale->data, nd_zero_point_at(grid->zero_point, 0)};
        return nd_quantize(x, all, out, ctx);
    }
    return ND_PROFILED(quantize_on_grid(x, grid, out, ctx), ctx, "layers", "quantize", .in = {x}, .out = out);
}

static bd_status dequantize(const nd_array *x, const nd_grid *grid, const nd_array *out, nd_context *ctx)
{
    if (!ctx->stream && nd_dtype_size(x->dtype) == 1 && nd_count(grid->scale) == 1) {
        nd_quantization all = {*(const float *)grid->scale->data, nd_zero_point_at(grid->zero_point, 0)};
        nd_quantize_current()->dequantize(x->data, nd_count(x), all, x->dtype, out->data);
        return BD_OK;
    }
    BD_TRY(nd_cast(x, out, ctx));
    BD_TRY(apply(ND_SUB, grid->zero_point, grid, out, ctx));
    return apply(ND_MUL, grid->scale, grid, out, ctx);
}

bd_status nd_dequantize_linear(const nd_array *x, const nd_grid *grid, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(dequantize(x, grid, out, ctx), ctx, "layers", "dequantize", .in = {x}, .out = out);
}

bd_status nd_centred(const nd_array *x, const nd_array *zero_point, nd_array *out, nd_context *ctx)
{
    BD_TRY(nd_converted(x, ND_F64, out, ctx));
    if (!zero_point)
        return BD_OK;
    ND_AUTO centre = {0};
    BD_TRY(nd_converted(zero_point, ND_F64, &centre, ctx));
    return nd_binary(ND_SUB, out, &centre, out, ctx);
}
