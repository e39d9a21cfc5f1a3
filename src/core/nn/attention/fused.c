/* For each head: pack its keys and values, then take its queries a block at a time through both
 * products and the softmax between them, so that the scores never leave the cache. A block takes only
 * the keys that one of its queries sees. */
#include <math.h>
#include <string.h>

#include "core/array/layout.h"
#include "core/device/device.h"
#include "core/nn/attention/kernels.h"
#include "core/nn/attention/relative.h"
#include "core/nn/common/checks.h"
#include "core/nn/common/scratch.h"
#include "core/nn/weights/format.h"

enum {
    BLOCK_QUERIES = 8 * ND_TILE_ROWS,
    SOFTMAX_CYCLES = 2, /* for one score */
};

typedef struct job {
    const nd_format *f32;
    const nd_score_kernels *score_kernels;
    const nd_attention_member *members;
    const nd_attention_options *options;
    int64_t most_heads; /* of any member, in all its batch */
} job;

typedef struct head_index {
    int64_t example, head;
    int64_t heads; /* of the queries */
} head_index;

/* Where one head's matrix lies in an array, in elements. */
typedef struct place {
    int64_t start, row_stride, column_stride;
} place;

/* Floats anywhere in memory. */
typedef struct strided {
    const float *data;
    int64_t row_stride, column_stride;
} strided;

typedef struct head {
    strided q, v, out, masks[ND_ATTENTION_MASKS];
    const uint8_t *hidden;
    place hidden_at;
    nd_key_window window;
    nd_matrix keys;
    /* The values are packed in strips of columns, each a matrix. Under a window a strip is one panel, whose
     * rows follow each other, so that any range of them is a matrix too. */
    float *values;
    int64_t value_depth, strip_width;
    float *scores;
    int64_t score_stride;
    const float *mean;          /* of the values: the first row of the output that holds it, or NULL */
    nd_relative_terms relative; /* all zeros for none */
} head;

/* Some queries, and the keys that they have scores for. */
typedef struct block {
    int64_t first, count;
    nd_key_range keys;
} block;

/* The stride of one of the scores' four axes in an array that broadcasts to them. */
static int64_t stride_of(const nd_array *a, int axis)
{
    int own = axis + a->shape.rank - 4;
    return own >= 0 && a->shape.dims[own] > 1 ? a->strides[own] : 0;
}

/* The last two axes of a, for one head. */
static inline place place_of(const nd_array *a, const head_index *at)
{
    int64_t start = at->example * stride_of(a, 0);
    if (stride_of(a, 1)) {
        int64_t heads = a->shape.dims[a->shape.rank - 3];
        start += (heads == at->heads ? at->head : at->head * heads / at->heads) * stride_of(a, 1);
    }
    return (place){start, stride_of(a, 2), stride_of(a, 3)};
}

static strided matrix_of(const nd_array *a, const head_index *index)
{
    place at = place_of(a, index);
    return (strided){(const float *)a->data + at.start, at.row_stride, at.column_stride};
}

static const float *element_of(const strided *matrix, int64_t row, int64_t column)
{
    return matrix->data + row * matrix->row_stride + column * matrix->column_stride;
}

static float *output_row(const head *h, int64_t query)
{
    return (float *)element_of(&h->out, query, 0);
}

static float *score_row(const head *h, int64_t row)
{
    return h->scores + row * h->score_stride;
}

static nd_key_range keys_of(const head *h, int64_t query)
{
    return nd_keys_seen(&h->window, query, 1, h->keys.columns);
}

/* Lays the head out in the scratch, if there is any, and returns how many floats it takes. */
static int64_t lay_out(const nd_attention_member *m, const nd_format *f32, float *scratch, head *h)
{
    int panel_width = f32->panel_width;
    int64_t keys = m->k.shape.dims[2];
    int64_t value_depth = m->v.shape.dims[3];
    /* A block's keys start with a whole panel. */
    int64_t block_keys = nd_most_keys_seen(&m->window, BLOCK_QUERIES + panel_width, keys);
    *h = (head){.window = m->window,
                .keys = {scratch, m->k.shape.dims[3], keys, f32},
                .value_depth = value_depth,
                .strip_width = m->window.is_set ? panel_width : value_depth,
                .score_stride = nd_padded(block_keys, panel_width)};
    int64_t values_at = h->keys.depth * nd_padded(keys, panel_width);
    int64_t scores_at = values_at + keys * nd_padded(value_depth, panel_width);
    if (scratch) {
        h->values = scratch + values_at;
        h->scores = scratch + scores_at;
    }
    int64_t end = scores_at + BD_MIN(m->q.shape.dims[2], BLOCK_QUERIES) * h->score_stride;
    if (m->relative)
        end += nd_relative_lay_out(m, BLOCK_QUERIES, scratch ? scratch + end : NULL, &h->relative);
    return end;
}

