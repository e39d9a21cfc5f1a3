#include "model/ops/common.h"

#include <stdio.h>
#include <string.h>

/* Adds a word to a list such as "FP32, FP64" in text[0..size). */
static void append_word(char *text, size_t size, const char *word)
{
    size_t used = strlen(text);
    (void)snprintf(text + used, size - used, "%s%s", used ? ", " : "", word);
}

bd_status bd_expect_dtype(const bd_node *node, size_t index, uint32_t dtypes, bd_error *err)
{
    const bd_value *value = bd_node_input(node, index);
    if (!value || (ND_TYPE(value->dtype) & dtypes))
        return BD_OK;
    char expected[128] = "";
    for (nd_dtype dtype = 0; dtype < ND_DTYPE_COUNT; dtype++)
        if (ND_TYPE(dtype) & dtypes)
            append_word(expected, sizeof expected, nd_dtype_name(dtype));
    return bd_fail(err, BD_UNSUPPORTED, "input '%s' has type %s; expected %s", value->name,
                   nd_dtype_name(value->dtype), expected);
}

bd_status bd_expect_alike(const bd_node *node, uint32_t inputs, bd_error *err)
{
    const bd_value *first = NULL;
    for (size_t i = 0; i < node->input_count; i++) {
        if (!node->inputs[i] || !bd_input_in(inputs, i))
            continue;
        if (!first)
            first = node->inputs[i];
        BD_TRY(bd_expect_dtype(node, i, ND_TYPE(first->dtype), err));
    }
    return BD_OK;
}

bd_status bd_prepare_alike(bd_node *node, bd_error *err)
{
    return bd_expect_alike(node, BD_ALL_INPUTS, err);
}

bd_status bd_attr_choice(const bd_node *node, const char *name, const char *const *choices, int *out,
                         bd_error *err)
{
    const char *value = bd_attr_string(node, name, choices[0]);
    char expected[256] = "";
    for (int i = 0; choices[i]; i++) {
        if (strcmp(value, choices[i]) == 0) {
            *out = i;
            return BD_OK;
        }
        append_word(expected, sizeof expected, choices[i]);
    }
    return bd_fail(err, BD_UNSUPPORTED, "%s '%s' is not supported; expected one of %s", name, value,
                   expected);
}

bd_status bd_read_ints(const nd_array *a, const char *what, bd_ints *out, bd_error *err)
{
    *out = (bd_ints){0};
    if (!a)
        return BD_OK;
    if (!(ND_TYPE(a->dtype) & BD_INDEX_TYPES) || a->shape.rank > 1 ||
        nd_count(a) > (int64_t)BD_COUNT(out->at))
        return bd_fail(err, BD_INVALID, "%s is %s %s; expected a list of at most %zu integers", what,
                       nd_dtype_name(a->dtype), nd_shape_text(&a->shape).text, BD_COUNT(out->at));
    out->count = (int)nd_count(a);
    for (int i = 0; i < out->count; i++)
        out->at[i] = bd_int_at(a, i);
    return BD_OK;
}

bd_status bd_read_int(const nd_array *a, const char *what, int64_t *out, bd_error *err)
{
    if (!(ND_TYPE(a->dtype) & BD_INDEX_TYPES))
        return bd_fail(err, BD_INVALID, "%s has type %s; expected an integer", what, nd_dtype_name(a->dtype));
    BD_TRY(bd_expect_single(a, what, err));
    *out = bd_int_at(a, 0);
    return BD_OK;
}

bd_status bd_axis(int64_t axis, int rank, int *out, bd_error *err)
{
    if (axis < -rank || axis >= rank)
        return bd_fail(err, BD_INVALID, "axis %" PRId64 " does not exist in a tensor of rank %d", axis, rank);
    *out = (int)(axis < 0 ? axis + rank : axis);
    return BD_OK;
}

bd_status bd_read_axes(const nd_array *a, int rank, bd_ints *out, bd_error *err)
{
    BD_TRY(bd_read_ints(a, "axes", out, err));
    uint32_t seen = 0;
    for (int i = 0; i < out->count; i++) {
        int axis;
        BD_TRY(bd_axis(out->at[i], rank, &axis, err));
        if (seen & (1U << axis))
            return bd_fail(err, BD_INVALID, "axis %d is listed twice", axis);
        seen |= 1U << axis;
        out->at[i] = axis;
    }
    return BD_OK;
}

uint32_t bd_axes_mask(const bd_ints *axes)
{
    uint32_t mask = 0;
    for (int i = 0; i < axes->count; i++)
        mask |= 1U << axes->at[i];
    return mask;
}

