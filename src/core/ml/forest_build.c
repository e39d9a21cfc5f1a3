#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "core/ml/forest_layout.h"

enum {
    MAX_NODES = 1 << 29, /* an equality makes two splits, and a split two steps */
};

/* A node in the one form that is walked. The given nodes keep their positions. */
typedef struct split {
    double threshold; /* NaN if no number goes left */
    uint32_t feature;
    uint32_t children[2];
    uint32_t first_step; /* of its children */
    uint32_t depth;      /* of what lies below; 0 for a leaf, and until that is known */
    nd_forest_span weights;
    bool is_leaf, is_reached, missing_goes_right;
} split;

/* What a step tests, until all thresholds are known and it can be given a column and a rank. */
typedef struct nd_forest_test {
    double threshold;
    uint32_t key; /* twice the feature, plus 1 if missing values go right */
    uint32_t step;
} nd_forest_test;

/* For one part. */
typedef struct builder {
    const nd_trees *trees;
    nd_forest *forest;
    split *splits;
    uint32_t split_count, step_count;
} builder;

/* Gives the array that `pointer` points at room for `added` more elements, which are not initialised. The
 * room is exact, since realloc moves a large block's pages without copying them. */
static bd_status grow(const nd_forest *forest, void *pointer, size_t size, size_t count, size_t added,
                      bd_error *err)
{
    BD_TRY(nd_forest_reserve(forest, added * size, err));
    void *array;
    memcpy((void *)&array, pointer, sizeof array);
    array = reallocarray(array, count + added + 1, size);
    if (!array)
        return bd_no_memory(err);
    memcpy(pointer, (void *)&array, sizeof array);
    return BD_OK;
}
#define GROW(forest, array, count, added, err)                                                               \
    grow(forest, (void *)&(array), sizeof *(array), count, added, err)

static bd_status check_position(int64_t position, int64_t count, const char *what, bd_error *err)
{
    if (position < 0 || position >= count)
        return bd_fail(err, BD_INVALID, "a tree refers to %s %" PRId64 ", which does not exist", what,
                       position);
    return BD_OK;
}

static bd_status check_trees(const nd_forest *forest, const nd_trees *trees, bd_error *err)
{
    if (trees->node_count > MAX_NODES - forest->building.given_nodes ||
        trees->weight_count > MAX_NODES - forest->building.given_weights ||
        trees->tree_count > MAX_NODES - forest->tree_count)
        return bd_fail(err, BD_TOO_LARGE, "the trees have more than %d nodes or weights", MAX_NODES);
    for (int64_t i = 0; i < trees->tree_count; i++)
        BD_TRY(check_position(trees->roots[i], trees->node_count, "node", err));
    for (const nd_tree_node *node = trees->nodes; node < trees->nodes + trees->node_count; node++) {
        if (node->test == ND_TREE_LEAF)
            continue;
        BD_TRY(check_position(node->feature, INT32_MAX, "feature", err));
        BD_TRY(check_position(node->if_true, trees->node_count, "node", err));
        BD_TRY(check_position(node->if_false, trees->node_count, "node", err));
    }
    for (int64_t i = 0; i < trees->weight_count; i++) {
        BD_TRY(check_position(trees->weights[i].node, trees->node_count, "node", err));
        BD_TRY(check_position(trees->weights[i].target, forest->target_count, "target", err));
    }
    return BD_OK;
}

static split make_split(int64_t feature, double threshold, int64_t left, int64_t right,
                        bool missing_goes_right)
{
    return (split){.threshold = threshold,
                   .feature = (uint32_t)feature,
                   .children = {(uint32_t)left, (uint32_t)right},
                   .missing_goes_right = missing_goes_right};
}

static split normalise(builder *build, const nd_tree_node *node)
{
    double at = node->threshold;
    double below = at > -INFINITY ? nextafter(at, -INFINITY) : NAN; /* x < at is x <= below */
    bool missing = node->missing_is_true;
    int64_t yes = node->if_true;
    int64_t no = node->if_false;
    switch (node->test) {
    case ND_TREE_LEAF:
        return (split){.is_leaf = true};
    case ND_TREE_LEQ:
    case ND_TREE_LT:
        return make_split(node->feature, node->test == ND_TREE_LT ? below : at, yes, no, !missing);
    case ND_TREE_GT:
    case ND_TREE_GTE:
        at = isnan(at) ? INFINITY : node->test == ND_TREE_GTE ? below : at;
        return make_split(node->feature, at, no, yes, missing);
    case ND_TREE_NEQ:
        yes = node->if_false;
        no = node->if_true;
        missing = false;
        break;
    case ND_TREE_EQ:
        break;
    }
    /* Equal is: not above, and then not below. */
    build->splits[build->split_count] = make_split(node->feature, below, no, yes, missing);
    return make_split(node->feature, at, build->split_count++, no, !missing);
}

