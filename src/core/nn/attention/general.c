/* The general form: one head at a time, and a block of its queries at a time, over the keys that they see. */
#include <math.h>

#include "base/util.h"
#include "core/array/layout.h"
#include "core/array/view.h"
#include "core/nn/attention/kernels.h"
#include "core/nn/attention/masks.h"
#include "core/ops/blas.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "core/ops/reduce.h"
#include "core/profiler/record.h"

enum {
    BLOCK_QUERIES = 256 /* whose scores are held at once */
};

typedef struct walk {
    const nd_attention_member *member;
    const nd_attention_options *options;
    const nd_array *shown; /* NULL, or gets the scores after `stage`, in place of any result */
    nd_scores_stage stage;
    int64_t block_queries;
    /* Made once, since a device that shares launches frees nothing in between. */
    nd_array scores, terms, greatest, is_masked;
    /* Of the current example. */
    int64_t example;
    nd_array is_seen; /* from nd_window_flags; none without a window */
    /* Of the current block. */
    int64_t head, first, count;
    nd_key_range keys;
} walk;

static void walk_release(walk *w)
{
    nd_release(&w->scores);
    nd_release(&w->terms);
    nd_release(&w->greatest);
    nd_release(&w->is_masked);
    nd_release(&w->is_seen);
}

/* Some rows of the current head, or of the one that it shares, as a matrix. */
static nd_array rows_of(const walk *w, const nd_array *a, int64_t first, int64_t count)
{
    nd_array heads = nd_borrow_range(a, 0, w->example, 1, 1);
    nd_array own =
        nd_borrow_range(&heads, 1, w->head / (w->member->q.shape.dims[1] / a->shape.dims[1]), 1, 1);
    nd_array rows = nd_borrow_range(&own, 2, first, count, 1);
    return (nd_array){.data = rows.data,
                      .dtype = a->dtype,
                      .shape = {2, {count, a->shape.dims[3]}},
                      .strides = {a->strides[2], a->strides[3]}};
}

/* The block's part of an array that lies like the scores. */
static nd_array block_of(const walk *w, const nd_array *a)
{
    nd_array rows =
        a->shape.rank == 2 ? nd_borrow_range(a, 0, w->first, w->count, 1) : rows_of(w, a, w->first, w->count);
    return nd_borrow_range(&rows, 1, w->keys.begin, w->keys.end - w->keys.begin, 1);
}

/* Puts `value` wherever the window hides the key. */
static bd_status hide(const walk *w, const nd_array *scores, double value, nd_context *ctx)
{
    if (!w->is_seen.data)
        return BD_OK;
    nd_array is_seen = block_of(w, &w->is_seen);
    void *number = scores->dtype == ND_F32 ? (void *)&(float){(float)value} : &value;
    nd_array fill = nd_borrow(number, scores->dtype, ND_SCALAR);
    return nd_where(&is_seen, scores, &fill, scores, ctx);
}

/* Adds the masks and the window. The masks' own sum goes to `terms`, if there are any. */
static bd_status mask_scores(const walk *w, const nd_array *scores, const nd_array *terms, nd_context *ctx)
{
    nd_shape all = nd_attention_scores_shape(w->member);
    bool is_first = true;
    for (const nd_array *mask = w->member->masks; mask < w->member->masks + ND_ATTENTION_MASKS; mask++) {
        if (!mask->data)
            continue;
        nd_array spread = nd_spread(mask, &all);
        nd_array part = block_of(w, &spread);
        BD_TRY(nd_binary(ND_ADD, scores, &part, scores, ctx));
        BD_TRY(is_first ? nd_copy(&part, terms, ctx) : nd_binary(ND_ADD, terms, &part, terms, ctx));
        is_first = false;
    }
    if (terms->data)
        BD_TRY(hide(w, terms, -INFINITY, ctx));
    return hide(w, scores, -INFINITY, ctx);
}

/* For each row of x, whether it is all -infinity. */
static bd_status find_masked_rows(const walk *w, const nd_array *x, const nd_array *is_masked,
                                  nd_context *ctx)
{
    nd_array greatest = nd_borrow_as(&w->greatest, &is_masked->shape);
    BD_TRY(nd_reduce(ND_REDUCE_MAX, x, ND_AXIS(1), &greatest, ctx));
    return nd_scalar(ND_EQUAL, &greatest, -INFINITY, is_masked, ctx);
}

