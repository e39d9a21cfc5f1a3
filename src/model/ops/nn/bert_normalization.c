/* The layer normalisations that onnxruntime's optimiser leaves in an encoder, fused with what they add up. */
#include "core/nn/norm/norm.h"
#include "core/ops/copy.h"
#include "core/ops/index.h"
#include "core/ops/reduce.h"
#include "model/ops/nn/shapes.h"

static bd_status normalize(const bd_node *node, const nd_array *in, size_t gamma, const nd_array *sum,
                           const nd_array *out, nd_context *ctx)
{
    nd_norm norm = {1, *(const float *)node->state, false, &in[gamma], bd_optional(node, in, gamma + 1)};
    return nd_layer_norm(sum, &norm, out, ctx);
}

/* The sum is built in its own output if that is wanted, and else in the result. */
static size_t sum_output(const bd_node *node, size_t index)
{
    return bd_node_output(node, index) ? index : 0;
}

static bd_status check_gamma_and_beta(const bd_node *node, const nd_array *in, size_t gamma, int64_t width,
                                      bd_error *err)
{
    BD_TRY(bd_expect_shape(&in[gamma], "gamma", ND_SHAPE(width), err));
    return bd_expect_shape(bd_optional(node, in, gamma + 1), "beta", ND_SHAPE(width), err);
}

enum {
    INPUT,
    SKIP,
    SKIP_GAMMA,
    SKIP_BETA,
    SKIP_BIAS
};
enum {
    SKIP_MEAN = 1,
    SKIP_DEVIATION,
    SKIP_SUM
};

static bd_status prepare_skip(bd_node *node, bd_error *err)
{
    *(float *)node->state = bd_attr_float(node, "epsilon", 1e-12F);
    for (size_t i = SKIP_MEAN; i < BD_MIN(node->output_count, SKIP_SUM); i++)
        if (node->outputs[i])
            return bd_fail(err, BD_UNSUPPORTED, "the outputs 'mean' and 'inv_std_var' are not supported");
    return bd_prepare_alike(node, err);
}

static bd_status infer_skip(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(bd_expect_rank(&in[INPUT], "the input", 1, ND_MAX_RANK, err));
    int64_t width = in[INPUT].shape.dims[in[INPUT].shape.rank - 1];
    BD_TRY(nd_check_broadcast(&in[SKIP], "skip", &in[INPUT].shape, err));
    BD_TRY(check_gamma_and_beta(node, in, SKIP_GAMMA, width, err));
    BD_TRY(bd_expect_shape(bd_optional(node, in, SKIP_BIAS), "the bias", ND_SHAPE(width), err));
    return bd_infer_same(node, in, out, err);
}

static void stack_skip(const bd_node *node BD_UNUSED, const nd_array *in, const nd_array *out BD_UNUSED,
                       bd_stacking *stacking)
{
    if (nd_shape_equal(&in[INPUT].shape, &in[SKIP].shape))
        *stacking = (bd_stacking){in[INPUT].shape.rank - 1, BD_INPUT(INPUT) | BD_INPUT(SKIP)};
}

static bd_status run_skip(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const nd_array *sum = &out[sum_output(node, SKIP_SUM)];
    BD_TRY(nd_binary(ND_ADD, &in[INPUT], &in[SKIP], sum, ctx));
    if (bd_node_input(node, SKIP_BIAS))
        BD_TRY(nd_binary(ND_ADD, sum, &in[SKIP_BIAS], sum, ctx));
    return normalize(node, in, SKIP_GAMMA, sum, &out[0], ctx);
}

enum {
    WORD_IDS,
    SEGMENT_IDS,
    WORDS,
    POSITIONS,
    SEGMENTS,
    EMBED_GAMMA,
    EMBED_BETA,
    MASK,
    POSITION_IDS
};
enum {
    EMBED_LENGTHS = 1,
    EMBED_SUM
};

#define ID_INPUTS (BD_INPUT(WORD_IDS) | BD_INPUT(SEGMENT_IDS) | BD_INPUT(MASK) | BD_INPUT(POSITION_IDS))