static bd_status make_splits(builder *build, bd_error *err)
{
    const nd_trees *trees = build->trees;
    size_t count = (size_t)trees->node_count;
    for (int64_t i = 0; i < trees->node_count; i++)
        count += trees->nodes[i].test == ND_TREE_EQ || trees->nodes[i].test == ND_TREE_NEQ;
    BD_TRY(GROW(build->forest, build->splits, 0, count, err));
    build->split_count = (uint32_t)trees->node_count;
    for (int64_t i = 0; i < trees->node_count; i++)
        build->splits[i] = normalise(build, &trees->nodes[i]);
    for (const split *node = build->splits; node < build->splits + build->split_count; node++)
        if (!node->is_leaf)
            build->forest->feature_count = BD_MAX(build->forest->feature_count, (int64_t)node->feature + 1);
    return BD_OK;
}

static bool is_summed(const nd_forest *forest)
{
    return forest->aggregate == ND_AGGREGATE_SUM || forest->aggregate == ND_AGGREGATE_AVERAGE;
}

/* False for a zero that would only be added. */
static bool read_weight(const nd_forest *forest, const nd_tree_weight *weight, nd_forest_weight *out)
{
    *out = (nd_forest_weight){forest->dtype == ND_F32 ? (float)weight->value : weight->value, weight->target};
    return out->value != 0 || !is_summed(forest);
}

/* For when a leaf turns out to have several weights. */
static bd_status replace_values(nd_forest *forest, bd_error *err)
{
    uint32_t steps = forest->building.step_count, count = 0;
    BD_TRY(GROW(forest, forest->spans, 0, steps, err));
    BD_TRY(GROW(forest, forest->weights, 0, steps, err));
    for (uint32_t at = 0; at < steps; at++) {
        forest->spans[at].begin = count;
        if (forest->values[at] != 0)
            forest->weights[count++] = (nd_forest_weight){forest->values[at], 0};
        forest->spans[at].end = count;
    }
    forest->building.weight_count = count;
    free(BD_TAKE(forest->values));
    return BD_OK;
}

/* Appends the weights, grouped by leaf and in their order. With `values`, the next part's replace them. */
static bd_status add_weights(builder *build, bd_error *err)
{
    const nd_trees *trees = build->trees;
    nd_forest *forest = build->forest;
    nd_forest_weight weight;
    uint32_t most = 0, added = 0;
    for (const nd_tree_weight *given = trees->weights; given < trees->weights + trees->weight_count;
         given++) {
        if (!read_weight(forest, given, &weight))
            continue;
        uint32_t count = ++build->splits[given->node].weights.end;
        most = BD_MAX(most, count);
        added++;
    }
    if (forest->values && most > 1)
        BD_TRY(replace_values(forest, err));
    uint32_t total = forest->building.weight_count;
    BD_TRY(GROW(forest, forest->weights, total, added, err));
    for (split *node = build->splits; node < build->splits + trees->node_count; node++) {
        uint32_t count = node->weights.end;
        node->weights = (nd_forest_span){total, total};
        total += count;
    }
    for (const nd_tree_weight *given = trees->weights; given < trees->weights + trees->weight_count; given++)
        if (read_weight(forest, given, &weight))
            forest->weights[build->splits[given->node].weights.end++] = weight;
    forest->building.weight_count = forest->values ? 0 : total;
    return BD_OK;
}

/* Finds depths and gives out steps, depth first so that a path stays close in memory. `stack` has room
 * for every split. One that is reached but has no depth yet is on it. */
static bd_status explore(builder *build, split *root, split **stack, bd_error *err)
{
    size_t height = 0;
    if (!root->is_leaf && !root->depth)
        stack[height++] = root;
    while (height) {
        split *node = stack[height - 1];
        node->is_reached = true;
        split *left = &build->splits[node->children[0]];
        split *right = &build->splits[node->children[1]];
        split *pending = !left->is_leaf && !left->depth     ? left
                         : !right->is_leaf && !right->depth ? right
                                                            : NULL;
        if (pending && pending->is_reached)
            return bd_fail(err, BD_INVALID, "a tree has a cycle");
        if (pending) {
            stack[height++] = pending;
            continue;
        }
        node->depth = 1 + BD_MAX(left->depth, right->depth);
        node->first_step = build->step_count;
        build->step_count += 2;
        height--;
    }
    return BD_OK;
}

