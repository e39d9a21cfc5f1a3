#include "core/ml/forest.h"
#include "core/nn/support.h"

enum {
    FEATURES = 3,
    MAX_NODES = 220000,
};

static nd_tree_node nodes[MAX_NODES];
static nd_tree_weight weights[MAX_NODES];
static int64_t roots[MAX_NODES];

typedef struct whole_forest {
    nd_dtype dtype;
    int64_t target_count, node_count, weight_count, tree_count;
} whole_forest;

static whole_forest empty_spec(nd_dtype dtype, int64_t targets)
{
    return (whole_forest){dtype, targets};
}

/* Each part is given all the nodes, and `part_size` of the roots. */
static bd_status build(const whole_forest *whole, int64_t part_size, nd_forest **out)
{
    nd_forest_spec spec = {
        .target_count = whole->target_count, .aggregate = ND_AGGREGATE_SUM, .dtype = whole->dtype};
    BD_TRY(nd_forest_new(&spec, out, &err));
    for (int64_t first = 0; first < whole->tree_count; first += part_size) {
        nd_trees part = {nodes,
                         weights,
                         roots + first,
                         whole->node_count,
                         whole->weight_count,
                         BD_MIN(part_size, whole->tree_count - first)};
        BD_TRY(nd_forest_add(*out, &part, &err));
    }
    return nd_forest_finish(*out, &err);
}

/* One of 2 * `variety` floats, so that features often equal thresholds, or now and then a special one. */
static double some_number(int64_t variety)
{
    static const double specials[] = {NAN, INFINITY, -INFINITY, -0.0, 0x1p-149};
    if (between(0, 19) == 0)
        return specials[between(0, BD_COUNT(specials) - 1)];
    return (double)between(-variety, variety) / 8;
}

static int64_t add_leaf(whole_forest *spec)
{
    nodes[spec->node_count] = (nd_tree_node){.test = ND_TREE_LEAF};
    for (int64_t count = between(0, spec->target_count); count > 0; count--)
        weights[spec->weight_count++] = (nd_tree_weight){spec->node_count, between(0, spec->target_count - 1),
                                                         random_float(&seed, -1, 1)};
    return spec->node_count++;
}

static int64_t add_tree(whole_forest *spec, int64_t depth, int64_t variety)
{
    if (depth == 0 || between(0, 5) == 0)
        return add_leaf(spec);
    int64_t if_true = add_tree(spec, depth - 1, variety);
    bool shares = between(0, 15) == 0; /* that subtree's last branch or leaf below the top */
    int64_t if_false =
        shares && nodes[if_true].test != ND_TREE_LEAF ? if_true - 1 : add_tree(spec, depth - 1, variety);
    nodes[spec->node_count] = (nd_tree_node){(nd_tree_test)between(ND_TREE_LEQ, ND_TREE_NEQ),
                                             between(0, 1),
                                             between(0, FEATURES - 1),
                                             some_number(variety),
                                             if_true,
                                             if_false};
    return spec->node_count++;
}

static bool passes(const nd_tree_node *node, double x)
{
    double at = node->threshold;
    bool outcomes[] = {x <= at, x<at, x >= at, x> at, x == at, x != at};
    return outcomes[node->test] || (node->missing_is_true && isnan(x));
}

static int compare_to_weight(const void *leaf, const void *weight)
{
    int64_t difference = *(const int64_t *)leaf - ((const nd_tree_weight *)weight)->node;
    return (difference > 0) - (difference < 0);
}

static double plain_prediction(const whole_forest *spec, const double *row, int64_t target)
{
    double sum = 0;
    for (int64_t tree = 0; tree < spec->tree_count; tree++) {
        int64_t at = roots[tree];
        while (nodes[at].test != ND_TREE_LEAF)
            at = passes(&nodes[at], row[nodes[at].feature]) ? nodes[at].if_true : nodes[at].if_false;
        const nd_tree_weight *weight =
            bsearch(&at, weights, spec->weight_count, sizeof *weights, compare_to_weight);
        while (weight && weight > weights && weight[-1].node == at)
            weight--;
        for (; weight && weight < weights + spec->weight_count && weight->node == at; weight++)
            if (weight->target == target)
                sum = spec->dtype == ND_F32 ? (float)sum + (float)weight->value : sum + weight->value;
    }
    return sum;
}

