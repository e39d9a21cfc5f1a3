/* Takes each signal of an array through the FFT by itself, so that its bits depend on no other. */
#include <math.h>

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

INLINE nd_complex point_at(line x, int64_t index, const void *window, bool is_f32)
{
    if (index >= x.count)
        return (nd_complex){0};
    int64_t at = x.first + index * x.step;
    nd_complex point = {get(x.data, at, is_f32),
                        x.to_imaginary ? get(x.data, at + x.to_imaginary, is_f32) : 0};
    return window ? point * get(window, index, is_f32) : point;
}

/* An inverse transform is the forward one between two conjugations. */
INLINE void read_signal(const fourier_job *job, line x, bool is_half, nd_complex *to, bool is_f32)
{
    const nd_fourier *fourier = job->fourier;
    const void *window = fourier->window ? fourier->window->data : NULL;
    int64_t length = job->fft.length;
    for (int64_t k = 0; job->turns && k < length; k++)
        to[k] =
            (nd_complex){point_at(x, 2 * k, window, is_f32)[0], point_at(x, 2 * k + 1, window, is_f32)[0]};
    for (int64_t k = 0; !job->turns && k < length; k++) {
        bool is_mirrored = is_half && 2 * k > length;
        nd_complex point = point_at(x, is_mirrored ? length - k : k, window, is_f32);
        to[k] = fourier->is_inverse != is_mirrored ? nd_conjugate(point) : point;
    }
}

/* Bin k of a real signal, up to half its length. The first and the middle one are exactly real. */
INLINE nd_complex real_bin(const fourier_job *job, const nd_complex *z, int64_t k)
{
    if (!job->turns)
        return k == 0 ? (nd_complex){z[0][0]} : z[k];
    if (k == 0 || k == job->fft.length)
        return (nd_complex){k == 0 ? z[0][0] + z[0][1] : z[0][0] - z[0][1]};
    nd_complex mirrored = nd_conjugate(z[job->fft.length - k]);
    return (z[k] + mirrored + nd_complex_product(nd_times_minus_i(z[k] - mirrored), job->turns[k])) * 0.5;
}

INLINE void write_bins(const fourier_job *job, const nd_complex *z, bool is_real, line out, bool is_f32)
{
    int64_t length = job->fourier->length;
    nd_complex scale = job->fourier->is_inverse ? (nd_complex){1, -1} / (double)length : (nd_complex){1, 1};
    for (int64_t k = 0; k < out.count; k++) {
        nd_complex bin = !is_real          ? z[k]
                         : 2 * k <= length ? real_bin(job, z, k)
                                           : nd_conjugate(real_bin(job, z, length - k));
        bin = bin * scale + 0.0; /* the sign of a zero would decide a phase */
        if (is_real && job->fourier->favours_pi && bin[0] < 0 &&
            (k ? 2 * k == length : length & (length - 1)))
            bin[1] = bin[0] * (is_f32 ? -0x1p-40 : -0x1p-70);
        put(out.data, out.first + k * out.step, is_f32, bin[0]);
        if (out.to_imaginary)
            put(out.data, out.first + k * out.step + out.to_imaginary, is_f32, bin[1]);
    }
}

INLINE void transform_signal(const fourier_job *job, int64_t index, nd_complex *scratch, bool is_f32)
{
    line x = line_of(job->x, index), out = line_of(job->out, index);
    read_signal(job, x, !out.to_imaginary, scratch, is_f32);
    write_bins(job, nd_fft_run(&job->fft, scratch, scratch + job->fft.span), !x.to_imaginary, out, is_f32);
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
        2 * (size_t)job.fft.span * sizeof(nd_complex), transform_signals, &job, ctx->err);
}

bd_status nd_fourier_run(const nd_fourier *fourier, const nd_array *x, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(transform(fourier, x, out, ctx), ctx, "nn", "fourier", .in = {x}, .out = out);
}