static bd_status explore_trees(builder *build, bd_error *err)
{
    nd_forest *forest = build->forest;
    size_t first = (size_t)forest->tree_count, count = (size_t)build->trees->tree_count;
    BD_AUTO_FREE split **stack = NULL;
    BD_TRY(grow(forest, (void *)&stack, sizeof(split *), 0, build->split_count, err));
    BD_TRY(GROW(forest, forest->roots, first, count, err));
    BD_TRY(GROW(forest, forest->depths, first / ND_FOREST_GROUP, count / ND_FOREST_GROUP + 1, err));
    for (size_t tree = first; tree < first + count; tree++) {
        split *root = &build->splits[build->trees->roots[tree - first]];
        BD_TRY(explore(build, root, stack, err));
        forest->roots[tree] = build->step_count++;
        uint32_t *depth = &forest->depths[tree / ND_FOREST_GROUP];
        *depth = tree % ND_FOREST_GROUP ? BD_MAX(*depth, root->depth) : root->depth;
        forest->row_work += 2 + 2 * (int64_t)root->depth;
    }
    return BD_OK;
}

static void write_step(nd_forest *forest, uint32_t at, const split *node)
{
    nd_forest_span span = node->is_leaf ? node->weights : (nd_forest_span){0};
    if (forest->values)
        forest->values[at] = span.end > span.begin ? (float)forest->weights[span.begin].value : 0;
    else
        forest->spans[at] = span;
    if (node->is_leaf) {
        forest->steps[at] = (nd_forest_step){.left = at, .rank = ND_RANK_LEAF};
        return;
    }
    forest->steps[at] = (nd_forest_step){.left = node->first_step};
    forest->building.tests[forest->building.test_count++] =
        (nd_forest_test){node->threshold, 2 * node->feature + node->missing_goes_right, at};
}

static size_t count_tests(const builder *build)
{
    size_t count = (size_t)build->trees->tree_count;
    for (const split *node = build->splits; node < build->splits + build->split_count; node++)
        for (uint32_t side = 0; node->is_reached && side < 2; side++)
            count += !build->splits[node->children[side]].is_leaf;
    return count;
}

static bd_status write_steps(builder *build, bd_error *err)
{
    nd_forest *forest = build->forest;
    uint32_t first = forest->building.step_count, count = build->step_count - first;
    BD_TRY(GROW(forest, forest->steps, first, count, err));
    BD_TRY(forest->values ? GROW(forest, forest->values, first, count, err)
                          : GROW(forest, forest->spans, first, count, err));
    BD_TRY(GROW(forest, forest->building.tests, forest->building.test_count, count_tests(build), err));
    for (int64_t i = 0; i < build->trees->tree_count; i++)
        write_step(forest, forest->roots[forest->tree_count++], &build->splits[build->trees->roots[i]]);
    for (const split *node = build->splits; node < build->splits + build->split_count; node++)
        for (uint32_t side = 0; node->is_reached && side < 2; side++)
            write_step(forest, node->first_step + side, &build->splits[node->children[side]]);
    forest->building.step_count = build->step_count;
    return BD_OK;
}

static void release_builder(builder *build)
{
    free(build->splits);
}

static bd_status add_trees(nd_forest *forest, const nd_trees *trees, bd_error *err)
{
    __attribute__((cleanup(release_builder)))
    builder build = {trees, forest, .step_count = forest->building.step_count};
    BD_TRY(make_splits(&build, err));
    BD_TRY(explore_trees(&build, err));
    BD_TRY(add_weights(&build, err));
    return write_steps(&build, err);
}

bd_status nd_forest_add(nd_forest *forest, const nd_trees *trees, bd_error *err)
{
    BD_TRY(check_trees(forest, trees, err));
    forest->building.given_nodes += trees->node_count;
    forest->building.given_weights += trees->weight_count;
    return add_trees(forest, trees, err);
}

/* By column, then threshold, with NaN first. */
static int compare_tests(const void *left, const void *right)
{
    const nd_forest_test *a = left;
    const nd_forest_test *b = right;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    if (isnan(a->threshold) || isnan(b->threshold))
        return !isnan(a->threshold) - !isnan(b->threshold);
    return (a->threshold > b->threshold) - (a->threshold < b->threshold);
}

