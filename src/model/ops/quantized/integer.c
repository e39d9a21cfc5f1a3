/* Exact products and convolutions of 8-bit integers. */
#include "core/nn/quantize/quantize.h"
#include "core/nn/weights/weights.h"
#include "core/ops/blas.h"
#include "core/ops/copy.h"
#include "model/graph/edit.h"
#include "model/graph/load_memory.h"
#include "model/ops/nn/conv.h"
#include "model/ops/nn/window.h"
#include "model/ops/quantized/quantized.h"

enum {
    LEFT,
    RIGHT,
    LEFT_ZERO,
    RIGHT_ZERO,
};

typedef struct product_state {
    nd_packed *packed; /* a constant right matrix with its zero points, or NULL */
    nd_shape right;    /* its shape */
} product_state;

static bd_status prepare_integer(bd_node *node, bd_error *err)
{
    node->outputs[0]->dtype = ND_I32;
    BD_TRY(bd_expect_dtype(node, RIGHT, BD_BYTE_TYPES, err));
    BD_TRY(bd_expect_alike(node, BD_INPUT(LEFT) | BD_INPUT(LEFT_ZERO), err));
    return bd_expect_alike(node, BD_INPUT(RIGHT) | BD_INPUT(RIGHT_ZERO), err);
}

static bd_status prepare_product(bd_node *node, bd_error *err)
{
    if (node->inputs[RIGHT]->rank == 2)
        node->outputs[0]->rank = node->inputs[LEFT]->rank;
    return prepare_integer(node, err);
}

static bd_status pack_product(bd_node *node, const bd_model_target *target, bd_error *err)
{
    product_state *state = node->state;
    const bd_value *left_zero = bd_node_input(node, LEFT_ZERO);
    bool is_single =
        !left_zero || left_zero->rank == 0 || (left_zero->is_constant && nd_count(&left_zero->constant) == 1);
    if (!is_single || !bd_packs_with(node->inputs[RIGHT], bd_node_input(node, RIGHT_ZERO)))
        return BD_OK;
    state->right = node->inputs[RIGHT]->constant.shape;
    const nd_array *weights = bd_node_constant(node, RIGHT);
    nd_source_use use = bd_owns_constant(node->inputs[RIGHT], 1) ? ND_CONSUME : ND_PRESERVE;
    BD_TRY(bd_load_reserve_to_pack(nd_array_bytes(weights), use, err));
    nd_pack_options options = {target->precision, use, bd_node_constant(node, RIGHT_ZERO)};
    BD_TRY(nd_packed_new(weights, &options, &state->packed, err));
    bd_node_set_input(node, RIGHT, NULL);
    return BD_OK;
}

static void release_product(bd_node *node)
{
    nd_packed_free(((product_state *)node->state)->packed);
}

/* Borrows a zero point so that it broadcasts to its operand: a list runs along `axis`. NULL if there is none.
 */
static const nd_array *zero_point_of(const bd_node *node, const nd_array *in, size_t operand, int axis,
                                     nd_array *view)
{
    const nd_array *given = bd_optional(node, in, LEFT_ZERO + operand);
    if (!given)
        return NULL;
    *view =
        given->shape.rank == 1 && axis >= 0 ? nd_borrow_along(given, axis, in[operand].shape.rank) : *given;
    return view;
}

/* Rows of the left matrix and columns of the right one; or filters, for a convolution. */
static bd_status check_zero_points(const bd_node *node, const nd_array *in, int left_axis, int right_axis,
                                   bd_error *err)
{
    nd_array view;
    BD_TRY(nd_check_broadcast(zero_point_of(node, in, LEFT, left_axis, &view), "the first zero point",
                              &in[LEFT].shape, err));
    return nd_check_broadcast(zero_point_of(node, in, RIGHT, right_axis, &view), "the second zero point",
                              &in[RIGHT].shape, err);
}

static bd_status infer_product(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    const product_state *state = node->state;
    if (state->packed)
        return nd_matmul_shape(&in[LEFT].shape, &state->right, &out[0].shape, err);
    BD_TRY(check_zero_points(node, in, in[LEFT].shape.rank - 2, -1, err));
    return nd_matmul_shape(&in[LEFT].shape, &in[RIGHT].shape, &out[0].shape, err);
}

