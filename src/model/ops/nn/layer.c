/* What layers share, and FusedLayer: a layer with the bias, residual and activation that follow it. */
#include "model/ops/nn/layer.h"

#include <string.h>

#include "core/nn/conv/volume.h"
#include "core/ops/copy.h"
#include "core/profiler/record.h"
#include "model/graph/edit.h"
#include "model/graph/load_memory.h"
#include "model/ops/common.h"
#include "model/ops/nn/conv.h"
#include "model/ops/nn/stages.h"

enum {
    FEATURE_SEARCH_NODES = 256
};

bd_status bd_layer_prepare_rows(bd_node *node, bd_layer_apply *apply)
{
    *(bd_layer *)node->state =
        (bd_layer){apply, bd_node_constant(node, BD_LAYER_WEIGHTS)->shape,
                   bd_attr_int(node, "transB", 0) ? 0 : 1, bd_attr_int(node, "matrix", 0)};
    return BD_OK;
}

bd_status bd_layer_infer_rows(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    const bd_layer *layer = node->state;
    if (layer->takes_matrix)
        BD_TRY(bd_expect_rank(&in[0], "A", 2, 2, err));
    const nd_shape *shape = &in[0].shape;
    int64_t depth = layer->weights.dims[1 - layer->channel_axis];
    if (shape->rank == 0 || shape->dims[shape->rank - 1] != depth)
        return bd_fail(err, BD_INVALID, "the input has shape %s; expected a last axis of %" PRId64,
                       nd_shape_text(shape).text, depth);
    out[0].shape = *shape;
    out[0].shape.dims[shape->rank - 1] = bd_layer_channels(layer);
    return BD_OK;
}

/* Whether packing gives the same for both. */
static bd_status packs_alike(const bd_node *a, const bd_node *b, bool *alike, bd_error *err)
{
    *alike = b && a->op == b->op && a->attribute_count == b->attribute_count;
    for (size_t i = BD_LAYER_WEIGHTS; *alike && i <= BD_LAYER_ZERO_POINTS; i++)
        *alike = i == BD_LAYER_BIAS || bd_node_input(a, i) == bd_node_input(b, i);
    for (size_t i = 0; *alike && i < a->attribute_count; i++) {
        const nd_array *other = bd_attr_array(b, a->attributes[i].name);
        *alike = other != NULL;
        if (other)
            BD_TRY(nd_equal(&a->attributes[i].value, other, alike, ND_HOST(err)));
    }
    return BD_OK;
}

static void drop_weights(bd_node *node)
{
    for (size_t i = BD_LAYER_WEIGHTS; i < node->input_count && i <= BD_LAYER_ZERO_POINTS; i++)
        if (i != BD_LAYER_BIAS)
            bd_node_set_input(node, i, NULL);
}

/* The weights may be consumed if every reader will take this layer's packed form instead. */
static bd_status choose_use(const bd_node *node, nd_source_use *out, bd_error *err)
{
    const bd_value *weights = node->inputs[BD_LAYER_WEIGHTS];
    bool alike = true;
    size_t uses = 0;
    for (const bd_use *use = weights->readers; use && alike; use = use->next) {
        BD_TRY(packs_alike(node, use->node, &alike, err));
        uses += alike && use->index == BD_LAYER_WEIGHTS;
    }
    *out = bd_owns_constant(weights, uses) ? ND_CONSUME : ND_PRESERVE;
    return BD_OK;
}

/* Channels are padded to whole panels. A convolution of bytes is rearranged first, and one of floats may be
 * kept in Winograd form too, which is made from one more copy. */
