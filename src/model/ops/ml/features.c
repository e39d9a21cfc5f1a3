/* Operators that prepare numeric features or pick columns. */
#include <math.h>
#include <string.h>

#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "core/ops/index.h"
#include "model/ops/ml/ml.h"

/* Attributes in the type that they are computed in. A list has one value, or one for each feature. */
typedef struct feature_state {
    nd_array parameters[2];
} feature_state;

static bd_status keep_parameter(bd_node *node, int index, const nd_array *given, nd_dtype dtype,
                                bd_error *err)
{
    nd_array *kept = &((feature_state *)node->state)->parameters[index];
    nd_array flat = nd_borrow_as(given, nd_count(given) == 1 ? ND_SCALAR : &given->shape);
    return nd_converted(&flat, dtype, kept, ND_HOST(err));
}

/* A list or a number from the attributes, or else `fallback`. */
static bd_status keep_attribute(bd_node *node, int index, const char *name, float fallback, nd_dtype dtype,
                                bd_error *err)
{
    nd_array otherwise = nd_borrow(&fallback, ND_F32, ND_SCALAR);
    return keep_parameter(node, index, bd_ml_list(node, name) ? bd_ml_list(node, name) : &otherwise, dtype,
                          err);
}

static void feature_release(bd_node *node)
{
    feature_state *state = node->state;
    nd_release(&state->parameters[0]);
    nd_release(&state->parameters[1]);
}

static bd_status feature_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    const feature_state *state = node->state;
    int64_t features = in->shape.rank ? in->shape.dims[in->shape.rank - 1] : 1;
    for (size_t i = 0; i < BD_COUNT(state->parameters); i++) {
        const nd_shape *shape = &state->parameters[i].shape;
        if (shape->rank && shape->dims[0] != features)
            return bd_fail(err, BD_INVALID, "a row has %" PRId64 " features, but the model takes %" PRId64,
                           features, shape->dims[0]);
    }
    out->shape = in->shape;
    return BD_OK;
}

static bd_status scaler_prepare(bd_node *node, bd_error *err)
{
    nd_dtype dtype = node->inputs[0]->dtype == ND_F64 ? ND_F64 : ND_F32;
    node->outputs[0]->dtype = ND_F32;
    BD_TRY(keep_attribute(node, 0, "offset", 0, dtype, err));
    return keep_attribute(node, 1, "scale", 1, dtype, err);
}

static bd_status scaler_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const nd_array *parameters = ((const feature_state *)node->state)->parameters;
    ND_AUTO wide = {0};
    if (in->dtype == ND_F64)
        BD_TRY(nd_empty(ND_F64, &in->shape, ND_C, &wide, ctx));
    const nd_array *result = wide.data ? &wide : out;
    if (in->dtype != result->dtype)
        BD_TRY(nd_cast(in, result, ctx));
    BD_TRY(nd_binary(ND_SUB, in->dtype == result->dtype ? in : result, &parameters[0], result, ctx));
    BD_TRY(nd_binary(ND_MUL, result, &parameters[1], result, ctx));
    return wide.data ? nd_cast(&wide, out, ctx) : BD_OK;
}

static bd_status imputer_prepare(bd_node *node, bd_error *err)
{
    nd_dtype dtype = node->inputs[0]->dtype;
    bool is_float = ND_TYPE(dtype) & ND_FLOATS;
    const char *name = is_float ? "imputed_value_floats" : "imputed_value_int64s";
    if (!bd_ml_list(node, name))
        return bd_fail(err, BD_INVALID, "needs attribute '%s' for an input of type %s", name,
                       nd_dtype_name(dtype));
    BD_TRY(
        keep_attribute(node, 0, is_float ? "replaced_value_float" : "replaced_value_int64", 0, dtype, err));
    return keep_attribute(node, 1, name, 0, dtype, err);
}

static bd_status imputer_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const nd_array *replaced = &((const feature_state *)node->state)->parameters[0];
    const nd_array *imputed = replaced + 1;
    bool replaces_nan = (in->dtype == ND_F32 && isnan(*(const float *)replaced->data)) ||
                        (in->dtype == ND_F64 && isnan(*(const double *)replaced->data));
    ND_AUTO is_missing = {0};
    BD_TRY(nd_empty(ND_BOOL, &in->shape, ND_C, &is_missing, ctx));
    BD_TRY(replaces_nan ? nd_unary(ND_IS_NAN, in, &is_missing, ctx)
                        : nd_binary(ND_EQUAL, in, replaced, &is_missing, ctx));
    return nd_where(&is_missing, imputed, in, out, ctx);
}

static bd_status binarizer_prepare(bd_node *node, bd_error *err)
{
    float threshold = bd_attr_float(node, "threshold", 0);
    nd_dtype dtype = node->inputs[0]->dtype;
    threshold = ND_TYPE(dtype) & ND_FLOATS ? threshold : floorf(threshold);
    nd_array given = nd_borrow(&threshold, ND_F32, ND_SCALAR);
    return keep_parameter(node, 0, &given, dtype, err);
}

static bd_status binarizer_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    ND_AUTO is_above = {0};
    BD_TRY(nd_empty(ND_BOOL, &in->shape, ND_C, &is_above, ctx));
    BD_TRY(nd_binary(ND_GREATER, in, ((const feature_state *)node->state)->parameters, &is_above, ctx));
    return nd_cast(&is_above, out, ctx);
}

