/* src/core/nn/norm.h: layer and RMS normalisation. See epilogue.h for the rules. */
#pragma once

#include "core/array/array.h"

typedef struct nd_norm {
    int axes; /* how many of the last axes make one row */
    float epsilon;
    bool rms;                 /* divide by the root mean square, and subtract no mean */
    const nd_array *scale;    /* NULL, or as many elements as a row */
    const nd_array *bias;     /* likewise */
    const nd_array *residual; /* NULL, or as many elements as x, to which it is added first */
    const nd_array *sum;      /* NULL, or with a residual receives x + residual; it may be either of them */
} nd_norm;

/* out has as many elements as x, and may be x or the residual. */
BD_MUST_USE bd_status nd_layer_norm(const nd_array *x, const nd_norm *norm, const nd_array *out,
                                    bd_error *err);
