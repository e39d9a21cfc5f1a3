#include "core/layers/attend.h"

#include <math.h>

#include "base/util.h"
#include "core/array/layout.h"
#include "core/layers/attention_masks.h"
#include "core/ops/blas.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "core/ops/reduce.h"
#include "core/profiler/record.h"

enum {
    BLOCK_QUERIES = 256 /* whose scores the general form holds at once */
};

nd_shape nd_attention_scores(const nd_attention_member *member)
{
    nd_shape scores = member->q.shape;
    scores.dims[3] = member->k.shape.dims[2];
    return scores;
}

static bool operands_agree(const nd_attention_member *member)
{
    const int64_t *q = member->q.shape.dims;
    const int64_t *k = member->k.shape.dims;
    return q[0] == k[0] && q[1] > 0 && k[1] > 0 && q[1] % k[1] == 0 && q[3] == k[3] &&
           nd_shape_equal(&member->v.shape, ND_SHAPE(k[0], k[1], k[2], member->v.shape.dims[3]));
}

bd_status nd_attention_check(const nd_attention_member *member, bd_error *err)
{
    if (operands_agree(member))
        return BD_OK;
    return bd_fail(err, BD_INVALID,
                   "as [batch, heads, positions, depth], queries %s, keys %s and values %s do not agree",
                   nd_shape_text(&member->q.shape).text, nd_shape_text(&member->k.shape).text,
                   nd_shape_text(&member->v.shape).text);
}

bool nd_attention_suits_kernel(const nd_attention_member *member)
{
    const int64_t *q = member->q.shape.dims;
    return member->q.dtype == ND_F32 && operands_agree(member) && nd_count(&member->k) > 0 &&
           member->q.strides[3] == 1 && member->out.strides[3] == 1 &&
           nd_shape_equal(&member->out.shape, ND_SHAPE(q[0], q[1], q[2], member->v.shape.dims[3]));
}

void nd_attention_keep_keys(nd_attention_member *member, int64_t count)
{
    member->k.shape.dims[2] = member->v.shape.dims[2] = BD_MIN(count, member->k.shape.dims[2]);
}

