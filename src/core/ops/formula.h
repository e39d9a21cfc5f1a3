/* src/core/ops/formula.h: several element-wise ops in one pass over memory, to the bits that they give apart.
 * Only on the host. */
#pragma once

#include "core/ops/elementwise.h"

enum {
    ND_FORMULA_INPUTS = 12,
    ND_FORMULA_TERMS = 16,
};

/* A term reads the formula's inputs by their index, and earlier terms by this. */
#define ND_RESULT_OF(term) (ND_FORMULA_INPUTS + (term))

typedef enum nd_term_kind {
    ND_TERM_NUMBER, /* alpha, as float32 */
    ND_TERM_CAST,
    ND_TERM_UNARY,
    ND_TERM_BINARY, /* of one type, even for ND_POW */
    ND_TERM_CLIP,
    ND_TERM_WHERE,
} nd_term_kind;

typedef struct nd_term {
    nd_term_kind kind;
    nd_dtype dtype; /* of its result */
    int in[3];      /* in the order of the op's arguments */
    int op;         /* an nd_unary_op or an nd_binary_op */
    float alpha, beta;
} nd_term;

/* The last term is the result, and is no ND_TERM_NUMBER. */
typedef struct nd_formula {
    int count;
    nd_term terms[ND_FORMULA_TERMS];
} nd_formula;

static inline int nd_term_arity(const nd_term *term)
{
    return (const int[]){0, 1, 1, 2, 3, 3}[term->kind];
}

/* Appends a term to a formula that has room, and returns its ND_RESULT_OF. */
static inline int nd_formula_add(nd_formula *formula, nd_term term)
{
    formula->terms[formula->count] = term;
    return ND_RESULT_OF(formula->count++);
}

/* The caller has checked that each op takes its types, which are not strings, and that the inputs broadcast
 * to `out`. That is dense and in c order, and may be an input but overlaps none otherwise. A term with fewer
 * elements than `out` is worked out first, into scratch. Nothing is written on failure. */
BD_MUST_USE bd_status nd_evaluate(const nd_formula *formula, const nd_array *in, const nd_array *out,
                                  nd_context *ctx);

/* The bytes of that scratch. */
double nd_formula_scratch(const nd_formula *formula, const nd_array *in, const nd_array *out);
