#include "core/ml/distances.h"

#include "base/util.h"
#include "core/ops/copy.h"
#include "core/profiler/record.h"
#include "core/threads/workers.h"

enum {
    ROWS_AT_ONCE = 256, /* between two looks at the cancellation */
};

bd_status nd_pack_points(const nd_array *points, nd_array *out, nd_context *ctx)
{
    int64_t size = (int64_t)nd_dtype_size(points->dtype), width = ND_PANEL_BYTES / size;
    int64_t count = points->shape.dims[0], features = points->shape.dims[1];
    BD_TRY(nd_zeros(points->dtype, ND_SHAPE(bd_ceil_div(count, width), features, width), ND_C, out, ctx));
    for (int64_t first = 0; features && first < count; first += width) {
        const nd_shape *shape = ND_SHAPE(BD_MIN(width, count - first), features);
        nd_array from = nd_borrow((char *)points->data + first * features * size, points->dtype, shape);
        nd_array to = nd_borrow((char *)out->data + first * features * size, points->dtype, shape);
        to.strides[0] = 1;
        to.strides[1] = width;
        BD_TRY(ND_UNPROFILED(nd_copy(&from, &to, ctx)));
    }
    return BD_OK;
}

static bd_status measure(const nd_array *x, const nd_array *packed, bool is_squared, const nd_array *out,
                         nd_context *ctx)
{
    int64_t rows = x->shape.dims[0], features = x->shape.dims[1], points = out->shape.dims[1];
    int64_t size = (int64_t)nd_dtype_size(x->dtype);
    for (int64_t row = 0; row < rows; row += ROWS_AT_ONCE) {
        BD_TRY(nd_check_cancelled(ctx));
        nd_distance_job job = {(const char *)x->data + row * features * size,
                               packed->data,
                               (char *)out->data + row * points * size,
                               BD_MIN(rows - row, ROWS_AT_ONCE),
                               features,
                               points,
                               is_squared};
        nd_parallel_for(packed->shape.dims[0], 8 * job.rows * (features + 4),
                        x->dtype == ND_F32 ? nd_distance_kernels()->f32 : nd_distance_kernels()->f64, &job);
    }
    return BD_OK;
}

bd_status nd_distances(const nd_array *x, const nd_array *packed, bool is_squared, const nd_array *out,
                       nd_context *ctx)
{
    return ND_PROFILED(measure(x, packed, is_squared, out, ctx), ctx, "ml", "distances", .in = {x},
                       .out = out);
}