static void assert_predicts_exactly(const whole_forest *spec, int64_t rows, int64_t variety)
{
    BD_AUTO(nd_forest) forest = NULL;
    assert_ok(build(spec, between(spec->tree_count / 4, spec->tree_count) + 1, &forest), err);
    GUARDED wide = blank(ND_F64, ND_SHAPE(rows, FEATURES));
    GUARDED narrow = blank(ND_F32, &wide.shape);
    GUARDED out = blank(ND_F64, ND_SHAPE(rows, spec->target_count));
    double *x = wide.data;
    for (int64_t i = 0; i < nd_count(&wide); i++)
        x[i] = floats(&narrow)[i] = (float)some_number(variety);

    assert_ok_on_workers(
        nd_forest_predict(forest, spec->dtype == ND_F32 ? &narrow : &wide, &out, ND_HOST(&err)));

    for (int64_t i = 0; i < nd_count(&out); i++)
        assert_close(((double *)out.data)[i],
                     plain_prediction(spec, x + i / spec->target_count * FEATURES, i % spec->target_count),
                     0);
}

/* Few rows and large trees are walked. Many rows of small trees are swept. */
static void any_forest_gives_the_sum_of_a_plain_walk_to_the_bit(void **state BD_UNUSED)
{
    for (int round = 0; round < 60; round++) {
        whole_forest spec = empty_spec(between(0, 2) ? ND_F32 : ND_F64, between(0, 1) ? 1 : 3);
        int64_t variety = between(0, 1) ? 4 : 2000;
        int64_t depth = between(0, 3) ? 6 : 12;
        for (int64_t trees = between(0, depth == 6 ? 150 : 12); trees > 0; trees--)
            roots[spec.tree_count++] = add_tree(&spec, between(0, depth), variety);
        assert_predicts_exactly(&spec, between(1, 4), variety);
        assert_predicts_exactly(&spec, between(100, 280), variety);
    }
}

/* A test of feature 0 whose true side is a new leaf. */
static int64_t add_test(whole_forest *spec, int64_t eighths, int64_t if_false)
{
    int64_t if_true = add_leaf(spec);
    nodes[spec->node_count] = (nd_tree_node){ND_TREE_LEQ, false, 0, (double)eighths / 8, if_true, if_false};
    return spec->node_count++;
}

static void a_feature_may_have_more_thresholds_than_a_rank_can_count(void **state BD_UNUSED)
{
    whole_forest spec = empty_spec(ND_F32, 1);
    for (int64_t tree = 0; tree < 700; tree++) {
        roots[tree] = add_leaf(&spec);
        for (int64_t i = 0; i < 100; i++)
            roots[tree] = add_test(&spec, 35000 - i * 700 - tree, roots[tree]);
    }
    spec.tree_count = 700;
    assert_predicts_exactly(&spec, 130, 35000);
}

static void a_very_deep_tree_is_built_without_recursion(void **state BD_UNUSED)
{
    whole_forest spec = empty_spec(ND_F32, 1);
    roots[spec.tree_count++] = add_leaf(&spec);
    for (int64_t i = 0; i < 100000; i++)
        roots[0] = add_test(&spec, 50000 - i, roots[0]);
    assert_predicts_exactly(&spec, 8, 50000);
}

static void trees_may_share_a_subtree(void **state BD_UNUSED)
{
    whole_forest spec = empty_spec(ND_F32, 1);
    roots[0] = add_test(&spec, 1, add_leaf(&spec));
    roots[1] = add_test(&spec, -1, roots[0]);
    roots[2] = roots[0];
    spec.tree_count = 3;
    assert_predicts_exactly(&spec, 200, 4);
}

static void a_cycle_is_refused(void **state BD_UNUSED)
{
    whole_forest spec = empty_spec(ND_F32, 1);
    int64_t inner = add_test(&spec, 1, 0);
    nodes[inner].if_false = roots[spec.tree_count++] = add_test(&spec, 0, inner);
    BD_AUTO(nd_forest) forest = NULL;
    assert_fails(build(&spec, 1, &forest), err, BD_INVALID, "cycle");
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_forest_gives_the_sum_of_a_plain_walk_to_the_bit),
        cmocka_unit_test(a_feature_may_have_more_thresholds_than_a_rank_can_count),
        cmocka_unit_test(a_very_deep_tree_is_built_without_recursion),
        cmocka_unit_test(trees_may_share_a_subtree),
        cmocka_unit_test(a_cycle_is_refused),
    };
    return RUN_ON_EACH_ISA(tests, argc, argv);
}
