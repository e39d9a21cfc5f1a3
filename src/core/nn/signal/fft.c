/* Stockham's mixed-radix method, and Bluestein's for lengths with a large prime factor. KISS FFT would take
 * quadratic time over those, and Debian builds it only for float32. */
#include "core/nn/signal/fft.h"

#include <math.h>
#include <string.h>

#include "base/util.h"

enum {
    MAX_RADIX = 31,
    NEAR_ROOTS = 32,
};

#define INLINE static inline __attribute__((always_inline))

static nd_complex root_of(int64_t k, int64_t n)
{
    double sine, cosine;
    sincos(-2 * M_PI * (double)k / (double)n, &sine, &cosine);
    return (nd_complex){cosine, sine};
}

/* Most roots are a product of two, which is several times as fast as sincos and nearly as exact. */
void nd_fill_roots(int64_t n, int64_t count, nd_complex *roots)
{
    for (int64_t k = 0; k < count; k++) {
        int64_t near = k % NEAR_ROOTS;
        roots[k] = near == k || near == 0 ? root_of(k, n) : nd_complex_product(roots[k - near], roots[near]);
    }
}

/* 0 if n has no small factor. */
static int next_radix(int64_t n)
{
    if (n % 4 == 0)
        return 4;
    for (int radix = 2; radix <= MAX_RADIX; radix++)
        if (n % radix == 0)
            return radix;
    return 0;
}

int64_t nd_fft_span(int64_t length)
{
    int64_t rest = length;
    while (next_radix(rest))
        rest /= next_radix(rest);
    if (rest == 1)
        return length;
    int64_t best = INT64_MAX;
    for (int odd = 1; odd <= 5; odd += 2) {
        int64_t span = odd;
        while (span < 2 * length - 1)
            span *= 2;
        best = BD_MIN(best, span);
    }
    return best;
}

int64_t nd_fft_table_size(int64_t length)
{
    int64_t span = nd_fft_span(length);
    return span == length ? span : 2 * span + length;
}

/* The transform of an odd number of points, whose roots lie `step` apart. Outputs j and radix - j share
 * their sums. */
INLINE void odd_butterfly(int radix, const nd_complex *a, const nd_complex *roots, int64_t step,
                          nd_complex *b)
{
    b[0] = a[0];
    for (int j = 1; 2 * j < radix; j++) {
        nd_complex even = a[0], odd = {0};
        for (int k = 1, turn = j; 2 * k < radix; k++, turn += j - (turn + j < radix ? 0 : radix)) {
            even += (a[k] + a[radix - k]) * roots[turn * step][0];
            odd += (a[k] - a[radix - k]) * roots[turn * step][1];
        }
        b[0] += a[j] + a[radix - j];
        b[j] = even - nd_times_minus_i(odd);
        b[radix - j] = even + nd_times_minus_i(odd);
    }
}

INLINE void butterfly(int radix, const nd_complex *a, const nd_complex *roots, int64_t step, nd_complex *b)
{
    if (radix == 2) {
        b[0] = a[0] + a[1];
        b[1] = a[0] - a[1];
    } else if (radix == 4) {
        nd_complex turned = nd_times_minus_i(a[1] - a[3]);
        b[0] = (a[0] + a[2]) + (a[1] + a[3]);
        b[1] = (a[0] - a[2]) + turned;
        b[2] = (a[0] + a[2]) - (a[1] + a[3]);
        b[3] = (a[0] - a[2]) - turned;
    } else {
        odd_butterfly(radix, a, roots, step, b);
    }
}

/* Splits each of `count` interleaved sequences into `radix` shorter ones. */
INLINE void split(const nd_fft *fft, int radix, int64_t count, const nd_complex *restrict x,
                  nd_complex *restrict y)
{
    const nd_complex *roots = fft->roots;
    int64_t step = fft->span / radix;
    for (int64_t first = 0; first < step; first += count) {
        for (int64_t sequence = 0; sequence < count; sequence++) {
            nd_complex a[MAX_RADIX], b[MAX_RADIX];
#pragma GCC unroll 5
            for (int k = 0; k < radix; k++)
                a[k] = x[first + sequence + k * step];
            butterfly(radix, a, roots, step, b);
#pragma GCC unroll 5
            for (int j = 0; j < radix; j++)
                y[first * radix + j * count + sequence] =
                    j == 0 || first == 0 ? b[j] : nd_complex_product(b[j], roots[j * first]);
        }
    }
}

static nd_complex *transform_span(const nd_fft *fft, nd_complex *x, nd_complex *spare)
{
    for (int64_t count = 1; count < fft->span;) {
        int radix = next_radix(fft->span / count);
        if (radix == 4)
            split(fft, 4, count, x, spare);
        else if (radix == 2)
            split(fft, 2, count, x, spare);
        else if (radix == 3)
            split(fft, 3, count, x, spare);
        else if (radix == 5)
            split(fft, 5, count, x, spare);
        else
            split(fft, radix, count, x, spare);
        nd_complex *result = spare;
        spare = x;
        x = result;
        count *= radix;
    }
    return x;
}

nd_fft nd_fft_plan(int64_t length, nd_complex *tables, nd_complex *spare)
{
    int64_t span = nd_fft_span(length);
    nd_fft fft = {length, span, tables};
    nd_fill_roots(span, span, tables);
    if (span == length)
        return fft;

    nd_complex *filter = memset(tables + span, 0, (size_t)span * sizeof *filter), *chirp = filter + span;
    /* The square is kept below a whole turn in integers, or a long chirp would lose its digits. */
    for (int64_t k = 0, square = 0; k < length; square = (square + 2 * k + 1) % (2 * length), k++) {
        chirp[k] = root_of(square, 2 * length);
        filter[k] = filter[k ? span - k : 0] = nd_conjugate(chirp[k]) / (double)span;
    }
    fft.chirp = chirp;
    fft.filter = memmove(filter, transform_span(&fft, filter, spare), (size_t)span * sizeof *filter);
    return fft;
}

nd_complex *nd_fft_run(const nd_fft *fft, nd_complex *x, nd_complex *spare)
{
    if (!fft->chirp)
        return transform_span(fft, x, spare);

    /* A convolution with the chirp. Between conjugates, a forward transform is an inverse one. */
    for (int64_t k = 0; k < fft->span; k++)
        x[k] = k < fft->length ? nd_complex_product(x[k], fft->chirp[k]) : (nd_complex){0};
    const nd_complex *spectrum = transform_span(fft, x, spare);
    for (int64_t k = 0; k < fft->span; k++)
        x[k] = nd_conjugate(nd_complex_product(spectrum[k], fft->filter[k]));
    const nd_complex *convolved = transform_span(fft, x, spare);
    for (int64_t k = 0; k < fft->length; k++)
        x[k] = nd_complex_product(nd_conjugate(convolved[k]), fft->chirp[k]);
    return x;
}
