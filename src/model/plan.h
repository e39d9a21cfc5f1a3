/* src/model/plan.h: a finished graph, ready to run. Safe from any thread. */
#pragma once

#include "model/graph/operator.h"

/* Packs the nodes' weights and plans their subgraphs, so rewrite the graph first. The graph and the name must
 * outlive the plan. */
BD_MUST_USE bd_status bd_plan_new(bd_graph *graph, const char *model_name, bd_plan **out, bd_error *err);

/* Accepts NULL. */
void bd_plan_free(bd_plan *plan);

/* Runs one member, as a subgraph's operator does. `in` is dense and in c order; so is `out`, which
 * on BD_OK holds references that the caller releases. */
BD_MUST_USE bd_status bd_plan_call(bd_plan *plan, const nd_array *in, nd_array *out, bd_allowance *allowance,
                                   bd_error *err);

/* Computes a packed node from inputs that are all known, for folding. *folded is false, with no
 * outputs, if the allowance does not cover it or the node cannot run ahead of time. Otherwise the
 * caller releases them. The allowance's work is counted down. */
BD_MUST_USE bd_status bd_node_evaluate(const bd_node *node, const nd_array *in, nd_array *out,
                                       bd_allowance *allowance, bool *folded, bd_error *err);
