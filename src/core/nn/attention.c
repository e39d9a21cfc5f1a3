/* For each head: pack its keys and values, then take its queries a block at a time through both
 * products and the softmax between them, so that the scores never leave the cache. */
#include "core/nn/attention.h"

#include <math.h>
#include <string.h>

#include "core/nn/blocks.h"
#include "core/nn/common.h"
#include "core/view.h"

enum {
    BLOCK_QUERIES = 8 * ND_TILE_ROWS,
    SOFTMAX_CYCLES = 2, /* for one score */
};

typedef struct job {
    const nd_nn_kernels *kernels;
    const nd_attention_member *members;
    const nd_attention_options *options;
    int64_t most_heads; /* of any member, in all its batch */
} job;

typedef struct head {
    nd_strided q, mask, out;
    nd_matrix keys, values;
    float *scores;
    int64_t score_stride;
} head;

static nd_shape shape_of_scores(const nd_attention_member *m)
{
    const int64_t *dims = m->q.shape.dims;
    return *ND_SHAPE(dims[0], dims[1], dims[2], m->k.shape.dims[2]);
}

/* The last two axes of a, for the head at `index` among those of `scores`; the others broadcast. */
static nd_strided matrix_of(const nd_array *a, const nd_shape *scores, int64_t index)
{
    int64_t strides[4] = {0};
    int missing = 4 - a->shape.rank;
    for (int axis = 0; axis < a->shape.rank; axis++)
        strides[missing + axis] = a->shape.dims[axis] > 1 ? a->strides[axis] : 0;
    int64_t heads = scores->dims[1];
    int64_t own_head = strides[1] ? index % heads * a->shape.dims[1 - missing] / heads : 0;
    const float *start = (const float *)a->data + index / heads * strides[0] + own_head * strides[1];
    return (nd_strided){start, strides[2], strides[3]};
}

/* Lays the head out in the scratch, if there is any, and returns how many floats it takes. */
static int64_t lay_out(const nd_attention_member *m, int panel_width, float *scratch, head *h)
{
    int64_t keys = m->k.shape.dims[2];
    *h = (head){.keys = {scratch, m->k.shape.dims[3], keys},
                .values = {NULL, keys, m->v.shape.dims[3]},
                .score_stride = nd_padded(keys, panel_width)};
    int64_t values_at = h->keys.depth * h->score_stride;
    int64_t scores_at = values_at + keys * nd_padded(h->values.columns, panel_width);
    if (scratch) {
        h->values.data = scratch + values_at;
        h->scores = scratch + scores_at;
    }
    return scores_at + BLOCK_QUERIES * h->score_stride;
}

static void multiply(const job *j, const nd_matrix *matrix, const float *x, int64_t stride, int64_t count,
                     const nd_output *output)
{
    const float *rows[BLOCK_QUERIES];
    for (int64_t i = 0; i < count; i++)
        rows[i] = x + i * stride;
    j->kernels->multiply(&(nd_block){*matrix, 0, matrix->columns, rows, count, .output = *output});
}

/* Makes the mask the addend of the scores, by way of a copy if its rows are not dense. */
static void add_mask(const head *h, int64_t first, int64_t count, nd_output *scores)
{
    scores->addend = h->mask.data + first * h->mask.row_stride;
    scores->addend_stride = h->mask.row_stride;
    if (h->mask.column_stride == 1)
        return;
    for (int64_t row = 0; row < count; row++)
        for (int64_t key = 0; key < h->keys.columns; key++)
            scores->data[row * scores->stride + key] =
                scores->addend[row * h->mask.row_stride + key * h->mask.column_stride];
    scores->addend = scores->data;
    scores->addend_stride = scores->stride;
}

static bool has_open_key(const float *scores, int64_t keys)
{
    while (keys > 0 && *scores == -INFINITY)
        scores++, keys--;
    return keys > 0;
}

static void weigh_keys(const job *j, const head *h, int64_t count)
{
    int64_t keys = h->keys.columns;
    nd_zeroed_rows zeroed = keys > 0 ? j->options->zeroed : ND_ZERO_NO_ROWS;
    bool keeps_nan[BLOCK_QUERIES] = {0};
    for (int64_t row = 0; row < count && zeroed == ND_ZERO_MASKED_ROWS; row++)
        keeps_nan[row] = has_open_key(h->scores + row * h->score_stride, keys);
    j->kernels->softmax(h->scores, h->score_stride, count, keys);
    for (int64_t row = 0; row < count && zeroed != ND_ZERO_NO_ROWS; row++)
        if (!keeps_nan[row] && isnan(h->scores[row * h->score_stride]))
            memset(h->scores + row * h->score_stride, 0, (size_t)keys * sizeof(float));
}

static void attend_block(const job *j, const head *h, int64_t first, int64_t count)
{
    nd_output scores = {h->scores, h->score_stride};
    if (h->mask.data)
        add_mask(h, first, count, &scores);
    multiply(j, &h->keys, h->q.data + first * h->q.row_stride, h->q.row_stride, count, &scores);
    weigh_keys(j, h, count);
    nd_output out = {(float *)h->out.data + first * h->out.row_stride, h->out.row_stride};
    multiply(j, &h->values, h->scores, h->score_stride, count, &out);
}

