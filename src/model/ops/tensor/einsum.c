/* Einsum, as a chain of batched matrix products from left to right. */
#include <string.h>

#include "core/ops/blas.h"
#include "core/ops/elementwise.h"
#include "core/ops/reduce.h"
#include "model/ops/tensor/tensor.h"

/* A label is a letter's place in `letters`, or ELLIPSIS plus a place among the axes that "..." covers,
 * counted from the right. Sets of labels are bits. */
static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
enum {
    ELLIPSIS = sizeof letters - 1,
    LABEL_COUNT = ELLIPSIS + ND_MAX_RANK,
    MAX_OPERANDS = 16,
    MAX_PARTIAL = 1 << 28, /* elements of a partial product that is larger than every input and the output */
};
#define LABEL(label) (UINT64_C(1) << (label))

typedef struct term {
    int count;
    int labels[ND_MAX_RANK + 1];
} term;

typedef struct equation {
    term inputs[MAX_OPERANDS], output;
} equation;

static bd_status append_label(term *to, int label, bd_error *err)
{
    if (to->count == (int)BD_COUNT(to->labels))
        return bd_fail(err, BD_UNSUPPORTED, "a term of the equation has more than %d axes", ND_MAX_RANK);
    to->labels[to->count++] = label;
    return BD_OK;
}

static uint64_t labels_of(const term *of)
{
    uint64_t set = 0;
    for (int i = 0; i < of->count; i++)
        set |= LABEL(of->labels[i]);
    return set;
}

