#include "model/passes/attention_window.h"

#include <math.h>

#include "model/ops/common.h"

enum {
    MAX_DEPTH = 8, /* of the expressions that are looked into */
};

/* What a conjunction of bools has been found to say. */
typedef struct condition {
    bd_value *queries, *keys; /* their positions */
    int64_t left, right;      /* as for nd_key_window_around */
    bd_value *rest;           /* NULL, or the one term that is not about positions, as for padding */
} condition;

/* query * (its position) + key * (its position) + constant */
typedef struct linear {
    int64_t query, key, constant;
} linear;

static linear combined(linear a, int64_t factor, linear b)
{
    return (linear){a.query + factor * b.query, a.key + factor * b.key, a.constant + factor * b.constant};
}

static bool is_scalar(const bd_value *value, nd_dtype dtype)
{
    return value->is_constant && value->dtype == dtype && value->constant.shape.rank == 0;
}

static bool is_integer(const bd_value *value, int64_t number)
{
    return is_scalar(value, ND_I64) && bd_int_at(&value->constant, 0) == number;
}

/* The one axis along which a value counts 0, 1 and so on, and its rank. Its other extents are 1. */
/* NOLINTNEXTLINE(misc-no-recursion) */
static bool find_counting_axis(const bd_value *value, int depth, int64_t *axis, int64_t *rank)
{
    const bd_node *node = value->producer;
    if (bd_is(node, "Range")) {
        *axis = 0;
        *rank = 1;
        return is_integer(node->inputs[0], 0) && is_integer(node->inputs[2], 1);
    }
    const bd_value *axes = bd_input(bd_producer(value, "Unsqueeze"), 1);
    if (!axes || !axes->is_constant || depth == MAX_DEPTH ||
        !find_counting_axis(node->inputs[0], depth + 1, axis, rank))
        return false;
    *rank += nd_count(&axes->constant);
    if (*rank > ND_MAX_RANK)
        return false;
    bool is_new[ND_MAX_RANK] = {0};
    for (int64_t i = 0; i < nd_count(&axes->constant); i++) {
        int64_t added = bd_int_at(&axes->constant, i);
        if (added < -*rank || added >= *rank)
            return false;
        is_new[added < 0 ? added + *rank : added] = true;
    }
    for (int64_t i = 0; i <= *axis; i++)
        *axis += is_new[i];
    return true;
}

