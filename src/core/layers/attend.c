#include "core/layers/attend.h"

#include <math.h>

#include "base/util.h"
#include "core/device/ops.h"
#include "core/ops/blas.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "core/ops/reduce.h"
#include "core/profiler.h"

enum {
    MAX_SCORES = 1 << 28 /* of one head, or in a mask */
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

static bd_status new_scores(nd_dtype dtype, const nd_shape *shape, nd_array *out, bd_error *err)
{
    size_t bytes;
    BD_TRY(nd_shape_bytes(shape, dtype, &bytes, err));
    if (nd_shape_count(shape) > MAX_SCORES)
        return bd_fail(err, BD_TOO_LARGE, "attention scores of shape %s have more than %d values",
                       nd_shape_text(shape).text, MAX_SCORES);
    return nd_empty(dtype, shape, ND_C, out, err);
}

static bd_status add_term(nd_array *mask, const nd_array *term, bd_error *err)
{
    if (!mask->data) {
        *mask = nd_retain(term);
        return BD_OK;
    }
    ND_AUTO earlier = *mask;
    nd_shape shape;
    *mask = (nd_array){0};
    BD_TRY(nd_shape_broadcast(&earlier.shape, &term->shape, &shape, err));
    BD_TRY(new_scores(term->dtype, &shape, mask, err));
    return nd_binary(ND_ADD, &earlier, term, mask, err);
}

bd_status nd_mask_restrict(nd_array *mask, const nd_array *allowed, double penalty, nd_dtype dtype,
                           bd_error *err)
{
    ND_AUTO term = {0};
    BD_TRY(new_scores(dtype, &allowed->shape, &term, err));
    BD_TRY(nd_fill(&term, penalty, err));
    nd_array zero = nd_borrow(&(double){0}, dtype, ND_SCALAR);
    BD_TRY(nd_where(allowed, &zero, &term, &term, err));
    return add_term(mask, &term, err);
}

bd_status nd_mask_fill(nd_array *mask, const nd_array *hidden, float value, bd_error *err)
{
    float zero = 0;
    ND_AUTO earlier = mask->data ? *mask : nd_borrow(&zero, ND_F32, ND_SCALAR);
    nd_array fill = nd_borrow(&value, ND_F32, ND_SCALAR);
    nd_shape shape;
    *mask = (nd_array){0};
    BD_TRY(nd_shape_broadcast(&earlier.shape, &hidden->shape, &shape, err));
    BD_TRY(new_scores(ND_F32, &shape, mask, err));
    return nd_where(hidden, &fill, &earlier, mask, err);
}

bd_status nd_mask_add(nd_array *mask, const nd_array *term, nd_dtype dtype, bd_error *err)
{
    if (term->dtype == ND_BOOL)
        return nd_mask_restrict(mask, term, -INFINITY, dtype, err);
    nd_array borrowed = nd_as(term, &term->shape);
    return add_term(mask, &borrowed, err);
}

/* Far beyond any extent that scores can have, and small enough to add up. */
static int64_t bounded(int64_t value)
{
    return BD_MAX(BD_MIN(value, INT32_MAX), INT32_MIN);
}

/* first, first + 1 and so on, on the host. */
static bd_status count_up(int64_t first, int64_t count, nd_array *out, bd_error *err)
{
    ND_ON_HOST;
    BD_TRY(nd_empty(ND_I64, ND_SHAPE(count), ND_C, out, err));
    for (int64_t i = 0; i < count; i++)
        ((int64_t *)out->data)[i] = first + i;
    return BD_OK;
}

/* A list with an entry for each example, as bounded ND_I64 of shape [examples, 1, 1, 1]. The caller releases
 * *out, on failure too. */
static bd_status per_example(const nd_array *list, int64_t examples, nd_array *out, bd_error *err)
{
    nd_array entries = nd_as(list, ND_SHAPE(examples, 1, 1, 1));
    nd_array low = nd_borrow(&(int64_t){INT32_MIN}, ND_I64, ND_SCALAR);
    nd_array high = nd_borrow(&(int64_t){INT32_MAX}, ND_I64, ND_SCALAR);
    BD_TRY(nd_converted(&entries, ND_I64, out, err));
    return nd_clip(out, &low, &high, out, err);
}

/* Keeps allowed only the keys whose number compares by `op` with limit + shift. */
static bd_status allow_only(const nd_array *allowed, nd_binary_op op, const nd_array *limit, int64_t shift,
                            bd_error *err)
{
    int64_t keys = allowed->shape.dims[3];
    ND_AUTO numbers = {0};
    ND_AUTO passes = {0};
    BD_TRY(count_up(-shift, keys, &numbers, err));
    BD_TRY(nd_empty(ND_BOOL, &allowed->shape, ND_C, &passes, err));
    BD_TRY(nd_binary(op, &numbers, limit, &passes, err));
    return nd_binary(ND_AND, allowed, &passes, allowed, err);
}

static bd_status allow_window(const nd_array *allowed, const nd_key_limits *limits, const nd_array *ends,
                              bd_error *err)
{
    const int64_t *dims = allowed->shape.dims;
    ND_AUTO queries = {0};
    ND_AUTO own = {0};
    BD_TRY(count_up(limits->offset, dims[2], &queries, err));
    BD_TRY(nd_empty(ND_I64, ND_SHAPE(dims[0], 1, dims[2], 1), ND_C, &own, err));
    nd_array column = nd_as(&queries, ND_SHAPE(dims[2], 1));
    BD_TRY(limits->ends ? nd_binary(ND_ADD, &column, ends, &own, err) : nd_copy(&column, &own, err));
    if (limits->left >= 0)
        BD_TRY(allow_only(allowed, ND_GREATER_EQUAL, &own, -bounded(limits->left), err));
    return limits->right >= 0 ? allow_only(allowed, ND_LESS_EQUAL, &own, bounded(limits->right), err) : BD_OK;
}

bd_status nd_mask_limit(nd_array *mask, const nd_key_limits *limits, const nd_attention_member *member,
                        bd_error *err)
{
    nd_shape scores = nd_attention_scores(member);
    bool has_window = limits->left >= 0 || limits->right >= 0;
    if ((!has_window && !limits->ends) || nd_shape_count(&scores) == 0)
        return BD_OK;
    int64_t examples = limits->ends ? scores.dims[0] : 1;
    ND_AUTO allowed = {0};
    ND_AUTO starts = {0};
    ND_AUTO ends = {0};
    BD_TRY(new_scores(ND_BOOL, ND_SHAPE(examples, 1, has_window ? scores.dims[2] : 1, scores.dims[3]),
                      &allowed, err));
    BD_TRY(nd_fill(&allowed, true, err));
    if (limits->starts) {
        BD_TRY(per_example(limits->starts, examples, &starts, err));
        BD_TRY(allow_only(&allowed, ND_GREATER_EQUAL, &starts, 0, err));
    }
    if (limits->ends) {
        BD_TRY(per_example(limits->ends, examples, &ends, err));
        BD_TRY(allow_only(&allowed, ND_LESS, &ends, 0, err));
    }
    if (has_window)
        BD_TRY(allow_window(&allowed, limits, &ends, err));
    return nd_mask_restrict(mask, &allowed, limits->penalty, member->q.dtype, err);
}

/* One head of a rank-4 view, as [1, 1, rows, columns]. */
static nd_array head_of(const nd_array *a, int64_t example, int64_t head)
{
    nd_array heads = nd_part(a, 0, example, 1, 1);
    return nd_part(&heads, 1, head, 1, 1);
}

static bd_status show(const nd_attend_options *options, nd_scores_stage stage, const nd_array *scores,
                      bd_error *err)
{
    return options->scores && options->stage == stage ? nd_copy(scores, options->scores, err) : BD_OK;
}

/* The softmax in place, with zeros for a query whose keys are all masked. */
static bd_status weigh_keys(const nd_array *scores, bd_error *err)
{
    const nd_shape *column = ND_SHAPE(1, 1, scores->shape.dims[2], 1);
    nd_array zero = nd_borrow(&(double){0}, scores->dtype, ND_SCALAR);
    ND_AUTO greatest = {0};
    ND_AUTO is_masked = {0};
    BD_TRY(nd_empty(scores->dtype, column, ND_C, &greatest, err));
    BD_TRY(nd_empty(ND_BOOL, column, ND_C, &is_masked, err));
    BD_TRY(nd_reduce(ND_REDUCE_MAX, scores, ND_AXIS(3), &greatest, err));
    BD_TRY(nd_scalar(ND_EQUAL, &greatest, -INFINITY, &is_masked, err));
    BD_TRY(nd_softmax_along(ND_SOFTMAX, scores, -1, scores, err));
    return nd_where(&is_masked, &zero, scores, scores, err);
}

static bd_status attend_head(const nd_attention_member *head, const nd_attend_options *options,
                             const nd_array *scores, bd_error *err)
{
    nd_array keys = nd_swapped(&head->k, 2, 3);
    BD_TRY(nd_matmul(&head->q, &keys, scores, err));
    BD_TRY(nd_scalar(ND_MUL, scores, options->scale, scores, err));
    BD_TRY(show(options, ND_SCORES_SCALED, scores, err));
    if (options->softcap > 0) {
        BD_TRY(nd_scalar(ND_DIV, scores, options->softcap, scores, err));
        BD_TRY(nd_unary(ND_TANH, scores, scores, err));
        BD_TRY(nd_scalar(ND_MUL, scores, options->softcap, scores, err));
    }
    BD_TRY(show(options, ND_SCORES_CAPPED, scores, err));
    if (head->mask.data)
        BD_TRY(nd_binary(ND_ADD, scores, &head->mask, scores, err));
    BD_TRY(show(options, ND_SCORES_MASKED, scores, err));
    BD_TRY(weigh_keys(scores, err));
    BD_TRY(show(options, ND_SCORES_SOFTMAX, scores, err));
    return nd_matmul(scores, &head->v, &head->out, err);
}

static bd_status attend_heads(const nd_attention_member *member, const nd_attend_options *options,
                              bd_error *err)
{
    nd_shape all = nd_attention_scores(member);
    ND_AUTO scores = {0};
    ND_AUTO mask = {0};
    BD_TRY(new_scores(member->q.dtype, ND_SHAPE(1, 1, all.dims[2], all.dims[3]), &scores, err));
    if (member->mask.data)
        BD_TRY(nd_broadcast(&member->mask, &all, &mask, err));
    for (int64_t i = 0; i < all.dims[0] * all.dims[1]; i++) {
        int64_t example = i / all.dims[1];
        int64_t index = i % all.dims[1];
        int64_t shared = index / (all.dims[1] / member->k.shape.dims[1]);
        nd_attention_member head = {head_of(&member->q, example, index), head_of(&member->k, example, shared),
                                    head_of(&member->v, example, shared),
                                    mask.data ? head_of(&mask, example, index) : mask,
                                    head_of(&member->out, example, index)};
        nd_array shown = options->scores ? head_of(options->scores, example, index) : (nd_array){0};
        nd_attend_options own = *options;
        own.scores = options->scores ? &shown : NULL;
        BD_TRY(attend_head(&head, &own, &scores, err));
    }
    return BD_OK;
}

bd_status nd_attend(const nd_attention_member *member, const nd_attend_options *options, bd_error *err)
{
    if (member->k.shape.dims[2] == 0 || member->q.shape.dims[2] == 0)
        return nd_fill(&member->out, 0, err);
    if (options->softcap <= 0 && !options->scores && nd_attention_suits_kernel(member))
        return nd_attention(member, 1, &(nd_attention_options){options->scale, ND_ZERO_MASKED_ROWS}, err);
    return ND_PROFILED(attend_heads(member, options, err), err, "layers", "attend",
                       .in = {&member->q, &member->k, &member->v}, .out = &member->out);
}

bd_status nd_attend_hiding(const nd_attention_member *member, const nd_attention_options *options,
                           const nd_array *hidden, float fill, bd_error *err)
{
    return ND_PROFILED(nd_device_attend(member, options, hidden, fill, err), err, "nn", "attention",
                       .in = {&member->q, &member->k, &member->v}, .out = &member->out);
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