/* Reads up to the next comma, arrow or end. */
static bd_status parse_term(const char **text, term *out, bd_error *err)
{
    for (; **text && **text != ',' && strncmp(*text, "->", 2) != 0; ++*text) {
        const char *letter = strchr(letters, **text);
        if (letter) {
            BD_TRY(append_label(out, (int)(letter - letters), err));
        } else if (strncmp(*text, "...", 3) == 0 && !(labels_of(out) & LABEL(ELLIPSIS))) {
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
    equation *state = node->state;
    const char *text = bd_attr_string(node, "equation", "");
    uint64_t seen = 0;
    uint64_t repeated = 0;
    for (size_t i = 0; i < node->input_count; i++) {
        if (!node->inputs[i] || (i > 0 && *text++ != ','))
            return bd_fail(err, BD_INVALID, "the equation's terms do not match the node's inputs");
        BD_TRY(parse_term(&text, &state->inputs[i], err));
        for (int axis = 0; axis < state->inputs[i].count; axis++) {
            repeated |= seen & LABEL(state->inputs[i].labels[axis]);
            seen |= LABEL(state->inputs[i].labels[axis]);
        }
    }
    if (*text == '-') {
        text += 2;
        BD_TRY(parse_term(&text, &state->output, err));
    } else {
        BD_TRY(append_label(&state->output, ELLIPSIS, err));
        for (int label = 0; label < ELLIPSIS; label++)
            if (seen & ~repeated & LABEL(label))
                BD_TRY(append_label(&state->output, label, err));
    }
    uint64_t produced = labels_of(&state->output);
    if (*text || (produced & ~(seen | LABEL(ELLIPSIS))) ||
        __builtin_popcountll(produced) != state->output.count)
        return bd_fail(err, BD_INVALID,
                       "the equation needs a term for each input, and an output that names their axes once");
    return bd_prepare_alike(node, err);
}

/* The equation for given shapes: a label for every axis, and every label's extent. */
typedef struct contraction {
    equation terms;
    int64_t extents[LABEL_COUNT];
    uint64_t needed_after[MAX_OPERANDS]; /* by later inputs or the output */
} contraction;

static bd_status spell_out(const term *from, int ellipsis_rank, term *to, bd_error *err)
{
    for (int i = 0; i < from->count; i++)
        for (int place = from->labels[i] == ELLIPSIS ? ellipsis_rank : 1; place > 0; place--)
            BD_TRY(append_label(to, from->labels[i] + place - 1, err));
    return BD_OK;
}

static bd_status bind_operand(const term *written, const nd_array *a, term *out, int64_t *extents,
                              bd_error *err)
{
    bool has_ellipsis = labels_of(written) & LABEL(ELLIPSIS);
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

static bd_status bind(const bd_node *node, const nd_array *in, contraction *out, bd_error *err)
{
    const equation *written = node->state;
    *out = (contraction){0};
    for (int label = 0; label < LABEL_COUNT; label++)
        out->extents[label] = 1;
    uint64_t later = 0;
    for (size_t i = node->input_count; i-- > 0;) {
        BD_TRY(bind_operand(&written->inputs[i], &in[i], &out->terms.inputs[i], out->extents, err));
        out->needed_after[i] = later;
        later |= labels_of(&out->terms.inputs[i]);
    }
    BD_TRY(spell_out(&written->output, __builtin_popcountll(later >> ELLIPSIS), &out->terms.output, err));
    for (size_t i = 0; i < node->input_count; i++)
        out->needed_after[i] |= labels_of(&out->terms.output);
    return BD_OK;
}

static double volume(const contraction *c, uint64_t labels)
{
    double product = 1;
    for (; labels; labels &= labels - 1)
        product *= (double)c->extents[__builtin_ctzll(labels)];
    return product;
}

static nd_shape shape_of(const contraction *c, const term *axes)
{
    nd_shape shape = {.rank = axes->count};
    for (int axis = 0; axis < axes->count; axis++)
        shape.dims[axis] = c->extents[axes->labels[axis]];
    return shape;
}

/* Refuses a chain whose partial products are out of proportion, and adds up its operations. */
static bd_status measure_chain(const bd_node *node, const nd_array *in, const contraction *c, double *flops,
                               bd_error *err)
{
    double limit = BD_MAX(MAX_PARTIAL, volume(c, labels_of(&c->terms.output)));
    for (size_t i = 0; i < node->input_count; i++)
        limit = BD_MAX(limit, (double)nd_count(&in[i]));
    uint64_t held = 0;
    for (size_t i = 0; i < node->input_count; i++) {
        uint64_t own = labels_of(&c->terms.inputs[i]);
        *flops += 2 * volume(c, held | own);
        held = (held | own) & c->needed_after[i];
        if (__builtin_popcountll(held) > ND_MAX_RANK || BD_MAX(volume(c, held), volume(c, own)) > limit)
            return bd_fail(err, BD_TOO_LARGE, "the product of the first %zu inputs would be too large",
                           i + 1);
    }
    return BD_OK;
}

static bd_status einsum_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    contraction c;
    double flops = 0;
    BD_TRY(bind(node, in, &c, err));
    BD_TRY(bd_set_rank(&out[0].shape, c.terms.output.count, err));
    out[0].shape = shape_of(&c, &c.terms.output);
    return measure_chain(node, in, &c, &flops, err);
}

static double einsum_flops(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED)
{
    contraction c;
    bd_error unused;
    double flops = 0;
    return bind(node, in, &c, &unused) == BD_OK && measure_chain(node, in, &c, &flops, &unused) == BD_OK
               ? flops
               : 0;
}

/* Only an axis that leads every term stays out of the matrices, whose bits depend on their extents. */
static void einsum_stacking(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED,
                            bd_stacking *stacking)
{
    contraction c;
    bd_error unused;
    if (bind(node, in, &c, &unused) != BD_OK || c.terms.output.count == 0)
        return;
    int first = c.terms.output.labels[0];
    for (size_t i = 0; i < node->input_count; i++) {
        const term *own = &c.terms.inputs[i];
        for (int axis = 0; axis < BD_MAX(own->count, 1); axis++)
            if ((axis < own->count && own->labels[axis] == first) != (axis == 0))
                return;
    }
    *stacking = (bd_stacking){.leading = 1, .row_inputs = BD_ALL_INPUTS};
}

/* Adds each label of the set, in order. */
static void append_set(term *to, uint64_t labels)
{
    for (; labels; labels &= labels - 1)
        to->labels[to->count++] = __builtin_ctzll(labels);
}

/* Fills `out` with x's elements in the order of `wanted`, summed over x's other labels. A label that
 * x has twice walks the diagonal. */
static bd_status collect(const contraction *c, const nd_array *x, const term *axes, term wanted,
                         const nd_array *out, bd_error *err)
{
    nd_shape shape = shape_of(c, &wanted);
    nd_array target = nd_borrow(out->data, out->dtype, &shape);
    append_set(&wanted, labels_of(axes) & ~labels_of(&wanted));
    nd_array view = {.data = x->data, .dtype = x->dtype, .shape = shape_of(c, &wanted)};
    for (int axis = 0; axis < wanted.count; axis++)
        for (int own = 0; own < axes->count; own++)
            if (axes->labels[own] == wanted.labels[axis] && x->shape.dims[own] != 1)
                view.strides[axis] += x->strides[own];
    nd_axes summed = ND_AXIS(wanted.count) - ND_AXIS(shape.rank);
    return summed ? nd_reduce(ND_REDUCE_SUM, &view, summed, &target, err) : nd_copy(&view, &target, err);
}

/* Makes a stack of matrices, each of whose three axes covers a set of labels. */
static bd_status new_matrices(const contraction *c, nd_dtype dtype, const uint64_t sets[3], term *axes,
                              nd_array *out, bd_error *err)
{
    nd_shape shape = {.rank = 3};
    *axes = (term){0};
    for (int i = 0; i < 3; i++) {
        append_set(axes, sets[i]);
        shape.dims[i] = (int64_t)volume(c, sets[i]);
    }
    return nd_empty(dtype, &shape, ND_C, out, err);
}

/* Multiplies *held, whose axes are *axes, by input `index`, and replaces both with the result's. */
static bd_status multiply(const contraction *c, const nd_array *in, size_t index, nd_array *held, term *axes,
                          bd_error *err)
{
    const term *own = &c->terms.inputs[index];
    uint64_t needed = c->needed_after[index];
    uint64_t shared = labels_of(axes) & labels_of(own);
    uint64_t batch = shared & needed;
    uint64_t inner = shared & ~needed;
    uint64_t rows = labels_of(axes) & needed & ~shared;
    uint64_t columns = labels_of(own) & needed & ~shared;

    ND_AUTO left = {0};
    ND_AUTO right = {0};
    term order;
    BD_TRY(new_matrices(c, held->dtype, (uint64_t[]){batch, rows, inner}, &order, &left, err));
    BD_TRY(collect(c, held, axes, order, &left, err));
    BD_TRY(new_matrices(c, held->dtype, (uint64_t[]){batch, inner, columns}, &order, &right, err));
    BD_TRY(collect(c, &in[index], own, order, &right, err));

    nd_release(held);
    BD_TRY(new_matrices(c, left.dtype, (uint64_t[]){batch, rows, columns}, axes, held, err));
    BD_TRY(inner ? nd_matmul(&left, &right, held, err) : nd_binary(ND_MUL, &left, &right, held, err));
    nd_shape shape = shape_of(c, axes);
    nd_buffer *buffer = held->buffer;
    *held = nd_borrow(held->data, held->dtype, &shape);
    held->buffer = buffer;
    return BD_OK;
}

static bd_status einsum_run(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    for (size_t i = 0; i < node->input_count; i++)
        if (nd_count(&in[i]) == 0)
            return nd_fill(&out[0], 0, err);
    contraction c;
    BD_TRY(bind(node, in, &c, err));
    ND_AUTO held = nd_borrow(in[0].data, in[0].dtype, &in[0].shape);
    term axes = c.terms.inputs[0];
    for (size_t i = 1; i < node->input_count; i++)
        BD_TRY(multiply(&c, in, i, &held, &axes, err));
    return collect(&c, &held, &axes, c.terms.output, &out[0], err);
}

static const bd_operator operators[] = {
    {.name = "Einsum",
     .since_opset = 12,
     .inputs = {1, MAX_OPERANDS},
     .outputs = {1, 1},
     .dtypes = ND_NUMBERS,
     .attributes = "equation:s!",
     .note = "at most 16 inputs",
     .state_size = sizeof(equation),
     .prepare = einsum_prepare,
     .infer = einsum_infer,
     .stacking = einsum_stacking,
     .flops = einsum_flops,
     .device = BD_DEVICE_LANES,
     .run = einsum_run},
};

BD_OPERATOR_FAMILY(bd_einsum_family, operators);
