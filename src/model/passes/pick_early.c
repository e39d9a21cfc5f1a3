/* A classifier reads only the first token of its encoder's output. Where nothing but one end of an axis is
 * picked from a node that works row by row, the pick moves before the node, and the other rows are never
 * computed. An end exists in every operand, even in one that broadcasts along that axis.
 *
 * The picked operands no longer show whether their lengths agreed, so a SameLength where the pick was checks
 * the values that are picked from. */
#include "model/ops/common.h"
#include "model/ops/nn/layer.h"
#include "model/passes/rewrite.h"

/* A pick that would exceed either limit is not moved, which keeps the pass linear. */
enum {
    MAX_CHECKS = 8,   /* that read one value */
    MAX_CHECKED = 16, /* inputs of one of them, before it grows */
};

typedef struct pick {
    bd_value *index; /* a scalar constant, 0 or -1; NULL if there is no pick */
    int axis;
} pick;

static pick pick_of(const bd_use *use, int rank)
{
    const nd_array *index = bd_is(use->node, "Gather") ? bd_node_constant(use->node, 1) : NULL;
    if (!index || index->shape.rank != 0 || bd_int_at(index, 0) < -1 || bd_int_at(index, 0) > 0)
        return (pick){0};
    /* Along the first axis it would cost the nodes their stacking. */
    int64_t axis = bd_attr_int(use->node, "axis", 0);
    axis += axis < 0 ? rank : 0;
    return axis >= 1 && axis < rank - 1 ? (pick){use->node->inputs[1], (int)axis} : (pick){0};
}

static bool is_check(const bd_node *node)
{
    return bd_is(node, ".SameLength");
}

/* The pick that all the value's readers make, apart from checks. */
static pick common_pick(const bd_value *value)
{
    pick common = {0};
    int checks = 0;
    for (const bd_use *use = value->readers; use; use = use->next) {
        if (is_check(use->node) && ++checks <= MAX_CHECKS && use->node->input_count <= MAX_CHECKED)
            continue;
        pick own = pick_of(use, value->rank);
        if (!own.index ||
            (common.index && (own.axis != common.axis ||
                              bd_int_at(&own.index->constant, 0) != bd_int_at(&common.index->constant, 0))))
            return (pick){0};
        common = own;
    }
    return common;
}

static bool works_on_rows(const bd_node *node)
{
    if (bd_is(node, "LayerNormalization") || bd_is(node, "RMSNormalization") ||
        bd_is(node, "SimplifiedLayerNormalization"))
        return bd_attr_int(node, "axis", -1) == -1;
    if (bd_is(node, "ReduceMean")) {
        const nd_array *axes = bd_reduced_axes(node);
        return axes && nd_count(axes) == 1 && bd_int_at(axes, 0) == -1 && bd_attr_int(node, "keepdims", 1);
    }
    return bd_is(node, ".Dense") || bd_is(node, ".QuantizedDense") || bd_is(node, ".BlockwiseDense") ||
           node->op->elementwise;
}

/* False for an input that all rows share, such as a bias. */
static bool has_rows(const bd_node *node, size_t index)
{
    const bd_value *input = node->inputs[index];
    return input && (input->rank < 0 || input->rank > 1) && !(index > 0 && bd_as_layer(node));
}

typedef struct value_set {
    bd_value *items[MAX_CHECKED + BD_LAYER_INPUT_COUNT];
    size_t count;
} value_set;

static void include(value_set *set, bd_value *value)
{
    for (size_t i = 0; i < set->count; i++)
        if (set->items[i] == value)
            return;
    set->items[set->count++] = value;
}

static void include_rows(value_set *set, const bd_node *node)
{
    for (size_t i = 0; i < node->input_count; i++)
        if (has_rows(node, i))
            include(set, node->inputs[i]);
}

static bool can_pick_before(const bd_node *node)
{
    const bd_layer *layer = bd_as_layer(node);
    if ((layer && layer->packed) || node->output_count > 1 || node->input_count > BD_LAYER_INPUT_COUNT ||
        !works_on_rows(node))
        return false;
    value_set rows = {0};
    include_rows(&rows, node);
    for (size_t i = 0; i < rows.count; i++)
        if (rows.items[i]->rank != node->outputs[0]->rank || rows.items[i]->is_constant)
            return false;
    /* A check knows only the rule by which any operand may broadcast. */
    return rows.count == 1 || node->op->elementwise == BD_BROADCASTS_ALL;
}

static bd_status insert_check(bd_graph *graph, bd_node *at, value_set *inputs, int axis, bd_value **result,
                              bd_error *err)
{
    bd_node_spec spec = {
        .inputs = inputs->items, .input_count = inputs->count, BD_ATTRIBUTES(BD_ATTR_INT("axis", axis))};
    return bd_insert(graph, at, ".SameLength", &spec, result, err);
}

/* The check looks at the node's operands in place of its result. */
static bd_status move_check(bd_graph *graph, bd_node *check, const bd_node *node, int axis, bd_error *err)
{
    value_set inputs = {0};
    for (size_t i = 0; i < check->input_count; i++) {
        if (check->inputs[i] == node->outputs[0])
            include_rows(&inputs, node);
        else
            include(&inputs, check->inputs[i]);
    }
    bd_value *result;
    BD_TRY(insert_check(graph, check, &inputs, axis, &result, err));
    bd_replace(graph, check, result);
    return BD_OK;
}

static bd_node *first_check_of(const bd_value *value)
{
    const bd_use *use = value->readers;
    while (use && !is_check(use->node))
        use = use->next;
    return use ? use->node : NULL;
}

static bd_status insert_picked_twin(bd_graph *graph, bd_node *node, pick early, bd_value **result,
                                    bd_error *err)
{
    bd_value *inputs[BD_LAYER_INPUT_COUNT];
    for (size_t i = 0; i < node->input_count; i++) {
        inputs[i] = node->inputs[i];
        bd_node_spec gather = {BD_INPUTS(inputs[i], early.index),
                               BD_ATTRIBUTES(BD_ATTR_INT("axis", early.axis))};
        if (has_rows(node, i))
            BD_TRY(bd_insert(graph, node, "Gather", &gather, &inputs[i], err));
    }
    bd_node *twin;
    bd_node_spec spec = {.inputs = inputs, .input_count = node->input_count, BD_ATTRIBUTES_OF(node)};
    BD_TRY(bd_insert_twin(graph, node, &spec, &twin, err));
    *result = bd_result(twin);
    (*result)->rank = bd_result(node)->rank - 1;
    return BD_OK;
}

bd_status bd_pick_early(bd_graph *graph, bd_node *node, bd_error *err)
{
    bd_value *result = bd_result(node);
    pick early = common_pick(result);
    if (!early.index || !can_pick_before(node))
        return BD_OK;

    bd_value *picked;
    BD_TRY(insert_picked_twin(graph, node, early, &picked, err));
    if (!first_check_of(result)) {
        value_set inputs = {{picked}, 1};
        include_rows(&inputs, node);
        BD_TRY(insert_check(graph, node, &inputs, early.axis, &picked, err));
    }
    for (bd_node *check; (check = first_check_of(result));)
        BD_TRY(move_check(graph, check, node, early.axis, err));
    while (result->readers)
        bd_replace(graph, result->readers->node, picked);
    bd_graph_remove_node(graph, node);
    return BD_OK;
}

/* A check of a single value cannot fail. */
bd_status bd_drop_idle_check(bd_graph *graph, bd_node *node, bd_error *err BD_UNUSED)
{
    if (is_check(node) && node->input_count <= 2)
        bd_replace(graph, node, node->inputs[0]);
    return BD_OK;
}
