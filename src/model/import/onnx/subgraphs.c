#include <string.h>

#include "model/import/onnx/importer.h"

enum {
    MAX_SUBGRAPHS = 2 /* If's */
};

/* A subgraph's inputs take their types from the node's, in order. Loop gives the first two itself, and
 * has them even where the node leaves them out. Ranks stay unknown: they may change between iterations. */
static bd_status type_input(const bd_node_spec *spec, size_t index, const onnx_value_info *info,
                            bd_value *value, bd_error *err)
{
    if (strcmp(spec->op->name, "Loop") == 0 && index < 2) {
        value->dtype = index == 0 ? ND_I64 : ND_BOOL;
        value->rank = bd_declared_shape(info).rank == 1;
        return BD_OK;
    }
    index += strcmp(spec->op->name, "Scan") == 0 && spec->op->since_opset == 8; /* past its sequence_lens */
    const bd_value *source = index < spec->input_count ? spec->inputs[index] : NULL;
    if (!source)
        return bd_fail(err, BD_INVALID, "nothing is passed to input '%s' of its subgraph", value->name);
    value->dtype = source->dtype;
    value->is_sequence = source->is_sequence && strcmp(spec->op->name, "SequenceMap") != 0;
    return BD_OK;
}

/* A subgraph whose list of inputs waits until all of the node's captures are known. */
typedef struct subgraph {
    bd_scope scope;
    bd_value **inputs;
    size_t input_count;
} subgraph;

static bd_status import_body(subgraph *body, const onnx_graph *proto, const bd_node_spec *spec, bd_error *err)
{
    bd_graph *graph = body->scope.graph;
    body->inputs = calloc(proto->n_input + 1, sizeof(bd_value *));
    BD_AUTO_FREE bd_value **outputs = calloc(proto->n_output + 1, sizeof(bd_value *));
    if (!graph || !body->inputs || !outputs)
        return bd_no_memory(err);
    BD_TRY(bd_scope_declare_initializers(&body->scope, proto, err));
    for (size_t i = 0; i < proto->n_input; i++) {
        const char *name = onnx_text(proto->input[i]->name);
        if (bd_scope_is_initializer(&body->scope, name))
            continue;
        bd_value *value;
        BD_TRY(bd_graph_add_value(graph, name, &value, err));
        BD_TRY(type_input(spec, body->input_count, proto->input[i], value, err));
        BD_TRY(bd_scope_define(&body->scope, name, value, err));
        body->inputs[body->input_count++] = value;
    }
    BD_TRY(bd_scope_import_graph(&body->scope, proto, outputs, err));
    BD_TRY(bd_graph_set_outputs(graph, outputs, proto->n_output, err));
    bd_graph_remove_dead(graph);
    graph->declared_shapes = calloc(proto->n_output + 1, sizeof(nd_shape));
    if (!graph->declared_shapes)
        return bd_no_memory(err);
    for (size_t i = 0; i < proto->n_output; i++)
        graph->declared_shapes[i] = bd_declared_shape(proto->output[i]);
    return BD_OK;
}

static bd_status grow(bd_value ***list, size_t count, bd_error *err)
{
    bd_value **grown = reallocarray(*list, count + 1, sizeof(bd_value *));
    if (!grown)
        return bd_no_memory(err);
    *list = grown;
    return BD_OK;
}

/* Every subgraph of a node takes all of its captures, and ignores those that a sibling made. */
static bd_status pass_capture(const bd_capture *capture, const subgraph *owner, subgraph *body, bd_error *err)
{
    bd_value *value = capture->inner;
    if (body != owner) {
        BD_TRY(bd_graph_add_value(body->scope.graph, capture->outer->name, &value, err));
        value->dtype = capture->outer->dtype;
        value->is_sequence = capture->outer->is_sequence;
    }
    body->inputs[body->input_count++] = value;
    return BD_OK;
}

static bd_status pass_captures(subgraph *bodies, size_t count, bd_node_spec *spec, bd_value ***inputs,
                               bd_error *err)
{
    for (size_t i = 0; i < count; i++)
        spec->capture_count += bodies[i].scope.capture_count;
    BD_TRY(grow(inputs, spec->input_count + spec->capture_count, err));
    spec->inputs = *inputs;
    for (size_t i = 0; i < count; i++)
        BD_TRY(grow(&bodies[i].inputs, bodies[i].input_count + spec->capture_count, err));

    for (const subgraph *owner = bodies; owner < bodies + count; owner++) {
        for (const bd_capture *capture = owner->scope.captures; capture; capture = capture->next) {
            (*inputs)[spec->input_count++] = capture->outer;
            for (size_t i = 0; i < count; i++)
                BD_TRY(pass_capture(capture, owner, &bodies[i], err));
        }
    }
    for (size_t i = 0; i < count; i++)
        BD_TRY(bd_graph_set_inputs(bodies[i].scope.graph, bodies[i].inputs, bodies[i].input_count, err));
    return BD_OK;
}

bd_status bd_import_subgraphs(bd_scope *scope, const onnx_node *proto, bd_node_spec *spec, bd_value ***inputs,
                              bd_error *err)
{
    subgraph bodies[MAX_SUBGRAPHS];
    size_t count = 0;
    bd_status status = BD_OK;
    for (size_t i = 0; i < proto->n_attribute && status == BD_OK; i++) {
        const onnx_attribute *attribute = proto->attribute[i];
        if (attribute->g && count == MAX_SUBGRAPHS) {
            status = bd_fail(err, BD_INVALID, "has too many subgraphs");
        } else if (attribute->g) {
            bd_graph *graph = calloc(1, sizeof *graph);
            if (graph)
                graph->target = scope->graph->target;
            spec->attributes[spec->attribute_count++] =
                (bd_attribute){.name = (char *)onnx_text(attribute->name), .graph = graph};
            bodies[count] = (subgraph){.scope = {scope->importer, graph, scope, scope->frame}};
            status = import_body(&bodies[count++], attribute->g, spec, err);
        }
    }
    if (status == BD_OK && count)
        status = pass_captures(bodies, count, spec, inputs, err);
    for (size_t i = 0; i < count; i++) {
        bd_scope_release(&bodies[i].scope);
        free(bodies[i].inputs);
    }
    return status;
}

bd_status bd_inline_branch(bd_scope *scope, const onnx_node *proto, bool condition, bd_value **outputs,
                           bd_error *err)
{
    const char *name = condition ? "then_branch" : "else_branch";
    const onnx_graph *branch = NULL;
    for (size_t i = 0; i < proto->n_attribute; i++)
        if (strcmp(onnx_text(proto->attribute[i]->name), name) == 0)
            branch = proto->attribute[i]->g;
    if (!branch || branch->n_output != proto->n_output)
        return bd_fail(err, BD_INVALID, "needs a %s with %zu outputs", name, proto->n_output);
    BD_AUTO_SCOPE inner = {scope->importer, scope->graph, scope, scope->frame};
    BD_TRY(bd_scope_declare_initializers(&inner, branch, err));
    BD_TRY(bd_scope_import_graph(&inner, branch, outputs, err));
    bd_hold_all(outputs, proto->n_output);
    return BD_OK;
}
