/* Convolutions want their channels last. Each is wrapped in a ChannelsLast and a ChannelsFirst, and the
 * ChannelsFirst then sinks past every node that can work in either layout. When it meets the next
 * convolution's ChannelsLast both go, so a whole network is usually left with one transpose at its start. */
#include <string.h>

#include "core/array/view.h"
#include "model/graph/load_memory.h"
#include "model/ops/common.h"
#include "model/ops/nn/window.h"
#include "model/passes/rewrite.h"

/* The channels-last value that this one is a transpose of, or NULL. A model's own transposes count at
 * rank 4 only: at rank 3 they mostly belong to a transformer, which gains nothing. */
static bd_value *source_of(const bd_value *value)
{
    const bd_node *producer = value->producer;
    bd_permutation order = bd_permutation_of(producer);
    bd_permutation to_last = bd_layout_permutation(true, 4);
    if (order.rank == 4)
        order = bd_permutation_then(&order, &to_last);
    bool is_first =
        bd_is(producer, ".ChannelsFirst") || (order.rank == 4 && bd_permutation_is_identity(&order));
    return is_first ? producer->inputs[0] : NULL;
}

/* 0 unless the value has a source. */
static int source_rank(const bd_value *value)
{
    return value && source_of(value) ? (int)bd_permutation_of(value->producer).rank : 0;
}

static bd_status transpose_constant(bd_graph *graph, const bd_value *value, int rank, bd_value **out,
                                    bd_error *err)
{
    nd_shape padded = {rank, {1, 1, 1, 1, 1}};
    memcpy(padded.dims + rank - value->rank, value->constant.shape.dims,
           sizeof(int64_t) * (size_t)value->rank);
    nd_array view = nd_borrow_as(&value->constant, &padded);
    for (int axis = 1; axis < rank - 1; axis++)
        view = nd_borrow_swapped(&view, axis, axis + 1);
    BD_TRY(bd_load_reserve(nd_array_bytes(&view), err));
    return bd_graph_add_constant(graph, value->name, &view, out, err);
}

/* Gives `value` with its channels last, for `reader` to use. */
static bd_status to_last(bd_graph *graph, bd_node *reader, bd_value *value, int rank, bd_value **out,
                         bd_error *err)
{
    *out = value->rank == 0 ? value : source_rank(value) == rank ? source_of(value) : NULL;
    if (!*out && value->is_constant && value->rank <= rank)
        return transpose_constant(graph, value, rank, out, err);
    for (const bd_use *use = value->readers; use && !*out; use = use->next) {
        if (bd_is(use->node, ".ChannelsLast") && bd_attr_int(use->node, "rank", 0) == rank) {
            bd_graph_hoist_node(graph, use->node); /* an integer layer's may come after the reader */
            *out = bd_result(use->node);
        }
    }
    if (*out)
        return BD_OK;
    bd_node_spec spec = {BD_INPUTS(value), BD_ATTRIBUTES(BD_ATTR_INT("rank", rank))};
    return bd_insert(graph, reader, ".ChannelsLast", &spec, out, err);
}

/* Replaces the node with `twin`, which computes the same with the channels last. */
static bd_status replace_with_twin(bd_graph *graph, bd_node *node, bd_node *twin, int rank, bd_error *err)
{
    for (size_t i = 0; i < node->output_count; i++) {
        bd_value *first = twin->outputs[i];
        if (!node->outputs[i])
            continue;
        /* Scalars, such as a dynamic quantisation's scale, have no layout. */
        if (node->outputs[i]->rank == 0) {
            bd_graph_replace_uses(graph, node->outputs[i], first);
            continue;
        }
        twin->outputs[i]->rank = rank;
        bd_node_spec spec = {BD_INPUTS(twin->outputs[i]), BD_ATTRIBUTES(BD_ATTR_INT("rank", rank))};
        BD_TRY(bd_insert(graph, node, ".ChannelsFirst", &spec, &first, err));
        bd_graph_replace_uses(graph, node->outputs[i], first);
    }
    bd_graph_remove_node(graph, node);
    return BD_OK;
}

