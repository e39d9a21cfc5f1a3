#include <inttypes.h>
#include <math.h>

#include "core/ml/forest_layout.h"
#include "core/profiler/record.h"
#include "core/threads/workers.h"

enum {
    BLOCK_BYTES = 1 << 20,  /* very wide rows make for smaller blocks */
    STEPS_BEFORE_CHECK = 8, /* whether every tree has reached its leaf */
    STEPS_BETWEEN_CHECKS = 3,
};

#define UNROLLED _Pragma("GCC unroll 8")

typedef struct job {
    const nd_forest *forest;
    const nd_array *x, *out;
    int64_t block_rows;
    atomic_bool lacks_memory;
} job;

typedef struct block {
    int64_t first_row, rows;
    bool is_swept;
    double *scores;  /* [rows, targets] */
    uint16_t *ranks; /* [rows, columns], for a walk */
    int8_t *planes;  /* [planes, ND_FOREST_BLOCK], for a sweep */
    uint32_t leaves[ND_FOREST_GROUP][ND_FOREST_BLOCK];
} block;

int64_t nd_forest_trees(const nd_forest *forest)
{
    return forest->tree_count;
}

int64_t nd_forest_features(const nd_forest *forest)
{
    return forest->feature_count;
}

int64_t nd_forest_row_work(const nd_forest *forest)
{
    return forest->row_work;
}

/* A binary search for every row at once, a level at a time, so that none waits for another. */
static void rank_column(const nd_forest_column *column, const double *x, int64_t rows, uint16_t *ranks)
{
    for (int64_t row = 0; row < rows; row++)
        ranks[row] = 0;
    for (uint32_t left = column->count; left > 0;) {
        uint32_t half = BD_MAX(left / 2, 1);
        const double *middles = column->thresholds + half - 1;
        for (int64_t row = 0; row < rows; row++)
            ranks[row] += half & -(uint32_t)(middles[ranks[row]] < x[row]);
        left -= half;
    }
    for (int64_t row = 0; row < rows; row++)
        ranks[row] = isnan(x[row]) ? column->missing_rank : ranks[row] + 1;
}

static void rank_block(const nd_forest *forest, const nd_array *x, const block *part)
{
    int64_t width = x->shape.dims[1];
    uint16_t ranks[ND_FOREST_BLOCK] = {0};
    for (int64_t c = 0; c < forest->column_count; c++) {
        const nd_forest_column *column = &forest->columns[c];
        double values[ND_FOREST_BLOCK];
        int64_t at = part->first_row * width + column->feature;
        for (int64_t row = 0; row < part->rows; row++, at += width)
            values[row] = x->dtype == ND_F32 ? ((const float *)x->data)[at] : ((const double *)x->data)[at];
        rank_column(column, values, part->rows, ranks);
        if (part->is_swept)
            nd_forest_kernels()->spread(ranks, nd_column_planes(column),
                                        part->planes + (size_t)column->first_plane * ND_FOREST_BLOCK);
        else
            for (int64_t row = 0; row < part->rows; row++)
                part->ranks[row * forest->column_count + c] = ranks[row];
    }
}

static inline bool are_leaves(const nd_forest_step *steps, const size_t at[ND_FOREST_GROUP])
{
    uint16_t all = ND_RANK_LEAF;
    UNROLLED
    for (int tree = 0; tree < ND_FOREST_GROUP; tree++)
        all &= steps[at[tree]].rank;
    return all == ND_RANK_LEAF;
}

/* Takes one row down a group of trees, with no branch that depends on a single test. */
static inline __attribute__((always_inline)) void walk(const nd_forest *forest, const uint16_t *column_highs,
                                                       int64_t group, int64_t row, block *part)
{
    const nd_forest_step *steps = forest->steps;
    const uint16_t *ranks = part->ranks + row * forest->column_count;
    size_t at[ND_FOREST_GROUP];
    UNROLLED
    for (int tree = 0; tree < ND_FOREST_GROUP; tree++)
        at[tree] = forest->roots[group * ND_FOREST_GROUP + tree];
    uint32_t left = forest->depths[group];
    uint32_t count = BD_MIN(left, STEPS_BEFORE_CHECK);
    do {
        for (left -= count; count > 0; count--) {
            UNROLLED
            for (int tree = 0; tree < ND_FOREST_GROUP; tree++) {
                const nd_forest_step *step = &steps[at[tree]];
                size_t column = step->column | (column_highs ? (size_t)column_highs[at[tree]] << 16 : 0);
                at[tree] = step->left + (uint32_t)(ranks[column] > step->rank);
            }
        }
        count = BD_MIN(left, STEPS_BETWEEN_CHECKS);
    } while (left > 0 && !are_leaves(steps, at));
    UNROLLED
    for (int tree = 0; tree < ND_FOREST_GROUP; tree++)
        part->leaves[tree][row] = (uint32_t)at[tree];
}

