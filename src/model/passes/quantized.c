/* Brings quantised models onto the tuned kernels: dynamically quantised products become DynamicDense, and
 * the other quantised operators become float ones between DequantizeLinear and QuantizeLinear. */
#include "model/ops/quantized/quantized.h"

#include <string.h>

#include "model/passes/rewrite.h"

/* The Cast to float32 that is all that reads an integer result, or NULL. */
static bd_node *cast_to_float(const bd_node *node)
{
    bd_node *cast = bd_reader(bd_result(node), "Cast");
    return cast && bd_attr_int(cast, "to", 0) == 1 ? cast : NULL;
}

static bd_status fuse_dynamic_product(bd_graph *graph, bd_node *product, bd_error *err)
{
    bd_node *quantize = bd_producer(product->inputs[0], "DynamicQuantizeLinear");
    bd_node *cast = cast_to_float(product);
    bd_node *rescale = bd_reader(bd_result(cast), "Mul");
    bd_node *scales = bd_producer(bd_other_input(rescale, bd_result(cast)), "Mul");
    if (!quantize || product->inputs[0] != bd_result(quantize) ||
        bd_input(product, 2) != quantize->outputs[2])
        return BD_OK;
    bd_value *weights = product->inputs[1];
    bd_value *scale = bd_other_input(scales, quantize->outputs[1]);
    if (!scale || !bd_packs_with(weights, scale) || !bd_packs_with(weights, bd_input(product, 3)))
        return BD_OK;
    bd_node_spec spec = {.name = product->name,
                         BD_INPUTS(quantize->inputs[0], weights, NULL, scale, bd_input(product, 3))};
    bd_value *result;
    BD_TRY(bd_insert(graph, rescale, ".DynamicDense", &spec, &result, err));
    const bd_node *origins[] = {quantize, product, cast, scales, rescale};
    for (size_t i = 0; i < BD_COUNT(origins); i++)
        BD_TRY(bd_node_absorb(result->producer, origins[i], err));
    bd_replace(graph, rescale, result);
    return BD_OK;
}

static bd_status dequantize(bd_graph *graph, bd_node *at, bd_value *x, bd_value *scale, bd_value *zero_point,
                            int64_t axis, bd_value **out, bd_error *err)
{
    bd_node_spec spec = {BD_INPUTS(x, scale, zero_point), BD_ATTRIBUTES(BD_ATTR_INT("axis", axis))};
    /* Weights may yet stay integers. */
    bool is_weights = x && x->is_constant && x->rank >= 2 && (ND_TYPE(x->dtype) & BD_BYTE_TYPES);
    return (is_weights ? bd_insert : bd_insert_folded)(graph, at, "DequantizeLinear", &spec, out, err);
}

/* Sums that go straight to float need not be exact integers on the way. */
static bd_status float_conv(bd_graph *graph, bd_node *conv, bd_error *err)
{
    bd_node *cast = cast_to_float(conv);
    const bd_value *zero_points = bd_input(conv, 3);
    if (!cast || !conv->inputs[1]->is_constant || (zero_points && zero_points->rank != 0))
        return BD_OK;
    nd_array number = nd_borrow(&(float){1}, ND_F32, ND_SCALAR);
    bd_value *one;
    bd_value *operands[2];
    BD_TRY(bd_graph_add_constant(graph, conv->name, &number, &one, err));
    for (size_t i = 0; i < 2; i++)
        BD_TRY(dequantize(graph, conv, conv->inputs[i], one, bd_input(conv, 2 + i), 0, &operands[i], err));
    bd_value *sums;
    BD_TRY(bd_insert_for(graph, conv, "Conv",
                         &(bd_node_spec){BD_INPUTS(operands[0], operands[1]), BD_ATTRIBUTES_OF(conv)}, &sums,
                         err));
    bd_replace(graph, cast, sums);
    return BD_OK;
}

