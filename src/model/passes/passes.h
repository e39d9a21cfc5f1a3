/* src/model/passes/passes.h: rewrites that make an imported graph faster, for every input shape. */
#pragma once

#include "model/graph/graph.h"

/* Call it between import and planning; it covers subgraphs too. The graph's inputs and outputs stay
 * as they are. After a failure the graph is only fit to be freed. */
BD_MUST_USE bd_status bd_graph_optimize(bd_graph *graph, bd_error *err);
