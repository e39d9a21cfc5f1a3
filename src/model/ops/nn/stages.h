/* src/model/ops/nn/stages.h: what all fused operators share.
 *
 * A fused node keeps the nodes that it replaced as the subgraph attribute "stages", whose inputs are
 * the node's own, less those that are left out. The stages define its meaning. They give its shapes
 * and its errors, they run when the operands do not suit its kernel, and in a panic mode they run
 * first, so that the node which made a bad value is the one that gets named. */
#pragma once

#include "model/graph/operator.h"

#define BD_STAGES "stages"

enum {
    BD_MAX_STAGE_OPERANDS = 34 /* of a fused node or of one of its stages */
};

bd_infer_fn bd_stages_infer;
bd_cost_fn bd_stages_flops;

/* The scratch of operands that do not suit the kernel. */
double bd_stages_scratch(const bd_node *node, const nd_array *in);

/* Begins a fused operator's `run`. It fills `out` unless the kernel `fits`, and then the caller does. */
BD_MUST_USE bd_status bd_stages_run(const bd_node *node, const nd_array *in, nd_array *out, bool fits,
                                    nd_context *ctx);

/* A `run_ragged` that calls `run` for one member after another. */
bd_ragged_fn bd_run_each;
