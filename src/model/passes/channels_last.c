/* Convolutions want their channels last. Each is wrapped in a ChannelsLast and a ChannelsFirst, and the
 * ChannelsFirst then sinks past every node that can work in either layout. When it meets the next
 * convolution's ChannelsLast both go, so a whole network is usually left with one transpose at its start. */
#include "core/array/view.h"
#include "model/graph/load_memory.h"
#include "model/ops/common.h"
#include "model/ops/nn/window.h"
#include "model/passes/layouts.h"

enum {
    MAX_RESHAPES = 3, /* in a row that are looked through */
};

static bd_status convert_conv(bd_graph *graph, bd_node *node, bd_error *err)
{
    const nd_array *weights = bd_node_constant(node, 1);
    bd_value *bias = bd_input(node, 2);
    if (!weights || weights->dtype != ND_F32 || weights->shape.rank > (graph->target.stream ? 4 : 5) ||
        nd_count(weights) == 0 || !bd_suits_as_bias(bias, weights->shape.dims[0]))
        return BD_OK;
    bd_node_spec spec = {.op = bd_named_operator(".ChannelsLastConv", 0),
                         BD_INPUTS(node->inputs[0], node->inputs[1], bias),
                         BD_ATTRIBUTES_OF(node)};
    return bd_convert(graph, node, &spec, 1, weights->shape.rank, err);
}

/* A transposed convolution's weights, with the output channels first. */
static bd_status add_swapped_weights(bd_graph *graph, const bd_value *weights, int64_t groups, bd_value **out,
                                     bd_error *err)
{
    nd_shape shape = weights->constant.shape;
    int64_t inputs = shape.dims[0] / groups, outputs = shape.dims[1];
    nd_array view = nd_borrow_as(&weights->constant,
                                 ND_SHAPE(groups, inputs, outputs, nd_shape_span(&shape, 2, shape.rank)));
    view = nd_borrow_swapped(&view, 1, 2);
    ND_AUTO copy = {0};
    BD_TRY(bd_load_reserve(nd_array_bytes(&view), err));
    BD_TRY(nd_dup(&view, ND_C, &copy, ND_HOST(err)));
    shape.dims[0] = groups * outputs;
    shape.dims[1] = inputs;
    view = nd_borrow_as(&copy, &shape);
    view.buffer = copy.buffer;
    return bd_graph_add_constant(graph, weights->name, &view, out, err);
}

static bd_status convert_transposed_conv(bd_graph *graph, bd_node *node, bd_error *err)
{
    const nd_array *weights = bd_node_constant(node, 1);
    int64_t groups = bd_attr_int(node, "group", 1);
    if (graph->target.stream || !weights || weights->dtype != ND_F32 || nd_count(weights) == 0 ||
        !bd_suits_as_bias(bd_input(node, 2), groups * weights->shape.dims[1]))
        return BD_OK;
    bd_value *swapped;
    BD_TRY(add_swapped_weights(graph, node->inputs[1], groups, &swapped, err));
    bd_node_spec spec = {.op = bd_named_operator(".ChannelsLastConvTranspose", 0),
                         BD_INPUTS(node->inputs[0], swapped, bd_input(node, 2)),
                         BD_ATTRIBUTES_OF(node)};
    return bd_convert(graph, node, &spec, 1, swapped->rank, err);
}

static bd_status convert_pool(bd_graph *graph, bd_node *node, int rank, bd_error *err)
{
    if (node->outputs[0]->rank != rank)
        return BD_OK;
    bd_node_spec spec = bd_spec_of(node);
    spec.op =
        bd_named_operator(bd_is(node, "MaxPool") ? ".ChannelsLastMaxPool" : ".ChannelsLastAveragePool", 0);
    return bd_convert(graph, node, &spec, 1, rank, err);
}

