/* What onnxruntime's tools write into decoders, and encoders made from them: GroupQueryAttention with its
 * cache of keys and values, and their own RotaryEmbedding. */
#include <math.h>

#include "core/nn/attention/attention.h"
#include "core/ops/copy.h"
#include "core/ops/index.h"
#include "model/ops/nn/shapes.h"

enum {
    QUERY,
    KEY,
    VALUE,
    PAST_KEY,
    PAST_VALUE,
    LAST_KEYS, /* seqlens_k: each example's number of keys, less one */
    TOTAL_LENGTH,
    COSINES,
    SINES,
    POSITIONS,
    SCORE_BIAS,
    INPUT_COUNT = 17,
};

/* The angles of [examples, tokens] positions, and how they turn a head. */
typedef struct rotation {
    const nd_array *cosines, *sines;
    bool is_interleaved;
} rotation;

static bd_status check_rotation(const rotation *r, int64_t depth, bd_error *err)
{
    BD_TRY(bd_expect_rank(r->cosines, "cos_cache", 2, 2, err));
    if (r->cosines->shape.dims[1] > depth / 2)
        return bd_fail(err, BD_INVALID, "cos_cache has shape %s, too wide for heads of %" PRId64 " values",
                       nd_shape_text(&r->cosines->shape).text, depth);
    return bd_expect_shape(r->sines, "sin_cache", &r->cosines->shape, err);
}

/* `positions` is ND_I64 [examples, 1, tokens], and `pairs` of each head turn. */
static bd_status rotate(const rotation *r, const nd_array *positions, int64_t pairs, const nd_array *x,
                        const nd_array *out, nd_context *ctx)
{
    for (int64_t i = 0, count = nd_count(positions); i < count; i++)
        if (bd_int_at(positions, i) < 0)
            return bd_fail(ctx->err, BD_INVALID, "position %" PRId64 " is negative", bd_int_at(positions, i));
    const int64_t *dims = positions->shape.dims;
    ND_AUTO cosines = {0};
    ND_AUTO sines = {0};
    BD_TRY(nd_empty(x->dtype, ND_SHAPE(dims[0], 1, dims[2], r->cosines->shape.dims[1]), ND_C, &cosines, ctx));
    BD_TRY(nd_empty(x->dtype, &cosines.shape, ND_C, &sines, ctx));
    BD_TRY(nd_take(r->cosines, 0, positions, &cosines, ctx));
    BD_TRY(nd_take(r->sines, 0, positions, &sines, ctx));
    nd_array used[] = {nd_borrow_range(&cosines, 3, 0, pairs, 1), nd_borrow_range(&sines, 3, 0, pairs, 1)};
    return nd_rotate_pairs(x, &used[0], &used[1], r->is_interleaved, out, ctx);
}

/* One example's positions, from `first` on. The caller releases them, on failure too. */
static bd_status count_positions(int64_t first, int64_t tokens, nd_array *out, nd_context *ctx)
{
    BD_TRY(nd_empty(ND_I64, ND_SHAPE(1, 1, tokens), ND_C, out, ctx));
    for (int64_t i = 0; i < tokens; i++)
        ((int64_t *)out->data)[i] = BD_MIN(first, INT64_MAX - tokens) + i;
    return BD_OK;
}

typedef struct group_state {
    int64_t heads, key_heads;
    int64_t window; /* the keys that a query sees, its own among them; 0 or less for all */
    float scale, softcap;
    bool rotates, is_interleaved, is_causal;
} group_state;

static bd_status refuse_unsupported(const bd_node *node, bd_error *err)
{
    static const char *const switches[] = {"qk_output", "sliding_window_cache", "smooth_softmax"};
    static const char *const inputs[] = {"head_sink",     "k_scale",       "v_scale",
                                         "q_norm_weight", "k_norm_weight", "query_seqlens"};
    for (size_t i = 0; i < BD_COUNT(switches); i++)
        if (bd_attr_int(node, switches[i], 0) > 0)
            return bd_fail(err, BD_UNSUPPORTED, "attribute '%s' is supported only as 0", switches[i]);
    for (size_t i = 0; i < BD_COUNT(inputs); i++)
        if (bd_node_input(node, SCORE_BIAS + 1 + i))
            return bd_fail(err, BD_UNSUPPORTED, "input '%s' is not supported", inputs[i]);
    BD_TRY(bd_attr_choice(node, "k_quant_type", (const char *[]){"NONE", NULL}, &(int){0}, err));
    return bd_attr_choice(node, "v_quant_type", (const char *[]){"NONE", NULL}, &(int){0}, err);
}

