#include "core/layers/quantize.h"

#include <math.h>

#include "core/nn/quantized.h"
#include "core/ops/copy.h"
#include "core/ops/index.h"
#include "core/profiler/record.h"

static int64_t block_of(const void *grid, int axis BD_UNUSED, int64_t index)
{
    return index / ((const nd_grid *)grid)->block_size;
}

/* out = out `op` a parameter of the grid. */
static bd_status apply(nd_binary_op op, const nd_array *parameter, const nd_grid *grid, const nd_array *out,
                       bd_error *err)
{
    if (!parameter)
        return BD_OK;
    ND_AUTO floats = nd_as(parameter, &parameter->shape);
    if (parameter->dtype != ND_F32)
        BD_TRY(nd_converted(parameter, ND_F32, &floats, err));
    if (grid->block_size) {
        ND_AUTO repeated = {0};
        BD_TRY(nd_empty(ND_F32, &out->shape, ND_C, &repeated, err));
        BD_TRY(nd_remap(&floats, &(nd_mapping){ND_AXIS(grid->axis), block_of, grid}, &repeated, err));
        return nd_binary(op, out, &repeated, out, err);
    }
    nd_array view =
        nd_count(&floats) == 1 ? nd_as(&floats, ND_SCALAR) : nd_along(&floats, grid->axis, out->shape.rank);
    return nd_binary(op, out, &view, out, err);
}

static bd_status quantize(const nd_array *x, const nd_grid *grid, const nd_array *out, bd_error *err)
{
    ND_AUTO steps = {0};
    BD_TRY(nd_converted(x, ND_F32, &steps, err));
    BD_TRY(apply(ND_DIV, grid->scale, grid, &steps, err));
    BD_TRY(nd_unary(ND_ROUND, &steps, &steps, err));
    BD_TRY(apply(ND_ADD, grid->zero_point, grid, &steps, err));
    float levels = ldexpf(1, 8 * (int)nd_dtype_size(out->dtype));
    float lowest = ND_TYPE(out->dtype) & ND_SIGNED ? -levels / 2 : 0;
    nd_array low = nd_borrow(&lowest, ND_F32, ND_SCALAR);
    nd_array high = nd_borrow(&(float){lowest + levels - 1}, ND_F32, ND_SCALAR);
    BD_TRY(nd_clip(&steps, &low, &high, &steps, err));
    return nd_cast(&steps, out, err);
}

bd_status nd_quantize_linear(const nd_array *x, const nd_grid *grid, const nd_array *out, bd_error *err)
{
    if (x->dtype == ND_F32 && nd_dtype_size(out->dtype) == 1 && nd_count(grid->scale) == 1) {
        nd_quantization all = {*(const float *)grid->scale->data, nd_zero_point_at(grid->zero_point, 0)};
        return nd_quantize(x, all, out, err);
    }
    return ND_PROFILED(quantize(x, grid, out, err), err, "layers", "quantize", .in = {x}, .out = out);
}

static bd_status dequantize(const nd_array *x, const nd_grid *grid, const nd_array *out, bd_error *err)
{
    BD_TRY(nd_cast(x, out, err));
    BD_TRY(apply(ND_SUB, grid->zero_point, grid, out, err));
    return apply(ND_MUL, grid->scale, grid, out, err);
}

bd_status nd_dequantize_linear(const nd_array *x, const nd_grid *grid, const nd_array *out, bd_error *err)
{
    return ND_PROFILED(dequantize(x, grid, out, err), err, "layers", "dequantize", .in = {x}, .out = out);
}

bd_status nd_centred(const nd_array *x, const nd_array *zero_point, nd_array *out, bd_error *err)
{
    BD_TRY(nd_converted(x, ND_F64, out, err));
    if (!zero_point)
        return BD_OK;
    ND_AUTO centre = {0};
    BD_TRY(nd_converted(zero_point, ND_F64, &centre, err));
    return nd_binary(ND_SUB, out, &centre, out, err);
}
