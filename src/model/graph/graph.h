/* src/model/graph/graph.h: a model as nodes and values, from import until its plan is freed.
 * One thread builds and rewrites a graph; once planned it is only read. */
#pragma once

#include "base/util.h"
#include "core/nn/weights/weights.h"
#include "core/ops/create.h"

typedef struct bd_operator bd_operator;
typedef struct bd_node bd_node;
typedef struct bd_graph bd_graph;
typedef struct bd_plan bd_plan;

/* One place that reads a value. */
typedef struct bd_use {
    bd_node *node; /* NULL for one of the graph's outputs */
    size_t index;  /* among that node's inputs, or the graph's outputs */
    struct bd_use *prev, *next;
} bd_use;

/* A tensor, or a sequence of tensors. FP16 and BF16 values are held as ND_F32: the types themselves
 * appear only as a model's inputs and outputs, next to a conversion. */
typedef struct bd_value {
    char *name;
    nd_dtype dtype;   /* of the elements; always known at load */
    bool is_sequence; /* then its array is a scalar whose adopted buffer holds the tensors */
    int rank;         /* -1 unless it is the same for every request and known at load */
    bool is_constant;
    int narrow_bits;   /* 2 or 4 for INT4 and the like, each of which is held in a byte; else 0 */
    nd_array constant; /* dense, c order; released when the last use goes */
    bd_node *producer; /* NULL for constants and the graph's inputs */
    size_t uses;       /* as a node's input or the graph's output */
    bd_use *readers;   /* those uses, linked by `next`, in no set order */
    size_t id;         /* its index in graph->values */
} bd_value;

/* Numbers and strings are arrays too: ND_I64, ND_F32 or ND_STRING (with a zero after each string's
 * bytes), of rank 0 for one and rank 1 for a list. */
typedef struct bd_attribute {
    char *name;
    nd_array value;
    bd_graph *graph; /* or a subgraph, whose inputs are its own and then the node's captures */

    /* The executor sets these for a subgraph, when it plans the outer graph. */
    bd_plan *plan;
    bd_status (*call)(bd_plan *plan, const nd_array *in, nd_array *out, nd_context *ctx);
    bool is_random; /* it holds a BD_OP_RANDOM, at any depth */
} bd_attribute;

/* A node of the file that was fused into another. */
typedef struct bd_origin {
    char *name;
    const char *op;
} bd_origin;

struct bd_node {
    const bd_operator *op;
    char *name; /* never empty */
    int opset;  /* the version of the operator's domain that the model imports */
    size_t input_count, output_count, attribute_count;
    size_t capture_count; /* the last inputs are outer values that its subgraphs read */
    bd_value **inputs;    /* NULL where an optional one is left out */
    bd_value **outputs;   /* likewise */
    bd_use *links;        /* one for each input */
    bd_attribute *attributes;
    bd_origin *origins; /* what it was fused from, in order; none if it is itself a node of the file */
    size_t origin_count;
    void *state;          /* op->state_size bytes, zeroed before op->prepare */
    bd_node *prev, *next; /* a utlist doubly linked list, in an order that can run */
};

/* What the passes rewrite a model for, and what its weights are packed for. */
typedef struct bd_model_target {
    nd_precision precision;
    nd_stream *stream; /* on its device, and open only during the load; NULL for the CPU */
} bd_model_target;

struct bd_graph {
    bd_model_target target; /* the same in its subgraphs */
    bd_node *nodes;
    bd_value **values, **inputs, **outputs; /* an output may be an input, a constant or a repeat */
    size_t value_count, input_count, output_count;
    size_t value_capacity;
    bd_use *output_links;
    nd_shape *declared_shapes; /* of a subgraph's outputs, as in a bd_port. Files often get them wrong */
    uint64_t stored_bytes;     /* of the main graph: the size of its files */
};

/* Frees its subgraphs too, but not their plans. Accepts NULL. */
void bd_graph_free(bd_graph *graph);
BD_DEFINE_AUTO(bd_graph)

/* Of those values that are constants, with their text. Entries may be NULL. */
size_t bd_constant_bytes(bd_value *const *values, size_t count);

/* These two give NULL if it is left out or past the end. */
static inline bd_value *bd_node_input(const bd_node *node, size_t index)
{
    return index < node->input_count ? node->inputs[index] : NULL;
}

static inline bd_value *bd_node_output(const bd_node *node, size_t index)
{
    return index < node->output_count ? node->outputs[index] : NULL;
}

/* NULL unless the input is there and constant. */
static inline const nd_array *bd_node_constant(const bd_node *node, size_t index)
{
    const bd_value *value = bd_node_input(node, index);
    return value && value->is_constant ? &value->constant : NULL;
}

/* Replaces an input, or drops it if value is NULL, and keeps the use counts right. */
void bd_node_set_input(bd_node *node, size_t index, bd_value *value);

/* Attributes are checked against op->attributes before op->prepare, so reading them cannot fail.
 * Read them in prepare and keep them in the node's state: these search by name. */
const bd_attribute *bd_attr(const bd_node *node, const char *name); /* NULL if absent */
int64_t bd_attr_int(const bd_node *node, const char *name, int64_t fallback);
float bd_attr_float(const bd_node *node, const char *name, float fallback);
const char *bd_attr_string(const bd_node *node, const char *name, const char *fallback);
const nd_array *bd_attr_array(const bd_node *node, const char *name); /* a list or tensor; NULL if absent */

/* Of the text that a dense array of strings points at; 0 for any other type. */
size_t bd_text_bytes(const nd_array *array);

/* A dense c-order array on the host that outlives `array` and the bytes of its strings. It shares where it
 * can. */
BD_MUST_USE bd_status bd_array_keep(const nd_array *array, nd_array *out, bd_error *err);
