/* The attention operators that onnxruntime's optimiser leaves in a transformer. */
#include <math.h>

#include "core/nn/attention/attention.h"
#include "core/nn/attention/masks.h"
#include "core/ops/blas.h"
#include "core/ops/elementwise.h"
#include "model/ops/nn/bert_cache.h"
#include "model/ops/nn/shapes.h"

/* Attention's inputs. ProjectedAttention is given the product of the first three. */
enum {
    INPUT,
    WEIGHTS,
    BIAS,
    MASK,
    PAST,
    SCORE_BIAS
};

/* MultiHeadAttention's, which has SCORE_BIAS at the same place. */
enum {
    QUERY,
    KEY,
    VALUE,
    HEAD_BIAS,
    KEY_MASK,
    PAST_KEY = SCORE_BIAS + 1,
};

typedef struct bert_state {
    int64_t heads;
    const nd_array *widths; /* of the queries, keys and values; NULL for thirds */
    float scale, penalty;   /* a scale of 0 stands for the default */
    bool is_causal;
} bert_state;

/* An entry's `variant` is the input that holds its mask. */
static bd_status prepare_bert(bd_node *node, bd_error *err)
{
    size_t mask = (size_t)node->op->variant;
    bert_state *state = node->state;
    *state = (bert_state){bd_attr_int(node, "num_heads", 0), bd_attr_array(node, "qkv_hidden_sizes"),
                          bd_attr_float(node, "scale", 0), bd_attr_float(node, "mask_filter_value", -10000),
                          bd_attr_int(node, "unidirectional", 0)};
    if (bd_attr_int(node, "do_rotary", 0))
        return bd_fail(err, BD_UNSUPPORTED, "attribute 'do_rotary' is supported only as 0");
    if (bd_attr_int(node, "past_present_share_buffer", 0))
        return bd_fail(err, BD_UNSUPPORTED, "attribute 'past_present_share_buffer' is supported only as 0");
    BD_TRY(bd_expect_shape(state->widths, "qkv_hidden_sizes", ND_SHAPE(3), err));
    BD_TRY(bd_expect_dtype(node, mask, ND_TYPE(ND_I32), err));
    return bd_expect_alike(node, ~BD_INPUT(mask), err);
}

static bd_cache_layout cache_of(const bd_node *node)
{
    return node->op->variant == MASK ? (bd_cache_layout){PAST, true} : (bd_cache_layout){PAST_KEY};
}

/* A decoder gives the keys and values of its encoder as they were cached: in heads, and with their bias. */
static bool has_cached_keys(const nd_array operands[3])
{
    return operands[KEY].shape.rank == 4 && operands[VALUE].shape.rank == 4;
}

/* Splits three views of [batch, positions, width] into heads. */
static bd_status split_operands(const bd_node *node, const nd_array operands[3], nd_attention_member *member,
                                bd_error *err)
{
    static const char *const names[] = {"the query", "the key", "the value"};
    int64_t heads = ((const bert_state *)node->state)->heads;
    nd_array views[3] = {operands[0], operands[1], operands[2]};
    for (int i = 0; i < (has_cached_keys(operands) ? 1 : 3); i++) {
        BD_TRY(bd_expect_heads(&operands[i], names[i], heads, err));
        views[i] = nd_split_heads(&operands[i], heads);
    }
    *member = (nd_attention_member){views[0], views[1], views[2]};
    return nd_attention_check(member, err);
}

static bd_status infer_heads(const bd_node *node, const nd_array *in, const nd_array operands[3],
                             nd_array *out, bd_error *err)
{
    nd_attention_member member;
    BD_TRY(split_operands(node, operands, &member, err));
    BD_TRY(bd_cache_infer(node, cache_of(node), in, &member, out, err));
    nd_shape scores = nd_attention_scores_shape(&member);
    const int64_t *dims = scores.dims;
    size_t bytes;
    BD_TRY(nd_shape_bytes(&scores, ND_F32, &bytes, err));
    out[0].shape = *ND_SHAPE(dims[0], dims[2], 0);
    if (!bd_checked_mul(dims[1], member.v.shape.dims[3], &out[0].shape.dims[2]))
        return bd_fail(err, BD_TOO_LARGE, "the values are too wide");
    const nd_array *mask = bd_optional(node, in, (size_t)node->op->variant);
    const nd_shape *forms[] = {ND_SHAPE(dims[0]), ND_SHAPE(2 * dims[0]), ND_SHAPE(dims[0], dims[3]),
                               ND_SHAPE(dims[0], dims[2], dims[3])};
    bool is_known = !mask;
    for (size_t i = 0; !is_known && i < BD_COUNT(forms); i++)
        is_known = nd_shape_equal(&mask->shape, forms[i]);
    if (!is_known)
        return bd_fail(err, BD_INVALID, "the mask has shape %s, which does not suit scores of shape %s",
                       nd_shape_text(&mask->shape).text, nd_shape_text(&scores).text);
    return nd_check_broadcast(bd_optional(node, in, SCORE_BIAS), "attention_bias", &scores, err);
}