static bool read_positions(condition *c, bd_value *value, linear *out)
{
    int64_t axis, rank;
    if (!find_counting_axis(value, 0, &axis, &rank) || axis < rank - 2)
        return false;
    bool are_keys = axis == rank - 1;
    bd_value **known = are_keys ? &c->keys : &c->queries;
    if (*known && *known != value)
        return false;
    *known = value;
    *out = (linear){!are_keys, are_keys};
    return true;
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static bool read_linear(condition *c, bd_value *value, int depth, linear *out)
{
    if (is_scalar(value, ND_I64)) {
        *out = (linear){.constant = bd_int_at(&value->constant, 0)};
        return out->constant >= INT32_MIN && out->constant <= INT32_MAX;
    }
    const bd_node *node = value->producer;
    if (!bd_is(node, "Add") && !bd_is(node, "Sub"))
        return read_positions(c, value, out);
    linear a, b;
    if (depth == MAX_DEPTH || !read_linear(c, node->inputs[0], depth + 1, &a) ||
        !read_linear(c, node->inputs[1], depth + 1, &b))
        return false;
    *out = combined(a, bd_is(node, "Add") ? 1 : -1, b);
    return true;
}

/* Notes that x >= 0. False unless that always holds, or is a bound that leaves each query its own key. */
static bool note_bound(condition *c, linear x)
{
    if (x.constant < 0)
        return false;
    if (x.query >= 0 && x.key >= 0)
        return true;
    if (x.query * x.key != -1)
        return false;
    int64_t *size = x.key > 0 ? &c->left : &c->right;
    *size = *size < 0 ? x.constant : BD_MIN(*size, x.constant);
    return true;
}

static bool read_comparison(condition *c, const bd_node *node, int depth)
{
    bool is_strict = bd_is(node, "Less") || bd_is(node, "Greater");
    bool is_greater = bd_is(node, "Greater") || bd_is(node, "GreaterOrEqual");
    if (!is_strict && !is_greater && !bd_is(node, "LessOrEqual"))
        return false;
    bd_value *lesser = node->inputs[is_greater];
    const bd_node *absolute = bd_producer(lesser, "Abs");
    linear low, high;
    if (!read_linear(c, absolute ? absolute->inputs[0] : lesser, depth, &low) ||
        !read_linear(c, node->inputs[!is_greater], depth, &high))
        return false;
    high.constant -= is_strict;
    return note_bound(c, combined(high, -1, low)) && (!absolute || note_bound(c, combined(high, 1, low)));
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static bool read_condition(condition *c, bd_value *value, int depth)
{
    if (is_scalar(value, ND_BOOL) && *(const bool *)value->constant.data)
        return true;
    const bd_node *node = value->producer;
    condition tried = *c;
    if (bd_is(node, "And") ? depth < MAX_DEPTH && read_condition(&tried, node->inputs[0], depth + 1) &&
                                 read_condition(&tried, node->inputs[1], depth + 1)
                           : read_comparison(&tried, node, depth)) {
        *c = tried;
        return true;
    }
    if (c->rest)
        return c->rest == value;
    c->rest = value;
    return true;
}

/* Whether the condition compares positions in a way that makes it larger than what is left without them.
 * Nothing is added to hidden scores in a window, so its penalty must be so low that they would not count. */
static bool is_worth_a_window(condition *c, bd_value *allowed, float penalty)
{
    *c = (condition){.left = -1, .right = -1};
    if (!read_condition(c, allowed, 0) || !c->queries)
        return false;
    return c->left >= 0 || c->right >= 0 ? penalty < -1e38F : c->rest != NULL;
}

/* `zero` and `penalty` are scalar constants. */
static bd_status insert_mask(bd_graph *graph, bd_node *at, const condition *c, bd_value *zero,
                             bd_value *penalty, bd_value **out, bd_error *err)
{
    bd_value *mask = zero;
    int64_t window[] = {c->left, c->right};
    if (c->rest)
        BD_TRY(bd_insert(graph, at, "Where", &(bd_node_spec){BD_INPUTS(c->rest, zero, penalty)}, &mask, err));
    bd_node_spec spec = {
        BD_INPUTS(mask, c->queries, c->keys),
        BD_ATTRIBUTES(BD_ATTR_INTS("window", window, 2), BD_ATTR_FLOAT("fill", bd_number(penalty)))};
    return bd_insert(graph, at, ".WindowMask", &spec, out, err);
}

static bd_status add_scalar(bd_graph *graph, const char *name, float number, bd_value **out, bd_error *err)
{
    nd_array scalar = nd_borrow(&number, ND_F32, ND_SCALAR);
    return bd_graph_add_constant(graph, name, &scalar, out, err);
}

bd_status bd_find_window_mask(bd_graph *graph, bd_node *reader, bd_value *mask, bd_node **out, bd_error *err)
{
    condition c;
    bd_node *where = bd_producer(mask, "Where");
    if (mask->dtype == ND_BOOL && is_worth_a_window(&c, mask, -INFINITY)) {
        bd_value *zero, *penalty;
        BD_TRY(add_scalar(graph, mask->name, 0, &zero, err));
        BD_TRY(add_scalar(graph, mask->name, -INFINITY, &penalty, err));
        BD_TRY(insert_mask(graph, reader, &c, zero, penalty, &mask, err));
    } else if (where && is_scalar(where->inputs[1], ND_F32) && bd_number(where->inputs[1]) == 0 &&
               is_scalar(where->inputs[2], ND_F32) &&
               is_worth_a_window(&c, where->inputs[0], bd_number(where->inputs[2]))) {
        BD_TRY(insert_mask(graph, where, &c, where->inputs[1], where->inputs[2], &mask, err));
        bd_replace(graph, where, mask);
    }
    *out = bd_producer(mask, ".WindowMask");
    return BD_OK;
}
