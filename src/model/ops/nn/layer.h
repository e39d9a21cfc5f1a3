/* src/model/ops/nn/layer.h: layers, the internal operators that multiply by packed constant weights.
 * Their channels are the last axis of their output, and their kernels can take an epilogue. */
#pragma once

#include "core/nn/common/epilogue.h"
#include "core/nn/weights/weights.h"
#include "model/graph/operator.h"

/* A layer's inputs. All but the first are constant, and the bias is one value for each channel. */
enum {
    BD_LAYER_INPUT,
    BD_LAYER_WEIGHTS,
    BD_LAYER_BIAS,
    BD_LAYER_SCALES, /* this and the next only with integer weights */
    BD_LAYER_ZERO_POINTS,
    BD_LAYER_INPUT_GRID, /* this and the next only where the model fixes them; see bd_grid_of */
    BD_LAYER_OUTPUT_GRID,
    BD_LAYER_INPUT_COUNT,
};

/* The inputs of FusedLayer, whose first stage is a layer. */
enum {
    BD_FUSED_INPUT,
    BD_FUSED_RESIDUAL,
    BD_FUSED_BIAS, /* instead of the layer's own */
    BD_FUSED_INPUT_COUNT,
};

/* An epilogue for several calls, each of which has its own residual. */
typedef struct bd_tail {
    const nd_array *bias;
    bool has_residual; /* as input BD_FUSED_RESIDUAL */
    nd_activation activation;
    nd_quantization residual_grid; /* if an integer layer gets it as bytes */
} bd_tail;

static inline nd_epilogue bd_tail_epilogue(const bd_tail *tail, const bd_member_call *call)
{
    return (nd_epilogue){tail->bias, tail->has_residual ? &call->in[BD_FUSED_RESIDUAL] : NULL,
                         tail->activation};
}

/* Runs a layer's kernel. `count` is 1 unless the operator has a run_ragged. */
typedef bd_status bd_layer_apply(const bd_node *node, const bd_member_call *calls, size_t count,
                                 const bd_tail *tail, nd_context *ctx);

/* How a layer's state begins. `prepare` fills all but `packed`. */
typedef struct bd_layer {
    bd_layer_apply *apply;
    nd_shape weights;
    int channel_axis;   /* of the weights */
    bool takes_matrix;  /* it stands for a Gemm, whose input has rank 2 */
    bool is_transposed; /* of a convolution */
    nd_buffer
        *packed; /* adopts an nd_packed, an nd_conv or an nd_conv3d; layers with the same weights share it */
    /* Optional: packs weights that are no plain matrix, and reserves the memory for it. */
    bd_status (*pack_matrix)(const bd_node *node, nd_packed **out, bd_error *err);
} bd_layer;

static inline int64_t bd_layer_channels(const bd_layer *layer)
{
    return layer->weights.dims[layer->channel_axis];
}

/* The `prepare` and the `infer` of a layer whose weights are a matrix. */
bd_status bd_layer_prepare_rows(bd_node *node, bd_layer_apply *apply);
bd_infer_fn bd_layer_infer_rows;

/* These are the same for every layer. Packing a second time does nothing. */
bd_status bd_layer_pack(bd_node *node, const bd_model_target *target, bd_error *err);
void bd_layer_release(bd_node *node);
bd_cost_fn bd_layer_flops;
bd_run_fn bd_layer_run;
bd_ragged_fn bd_layer_run_ragged;

#define BD_LAYER_FIELDS                                                                                      \
    .domain = BD_INTERNAL_DOMAIN, .inputs = {2, BD_LAYER_INPUT_COUNT}, .dtypes = ND_TYPE(ND_F32),            \
    .flags = BD_OP_KEEPS_RANK, .pack = bd_layer_pack, .release = bd_layer_release, .flops = bd_layer_flops,  \
    .run = bd_layer_run

/* NULL unless the node is a layer. */
static inline const bd_layer *bd_as_layer(const bd_node *node)
{
    return node->op->pack == bd_layer_pack ? node->state : NULL;
}

/* That of a FusedLayer; NULL for a layer. */
static inline bd_value *bd_layer_residual(const bd_node *node)
{
    return bd_as_layer(node) ? NULL : bd_node_input(node, BD_FUSED_RESIDUAL);
}

/* The layer that a node is, or that a FusedLayer holds, and what follows its sums. NULL for any other. */
const bd_node *bd_layer_within(const bd_node *node, bd_tail *tail);

/* Whether the kernel of a layer or a FusedLayer suits operands of these shapes, which `infer` has passed. */
bool bd_layer_fits(const bd_node *node, const nd_array *in, const nd_array *out);
