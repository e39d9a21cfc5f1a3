/* Takes onnxruntime's fused operators apart into the standard ones, which the later passes fuse in their own
 * way. */
#include <assert.h>
#include <string.h>

#include "model/ops/quantized/quantized.h"
#include "model/passes/rewrite.h"

#define ACTIVATION "activation"

enum {
    MAX_ATTRIBUTES = 12,
    ONNX_FLOAT = 1,
};

/* Steps *x over `op` of it and `operand`, unless that is NULL. */
static bd_status apply(bd_graph *graph, bd_node *at, const char *op, bd_value *operand, bd_value **x,
                       bd_error *err)
{
    return operand ? bd_insert(graph, at, op, &(bd_node_spec){BD_INPUTS(*x, operand)}, x, err) : BD_OK;
}

static bd_status insert_clip(bd_graph *graph, bd_node *node, float *bounds, bd_value **x, bd_error *err)
{
    bd_value *inputs[] = {*x, NULL, NULL};
    for (size_t i = 0; i < 2; i++) {
        nd_array bound = nd_borrow(&bounds[i], ND_F32, ND_SCALAR);
        BD_TRY(bd_graph_add_constant(graph, node->name, &bound, &inputs[1 + i], err));
    }
    return bd_insert(graph, node, "Clip", &(bd_node_spec){.inputs = inputs, .input_count = 3}, x, err);
}

/* FusedConv lists the activation's parameters, and FusedGemm names each after a prefix. */
static bd_status insert_activation(bd_graph *graph, bd_node *node, bd_value **x, bd_error *err)
{
    static const char *const known[] = {
        "Relu", "Tanh",     "Sigmoid",  "LeakyRelu",       "HardSigmoid", "HardSwish",         "Elu",
        "Selu", "Softplus", "Softsign", "ThresholdedRelu", "ScaledTanh",  "ParametricSoftplus"};
    const char *name = bd_attr_string(node, ACTIVATION, "");
    const nd_array *list = bd_attr_array(node, ACTIVATION "_params");
    int64_t listed = list ? nd_count(list) : 0;
    if (!*name)
        return BD_OK;
    if (strcmp(name, "Clip") == 0 && listed == 2)
        return insert_clip(graph, node, list->data, x, err);

    bd_attribute attributes[MAX_ATTRIBUTES];
    bd_node_spec spec = {BD_INPUTS(*x), .attributes = attributes};
    for (int64_t i = 0; i < BD_MIN(listed, 2); i++)
        attributes[spec.attribute_count++] =
            BD_ATTR(i ? "beta" : "alpha", (float *)list->data + i, ND_F32, ND_SCALAR);
    for (size_t i = 0; !list && i < node->attribute_count; i++) {
        const bd_attribute *own = &node->attributes[i];
        if (strncmp(own->name, ACTIVATION "_", sizeof ACTIVATION) == 0)
            attributes[spec.attribute_count++] = (bd_attribute){own->name + sizeof ACTIVATION, own->value};
    }
    for (size_t i = 0; i < BD_COUNT(known); i++) {
        if (strcmp(name, known[i]) != 0)
            continue;
        spec.op = bd_named_operator(name, INT32_MAX);
        spec.name = node->name;
        spec.output_count = 1;
        bd_node *activation;
        if (bd_graph_add_node(graph, node, &spec, &activation, err) != BD_OK)
            return bd_error_prefix(err, "node \"%s\" (%s)", node->name, node->op->name);
        *x = bd_result(activation);
        return BD_OK;
    }
    return bd_fail(err, BD_UNSUPPORTED, "node \"%s\" (%s): activation '%s' is not supported", node->name,
                   node->op->name, name);
}

