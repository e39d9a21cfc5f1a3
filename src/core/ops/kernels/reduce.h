/* src/core/ops/kernels/reduce.h: the vector kernels of reductions on float32. */
#pragma once

#include "core/ops/lines.h"
#include "core/ops/reduce.h"
#include "core/simd/isa.h"

/* As nd_fold_wide, with results in double, for a length from 1 to INT32_MAX. */
typedef void nd_fold_kernel(const nd_lines *lines, void *results);

typedef struct nd_reduce_table {
    nd_fold_kernel *folds[ND_FOLD_COUNT]; /* NULL where there is none */
} nd_reduce_table;

ND_ISA_TABLE(nd_reduce_table, nd_reduce_kernels)
