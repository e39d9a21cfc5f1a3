/* src/core/ml/forest_layout.h: a forest as it is built and walked.
 *
 * Every test is brought to one form, "left if x <= threshold", and the thresholds of each feature are
 * sorted into a column. A row's features are ranked once against their columns. The walk then compares
 * small integers, and knows nothing of types, kinds of test or missing values. */
#pragma once

#include "core/ml/forest.h"

enum {
    ND_FOREST_LANES = 8, /* trees walked at once, to hide the latency of each step's loads */

    /* A number's rank is 1 plus the column's thresholds below it. */
    ND_RANK_MISSING_LEFT = 0,
    ND_RANK_MISSING_RIGHT = UINT16_MAX - 1,
    ND_RANK_LEAF = UINT16_MAX,
    ND_COLUMN_CAPACITY = UINT16_MAX - 3,
};

/* A feature has one for each way that its missing values go, and more when one is full. */
typedef struct nd_forest_column {
    int64_t feature;
    const double *thresholds;
    uint32_t count;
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

struct nd_forest {
    nd_forest_step *steps; /* the roots come first, filled up to whole groups with empty leaves */
    uint32_t *depths;      /* of each group of ND_FOREST_LANES trees */
    nd_forest_column *columns;
    double *thresholds, *base;
    int64_t tree_count, group_count, column_count, feature_count, target_count, base_count, row_work;
    nd_aggregate aggregate;
    nd_dtype dtype;

    /* By step. Where a single ND_F32 is summed, `values` stands in for the other two. */
    float *values;
    nd_forest_span *spans;
    nd_forest_weight *weights;
};
