/* Turns a product or a convolution of two dequantised operands, the second constant, into a layer that
 * multiplies the integers. It reads the dequantised input, from which it gets the same integers back. */
#include "core/nn/conv/conv.h"
#include "core/nn/quantize/quantize.h"
#include "model/ops/nn/window.h"
#include "model/passes/bytes.h"

typedef struct integer_layer {
    bd_value *inputs[BD_DEPTHWISE_LIMITS + 1];
    nd_quantization grid;
    const nd_shape *weights;
    int64_t channels;
} integer_layer;

/* Whether the weights have one scale and zero point, or one for each index of `channel_axis`. */
static bool is_by_channel(const bd_node *dequantize, int channel_axis)
{
    const bd_value *weights = dequantize->inputs[0];
    const nd_shape *scales = &dequantize->inputs[1]->constant.shape;
    const nd_array *zero_points = bd_node_constant(dequantize, 2);
    if (nd_shape_count(scales) == 1)
        return !zero_points || nd_count(zero_points) == 1;
    int64_t axis = bd_attr_int(dequantize, "axis", 1);
    return (axis == channel_axis || axis == channel_axis - weights->rank) &&
           !bd_attr_int(dequantize, "block_size", 0) &&
           nd_shape_equal(scales, ND_SHAPE(weights->constant.shape.dims[channel_axis])) &&
           (!zero_points || nd_shape_equal(&zero_points->shape, scales));
}

static bool find_operands(const bd_node *node, int channel_axis, integer_layer *layer)
{
    const bd_node *weights = node->inputs[1]->producer;
    layer->grid = bd_fixed_grid(bd_producer(node->inputs[0], "DequantizeLinear"));
    if (!nd_rounds(layer->grid) || !bd_dequantizes_weights(weights) || !is_by_channel(weights, channel_axis))
        return false;
    layer->inputs[BD_LAYER_INPUT] = node->inputs[0];
    layer->inputs[BD_LAYER_WEIGHTS] = weights->inputs[0];
    layer->inputs[BD_LAYER_SCALES] = weights->inputs[1];
    layer->inputs[BD_LAYER_ZERO_POINTS] = bd_input(weights, 2);
    layer->weights = &weights->inputs[0]->constant.shape;
    layer->channels = layer->weights->dims[channel_axis];
    return true;
}

static bd_status insert_layer(bd_graph *graph, bd_node *node, const char *op, integer_layer *layer,
                              bd_node_spec spec, bd_value **result, bd_error *err)
{
    BD_TRY(bd_add_grid(graph, node->name, layer->grid, &layer->inputs[BD_LAYER_INPUT_GRID], err));
    spec.inputs = layer->inputs;
    spec.input_count = layer->inputs[BD_DEPTHWISE_LIMITS] ? BD_COUNT(layer->inputs) : BD_LAYER_INPUT_COUNT;
    return bd_insert(graph, node, op, &spec, result, err);
}

static bd_status convert_product(bd_graph *graph, bd_node *node, bd_error *err)
{
    bool is_transposed = bd_attr_int(node, "transB", 0);
    float alpha = bd_attr_float(node, "alpha", 1);
    float beta = bd_attr_float(node, "beta", 1);
    const bd_value *bias = beta != 0 ? bd_input(node, 2) : NULL;
    integer_layer layer = {0};
    if (bd_attr_int(node, "transA", 0) || !find_operands(node, is_transposed ? 0 : 1, &layer) ||
        layer.weights->rank != 2 ||
        !nd_matmul_int8_pays(layer.weights->dims[is_transposed], layer.channels) ||
        (bias && (!bd_is_per_channel(bias, layer.channels) || bias->rank > 2)))
        return BD_OK;
    bd_value **scales = &layer.inputs[BD_LAYER_SCALES];
    if (alpha != 1)
        BD_TRY(bd_add_vector(graph, *scales, layer.channels, alpha, scales, err));
    if (bias)
        BD_TRY(bd_add_vector(graph, bias, layer.channels, beta, &layer.inputs[BD_LAYER_BIAS], err));
    bd_node_spec spec = {
        BD_ATTRIBUTES(BD_ATTR_INT("transB", is_transposed),
                      BD_ATTR_INT("matrix", bd_is(node, "Gemm") && bd_gemm_takes_matrix(node)))};
    bd_value *result;
    BD_TRY(insert_layer(graph, node, ".QuantizedDense", &layer, spec, &result, err));
    bd_replace(graph, node, result);
    return BD_OK;
}

