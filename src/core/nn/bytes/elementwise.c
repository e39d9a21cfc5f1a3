#include <string.h>

#include "core/nn/bytes/kernels.h"
#include "core/nn/common/checks.h"
#include "core/nn/quantize/kernels.h"
#include "core/profiler/record.h"
#include "core/threads/workers.h"

enum {
    PIECE = 16 << 10,      /* bytes that a thread takes at a time */
    WIDEST_VECTOR = 64,    /* in bytes */
    LONGEST_PERIOD = 2048, /* to which short rows of terms are repeated, so that they fill vectors */
    SUMMED_COLUMNS = 256,
    SUMMED_ROWS = 1 << 12, /* at a time, so that a strip of them stays in the cache */
};

typedef struct flat_job {
    const nd_array *x, *out;
    const uint8_t *table;                 /* or */
    const nd_byte_arithmetic *arithmetic; /* of two whole arrays */
} flat_job;

static void run_pieces(void *context, int64_t begin, int64_t end)
{
    const flat_job *job = context;
    int64_t first = begin * PIECE, count = BD_MIN(end * PIECE, nd_count(job->out)) - first;
    uint8_t *out = (uint8_t *)job->out->data + first;
    if (job->table)
        nd_bytes_current()->look_up((const uint8_t *)job->x->data + first, count, job->table, out);
    else
        nd_bytes_current()->combine(job->arithmetic, first, count, out);
}

static bd_status run_flat(flat_job *job, bd_error *err)
{
    BD_TRY(nd_check_dense("the input", job->x, ND_BYTE_TYPES, nd_count(job->x), err));
    BD_TRY(nd_check_dense("the output", job->out, ND_BYTE_TYPES, nd_count(job->x), err));
    nd_parallel_for(bd_ceil_div(nd_count(job->x), PIECE), PIECE / 4, run_pieces, job);
    return BD_OK;
}

bd_status nd_look_up_bytes(const nd_array *x, const uint8_t table[ND_BYTE_VALUES], const nd_array *out,
                           nd_context *ctx)
{
    return ND_PROFILED(run_flat(&(flat_job){x, out, table}, ctx->err), ctx, "nn", "look_up", .in = {x},
                       .out = out);
}

/* A result as [any, blocks, rows, columns], where an operand is [blocks, 1, columns]. */
typedef struct repetition {
    int64_t blocks, rows, columns;
} repetition;

static bool find_repetition(const nd_shape *operand, const nd_shape *out, repetition *r)
{
    int missing = out->rank - operand->rank, axis = out->rank - 1;
    int64_t extents[] = {1, 1, 1, 1}; /* from the last on */
    for (size_t part = 0; part < BD_COUNT(extents); part++)
        for (; axis >= 0 &&
               (axis < missing ? 1 : operand->dims[axis - missing]) == (part % 2 ? 1 : out->dims[axis]);
             axis--)
            extents[part] *= out->dims[axis];
    *r = (repetition){extents[2], extents[1], extents[0]};
    return missing >= 0 && axis < 0;
}

static const nd_array *other_operand(const nd_byte_arithmetic *a)
{
    return a->factor.array ? a->factor.array : a->addend.array;
}

bool nd_byte_arithmetic_fits(const nd_byte_arithmetic *a, const nd_shape *out)
{
    const nd_array *factor = a->factor.array, *addend = a->addend.array;
    return nd_shape_equal(&a->x.array->shape, out) &&
           find_repetition(&other_operand(a)->shape, out, &(repetition){0}) &&
           (!factor || !addend || nd_shape_equal(&factor->shape, &addend->shape));
}

typedef struct scaling_job {
    const nd_byte_arithmetic *arithmetic;
    repetition shape;
    int64_t piece_rows, down, across; /* how a block is cut */
    uint8_t *out;
} scaling_job;

/* `count` real values of an operand, times a factor, or only the factor if there is no operand. */
static void find_terms(nd_reals operand, int64_t first, int64_t count, float factor, float *terms)
{
    if (operand.array && operand.array->dtype == ND_U8) {
        nd_quantization scaled = {operand.grid.scale * factor, operand.grid.zero_point};
        nd_quantize_current()->dequantize((const uint8_t *)operand.array->data + first, count, scaled, ND_U8,
                                          terms);
    } else {
        for (int64_t i = 0; i < count; i++)
            terms[i] = operand.array ? nd_floats_of(operand.array)[first + i] * factor : factor;
    }
}

