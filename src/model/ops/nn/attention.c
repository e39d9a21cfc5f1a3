/* ONNX's Attention and RotaryEmbedding. */
#include <math.h>

#include "core/nn/attention/attention.h"
#include "core/nn/attention/masks.h"
#include "core/ops/copy.h"
#include "core/ops/index.h"
#include "model/ops/nn/shapes.h"

enum {
    Q,
    K,
    V,
    MASK,
    PAST_KEY,
    PAST_VALUE,
    KEY_COUNTS
};
enum {
    RESULT,
    PRESENT_KEY,
    PRESENT_VALUE,
    SCORES
};

typedef struct attention_state {
    int64_t heads[V + 1]; /* of inputs of rank 3 */
    int64_t left, right;
    nd_attention_options options; /* a scale of NaN stands for the default */
    nd_scores_stage stage;
} attention_state;

static bd_status prepare_attention(bd_node *node, bd_error *err)
{
    int64_t key_heads = bd_attr_int(node, "kv_num_heads", 0);
    int64_t mode = bd_attr_int(node, "qk_matmul_output_mode", 0);
    if (mode < 0 || mode > ND_SCORES_SOFTMAX)
        return bd_fail(err, BD_INVALID, "attribute 'qk_matmul_output_mode' is %" PRId64 "; expected 0 to 3",
                       mode);
    *(attention_state *)node->state = (attention_state){
        {bd_attr_int(node, "q_num_heads", 0), key_heads, key_heads},
        bd_attr_int(node, "left_window_size", -1),
        bd_attr_int(node, "is_causal", 0) ? 0 : bd_attr_int(node, "right_window_size", -1),
        {bd_attr_float(node, "scale", NAN), ND_ZERO_MASKED_ROWS, bd_attr_float(node, "softcap", 0)},
        (nd_scores_stage)mode,
    };
    bool has_past = bd_node_input(node, PAST_KEY);
    if (has_past != (bd_node_input(node, PAST_VALUE) != NULL) ||
        (has_past && bd_node_input(node, KEY_COUNTS)))
        return bd_fail(err, BD_INVALID,
                       "past_key and past_value come together, and without nonpad_kv_seqlen");
    BD_TRY(bd_expect_dtype(node, MASK, ND_TYPE(ND_BOOL) | ND_TYPE(node->inputs[Q]->dtype), err));
    BD_TRY(bd_expect_dtype(node, KEY_COUNTS, ND_TYPE(ND_I64), err));
    return bd_expect_alike(node, ~(BD_INPUT(MASK) | BD_INPUT(KEY_COUNTS)), err);
}

/* Views a tensor of rank 4, or of rank 3 with its heads side by side, as [batch, heads, positions, depth]. */
static bd_status view_heads(const nd_array *a, const char *what, int64_t heads, nd_array *view, bd_error *err)
{
    BD_TRY(bd_expect_rank(a, what, 3, 4, err));
    *view = nd_borrow_as(a, &a->shape);
    if (a->shape.rank == 4)
        return BD_OK;
    BD_TRY(bd_expect_heads(a, what, heads, err));
    *view = nd_split_heads(view, heads);
    return BD_OK;
}

static bd_status view_operands(const bd_node *node, const nd_array *in, nd_attention_member *member,
                               bd_error *err)
{
    const attention_state *state = node->state;
    *member = (nd_attention_member){0};
    BD_TRY(view_heads(&in[Q], "Q", state->heads[Q], &member->q, err));
    BD_TRY(view_heads(&in[K], "K", state->heads[K], &member->k, err));
    BD_TRY(view_heads(&in[V], "V", state->heads[V], &member->v, err));
    return nd_attention_check(member, err);
}

/* The shape of the keys or values once the past ones are put before them. */
static bd_status infer_present(const nd_array *past, const char *what, nd_shape *shape, bd_error *err)
{
    if (!past)
        return BD_OK;
    int64_t count = past->shape.rank == 4 ? past->shape.dims[2] : 0;
    BD_TRY(bd_expect_shape(past, what, ND_SHAPE(shape->dims[0], shape->dims[1], count, shape->dims[3]), err));
    shape->dims[2] += count;
    return BD_OK;
}