static bd_status normalizer_prepare(bd_node *node, bd_error *err)
{
    static const char *const norms[] = {"MAX", "L1", "L2", NULL};
    node->outputs[0]->dtype = ND_F32;
    return bd_attr_choice(node, "norm", norms, node->state, err);
}

static bd_status normalizer_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(bd_expect_rank(in, "the input", 1, 2, err));
    return bd_infer_same(node, in, out, err);
}

static bd_status normalizer_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    ND_AUTO table = {0};
    BD_TRY(nd_cast(in, out, ctx));
    BD_TRY(bd_ml_table(out, ND_F32, &table, ctx->err));
    nd_scores_normalize((nd_row_norm) * (const int *)node->state, &table);
    return BD_OK;
}

static bd_status extractor_prepare(bd_node *node, bd_error *err)
{
    int rank = node->inputs[0]->rank;
    node->outputs[0]->rank = rank == 1 ? 2 : rank;
    return bd_expect_dtype(node, 1, BD_INDEX_TYPES, err);
}

static bd_status extractor_infer(const bd_node *node BD_UNUSED, const nd_array *in, nd_array *out,
                                 bd_error *err)
{
    BD_TRY(bd_expect_rank(in, "the input", 1, ND_MAX_RANK, err));
    out->shape = in->shape.rank == 1 ? *ND_SHAPE(1, 0) : in->shape;
    out->shape.dims[out->shape.rank - 1] = nd_count(&in[1]);
    return BD_OK;
}

/* nd_take would count a negative column from the end, so it is given one past the end instead. */
static bd_status extract_on_device(const nd_array *x, const nd_array *columns, const nd_array *out,
                                   nd_context *ctx)
{
    int64_t width = x->shape.dims[x->shape.rank - 1], count = nd_count(columns), rows = nd_count(out) / count;
    nd_array listed = nd_borrow_as(columns, ND_SHAPE(count)),
             past_the_end = nd_borrow(&width, ND_I64, ND_SCALAR);
    ND_AUTO picks = {0};
    ND_AUTO is_negative = {0};
    BD_TRY(nd_converted(&listed, ND_I64, &picks, ctx));
    BD_TRY(nd_empty(ND_BOOL, &picks.shape, ND_C, &is_negative, ctx));
    BD_TRY(nd_scalar(ND_LESS, &picks, 0, &is_negative, ctx));
    BD_TRY(nd_where(&is_negative, &past_the_end, &picks, &picks, ctx));
    nd_array table = nd_borrow_as(x, ND_SHAPE(rows, width)),
             picked = nd_borrow_as(out, ND_SHAPE(rows, count));
    return nd_take(&table, 1, &picks, &picked, ctx);
}

static bd_status extractor_run(const bd_node *node BD_UNUSED, const nd_array *in, nd_array *out,
                               nd_context *ctx)
{
    if (ctx->stream)
        return extract_on_device(in, &in[1], out, ctx);
    int64_t width = in->shape.dims[in->shape.rank - 1];
    int64_t count = nd_count(&in[1]);
    size_t size = nd_dtype_size(in->dtype);
    char *place = out->data;
    for (int64_t row = 0, rows = nd_count(out) / count; row < rows; row++) {
        for (int64_t i = 0; i < count; i++) {
            int64_t column = bd_int_at(&in[1], i);
            if (column < 0 || column >= width)
                return bd_fail(ctx->err, BD_INVALID,
                               "index %" PRId64 " is out of range for %" PRId64 " columns", column, width);
            place = mempcpy(place, (const char *)in->data + (row * width + column) * size, size);
        }
    }
    return BD_OK;
}

#define PER_FEATURE(op_name)                                                                                 \
    .name = (op_name), .domain = BD_ML_DOMAIN, .inputs = {1, 1}, .dtypes = BD_ML_NUMBERS,                    \
    .flags = BD_OP_KEEPS_RANK, .stacking = bd_stack_rows
#define WITH_PARAMETERS                                                                                      \
    .device = BD_DEVICE_LANES, .state_size = sizeof(feature_state), .release = feature_release,              \
    .infer = feature_infer

static const bd_operator operators[] = {
    {PER_FEATURE("Scaler"), WITH_PARAMETERS, .attributes = "offset:F scale:F", .prepare = scaler_prepare,
     .run = scaler_run},
    {PER_FEATURE("Imputer"), WITH_PARAMETERS,
     .attributes =
         "imputed_value_floats:F imputed_value_int64s:I replaced_value_float:f replaced_value_int64:i",
     .prepare = imputer_prepare, .run = imputer_run},
    {PER_FEATURE("Binarizer"), WITH_PARAMETERS, .attributes = "threshold:f", .prepare = binarizer_prepare,
     .run = binarizer_run},
    {PER_FEATURE("Normalizer"), .attributes = "norm:s", .state_size = sizeof(int),
     .prepare = normalizer_prepare, .infer = normalizer_infer, .run = normalizer_run},
    {.name = "ArrayFeatureExtractor",
     .domain = BD_ML_DOMAIN,
     .inputs = {2, 2},
     .dtypes = ND_ANY_TYPE,
     .flags = BD_OP_PICKS,
     .prepare = extractor_prepare,
     .infer = extractor_infer,
     .stacking = bd_stack_rows,
     .device = BD_DEVICE_INDEXES,
     .run = extractor_run},
};
BD_OPERATOR_FAMILY(bd_feature_family, operators);
