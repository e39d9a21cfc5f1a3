/* Functions of one element, activations among them, and the gates made of those. */
#include "core/ops/formula.h"
#include "model/ops/tensor/tensor.h"

typedef struct unary {
    nd_unary_op op;
    float alpha, beta;
} unary;

/* The attributes that become core's alpha and beta, and their defaults. */
static const struct parameter {
    const char *name;
    float fallback;
} parameters[ND_UNARY_COUNT][2] = {
    [ND_CELU] = {{"alpha", 1}},
    [ND_ELU] = {{"alpha", 1}},
    [ND_HARD_SIGMOID] = {{"alpha", 0.2F}, {"beta", 0.5F}},
    [ND_LEAKY_RELU] = {{"alpha", 0.01F}},
    [ND_SELU] = {{"alpha", 1.6732632F}, {"gamma", 1.050701F}},
    [ND_SHRINK] = {{"lambd", 0.5F}, {"bias", 0}},
    [ND_SWISH] = {{"alpha", 1}},
    [ND_THRESHOLDED_RELU] = {{"alpha", 1}},
};

static float read_parameter(const bd_node *node, int which)
{
    const struct parameter *parameter = &parameters[node->op->variant][which];
    return parameter->name ? bd_attr_float(node, parameter->name, parameter->fallback) : 0;
}

static bd_status unary_prepare(bd_node *node, bd_error *err)
{
    unary *state = node->state;
    *state = (unary){node->op->variant, read_parameter(node, 0), read_parameter(node, 1)};
    if (state->op == ND_IS_INF) {
        state->alpha = bd_attr_int(node, "detect_negative", 1) != 0;
        state->beta = bd_attr_int(node, "detect_positive", 1) != 0;
    }
    if (state->op == ND_IS_INF || state->op == ND_IS_NAN)
        node->outputs[0]->dtype = ND_BOOL;
    int uses_tanh;
    BD_TRY(bd_attr_choice(node, "approximate", (const char *[]){"none", "tanh", NULL}, &uses_tanh, err));
    if (uses_tanh)
        state->op = ND_GELU_TANH;
    return bd_prepare_alike(node, err);
}

static bd_status unary_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const unary *state = node->state;
    return nd_unary_with(state->op, state->alpha, state->beta, &in[0], &out[0], ctx);
}

static void unary_formula(const bd_node *node, nd_formula *formula)
{
    const unary *state = node->state;
    nd_dtype dtype = node->outputs[0]->dtype;
    if (state->op == ND_SHRINK && (ND_TYPE(dtype) & ND_INTEGERS))
        return;
    int result = nd_formula_add(
        formula, (nd_term){ND_TERM_UNARY, dtype, {0}, (int)state->op, state->alpha, state->beta});
    if (node->input_count == 2) /* a gate */
        nd_formula_add(formula, (nd_term){ND_TERM_BINARY, dtype, {result, 1}, ND_MUL});
}

static bd_status gate_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(bd_expect_shape(&in[1], "B", &in[0].shape, err));
    return bd_infer_same(node, in, out, err);
}

static bd_status gate_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    BD_TRY(unary_run(node, in, out, ctx));
    return nd_binary(ND_MUL, &out[0], &in[1], &out[0], ctx);
}

#define FUNCTION(onnx_name, since, op, types, attribute_list)                                                \
    .name = (onnx_name), .since_opset = (since), .dtypes = (types), .attributes = (attribute_list),          \
    .flags = BD_OP_KEEPS_RANK, .variant = (op), .state_size = sizeof(unary), .device = BD_DEVICE_LANES,      \
    .prepare = unary_prepare, .formula = unary_formula

#define UNARY(...)                                                                                           \
    {                                                                                                        \
        FUNCTION(__VA_ARGS__), .inputs = {1, 1}, .in_place = BD_INPUT(0), .infer = bd_infer_same,            \
                               BD_MAPPING_FIELDS, .run = unary_run                                           \
    }

#define GATE(...)                                                                                            \
    {                                                                                                        \
        FUNCTION(__VA_ARGS__), .inputs = {2, 2}, .infer = gate_infer, BD_BROADCASTING_FIELDS(TO_INPUT),      \
                               .run = gate_run                                                               \
    }

