/* src/core/nn/signal/fft.h: the forward transform of one complex sequence, in n log n steps for any length.
 * Private to this folder. */
#pragma once

#include "core/array/array.h"

/* The real and the imaginary part. */
typedef double nd_complex __attribute__((vector_size(2 * sizeof(double))));

static inline nd_complex nd_conjugate(nd_complex a)
{
    return a * (nd_complex){1, -1};
}

static inline nd_complex nd_times_minus_i(nd_complex a)
{
    return nd_conjugate((nd_complex){a[1], a[0]});
}

static inline nd_complex nd_complex_product(nd_complex a, nd_complex b)
{
    return a * b[0] - nd_times_minus_i(a) * b[1];
}

/* roots[k] = exp(-2 pi i k / n), for k < count. */
void nd_fill_roots(int64_t n, int64_t count, nd_complex *roots);

/* Only read once it is planned, so threads may share it. */
typedef struct nd_fft {
    int64_t length;
    int64_t span; /* the length that is really transformed: larger if `length` has a large prime factor */
    const nd_complex *roots;
    const nd_complex *chirp, *filter; /* NULL unless the span is larger */
} nd_fft;

int64_t nd_fft_span(int64_t length);

/* How many numbers a plan's tables take. */
int64_t nd_fft_table_size(int64_t length);

/* The plan borrows `tables`. `spare` has room for a span, and is only used during the call. */
nd_fft nd_fft_plan(int64_t length, nd_complex *tables, nd_complex *spare);

/* Both have room for a span, and both are overwritten. Returns the one that holds the transform of x. */
nd_complex *nd_fft_run(const nd_fft *fft, nd_complex *x, nd_complex *spare);