/* The values of some keys, in the strip that starts at `column`. */
static nd_matrix strip_of(const head *h, int64_t column, nd_key_range keys)
{
    return (nd_matrix){h->values + column * h->keys.columns + keys.begin * h->strip_width,
                       keys.end - keys.begin, BD_MIN(h->value_depth - column, h->strip_width),
                       h->keys.format};
}

static void pack(const nd_matrix *matrix, strided from, float factor)
{
    matrix->format->pack(matrix, (nd_band){0, matrix->depth, 0, matrix->columns},
                         &(nd_source){from.data, from.row_stride, from.column_stride, ND_F32, factor});
}

static void set_up_head(const job *j, const nd_attention_member *m, int64_t index, float *scratch, head *h)
{
    int64_t heads = m->q.shape.dims[1];
    head_index at = {index / heads, index % heads, heads};
    lay_out(m, j->f32, scratch, h);
    h->q = matrix_of(&m->q, &at);
    h->v = matrix_of(&m->v, &at);
    h->out = matrix_of(&m->out, &at);
    for (int i = 0; i < ND_ATTENTION_MASKS; i++)
        if (m->masks[i].data)
            h->masks[i] = matrix_of(&m->masks[i], &at);
    if (m->hidden.data) {
        h->hidden = m->hidden.data;
        h->hidden_at = place_of(&m->hidden, &at);
    }
    if (m->key_counts.data) {
        int64_t count = ((const int64_t *)m->key_counts.data)[at.example];
        h->keys.columns = BD_MAX(BD_MIN(count, h->keys.columns), 0);
        h->window = nd_key_window_moved(h->window, count);
    }

    const nd_attention_options *options = j->options;
    strided k = matrix_of(&m->k, &at);
    pack(&h->keys, (strided){k.data, k.column_stride, k.row_stride},
         options->softcap > 0 ? options->scale / options->softcap : options->scale);
    for (int64_t column = 0; column < h->value_depth; column += h->strip_width) {
        nd_matrix strip = strip_of(h, column, (nd_key_range){0, h->keys.columns});
        strided source = {element_of(&h->v, 0, column), h->v.row_stride, h->v.column_stride};
        pack(&strip, source, 1);
    }
    if (m->relative)
        nd_relative_set_up(&h->relative, at.head, &h->keys, options->scale);
}

/* Has the product take its row_count rows from x on. */
static void point_at_rows(nd_block *product, const float *rows[BLOCK_QUERIES], const float *x, int64_t stride)
{
    for (int64_t i = 0; i < product->row_count; i++)
        rows[i] = x + i * stride;
    product->rows = rows;
}

/* Adds the masks from `first_mask` on to one query's scores, and hides what is to be hidden. */
static void mask_row(const job *j, const head *h, const block *b, int64_t row, int first_mask)
{
    const nd_score_kernels *kernels = j->score_kernels;
    float *scores = score_row(h, row);
    int64_t query = b->first + row;
    int64_t keys = b->keys.end - b->keys.begin;
    if (j->options->softcap > 0)
        kernels->cap(scores, keys, j->options->softcap);
    for (const strided *mask = h->masks + first_mask; mask < h->masks + ND_ATTENTION_MASKS; mask++)
        if (mask->data)
            kernels->add(scores, keys, element_of(mask, query, b->keys.begin), mask->column_stride);
    if (h->hidden) {
        const place *at = &h->hidden_at;
        const uint8_t *flags = h->hidden + at->start + query * at->row_stride;
        kernels->hide(scores, keys, flags + b->keys.begin * at->column_stride, at->column_stride,
                      j->options->fill);
    }
}

static void score_keys(const job *j, const head *h, const block *b)
{
    nd_block product = {h->keys, b->keys.begin, b->keys.end, .row_count = b->count,
                        .output = {h->scores, h->score_stride}};
    bool is_capped = j->options->softcap > 0;
    int added = h->masks[0].column_stride == 1 && !is_capped; /* masks that the product adds itself */
    if (added) {
        product.output.addend = element_of(&h->masks[0], b->first, b->keys.begin);
        product.output.addend_stride = h->masks[0].row_stride;
    }
    const float *rows[BLOCK_QUERIES];
    point_at_rows(&product, rows, element_of(&h->q, b->first, 0), h->q.row_stride);
    j->f32->multiply(&product);
    if (h->relative.member)
        nd_relative_add(&h->relative, b->first, &product);
    bool has_more = is_capped || h->hidden;
    for (int i = added; i < ND_ATTENTION_MASKS; i++)
        has_more |= h->masks[i].data != NULL;
    for (int64_t row = 0; has_more && row < b->count; row++)
        mask_row(j, h, b, row, added);
    int64_t diagonal = b->first - b->keys.begin;
    if (h->window.is_set)
        j->score_kernels->keep_band(h->scores, b->keys.end - b->keys.begin, b->count, h->score_stride,
                                    diagonal + h->window.first, diagonal + h->window.last);
}

