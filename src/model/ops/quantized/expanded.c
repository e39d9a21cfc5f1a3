/* Operators between quantised values. They have no arithmetic of their own: passes/quantized.c expands
 * each into DequantizeLinear, the float operator and QuantizeLinear, so they must never be folded. */
#include <string.h>

#include "model/ops/nn/window.h"
#include "model/ops/quantized/quantized.h"

enum {
    UNARY_SCALE = 3,
    BINARY_SCALE = 6,
};

/* Of the result; -1 if it is not known. */
static int rank_of(const bd_node *node)
{
    const char *name = node->op->name;
    if (strcmp(name, "QLinearConv") == 0)
        return node->inputs[3]->rank;
    if (strcmp(name, "QLinearConcat") == 0)
        return node->inputs[2]->rank;
    int left = node->inputs[0]->rank;
    if (node->op->variant == UNARY_SCALE)
        return left;
    int right = node->op->variant == BINARY_SCALE && bd_node_input(node, 3) ? node->inputs[3]->rank : -1;
    int least = strcmp(name, "QLinearMatMul") == 0 ? 2 : 0;
    return left >= least && right >= least ? BD_MAX(left, right) : -1;
}

/* An entry's `variant` is the input that holds its output's scale. The zero point follows it. */
static bd_status prepare_expanded(bd_node *node, bd_error *err)
{
    node->outputs[0]->rank = rank_of(node);
    size_t scale = (size_t)node->op->variant;
    if (!bd_node_input(node, scale))
        node->outputs[0]->dtype = ND_F32;
    else if (bd_node_input(node, scale + 1))
        node->outputs[0]->dtype = node->inputs[scale + 1]->dtype;
    return bd_expect_dtype(node, scale + 1, BD_BYTE_TYPES, err);
}

#define EXPANDED .flags = BD_OP_RANDOM, .prepare = prepare_expanded
#define STANDARD EXPANDED, .dtypes = BD_BYTE_TYPES, .since_opset = 10
#define MICROSOFT_OF(types) EXPANDED, .dtypes = (types), .domain = BD_MICROSOFT_DOMAIN
#define MICROSOFT MICROSOFT_OF(BD_BYTE_TYPES)
#define UNARY MICROSOFT, .inputs = {2, 5}, .variant = UNARY_SCALE
#define BINARY MICROSOFT, .inputs = {2, 8}, .variant = BINARY_SCALE

static const bd_operator operators[] = {
    {.name = "QLinearConv", STANDARD, .inputs = {8, 9}, .attributes = BD_CONV_ATTRIBUTES, .variant = 6},
    {.name = "QLinearConv",
     MICROSOFT,
     .inputs = {8, 9},
     .attributes = BD_CONV_ATTRIBUTES " channels_last:i",
     .variant = 6},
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
