#include "model/ops/ml/tree_lists.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "core/ops/copy.h"
#include "model/graph/load_memory.h"
#include "model/graph/stored_list.h"
#include "model/ops/ml/ml.h"

enum {
    NAME_SIZE = 48,
    PART_SIZE = 1 << 14, /* nodes that are built at once, and then the rest of the last one's tree */
    MEMBER_MODE = 6,     /* TreeEnsemble's; its others are numbered as nd_tree_test */
};

#define AUTO_TREES __attribute__((cleanup(release_trees))) nd_trees

/* What both layouts list for each branch. */
typedef struct branch_lists {
    bd_list_reader features, if_true, if_false, missing, thresholds;
} branch_lists;

typedef struct lists_by_id {
    branch_lists branches;
    bd_list_reader trees, names, modes;
    bd_list_reader weight_trees, leaves, targets, values;
} lists_by_id;

/* The attribute, or its twin that is a tensor. A count of -1 takes any. */
static bd_status open_list(const bd_node *node, const char *prefix, const char *suffix, int64_t count,
                           bd_list_reader *out, bd_error *err)
{
    char name[NAME_SIZE];
    snprintf(name, sizeof name, "%s_%s_as_tensor", prefix, suffix);
    if (!bd_ml_list(node, name))
        snprintf(name, sizeof name, "%s_%s", prefix, suffix);
    *out = (bd_list_reader){bd_ml_list(node, name)};
    bool takes_words = node->op->since_opset < 5 && strcmp(suffix, "modes") == 0;
    if (out->list && out->list->dtype == ND_STRING && !takes_words)
        return bd_fail(err, BD_INVALID, "attribute '%s' must hold numbers", name);
    return count < 0 ? BD_OK : bd_ml_sized_list(node, name, count, &(const void *){NULL}, err);
}

static bd_status take_doubles(bd_list_reader *reader, int64_t count, nd_array *out, bd_error *err)
{
    ND_AUTO part = {0};
    BD_TRY(bd_list_take(reader, count, &part, err));
    BD_TRY(bd_load_reserve((size_t)nd_count(&part) * sizeof(double), err));
    BD_TRY(nd_empty(ND_F64, &part.shape, ND_C, out, ND_HOST(err)));
    return nd_count(&part) ? nd_cast(&part, out, ND_HOST(err)) : BD_OK;
}

/* Reads `count` integers, or numbers as doubles, into a field of as many structures, `stride` apart. */
static bd_status take_field(bd_list_reader *reader, nd_dtype dtype, int64_t count, void *first, size_t stride,
                            bd_error *err)
{
    for (int64_t done = 0; done < count; done += PART_SIZE) {
        int64_t size = BD_MIN(count - done, PART_SIZE);
        ND_AUTO part = {0};
        BD_TRY(dtype == ND_F64 ? take_doubles(reader, size, &part, err)
                               : bd_list_take(reader, size, &part, err));
        for (int64_t i = 0; i < nd_count(&part); i++)
            memcpy((char *)first + (size_t)(done + i) * stride, (const int64_t *)part.data + i,
                   sizeof(int64_t));
    }
    return BD_OK;
}
#define TAKE_FIELD(reader, dtype, count, array, field, err)                                                  \
    take_field(reader, dtype, count, &(array)->field, sizeof *(array), err)

static bd_status read_all(const bd_node *node, const char *prefix, const char *suffix, int64_t count,
                          nd_dtype dtype, nd_array *out, bd_error *err)
{
    bd_list_reader reader;
    BD_TRY(open_list(node, prefix, suffix, count, &reader, err));
    return dtype == ND_F64 ? take_doubles(&reader, INT64_MAX, out, err)
                           : bd_list_take(&reader, INT64_MAX, out, err);
}

bd_status bd_read_base_values(const bd_node *node, nd_array *out, bd_error *err)
{
    return read_all(node, "base", "values", -1, ND_F64, out, err);
}

bd_status bd_inspect_class_weights(const bd_node *node, bool *is_single, bool *are_positive, bd_error *err)
{
    bd_list_reader values, targets;
    BD_TRY(open_list(node, "class", "weights", -1, &values, err));
    BD_TRY(open_list(node, "class", "ids", bd_list_left(&values), &targets, err));
    *is_single = *are_positive = true;
    for (int64_t first = -1; *is_single && bd_list_left(&values) > 0;) {
        ND_AUTO some_values = {0};
        ND_AUTO some_targets = {0};
        BD_TRY(take_doubles(&values, PART_SIZE, &some_values, err));
        BD_TRY(bd_list_take(&targets, PART_SIZE, &some_targets, err));
        for (int64_t i = 0; i < nd_count(&some_targets); i++) {
            int64_t target = ((const int64_t *)some_targets.data)[i];
            first = first < 0 ? target : first;
            *is_single &= target == first && (target == 0 || target == 1);
            *are_positive &= ((const double *)some_values.data)[i] >= 0;
        }
    }
    return BD_OK;
}

