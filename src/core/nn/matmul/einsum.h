/* src/core/nn/matmul/einsum.h: Einstein summation, as a chain of batched matrix products. */
#pragma once

#include "core/array/array.h"

enum {
    ND_LABEL_COUNT = 64,
    ND_EINSUM_OPERANDS = 16,
};

/* A label names an axis. Sets of labels are bits. */
#define ND_LABEL(label) (UINT64_C(1) << (label))

typedef struct nd_term {
    int count;
    int labels[ND_MAX_RANK + 1];
} nd_term;

typedef struct nd_equation {
    nd_term inputs[ND_EINSUM_OPERANDS], output;
} nd_equation;

/* The equation for given shapes: a label for every axis, and every label's extent. */
typedef struct nd_contraction {
    nd_equation terms;
    int64_t extents[ND_LABEL_COUNT];
    uint64_t needed_after[ND_EINSUM_OPERANDS]; /* by later inputs or the output */
} nd_contraction;

static inline uint64_t nd_term_labels(const nd_term *of)
{
    uint64_t set = 0;
    for (int i = 0; i < of->count; i++)
        set |= ND_LABEL(of->labels[i]);
    return set;
}

static inline double nd_contraction_volume(const nd_contraction *c, uint64_t labels)
{
    double product = 1;
    for (; labels; labels &= labels - 1)
        product *= (double)c->extents[__builtin_ctzll(labels)];
    return product;
}

static inline nd_shape nd_contraction_shape(const nd_contraction *c, const nd_term *axes)
{
    nd_shape shape = {.rank = axes->count};
    for (int axis = 0; axis < axes->count; axis++)
        shape.dims[axis] = c->extents[axes->labels[axis]];
    return shape;
}

/* From left to right, on numbers of one type. No partial product may have more than ND_MAX_RANK labels. */
BD_MUST_USE bd_status nd_einsum(const nd_contraction *c, const nd_array *in, size_t count,
                                const nd_array *out, nd_context *ctx);

/* The elements that it takes as scratch at least, if no input is empty. */
double nd_einsum_scratch(const nd_contraction *c, size_t count);