/* Whether input WORDS holds each token's row, in place of the table. */
static bool is_looked_up(const bd_node *node)
{
    return node->op->variant;
}

static bd_status prepare_embed(bd_node *node, bd_error *err)
{
    *(float *)node->state = bd_attr_float(node, "epsilon", 1e-12F);
    if (!bd_node_input(node, WORDS) || !bd_node_input(node, POSITIONS) || !bd_node_input(node, EMBED_GAMMA) ||
        !bd_node_input(node, SEGMENT_IDS) != !bd_node_input(node, SEGMENTS))
        return bd_fail(err, BD_INVALID, "an embedding, gamma or segment_ids is left out");
    for (size_t i = 0; i < node->output_count; i++) {
        if (node->outputs[i] && i != EMBED_LENGTHS) {
            node->outputs[i]->dtype = ND_F32;
            node->outputs[i]->rank = 3;
        }
    }
    BD_TRY(bd_expect_dtype(node, WORDS, ND_TYPE(ND_F32), err));
    BD_TRY(bd_expect_alike(node, ID_INPUTS, err));
    return bd_expect_alike(node, ~ID_INPUTS, err);
}

static bd_status check_embed_inputs(const bd_node *node, const nd_array *in, const nd_shape *shape,
                                    bd_error *err)
{
    for (size_t i = SEGMENT_IDS; i < node->input_count; i++) {
        const char *name = node->inputs[i] ? node->inputs[i]->name : NULL;
        if (i == WORDS && is_looked_up(node)) {
            BD_TRY(bd_expect_shape(&in[i], name, shape, err));
        } else if (name && i >= WORDS && i <= SEGMENTS) {
            BD_TRY(bd_expect_rank(&in[i], name, 2, 2, err));
            BD_TRY(bd_expect_shape(&in[i], name, ND_SHAPE(in[i].shape.dims[0], shape->dims[2]), err));
        } else if (name && (ID_INPUTS & BD_INPUT(i))) {
            bool is_shared = i == POSITION_IDS && in[i].shape.rank == 2 && in[i].shape.dims[0] == 1;
            BD_TRY(
                bd_expect_shape(&in[i], name, ND_SHAPE(is_shared ? 1 : shape->dims[0], shape->dims[1]), err));
        }
    }
    if (!bd_node_input(node, POSITION_IDS) && shape->dims[1] > in[POSITIONS].shape.dims[0])
        return bd_fail(err, BD_INVALID, "there are %" PRId64 " tokens, but only %" PRId64 " positions",
                       shape->dims[1], in[POSITIONS].shape.dims[0]);
    return check_gamma_and_beta(node, in, EMBED_GAMMA, shape->dims[2], err);
}

static bd_status infer_embed(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(bd_expect_rank(&in[WORD_IDS], "input_ids", 2, 2, err));
    int rank = is_looked_up(node) ? 3 : 2;
    BD_TRY(bd_expect_rank(&in[WORDS], "word_embedding", rank, rank, err));
    const int64_t *ids = in[WORD_IDS].shape.dims;
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i])
            out[i].shape = i == EMBED_LENGTHS ? *ND_SHAPE(ids[0])
                                              : *ND_SHAPE(ids[0], ids[1], in[WORDS].shape.dims[rank - 1]);
    return check_embed_inputs(node, in, &out[0].shape, err);
}

static void stack_embed(const bd_node *node, const nd_array *in BD_UNUSED, const nd_array *out BD_UNUSED,
                        bd_stacking *stacking)
{
    stacking->leading = !bd_node_input(node, POSITION_IDS);
    for (size_t i = 0; i < node->input_count; i++)
        stacking->row_inputs |= node->inputs[i] ? ID_INPUTS & BD_INPUT(i) : 0;
    stacking->row_inputs |= is_looked_up(node) ? BD_INPUT(WORDS) : 0;
}

