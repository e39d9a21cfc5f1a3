#include "core/ml/ngrams.h"

#include <inttypes.h>
#include <string.h>

#include "base/util.h"
#include "core/ml/lookup.h"
#include "core/ops/create.h"

/* Words are numbered by their last place in the pool. */
typedef struct gram {
    const int64_t *words;
    int64_t length, stride, column;
    float weight;
} gram;

struct nd_ngrams {
    nd_lookup *vocabulary;
    int64_t *pool;
    gram *grams; /* sorted */
    int64_t count, width, min_length, max_length, max_skip;
    bool counts_once;
};
BD_DEFINE_AUTO(nd_ngrams)

static int compare_grams(const void *left, const void *right)
{
    const gram *a = left;
    const gram *b = right;
    if (a->length != b->length)
        return a->length < b->length ? -1 : 1;
    for (int64_t i = 0; i < a->length; i++)
        if (a->words[i * a->stride] != b->words[i * b->stride])
            return a->words[i * a->stride] < b->words[i * b->stride] ? -1 : 1;
    return 0;
}

static bd_status list_grams(nd_ngrams *ngrams, const nd_ngrams_spec *spec, bd_error *err)
{
    int64_t size = nd_count(spec->pool);
    for (int64_t length = 1; length <= spec->start_count; length++) {
        int64_t start = spec->starts[length - 1];
        int64_t end = length < spec->start_count ? spec->starts[length] : size;
        if (start < 0 || start > end || end > size || (end - start) % length != 0)
            return bd_fail(err, BD_INVALID, "the pool does not hold whole %" PRId64 "-grams", length);
        for (; start < end; start += length) {
            int64_t column = ngrams->count < spec->column_count ? spec->columns[ngrams->count] : -1;
            if (column < 0 || column >= INT32_MAX)
                return bd_fail(err, BD_INVALID, "n-gram %" PRId64 " has no valid index", ngrams->count);
            float weight = spec->weights ? spec->weights[ngrams->count] : 1;
            ngrams->grams[ngrams->count++] = (gram){ngrams->pool + start, length, 1, column, weight};
            ngrams->width = BD_MAX(ngrams->width, column + 1);
        }
    }
    if (ngrams->count != spec->column_count)
        return bd_fail(err, BD_INVALID, "the pool has %" PRId64 " n-grams for %" PRId64 " indexes",
                       ngrams->count, spec->column_count);
    qsort(ngrams->grams, (size_t)ngrams->count, sizeof(gram), compare_grams);
    return BD_OK;
}

bd_status nd_ngrams_new(const nd_ngrams_spec *spec, nd_ngrams **out, bd_error *err)
{
    if (spec->min_length < 1 || spec->max_length < spec->min_length || spec->max_skip < 0)
        return bd_fail(err, BD_INVALID,
                       "n-grams cannot have lengths %" PRId64 " to %" PRId64 " and skip %" PRId64,
                       spec->min_length, spec->max_length, spec->max_skip);
    BD_AUTO(nd_ngrams) ngrams = malloc(sizeof *ngrams);
    if (!ngrams)
        return bd_no_memory(err);
    int64_t size = nd_count(spec->pool);
    *ngrams = (nd_ngrams){
        .pool = calloc((size_t)size + 1, sizeof(int64_t)),
        .grams = calloc((size_t)spec->column_count + 1, sizeof(gram)),
        .min_length = spec->min_length,
        .max_length = BD_MIN(spec->max_length, spec->start_count),
        .max_skip = spec->max_skip,
        .counts_once = spec->counts_once,
    };
    if (!ngrams->pool || !ngrams->grams)
        return bd_no_memory(err);
    BD_TRY(nd_lookup_new(spec->pool, &ngrams->vocabulary, err));
    for (int64_t i = 0; i < size; i++)
        ngrams->pool[i] = nd_lookup_find(ngrams->vocabulary, spec->pool, i);
    BD_TRY(list_grams(ngrams, spec, err));
    *out = BD_TAKE(ngrams);
    return BD_OK;
}

void nd_ngrams_free(nd_ngrams *ngrams)
{
    if (!ngrams)
        return;
    nd_lookup_free(ngrams->vocabulary);
    free(ngrams->pool);
    free(ngrams->grams);
    free(ngrams);
}

int64_t nd_ngrams_width(const nd_ngrams *ngrams)
{
    return ngrams->width;
}

static void count_row(const nd_ngrams *ngrams, const int64_t *words, int64_t size, float *counts)
{
    for (int64_t length = ngrams->min_length; length <= ngrams->max_length; length++) {
        int64_t max_skip = length == 1 ? 0 : ngrams->max_skip;
        for (int64_t stride = 1; stride - 1 <= max_skip && (length - 1) * stride < size; stride++) {
            for (int64_t start = 0; start + (length - 1) * stride < size; start++) {
                const gram *found = words[start] < 0
                                        ? NULL
                                        : bsearch(&(gram){words + start, length, stride}, ngrams->grams,
                                                  (size_t)ngrams->count, sizeof(gram), compare_grams);
                if (found)
                    counts[found->column] = found->weight + (ngrams->counts_once ? 0 : counts[found->column]);
            }
        }
    }
}

bd_status nd_ngrams_count(const nd_ngrams *ngrams, const nd_array *words, const nd_array *out,
                          nd_context *ctx)
{
    int last = words->shape.rank - 1;
    int64_t size = words->shape.dims[last];
    ND_AUTO numbered = {0};
    BD_TRY(nd_empty(ND_I64, ND_SHAPE(size), ND_C, &numbered, ctx));
    memset(out->data, 0, (size_t)nd_count(out) * sizeof(float));
    for (int64_t row = 0; row < nd_shape_span(&words->shape, 0, last); row++) {
        for (int64_t i = 0; i < size; i++)
            ((int64_t *)numbered.data)[i] = nd_lookup_find(ngrams->vocabulary, words, row * size + i);
        count_row(ngrams, numbered.data, size, (float *)out->data + row * ngrams->width);
    }
    return BD_OK;
}
