#include <string.h>
#include <utlist.h>

#include "model/import/common/hash.h"
#include "model/import/onnx/importer.h"

/* A node on its way into the graph. The waiting ones form a stack, which keeps a long chain of
 * unsorted nodes off the thread's own. */
typedef struct bd_visit {
    const onnx_node *proto;
    enum {
        UNSEEN,
        WAITING,
        IMPORTED,
    } state;
    size_t next_input;
    struct bd_visit *waiter;
} bd_visit;

/* The value is held, and NULL until one of the three sources has given it. */
typedef struct bd_binding {
    bd_value *value;
    const onnx_tensor *initializer;
    const onnx_sparse_tensor *sparse_initializer;
    bd_visit *producer;
    size_t lookups_left; /* by nodes not yet imported, and as an output. Not counted for a parent's name */
    bd_initializer_facts facts;
    UT_hash_handle hh;
} bd_binding;

static bd_binding *find_here(const bd_scope *scope, const char *name)
{
    bd_binding *binding;
    HASH_FIND_STR(scope->bindings, name, binding);
    return binding;
}

static void set_value(bd_binding *binding, bd_value *value)
{
    binding->value = value;
    if (value)
        bd_value_hold(value);
}

static bd_status declare(bd_scope *scope, const char *name, bd_binding source, bd_error *err)
{
    if (find_here(scope, name))
        return bd_fail(err, BD_INVALID, "value '%s' is defined twice", name);
    bd_binding *binding = malloc(sizeof *binding);
    if (!binding)
        return bd_no_memory(err);
    *binding = source;
    BD_TRY(BD_HASH_ADD(scope->bindings, name, strlen(name), binding, err));
    set_value(binding, source.value);
    return BD_OK;
}

bd_status bd_scope_define(bd_scope *scope, const char *name, bd_value *value, bd_error *err)
{
    return *name ? declare(scope, name, (bd_binding){.value = value}, err) : BD_OK;
}

bd_status bd_scope_declare_initializers(bd_scope *scope, const onnx_graph *proto, bd_error *err)
{
    /* Backwards: of two with one name the last counts, as in onnxruntime. */
    for (size_t i = proto->n_initializer; i-- > 0;) {
        const char *name = onnx_text(proto->initializer[i]->name);
        if (!find_here(scope, name))
            BD_TRY(declare(scope, name, (bd_binding){.initializer = proto->initializer[i]}, err));
    }
    for (size_t i = 0; i < proto->n_sparse_initializer; i++) {
        const onnx_sparse_tensor *sparse = proto->sparse_initializer[i];
        if (sparse->values)
            BD_TRY(declare(scope, onnx_text(sparse->values->name), (bd_binding){.sparse_initializer = sparse},
                           err));
    }
    return BD_OK;
}

bool bd_scope_is_initializer(const bd_scope *scope, const char *name)
{
    const bd_binding *binding = find_here(scope, name);
    return binding && (binding->initializer || binding->sparse_initializer);
}

bd_initializer_facts *bd_scope_facts(bd_scope *scope, const char *name)
{
    return &find_here(scope, name)->facts;
}

void bd_scope_replace_initializer(bd_scope *scope, const char *name, bd_value *value)
{
    bd_binding *binding = find_here(scope, name);
    if (binding->value)
        bd_value_drop(binding->value);
    binding->initializer = NULL;
    binding->sparse_initializer = NULL;
    set_value(binding, value);
}

const onnx_tensor *bd_scope_initializer(const bd_scope *scope, const char *name)
{
    const bd_binding *binding = find_here(scope, name);
    return binding ? binding->initializer : NULL;
}

static bd_status read_initializer(bd_scope *scope, const char *name, bd_binding *binding, bd_error *err)
{
    bd_onnx_store *store = &scope->importer->store;
    ND_AUTO array = {0};
    int narrow_bits = 0;
    bd_status status = binding->initializer
                           ? bd_onnx_weights(store, binding->initializer, &array, &narrow_bits, err)
                           : bd_onnx_sparse_tensor(store, binding->sparse_initializer, &array, err);
    if (status != BD_OK) {
        scope->importer->error_has_place = true;
        return bd_error_prefix(err, "weight '%s'", name);
    }
    bd_value *value;
    BD_TRY(bd_graph_add_constant(scope->graph, name, &array, &value, err));
    value->narrow_bits = narrow_bits;
    set_value(binding, value);
    return BD_OK;
}

