/* Every op here first turns its indices into picks, the checked numbers of the blocks to move, so
 * that one loop moves elements of every type. */
#include <inttypes.h>
#include <string.h>

#include "base/util.h"
#include "core/ops/copy.h"
#include "core/ops/device.h"
#include "core/ops/index.h"
#include "core/ops/move.h"
#include "core/ops/picks.h"
#include "core/profiler/record.h"
#include "core/threads/yield.h"

enum {
    PICKS_AT_ONCE = 512,
    LONGEST_ROW = 1 << 18, /* between two checks for cancellation */
};

bd_status nd_fault_describe(const nd_fault *fault, bd_error *err)
{
    int64_t index = fault->index, extent = fault->extent;
    if (extent == 0)
        return bd_fail(err, BD_INVALID, "index %" PRId64 " is out of range: axis %d is empty", index,
                       fault->axis);
    return bd_fail(err, BD_INVALID,
                   "index %" PRId64 " is out of range for axis %d; expected %" PRId64 " to %" PRId64, index,
                   fault->axis, -extent, extent - 1);
}

static inline int64_t index_at(const nd_array *indices, int64_t at)
{
    return indices->dtype == ND_I32 ? ((const int32_t *)indices->data)[at]
                                    : ((const int64_t *)indices->data)[at];
}

/* Turns an index into a position along an axis. */
static inline bd_status resolve(int64_t *index, int axis, int64_t extent, bd_error *err)
{
    int64_t position = *index + (*index < 0) * extent;
    if ((uint64_t)position >= (uint64_t)extent)
        return nd_fault_describe(&(nd_fault){0, axis, *index, extent}, err);
    *index = position;
    return BD_OK;
}

static bd_status take(const nd_array *x, int axis, const nd_array *indices, const nd_array *out,
                      nd_context *ctx)
{
    if (ctx->stream)
        return nd_device_take(ND_JOB_TAKE, x, axis, indices, out, ctx);
    ND_AUTO picks = {0};
    int64_t count = nd_count(indices);
    BD_TRY(nd_empty(ND_I64, ND_SHAPE(count), ND_C, &picks, ctx));
    for (int64_t i = 0; i < count; i++) {
        int64_t index = index_at(indices, i);
        BD_TRY(resolve(&index, axis, x->shape.dims[axis], ctx->err));
        ((int64_t *)picks.data)[i] = index;
    }
    size_t size = nd_block_bytes(x, axis + 1);
    int64_t outer = nd_count(out) ? nd_shape_span(&x->shape, 0, axis) : 0;
    if (count == 1 && outer > 1) { /* a slice, which is one strided copy */
        const nd_shape *shape = ND_SHAPE(outer, nd_count(out) / outer);
        nd_array slice = nd_borrow((char *)x->data + *(int64_t *)picks.data * size, x->dtype, shape);
        nd_array rows = nd_borrow(out->data, x->dtype, shape);
        slice.strides[0] *= x->shape.dims[axis];
        nd_move(&slice, &rows, NULL);
        return BD_OK;
    }
    for (int64_t i = 0; i < outer; i++)
        nd_take_picks((char *)out->data + i * count * size, (char *)x->data + i * x->shape.dims[axis] * size,
                      picks.data, count, size);
    return BD_OK;
}

bd_status nd_take(const nd_array *x, int axis, const nd_array *indices, const nd_array *out, nd_context *ctx)
{
    return ND_PROFILED(take(x, axis, indices, out, ctx), ctx, "index", "take", .in = {x, indices},
                       .out = out);
}

/* What happens at the places in x that indices choose. `other` has an element for each index. */
typedef struct exchange {
    const nd_array *x, *other;
    bool writes_x;
    const nd_binary_op *combine;
} exchange;

/* For the blocks of `length` elements that follow element `done` of the other array. */
static void exchange_picks(const exchange *job, int64_t offset, int64_t done, const int64_t *picks,
                           int64_t count, int64_t length)
{
    size_t size = nd_dtype_size(job->x->dtype);
    char *x = (char *)job->x->data + offset * size, *other = (char *)job->other->data + done * size;
    if (job->writes_x)
        nd_put_picks(x, other, picks, count, job->x->dtype, length, job->combine);
    else
        nd_take_picks(other, x, picks, count, length * size);
}

