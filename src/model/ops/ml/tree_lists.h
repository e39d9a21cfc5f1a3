/* src/model/ops/ml/tree_lists.h: reads trees from the parallel lists of a node's attributes. */
#pragma once

#include "core/ml/forest.h"
#include "model/graph/graph.h"

/* As ND_F64. The caller releases them. */
BD_MUST_USE bd_status bd_read_base_values(const bd_node *node, nd_array *out, bd_error *err);

/* Whether a classifier's weights are all for class 0 or all for class 1, and if so whether none is
 * negative. */
BD_MUST_USE bd_status bd_inspect_class_weights(const bd_node *node, bool *is_single, bool *are_positive,
                                               bd_error *err);

/* The older operators name a node by its tree's id and its own. Their weights are in the attributes
 * that start with `prefix`: "class" or "target". With `is_single` they all go to target 0. */
BD_MUST_USE bd_status bd_add_trees_by_id(const bd_node *node, const char *prefix, bool is_single,
                                         nd_forest *forest, bd_error *err);

/* TreeEnsemble lists branches and leaves apart, and names them by position. */
BD_MUST_USE bd_status bd_add_trees_by_position(const bd_node *node, nd_forest *forest, bd_error *err);