/* The softmax in place, with zeros for a query whose keys are all masked. */
static bd_status weigh_keys(const walk *w, const nd_array *scores, const nd_array *terms, nd_context *ctx)
{
    nd_array zero = nd_borrow(&(double){0}, scores->dtype, ND_SCALAR);
    nd_array is_masked = nd_borrow_as(&w->is_masked, ND_SHAPE(w->count, 1));
    BD_TRY(find_masked_rows(w, scores, &is_masked, ctx));
    BD_TRY(nd_softmax_along(ND_SOFTMAX, scores, -1, scores, ctx));
    BD_TRY(nd_where(&is_masked, &zero, scores, scores, ctx));
    if (!terms->data)
        return BD_OK;
    BD_TRY(find_masked_rows(w, terms, &is_masked, ctx));
    return nd_where(&is_masked, &zero, scores, scores, ctx);
}

static bd_status score_keys(const walk *w, const nd_array *scores, nd_context *ctx)
{
    const nd_attention_options *options = w->options;
    nd_array q = rows_of(w, &w->member->q, w->first, w->count);
    nd_array k = rows_of(w, &w->member->k, w->keys.begin, scores->shape.dims[1]);
    nd_array terms = nd_borrow_as(&w->terms, &scores->shape);
    BD_TRY(nd_gemm(&q, &k, false, true, 1, 0, scores, ctx));
    BD_TRY(nd_scalar(ND_MUL, scores, options->scale, scores, ctx));
    if (w->stage >= ND_SCORES_CAPPED && options->softcap > 0) {
        BD_TRY(nd_scalar(ND_DIV, scores, options->softcap, scores, ctx));
        BD_TRY(nd_unary(ND_TANH, scores, scores, ctx));
        BD_TRY(nd_scalar(ND_MUL, scores, options->softcap, scores, ctx));
    }
    if (w->stage >= ND_SCORES_MASKED)
        BD_TRY(mask_scores(w, scores, &terms, ctx));
    return w->stage == ND_SCORES_SOFTMAX ? weigh_keys(w, scores, &terms, ctx) : BD_OK;
}

static bd_status attend_block(const walk *w, nd_context *ctx)
{
    int64_t keys = w->keys.end - w->keys.begin;
    nd_array scores = nd_borrow_as(&w->scores, ND_SHAPE(w->count, keys));
    if (keys > 0)
        BD_TRY(score_keys(w, &scores, ctx));
    if (w->shown) {
        nd_array shown = block_of(w, w->shown);
        if (w->stage == ND_SCORES_SOFTMAX) /* a NaN spreads over its whole row */
            BD_TRY(hide(w, &scores, 0, ctx));
        return nd_copy(&scores, &shown, ctx);
    }
    nd_array v = rows_of(w, &w->member->v, w->keys.begin, keys);
    nd_array out = rows_of(w, &w->member->out, w->first, w->count);
    return keys > 0 ? nd_mmul(&scores, &v, &out, ctx) : nd_fill(&out, 0, ctx);
}

/* A weight of 0 does not hide a value that is NaN or infinite. Where there is one, a block is one query. */
static bd_status choose_block(walk *w, int64_t keys, nd_context *ctx)
{
    double sum = 0;
    if (w->is_seen.data && !w->shown) {
        nd_array heads = nd_borrow_range(&w->member->v, 0, w->example, 1, 1);
        nd_array values = nd_borrow_range(&heads, 2, 0, keys, 1);
        nd_array total = nd_borrow_as(&w->greatest, ND_SCALAR);
        nd_array on_host = nd_borrow(&sum, ND_F64, ND_SCALAR);
        BD_TRY(nd_reduce(ND_REDUCE_SUM, &values, ND_ALL_AXES, &total, ctx));
        BD_TRY(nd_cast(&total, &on_host, ctx));
    }
    w->block_queries = isfinite(sum) ? BLOCK_QUERIES : 1;
    return BD_OK;
}

