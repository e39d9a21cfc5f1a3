#include <inttypes.h>
#include <math.h>

#include "core/ml/forest_layout.h"

enum {
    MAX_NODES = 1 << 29, /* an equality makes two splits, and a split two steps */
};

/* A node in the one form that is walked. The spec's nodes keep their positions. */
typedef struct split {
    double threshold; /* NaN if no number goes left */
    int64_t feature;
    uint32_t children[2];
    uint32_t first_step; /* of its children */
    uint32_t depth;      /* of what lies below; 0 for a leaf, and until that is known */
    nd_forest_span weights;
    uint32_t column;
    uint16_t rank;
    bool is_leaf, is_reached, missing_goes_right;
} split;

typedef struct builder {
    const nd_forest_spec *spec;
    nd_forest *forest;
    split *splits;
    split empty_tree;
    uint32_t split_count, step_count;
} builder;

static bd_status check_position(int64_t position, int64_t count, const char *what, bd_error *err)
{
    if (position < 0 || position >= count)
        return bd_fail(err, BD_INVALID, "a tree refers to %s %" PRId64 ", which does not exist", what,
                       position);
    return BD_OK;
}

static bd_status check_spec(const nd_forest_spec *spec, bd_error *err)
{
    if (spec->node_count > MAX_NODES || spec->weight_count > MAX_NODES || spec->tree_count > MAX_NODES)
        return bd_fail(err, BD_TOO_LARGE, "the trees have more than %d nodes or weights", MAX_NODES);
    if (spec->target_count < 1 || spec->target_count > INT32_MAX || spec->base_count > spec->target_count)
        return bd_fail(err, BD_INVALID, "the trees have %" PRId64 " targets and %" PRId64 " base values",
                       spec->target_count, spec->base_count);
    for (int64_t i = 0; i < spec->tree_count; i++)
        BD_TRY(check_position(spec->roots[i], spec->node_count, "node", err));
    for (const nd_tree_node *node = spec->nodes; node < spec->nodes + spec->node_count; node++) {
        if (node->test == ND_TREE_LEAF)
            continue;
        BD_TRY(check_position(node->feature, INT32_MAX, "feature", err));
        BD_TRY(check_position(node->if_true, spec->node_count, "node", err));
        BD_TRY(check_position(node->if_false, spec->node_count, "node", err));
    }
    for (int64_t i = 0; i < spec->weight_count; i++) {
        BD_TRY(check_position(spec->weights[i].node, spec->node_count, "node", err));
        BD_TRY(check_position(spec->weights[i].target, spec->target_count, "target", err));
    }
    return BD_OK;
}

