/* Attention of a text to itself: see transformer.h. Only the importer makes these nodes, and PaddingMask has
 * checked the request, so their operands fit together. */
#include "core/nn/attention/attention.h"
#include "model/ops/nn/shapes.h"
#include "model/ops/nn/transformer.h"

enum {
    MEMBERS_AT_ONCE = 16
};

typedef struct attention_state {
    int64_t depth;
    nd_key_window window;
    nd_attention_options options;
    nd_relative_positions relative; /* all zeros for none */
} attention_state;

static const float *table_of(const bd_node *node, size_t index)
{
    return nd_floats_of(bd_node_constant(node, index));
}

static bd_status prepare_attention(bd_node *node, bd_error *err BD_UNUSED)
{
    const nd_array *sizes = bd_attr_array(node, "window");
    attention_state *state = node->state;
    *state = (attention_state){bd_attr_int(node, "depth", 0),
                               nd_key_window_around(bd_int_at(sizes, 0), bd_int_at(sizes, 1), 0),
                               {bd_attr_float(node, "scale", 1)}};
    const nd_array *rows = bd_node_constant(node, BD_SELF_RELATIVE_ROWS);
    if (rows)
        state->relative =
            (nd_relative_positions){table_of(node, BD_SELF_RELATIVE_KEYS),
                                    table_of(node, BD_SELF_RELATIVE_QUERIES), rows->data, nd_count(rows) / 2};
    return BD_OK;
}

static bool has_padding(const nd_array *mask)
{
    const float *terms = mask->data;
    bool found = false;
    for (int64_t i = 0, count = nd_count(mask); i < count; i++)
        found |= terms[i] != 0;
    return found;
}

/* [heads, queries, keys], as a view in which each diagonal is one element. */
static nd_array spread_bias(const nd_array *bias, int64_t queries, int64_t keys)
{
    int64_t distances = bias->shape.dims[1];
    nd_array own = nd_borrow_range(bias, 1, distances / 2, 1, 1);
    return (nd_array){.data = own.data,
                      .dtype = ND_F32,
                      .shape = *ND_SHAPE(bias->shape.dims[0], queries, keys),
                      .strides = {distances, -1, 1}};
}

static nd_array heads_of(const attention_state *state, const nd_array *a)
{
    return nd_split_heads(a, a->shape.dims[2] / state->depth);
}

static void describe(const bd_node *node, const bd_member_call *call, const nd_context *ctx,
                     nd_attention_member *member)
{
    const attention_state *state = node->state;
    const nd_array *in = call->in, *padding = &in[BD_SELF_PADDING];
    *member = (nd_attention_member){
        heads_of(state, &in[BD_SELF_Q]), heads_of(state, &in[BD_SELF_K]),
        heads_of(state, &in[BD_SELF_V]), heads_of(state, call->out),
        .window = state->window,         .relative = state->relative.rows ? &state->relative : NULL};
    int64_t keys = padding->shape.dims[1];
    nd_array *mask = member->masks;
    if (bd_node_input(node, BD_SELF_BIAS))
        *mask++ = spread_bias(&in[BD_SELF_BIAS], member->q.shape.dims[2], keys);
    if (ctx->stream || has_padding(padding))
        *mask = nd_borrow_as(padding, ND_SHAPE(padding->shape.dims[0], 1, 1, keys));
}

static bd_status run_attention_ragged(const bd_node *node, const bd_member_call *calls, size_t count,
                                      nd_context *ctx)
{
    const attention_state *state = node->state;
    for (size_t done = 0; done < count; done += MEMBERS_AT_ONCE) {
        nd_attention_member members[MEMBERS_AT_ONCE];
        size_t taken = BD_MIN(count - done, MEMBERS_AT_ONCE);
        for (size_t i = 0; i < taken; i++)
            describe(node, &calls[done + i], ctx, &members[i]);
        BD_TRY(nd_attention(members, taken, &state->options, ctx));
    }
    return BD_OK;
}

static bd_status run_attention(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    return run_attention_ragged(node, &(bd_member_call){in, out}, 1, ctx);
}

static double attention_flops(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED)
{
    const attention_state *state = node->state;
    int64_t queries = in[BD_SELF_Q].shape.dims[1], keys = in[BD_SELF_K].shape.dims[1];
    double flops = 4 * nd_mean_keys_seen(&state->window, queries, keys) * (double)nd_count(&in[BD_SELF_Q]);
    for (size_t i = BD_SELF_RELATIVE_KEYS; i <= BD_SELF_RELATIVE_QUERIES; i++)
        if (bd_node_input(node, i))
            flops += 2 * (double)BD_MIN(in[i].shape.dims[0], queries + keys) *
                     (double)nd_count(&in[i == BD_SELF_RELATIVE_KEYS ? BD_SELF_Q : BD_SELF_K]);
    return flops;
}

#define SHARED_FIELDS                                                                                        \
    .domain = BD_INTERNAL_DOMAIN, .inputs = {BD_SELF_PADDING + 1, BD_SELF_INPUT_COUNT},                      \
    .dtypes = ND_TYPE(ND_F32), .attributes = "depth:i! scale:f! window:I!", .flags = BD_OP_KEEPS_RANK,       \
    .state_size = sizeof(attention_state), .prepare = prepare_attention, .infer = bd_infer_same,             \
    .flops = attention_flops, .run = run_attention, .run_ragged = run_attention_ragged

static const bd_operator operators[] = {
    {.name = "SelfAttention", SHARED_FIELDS, .device = BD_DEVICE_LANES},
    {.name = "DisentangledAttention", SHARED_FIELDS},
};
BD_OPERATOR_FAMILY(bd_self_attention_family, operators);