/* Makes a twin of the node from `spec`, transposing the first `count` inputs. The twin has the node's
 * operator unless the spec has one. */
static bd_status convert(bd_graph *graph, bd_node *node, const bd_node_spec *spec, size_t count, int rank,
                         bd_error *err)
{
    BD_AUTO_FREE bd_value **inputs = calloc(spec->input_count, sizeof(bd_value *));
    if (!inputs)
        return bd_no_memory(err);
    for (size_t i = 0; i < spec->input_count; i++) {
        inputs[i] = spec->inputs[i];
        if (inputs[i] && i < count)
            BD_TRY(to_last(graph, node, spec->inputs[i], rank, &inputs[i], err));
    }
    bd_node_spec transposed = *spec;
    transposed.inputs = inputs;
    bd_node *twin;
    BD_TRY(bd_insert_twin(graph, node, &transposed, &twin, err));
    return replace_with_twin(graph, node, twin, rank, err);
}

static bd_node_spec copy_of(const bd_node *node)
{
    return (bd_node_spec){.inputs = node->inputs, .input_count = node->input_count, BD_ATTRIBUTES_OF(node)};
}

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
    return convert(graph, node, &spec, 1, weights->shape.rank, err);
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
    return convert(graph, node, &spec, 1, swapped->rank, err);
}

static bd_status convert_pool(bd_graph *graph, bd_node *node, int rank, bd_error *err)
{
    if (node->outputs[0]->rank != rank)
        return BD_OK;
    bd_node_spec spec = copy_of(node);
    spec.op =
        bd_named_operator(bd_is(node, "MaxPool") ? ".ChannelsLastMaxPool" : ".ChannelsLastAveragePool", 0);
    return convert(graph, node, &spec, 1, rank, err);
}

static bd_status convert_global_pool(bd_graph *graph, bd_node *node, int rank, bd_error *err)
{
    bool is_max = bd_is(node, "GlobalMaxPool") || bd_is(node, "ReduceMax");
    const char *op = is_max ? ".ChannelsLastGlobalMaxPool" : ".ChannelsLastGlobalAveragePool";
    if (bd_attr_int(node, "keepdims", 1))
        return convert(graph, node, &(bd_node_spec){bd_named_operator(op, 0), BD_INPUTS(node->inputs[0])}, 1,
                       rank, err);
    bd_node_spec spec = {BD_INPUTS(source_of(node->inputs[0])), BD_ATTRIBUTES(BD_ATTR_INT("keepdims", 0))};
    return bd_replace_with(graph, node, op, &spec, err);
}

static bd_status convert_reduction(bd_graph *graph, bd_node *node, int rank, bd_error *err)
{
    const nd_array *given = bd_reduced_axes(node);
    bd_ints axes;
    bd_error ignored;
    if (!given || bd_read_axes(given, rank, &axes, &ignored) != BD_OK)
        return BD_OK;
    uint32_t spatial = (1U << rank) - 4;
    if (bd_axes_mask(&axes) == spatial && (bd_is(node, "ReduceMean") || bd_is(node, "ReduceMax")))
        return convert_global_pool(graph, node, rank, err);
    if (!bd_attr_int(node, "keepdims", 1))
        return BD_OK;
    for (int i = 0; i < axes.count; i++)
        axes.at[i] = bd_layout_permutation(false, rank).axes[axes.at[i]];
    bd_attribute moved = BD_ATTR_INTS("axes", axes.at, axes.count);
    bd_value *inputs[] = {node->inputs[0], NULL};
    bd_node_spec spec = {.inputs = inputs, .input_count = node->input_count, .attributes = &moved};
    if (bd_input(node, 1))
        BD_TRY(bd_graph_add_constant(graph, node->name, &moved.value, &inputs[1], err));
    else
        spec.attribute_count = 1;
    return convert(graph, node, &spec, 1, rank, err);
}