bd_status bd_expect_rank(const nd_array *a, const char *what, int min, int max, bd_error *err)
{
    if (a->shape.rank >= min && a->shape.rank <= max)
        return BD_OK;
    if (min == max)
        return bd_fail(err, BD_INVALID, "%s has shape %s; expected rank %d", what,
                       nd_shape_text(&a->shape).text, min);
    return bd_fail(err, BD_INVALID, "%s has shape %s; expected a rank from %d to %d", what,
                   nd_shape_text(&a->shape).text, min, max);
}

bd_status bd_expect_shape(const nd_array *a, const char *what, const nd_shape *shape, bd_error *err)
{
    if (!a || nd_shape_equal(&a->shape, shape))
        return BD_OK;
    return bd_fail(err, BD_INVALID, "%s has shape %s; expected %s", what, nd_shape_text(&a->shape).text,
                   nd_shape_text(shape).text);
}

bd_status bd_expect_single(const nd_array *a, const char *what, bd_error *err)
{
    if (!a || nd_count(a) == 1)
        return BD_OK;
    return bd_fail(err, BD_INVALID, "%s has shape %s; expected one value", what,
                   nd_shape_text(&a->shape).text);
}

bd_status bd_set_rank(nd_shape *shape, int64_t rank, bd_error *err)
{
    if (rank > ND_MAX_RANK)
        return bd_fail(err, BD_INVALID, "the result would have rank %" PRId64 "; the most is %d", rank,
                       ND_MAX_RANK);
    shape->rank = (int)rank;
    return BD_OK;
}

bd_status bd_infer_same(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err BD_UNUSED)
{
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i])
            out[i].shape = in[0].shape;
    return BD_OK;
}

bd_status bd_infer_broadcast(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    out[0].shape = in[0].shape;
    for (size_t i = 1; i < node->input_count; i++)
        if (node->inputs[i])
            BD_TRY(nd_shape_broadcast(&out[0].shape, &in[i].shape, &out[0].shape, err));
    return BD_OK;
}

void bd_stack_elements(const bd_node *node BD_UNUSED, const nd_array *in, const nd_array *out BD_UNUSED,
                       bd_stacking *stacking)
{
    stacking->leading = in[0].shape.rank;
}

void bd_stack_rows(const bd_node *node BD_UNUSED, const nd_array *in, const nd_array *out BD_UNUSED,
                   bd_stacking *stacking)
{
    stacking->leading = BD_MAX(in[0].shape.rank - 1, 0);
}

void bd_stack_examples(const bd_node *node BD_UNUSED, const nd_array *in, const nd_array *out BD_UNUSED,
                       bd_stacking *stacking)
{
    stacking->leading = BD_MIN(in[0].shape.rank, 1);
}

/* The extent of a's axis once it is padded with leading 1s to `rank`. */
static int64_t padded_extent(const nd_array *a, int rank, int axis)
{
    int own_axis = axis - (rank - a->shape.rank);
    return own_axis < 0 ? 1 : a->shape.dims[own_axis];
}

void bd_stack_broadcast(const bd_node *node, const nd_array *in, const nd_array *out, bd_stacking *stacking)
{
    const nd_shape *shape = &out[0].shape;
    if (shape->rank == 0 || node->input_count > 31)
        return;
    *stacking = (bd_stacking){.leading = shape->rank, .broadcasts = true};
    for (size_t i = 0; i < node->input_count; i++) {
        if (!node->inputs[i])
            continue;
        /* What is repeated along the first axis can only be shared, as a constant is. */
        bool has_rows =
            !node->inputs[i]->is_constant && padded_extent(&in[i], shape->rank, 0) == shape->dims[0];
        if (has_rows)
            stacking->row_inputs |= BD_INPUT(i);
        for (int axis = 0; axis < stacking->leading; axis++)
            if (padded_extent(&in[i], shape->rank, axis) != (has_rows ? shape->dims[axis] : 1))
                stacking->leading = axis;
    }
    if (!stacking->row_inputs)
        stacking->leading = 0;
}

double bd_widened_scratch(const nd_array *in, const nd_array *out)
{
    return ((double)nd_count(&in[0]) + (double)nd_count(&in[1]) + (double)nd_count(out)) * sizeof(double);
}

int bd_broadcast_rank(const bd_node *node)
{
    int rank = 0;
    for (size_t i = 0; rank >= 0 && i < node->input_count; i++)
        if (node->inputs[i])
            rank = node->inputs[i]->rank < 0 ? -1 : BD_MAX(rank, node->inputs[i]->rank);
    return rank;
}

static int64_t clamp_axis(int64_t axis, int64_t rank)
{
    return BD_MIN(BD_MAX(axis < 0 ? axis + rank : axis, 0), rank);
}

int64_t bd_shape_range(const bd_node *shape, int64_t rank, int64_t *start)
{
    *start = clamp_axis(bd_attr_int(shape, "start", 0), rank);
    int64_t end = clamp_axis(bd_attr_int(shape, "end", rank), rank);
    return BD_MAX(end - *start, 0);
}
