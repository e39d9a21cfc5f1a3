/* Layers of sequence models that take a state and return the next: linear attention and a causal convolution.
 */
#include <math.h>

#include "core/nn/rnn/linear_attention.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "model/ops/nn/shapes.h"

enum {
    QUERY,
    KEY,
    VALUE,
    PAST,
    DECAY,
    BETA,
};

enum {
    MAX_HEADS = 1 << 20,
    MAX_DILATION = 1 << 20,
};

typedef struct heads {
    int64_t query, key, state;
    float scale;
} heads;

static bd_status attention_prepare(bd_node *node, bd_error *err)
{
    static const char *const rules[] = {"gated_delta", "gated", "delta", "linear", NULL};
    int rule;
    BD_TRY(bd_attr_choice(node, "update_rule", rules, &rule, err));
    if ((rule < 2) != (bd_node_input(node, DECAY) != NULL) ||
        (rule % 2 == 0) != (bd_node_input(node, BETA) != NULL))
        return bd_fail(err, BD_INVALID, "update_rule '%s' takes %s decay and %s beta", rules[rule],
                       rule < 2 ? "a" : "no", rule % 2 ? "no" : "a");
    heads *h = node->state;
    int64_t values = bd_attr_int(node, "v_num_heads", 0), keys = bd_attr_int(node, "kv_num_heads", 0);
    *h = (heads){bd_attr_int(node, "q_num_heads", 0), keys, values ? values : keys,
                 bd_attr_float(node, "scale", 0)};
    int64_t most = BD_MAX(h->query, h->state);
    if (h->query < 1 || h->key < 1 || h->state < 1 || most > MAX_HEADS || h->state % h->key ||
        most % h->query || most % h->state)
        return bd_fail(err, BD_INVALID,
                       "%" PRId64 " query, %" PRId64 " key and %" PRId64 " value heads do not make groups",
                       h->query, h->key, h->state);
    return bd_prepare_alike(node, err);
}

/* That a gate is [batch, tokens, one of two widths]. */
static bd_status expect_gate(const nd_array *gate, const char *what, const int64_t *leading, int64_t usual,
                             int64_t other, bd_error *err)
{
    int64_t width = gate && gate->shape.rank == 3 && gate->shape.dims[2] == other ? other : usual;
    return bd_expect_shape(gate, what, ND_SHAPE(leading[0], leading[1], width), err);
}

static bd_status attention_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    const heads *h = node->state;
    BD_TRY(bd_expect_heads(&in[QUERY], "the query", h->query, err));
    BD_TRY(bd_expect_heads(&in[VALUE], "the value", h->state, err));
    const int64_t *dims = in[QUERY].shape.dims;
    int64_t rows = dims[2] / h->query, columns = in[VALUE].shape.dims[2] / h->state;
    if (rows < 1 || columns < 1 || rows > INT32_MAX || columns > INT32_MAX)
        return bd_fail(err, BD_INVALID,
                       "the heads have depths %" PRId64 " and %" PRId64 "; expected 1 to 2^31 - 1", rows,
                       columns);
    const nd_shape *state = ND_SHAPE(dims[0], h->state, rows, columns);
    BD_TRY(bd_expect_shape(&in[KEY], "the key", ND_SHAPE(dims[0], dims[1], h->key * rows), err));
    BD_TRY(bd_expect_shape(&in[VALUE], "the value", ND_SHAPE(dims[0], dims[1], h->state * columns), err));
    BD_TRY(bd_expect_shape(bd_optional(node, in, PAST), "past_state", state, err));
    BD_TRY(expect_gate(bd_optional(node, in, DECAY), "decay", dims, h->state, h->state * rows, err));
    BD_TRY(expect_gate(bd_optional(node, in, BETA), "beta", dims, h->state, 1, err));
    out[0].shape = *ND_SHAPE(dims[0], dims[1], BD_MAX(h->query, h->state) * columns);
    if (node->output_count > 1)
        out[1].shape = *state;
    if (node->output_count > 2)
        out[2].shape = *ND_SHAPE(dims[0], dims[1], h->state, rows, columns);
    return BD_OK;
}