static bd_status prepare_group(bd_node *node, bd_error *err)
{
    group_state *state = node->state;
    *state = (group_state){bd_attr_int(node, "num_heads", 0),          bd_attr_int(node, "kv_num_heads", 0),
                           bd_attr_int(node, "local_window_size", -1), bd_attr_float(node, "scale", 0),
                           bd_attr_float(node, "softcap", 0),          bd_attr_int(node, "do_rotary", 0),
                           bd_attr_int(node, "rotary_interleaved", 0), bd_attr_int(node, "causal", 1)};
    BD_TRY(refuse_unsupported(node, err));
    if (state->key_heads < 1 || state->heads < 1 || state->heads > INT32_MAX ||
        state->heads % state->key_heads)
        return bd_fail(err, BD_INVALID, "num_heads must be a positive multiple of kv_num_heads");
    if (state->window == 0 || (state->window > 0 && !state->is_causal))
        return bd_fail(err, BD_INVALID, "local_window_size must be -1, or positive in causal attention");
    if (!bd_node_input(node, LAST_KEYS) || !bd_node_input(node, TOTAL_LENGTH) ||
        !node->inputs[KEY] != !node->inputs[VALUE] || !node->inputs[PAST_KEY] != !node->inputs[PAST_VALUE] ||
        (state->rotates && (!bd_node_input(node, COSINES) || !bd_node_input(node, SINES))))
        return bd_fail(err, BD_INVALID, "a length, an angle or one of a key and its value is left out");
    for (size_t i = 1; i < node->output_count; i++)
        if (node->outputs[i])
            node->outputs[i]->rank = 4;
    BD_TRY(bd_expect_dtype(node, LAST_KEYS, ND_TYPE(ND_I32), err));
    BD_TRY(bd_expect_dtype(node, TOTAL_LENGTH, ND_TYPE(ND_I32), err));
    BD_TRY(bd_expect_dtype(node, POSITIONS, ND_TYPE(ND_I64), err));
    return bd_expect_alike(node, ~(BD_INPUT(LAST_KEYS) | BD_INPUT(TOTAL_LENGTH) | BD_INPUT(POSITIONS)), err);
}

/* Views the new queries, keys and values as [examples, heads, tokens, depth]. They may lie side by side. */
static bd_status split_operands(const bd_node *node, const nd_array *in, nd_array operands[3], bd_error *err)
{
    const group_state *state = node->state;
    bool is_packed = !node->inputs[KEY];
    int64_t heads = state->heads + (is_packed ? 2 * state->key_heads : 0);
    BD_TRY(bd_expect_heads(&in[QUERY], "the query", heads, err));
    nd_array all = nd_split_heads(&in[QUERY], heads);
    const int64_t *dims = all.shape.dims;
    operands[QUERY] = all;
    operands[QUERY].shape.dims[1] = state->heads;
    for (int i = KEY; i <= VALUE; i++) {
        if (!is_packed)
            BD_TRY(bd_expect_shape(&in[i], i == KEY ? "the key" : "the value",
                                   ND_SHAPE(dims[0], dims[2], state->key_heads * dims[3]), err));
        operands[i] = is_packed ? all : nd_split_heads(&in[i], state->key_heads);
        operands[i].shape.dims[1] = state->key_heads;
        if (is_packed && all.data)
            operands[i].data = (float *)all.data + (state->heads + (i - KEY) * state->key_heads) * dims[3];
    }
    return BD_OK;
}

static int64_t past_length(const bd_node *node, const nd_array *in)
{
    return node->inputs[PAST_KEY] ? in[PAST_KEY].shape.dims[2] : 0;
}

static rotation rotation_of(const bd_node *node, const nd_array *in)
{
    return (rotation){&in[COSINES], &in[SINES], ((const group_state *)node->state)->is_interleaved};
}

static bd_status check_extras(const bd_node *node, const nd_array *in, const nd_shape *queries, int64_t total,
                              bd_error *err)
{
    const int64_t *dims = queries->dims;
    if (((const group_state *)node->state)->rotates) {
        rotation r = rotation_of(node, in);
        BD_TRY(check_rotation(&r, dims[3], err));
        BD_TRY(bd_expect_shape(bd_optional(node, in, POSITIONS), "position_ids", ND_SHAPE(dims[0], dims[2]),
                               err));
    }
    if (!bd_node_input(node, SCORE_BIAS))
        return BD_OK;
    BD_TRY(bd_expect_rank(&in[SCORE_BIAS], "attention_bias", 4, 4, err));
    return nd_check_broadcast(&in[SCORE_BIAS], "attention_bias", ND_SHAPE(dims[0], dims[1], dims[2], total),
                              err);
}

