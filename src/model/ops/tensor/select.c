/* Operators that keep an element or put another in its place. */
#include <float.h>
#include <string.h>

#include "core/ops/formula.h"
#include "model/ops/tensor/tensor.h"

/* The bounds of floats that no input gives. Before opset 11 they are attributes. The defaults are the lowest
 * and greatest finite values, so they clip an infinity. */
typedef struct fixed_bounds {
    float narrow[2];
    double wide[2];
} fixed_bounds;

static bd_status clip_prepare(bd_node *node, bd_error *err)
{
    float low = bd_attr_float(node, "min", -FLT_MAX), high = bd_attr_float(node, "max", FLT_MAX);
    bool are_attributes = node->op->since_opset < 11;
    *(fixed_bounds *)node->state =
        (fixed_bounds){{low, high}, {are_attributes ? low : -DBL_MAX, are_attributes ? high : DBL_MAX}};
    return bd_prepare_alike(node, err);
}

static bd_status clip_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(bd_expect_single(bd_optional(node, in, 1), "min", err));
    BD_TRY(bd_expect_single(bd_optional(node, in, 2), "max", err));
    return bd_infer_same(node, in, out, err);
}

static bd_status clip_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    fixed_bounds *fixed = node->state;
    nd_array bounds[2];
    const nd_array *given[2] = {NULL, NULL};
    for (size_t i = 0; i < 2; i++) {
        if (bd_node_input(node, i + 1))
            bounds[i] = element_of(&in[i + 1], 0);
        else if (ND_TYPE(in[0].dtype) & ND_FLOATS)
            bounds[i] = nd_borrow(in[0].dtype == ND_F32 ? (void *)&fixed->narrow[i] : &fixed->wide[i],
                                  in[0].dtype, ND_SCALAR);
        else
            continue;
        given[i] = &bounds[i];
    }
    return nd_clip(&in[0], given[0], given[1], &out[0], ctx);
}

static void clip_formula(const bd_node *node, nd_formula *formula)
{
    const fixed_bounds *fixed = node->state;
    nd_term clip = {ND_TERM_CLIP, node->outputs[0]->dtype, {0, 1, 2}};
    for (size_t i = 1; i <= 2; i++)
        if (bd_node_input(node, i) ? node->inputs[i]->rank != 0 : clip.dtype != ND_F32)
            return;
    for (size_t i = 1; i <= 2; i++)
        if (!bd_node_input(node, i))
            clip.in[i] =
                nd_formula_add(formula, (nd_term){ND_TERM_NUMBER, ND_F32, .alpha = fixed->narrow[i - 1]});
    nd_formula_add(formula, clip);
}

static bd_status where_prepare(bd_node *node, bd_error *err)
{
    node->outputs[0]->dtype = node->inputs[1]->dtype;
    node->outputs[0]->rank = bd_broadcast_rank(node);
    return bd_expect_alike(node, BD_INPUT(1) | BD_INPUT(2), err);
}

static bd_status where_run(const bd_node *node BD_UNUSED, const nd_array *in, nd_array *out, nd_context *ctx)
{
    return nd_where(&in[0], &in[1], &in[2], &out[0], ctx);
}

static void where_formula(const bd_node *node, nd_formula *formula)
{
    nd_formula_add(formula, (nd_term){ND_TERM_WHERE, node->outputs[0]->dtype, {0, 1, 2}});
}

static bd_status trilu_prepare(bd_node *node, bd_error *err)
{
    *(bool *)node->state = bd_attr_int(node, "upper", 1) != 0;
    return bd_expect_dtype(node, 1, BD_INDEX_TYPES, err);
}

static bd_status trilu_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(bd_expect_rank(&in[0], "the input", 2, ND_MAX_RANK, err));
    BD_TRY(bd_expect_single(bd_optional(node, in, 1), "k", err));
    return bd_infer_same(node, in, out, err);
}

static void trilu_stacking(const bd_node *node BD_UNUSED, const nd_array *in, const nd_array *out BD_UNUSED,
                           bd_stacking *stacking)
{
    stacking->leading = in[0].shape.rank - 2;
}

static bd_status trilu_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    bool is_upper = *(const bool *)node->state;
    int64_t height = in[0].shape.dims[in[0].shape.rank - 2];
    int64_t width = in[0].shape.dims[in[0].shape.rank - 1];
    int64_t diagonal = bd_node_input(node, 1) ? bd_int_at(&in[1], 0) : 0;
    diagonal = BD_MAX(-height, BD_MIN(diagonal, width));
    size_t size = nd_dtype_size(in[0].dtype);
    BD_TRY(nd_copy(&in[0], &out[0], ctx));
    for (int64_t row = 0, rows = nd_count(&in[0]) / width; row < rows; row++) {
        int64_t edge = row % height + diagonal + !is_upper;
        edge = BD_MAX(0, BD_MIN(edge, width));
        memset((char *)out[0].data + (row * width + (is_upper ? 0 : edge)) * size, 0,
               (is_upper ? edge : width - edge) * size);
    }
    return BD_OK;
}

#define CLIP                                                                                                 \
    .name = "Clip", .flags = BD_OP_KEEPS_RANK, .in_place = BD_INPUT(0), .state_size = sizeof(fixed_bounds),  \
    .prepare = clip_prepare, .infer = clip_infer, BD_MAPPING_FIELDS, .device = BD_DEVICE_LANES,              \
    .formula = clip_formula, .run = clip_run
#define TRILU                                                                                                \
    .name = "Trilu", .inputs = {1, 2}, .dtypes = ND_NUMBERS | ND_TYPE(ND_BOOL), .attributes = "upper:i",     \
    .flags = BD_OP_KEEPS_RANK, .in_place = BD_INPUT(0), .state_size = sizeof(bool),                          \
    .prepare = trilu_prepare, .infer = trilu_infer, .stacking = trilu_stacking, .run = trilu_run

static const bd_operator operators[] = {
    {CLIP, .inputs = {1, 1}, .dtypes = ND_FLOATS, .attributes = "min:f max:f"},
    {CLIP, .since_opset = 11, .inputs = {1, 3}, .dtypes = ND_NUMBERS},
    {.name = "Where",
     .since_opset = 9,
     .inputs = {3, 3},
     .dtypes = ND_TYPE(ND_BOOL),
     .in_place = BD_INPUT(1) | BD_INPUT(2),
     .prepare = where_prepare,
     .infer = bd_infer_broadcast,
     BD_BROADCASTING_FIELDS(ALL),
     .device = BD_DEVICE_LANES,
     .formula = where_formula,
     .run = where_run},
    {TRILU, .since_opset = 14},
    {TRILU, .domain = BD_MICROSOFT_DOMAIN},
};

BD_OPERATOR_FAMILY(bd_select_family, operators);
