/* src/model/ops/common.h: the checks, shape rules and stacking rules that many operators share.
 * `what` is the name that a message gives to an input or attribute. */
#pragma once

#include <inttypes.h>

#include "core/array/view.h"
#include "model/graph/operator.h"

/* Where onnxruntime's optimiser and quantiser put the operators that they make. */
#define BD_MICROSOFT_DOMAIN "com.microsoft"

#define BD_INDEX_TYPES (ND_TYPE(ND_I32) | ND_TYPE(ND_I64))

/* For `prepare`. An input that is left out passes. */

/* Input `index` has one of `dtypes`. */
BD_MUST_USE bd_status bd_expect_dtype(const bd_node *node, size_t index, uint32_t dtypes, bd_error *err);

/* Every input in the set `inputs` has the type of the first of them. */
BD_MUST_USE bd_status bd_expect_alike(const bd_node *node, uint32_t inputs, bd_error *err);

/* A `prepare` for operators whose inputs all have one type. */
BD_MUST_USE bd_status bd_prepare_alike(bd_node *node, bd_error *err);

/* The position of a string attribute's value in `choices`, which ends with NULL; 0 if it is absent. */
BD_MUST_USE bd_status bd_attr_choice(const bd_node *node, const char *name, const char *const *choices,
                                     int *out, bd_error *err);

/* The rank of the inputs broadcast together, or -1 if that is not known at load. */
int bd_broadcast_rank(const bd_node *node);

/* How many extents a Shape node gives for an input of that rank, and the axis of the first. */
int64_t bd_shape_range(const bd_node *shape, int64_t rank, int64_t *start);

/* For `infer` and `run`. */

/* NULL if the input is left out or past the end. */
static inline const nd_array *bd_optional(const bd_node *node, const nd_array *in, size_t index)
{
    return bd_node_input(node, index) ? &in[index] : NULL;
}

/* Newer opsets pass as an input what older ones held in an attribute. NULL if there is neither. */
static inline const nd_array *bd_input_or_attr(const bd_node *node, const nd_array *in, size_t index,
                                               const char *name)
{
    return bd_node_input(node, index) ? &in[index] : bd_attr_array(node, name);
}

/* Element `index` of a dense ND_I32 or ND_I64 array. */
static inline int64_t bd_int_at(const nd_array *a, int64_t index)
{
    return a->dtype == ND_I32 ? ((const int32_t *)a->data)[index] : ((const int64_t *)a->data)[index];
}

/* Long enough for two numbers an axis. */
typedef struct bd_ints {
    int count;
    int64_t at[2 * ND_MAX_RANK];
} bd_ints;

/* Copies an ND_I32 or ND_I64 list, or one number. NULL gives an empty list. */
BD_MUST_USE bd_status bd_read_ints(const nd_array *a, const char *what, bd_ints *out, bd_error *err);

/* The only element of an ND_I32 or ND_I64 array. */
BD_MUST_USE bd_status bd_read_int(const nd_array *a, const char *what, int64_t *out, bd_error *err);

/* Turns an axis in [-rank, rank) into one in [0, rank). */
BD_MUST_USE bd_status bd_axis(int64_t axis, int rank, int *out, bd_error *err);

/* Reads a list of distinct axes, each made to lie in [0, rank). NULL gives an empty list. */
BD_MUST_USE bd_status bd_read_axes(const nd_array *a, int rank, bd_ints *out, bd_error *err);

/* A bit for each axis that bd_read_axes gave. */
uint32_t bd_axes_mask(const bd_ints *axes);

BD_MUST_USE bd_status bd_expect_rank(const nd_array *a, const char *what, int min, int max, bd_error *err);
/* These two accept NULL, an input that is left out. */
BD_MUST_USE bd_status bd_expect_shape(const nd_array *a, const char *what, const nd_shape *shape,
                                      bd_error *err);

/* Exactly one element, at any rank. */
BD_MUST_USE bd_status bd_expect_single(const nd_array *a, const char *what, bd_error *err);

/* Sets the rank of a result, or refuses one past ND_MAX_RANK. */
BD_MUST_USE bd_status bd_set_rank(nd_shape *shape, int64_t rank, bd_error *err);

/* Ready-made `infer`s: every output is shaped as input 0; output 0 as all inputs broadcast together. */
bd_infer_fn bd_infer_same, bd_infer_broadcast;

/* Ready-made `stacking`s. Input 0 alone brings rows, and what is independent is: each element; each
 * run along the last axis; each index of the first axis. */
bd_stacking_fn bd_stack_elements, bd_stack_rows, bd_stack_examples;

/* For an element-wise operator whose inputs all broadcast to output 0. */
bd_stacking_fn bd_stack_broadcast;

/* For the entries of element-wise operators. */
#define BD_MAPPING_FIELDS .elementwise = BD_MAPS_INPUT, .stacking = bd_stack_elements
#define BD_BROADCASTING_FIELDS(how) .elementwise = BD_BROADCASTS_##how, .stacking = bd_stack_broadcast

/* The `scratch` of 64-bit copies of the first two inputs and of output 0. */
double bd_widened_scratch(const nd_array *in, const nd_array *out);
