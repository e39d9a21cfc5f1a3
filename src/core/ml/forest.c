#include <inttypes.h>
#include <math.h>

#include "core/ml/forest_layout.h"
#include "core/profiler.h"
#include "core/threads/pool.h"

enum {
    BLOCK_ROWS = 64,          /* walked through one group of trees while it is in the cache */
    BLOCK_BYTES = 256 << 10,  /* wide rows make for fewer */
    STEPS_BEFORE_LOOKING = 8, /* whether every lane has reached its leaf */
    STEPS_BETWEEN_LOOKS = 3,
};

#define FOR_LANES(lane) _Pragma("GCC unroll 8") for (size_t lane = 0; (lane) < ND_FOREST_LANES; (lane)++)

typedef struct job {
    const nd_forest *forest;
    const nd_array *x, *out;
    int64_t block_rows;
    atomic_bool lacks_memory;
} job;

typedef struct block {
    int64_t first_row, rows;
    double *scores;  /* [rows, targets] */
    uint16_t *ranks; /* [rows, columns] */
} block;

int64_t nd_forest_features(const nd_forest *forest)
{
    return forest->feature_count;
}

int64_t nd_forest_row_work(const nd_forest *forest)
{
    return forest->row_work;
}

/* A binary search for every row at once, a level at a time, so that none waits for another. */
static void rank_column(const nd_forest_column *column, const double *x, int64_t rows, uint16_t *ranks,
                        int64_t stride)
{
    uint32_t below[BLOCK_ROWS];
    for (int64_t row = 0; row < rows; row++)
        below[row] = 0;
    for (uint32_t left = column->count; left > 0;) {
        uint32_t half = BD_MAX(left / 2, 1);
        const double *probes = column->thresholds + half - 1;
        for (int64_t row = 0; row < rows; row++)
            below[row] += half & -(uint32_t)(probes[below[row]] < x[row]);
        left -= half;
    }
    for (int64_t row = 0; row < rows; row++)
        ranks[row * stride] = isnan(x[row]) ? column->missing_rank : (uint16_t)(below[row] + 1);
}

static void rank_block(const nd_forest *forest, const nd_array *x, const block *part)
{
    int64_t width = x->shape.dims[1];
    for (int64_t c = 0; c < forest->column_count; c++) {
        double values[BLOCK_ROWS];
        int64_t at = part->first_row * width + forest->columns[c].feature;
        for (int64_t row = 0; row < part->rows; row++, at += width)
            values[row] = x->dtype == ND_F32 ? ((const float *)x->data)[at] : ((const double *)x->data)[at];
        rank_column(&forest->columns[c], values, part->rows, part->ranks + c, forest->column_count);
    }
}

/* Takes one row down a group of trees, with no branch that depends on a single test. */
static inline __attribute__((always_inline)) void walk(const nd_forest *forest, int64_t group,
                                                       const uint16_t *ranks, size_t at[ND_FOREST_LANES])
{
    const nd_forest_step *steps = forest->steps;
    FOR_LANES(lane)
    at[lane] = (size_t)group * ND_FOREST_LANES + lane;
    uint32_t left = forest->depths[group];
    for (uint32_t count = BD_MIN(left, STEPS_BEFORE_LOOKING);; count = BD_MIN(left, STEPS_BETWEEN_LOOKS)) {
        for (left -= count; count > 0; count--) {
            FOR_LANES(lane)
            {
                const nd_forest_step *step = &steps[at[lane]];
                at[lane] = step->left + (uint32_t)(ranks[step->column] > step->rank);
            }
        }
        if (left == 0)
            return;
        uint16_t all = ND_RANK_LEAF;
        FOR_LANES(lane)
        all &= steps[at[lane]].rank;
        if (all == ND_RANK_LEAF)
            return;
    }
}

static void sum_values(const nd_forest *forest, const block *part)
{
    float sums[BLOCK_ROWS];
    for (int64_t row = 0; row < part->rows; row++)
        sums[row] = 0;
    for (int64_t group = 0; group < forest->group_count; group++) {
        for (int64_t row = 0; row < part->rows; row++) {
            size_t at[ND_FOREST_LANES];
            walk(forest, group, part->ranks + row * forest->column_count, at);
            FOR_LANES(lane)
            sums[row] += forest->values[at[lane]];
        }
    }
    for (int64_t row = 0; row < part->rows; row++)
        part->scores[row] = sums[row];
}

/* A double sum of two floats, rounded to float, is their float sum. */
static inline double rounded(const nd_forest *forest, double x)
{
    return forest->dtype == ND_F32 ? (float)x : x;
}