static bd_status expand_activated(bd_graph *graph, bd_node *node, bd_value **result, bd_error *err)
{
    bd_attribute attributes[MAX_ATTRIBUTES];
    bd_node_spec spec = {
        .inputs = node->inputs, .input_count = BD_MIN(node->input_count, 3), .attributes = attributes};
    for (size_t i = 0; i < node->attribute_count; i++)
        if (strncmp(node->attributes[i].name, ACTIVATION, strlen(ACTIVATION)) != 0)
            attributes[spec.attribute_count++] = node->attributes[i];
    BD_TRY(bd_insert(graph, node, bd_is(node, "ms.FusedConv") ? "Conv" : "Gemm", &spec, result, err));
    BD_TRY(apply(graph, node, "Add", bd_input(node, 3), result, err));
    return insert_activation(graph, node, result, err);
}

static bd_status expand_pool(bd_graph *graph, bd_node *node, bd_value **result, bd_error *err)
{
    int64_t rank = nd_count(bd_attr_array(node, "kernel_shape")) + 2;
    *result = node->inputs[0];
    BD_TRY(bd_move_channels(graph, node, false, rank, result, err));
    BD_TRY(bd_insert(graph, node, "MaxPool", &(bd_node_spec){BD_INPUTS(*result), BD_ATTRIBUTES_OF(node)},
                     result, err));
    return bd_move_channels(graph, node, true, rank, result, err);
}

/* The bias goes first, where the layer before can take it. */
static bd_status expand_skip(bd_graph *graph, bd_node *node, bd_value **result, bd_error *err)
{
    bd_value *sum = node->inputs[0];
    BD_TRY(apply(graph, node, "Add", bd_input(node, 3), &sum, err));
    BD_TRY(apply(graph, node, "Add", node->inputs[1], &sum, err));
    if (bd_node_output(node, 3))
        bd_graph_replace_uses(graph, node->outputs[3], sum);
    bd_node_spec spec = {BD_INPUTS(sum, node->inputs[2]),
                         BD_ATTRIBUTES(BD_ATTR_FLOAT("epsilon", bd_attr_float(node, "epsilon", 1e-12F)))};
    return bd_insert(graph, node, "SimplifiedLayerNormalization", &spec, result, err);
}

typedef struct quantized {
    bd_value *integers, *scale, *zero_point;
} quantized;

static bd_status dequantize(bd_graph *graph, bd_node *at, quantized x, bd_value **out, bd_error *err)
{
    bd_node_spec spec = {BD_INPUTS(x.integers, x.scale, x.zero_point),
                         BD_ATTRIBUTES(BD_ATTR_INT("axis", -1))};
    return bd_insert(graph, at, "DequantizeLinear", &spec, out, err);
}

/* Writes it as a static or a dynamic quantiser would have, so that it becomes the same layer. */
static bd_status insert_product(bd_graph *graph, bd_node *at, quantized a, quantized b, bd_value *bias,
                                bd_value **result, bd_error *err)
{
    assert(a.scale && b.scale); /* every such operator requires them */
    if (a.scale->is_constant && nd_count(&a.scale->constant) == 1 && b.scale->rank >= 0 &&
        b.scale->rank <= 1) {
        bd_value *left, *right;
        BD_TRY(dequantize(graph, at, a, &left, err));
        BD_TRY(dequantize(graph, at, b, &right, err));
        BD_TRY(bd_insert(graph, at, "MatMul", &(bd_node_spec){BD_INPUTS(left, right)}, result, err));
    } else {
        bd_node_spec product = {BD_INPUTS(a.integers, b.integers, a.zero_point, b.zero_point)};
        BD_TRY(bd_insert(graph, at, "MatMulInteger", &product, result, err));
        bd_node_spec cast = {BD_INPUTS(*result), BD_ATTRIBUTES(BD_ATTR_INT("to", ONNX_FLOAT))};
        BD_TRY(bd_insert(graph, at, "Cast", &cast, result, err));
        BD_TRY(apply(graph, at, "Mul", b.scale, &a.scale, err));
        BD_TRY(apply(graph, at, "Mul", a.scale, result, err));
    }
    return apply(graph, at, "Add", bias, result, err);
}

