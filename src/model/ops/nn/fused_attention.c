#include "model/ops/nn/fused_attention.h"

#include <math.h>
#include <string.h>

#include "core/array/layout.h"
#include "core/nn/attention/attention.h"
#include "core/nn/attention/masks.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "core/profiler/record.h"
#include "model/ops/nn/shapes.h"
#include "model/ops/nn/stages.h"

enum {
    OUT = BD_ATTENTION_V + 1,
    MEMBERS_AT_ONCE = 16,
};

typedef struct attention_state {
    struct {
        int rank; /* 0 for none */
        int axes[ND_MAX_RANK];
    } orders[OUT + 1]; /* the last is the inverse of out_perm */
    int64_t axis, divisors, mask_reshapes[ND_ATTENTION_MASKS];
    nd_key_window window;
    bool swaps_keys;
    nd_attention_options options;
} attention_state;

static nd_key_window window_of(const bd_node *node)
{
    const nd_array *sizes = bd_attr_array(node, "window");
    return nd_key_window_around(bd_int_at(sizes, 0), bd_int_at(sizes, 1), 0);
}

static bd_status prepare_attention(bd_node *node, bd_error *err BD_UNUSED)
{
    static const char *const names[] = {"q_perm", "k_perm", "v_perm", "out_perm"};
    attention_state *state = node->state;
    *state = (attention_state){
        .axis = bd_attr_int(node, "axis", -1),
        .divisors = bd_attr_int(node, "divisors", 0),
        .window = window_of(node),
        .swaps_keys = bd_attr_int(node, "swap_keys", 0),
        .options = {bd_attr_float(node, "scale", 1), (nd_zeroed_rows)bd_attr_int(node, "zeroed", 0),
                    .fill = bd_attr_float(node, "fill", 0)},
    };
    state->options.averages_masked_rows =
        state->window.is_set && node->inputs[BD_ATTENTION_QUERY_POSITIONS] && isfinite(state->options.fill);
    for (int i = 0; i < ND_ATTENTION_MASKS; i++)
        state->mask_reshapes[i] = bd_int_at(bd_attr_array(node, "mask_reshapes"), i);
    for (int i = 0; i <= OUT; i++) {
        const nd_array *perm = bd_attr_array(node, names[i]);
        state->orders[i].rank = (int)nd_count(perm);
        for (int axis = 0; axis < state->orders[i].rank; axis++) {
            int other = (int)bd_int_at(perm, axis);
            state->orders[i].axes[i == OUT ? other : axis] = i == OUT ? axis : other;
        }
    }
    return BD_OK;
}

/* An operand or the result as [batch, heads, positions, depth]. False unless its rank is `rank`. */
static bool view_heads(const attention_state *state, int which, const nd_array *a, int rank, nd_array *view)
{
    if (a->shape.rank != rank)
        return false;
    *view = *a;
    view->buffer = NULL;
    if (state->orders[which].rank)
        *view = nd_borrow_permuted(view, state->orders[which].axes);
    if (which == BD_ATTENTION_K && state->swaps_keys)
        *view = nd_borrow_swapped(view, rank - 2, rank - 1);
    while (view->shape.rank < 4)
        *view = nd_borrow_unsqueezed(view, 0);
    return true;
}

/* Whether the Reshapes around the keys' transpose keep their last two axes and restore the others. */
static bool reshapes_only_transpose(const bd_node *node, const nd_array *in, const nd_array *k, int rank)
{
    if (!node->inputs[BD_ATTENTION_FLAT_KEYS])
        return true;
    const nd_array *flat = &in[BD_ATTENTION_FLAT_KEYS];
    const nd_array *swapped = &in[BD_ATTENTION_SWAPPED_KEYS];
    nd_shape expected = nd_borrow_swapped(k, 2, 3).shape;
    bool agrees = nd_count(flat) == 3 && nd_count(swapped) == rank &&
                  bd_int_at(flat, 1) == k->shape.dims[2] && bd_int_at(flat, 2) == k->shape.dims[3];
    for (int axis = 0; agrees && axis < rank; axis++)
        agrees = bd_int_at(swapped, axis) == -1 || bd_int_at(swapped, axis) == expected.dims[4 - rank + axis];
    return agrees;
}

