/* src/model/passes/match.h: finding patterns of nodes. Everything here accepts NULL nodes and values,
 * which match nothing, so that steps of a pattern can be chained without a check between them. */
#pragma once

#include "core/nn/common/epilogue.h"
#include "model/graph/edit.h"

/* `op` is "Name" for ONNX's own, "ms.Name" for onnxruntime's, and ".Name" for an internal one. */
bool bd_is(const bd_node *node, const char *op);
const bd_operator *bd_named_operator(const char *op, int opset);

static inline bd_value *bd_input(const bd_node *node, size_t index)
{
    return node ? bd_node_input(node, index) : NULL;
}

static inline bd_value *bd_result(const bd_node *node)
{
    return node ? node->outputs[0] : NULL;
}

/* Whether nothing but the first output is there. */
bool bd_has_one_result(const bd_node *node);

/* The value's producer, or its only reader, if that is an `op`. */
bd_node *bd_producer(const bd_value *value, const char *op);
bd_node *bd_reader(const bd_value *value, const char *op);

/* Whether it is a Shape of all the axes. PyTorch's newer exporter spells out start = 0. */
bool bd_is_whole_shape(const bd_node *node);

/* The input of a node with two that is not `value`; NULL if `value` is neither. */
bd_value *bd_other_input(const bd_node *node, const bd_value *value);

/* The one element of a float32 constant, and NaN for any other value. */
float bd_number(const bd_value *value);

/* Whether a number is `expected`, to the digits that exporters write. */
bool bd_is_near(float number, double expected);

/* If the node multiplies or divides by a constant number: what it scales, and the factor. */
bd_value *bd_scaled_input(const bd_node *node, float *factor);

/* If the node adds a constant number: what it adds to, and the number. */
bd_value *bd_shifted_input(const bd_node *node, float *number);

/* What the node does to its first input, if an epilogue can do the same; else ND_ACT_NONE. */
nd_activation bd_activation_of(const bd_node *node);

typedef struct bd_permutation {
    int64_t rank; /* 0 for none */
    int64_t axes[ND_MAX_RANK];
} bd_permutation;

/* What a Transpose with a valid `perm`, a ChannelsFirst or a ChannelsLast does. */
bd_permutation bd_permutation_of(const bd_node *node);

/* What ChannelsLast, or else ChannelsFirst, does at that rank. */
bd_permutation bd_layout_permutation(bool to_last, int rank);

/* The one that does `first` and then `second`, which have one rank. */
bd_permutation bd_permutation_then(const bd_permutation *first, const bd_permutation *second);

bool bd_permutation_is_identity(const bd_permutation *permutation);

/* The constant axes of a reduction, as an attribute or as an input; NULL if it has none. */
const nd_array *bd_reduced_axes(const bd_node *node);

enum {
    BD_MAX_MATCH = 24
};

/* The nodes of a pattern, in any order. To backtrack, restore `count`. */
typedef struct bd_match {
    size_t count;
    bd_node *nodes[BD_MAX_MATCH];
} bd_match;

/* Adds the node, once, and returns it. */
bd_node *bd_take(bd_match *match, bd_node *node);

bool bd_match_holds(const bd_match *match, const bd_node *node);
