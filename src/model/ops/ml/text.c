/* What scikit-learn's CountVectorizer and TfidfVectorizer are exported as. */
#include <locale.h>
#include <string.h>
#include <strings.h>
#include <utf8proc.h>
#include <wctype.h>

#include "core/ml/lookup.h"
#include "core/ml/ngrams.h"
#include "model/ops/ml/ml.h"

enum {
    DOTTED_CAPITAL_I = 0x130,
    DOTLESS_SMALL_I = 0x131,
};

typedef enum letter_case {
    UNCHANGED,
    LOWER,
    UPPER,
} letter_case;

typedef struct normalizer_state {
    locale_t unicode;
    bool is_turkic;    /* where I and i are different letters, each with both cases */
    int change;        /* a letter_case */
    bool ignores_case; /* of stop words, which are then kept in lower case */
    nd_array stop_words;
    nd_lookup *stops;
} normalizer_state;

static wint_t recase_letter(const normalizer_state *state, letter_case change, wint_t code)
{
    if (change == LOWER)
        return state->is_turkic && code == 'I' ? DOTLESS_SMALL_I : towlower_l(code, state->unicode);
    if (change == UPPER)
        return state->is_turkic && code == 'i' ? DOTTED_CAPITAL_I : towupper_l(code, state->unicode);
    return code;
}

static inline char recase_ascii(letter_case change, char byte)
{
    bool changes = change != UNCHANGED && (uint8_t)(byte - (change == LOWER ? 'A' : 'a')) < 26;
    return (char)(byte ^ changes * ('a' - 'A'));
}

/* Changing case makes UTF-8 twice as long at most. */
static size_t recased_bytes(const nd_array *texts)
{
    size_t bytes = 0;
    for (int64_t i = 0; i < nd_count(texts); i++)
        bytes += sizeof(nd_string) + ((const nd_string *)texts->data)[i].size * 2;
    return bytes;
}

/* The caller releases *out, which owns its bytes, whatever happens. */
static bd_status recase(const nd_array *texts, letter_case change, const normalizer_state *state,
                        nd_array *out, bd_error *err)
{
    nd_buffer *buffer;
    BD_TRY(nd_buffer_new(recased_bytes(texts) + sizeof(nd_string), &buffer, err));
    nd_string *results = nd_buffer_data(buffer);
    *out = nd_borrow(results, ND_STRING, &texts->shape);
    out->buffer = buffer;
    char *place = (char *)(results + nd_count(texts));
    for (int64_t i = 0; i < nd_count(texts); i++) {
        nd_string text = ((const nd_string *)texts->data)[i];
        results[i].bytes = place;
        for (ptrdiff_t at = 0, length; at < (ptrdiff_t)text.size; at += length) {
            char byte = text.bytes[at];
            if ((uint8_t)byte < 0x80 && !state->is_turkic) {
                *place++ = recase_ascii(change, byte);
                length = 1;
                continue;
            }
            int32_t code;
            length = utf8proc_iterate((const uint8_t *)text.bytes + at, (ptrdiff_t)text.size - at, &code);
            if (length <= 0)
                return bd_fail(err, BD_INVALID, "string %" PRId64 " is not valid UTF-8", i);
            place +=
                utf8proc_encode_char((int32_t)recase_letter(state, change, (wint_t)code), (uint8_t *)place);
        }
        results[i].size = (size_t)(place - results[i].bytes);
    }
    return BD_OK;
}

static bd_status normalizer_prepare(bd_node *node, bd_error *err)
{
    static const char *const changes[] = {"NONE", "LOWER", "UPPER", NULL};
    normalizer_state *state = node->state;
    BD_TRY(bd_attr_choice(node, "case_change_action", changes, &state->change, err));
    state->unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
    if (!state->unicode)
        return bd_fail(err, BD_UNSUPPORTED, "needs the C.UTF-8 locale, which is not installed");
    const char *locale = bd_attr_string(node, "locale", "");
    state->is_turkic = strcspn(locale, "_-.@") == 2 &&
                       (strncasecmp(locale, "tr", 2) == 0 || strncasecmp(locale, "az", 2) == 0);
    const nd_array *stop_words = bd_ml_list(node, "stopwords");
    if (!stop_words)
        return BD_OK;
    state->ignores_case = !bd_attr_int(node, "is_case_sensitive", 0);
    BD_TRY(recase(stop_words, state->ignores_case ? LOWER : UNCHANGED, state, &state->stop_words, err));
    return nd_lookup_new(&state->stop_words, &state->stops, err);
}

static void normalizer_release(bd_node *node)
{
    normalizer_state *state = node->state;
    if (state->unicode)
        freelocale(state->unicode);
    nd_release(&state->stop_words);
    nd_lookup_free(state->stops);
}