/* A mask may stop short of the last keys, which are then hidden. */
static int64_t unmasked_keys(const bd_node *node, const nd_array *in, int64_t keys)
{
    const nd_array *mask = bd_optional(node, in, MASK);
    return mask && mask->shape.rank > 0 ? BD_MIN(keys, mask->shape.dims[mask->shape.rank - 1]) : keys;
}

static bd_status infer_attention(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    nd_attention_member member;
    BD_TRY(view_operands(node, in, &member, err));
    BD_TRY(infer_present(bd_optional(node, in, PAST_KEY), "past_key", &member.k.shape, err));
    BD_TRY(infer_present(bd_optional(node, in, PAST_VALUE), "past_value", &member.v.shape, err));
    BD_TRY(nd_attention_check(&member, err));
    const int64_t *q = member.q.shape.dims;
    int64_t depth = member.v.shape.dims[3];
    nd_shape shapes[] = {*ND_SHAPE(q[0], q[1], q[2], depth), member.k.shape, member.v.shape,
                         nd_attention_scores_shape(&member)};
    size_t bytes;
    BD_TRY(nd_shape_bytes(&shapes[RESULT], in[Q].dtype, &bytes, err));
    BD_TRY(nd_shape_bytes(&shapes[SCORES], in[Q].dtype, &bytes, err));
    if (in[Q].shape.rank == 3)
        shapes[RESULT] = *ND_SHAPE(q[0], q[2], q[1] * depth);
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i])
            out[i].shape = shapes[i];

    shapes[SCORES].dims[3] = unmasked_keys(node, in, shapes[SCORES].dims[3]);
    BD_TRY(nd_check_broadcast(bd_optional(node, in, MASK), "attn_mask", &shapes[SCORES], err));
    return bd_expect_shape(bd_optional(node, in, KEY_COUNTS), "nonpad_kv_seqlen", ND_SHAPE(q[0]), err);
}

/* Makes *current the past followed by itself: in `present` if that is wanted, and else in *scratch. */
static bd_status extend(const nd_array *past, const nd_array *present, nd_array *current, nd_array *scratch,
                        nd_context *ctx)
{
    if (!past && !present)
        return BD_OK;
    int64_t before = past ? past->shape.dims[2] : 0;
    if (!present) {
        nd_shape shape = current->shape;
        shape.dims[2] += before;
        BD_TRY(nd_empty(current->dtype, &shape, ND_C, scratch, ctx));
        present = scratch;
    }
    nd_array earlier = nd_borrow_range(present, 2, 0, before, 1);
    nd_array later = nd_borrow_range(present, 2, before, current->shape.dims[2], 1);
    if (past)
        BD_TRY(nd_copy(past, &earlier, ctx));
    BD_TRY(nd_copy(current, &later, ctx));
    *current = nd_borrow_as(present, &present->shape);
    return BD_OK;
}

static int64_t past_keys(const bd_node *node, const nd_array *in)
{
    return bd_node_input(node, PAST_KEY) ? in[PAST_KEY].shape.dims[2] : 0;
}

/* With key counts, the last query's own key is its example's last. The kernel moves the window there. */
static nd_key_window window_of(const bd_node *node, const nd_array *in)
{
    const attention_state *state = node->state;
    int64_t offset =
        bd_node_input(node, KEY_COUNTS) ? -in[Q].shape.dims[in[Q].shape.rank - 2] : past_keys(node, in);
    return nd_key_window_around(state->left, state->right, offset);
}

