/* Tree ensembles. */
#include <math.h>

#include "model/graph/load_memory.h"
#include "model/ops/ml/ml.h"
#include "model/ops/ml/tree_lists.h"

enum {
    FLOPS_PER_CYCLE = 16, /* what a product would get done in the time of a walk */
};

typedef struct trees_state {
    bd_ml_head head;
    nd_forest *forest;
    float rounding; /* the most by which a sum of probabilities misses one half */
} trees_state;

/* Integer features are compared as floats. */
static nd_dtype feature_type(const bd_node *node)
{
    return node->inputs[0]->dtype == ND_F64 ? ND_F64 : ND_F32;
}

/* `prefix` is as for bd_add_trees_by_id, or NULL for TreeEnsemble. */
static bd_status build_forest(bd_node *node, const char *prefix, nd_aggregate aggregate, bd_error *err)
{
    trees_state *state = node->state;
    ND_AUTO base = {0};
    BD_TRY(bd_read_base_values(node, &base, err));
    nd_forest_spec spec = {.base = base.data,
                           .base_count = nd_count(&base),
                           .target_count = state->head.is_single ? 1 : state->head.columns,
                           .aggregate = aggregate,
                           .dtype = feature_type(node),
                           .reserve = bd_load_reserve};
    BD_TRY(nd_forest_new(&spec, &state->forest, err));
    BD_TRY(prefix ? bd_add_trees_by_id(node, prefix, state->head.is_single, state->forest, err)
                  : bd_add_trees_by_position(node, state->forest, err));
    BD_TRY(nd_forest_finish(state->forest, err));
    state->rounding = (float)nd_forest_trees(state->forest) * 0x1p-26F;
    state->head.features = nd_forest_features(state->forest);
    state->head.allows_more_features = true;
    state->head.row_work = FLOPS_PER_CYCLE * (double)nd_forest_row_work(state->forest);
    return BD_OK;
}

/* Most binary classifiers weigh one class only, and mean the second whichever they name. A forest's sum is a
 * probability. A boosted one is a margin, even if all its leaves are positive. */
static bd_status read_single_score(bd_node *node, bd_error *err)
{
    bd_ml_head *head = node->state;
    ND_AUTO base = {0};
    BD_TRY(bd_read_base_values(node, &base, err));
    if (head->columns != 2 || nd_count(&base) >= 2)
        return BD_OK;
    bool are_positive;
    BD_TRY(bd_inspect_class_weights(node, &head->is_single, &are_positive, err));
    head->is_probability =
        head->is_single && (head->transform == ND_SCORES_PROBIT ||
                            (head->transform == ND_SCORES_NONE && are_positive && nd_count(&base) == 0));
    return BD_OK;
}

static bd_status classifier_prepare(bd_node *node, bd_error *err)
{
    BD_TRY(bd_ml_prepare_classifier(node, err));
    BD_TRY(read_single_score(node, err));
    return build_forest(node, "class", ND_AGGREGATE_SUM, err);
}

static bd_status regressor_prepare(bd_node *node, bd_error *err)
{
    static const char *const names[] = {"SUM", "AVERAGE", "MIN", "MAX", NULL};
    static const nd_aggregate aggregates[] = {ND_AGGREGATE_SUM, ND_AGGREGATE_AVERAGE, ND_AGGREGATE_MIN,
                                              ND_AGGREGATE_MAX};
    int choice;
    BD_TRY(bd_attr_choice(node, "aggregate_function", names, &choice, err));
    BD_TRY(bd_ml_prepare_regressor(node, err));
    ((bd_ml_head *)node->state)->columns = bd_attr_int(node, "n_targets", 1);
    return build_forest(node, "target", aggregates[choice], err);
}

