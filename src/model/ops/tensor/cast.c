#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/float_text.h"
#include "core/ops/formula.h"
#include "model/graph/types.h"
#include "model/ops/tensor/tensor.h"

/* Writes a number as onnxruntime does, since the text may be looked up among a model's categories. */
static bd_status print_number(const nd_array *x, char *text, nd_context *ctx)
{
    double real;
    int64_t whole;
    BD_TRY(read_number(x, "the input", ND_F64, &real, ctx->err));
    BD_TRY(read_number(x, "the input", ND_I64, &whole, ctx->err));
    if (!isfinite(real))
        (void)snprintf(text, BD_FLOAT_TEXT_SIZE, "%s", isnan(real) ? "NaN" : real > 0 ? "INF" : "-INF");
    else if (ND_TYPE(x->dtype) & ND_FLOATS)
        (void)snprintf(text, BD_FLOAT_TEXT_SIZE, "%.8g", real);
    else
        (void)snprintf(text, BD_FLOAT_TEXT_SIZE, x->dtype == ND_U64 ? "%" PRIu64 : "%" PRId64, whole);
    return BD_OK;
}

static bd_status print_compute(const bd_node *node BD_UNUSED, const nd_array *in, nd_array *out,
                               nd_context *ctx)
{
    int64_t count = nd_count(&in[0]);
    ND_AUTO texts = {0};
    ND_AUTO strings = {0};
    BD_TRY(allocate_within(ND_U8, ND_SHAPE(count, BD_FLOAT_TEXT_SIZE), &texts, ctx));
    BD_TRY(nd_empty(ND_STRING, &in[0].shape, ND_C, &strings, ctx));
    for (int64_t i = 0; i < count; i++) {
        char *text = (char *)texts.data + i * BD_FLOAT_TEXT_SIZE;
        nd_array element = element_of(&in[0], i);
        BD_TRY(print_number(&element, text, ctx));
        ((nd_string *)strings.data)[i] = (nd_string){text, strlen(text)};
    }
    return nd_dup(&strings, ND_C, &out[0], ctx);
}

/* Takes the place of a Cast from numbers to strings, since only running tells how many bytes they need. */
static const bd_operator cast_to_text = {.name = "Cast",
                                         .inputs = {1, 1},
                                         .dtypes = ND_ANY_TYPE,
                                         .flags = BD_OP_KEEPS_RANK,
                                         .compute = print_compute};

static bd_status cast_prepare(bd_node *node, bd_error *err)
{
    nd_dtype *target = node->state;
    BD_TRY(bd_onnx_dtype(bd_attr_int(node, "to", 0), target, err));
    if (*target == ND_STRING && node->inputs[0]->dtype != ND_STRING)
        node->op = &cast_to_text;
    node->outputs[0]->dtype = bd_computed_dtype(*target);
    return BD_OK;
}

/* A double cannot hold every 64-bit integer, so whole numbers are read digit by digit. */
static bool parse_whole(const char *text, const char *end, uint64_t *out)
{
    bool is_negative = *text == '-';
    uint64_t value = 0;
    for (text += is_negative; text < end; text++)
        if (!isdigit((unsigned char)*text) || !bd_checked_mul(value, 10U, &value) ||
            !bd_checked_add(value, (unsigned)(*text - '0'), &value))
            return false;
    *out = is_negative ? -value : value;
    return true;
}

static bd_status parse_number(nd_string string, const nd_array *out, nd_context *ctx)
{
    const char *text = string.size ? string.bytes : "";
    const char *end = text + string.size;
    while (text < end && isspace((unsigned char)*text))
        text++;
    while (text < end && isspace((unsigned char)end[-1]))
        end--;
    text += text < end && *text == '+';
    double real;
    uint64_t whole;
    if (bd_parse_f64(text, end, &real) != end)
        return bd_fail(ctx->err, BD_INVALID, "'%.*s' is not a number", (int)BD_MIN(string.size, 64),
                       string.bytes);
    nd_array number = (ND_TYPE(out->dtype) & ND_INTEGERS) && parse_whole(text, end, &whole)
                          ? nd_borrow(&whole, ND_U64, ND_SCALAR)
                          : nd_borrow(&real, ND_F64, ND_SCALAR);
    return nd_cast(&number, out, ctx);
}

static bd_status convert(const nd_array *x, const nd_array *out, nd_context *ctx)
{
    if (x->dtype == out->dtype)
        return nd_copy(x, out, ctx);
    if (x->dtype != ND_STRING)
        return nd_cast(x, out, ctx);
    for (int64_t i = 0, count = nd_count(x); i < count; i++) {
        nd_array element = element_of(out, i);
        BD_TRY(parse_number(((const nd_string *)x->data)[i], &element, ctx));
    }
    return BD_OK;
}

static bd_status cast_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_dtype target = *(const nd_dtype *)node->state;
    if (target == out[0].dtype)
        return convert(&in[0], &out[0], ctx);
    /* A 16-bit float is held as a 32-bit one, with the value that it rounds to. */
    ND_AUTO rounded = {0};
    BD_TRY(nd_empty(target, &in[0].shape, ND_C, &rounded, ctx));
    BD_TRY(convert(&in[0], &rounded, ctx));
    return nd_cast(&rounded, &out[0], ctx);
}

static void cast_formula(const bd_node *node, nd_formula *formula)
{
    nd_dtype target = *(const nd_dtype *)node->state;
    if (target == ND_STRING)
        return;
    int value = 0;
    /* Float32 has vectors, and holds every integer that a half does not turn into an infinity. */
    if (target == ND_F16 && !(ND_TYPE(node->inputs[0]->dtype) & ND_FLOATS))
        value = nd_formula_add(formula, (nd_term){ND_TERM_CAST, ND_F32, {value}});
    value = nd_formula_add(formula, (nd_term){ND_TERM_CAST, target, {value}});
    if (target != node->outputs[0]->dtype)
        nd_formula_add(formula, (nd_term){ND_TERM_CAST, node->outputs[0]->dtype, {value}});
}

/* `saturate` and `round_mode` matter only to 8-bit floats, which bd_onnx_dtype refuses. */
static const bd_operator operators[] = {
    {.name = "Cast",
     .inputs = {1, 1},
     .dtypes = ND_ANY_TYPE,
     .attributes = "to:i! saturate:i round_mode:s",
     .flags = BD_OP_KEEPS_RANK,
     .in_place = BD_INPUT(0),
     .state_size = sizeof(nd_dtype),
     .prepare = cast_prepare,
     .infer = bd_infer_same,
     BD_MAPPING_FIELDS,
     .device = BD_DEVICE_LANES,
     .formula = cast_formula,
     .run = cast_run},
};

BD_OPERATOR_FAMILY(bd_cast_family, operators);