static bd_status run_attention(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    ND_AUTO keys = {0};
    ND_AUTO values = {0};
    ND_AUTO mask = {0};
    nd_attention_member member;
    BD_TRY(view_operands(node, in, &member, ctx->err));
    BD_TRY(view_heads(&out[RESULT], "Y", member.q.shape.dims[1], &member.out, ctx->err));
    BD_TRY(extend(bd_optional(node, in, PAST_KEY), bd_optional_output(node, out, PRESENT_KEY), &member.k,
                  &keys, ctx));
    BD_TRY(extend(bd_optional(node, in, PAST_VALUE), bd_optional_output(node, out, PRESENT_VALUE), &member.v,
                  &values, ctx));
    const attention_state *state = node->state;
    nd_attention_options options = state->options;
    if (isnan(options.scale))
        options.scale = 1 / sqrtf((float)member.q.shape.dims[3]);
    const nd_array *scores = bd_optional_output(node, out, SCORES);
    if (scores && state->stage < ND_SCORES_MASKED)
        BD_TRY(nd_attention_scores(&member, &options, state->stage, scores, ctx));

    nd_attention_keep_keys(&member, unmasked_keys(node, in, member.k.shape.dims[2]));
    if (bd_node_input(node, MASK))
        BD_TRY(nd_mask_from(&in[MASK], member.q.dtype, &mask, ctx));
    member.masks[0] = mask;
    member.window = window_of(node, in);
    if (bd_node_input(node, KEY_COUNTS))
        member.key_counts = nd_borrow_as(&in[KEY_COUNTS], ND_SHAPE(member.q.shape.dims[0]));
    if (scores && state->stage >= ND_SCORES_MASKED)
        BD_TRY(nd_attention_scores(&member, &options, state->stage, scores, ctx));
    return nd_attention(&member, 1, &options, ctx);
}

/* Key counts are not known from shapes, so with them it is the most that they can lead to. */
static double attention_flops(const bd_node *node, const nd_array *in, const nd_array *out)
{
    int64_t all_keys = past_keys(node, in) + in[K].shape.dims[in[K].shape.rank - 2];
    int64_t keys = unmasked_keys(node, in, all_keys);
    nd_key_window window = window_of(node, in);
    double seen = bd_node_input(node, KEY_COUNTS)
                      ? (double)nd_most_keys_seen(&window, 1, keys)
                      : nd_mean_keys_seen(&window, in[Q].shape.dims[in[Q].shape.rank - 2], keys);
    double shown = bd_node_output(node, SCORES) ? (double)all_keys : 0;
    return 2 * ((seen + shown) * (double)nd_count(&in[Q]) + seen * (double)nd_count(&out[RESULT]));
}

/* Keys and values that are joined to their past, a mask of flags as numbers, and the general form's scores.
 */
static double attention_scratch(const bd_node *node, const nd_array *in, const nd_array *out)
{
    nd_attention_member member;
    bd_error ignored;
    if (view_operands(node, in, &member, &ignored) != BD_OK)
        return 0;
    const nd_array *mask = bd_optional(node, in, MASK);
    double bytes = nd_mask_scratch(mask, in[Q].dtype);
    for (size_t i = 0; i < 2 && bd_node_input(node, PAST_KEY); i++)
        if (!bd_node_output(node, PRESENT_KEY + i))
            bytes += (double)nd_array_bytes(&in[PAST_KEY + i]) + (double)nd_array_bytes(&in[K + i]);
    member.k.shape.dims[2] = unmasked_keys(node, in, member.k.shape.dims[2] + past_keys(node, in));
    member.window = window_of(node, in);
    bool is_general = in[Q].dtype != ND_F32 && nd_count(&out[RESULT]) > 0;
    return bytes + (is_general ? nd_attention_general_scratch(&member, mask) : 0);
}

enum {
    ROTATED,
    COSINES,
    SINES,
    POSITIONS
};

typedef struct rotary_state {
    int64_t heads, width;
    bool is_interleaved;
} rotary_state;

static bd_status prepare_rotary(bd_node *node, bd_error *err)
{
    *(rotary_state *)node->state =
        (rotary_state){bd_attr_int(node, "num_heads", 0), bd_attr_int(node, "rotary_embedding_dim", 0),
                       bd_attr_int(node, "interleaved", 0)};
    BD_TRY(bd_expect_dtype(node, POSITIONS, ND_TYPE(ND_I64), err));
    return bd_expect_alike(node, BD_INPUT(POSITIONS) - 1, err);
}