static bd_status attend_heads(const void *context, int64_t begin, int64_t end, void *scratch,
                              BD_UNUSED bd_error *err)
{
    const job *j = context;
    for (int64_t item = begin; item < end; item++) {
        const nd_attention_member *m = &j->members[item / j->most_heads];
        int64_t index = item % j->most_heads;
        nd_shape scores = shape_of_scores(m);
        if (index >= scores.dims[0] * scores.dims[1] || nd_count(&m->out) == 0)
            continue;
        head h;
        lay_out(m, j->kernels->panel_width, scratch, &h);
        h.q = matrix_of(&m->q, &scores, index);
        h.out = matrix_of(&m->out, &scores, index);
        if (m->mask.data)
            h.mask = matrix_of(&m->mask, &scores, index);
        nd_strided k = matrix_of(&m->k, &scores, index);
        j->kernels->pack(&h.keys, 0, h.keys.depth, (nd_strided){k.data, k.column_stride, k.row_stride},
                         j->options->scale);
        j->kernels->pack(&h.values, 0, h.values.depth, matrix_of(&m->v, &scores, index), 1);
        for (int64_t first = 0; first < scores.dims[2]; first += BLOCK_QUERIES)
            attend_block(j, &h, first, BD_MIN(scores.dims[2] - first, BLOCK_QUERIES));
    }
    return BD_OK;
}

static bool heads_suit(const nd_array *q, const nd_array *shared)
{
    const int64_t *dims = shared->shape.dims;
    return dims[0] == q->shape.dims[0] && (dims[1] ? q->shape.dims[1] % dims[1] : q->shape.dims[1]) == 0;
}

static bool last_axis_is_dense(const nd_array *a)
{
    return a->strides[3] == 1 || a->shape.dims[3] <= 1;
}

static bd_status check_member(const nd_attention_member *m, bd_error *err)
{
    BD_TRY(nd_check_view("the queries", &m->q, ND_TYPE(ND_F32), 4, err));
    BD_TRY(nd_check_view("the keys", &m->k, ND_TYPE(ND_F32), 4, err));
    BD_TRY(nd_check_view("the values", &m->v, ND_TYPE(ND_F32), 4, err));
    BD_TRY(nd_check_view("the output", &m->out, ND_TYPE(ND_F32), 4, err));
    const int64_t *q = m->q.shape.dims;
    const int64_t *v = m->v.shape.dims;
    if (!heads_suit(&m->q, &m->k) || !heads_suit(&m->q, &m->v) || m->k.shape.dims[3] != q[3] ||
        m->k.shape.dims[2] != v[2] || !nd_shape_equal(&m->out.shape, ND_SHAPE(q[0], q[1], q[2], v[3])))
        return bd_fail(err, BD_INVALID, "queries %s, keys %s and values %s cannot give %s",
                       nd_shape_text(&m->q.shape).text, nd_shape_text(&m->k.shape).text,
                       nd_shape_text(&m->v.shape).text, nd_shape_text(&m->out.shape).text);
    if (!last_axis_is_dense(&m->q) || !last_axis_is_dense(&m->out))
        return bd_fail(err, BD_INVALID, "the last axis of the queries and of the output must be dense");
    if (!m->mask.data)
        return BD_OK;
    nd_shape scores = shape_of_scores(m);
    ND_AUTO mask = {0};
    if (nd_broadcast(&m->mask, &scores, &mask, err) != BD_OK)
        return bd_error_prefix(err, "the mask");
    return nd_check_view("the mask", &mask, ND_TYPE(ND_F32), 4, err);
}

static bd_status attend(const nd_attention_member *members, size_t count, const nd_attention_options *options,
                        bd_error *err)
{
    job j = {nd_nn_current(), members, options};
    int64_t most_floats = 0;
    double work = 0;
    for (const nd_attention_member *m = members; m < members + count; m++) {
        BD_TRY(check_member(m, err));
        if (nd_count(&m->out) == 0)
            continue;
        head h;
        int64_t floats = lay_out(m, j.kernels->panel_width, NULL, &h);
        int64_t heads = nd_shape_span(&m->q.shape, 0, 2);
        most_floats = BD_MAX(most_floats, floats);
        j.most_heads = BD_MAX(j.most_heads, heads);
        work += (double)(heads * m->q.shape.dims[2]) * (double)h.score_stride *
                ((double)(h.keys.depth + h.values.columns) / 16 + SOFTMAX_CYCLES);
    }
    if (nd_device_is_active())
        return nd_device_attention(members, count, options, err);
    int64_t items = (int64_t)count * j.most_heads;
    if (items == 0)
        return BD_OK;
    return nd_parallel_with_scratch(items, (int64_t)fmin(work / (double)items, INT32_MAX),
                                    (size_t)most_floats * sizeof(float), attend_heads, &j, err);
}

bd_status nd_attention(const nd_attention_member *members, size_t count, const nd_attention_options *options,
                       bd_error *err)
{
    if (count == 0)
        return BD_OK;
    return ND_PROFILED(attend(members, count, options, err), err, "nn", "attention",
                       .in = {&members->q, &members->k, &members->v}, .out = &members->out);
}
