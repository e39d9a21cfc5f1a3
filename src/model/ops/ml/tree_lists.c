#include "model/ops/ml/tree_lists.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "core/ops/copy.h"
#include "model/ops/ml/ml.h"

enum {
    NAME_SIZE = 48,
    MEMBER_MODE = 6, /* TreeEnsemble's; its others are numbered as nd_tree_test */
};

static int64_t list_length(const bd_node *node, const char *name)
{
    const nd_array *list = bd_ml_list(node, name);
    return list ? nd_count(list) : 0;
}

static bd_status read_ints(const bd_node *node, const char *prefix, const char *suffix, int64_t count,
                           const int64_t **out, bd_error *err)
{
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%s_%s", prefix, suffix);
    const void *data;
    BD_TRY(bd_ml_sized_list(node, name, count, &data, err));
    *out = data;
    return BD_OK;
}

/* The attribute, or its twin that is a tensor, as ND_F64. A count of -1 takes any. */
static bd_status read_doubles(const bd_node *node, const char *name, int64_t count, nd_array *out,
                              bd_error *err)
{
    char twin[NAME_SIZE];
    snprintf(twin, sizeof twin, "%s_as_tensor", name);
    name = bd_ml_list(node, twin) ? twin : name;
    count = count < 0 ? list_length(node, name) : count;
    const void *data;
    BD_TRY(bd_ml_sized_list(node, name, count, &data, err));
    BD_TRY(nd_empty(ND_F64, ND_SHAPE(count), ND_C, out, err));
    if (count == 0)
        return BD_OK;
    nd_array list = nd_borrow((void *)data, bd_ml_list(node, name)->dtype, &out->shape);
    return nd_cast(&list, out, err) == BD_OK ? BD_OK : bd_error_prefix(err, "attribute '%s'", name);
}

static bd_status allocate(nd_forest_spec *spec, bd_error *err)
{
    spec->nodes = calloc((size_t)spec->node_count + 1, sizeof(nd_tree_node));
    spec->weights = calloc((size_t)spec->weight_count + 1, sizeof(nd_tree_weight));
    spec->roots = calloc((size_t)spec->tree_count + 1, sizeof(int64_t));
    spec->base = calloc((size_t)spec->base_count + 1, sizeof(double));
    return spec->nodes && spec->weights && spec->roots && spec->base ? BD_OK : bd_no_memory(err);
}

void bd_release_trees(nd_forest_spec *spec)
{
    free(spec->nodes);
    free(spec->weights);
    free(spec->roots);
    free(spec->base);
}

/* What both layouts list for each branch. The children are left as the file names them. */
static bd_status read_branches(const bd_node *node, const char *thresholds_name, int64_t count,
                               nd_tree_node *nodes, bd_error *err)
{
    const int64_t *features, *if_true, *if_false, *missing = NULL;
    ND_AUTO thresholds = {0};
    BD_TRY(read_ints(node, "nodes", "featureids", count, &features, err));
    BD_TRY(read_ints(node, "nodes", "truenodeids", count, &if_true, err));
    BD_TRY(read_ints(node, "nodes", "falsenodeids", count, &if_false, err));
    if (bd_ml_list(node, "nodes_missing_value_tracks_true"))
        BD_TRY(read_ints(node, "nodes", "missing_value_tracks_true", count, &missing, err));
    BD_TRY(read_doubles(node, thresholds_name, count, &thresholds, err));
    for (int64_t i = 0; i < count; i++)
        nodes[i] = (nd_tree_node){.missing_is_true = missing && missing[i],
                                  .feature = features[i],
                                  .threshold = ((const double *)thresholds.data)[i],
                                  .if_true = if_true[i],
                                  .if_false = if_false[i]};
    return BD_OK;
}

typedef struct node_id {
    int64_t tree, node, position;
} node_id;

static int compare_ids(const void *left, const void *right)
{
    const node_id *a = left;
    const node_id *b = right;
    if (a->tree != b->tree)
        return a->tree < b->tree ? -1 : 1;
    return (a->node > b->node) - (a->node < b->node);
}

static int compare_positions(const void *left, const void *right)
{
    return *(const int64_t *)left < *(const int64_t *)right ? -1 : 1;
}

