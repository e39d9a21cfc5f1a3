/* Operators that map categories to something else, and name a classifier's columns. */
#include <string.h>

#include "core/ml/lookup.h"
#include "core/ops/copy.h"
#include "model/ops/ml/ml.h"

typedef struct category_state {
    nd_lookup *keys;
    int64_t key_count;
    const nd_array *values;
    union {
        nd_string text;
        int64_t number;
    } fallback; /* one element of the output's type */
    bool allows_unknown;
    nd_array positions; /* 0, 1 and so on, where those are the keys or the values */
} category_state;

/* The first that is given of the attributes in `names`, which ends with NULL. */
static const nd_array *first_list(const bd_node *node, const char *const *names)
{
    while (*names && !bd_ml_list(node, *names))
        names++;
    return *names ? bd_ml_list(node, *names) : NULL;
}
#define FIRST_LIST(node, ...) first_list((node), (const char *const[]){__VA_ARGS__, NULL})

static bd_status index_keys(bd_node *node, const nd_array *keys, bd_error *err)
{
    category_state *state = node->state;
    nd_dtype dtype = node->inputs[0]->dtype;
    if (!keys || (keys->dtype != dtype && (keys->dtype != ND_I64 || dtype == ND_STRING)))
        return bd_fail(err, BD_INVALID, "has no categories for an input of type %s", nd_dtype_name(dtype));
    state->key_count = nd_count(keys);
    return nd_lookup_new(keys, &state->keys, err);
}

static void category_release(bd_node *node)
{
    category_state *state = node->state;
    nd_lookup_free(state->keys);
    nd_release(&state->positions);
}

static bd_status read_fallback(bd_node *node, nd_dtype dtype, bd_error *err)
{
    category_state *state = node->state;
    bool is_float = ND_TYPE(dtype) & ND_FLOATS;
    const char *name = dtype == ND_STRING ? "default_string" : is_float ? "default_float" : "default_int64";
    const nd_array *given = FIRST_LIST(node, "default_tensor", name);
    nd_array fallback = nd_borrow(&state->fallback, dtype, ND_SCALAR);
    if (given) {
        BD_TRY(bd_expect_single(given, "the default", err));
        nd_array single = nd_borrow_as(given, ND_SCALAR);
        return dtype == ND_STRING ? nd_copy(&single, &fallback, ND_HOST(err))
                                  : nd_cast(&single, &fallback, ND_HOST(err));
    }
    if (dtype != ND_STRING)
        return nd_fill(&fallback, is_float ? -0.0 : -1, ND_HOST(err));
    state->fallback.text = (nd_string){"_Unused", strlen("_Unused")};
    return BD_OK;
}

static bd_status prepare_mapping(bd_node *node, const nd_array *keys, const nd_array *values, bd_error *err)
{
    category_state *state = node->state;
    BD_TRY(index_keys(node, keys, err));
    if (!values || nd_count(values) != state->key_count)
        return bd_fail(err, BD_INVALID, "needs a value for each of its %" PRId64 " keys", state->key_count);
    state->values = values;
    node->outputs[0]->dtype = values->dtype;
    return read_fallback(node, values->dtype, err);
}

static bd_status label_encoder_prepare(bd_node *node, bd_error *err)
{
    return prepare_mapping(
        node, FIRST_LIST(node, "keys_tensor", "keys_strings", "keys_int64s", "keys_floats"),
        FIRST_LIST(node, "values_tensor", "values_strings", "values_int64s", "values_floats"), err);
}

/* The first version maps a class to its position, or back. */
static bd_status class_encoder_prepare(bd_node *node, bd_error *err)
{
    const nd_array *classes = bd_attr_array(node, "classes_strings");
    nd_array *positions = &((category_state *)node->state)->positions;
    BD_TRY(nd_empty(ND_I64, &classes->shape, ND_C, positions, ND_HOST(err)));
    for (int64_t i = 0; i < nd_count(classes); i++)
        ((int64_t *)positions->data)[i] = i;
    bool takes_strings = node->inputs[0]->dtype == ND_STRING;
    return prepare_mapping(node, takes_strings ? classes : positions, takes_strings ? positions : classes,
                           err);
}

/* Maps strings to numbers or numbers to strings, as the input's type says. */
static bd_status category_mapper_prepare(bd_node *node, bd_error *err)
{
    const nd_array *strings = bd_ml_list(node, "cats_strings");
    const nd_array *numbers = bd_ml_list(node, "cats_int64s");
    bool takes_strings = node->inputs[0]->dtype == ND_STRING;
    return prepare_mapping(node, takes_strings ? strings : numbers, takes_strings ? numbers : strings, err);
}

