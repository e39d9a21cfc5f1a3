/* Instance and group normalisation with the channels last, and the scale, shift and activation that follow.
 */
#include "core/ops/elementwise.h"
#include "model/ops/common.h"
#include "model/passes/layouts.h"

/* PyTorch writes a group norm as an instance norm of a Reshape to [0, groups, -1]. Gives the groups, or 0. */
static int64_t groups_of(const bd_node *reshape)
{
    const nd_array *shape =
        reshape && !bd_attr_int(reshape, "allowzero", 0) ? bd_node_constant(reshape, 1) : NULL;
    bool is_grouping = shape && nd_count(shape) == 3 && bd_int_at(shape, 0) == 0 && bd_int_at(shape, 2) == -1;
    return is_grouping ? BD_MAX(bd_int_at(shape, 1), 0) : 0;
}

static bool is_vector(const nd_array *a)
{
    return a && a->dtype == ND_F32 && a->shape.rank == 1 && nd_count(a) > 0;
}

bd_status bd_convert_group_norm(bd_graph *graph, bd_node *node, bd_error *err)
{
    const nd_array *scale = bd_node_constant(node, 1), *bias = bd_node_constant(node, 2);
    if (!is_vector(scale) || !is_vector(bias) || nd_count(scale) != nd_count(bias))
        return BD_OK;
    bool is_instance = bd_is(node, "InstanceNormalization");
    int64_t count = nd_count(scale), groups = is_instance ? count : bd_attr_int(node, "num_groups", 0);
    bool is_by_channel = is_instance || node->op->since_opset >= 21;
    bd_node *grouping = is_instance ? bd_producer(node->inputs[0], "Reshape") : NULL;
    bd_node *back = bd_reader(bd_result(node), "Reshape");
    bool is_regrouped = grouping && groups_of(grouping) == groups && back &&
                        back->inputs[0] == bd_result(node) && !bd_attr_int(back, "allowzero", 0) &&
                        bd_source_rank(grouping->inputs[0]);
    bd_value *x = is_regrouped ? grouping->inputs[0] : node->inputs[0];
    int rank = bd_source_rank(x);
    if (!rank || groups < 1 || count % groups || (!is_by_channel && count != groups))
        return BD_OK;
    /* A shape that copies extents would copy the wrong ones. */
    const bd_node *shape = is_regrouped ? bd_producer(back->inputs[1], "Shape") : NULL;
    bool is_undone = shape && bd_is_whole_shape(shape) && shape->inputs[0] == x;
    const nd_array *fixed = is_regrouped ? bd_node_constant(back, 1) : NULL;
    for (int64_t i = 1; fixed && i < nd_count(fixed); i++)
        fixed = bd_int_at(fixed, i) ? fixed : NULL;
    if (is_regrouped && !is_undone && !fixed)
        return BD_OK;

    bd_node_spec spec = {.op = bd_named_operator(".GroupNorm", 0),
                         BD_INPUTS(x, node->inputs[1], node->inputs[2]),
                         BD_ATTRIBUTES(BD_ATTR_INT("groups", groups),
                                       BD_ATTR_FLOAT("epsilon", bd_attr_float(node, "epsilon", 1e-5F)),
                                       BD_ATTR_INT("channels", is_by_channel && !is_regrouped ? count : 0),
                                       BD_ATTR_INT("whole_channels", !is_regrouped))};
    BD_TRY(bd_convert(graph, node, &spec, 1, rank, err));
    if (is_undone)
        bd_replace(graph, back, back->inputs[0]);
    return BD_OK;
}

/* Takes a product or a sum with one constant for each channel, and gives the constant. */
static const bd_value *take_parameter(bd_match *match, bd_value **result, const char *op)
{
    bd_node *node = bd_reader(*result, op);
    const bd_value *other = bd_other_input(node, *result);
    if (!other || !other->is_constant || nd_count(&other->constant) == 0 ||
        !bd_is_per_channel(other, nd_count(&other->constant)))
        return NULL;
    *result = bd_take(match, node)->outputs[0];
    return other;
}

/* A constant of `count` elements, over which those of `from` are spread evenly, times `gain` and plus
 * `shift`. */
static bd_status add_folded(bd_graph *graph, const bd_value *from, const bd_value *gain,
                            const bd_value *shift, int64_t count, bd_value **out, bd_error *err)
{
    ND_AUTO folded = {0};
    BD_TRY(nd_empty(ND_F32, ND_SHAPE(count), ND_C, &folded, ND_HOST(err)));
    const bd_value *parts[] = {from, gain, shift};
    const char *name = from->name;
    for (int64_t i = 0; i < count; i++) {
        float at[] = {0, 1, 0};
        for (size_t p = 0; p < BD_COUNT(parts); p++)
            if (parts[p])
                at[p] = ((const float *)parts[p]->constant.data)[i / (count / nd_count(&parts[p]->constant))];
        ((float *)folded.data)[i] = at[0] * at[1] + at[2];
    }
    return bd_graph_add_constant(graph, name, &folded, out, err);
}

bd_status bd_fuse_group_norm(bd_graph *graph, bd_node *node, bd_error *err)
{
    if (!bd_is(node, ".GroupNorm") || graph->target.stream)
        return BD_OK;
    bd_match match = {1, {node}};
    bd_value *result = bd_result(node), *scale, *bias;
    const bd_value *gain = take_parameter(&match, &result, "Mul"),
                   *shift = take_parameter(&match, &result, "Add");
    int64_t own = nd_count(&node->inputs[1]->constant);
    int64_t gains = gain ? nd_count(&gain->constant) : 1, shifts = shift ? nd_count(&shift->constant) : 1;
    int64_t count = BD_MAX(own, BD_MAX(gains, shifts));
    nd_activation activation = bd_activation_of(bd_value_only_reader(result));
    if (activation.kind != ND_ACT_NONE)
        bd_take(&match, bd_value_only_reader(result));
    if (match.count == 1 || count % own || (gains > 1 && gains != count) || (shifts > 1 && shifts != count))
        return BD_OK;
    BD_TRY(add_folded(graph, node->inputs[1], gain, NULL, count, &scale, err));
    BD_TRY(add_folded(graph, node->inputs[2], gain, shift, count, &bias, err));
    bd_node_spec spec = {BD_INPUTS(node->inputs[0], scale, bias),
                         BD_ATTRIBUTES(BD_ATTR_INT("activation", activation.kind),
                                       BD_ATTR_FLOAT("alpha", activation.alpha),
                                       BD_ATTR_FLOAT("beta", activation.beta))};
    return bd_fuse(graph, &match, match.nodes[match.count - 1], ".FusedGroupNorm", &spec, err);
}