static bool multiply_factors(const bd_node *node, const nd_array *in, float *scale)
{
    const attention_state *state = node->state;
    for (int i = 0; i < BD_ATTENTION_MAX_FACTORS; i++) {
        const nd_array *factor = bd_optional(node, in, BD_ATTENTION_FACTORS + i);
        if (factor && (nd_count(factor) != 1 || factor->shape.rank > in[0].shape.rank))
            return false;
        float value = factor ? *(const float *)factor->data : 1;
        *scale = state->divisors >> i & 1 ? *scale / value : *scale * value;
    }
    return isnormal(*scale);
}

/* Into how many groups a Reshape cuts the first of the scores' last `rank` axes: 0 if it gives them their own
 * shape, and -1 if it does anything else. */
static int64_t groups_of(const nd_array *target, const nd_shape *scores, int rank)
{
    int64_t more = nd_count(target) - rank;
    if (rank < 3 || more < 0 || more > 1)
        return -1;
    for (int axis = 1; axis < rank; axis++)
        if (bd_int_at(target, axis + more) != scores->dims[4 - rank + axis])
            return -1;
    int64_t first = bd_int_at(target, 0), whole = scores->dims[4 - rank];
    if (!more)
        return first == -1 || first == whole ? 0 : -1;
    int64_t second = bd_int_at(target, 1);
    int64_t groups = first == -1 && second > 0 ? whole / second : first;
    return groups > 0 && whole % groups == 0 && (second == -1 || second == whole / groups) ? groups : -1;
}

/* The groups that the scores are in after `count` of their Reshapes. */
static int64_t groups_after(const nd_array *in, const nd_shape *scores, int64_t count)
{
    return count ? groups_of(&in[BD_ATTENTION_SCORE_SHAPES + count - 1], scores, in[0].shape.rank) : 0;
}

/* Whether the mask that is input `index` is added to the scores while they are in groups. */
static bool is_grouped(const bd_node *node, const nd_array *in, const nd_shape *scores, size_t index)
{
    const attention_state *state = node->state;
    return index < BD_ATTENTION_HIDDEN &&
           groups_after(in, scores, state->mask_reshapes[index - BD_ATTENTION_MASKS]) > 0;
}

/* The same for all Reshapes that make groups, or 0 if none does. -1 if the kernel cannot follow them. */
static int64_t count_groups(const bd_node *node, const nd_array *in, const nd_shape *scores)
{
    int64_t groups = 0, last = 0;
    for (int i = 0; i < BD_ATTENTION_MAX_RESHAPES && node->inputs[BD_ATTENTION_SCORE_SHAPES + i]; i++) {
        last = groups_after(in, scores, i + 1);
        if (last < 0 || (last && groups && last != groups))
            return -1;
        groups = BD_MAX(groups, last);
    }
    return last ? -1 : groups;
}

/* False if a mask does not broadcast to the scores, but makes them larger. */
static bool masks_fit(const bd_node *node, const nd_array *in, nd_attention_member *member)
{
    const nd_array *padded = bd_optional(node, in, BD_ATTENTION_OPERATOR_MASK);
    if (padded && padded->shape.rank > 0)
        nd_attention_keep_keys(member, padded->shape.dims[padded->shape.rank - 1]);
    nd_shape scores = nd_attention_scores_shape(member);
    int64_t groups = count_groups(node, in, &scores);
    bool fits = groups >= 0;
    for (size_t i = BD_ATTENTION_MASKS; fits && i <= BD_ATTENTION_OPERATOR_MASK; i++) {
        if (!node->inputs[i])
            continue;
        const int64_t *d = scores.dims;
        if (groups == 0 || !is_grouped(node, in, &scores, i))
            fits =
                nd_broadcasts_to(&in[i].shape, &scores) && (!groups || in[i].shape.rank <= in[0].shape.rank);
        else if (in[0].shape.rank == 4)
            fits = nd_broadcasts_to(&in[i].shape, ND_SHAPE(groups, d[0] / groups, d[1], d[2], d[3]));
        else
            fits = nd_broadcasts_to(&in[i].shape, ND_SHAPE(groups, d[1] / groups, d[2], d[3]));
    }
    return fits;
}

