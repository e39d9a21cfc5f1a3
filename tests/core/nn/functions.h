/* tests/core/nn/functions.h: each ISA's vector functions, callable from a test. */
#pragma once

#include "core/simd/isa.h"

#define EACH_FUNCTION(X)                                                                                     \
    X(exp) X(log) X(tanh) X(sigmoid) X(erf) X(gelu) X(gelu_tanh) X(swish) X(round) X(floor) X(ceil)

/* The function of x, computed in the given lane of a vector. */
typedef float lane_fn(float x, int lane);

typedef struct function_table {
#define DECLARE(name) lane_fn *name;
    EACH_FUNCTION(DECLARE)
} function_table;

ND_ISA_TABLE(function_table, functions)
