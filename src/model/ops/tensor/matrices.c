/* Functions of square matrices. */
#include "core/ops/square.h"
#include "model/ops/tensor/tensor.h"

/* The `variant` is how many axes the result loses. */
static bd_status square_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(bd_expect_rank(&in[0], "the input", 2, ND_MAX_RANK, err));
    nd_shape square = in[0].shape;
    square.dims[square.rank - 1] = square.dims[square.rank - 2];
    out[0].shape = square;
    out[0].shape.rank -= node->op->variant;
    return bd_expect_shape(&in[0], "the input", &square, err);
}

static void square_stacking(const bd_node *node BD_UNUSED, const nd_array *in, const nd_array *out BD_UNUSED,
                            bd_stacking *stacking)
{
    stacking->leading = in[0].shape.rank - 2;
}

static double side_of(const nd_array *x)
{
    return (double)x->shape.dims[x->shape.rank - 1];
}

static double square_flops(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED)
{
    return (double)nd_count(in) * side_of(in) * (node->op->variant ? 2.0 / 3 : 3);
}

static double square_scratch(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED)
{
    return side_of(in) * side_of(in) * (node->op->variant ? 1 : 2) * sizeof(double);
}

static bd_status square_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    return node->op->variant ? nd_determinant(&in[0], &out[0], ctx) : nd_inverse(&in[0], &out[0], ctx);
}

#define SQUARE_FIELDS                                                                                        \
    .inputs = {1, 1}, .dtypes = ND_FLOATS, .infer = square_infer, .stacking = square_stacking,               \
    .flops = square_flops, .scratch = square_scratch, .run = square_run

static const bd_operator operators[] = {
    {.name = "Det", SQUARE_FIELDS, .since_opset = 11, .variant = 2},
    {.name = "Inverse", SQUARE_FIELDS, .domain = BD_MICROSOFT_DOMAIN, .flags = BD_OP_KEEPS_RANK},
};
BD_OPERATOR_FAMILY(bd_matrices_family, operators);
