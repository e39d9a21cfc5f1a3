/* Operators between quantised values. They have no arithmetic of their own: passes/quantized.c expands
 * each into DequantizeLinear, the float operator and QuantizeLinear, so they must never be folded. */
#include "model/ops/nn/window.h"
#include "model/ops/quantized/quantized.h"

/* An entry's `variant` is the input that holds its output's scale. The zero point follows it. */
static bd_status prepare_expanded(bd_node *node, bd_error *err)
{
    size_t scale = (size_t)node->op->variant;
    if (!bd_node_input(node, scale))
        node->outputs[0]->dtype = ND_F32;
    else if (bd_node_input(node, scale + 1))
        node->outputs[0]->dtype = node->inputs[scale + 1]->dtype;
    if (bd_attr_int(node, "channels_last", 0))
        return bd_fail(err, BD_UNSUPPORTED, "attribute 'channels_last' is supported only as 0");
    return bd_expect_dtype(node, scale + 1, BD_BYTE_TYPES, err);
}

#define EXPANDED .flags = BD_OP_RANDOM, .prepare = prepare_expanded
#define STANDARD EXPANDED, .dtypes = BD_BYTE_TYPES, .since_opset = 10
#define MICROSOFT_OF(types) EXPANDED, .dtypes = (types), .domain = BD_MICROSOFT_DOMAIN
#define MICROSOFT MICROSOFT_OF(BD_BYTE_TYPES)
#define UNARY MICROSOFT, .inputs = {2, 5}, .variant = 3
#define BINARY MICROSOFT, .inputs = {2, 8}, .variant = 6

static const bd_operator operators[] = {
    {.name = "QLinearConv", STANDARD, .inputs = {8, 9}, .attributes = BD_CONV_ATTRIBUTES, .variant = 6},
    {.name = "QLinearMatMul", STANDARD, .inputs = {8, 8}, .variant = 6},
    {.name = "QGemm", MICROSOFT, .inputs = {6, 9}, .attributes = "alpha:f transA:i transB:i", .variant = 7},
    {.name = "QLinearAdd", BINARY},
    {.name = "QLinearMul", BINARY},
    {.name = "QLinearSigmoid", UNARY},
    {.name = "QLinearLeakyRelu", UNARY, .attributes = "alpha:f"},
    {.name = "QLinearSoftmax", UNARY, .attributes = "axis:i opset:i!"},
    {.name = "QLinearConcat",
     MICROSOFT_OF(ND_TYPE(ND_F32)),
     .inputs = {5, BD_VARIADIC},
     .attributes = "axis:i!"},
    {.name = "QLinearWhere", MICROSOFT_OF(ND_TYPE(ND_BOOL)), .inputs = {9, 9}, .variant = 7},
    {.name = "QLinearGlobalAveragePool", UNARY, .attributes = "channels_last:i"},
    {.name = "QLinearAveragePool",
     UNARY,
     .attributes = BD_WINDOW_ATTRIBUTES " ceil_mode:i channels_last:i count_include_pad:i kernel_shape:I!"},
};
BD_OPERATOR_FAMILY(bd_expanded_family, operators);