static void attention_stacking(const bd_node *node BD_UNUSED, const nd_array *in BD_UNUSED,
                               const nd_array *out BD_UNUSED, bd_stacking *stacking)
{
    *stacking = (bd_stacking){1, BD_ALL_INPUTS};
}

static double attention_flops(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED)
{
    const heads *h = node->state;
    double depth = (double)in[QUERY].shape.dims[2] / (double)h->query;
    return (double)nd_count(&in[VALUE]) * depth *
           (5 + 2 * (double)BD_MAX(h->query, h->state) / (double)h->state);
}

static double attention_scratch(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED)
{
    return bd_node_input(node, DECAY) ? (double)nd_array_bytes(&in[DECAY]) : 0;
}

static bd_status attention_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const heads *h = node->state;
    int64_t batch = in[QUERY].shape.dims[0], rows = in[QUERY].shape.dims[2] / h->query;
    int64_t columns = in[VALUE].shape.dims[2] / h->state;
    ND_AUTO unread_state = {0};
    if (!bd_node_output(node, 1))
        BD_TRY(nd_empty(ND_F32, ND_SHAPE(batch, h->state, rows, columns), ND_C, &unread_state, ctx));
    nd_linear_attention attention = {&in[QUERY],
                                     &in[KEY],
                                     &in[VALUE],
                                     bd_optional(node, in, PAST),
                                     bd_optional(node, in, DECAY),
                                     bd_optional(node, in, BETA),
                                     h->scale != 0 ? h->scale : 1 / sqrtf((float)rows),
                                     bd_node_output(node, 1) ? &out[1] : &unread_state,
                                     bd_optional_output(node, out, 2)};
    return nd_linear_attend(&attention, &out[0], ctx);
}

typedef struct causal {
    int64_t dilation;
    int activation;
} causal;

static bd_status causal_prepare(bd_node *node, bd_error *err)
{
    causal *state = node->state;
    state->dilation = bd_attr_int(node, "dilation", 1);
    if (state->dilation < 1 || state->dilation > MAX_DILATION)
        return bd_fail(err, BD_INVALID, "dilation is %" PRId64 "; expected 1 to %d", state->dilation,
                       MAX_DILATION);
    if (bd_attr_int(node, "ndim", 1) != 1)
        return bd_fail(err, BD_UNSUPPORTED, "attribute 'ndim' is supported only as 1");
    BD_TRY(bd_attr_choice(node, "activation", (const char *[]){"none", "silu", "swish", NULL},
                          &state->activation, err));
    return bd_prepare_alike(node, err);
}

static int64_t history_of(const bd_node *node, const nd_array *in)
{
    return (in[1].shape.dims[2] - 1) * ((const causal *)node->state)->dilation;
}

static bd_status causal_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(bd_expect_rank(&in[0], "the input", 3, 3, err));
    BD_TRY(bd_expect_rank(&in[1], "the weight", 3, 3, err));
    const int64_t *dims = in[0].shape.dims, taps = BD_MIN(BD_MAX(in[1].shape.dims[2], 1), INT32_MAX);
    BD_TRY(bd_expect_shape(&in[1], "the weight", ND_SHAPE(dims[1], 1, taps), err));
    BD_TRY(bd_expect_shape(bd_optional(node, in, 2), "the bias", ND_SHAPE(dims[1]), err));
    const nd_shape *state = ND_SHAPE(dims[0], dims[1], history_of(node, in));
    out[0].shape = in[0].shape;
    if (node->output_count > 1)
        out[1].shape = *state;
    return bd_expect_shape(bd_optional(node, in, 3), "past_state", state, err);
}

static void causal_stacking(const bd_node *node BD_UNUSED, const nd_array *in BD_UNUSED,
                            const nd_array *out BD_UNUSED, bd_stacking *stacking)
{
    *stacking = (bd_stacking){1, BD_INPUT(0) | BD_INPUT(3)};
}

static double causal_flops(const bd_node *node BD_UNUSED, const nd_array *in, const nd_array *out BD_UNUSED)
{
    return 2 * (double)nd_count(&in[0]) * (double)in[1].shape.dims[2];
}