/* `scratch` is what the caller is about to allocate beside them. */
static bd_status allocate(nd_trees *spec, size_t scratch, bd_error *err)
{
    size_t nodes = (size_t)spec->node_count, weights = (size_t)spec->weight_count,
           roots = (size_t)spec->tree_count;
    BD_TRY(bd_load_reserve(nodes * sizeof(nd_tree_node) + weights * sizeof(nd_tree_weight) +
                               roots * sizeof(int64_t) + scratch,
                           err));
    spec->nodes = calloc(nodes + 1, sizeof(nd_tree_node));
    spec->weights = calloc(weights + 1, sizeof(nd_tree_weight));
    spec->roots = calloc(roots + 1, sizeof(int64_t));
    return spec->nodes && spec->weights && spec->roots ? BD_OK : bd_no_memory(err);
}

static void release_trees(nd_trees *spec)
{
    free(spec->nodes);
    free(spec->weights);
    free(spec->roots);
}

static bd_status open_branches(const bd_node *node, const char *thresholds, int64_t count, branch_lists *out,
                               bd_error *err)
{
    bool has_missing = bd_ml_list(node, "nodes_missing_value_tracks_true");
    BD_TRY(open_list(node, "nodes", "featureids", count, &out->features, err));
    BD_TRY(open_list(node, "nodes", "truenodeids", count, &out->if_true, err));
    BD_TRY(open_list(node, "nodes", "falsenodeids", count, &out->if_false, err));
    BD_TRY(
        open_list(node, "nodes", "missing_value_tracks_true", has_missing ? count : 0, &out->missing, err));
    return open_list(node, "nodes", thresholds, count, &out->thresholds, err);
}

