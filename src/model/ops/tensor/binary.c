/* Arithmetic, comparisons and logic on inputs that broadcast together. */
#include "core/ops/formula.h"
#include "model/ops/tensor/tensor.h"

static bd_status binary_prepare(bd_node *node, bd_error *err)
{
    nd_binary_op *op = node->state;
    *op = node->op->variant;
    node->outputs[0]->rank = bd_broadcast_rank(node);
    if (*op == ND_POW)
        return bd_expect_dtype(node, 1, ND_NUMBERS, err);
    if (bd_attr_int(node, "fmod", 0))
        *op = ND_FMOD;
    int is_right;
    BD_TRY(bd_attr_choice(node, "direction", (const char *[]){"LEFT", "RIGHT", NULL}, &is_right, err));
    if (is_right)
        *op = ND_SHIFT_RIGHT;
    return bd_prepare_alike(node, err);
}

static bd_status comparison_prepare(bd_node *node, bd_error *err)
{
    node->outputs[0]->dtype = ND_BOOL;
    return binary_prepare(node, err);
}

/* Folds any number of inputs from the left. */
static bd_status binary_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    if (node->input_count == 1)
        return nd_copy(&in[0], &out[0], ctx);
    for (size_t i = 1; i < node->input_count; i++)
        BD_TRY(
            nd_binary(*(const nd_binary_op *)node->state, i == 1 ? &in[0] : &out[0], &in[i], &out[0], ctx));
    return BD_OK;
}

static void binary_formula(const bd_node *node, nd_formula *formula)
{
    int op = (int)*(const nd_binary_op *)node->state;
    nd_dtype dtype = node->inputs[0]->dtype;
    for (int i = 1, left = 0; i < (int)node->input_count; i++) {
        int right = i;
        if (node->inputs[i]->dtype != dtype) { /* an exponent */
            if (!(ND_TYPE(dtype) & ND_FLOATS))
                return;
            right = nd_formula_add(formula, (nd_term){ND_TERM_CAST, dtype, {i}});
        }
        left = nd_formula_add(formula, (nd_term){ND_TERM_BINARY, node->outputs[0]->dtype, {left, right}, op});
    }
}

static bd_status mean_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    BD_TRY(binary_run(node, in, out, ctx));
    return nd_scalar(ND_DIV, &out[0], (double)node->input_count, &out[0], ctx);
}

#define BROADCASTING(onnx_name, since, op, types)                                                            \
    .name = (onnx_name), .since_opset = (since), .dtypes = (types), .variant = (op),                         \
    .state_size = sizeof(nd_binary_op), .device = BD_DEVICE_LANES, .infer = bd_infer_broadcast,              \
    BD_BROADCASTING_FIELDS(ALL)

#define FOLD_FIELDS .formula = binary_formula, .run = binary_run

#define BINARY(...)                                                                                          \
    BROADCASTING(__VA_ARGS__), .inputs = {2, 2}, .in_place = BD_INPUT(0) | BD_INPUT(1),                      \
                               .prepare = binary_prepare, FOLD_FIELDS

#define COMPARISON(...)                                                                                      \
    BROADCASTING(__VA_ARGS__), .inputs = {2, 2}, .prepare = comparison_prepare, FOLD_FIELDS

/* Never in place: a later input may be the first one again. */
#define VARIADIC(...) BROADCASTING(__VA_ARGS__), .inputs = {1, BD_VARIADIC}, .prepare = binary_prepare

static bool has_zero(const nd_array *integers)
{
    size_t size = nd_dtype_size(integers->dtype);
    const void *x = integers->data;
    for (int64_t i = 0, count = nd_count(integers); i < count; i++)
        if (size == 8   ? ((const uint64_t *)x)[i] == 0
            : size == 4 ? ((const uint32_t *)x)[i] == 0
            : size == 2 ? ((const uint16_t *)x)[i] == 0
                        : ((const uint8_t *)x)[i] == 0)
            return true;
    return false;
}