static bool has_open_key(const float *scores, int64_t keys, float closed)
{
    while (keys > 0 && *scores <= closed)
        scores++, keys--;
    return keys > 0;
}

/* Whether the masks add -infinity for every key that the query sees. */
static bool is_masked_out(const head *h, int64_t query)
{
    nd_key_range seen = keys_of(h, query);
    for (int64_t key = seen.begin; key < seen.end; key++) {
        float term = 0;
        for (int i = 0; i < ND_ATTENTION_MASKS; i++)
            term += h->masks[i].data ? *element_of(&h->masks[i], query, key) : 0;
        if (term != -INFINITY)
            return false;
    }
    return true;
}

/* Turns the scores into weights, and marks the rows that had no open key, if that matters. */
static void weigh_keys(const job *j, const head *h, const block *b, bool is_closed[BLOCK_QUERIES])
{
    int64_t keys = b->keys.end - b->keys.begin;
    nd_zeroed_rows zeroed = j->options->zeroed;
    bool marks_rows = zeroed == ND_ZERO_MASKED_ROWS || j->options->averages_masked_rows;
    float closed = j->options->averages_masked_rows ? j->options->fill : -INFINITY;
    for (int64_t row = 0; row < b->count && marks_rows; row++)
        is_closed[row] = !has_open_key(score_row(h, row), keys, closed);
    j->score_kernels->softmax(h->scores, h->score_stride, b->count, keys);
    for (int64_t row = 0; row < b->count && keys > 0 && zeroed != ND_ZERO_NO_ROWS; row++)
        if (isnan(*score_row(h, row)) &&
            (zeroed == ND_ZERO_NAN_ROWS || is_closed[row] || is_masked_out(h, b->first + row)))
            memset(score_row(h, row), 0, (size_t)keys * sizeof(float));
}

/* `weights` are those of the block's first query and first key. */
static void sum_values(const job *j, const head *h, const block *b, const float *weights)
{
    for (int64_t column = 0; column < h->value_depth; column += h->strip_width) {
        nd_matrix strip = strip_of(h, column, b->keys);
        nd_block product = {strip, 0, strip.columns, .row_count = b->count,
                            .output = {output_row(h, b->first) + column, h->out.row_stride}};
        const float *rows[BLOCK_QUERIES];
        point_at_rows(&product, rows, weights, h->score_stride);
        j->f32->multiply(&product);
    }
}

/* A weight of 0 does not hide a value that is NaN or infinite, so a result with a NaN is summed again, over
 * no keys but its query's own. */
static void exclude_hidden_values(const job *j, const head *h, const block *b)
{
    if (!j->score_kernels->has_nan(output_row(h, b->first), h->value_depth, b->count, h->out.row_stride))
        return;
    for (int64_t row = 0; row < b->count; row++) {
        if (!j->score_kernels->has_nan(output_row(h, b->first + row), h->value_depth, 1, 0))
            continue;
        block own = {b->first + row, 1, keys_of(h, b->first + row)};
        sum_values(j, h, &own, score_row(h, row) + (own.keys.begin - b->keys.begin));
    }
}

static void give_mean_of_values(head *h, int64_t query)
{
    float *out = output_row(h, query);
    if (h->mean) {
        memcpy(out, h->mean, (size_t)h->value_depth * sizeof(float));
        return;
    }
    for (int64_t column = 0; column < h->value_depth; column++) {
        double sum = 0;
        for (int64_t key = 0; key < h->keys.columns; key++)
            sum += *element_of(&h->v, key, column);
        out[column] = (float)(sum / (double)BD_MAX(h->keys.columns, 1));
    }
    h->mean = out;
}

static void attend_block(const job *j, head *h, int64_t first, int64_t count)
{
    block b = {first, count, nd_keys_seen(&h->window, first, count, h->keys.columns)};
    block scored = b;
    scored.keys.begin &= -(int64_t)j->f32->panel_width;
    bool is_closed[BLOCK_QUERIES] = {0};
    score_keys(j, h, &scored);
    weigh_keys(j, h, &scored, is_closed);
    sum_values(j, h, &b, h->scores + (b.keys.begin - scored.keys.begin));
    if (h->window.is_set)
        exclude_hidden_values(j, h, &scored);
    for (int64_t row = 0; row < count && j->options->averages_masked_rows; row++)
        if (is_closed[row])
            give_mean_of_values(h, first + row);
}

