/* For each head: transpose its keys, then take its queries a block at a time through both
 * products and the softmax between them, so that the scores never leave the cache. A block takes only
 * the keys that one of its queries sees. */
#include <math.h>
#include <string.h>

#include "core/array/context.h"
#include "core/nn/attention/kernels.h"
#include "core/nn/attention/relative.h"
#include "core/nn/common/output.h"
#include "core/nn/common/scratch.h"
#include "core/nn/matmul/panels.h"
#include "core/threads/yield.h"

enum {
    BLOCK_QUERIES = 48,
    SLICE_QUERIES = 2 * BLOCK_QUERIES, /* that make it worth packing the keys again */
    SOFTMAX_CYCLES = 1,                /* for one score */
    LINE_FLOATS = 16,
    CACHED_FLOATS = 32 * 1024,      /* a call with no more results finds its operands in the cache */
    MAX_FETCHED_FLOATS = 32 * 1024, /* of the keys of a head that is fetched during the one before */
    UNPACKED_KEYS = 64,             /* so few values stay in the cache wherever they lie */
};

typedef struct job {
    const nd_panel_kernels *products;
    const nd_score_kernels *score_kernels;
    const nd_attention_member *members;
    const nd_attention_options *options;
    int64_t most_heads; /* of any member, in all its batch */
    int64_t slices;     /* of each head's queries, so that few heads still occupy many threads */
    bool looks_ahead;
} job;

typedef struct head_index {
    int64_t example, head;
    int64_t heads; /* of the queries */
} head_index;

/* Where one head's matrix lies in an array, in elements. */
typedef struct place {
    int64_t start, row_stride, column_stride;
} place;