/* Each quantised operand is three inputs: itself, its scale and its zero point. */
static const struct expansion {
    const char *quantized, *real;
    size_t operands;
    size_t bias;     /* the input that holds it, or 0 */
    int64_t axes[2]; /* along which each operand may have many scales */
    size_t plain;    /* inputs before the operands, which are passed on */
} expansions[] = {
    {"QLinearConv", "Conv", 2, 8, {1, 0}},
    {"ms.QLinearConv", "Conv", 2, 8, {1, 0}},
    {"QLinearMatMul", "MatMul", 2, 0, {-2, -1}},
    {"ms.QGemm", "Gemm", 2, 6, {0, 1}},
    {"ms.QLinearAdd", "Add", 2},
    {"ms.QLinearMul", "Mul", 2},
    {"ms.QLinearSigmoid", "Sigmoid", 1},
    {"ms.QLinearLeakyRelu", "LeakyRelu", 1},
    {"ms.QLinearAveragePool", "AveragePool", 1},
    {"ms.QLinearGlobalAveragePool", "GlobalAveragePool", 1},
    {"ms.QLinearWhere", "Where", 2, .plain = 1},
};

static bd_status dequantize_input(bd_graph *graph, bd_node *node, size_t index, int64_t axis, bd_value **out,
                                  bd_error *err)
{
    return dequantize(graph, node, bd_input(node, index), bd_input(node, index + 1),
                      bd_input(node, index + 2), axis, out, err);
}

/* Of an operator with `channels_last`; 0 if it is not known. */
static int64_t image_rank(const bd_node *node)
{
    const nd_array *kernel = bd_attr_array(node, "kernel_shape");
    int rank = node->inputs[bd_is(node, "ms.QLinearConv") ? 3 : 0]->rank;
    return kernel      ? nd_count(kernel) + 2
           : rank >= 0 ? rank
                       : bd_permutation_of(node->inputs[0]->producer).rank;
}

/* The integers are transposed, so that the float operator stays between its roundings. */
static bd_status read_channels_first(bd_graph *graph, bd_node *node, bd_error *err)
{
    bd_value *image = node->inputs[0];
    BD_TRY(bd_move_channels(graph, node, false, image_rank(node), &image, err));
    const bd_node *earlier = bd_producer(node->inputs[0], "Transpose");
    bd_permutation first = bd_permutation_of(earlier), second = bd_permutation_of(image->producer);
    bd_permutation both = first.rank == second.rank ? bd_permutation_then(&first, &second) : second;
    bd_node_set_input(node, 0, bd_permutation_is_identity(&both) ? earlier->inputs[0] : image);
    return BD_OK;
}

static bd_status insert_real(bd_graph *graph, bd_node *node, const struct expansion *how, bd_value **result,
                             bd_error *err)
{
    bd_value *inputs[3] = {node->inputs[0]};
    bd_attribute attributes[10];
    bd_node_spec spec = {
        .inputs = inputs, .input_count = how->plain + how->operands, .attributes = attributes};
    for (size_t i = 0; i < how->operands; i++) {
        int64_t axis = i == 1 && bd_attr_int(node, "transB", 0) ? 0 : how->axes[i];
        BD_TRY(dequantize_input(graph, node, how->plain + 3 * i, axis, &inputs[how->plain + i], err));
    }
    if (how->bias && bd_input(node, how->bias)) {
        bd_value *scale;
        BD_TRY(bd_insert_folded(graph, node, "Mul",
                                &(bd_node_spec){BD_INPUTS(node->inputs[1], node->inputs[4])}, &scale, err));
        BD_TRY(dequantize(graph, node, node->inputs[how->bias], scale, NULL, -1, &inputs[spec.input_count++],
                          err));
    }
    for (size_t i = 0; i < node->attribute_count; i++)
        if (strcmp(node->attributes[i].name, "channels_last") != 0)
            attributes[spec.attribute_count++] = node->attributes[i];
    /* QGemm's alpha scales its bias too. */
    bd_attribute beta = BD_ATTR_FLOAT("beta", bd_attr_float(node, "alpha", 1));
    if (bd_is(node, "ms.QGemm"))
        attributes[spec.attribute_count++] = beta;
    return bd_insert_for(graph, node, how->real, &spec, result, err);
}

/* Its `opset` says which of Softmax's two meanings it has. */
static bd_status insert_softmax(bd_graph *graph, bd_node *node, bd_value **result, bd_error *err)
{
    bd_value *x;
    BD_TRY(dequantize_input(graph, node, 0, 0, &x, err));
    int opset = bd_attr_int(node, "opset", 0) < 13 ? 1 : 13;
    bd_node_spec spec = {bd_named_operator("Softmax", opset),
                         node->name,
                         opset,
                         BD_INPUTS(x),
                         .output_count = 1,
                         BD_ATTRIBUTES(BD_ATTR_INT("axis", bd_attr_int(node, "axis", -1)))};
    bd_node *softmax;
    BD_TRY(bd_graph_add_node(graph, node, &spec, &softmax, err));
    *result = bd_result(softmax);
    return bd_node_absorb(softmax, node, err);
}

