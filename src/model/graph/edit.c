#include "model/graph/edit.h"

#include <string.h>
#include <utlist.h>

#include "core/profiler/record.h"
#include "model/graph/check.h"
#include "model/graph/evaluate.h"
#include "model/graph/load_memory.h"
#include "model/graph/stored_list.h"

bd_status bd_graph_add_value(bd_graph *graph, const char *name, bd_value **out, bd_error *err)
{
    if (graph->value_count == graph->value_capacity) {
        size_t capacity = 2 * graph->value_capacity + 16;
        bd_value **values = reallocarray(graph->values, capacity, sizeof(bd_value *));
        if (!values)
            return bd_no_memory(err);
        graph->values = values;
        graph->value_capacity = capacity;
    }
    BD_AUTO_FREE char *copy = strdup(name);
    bd_value *value = copy ? malloc(sizeof *value) : NULL;
    if (!value)
        return bd_no_memory(err);
    *value = (bd_value){.name = BD_TAKE(copy), .rank = -1, .id = graph->value_count};
    *out = graph->values[graph->value_count++] = value;
    return BD_OK;
}

/* Takes over the array's reference. */
static void make_constant(bd_value *value, nd_array *array)
{
    value->is_constant = true;
    value->dtype = array->dtype;
    value->rank = array->shape.rank;
    value->constant = *array;
    *array = (nd_array){0};
}

bd_status bd_graph_add_constant(bd_graph *graph, const char *name, const nd_array *array, bd_value **out,
                                bd_error *err)
{
    ND_AUTO kept = {0};
    BD_TRY(bd_array_keep(array, &kept, err));
    BD_TRY(bd_graph_add_value(graph, name, out, err));
    make_constant(*out, &kept);
    return BD_OK;
}

void bd_value_drop(bd_value *value)
{
    if (--value->uses == 0)
        nd_release(&value->constant);
}

/* Points `slot`, the place that `use` stands for, at another value or at none. */
static void redirect(bd_use *use, bd_value **slot, bd_value *value)
{
    bd_value *old = *slot;
    if (old)
        DL_DELETE(old->readers, use);
    if (value) {
        DL_APPEND(value->readers, use);
        bd_value_hold(value);
    }
    *slot = value;
    if (old)
        bd_value_drop(old);
}

void bd_node_set_input(bd_node *node, size_t index, bd_value *value)
{
    node->links[index].node = node;
    node->links[index].index = index;
    redirect(&node->links[index], &node->inputs[index], value);
}

void bd_graph_replace_uses(bd_graph *graph, bd_value *old, bd_value *replacement)
{
    while (old != replacement && old->readers) {
        bd_use *use = old->readers;
        redirect(use, &(use->node ? use->node->inputs : graph->outputs)[use->index], replacement);
    }
}

bd_status bd_graph_set_inputs(bd_graph *graph, bd_value *const *values, size_t count, bd_error *err)
{
    graph->inputs = calloc(count + 1, sizeof(bd_value *));
    if (!graph->inputs)
        return bd_no_memory(err);
    for (size_t i = 0; i < count; i++)
        graph->inputs[i] = values[i];
    graph->input_count = count;
    return BD_OK;
}

bd_status bd_graph_set_outputs(bd_graph *graph, bd_value *const *values, size_t count, bd_error *err)
{
    graph->outputs = calloc(count + 1, sizeof(bd_value *));
    graph->output_links = calloc(count + 1, sizeof(bd_use));
    if (!graph->outputs || !graph->output_links)
        return bd_no_memory(err);
    for (size_t i = 0; i < count; i++) {
        graph->output_links[i].index = i;
        redirect(&graph->output_links[i], &graph->outputs[i], values[i]);
    }
    graph->output_count = count;
    return BD_OK;
}

/* For a node that is in no list, however far it was built. */
static void bd_node_free(bd_node *node)
{
    if (!node)
        return;
    if (node->state && node->op->release)
        node->op->release(node);
    for (size_t i = 0; i < node->input_count; i++)
        bd_node_set_input(node, i, NULL);
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i])
            node->outputs[i]->producer = NULL;
    for (size_t i = 0; i < node->attribute_count; i++) {
        free(node->attributes[i].name);
        nd_release(&node->attributes[i].value);
        bd_graph_free(node->attributes[i].graph);
    }
    for (size_t i = 0; i < node->origin_count; i++)
        free(node->origins[i].name);
    free(node->origins);
    free(node->name);
    free(node->inputs);
    free(node->outputs);
    free(node->links);
    free(node->attributes);
    free(node->state);
    free(node);
}
BD_DEFINE_AUTO(bd_node)

