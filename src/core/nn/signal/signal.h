/* src/core/nn/signal/signal.h: Fourier transforms, and the windows and filters that go with them. They work
 * in doubles, on the host, and the caller has checked the shapes. */
#pragma once

#include "core/array/context.h"

typedef struct nd_fourier {
    int64_t length; /* from 1 to ND_MAX_FOURIER_LENGTH. A signal is cut to it, or padded with zeros */
    bool is_inverse;
    const nd_array *window; /* NULL, or `length` dense factors for the signal, of its type */
    /* A real signal's first and middle bins are real. With this, a negative one gets an imaginary part far
     * below its last digit, so that the atan2 that PyTorch exports gives it a phase of pi, as in training,
     * and not -pi. onnxruntime's rounding mostly does the same, but for the first bin of a power of two,
     * which is left. */
    bool favours_pi;
} nd_fourier;

#define ND_MAX_FOURIER_LENGTH ((int64_t)1 << 30)

/* Transforms each signal of x [..., points, parts] into out [..., bins, parts], both ND_F32 or both ND_F64
 * and of any strides. One part is a real number, and two a complex one. `out` takes the first bins, up to
 * `length`. If it is real, x is the first half of a symmetric spectrum. */
BD_MUST_USE bd_status nd_fourier_run(const nd_fourier *fourier, const nd_array *x, const nd_array *out,
                                     nd_context *ctx);

/* For one signal whose numbers have that many parts: its operations, and the least bytes of scratch. */
double nd_fourier_flops(const nd_fourier *fourier, int64_t parts);
double nd_fourier_scratch(const nd_fourier *fourier, int64_t parts);

/* out[n] = a[0] - a[1] cos(2 pi n / period) + a[2] cos(4 pi n / period), in a dense vector of doubles. */
void nd_cosine_window(const double a[3], int64_t period, const nd_array *out);

typedef struct nd_mel_bands {
    int64_t dft_length, sample_rate;
    double low_hertz, high_hertz;
} nd_mel_bands;

/* Fills dense doubles [dft_length / 2 + 1, bands] with ONNX's triangular filters. BD_INVALID if an edge lies
 * outside the spectrum. */
BD_MUST_USE bd_status nd_mel_filters(const nd_mel_bands *mel, const nd_array *out, bd_error *err);
