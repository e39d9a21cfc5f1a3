/* Operators that make a tensor out of shapes and a few numbers. */
#include <math.h>

#include "core/ops/index.h"
#include "core/ops/reduce.h"
#include "model/graph/types.h"
#include "model/ops/tensor/tensor.h"

static bd_status shape_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err BD_UNUSED)
{
    out[0].shape = *ND_SHAPE(bd_shape_range(node, in[0].shape.rank, &(int64_t){0}));
    return BD_OK;
}

static bd_status shape_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx BD_UNUSED)
{
    int64_t start;
    bd_shape_range(node, in[0].shape.rank, &start);
    for (int64_t i = 0; i < out[0].shape.dims[0]; i++)
        ((int64_t *)out[0].data)[i] = in[0].shape.dims[start + i];
    return BD_OK;
}

static bd_status size_infer(const bd_node *node BD_UNUSED, const nd_array *in BD_UNUSED, nd_array *out,
                            bd_error *err BD_UNUSED)
{
    out[0].shape = *ND_SCALAR;
    return BD_OK;
}

static bd_status size_run(const bd_node *node BD_UNUSED, const nd_array *in, nd_array *out,
                          nd_context *ctx BD_UNUSED)
{
    *(int64_t *)out[0].data = nd_count(&in[0]);
    return BD_OK;
}

static bd_status constant_prepare(bd_node *node, bd_error *err)
{
    const nd_array *value = bd_attr_array(node, "value");
    node->outputs[0]->dtype = value ? bd_computed_dtype(value->dtype) : ND_F32;
    if (node->outputs[0]->dtype == ND_STRING)
        return bd_fail(err, BD_UNSUPPORTED, "a value of type BYTES is not supported");
    return bd_expect_single(value, "value", err);
}

static bd_status constant_infer(const bd_node *node BD_UNUSED, const nd_array *in, nd_array *out,
                                bd_error *err)
{
    return read_shape(&in[0], &out[0].shape, err);
}

static bd_status constant_run(const bd_node *node, const nd_array *in BD_UNUSED, nd_array *out,
                              nd_context *ctx)
{
    const nd_array *value = bd_attr_array(node, "value");
    if (!value)
        return nd_fill(&out[0], 0, ctx);
    nd_array element = element_of(value, 0);
    return nd_cast(&element, &out[0], ctx);
}

static bd_status range_prepare(bd_node *node, bd_error *err)
{
    set_known_rank(node, 1);
    return bd_prepare_alike(node, err);
}

/* Exact, since a double cannot hold every 64-bit integer. */
static int64_t whole_range_length(int64_t start, int64_t limit, int64_t delta)
{
    __int128 span = delta > 0 ? (__int128)limit - start : (__int128)start - limit;
    __int128 step = delta > 0 ? delta : -(__int128)delta;
    __int128 length = span > 0 ? (span + step - 1) / step : 0;
    return (int64_t)BD_MIN(length, INT64_MAX);
}

static bd_status range_infer(const bd_node *node BD_UNUSED, const nd_array *in, nd_array *out, bd_error *err)
{
    static const char *const names[] = {"start", "limit", "delta"};
    double real[3];
    int64_t whole[3];
    for (int i = 0; i < 3; i++) {
        BD_TRY(read_number(&in[i], names[i], ND_F64, &real[i], err));
        BD_TRY(read_number(&in[i], names[i], ND_I64, &whole[i], err));
    }
    double span = in[0].dtype == ND_F32 ? (float)(real[1] - real[0]) : real[1] - real[0];
    double length = ceil(span / real[2]);
    if (real[2] == 0 || !(length < 0x1p62))
        return bd_fail(err, BD_INVALID, "cannot count from %g to %g in steps of %g", real[0], real[1],
                       real[2]);
    bool is_whole = ND_TYPE(in[0].dtype) & ND_INTEGERS;
    out[0].shape =
        *ND_SHAPE(is_whole ? whole_range_length(whole[0], whole[1], whole[2]) : (int64_t)fmax(length, 0));
    return BD_OK;
}

/* start + i delta, where i is a running sum of ones. */
static bd_status range_run(const bd_node *node BD_UNUSED, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_array start = element_of(&in[0], 0);
    nd_array delta = element_of(&in[2], 0);
    BD_TRY(nd_fill(&out[0], 1, ctx));
    BD_TRY(nd_cumsum(&out[0], 0, true, false, &out[0], ctx));
    BD_TRY(nd_binary(ND_MUL, &out[0], &delta, &out[0], ctx));
    return nd_binary(ND_ADD, &out[0], &start, &out[0], ctx);
}

static bd_status eye_prepare(bd_node *node, bd_error *err)
{
    nd_dtype dtype;
    BD_TRY(bd_onnx_dtype(bd_attr_int(node, "dtype", bd_onnx_type(node->inputs[0]->dtype)), &dtype, err));
    node->outputs[0]->dtype = bd_computed_dtype(dtype);
    return dtype == ND_STRING ? bd_fail(err, BD_UNSUPPORTED, "a dtype of BYTES is not supported") : BD_OK;
}