/* A global pool with channels last, whose rank only a request tells: the mean of the axes between the ends.
 */
static bd_status insert_inner_mean(bd_graph *graph, bd_node *node, bd_value **result, bd_error *err)
{
    nd_array number = nd_borrow(&(int64_t){1}, ND_I64, ND_SCALAR);
    bd_value *x, *one, *axes;
    BD_TRY(dequantize_input(graph, node, 0, 0, &x, err));
    BD_TRY(bd_graph_add_constant(graph, node->name, &number, &one, err));
    BD_TRY(bd_insert(graph, node, "Shape", &(bd_node_spec){BD_INPUTS(x)}, &axes, err));
    BD_TRY(bd_insert(graph, node, "Size", &(bd_node_spec){BD_INPUTS(axes)}, &axes, err));
    BD_TRY(bd_insert(graph, node, "Sub", &(bd_node_spec){BD_INPUTS(axes, one)}, &axes, err));
    BD_TRY(bd_insert(graph, node, "Range", &(bd_node_spec){BD_INPUTS(one, axes, one)}, &axes, err));
    bd_node *mean;
    BD_TRY(bd_insert_twin(
        graph, node, &(bd_node_spec){bd_named_operator("ReduceMean", 18), BD_INPUTS(x, axes)}, &mean, err));
    *result = bd_result(mean);
    return BD_OK;
}

/* Its operands follow the output's scale and zero point. */
static bd_status insert_concat(bd_graph *graph, bd_node *node, bd_value **result, bd_error *err)
{
    size_t count = node->input_count / 3;
    BD_AUTO_FREE bd_value **inputs = calloc(count, sizeof(bd_value *));
    if (!inputs)
        return bd_no_memory(err);
    for (size_t i = 0; i < count; i++)
        BD_TRY(dequantize_input(graph, node, 2 + 3 * i, 0, &inputs[i], err));
    bd_node_spec spec = {.inputs = inputs, .input_count = count, BD_ATTRIBUTES_OF(node)};
    return bd_insert_for(graph, node, "Concat", &spec, result, err);
}

static bd_status quantize_result(bd_graph *graph, bd_node *node, bd_value *result, bd_error *err)
{
    size_t scale = (size_t)node->op->variant;
    if (bd_input(node, scale)) {
        int64_t onnx_type = bd_result(node)->dtype == ND_U8 ? 2 : 3;
        bd_node_spec spec = {BD_INPUTS(result, node->inputs[scale], bd_input(node, scale + 1)),
                             BD_ATTRIBUTES(BD_ATTR_INT("output_dtype", onnx_type), BD_ATTR_INT("axis", -2))};
        BD_TRY(bd_insert(graph, node, "QuantizeLinear", &spec, &result, err));
    }
    if (bd_attr_int(node, "channels_last", 0) && image_rank(node))
        BD_TRY(bd_move_channels(graph, node, true, image_rank(node), &result, err));
    bd_replace(graph, node, result);
    return BD_OK;
}

bd_status bd_expand_quantized(bd_graph *graph, bd_node *node, bd_error *err)
{
    if (bd_is(node, "MatMulInteger"))
        return fuse_dynamic_product(graph, node, err);
    if (bd_is(node, "ConvInteger"))
        return float_conv(graph, node, err);
    bd_value *real = NULL;
    bool has_channels_last = bd_attr_int(node, "channels_last", 0);
    if (has_channels_last && bd_is(node, "ms.QLinearGlobalAveragePool") && !image_rank(node)) {
        BD_TRY(insert_inner_mean(graph, node, &real, err));
        return quantize_result(graph, node, real, err);
    }
    if (has_channels_last)
        BD_TRY(read_channels_first(graph, node, err));
    if (bd_is(node, "ms.QLinearSoftmax"))
        BD_TRY(insert_softmax(graph, node, &real, err));
    if (bd_is(node, "ms.QLinearConcat"))
        BD_TRY(insert_concat(graph, node, &real, err));
    for (size_t i = 0; i < BD_COUNT(expansions); i++)
        if (bd_is(node, expansions[i].quantized))
            BD_TRY(insert_real(graph, node, &expansions[i], &real, err));
    return real ? quantize_result(graph, node, real, err) : BD_OK;
}