static void scale_pieces(void *context, int64_t begin, int64_t end)
{
    const scaling_job *job = context;
    const nd_byte_arithmetic *a = job->arithmetic;
    const repetition *r = &job->shape;
    float terms[2][LONGEST_PERIOD + WIDEST_VECTOR];
    for (int64_t piece = begin; piece < end; piece++) {
        int64_t block = piece / job->across / job->down,
                row = piece / job->across % job->down * job->piece_rows;
        int64_t column = piece % job->across * LONGEST_PERIOD;
        int64_t rows = BD_MIN(job->piece_rows, r->rows - row),
                period = BD_MIN(LONGEST_PERIOD, r->columns - column);
        int64_t count = rows * period, first = block % r->blocks * r->columns + column;
        float step = a->activation.after.scale;
        find_terms(a->factor, first, period, a->x.grid.scale / step, terms[0]);
        find_terms(a->addend, first, period, a->addend.array ? a->sign / step : 0, terms[1]);
        for (; period % WIDEST_VECTOR && period < count && 2 * period <= LONGEST_PERIOD; period *= 2)
            for (int i = 0; i < 2; i++)
                memcpy(terms[i] + period, terms[i], (size_t)period * sizeof(float));
        for (int i = 0; i < 2; i++)
            memset(terms[i] + period, 0, WIDEST_VECTOR * sizeof(float));
        int64_t start = (block * r->rows + row) * r->columns + column;
        nd_bytes_current()->scale(a, start, count, (const float *[]){terms[0], terms[1]}, period,
                                  job->out + start);
    }
}

static bd_status calculate(const nd_byte_arithmetic *a, const nd_array *out, bd_error *err)
{
    const nd_array *other = other_operand(a);
    if (nd_count(out) == 0 ||
        (!(a->factor.array && a->addend.array) && other->dtype == ND_U8 && nd_count(other) == nd_count(out)))
        return run_flat(&(flat_job){a->x.array, out, .arithmetic = a}, err);
    BD_TRY(nd_check_dense("the output", out, ND_TYPE(ND_U8), nd_count(a->x.array), err));
    scaling_job job = {a, .out = out->data};
    find_repetition(&other->shape, &out->shape, &job.shape);
    const repetition *r = &job.shape;
    job.across = bd_ceil_div(r->columns, LONGEST_PERIOD);
    job.piece_rows = job.across > 1 ? 1 : BD_MIN(r->rows, 4 * PIECE / r->columns);
    job.down = bd_ceil_div(r->rows, job.piece_rows);
    int64_t pieces = nd_count(out) / (r->rows * r->columns) * job.down * job.across;
    nd_parallel_for(pieces, nd_count(out) / pieces / 3 + WIDEST_VECTOR, scale_pieces, &job);
    return BD_OK;
}

bd_status nd_byte_arithmetic_run(const nd_byte_arithmetic *a, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(calculate(a, out, ctx->err), ctx, "nn", "byte_arithmetic", .in = {a->x.array},
                       .out = out);
}

typedef struct mean_job {
    const uint8_t *x;
    nd_quantization grid;
    int64_t pixels, channels, across;
    float *out;
} mean_job;

static void average_strips(void *context, int64_t begin, int64_t end)
{
    const mean_job *job = context;
    for (int64_t strip = begin; strip < end; strip++) {
        int64_t image = strip / job->across, first = strip % job->across * SUMMED_COLUMNS;
        int64_t columns = BD_MIN(SUMMED_COLUMNS, job->channels - first), totals[SUMMED_COLUMNS] = {0};
        for (int64_t row = 0; row < job->pixels; row += SUMMED_ROWS) {
            int32_t sums[SUMMED_COLUMNS];
            nd_bytes_current()->sum_rows(job->x + (image * job->pixels + row) * job->channels + first,
                                         BD_MIN(SUMMED_ROWS, job->pixels - row), job->channels, columns,
                                         sums);
            for (int64_t i = 0; i < columns; i++)
                totals[i] += sums[i];
        }
        for (int64_t i = 0; i < columns; i++)
            job->out[image * job->channels + first + i] =
                (float)(totals[i] - job->pixels * job->grid.zero_point) * job->grid.scale /
                (float)job->pixels;
    }
}

static bd_status average(const nd_array *x, nd_quantization grid, const nd_array *out, bd_error *err)
{
    int last = x->shape.rank - 1;
    mean_job job = {x->data, grid, nd_shape_span(&x->shape, 1, last), x->shape.dims[last], .out = out->data};
    BD_TRY(nd_check_dense("the input", x, ND_TYPE(ND_U8), nd_count(x), err));
    BD_TRY(nd_check_floats("the output", out, x->shape.dims[0] * job.channels, err));
    job.across = bd_ceil_div(job.channels, SUMMED_COLUMNS);
    nd_parallel_for(x->shape.dims[0] * job.across, job.pixels * BD_MIN(job.channels, SUMMED_COLUMNS) / 8,
                    average_strips, &job);
    return BD_OK;
}

bd_status nd_mean_of_bytes(const nd_array *x, nd_quantization grid, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(average(x, grid, out, ctx->err), ctx, "nn", "byte_mean", .in = {x}, .out = out);
}