/* Sorts the ids and finds the roots: each tree's first node, in the order of the file. */
static bd_status index_nodes(node_id *ids, nd_forest_spec *spec, bd_error *err)
{
    qsort(ids, (size_t)spec->node_count, sizeof *ids, compare_ids);
    spec->tree_count = 0;
    for (int64_t i = 0; i < spec->node_count; i++) {
        if (i > 0 && compare_ids(&ids[i - 1], &ids[i]) == 0)
            return bd_fail(err, BD_INVALID, "tree %" PRId64 " has two nodes with id %" PRId64, ids[i].tree,
                           ids[i].node);
        if (i == 0 || ids[i - 1].tree != ids[i].tree)
            spec->roots[spec->tree_count++] = ids[i].position;
        int64_t *root = &spec->roots[spec->tree_count - 1];
        *root = BD_MIN(*root, ids[i].position);
    }
    qsort(spec->roots, (size_t)spec->tree_count, sizeof(int64_t), compare_positions);
    return BD_OK;
}

/* Turns *id into a position. */
static bd_status locate(const node_id *ids, int64_t count, int64_t tree, int64_t *id, bd_error *err)
{
    const node_id *found = bsearch(&(node_id){tree, *id}, ids, (size_t)count, sizeof *ids, compare_ids);
    if (!found)
        return bd_fail(err, BD_INVALID, "tree %" PRId64 " has no node %" PRId64, tree, *id);
    *id = found->position;
    return BD_OK;
}

static bd_status read_mode(const char *mode, nd_tree_test *out, bd_error *err)
{
    static const char *const names[] = {"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE", "BRANCH_GT",
                                        "BRANCH_EQ",  "BRANCH_NEQ", "LEAF"};
    for (*out = 0; *out < BD_COUNT(names); (*out)++)
        if (strcmp(mode, names[*out]) == 0)
            return BD_OK;
    return bd_fail(err, BD_UNSUPPORTED, "node mode '%s' is not supported", mode);
}

static bd_status read_nodes_by_id(const bd_node *node, node_id *ids, nd_forest_spec *spec, bd_error *err)
{
    int64_t count = spec->node_count;
    const int64_t *trees, *names;
    const void *modes;
    BD_TRY(read_ints(node, "nodes", "treeids", count, &trees, err));
    BD_TRY(read_ints(node, "nodes", "nodeids", count, &names, err));
    BD_TRY(bd_ml_sized_list(node, "nodes_modes", count, &modes, err));
    BD_TRY(read_branches(node, "nodes_values", count, spec->nodes, err));
    for (int64_t i = 0; i < count; i++)
        ids[i] = (node_id){trees[i], names[i], i};
    BD_TRY(index_nodes(ids, spec, err));
    for (int64_t i = 0; i < count; i++) {
        nd_tree_node *branch = &spec->nodes[i];
        BD_TRY(read_mode(((const nd_string *)modes)[i].bytes, &branch->test, err));
        if (branch->test == ND_TREE_LEAF)
            continue;
        BD_TRY(locate(ids, count, trees[i], &branch->if_true, err));
        BD_TRY(locate(ids, count, trees[i], &branch->if_false, err));
    }
    return BD_OK;
}

bd_status bd_read_trees_by_id(const bd_node *node, const char *prefix, nd_forest_spec *spec, bd_error *err)
{
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%s_weights", prefix);
    ND_AUTO values = {0};
    ND_AUTO base = {0};
    BD_TRY(read_doubles(node, name, -1, &values, err));
    BD_TRY(read_doubles(node, "base_values", -1, &base, err));
    spec->weight_count = nd_count(&values);
    spec->base_count = nd_count(&base);
    spec->tree_count = spec->node_count = list_length(node, "nodes_nodeids");
    BD_TRY(allocate(spec, err));
    memcpy(spec->base, base.data, (size_t)spec->base_count * sizeof(double));
    BD_AUTO_FREE node_id *ids = calloc((size_t)spec->node_count + 1, sizeof *ids);
    if (!ids)
        return bd_no_memory(err);
    BD_TRY(read_nodes_by_id(node, ids, spec, err));

    const int64_t *trees, *leaves, *targets;
    BD_TRY(read_ints(node, prefix, "treeids", spec->weight_count, &trees, err));
    BD_TRY(read_ints(node, prefix, "nodeids", spec->weight_count, &leaves, err));
    BD_TRY(read_ints(node, prefix, "ids", spec->weight_count, &targets, err));
    for (int64_t i = 0; i < spec->weight_count; i++) {
        spec->weights[i] = (nd_tree_weight){leaves[i], targets[i], ((const double *)values.data)[i]};
        BD_TRY(locate(ids, spec->node_count, trees[i], &spec->weights[i].node, err));
    }
    return BD_OK;
}