static bd_status import_ready(bd_scope *scope, const onnx_node *proto, bd_error *err)
{
    BD_AUTO_FREE bd_value **outputs = calloc(proto->n_output + 1, sizeof(bd_value *));
    if (!outputs)
        return bd_no_memory(err);
    BD_TRY(bd_import_node(scope, proto, outputs, err));
    for (size_t i = 0; i < proto->n_output; i++) {
        bd_binding *binding = *proto->output[i] ? find_here(scope, proto->output[i]) : NULL;
        if (binding && binding->lookups_left)
            set_value(binding, outputs[i]);
        if (outputs[i])
            bd_value_drop(outputs[i]);
    }
    return BD_OK;
}

/* Imports a node, after those of this scope that it reads. `name` is the output that is wanted. */
static bd_status import_with_sources(bd_scope *scope, bd_visit *wanted, const char *name, bd_error *err)
{
    bd_visit *top = NULL;
    do {
        if (wanted && wanted->state == WAITING)
            return bd_fail(err, BD_INVALID, "the graph has a cycle: value '%s' depends on itself", name);
        if (wanted && wanted->state == UNSEEN) {
            *wanted = (bd_visit){.proto = wanted->proto, .state = WAITING, .waiter = top};
            top = wanted;
        }
        wanted = NULL;
        if (top && top->next_input < top->proto->n_input) {
            name = top->proto->input[top->next_input++];
            const bd_binding *binding = find_here(scope, name);
            wanted = binding ? binding->producer : NULL;
        } else if (top) {
            BD_TRY(import_ready(scope, top->proto, err));
            top->state = IMPORTED;
            top = top->waiter;
        }
    } while (top);
    return BD_OK;
}

static void expect_lookup(bd_scope *scope, const char *name)
{
    bd_binding *binding = find_here(scope, name);
    if (binding)
        binding->lookups_left++;
}

static void finish_lookup(bd_scope *scope, const char *name)
{
    bd_binding *binding = find_here(scope, name);
    if (binding && binding->lookups_left && --binding->lookups_left == 0 && binding->value)
        bd_value_drop(BD_TAKE(binding->value));
}

/* Visits every name that the node or its subgraphs may look up. */
static void visit_names(bd_scope *scope, const onnx_node *proto, void (*visit)(bd_scope *, const char *))
{
    for (size_t i = 0; i < proto->n_input; i++)
        visit(scope, proto->input[i]);
    for (size_t i = 0; i < proto->n_attribute; i++) {
        const onnx_graph *graph = proto->attribute[i]->g;
        for (size_t k = 0; graph && k < graph->n_node; k++)
            visit_names(scope, graph->node[k], visit);
        for (size_t k = 0; graph && k < graph->n_output; k++)
            visit(scope, onnx_text(graph->output[k]->name));
    }
}

void bd_scope_finish_reading(bd_scope *scope, const onnx_node *proto)
{
    visit_names(scope, proto, finish_lookup);
}

static bd_status declare_nodes(bd_scope *scope, onnx_node *const *nodes, size_t count, bd_error *err)
{
    scope->visits = calloc(count + 1, sizeof(bd_visit));
    if (!scope->visits)
        return bd_no_memory(err);
    for (size_t i = 0; i < count; i++) {
        scope->visits[i].proto = nodes[i];
        for (size_t k = 0; k < nodes[i]->n_output; k++)
            if (*nodes[i]->output[k])
                BD_TRY(declare(scope, nodes[i]->output[k], (bd_binding){.producer = &scope->visits[i]}, err));
    }
    for (size_t i = 0; i < count; i++)
        visit_names(scope, nodes[i], expect_lookup);
    return BD_OK;
}