static bd_status checked_division_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    if (has_zero(&in[1]))
        return bd_fail(ctx->err, BD_INVALID, "an integer is divided by 0");
    return binary_run(node, in, out, ctx);
}

#define CHECKED_DIVISION(onnx_name, since, op)                                                               \
    BROADCASTING(onnx_name, since, op, ND_INTEGERS), .inputs = {2, 2}, .host_inputs = BD_INPUT(1),           \
                                                     .prepare = binary_prepare, .run = checked_division_run

/* These take the place of Div and Mod where an integer divisor may be 0. */
static const bd_operator checked_div = {CHECKED_DIVISION("Div", 1, ND_DIV)};
static const bd_operator checked_mod = {CHECKED_DIVISION("Mod", 10, ND_MOD), .attributes = "fmod:i"};

static bd_status division_prepare(bd_node *node, bd_error *err)
{
    BD_TRY(binary_prepare(node, err));
    const nd_array *divisor = bd_node_constant(node, 1);
    if ((ND_TYPE(node->inputs[1]->dtype) & ND_INTEGERS) && (!divisor || has_zero(divisor)))
        node->op = node->op->variant == ND_DIV ? &checked_div : &checked_mod;
    return BD_OK;
}

#define DIVISION(...)                                                                                        \
    BROADCASTING(__VA_ARGS__), .inputs = {2, 2}, .in_place = BD_INPUT(0) | BD_INPUT(1),                      \
                               .note = "refuses to divide an integer by 0", .prepare = division_prepare,     \
                               FOLD_FIELDS

static const bd_operator operators[] = {
    {BINARY("Add", 1, ND_ADD, ND_NUMBERS)},
    {BINARY("Sub", 1, ND_SUB, ND_NUMBERS)},
    {BINARY("Mul", 1, ND_MUL, ND_NUMBERS)},
    {DIVISION("Div", 1, ND_DIV, ND_NUMBERS)},
    {BINARY("Pow", 1, ND_POW, ND_NUMBERS)},
    {DIVISION("Mod", 10, ND_MOD, ND_NUMBERS), .attributes = "fmod:i"},
    {BINARY("PRelu", 7, ND_PRELU, ND_NUMBERS)},
    {BINARY("And", 1, ND_AND, ND_TYPE(ND_BOOL))},
    {BINARY("Or", 1, ND_OR, ND_TYPE(ND_BOOL))},
    {BINARY("Xor", 1, ND_XOR, ND_TYPE(ND_BOOL))},
    {BINARY("BitwiseAnd", 18, ND_AND, ND_INTEGERS)},
    {BINARY("BitwiseOr", 18, ND_OR, ND_INTEGERS)},
    {BINARY("BitwiseXor", 18, ND_XOR, ND_INTEGERS)},
    {BINARY("BitShift", 11, ND_SHIFT_LEFT, ND_INTEGERS), .attributes = "direction:s!"},
    {COMPARISON("Equal", 1, ND_EQUAL, ND_NUMBERS | ND_TYPE(ND_BOOL) | ND_TYPE(ND_STRING))},
    {COMPARISON("Less", 1, ND_LESS, ND_NUMBERS)},
    {COMPARISON("LessOrEqual", 12, ND_LESS_EQUAL, ND_NUMBERS)},
    {COMPARISON("Greater", 1, ND_GREATER, ND_NUMBERS)},
    {COMPARISON("GreaterOrEqual", 12, ND_GREATER_EQUAL, ND_NUMBERS)},
    {VARIADIC("Sum", 1, ND_ADD, ND_NUMBERS), FOLD_FIELDS},
    {VARIADIC("Min", 1, ND_MIN, ND_NUMBERS), FOLD_FIELDS},
    {VARIADIC("Max", 1, ND_MAX, ND_NUMBERS), FOLD_FIELDS},
    {VARIADIC("Mean", 1, ND_ADD, ND_FLOATS), .run = mean_run},
};

BD_OPERATOR_FAMILY(bd_binary_family, operators);