static void stack_product(const bd_node *node, const nd_array *in, const nd_array *out, bd_stacking *stacking)
{
    if (((const product_state *)node->state)->packed)
        bd_stack_rows(node, in, out, stacking);
}

static double product_flops(const bd_node *node BD_UNUSED, const nd_array *in, const nd_array *out)
{
    return 2 * (double)nd_count(&out[0]) * (double)in[LEFT].shape.dims[in[LEFT].shape.rank - 1];
}

static double product_scratch(const bd_node *node, const nd_array *in, const nd_array *out)
{
    return ((const product_state *)node->state)->packed ? 0 : bd_widened_scratch(in, out);
}

/* Computes in float64: a convolution if there is one, and else a product. */
static bd_status run_widened(const bd_node *node, const nd_array *in, const nd_general_conv *convolution,
                             const nd_array *out, nd_context *ctx)
{
    ND_AUTO left = {0};
    ND_AUTO right = {0};
    ND_AUTO sums = {0};
    nd_array view;
    int left_axis = convolution ? -1 : in[LEFT].shape.rank - 2;
    BD_TRY(nd_centred(&in[LEFT], zero_point_of(node, in, LEFT, left_axis, &view), &left, ctx));
    BD_TRY(nd_centred(&in[RIGHT], zero_point_of(node, in, RIGHT, convolution ? 0 : -1, &view), &right, ctx));
    BD_TRY(nd_empty(ND_F64, &out->shape, ND_C, &sums, ctx));
    if (convolution) {
        nd_general_conv widened = *convolution;
        widened.weights = &right;
        BD_TRY(nd_conv_general(&widened, &left, &sums, ctx));
    } else {
        BD_TRY(nd_matmul(&left, &right, &sums, ctx));
    }
    return nd_cast(&sums, out, ctx);
}

static bd_status run_product(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const product_state *state = node->state;
    if (!state->packed)
        return run_widened(node, in, NULL, &out[0], ctx);
    nd_quantization rows = {1, nd_zero_point_at(bd_optional(node, in, LEFT_ZERO), 0)};
    return nd_matmul_int8(state->packed, &in[LEFT], &rows, 1, &(nd_epilogue){0}, &out[0], ctx);
}

static bd_status prepare_conv(bd_node *node, bd_error *err)
{
    node->outputs[0]->rank = node->inputs[RIGHT]->rank;
    return prepare_integer(node, err);
}

static bd_status infer_conv(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(bd_conv_geometry(node, &in[LEFT].shape, &in[RIGHT], &(nd_general_conv){0}, &out[0].shape, err));
    BD_TRY(bd_expect_single(bd_optional(node, in, LEFT_ZERO), "the first zero point", err));
    return check_zero_points(node, in, -1, 0, err);
}

static double conv_scratch(const bd_node *node, const nd_array *in, const nd_array *out)
{
    return bd_widened_scratch(in, out) + bd_conv_scratch(node, in, out);
}

static bd_status run_conv(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_general_conv convolution;
    BD_TRY(bd_conv_geometry(node, &in[LEFT].shape, &in[RIGHT], &convolution, &(nd_shape){0}, ctx->err));
    return run_widened(node, in, &convolution, &out[0], ctx);
}

static const bd_operator operators[] = {
    {.name = "MatMulInteger",
     .since_opset = 10,
     .inputs = {2, 4},
     .dtypes = BD_BYTE_TYPES,
     .state_size = sizeof(product_state),
     .prepare = prepare_product,
     .pack = pack_product,
     .release = release_product,
     .infer = infer_product,
     .stacking = stack_product,
     .flops = product_flops,
     .scratch = product_scratch,
     .run = run_product},
    {.name = "ConvInteger",
     .since_opset = 10,
     .inputs = {2, 4},
     .dtypes = BD_BYTE_TYPES,
     .attributes = BD_CONV_ATTRIBUTES,
     .note = "at most 3 spatial axes",
     .prepare = prepare_conv,
     .infer = infer_conv,
     .stacking = bd_stack_examples,
     .flops = bd_conv_flops,
     .scratch = conv_scratch,
     .run = run_conv},
};
BD_OPERATOR_FAMILY(bd_integer_family, operators);
