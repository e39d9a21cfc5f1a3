/* src/model/passes/passes.h: rewrites that make an imported graph faster, for every input shape. */
#pragma once

#include "model/graph/graph.h"
#include "model/graph/signature.h"

/* Makes constants of the extents that the inputs' declared shapes fix. Call it before bd_graph_optimize; the
 * graph must then get only inputs that fit the signature. */
BD_MUST_USE bd_status bd_fix_extents(bd_graph *graph, const bd_signature *signature, bd_error *err);

/* Call it between import and planning; it covers subgraphs too. The graph's inputs and outputs stay
 * as they are. After a failure the graph is only fit to be freed. */
BD_MUST_USE bd_status bd_graph_optimize(bd_graph *graph, bd_error *err);
