/* Windows, and the mel scale's filters. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/util.h"
#include "core/nn/signal/signal.h"

void nd_cosine_window(const double a[3], int64_t period, const nd_array *out)
{
    for (int64_t n = 0; n < nd_count(out); n++) {
        double cosine = cos(2 * M_PI * (double)n / (double)period);
        ((double *)out->data)[n] = a[0] - a[1] * cosine + a[2] * (2 * cosine * cosine - 1);
    }
}

static double mel_of(double hertz)
{
    return 2595 * log10(1 + hertz / 700);
}

static double bin_of(const nd_mel_bands *mel, double hertz)
{
    return floor((double)(mel->dft_length + 1) * hertz / (double)mel->sample_rate);
}

/* Band b rises from corner b to b + 1, and falls until b + 2. ONNX spaces them so that the last stops one
 * step short of the upper edge. */
static int64_t corner_bin(const nd_mel_bands *mel, int64_t corner, int64_t bands)
{
    double low = mel_of(mel->low_hertz), step = (mel_of(mel->high_hertz) - low) / (double)(bands + 2);
    double bin = bin_of(mel, 700 * (pow(10, (low + step * (double)corner) / 2595) - 1));
    return BD_MIN((int64_t)fmax(bin, 0), mel->dft_length / 2);
}

bd_status nd_mel_filters(const nd_mel_bands *mel, const nd_array *out, bd_error *err)
{
    int64_t bins = out->shape.dims[0], bands = out->shape.dims[1];
    if (!(mel->low_hertz >= 0 && mel->low_hertz <= mel->high_hertz &&
          bin_of(mel, mel->high_hertz) < (double)bins))
        return bd_fail(
            err, BD_INVALID,
            "the edges are %g and %g Hz; expected them in order, from 0 to half of the sample rate "
            "of %" PRId64,
            mel->low_hertz, mel->high_hertz, mel->sample_rate);
    double *weights = memset(out->data, 0, nd_array_bytes(out));
    int64_t left = corner_bin(mel, 0, bands), peak = corner_bin(mel, 1, bands);
    for (int64_t band = 0; band < bands; band++) {
        int64_t right = corner_bin(mel, band + 2, bands);
        for (int64_t bin = left; bin < peak; bin++)
            weights[bin * bands + band] = (double)(bin - left) / (double)(peak - left);
        weights[peak * bands + band] = 1;
        for (int64_t bin = peak + 1; bin < right; bin++)
            weights[bin * bands + band] = (double)(right - bin) / (double)(right - peak);
        left = peak;
        peak = right;
    }
    return BD_OK;
}