/* The general form: one head at a time, and a block of its queries at a time, over the keys that they see. */
typedef struct walk {
    const nd_attention_member *member;
    const nd_attend_options *options;
    const nd_array *shown; /* NULL, or gets the scores after `stage`, in place of any result */
    nd_scores_stage stage;
    int64_t block_queries;
    /* Made once, since a device that shares launches frees nothing in between. */
    nd_array scores, terms, greatest, is_masked;
    /* Of the example in hand. */
    int64_t example;
    nd_array is_seen; /* from nd_window_flags; none without a window */
    /* Of the block in hand. */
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

/* Some rows of the head in hand, or of the one that it shares, as a matrix. */
static nd_array rows_of(const walk *w, const nd_array *a, int64_t first, int64_t count)
{
    nd_array heads = nd_part(a, 0, w->example, 1, 1);
    nd_array own = nd_part(&heads, 1, w->head / (w->member->q.shape.dims[1] / a->shape.dims[1]), 1, 1);
    nd_array rows = nd_part(&own, 2, first, count, 1);
    return (nd_array){.data = rows.data,
                      .dtype = a->dtype,
                      .shape = {2, {count, a->shape.dims[3]}},
                      .strides = {a->strides[2], a->strides[3]}};
}

/* The block's part of an array that lies like the scores. */
static nd_array block_of(const walk *w, const nd_array *a)
{
    nd_array rows =
        a->shape.rank == 2 ? nd_part(a, 0, w->first, w->count, 1) : rows_of(w, a, w->first, w->count);
    return nd_part(&rows, 1, w->keys.begin, w->keys.end - w->keys.begin, 1);
}

/* Puts `value` wherever the window hides the key. */
static bd_status hide(const walk *w, const nd_array *scores, double value, bd_error *err)
{
    if (!w->is_seen.data)
        return BD_OK;
    nd_array is_seen = block_of(w, &w->is_seen);
    void *number = scores->dtype == ND_F32 ? (void *)&(float){(float)value} : &value;
    nd_array fill = nd_borrow(number, scores->dtype, ND_SCALAR);
    return nd_where(&is_seen, scores, &fill, scores, err);
}

/* Adds the masks and the window. The masks' own sum goes to `terms`, if there are any. */
static bd_status mask_scores(const walk *w, const nd_array *scores, const nd_array *terms, bd_error *err)
{
    nd_shape all = nd_attention_scores(w->member);
    bool is_first = true;
    for (const nd_array *mask = w->member->masks; mask < w->member->masks + ND_ATTENTION_MASKS; mask++) {
        if (!mask->data)
            continue;
        nd_array spread = nd_spread(mask, &all);
        nd_array part = block_of(w, &spread);
        BD_TRY(nd_binary(ND_ADD, scores, &part, scores, err));
        BD_TRY(is_first ? nd_copy(&part, terms, err) : nd_binary(ND_ADD, terms, &part, terms, err));
        is_first = false;
    }
    if (terms->data)
        BD_TRY(hide(w, terms, -INFINITY, err));
    return hide(w, scores, -INFINITY, err);
}

/* For each row of x, whether it is all -infinity. */
static bd_status find_masked_rows(const walk *w, const nd_array *x, const nd_array *is_masked, bd_error *err)
{
    nd_array greatest = nd_as(&w->greatest, &is_masked->shape);
    BD_TRY(nd_reduce(ND_REDUCE_MAX, x, ND_AXIS(1), &greatest, err));
    return nd_scalar(ND_EQUAL, &greatest, -INFINITY, is_masked, err);
}

/* The softmax in place, with zeros for a query whose keys are all masked. */
static bd_status weigh_keys(const walk *w, const nd_array *scores, const nd_array *terms, bd_error *err)
{
    nd_array zero = nd_borrow(&(double){0}, scores->dtype, ND_SCALAR);
    nd_array is_masked = nd_as(&w->is_masked, ND_SHAPE(w->count, 1));
    BD_TRY(find_masked_rows(w, scores, &is_masked, err));
    BD_TRY(nd_softmax_along(ND_SOFTMAX, scores, -1, scores, err));
    BD_TRY(nd_where(&is_masked, &zero, scores, scores, err));
    if (!terms->data)
        return BD_OK;
    BD_TRY(find_masked_rows(w, terms, &is_masked, err));
    return nd_where(&is_masked, &zero, scores, scores, err);
}

static bd_status score_keys(const walk *w, const nd_array *scores, bd_error *err)
{
    const nd_attend_options *options = w->options;
    nd_array q = rows_of(w, &w->member->q, w->first, w->count);
    nd_array k = rows_of(w, &w->member->k, w->keys.begin, scores->shape.dims[1]);
    nd_array terms = nd_as(&w->terms, &scores->shape);
    BD_TRY(nd_gemm(&q, &k, false, true, 1, 0, scores, err));
    BD_TRY(nd_scalar(ND_MUL, scores, options->scale, scores, err));
    if (w->stage >= ND_SCORES_CAPPED && options->softcap > 0) {
        BD_TRY(nd_scalar(ND_DIV, scores, options->softcap, scores, err));
        BD_TRY(nd_unary(ND_TANH, scores, scores, err));
        BD_TRY(nd_scalar(ND_MUL, scores, options->softcap, scores, err));
    }
    if (w->stage >= ND_SCORES_MASKED)
        BD_TRY(mask_scores(w, scores, &terms, err));
    return w->stage == ND_SCORES_SOFTMAX ? weigh_keys(w, scores, &terms, err) : BD_OK;
}

static bd_status attend_block(const walk *w, bd_error *err)
{
    int64_t keys = w->keys.end - w->keys.begin;
    nd_array scores = nd_as(&w->scores, ND_SHAPE(w->count, keys));
    if (keys > 0)
        BD_TRY(score_keys(w, &scores, err));
    if (w->shown) {
        nd_array shown = block_of(w, w->shown);
        if (w->stage == ND_SCORES_SOFTMAX) /* a NaN spreads over its whole row */
            BD_TRY(hide(w, &scores, 0, err));
        return nd_copy(&scores, &shown, err);
    }
    nd_array v = rows_of(w, &w->member->v, w->keys.begin, keys);
    nd_array out = rows_of(w, &w->member->out, w->first, w->count);
    return keys > 0 ? nd_mmul(&scores, &v, &out, err) : nd_fill(&out, 0, err);
}

/* A weight of 0 does not hide a value that is NaN or infinite. Where there is one, a block is one query. */
static bd_status choose_block(walk *w, int64_t keys, bd_error *err)
{
    double sum = 0;
    if (w->is_seen.data && !w->shown) {
        nd_array heads = nd_part(&w->member->v, 0, w->example, 1, 1);
        nd_array values = nd_part(&heads, 2, 0, keys, 1);
        nd_array total = nd_as(&w->greatest, ND_SCALAR);
        nd_array on_host = nd_borrow(&sum, ND_F64, ND_SCALAR);
        BD_TRY(nd_reduce(ND_REDUCE_SUM, &values, ND_ALL_AXES, &total, err));
        BD_TRY(nd_cast(&total, &on_host, err));
    }
    w->block_queries = isfinite(sum) ? BLOCK_QUERIES : 1;
    return BD_OK;
}

/* The window and the number of keys of the example in hand. */
static bd_status find_bounds(const walk *w, nd_key_window *window, int64_t *keys, bd_error *err)
{
    const nd_attention_member *m = w->member;
    bool is_bounded = w->stage >= ND_SCORES_MASKED;
    *window = is_bounded ? m->window : (nd_key_window){0};
    *keys = m->k.shape.dims[2];
    if (!is_bounded || !m->key_counts.data)
        return BD_OK;
    int64_t count;
    nd_array own = nd_part(&m->key_counts, 0, w->example, 1, 1);
    nd_array on_host = nd_borrow(&count, ND_I64, &own.shape);
    BD_TRY(nd_copy(&own, &on_host, err));
    *window = nd_key_window_moved(*window, count);
    *keys = BD_MAX(BD_MIN(count, *keys), 0);
    return BD_OK;
}

static bd_status attend_example(walk *w, bd_error *err)
{
    const int64_t *dims = w->member->q.shape.dims;
    nd_key_window window;
    int64_t keys;
    BD_TRY(find_bounds(w, &window, &keys, err));
    nd_release(&w->is_seen);
    if (window.is_set)
        BD_TRY(nd_window_flags(&window, dims[2], keys, &w->is_seen, err));
    BD_TRY(choose_block(w, keys, err));
    for (w->head = 0; w->head < dims[1]; w->head++)
        for (w->first = 0; w->first < dims[2]; w->first += w->count) {
            w->count = BD_MIN(dims[2] - w->first, w->block_queries);
            w->keys = nd_keys_seen(&window, w->first, w->count, keys);
            BD_TRY(attend_block(w, err));
        }
    return BD_OK;
}

static bd_status attend_in_blocks(const nd_attention_member *m, const nd_attend_options *options,
                                  nd_scores_stage stage, const nd_array *shown, bd_error *err)
{
    __attribute__((cleanup(walk_release))) walk w = {m, options, shown, stage};
    int64_t rows = BD_MIN(m->q.shape.dims[2], BLOCK_QUERIES);
    int64_t keys = m->k.shape.dims[2];
    if (stage >= ND_SCORES_MASKED)
        keys = nd_most_keys_seen(&m->window, rows, keys);
    BD_TRY(nd_empty(m->q.dtype, ND_SHAPE(rows, keys), ND_C, &w.scores, err));
    if (m->masks[0].data || m->masks[1].data)
        BD_TRY(nd_empty(m->q.dtype, &w.scores.shape, ND_C, &w.terms, err));
    BD_TRY(nd_empty(m->q.dtype, ND_SHAPE(rows), ND_C, &w.greatest, err));
    BD_TRY(nd_empty(ND_BOOL, ND_SHAPE(rows), ND_C, &w.is_masked, err));
    for (; w.example < m->q.shape.dims[0]; w.example++)
        BD_TRY(attend_example(&w, err));
    return BD_OK;
}

bd_status nd_attend(const nd_attention_member *member, const nd_attend_options *options, bd_error *err)
{
    if (member->k.shape.dims[2] == 0 || nd_count(&member->out) == 0)
        return nd_fill(&member->out, 0, err);
    if (nd_attention_suits_kernel(member))
        return nd_attention(
            member, 1, &(nd_attention_options){options->scale, ND_ZERO_MASKED_ROWS, options->softcap}, err);
    return ND_PROFILED(attend_in_blocks(member, options, ND_SCORES_SOFTMAX, NULL, err), err, "layers",
                       "attend", .in = {&member->q, &member->k, &member->v}, .out = &member->out);
}

static bd_status show_scores(const nd_attention_member *member, const nd_attend_options *options,
                             nd_scores_stage stage, const nd_array *scores, bd_error *err)
{
    if (stage >= ND_SCORES_MASKED)
        BD_TRY(nd_fill(scores, stage == ND_SCORES_MASKED ? -INFINITY : 0, err));
    return nd_count(scores) ? attend_in_blocks(member, options, stage, scores, err) : BD_OK;
}

bd_status nd_attend_scores(const nd_attention_member *member, const nd_attend_options *options,
                           nd_scores_stage stage, const nd_array *scores, bd_error *err)
{
    return ND_PROFILED(show_scores(member, options, stage, scores, err), err, "layers", "attention_scores",
                       .in = {&member->q, &member->k}, .out = scores);
}

nd_array nd_split_heads(const nd_array *a, int64_t heads)
{
    int64_t depth = a->shape.dims[2] / heads;
    return (nd_array){.data = a->data,
                      .dtype = a->dtype,
                      .shape = {4, {a->shape.dims[0], heads, a->shape.dims[1], depth}},
                      .strides = {a->strides[0], depth, a->strides[1], 1}};
}

static bd_status rotate_pairs(const nd_array *x, const nd_array *cosines, const nd_array *sines,
                              bool interleaved, const nd_array *out, bd_error *err)
{
    int last = x->shape.rank - 1;
    int64_t count = cosines->shape.dims[cosines->shape.rank - 1];
    int64_t step = interleaved ? 2 : 1;
    int64_t starts[2] = {0, interleaved ? 1 : count};
    nd_shape shape = nd_part(x, last, 0, count, step).shape;
    ND_AUTO crossed = {0};
    BD_TRY(nd_empty(x->dtype, &shape, ND_C, &crossed, err));
    BD_TRY(nd_copy(x, out, err));
    for (int half = 0; half < 2; half++) {
        nd_array other = nd_part(x, last, starts[1 - half], count, step);
        nd_array own = nd_part(out, last, starts[half], count, step);
        BD_TRY(nd_binary(ND_MUL, &own, cosines, &own, err));
        BD_TRY(nd_binary(ND_MUL, &other, sines, &crossed, err));
        BD_TRY(nd_binary(half ? ND_ADD : ND_SUB, &own, &crossed, &own, err));
    }
    return BD_OK;
}

bd_status nd_rotate_pairs(const nd_array *x, const nd_array *cosines, const nd_array *sines, bool interleaved,
                          const nd_array *out, bd_error *err)
{
    return ND_PROFILED(rotate_pairs(x, cosines, sines, interleaved, out, err), err, "layers", "rotate_pairs",
                       .in = {x}, .out = out);
}
