/* src/model/graph/evaluate.h: what can be learnt of one node for one member, ahead of running it. */
#pragma once

#include "model/graph/operator.h"

typedef struct bd_resolved {
    bd_stacking stacking; /* verified against the shapes */
    size_t out_bytes;     /* of all outputs */
    size_t scratch_bytes;
    double flops; /* 0 unless the operator counts them */
    double work;
    bool is_view; /* see keeps_order */
} bd_resolved;

/* Infers and checks the shapes of `out`, whose data is left NULL. Not for a `compute` operator. */
BD_MUST_USE bd_status bd_node_resolve(const bd_node *node, const nd_array *in, nd_array *out,
                                      bd_resolved *resolved, bd_error *err);

/* The work of a step beyond its counted operations: that of moving its operands. */
double bd_node_traffic(const bd_node *node, const nd_array *in, const nd_array *out);

/* Clears `out` and sets its types. */
void bd_node_blank_outputs(const bd_node *node, nd_array *out);

/* False for a node whose subgraphs are not planned yet, too. */
bool bd_can_run_ahead_of_time(const bd_node *node);

/* Computes a packed node from inputs that are all known, for folding. *folded is false, with no
 * outputs, if the allowance does not cover it or the node cannot run ahead of time. Otherwise the
 * caller releases them. The allowance's work is counted down. */
BD_MUST_USE bd_status bd_node_evaluate(const bd_node *node, const nd_array *in, nd_array *out,
                                       nd_allowance *allowance, bool *folded, bd_error *err);