/* A node that makes no sense is left for the float layer to refuse. */
static bool read_window(const bd_node *node, const nd_shape *weights, nd_window *flat, int64_t *groups)
{
    bd_window window;
    bd_error ignored;
    if (weights->rank > 4 || bd_window_read(node, weights, &window, &ignored) != BD_OK ||
        bd_conv_groups(node, weights, groups, &ignored) != BD_OK)
        return false;
    bd_window_as_2d(&window.sliding, flat, &(nd_pads){0});
    return true;
}

static bool is_symmetric(const integer_layer *layer)
{
    const bd_value *given = layer->inputs[BD_LAYER_ZERO_POINTS];
    int32_t middle = layer->inputs[BD_LAYER_WEIGHTS]->dtype == ND_U8 ? -INT8_MIN : 0;
    for (int64_t i = 0; i < (given ? nd_count(&given->constant) : 1); i++)
        if (nd_zero_point_at(given ? &given->constant : NULL, i) != middle)
            return false;
    return true;
}

/* Steps *image over a depthwise convolution from bytes to bytes. */
static bd_status insert_depthwise(bd_graph *graph, bd_node *node, integer_layer *layer, nd_activation tail,
                                  bd_value **image, bd_error *err)
{
    nd_array limits = nd_borrow((float[]){tail.alpha, tail.beta}, ND_F32, ND_SHAPE(2));
    BD_TRY(bd_graph_add_constant(graph, node->name, &limits, &layer->inputs[BD_DEPTHWISE_LIMITS], err));
    BD_TRY(bd_add_grid(graph, node->name, tail.after, &layer->inputs[BD_LAYER_OUTPUT_GRID], err));
    BD_TRY(bd_to_bytes(graph, node, layer->grid, &layer->inputs[BD_LAYER_INPUT], err));
    BD_TRY(insert_layer(graph, node, ".ByteDepthwise", layer, (bd_node_spec){BD_ATTRIBUTES_OF(node)}, image,
                        err));
    return bd_from_bytes(graph, node, tail.after, image, err);
}

/* The transposes around it are left for channels_last.c to cancel. */
static bd_status convert_conv(bd_graph *graph, bd_node *node, bd_error *err)
{
    bd_value *bias = bd_input(node, 2);
    integer_layer layer = {.inputs[BD_LAYER_BIAS] = bias};
    nd_window window;
    int64_t groups;
    if (!find_operands(node, 0, &layer) || !read_window(node, layer.weights, &window, &groups) ||
        !bd_suits_as_bias(bias, layer.channels))
        return BD_OK;
    bd_node *reader = bd_value_only_reader(bd_result(node));
    nd_activation tail = bd_clip_of(reader);
    bd_node *last = tail.kind == ND_ACT_CLIP ? reader : node;
    tail.after = bd_grid_of_readers(bd_result(last));
    nd_shape filters = *ND_SHAPE(layer.channels, layer.weights->dims[1], window.size[0], window.size[1]);
    bool is_depthwise = groups == layer.channels && filters.dims[1] == 1 && nd_rounds(tail.after) &&
                        nd_byte_filters_pay(groups, &window);
    if (!is_depthwise &&
        (!nd_conv_int8_pays(&filters, &window, groups) || (groups > 1 && !is_symmetric(&layer))))
        return BD_OK;
    bd_value *image = node->inputs[0];
    bd_node_spec transpose = {
        .inputs = &image, .input_count = 1, BD_ATTRIBUTES(BD_ATTR_INT("rank", layer.weights->rank))};
    BD_TRY(bd_insert(graph, node, ".ChannelsLast", &transpose, &layer.inputs[BD_LAYER_INPUT], err));
    if (is_depthwise)
        BD_TRY(insert_depthwise(graph, node, &layer, tail, &image, err));
    else
        BD_TRY(insert_layer(graph, node, ".QuantizedConv", &layer, (bd_node_spec){BD_ATTRIBUTES_OF(node)},
                            &image, err));
    BD_TRY(bd_insert(graph, node, ".ChannelsFirst", &transpose, &image, err));
    bd_replace(graph, is_depthwise ? last : node, image);
    return BD_OK;
}

bd_status bd_multiply_integers(bd_graph *graph, bd_node *node, bd_error *err)
{
    if (bd_is(node, "MatMul") || bd_is(node, "Gemm"))
        return convert_product(graph, node, err);
    return bd_is(node, "Conv") ? convert_conv(graph, node, err) : BD_OK;
}