/* A list holds each example's end, and then perhaps its start. A matrix or more has a flag for each key. */
static bd_status make_key_mask(const nd_array *given, float penalty, const nd_attention_member *member,
                               nd_array *mask, nd_context *ctx)
{
    int64_t examples = member->q.shape.dims[0];
    if (given->shape.rank == 1) {
        nd_array starts = nd_borrow_range(given, 0, nd_count(given) - examples, examples, 1);
        nd_array ends = nd_borrow_range(given, 0, 0, examples, 1);
        return nd_mask_from_ranges(nd_count(given) > examples ? &starts : NULL, &ends,
                                   member->k.shape.dims[2], penalty, mask, ctx);
    }
    int64_t rows = given->shape.rank == 3 ? given->shape.dims[1] : 1;
    nd_array flags = nd_borrow_as(given, ND_SHAPE(examples, 1, rows, member->k.shape.dims[2]));
    ND_AUTO allowed = {0};
    BD_TRY(nd_empty(ND_BOOL, &flags.shape, ND_C, &allowed, ctx));
    BD_TRY(nd_scalar(ND_GREATER, &flags, 0, &allowed, ctx));
    return nd_mask_from_flags(&allowed, penalty, ND_F32, mask, ctx);
}

/* As in onnxruntime, a lone query sees every key. */
static nd_key_window window_of(const bd_node *node, const nd_array *in, int64_t queries)
{
    bool is_causal = ((const bert_state *)node->state)->is_causal && queries > 1;
    return nd_key_window_around(-1, is_causal ? 0 : -1, bd_cache_length(node, cache_of(node), in));
}

static bd_status run_heads(const bd_node *node, const nd_array *in, const nd_array operands[3], nd_array *out,
                           nd_context *ctx)
{
    const bert_state *state = node->state;
    const nd_array *given = bd_optional(node, in, (size_t)node->op->variant);
    nd_attention_member member;
    ND_AUTO mask = {0};
    ND_AUTO keys = {0};
    ND_AUTO values = {0};
    BD_TRY(split_operands(node, operands, &member, ctx->err));
    BD_TRY(bd_cache_join(node, cache_of(node), in, 0, &member, out, &keys, ctx));
    BD_TRY(bd_cache_join(node, cache_of(node), in, 1, &member, out, &values, ctx));
    if (nd_count(&out[0]) == 0)
        return BD_OK;
    if (given)
        BD_TRY(make_key_mask(given, state->penalty, &member, &mask, ctx));
    member.masks[0] = mask;
    if (bd_node_input(node, SCORE_BIAS))
        member.masks[given ? 1 : 0] = nd_borrow_as(&in[SCORE_BIAS], &in[SCORE_BIAS].shape);
    member.window = window_of(node, in, member.q.shape.dims[2]);
    member.out = nd_split_heads(&out[0], state->heads);
    float scale = state->scale != 0 ? state->scale : 1 / sqrtf((float)member.q.shape.dims[3]);
    return nd_attention(&member, 1, &(nd_attention_options){scale, ND_ZERO_MASKED_ROWS}, ctx);
}

/* Views the queries, keys and values, which lie side by side. */
static bd_status cut_projection(const bd_node *node, const nd_array *projection, nd_array operands[3],
                                bd_error *err)
{
    const nd_array *widths = ((const bert_state *)node->state)->widths;
    int64_t total = projection->shape.dims[2];
    for (int64_t i = 0, start = 0; i < 3; i++) {
        int64_t width = widths ? bd_int_at(widths, i) : total / 3;
        if (width < 0 || width > total - start || (i == 2 && width != total - start))
            return bd_fail(err, BD_INVALID, "%" PRId64 " columns do not divide into queries, keys and values",
                           total);
        operands[i] = *projection;
        operands[i].shape.dims[2] = width;
        if (projection->data)
            operands[i].data = (float *)projection->data + start;
        start += width;
    }
    return BD_OK;
}

static bd_status infer_packed(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    nd_array projection = {.shape = in[INPUT].shape};
    nd_array operands[3];
    BD_TRY(bd_expect_rank(&in[INPUT], "the input", 3, 3, err));
    if (bd_node_input(node, WEIGHTS)) {
        BD_TRY(bd_expect_rank(&in[WEIGHTS], "the weights", 2, 2, err));
        BD_TRY(nd_matmul_shape(&in[INPUT].shape, &in[WEIGHTS].shape, &projection.shape, err));
    }
    BD_TRY(bd_expect_shape(bd_optional(node, in, BIAS), "the bias", ND_SHAPE(projection.shape.dims[2]), err));
    BD_TRY(cut_projection(node, &projection, operands, err));
    return infer_heads(node, in, operands, out, err);
}

