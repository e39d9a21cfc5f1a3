#include "core/ml/ngrams.h"

#include <inttypes.h>
#include <string.h>

#include "base/clock.h"
#include "base/util.h"
#include "core/ml/lookup.h"
#include "core/ops/create.h"

/* The n-grams form a trie, whose edges lie in a hash table. A node is the slot of the edge that leads to it,
 * and a word is its last place in the pool. */
typedef struct edge {
    uint32_t from, word; /* `from` is ROOT, or a slot plus FIRST_NODE; 0 in a free slot */
    int32_t column;      /* of the n-gram that ends here, or -1 */
    float weight;
} edge;

enum {
    ROOT = 1,
    FIRST_NODE,
    LARGEST_POOL = 1 << 29,
};

struct nd_ngrams {
    nd_lookup *vocabulary;
    edge *edges;
    uint64_t multiplier; /* odd, and unknown to whoever wrote the model */
    int bits;            /* of a slot's number */
    int64_t count, width, min_length, max_length, max_skip;
    bool counts_once;
};
BD_DEFINE_AUTO(nd_ngrams)

/* The edge, or else the free slot for it. */
static inline edge *find_edge(const nd_ngrams *ngrams, uint32_t from, uint32_t word)
{
    uint64_t mixed = ((uint64_t)from << 32 | word) * ngrams->multiplier;
    size_t slot = (mixed ^ mixed >> 32) * ngrams->multiplier >> (64 - ngrams->bits);
    edge *edges = ngrams->edges;
    while (edges[slot].from && (edges[slot].from != from || edges[slot].word != word))
        slot = (slot + 1) & (((size_t)1 << ngrams->bits) - 1);
    return &edges[slot];
}

static uint32_t node_of(const nd_ngrams *ngrams, const edge *last)
{
    return (uint32_t)(last - ngrams->edges) + FIRST_NODE;
}

/* Returns its last edge. */
static edge *add_gram(nd_ngrams *ngrams, const nd_array *pool, int64_t start, int64_t length)
{
    for (uint32_t node = ROOT;; start++) {
        uint32_t word = (uint32_t)nd_lookup_find(ngrams->vocabulary, pool, start);
        edge *next = find_edge(ngrams, node, word);
        if (!next->from)
            *next = (edge){node, word, .column = -1};
        if (--length == 0)
            return next;
        node = node_of(ngrams, next);
    }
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
            edge *last = add_gram(ngrams, spec->pool, start, length);
            last->column = (int32_t)column;
            last->weight = spec->weights ? spec->weights[ngrams->count] : 1;
            ngrams->count++;
            ngrams->width = BD_MAX(ngrams->width, column + 1);
        }
    }
    if (ngrams->count != spec->column_count)
        return bd_fail(err, BD_INVALID, "the pool has %" PRId64 " n-grams for %" PRId64 " indexes",
                       ngrams->count, spec->column_count);
    return BD_OK;
}

bd_status nd_ngrams_new(const nd_ngrams_spec *spec, nd_ngrams **out, bd_error *err)
{
    if (spec->min_length < 1 || spec->max_length < spec->min_length || spec->max_skip < 0)
        return bd_fail(err, BD_INVALID,
                       "n-grams cannot have lengths %" PRId64 " to %" PRId64 " and skip %" PRId64,
                       spec->min_length, spec->max_length, spec->max_skip);
    int64_t size = nd_count(spec->pool);
    if (size > LARGEST_POOL)
        return bd_fail(err, BD_UNSUPPORTED, "a pool of more than %d words is not supported", LARGEST_POOL);
    BD_AUTO(nd_ngrams) ngrams = malloc(sizeof *ngrams);
    if (!ngrams)
        return bd_no_memory(err);
    int bits = 64 - __builtin_clzll((uint64_t)(size + size / 2 + 1));
    *ngrams = (nd_ngrams){
        .edges = calloc((size_t)1 << bits, sizeof(edge)),
        .multiplier = bd_now_ns() * UINT64_C(0x9e3779b97f4a7c15) | 1,
        .bits = bits,
        .min_length = spec->min_length,
        .max_length = BD_MIN(spec->max_length, spec->start_count),
        .max_skip = spec->max_skip,
        .counts_once = spec->counts_once,
    };
    if (!ngrams->edges)
        return bd_no_memory(err);
    BD_TRY(nd_lookup_new(spec->pool, &ngrams->vocabulary, err));
    BD_TRY(list_grams(ngrams, spec, err));
    *out = BD_TAKE(ngrams);
    return BD_OK;
}

void nd_ngrams_free(nd_ngrams *ngrams)
{
    if (!ngrams)
        return;
    nd_lookup_free(ngrams->vocabulary);
    free(ngrams->edges);
    free(ngrams);
}

int64_t nd_ngrams_width(const nd_ngrams *ngrams)
{
    return ngrams->width;
}

/* Counts the n-grams of `shortest` words or more that begin at `at`. */
static inline void count_from(const nd_ngrams *ngrams, const int64_t *words, int64_t size, int64_t at,
                              int64_t stride, int64_t shortest, float *counts)
{
    uint32_t node = ROOT;
    for (int64_t length = 1; length <= ngrams->max_length && at < size && words[at] >= 0;
         length++, at += stride) {
        const edge *next = find_edge(ngrams, node, (uint32_t)words[at]);
        if (!next->from)
            return;
        if (next->column >= 0 && length >= shortest)
            counts[next->column] = next->weight + (ngrams->counts_once ? 0 : counts[next->column]);
        node = node_of(ngrams, next);
    }
}

/* A single word skips nothing, so it counts with the first stride only. */
static void count_row(const nd_ngrams *ngrams, const int64_t *words, int64_t size, float *counts)
{
    int64_t max_skip = ngrams->max_length > 1 ? ngrams->max_skip : 0;
    for (int64_t stride = 1; stride - 1 <= max_skip && stride <= size; stride++)
        for (int64_t start = 0; start < size; start++)
            count_from(ngrams, words, size, start, stride, BD_MAX(ngrams->min_length, stride > 1 ? 2 : 1),
                       counts);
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
        BD_TRY(nd_check_cancelled(ctx));
        for (int64_t i = 0; i < size; i++)
            ((int64_t *)numbered.data)[i] = nd_lookup_find(ngrams->vocabulary, words, row * size + i);
        count_row(ngrams, numbered.data, size, (float *)out->data + row * ngrams->width);
    }
    return BD_OK;
}