/* A Constant waits for its first reader, as an initializer does. */
static bd_status import_nodes(bd_scope *scope, size_t count, bd_error *err)
{
    for (bd_visit *visit = scope->visits; visit < scope->visits + count; visit++)
        if (strcmp(onnx_text(visit->proto->op_type), "Constant") != 0)
            BD_TRY(import_with_sources(scope, visit, "", err));
    return BD_OK;
}

/* A constant stays one, so that a subgraph's weights are folded and packed like any others. */
static bd_status capture(bd_scope *scope, bd_value *outer, bd_value **inner, bd_error *err)
{
    BD_TRY(bd_graph_add_value(scope->graph, outer->name, inner, err));
    (*inner)->dtype = outer->dtype;
    (*inner)->rank = outer->rank;
    (*inner)->narrow_bits = outer->narrow_bits;
    (*inner)->is_sequence = outer->is_sequence;
    (*inner)->is_constant = outer->is_constant;
    (*inner)->constant = nd_retain(&outer->constant);
    if (outer->is_constant)
        return BD_OK;
    bd_capture *link = malloc(sizeof *link);
    if (!link)
        return bd_no_memory(err);
    *link = (bd_capture){outer, *inner};
    LL_PREPEND(scope->captures, link);
    scope->capture_count++;
    return BD_OK;
}

static bd_status find_outside(bd_scope *scope, const char *name, bd_value **out, bd_error *err)
{
    if (!scope->parent)
        return bd_fail(err, BD_INVALID, "value '%s' is not defined", name);
    BD_TRY(bd_scope_find(scope->parent, name, out, err));
    if (*out && scope->graph != scope->parent->graph) {
        BD_TRY(bd_fold_weights(scope->parent, *out, err));
        BD_TRY(capture(scope, *out, out, err));
    }
    return bd_scope_define(scope, name, *out, err);
}

bd_status bd_scope_find(bd_scope *scope, const char *name, bd_value **out, bd_error *err)
{
    *out = NULL;
    if (!*name)
        return BD_OK;
    bd_binding *binding = find_here(scope, name);
    if (!binding)
        return find_outside(scope, name, out, err);
    if (binding->producer) /* not yet imported if it is a Constant, or the graph is unsorted */
        BD_TRY(import_with_sources(scope, binding->producer, name, err));
    else if (!binding->value && (binding->initializer || binding->sparse_initializer))
        BD_TRY(read_initializer(scope, name, binding, err));
    *out = binding->value;
    return BD_OK;
}

bd_status bd_scope_import_graph(bd_scope *scope, const onnx_graph *proto, bd_value **outputs, bd_error *err)
{
    BD_TRY(declare_nodes(scope, proto->node, proto->n_node, err));
    for (size_t i = 0; i < proto->n_output; i++)
        expect_lookup(scope, onnx_text(proto->output[i]->name));
    BD_TRY(import_nodes(scope, proto->n_node, err));
    for (size_t i = 0; i < proto->n_output; i++) {
        const char *name = onnx_text(proto->output[i]->name);
        BD_TRY(bd_scope_find(scope, name, &outputs[i], err));
        if (!outputs[i])
            return bd_fail(err, BD_INVALID, "output '%s' has no value", name);
    }
    return BD_OK;
}

bd_status bd_scope_import_function(bd_scope *scope, const onnx_function *proto, size_t count,
                                   bd_value **outputs, bd_error *err)
{
    BD_TRY(declare_nodes(scope, proto->node, proto->n_node, err));
    for (size_t i = 0; i < count; i++)
        expect_lookup(scope, proto->output[i]);
    BD_TRY(import_nodes(scope, proto->n_node, err));
    for (size_t i = 0; i < count; i++)
        BD_TRY(bd_scope_find(scope, proto->output[i], &outputs[i], err));
    return BD_OK;
}

void bd_scope_release(bd_scope *scope)
{
    for (bd_binding *binding = scope->bindings; binding; binding = binding->hh.next)
        if (binding->value)
            bd_value_drop(binding->value);
    BD_HASH_FREE(scope->bindings);
    while (scope->captures) {
        bd_capture *first = scope->captures;
        scope->captures = first->next;
        free(first);
    }
    free(BD_TAKE(scope->visits));
}