static bd_status convert_global_pool(bd_graph *graph, bd_node *node, int rank, bd_error *err)
{
    bool is_max = bd_is(node, "GlobalMaxPool") || bd_is(node, "ReduceMax");
    const char *op = is_max ? ".ChannelsLastGlobalMaxPool" : ".ChannelsLastGlobalAveragePool";
    if (bd_attr_int(node, "keepdims", 1))
        return bd_convert(graph, node, &(bd_node_spec){bd_named_operator(op, 0), BD_INPUTS(node->inputs[0])},
                          1, rank, err);
    bd_node_spec spec = {BD_INPUTS(bd_image_source(node->inputs[0])),
                         BD_ATTRIBUTES(BD_ATTR_INT("keepdims", 0))};
    return bd_replace_with(graph, node, op, &spec, err);
}

/* Whether it is a mean or a maximum of all of each channel. */
static bool pools_globally(const bd_node *node, int rank)
{
    const nd_array *given =
        bd_is(node, "ReduceMean") || bd_is(node, "ReduceMax") ? bd_reduced_axes(node) : NULL;
    bd_ints axes;
    bd_error ignored;
    if (!given)
        return bd_is(node, "GlobalAveragePool") || bd_is(node, "GlobalMaxPool");
    return bd_read_axes(given, rank, &axes, &ignored) == BD_OK && bd_axes_mask(&axes) == (1U << rank) - 4;
}

/* The rank of the inputs that have a source, if the others can be brought to it; else 0. */
static int common_rank(const bd_node *node, bool broadcasts)
{
    int rank = 0;
    for (size_t i = 0; i < node->input_count; i++)
        rank = BD_MAX(rank, bd_source_rank(node->inputs[i]));
    for (size_t i = 0; i < node->input_count; i++) {
        const bd_value *input = node->inputs[i];
        if (input && bd_source_rank(input) != rank && input->rank != rank &&
            !(broadcasts && (input->rank == 0 || (input->is_constant && input->rank < rank))))
            return 0;
    }
    return rank;
}

/* Whether it is the result of a transpose, under any shape. */
static bool is_moved(const bd_value *value)
{
    const bd_node *node = value->producer;
    for (int i = 0; i < MAX_RESHAPES && node && (node->op->flags & BD_OP_RESHAPES); i++)
        node = node->inputs[0]->producer;
    return bd_permutation_of(node).rank || bd_is(node, "DepthToSpace") || bd_is(node, "SpaceToDepth");
}

/* An image that has just been rearranged may as well be put channels-last, since moves.c makes one copy of
 * the two. */
static bd_status start_last(bd_graph *graph, bd_value *image, bd_error *err)
{
    int rank = image->rank;
    if (rank < 3 || rank > BD_MAX_IMAGE_RANK || bd_image_source(image) || !is_moved(image) ||
        !bd_is_wanted_last(image))
        return BD_OK;
    bd_node *node = image->producer, *next = node->next;
    bd_permutation order = bd_permutation_of(node), to_last = bd_layout_permutation(true, rank);
    bd_value *last, *first;
    bd_node_spec spec = {.name = node->name, BD_INPUTS(image), BD_ATTRIBUTES(BD_ATTR_INT("rank", rank))};
    if (order.rank == rank) {
        order = bd_permutation_then(&order, &to_last);
        if (bd_permutation_is_identity(&order)) {
            spec.inputs = node->inputs;
            return bd_replace_with(graph, node, ".ChannelsFirst", &spec, err);
        }
    }
    BD_TRY(bd_insert(graph, next, ".ChannelsLast", &spec, &last, err));
    spec.inputs = &last;
    BD_TRY(bd_insert(graph, next, ".ChannelsFirst", &spec, &first, err));
    bd_graph_replace_uses(graph, image, first);
    bd_node_set_input(last->producer, 0, image);
    return BD_OK;
}

static bd_status merge_transposes(bd_graph *graph, bd_node *node, int rank, bd_error *err)
{
    bd_permutation first = bd_layout_permutation(false, rank);
    bd_permutation second = bd_permutation_of(node);
    if (second.rank != rank)
        return BD_OK;
    bd_permutation both = bd_permutation_then(&first, &second);
    bd_value *result = bd_image_source(node->inputs[0]);
    if (bd_permutation_is_identity(&both)) {
        bd_replace(graph, node, result);
        return BD_OK;
    }
    bd_node_spec spec = {BD_INPUTS(result), BD_ATTRIBUTES(BD_ATTR_INTS("perm", both.axes, rank))};
    BD_TRY(bd_insert_for(graph, node, "Transpose", &spec, &result, err));
    bd_replace(graph, node, result);
    return start_last(graph, result, err);
}

