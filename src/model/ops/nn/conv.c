/* Convolutions. The passes turn the usual ones into ChannelsLastConv and ChannelsLastConvTranspose. */
#include "model/ops/nn/conv.h"

#include "core/nn/conv/volume.h"
#include "model/ops/nn/pool.h"
#include "model/ops/nn/shapes.h"
#include "model/ops/nn/stages.h"
#include "model/ops/nn/window.h"

static bd_status prepare_conv(bd_node *node, bd_error *err)
{
    const nd_array *weights = bd_node_constant(node, 1);
    node->outputs[0]->rank = node->inputs[1]->rank;
    if (weights) {
        int64_t groups;
        BD_TRY(bd_window_read(node, &weights->shape, &(bd_window){0}, err));
        BD_TRY(bd_conv_groups(node, &weights->shape, &groups, err));
    }
    return bd_prepare_alike(node, err);
}

static bd_status infer_conv(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(bd_conv_geometry(node, &in[0].shape, &in[1], &(nd_general_conv){0}, &out[0].shape, err));
    return bd_expect_shape(bd_optional(node, in, 2), "the bias", ND_SHAPE(out[0].shape.dims[1]), err);
}

double bd_conv_scratch(const bd_node *node, const nd_array *in, const nd_array *out)
{
    nd_general_conv convolution;
    bd_error ignored;
    if (bd_conv_geometry(node, &in[0].shape, &in[1], &convolution, &(nd_shape){0}, &ignored) != BD_OK)
        return 0;
    return nd_conv_general_scratch(&convolution, in, out) *
           (in->dtype == ND_F32 ? sizeof(float) : sizeof(double));
}

static bd_status run_conv(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_general_conv convolution;
    BD_TRY(bd_conv_geometry(node, &in[0].shape, &in[1], &convolution, &(nd_shape){0}, ctx->err));
    convolution.bias = bd_optional(node, in, 2);
    return nd_conv_general(&convolution, &in[0], &out[0], ctx);
}

bd_status bd_conv_layer_slide(const bd_conv_layer *state, const nd_shape *image, nd_pads *pads, nd_shape *out,
                              bd_error *err)
{
    nd_sliding sliding;
    BD_TRY(bd_window_slide(&state->window, image, 1, &sliding, out, err));
    bd_window_as_2d(&sliding, &(nd_window){0}, pads);
    out->dims[out->rank - 1] = bd_layer_channels(&state->layer);
    return BD_OK;
}

static bd_status slide(const bd_node *node, const nd_shape *image, nd_sliding *sliding, nd_shape *out,
                       bd_error *err)
{
    const bd_conv_layer *state = node->state;
    BD_TRY(state->layer.is_transposed ? bd_window_spread(node, &state->window, image, 1, sliding, out, err)
                                      : bd_window_slide(&state->window, image, 1, sliding, out, err));
    out->dims[out->rank - 1] = bd_layer_channels(&state->layer);
    return BD_OK;
}

static bd_status apply_conv(const bd_node *node, const bd_member_call *call, size_t count BD_UNUSED,
                            const bd_tail *tail, nd_context *ctx)
{
    const void *packed = nd_buffer_data(((const bd_layer *)node->state)->packed);
    nd_sliding sliding;
    BD_TRY(slide(node, &call->in->shape, &sliding, &(nd_shape){0}, ctx->err));
    nd_epilogue epilogue = bd_tail_epilogue(tail, call);
    if (sliding.axes == 3)
        return nd_conv3d_run(packed, call->in, sliding.before, &epilogue, call->out, ctx);
    nd_pads pads;
    bd_window_as_2d(&sliding, &(nd_window){0}, &pads);
    nd_array x = bd_image_as_2d(call->in);
    nd_array out = bd_image_as_2d(call->out);
    return nd_conv_run(packed, &x, &pads, &epilogue, &out, ctx);
}

bd_status bd_conv_layer_prepare(bd_node *node, bd_layer_apply *apply, bd_error *err)
{
    bd_conv_layer *state = node->state;
    state->layer = (bd_layer){apply, bd_node_constant(node, BD_LAYER_WEIGHTS)->shape};
    BD_TRY(bd_window_read(node, &state->layer.weights, &state->window, err));
    return bd_conv_groups(node, &state->layer.weights, &state->groups, err);
}

static bd_status prepare_packed(bd_node *node, bd_error *err)
{
    return bd_conv_layer_prepare(node, apply_conv, err);
}

static bd_status prepare_transposed(bd_node *node, bd_error *err)
{
    BD_TRY(prepare_packed(node, err));
    ((bd_layer *)node->state)->is_transposed = true;
    return BD_OK;
}

bd_status bd_conv_layer_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    const bd_conv_layer *state = node->state;
    BD_TRY(slide(node, &in[0].shape, &(nd_sliding){0}, &out[0].shape, err));
    int last = in[0].shape.rank - 1;
    return bd_expect_channels(in[0].shape.dims[last], state->layer.weights.dims[1] * state->groups, err);
}