static bd_status mapping_run(const bd_node *node, const nd_array *in, nd_array *out,
                             nd_context *ctx BD_UNUSED)
{
    const category_state *state = node->state;
    size_t size = nd_dtype_size(out->dtype);
    for (int64_t i = 0, count = nd_count(in); i < count; i++) {
        int64_t found = nd_lookup_find(state->keys, in, i);
        const void *value =
            found < 0 ? (const char *)&state->fallback : (const char *)state->values->data + found * size;
        memcpy((char *)out->data + i * size, value, size);
    }
    return BD_OK;
}

static bd_status one_hot_prepare(bd_node *node, bd_error *err)
{
    ((category_state *)node->state)->allows_unknown = bd_attr_int(node, "zeros", 1) != 0;
    int rank = node->inputs[0]->rank;
    node->outputs[0]->dtype = ND_F32;
    node->outputs[0]->rank = rank < 0 || rank == ND_MAX_RANK ? -1 : rank + 1;
    return index_keys(node, FIRST_LIST(node, "cats_strings", "cats_int64s"), err);
}

static bd_status one_hot_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    out->shape = in->shape;
    BD_TRY(bd_set_rank(&out->shape, in->shape.rank + 1, err));
    out->shape.dims[in->shape.rank] = ((const category_state *)node->state)->key_count;
    return BD_OK;
}

static bd_status refuse_unknown(const nd_array *x, int64_t index, bd_error *err)
{
    if (x->dtype != ND_STRING)
        return bd_fail(err, BD_INVALID, "element %" PRId64 " is not a known category", index);
    const nd_string *text = (const nd_string *)x->data + index;
    return bd_fail(err, BD_INVALID, "'%.*s' is not a known category", (int)BD_MIN(text->size, 80),
                   text->size ? text->bytes : "");
}

static bd_status one_hot_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const category_state *state = node->state;
    float *columns = out->data;
    memset(columns, 0, (size_t)nd_count(out) * sizeof *columns);
    for (int64_t i = 0, count = nd_count(in); i < count; i++) {
        int64_t found = nd_lookup_find(state->keys, in, i);
        if (found >= 0)
            columns[i * state->key_count + found] = 1;
        else if (!state->allows_unknown)
            return refuse_unknown(in, i, ctx->err);
    }
    return BD_OK;
}

static const nd_array *zip_map_classes(const bd_node *node)
{
    return FIRST_LIST(node, "classlabels_strings", "classlabels_int64s");
}

static bd_status zip_map_prepare(bd_node *node, bd_error *err)
{
    node->outputs[0]->rank = 2;
    return zip_map_classes(node) ? BD_OK : bd_fail(err, BD_INVALID, "has no class labels");
}

static bd_status zip_map_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    int64_t classes = nd_count(zip_map_classes(node));
    BD_TRY(bd_expect_rank(in, "the input", 1, 2, err));
    out->shape = *ND_SHAPE(in->shape.rank == 1 ? 1 : in->shape.dims[0], classes);
    if (in->shape.dims[in->shape.rank - 1] != classes)
        return bd_fail(err, BD_INVALID, "has %" PRId64 " classes, but its input is %s", classes,
                       nd_shape_text(&in->shape).text);
    return BD_OK;
}

#define PER_ELEMENT(op_name, opset)                                                                          \
    .name = (op_name), .domain = BD_ML_DOMAIN, .since_opset = (opset), .inputs = {1, 1},                     \
    .dtypes = ND_LOOKUP_TYPES, .state_size = sizeof(category_state), .release = category_release,            \
    BD_MAPPING_FIELDS
#define MAPPING .flags = BD_OP_KEEPS_RANK, .infer = bd_infer_same, .run = mapping_run

static const bd_operator operators[] = {
    {PER_ELEMENT("LabelEncoder", 1), MAPPING,
     .attributes = "classes_strings:S! default_string:s default_int64:i", .prepare = class_encoder_prepare},
    {PER_ELEMENT("LabelEncoder", 2), MAPPING,
     .attributes =
         "keys_tensor:t keys_strings:S keys_int64s:I keys_floats:F values_tensor:t values_strings:S "
         "values_int64s:I values_floats:F default_tensor:t default_string:s default_int64:i "
         "default_float:f",
     .prepare = label_encoder_prepare},
    {PER_ELEMENT("CategoryMapper", 1), MAPPING,
     .attributes = "cats_strings:S cats_int64s:I default_string:s default_int64:i",
     .prepare = category_mapper_prepare},
    {PER_ELEMENT("OneHotEncoder", 1), .attributes = "cats_strings:S cats_int64s:I zeros:i",
     .prepare = one_hot_prepare, .infer = one_hot_infer, .run = one_hot_run},
    {.name = "ZipMap",
     .domain = BD_ML_DOMAIN,
     .inputs = {1, 1},
     .dtypes = ND_FLOATS,
     .attributes = "classlabels_strings:S classlabels_int64s:I",
     .note = "served as a tensor, with the classes in the model's metadata",
     .flags = BD_OP_RESHAPES,
     .prepare = zip_map_prepare,
     .infer = zip_map_infer},
};
BD_OPERATOR_FAMILY(bd_category_family, operators);
