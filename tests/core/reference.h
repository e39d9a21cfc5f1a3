/* tests/core/reference.h: plain double-precision versions of the ops along axes, and of the product. Each
 * reads its arrays element by element, and returns values that are kept until the end of the test. */
#pragma once

#include "core/fixture.h"

double *reference_reduce(nd_reduce_op op, const nd_array *x, nd_axes axes);
double *reference_arg(nd_arg_op op, const nd_array *x, nd_axes axes);
double *reference_pair(nd_pair_op op, const nd_array *x, const nd_array *y, nd_axes axes);

/* Along the last axis. */
double *reference_softmax(nd_softmax_op op, const nd_array *x);

/* Of two matrices. */
double *reference_product(const nd_array *a, const nd_array *b);
