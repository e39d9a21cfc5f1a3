/* Instance and group normalisation of images that have their channels last. */
#include "core/nn/norm/groups.h"
#include "model/ops/common.h"
#include "model/ops/nn/stages.h"

typedef struct group_state {
    int64_t groups;
    int64_t channels;    /* that the input must have, or 0 */
    bool whole_channels; /* or else a group is any equal share of a channels-first image */
    float epsilon;
} group_state;

static bd_status prepare_groups(bd_node *node, bd_error *err BD_UNUSED)
{
    *(group_state *)node->state =
        (group_state){bd_attr_int(node, "groups", 1), bd_attr_int(node, "channels", 0),
                      bd_attr_int(node, "whole_channels", 1), bd_attr_float(node, "epsilon", 0)};
    return BD_OK;
}

static int64_t channels_of(const nd_array *image)
{
    return image->shape.dims[image->shape.rank - 1];
}

static bd_status infer_groups(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    const group_state *state = node->state;
    BD_TRY(bd_expect_rank(in, "the input", 2, ND_MAX_RANK, err));
    int64_t channels = channels_of(in);
    if (state->channels && channels != state->channels)
        return bd_fail(err, BD_INVALID,
                       "the input has %" PRId64 " channels, which does not suit '%s' of shape %s", channels,
                       node->inputs[1]->name, nd_shape_text(&in[1].shape).text);
    if ((state->whole_channels ? channels : nd_shape_span(&in->shape, 1, in->shape.rank)) % state->groups)
        return bd_fail(err, BD_INVALID, "%" PRId64 " channels do not make %" PRId64 " groups", channels,
                       state->groups);
    return bd_infer_same(node, in, out, err);
}

static nd_group_norm describe(const bd_node *node, const nd_array *in)
{
    const group_state *state = node->state;
    return (nd_group_norm){state->groups, state->epsilon, &in[1], &in[2]};
}

static double groups_scratch(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED)
{
    return nd_group_norm_scratch(in, ((const group_state *)node->state)->groups);
}

static bd_status run_groups(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_group_norm norm = describe(node, in);
    return nd_normalize_groups(in, &norm, out, ctx);
}

static bd_status prepare_fused(bd_node *node, bd_error *err BD_UNUSED)
{
    *(nd_activation *)node->state =
        (nd_activation){(nd_activation_kind)bd_attr_int(node, "activation", ND_ACT_NONE),
                        bd_attr_float(node, "alpha", 0), bd_attr_float(node, "beta", 0)};
    return BD_OK;
}

static const bd_node *norm_of(const bd_node *fused)
{
    return bd_attr(fused, BD_STAGES)->graph->nodes;
}

static bool fits(const bd_node *node, const nd_array *in, const nd_array *out)
{
    return nd_shape_equal(&in->shape, &out->shape) &&
           channels_of(in) % describe(norm_of(node), in).groups == 0;
}

static void stack_fused(const bd_node *node, const nd_array *in, const nd_array *out, bd_stacking *stacking)
{
    stacking->leading = fits(node, in, out);
}

static double fused_scratch(const bd_node *node, const nd_array *in, const nd_array *out)
{
    return fits(node, in, out) ? groups_scratch(norm_of(node), in, out) : bd_stages_scratch(node, in);
}

static bd_status run_fused(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_group_norm norm = describe(norm_of(node), in);
    norm.activation = *(const nd_activation *)node->state;
    BD_TRY(bd_stages_run(node, in, out, fits(node, in, out), ctx));
    return fits(node, in, out) ? nd_normalize_groups(in, &norm, out, ctx) : BD_OK;
}

#define GROUP_FIELDS                                                                                         \
    .domain = BD_INTERNAL_DOMAIN, .inputs = {3, 3}, .dtypes = ND_TYPE(ND_F32), .flags = BD_OP_KEEPS_RANK,    \
    .in_place = BD_INPUT(0)

static const bd_operator operators[] = {
    {.name = "GroupNorm",
     GROUP_FIELDS,
     .attributes = "groups:i! channels:i whole_channels:i epsilon:f!",
     .state_size = sizeof(group_state),
     .prepare = prepare_groups,
     .infer = infer_groups,
     .stacking = bd_stack_examples,
     .scratch = groups_scratch,
     .device = BD_DEVICE_STACKS,
     .run = run_groups},
    {.name = "FusedGroupNorm",
     GROUP_FIELDS,
     .attributes = "activation:i alpha:f beta:f stages:g!",
     .state_size = sizeof(nd_activation),
     .prepare = prepare_fused,
     .infer = bd_stages_infer,
     .stacking = stack_fused,
     .scratch = fused_scratch,
     .device = BD_DEVICE_UNFUSED,
     .run = run_fused},
};
BD_OPERATOR_FAMILY(bd_group_norm_family, operators);
