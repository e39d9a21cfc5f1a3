/* src/core/ml/ngrams.h: counts the n-grams of a vocabulary. A built one is safe from any thread. */
#pragma once

#include "core/array/array.h"

typedef struct nd_ngrams_spec {
    const nd_array *pool;   /* dense, of ND_LOOKUP_TYPES: the words of all 1-grams, then all 2-grams, ... */
    const int64_t *starts;  /* in the pool, of each length */
    const int64_t *columns; /* of each n-gram in the output */
    const float *weights;   /* what each n-gram counts for; NULL for 1 */
    int64_t start_count, column_count;
    int64_t min_length, max_length;
    int64_t max_skip; /* an n-gram may take every word, every second, ... every (max_skip + 1)th */
    bool counts_once; /* however often an n-gram occurs */
} nd_ngrams_spec;

typedef struct nd_ngrams nd_ngrams;

/* The bytes of the pool's strings must outlive it. */
BD_MUST_USE bd_status nd_ngrams_new(const nd_ngrams_spec *spec, nd_ngrams **out, bd_error *err);

/* Accepts NULL. */
void nd_ngrams_free(nd_ngrams *ngrams);

int64_t nd_ngrams_width(const nd_ngrams *ngrams);

/* out [..., width] of ND_F32 from words [..., length] of the pool's type. Both are dense. */
BD_MUST_USE bd_status nd_ngrams_count(const nd_ngrams *ngrams, const nd_array *words, const nd_array *out,
                                      nd_context *ctx);