/* In the spec the leaves follow the branches. */
static bd_status place_child(int64_t *child, bool is_leaf, int64_t branches, int64_t leaves, bd_error *err)
{
    if (*child < 0 || *child >= (is_leaf ? leaves : branches))
        return bd_fail(err, BD_INVALID, "a tree refers to %s %" PRId64 ", which does not exist",
                       is_leaf ? "leaf" : "node", *child);
    *child += is_leaf ? branches : 0;
    return BD_OK;
}

/* Makes the branch a chain of equalities, with the values from *next up to a NaN. */
static bd_status chain_members(nd_tree_node *branch, const nd_array *members, int64_t *next,
                               nd_forest_spec *spec, bd_error *err)
{
    const double *values = members->data;
    if (*next >= nd_count(members))
        return bd_fail(err, BD_INVALID, "attribute 'membership_values' has too few sets");
    branch->test = ND_TREE_EQ;
    branch->threshold = NAN; /* stays for an empty set */
    for (; *next < nd_count(members) && !isnan(values[*next]); (*next)++) {
        if (!isnan(branch->threshold)) {
            spec->nodes[spec->node_count] = *branch;
            branch->if_false = spec->node_count;
            branch = &spec->nodes[spec->node_count++];
        }
        branch->threshold = values[*next];
    }
    (*next)++;
    return BD_OK;
}

static bd_status read_nodes_by_position(const bd_node *node, int64_t branches, const nd_array *members,
                                        nd_forest_spec *spec, bd_error *err)
{
    const int64_t *true_leaves, *false_leaves;
    ND_AUTO modes = {0};
    BD_TRY(read_ints(node, "nodes", "trueleafs", branches, &true_leaves, err));
    BD_TRY(read_ints(node, "nodes", "falseleafs", branches, &false_leaves, err));
    BD_TRY(read_doubles(node, "nodes_modes", branches, &modes, err));
    BD_TRY(read_branches(node, "nodes_splits", branches, spec->nodes, err));
    for (int64_t i = 0, next_member = 0; i < branches; i++) {
        nd_tree_node *branch = &spec->nodes[i];
        BD_TRY(place_child(&branch->if_true, true_leaves[i], branches, spec->weight_count, err));
        BD_TRY(place_child(&branch->if_false, false_leaves[i], branches, spec->weight_count, err));
        double mode = ((const double *)modes.data)[i];
        if (mode == MEMBER_MODE)
            BD_TRY(chain_members(branch, members, &next_member, spec, err));
        else if (mode >= 0 && mode < MEMBER_MODE)
            branch->test = (nd_tree_test)mode;
        else
            return bd_fail(err, BD_UNSUPPORTED, "node mode %g is not supported", mode);
    }
    return BD_OK;
}

bd_status bd_read_trees_by_position(const bd_node *node, nd_forest_spec *spec, bd_error *err)
{
    ND_AUTO values = {0};
    ND_AUTO members = {0};
    BD_TRY(read_doubles(node, "leaf_weights", -1, &values, err));
    BD_TRY(read_doubles(node, "membership_values", -1, &members, err));
    int64_t branches = list_length(node, "nodes_featureids");
    spec->weight_count = nd_count(&values);
    spec->tree_count = list_length(node, "tree_roots");
    spec->node_count = branches + spec->weight_count + nd_count(&members);
    BD_TRY(allocate(spec, err));
    spec->node_count -= nd_count(&members); /* the chains take what they need of it */

    const int64_t *roots, *targets;
    BD_TRY(read_ints(node, "tree", "roots", spec->tree_count, &roots, err));
    BD_TRY(read_ints(node, "leaf", "targetids", spec->weight_count, &targets, err));
    for (int64_t i = 0; i < spec->tree_count; i++) {
        spec->roots[i] = roots[i];
        BD_TRY(place_child(&spec->roots[i], false, branches, 0, err));
    }
    for (int64_t i = 0; i < spec->weight_count; i++) {
        spec->nodes[branches + i].test = ND_TREE_LEAF;
        spec->weights[i] = (nd_tree_weight){branches + i, targets[i], ((const double *)values.data)[i]};
    }
    return read_nodes_by_position(node, branches, &members, spec, err);
}