static bd_status eye_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(bd_expect_rank(&in[0], "the input", 2, 2, err));
    return bd_infer_same(node, in, out, err);
}

static bd_status eye_run(const bd_node *node, const nd_array *in BD_UNUSED, nd_array *out, nd_context *ctx)
{
    int64_t height = out[0].shape.dims[0];
    int64_t width = out[0].shape.dims[1];
    int64_t shift = bd_attr_int(node, "k", 0);
    BD_TRY(nd_fill(&out[0], 0, ctx));
    if (shift <= -height || shift >= width)
        return BD_OK;
    int64_t row = BD_MAX(-shift, 0);
    int64_t column = BD_MAX(shift, 0);
    nd_array flat = nd_borrow_as(&out[0], ND_SHAPE(height * width));
    nd_array diagonal =
        nd_borrow_range(&flat, 0, row * width + column, BD_MIN(height - row, width - column), width + 1);
    return nd_fill(&diagonal, 1, ctx);
}

static bd_status one_hot_prepare(bd_node *node, bd_error *err)
{
    keep_axis(node, -1);
    node->outputs[0]->dtype = node->inputs[2]->dtype;
    return bd_expect_dtype(node, 1, ND_NUMBERS, err);
}

static bd_status one_hot_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    int axis;
    int64_t depth;
    BD_TRY(bd_set_rank(&out[0].shape, in[0].shape.rank + 1, err));
    BD_TRY(check_axis(node, &out[0], &axis, err));
    BD_TRY(bd_expect_shape(&in[2], "values", ND_SHAPE(2), err));
    BD_TRY(read_number(&in[1], "depth", ND_I64, &depth, err));
    if (depth < 0)
        return bd_fail(err, BD_INVALID, "depth is %" PRId64 "; expected 0 or more", depth);
    for (int i = 0; i < out[0].shape.rank; i++)
        out[0].shape.dims[i] = i == axis ? depth : in[0].shape.dims[i - (i > axis)];
    return BD_OK;
}

static void one_hot_stacking(const bd_node *node, const nd_array *in BD_UNUSED, const nd_array *out,
                             bd_stacking *stacking)
{
    stacking->leading = axis_in(node, &out[0]);
}

static bd_status one_hot_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    ND_AUTO indices = {0};
    BD_TRY(nd_converted(&in[0], ND_I64, &indices, ctx));
    return nd_one_hot(&indices, axis_in(node, &out[0]), &in[2], &out[0], ctx);
}

#define RANGE                                                                                                \
    .name = "Range", .inputs = {3, 3}, .dtypes = ND_FLOATS | ND_SIGNED, .shape_inputs = BD_ALL_INPUTS,       \
    .prepare = range_prepare, .infer = range_infer, .run = range_run

static const bd_operator operators[] = {
    {.name = "Shape",
     .inputs = {1, 1},
     .dtypes = ND_ANY_TYPE,
     .attributes = "start:i end:i",
     .flags = BD_OP_READS_SHAPE,
     .variant = 1,
     .prepare = integers_prepare,
     .infer = shape_infer,
     .run = shape_run},
    {.name = "Size",
     .inputs = {1, 1},
     .dtypes = ND_ANY_TYPE,
     .flags = BD_OP_READS_SHAPE,
     .prepare = integers_prepare,
     .infer = size_infer,
     .run = size_run},
    {.name = "ConstantOfShape",
     .since_opset = 9,
     .inputs = {1, 1},
     .dtypes = BD_INDEX_TYPES,
     .attributes = "value:t",
     .shape_inputs = BD_INPUT(0),
     .prepare = constant_prepare,
     .infer = constant_infer,
     .run = constant_run},
    {RANGE, .since_opset = 11, .attributes = "stash_type:i"},
    {RANGE, .domain = BD_MICROSOFT_DOMAIN, .note = "delta must be given"},
    {.name = "EyeLike",
     .since_opset = 9,
     .inputs = {1, 1},
     .dtypes = ND_NUMBERS | ND_TYPE(ND_BOOL),
     .attributes = "dtype:i k:i",
     .flags = BD_OP_READS_SHAPE | BD_OP_KEEPS_RANK,
     .prepare = eye_prepare,
     .infer = eye_infer,
     .run = eye_run},
    {.name = "OneHot",
     .since_opset = 9,
     .inputs = {3, 3},
     .dtypes = ND_NUMBERS,
     .attributes = "axis:i",
     .shape_inputs = BD_INPUT(1),
     .state_size = sizeof(int64_t),
     .prepare = one_hot_prepare,
     .infer = one_hot_infer,
     .stacking = one_hot_stacking,
     .run = one_hot_run},
};

BD_OPERATOR_FAMILY(bd_generate_family, operators);