static const bd_operator operators[] = {
    UNARY("Abs", 1, ND_ABS, ND_NUMBERS, NULL),
    UNARY("Acos", 7, ND_ACOS, ND_FLOATS, NULL),
    UNARY("Acosh", 9, ND_ACOSH, ND_FLOATS, NULL),
    UNARY("Asin", 7, ND_ASIN, ND_FLOATS, NULL),
    UNARY("Asinh", 9, ND_ASINH, ND_FLOATS, NULL),
    UNARY("Atan", 7, ND_ATAN, ND_FLOATS, NULL),
    UNARY("Atanh", 9, ND_ATANH, ND_FLOATS, NULL),
    UNARY("BitwiseNot", 18, ND_BIT_NOT, ND_INTEGERS, NULL),
    UNARY("Ceil", 1, ND_CEIL, ND_FLOATS, NULL),
    UNARY("Celu", 12, ND_CELU, ND_FLOATS, "alpha:f"),
    UNARY("Cos", 7, ND_COS, ND_FLOATS, NULL),
    UNARY("Cosh", 9, ND_COSH, ND_FLOATS, NULL),
    UNARY("Elu", 1, ND_ELU, ND_FLOATS, "alpha:f"),
    UNARY("Erf", 9, ND_ERF, ND_FLOATS, NULL),
    UNARY("Exp", 1, ND_EXP, ND_FLOATS, NULL),
    UNARY("Expm1", 29, ND_EXPM1, ND_FLOATS, NULL),
    UNARY("Floor", 1, ND_FLOOR, ND_FLOATS, NULL),
    UNARY("Gelu", 20, ND_GELU, ND_FLOATS, "approximate:s"),
    UNARY("HardSigmoid", 1, ND_HARD_SIGMOID, ND_FLOATS, "alpha:f beta:f"),
    UNARY("HardSwish", 14, ND_HARD_SWISH, ND_FLOATS, NULL),
    UNARY("IsInf", 10, ND_IS_INF, ND_FLOATS, "detect_negative:i detect_positive:i"),
    UNARY("IsNaN", 9, ND_IS_NAN, ND_FLOATS, NULL),
    UNARY("LeakyRelu", 1, ND_LEAKY_RELU, ND_FLOATS, "alpha:f"),
    UNARY("Log", 1, ND_LOG, ND_FLOATS, NULL),
    UNARY("Log1p", 29, ND_LOG1P, ND_FLOATS, NULL),
    UNARY("Mish", 18, ND_MISH, ND_FLOATS, NULL),
    UNARY("Neg", 1, ND_NEG, ND_FLOATS | ND_SIGNED, NULL),
    UNARY("Not", 1, ND_NOT, ND_TYPE(ND_BOOL), NULL),
    UNARY("Reciprocal", 1, ND_RECIPROCAL, ND_FLOATS, NULL),
    UNARY("Relu", 1, ND_RELU, ND_FLOATS | ND_SIGNED, NULL),
    UNARY("Round", 11, ND_ROUND, ND_FLOATS, NULL),
    UNARY("Selu", 6, ND_SELU, ND_FLOATS, "alpha:f gamma:f"),
    UNARY("Shrink", 9, ND_SHRINK, ND_NUMBERS, "bias:f lambd:f"),
    UNARY("Sigmoid", 1, ND_SIGMOID, ND_FLOATS, NULL),
    UNARY("Sign", 9, ND_SIGN, ND_NUMBERS, NULL),
    UNARY("Sin", 7, ND_SIN, ND_FLOATS, NULL),
    UNARY("Sinh", 9, ND_SINH, ND_FLOATS, NULL),
    UNARY("Softplus", 1, ND_SOFTPLUS, ND_FLOATS, NULL),
    UNARY("Softsign", 1, ND_SOFTSIGN, ND_FLOATS, NULL),
    UNARY("Sqrt", 1, ND_SQRT, ND_FLOATS, NULL),
    UNARY("Swish", 24, ND_SWISH, ND_FLOATS, "alpha:f"),
    UNARY("Tan", 7, ND_TAN, ND_FLOATS, NULL),
    UNARY("Tanh", 1, ND_TANH, ND_FLOATS, NULL),
    UNARY("ThresholdedRelu", 1, ND_THRESHOLDED_RELU, ND_FLOATS, "alpha:f"),
    GATE("GeGLU", 29, ND_GELU, ND_FLOATS, "approximate:s"),
    GATE("SwiGLU", 28, ND_SWISH, ND_FLOATS, "alpha:f"),
};

BD_OPERATOR_FAMILY(bd_unary_family, operators);
