/* The mean square of an input's differences from its mean, which is given with the axes kept. */
#include "core/ops/reduce.h"
#include "model/ops/common.h"
#include "model/ops/nn/stages.h"

static bd_status variance_prepare(bd_node *node, bd_error *err BD_UNUSED)
{
    *(const nd_array **)node->state = bd_attr_array(node, "axes");
    return BD_OK;
}

static bd_status read_axes(const bd_node *node, const nd_array *x, nd_axes *out, bd_error *err)
{
    bd_ints axes;
    BD_TRY(bd_read_axes(*(const nd_array **)node->state, x->shape.rank, &axes, err));
    *out = bd_axes_mask(&axes);
    return BD_OK;
}

static void variance_stacking(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED,
                              bd_stacking *stacking)
{
    nd_axes axes;
    bd_error ignored;
    if (read_axes(node, &in[0], &axes, &ignored) == BD_OK)
        *stacking = (bd_stacking){.leading = __builtin_ctz(axes), .row_inputs = BD_ALL_INPUTS};
}

static bd_status variance_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_axes axes;
    BD_TRY(read_axes(node, &in[0], &axes, ctx->err));
    BD_TRY(bd_stages_run(node, in, out, true, ctx));
    return nd_variance_about(&in[0], &in[1], axes, &out[0], ctx);
}

static const bd_operator operators[] = {
    {.name = "Variance",
     .domain = BD_INTERNAL_DOMAIN,
     .inputs = {2, 2},
     .dtypes = ND_TYPE(ND_F32),
     .attributes = "axes:I! stages:g!",
     .device = BD_DEVICE_UNFUSED,
     .state_size = sizeof(const nd_array *),
     .prepare = variance_prepare,
     .infer = bd_stages_infer,
     .stacking = variance_stacking,
     .run = variance_run},
};
BD_OPERATOR_FAMILY(bd_variance_family, operators);