static bd_status infer_rotary(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    const rotary_state *state = node->state;
    nd_array x;
    BD_TRY(view_heads(&in[ROTATED], "X", state->heads, &x, err));
    int64_t width = state->width ? state->width : x.shape.dims[3];
    if (width < 0 || width > x.shape.dims[3] || width % 2)
        return bd_fail(err, BD_INVALID, "cannot rotate %" PRId64 " of a head's %" PRId64 " values", width,
                       x.shape.dims[3]);
    const nd_array *positions = bd_optional(node, in, POSITIONS);
    nd_shape angles = *ND_SHAPE(x.shape.dims[0], x.shape.dims[2], width / 2);
    const nd_array *batched = positions ? positions : &in[COSINES];
    if (batched->shape.rank > 0 && batched->shape.dims[0] == 1)
        angles.dims[0] = 1;
    if (positions) {
        BD_TRY(bd_expect_shape(positions, "position_ids", ND_SHAPE(angles.dims[0], angles.dims[1]), err));
        BD_TRY(bd_expect_rank(&in[COSINES], "cos_cache", 2, 2, err));
        angles = *ND_SHAPE(in[COSINES].shape.dims[0], width / 2);
    }
    BD_TRY(bd_expect_shape(&in[COSINES], "cos_cache", &angles, err));
    BD_TRY(bd_expect_shape(&in[SINES], "sin_cache", &angles, err));
    return bd_infer_same(node, in, out, err);
}

static double rotary_flops(const bd_node *node BD_UNUSED, const nd_array *in BD_UNUSED, const nd_array *out)
{
    return 3 * (double)nd_count(&out[0]);
}

/* The cosines or sines as [batch, 1, positions, pairs]. The caller releases them, on failure too. */
static bd_status look_up_angles(const nd_array *cache, const nd_array *positions, nd_array *angles,
                                nd_context *ctx)
{
    const int64_t *dims = (positions ? positions : cache)->shape.dims;
    nd_shape shape = *ND_SHAPE(dims[0], 1, dims[1], cache->shape.dims[cache->shape.rank - 1]);
    *angles = nd_borrow_as(cache, &shape);
    if (!positions)
        return BD_OK;
    nd_array indices = nd_borrow_as(positions, ND_SHAPE(dims[0], 1, dims[1]));
    BD_TRY(nd_empty(cache->dtype, &shape, ND_C, angles, ctx));
    return nd_take(cache, 0, &indices, angles, ctx);
}

static bd_status run_rotary(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const rotary_state *state = node->state;
    ND_AUTO cosines = {0};
    ND_AUTO sines = {0};
    nd_array x;
    nd_array result;
    BD_TRY(view_heads(&in[ROTATED], "X", state->heads, &x, ctx->err));
    BD_TRY(view_heads(&out[0], "Y", state->heads, &result, ctx->err));
    BD_TRY(look_up_angles(&in[COSINES], bd_optional(node, in, POSITIONS), &cosines, ctx));
    BD_TRY(look_up_angles(&in[SINES], bd_optional(node, in, POSITIONS), &sines, ctx));
    return nd_rotate_pairs(&x, &cosines, &sines, state->is_interleaved, &result, ctx);
}

static const bd_operator operators[] = {
    {.name = "Attention",
     .since_opset = 23,
     .inputs = {3, 7},
     .outputs = {1, 4},
     .dtypes = ND_FLOATS,
     .attributes = "is_causal:i kv_num_heads:i left_window_size:i q_num_heads:i qk_matmul_output_mode:i "
                   "right_window_size:i scale:f softcap:f softmax_precision:i",
     .note = "the softmax has the inputs' precision",
     .flags = BD_OP_KEEPS_RANK,
     .state_size = sizeof(attention_state),
     .prepare = prepare_attention,
     .infer = infer_attention,
     .flops = attention_flops,
     .scratch = attention_scratch,
     .device = BD_DEVICE_LANES,
     .run = run_attention},
    {.name = "RotaryEmbedding",
     .since_opset = 23,
     .inputs = {3, 4},
     .dtypes = ND_FLOATS,
     .attributes = "interleaved:i num_heads:i rotary_embedding_dim:i",
     .flags = BD_OP_KEEPS_RANK,
     .state_size = sizeof(rotary_state),
     .prepare = prepare_rotary,
     .infer = infer_rotary,
     .flops = rotary_flops,
     .device = BD_DEVICE_INDEXES,
     .run = run_rotary},
};
BD_OPERATOR_FAMILY(bd_attention_family, operators);