/* The rank of the inputs that have a source, if the others can be brought to it; else 0. */
static int common_rank(const bd_node *node, bool broadcasts)
{
    int rank = 0;
    for (size_t i = 0; i < node->input_count; i++)
        rank = BD_MAX(rank, source_rank(node->inputs[i]));
    for (size_t i = 0; i < node->input_count; i++) {
        const bd_value *input = node->inputs[i];
        if (input && source_rank(input) != rank && input->rank != rank &&
            !(broadcasts && (input->rank == 0 || (input->is_constant && input->rank < rank))))
            return 0;
    }
    return rank;
}

/* For Concat and Split. */
static bd_status convert_along_axis(bd_graph *graph, bd_node *node, size_t count, int rank, bd_error *err)
{
    int axis;
    bd_error ignored;
    if (!rank || node->attribute_count > 3 || !bd_attr(node, "axis") ||
        bd_axis(bd_attr_int(node, "axis", 0), rank, &axis, &ignored) != BD_OK)
        return BD_OK;
    bd_attribute attributes[3] = {BD_ATTR_INT("axis", bd_layout_permutation(false, rank).axes[axis])};
    for (size_t from = 0, to = 1; from < node->attribute_count; from++)
        if (strcmp(node->attributes[from].name, "axis") != 0)
            attributes[to++] = node->attributes[from];
    bd_node_spec spec = copy_of(node);
    spec.attributes = attributes;
    return convert(graph, node, &spec, count, rank, err);
}

static bd_status merge_transposes(bd_graph *graph, bd_node *node, int rank, bd_error *err)
{
    bd_permutation first = bd_layout_permutation(false, rank);
    bd_permutation second = bd_permutation_of(node);
    if (second.rank != rank)
        return BD_OK;
    bd_permutation both = bd_permutation_then(&first, &second);
    bd_value *source = source_of(node->inputs[0]);
    if (bd_permutation_is_identity(&both)) {
        bd_replace(graph, node, source);
        return BD_OK;
    }
    bd_node_spec spec = {BD_INPUTS(source), BD_ATTRIBUTES(BD_ATTR_INTS("perm", both.axes, rank))};
    return bd_replace_with(graph, node, "Transpose", &spec, err);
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
                         BD_INPUTS(source_of(node->inputs[0]), node->inputs[1], node->inputs[2]),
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
    if (bd_is(node, "GlobalAveragePool") || bd_is(node, "GlobalMaxPool"))
        return convert_global_pool(graph, node, rank, err);
    if (bd_is(node, "ReduceMean") || bd_is(node, "ReduceMax") || bd_is(node, "ReduceSum") ||
        bd_is(node, "ReduceL2"))
        return convert_reduction(graph, node, rank, err);
    return BD_OK;
}

bd_status bd_keep_channels_last(bd_graph *graph, bd_node *node, bd_error *err)
{
    bd_node_spec same = copy_of(node);
    if (bd_is(node, "Conv"))
        return convert_conv(graph, node, err);
    if (bd_is(node, "ConvTranspose"))
        return convert_transposed_conv(graph, node, err);
    if (bd_is(node, "Concat"))
        return convert_along_axis(graph, node, node->input_count, common_rank(node, false), err);
    if (node->op->elementwise >= BD_BROADCASTS_TO_INPUT) {
        int rank = common_rank(node, true);
        return rank ? convert(graph, node, &same, node->input_count, rank, err) : BD_OK;
    }
    int rank = source_rank(bd_input(node, 0));
    if (!rank)
        return BD_OK;
    if (maps_elements(node) || bd_is(node, "DynamicQuantizeLinear"))
        return convert(graph, node, &same, 1, rank, err);
    if (bd_is(node, "Transpose") || bd_is(node, ".ChannelsLast"))
        return merge_transposes(graph, node, rank, err);
    if (bd_is(node, "Split"))
        return convert_along_axis(graph, node, 1, rank, err);
    return node->inputs[0]->dtype == ND_F32 ? convert_image_op(graph, node, rank, err) : BD_OK;
}