bool bd_can_be_link(const bd_node *node)
{
    const bd_node *layer = node ? bd_layer_within(node, &(bd_tail){0}) : NULL;
    if (!layer || layer->op->prepare != prepare_packed)
        return false;
    const bd_layer *state = layer->state;
    return state->weights.rank == 4 && nd_conv_winograd_bytes(nd_buffer_data(state->packed)) == 0;
}

static bd_status describe_link(const bd_node *stage, const nd_array *in, const nd_shape *image, nd_link *link,
                               bd_error *err)
{
    if (bd_is_sliding_pool(stage))
        return bd_pool_link(stage, image, link, err);
    bd_tail tail;
    const bd_conv_layer *state = bd_layer_within(stage, &tail)->state;
    *link = (nd_link){nd_buffer_data(state->layer.packed),
                      .epilogue = bd_tail_epilogue(&tail, &(bd_member_call){in})};
    return bd_conv_layer_slide(state, image, &link->pads, &link->out_shape, err);
}

/* Returns how many links there are, or 0 if an epilogue would have to broadcast. */
static size_t find_links(const bd_node *node, const nd_array *in, const nd_array *out, nd_link *links)
{
    const nd_shape *shape = &in[BD_FUSED_INPUT].shape;
    size_t count = 0;
    for (const bd_node *stage = bd_attr(node, BD_STAGES)->graph->nodes; stage; stage = stage->next) {
        nd_link *link = &links[count++];
        bd_error ignored;
        if (describe_link(stage, in, shape, link, &ignored) != BD_OK)
            return 0;
        shape = &link->out_shape;
    }
    const nd_array *residual = bd_optional(node, in, BD_FUSED_RESIDUAL);
    bool fits = nd_shape_equal(shape, &out->shape) && (!residual || nd_shape_equal(shape, &residual->shape));
    return fits ? count : 0;
}

static void stack_chain(const bd_node *node, const nd_array *in, const nd_array *out, bd_stacking *stacking)
{
    nd_link links[ND_MAX_LINKS];
    if (find_links(node, in, out, links) > 0)
        *stacking = (bd_stacking){1, BD_INPUT(BD_FUSED_INPUT) | BD_INPUT(BD_FUSED_RESIDUAL)};
}

static double chain_scratch(const bd_node *node, const nd_array *in, const nd_array *out)
{
    nd_link links[ND_MAX_LINKS];
    return find_links(node, in, out, links) > 0 ? 0 : bd_stages_scratch(node, in);
}

static bd_status run_chain(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_link links[ND_MAX_LINKS];
    size_t count = find_links(node, in, out, links);
    BD_TRY(bd_stages_run(node, in, out, count > 0, ctx));
    return count > 0 ? nd_conv_chain(links, count, &in[BD_FUSED_INPUT], out, ctx) : BD_OK;
}

#define CONV_FIELDS                                                                                          \
    .inputs = {2, 3}, .dtypes = ND_FLOATS, .note = "at most 3 spatial axes", .prepare = prepare_conv,        \
    .infer = infer_conv, .stacking = bd_stack_examples, .flops = bd_conv_flops, .scratch = bd_conv_scratch,  \
    .device = BD_DEVICE_STACKS, .run = run_conv

static const bd_operator operators[] = {
    {.name = "Conv", CONV_FIELDS, .attributes = BD_CONV_ATTRIBUTES},
    {.name = "ConvTranspose",
     CONV_FIELDS,
     .attributes = BD_CONV_ATTRIBUTES " output_padding:I output_shape:I",
     .variant = true},
    {.name = "ChannelsLastConv",
     BD_LAYER_FIELDS,
     .attributes = BD_CONV_ATTRIBUTES,
     .state_size = sizeof(bd_conv_layer),
     .prepare = prepare_packed,
     .device = BD_DEVICE_STACKS,
     .infer = bd_conv_layer_infer,
     .stacking = bd_stack_examples},
    /* Its weights have the output channels first, as every layer's do. */
    {.name = "ChannelsLastConvTranspose",
     BD_LAYER_FIELDS,
     .attributes = BD_CONV_ATTRIBUTES " output_padding:I output_shape:I",
     .state_size = sizeof(bd_conv_layer),
     .prepare = prepare_transposed,
     .device = BD_DEVICE_UNFUSED,
     .infer = bd_conv_layer_infer,
     .stacking = bd_stack_examples},
    {.name = "ConvChain",
     .domain = BD_INTERNAL_DOMAIN,
     .inputs = {1, 2},
     .dtypes = ND_TYPE(ND_F32),
     .attributes = "stages:g!",
     .infer = bd_stages_infer,
     .stacking = stack_chain,
     .flops = bd_stages_flops,
     .scratch = chain_scratch,
     .device = BD_DEVICE_UNFUSED,
     .run = run_chain},
};
BD_OPERATOR_FAMILY(bd_conv_family, operators);