static bd_status infer_group(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    nd_array operands[3];
    int64_t total;
    BD_TRY(split_operands(node, in, operands, err));
    BD_TRY(bd_read_int(&in[TOTAL_LENGTH], "total_sequence_length", &total, err));
    const int64_t *dims = operands[QUERY].shape.dims;
    nd_shape cache = operands[KEY].shape;
    if (node->inputs[PAST_KEY]) {
        BD_TRY(bd_expect_rank(&in[PAST_KEY], "past_key", 4, 4, err));
        cache.dims[2] = past_length(node, in);
        BD_TRY(bd_expect_shape(&in[PAST_KEY], "past_key", &cache, err));
        BD_TRY(bd_expect_shape(&in[PAST_VALUE], "past_value", &cache, err));
    }
    if (total < dims[2])
        return bd_fail(err, BD_INVALID,
                       "total_sequence_length is %" PRId64 ", but there are %" PRId64 " new tokens", total,
                       dims[2]);
    if (nd_count(&in[LAST_KEYS]) != dims[0])
        return bd_expect_shape(&in[LAST_KEYS], "seqlens_k", ND_SHAPE(dims[0]), err);
    cache.dims[2] = BD_MAX(total, past_length(node, in));
    out[0].shape = *ND_SHAPE(dims[0], dims[2], dims[1] * dims[3]);
    for (size_t i = 1; i < node->output_count; i++)
        if (node->outputs[i])
            out[i].shape = cache;
    return check_extras(node, in, &operands[QUERY].shape, total, err);
}

/* What one example has: so many keys from the past, and so many in all. */
typedef struct example {
    int64_t index, past, keys;
} example;

static nd_array part_of(const nd_array *a, const example *e)
{
    nd_array part = nd_borrow_range(a, 0, a->shape.dims[0] > 1 ? e->index : 0, 1, 1);
    part.buffer = NULL;
    return part;
}

/* A first prompt has no past, and may be padded on the right. */
static bd_status measure_example(const bd_node *node, const nd_array *in, example *e, bd_error *err)
{
    int64_t tokens = in[QUERY].shape.dims[1], total = bd_int_at(&in[TOTAL_LENGTH], 0);
    e->keys = bd_int_at(&in[LAST_KEYS], e->index) + 1;
    e->past = tokens == total ? 0 : e->keys - tokens;
    if (e->keys >= 1 && e->keys <= total && e->past >= 0 && e->past <= past_length(node, in))
        return BD_OK;
    return bd_fail(err, BD_INVALID,
                   "seqlens_k holds %" PRId64 ", which does not suit %" PRId64 " new tokens, %" PRId64
                   " past ones and a total of %" PRId64,
                   e->keys - 1, tokens, past_length(node, in), total);
}

/* Turns the example's queries into *queries, which the caller releases, and its new keys where they lie. */
static bd_status rotate_example(const bd_node *node, const nd_array *in, const example *e,
                                const nd_array *given, nd_array *queries, const nd_array *keys,
                                nd_context *ctx)
{
    int64_t tokens = given->shape.dims[2];
    ND_AUTO positions = {0};
    /* As in onnxruntime, a first prompt counts on from the very first of the given positions. */
    bool are_given = bd_node_input(node, POSITIONS);
    if (are_given && tokens != bd_int_at(&in[TOTAL_LENGTH], 0))
        positions =
            nd_borrow((int64_t *)in[POSITIONS].data + e->index * tokens, ND_I64, ND_SHAPE(1, 1, tokens));
    else
        BD_TRY(count_positions(are_given ? bd_int_at(&in[POSITIONS], 0) : e->past, tokens, &positions, ctx));
    rotation r = rotation_of(node, in);
    BD_TRY(nd_empty(ND_F32, &given->shape, ND_C, queries, ctx));
    BD_TRY(rotate(&r, &positions, r.cosines->shape.dims[1], given, queries, ctx));
    return rotate(&r, &positions, r.cosines->shape.dims[1], keys, keys, ctx);
}

