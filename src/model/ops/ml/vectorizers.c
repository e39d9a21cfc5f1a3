/* Operators that make features of maps, of several tensors, or of hashes. The importer gives an operator that
 * reads a map its keys and its values, each [maps, entries]. */
#include <stdio.h>

#include "base/text.h"
#include "core/ml/lookup.h"
#include "core/ml/murmur.h"
#include "core/ops/copy.h"
#include "core/ops/index.h"
#include "model/ops/ml/ml.h"

enum {
    FIXED_TEXT_SIZE = 48, /* any float with six decimals */
};

static bd_status expect_entries(const nd_array *in, bd_error *err)
{
    BD_TRY(bd_expect_rank(in, "the keys", 2, 2, err));
    if (!nd_shape_equal(&in[0].shape, &in[1].shape))
        return bd_fail(err, BD_INVALID,
                       "a map needs a value for each key, but the keys are %s and the values %s",
                       nd_shape_text(&in[0].shape).text, nd_shape_text(&in[1].shape).text);
    return BD_OK;
}

typedef struct dictionary_state {
    nd_lookup *vocabulary;
    nd_array columns; /* for each word, the last column that has it */
    bool has_repeats;
} dictionary_state;

static bd_status dictionary_prepare(bd_node *node, bd_error *err)
{
    dictionary_state *state = node->state;
    const char *name = node->inputs[0]->dtype == ND_STRING ? "string_vocabulary" : "int64_vocabulary";
    const nd_array *words = bd_ml_list(node, name);
    if (!words)
        return bd_fail(err, BD_INVALID, "needs attribute '%s'", name);
    node->outputs[0]->dtype = node->inputs[1]->dtype;
    node->outputs[0]->rank = 2;
    BD_TRY(nd_lookup_new(words, &state->vocabulary, err));
    BD_TRY(nd_empty(ND_I64, &words->shape, ND_C, &state->columns, ND_HOST(err)));
    int64_t *columns = state->columns.data;
    for (int64_t i = 0; i < nd_count(words); i++) {
        columns[i] = nd_lookup_find(state->vocabulary, words, i);
        state->has_repeats |= columns[i] != i;
    }
    return BD_OK;
}

static void dictionary_release(bd_node *node)
{
    dictionary_state *state = node->state;
    nd_lookup_free(state->vocabulary);
    nd_release(&state->columns);
}

static bd_status dictionary_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(expect_entries(in, err));
    out->shape = *ND_SHAPE(in->shape.dims[0], nd_count(&((const dictionary_state *)node->state)->columns));
    return BD_OK;
}

static void dictionary_stacking(const bd_node *node BD_UNUSED, const nd_array *in BD_UNUSED,
                                const nd_array *out BD_UNUSED, bd_stacking *stacking)
{
    *stacking = (bd_stacking){.leading = 1, .row_inputs = BD_INPUT(0) | BD_INPUT(1)};
}

static bd_status dictionary_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const dictionary_state *state = node->state;
    nd_string empty = bd_string("");
    nd_array blank = nd_borrow(&empty, ND_STRING, ND_SCALAR);
    BD_TRY(out->dtype == ND_STRING ? nd_copy(&blank, out, ctx) : nd_fill(out, 0, ctx));
    size_t size = nd_dtype_size(out->dtype);
    int64_t entries = in->shape.dims[1], width = out->shape.dims[1];
    for (int64_t row = 0; row < out->shape.dims[0]; row++) {
        char *features = (char *)out->data + row * width * size;
        for (int64_t i = row * entries; i < (row + 1) * entries; i++) {
            int64_t column = nd_lookup_find(state->vocabulary, in, i);
            if (column >= 0)
                memcpy(features + column * size, (const char *)in[1].data + i * size, size);
        }
        for (int64_t i = 0; state->has_repeats && i < width; i++)
            memmove(features + i * size, features + bd_int_at(&state->columns, i) * size, size);
    }
    return BD_OK;
}

typedef struct cast_map_state {
    int is_sparse;
    int64_t width; /* if it is */
} cast_map_state;

static bd_status cast_map_prepare(bd_node *node, bd_error *err)
{
    static const char *const forms[] = {"DENSE", "SPARSE", NULL};
    static const char *const targets[] = {"TO_FLOAT", "TO_STRING", "TO_INT64", NULL};
    cast_map_state *state = node->state;
    int target;
    BD_TRY(bd_expect_dtype(node, 1, ND_TYPE(ND_F32) | ND_TYPE(ND_STRING), err));
    BD_TRY(bd_attr_choice(node, "map_form", forms, &state->is_sparse, err));
    BD_TRY(bd_attr_choice(node, "cast_to", targets, &target, err));
    node->outputs[0]->dtype = (nd_dtype[]){ND_F32, ND_STRING, ND_I64}[target];
    node->outputs[0]->rank = 2;
    state->width = bd_attr_int(node, "max_map", 1);
    return state->is_sparse && state->width < 1
               ? bd_fail(err, BD_INVALID, "attribute 'max_map' must be positive")
               : BD_OK;
}

