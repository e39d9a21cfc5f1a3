/* What onnxruntime's optimiser and quantisers make of several operators. They have no arithmetic of their
 * own: passes/composites.c and passes/blockwise.c replace them, so they must never be folded. */
#include "model/ops/nn/window.h"
#include "model/ops/quantized/quantized.h"

static bd_status prepare_float(bd_node *node, bd_error *err BD_UNUSED)
{
    node->outputs[0]->dtype = ND_F32;
    return BD_OK;
}

static bd_status prepare_product(bd_node *node, bd_error *err)
{
    if (node->inputs[1]->rank == 2 && node->inputs[0]->rank >= 2)
        node->outputs[0]->rank = node->inputs[0]->rank;
    BD_TRY(bd_expect_dtype(node, 1, BD_BYTE_TYPES, err));
    return prepare_float(node, err);
}

static bd_status prepare_attention(bd_node *node, bd_error *err)
{
    if (bd_node_output(node, 1))
        node->outputs[1]->dtype = ND_F32;
    return prepare_float(node, err);
}

static bd_status prepare_embedding(bd_node *node, bd_error *err)
{
    static const size_t required[] = {2, 3, 5, 6};
    for (size_t i = 0; i < BD_COUNT(required); i++)
        if (!bd_node_input(node, required[i]))
            return bd_fail(err, BD_INVALID, "input %zu is left out, but it is not optional", required[i]);
    node->outputs[0]->rank = 3;
    return prepare_float(node, err);
}

static bd_status prepare_skip(bd_node *node, bd_error *err)
{
    for (size_t i = 1; i < BD_MIN(node->output_count, 3); i++)
        if (node->outputs[i])
            return bd_fail(err, BD_UNSUPPORTED, "the outputs 'mean' and 'inv_std_var' are not supported");
    return bd_prepare_alike(node, err);
}

/* Inputs 1 to 3 are the weights, their scales and their zero points. */
static bd_status prepare_blockwise(bd_node *node, bd_error *err)
{
    for (size_t i = 1; i <= 3; i++)
        if (bd_node_input(node, i) && !node->inputs[i]->is_constant)
            return bd_fail(err, BD_UNSUPPORTED, "input '%s' must be constant", node->inputs[i]->name);
    if (bd_node_input(node, 4))
        return bd_fail(err, BD_UNSUPPORTED, "input 'g_idx' is not supported; quantise without act-order");
    if (!bd_attr_int(node, "transB", 1))
        return bd_fail(err, BD_UNSUPPORTED, "attribute 'transB' is supported only as 1");
    if (bd_attr_int(node, "weight_prepacked", 0))
        return bd_fail(err, BD_UNSUPPORTED, "attribute 'weight_prepacked' is supported only as 0");
    return bd_expect_dtype(node, 5, ND_TYPE(ND_F32), err);
}

#define COMPOSITE(types, more_flags)                                                                         \
    .domain = BD_MICROSOFT_DOMAIN, .dtypes = (types), .flags = BD_OP_RANDOM | (more_flags)
#define SAME_RANK(types) COMPOSITE(types, BD_OP_KEEPS_RANK)

static const bd_operator operators[] = {
    {.name = "FusedConv",
     SAME_RANK(ND_FLOATS),
     .inputs = {2, 4},
     .attributes = BD_CONV_ATTRIBUTES " activation:s activation_params:F"},
    {.name = "FusedGemm",
     SAME_RANK(ND_FLOATS),
     .inputs = {2, 3},
     .attributes = "alpha:f beta:f transA:i transB:i activation:s activation_alpha:f activation_beta:f "
                   "activation_gamma:f"},
    {.name = "NhwcMaxPool",
     SAME_RANK(BD_BYTE_TYPES),
     .inputs = {1, 1},
     .attributes = BD_WINDOW_ATTRIBUTES " ceil_mode:i kernel_shape:I!"},
    {.name = "SkipSimplifiedLayerNormalization",
     SAME_RANK(ND_FLOATS),
     .inputs = {3, 4},
     .outputs = {1, 4},
     .attributes = "epsilon:f",
     .note = "no mean or deviation output",
     .prepare = prepare_skip},
    {.name = "DynamicQuantizeMatMul",
     COMPOSITE(ND_TYPE(ND_F32), 0),
     .inputs = {3, 5},
     .prepare = prepare_product},
    {.name = "MatMulIntegerToFloat",
     COMPOSITE(BD_BYTE_TYPES, 0),
     .inputs = {4, 7},
     .prepare = prepare_product},
    {.name = "QAttention",
     SAME_RANK(BD_BYTE_TYPES),
     .inputs = {5, 9},
     .outputs = {1, 2},
     .attributes =
         "mask_filter_value:f num_heads:i! scale:f unidirectional:i do_rotary:i past_present_share_buffer:i",
     .note = "no shared buffer for the past, and no rotary embedding",
     .prepare = prepare_attention},
    {.name = "QEmbedLayerNormalization",
     COMPOSITE(ND_TYPE(ND_I32), 0),
     .inputs = {1, 18},
     .outputs = {1, 2},
     .attributes = "epsilon:f mask_index_type:i",
     .prepare = prepare_embedding},
    {.name = "MatMulNBits",
     SAME_RANK(ND_TYPE(ND_F32)),
     .inputs = {3, 6},
     .attributes = "K:i! N:i! accuracy_level:i bits:i block_size:i! weight_prepacked:i",
     .note = "constant weights of 2, 4 or 8 bits, without g_idx; every accuracy_level computes in FP32",
     .prepare = prepare_blockwise},
    {.name = "MatMulBnb4",
     SAME_RANK(ND_TYPE(ND_F32)),
     .inputs = {3, 3},
     .attributes = "K:i! N:i! block_size:i! quant_type:i! training_mode:i transB:i",
     .note = "constant weights, and transB is 1",
     .prepare = prepare_blockwise},
};
BD_OPERATOR_FAMILY(bd_composite_family, operators);