static void find_leaves(const nd_forest *forest, int64_t group, block *part)
{
    if (part->is_swept)
        for (int tree = 0; tree < ND_FOREST_GROUP; tree++)
            nd_forest_kernels()->sweep(forest, group * ND_FOREST_GROUP + tree, part->planes,
                                       part->leaves[tree]);
    else if (forest->column_highs)
        for (int64_t row = 0; row < part->rows; row++)
            walk(forest, forest->column_highs, group, row, part);
    else
        for (int64_t row = 0; row < part->rows; row++)
            walk(forest, NULL, group, row, part);
}

static void add_values(const float *values, block *part)
{
    for (int64_t row = 0; row < part->rows; row++) {
        float sum = (float)part->scores[row];
        UNROLLED
        for (int tree = 0; tree < ND_FOREST_GROUP; tree++)
            sum += values[part->leaves[tree][row]];
        part->scores[row] = sum;
    }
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

static void score_block(const nd_forest *forest, block *part)
{
    for (int64_t i = 0; i < part->rows * forest->target_count; i++)
        part->scores[i] = is_extreme(forest) ? NAN : 0; /* fmin and fmax pass over NaN */
    for (int64_t group = 0; group < forest->group_count; group++) {
        find_leaves(forest, group, part);
        if (forest->values) {
            add_values(forest->values, part);
            continue;
        }
        for (int tree = 0; tree < ND_FOREST_GROUP; tree++)
            for (int64_t row = 0; row < part->rows; row++)
                take_leaf(forest, forest->spans[part->leaves[tree][row]],
                          part->scores + row * forest->target_count);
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

/* A sweep costs the same however few of its rows are real: about 1.5 cycles for each probe and vector. */
static bool is_worth_sweeping(const nd_forest *forest, int64_t rows)
{
    if (!forest->probes)
        return false;
    int64_t probes = forest->first_probes[forest->group_count * ND_FOREST_GROUP];
    return 3 * probes * ND_FOREST_BLOCK / nd_forest_kernels()->rows_per_vector < 2 * rows * forest->row_work;
}

static void predict_blocks(void *context, int64_t begin, int64_t end)
{
    job *work = context;
    const nd_forest *forest = work->forest;
    size_t plane_bytes =
        is_worth_sweeping(forest, work->block_rows) ? (size_t)forest->plane_count * ND_FOREST_BLOCK : 0;
    nd_buffer *scratch;
    bd_error ignored;
    if (nd_buffer_new(plane_bytes + (size_t)work->block_rows * row_bytes(forest), &scratch, &ignored) !=
        BD_OK) {
        work->lacks_memory = true;
        return;
    }
    block part;
    part.planes = nd_buffer_data(scratch);
    part.scores = (double *)(part.planes + plane_bytes);
    part.ranks = (uint16_t *)(part.scores + work->block_rows * forest->target_count);
    for (int64_t i = begin; i < end; i++) {
        part.first_row = i * work->block_rows;
        part.rows = BD_MIN(work->block_rows, work->x->shape.dims[0] - part.first_row);
        part.is_swept = is_worth_sweeping(forest, part.rows);
        rank_block(forest, work->x, &part);
        score_block(forest, &part);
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
    job work = {forest, x, out, BD_MIN(BD_MIN(fitting, ND_FOREST_BLOCK), rows)};
    nd_parallel_for(bd_ceil_div(rows, work.block_rows), work.block_rows * forest->row_work, predict_blocks,
                    &work);
    return work.lacks_memory ? bd_no_memory(err) : BD_OK;
}

bd_status nd_forest_predict(const nd_forest *forest, const nd_array *x, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(predict(forest, x, out, ctx->err), ctx, "ml", "forest", .in = {x}, .out = out);
}
