/* Activations that stand for several nodes: onnxruntime's, and those that the passes recognise. */
#include "core/ops/formula.h"
#include "model/ops/nn/shapes.h"
#include "model/ops/nn/stages.h"

static bd_status prepare_activation(bd_node *node, bd_error *err)
{
    *(float *)node->state = bd_attr_float(node, "alpha", 1.702F);
    return bd_prepare_alike(node, err);
}

static bd_status activate(const bd_node *node, const nd_array *x, const nd_array *out, nd_context *ctx)
{
    return nd_unary_with((nd_unary_op)node->op->variant, *(const float *)node->state, 0, x, out, ctx);
}

static void activation_formula(const bd_node *node, nd_formula *formula)
{
    nd_term term = {
        ND_TERM_UNARY, node->outputs[0]->dtype, {0}, node->op->variant, *(const float *)node->state};
    if (bd_node_input(node, 1))
        term.in[0] = nd_formula_add(formula, (nd_term){ND_TERM_BINARY, term.dtype, {0, 1}, ND_ADD});
    nd_formula_add(formula, term);
}

static bd_status infer_biased(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(nd_check_broadcast(bd_optional(node, in, 1), "the bias", &in[0].shape, err));
    return bd_infer_same(node, in, out, err);
}

static bd_status run_biased(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const nd_array *bias = bd_optional(node, in, 1);
    if (bias)
        BD_TRY(nd_binary(ND_ADD, &in[0], bias, &out[0], ctx));
    return activate(node, bias ? &out[0] : &in[0], &out[0], ctx);
}

/* The stages' constants hold one value each, so at most they add leading axes to the result. */
static void stack_fused(const bd_node *node BD_UNUSED, const nd_array *in, const nd_array *out,
                        bd_stacking *stacking)
{
    stacking->leading = in[0].shape.rank == out[0].shape.rank ? in[0].shape.rank : 0;
}

static bd_status run_fused(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    BD_TRY(bd_stages_run(node, in, out, true, ctx));
    return activate(node, &in[0], &out[0], ctx);
}

#define SHARED_FIELDS                                                                                        \
    .dtypes = ND_FLOATS, .state_size = sizeof(float), .device = BD_DEVICE_LANES,                             \
    .prepare = prepare_activation, .formula = activation_formula
#define MICROSOFT_FIELDS                                                                                     \
    SHARED_FIELDS, .domain = BD_MICROSOFT_DOMAIN, .flags = BD_OP_KEEPS_RANK, .in_place = BD_INPUT(0),        \
                   .infer = infer_biased, BD_BROADCASTING_FIELDS(TO_INPUT), .run = run_biased
#define FUSED_FIELDS                                                                                         \
    SHARED_FIELDS, .domain = BD_INTERNAL_DOMAIN, .inputs = {1, 1}, .attributes = "alpha:f stages:g!",        \
                   .infer = bd_stages_infer, .stacking = stack_fused, .run = run_fused

static const bd_operator operators[] = {
    {.name = "Gelu", MICROSOFT_FIELDS, .inputs = {1, 1}, .variant = ND_GELU},
    {.name = "BiasGelu", MICROSOFT_FIELDS, .inputs = {2, 2}, .variant = ND_GELU},
    {.name = "FastGelu", MICROSOFT_FIELDS, .inputs = {1, 2}, .variant = ND_GELU_TANH},
    {.name = "QuickGelu", MICROSOFT_FIELDS, .inputs = {1, 1}, .attributes = "alpha:f", .variant = ND_SWISH},
    {.name = "Gelu", FUSED_FIELDS, .variant = ND_GELU},
    {.name = "TanhGelu", FUSED_FIELDS, .variant = ND_GELU_TANH},
    {.name = "Mish", FUSED_FIELDS, .variant = ND_MISH},
    {.name = "Swish", FUSED_FIELDS, .variant = ND_SWISH},
    {.name = "HardSwish", FUSED_FIELDS, .variant = ND_HARD_SWISH},
};
BD_OPERATOR_FAMILY(bd_gated_activation_family, operators);
