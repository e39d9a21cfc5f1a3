#include "model/passes/rewrite.h"

#include <assert.h>
#include <float.h>
#include <utlist.h>

#include "core/array/view.h"
#include "core/ops/elementwise.h"
#include "model/graph/load_memory.h"
#include "model/ops/nn/stages.h"

enum {
    OPSET = 13,
    MAX_ATTRIBUTES = 14,
};

static bd_status add_node(bd_graph *graph, bd_node *at, const bd_node_spec *spec, bd_node **out,
                          bd_error *err)
{
    bd_status status = bd_graph_add_node(graph, at, spec, out, err);
    if (status != BD_OK)
        (void)bd_error_prefix(err, "node \"%s\" (%s)", at->name, at->op->name);
    return status;
}

bd_status bd_insert(bd_graph *graph, bd_node *at, const char *op, const bd_node_spec *spec, bd_value **result,
                    bd_error *err)
{
    bd_node_spec full = *spec;
    full.op = bd_named_operator(op, OPSET);
    full.name = spec->name ? spec->name : at->name;
    full.opset = OPSET;
    full.output_count = 1;
    bd_node *node;
    BD_TRY(add_node(graph, at, &full, &node, err));
    *result = node->outputs[0];
    return BD_OK;
}

bd_status bd_insert_for(bd_graph *graph, bd_node *at, const char *op, const bd_node_spec *spec,
                        bd_value **result, bd_error *err)
{
    BD_TRY(bd_insert(graph, at, op, spec, result, err));
    return bd_node_absorb((*result)->producer, at, err);
}

bd_status bd_insert_folded(bd_graph *graph, bd_node *at, const char *op, const bd_node_spec *spec,
                           bd_value **out, bd_error *err)
{
    bool folded;
    BD_TRY(bd_insert(graph, at, op, spec, out, err));
    nd_allowance unlimited = {.bytes = SIZE_MAX, .work = DBL_MAX};
    if (bd_graph_fold(graph, (*out)->producer, &unlimited, &folded, err) != BD_OK)
        return bd_error_prefix(err, "node \"%s\" (%s)", at->name, at->op->name);
    return BD_OK;
}

bd_status bd_insert_twin(bd_graph *graph, bd_node *at, const bd_node_spec *spec, bd_node **twin,
                         bd_error *err)
{
    bd_node_spec full = *spec;
    full.op = spec->op ? spec->op : at->op;
    full.name = at->name;
    full.opset = at->opset;
    full.output_count = at->output_count;
    BD_TRY(add_node(graph, at, &full, twin, err));
    return bd_node_absorb(*twin, at, err);
}

bd_status bd_insert_successor(bd_graph *graph, bd_node *at, const char *op, const bd_node_spec *spec,
                              bd_value **first, bd_error *err)
{
    bd_node_spec full = *spec;
    full.op = bd_named_operator(op, OPSET);
    bd_node *twin;
    BD_TRY(bd_insert_twin(graph, at, &full, &twin, err));
    for (size_t i = 1; i < at->output_count; i++)
        if (at->outputs[i])
            bd_graph_replace_uses(graph, at->outputs[i], twin->outputs[i]);
    *first = twin->outputs[0];
    return BD_OK;
}

void bd_replace(bd_graph *graph, bd_node *node, bd_value *result)
{
    if (result->rank < 0)
        result->rank = node->outputs[0]->rank;
    bd_graph_replace_uses(graph, node->outputs[0], result);
    bd_graph_remove_node(graph, node);
}

bd_status bd_replace_with(bd_graph *graph, bd_node *node, const char *op, const bd_node_spec *spec,
                          bd_error *err)
{
    bd_value *result;
    BD_TRY(bd_insert_for(graph, node, op, spec, &result, err));
    bd_replace(graph, node, result);
    return BD_OK;
}

bd_status bd_move_channels(bd_graph *graph, bd_node *at, bool to_last, int64_t rank, bd_value **image,
                           bd_error *err)
{
    if (rank < 3 || rank > ND_MAX_RANK)
        return bd_fail(err, BD_UNSUPPORTED,
                       "node \"%s\" (%s): with channels last, its rank must be known, and 3 to %d", at->name,
                       at->op->name, ND_MAX_RANK);
    bd_permutation order = bd_layout_permutation(to_last, (int)rank);
    bd_node_spec spec = {BD_INPUTS(*image), BD_ATTRIBUTES(BD_ATTR_INTS("perm", order.axes, rank))};
    return bd_insert(graph, at, "Transpose", &spec, image, err);
}

bd_status bd_add_vector(bd_graph *graph, const bd_value *from, int64_t count, float factor, bd_value **out,
                        bd_error *err)
{
    ND_AUTO vector = {0};
    nd_array values = nd_borrow_as(&from->constant, ND_SHAPE(nd_count(&from->constant)));
    nd_array scalar = nd_borrow(&factor, ND_F32, ND_SCALAR);
    BD_TRY(nd_empty(ND_F32, ND_SHAPE(count), ND_C, &vector, ND_HOST(err)));
    BD_TRY(nd_binary(ND_MUL, &values, &scalar, &vector, ND_HOST(err)));
    return bd_graph_add_constant(graph, from->name, &vector, out, err);
}

bd_status bd_array_to_replace(const bd_value *constant, nd_array *out, bd_error *err)
{
    if (bd_owns_constant(constant, 1)) {
        *out = nd_retain(&constant->constant);
        return BD_OK;
    }
    BD_TRY(bd_load_reserve(nd_array_bytes(&constant->constant), err));
    return nd_empty(ND_F32, &constant->constant.shape, ND_C, out, ND_HOST(err));
}

