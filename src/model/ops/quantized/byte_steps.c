/* Steps between the values of a statically quantised model that are held as bytes. */
#include "model/ops/quantized/byte_steps.h"

#include <assert.h>

#include "model/graph/load_memory.h"
#include "model/ops/common.h"
#include "model/ops/nn/conv.h"
#include "model/ops/nn/stages.h"
#include "model/ops/quantized/quantized.h"

static bd_status prepare_table(bd_node *node, bd_error *err BD_UNUSED)
{
    node->outputs[0]->dtype = node->inputs[1]->dtype;
    return BD_OK;
}

static bd_status run_table(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    return nd_look_up_bytes(&in[0], node->inputs[1]->constant.data, &out[0], ctx);
}

/* The operands' arrays are still to be set. */
static bd_status prepare_arithmetic(bd_node *node, bd_error *err BD_UNUSED)
{
    const float *n = bd_attr_array(node, "numbers")->data;
    nd_quantization other = {n[BD_OTHER_GRID], (int32_t)n[BD_OTHER_GRID + 1]};
    *(nd_byte_arithmetic *)node->state =
        (nd_byte_arithmetic){.x.grid = {n[BD_OWN_GRID], (int32_t)n[BD_OWN_GRID + 1]},
                             .factor.grid = other,
                             .addend.grid = other,
                             .sign = n[BD_SIGN],
                             .activation = {ND_ACT_CLIP, n[BD_LIMITS], n[BD_LIMITS + 1],
                                            .after = {n[BD_RESULT_GRID], (int32_t)n[BD_RESULT_GRID + 1]}}};
    return BD_OK;
}

/* Returns whether the kernel takes the operands. Only a request tells which of two broadcasts. */
static bool describe(const bd_node *node, const nd_array *in, const nd_array *out, nd_byte_arithmetic *a)
{
    *a = *(const nd_byte_arithmetic *)node->state;
    a->x.array = &in[0];
    a->factor.array = bd_optional(node, in, 1);
    a->addend.array = bd_optional(node, in, 2);
    nd_reals *other = a->factor.array ? &a->factor : &a->addend, own = a->x;
    assert(other->array);
    if (other->array->dtype == ND_U8 && a->sign > 0 && !nd_shape_equal(&in[0].shape, &out->shape)) {
        a->x = *other;
        *other = own;
    }
    return nd_byte_arithmetic_fits(a, &out->shape);
}

static void stack_arithmetic(const bd_node *node, const nd_array *in, const nd_array *out,
                             bd_stacking *stacking)
{
    if (describe(node, in, out, &(nd_byte_arithmetic){0}))
        bd_stack_broadcast(node, in, out, stacking);
}

static double arithmetic_scratch(const bd_node *node, const nd_array *in, const nd_array *out)
{
    return describe(node, in, out, &(nd_byte_arithmetic){0}) ? 0 : bd_stages_scratch(node, in);
}

static bd_status run_arithmetic(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_byte_arithmetic a;
    bool fits = describe(node, in, out, &a);
    BD_TRY(bd_stages_run(node, in, out, fits, ctx));
    return fits ? nd_byte_arithmetic_run(&a, out, ctx) : BD_OK;
}

static bd_status prepare_mean(bd_node *node, bd_error *err BD_UNUSED)
{
    node->outputs[0]->dtype = ND_F32;
    return BD_OK;
}

static bd_status run_mean(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const bd_node *from_bytes = bd_attr(node, BD_STAGES)->graph->nodes;
    BD_TRY(bd_stages_run(node, in, out, true, ctx));
    return nd_mean_of_bytes(&in[0], bd_grid_of(from_bytes->inputs[1]), &out[0], ctx);
}

static bd_status prepare_depthwise(bd_node *node, bd_error *err)
{
    return bd_conv_layer_prepare(node, NULL, err);
}