/* The children are left as the file names them. */
static bd_status read_branches(branch_lists *lists, int64_t count, nd_tree_node *nodes, bd_error *err)
{
    ND_AUTO missing = {0};
    BD_TRY(bd_list_take(&lists->missing, count, &missing, err));
    for (int64_t i = 0; i < nd_count(&missing); i++)
        nodes[i].missing_is_true = ((const int64_t *)missing.data)[i];
    BD_TRY(TAKE_FIELD(&lists->features, ND_I64, count, nodes, feature, err));
    BD_TRY(TAKE_FIELD(&lists->if_true, ND_I64, count, nodes, if_true, err));
    BD_TRY(TAKE_FIELD(&lists->if_false, ND_I64, count, nodes, if_false, err));
    return TAKE_FIELD(&lists->thresholds, ND_F64, count, nodes, threshold, err);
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
static bd_status index_nodes(node_id *ids, nd_trees *spec, bd_error *err)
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

static bd_status read_mode(nd_string mode, nd_tree_test *out, bd_error *err)
{
    static const char *const names[] = {"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE", "BRANCH_GT",
                                        "BRANCH_EQ",  "BRANCH_NEQ", "LEAF"};
    for (*out = 0; *out < BD_COUNT(names); (*out)++)
        if (mode.size == strlen(names[*out]) && memcmp(mode.bytes, names[*out], mode.size) == 0)
            return BD_OK;
    return bd_fail(err, BD_UNSUPPORTED, "node mode '%.*s' is not supported", (int)mode.size, mode.bytes);
}

static bd_status read_modes(bd_list_reader *reader, nd_trees *spec, bd_error *err)
{
    for (int64_t done = 0; done < spec->node_count; done += PART_SIZE) {
        ND_AUTO modes = {0};
        BD_TRY(bd_list_take(reader, BD_MIN(spec->node_count - done, PART_SIZE), &modes, err));
        for (int64_t i = 0; i < nd_count(&modes); i++)
            BD_TRY(read_mode(((const nd_string *)modes.data)[i], &spec->nodes[done + i].test, err));
    }
    return BD_OK;
}

/* Reads as many nodes and weights as the spec counts. */
static bd_status read_part(lists_by_id *lists, nd_trees *spec, bd_error *err)
{
    int64_t count = spec->tree_count = spec->node_count;
    BD_TRY(allocate(spec, 2 * (size_t)count * sizeof(node_id), err)); /* qsort makes a copy */
    BD_AUTO_FREE node_id *ids = calloc((size_t)count + 1, sizeof *ids);
    if (!ids)
        return bd_no_memory(err);
    BD_TRY(TAKE_FIELD(&lists->trees, ND_I64, count, ids, tree, err));
    BD_TRY(TAKE_FIELD(&lists->names, ND_I64, count, ids, node, err));
    for (int64_t i = 0; i < count; i++)
        ids[i].position = i;
    BD_TRY(index_nodes(ids, spec, err));
    BD_TRY(read_branches(&lists->branches, count, spec->nodes, err));
    BD_TRY(read_modes(&lists->modes, spec, err));
    for (const node_id *id = ids; id < ids + count; id++) {
        nd_tree_node *branch = &spec->nodes[id->position];
        if (branch->test == ND_TREE_LEAF)
            continue;
        BD_TRY(locate(ids, count, id->tree, &branch->if_true, err));
        BD_TRY(locate(ids, count, id->tree, &branch->if_false, err));
    }

    ND_AUTO trees = {0};
    BD_TRY(bd_list_take(&lists->weight_trees, spec->weight_count, &trees, err));
    BD_TRY(TAKE_FIELD(&lists->leaves, ND_I64, spec->weight_count, spec->weights, node, err));
    for (int64_t i = 0; i < nd_count(&trees); i++)
        BD_TRY(locate(ids, count, ((const int64_t *)trees.data)[i], &spec->weights[i].node, err));
    BD_TRY(TAKE_FIELD(&lists->targets, ND_I64, spec->weight_count, spec->weights, target, err));
    return TAKE_FIELD(&lists->values, ND_F64, spec->weight_count, spec->weights, value, err);
}

/* How many of the ids that are left come in order, and are at most `last`. */
static bd_status count_ordered(bd_list_reader reader, int64_t last, int64_t *count, bd_error *err)
{
    *count = 0;
    for (int64_t previous = INT64_MIN; bd_list_left(&reader) > 0;) {
        ND_AUTO part = {0};
        BD_TRY(bd_list_take(&reader, PART_SIZE / 4, &part, err));
        const int64_t *ids = part.data;
        for (int64_t i = 0, size = nd_count(&part); i < size; previous = ids[i++], (*count)++)
            if (ids[i] < previous || ids[i] > last)
                return BD_OK;
    }
    return BD_OK;
}

/* Narrows the spec's counts to the next few trees. The last part takes whatever weights are left. */
static bd_status choose_part(const lists_by_id *lists, nd_trees *spec, bd_error *err)
{
    bd_list_reader ahead = lists->trees;
    ND_AUTO ids = {0};
    BD_TRY(bd_list_take(&ahead, PART_SIZE, &ids, err));
    if (bd_list_left(&ahead) == 0)
        return BD_OK;
    int64_t last = ((const int64_t *)ids.data)[PART_SIZE - 1], more;
    BD_TRY(count_ordered(ahead, last, &more, err));
    spec->node_count = PART_SIZE + more;
    return more == bd_list_left(&ahead) ? BD_OK
                                        : count_ordered(lists->weight_trees, last, &spec->weight_count, err);
}

static bd_status open_by_id(const bd_node *node, const char *prefix, lists_by_id *out, bd_error *err)
{
    BD_TRY(open_list(node, "nodes", "nodeids", -1, &out->names, err));
    BD_TRY(open_list(node, prefix, "weights", -1, &out->values, err));
    int64_t nodes = bd_list_left(&out->names), weights = bd_list_left(&out->values);
    BD_TRY(open_list(node, "nodes", "treeids", nodes, &out->trees, err));
    BD_TRY(open_list(node, "nodes", "modes", nodes, &out->modes, err));
    BD_TRY(open_branches(node, "values", nodes, &out->branches, err));
    BD_TRY(open_list(node, prefix, "treeids", weights, &out->weight_trees, err));
    BD_TRY(open_list(node, prefix, "nodeids", weights, &out->leaves, err));
    return open_list(node, prefix, "ids", weights, &out->targets, err);
}

/* With one target, onnxruntime takes only a leaf's first weight. scikit-learn's decision paths are exported
 * with a copy for each class. */
static bd_status keep_first_weights(nd_trees *spec, bd_error *err)
{
    BD_AUTO_FREE bool *has_weight = calloc((size_t)spec->node_count + 1, sizeof *has_weight);
    if (!has_weight)
        return bd_no_memory(err);
    int64_t kept = 0;
    for (int64_t i = 0; i < spec->weight_count; i++) {
        nd_tree_weight weight = spec->weights[i];
        if (!has_weight[weight.node])
            spec->weights[kept++] = weight;
        has_weight[weight.node] = true;
    }
    spec->weight_count = kept;
    return BD_OK;
}

/* Exporters list tree after tree, which lets a few be built at a time. Any other order is one part. */
bd_status bd_add_trees_by_id(const bd_node *node, const char *prefix, bool is_single, nd_forest *forest,
                             bd_error *err)
{
    lists_by_id lists;
    int64_t nodes, weights;
    BD_TRY(open_by_id(node, prefix, &lists, err));
    BD_TRY(count_ordered(lists.trees, INT64_MAX, &nodes, err));
    BD_TRY(count_ordered(lists.weight_trees, INT64_MAX, &weights, err));
    bool is_ordered = nodes == bd_list_left(&lists.trees) && weights == bd_list_left(&lists.weight_trees);
    do {
        AUTO_TREES spec = {.node_count = bd_list_left(&lists.trees),
                           .weight_count = bd_list_left(&lists.weight_trees)};
        if (is_ordered)
            BD_TRY(choose_part(&lists, &spec, err));
        BD_TRY(read_part(&lists, &spec, err));
        for (int64_t i = 0; is_single && i < spec.weight_count; i++)
            spec.weights[i].target = 0;
        if (bd_attr_int(node, "n_targets", 0) == 1)
            BD_TRY(keep_first_weights(&spec, err));
        BD_TRY(nd_forest_add(forest, &spec, err));
    } while (bd_list_left(&lists.trees) > 0);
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
static bd_status chain_members(nd_tree_node *branch, const nd_array *members, int64_t *next, nd_trees *spec,
                               bd_error *err)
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
                                        nd_trees *spec, bd_error *err)
{
    ND_AUTO true_flags = {0};
    ND_AUTO false_flags = {0};
    ND_AUTO modes = {0};
    branch_lists lists;
    BD_TRY(read_all(node, "nodes", "trueleafs", branches, ND_I64, &true_flags, err));
    BD_TRY(read_all(node, "nodes", "falseleafs", branches, ND_I64, &false_flags, err));
    BD_TRY(read_all(node, "nodes", "modes", branches, ND_F64, &modes, err));
    BD_TRY(open_branches(node, "splits", branches, &lists, err));
    BD_TRY(read_branches(&lists, branches, spec->nodes, err));
    const int64_t *true_leaves = true_flags.data, *false_leaves = false_flags.data;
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

bd_status bd_add_trees_by_position(const bd_node *node, nd_forest *forest, bd_error *err)
{
    bd_list_reader features, roots, targets, values;
    ND_AUTO members = {0};
    BD_TRY(read_all(node, "membership", "values", -1, ND_F64, &members, err));
    BD_TRY(open_list(node, "nodes", "featureids", -1, &features, err));
    BD_TRY(open_list(node, "tree", "roots", -1, &roots, err));
    BD_TRY(open_list(node, "leaf", "weights", -1, &values, err));
    int64_t branches = bd_list_left(&features), leaves = bd_list_left(&values);
    BD_TRY(open_list(node, "leaf", "targetids", leaves, &targets, err));
    AUTO_TREES spec = {.node_count = branches + leaves + nd_count(&members),
                       .weight_count = leaves,
                       .tree_count = bd_list_left(&roots)};
    BD_TRY(allocate(&spec, 0, err));
    spec.node_count -= nd_count(&members); /* the chains take what they need of it */

    BD_TRY(take_field(&roots, ND_I64, spec.tree_count, spec.roots, sizeof(int64_t), err));
    for (int64_t i = 0; i < spec.tree_count; i++)
        BD_TRY(place_child(&spec.roots[i], false, branches, 0, err));
    BD_TRY(TAKE_FIELD(&targets, ND_I64, leaves, spec.weights, target, err));
    BD_TRY(TAKE_FIELD(&values, ND_F64, leaves, spec.weights, value, err));
    for (int64_t i = 0; i < leaves; i++) {
        spec.nodes[branches + i].test = ND_TREE_LEAF;
        spec.weights[i].node = branches + i;
    }
    BD_TRY(read_nodes_by_position(node, branches, &members, &spec, err));
    return nd_forest_add(forest, &spec, err);
}