typedef struct head {
    /* The same for all of a member's. */
    int64_t depth, value_depth, score_stride;
    float *key_room, *value_room, *scores; /* the second is NULL if the values are read where they lie */
    nd_relative_terms relative;            /* all zeros for none */

    nd_strided q, v, out, masks[ND_ATTENTION_MASKS];
    const uint8_t *hidden;
    place hidden_at;
    nd_key_window window;
    int64_t key_count;
    nd_panels keys, values;
    const float *mean;      /* of the values: the first row of the output that holds it, or NULL */
    nd_rows_ahead ahead[4]; /* the next head's q, k, v and out, from the next block's row on */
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

static nd_strided mask_of(const nd_array *a, const head_index *index)
{
    place at = place_of(a, index);
    return (nd_strided){(const float *)a->data + at.start, at.row_stride, at.column_stride};
}

/* For q, k, v and out. */
static nd_strided matrix_of(const nd_array *a, const head_index *at)
{
    int64_t own = a->shape.dims[1] == at->heads ? at->head : at->head * a->shape.dims[1] / at->heads;
    return (nd_strided){(const float *)a->data + at->example * a->strides[0] + own * a->strides[1],
                        a->strides[2], a->strides[3]};
}

static const float *element_of(const nd_strided *matrix, int64_t row, int64_t column)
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

static nd_key_range keys_of(const head *h, int64_t query, int64_t count)
{
    return h->window.is_set ? nd_keys_seen(&h->window, query, count, h->key_count)
                            : (nd_key_range){0, h->key_count};
}

/* Lays a member's heads out in the scratch, if there is any, and returns how many floats one takes. */
static int64_t lay_out(const nd_attention_member *m, const nd_panel_kernels *products, float *scratch,
                       head *h)
{
    int64_t keys = m->k.shape.dims[2];
    /* A block's keys start with a whole vector. An odd number of lines spreads the rows over the cache. */
    int64_t block_keys = nd_most_keys_seen(&m->window, BLOCK_QUERIES + products->lanes, keys);
    *h = (head){m->k.shape.dims[3], m->v.shape.dims[3], nd_padded(block_keys, LINE_FLOATS) | LINE_FLOATS};
    bool packs_values = m->v.strides[3] != 1 || (h->value_depth & (products->lanes - 1)) ||
                        (keys > UNPACKED_KEYS && m->q.shape.dims[2] > 8);
    int64_t values_at = nd_panels_floats(products, h->depth, keys);
    int64_t scores_at = values_at + (packs_values ? nd_panels_floats(products, keys, h->value_depth) : 0);
    if (scratch) {
        h->key_room = scratch;
        h->value_room = packs_values ? scratch + values_at : NULL;
        h->scores = scratch + scores_at;
    }
    int64_t end = scores_at + BD_MIN(nd_padded(m->q.shape.dims[2], 4), BLOCK_QUERIES) * h->score_stride;
    if (m->relative)
        end += nd_relative_lay_out(m, BLOCK_QUERIES, scratch ? scratch + end : NULL, &h->relative);
    return end;
}

static void set_up_head(const job *j, const nd_attention_member *m, const head_index *at, head *h)
{
    h->q = matrix_of(&m->q, at);
    h->v = matrix_of(&m->v, at);
    h->out = matrix_of(&m->out, at);
    for (int i = 0; i < ND_ATTENTION_MASKS; i++)
        if (m->masks[i].data)
            h->masks[i] = mask_of(&m->masks[i], at);
    if (m->hidden.data) {
        h->hidden = m->hidden.data;
        h->hidden_at = place_of(&m->hidden, at);
    }
    h->mean = NULL;
    h->window = m->window;
    h->key_count = m->k.shape.dims[2];
    if (m->key_counts.data) {
        int64_t count = ((const int64_t *)m->key_counts.data)[at->example];
        h->key_count = BD_MAX(BD_MIN(count, h->key_count), 0);
        h->window = nd_key_window_moved(h->window, count);
    }

    nd_strided k = matrix_of(&m->k, at);
    h->keys = j->products->pack(&(nd_strided){k.data, k.column_stride, k.row_stride}, h->depth, h->key_count,
                                h->key_room);
    h->values = h->value_room ? j->products->pack(&h->v, h->key_count, h->value_depth, h->value_room)
                              : (nd_panels){h->v.data, h->v.row_stride, j->products->panel_width};
    if (m->relative)
        nd_relative_set_up(&h->relative, at->head, &h->keys, h->key_count, j->options->scale);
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
    for (const nd_strided *mask = h->masks + first_mask; mask < h->masks + ND_ATTENTION_MASKS; mask++)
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
    bool is_capped = j->options->softcap > 0;
    float scale = is_capped ? j->options->scale / j->options->softcap : j->options->scale;
    int added = h->masks[0].column_stride == 1 && !is_capped; /* masks that the product adds itself */
    nd_panel_product product = {.rows = b->count,
                                .depth = h->depth,
                                .first_column = b->keys.begin,
                                .end_column = b->keys.end,
                                .left = element_of(&h->q, b->first, 0),
                                .left_stride = h->q.row_stride,
                                .right = h->keys,
                                .factors = &scale,
                                .addend = added ? element_of(&h->masks[0], b->first, b->keys.begin) : NULL,
                                .addend_stride = h->masks[0].row_stride,
                                .out = h->scores,
                                .out_stride = h->score_stride,
                                .ahead = j->looks_ahead ? h->ahead : NULL};
    j->products->multiply(&product);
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
    nd_key_range seen = keys_of(h, query, 1);
    for (int64_t key = seen.begin; key < seen.end; key++) {
        float term = 0;
        for (int i = 0; i < ND_ATTENTION_MASKS; i++)
            term += h->masks[i].data ? *element_of(&h->masks[i], query, key) : 0;
        if (term != -INFINITY)
            return false;
    }
    return true;
}

/* Turns the scores into weights with a factor for each row, and marks the rows that had no open key, if that
 * matters. */
static void weigh_keys(const job *j, const head *h, const block *b, float factors[BLOCK_QUERIES],
                       bool is_closed[BLOCK_QUERIES])
{
    int64_t keys = b->keys.end - b->keys.begin;
    nd_zeroed_rows zeroed = j->options->zeroed;
    bool marks_rows = zeroed == ND_ZERO_MASKED_ROWS || j->options->averages_masked_rows;
    float closed = j->options->averages_masked_rows ? j->options->fill : -INFINITY;
    for (int64_t row = 0; row < b->count && marks_rows; row++)
        is_closed[row] = !has_open_key(score_row(h, row), keys, closed);
    if (keys == 0)
        memset(factors, 0, BLOCK_QUERIES * sizeof *factors);
    bool has_nan = keys > 0 && j->score_kernels->weigh(h->scores, h->score_stride, b->count, keys, factors);
    for (int64_t row = 0; has_nan && row < b->count && zeroed != ND_ZERO_NO_ROWS; row++) {
        if (isnan(factors[row]) &&
            (zeroed == ND_ZERO_NAN_ROWS || is_closed[row] || is_masked_out(h, b->first + row))) {
            memset(score_row(h, row), 0, (size_t)keys * sizeof(float));
            factors[row] = 0;
        }
    }
}

/* `weights` are those of the block's first query and first key. */
static void sum_values(const job *j, const head *h, const block *b, const float *weights,
                       const float *factors)
{
    nd_panel_product product = {.rows = b->count,
                                .depth = b->keys.end - b->keys.begin,
                                .end_column = h->value_depth,
                                .left = weights,
                                .left_stride = h->score_stride,
                                .right = h->values,
                                .factors = factors,
                                .factor_stride = 1,
                                .out = output_row(h, b->first),
                                .out_stride = h->out.row_stride,
                                .ahead = j->looks_ahead ? h->ahead + 2 : NULL};
    product.right.data += b->keys.begin * h->values.row_stride;
    j->products->multiply(&product);
}

/* A weight of 0 does not hide a value that is NaN or infinite, so a result with a NaN is summed again, over
 * no keys but its query's own. */
static void exclude_hidden_values(const job *j, const head *h, const block *b, const float *factors)
{
    if (!j->score_kernels->has_nan(output_row(h, b->first), h->value_depth, b->count, h->out.row_stride))
        return;
    for (int64_t row = 0; row < b->count; row++) {
        if (!j->score_kernels->has_nan(output_row(h, b->first + row), h->value_depth, 1, 0))
            continue;
        block own = {b->first + row, 1, keys_of(h, b->first + row, 1)};
        sum_values(j, h, &own, score_row(h, row) + (own.keys.begin - b->keys.begin),
                   own.keys.end > own.keys.begin ? factors + row : &(float){0});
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
        for (int64_t key = 0; key < h->key_count; key++)
            sum += *element_of(&h->v, key, column);
        out[column] = (float)(sum / (double)BD_MAX(h->key_count, 1));
    }
    h->mean = out;
}

static void attend_block(const job *j, head *h, int64_t first, int64_t count)
{
    block b = {first, count, keys_of(h, first, count)};
    block scored = b;
    scored.keys.begin &= -j->products->lanes;
    float factors[BLOCK_QUERIES];
    bool is_closed[BLOCK_QUERIES] = {0};
    score_keys(j, h, &scored);
    weigh_keys(j, h, &scored, factors, is_closed);
    sum_values(j, h, &b, h->scores + (b.keys.begin - scored.keys.begin), factors);
    if (h->window.is_set)
        exclude_hidden_values(j, h, &scored, factors);
    for (int64_t row = 0; row < count && j->options->averages_masked_rows; row++)
        if (is_closed[row])
            give_mean_of_values(h, first + row);
}

/* A head's rows lie too far apart for the processor to foresee them, and a batch's have left its cache. */
static void look_ahead(const nd_attention_member *m, const head_index *at, nd_rows_ahead ahead[4])
{
    const nd_array *arrays[] = {&m->q, &m->k, &m->v, &m->out};
    bool is_small = m->k.shape.dims[2] * m->k.shape.dims[3] <= MAX_FETCHED_FLOATS;
    for (size_t i = 0; i < BD_COUNT(arrays); i++) {
        nd_strided rows = matrix_of(arrays[i], at);
        int64_t floats = is_small && rows.column_stride == 1 ? arrays[i]->shape.dims[3] : 0;
        ahead[i] = (nd_rows_ahead){(uintptr_t)rows.data, rows.row_stride * (int64_t)sizeof(float),
                                   floats * (int64_t)sizeof(float)};
    }
}

/* Takes the blocks that begin in the head's slices from `begin` to `end`. Slices never change a block. */
static void attend_slices(const job *j, head *h, int64_t queries, int64_t begin, int64_t end)
{
    for (int64_t first = 0, count; first < queries; first += count) {
        int64_t left = queries - first; /* the last two blocks share what would leave one very low */
        bool shares = left > BLOCK_QUERIES && left < BLOCK_QUERIES * 3 / 2;
        count = shares ? BLOCK_QUERIES / 2 : BD_MIN(left, BLOCK_QUERIES);
        if (first * j->slices >= begin * queries && first * j->slices < end * queries) {
            attend_block(j, h, first, count);
            nd_yield();
        }
        for (size_t i = 0; i < BD_COUNT(h->ahead); i++)
            h->ahead[i].start += (uintptr_t)(count * h->ahead[i].stride);
    }
}

/* The slices from `begin` to `end`, counted through the member's batch and on into the next members. */
static void attend_member(const job *j, const nd_attention_member *m, int64_t begin, int64_t end,
                          float *scratch)
{
    const int64_t *dims = m->q.shape.dims;
    head h;
    lay_out(m, j->products, scratch, &h);
    int64_t index = begin / j->slices, own_end = BD_MIN(bd_ceil_div(end, j->slices), dims[0] * dims[1]);
    head_index at = {index / dims[1], index % dims[1], dims[1]};
    for (; index < own_end; index++) {
        set_up_head(j, m, &at, &h);
        if (++at.head == at.heads)
            at = (head_index){at.example + 1, 0, at.heads};
        if (j->looks_ahead && index + 1 < own_end)
            look_ahead(m, &at, h.ahead);
        else if (j->looks_ahead && end > j->most_heads * j->slices && nd_count(&m[1].out) > 0)
            look_ahead(m + 1, &(head_index){.heads = m[1].q.shape.dims[1]}, h.ahead);
        else
            memset(h.ahead, 0, sizeof h.ahead);
        attend_slices(j, &h, dims[2], BD_MAX(begin - index * j->slices, 0),
                      BD_MIN(end - index * j->slices, j->slices));
    }
}

static bd_status attend_heads(const void *context, int64_t begin, int64_t end, void *scratch,
                              BD_UNUSED bd_error *err)
{
    const job *j = context;
    int64_t each = j->most_heads * j->slices;
    for (int64_t i = begin / each; i * each < end; i++)
        if (nd_count(&j->members[i].out) > 0)
            attend_member(j, &j->members[i], BD_MAX(begin - i * each, 0), end - i * each, scratch);
    return BD_OK;
}

bd_status nd_attention_fused(const nd_attention_member *members, size_t count,
                             const nd_attention_options *options, nd_context *ctx)
{
    job j = {nd_panel_current(), nd_score_current(), members, options};
    int64_t most_floats = 0, most_queries = 0, results = 0;
    double work = 0;
    for (const nd_attention_member *m = members; m < members + count; m++) {
        BD_TRY(nd_attention_check_fused(m, ctx->err));
        if (nd_count(&m->out) == 0)
            continue;
        head h;
        int64_t floats = lay_out(m, j.products, NULL, &h);
        int64_t heads = nd_shape_span(&m->q.shape, 0, 2);
        most_floats = BD_MAX(most_floats, floats);
        most_queries = BD_MAX(most_queries, m->q.shape.dims[2]);
        results += nd_count(&m->out);
        j.most_heads = BD_MAX(j.most_heads, heads);
        work += (double)(heads * m->q.shape.dims[2]) * (double)h.score_stride *
                ((double)(h.depth + h.value_depth) / 16 + SOFTMAX_CYCLES);
    }
    if (ctx->stream)
        return nd_attention_submit(members, count, options, ctx);
    j.looks_ahead = results > CACHED_FLOATS;
    int64_t items = (int64_t)count * j.most_heads;
    if (items == 0)
        return BD_OK;
    int width = nd_parallel_width((int64_t)fmin(work, 0x1p60));
    j.slices = BD_MIN(bd_ceil_div(2 * (int64_t)width - 1, items), bd_ceil_div(most_queries, SLICE_QUERIES));
    items *= j.slices;
    return nd_parallel_with_scratch(items, (int64_t)fmin(work / (double)items, INT32_MAX),
                                    (size_t)most_floats * sizeof(float), attend_heads, &j, ctx->err);
}
