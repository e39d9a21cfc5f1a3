/* BlockwiseDense reads each layout of blockwise weights where it lies, and checks that its arrays fit. */
#include "core/nn/matmul/matmul.h"
#include "core/nn/weights/blockwise.h"
#include "model/graph/load_memory.h"
#include "model/ops/nn/layer.h"
#include "model/ops/quantized/blockwise.h"
#include "model/ops/quantized/quantized.h"

/* What bitsandbytes' codes stand for, by `quant_type`: 4-bit floats, and quantiles of the normal
 * distribution. */
static const float bnb4_levels[2][16] = {
    {0, 1 / 192.0F, 2 / 3.0F, 1, 1 / 3.0F, 0.5F, 1 / 6.0F, 0.25F, -0.0F, -1 / 192.0F, -2 / 3.0F, -1,
     -1 / 3.0F, -0.5F, -1 / 6.0F, -0.25F},
    {-1, -0.6961928F, -0.52507305F, -0.3949175F, -0.28444138F, -0.18477343F, -0.091050036F, 0, 0.0795803F,
     0.1609302F, 0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1},
};

/* Files give these arrays flat or not, so only the count is checked. One that is left out passes. */
static bd_status expect_count(const bd_node *node, size_t index, uint32_t dtypes, int64_t count,
                              bd_error *err)
{
    const bd_value *value = bd_node_input(node, index);
    BD_TRY(bd_expect_dtype(node, index, dtypes, err));
    if (value && value->narrow_bits)
        return bd_fail(err, BD_UNSUPPORTED, "'%s' must hold whole bytes", value->name);
    if (value && nd_count(&value->constant) != count)
        return bd_fail(err, BD_INVALID, "'%s' has shape %s, but the attributes call for %" PRId64 " elements",
                       value->name, nd_shape_text(&value->constant.shape).text, count);
    return BD_OK;
}

static bd_status read_sizes(const bd_node *node, nd_blockwise *w, bd_error *err)
{
    static const char *const names[] = {"K", "N", "block_size"};
    int64_t *sizes[] = {&w->depth, &w->columns, &w->block_size};
    for (size_t i = 0; i < BD_COUNT(names); i++) {
        *sizes[i] = bd_attr_int(node, names[i], 0);
        if (*sizes[i] < 1 || *sizes[i] > INT32_MAX / 4)
            return bd_fail(err, BD_INVALID, "attribute '%s' is %" PRId64 "; expected 1 to %d", names[i],
                           *sizes[i], INT32_MAX / 4);
    }
    return BD_OK;
}

/* A column after another, each padded to whole blocks. */
static bd_status describe_nbits(const bd_node *node, nd_blockwise *w, bd_error *err)
{
    BD_TRY(read_sizes(node, w, err));
    int64_t bits = bd_attr_int(node, "bits", 4), blocks = bd_ceil_div(w->depth, w->block_size);
    if (bits != 2 && bits != 4 && bits != 8)
        return bd_fail(err, BD_UNSUPPORTED, "attribute 'bits' is supported only as 2, 4 or 8");
    int64_t per_byte = 8 / bits, zero_bytes = bd_ceil_div(blocks, per_byte);
    if (w->block_size % per_byte)
        return bd_fail(err, BD_INVALID, "attribute 'block_size' does not make whole bytes");
    w->codes = bd_codes_of(node->inputs[BD_LAYER_WEIGHTS], (int)bits);
    w->code_steps[0] = w->scale_steps[0] = w->zero_steps[0] = 1;
    w->code_steps[1] = blocks * w->block_size;
    w->scale_steps[1] = w->zero_steps[1] = blocks;
    w->common_zero_point = (float)(1 << (bits - 1));
    BD_TRY(
        expect_count(node, BD_LAYER_WEIGHTS, ND_TYPE(ND_U8), w->code_steps[1] / per_byte * w->columns, err));
    BD_TRY(expect_count(node, BD_LAYER_SCALES, ND_TYPE(ND_F32), blocks * w->columns, err));

    const bd_value *zero_points = bd_node_input(node, BD_LAYER_ZERO_POINTS);
    if (zero_points && zero_points->dtype == ND_F32) {
        w->zero_points = zero_points->constant.data;
        return expect_count(node, BD_LAYER_ZERO_POINTS, ND_TYPE(ND_F32), blocks * w->columns, err);
    }
    w->zero_codes = bd_codes_of(zero_points, (int)bits);
    w->zero_steps[1] = zero_bytes * per_byte;
    return expect_count(node, BD_LAYER_ZERO_POINTS, ND_TYPE(ND_U8), zero_bytes * w->columns, err);
}

