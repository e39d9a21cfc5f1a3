/* The distances that nearest neighbours and Gaussian processes are exported with. */
#include "core/ml/distances.h"
#include "model/graph/load_memory.h"
#include "model/ops/ml/ml.h"

typedef struct distance_state {
    int is_euclidean; /* or else squared */
    nd_shape shape;   /* of the points, if they are packed */
    nd_array packed;
} distance_state;

static bd_status distance_prepare(bd_node *node, bd_error *err)
{
    static const char *const metrics[] = {"sqeuclidean", "euclidean", NULL};
    node->outputs[0]->rank = 2;
    BD_TRY(bd_prepare_alike(node, err));
    return bd_attr_choice(node, "metric", metrics, &((distance_state *)node->state)->is_euclidean, err);
}

static bd_status distance_pack(bd_node *node, const bd_model_target *target BD_UNUSED, bd_error *err)
{
    distance_state *state = node->state;
    const nd_array *points = bd_node_constant(node, 1);
    if (!points || points->shape.rank != 2)
        return BD_OK;
    state->shape = points->shape;
    BD_TRY(bd_load_reserve(nd_array_bytes(points), err));
    BD_TRY(nd_pack_points(points, &state->packed, ND_HOST(err)));
    bd_node_set_input(node, 1, NULL);
    return BD_OK;
}

static void distance_release(bd_node *node)
{
    nd_release(&((distance_state *)node->state)->packed);
}

static bd_status distance_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    const nd_shape *points = node->inputs[1] ? &in[1].shape : &((const distance_state *)node->state)->shape;
    if (in->shape.rank != 2 || points->rank != 2 || in->shape.dims[1] != points->dims[1])
        return bd_fail(err, BD_INVALID, "needs two tables with the same columns, but has %s and %s",
                       nd_shape_text(&in->shape).text, nd_shape_text(points).text);
    out->shape = *ND_SHAPE(in->shape.dims[0], points->dims[0]);
    return BD_OK;
}

static double distance_flops(const bd_node *node BD_UNUSED, const nd_array *in, const nd_array *out)
{
    return 3.0 * (double)nd_count(out) * (double)in->shape.dims[1];
}

static double distance_scratch(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED)
{
    return node->inputs[1] ? (double)nd_array_bytes(&in[1]) : 0;
}

static bd_status distance_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const distance_state *state = node->state;
    ND_AUTO packed = {0};
    if (node->inputs[1])
        BD_TRY(nd_pack_points(&in[1], &packed, ctx));
    return nd_distances(in, node->inputs[1] ? &packed : &state->packed, !state->is_euclidean, out, ctx);
}

static const bd_operator operators[] = {
    {.name = "CDist",
     .domain = BD_MICROSOFT_DOMAIN,
     .inputs = {2, 2},
     .dtypes = ND_FLOATS,
     .attributes = "metric:s",
     .note = "euclidean and sqeuclidean",
     .state_size = sizeof(distance_state),
     .prepare = distance_prepare,
     .pack = distance_pack,
     .release = distance_release,
     .infer = distance_infer,
     .stacking = bd_stack_rows,
     .flops = distance_flops,
     .scratch = distance_scratch,
     .run = distance_run},
};
BD_OPERATOR_FAMILY(bd_neighbor_family, operators);