bd_status bd_add_grid(bd_graph *graph, const char *name, nd_quantization grid, bd_value **out, bd_error *err)
{
    nd_array pair = nd_borrow((float[]){grid.scale, (float)grid.zero_point}, ND_F32, ND_SHAPE(2));
    return bd_graph_add_constant(graph, name, &pair, out, err);
}

bool bd_is_per_channel(const bd_value *value, int64_t channels)
{
    if (!value || !value->is_constant || value->dtype != ND_F32)
        return false;
    const nd_shape *shape = &value->constant.shape;
    int64_t count = nd_shape_count(shape);
    return count == 1 || (count == channels && shape->dims[shape->rank - 1] == channels);
}

bool bd_suits_as_bias(const bd_value *bias, int64_t channels)
{
    return !bias || (bias->is_constant && nd_shape_equal(&bias->constant.shape, ND_SHAPE(channels)));
}

static bool is_closed(const bd_match *match, const bd_node *last)
{
    for (size_t i = 0; i < match->count; i++) {
        const bd_node *node = match->nodes[i];
        if (!bd_has_one_result(node))
            return false;
        for (const bd_use *use = node->outputs[0]->readers; use && node != last; use = use->next)
            if (!bd_match_holds(match, use->node))
                return false;
    }
    return true;
}

/* The making of a fused node's stages: which value of theirs stands for which of the outer graph. */
typedef struct move {
    bd_graph *graph, *stages;
    const bd_match *match;
    size_t count;
    bd_value *outer[BD_MAX_STAGE_OPERANDS + BD_MAX_MATCH], *inner[BD_MAX_STAGE_OPERANDS + BD_MAX_MATCH];
} move;

static bd_value *twin_of(const move *m, const bd_value *value)
{
    for (size_t i = 0; i < m->count; i++)
        if (m->outer[i] == value)
            return m->inner[i];
    return NULL;
}

static bd_status add_twin(move *m, bd_value *value, bd_error *err)
{
    bd_value *twin;
    BD_TRY(bd_graph_add_value(m->stages, value->name, &twin, err));
    twin->dtype = value->dtype;
    twin->rank = value->rank;
    m->outer[m->count] = value;
    m->inner[m->count++] = twin;
    return BD_OK;
}

/* Moves a node into the stages, after those of the match that it reads. */
static bd_status move_node(move *m, bd_node *node, bd_error *err) /* NOLINT(misc-no-recursion) */
{
    for (size_t i = 0; i < node->input_count; i++) {
        const bd_value *input = node->inputs[i];
        if (input && bd_match_holds(m->match, input->producer))
            BD_TRY(move_node(m, input->producer, err));
    }
    for (size_t i = 0; i < node->input_count; i++) {
        const bd_value *input = node->inputs[i];
        bd_value *twin = input ? twin_of(m, input) : NULL;
        if (input && input->is_constant)
            BD_TRY(bd_graph_add_constant(m->stages, input->name, &input->constant, &twin, err));
        assert(twin || !input);
        bd_node_set_input(node, i, twin);
    }
    BD_TRY(add_twin(m, node->outputs[0], err));
    node->outputs[0]->producer = NULL;
    node->outputs[0] = m->inner[m->count - 1];
    node->outputs[0]->producer = node;
    DL_DELETE(m->graph->nodes, node);
    DL_APPEND(m->stages->nodes, node);
    return BD_OK;
}

static bd_status fill_stages(bd_graph *graph, bd_node *fused, const bd_match *match, bd_node *last,
                             bd_error *err)
{
    move m = {graph, bd_attr(fused, BD_STAGES)->graph, match};
    for (size_t i = 0; i < fused->input_count; i++)
        if (fused->inputs[i])
            BD_TRY(add_twin(&m, fused->inputs[i], err));
    BD_TRY(bd_graph_set_inputs(m.stages, m.inner, m.count, err));
    BD_TRY(move_node(&m, last, err));
    return bd_graph_set_outputs(m.stages, last->outputs, 1, err);
}

bd_status bd_fuse(bd_graph *graph, const bd_match *match, bd_node *last, const char *op,
                  const bd_node_spec *spec, bd_error *err)
{
    bool is_fusible = is_closed(match, last);
    for (size_t i = 0; i < spec->input_count; i++)
        is_fusible &= !spec->inputs[i] || !bd_match_holds(match, spec->inputs[i]->producer);
    if (!is_fusible)
        return BD_OK;

    bd_attribute attributes[MAX_ATTRIBUTES] = {{.name = BD_STAGES, .graph = calloc(1, sizeof(bd_graph))}};
    if (!attributes[0].graph)
        return bd_no_memory(err);
    attributes[0].graph->target = graph->target;
    for (size_t i = 0; i < spec->attribute_count; i++)
        attributes[i + 1] = spec->attributes[i];
    bd_node_spec full = {.name = match->nodes[0]->name,
                         .inputs = spec->inputs,
                         .input_count = spec->input_count,
                         .attributes = attributes,
                         .attribute_count = spec->attribute_count + 1};
    bd_value *result;
    bd_status status = bd_insert(graph, last, op, &full, &result, err);
    bd_graph_free(attributes[0].graph);
    BD_TRY(status);
    result->rank = last->outputs[0]->rank;
    bd_graph_replace_uses(graph, last->outputs[0], result);
    return fill_stages(graph, result->producer, match, last, err);
}