/* Exporters spell a choice of whole rows as indices that repeat along the last axis. */
static bool repeats_one_index(const nd_array *indices, int64_t first, int64_t width)
{
    size_t size = nd_dtype_size(indices->dtype);
    const char *row = (const char *)indices->data + first * size;
    return width >= 8 && memcmp(row, row + size, (size_t)(width - 1) * size) == 0;
}

/* Index i of a run chooses the element at start + i * step + index * stride, among `extent`. */
typedef struct course {
    int64_t start, step, stride, extent;
} course;

/* Returns how many picks it made before the first bad index. Apart, so that its loop has the registers. */
__attribute__((noinline)) static int64_t list_along(const nd_array *indices, int64_t first, int64_t count,
                                                    course along, int64_t *restrict picks)
{
    for (int64_t i = 0; i < count; i++, along.start += along.step) {
        int64_t index = index_at(indices, first + i);
        if (__builtin_expect((uint64_t)index >= (uint64_t)along.extent, false)) {
            if (index >= 0 || index < -along.extent)
                return i;
            index += along.extent;
        }
        picks[i] = along.start + index * along.stride;
    }
    return count;
}

/* The usual case in one pass: 4-byte elements of a row, by ND_I64 indices from 0 up. False if one is not. */
static bool take_from_row(const char *row, int64_t extent, const int64_t *indices, int64_t count, char *out)
{
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++) {
        int64_t index = indices[i];
        if ((uint64_t)index >= (uint64_t)extent)
            return false;
        memcpy(out + 4 * i, row + 4 * index, 4);
    }
    return true;
}

/* One element of x for each index. */
static bd_status exchange_along(const exchange *job, int axis, const nd_array *given, nd_context *ctx)
{
    const nd_array indices = *given; /* which no store can alias */
    nd_array walk = nd_borrow(NULL, job->x->dtype, &job->x->shape);
    const int last = walk.shape.rank - 1;
    const int64_t axis_stride = walk.strides[axis], extent = walk.shape.dims[axis];
    walk.strides[axis] = 0;
    const int64_t width = indices.shape.dims[last], step = walk.strides[last];
    int64_t place[ND_MAX_RANK] = {0}, offset = 0, picks[PICKS_AT_ONCE], waiting = 0, done = 0;
    bool is_usual = axis == last && !job->writes_x && indices.dtype == ND_I64 && width <= LONGEST_ROW &&
                    nd_dtype_size(job->x->dtype) == 4;
    for (int64_t first = 0, count = nd_count(&indices); first < count; first += width) {
        bool is_block = axis != last && waiting == 0 && repeats_one_index(&indices, first, width);
        is_usual = is_usual &&
                   take_from_row((char *)job->x->data + 4 * offset, extent, (int64_t *)indices.data + first,
                                 width, (char *)job->other->data + 4 * first);
        if (is_usual) {
            done += width;
            if (done % PICKS_AT_ONCE < width)
                BD_TRY(nd_check_cancelled(ctx));
        } else if (is_block) {
            int64_t index = index_at(&indices, first);
            BD_TRY(resolve(&index, axis, extent, ctx->err));
            exchange_picks(job, offset + index * axis_stride, done, &(int64_t){0}, 1, width);
            done += width;
        }
        for (int64_t i = 0; i < width && !is_block && !is_usual;) {
            int64_t run = BD_MIN(width - i, PICKS_AT_ONCE - waiting);
            int64_t good =
                list_along(&indices, first + i, run, (course){offset + i * step, step, axis_stride, extent},
                           picks + waiting);
            if (good < run)
                return resolve(&(int64_t){index_at(&indices, first + i + good)}, axis, extent, ctx->err);
            i += run;
            waiting += run;
            if (waiting == PICKS_AT_ONCE) {
                exchange_picks(job, 0, done, picks, waiting, 1);
                done += waiting;
                waiting = 0;
                BD_TRY(nd_check_cancelled(ctx));
            }
        }
        for (int next = last - 1; next >= 0; next--) {
            offset += walk.strides[next];
            if (++place[next] < indices.shape.dims[next])
                break;
            offset -= place[next] * walk.strides[next];
            place[next] = 0;
        }
    }
    exchange_picks(job, 0, done, picks, waiting, 1);
    return BD_OK;
}

/* One block of x for each run along the last axis of the indices. The caller releases *picks, on failure too.
 */