/* As onnxruntime, it reads as much of the text as is a number. */
static bd_status parse_value(nd_string text, const nd_array *out, bd_error *err)
{
    BD_AUTO_FREE char *copy = strndup(text.size ? text.bytes : "", text.size);
    if (!copy)
        return bd_no_memory(err);
    char *end;
    if (out->dtype == ND_F32)
        *(float *)out->data = strtof(copy, &end);
    else
        *(int64_t *)out->data = strtoll(copy, &end, 10);
    return end > copy ? BD_OK : bd_fail(err, BD_INVALID, "'%s' is not a number", bd_quote(text).text);
}

/* `text` has room for a number that is written out. */
static bd_status cast_value(const nd_array *value, const nd_array *out, char *text, nd_context *ctx)
{
    if (value->dtype == out->dtype)
        return nd_copy(value, out, ctx);
    if (value->dtype == ND_STRING)
        return parse_value(*(const nd_string *)value->data, out, ctx->err);
    if (out->dtype != ND_STRING)
        return nd_cast(value, out, ctx);
    snprintf(text, FIXED_TEXT_SIZE, "%f", *(const float *)value->data);
    *(nd_string *)out->data = bd_string(text);
    return BD_OK;
}

static nd_array element_at(const nd_array *a, int64_t index)
{
    return nd_borrow((char *)a->data + index * nd_dtype_size(a->dtype), a->dtype, ND_SCALAR);
}

/* `keys` rise along each row, and `order` says where each came from. */
static bd_status place_values(const cast_map_state *state, const nd_array *keys, const nd_array *order,
                              const nd_array *values, const nd_array *out, char *texts, nd_context *ctx)
{
    int64_t entries = keys->shape.dims[1], width = out->shape.dims[1];
    for (int64_t i = 0; i < nd_count(keys); i++) {
        int64_t row = i / entries, key = bd_int_at(keys, i), column = state->is_sparse ? key : i % entries;
        if (column < 0 || (i % entries && key == bd_int_at(keys, i - 1)))
            return bd_fail(ctx->err, BD_INVALID, "key %" PRId64 " is %s", key,
                           column < 0 ? "negative" : "given twice");
        if (column >= width)
            continue;
        nd_array value = element_at(values, row * entries + bd_int_at(order, i));
        nd_array result = element_at(out, row * width + column);
        BD_TRY(nd_check_cancelled(ctx));
        BD_TRY(cast_value(&value, &result, texts + i * FIXED_TEXT_SIZE, ctx));
    }
    return BD_OK;
}

static bd_status cast_map_compute(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const cast_map_state *state = node->state;
    BD_TRY(expect_entries(in, ctx->err));
    const nd_shape *shape = ND_SHAPE(in->shape.dims[0], state->is_sparse ? state->width : in->shape.dims[1]);
    BD_TRY(bd_ml_expect_room((double)shape->dims[0] * (double)shape->dims[1] * 2 * sizeof(nd_string) +
                                 (double)nd_count(in) * (FIXED_TEXT_SIZE + 2 * sizeof(int64_t)),
                             ctx));
    ND_AUTO keys = {0};
    ND_AUTO order = {0};
    ND_AUTO texts = {0};
    ND_AUTO result = {0};
    BD_TRY(nd_empty(ND_I64, &in->shape, ND_C, &keys, ctx));
    BD_TRY(nd_empty(ND_I64, &in->shape, ND_C, &order, ctx));
    BD_TRY(nd_top(in, 1, false, &keys, &order, ctx));
    BD_TRY(nd_empty(out->dtype, shape, ND_C, &result, ctx));
    BD_TRY(nd_empty(ND_U8, ND_SHAPE(nd_count(in), FIXED_TEXT_SIZE), ND_C, &texts, ctx));
    nd_string zero = bd_string("0.f"); /* onnxruntime's */
    nd_array padding = nd_borrow(&zero, ND_STRING, ND_SCALAR);
    BD_TRY(out->dtype == ND_STRING ? nd_copy(&padding, &result, ctx) : nd_fill(&result, 0, ctx));
    BD_TRY(place_values(state, &keys, &order, &in[1], &result, texts.data, ctx));
    return bd_array_keep(&result, out, ctx->err);
}

static bd_status map_infer(const bd_node *node BD_UNUSED, const nd_array *in BD_UNUSED,
                           nd_array *out BD_UNUSED, bd_error *err)
{
    return bd_fail(err, BD_INTERNAL, "a map is no tensor");
}

static bd_status features_prepare(bd_node *node, bd_error *err)
{
    const int64_t *widths;
    int64_t *total = node->state;
    BD_TRY(
        bd_ml_sized_list(node, "inputdimensions", (int64_t)node->input_count, (const void **)&widths, err));
    for (size_t i = 0; i < node->input_count; i++) {
        BD_TRY(bd_expect_dtype(node, i, BD_ML_NUMBERS, err));
        if (widths[i] < 0 || !bd_checked_add(*total, widths[i], total))
            return bd_fail(err, BD_INVALID, "cannot take %" PRId64 " features of an input", widths[i]);
    }
    node->outputs[0]->dtype = ND_F32;
    node->outputs[0]->rank = 2;
    return BD_OK;
}

