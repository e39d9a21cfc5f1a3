#include "core/nn/matmul/einsum.h"

#include "base/util.h"
#include "core/nn/matmul/matmul.h"
#include "core/ops/copy.h"
#include "core/ops/elementwise.h"
#include "core/ops/reduce.h"

/* Adds each label of the set, in order. */
static void append_set(nd_term *to, uint64_t labels)
{
    for (; labels; labels &= labels - 1)
        to->labels[to->count++] = __builtin_ctzll(labels);
}

/* Fills `out` with x's elements in the order of `wanted`, summed over x's other labels. A label that
 * x has twice walks the diagonal. */
static bd_status collect(const nd_contraction *c, const nd_array *x, const nd_term *axes, nd_term wanted,
                         const nd_array *out, nd_context *ctx)
{
    nd_shape shape = nd_contraction_shape(c, &wanted);
    nd_array target = nd_borrow(out->data, out->dtype, &shape);
    append_set(&wanted, nd_term_labels(axes) & ~nd_term_labels(&wanted));
    nd_array view = {.data = x->data, .dtype = x->dtype, .shape = nd_contraction_shape(c, &wanted)};
    for (int axis = 0; axis < wanted.count; axis++)
        for (int own = 0; own < axes->count; own++)
            if (axes->labels[own] == wanted.labels[axis] && x->shape.dims[own] != 1)
                view.strides[axis] += x->strides[own];
    nd_axes summed = ND_AXIS(wanted.count) - ND_AXIS(shape.rank);
    return summed ? nd_reduce(ND_REDUCE_SUM, &view, summed, &target, ctx) : nd_copy(&view, &target, ctx);
}

/* Makes a stack of matrices, each of whose three axes covers a set of labels. */
static bd_status new_matrices(const nd_contraction *c, nd_dtype dtype, const uint64_t sets[3], nd_term *axes,
                              nd_array *out, nd_context *ctx)
{
    nd_shape shape = {.rank = 3};
    *axes = (nd_term){0};
    for (int i = 0; i < 3; i++) {
        append_set(axes, sets[i]);
        shape.dims[i] = (int64_t)nd_contraction_volume(c, sets[i]);
    }
    return nd_empty(dtype, &shape, ND_C, out, ctx);
}

/* Multiplies *held, whose axes are *axes, by input `index`, and replaces both with the result's. */
static bd_status multiply(const nd_contraction *c, const nd_array *in, size_t index, nd_array *held,
                          nd_term *axes, nd_context *ctx)
{
    const nd_term *own = &c->terms.inputs[index];
    uint64_t needed = c->needed_after[index];
    uint64_t shared = nd_term_labels(axes) & nd_term_labels(own);
    uint64_t batch = shared & needed;
    uint64_t inner = shared & ~needed;
    uint64_t rows = nd_term_labels(axes) & needed & ~shared;
    uint64_t columns = nd_term_labels(own) & needed & ~shared;

    ND_AUTO left = {0};
    ND_AUTO right = {0};
    nd_term order;
    BD_TRY(new_matrices(c, held->dtype, (uint64_t[]){batch, rows, inner}, &order, &left, ctx));
    BD_TRY(collect(c, held, axes, order, &left, ctx));
    BD_TRY(new_matrices(c, held->dtype, (uint64_t[]){batch, inner, columns}, &order, &right, ctx));
    BD_TRY(collect(c, &in[index], own, order, &right, ctx));

    nd_release(held);
    BD_TRY(new_matrices(c, left.dtype, (uint64_t[]){batch, rows, columns}, axes, held, ctx));
    BD_TRY(inner ? nd_matmul_computed(&left, &right, held, ctx)
                 : nd_binary(ND_MUL, &left, &right, held, ctx));
    nd_shape shape = nd_contraction_shape(c, axes);
    nd_buffer *buffer = held->buffer;
    *held = nd_borrow(held->data, held->dtype, &shape);
    held->buffer = buffer;
    return BD_OK;
}

double nd_einsum_scratch(const nd_contraction *c, size_t count)
{
    double most = 0;
    uint64_t held = nd_term_labels(&c->terms.inputs[0]);
    for (size_t i = 1; i < count; i++) {
        uint64_t own = nd_term_labels(&c->terms.inputs[i]), kept = c->needed_after[i] | (held & own);
        double operands = nd_contraction_volume(c, held & kept) + nd_contraction_volume(c, own & kept);
        held = (held | own) & c->needed_after[i];
        most = BD_MAX(most, operands + nd_contraction_volume(c, held));
    }
    return most;
}

bd_status nd_einsum(const nd_contraction *c, const nd_array *in, size_t count, const nd_array *out,
                    nd_context *ctx)
{
    for (size_t i = 0; i < count; i++)
        if (nd_count(&in[i]) == 0)
            return nd_fill(out, 0, ctx);
    ND_AUTO held = nd_borrow_as(&in[0], &in[0].shape);
    nd_term axes = c->terms.inputs[0];
    for (size_t i = 1; i < count; i++)
        BD_TRY(multiply(c, in, i, &held, &axes, ctx));
    return collect(c, &held, &axes, c->terms.output, out, ctx);
}
