/* Einsum: its equation, shapes and cost. */
#include <assert.h>
#include <string.h>

#include "core/nn/matmul/einsum.h"
#include "model/ops/tensor/tensor.h"

/* A label is a letter's place in `letters`, or ELLIPSIS plus a place among the axes that "..." covers,
 * counted from the right. */
static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
enum {
    ELLIPSIS = sizeof letters - 1,
    MAX_PARTIAL = 1 << 28, /* elements of a partial product that is larger than every input and the output */
};
static_assert(ELLIPSIS + ND_MAX_RANK <= ND_LABEL_COUNT, "every label has a bit");

static bd_status append_label(nd_term *to, int label, bd_error *err)
{
    if (to->count == (int)BD_COUNT(to->labels))
        return bd_fail(err, BD_UNSUPPORTED, "a term of the equation has more than %d axes", ND_MAX_RANK);
    to->labels[to->count++] = label;
    return BD_OK;
}

/* Reads up to the next comma, arrow or end. */
static bd_status parse_term(const char **text, nd_term *out, bd_error *err)
{
    for (; **text && **text != ',' && strncmp(*text, "->", 2) != 0; ++*text) {
        const char *letter = strchr(letters, **text);
        if (letter) {
            BD_TRY(append_label(out, (int)(letter - letters), err));
        } else if (strncmp(*text, "...", 3) == 0 && !(nd_term_labels(out) & ND_LABEL(ELLIPSIS))) {
            BD_TRY(append_label(out, ELLIPSIS, err));
            *text += 2;
        } else if (**text != ' ') {
            return bd_fail(err, BD_INVALID, "cannot read the equation from '%s' on", *text);
        }
    }
    return BD_OK;
}

static bd_status einsum_prepare(bd_node *node, bd_error *err)
{
    nd_equation *state = node->state;
    const char *text = bd_attr_string(node, "equation", "");
    uint64_t seen = 0;
    uint64_t repeated = 0;
    for (size_t i = 0; i < node->input_count; i++) {
        if (!node->inputs[i] || (i > 0 && *text++ != ','))
            return bd_fail(err, BD_INVALID, "the equation's terms do not match the node's inputs");
        BD_TRY(parse_term(&text, &state->inputs[i], err));
        for (int axis = 0; axis < state->inputs[i].count; axis++) {
            repeated |= seen & ND_LABEL(state->inputs[i].labels[axis]);
            seen |= ND_LABEL(state->inputs[i].labels[axis]);
        }
    }
    if (*text == '-') {
        text += 2;
        BD_TRY(parse_term(&text, &state->output, err));
    } else {
        BD_TRY(append_label(&state->output, ELLIPSIS, err));
        for (int label = 0; label < ELLIPSIS; label++)
            if (seen & ~repeated & ND_LABEL(label))
                BD_TRY(append_label(&state->output, label, err));
    }
    uint64_t produced = nd_term_labels(&state->output);
    if (*text || (produced & ~(seen | ND_LABEL(ELLIPSIS))) ||
        __builtin_popcountll(produced) != state->output.count)
        return bd_fail(err, BD_INVALID,
                       "the equation needs a term for each input, and an output that names their axes once");
    return bd_prepare_alike(node, err);
}

static bd_status spell_out(const nd_term *from, int ellipsis_rank, nd_term *to, bd_error *err)
{
    for (int i = 0; i < from->count; i++)
        for (int place = from->labels[i] == ELLIPSIS ? ellipsis_rank : 1; place > 0; place--)
            BD_TRY(append_label(to, from->labels[i] + place - 1, err));
    return BD_OK;
}

static bd_status bind_operand(const nd_term *written, const nd_array *a, nd_term *out, int64_t *extents,
                              bd_error *err)
{
    bool has_ellipsis = nd_term_labels(written) & ND_LABEL(ELLIPSIS);
    int named = written->count - has_ellipsis;
    BD_TRY(bd_expect_rank(a, "an input", named, has_ellipsis ? ND_MAX_RANK : named, err));
    BD_TRY(spell_out(written, a->shape.rank - named, out, err));
    for (int axis = 0; axis < out->count; axis++) {
        int64_t *extent = &extents[out->labels[axis]];
        if (*extent == 1)
            *extent = a->shape.dims[axis];
        if (a->shape.dims[axis] != 1 && a->shape.dims[axis] != *extent)
            return bd_fail(err, BD_INVALID, "an input has shape %s; expected %" PRId64 " on axis %d",
                           nd_shape_text(&a->shape).text, *extent, axis);
    }
    return BD_OK;
}