static bd_status pick_at(const nd_array *x, int shared, const nd_array *indices, nd_array *picks,
                         nd_context *ctx)
{
    int last = indices->shape.rank - 1;
    int depth = (int)indices->shape.dims[last];
    int64_t count = nd_shape_span(&indices->shape, 0, last);
    int64_t per_shared = nd_shape_span(&indices->shape, shared, last);
    BD_TRY(nd_empty(ND_I64, ND_SHAPE(count), ND_C, picks, ctx));
    for (int64_t i = 0; i < count; i++) {
        int64_t pick = shared ? i / per_shared : 0;
        for (int level = 0; level < depth; level++) {
            int64_t index = index_at(indices, i * depth + level);
            BD_TRY(resolve(&index, shared + level, x->shape.dims[shared + level], ctx->err));
            pick = pick * x->shape.dims[shared + level] + index;
        }
        ((int64_t *)picks->data)[i] = pick;
    }
    return BD_OK;
}

static bd_status exchange_at(const exchange *job, int shared, const nd_array *indices, nd_context *ctx)
{
    ND_AUTO picks = {0};
    BD_TRY(pick_at(job->x, shared, indices, &picks, ctx));
    exchange_picks(job, 0, 0, picks.data, nd_count(&picks), nd_count(job->other) / nd_count(&picks));
    return BD_OK;
}

static bd_status run_exchange(nd_job_kind kind, const exchange *job, int axis, const nd_array *indices,
                              nd_context *ctx)
{
    if (nd_count(job->other) == 0)
        return BD_OK;
    if (ctx->stream && !job->writes_x)
        return nd_device_take(kind, job->x, axis, indices, job->other, ctx);
    return (kind == ND_JOB_TAKE_AT ? exchange_at : exchange_along)(job, axis, indices, ctx);
}

bd_status nd_take_along(const nd_array *x, int axis, const nd_array *indices, const nd_array *out,
                        nd_context *ctx)
{
    return ND_PROFILED(run_exchange(ND_JOB_TAKE_ALONG, &(exchange){x, out}, axis, indices, ctx), ctx, "index",
                       "take_along", .in = {x, indices}, .out = out);
}

bd_status nd_take_at(const nd_array *x, int shared, const nd_array *indices, const nd_array *out,
                     nd_context *ctx)
{
    return ND_PROFILED(run_exchange(ND_JOB_TAKE_AT, &(exchange){x, out}, shared, indices, ctx), ctx, "index",
                       "take_at", .in = {x, indices}, .out = out);
}

bd_status nd_put_along(const nd_array *target, int axis, const nd_array *indices, const nd_array *updates,
                       const nd_binary_op *combine, nd_context *ctx)
{
    exchange job = {target, updates, true, combine};
    return ND_PROFILED(run_exchange(ND_JOB_TAKE_ALONG, &job, axis, indices, ctx), ctx, "index", "put_along",
                       .in = {updates, indices}, .out = target);
}

bd_status nd_put_at(const nd_array *target, const nd_array *indices, const nd_array *updates,
                    const nd_binary_op *combine, nd_context *ctx)
{
    exchange job = {target, updates, true, combine};
    return ND_PROFILED(run_exchange(ND_JOB_TAKE_AT, &job, 0, indices, ctx), ctx, "index", "put_at",
                       .in = {updates, indices}, .out = target);
}

static bd_status one_hot(const nd_array *indices, int axis, const nd_array *values, const nd_array *out,
                         nd_context *ctx)
{
    nd_array off = nd_borrow(values->data, out->dtype, ND_SCALAR);
    BD_TRY(nd_copy(&off, out, ctx));
    size_t size = nd_dtype_size(out->dtype);
    int64_t depth = out->shape.dims[axis];
    int64_t inner = nd_shape_span(&out->shape, axis + 1, out->shape.rank);
    for (int64_t i = 0, count = nd_count(indices); i < count; i++) {
        int64_t index = ((const int64_t *)indices->data)[i];
        if (index < 0)
            index += depth;
        if (index >= 0 && index < depth)
            memcpy((char *)out->data + ((i / inner * depth + index) * inner + i % inner) * size,
                   (char *)values->data + size, size);
    }
    return BD_OK;
}

bd_status nd_one_hot(const nd_array *indices, int axis, const nd_array *values, const nd_array *out,
                     nd_context *ctx)
{
    return ND_PROFILED(one_hot(indices, axis, values, out, ctx), ctx, "index", "one_hot", .in = {indices},
                       .out = out);
}