/* Whether a WindowMask has the extents of the scores, and leaves each query a key. */
static bool positions_fit(const bd_node *node, const nd_array *in, const nd_attention_member *member)
{
    const nd_array *queries = bd_optional(node, in, BD_ATTENTION_QUERY_POSITIONS);
    if (!queries)
        return true;
    const nd_array *keys =
        &in[node->inputs[BD_ATTENTION_KEY_POSITIONS] ? BD_ATTENTION_KEY_POSITIONS : BD_ATTENTION_MASKS];
    nd_shape scores = nd_attention_scores_shape(member);
    return queries->shape.rank <= 4 && nd_count(queries) == scores.dims[2] && keys->shape.rank > 0 &&
           keys->shape.rank <= 4 && keys->shape.dims[keys->shape.rank - 1] == scores.dims[3] &&
           (!member->window.is_set || scores.dims[2] <= scores.dims[3]);
}

/* Sets up all but the masks. False if the kernel does not compute what the stages do for these shapes.
 * `scale` is NULL where only the shapes are known. */
static bool describe(const bd_node *node, const nd_array *in, const nd_array *out,
                     nd_attention_member *member, float *scale)
{
    const attention_state *state = node->state;
    int rank = in[0].shape.rank;
    *member = (nd_attention_member){.window = state->window};
    if (rank < 2 || rank > 4 || (state->axis != -1 && state->axis != rank - 1) ||
        !view_heads(state, BD_ATTENTION_Q, &in[BD_ATTENTION_Q], rank, &member->q) ||
        !view_heads(state, BD_ATTENTION_K, &in[BD_ATTENTION_K], rank, &member->k) ||
        !view_heads(state, BD_ATTENTION_V, &in[BD_ATTENTION_V], rank, &member->v) ||
        !view_heads(state, OUT, out, rank, &member->out))
        return false;
    if (scale)
        *scale = state->options.scale != 0 ? state->options.scale : 1 / sqrtf((float)member->q.shape.dims[3]);
    return nd_attention_suits_kernel(member) && reshapes_only_transpose(node, in, &member->k, rank) &&
           (!scale || multiply_factors(node, in, scale)) && masks_fit(node, in, member) &&
           positions_fit(node, in, member);
}

static nd_array borrow_optional(const bd_node *node, const nd_array *in, size_t index)
{
    return node->inputs[index] ? nd_borrow_as(&in[index], &in[index].shape) : (nd_array){0};
}

/* The caller releases the first mask, on failure too. */
static bd_status set_masks(const bd_node *node, const nd_array *in, nd_attention_member *member,
                           nd_context *ctx)
{
    for (size_t i = 0; i < ND_ATTENTION_MASKS; i++)
        member->masks[i] = borrow_optional(node, in, BD_ATTENTION_MASKS + i);
    member->hidden = borrow_optional(node, in, BD_ATTENTION_HIDDEN);
    if (node->inputs[BD_ATTENTION_OPERATOR_MASK])
        return nd_mask_from(&in[BD_ATTENTION_OPERATOR_MASK], ND_F32, &member->masks[0], ctx);
    return BD_OK;
}

/* Keeps one group's part of the axis that is `back` from the end, unless the array is repeated along it. */
static void keep_group(nd_array *a, int back, int64_t group, int64_t groups)
{
    int axis = a->shape.rank - back;
    if (axis >= 0 && a->shape.dims[axis] > 1)
        *a = nd_borrow_range(a, axis, a->shape.dims[axis] / groups * group, a->shape.dims[axis] / groups, 1);
}