static bd_status pack_depthwise(bd_node *node, const bd_model_target *target BD_UNUSED, bd_error *err)
{
    bd_conv_layer *state = node->state;
    const float *limits = bd_node_constant(node, BD_DEPTHWISE_LIMITS)->data;
    nd_filter_source source = {bd_node_constant(node, BD_LAYER_WEIGHTS),
                               bd_node_constant(node, BD_LAYER_SCALES),
                               bd_node_constant(node, BD_LAYER_ZERO_POINTS),
                               bd_node_constant(node, BD_LAYER_BIAS),
                               .input = bd_grid_of(node->inputs[BD_LAYER_INPUT_GRID]),
                               .activation = {ND_ACT_CLIP, limits[0], limits[1],
                                              .after = bd_grid_of(node->inputs[BD_LAYER_OUTPUT_GRID])}};
    bd_window_as_2d(&state->window.sliding, &source.window, &(nd_pads){0});
    BD_TRY(bd_load_reserve(nd_byte_filters_bytes(state->groups, &source.window), err));
    BD_AUTO_FREE nd_byte_filters *filters = NULL;
    BD_TRY(nd_byte_filters_new(&source, &filters, err));
    BD_TRY(nd_buffer_adopt(filters, free, &state->layer.packed, err));
    filters = NULL;
    for (size_t i = BD_LAYER_WEIGHTS; i < node->input_count; i++)
        bd_node_set_input(node, i, NULL);
    return BD_OK;
}

static bd_status run_depthwise(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const bd_conv_layer *state = node->state;
    nd_pads pads;
    BD_TRY(bd_conv_layer_slide(state, &in->shape, &pads, &(nd_shape){0}, ctx->err));
    nd_array x = bd_image_as_2d(in), result = bd_image_as_2d(out);
    return nd_byte_filters_run(nd_buffer_data(state->layer.packed), &x, &pads, &result, ctx);
}

static const bd_operator operators[] = {
    {.name = "ByteTable",
     .domain = BD_INTERNAL_DOMAIN,
     .inputs = {2, 2},
     .dtypes = BD_BYTE_TYPES,
     .flags = BD_OP_KEEPS_RANK,
     .in_place = BD_INPUT(0),
     .prepare = prepare_table,
     .infer = bd_infer_same,
     BD_MAPPING_FIELDS,
     .run = run_table},
    {.name = "ByteArithmetic",
     .domain = BD_INTERNAL_DOMAIN,
     .inputs = {1, 3},
     .dtypes = ND_TYPE(ND_U8),
     .attributes = "numbers:F! stages:g!",
     .in_place = BD_ALL_INPUTS,
     .state_size = sizeof(nd_byte_arithmetic),
     .prepare = prepare_arithmetic,
     .infer = bd_stages_infer,
     .stacking = stack_arithmetic,
     .scratch = arithmetic_scratch,
     .run = run_arithmetic},
    {.name = "ByteMean",
     .domain = BD_INTERNAL_DOMAIN,
     .inputs = {1, 1},
     .dtypes = ND_TYPE(ND_U8),
     .attributes = "stages:g!",
     .prepare = prepare_mean,
     .infer = bd_stages_infer,
     .stacking = bd_stack_examples,
     .run = run_mean},
    {.name = "ByteDepthwise",
     .domain = BD_INTERNAL_DOMAIN,
     .inputs = {2, BD_DEPTHWISE_LIMITS + 1},
     .dtypes = ND_TYPE(ND_U8),
     .attributes = BD_CONV_ATTRIBUTES,
     .flags = BD_OP_KEEPS_RANK,
     .state_size = sizeof(bd_conv_layer),
     .prepare = prepare_depthwise,
     .pack = pack_depthwise,
     .release = bd_layer_release,
     .infer = bd_conv_layer_infer,
     .stacking = bd_stack_examples,
     .flops = bd_layer_flops,
     .run = run_depthwise},
};
BD_OPERATOR_FAMILY(bd_byte_step_family, operators);
