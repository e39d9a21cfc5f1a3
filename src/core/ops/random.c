#include "core/ops/random.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/random.h>

#include "base/util.h"
#include "core/ops/create.h"
#include "core/threads/workers.h"

enum {
    BETWEEN_CHECKS = 1 << 20, /* draws, of whether the request is still wanted */
    CYCLES_PER_DRAW = 40,
};

bd_status nd_random_fresh_key(uint64_t *key, bd_error *err)
{
    while (getrandom(key, sizeof *key, 0) != sizeof *key)
        if (errno != EINTR)
            return bd_fail(err, BD_INTERNAL, "the system gave no random seed: %s", strerror(errno));
    return BD_OK;
}

/* Number `index` of SplitMix64's sequence, in [0, 1). */
static double unit_at(uint64_t key, int64_t index)
{
    return (double)(nd_random_mix(key + (uint64_t)(index + 1) * 0x9e3779b97f4a7c15) >> 11) * 0x1p-53;
}

static double float_at(const nd_array *a, int64_t index)
{
    return a->dtype == ND_F32 ? ((const float *)a->data)[index] : ((const double *)a->data)[index];
}

static void set_float(const nd_array *a, int64_t index, double value)
{
    if (a->dtype == ND_F32)
        ((float *)a->data)[index] = (float)value;
    else
        ((double *)a->data)[index] = value;
}

typedef struct filling {
    uint64_t key;
    double offset, scale;
    double excluded; /* by a uniform draw */
    const nd_array *out;
    int64_t first; /* the draw at which the current loop starts */
} filling;

static void fill_uniform(void *context, int64_t begin, int64_t end)
{
    const filling *f = context;
    for (int64_t i = f->first + begin; i < f->first + end; i++) {
        set_float(f->out, i, f->offset + f->scale * unit_at(f->key, i));
        if (float_at(f->out, i) == f->excluded) /* it was rounded up */
            set_float(f->out, i, f->offset);
    }
}

/* Box and Muller's method gives two elements a draw. */
static void fill_normal(void *context, int64_t begin, int64_t end)
{
    const filling *f = context;
    int64_t count = nd_count(f->out);
    for (int64_t i = 2 * (f->first + begin); i < 2 * (f->first + end); i += 2) {
        double radius = f->scale * sqrt(-2 * log(1 - unit_at(f->key, i)));
        double sine, cosine;
        sincos(2 * M_PI * unit_at(f->key, i + 1), &sine, &cosine);
        set_float(f->out, i, f->offset + radius * cosine);
        if (i + 1 < count)
            set_float(f->out, i + 1, f->offset + radius * sine);
    }
}

static bd_status fill(filling f, int64_t draws, nd_range_fn *fn, nd_context *ctx)
{
    for (; f.first < draws; f.first += BETWEEN_CHECKS) {
        BD_TRY(nd_check_cancelled(ctx));
        nd_parallel_for(BD_MIN(draws - f.first, BETWEEN_CHECKS), CYCLES_PER_DRAW, fn, &f);
    }
    return BD_OK;
}

bd_status nd_random_uniform(uint64_t key, double low, double high, const nd_array *out, nd_context *ctx)
{
    return fill((filling){key, low, high - low, high, out}, nd_count(out), fill_uniform, ctx);
}

bd_status nd_random_normal(uint64_t key, double mean, double deviation, const nd_array *out, nd_context *ctx)
{
    return fill((filling){key, mean, deviation, .out = out}, bd_ceil_div(nd_count(out), 2), fill_normal, ctx);
}

/* Fills in the running sums of a row's weights, and returns the last. */
static double add_up_weights(const nd_array *logits, int64_t row, double *sums)
{
    int64_t classes = logits->shape.dims[1];
    double largest = -INFINITY, total = 0;
    for (int64_t i = 0; i < classes; i++) {
        sums[i] = float_at(logits, row * classes + i);
        largest = isfinite(sums[i]) ? BD_MAX(largest, sums[i]) : largest;
    }
    for (int64_t i = 0; i < classes; i++) {
        total += isfinite(sums[i]) ? exp(sums[i] - largest) : 0;
        sums[i] = total;
    }
    return total;
}

static int64_t first_above(const double *sums, int64_t count, double value)
{
    int64_t low = 0;
    for (int64_t high = count - 1; low < high;) {
        int64_t middle = low + (high - low) / 2;
        if (sums[middle] > value)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

bd_status nd_random_classes(uint64_t key, const nd_array *logits, const nd_array *out, nd_context *ctx)
{
    int64_t classes = logits->shape.dims[1], samples = out->shape.dims[1];
    ND_AUTO sums = {0};
    BD_TRY(nd_empty(ND_F64, ND_SHAPE(classes), ND_C, &sums, ND_HOST(ctx->err)));
    for (int64_t row = 0; row < logits->shape.dims[0]; row++) {
        double total = add_up_weights(logits, row, sums.data);
        if (total == 0)
            return bd_fail(ctx->err, BD_INVALID, "row %" PRId64 " has no finite logit to draw from", row);
        for (int64_t i = row * samples; i < (row + 1) * samples; i++) {
            BD_TRY(nd_check_cancelled(ctx));
            int64_t drawn = first_above(sums.data, classes, total * unit_at(key, i));
            if (out->dtype == ND_I32)
                ((int32_t *)out->data)[i] = (int32_t)drawn;
            else
                ((int64_t *)out->data)[i] = drawn;
        }
    }
    return BD_OK;
}