static bool is_extreme(const nd_forest *forest)
{
    return forest->aggregate == ND_AGGREGATE_MIN || forest->aggregate == ND_AGGREGATE_MAX;
}

static void take_leaf(const nd_forest *forest, nd_forest_span span, double *scores)
{
    for (uint32_t i = span.begin; i < span.end; i++) {
        double *score = &scores[forest->weights[i].target];
        double value = forest->weights[i].value;
        if (!is_extreme(forest))
            *score = rounded(forest, *score + value);
        else
            *score = forest->aggregate == ND_AGGREGATE_MIN ? fmin(*score, value) : fmax(*score, value);
    }
}

static void combine_weights(const nd_forest *forest, const block *part)
{
    for (int64_t i = 0; i < part->rows * forest->target_count; i++)
        part->scores[i] = is_extreme(forest) ? NAN : 0; /* fmin and fmax pass over NaN */
    for (int64_t group = 0; group < forest->group_count; group++) {
        for (int64_t row = 0; row < part->rows; row++) {
            size_t at[ND_FOREST_LANES];
            walk(forest, group, part->ranks + row * forest->column_count, at);
            FOR_LANES(lane)
            take_leaf(forest, forest->spans[at[lane]], part->scores + row * forest->target_count);
        }
    }
}

static void write_scores(const nd_forest *forest, const block *part, const nd_array *out)
{
    const double *scores = part->scores;
    int64_t at = part->first_row * forest->target_count;
    for (int64_t row = 0; row < part->rows; row++) {
        for (int64_t target = 0; target < forest->target_count; target++, at++) {
            double score = *scores++;
            if (is_extreme(forest) && isnan(score))
                score = 0;
            if (forest->aggregate == ND_AGGREGATE_AVERAGE)
                score = rounded(forest, score / (double)BD_MAX(forest->tree_count, 1));
            score += target < forest->base_count ? forest->base[target] : 0;
            if (out->dtype == ND_F32)
                ((float *)out->data)[at] = (float)score;
            else
                ((double *)out->data)[at] = score;
        }
    }
}

static size_t row_bytes(const nd_forest *forest)
{
    return (size_t)forest->target_count * sizeof(double) + (size_t)forest->column_count * sizeof(uint16_t);
}

static void predict_blocks(void *context, int64_t begin, int64_t end)
{
    job *work = context;
    const nd_forest *forest = work->forest;
    nd_buffer *scratch;
    bd_error ignored;
    if (nd_buffer_new((size_t)work->block_rows * row_bytes(forest), &scratch, &ignored) != BD_OK) {
        work->lacks_memory = true;
        return;
    }
    block part = {.scores = nd_buffer_data(scratch)};
    part.ranks = (uint16_t *)(part.scores + work->block_rows * forest->target_count);
    for (int64_t i = begin; i < end; i++) {
        part.first_row = i * work->block_rows;
        part.rows = BD_MIN(work->block_rows, work->x->shape.dims[0] - part.first_row);
        rank_block(forest, work->x, &part);
        if (forest->values)
            sum_values(forest, &part);
        else
            combine_weights(forest, &part);
        write_scores(forest, &part, work->out);
    }
    nd_buffer_release(scratch);
}

static bd_status predict(const nd_forest *forest, const nd_array *x, const nd_array *out, bd_error *err)
{
    int64_t rows = x->shape.dims[0];
    if (x->dtype != forest->dtype || x->shape.rank != 2 || x->shape.dims[1] < forest->feature_count ||
        !(ND_TYPE(out->dtype) & ND_FLOATS) ||
        !nd_shape_equal(&out->shape, ND_SHAPE(rows, forest->target_count)))
        return bd_fail(err, BD_INVALID,
                       "trees of %" PRId64 " features and %" PRId64 " targets cannot make %s from %s",
                       forest->feature_count, forest->target_count, nd_shape_text(&out->shape).text,
                       nd_shape_text(&x->shape).text);
    if (rows == 0)
        return BD_OK;
    int64_t fitting = BD_MAX((int64_t)(BLOCK_BYTES / row_bytes(forest)), 1);
    job work = {forest, x, out, BD_MIN(BD_MIN(fitting, BLOCK_ROWS), rows)};
    nd_parallel_for(bd_ceil_div(rows, work.block_rows), work.block_rows * forest->row_work, predict_blocks,
                    &work);
    return work.lacks_memory ? bd_no_memory(err) : BD_OK;
}

bd_status nd_forest_predict(const nd_forest *forest, const nd_array *x, const nd_array *out, bd_error *err)
{
    return ND_PROFILED(predict(forest, x, out, err), err, "ml", "forest", .in = {x}, .out = out);
}