static bd_status reserve_to_pack(const bd_node *node, const nd_pack_options *options, bd_error *err)
{
    const bd_layer *layer = node->state;
    const nd_array *weights = &node->inputs[BD_LAYER_WEIGHTS]->constant;
    const int64_t *dims = weights->shape.dims;
    int64_t channels = bd_layer_channels(layer), groups = bd_attr_int(node, "group", 1);
    int64_t columns = groups == channels && dims[1] == 1 ? channels : channels / groups;
    size_t bytes = nd_array_bytes(weights) / (size_t)columns * (size_t)nd_packed_columns(columns);
    if (weights->shape.rank > 2 && weights->dtype != ND_F32)
        return bd_load_reserve(2 * bytes * (size_t)BD_MIN(groups, 4), err);
    int rank = weights->shape.rank;
    nd_source_use use = options->use;
    /* 16-bit weights are made from packed floats, which are consumed in turn. */
    if (options->precision == ND_PRECISION_INT16 && weights->dtype == ND_F32)
        bytes += BD_MIN(bytes, ND_LEAST_CONSUMED_BYTES);
    if (rank == 2)
        return bd_load_reserve_to_pack(bytes, use, err);
    const bd_window *own = &((const bd_conv_layer *)node->state)->window;
    nd_window window;
    bd_window_as_2d(&own->sliding, &window, &(nd_pads){0});
    if (!layer->is_transposed && nd_winograd_suits_groups(&weights->shape, &window, groups))
        return bd_load_reserve(2 * bytes + bytes / 9 * ND_WINOGRAD_POINTS, err);
    bool in_bands = groups == 1 && rank < 5 && !layer->is_transposed && !bd_window_is_dilated(own);
    return bd_load_reserve_to_pack(bytes, in_bands ? use : ND_PRESERVE, err);
}

static void free_matrix(void *packed)
{
    nd_packed_free(packed);
}

static void free_conv(void *packed)
{
    nd_conv_free(packed);
}

static void free_conv3d(void *packed)
{
    nd_conv3d_free(packed);
}

static bd_status pack_weights(const bd_node *node, const nd_pack_options *options, bd_error *err)
{
    bd_layer *layer = node->state;
    const nd_array *given = &node->inputs[BD_LAYER_WEIGHTS]->constant;
    if (layer->weights.rank == 2) {
        BD_AUTO(nd_packed) matrix = NULL;
        if (layer->pack_matrix) {
            BD_TRY(layer->pack_matrix(node, &matrix, err));
        } else {
            nd_array weights = nd_borrow_swapped(given, layer->channel_axis, 1);
            BD_TRY(nd_packed_new(&weights, options, &matrix, err));
        }
        BD_TRY(nd_buffer_adopt(matrix, free_matrix, &layer->packed, err));
        matrix = NULL;
        return BD_OK;
    }
    const bd_conv_layer *state = node->state;
    if (layer->weights.rank == 5) {
        BD_AUTO(nd_conv3d) conv = NULL;
        BD_TRY(nd_conv3d_new(given, &state->window.sliding, state->groups, layer->is_transposed, options,
                             &conv, err));
        BD_TRY(nd_buffer_adopt(conv, free_conv3d, &layer->packed, err));
        conv = NULL;
        return BD_OK;
    }
    nd_window window;
    bd_window_as_2d(&state->window.sliding, &window, &(nd_pads){0});
    const int64_t *dims = given->shape.dims;
    nd_array weights = nd_borrow_as(given, ND_SHAPE(dims[0], dims[1], window.size[0], window.size[1]));
    BD_AUTO(nd_conv) conv = NULL;
    BD_TRY((layer->is_transposed ? nd_conv_new_transposed : nd_conv_new)(&weights, &window, state->groups,
                                                                         options, &conv, err));
    BD_TRY(nd_buffer_adopt(conv, free_conv, &layer->packed, err));
    conv = NULL;
    return BD_OK;
}

/* Whether floats that a request brings reach the value past no layer and no norm. Looks at `*nodes` at most.
 */
/* NOLINTNEXTLINE(misc-no-recursion) */
static bool holds_features(const bd_value *value, int *nodes)
{
    if (!value || value->is_constant || !(ND_TYPE(value->dtype) & ND_FLOATS))
        return false;
    const bd_node *node = value->producer;
    if (!node || strcmp(node->op->name, "Cast") == 0)
        return true;
    bool normalizes = strstr(node->op->name, "Normalization") && !strstr(node->op->name, "Batch");
    if (--*nodes < 0 || normalizes || bd_layer_within(node, &(bd_tail){0}))
        return false;
    for (size_t i = 0; i < node->input_count; i++)
        if (holds_features(node->inputs[i], nodes))
            return true;
    return false;
}