static double causal_scratch(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED)
{
    return (double)nd_shape_span(&in[0].shape, 0, 2) * (double)nd_dtype_size(in[0].dtype) *
           ((double)history_of(node, in) + 2 * (double)in[0].shape.dims[2]);
}

static bd_status add_taps(const bd_node *node, const nd_array *in, const nd_array *padded,
                          const nd_array *out, nd_context *ctx)
{
    const causal *state = node->state;
    ND_AUTO term = {0};
    BD_TRY(nd_empty(out->dtype, &out->shape, ND_C, &term, ctx));
    nd_array weights = nd_borrow_swapped(&in[1], 0, 1);
    for (int64_t tap = 0; tap < weights.shape.dims[2]; tap++) {
        BD_TRY(nd_check_cancelled(ctx));
        nd_array read = nd_borrow_range(padded, 2, tap * state->dilation, out->shape.dims[2], 1);
        nd_array weight = nd_borrow_range(&weights, 2, tap, 1, 1);
        BD_TRY(nd_binary(ND_MUL, &read, &weight, tap ? &term : out, ctx));
        if (tap)
            BD_TRY(nd_binary(ND_ADD, out, &term, out, ctx));
    }
    if (bd_node_input(node, 2)) {
        nd_array bias = nd_borrow_along(&in[2], 1, 3);
        BD_TRY(nd_binary(ND_ADD, out, &bias, out, ctx));
    }
    return state->activation ? nd_unary(ND_SWISH, out, out, ctx) : BD_OK;
}

static bd_status causal_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const int64_t *dims = in[0].shape.dims, history = history_of(node, in);
    ND_AUTO padded = {0};
    BD_TRY(nd_empty(in[0].dtype, ND_SHAPE(dims[0], dims[1], history + dims[2]), ND_C, &padded, ctx));
    nd_array past = nd_borrow_range(&padded, 2, 0, history, 1),
             now = nd_borrow_range(&padded, 2, history, dims[2], 1);
    BD_TRY(bd_node_input(node, 3) ? nd_copy(&in[3], &past, ctx) : nd_fill(&past, 0, ctx));
    BD_TRY(nd_copy(&in[0], &now, ctx));
    nd_array latest = nd_borrow_range(&padded, 2, dims[2], history, 1);
    if (bd_node_output(node, 1))
        BD_TRY(nd_copy(&latest, &out[1], ctx));
    return add_taps(node, in, &padded, &out[0], ctx);
}

#define ATTENTION_FIELDS(more)                                                                               \
    .name = "LinearAttention", .inputs = {3, 6}, .dtypes = ND_TYPE(ND_F32),                                  \
    .attributes = "chunk_size:i kv_num_heads:i! q_num_heads:i! scale:f update_rule:s" more,                  \
    .flags = BD_OP_KEEPS_RANK, .state_size = sizeof(heads), .prepare = attention_prepare,                    \
    .infer = attention_infer, .stacking = attention_stacking, .flops = attention_flops,                      \
    .scratch = attention_scratch, .run = attention_run

#define CAUSAL_FIELDS(more)                                                                                  \
    .name = "CausalConvWithState", .inputs = {2, 4}, .outputs = {1, 2}, .dtypes = ND_FLOATS,                 \
    .attributes = "activation:s dilation:i" more, .flags = BD_OP_KEEPS_RANK, .state_size = sizeof(causal),   \
    .prepare = causal_prepare, .infer = causal_infer, .stacking = causal_stacking, .flops = causal_flops,    \
    .scratch = causal_scratch, .run = causal_run

static const bd_operator operators[] = {
    {ATTENTION_FIELDS(" v_num_heads:i"), .since_opset = 27, .outputs = {1, 3}},
    {ATTENTION_FIELDS(""), .domain = BD_MICROSOFT_DOMAIN, .outputs = {1, 2}},
    {CAUSAL_FIELDS(""), .since_opset = 27},
    {CAUSAL_FIELDS(" ndim:i"), .domain = BD_MICROSOFT_DOMAIN, .note = "one spatial axis"},
};
BD_OPERATOR_FAMILY(bd_stateful_family, operators);
