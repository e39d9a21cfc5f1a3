/* src/core/ml/forest_layout.h: a forest as it is built and walked.
 *
 * Every test is brought to one form, "left if x <= threshold", and the thresholds of each feature are
 * sorted into a column. A row's features are ranked once against their columns. The walk then compares
 * small integers, and knows nothing of types, kinds of test or missing values.
 *
 * There are two ways to the same leaves. A walk takes one row down several trees. A sweep puts every
 * test of a tree to a block of rows, a byte each: far more tests, but for small trees far cheaper ones. */
#pragma once

#include "core/ml/forest.h"
#include "core/simd/isa.h"

enum {
    ND_FOREST_GROUP = 8,   /* trees walked at once, to hide the latency of each step's loads */
    ND_FOREST_BLOCK = 128, /* rows that go through those trees while they are in the cache */

    /* A number's rank is 1 plus the column's thresholds below it. */
    ND_RANK_MISSING_LEFT = 0,
    ND_RANK_MISSING_RIGHT = UINT16_MAX - 1,
    ND_RANK_LEAF = UINT16_MAX,
    ND_COLUMN_CAPACITY = UINT16_MAX - 3,

    /* For a sweep a rank is spread over planes of bytes: plane k has what is left of it after k times
     * this span, up to one span, plus INT8_MIN. */
    ND_PLANE_SPAN = UINT8_MAX,
};

/* A feature has one for each way that its missing values go, and more when one is full. */
typedef struct nd_forest_column {
    int64_t feature;
    const double *thresholds;
    uint32_t count;
    uint32_t first_plane;
    uint16_t missing_rank;
} nd_forest_column;

/* The next step is left + (ranks[column] > rank). A leaf is its own `left`, which nothing outranks. */
typedef struct nd_forest_step {
    uint32_t left;
    uint16_t column, rank;
} nd_forest_step;

typedef struct nd_forest_weight {
    double value;
    int64_t target;
} nd_forest_weight;

typedef struct nd_forest_span {
    uint32_t begin, end;
} nd_forest_span;

/* A step that is no leaf, for a sweep: rows at `place` move by `distance`, and by one more if their
 * plane is above `level`. Places count from the tree's first step. Those three are bytes, repeated four
 * times so that a plain load fills a vector. */
typedef struct nd_forest_probe {
    uint32_t plane_offset;
    int32_t place, distance, level;
} nd_forest_probe;

struct nd_forest {
    /* Tree by tree, with each step after its children. Empty trees fill up the last group. */
    nd_forest_step *steps;
    uint16_t *column_highs; /* by step, the upper half of its column's number; NULL if all would be 0 */
    uint32_t *roots;
    uint32_t *depths; /* of each group of ND_FOREST_GROUP trees */
    nd_forest_column *columns;
    double *thresholds, *base;
    int64_t tree_count, group_count, column_count, feature_count, target_count, base_count, row_work;
    nd_aggregate aggregate;
    nd_dtype dtype;

    /* By step. Where a single ND_F32 is summed, `values` stands in for the other two. */
    float *values;
    nd_forest_span *spans;
    nd_forest_weight *weights;

    /* Parents first. NULL unless every tree is small enough to sweep. */
    nd_forest_probe *probes;
    uint32_t *first_probes; /* by tree, and one more for the end */
    int64_t plane_count;

    struct {
        bd_status (*reserve)(size_t bytes, bd_error *err);
        struct nd_forest_test *tests;
        uint32_t test_count, step_count, weight_count;
        int64_t given_nodes, given_weights;
    } building;
};

static inline bd_status nd_forest_reserve(const nd_forest *forest, size_t bytes, bd_error *err)
{
    return forest->building.reserve ? forest->building.reserve(bytes, err) : BD_OK;
}

static inline uint32_t nd_forest_first_step(const nd_forest *forest, int64_t tree)
{
    return tree ? forest->roots[tree - 1] + 1 : 0;
}

static inline uint32_t nd_column_planes(const nd_forest_column *column)
{
    return column->count / ND_PLANE_SPAN + 1;
}

/* The last part of building: adds the probes, if the trees allow it. */
BD_MUST_USE bd_status nd_forest_add_probes(nd_forest *forest, bd_error *err);

typedef struct nd_forest_kernel_table {
    /* Turns the ranks of a block, by row, into a column's planes, [planes, ND_FOREST_BLOCK]. */
    void (*spread)(const uint16_t *ranks, uint32_t count, int8_t *planes);
    /* Finds the leaf of one tree for each row of a block. */
    void (*sweep)(const nd_forest *forest, int64_t tree, const int8_t *planes, uint32_t *leaves);
    int rows_per_vector;
} nd_forest_kernel_table;
ND_ISA_TABLE(nd_forest_kernel_table, nd_forest_kernels)