/* Layers that share their packed weights all check their rows if one of them must. */
static bd_status find_if_hidden(const bd_node *node, bool *is_hidden, bd_error *err)
{
    *is_hidden = true;
    for (const bd_use *use = node->inputs[BD_LAYER_WEIGHTS]->readers; use && *is_hidden; use = use->next) {
        bool alike;
        BD_TRY(packs_alike(node, use->node, &alike, err));
        *is_hidden =
            !alike || !holds_features(use->node->inputs[BD_LAYER_INPUT], &(int){FEATURE_SEARCH_NODES});
    }
    return BD_OK;
}

bd_status bd_layer_pack(bd_node *node, const bd_model_target *target, bd_error *err)
{
    bd_layer *layer = node->state;
    if (layer->packed)
        return BD_OK;
    nd_pack_options options = {target->precision, ND_PRESERVE, bd_node_constant(node, BD_LAYER_ZERO_POINTS),
                               bd_node_constant(node, BD_LAYER_SCALES), target->stream};
    if (target->precision == ND_PRECISION_INT16)
        BD_TRY(find_if_hidden(node, &options.is_hidden, err));
    BD_TRY(choose_use(node, &options.use, err));
    if (!layer->pack_matrix)
        BD_TRY(reserve_to_pack(node, &options, err));
    BD_TRY(pack_weights(node, &options, err));
    for (bd_use *use = node->inputs[BD_LAYER_WEIGHTS]->readers, *next; use; use = next) {
        bd_node *other = use->node;
        bool alike;
        BD_TRY(packs_alike(node, other, &alike, err));
        for (next = use->next; next && next->node == other;)
            next = next->next;
        if (alike && other != node) {
            ((bd_layer *)other->state)->packed = nd_buffer_retain(layer->packed);
            drop_weights(other);
        }
    }
    drop_weights(node);
    return BD_OK;
}

void bd_layer_release(bd_node *node)
{
    nd_buffer_release(((bd_layer *)node->state)->packed);
}

double bd_layer_flops(const bd_node *node, const nd_array *in, const nd_array *out)
{
    const bd_layer *layer = node->state;
    if (layer->is_transposed)
        return 2 * (double)nd_shape_span(&in->shape, 0, in->shape.rank - 1) *
                   (double)nd_shape_count(&layer->weights) +
               (double)nd_count(out);
    int64_t depth = nd_shape_count(&layer->weights) / bd_layer_channels(layer);
    return 2 * (double)nd_count(&out[0]) * (double)depth;
}

bd_status bd_layer_run_ragged(const bd_node *node, const bd_member_call *calls, size_t count, nd_context *ctx)
{
    const bd_layer *layer = node->state;
    return layer->apply(node, calls, count, &(bd_tail){bd_node_constant(node, BD_LAYER_BIAS)}, ctx);
}

bd_status bd_layer_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    return bd_layer_run_ragged(node, &(bd_member_call){in, out}, 1, ctx);
}

typedef struct fused_state {
    const bd_graph *stages;
    nd_activation activation;
} fused_state;

static bd_status prepare_fused(bd_node *node, bd_error *err BD_UNUSED)
{
    *(fused_state *)node->state = (fused_state){
        bd_attr(node, BD_STAGES)->graph,
        {(nd_activation_kind)bd_attr_int(node, "activation", ND_ACT_NONE),
         bd_attr_float(node, "alpha", 0),
         bd_attr_float(node, "beta", 0),
         {bd_attr_float(node, "scale_before", 0), (int32_t)bd_attr_int(node, "zero_before", 0)},
         {bd_attr_float(node, "scale_after", 0), (int32_t)bd_attr_int(node, "zero_after", 0)}},
    };
    return BD_OK;
}

static const bd_node *layer_of(const bd_node *node)
{
    return ((const fused_state *)node->state)->stages->nodes;
}

