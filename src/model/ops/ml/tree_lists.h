/* src/model/ops/ml/tree_lists.h: reads trees from the parallel lists of a node's attributes. */
#pragma once

#include "core/ml/forest.h"
#include "model/graph/graph.h"

/* Both fill the nodes, weights, roots and base values. Whatever happens the caller releases them. */

/* The older operators name a node by its tree's id and its own. Their weights are in the attributes
 * that start with `prefix`: "class" or "target". */
BD_MUST_USE bd_status bd_read_trees_by_id(const bd_node *node, const char *prefix, nd_forest_spec *spec,
                                          bd_error *err);

/* TreeEnsemble lists branches and leaves apart, and names them by position. */
BD_MUST_USE bd_status bd_read_trees_by_position(const bd_node *node, nd_forest_spec *spec, bd_error *err);

void bd_release_trees(nd_forest_spec *spec);