/* Each group is a member of its own to the kernel. */
static bd_status attend_in_groups(const bd_node *node, const nd_array *in, const nd_attention_member *whole,
                                  const nd_attention_options *options, nd_context *ctx)
{
    nd_shape scores = nd_attention_scores_shape(whole);
    int64_t groups = BD_MAX(count_groups(node, in, &scores), 1);
    int rank = in[0].shape.rank;
    for (int64_t group = 0; group < groups; group++) {
        nd_attention_member part = *whole;
        nd_array *arrays[] = {&part.q, &part.k, &part.v, &part.out, &part.hidden};
        for (size_t i = 0; i < BD_COUNT(arrays); i++)
            keep_group(arrays[i], rank, group, groups);
        for (size_t i = 0; i < ND_ATTENTION_MASKS; i++) {
            nd_array *mask = &part.masks[i];
            keep_group(mask, rank + is_grouped(node, in, &scores, BD_ATTENTION_MASKS + i), group, groups);
            const int64_t *dims = mask->shape.dims;
            if (mask->shape.rank > 4)
                *mask = nd_borrow_as(mask, ND_SHAPE(dims[1], dims[2], dims[3], dims[4]));
        }
        BD_TRY(nd_attention(&part, 1, options, ctx));
    }
    return BD_OK;
}

/* As bd_stages_run, for operands that may have strides. */
static bd_status run_stages(const bd_node *node, const nd_array *in, nd_array *out, bool fits,
                            nd_context *ctx)
{
    if (fits && !nd_profiler_panics())
        return BD_OK;
    nd_array operands[BD_ATTENTION_INPUT_COUNT], copies[OUT] = {0};
    memcpy(operands, in, node->input_count * sizeof *in);
    bd_status status = BD_OK;
    for (int i = 0; i < OUT && status == BD_OK; i++)
        if (!nd_is_dense(&in[i], ND_C) &&
            (status = ND_UNPROFILED(nd_dup(&in[i], ND_C, &copies[i], ctx))) == BD_OK)
            operands[i] = copies[i];
    if (status == BD_OK)
        status = bd_stages_run(node, operands, out, fits, ctx);
    for (int i = 0; i < OUT; i++)
        nd_release(&copies[i]);
    return status;
}

static bd_status run_attention(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_attention_member member;
    nd_attention_options options = ((const attention_state *)node->state)->options;
    bool fits = describe(node, in, out, &member, &options.scale);
    BD_TRY(run_stages(node, in, out, fits, ctx));
    if (!fits)
        return BD_OK;
    bd_status status = set_masks(node, in, &member, ctx);
    if (status == BD_OK)
        status = node->inputs[BD_ATTENTION_SCORE_SHAPES] ? attend_in_groups(node, in, &member, &options, ctx)
                                                         : nd_attention(&member, 1, &options, ctx);
    nd_release(&member.masks[0]);
    return status;
}

/* Runs the first members that fit the kernel with one scale, and at least one. */
static bd_status run_some(const bd_node *node, const bd_member_call *calls, size_t *count, nd_context *ctx)
{
    nd_attention_member members[MEMBERS_AT_ONCE];
    nd_attention_options options = ((const attention_state *)node->state)->options;
    bd_status status = BD_OK;
    size_t taken = 0;
    for (float scale; status == BD_OK && taken < BD_MIN(*count, MEMBERS_AT_ONCE); taken++) {
        if (!describe(node, calls[taken].in, calls[taken].out, &members[taken], &scale) ||
            (taken && scale != options.scale))
            break;
        options.scale = scale;
        status = set_masks(node, calls[taken].in, &members[taken], ctx);
    }
    if (status == BD_OK)
        status = taken ? nd_attention(members, taken, &options, ctx) : bd_run_each(node, calls, 1, ctx);
    for (size_t i = 0; i < taken; i++)
        nd_release(&members[i].masks[0]);
    *count = BD_MAX(taken, 1);
    return status;
}