/* Three look-ups and a normalisation, however large the tables are. */
static double embed_flops(const bd_node *node BD_UNUSED, const nd_array *in BD_UNUSED, const nd_array *out)
{
    return 8 * (double)nd_count(&out[0]);
}

static bd_status add_rows(const nd_array *table, const nd_array *ids, const nd_array *sum, nd_context *ctx)
{
    ND_AUTO rows = {0};
    const int64_t *dims = ids->shape.dims;
    BD_TRY(nd_empty(ND_F32, ND_SHAPE(dims[0], dims[1], table->shape.dims[1]), ND_C, &rows, ctx));
    BD_TRY(nd_take(table, 0, ids, &rows, ctx));
    return nd_binary(ND_ADD, sum, &rows, sum, ctx);
}

static bd_status count_tokens(const nd_array *mask, const nd_array *lengths, nd_context *ctx)
{
    if (!mask)
        return nd_fill(lengths, 0, ctx);
    ND_AUTO is_token = {0};
    ND_AUTO ones = {0};
    BD_TRY(nd_empty(ND_BOOL, &mask->shape, ND_C, &is_token, ctx));
    BD_TRY(nd_scalar(ND_EQUAL, mask, 1, &is_token, ctx));
    BD_TRY(nd_converted(&is_token, ND_I32, &ones, ctx));
    return nd_reduce(ND_REDUCE_SUM, &ones, ND_AXIS(1), lengths, ctx);
}

static bd_status run_embed(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const nd_array *sum = &out[sum_output(node, EMBED_SUM)];
    BD_TRY(is_looked_up(node) ? nd_copy(&in[WORDS], sum, ctx)
                              : nd_take(&in[WORDS], 0, &in[WORD_IDS], sum, ctx));
    if (bd_node_input(node, POSITION_IDS)) {
        BD_TRY(add_rows(&in[POSITIONS], &in[POSITION_IDS], sum, ctx));
    } else {
        nd_array first = nd_borrow_range(&in[POSITIONS], 0, 0, sum->shape.dims[1], 1);
        BD_TRY(nd_binary(ND_ADD, sum, &first, sum, ctx));
    }
    if (bd_node_input(node, SEGMENTS))
        BD_TRY(add_rows(&in[SEGMENTS], &in[SEGMENT_IDS], sum, ctx));
    if (bd_optional_output(node, out, EMBED_LENGTHS))
        BD_TRY(count_tokens(bd_optional(node, in, MASK), &out[EMBED_LENGTHS], ctx));
    return normalize(node, in, EMBED_GAMMA, sum, &out[0], ctx);
}

#define EMBED_FIELDS                                                                                         \
    .inputs = {1, 9}, .outputs = {1, 3}, .dtypes = ND_TYPE(ND_I32),                                          \
    .attributes = "epsilon:f mask_index_type:i", .state_size = sizeof(float), .prepare = prepare_embed,      \
    .infer = infer_embed, .stacking = stack_embed, .flops = embed_flops, .device = BD_DEVICE_INDEXES,        \
    .run = run_embed

static const bd_operator operators[] = {
    {.name = "SkipLayerNormalization",
     .domain = BD_MICROSOFT_DOMAIN,
     .inputs = {3, 5},
     .outputs = {1, 4},
     .dtypes = ND_FLOATS,
     .attributes = "epsilon:f",
     .note = "no mean or deviation output",
     .flags = BD_OP_KEEPS_RANK,
     .state_size = sizeof(float),
     .prepare = prepare_skip,
     .infer = infer_skip,
     .stacking = stack_skip,
     .device = BD_DEVICE_STACKS,
     .run = run_skip},
    {.name = "EmbedLayerNormalization", .domain = BD_MICROSOFT_DOMAIN, EMBED_FIELDS},
    {.name = "LookedUpLayerNormalization", .domain = BD_INTERNAL_DOMAIN, EMBED_FIELDS, .variant = true},
};
BD_OPERATOR_FAMILY(bd_bert_normalization_family, operators);