void bd_graph_free(bd_graph *graph)
{
    if (!graph)
        return;
    while (graph->nodes)
        bd_graph_remove_node(graph, graph->nodes);
    for (size_t i = 0; i < graph->value_count; i++) {
        nd_release(&graph->values[i]->constant);
        free(graph->values[i]->name);
        free(graph->values[i]);
    }
    free(graph->values);
    free(graph->inputs);
    free(graph->outputs);
    free(graph->output_links);
    free(graph->declared_shapes);
    free(graph);
}

/* A copy with a zero after each string, so that bd_attr_string can hand it out. */
static bd_status copy_terminated(const nd_array *strings, nd_array *out, bd_error *err)
{
    const nd_string *from = strings->data;
    size_t count = (size_t)nd_count(strings);
    size_t bytes = count * (sizeof *from + 1) + bd_text_bytes(strings);
    nd_buffer *buffer;
    BD_TRY(nd_buffer_new(bytes, &buffer, err));
    nd_string *to = nd_buffer_data(buffer);
    char *text = (char *)(to + count);
    for (size_t i = 0; i < count; i++) {
        to[i] = (nd_string){text, from[i].size};
        if (from[i].size)
            text = mempcpy(text, from[i].bytes, from[i].size);
        *text++ = '\0';
    }
    *out = nd_borrow(to, ND_STRING, &strings->shape);
    out->buffer = buffer;
    return BD_OK;
}

static bd_status copy_attribute(bd_attribute *from, bd_attribute *to, bd_error *err)
{
    to->name = strdup(from->name);
    if (!to->name)
        return bd_no_memory(err);
    to->graph = BD_TAKE(from->graph);
    if (to->graph)
        return BD_OK;
    if (bd_stored_list_of(&from->value)) {
        to->value = nd_retain(&from->value);
        return BD_OK;
    }
    if (from->value.dtype == ND_STRING)
        return copy_terminated(&from->value, &to->value, err);
    return bd_array_keep(&from->value, &to->value, err);
}

/* Whether it is one of those that ONNX lets rearrange narrow integers. */
static bool moves_elements(const bd_operator *op)
{
    return (op->flags & BD_OP_RESHAPES) || strcmp(op->name, "Transpose") == 0 || strcmp(op->name, "Pad") == 0;
}

static bd_status attach_outputs(bd_graph *graph, bd_node *node, const bd_node_spec *spec, bd_error *err)
{
    const bd_value *first = bd_node_input(node, 0);
    for (size_t i = 0; i < spec->output_count; i++) {
        bd_value *value = spec->outputs ? spec->outputs[i] : NULL;
        bool is_required = i < (size_t)bd_outputs_of(node->op).min || node->op->outputs.max == BD_VARIADIC;
        if (!value && (is_required || !spec->outputs))
            BD_TRY(bd_graph_add_value(graph, node->name, &value, err));
        node->outputs[node->output_count++] = value;
        if (!value)
            continue;
        value->producer = node;
        value->dtype = first ? first->dtype : ND_F32;
        if (i == 0 && first && (node->op->flags & BD_OP_KEEPS_RANK))
            value->rank = first->rank;
        if (i == 0 && first && moves_elements(node->op))
            value->narrow_bits = first->narrow_bits;
    }
    return BD_OK;
}

