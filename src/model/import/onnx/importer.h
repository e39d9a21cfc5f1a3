/* src/model/import/onnx/importer.h: what the files that turn a file's nodes into a graph's share. */
#pragma once

#include "model/graph/edit.h"
#include "model/graph/signature.h"
#include "model/graph/types.h"
#include "model/import/common/options.h"
#include "model/import/onnx/catalog.h"
#include "model/import/onnx/tensor.h"

typedef struct bd_importer {
    bd_onnx_store store;
    bd_onnx_catalog *catalog;
    const bd_import_options *options;
    const bd_model_target *target;
    bd_graph *main_graph;
    uint64_t folded_bytes;
    double folded_work;
    int depth;            /* of nodes being imported within each other */
    bool error_has_place; /* only the innermost node is named, or deep nesting would crowd out the cause */
} bd_importer;

/* A call of one of the model's functions, while its body is inlined. */
typedef struct bd_frame {
    const onnx_function *function;
    const onnx_node *call;
    const char *name;
    const struct bd_frame *caller;
} bd_frame;

/* A value of the enclosing graph, and what stands for it in a subgraph. */
typedef struct bd_capture {
    bd_value *outer, *inner;
    struct bd_capture *next;
} bd_capture;

/* The names of one graph or function body. The caller sets the fields up to `frame`, and zeroes the rest. */
typedef struct bd_scope {
    bd_importer *importer;
    bd_graph *graph;         /* where its nodes go: the parent's, if it is being inlined */
    struct bd_scope *parent; /* whose names it sees too */
    const bd_frame *frame;   /* NULL outside functions */
    struct bd_binding *bindings;
    struct bd_visit *visits;
    bd_capture *captures;
    size_t capture_count;
} bd_scope;

/* onnx.c. As in a bd_port; the rank is -1 too if it is past ND_MAX_RANK or the value is no tensor. */
nd_shape bd_declared_shape(const onnx_value_info *info);

/* onnx.c. Sets the type and the shape of a port that is a tensor, or an optional one. Accepts NULL. */
BD_MUST_USE bd_status bd_read_port_type(const Onnx__TypeProto *type, bd_port *port, bd_error *err);

/* onnx.c. Replaces *value with its conversion to `dtype`, if that is another. */
BD_MUST_USE bd_status bd_convert_value(bd_graph *graph, const char *name, nd_dtype dtype, bd_value **value,
                                       bd_error *err);

/* inputs.c. Sets the inputs of the main graph and of the signature, once the initializers are declared. */
BD_MUST_USE bd_status bd_import_inputs(bd_scope *scope, const onnx_model *model, bd_signature *signature,
                                       bd_error *err);

/* inputs.c. Puts a map's keys and values in its place, as the spec's inputs. */
BD_MUST_USE bd_status bd_open_map(bd_node_spec *spec, bd_error *err);

/* inputs.c. Refuses a finished graph in which a map is still read as a whole. */
BD_MUST_USE bd_status bd_check_maps(const bd_graph *graph, bd_error *err);

/* scope.c. Names are borrowed from the decoded file. */

void bd_scope_release(bd_scope *scope);
#define BD_AUTO_SCOPE __attribute__((cleanup(bd_scope_release))) bd_scope

/* Each is read from the file when it is first used. */
BD_MUST_USE bd_status bd_scope_declare_initializers(bd_scope *scope, const onnx_graph *proto, bd_error *err);

bool bd_scope_is_initializer(const bd_scope *scope, const char *name);

/* What decides whether an initializer is an input with a default. */
typedef struct bd_initializer_facts {
    bool is_listed;      /* among the graph's inputs */
    bool is_weight;      /* of a layer */
    bool needs_constant; /* an operator takes it only as one */
} bd_initializer_facts;

/* These two take the name of an initializer. The facts begin as zeros, and are the caller's to fill in. */
bd_initializer_facts *bd_scope_facts(bd_scope *scope, const char *name);
void bd_scope_replace_initializer(bd_scope *scope, const char *name, bd_value *value);

/* NULL unless it is a dense one. */
const onnx_tensor *bd_scope_initializer(const bd_scope *scope, const char *name);

/* A function's argument that is left out has a NULL value. */
BD_MUST_USE bd_status bd_scope_define(bd_scope *scope, const char *name, bd_value *value, bd_error *err);

/* Imports the function's nodes and finds the first `count` of its outputs. */
BD_MUST_USE bd_status bd_scope_import_function(bd_scope *scope, const onnx_function *proto, size_t count,
                                               bd_value **outputs, bd_error *err);

/* Call once for each node, when neither it nor its subgraphs will look up a name again. The scope lets go
 * of a constant after its last reader, so that weights do not stay beside what is folded from them. */
void bd_scope_finish_reading(bd_scope *scope, const onnx_node *proto);

/* *out belongs to scope->graph. It is NULL for the empty name and for an argument that is left out. */
BD_MUST_USE bd_status bd_scope_find(bd_scope *scope, const char *name, bd_value **out, bd_error *err);

/* Imports each node after those whose outputs it reads, whatever their order, and finds the graph's outputs.
 */
BD_MUST_USE bd_status bd_scope_import_graph(bd_scope *scope, const onnx_graph *proto, bd_value **outputs,
                                            bd_error *err);

/* nodes.c. Sets outputs[i], which start as NULL, for at least each output that has a name. On BD_OK
 * each is held (bd_value_hold), since the scope that made it may be gone. */
BD_MUST_USE bd_status bd_import_node(bd_scope *scope, const onnx_node *proto, bd_value **outputs,
                                     bd_error *err);

/* nodes.c. Dequantised or transposed weights are not folded at once, since the passes may multiply by them
 * as they are. This folds them, if that is what the value is, for any other reader. Accepts NULL. */
BD_MUST_USE bd_status bd_fold_weights(bd_scope *scope, bd_value *value, bd_error *err);

/* attributes.c. Fills spec->attributes with all but the subgraphs, and leaves room for those. Whatever
 * happens the caller releases them. */
BD_MUST_USE bd_status bd_import_attributes(bd_scope *scope, const onnx_node *proto, bd_node_spec *spec,
                                           bd_error *err);
void bd_release_attributes(bd_node_spec *spec);

/* subgraphs.c. Adds the node's subgraphs to the spec's attributes, and what they capture to its inputs.
 * *inputs is the spec's list, which grows. */
BD_MUST_USE bd_status bd_import_subgraphs(bd_scope *scope, const onnx_node *proto, bd_node_spec *spec,
                                          bd_value ***inputs, bd_error *err);

/* Imports one branch of an If in place of the node, and holds its outputs. */
BD_MUST_USE bd_status bd_inline_branch(bd_scope *scope, const onnx_node *proto, bool condition,
                                       bd_value **outputs, bd_error *err);

static inline void bd_hold_all(bd_value *const *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (values[i])
            bd_value_hold(values[i]);
}
