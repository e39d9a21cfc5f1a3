/* Tables by the distance between two tokens. Far distances share logarithmic buckets, whose edges are worked
 * out in float32, as PyTorch does. */
#include <math.h>

#include "model/graph/load_memory.h"
#include "model/import/hub/blocks.h"

enum {
    BUCKETS_A_SIDE = BD_USED_BUCKETS / 2,
    EXACT_BUCKETS = BUCKETS_A_SIDE / 2,
    LAST_BUCKETED = 128,
};

/* `distance` is the key's position less the query's. */
static int64_t bias_bucket(int64_t distance)
{
    int64_t bucket = llabs(distance);
    if (bucket >= EXACT_BUCKETS) {
        float share = logf((float)bucket / EXACT_BUCKETS) / logf((float)LAST_BUCKETED / EXACT_BUCKETS);
        bucket = EXACT_BUCKETS + (int64_t)(share * (BUCKETS_A_SIDE - EXACT_BUCKETS));
    }
    return BD_MIN(bucket, BUCKETS_A_SIDE - 1) + (distance > 0 ? BUCKETS_A_SIDE : 0);
}

static bd_status new_table(nd_dtype dtype, const nd_shape *shape, nd_array *out, bd_error *err)
{
    BD_TRY(bd_load_reserve((size_t)nd_shape_count(shape) * nd_dtype_size(dtype), err));
    return nd_empty(dtype, shape, ND_C, out, ND_HOST(err));
}

bd_value *bd_build_bucket_bias(bd_builder *b)
{
    const bd_transformer *model = b->model;
    int64_t heads = model->heads, reach = bd_usable_positions(model) - 1;
    bd_value *buckets =
        bd_build_weight(b, model->bucket_bias, "weight", ND_SHAPE(model->bucket_count, heads), NULL);
    ND_AUTO bias = {0};
    if (!BD_BUILD_TRY(b, new_table(ND_F32, ND_SHAPE(heads, 2 * reach + 1), &bias, b->err)))
        return NULL;
    float *out = bias.data;
    for (int64_t head = 0; head < heads; head++)
        for (int64_t distance = -reach; distance <= reach; distance++)
            *out++ = ((const float *)buckets->constant.data)[bias_bucket(distance) * heads + head];
    return bd_build_constant(b, model->bucket_bias, bias);
}

/* `distance` is the query's position less the key's. */
static int64_t relative_bucket(const bd_disentangled *relative, int64_t distance)
{
    int64_t exact = relative->buckets / 2;
    if (!relative->buckets || llabs(distance) <= exact)
        return distance;
    float share = logf((float)llabs(distance) / (float)exact) /
                  logf((float)(relative->max_distance - 1) / (float)exact);
    int64_t bucket = exact + (int64_t)ceilf(share * (float)(exact - 1));
    return distance < 0 ? -bucket : bucket;
}

bd_value *bd_build_relative_rows(bd_builder *b)
{
    const bd_disentangled *relative = &b->model->disentangled;
    int64_t span = bd_relative_span(relative), reach = relative->max_distance;
    ND_AUTO rows = {0};
    if (!BD_BUILD_TRY(b, new_table(ND_I32, ND_SHAPE(2 * reach + 1), &rows, b->err)))
        return NULL;
    for (int64_t distance = -reach; distance <= reach; distance++) {
        int64_t row = span + relative_bucket(relative, distance);
        ((int32_t *)rows.data)[reach + distance] = (int32_t)BD_MAX(0, BD_MIN(row, 2 * span - 1));
    }
    return bd_build_constant(b, "relative_rows", rows);
}