static bd_status normalizer_compute(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const normalizer_state *state = node->state;
    BD_TRY(bd_expect_rank(in, "the input", 1, 2, ctx->err));
    if (in->shape.rank == 2)
        BD_TRY(bd_expect_shape(in, "the input", ND_SHAPE(1, in->shape.dims[1]), ctx->err));
    BD_TRY(bd_ml_expect_room(2.0 * (double)recased_bytes(in), ctx));
    BD_TRY(recase(in, (letter_case)state->change, state, out, ctx->err));
    if (!state->stops)
        return BD_OK;

    ND_AUTO lowered = {0};
    if (state->ignores_case)
        BD_TRY(recase(in, LOWER, state, &lowered, ctx->err));
    nd_string *results = out->data;
    int64_t kept = 0;
    for (int64_t i = 0; i < nd_count(in); i++)
        if (nd_lookup_find(state->stops, state->ignores_case ? &lowered : in, i) < 0)
            results[kept++] = results[i];
    if (kept == 0)
        results[kept++] = (nd_string){"", 0};
    out->strides[0] = in->shape.rank == 2 ? kept : 1;
    out->shape.dims[in->shape.rank - 1] = kept;
    return BD_OK;
}

typedef struct vectorizer_state {
    nd_ngrams *ngrams;
    double work_per_word;
} vectorizer_state;

static bd_status vectorizer_prepare(bd_node *node, bd_error *err)
{
    enum {
        TF,
        IDF
    };
    static const char *const modes[] = {"TF", "IDF", "TFIDF", NULL};
    vectorizer_state *state = node->state;
    int mode;
    BD_TRY(bd_attr_choice(node, "mode", modes, &mode, err));
    const char *pool = node->inputs[0]->dtype == ND_STRING ? "pool_strings" : "pool_int64s";
    const nd_array *starts = bd_attr_array(node, "ngram_counts");
    const nd_array *columns = bd_attr_array(node, "ngram_indexes");
    const void *weights = NULL;
    if (mode != TF && bd_ml_list(node, "weights"))
        BD_TRY(bd_ml_sized_list(node, "weights", nd_count(columns), &weights, err));
    nd_ngrams_spec spec = {
        .pool = bd_ml_list(node, pool),
        .starts = starts->data,
        .columns = columns->data,
        .weights = weights,
        .start_count = nd_count(starts),
        .column_count = nd_count(columns),
        .min_length = bd_attr_int(node, "min_gram_length", 1),
        .max_length = bd_attr_int(node, "max_gram_length", 1),
        .max_skip = bd_attr_int(node, "max_skip_count", 0),
        .counts_once = mode == IDF,
    };
    if (!spec.pool)
        return bd_fail(err, BD_INVALID, "needs attribute '%s'", pool);
    BD_TRY(nd_ngrams_new(&spec, &state->ngrams, err));
    state->work_per_word = 2000.0 * (double)spec.start_count * ((double)spec.max_skip + 1);
    node->outputs[0]->dtype = ND_F32;
    return BD_OK;
}

static void vectorizer_release(bd_node *node)
{
    nd_ngrams_free(((vectorizer_state *)node->state)->ngrams);
}

static bd_status vectorizer_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(bd_expect_rank(in, "the input", 1, 2, err));
    out->shape = in->shape;
    out->shape.dims[in->shape.rank - 1] = nd_ngrams_width(((const vectorizer_state *)node->state)->ngrams);
    return BD_OK;
}

static double vectorizer_flops(const bd_node *node, const nd_array *in, const nd_array *out)
{
    return (double)nd_count(in) * ((const vectorizer_state *)node->state)->work_per_word +
           (double)nd_count(out);
}

static bd_status vectorizer_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    return nd_ngrams_count(((const vectorizer_state *)node->state)->ngrams, in, out, ctx);
}

static const bd_operator operators[] = {
    {.name = "StringNormalizer",
     .since_opset = 10,
     .inputs = {1, 1},
     .dtypes = ND_TYPE(ND_STRING),
     .attributes = "case_change_action:s is_case_sensitive:i locale:s stopwords:S",
     .note = "changes case letter by letter, by Unicode's simple mapping, with its Turkic rule for the "
             "locales tr and az",
     .flags = BD_OP_KEEPS_RANK,
     .state_size = sizeof(normalizer_state),
     .prepare = normalizer_prepare,
     .release = normalizer_release,
     .compute = normalizer_compute},
    {.name = "TfIdfVectorizer",
     .since_opset = 9,
     .inputs = {1, 1},
     .dtypes = BD_INDEX_TYPES | ND_TYPE(ND_STRING),
     .attributes = "max_gram_length:i! max_skip_count:i! min_gram_length:i! mode:s! ngram_counts:I! "
                   "ngram_indexes:I! pool_int64s:I pool_strings:S weights:F",
     .flags = BD_OP_KEEPS_RANK,
     .state_size = sizeof(vectorizer_state),
     .prepare = vectorizer_prepare,
     .release = vectorizer_release,
     .infer = vectorizer_infer,
     .stacking = bd_stack_rows,
     .flops = vectorizer_flops,
     .run = vectorizer_run},
};
BD_OPERATOR_FAMILY(bd_text_family, operators);