static bd_status run_attention_ragged(const bd_node *node, const bd_member_call *calls, size_t count,
                                      nd_context *ctx)
{
    if (node->inputs[BD_ATTENTION_SCORE_SHAPES])
        return bd_run_each(node, calls, count, ctx);
    for (size_t done = 0, taken; done < count; done += taken) {
        taken = count - done;
        BD_TRY(run_some(node, calls + done, &taken, ctx));
    }
    return BD_OK;
}

/* The stages of ONNX's operator allow for its own window. */
static double attention_flops(const bd_node *node, const nd_array *in, const nd_array *out)
{
    double flops = bd_stages_flops(node, in, out);
    int64_t keys = node->inputs[BD_ATTENTION_KEY_POSITIONS] ? nd_count(&in[BD_ATTENTION_KEY_POSITIONS]) : 0;
    if (keys == 0)
        return flops;
    const attention_state *state = node->state;
    return flops * nd_mean_keys_seen(&state->window, nd_count(&in[BD_ATTENTION_QUERY_POSITIONS]), keys) /
           (double)keys;
}

static bool suits_kernel(const bd_node *node, const nd_array *in, const nd_array *out)
{
    return describe(node, in, out, &(nd_attention_member){0}, NULL);
}

static double attention_scratch(const bd_node *node, const nd_array *in, const nd_array *out)
{
    if (!suits_kernel(node, in, out))
        return bd_stages_scratch(node, in);
    return nd_mask_scratch(bd_optional(node, in, BD_ATTENTION_OPERATOR_MASK), ND_F32);
}

static bd_status run_window_mask(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_key_window window = window_of(node);
    if (!window.is_set)
        return nd_copy(&in[0], &out[0], ctx);
    nd_array fill = nd_borrow(&(float){bd_attr_float(node, "fill", 0)}, ND_F32, ND_SCALAR);
    ND_AUTO is_seen = {0};
    BD_TRY(nd_window_flags(&window, nd_count(&in[1]), nd_count(&in[2]), &is_seen, ctx->err));
    return nd_where(&is_seen, &in[0], &fill, &out[0], ctx);
}

static const bd_operator operators[] = {
    {.name = "Attention",
     .domain = BD_INTERNAL_DOMAIN,
     .inputs = {3, BD_ATTENTION_INPUT_COUNT},
     .dtypes = ND_TYPE(ND_F32),
     .attributes = "q_perm:I! k_perm:I! v_perm:I! out_perm:I! swap_keys:i divisors:i axis:i zeroed:i scale:f "
                   "fill:f window:I! mask_reshapes:I! stages:g!",
     .shape_inputs = BD_INPUT(BD_ATTENTION_INPUT_COUNT) - BD_INPUT(BD_ATTENTION_FLAT_KEYS),
     .state_size = sizeof(attention_state),
     .prepare = prepare_attention,
     .infer = bd_stages_infer,
     .strided_inputs = BD_INPUT(OUT) - 1,
     .takes_strides = suits_kernel,
     .flops = attention_flops,
     .scratch = attention_scratch,
     .device = BD_DEVICE_LANES,
     .host_inputs = BD_INPUT(BD_ATTENTION_MASKS) - BD_INPUT(BD_ATTENTION_FACTORS),
     .run = run_attention,
     .run_ragged = run_attention_ragged},
    {.name = "WindowMask",
     .domain = BD_INTERNAL_DOMAIN,
     .inputs = {2, 3},
     .dtypes = ND_TYPE(ND_F32),
     .attributes = "window:I! fill:f!",
     .infer = bd_infer_broadcast,
     .device = BD_DEVICE_LANES,
     .run = run_window_mask},
};
BD_OPERATOR_FAMILY(bd_fused_attention_family, operators);
