/* Matrix products. The passes turn those with a constant float32 matrix on the right into Dense. */
#include "core/nn/matmul/matmul.h"
#include "core/ops/blas.h"
#include "core/ops/elementwise.h"
#include "model/ops/common.h"
#include "model/ops/nn/layer.h"
#include "model/ops/nn/shapes.h"

typedef struct product_state {
    bool transposes[2];
    bool moves_batch[2]; /* FusedMatMul: the first axis is the matrices' rows */
    float alpha, beta;
} product_state;

static bd_status prepare_product(bd_node *node, bd_error *err)
{
    *(product_state *)node->state = (product_state){
        {bd_attr_int(node, "transA", 0) != 0, bd_attr_int(node, "transB", 0) != 0},
        {bd_attr_int(node, "transBatchA", 0) != 0, bd_attr_int(node, "transBatchB", 0) != 0},
        bd_attr_float(node, "alpha", 1),
        bd_attr_float(node, "beta", 1),
    };
    int left = node->inputs[0]->rank;
    int right = node->inputs[1]->rank;
    node->outputs[0]->rank = left >= 2 && right >= 2 ? BD_MAX(left, right) : -1;
    return bd_prepare_alike(node, err);
}

/* An operand as the product sees it. */
static nd_array operand(const bd_node *node, const nd_array *in, int index)
{
    const product_state *state = node->state;
    nd_array view = nd_borrow_as(&in[index], &in[index].shape);
    int rank = view.shape.rank;
    for (int axis = 0; state->moves_batch[index] && axis < rank - 2; axis++)
        view = nd_borrow_swapped(&view, axis, axis + 1);
    return state->transposes[index] && rank >= 2 ? nd_borrow_swapped(&view, rank - 2, rank - 1) : view;
}

static bd_status infer_matmul(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    nd_array a = operand(node, in, 0);
    nd_array b = operand(node, in, 1);
    return nd_matmul_shape(&a.shape, &b.shape, &out[0].shape, err);
}

/* Each matrix is a call of its own, so whole matrices stack, and rows do not. */
static void stack_matmul(const bd_node *node, const nd_array *in, const nd_array *out, bd_stacking *stacking)
{
    const product_state *state = node->state;
    if (in[0].shape.rank < 2 || in[1].shape.rank < 2 || state->moves_batch[0] || state->moves_batch[1])
        return;
    nd_array batches[2] = {in[0], in[1]};
    nd_array result = out[0];
    batches[0].shape.rank -= 2;
    batches[1].shape.rank -= 2;
    result.shape.rank -= 2;
    bd_stack_broadcast(node, batches, &result, stacking);
}

static double product_flops(const bd_node *node, const nd_array *in, const nd_array *out)
{
    nd_array a = operand(node, in, 0);
    return 2 * (double)nd_count(&out[0]) * (double)a.shape.dims[a.shape.rank - 1];
}

/* Integers are multiplied as ND_I64. */
static double product_scratch(const bd_node *node BD_UNUSED, const nd_array *in, const nd_array *out)
{
    return ND_TYPE(in->dtype) & (ND_FLOATS | ND_TYPE(ND_I64)) ? 0 : bd_widened_scratch(in, out);
}

static bd_status run_matmul(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const product_state *state = node->state;
    nd_array a = operand(node, in, 0);
    nd_array b = operand(node, in, 1);
    BD_TRY(nd_matmul_computed(&a, &b, &out[0], ctx));
    return state->alpha == 1 ? BD_OK : nd_scalar(ND_MUL, &out[0], state->alpha, &out[0], ctx);
}

static bd_status prepare_gemm(bd_node *node, bd_error *err)
{
    BD_TRY(prepare_product(node, err));
    node->outputs[0]->rank = bd_gemm_takes_matrix(node) ? 2 : node->inputs[0]->rank;
    return BD_OK;
}

static bd_status infer_gemm(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    if (bd_gemm_takes_matrix(node))
        BD_TRY(bd_expect_rank(&in[0], "A", 2, 2, err));
    BD_TRY(bd_expect_rank(&in[1], "B", 2, 2, err));
    BD_TRY(infer_matmul(node, in, out, err));
    return nd_check_broadcast(bd_optional(node, in, 2), "C", &out[0].shape, err);
}

static bd_status run_gemm(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const product_state *state = node->state;
    const nd_array *c = bd_optional(node, in, 2);
    BD_TRY(run_matmul(node, in, out, ctx));
    if (!c || state->beta == 0)
        return BD_OK;
    ND_AUTO scaled = {0};
    BD_TRY(nd_empty(c->dtype, &c->shape, ND_C, &scaled, ctx));
    BD_TRY(nd_scalar(ND_MUL, c, state->beta, &scaled, ctx));
    return nd_binary(ND_ADD, &out[0], &scaled, &out[0], ctx);
}

static bd_status apply_dense(const bd_node *node, const bd_member_call *call, size_t count BD_UNUSED,
                             const bd_tail *tail, nd_context *ctx)
{
    nd_epilogue epilogue = bd_tail_epilogue(tail, call);
    return nd_matmul_packed(nd_buffer_data(bd_as_layer(node)->packed), call->in, &epilogue, call->out, ctx);
}

static bd_status prepare_dense(bd_node *node, bd_error *err BD_UNUSED)
{
    return bd_layer_prepare_rows(node, apply_dense);
}

#define PRODUCT_TYPES (ND_FLOATS | ND_TYPE(ND_I32) | ND_TYPE(ND_I64) | ND_TYPE(ND_U32) | ND_TYPE(ND_U64))
#define MATMUL_FIELDS                                                                                        \
    .inputs = {2, 2}, .state_size = sizeof(product_state), .prepare = prepare_product,                       \
    .infer = infer_matmul, .stacking = stack_matmul, .flops = product_flops, .scratch = product_scratch,     \
    .device = BD_DEVICE_STACKS, .run = run_matmul

static const bd_operator operators[] = {
    {.name = "MatMul", .dtypes = PRODUCT_TYPES, MATMUL_FIELDS},
    {.name = "FusedMatMul",
     .domain = BD_MICROSOFT_DOMAIN,
     .dtypes = ND_FLOATS,
     MATMUL_FIELDS,
     .attributes = "alpha:f transA:i transB:i transBatchA:i transBatchB:i"},
    {.name = "TransposeMatMul", /* its older name */
     .domain = BD_MICROSOFT_DOMAIN,
     .dtypes = ND_FLOATS,
     MATMUL_FIELDS,
     .attributes = "alpha:f transA:i transB:i"},
    {.name = "Gemm",
     .since_opset = 7,
     .inputs = {2, 3},
     .dtypes = PRODUCT_TYPES,
     .attributes = "alpha:f beta:f transA:i transB:i",
     .note = "stacked when B and C are constant FP32, C is one row, and transA is 0",
     .state_size = sizeof(product_state),
     .prepare = prepare_gemm,
     .infer = infer_gemm,
     .flops = product_flops,
     .scratch = product_scratch,
     .device = BD_DEVICE_STACKS,
     .run = run_gemm},
    {.name = "Dense",
     BD_LAYER_FIELDS,
     .attributes = "transB:i matrix:i",
     .state_size = sizeof(bd_layer),
     .prepare = prepare_dense,
     .device = BD_DEVICE_STACKS,
     .infer = bd_layer_infer_rows,
     .stacking = bd_stack_rows},
};
BD_OPERATOR_FAMILY(bd_product_family, operators);