static bd_status bind(const bd_node *node, const nd_array *in, nd_contraction *out, bd_error *err)
{
    const nd_equation *written = node->state;
    *out = (nd_contraction){0};
    for (int label = 0; label < ND_LABEL_COUNT; label++)
        out->extents[label] = 1;
    uint64_t later = 0;
    for (size_t i = node->input_count; i-- > 0;) {
        BD_TRY(bind_operand(&written->inputs[i], &in[i], &out->terms.inputs[i], out->extents, err));
        out->needed_after[i] = later;
        later |= nd_term_labels(&out->terms.inputs[i]);
    }
    BD_TRY(spell_out(&written->output, __builtin_popcountll(later >> ELLIPSIS), &out->terms.output, err));
    for (size_t i = 0; i < node->input_count; i++)
        out->needed_after[i] |= nd_term_labels(&out->terms.output);
    return BD_OK;
}

/* Refuses a chain whose partial products are out of proportion, and adds up its operations. */
static bd_status measure_chain(const bd_node *node, const nd_array *in, const nd_contraction *c,
                               double *flops, bd_error *err)
{
    double limit = BD_MAX(MAX_PARTIAL, nd_contraction_volume(c, nd_term_labels(&c->terms.output)));
    for (size_t i = 0; i < node->input_count; i++)
        limit = BD_MAX(limit, (double)nd_count(&in[i]));
    uint64_t held = 0;
    for (size_t i = 0; i < node->input_count; i++) {
        uint64_t own = nd_term_labels(&c->terms.inputs[i]);
        *flops += 2 * nd_contraction_volume(c, held | own);
        held = (held | own) & c->needed_after[i];
        if (__builtin_popcountll(held) > ND_MAX_RANK ||
            BD_MAX(nd_contraction_volume(c, held), nd_contraction_volume(c, own)) > limit)
            return bd_fail(err, BD_TOO_LARGE, "the product of the first %zu inputs would be too large",
                           i + 1);
    }
    return BD_OK;
}

static bd_status einsum_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    nd_contraction c;
    double flops = 0;
    BD_TRY(bind(node, in, &c, err));
    BD_TRY(bd_set_rank(&out[0].shape, c.terms.output.count, err));
    out[0].shape = nd_contraction_shape(&c, &c.terms.output);
    return measure_chain(node, in, &c, &flops, err);
}

static double einsum_flops(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED)
{
    nd_contraction c;
    bd_error unused;
    double flops = 0;
    return bind(node, in, &c, &unused) == BD_OK && measure_chain(node, in, &c, &flops, &unused) == BD_OK
               ? flops
               : 0;
}

static double einsum_scratch(const bd_node *node, const nd_array *in, const nd_array *out)
{
    nd_contraction c;
    bd_error unused;
    if (bind(node, in, &c, &unused) != BD_OK || nd_contraction_volume(&c, UINT64_MAX) == 0)
        return 0;
    return nd_einsum_scratch(&c, node->input_count) * (double)nd_dtype_size(out->dtype);
}

/* Only an axis that leads every term stays out of the matrices, whose bits depend on their extents. */
static void einsum_stacking(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED,
                            bd_stacking *stacking)
{
    nd_contraction c;
    bd_error unused;
    if (bind(node, in, &c, &unused) != BD_OK || c.terms.output.count == 0)
        return;
    int first = c.terms.output.labels[0];
    for (size_t i = 0; i < node->input_count; i++) {
        const nd_term *own = &c.terms.inputs[i];
        for (int axis = 0; axis < BD_MAX(own->count, 1); axis++)
            if ((axis < own->count && own->labels[axis] == first) != (axis == 0))
                return;
    }
    *stacking = (bd_stacking){.leading = 1, .row_inputs = BD_ALL_INPUTS};
}

static bd_status einsum_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_contraction c;
    BD_TRY(bind(node, in, &c, ctx->err));
    return nd_einsum(&c, in, node->input_count, &out[0], ctx);
}

static const bd_operator operators[] = {
    {.name = "Einsum",
     .since_opset = 12,
     .inputs = {1, ND_EINSUM_OPERANDS},
     .dtypes = ND_NUMBERS,
     .attributes = "equation:s!",
     .note = "at most 16 inputs",
     .state_size = sizeof(nd_equation),
     .prepare = einsum_prepare,
     .infer = einsum_infer,
     .stacking = einsum_stacking,
     .flops = einsum_flops,
     .scratch = einsum_scratch,
     .device = BD_DEVICE_LANES,
     .run = einsum_run},
};

BD_OPERATOR_FAMILY(bd_einsum_family, operators);