static bd_status fill_cache(const nd_array *past, const nd_array *new, const example *e,
                            const nd_array *cache, nd_context *ctx)
{
    int64_t end = e->past + new->shape.dims[2];
    nd_array own = part_of(new, e), fresh = nd_borrow_range(cache, 2, e->past, new->shape.dims[2], 1);
    BD_TRY(nd_copy(&own, &fresh, ctx));
    if (e->past > 0) {
        nd_array all = part_of(past, e), from = nd_borrow_range(&all, 2, 0, e->past, 1);
        nd_array to = nd_borrow_range(cache, 2, 0, e->past, 1);
        BD_TRY(nd_copy(&from, &to, ctx));
    }
    if (end == cache->shape.dims[2])
        return BD_OK;
    nd_array rest = nd_borrow_range(cache, 2, end, cache->shape.dims[2] - end, 1);
    return nd_fill(&rest, 0, ctx);
}

static bd_status run_example(const bd_node *node, const nd_array *in, const nd_array operands[3],
                             const example *e, nd_array *out, nd_context *ctx)
{
    const group_state *state = node->state;
    const int64_t *dims = operands[KEY].shape.dims;
    ND_AUTO keys = {0};
    ND_AUTO values = {0};
    ND_AUTO turned = {0};
    for (size_t i = KEY; i <= VALUE; i++) {
        nd_array *cache = i == KEY ? &keys : &values;
        if (bd_node_output(node, i))
            *cache = part_of(&out[i], e);
        else
            BD_TRY(nd_empty(ND_F32, ND_SHAPE(1, dims[1], e->past + dims[2], dims[3]), ND_C, cache, ctx));
        BD_TRY(fill_cache(&in[PAST_KEY + i - KEY], &operands[i], e, cache, ctx));
    }
    nd_array results = nd_split_heads(&out[0], state->heads);
    nd_attention_member member = {part_of(&operands[QUERY], e), nd_borrow_range(&keys, 2, 0, e->keys, 1),
                                  nd_borrow_range(&values, 2, 0, e->keys, 1), part_of(&results, e)};
    if (state->rotates) {
        nd_array fresh = nd_borrow_range(&keys, 2, e->past, dims[2], 1);
        BD_TRY(rotate_example(node, in, e, &member.q, &turned, &fresh, ctx));
        member.q = nd_borrow_as(&turned, &turned.shape);
    }
    if (bd_node_input(node, SCORE_BIAS)) {
        member.masks[0] = part_of(&in[SCORE_BIAS], e);
        member.masks[0].shape.dims[3] = BD_MIN(member.masks[0].shape.dims[3], e->keys);
    }
    member.window =
        nd_key_window_around(state->window > 0 ? state->window - 1 : -1, state->is_causal ? 0 : -1, e->past);
    float scale = state->scale != 0 ? state->scale : 1 / sqrtf((float)dims[3]);
    return nd_attention(&member, 1, &(nd_attention_options){scale, ND_ZERO_MASKED_ROWS, state->softcap}, ctx);
}

static bd_status run_group(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_array operands[3];
    BD_TRY(split_operands(node, in, operands, ctx->err));
    if (nd_count(&out[0]) == 0)
        return bd_fail(ctx->err, BD_INVALID, "there are no new tokens");
    for (example e = {0}; e.index < in[QUERY].shape.dims[0]; e.index++) {
        BD_TRY(nd_check_cancelled(ctx));
        BD_TRY(measure_example(node, in, &e, ctx->err));
        BD_TRY(run_example(node, in, operands, &e, out, ctx));
    }
    return BD_OK;
}

static double group_flops(const bd_node *node BD_UNUSED, const nd_array *in, const nd_array *out)
{
    return 4 * (double)nd_count(&out[0]) * (double)bd_int_at(&in[TOTAL_LENGTH], 0);
}

enum {
    ROTATED,
    ROTARY_POSITIONS,
    ROTARY_COSINES,
    ROTARY_SINES,
};

typedef struct rotary_state {
    int64_t heads, width; /* 0 leaves each to the angles' shape */
    bool is_interleaved;
} rotary_state;

static bd_status prepare_rotary(bd_node *node, bd_error *err)
{
    *(rotary_state *)node->state =
        (rotary_state){bd_attr_int(node, "num_heads", 0), bd_attr_int(node, "rotary_embedding_dim", 0),
                       bd_attr_int(node, "interleaved", 0)};
    if (bd_attr_int(node, "is_packed_batching", 0))
        return bd_fail(err, BD_UNSUPPORTED, "attribute 'is_packed_batching' is supported only as 0");
    BD_TRY(bd_expect_dtype(node, ROTARY_POSITIONS, ND_TYPE(ND_I64), err));
    return bd_expect_alike(node, ~BD_INPUT(ROTARY_POSITIONS), err);
}

