/* src/model/graph/edit.h: builds and rewrites a graph, keeping use counts and reader lists right.
 *
 * Each call takes time in proportion to what it touches, never to the size of the graph. A value
 * lives as long as its graph, even when nothing makes or reads it any more. To fuse nodes: add the
 * new one before the last of the old, bd_graph_replace_uses of the old result, and then remove the
 * old nodes or leave them to bd_graph_remove_dead. */
#pragma once

#include "model/graph/operator.h"

/* A value of unknown rank that nothing produces yet. The name is copied. */
BD_MUST_USE bd_status bd_graph_add_value(bd_graph *graph, const char *name, bd_value **out, bd_error *err);

/* Shares or copies the array, as bd_array_keep does. */
BD_MUST_USE bd_status bd_graph_add_constant(bd_graph *graph, const char *name, const nd_array *array,
                                            bd_value **out, bd_error *err);

/* Each may be called once. The lists are copied. */
BD_MUST_USE bd_status bd_graph_set_inputs(bd_graph *graph, bd_value *const *values, size_t count,
                                          bd_error *err);
BD_MUST_USE bd_status bd_graph_set_outputs(bd_graph *graph, bd_value *const *values, size_t count,
                                           bd_error *err);

/* Everything is copied, so another node's lists will do. */
typedef struct bd_node_spec {
    const bd_operator *op;
    const char *name;
    int opset;
    bd_value *const *inputs;  /* NULL where one is left out */
    bd_value *const *outputs; /* from bd_graph_add_value; without a list, new ones are made */
    bd_attribute *attributes; /* subgraphs are moved into the node, leaving NULL here */
    size_t input_count, output_count, attribute_count, capture_count;
} bd_node_spec;

/* Entries for a spec's attributes. They live until the end of the block. */
#define BD_ATTR(key, ...) ((bd_attribute){.name = (key), .value = nd_borrow(__VA_ARGS__)})
#define BD_ATTR_INT(key, number) BD_ATTR(key, &(int64_t){number}, ND_I64, ND_SCALAR)
#define BD_ATTR_FLOAT(key, number) BD_ATTR(key, &(float){number}, ND_F32, ND_SCALAR)
#define BD_ATTR_INTS(key, list, count) BD_ATTR(key, list, ND_I64, ND_SHAPE(count))

/* Checks the spec against its operator's entry, presets the outputs' types and ranks, runs
 * op->prepare, and inserts the node before `before`, or last if that is NULL. On failure the graph
 * computes what it did, and the message does not name the node. `out` may be NULL. */
BD_MUST_USE bd_status bd_graph_add_node(bd_graph *graph, bd_node *before, const bd_node_spec *spec,
                                        bd_node **out, bd_error *err);

/* Appends other's origins to the node's, or `other` itself if it has none. */
BD_MUST_USE bd_status bd_node_absorb(bd_node *node, const bd_node *other, bd_error *err);

/* Whatever read `old`, the graph's outputs included, now reads `replacement`. */
void bd_graph_replace_uses(bd_graph *graph, bd_value *old, bd_value *replacement);

/* Moves a node that has one input to the earliest place where it can run. */
void bd_graph_hoist_node(bd_graph *graph, bd_node *node);

/* Frees a node whose outputs nothing reads. */
void bd_graph_remove_node(bd_graph *graph, bd_node *node);

/* Removes every node and frees every constant that no output depends on. Subgraphs are left alone. */
void bd_graph_remove_dead(bd_graph *graph);

/* If the node's inputs are all constant and the allowance covers it, turns its outputs
 * into constants and removes the node. Otherwise, and on any failure but BD_PANIC, the node stays as it was.
 */
BD_MUST_USE bd_status bd_graph_fold(bd_graph *graph, bd_node *node, nd_allowance *allowance, bool *folded,
                                    bd_error *err);

/* Whether it is a Transpose that swaps the axes of a constant FP32 matrix with elements. Accepts NULL. */
bool bd_transposes_weights(const bd_node *node);

/* Whether a constant has only `uses` uses and shares its elements with nothing, so that whoever has those
 * uses may overwrite them. */
static inline bool bd_owns_constant(const bd_value *value, size_t uses)
{
    return value->uses == uses && value->constant.buffer && nd_buffer_is_unique(value->constant.buffer);
}

/* A use by nobody, which keeps a constant's elements while its readers come and go. */
static inline void bd_value_hold(bd_value *value)
{
    value->uses++;
}
void bd_value_drop(bd_value *value);

/* The node that is the value's one use, or NULL: also if that use is as the graph's output. */
static inline bd_node *bd_value_only_reader(const bd_value *value)
{
    return value->uses == 1 && value->readers ? value->readers->node : NULL;
}
