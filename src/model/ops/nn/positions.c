/* Where a text's tokens are: see transformer.h. */
#include <float.h>
#include <math.h>

#include "core/nn/attention/attention.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "core/ops/reduce.h"
#include "model/ops/nn/shapes.h"
#include "model/ops/nn/stages.h"

enum {
    SINE_FLOPS = 40
};

static bd_status prepare_mask(bd_node *node, bd_error *err BD_UNUSED)
{
    *(int64_t *)node->state = bd_attr_int(node, "limit", 0);
    node->outputs[0]->dtype = ND_F32;
    return BD_OK;
}

static bd_status infer_mask(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    int64_t limit = *(const int64_t *)node->state;
    BD_TRY(bd_expect_rank(&in[0], node->inputs[0]->name, 2, 2, err));
    for (size_t i = 1; i < node->input_count; i++)
        BD_TRY(bd_expect_shape(bd_optional(node, in, i), node->inputs[i]->name, &in[0].shape, err));
    int64_t length = in[0].shape.dims[1];
    if (length == 0)
        return bd_fail(err, BD_INVALID, "a text needs at least one token");
    if (limit && length > limit)
        return bd_fail(err, BD_INVALID,
                       "a text has %" PRId64 " tokens, but the model has positions for %" PRId64
                       "; truncate it",
                       length, limit);
    return bd_infer_same(node, in, out, err);
}

static void stack_mask(const bd_node *node BD_UNUSED, const nd_array *in, const nd_array *out BD_UNUSED,
                       bd_stacking *stacking)
{
    *stacking = (bd_stacking){in[0].shape.rank, BD_ALL_INPUTS};
}

static bd_status run_mask(const bd_node *node BD_UNUSED, const nd_array *in, nd_array *out, nd_context *ctx)
{
    ND_AUTO is_token = {0};
    BD_TRY(nd_converted(&in[1], ND_BOOL, &is_token, ctx));
    nd_array open = nd_borrow(&(float){0}, ND_F32, ND_SCALAR);
    nd_array closed = nd_borrow(&(float){-FLT_MAX}, ND_F32, ND_SCALAR);
    return nd_where(&is_token, &open, &closed, &out[0], ctx);
}

static bd_status prepare_positions(bd_node *node, bd_error *err BD_UNUSED)
{
    *(int64_t *)node->state = bd_attr_int(node, "padding", -1);
    return BD_OK;
}

static bd_status run_positions(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    int64_t padding = *(const int64_t *)node->state;
    if (padding < 0) {
        BD_TRY(nd_fill(&out[0], 1, ctx));
        return nd_cumsum(&out[0], 1, true, false, &out[0], ctx);
    }
    ND_AUTO is_token = {0};
    ND_AUTO counts = {0};
    BD_TRY(nd_scalar(ND_SUB, &in[0], (double)padding, &out[0], ctx));
    BD_TRY(nd_converted(&out[0], ND_BOOL, &is_token, ctx));
    BD_TRY(nd_converted(&is_token, ND_I64, &counts, ctx));
    BD_TRY(nd_cumsum(&counts, 1, false, false, &out[0], ctx));
    BD_TRY(nd_binary(ND_MUL, &out[0], &counts, &out[0], ctx));
    return nd_scalar(ND_ADD, &out[0], (double)padding, &out[0], ctx);
}

typedef struct angles_state {
    int64_t depth, trained;
    float theta, divisor, growth;
} angles_state;

static bd_status prepare_angles(bd_node *node, bd_error *err BD_UNUSED)
{
    *(angles_state *)node->state = (angles_state){
        bd_attr_int(node, "depth", 0), bd_attr_int(node, "trained", 0), bd_attr_float(node, "theta", 0),
        bd_attr_float(node, "divisor", 1), bd_attr_float(node, "growth", 0)};
    node->outputs[0]->dtype = ND_F32;
    node->outputs[0]->rank = 3;
    return BD_OK;
}

static bd_status infer_angles(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(bd_expect_rank(&in[0], node->inputs[0]->name, 2, 2, err));
    out[0].shape = *ND_SHAPE(2, in[0].shape.dims[1], ((const angles_state *)node->state)->depth / 2);
    return BD_OK;
}

static double angles_flops(const bd_node *node BD_UNUSED, const nd_array *in BD_UNUSED, const nd_array *out)
{
    return SINE_FLOPS * (double)nd_count(&out[0]);
}