/* The window and the number of keys of the current example. */
static bd_status find_bounds(const walk *w, nd_key_window *window, int64_t *keys, nd_context *ctx)
{
    const nd_attention_member *m = w->member;
    bool is_bounded = w->stage >= ND_SCORES_MASKED;
    *window = is_bounded ? m->window : (nd_key_window){0};
    *keys = m->k.shape.dims[2];
    if (!is_bounded || !m->key_counts.data)
        return BD_OK;
    int64_t count;
    nd_array own = nd_borrow_range(&m->key_counts, 0, w->example, 1, 1);
    nd_array on_host = nd_borrow(&count, ND_I64, &own.shape);
    BD_TRY(nd_copy(&own, &on_host, ctx));
    *window = nd_key_window_moved(*window, count);
    *keys = BD_MAX(BD_MIN(count, *keys), 0);
    return BD_OK;
}

static bd_status attend_example(walk *w, nd_context *ctx)
{
    const int64_t *dims = w->member->q.shape.dims;
    nd_key_window window;
    int64_t keys;
    BD_TRY(find_bounds(w, &window, &keys, ctx));
    nd_release(&w->is_seen);
    if (window.is_set)
        BD_TRY(nd_window_flags(&window, dims[2], keys, &w->is_seen, ctx->err));
    BD_TRY(choose_block(w, keys, ctx));
    for (w->head = 0; w->head < dims[1]; w->head++)
        for (w->first = 0; w->first < dims[2]; w->first += w->count) {
            w->count = BD_MIN(dims[2] - w->first, w->block_queries);
            w->keys = nd_keys_seen(&window, w->first, w->count, keys);
            BD_TRY(attend_block(w, ctx));
        }
    return BD_OK;
}

double nd_attention_general_scratch(const nd_attention_member *m, bool has_masks)
{
    int64_t rows = BD_MIN(m->q.shape.dims[2], BLOCK_QUERIES);
    double scores = (double)rows * (double)nd_most_keys_seen(&m->window, rows, m->k.shape.dims[2]);
    return (1 + has_masks) * scores * (double)nd_dtype_size(m->q.dtype);
}

static bd_status attend_in_blocks(const nd_attention_member *m, const nd_attention_options *options,
                                  nd_scores_stage stage, const nd_array *shown, nd_context *ctx)
{
    __attribute__((cleanup(walk_release))) walk w = {m, options, shown, stage};
    int64_t rows = BD_MIN(m->q.shape.dims[2], BLOCK_QUERIES);
    int64_t keys = m->k.shape.dims[2];
    if (stage >= ND_SCORES_MASKED)
        keys = nd_most_keys_seen(&m->window, rows, keys);
    BD_TRY(nd_empty(m->q.dtype, ND_SHAPE(rows, keys), ND_C, &w.scores, ctx));
    if (m->masks[0].data || m->masks[1].data)
        BD_TRY(nd_empty(m->q.dtype, &w.scores.shape, ND_C, &w.terms, ctx));
    BD_TRY(nd_empty(m->q.dtype, ND_SHAPE(rows), ND_C, &w.greatest, ctx));
    BD_TRY(nd_empty(ND_BOOL, ND_SHAPE(rows), ND_C, &w.is_masked, ctx));
    for (; w.example < m->q.shape.dims[0]; w.example++)
        BD_TRY(attend_example(&w, ctx));
    return BD_OK;
}

bd_status nd_attention_general(const nd_attention_member *member, const nd_attention_options *options,
                               nd_context *ctx)
{
    if (member->k.shape.dims[2] == 0 || nd_count(&member->out) == 0)
        return nd_fill(&member->out, 0, ctx);
    return ND_PROFILED(attend_in_blocks(member, options, ND_SCORES_SOFTMAX, NULL, ctx), ctx, "layers",
                       "attend", .in = {&member->q, &member->k, &member->v}, .out = &member->out);
}

static bd_status show_scores(const nd_attention_member *member, const nd_attention_options *options,
                             nd_scores_stage stage, const nd_array *scores, nd_context *ctx)
{
    if (stage >= ND_SCORES_MASKED)
        BD_TRY(nd_fill(scores, stage == ND_SCORES_MASKED ? -INFINITY : 0, ctx));
    return nd_count(scores) ? attend_in_blocks(member, options, stage, scores, ctx) : BD_OK;
}

bd_status nd_attention_scores(const nd_attention_member *member, const nd_attention_options *options,
                              nd_scores_stage stage, const nd_array *scores, nd_context *ctx)
{
    return ND_PROFILED(show_scores(member, options, stage, scores, ctx), ctx, "layers", "attention_scores",
                       .in = {&member->q, &member->k}, .out = scores);
}
