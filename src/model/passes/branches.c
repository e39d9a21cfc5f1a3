/* RepVGG and its kin are trained as sums of convolutions of one image, and often exported so. Where one's
 * window holds the other's, the sum is one convolution. A batch norm of the image is a window of one. */
#include "core/array/view.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "model/ops/nn/conv.h"
#include "model/passes/rewrite.h"

/* NULL unless it is a convolution whose weights are its own, and whose padding is the same for any image. */
static const bd_conv_layer *plain_convolution(const bd_node *node)
{
    const bd_conv_layer *conv = bd_is(node, ".ChannelsLastConv") ? node->state : NULL;
    bool is_plain = conv && !conv->layer.packed && conv->window.auto_pad == BD_PAD_EXPLICIT &&
                    node->inputs[BD_LAYER_WEIGHTS]->uses == 1;
    return is_plain ? conv : NULL;
}

/* Narrows weights for the outer window to the taps that read what the inner one does, if there are such. */
static bool narrow_to(const nd_sliding *inner, const nd_sliding *outer, nd_array *weights)
{
    for (int axis = 0; axis < outer->axes; axis++) {
        int64_t step = outer->dilation[axis], size = inner->size[axis];
        int64_t before = outer->before[axis] - inner->before[axis];
        int64_t after = outer->after[axis] - inner->after[axis];
        if (inner->stride[axis] != outer->stride[axis] || (size > 1 && inner->dilation[axis] != step) ||
            before < 0 || after < 0 || before % step != 0 ||
            before + after != (outer->size[axis] - size) * step)
            return false;
        *weights = nd_borrow_range(weights, 2 + axis, before / step, size, 1);
    }
    return true;
}

/* Of weights for one tap, a view of those that lead from a channel to itself, as [groups, channels]. */
static nd_array diagonal(const nd_array *weights, int64_t groups)
{
    nd_array view = nd_borrow(weights->data, ND_F32, ND_SHAPE(groups, weights->shape.dims[1]));
    view.strides[0] = weights->shape.dims[1] * weights->strides[0];
    view.strides[1] = weights->strides[0] + weights->strides[1];
    return view;
}

/* Gives the part of the layer's `weights` to which the other node's add. False if it cannot take them. */
static bool find_place(const bd_conv_layer *layer, const bd_node *other, nd_array *weights)
{
    static const nd_sliding in_place = {0, {1, 1, 1}, {1, 1, 1}};
    const nd_sliding *outer = &layer->window.sliding;
    const bd_conv_layer *conv = plain_convolution(other);
    int64_t outputs = weights->shape.dims[0], inputs = weights->shape.dims[1];
    if (conv)
        return conv->groups == layer->groups && conv->window.sliding.axes == outer->axes &&
               narrow_to(&conv->window.sliding, outer, weights) &&
               nd_shape_equal(&weights->shape, &conv->layer.weights);
    if (!bd_is(other, ".ScaleShift") || outputs != inputs * layer->groups ||
        !bd_is_per_channel(other->inputs[1], outputs) || nd_count(&other->inputs[1]->constant) != outputs ||
        !narrow_to(&in_place, outer, weights))
        return false;
    *weights = diagonal(weights, layer->groups);
    return true;
}

static bd_status add_bias(bd_graph *graph, bd_node *node, const bd_value *term, bd_error *err)
{
    const bd_value *own = node->inputs[BD_LAYER_BIAS];
    bd_value *sum;
    BD_TRY(bd_add_vector(graph, term, bd_layer_channels(bd_as_layer(node)), 1, &sum, err));
    if (own)
        BD_TRY(nd_binary(ND_ADD, &sum->constant, &own->constant, &sum->constant, ND_HOST(err)));
    bd_node_set_input(node, BD_LAYER_BIAS, sum);
    return BD_OK;
}

/* Either kind of `other` has its factors as its second input, and any shift as its third. */
static bd_status merge(bd_graph *graph, bd_node *sum, bd_node *node, bd_node *other, bd_error *err)
{
    bd_value *weights = node->inputs[BD_LAYER_WEIGHTS];
    ND_AUTO merged = {0};
    BD_TRY(bd_array_to_replace(weights, &merged, err));
    if (merged.data != weights->constant.data)
        BD_TRY(nd_copy(&weights->constant, &merged, ND_HOST(err)));
    nd_array place = nd_borrow_as(&merged, &merged.shape);
    find_place(node->state, other, &place);
    nd_array terms = nd_borrow_as(&other->inputs[1]->constant, &place.shape);
    BD_TRY(nd_binary(ND_ADD, &place, &terms, &place, ND_HOST(err)));
    BD_TRY(bd_graph_add_constant(graph, weights->name, &merged, &weights, err));
    bd_node_set_input(node, BD_LAYER_WEIGHTS, weights);
    if (bd_input(other, 2))
        BD_TRY(add_bias(graph, node, other->inputs[2], err));
    BD_TRY(bd_node_absorb(node, other, err));
    BD_TRY(bd_node_absorb(node, sum, err));
    bd_replace(graph, sum, bd_result(node));
    return bd_fold_scales(graph, node, err);
}

bd_status bd_merge_branches(bd_graph *graph, bd_node *sum, bd_error *err)
{
    if (!bd_is(sum, "Add") || sum->inputs[0]->uses != 1 || sum->inputs[1]->uses != 1)
        return BD_OK;
    for (int side = 0; side < 2; side++) {
        bd_node *node = sum->inputs[side]->producer, *other = sum->inputs[1 - side]->producer;
        if (!plain_convolution(node) || bd_input(other, 0) != node->inputs[0])
            continue;
        nd_array place = node->inputs[BD_LAYER_WEIGHTS]->constant;
        if (find_place(node->state, other, &place))
            return merge(graph, sum, node, other, err);
    }
    return BD_OK;
}
