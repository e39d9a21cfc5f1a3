/* src/core/ml/forest.h: ensembles of decision trees. A built forest is safe from any thread. */
#pragma once

#include "base/util.h"
#include "core/array/array.h"

typedef enum nd_tree_test {
    ND_TREE_LEQ, /* feature <= threshold */
    ND_TREE_LT,
    ND_TREE_GTE,
    ND_TREE_GT,
    ND_TREE_EQ,
    ND_TREE_NEQ,
    ND_TREE_LEAF,
} nd_tree_test;

typedef struct nd_tree_node {
    nd_tree_test test;
    bool missing_is_true; /* otherwise NaN compares as it does in C */
    int64_t feature;
    double threshold;
    int64_t if_true, if_false; /* positions among the nodes; two branches may share a node */
} nd_tree_node;

/* What a leaf gives to one target. A leaf may have any number. */
typedef struct nd_tree_weight {
    int64_t node, target;
    double value;
} nd_tree_weight;

typedef enum nd_aggregate {
    ND_AGGREGATE_AVERAGE,
    ND_AGGREGATE_SUM,
    ND_AGGREGATE_MIN, /* of the leaves that have a weight for the target; 0 if none has */
    ND_AGGREGATE_MAX,
} nd_aggregate;

typedef struct nd_forest_spec {
    const double *base; /* added to the first base_count targets, last of all */
    int64_t base_count, target_count;
    nd_aggregate aggregate;
    nd_dtype dtype; /* of the features, and so of the sums: ND_F32 or ND_F64 */
    bd_status (*reserve)(size_t bytes, bd_error *err); /* optional: may refuse each allocation beforehand */
} nd_forest_spec;

/* Some whole trees. */
typedef struct nd_trees {
    nd_tree_node *nodes;
    nd_tree_weight *weights;
    int64_t *roots;
    int64_t node_count, weight_count, tree_count;
} nd_trees;

typedef struct nd_forest nd_forest;

/* A forest is made empty, given its trees in any number of parts, and finished. Scratch memory goes by the
 * size of a part. Each call copies what it needs; after one that fails the forest can only be freed. */
BD_MUST_USE bd_status nd_forest_new(const nd_forest_spec *spec, nd_forest **out, bd_error *err);

/* A position out of range or a cycle is BD_INVALID. */
BD_MUST_USE bd_status nd_forest_add(nd_forest *forest, const nd_trees *trees, bd_error *err);
BD_MUST_USE bd_status nd_forest_finish(nd_forest *forest, bd_error *err);

/* Accepts NULL. */
void nd_forest_free(nd_forest *forest);
BD_DEFINE_AUTO(nd_forest)

int64_t nd_forest_trees(const nd_forest *forest);

/* How many features a row must have at least. */
int64_t nd_forest_features(const nd_forest *forest);

/* A rough cost of one row, in CPU cycles. */
int64_t nd_forest_row_work(const nd_forest *forest);

/* out [rows, targets] from x [rows, features], both dense and in c order. x has the spec's type and
 * out is ND_F32 or ND_F64. A row's leaves are summed one by one in the order of the trees. */
BD_MUST_USE bd_status nd_forest_predict(const nd_forest *forest, const nd_array *x, const nd_array *out,
                                        nd_context *ctx);