/* Each step rounds to float32 where PyTorch's does: thousands of positions magnify a frequency's last bit. */
static void fill_frequencies(const angles_state *state, int64_t length, float *frequencies)
{
    float theta = state->theta, depth = (float)state->depth;
    if (state->growth > 0 && length > state->trained) {
        float stretch = state->growth * (float)length / (float)state->trained - (state->growth - 1);
        theta *= powf(stretch, depth / (depth - 2));
    }
    for (int64_t i = 0; i < state->depth / 2; i++)
        frequencies[i] = 1 / powf(theta, (float)(2 * i) / depth) / state->divisor;
}

static bd_status run_angles(const bd_node *node, const nd_array *in BD_UNUSED, nd_array *out, nd_context *ctx)
{
    int64_t length = out[0].shape.dims[1];
    ND_AUTO frequencies = {0};
    ND_AUTO positions = {0};
    BD_TRY(nd_empty(ND_F32, ND_SHAPE(out[0].shape.dims[2]), ND_C, &frequencies, ND_HOST(ctx->err)));
    fill_frequencies(node->state, length, frequencies.data);
    BD_TRY(nd_linspace(ND_F32, 0, (double)(length - 1), length, &positions, ctx));
    nd_array column = nd_borrow_as(&positions, ND_SHAPE(length, 1));
    nd_array cosines = nd_borrow_range(&out[0], 0, 0, 1, 1), sines = nd_borrow_range(&out[0], 0, 1, 1, 1);
    BD_TRY(nd_binary(ND_MUL, &column, &frequencies, &sines, ctx));
    BD_TRY(nd_unary(ND_COS, &sines, &cosines, ctx));
    return nd_unary(ND_SIN, &sines, &sines, ctx);
}

static bd_status run_rotate(const bd_node *node BD_UNUSED, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const int64_t *dims = in[0].shape.dims;
    int64_t pairs = in[1].shape.dims[2], heads = dims[2] / (2 * pairs);
    nd_array x = nd_split_heads(&in[0], heads), result = nd_split_heads(&out[0], heads);
    nd_array cosines = nd_borrow_as(&in[1], ND_SHAPE(1, 1, dims[1], pairs));
    nd_array all_sines = nd_borrow_range(&in[1], 0, 1, 1, 1),
             sines = nd_borrow_as(&all_sines, &cosines.shape);
    return nd_rotate_pairs(&x, &cosines, &sines, false, &result, ctx);
}

#define ID_FIELDS .domain = BD_INTERNAL_DOMAIN, .dtypes = ND_TYPE(ND_I64), .device = BD_DEVICE_LANES

static const bd_operator operators[] = {
    {.name = "PaddingMask",
     ID_FIELDS,
     .inputs = {2, 3},
     .attributes = "limit:i!",
     .flags = BD_OP_KEEPS_RANK,
     .state_size = sizeof(int64_t),
     .prepare = prepare_mask,
     .infer = infer_mask,
     .stacking = stack_mask,
     .run = run_mask},
    {.name = "Positions",
     ID_FIELDS,
     .inputs = {1, 1},
     .attributes = "padding:i",
     .flags = BD_OP_KEEPS_RANK,
     .state_size = sizeof(int64_t),
     .prepare = prepare_positions,
     .infer = bd_infer_same,
     .stacking = bd_stack_rows,
     .run = run_positions},
    {.name = "RotaryAngles",
     ID_FIELDS,
     .inputs = {1, 1},
     .attributes = "depth:i! theta:f! divisor:f growth:f trained:i",
     .flags = BD_OP_READS_SHAPE,
     .state_size = sizeof(angles_state),
     .prepare = prepare_angles,
     .infer = infer_angles,
     .flops = angles_flops,
     .run = run_angles},
    {.name = "Rotate",
     .domain = BD_INTERNAL_DOMAIN,
     .inputs = {2, 2},
     .dtypes = ND_TYPE(ND_F32),
     .flags = BD_OP_KEEPS_RANK,
     .in_place = BD_INPUT(0),
     .infer = bd_infer_same,
     .device = BD_DEVICE_LANES,
     .run = run_rotate,
     .run_ragged = bd_run_each},
};
BD_OPERATOR_FAMILY(bd_positions_family, operators);
