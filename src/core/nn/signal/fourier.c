/* Takes each signal of an array through the FFT by itself, so that its bits depend on no other. */
#include <math.h>
#include <string.h>

#include "core/nn/common/scratch.h"
#include "core/nn/signal/fft.h"
#include "core/nn/signal/signal.h"
#include "core/ops/create.h"
#include "core/profiler/record.h"

#define INLINE static inline __attribute__((always_inline))

typedef struct fourier_job {
    const nd_fourier *fourier;
    const nd_array *x, *out;
    nd_fft fft;
    const nd_complex *turns; /* NULL unless the points are paired; then the first roots of the whole length */
    const atomic_bool *is_cancelled;
} fourier_job;

/* One signal of an array. */
typedef struct line {
    void *data;
    int64_t first, count, step;
    int64_t to_imaginary; /* 0 if it is real */
} line;

/* Two real points make one complex one, which halves the work. */
static bool pairs_points(const nd_fourier *fourier, int64_t parts)
{
    return parts == 1 && fourier->length % 2 == 0;
}

static int64_t complex_length(const nd_fourier *fourier, int64_t parts)
{
    return pairs_points(fourier, parts) ? fourier->length / 2 : fourier->length;
}

static int64_t table_size(const nd_fourier *fourier, int64_t parts)
{
    int64_t length = complex_length(fourier, parts);
    return nd_fft_table_size(length) + (pairs_points(fourier, parts) ? length : 0);
}

/* These are not vector operations, so each counts as several. */
double nd_fourier_flops(const nd_fourier *fourier, int64_t parts)
{
    int64_t length = complex_length(fourier, parts), span = nd_fft_span(length);
    return (span == length ? 40 : 80) * (double)span * (log2((double)span) + 2);
}

double nd_fourier_scratch(const nd_fourier *fourier, int64_t parts)
{
    return (double)(table_size(fourier, parts) + 2 * nd_fft_span(complex_length(fourier, parts))) *
           sizeof(nd_complex);
}

static line line_of(const nd_array *a, int64_t index)
{
    int along = a->shape.rank - 2;
    line l = {a->data, 0, a->shape.dims[along], a->strides[along],
              a->shape.dims[along + 1] == 2 ? a->strides[along + 1] : 0};
    for (int axis = along - 1; axis >= 0; index /= a->shape.dims[axis--])
        l.first += index % a->shape.dims[axis] * a->strides[axis];
    return l;
}

INLINE double get(const void *data, int64_t at, bool is_f32)
{
    return is_f32 ? ((const float *)data)[at] : ((const double *)data)[at];
}

INLINE void put(void *data, int64_t at, bool is_f32, double value)
{
    if (is_f32)
        ((float *)data)[at] = (float)value;
    else
        ((double *)data)[at] = value;
}

/* Copies one part of the first `count` points, times the window, to every `step`th double. */
INLINE void read_part(line x, int64_t count, const nd_array *window, double *to, int64_t step, bool is_f32)
{
    const void *factors = window ? window->data : NULL;
    for (int64_t k = 0; factors && k < count; k++)
        to[k * step] = get(x.data, x.first + k * x.step, is_f32) * get(factors, k, is_f32);
    for (int64_t k = 0; !factors && k < count; k++)
        to[k * step] = get(x.data, x.first + k * x.step, is_f32);
}

/* An inverse transform is the forward one between two conjugations. */
INLINE void read_signal(const fourier_job *job, line x, bool is_half, nd_complex *z, bool is_f32)
{
    const nd_fourier *fourier = job->fourier;
    int64_t length = fourier->length, count = BD_MIN(x.count, is_half ? length / 2 + 1 : length);
    double *parts = memset(z, 0, (size_t)job->fft.length * sizeof *z);
    read_part(x, count, fourier->window, parts, job->turns ? 1 : 2, is_f32);
    if (!x.to_imaginary)
        return;
    x.first += x.to_imaginary;
    read_part(x, count, fourier->window, parts + 1, 2, is_f32);
    for (int64_t k = 1; is_half && 2 * k < length; k++)
        z[length - k] = nd_conjugate(z[k]);
    for (int64_t k = 0; fourier->is_inverse && k < length; k++)
        z[k] = nd_conjugate(z[k]);
}