static bd_status build_node(bd_graph *graph, bd_node *node, const bd_node_spec *spec, bd_error *err)
{
    *node = (bd_node){
        .op = spec->op,
        .name = strdup(spec->name),
        .opset = spec->opset,
        .capture_count = spec->capture_count,
        .inputs = calloc(spec->input_count + 1, sizeof(bd_value *)),
        .links = calloc(spec->input_count + 1, sizeof(bd_use)),
        .outputs = calloc(spec->output_count + 1, sizeof(bd_value *)),
        .attributes = calloc(BD_MAX(spec->attribute_count, 1), sizeof(bd_attribute)),
    };
    if (!node->name || !node->inputs || !node->links || !node->outputs || !node->attributes)
        return bd_no_memory(err);
    node->input_count = spec->input_count;
    for (size_t i = 0; i < spec->input_count; i++)
        bd_node_set_input(node, i, spec->inputs[i]);
    for (size_t i = 0; i < spec->attribute_count; i++)
        BD_TRY(copy_attribute(&spec->attributes[i], &node->attributes[node->attribute_count++], err));
    BD_TRY(attach_outputs(graph, node, spec, err));
    node->state = calloc(1, BD_MAX(spec->op->state_size, 1));
    if (!node->state)
        return bd_no_memory(err);
    return spec->op->prepare ? spec->op->prepare(node, err) : BD_OK;
}

bd_status bd_graph_add_node(bd_graph *graph, bd_node *before, const bd_node_spec *spec, bd_node **out,
                            bd_error *err)
{
    BD_TRY(bd_node_spec_check(spec, err));
    BD_AUTO(bd_node) building = calloc(1, sizeof *building);
    if (!building)
        return bd_no_memory(err);
    BD_TRY(build_node(graph, building, spec, err));
    bd_node *node = BD_TAKE(building);
    DL_PREPEND_ELEM(graph->nodes, before, node);
    if (out)
        *out = node;
    return BD_OK;
}

bd_status bd_node_absorb(bd_node *node, const bd_node *other, bd_error *err)
{
    const bd_origin *added =
        other->origin_count ? other->origins : &(bd_origin){other->name, other->op->name};
    size_t count = BD_MAX(other->origin_count, 1);
    bd_origin *origins = reallocarray(node->origins, node->origin_count + count, sizeof *origins);
    if (!origins)
        return bd_no_memory(err);
    node->origins = origins;
    for (size_t i = 0; i < count; i++) {
        char *name = strdup(added[i].name);
        if (!name)
            return bd_no_memory(err);
        origins[node->origin_count++] = (bd_origin){name, added[i].op};
    }
    return BD_OK;
}

void bd_graph_hoist_node(bd_graph *graph, bd_node *node)
{
    bd_node *producer = node->inputs[0]->producer;
    DL_DELETE(graph->nodes, node);
    DL_APPEND_ELEM(graph->nodes, producer, node);
}

void bd_graph_remove_node(bd_graph *graph, bd_node *node)
{
    DL_DELETE(graph->nodes, node);
    bd_node_free(node);
}

static bool is_read(const bd_node *node)
{
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i] && node->outputs[i]->uses)
            return true;
    return false;
}

void bd_graph_remove_dead(bd_graph *graph)
{
    /* Backwards, so that removing a node's readers comes before looking at it. */
    for (bd_node *node = graph->nodes ? graph->nodes->prev : NULL, *earlier; node; node = earlier) {
        earlier = node == graph->nodes ? NULL : node->prev;
        if (!is_read(node))
            bd_graph_remove_node(graph, node);
    }
    for (size_t i = 0; i < graph->value_count; i++)
        if (!graph->values[i]->uses)
            nd_release(&graph->values[i]->constant);
}

bool bd_transposes_weights(const bd_node *node)
{
    if (!node || node->op->domain || strcmp(node->op->name, "Transpose") != 0)
        return false;
    const nd_array *matrix = bd_node_constant(node, 0), *order = bd_attr_array(node, "perm");
    const int64_t *axes = order ? order->data : (int64_t[]){1, 0};
    return matrix && matrix->dtype == ND_F32 && matrix->shape.rank == 2 && nd_count(matrix) > 0 &&
           (!order || nd_count(order) == 2) && axes[0] == 1 && axes[1] == 0;
}

static bool can_fold(const bd_node *node)
{
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i] && !node->inputs[i]->is_constant)
            return false;
    return bd_can_run_ahead_of_time(node);
}

/* An input that `result` may be written over, or NULL. The clone and its node each use it once. A panic mode
 * may refuse the result, and the node then stays and needs its input. */