static split make_split(int64_t feature, double threshold, int64_t left, int64_t right,
                        bool missing_goes_right)
{
    return (split){.threshold = threshold,
                   .feature = feature,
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
    const nd_forest_spec *spec = build->spec;
    size_t count = (size_t)spec->node_count;
    for (int64_t i = 0; i < spec->node_count; i++)
        count += spec->nodes[i].test == ND_TREE_EQ || spec->nodes[i].test == ND_TREE_NEQ;
    build->splits = calloc(count + 1, sizeof(split));
    if (!build->splits)
        return bd_no_memory(err);
    build->split_count = (uint32_t)spec->node_count;
    for (int64_t i = 0; i < spec->node_count; i++)
        build->splits[i] = normalise(build, &spec->nodes[i]);
    return BD_OK;
}

/* By column, then threshold, with NaN first. */
static int compare_splits(const void *left, const void *right)
{
    const split *a = *(const split *const *)left;
    const split *b = *(const split *const *)right;
    if (a->feature != b->feature)
        return a->feature < b->feature ? -1 : 1;
    if (a->missing_goes_right != b->missing_goes_right)
        return a->missing_goes_right - b->missing_goes_right;
    if (isnan(a->threshold) || isnan(b->threshold))
        return !isnan(a->threshold) - !isnan(b->threshold);
    return (a->threshold > b->threshold) - (a->threshold < b->threshold);
}

static bd_status make_columns(builder *build, bd_error *err)
{
    nd_forest *forest = build->forest;
    BD_AUTO_FREE split **sorted = calloc(build->split_count + 1, sizeof(split *));
    if (!sorted)
        return bd_no_memory(err);
    size_t count = 0;
    for (uint32_t i = 0; i < build->split_count; i++)
        if (!build->splits[i].is_leaf)
            sorted[count++] = &build->splits[i];
    qsort(sorted, count, sizeof(split *), compare_splits);
    size_t most_columns = count / ND_COLUMN_CAPACITY + 1;
    for (size_t i = 1; i < count; i++)
        most_columns += sorted[i]->feature != sorted[i - 1]->feature ||
                        sorted[i]->missing_goes_right != sorted[i - 1]->missing_goes_right;
    forest->columns = malloc(most_columns * sizeof(nd_forest_column));
    forest->thresholds = malloc((count + 1) * sizeof(double));
    if (!forest->columns || !forest->thresholds)
        return bd_no_memory(err);

    double *next = forest->thresholds;
    nd_forest_column *column = NULL;
    for (size_t i = 0; i < count; i++) {
        split *node = sorted[i];
        uint16_t missing_rank = node->missing_goes_right ? ND_RANK_MISSING_RIGHT : ND_RANK_MISSING_LEFT;
        if (!column || column->feature != node->feature || column->missing_rank != missing_rank ||
            column->count == ND_COLUMN_CAPACITY) {
            column = &forest->columns[forest->column_count++];
            *column = (nd_forest_column){node->feature, next, .missing_rank = missing_rank};
            forest->feature_count = node->feature + 1;
        }
        if (!isnan(node->threshold) && (column->count == 0 || next[-1] != node->threshold)) {
            *next++ = node->threshold;
            column->count++;
        }
        node->column = (uint32_t)(forest->column_count - 1);
        node->rank = (uint16_t)column->count;
    }
    return BD_OK;
}

/* Groups the weights by leaf, in their order. Returns whether no leaf has more than one. */
static bool sort_weights(builder *build)
{
    const nd_forest_spec *spec = build->spec;
    for (int64_t i = 0; i < spec->weight_count; i++)
        build->splits[spec->weights[i].node].weights.end++;
    uint32_t total = 0;
    bool are_single = true;
    for (split *node = build->splits; node < build->splits + spec->node_count; node++) {
        uint32_t count = node->weights.end;
        node->weights = (nd_forest_span){total, total};
        total += count;
        are_single &= count <= 1;
    }
    bool is_summed = spec->aggregate == ND_AGGREGATE_SUM || spec->aggregate == ND_AGGREGATE_AVERAGE;
    for (const nd_tree_weight *weight = spec->weights; weight < spec->weights + spec->weight_count;
         weight++) {
        double value = spec->dtype == ND_F32 ? (float)weight->value : weight->value;
        if (value != 0 || !is_summed)
            build->forest->weights[build->splits[weight->node].weights.end++] =
                (nd_forest_weight){value, weight->target};
    }
    return are_single && is_summed;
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

static split *root_of(builder *build, int64_t tree)
{
    return tree < build->spec->tree_count ? &build->splits[build->spec->roots[tree]] : &build->empty_tree;
}

static bd_status explore_trees(builder *build, bd_error *err)
{
    nd_forest *forest = build->forest;
    BD_AUTO_FREE split **stack = malloc((build->split_count + 1) * sizeof(split *));
    forest->depths = calloc((size_t)forest->group_count + 1, sizeof(uint32_t));
    forest->roots = calloc((size_t)forest->group_count * ND_FOREST_LANES + 1, sizeof(uint32_t));
    if (!stack || !forest->depths || !forest->roots)
        return bd_no_memory(err);
    for (int64_t tree = 0; tree < forest->group_count * ND_FOREST_LANES; tree++) {
        split *root = root_of(build, tree);
        BD_TRY(explore(build, root, stack, err));
        forest->roots[tree] = build->step_count++;
        uint32_t *depth = &forest->depths[tree / ND_FOREST_LANES];
        *depth = BD_MAX(*depth, root->depth);
        forest->row_work += 2 + 2 * (int64_t)root->depth;
    }
    return BD_OK;
}

static void write_step(nd_forest *forest, uint32_t at, const split *node)
{
    if (!node->is_leaf) {
        forest->steps[at] = (nd_forest_step){node->first_step, (uint16_t)node->column, node->rank};
        if (forest->column_highs)
            forest->column_highs[at] = (uint16_t)(node->column >> 16);
        return;
    }
    forest->steps[at] = (nd_forest_step){.left = at, .rank = ND_RANK_LEAF};
    if (forest->spans)
        forest->spans[at] = node->weights;
    else if (node->weights.end > node->weights.begin)
        forest->values[at] = (float)forest->weights[node->weights.begin].value;
}

static bd_status write_steps(builder *build, bd_error *err)
{
    const nd_forest_spec *spec = build->spec;
    nd_forest *forest = build->forest;
    forest->steps = calloc(build->step_count + 1, sizeof(nd_forest_step));
    forest->weights = calloc((size_t)spec->weight_count + 1, sizeof(nd_forest_weight));
    bool is_wide = forest->column_count > UINT16_MAX;
    if (is_wide)
        forest->column_highs = calloc(build->step_count + 1, sizeof(uint16_t));
    if (!forest->steps || !forest->weights || (is_wide && !forest->column_highs))
        return bd_no_memory(err);
    if (sort_weights(build) && spec->target_count == 1 && spec->dtype == ND_F32)
        forest->values = calloc(build->step_count + 1, sizeof(float));
    else
        forest->spans = calloc(build->step_count + 1, sizeof(nd_forest_span));
    if (!forest->values && !forest->spans)
        return bd_no_memory(err);

    for (uint32_t tree = 0; tree < forest->group_count * ND_FOREST_LANES; tree++)
        write_step(forest, forest->roots[tree], root_of(build, tree));
    for (const split *node = build->splits; node < build->splits + build->split_count; node++)
        for (uint32_t side = 0; node->is_reached && side < 2; side++)
            write_step(forest, node->first_step + side, &build->splits[node->children[side]]);
    if (forest->values)
        free(BD_TAKE(forest->weights));
    return BD_OK;
}

static bd_status build_forest(builder *build, bd_error *err)
{
    BD_TRY(make_splits(build, err));
    BD_TRY(explore_trees(build, err));
    BD_TRY(make_columns(build, err));
    build->forest->row_work += 16 * build->forest->column_count + build->forest->target_count;
    BD_TRY(write_steps(build, err));
    return nd_forest_add_probes(build->forest, err);
}

bd_status nd_forest_new(const nd_forest_spec *spec, nd_forest **out, bd_error *err)
{
    BD_TRY(check_spec(spec, err));
    BD_AUTO(nd_forest) forest = malloc(sizeof *forest);
    if (!forest)
        return bd_no_memory(err);
    *forest = (nd_forest){
        .base = calloc((size_t)spec->base_count + 1, sizeof(double)),
        .tree_count = spec->tree_count,
        .group_count = bd_ceil_div(spec->tree_count, ND_FOREST_LANES),
        .target_count = spec->target_count,
        .base_count = spec->base_count,
        .aggregate = spec->aggregate,
        .dtype = spec->dtype,
    };
    if (!forest->base)
        return bd_no_memory(err);
    for (int64_t i = 0; i < spec->base_count; i++)
        forest->base[i] = spec->base[i];

    builder build = {.spec = spec, .forest = forest, .empty_tree.is_leaf = true};
    bd_status status = build_forest(&build, err);
    free(build.splits);
    if (status == BD_OK)
        *out = BD_TAKE(forest);
    return status;
}

void nd_forest_free(nd_forest *forest)
{
    if (!forest)
        return;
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