static quantized operand_at(const bd_node *node, size_t integers, size_t scale, size_t zero_point)
{
    return (quantized){bd_input(node, integers), bd_input(node, scale), bd_input(node, zero_point)};
}

static bd_status expand_dynamic_product(bd_graph *graph, bd_node *node, bd_value **result, bd_error *err)
{
    bd_node_spec spec = {bd_named_operator("DynamicQuantizeLinear", INT32_MAX), node->name,
                         BD_INPUTS(node->inputs[0]), .output_count = 3};
    bd_node *quantize;
    BD_TRY(bd_graph_add_node(graph, node, &spec, &quantize, err));
    quantized a = {quantize->outputs[0], quantize->outputs[1], quantize->outputs[2]};
    return insert_product(graph, node, a, operand_at(node, 1, 2, 3), bd_input(node, 4), result, err);
}

static bd_status expand_integer_product(bd_graph *graph, bd_node *node, bd_value **result, bd_error *err)
{
    return insert_product(graph, node, operand_at(node, 0, 2, 4), operand_at(node, 1, 3, 5),
                          bd_input(node, 6), result, err);
}

static bd_status expand_attention(bd_graph *graph, bd_node *node, bd_value **result, bd_error *err)
{
    BD_TRY(insert_product(graph, node, operand_at(node, 0, 3, 6), operand_at(node, 1, 4, 7), node->inputs[2],
                          result, err));
    bd_node_spec spec = {BD_INPUTS(*result, NULL, NULL, bd_input(node, 5), bd_input(node, 8)),
                         BD_ATTRIBUTES_OF(node)};
    return bd_insert_successor(graph, node, ".ProjectedAttention", &spec, result, err);
}

/* The table of words is the large one, so it stays bytes. Inputs 2 to 6 have their scales from 8 on and their
 * zero points from 13 on. */
static bd_status expand_embedding(bd_graph *graph, bd_node *node, bd_value **result, bd_error *err)
{
    bd_value *inputs[] = {node->inputs[0], node->inputs[1], NULL, NULL, NULL, NULL, NULL, bd_input(node, 7)};
    for (size_t i = 2; i <= 6; i++) {
        quantized table = operand_at(node, i, i + 6, i + 11);
        if (i == 2)
            BD_TRY(apply(graph, node, "Gather", node->inputs[0], &table.integers, err));
        bd_node_spec spec = {BD_INPUTS(table.integers, table.scale, table.zero_point)};
        if (table.integers)
            BD_TRY(bd_insert_folded(graph, node, "DequantizeLinear", &spec, &inputs[i], err));
    }
    bd_node_spec spec = {.inputs = inputs, .input_count = BD_COUNT(inputs), BD_ATTRIBUTES_OF(node)};
    return bd_insert_successor(graph, node, ".LookedUpLayerNormalization", &spec, result, err);
}

bd_status bd_expand_composite(bd_graph *graph, bd_node *node, bd_error *err)
{
    static const struct {
        const char *op;
        bd_status (*expand)(bd_graph *graph, bd_node *node, bd_value **result, bd_error *err);
    } composites[] = {
        {"ms.FusedConv", expand_activated},
        {"ms.FusedGemm", expand_activated},
        {"ms.NhwcMaxPool", expand_pool},
        {"ms.SkipSimplifiedLayerNormalization", expand_skip},
        {"ms.DynamicQuantizeMatMul", expand_dynamic_product},
        {"ms.MatMulIntegerToFloat", expand_integer_product},
        {"ms.QAttention", expand_attention},
        {"ms.QEmbedLayerNormalization", expand_embedding},
    };
    for (size_t i = 0; i < BD_COUNT(composites); i++) {
        if (!bd_is(node, composites[i].op))
            continue;
        bd_value *result;
        BD_TRY(composites[i].expand(graph, node, &result, err));
        bd_replace(graph, node, result);
        break;
    }
    return BD_OK;
}