/* Its attributes number the choices as our enumerations do. */
static bd_status ensemble_prepare(bd_node *node, bd_error *err)
{
    bd_ml_head *head = node->state;
    int64_t aggregate = bd_attr_int(node, "aggregate_function", ND_AGGREGATE_SUM);
    int64_t transform = bd_attr_int(node, "post_transform", ND_SCORES_NONE);
    if (aggregate < 0 || aggregate > ND_AGGREGATE_MAX)
        return bd_fail(err, BD_UNSUPPORTED, "aggregate_function %" PRId64 " is not supported", aggregate);
    if (transform < 0 || transform > ND_SCORES_PROBIT)
        return bd_fail(err, BD_UNSUPPORTED, "post_transform %" PRId64 " is not supported", transform);
    head->transform = (nd_score_transform)transform;
    head->columns = bd_attr_int(node, "n_targets", 1);
    node->outputs[0]->rank = 2;
    return build_forest(node, NULL, (nd_aggregate)aggregate, err);
}

static bd_status trees_pack(bd_node *node, const bd_model_target *target BD_UNUSED, bd_error *err BD_UNUSED)
{
    static const char *const lists[] = {"nodes_",      "class_", "target_", "leaf_",
                                        "membership_", "tree_",  "base_"};
    for (size_t i = 0; i < BD_COUNT(lists); i++)
        bd_ml_drop_attributes(node, lists[i]);
    return BD_OK;
}

static void trees_release(bd_node *node)
{
    nd_forest_free(((trees_state *)node->state)->forest);
}

/* An even vote goes to the first class, whichever way the sum of the votes was rounded. */
static void restore_ties(const trees_state *state, const nd_array *probabilities)
{
    float *p = probabilities->data;
    for (int64_t row = 0; row < probabilities->shape.dims[0]; row++)
        p[row] = fabsf(p[row] - 0.5F) <= state->rounding ? 0.5F : p[row];
}

static bd_status trees_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const trees_state *state = node->state;
    nd_array raw = bd_ml_raw_scores(&state->head, &out[node->output_count - 1]);
    ND_AUTO x = {0};
    BD_TRY(bd_ml_table(in, feature_type(node), &x, ctx->err));
    BD_TRY(nd_forest_predict(state->forest, &x, &raw, ctx));
    if (state->head.is_probability)
        restore_ties(state, &raw);
    return bd_ml_finish(node, out, ctx);
}

#define TREE_FUNCTIONS                                                                                       \
    .state_size = sizeof(trees_state), .pack = trees_pack, .release = trees_release, .run = trees_run
#define BRANCH_LISTS                                                                                         \
    "nodes_featureids:I nodes_truenodeids:I nodes_falsenodeids:I nodes_missing_value_tracks_true:I "
#define LISTS_BY_ID(prefix)                                                                                  \
    BRANCH_LISTS "nodes_treeids:I nodes_nodeids:I nodes_modes:S nodes_values:F nodes_values_as_tensor:t "    \
                 "nodes_hitrates:F nodes_hitrates_as_tensor:t base_values:F base_values_as_tensor:t "        \
                 "post_transform:s " prefix "_treeids:I " prefix "_nodeids:I " prefix "_ids:I " prefix       \
                 "_weights:F " prefix "_weights_as_tensor:t "

static const bd_operator operators[] = {
    {BD_ML_PREDICTOR("TreeEnsembleClassifier", 1, 2, BD_ML_NUMBERS), TREE_FUNCTIONS,
     .attributes = LISTS_BY_ID("class") "classlabels_int64s:I classlabels_strings:S",
     .prepare = classifier_prepare},
    {BD_ML_PREDICTOR("TreeEnsembleRegressor", 1, 1, BD_ML_NUMBERS), TREE_FUNCTIONS,
     .attributes = LISTS_BY_ID("target") "aggregate_function:s n_targets:i", .prepare = regressor_prepare},
    {BD_ML_PREDICTOR("TreeEnsemble", 5, 1, ND_FLOATS), TREE_FUNCTIONS,
     .attributes =
         BRANCH_LISTS "nodes_trueleafs:I nodes_falseleafs:I nodes_modes:t nodes_splits:t "
                      "nodes_hitrates:t membership_values:t leaf_targetids:I leaf_weights:t tree_roots:I "
                      "aggregate_function:i post_transform:i n_targets:i",
     .prepare = ensemble_prepare},
};
BD_OPERATOR_FAMILY(bd_tree_family, operators);