/* From the transform of paired points to the real signal's bins, of which there is one more. */
static void unpair(const fourier_job *job, nd_complex *z)
{
    int64_t half = job->fft.length;
    const nd_complex *turns = job->turns;
    z[half] = (nd_complex){z[0][0] - z[0][1]};
    z[0] = (nd_complex){z[0][0] + z[0][1]};
    for (int64_t k = 1; 2 * k <= half; k++) {
        nd_complex a = z[k] * 0.5, b = nd_conjugate(z[half - k]) * 0.5;
        nd_complex odd = nd_complex_product(nd_times_minus_i(a - b), turns[k]);
        z[k] = a + b + odd;
        z[half - k] = nd_conjugate(a + b - odd);
    }
}

/* Leaves a real signal's bins up to the middle one. */
static void finish_real_bins(const fourier_job *job, nd_complex *z)
{
    int64_t length = job->fourier->length;
    if (job->turns)
        unpair(job, z);
    z[0][1] = 0;
    if (!job->fourier->favours_pi)
        return;
    double trace = job->x->dtype == ND_F32 ? 0x1p-40 : 0x1p-70;
    if (length & (length - 1))
        z[0][1] = fmax(-z[0][0], 0) * trace;
    if (job->turns)
        z[length / 2][1] = fmax(-z[length / 2][0], 0) * trace;
}

INLINE void write_bin(line out, int64_t k, nd_complex bin, bool is_f32)
{
    bin += 0.0; /* the sign of a zero would decide a phase */
    put(out.data, out.first + k * out.step + out.to_imaginary, is_f32, bin[1]);
    put(out.data, out.first + k * out.step, is_f32, bin[0]); /* last, as a real output has only this */
}

INLINE void transform_signal(const fourier_job *job, int64_t index, nd_complex *scratch, bool is_f32)
{
    int64_t length = job->fourier->length;
    line x = line_of(job->x, index), out = line_of(job->out, index);
    read_signal(job, x, !out.to_imaginary, scratch, is_f32);
    nd_complex *z = nd_fft_run(&job->fft, scratch, scratch + job->fft.span);
    if (!x.to_imaginary)
        finish_real_bins(job, z);

    nd_complex scale = job->fourier->is_inverse ? (nd_complex){1, -1} / (double)length : (nd_complex){1, 1};
    int64_t direct = x.to_imaginary ? out.count : BD_MIN(out.count, length / 2 + 1);
    for (int64_t k = 0; k < direct; k++)
        write_bin(out, k, z[k] * scale, is_f32);
    for (int64_t k = direct; k < out.count; k++)
        write_bin(out, k, nd_conjugate(z[length - k]) * scale, is_f32);
}

static bd_status transform_signals(const void *context, int64_t begin, int64_t end, void *scratch,
                                   bd_error *err)
{
    const fourier_job *job = context;
    for (int64_t index = begin; index < end; index++) {
        BD_TRY(nd_check_cancelled(&(nd_context){err, .is_cancelled = job->is_cancelled}));
        if (job->x->dtype == ND_F32)
            transform_signal(job, index, scratch, true);
        else
            transform_signal(job, index, scratch, false);
    }
    return BD_OK;
}

static bd_status allocate(int64_t count, nd_array *out, bd_error *err)
{
    return nd_empty(ND_F64, ND_SHAPE(count, 2), ND_C, out, ND_HOST(err));
}

static bd_status plan_job(fourier_job *job, int64_t parts, nd_complex *tables, bd_error *err)
{
    int64_t length = complex_length(job->fourier, parts);
    ND_AUTO spare = {0};
    BD_TRY(allocate(nd_fft_span(length), &spare, err));
    if (pairs_points(job->fourier, parts)) {
        nd_fill_roots(2 * length, length, tables);
        job->turns = tables;
        tables += length;
    }
    job->fft = nd_fft_plan(length, tables, spare.data);
    return BD_OK;
}

static bd_status transform(const nd_fourier *fourier, const nd_array *x, const nd_array *out, nd_context *ctx)
{
    int64_t parts = x->shape.dims[x->shape.rank - 1];
    fourier_job job = {fourier, x, out, .is_cancelled = ctx->is_cancelled};
    ND_AUTO tables = {0};
    BD_TRY(allocate(table_size(fourier, parts), &tables, ctx->err));
    BD_TRY(plan_job(&job, parts, tables.data, ctx->err));
    return nd_parallel_with_scratch(
        nd_shape_span(&x->shape, 0, x->shape.rank - 2), (int64_t)(nd_fourier_flops(fourier, parts) / 16),
        (size_t)(2 * job.fft.span + 1) * sizeof(nd_complex), transform_signals, &job, ctx->err);
}

bd_status nd_fourier_run(const nd_fourier *fourier, const nd_array *x, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(transform(fourier, x, out, ctx), ctx, "nn", "fourier", .in = {x}, .out = out);
}