/* Views x as [examples, heads, tokens, depth], and says how many pairs of a head turn. */
static bd_status view_rotated(const bd_node *node, const nd_array *in, const nd_array *x, nd_array *view,
                              int64_t *pairs, bd_error *err)
{
    const rotary_state *state = node->state;
    BD_TRY(bd_expect_rank(x, "the input", 3, 4, err));
    BD_TRY(bd_expect_rank(&in[ROTARY_COSINES], "cos_cache", 2, 2, err));
    int64_t columns = in[ROTARY_COSINES].shape.dims[1];
    *pairs = state->width ? state->width / 2 : columns;
    if (*pairs < 1 || *pairs > columns || state->width % 2)
        return bd_fail(err, BD_INVALID, "cos_cache has shape %s, which does not suit rotary_embedding_dim",
                       nd_shape_text(&in[ROTARY_COSINES].shape).text);
    *view = nd_borrow_as(x, &x->shape);
    if (x->shape.rank == 3) {
        int64_t heads = state->width && state->heads ? state->heads : x->shape.dims[2] / 2 / columns;
        BD_TRY(bd_expect_heads(x, "the input", heads, err));
        *view = nd_split_heads(x, heads);
    }
    return check_rotation(&(rotation){&in[ROTARY_COSINES], &in[ROTARY_SINES]}, view->shape.dims[3], err);
}

static bd_status infer_rotary(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    nd_array x;
    BD_TRY(view_rotated(node, in, &in[ROTATED], &x, &(int64_t){0}, err));
    const nd_array *positions = &in[ROTARY_POSITIONS];
    if (nd_count(positions) != 1)
        BD_TRY(bd_expect_shape(positions, "position_ids", ND_SHAPE(x.shape.dims[0], x.shape.dims[2]), err));
    return bd_infer_same(node, in, out, err);
}

/* A lone position is that of the first token. */
static bd_status run_rotary(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_array x, result;
    int64_t pairs = 0;
    BD_TRY(view_rotated(node, in, &in[ROTATED], &x, &pairs, ctx->err));
    BD_TRY(view_rotated(node, in, &out[0], &result, &pairs, ctx->err));
    const nd_array *given = &in[ROTARY_POSITIONS];
    ND_AUTO positions = {0};
    if (nd_count(given) == 1)
        BD_TRY(count_positions(bd_int_at(given, 0), x.shape.dims[2], &positions, ctx));
    else
        positions = nd_borrow_as(given, ND_SHAPE(x.shape.dims[0], 1, x.shape.dims[2]));
    rotation r = {&in[ROTARY_COSINES], &in[ROTARY_SINES],
                  ((const rotary_state *)node->state)->is_interleaved};
    return rotate(&r, &positions, pairs, &x, &result, ctx);
}

static double rotary_flops(const bd_node *node BD_UNUSED, const nd_array *in BD_UNUSED, const nd_array *out)
{
    return 3 * (double)nd_count(&out[0]);
}

static const bd_operator operators[] = {
    {.name = "GroupQueryAttention",
     .domain = BD_MICROSOFT_DOMAIN,
     .inputs = {1, INPUT_COUNT},
     .outputs = {1, 3},
     .dtypes = ND_TYPE(ND_F32),
     .attributes =
         "causal:i do_rotary:i k_quant_type:s kv_cache_bit_width:i kv_num_heads:i! local_window_size:i "
         "num_heads:i! qk_norm_epsilon:f qk_output:i rotary_interleaved:i scale:f sliding_window_cache:i "
         "smooth_softmax:i softcap:f v_quant_type:s",
     .note = "no inputs after attention_bias, no smooth softmax, and a cache that is neither quantised nor "
             "windowed",
     .flags = BD_OP_KEEPS_RANK,
     .shape_inputs = BD_INPUT(TOTAL_LENGTH),
     .state_size = sizeof(group_state),
     .prepare = prepare_group,
     .infer = infer_group,
     .flops = group_flops,
     .run = run_group},
    {.name = "RotaryEmbedding",
     .domain = BD_MICROSOFT_DOMAIN,
     .inputs = {4, 4},
     .dtypes = ND_TYPE(ND_F32),
     .attributes = "interleaved:i is_packed_batching:i num_heads:i rotary_embedding_dim:i scale:f",
     .note = "is_packed_batching is 0",
     .flags = BD_OP_KEEPS_RANK,
     .state_size = sizeof(rotary_state),
     .prepare = prepare_rotary,
     .infer = infer_rotary,
     .flops = rotary_flops,
     .run = run_rotary},
};
BD_OPERATOR_FAMILY(bd_group_attention_family, operators);