static bd_status attend_heads(const void *context, int64_t begin, int64_t end, void *scratch,
                              BD_UNUSED bd_error *err)
{
    const job *j = context;
    for (int64_t item = begin; item < end; item++) {
        const nd_attention_member *m = &j->members[item / j->most_heads];
        const int64_t *dims = m->q.shape.dims;
        int64_t index = item % j->most_heads;
        if (index >= dims[0] * dims[1] || nd_count(&m->out) == 0)
            continue;
        head h;
        set_up_head(j, m, index, scratch, &h);
        for (int64_t first = 0; first < dims[2]; first += BLOCK_QUERIES)
            attend_block(j, &h, first, BD_MIN(dims[2] - first, BLOCK_QUERIES));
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

static bd_status check_mask(const nd_array *mask, nd_dtype dtype, const nd_shape *scores, bd_error *err)
{
    if (!mask->data)
        return BD_OK;
    BD_TRY(nd_check_broadcast(mask, "the mask", scores, err));
    return nd_check_view("the mask", mask, ND_TYPE(dtype), mask->shape.rank, err);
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
    nd_shape scores = *ND_SHAPE(q[0], q[1], q[2], v[2]);
    for (int i = 0; i < ND_ATTENTION_MASKS; i++)
        BD_TRY(check_mask(&m->masks[i], ND_F32, &scores, err));
    BD_TRY(check_mask(&m->hidden, ND_BOOL, &scores, err));
    return nd_check_dense("the list of key counts", m->key_counts.data ? &m->key_counts : NULL,
                          ND_TYPE(ND_I64), q[0], err);
}

static nd_array spread_mask(const nd_array *mask, const nd_attention_member *m)
{
    nd_shape scores = nd_attention_scores_shape(m);
    return mask->data ? nd_spread(mask, &scores) : (nd_array){0};
}

static bd_status submit_attention(const nd_attention_member *m, const nd_attention_options *options,
                                  nd_context *ctx)
{
    if (m->relative)
        return bd_fail(ctx->err, BD_UNSUPPORTED, "attention with relative positions has no GPU form");
    nd_job attention = {ND_JOB_ATTENTION,
                        (int)options->zeroed,
                        options->scale,
                        options->fill,
                        .attention = {m->window, options->softcap, options->averages_masked_rows},
                        .operands = {m->out, m->q, m->k, m->v, spread_mask(&m->masks[0], m),
                                     spread_mask(&m->masks[1], m), spread_mask(&m->hidden, m),
                                     m->key_counts}};
    return nd_submit(&attention, ctx);
}

static bd_status run_on_device(const nd_attention_member *members, size_t count,
                               const nd_attention_options *options, nd_context *ctx)
{
    bd_status status = BD_OK;
    nd_lanes lanes = nd_lanes_open(ctx->stream);
    for (size_t i = 0; i < count && status == BD_OK; i++) {
        nd_lanes_next(&lanes);
        status = submit_attention(&members[i], options, ctx);
    }
    nd_lanes_close(&lanes);
    return status;
}

bd_status nd_attention_fused(const nd_attention_member *members, size_t count,
                             const nd_attention_options *options, nd_context *ctx)
{
    job j = {nd_format_f32(), nd_score_current(), members, options};
    int64_t most_floats = 0;
    double work = 0;
    for (const nd_attention_member *m = members; m < members + count; m++) {
        BD_TRY(check_member(m, ctx->err));
        if (nd_count(&m->out) == 0)
            continue;
        head h;
        int64_t floats = lay_out(m, j.f32, NULL, &h);
        int64_t heads = nd_shape_span(&m->q.shape, 0, 2);
        most_floats = BD_MAX(most_floats, floats);
        j.most_heads = BD_MAX(j.most_heads, heads);
        work += (double)(heads * m->q.shape.dims[2]) * (double)h.score_stride *
                ((double)(h.keys.depth + h.value_depth) / 16 + SOFTMAX_CYCLES);
    }
    if (ctx->stream)
        return run_on_device(members, count, options, ctx);
    int64_t items = (int64_t)count * j.most_heads;
    if (items == 0)
        return BD_OK;
    return nd_parallel_with_scratch(items, (int64_t)fmin(work / (double)items, INT32_MAX),
                                    (size_t)most_floats * sizeof(float), attend_heads, &j, ctx->err);
}