static bd_status make_columns(nd_forest *forest, bd_error *err)
{
    nd_forest_test *tests = forest->building.tests;
    size_t count = forest->building.test_count;
    BD_TRY(nd_forest_reserve(forest, count * sizeof *tests, err)); /* qsort's own copy */
    qsort(tests, count, sizeof *tests, compare_tests);
    size_t most_columns = count / ND_COLUMN_CAPACITY + 1;
    for (size_t i = 1; i < count; i++)
        most_columns += tests[i].key != tests[i - 1].key;
    BD_TRY(GROW(forest, forest->columns, 0, most_columns, err));
    BD_TRY(GROW(forest, forest->thresholds, 0, count, err));
    if (most_columns > UINT16_MAX) {
        BD_TRY(GROW(forest, forest->column_highs, 0, forest->building.step_count, err));
        memset(forest->column_highs, 0, forest->building.step_count * sizeof(uint16_t));
    }

    double *next = forest->thresholds;
    nd_forest_column *column = NULL;
    for (const nd_forest_test *test = tests; test < tests + count; test++) {
        if (!column || test->key != test[-1].key || column->count == ND_COLUMN_CAPACITY) {
            uint16_t missing_rank = test->key % 2 ? ND_RANK_MISSING_RIGHT : ND_RANK_MISSING_LEFT;
            column = &forest->columns[forest->column_count++];
            *column = (nd_forest_column){test->key / 2, next, .missing_rank = missing_rank};
        }
        if (!isnan(test->threshold) && (column->count == 0 || next[-1] != test->threshold)) {
            *next++ = test->threshold;
            column->count++;
        }
        forest->steps[test->step].column = (uint16_t)(forest->column_count - 1);
        forest->steps[test->step].rank = (uint16_t)column->count;
        if (forest->column_highs)
            forest->column_highs[test->step] = (uint16_t)((forest->column_count - 1) >> 16);
    }
    if (forest->column_count <= UINT16_MAX)
        free(BD_TAKE(forest->column_highs));
    return BD_OK;
}

bd_status nd_forest_finish(nd_forest *forest, bd_error *err)
{
    int64_t count = forest->tree_count;
    forest->group_count = bd_ceil_div(count, ND_FOREST_GROUP);
    nd_trees empty = {&(nd_tree_node){ND_TREE_LEAF}, &(nd_tree_weight){0}, (int64_t[ND_FOREST_GROUP]){0},
                      .node_count = 1, .tree_count = forest->group_count * ND_FOREST_GROUP - count};
    BD_TRY(add_trees(forest, &empty, err));
    forest->tree_count = count;
    if (forest->values)
        free(BD_TAKE(forest->weights));
    BD_TRY(make_columns(forest, err));
    free(BD_TAKE(forest->building.tests));
    forest->row_work += 16 * forest->column_count + forest->target_count;
    return nd_forest_add_probes(forest, err);
}

bd_status nd_forest_new(const nd_forest_spec *spec, nd_forest **out, bd_error *err)
{
    if (spec->target_count < 1 || spec->target_count > INT32_MAX || spec->base_count > spec->target_count)
        return bd_fail(err, BD_INVALID, "the trees have %" PRId64 " targets and %" PRId64 " base values",
                       spec->target_count, spec->base_count);
    BD_AUTO(nd_forest) forest = malloc(sizeof *forest);
    if (!forest)
        return bd_no_memory(err);
    *forest = (nd_forest){
        .target_count = spec->target_count,
        .base_count = spec->base_count,
        .aggregate = spec->aggregate,
        .dtype = spec->dtype,
        .building.reserve = spec->reserve,
    };
    BD_TRY(GROW(forest, forest->base, 0, (size_t)spec->base_count, err));
    for (int64_t i = 0; i < spec->base_count; i++)
        forest->base[i] = spec->base[i];
    if (is_summed(forest) && spec->target_count == 1 && spec->dtype == ND_F32)
        BD_TRY(GROW(forest, forest->values, 0, 0, err));
    *out = BD_TAKE(forest);
    return BD_OK;
}

void nd_forest_free(nd_forest *forest)
{
    if (!forest)
        return;
    free(forest->building.tests);
    free(forest->steps);
    free(forest->column_highs);
    free(forest->roots);
    free(forest->depths);
    free(forest->probes);
    free(forest->first_probes);
    free(forest->columns);
    free(forest->thresholds);
    free(forest->base);
    free(forest->values);
    free(forest->spans);
    free(forest->weights);
    free(forest);
}