/* Whether it maps each element of its first input, and any other inputs are settings. */
static bool maps_elements(const bd_node *node)
{
    if (bd_is(node, "QuantizeLinear") || bd_is(node, "DequantizeLinear"))
        return bd_node_constant(node, 1) && nd_count(bd_node_constant(node, 1)) == 1 &&
               !bd_attr_int(node, "block_size", 0);
    return node->op->elementwise == BD_MAPS_INPUT && (node->op->flags & BD_OP_KEEPS_RANK) &&
           node->output_count == 1;
}

/* It reads either layout, and gives its results with the channels second. */
static bd_status convert_roi_align(bd_graph *graph, bd_node *node, bd_error *err)
{
    bd_node_spec spec = {.op = bd_named_operator(".ChannelsLastRoiAlign", 0),
                         BD_INPUTS(bd_image_source(node->inputs[0]), node->inputs[1], node->inputs[2]),
                         BD_ATTRIBUTES_OF(node)};
    bd_node *twin;
    BD_TRY(bd_insert_twin(graph, node, &spec, &twin, err));
    bd_replace(graph, node, bd_result(twin));
    return BD_OK;
}

static bd_status convert_image_op(bd_graph *graph, bd_node *node, int rank, bd_error *err)
{
    if ((bd_is(node, "MaxPool") || bd_is(node, "AveragePool")) && node->output_count == 1)
        return convert_pool(graph, node, rank, err);
    if (bd_is(node, "RoiAlign") && rank == 4)
        return convert_roi_align(graph, node, err);
    if (pools_globally(node, rank))
        return convert_global_pool(graph, node, rank, err);
    return bd_convert_axes(graph, node, err);
}

/* A resized picture that only leaves the model goes on as planes, whose rows are long. */
static bool is_better_as_planes(const bd_node *node)
{
    const bd_value *source = bd_source_rank(bd_input(node, 0)) ? bd_image_source(node->inputs[0]) : NULL;
    return source && bd_is_resize(source->producer) && !bd_is_wanted_last(bd_result(node));
}

bd_status bd_keep_channels_last(bd_graph *graph, bd_node *node, bd_error *err)
{
    bd_node_spec same = bd_spec_of(node);
    if (bd_is(node, "Conv"))
        return convert_conv(graph, node, err);
    if (bd_is(node, "ConvTranspose"))
        return convert_transposed_conv(graph, node, err);
    if (bd_is(node, "Concat"))
        return bd_convert_along_axis(graph, node, node->input_count, common_rank(node, false), err);
    if (bd_is(node, "InstanceNormalization") || bd_is(node, "GroupNormalization"))
        return bd_convert_group_norm(graph, node, err);
    if (node->op->elementwise && is_better_as_planes(node))
        return BD_OK;
    if (node->op->elementwise >= BD_BROADCASTS_TO_INPUT) {
        int rank = common_rank(node, true);
        return rank ? bd_convert(graph, node, &same, node->input_count, rank, err) : BD_OK;
    }
    int rank = bd_source_rank(bd_input(node, 0));
    if (rank && (bd_is(node, "Transpose") || bd_is(node, ".ChannelsLast")))
        return merge_transposes(graph, node, rank, err);
    if (is_moved(bd_result(node)) && !bd_is(node, ".ChannelsLast"))
        return start_last(graph, bd_result(node), err);
    if (!rank)
        return BD_OK;
    if (maps_elements(node) || bd_is(node, "DynamicQuantizeLinear"))
        return bd_convert(graph, node, &same, 1, rank, err);
    return node->inputs[0]->dtype == ND_F32 ? convert_image_op(graph, node, rank, err)
                                            : bd_convert_axes(graph, node, err);
}