/* Its blocks run on from one column into the next, so they are cut to a size that divides a column. */
static bd_status describe_bnb4(const bd_node *node, nd_blockwise *w, bd_error *err)
{
    BD_TRY(read_sizes(node, w, err));
    int64_t kind = bd_attr_int(node, "quant_type", 0), count = w->depth * w->columns;
    if (kind != 0 && kind != 1)
        return bd_fail(err, BD_UNSUPPORTED, "attribute 'quant_type' is supported only as 0, FP4, or 1, NF4");
    w->levels = bnb4_levels[kind];
    w->scale_divisor = w->block_size;
    for (int64_t rest = w->depth % w->block_size, next; rest; w->block_size = rest, rest = next)
        next = w->block_size % rest;
    w->codes = (nd_codes){node->inputs[BD_LAYER_WEIGHTS]->constant.data, 4, 4, .is_high_first = true};
    w->code_steps[0] = 1;
    w->scale_steps[0] = w->block_size;
    w->code_steps[1] = w->scale_steps[1] = w->depth;
    BD_TRY(expect_count(node, BD_LAYER_WEIGHTS, ND_TYPE(ND_U8), bd_ceil_div(count, 2), err));
    return expect_count(node, BD_LAYER_SCALES, ND_TYPE(ND_F32), bd_ceil_div(count, w->scale_divisor), err);
}

/* The pass has checked the shapes. The scales are one, one for each column, or blocks along the depth. */
static void describe_dequantized(const bd_node *node, nd_blockwise *w)
{
    const bd_value *weights = node->inputs[BD_LAYER_WEIGHTS];
    const nd_array *scales = bd_node_constant(node, BD_LAYER_SCALES);
    int depth_axis = bd_attr_int(node, "transB", 0) != 0;
    w->depth = weights->constant.shape.dims[depth_axis];
    w->columns = weights->constant.shape.dims[!depth_axis];
    bool has_blocks = scales->shape.rank == 2 && nd_count(scales) > 1;
    w->block_size = has_blocks ? bd_attr_int(node, "block_size", 0) : w->depth;
    w->codes = bd_codes_of(weights, 8);
    w->zero_codes = bd_codes_of(bd_node_input(node, BD_LAYER_ZERO_POINTS), 8);
    w->common_zero_point = (float)nd_code_of_zero(&w->codes);
    w->code_steps[depth_axis] = weights->constant.shape.dims[1];
    w->code_steps[!depth_axis] = 1;
    w->scale_steps[1] = nd_count(scales) > 1;
    if (has_blocks) {
        w->scale_steps[depth_axis] = scales->shape.dims[1];
        w->scale_steps[!depth_axis] = 1;
    }
    w->zero_steps[0] = w->scale_steps[0];
    w->zero_steps[1] = w->scale_steps[1];
}

static bd_status describe(const bd_node *node, nd_blockwise *w, bd_error *err)
{
    *w = (nd_blockwise){.scales = bd_node_constant(node, BD_LAYER_SCALES)->data, .scale_divisor = 1};
    int64_t layout = bd_attr_int(node, "layout", 0);
    if (layout == BD_LAYOUT_DEQUANTIZE)
        describe_dequantized(node, w);
    else
        BD_TRY((layout == BD_LAYOUT_NBITS ? describe_nbits : describe_bnb4)(node, w, err));
    w->block_size = BD_MIN(w->block_size, w->depth);
    return BD_OK;
}

static bd_status pack_matrix(const bd_node *node, nd_packed **out, bd_error *err)
{
    nd_blockwise weights;
    BD_TRY(describe(node, &weights, err));
    BD_TRY(bd_load_reserve(nd_blockwise_packed_bytes(&weights), err));
    return nd_blockwise_pack(&weights, out, err);
}

static bd_status apply_weights(const bd_node *node, const bd_member_call *call, size_t count BD_UNUSED,
                               const bd_tail *tail, nd_context *ctx)
{
    nd_epilogue epilogue = bd_tail_epilogue(tail, call);
    return nd_matmul_packed(nd_buffer_data(bd_as_layer(node)->packed), call->in, &epilogue, call->out, ctx);
}

static bd_status prepare_blockwise(bd_node *node, bd_error *err)
{
    nd_blockwise weights;
    BD_TRY(describe(node, &weights, err));
    *(bd_layer *)node->state = (bd_layer){apply_weights, *ND_SHAPE(weights.depth, weights.columns), 1,
                                          bd_attr_int(node, "matrix", 0), .pack_matrix = pack_matrix};
    return BD_OK;
}

static const bd_operator operators[] = {
    {.name = "BlockwiseDense",
     BD_LAYER_FIELDS,
     .attributes = "layout:i! K:i N:i bits:i block_size:i quant_type:i transB:i matrix:i",
     .state_size = sizeof(bd_layer),
     .prepare = prepare_blockwise,
     .infer = bd_layer_infer_rows,
     .stacking = bd_stack_rows},
};
BD_OPERATOR_FAMILY(bd_blockwise_dense_family, operators);
