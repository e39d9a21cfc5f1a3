/* src/core/profiler/penalty.h: why an op's layouts keep it from the fastest loop. */
#pragma once

#include "core/array/array.h"

typedef enum nd_penalty {
    ND_NON_EWS_ACCESS,
    ND_STRIDED_ACCESS,
    ND_MIXED_ORDER,
    ND_TAD_NON_EWS_ACCESS,
    ND_TAD_STRIDED_ACCESS,
    ND_PENALTY_COUNT,
} nd_penalty;

/* A set of causes. The empty set is the cause NONE. */
typedef unsigned nd_penalties;
#define ND_PENALTY(cause) (1U << (cause))
#define ND_NO_PENALTY 0U

/* "NON_EWS_ACCESS" and so on. */
extern const char *const nd_penalty_names[ND_PENALTY_COUNT];

/* From layouts alone: the shapes need not agree. */
nd_penalties nd_operand_penalties(const nd_array *const *operands, size_t count);

/* For an op along axes, from what nd_tad_layout gives. */
nd_penalties nd_tad_penalties(const nd_array *layout);

/* The orders of up to four operands, as in "F x C x F". */
typedef struct nd_order_string {
    char text[sizeof "C x C x C x C"];
} nd_order_string;
nd_order_string nd_order_text(const nd_array *const *operands, size_t count);