static bd_status run_packed(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    ND_AUTO projection = nd_borrow_as(&in[INPUT], &in[INPUT].shape);
    nd_array operands[3];
    if (bd_node_input(node, WEIGHTS)) {
        const int64_t *dims = in[INPUT].shape.dims;
        BD_TRY(
            nd_empty(ND_F32, ND_SHAPE(dims[0], dims[1], in[WEIGHTS].shape.dims[1]), ND_C, &projection, ctx));
        BD_TRY(nd_matmul(&in[INPUT], &in[WEIGHTS], &projection, ctx));
    }
    if (bd_node_input(node, BIAS))
        BD_TRY(nd_binary(ND_ADD, &projection, &in[BIAS], &projection, ctx));
    BD_TRY(cut_projection(node, &projection, operands, ctx->err));
    return run_heads(node, in, operands, out, ctx);
}

static bd_status infer_separate(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(infer_heads(node, in, in, out, err));
    int64_t total =
        in[QUERY].shape.dims[2] + (has_cached_keys(in) ? in[QUERY].shape.dims[2] + out[0].shape.dims[2]
                                                       : in[KEY].shape.dims[2] + in[VALUE].shape.dims[2]);
    return bd_expect_shape(bd_optional(node, in, HEAD_BIAS), "the bias", ND_SHAPE(total), err);
}

static bd_status add_biases(const nd_array *in, nd_array biased[3], nd_context *ctx)
{
    for (int64_t i = 0, start = 0; i < 3; start += in[i++].shape.dims[2]) {
        if (i != QUERY && has_cached_keys(in)) {
            biased[i] = nd_borrow_as(&in[i], &in[i].shape);
            continue;
        }
        nd_array bias = nd_borrow_range(&in[HEAD_BIAS], 0, start, in[i].shape.dims[2], 1);
        BD_TRY(nd_empty(ND_F32, &in[i].shape, ND_C, &biased[i], ctx));
        BD_TRY(nd_binary(ND_ADD, &in[i], &bias, &biased[i], ctx));
    }
    return BD_OK;
}

static bd_status run_separate(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    if (!bd_node_input(node, HEAD_BIAS))
        return run_heads(node, in, in, out, ctx);
    nd_array biased[3] = {0};
    bd_status status = add_biases(in, biased, ctx);
    if (status == BD_OK)
        status = run_heads(node, in, biased, out, ctx);
    for (int i = 0; i < 3; i++)
        nd_release(&biased[i]);
    return status;
}

/* As if the queries were as wide as the values. */
static double bert_flops(const bd_node *node, const nd_array *in, const nd_array *out)
{
    bool is_packed = node->op->variant == MASK;
    int64_t queries = out[0].shape.dims[1];
    nd_key_window window = window_of(node, in, queries);
    int64_t keys = is_packed ? queries : in[KEY].shape.dims[in[KEY].shape.rank - 2];
    double seen = nd_mean_keys_seen(&window, queries, keys + bd_cache_length(node, cache_of(node), in));
    double columns = is_packed && bd_node_input(node, WEIGHTS) ? (double)in[WEIGHTS].shape.dims[1] : 0;
    return 4 * (double)nd_count(&out[0]) * seen + 2 * (double)nd_count(&in[INPUT]) * columns;
}

#define BERT_ATTRIBUTES "mask_filter_value:f num_heads:i! scale:f unidirectional:i"
#define BERT_FIELDS                                                                                          \
    .dtypes = ND_TYPE(ND_F32), .flags = BD_OP_KEEPS_RANK, .state_size = sizeof(bert_state),                  \
    .device = BD_DEVICE_LANES, .prepare = prepare_bert, .flops = bert_flops
#define PACKED_FIELDS                                                                                        \
    BERT_FIELDS,                                                                                             \
        .attributes = BERT_ATTRIBUTES " do_rotary:i past_present_share_buffer:i qkv_hidden_sizes:I",         \
        .outputs = {1, 2}, .variant = MASK, .infer = infer_packed, .run = run_packed

static const bd_operator operators[] = {
    {.name = "Attention",
     PACKED_FIELDS,
     .domain = BD_MICROSOFT_DOMAIN,
     .inputs = {2, 6},
     .note = "no shared buffer for the past, and no rotary embedding"},
    {.name = "ProjectedAttention", PACKED_FIELDS, .domain = BD_INTERNAL_DOMAIN, .inputs = {1, 6}},
    {.name = "MultiHeadAttention",
     BERT_FIELDS,
     .domain = BD_MICROSOFT_DOMAIN,
     .inputs = {3, 8},
     .outputs = {1, 3},
     .attributes = BERT_ATTRIBUTES,
     .note = "no shared buffer for the past, no packed inputs and no qk output",
     .variant = KEY_MASK,
     .infer = infer_separate,
     .run = run_separate},
};
BD_OPERATOR_FAMILY(bd_bert_attention_family, operators);