static int64_t rows_of(const nd_array *table)
{
    return table->shape.rank == 1 ? 1 : table->shape.dims[0];
}

static bd_status features_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    for (size_t i = 0; i < node->input_count; i++) {
        BD_TRY(bd_expect_rank(&in[i], "an input", 1, ND_MAX_RANK, err));
        if (rows_of(&in[i]) != rows_of(in))
            return bd_fail(err, BD_INVALID, "its inputs have %" PRId64 " and %" PRId64 " rows", rows_of(in),
                           rows_of(&in[i]));
    }
    out->shape = *ND_SHAPE(rows_of(in), *(const int64_t *)node->state);
    return BD_OK;
}

static void features_stacking(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED,
                              bd_stacking *stacking)
{
    *stacking = (bd_stacking){.leading = 1, .row_inputs = BD_ALL_INPUTS};
    for (size_t i = 0; i < node->input_count; i++)
        stacking->leading &= in[i].shape.rank > 1;
}

/* Each input is cut, or padded with zeros, to its width. */
static bd_status features_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const int64_t *widths = bd_attr_array(node, "inputdimensions")->data;
    int64_t rows = out->shape.dims[0];
    BD_TRY(nd_fill(out, 0, ctx));
    float *place = out->data;
    for (size_t i = 0; i < node->input_count; place += widths[i++]) {
        int64_t given = nd_count(&in[i]) / rows;
        const nd_shape *shape = ND_SHAPE(rows, BD_MIN(given, widths[i]));
        nd_array from = nd_borrow(in[i].data, in[i].dtype, shape), to = nd_borrow(place, ND_F32, shape);
        from.strides[0] = given;
        to.strides[0] = out->shape.dims[1];
        BD_TRY(nd_cast(&from, &to, ctx));
    }
    return BD_OK;
}

static bd_status hash_prepare(bd_node *node, bd_error *err BD_UNUSED)
{
    node->outputs[0]->dtype = bd_attr_int(node, "positive", 1) == 1 ? ND_U32 : ND_I32;
    *(uint32_t *)node->state = (uint32_t)bd_attr_int(node, "seed", 0);
    return BD_OK;
}

static bd_status hash_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx BD_UNUSED)
{
    size_t size = nd_dtype_size(in->dtype);
    for (int64_t i = 0, count = nd_count(in); i < count; i++) {
        nd_string key = in->dtype == ND_STRING ? ((const nd_string *)in->data)[i]
                                               : (nd_string){(const char *)in->data + i * size, size};
        ((uint32_t *)out->data)[i] = nd_murmur3(key.bytes, key.size, *(const uint32_t *)node->state);
    }
    return BD_OK;
}

#define MAP_NOTE "its map is [sent as two tensors](loading.md#maps), and the type is that of the keys"

static const bd_operator operators[] = {
    {.name = BD_ML_MAP,
     .domain = BD_INTERNAL_DOMAIN,
     .inputs = {2, 2},
     .dtypes = ND_ANY_TYPE,
     .infer = map_infer},
    {.name = "DictVectorizer",
     .domain = BD_ML_DOMAIN,
     .inputs = {2, 2},
     .dtypes = ND_TYPE(ND_I64) | ND_TYPE(ND_STRING),
     .attributes = "int64_vocabulary:I string_vocabulary:S",
     .note = MAP_NOTE,
     .state_size = sizeof(dictionary_state),
     .prepare = dictionary_prepare,
     .release = dictionary_release,
     .infer = dictionary_infer,
     .stacking = dictionary_stacking,
     .run = dictionary_run},
    {.name = "CastMap",
     .domain = BD_ML_DOMAIN,
     .inputs = {2, 2},
     .dtypes = ND_TYPE(ND_I64),
     .attributes = "cast_to:s map_form:s max_map:i",
     .note = MAP_NOTE,
     .state_size = sizeof(cast_map_state),
     .prepare = cast_map_prepare,
     .compute = cast_map_compute},
    {.name = "FeatureVectorizer",
     .domain = BD_ML_DOMAIN,
     .inputs = {1, BD_VARIADIC},
     .dtypes = BD_ML_NUMBERS,
     .attributes = "inputdimensions:I!",
     .state_size = sizeof(int64_t),
     .prepare = features_prepare,
     .infer = features_infer,
     .stacking = features_stacking,
     .run = features_run},
    {.name = "MurmurHash3",
     .domain = BD_MICROSOFT_DOMAIN,
     .inputs = {1, 1},
     .dtypes = BD_ML_NUMBERS | ND_TYPE(ND_U32) | ND_TYPE(ND_U64) | ND_TYPE(ND_STRING),
     .attributes = "positive:i seed:i",
     .flags = BD_OP_KEEPS_RANK,
     .state_size = sizeof(uint32_t),
     .prepare = hash_prepare,
     .infer = bd_infer_same,
     BD_MAPPING_FIELDS,
     .run = hash_run},
};
BD_OPERATOR_FAMILY(bd_vectorizer_family, operators);