/* An epilogue does not broadcast: the sums and the residual must both have the result's shape. */
bool bd_layer_fits(const bd_node *node, const nd_array *in, const nd_array *out)
{
    if (node->op->prepare != prepare_fused)
        return true;
    const bd_node *layer = layer_of(node);
    const nd_array *residual = bd_optional(node, in, BD_FUSED_RESIDUAL);
    nd_array sums;
    bd_error ignored;
    return layer->op->infer(layer, in, &sums, &ignored) == BD_OK &&
           nd_shape_equal(&sums.shape, &out->shape) &&
           (!residual || nd_shape_equal(&residual->shape, &out->shape));
}

static double fused_scratch(const bd_node *node, const nd_array *in, const nd_array *out)
{
    const bd_node *layer = layer_of(node);
    if (!bd_layer_fits(node, in, out))
        return bd_stages_scratch(node, in);
    return layer->op->scratch ? layer->op->scratch(layer, in, out) : 0;
}

static void stack_fused(const bd_node *node, const nd_array *in, const nd_array *out, bd_stacking *stacking)
{
    if (!bd_layer_fits(node, in, out))
        return;
    layer_of(node)->op->stacking(layer_of(node), in, out, stacking);
    stacking->row_inputs =
        BD_INPUT(BD_FUSED_INPUT) | (node->inputs[BD_FUSED_RESIDUAL] ? BD_INPUT(BD_FUSED_RESIDUAL) : 0);
}

const bd_node *bd_layer_within(const bd_node *node, bd_tail *tail)
{
    bool is_fused = node->op->prepare == prepare_fused;
    const bd_node *layer = is_fused ? layer_of(node) : node;
    if (!bd_as_layer(layer))
        return NULL;
    const nd_array *bias = is_fused ? bd_node_constant(node, BD_FUSED_BIAS) : NULL;
    *tail = (bd_tail){bias ? bias : bd_node_constant(layer, BD_LAYER_BIAS)};
    if (is_fused) {
        tail->has_residual = node->inputs[BD_FUSED_RESIDUAL] != NULL;
        tail->activation = ((const fused_state *)node->state)->activation;
    }
    return layer;
}

static bd_status apply_fused(const bd_node *node, const bd_member_call *calls, size_t count, nd_context *ctx)
{
    bd_tail tail;
    const bd_node *layer = bd_layer_within(node, &tail);
    return bd_as_layer(layer)->apply(layer, calls, count, &tail, ctx);
}

static bd_status run_fused(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    bool is_fit = bd_layer_fits(node, in, out);
    BD_TRY(bd_stages_run(node, in, out, is_fit, ctx));
    return is_fit ? apply_fused(node, &(bd_member_call){in, out}, 1, ctx) : BD_OK;
}

static bd_status run_fused_ragged(const bd_node *node, const bd_member_call *calls, size_t count,
                                  nd_context *ctx)
{
    bool all_fit = !nd_profiler_panics();
    for (size_t i = 0; all_fit && i < count; i++)
        all_fit = bd_layer_fits(node, calls[i].in, calls[i].out);
    return all_fit ? apply_fused(node, calls, count, ctx) : bd_run_each(node, calls, count, ctx);
}

#define FUSED_FIELDS                                                                                         \
    .domain = BD_INTERNAL_DOMAIN, .inputs = {1, BD_FUSED_INPUT_COUNT}, .dtypes = ND_TYPE(ND_F32),            \
    .attributes =                                                                                            \
        "activation:i alpha:f beta:f scale_before:f zero_before:i scale_after:f zero_after:i stages:g!",     \
    .state_size = sizeof(fused_state), .prepare = prepare_fused, .infer = bd_stages_infer,                   \
    .flops = bd_stages_flops, .scratch = fused_scratch, .device = BD_DEVICE_STACKS, .run = run_fused

static const bd_operator operators[] = {
    {.name = "FusedLayer", FUSED_FIELDS, .stacking = stack_fused},
    {.name = "FusedRaggedLayer", FUSED_FIELDS, .run_ragged = run_fused_ragged},
};
BD_OPERATOR_FAMILY(bd_fused_layer_family, operators);