static const nd_array *spare_input(const bd_node *clone, const nd_array *in, const nd_array *result)
{
    if (clone->output_count != 1 || result->dtype == ND_STRING || nd_count(result) == 0 ||
        nd_profiler_panics())
        return NULL;
    for (size_t i = 0; i < clone->input_count; i++)
        if (clone->inputs[i] && bd_input_in(clone->op->in_place, i) &&
            bd_owns_constant(clone->inputs[i], 2) && in[i].dtype == result->dtype &&
            nd_shape_equal(&in[i].shape, &result->shape))
            return &in[i];
    return NULL;
}

/* As bd_node_evaluate, but in place where it can be, and within the memory that there is. */
static bd_status evaluate(const bd_node *clone, const nd_array *in, nd_array *out, nd_allowance *allowance,
                          bool *folded, bd_error *err)
{
    bd_resolved resolved;
    if (clone->op->compute || (clone->op->flags & BD_OP_RESHAPES) ||
        bd_node_resolve(clone, in, out, &resolved, err) != BD_OK || resolved.out_bytes > allowance->bytes ||
        resolved.work > allowance->work)
        return bd_node_evaluate(clone, in, out, allowance, folded, err);
    const nd_array *spare = spare_input(clone, in, &out[0]);
    if (!spare) {
        BD_TRY(bd_load_reserve(resolved.out_bytes, err));
        return bd_node_evaluate(clone, in, out, allowance, folded, err);
    }
    allowance->work -= resolved.work;
    out[0] = nd_retain(spare);
    BD_TRY(ND_UNPROFILED(clone->op->run(clone, in, out, ND_HOST(err))));
    *folded = true;
    return BD_OK;
}

/* Packing cannot be undone and the node may have to stay, so a clone does the work. */
static bd_status evaluate_clone(bd_graph *graph, const bd_node *node, nd_array *in, nd_array *out,
                                nd_allowance *allowance, bool *folded, bd_error *err)
{
    BD_AUTO_FREE bd_value *scratch = calloc(node->output_count + 1, sizeof *scratch);
    BD_AUTO_FREE bd_value **outputs = calloc(node->output_count + 1, sizeof(bd_value *));
    BD_AUTO(bd_node) clone = calloc(1, sizeof *clone);
    if (!scratch || !outputs || !clone)
        return bd_no_memory(err);
    for (size_t i = 0; i < node->output_count; i++) {
        scratch[i] = (bd_value){.name = node->name, .rank = -1};
        outputs[i] = node->outputs[i] ? &scratch[i] : NULL;
    }
    bd_node_spec spec = {
        node->op,         node->name,        node->opset,        node->inputs,         outputs,
        node->attributes, node->input_count, node->output_count, node->attribute_count};
    BD_TRY(build_node(graph, clone, &spec, err));
    if (clone->op->pack)
        BD_TRY(clone->op->pack(clone, &(bd_model_target){ND_PRECISION_FP32}, err));
    for (size_t i = 0; i < clone->input_count; i++)
        if (clone->inputs[i])
            in[i] = clone->inputs[i]->constant;
    BD_TRY(evaluate(clone, in, out, allowance, folded, err));

    /* The results may borrow from the clone, as strings from its attributes do. */
    for (size_t i = 0; *folded && i < node->output_count; i++) {
        ND_AUTO result = out[i];
        out[i] = (nd_array){0};
        if (outputs[i])
            BD_TRY(bd_array_keep(&result, &out[i], err));
    }
    return BD_OK;
}

bd_status bd_graph_fold(bd_graph *graph, bd_node *node, nd_allowance *allowance, bool *folded, bd_error *err)
{
    *folded = false;
    if (!can_fold(node))
        return BD_OK;
    BD_AUTO_FREE nd_array *in = calloc(node->input_count + node->output_count + 1, sizeof *in);
    if (!in)
        return bd_no_memory(err);
    nd_array *out = in + node->input_count;
    bd_status status = evaluate_clone(graph, node, in, out, allowance, folded, err);
    *folded = *folded && status == BD_OK;
    for (size_t i = 0; i < node->output_count; i++) {
        if (*folded && node->outputs[i])
            make_constant(node->outputs[i], &out[i]);
        nd_release(&out[i]);
    }
    if (*folded)
        bd_graph_remove_node(graph, node);
    return status;
}
