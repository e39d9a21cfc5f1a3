/* Has convolutions and interpolations write straight into the Concat of their channels, and makes one pass of
 * a Concat and the batch norm and activation that follow it, as in a DenseNet. */
#include <string.h>

#include "model/ops/common.h"
#include "model/ops/nn/join.h"
#include "model/ops/nn/layer.h"
#include "model/ops/nn/stages.h"
#include "model/passes/layouts.h"

enum {
    MAX_WRITERS = 8
};

static bool interpolates_pixels(const bd_node *node)
{
    bd_ints axes;
    bd_error ignored;
    int rank = node->inputs[0]->rank;
    return node->inputs[0]->dtype == ND_F32 && rank > 1 &&
           strcmp(bd_attr_string(node, "mode", "nearest"), "nearest") != 0 && bd_is_plain_resize(node) &&
           bd_read_axes(bd_attr_array(node, "axes"), rank, &axes, &ignored) == BD_OK && axes.count &&
           !(bd_axes_mask(&axes) >> (rank - 1));
}

/* Whether its kernels can leave room between the pixels that they write. */
static bool can_write_apart(const bd_node *node)
{
    if (bd_is_resize(node))
        return interpolates_pixels(node);
    if (bd_is(node, ".ConvChain"))
        node = bd_attr(node, BD_STAGES)->graph->outputs[0]->producer;
    const bd_node *layer = node ? bd_layer_within(node, &(bd_tail){0}) : NULL;
    return layer && (bd_is(layer, ".ChannelsLastConv") || bd_is(layer, ".ChannelsLastConvTranspose")) &&
           bd_as_layer(layer)->weights.rank <= 4;
}

typedef struct input_list {
    size_t images, settings;
    bd_value *at[BD_MAX_STAGE_OPERANDS + BD_JOIN_SETTINGS];
} input_list;

static bool add_input(input_list *inputs, bd_value *value, bool is_setting)
{
    for (size_t i = 0; i < BD_COUNT(inputs->at); i++)
        if (inputs->at[i] == value)
            return is_setting == (i >= 1 && i <= BD_JOIN_SETTINGS);
    if (inputs->images + inputs->settings == BD_MAX_STAGE_OPERANDS ||
        (is_setting && inputs->settings == BD_JOIN_SETTINGS))
        return false;
    size_t place = is_setting ? 1 + inputs->settings++ : inputs->images++;
    inputs->at[is_setting || place == 0 ? place : place + BD_JOIN_SETTINGS] = value;
    return true;
}

static bool take_part(bd_match *match, input_list *inputs, bd_value *part)
{
    if (part->is_constant)
        return false;
    if (part->uses > 1 || match->count > MAX_WRITERS || !can_write_apart(part->producer))
        return add_input(inputs, part, false);
    const bd_node *writer = bd_take(match, part->producer);
    bool fits = !writer->inputs[0]->is_constant;
    for (size_t i = 0; i < writer->input_count; i++)
        if (writer->inputs[i] && !writer->inputs[i]->is_constant)
            fits = fits && add_input(inputs, writer->inputs[i], bd_input_in(writer->op->shape_inputs, i));
    return fits;
}

static bool scales_channels(const bd_node *node, int rank)
{
    const nd_array *scale = node ? bd_node_constant(node, 1) : NULL,
                   *shift = node ? bd_node_constant(node, 2) : NULL;
    return scale && shift && scale->shape.rank <= rank && nd_shape_equal(&scale->shape, &shift->shape) &&
           bd_is_per_channel(node->inputs[1], nd_count(scale));
}

bd_status bd_join_in_place(bd_graph *graph, bd_node *node, bd_error *err)
{
    int rank = bd_result(node)->rank;
    if (!bd_is(node, "Concat") || graph->target.stream || bd_result(node)->dtype != ND_F32 || rank < 2 ||
        node->input_count < 2 || node->input_count > BD_MAX_STAGE_OPERANDS ||
        (bd_attr_int(node, "axis", 0) != -1 && bd_attr_int(node, "axis", 0) != rank - 1))
        return BD_OK;
    bd_match match = {1, {node}};
    input_list inputs = {0};
    for (size_t i = 0; i < node->input_count; i++)
        if (!take_part(&match, &inputs, node->inputs[i]))
            return BD_OK;
    int64_t writers = (int64_t)match.count - 1;
    bd_node *last = node, *scaling = bd_reader(bd_result(node), ".ScaleShift");
    bool scales = scales_channels(scaling, rank);
    if (scales)
        last = bd_take(&match, scaling);
    nd_activation activation = bd_activation_of(bd_value_only_reader(bd_result(last)));
    if (!writers && !scales)
        return BD_OK;
    if (activation.kind != ND_ACT_NONE)
        last = bd_take(&match, bd_value_only_reader(bd_result(last)));
    bd_node_spec spec = {.inputs = inputs.at,
                         .input_count = inputs.images + BD_JOIN_SETTINGS,
                         BD_ATTRIBUTES(BD_ATTR_INT("writers", writers), BD_ATTR_INT("scales", scales),
                                       BD_ATTR_INT("activation", activation.kind),
                                       BD_ATTR_FLOAT("alpha", activation.alpha),
                                       BD_ATTR_FLOAT("beta", activation.beta))};
    return bd_fuse(graph, &match, last, ".Join", &spec, err);
}
