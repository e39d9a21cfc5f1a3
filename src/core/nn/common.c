#include "core/nn/common.h"

#include <inttypes.h>
#include <sys/mman.h>

#include "core/array/layout.h"
#include "core/threads/workers.h"

enum {
    LONGEST_SIDE = 1 << 30, /* of an image or a window, so that no position overflows */
    HUGE_PAGE = 2 << 20,
};

static bd_status check_type(const char *name, const nd_array *a, unsigned dtypes, bd_error *err)
{
    if (!(ND_TYPE(a->dtype) & dtypes))
        return bd_fail(err, BD_INVALID, "%s cannot be of type %s", name, nd_dtype_name(a->dtype));
    return BD_OK;
}

bd_status nd_check_dense(const char *name, const nd_array *a, unsigned dtypes, int64_t count, bd_error *err)
{
    if (!a)
        return BD_OK;
    BD_TRY(check_type(name, a, dtypes, err));
    if (nd_count(a) != count)
        return bd_fail(err, BD_INVALID, "%s has shape %s, but must have %" PRId64 " elements", name,
                       nd_shape_text(&a->shape).text, count);
    if (count > 1 && !nd_is_dense(a, ND_C))
        return bd_fail(err, BD_INVALID, "%s must be dense and in c order", name);
    return BD_OK;
}

bd_status nd_check_view(const char *name, const nd_array *a, unsigned dtypes, int rank, bd_error *err)
{
    if (a->shape.rank != rank)
        return bd_fail(err, BD_INVALID, "%s has shape %s, but must have rank %d", name,
                       nd_shape_text(&a->shape).text, rank);
    return check_type(name, a, dtypes, err);
}

bd_status nd_output_from(const nd_array *out, const nd_epilogue *epilogue, nd_output *output, bd_error *err)
{
    if (out->shape.rank < 1)
        return bd_fail(err, BD_INVALID, "the output cannot be a scalar");
    int64_t columns = out->shape.dims[out->shape.rank - 1];
    BD_TRY(nd_check_floats("the output", out, nd_count(out), err));
    BD_TRY(nd_check_floats("the bias", epilogue->bias, columns, err));
    BD_TRY(nd_check_floats("the residual", epilogue->residual, nd_count(out), err));
    *output = (nd_output){.data = out->data,
                          .stride = columns,
                          .bias = nd_floats_of(epilogue->bias),
                          .addend = nd_floats_of(epilogue->residual),
                          .addend_stride = columns,
                          .activation = epilogue->activation};
    return BD_OK;
}

/* -1 unless the last axis is `length` long. */
static int64_t rows_of(const nd_shape *shape, int64_t length)
{
    int last = shape->rank - 1;
    return last >= 0 && shape->dims[last] == length ? nd_shape_span(shape, 0, last) : -1;
}

bd_status nd_count_rows(const nd_array *x, int64_t depth, const nd_array *out, int64_t columns, int64_t *rows,
                        bd_error *err)
{
    *rows = rows_of(&x->shape, depth);
    if (*rows < 0 || *rows != rows_of(&out->shape, columns))
        return bd_fail(err, BD_INVALID, "%s times weights [%" PRId64 ",%" PRId64 "] cannot give %s",
                       nd_shape_text(&x->shape).text, depth, columns, nd_shape_text(&out->shape).text);
    return BD_OK;
}

static bd_status check_range(const char *name, const int64_t values[2], int64_t least, bd_error *err)
{
    for (int axis = 0; axis < 2; axis++)
        if (values[axis] < least || values[axis] > LONGEST_SIDE)
            return bd_fail(err, BD_INVALID, "%s of %" PRId64 " is not between %" PRId64 " and %d", name,
                           values[axis], least, LONGEST_SIDE);
    return BD_OK;
}

bd_status nd_check_window(const nd_window *window, bd_error *err)
{
    BD_TRY(check_range("a window size", window->size, 1, err));
    BD_TRY(check_range("a stride", window->stride, 1, err));
    BD_TRY(check_range("a dilation", window->dilation, 1, err));
    int64_t extent[2] = {window->size[0] * window->dilation[0], window->size[1] * window->dilation[1]};
    return check_range("a dilated window size", extent, 1, err);
}

bd_status nd_scan_from(const nd_array *x, const nd_window *window, const nd_pads *pads,
                       const nd_epilogue *epilogue, const nd_array *out, nd_scan *scan, bd_error *err)
{
    BD_TRY(nd_check_view("the input", x, ND_TYPE(ND_F32), 4, err));
    BD_TRY(nd_check_view("the output", out, ND_TYPE(ND_F32), 4, err));
    BD_TRY(nd_check_floats("the input", x, nd_count(x), err));
    const int64_t *from = x->shape.dims;
    const int64_t *to = out->shape.dims;
    if (from[0] != to[0])
        return bd_fail(err, BD_INVALID, "%" PRId64 " images cannot give %" PRId64, from[0], to[0]);
    BD_TRY(nd_check_window(window, err));
    BD_TRY(check_range("a pad", pads->before, 0, err));
    BD_TRY(check_range("a pad", pads->after, 0, err));
    BD_TRY(check_range("an output size", to + 1, 0, err));
    int64_t travel[2] = {to[1] * window->stride[0], to[2] * window->stride[1]};
    BD_TRY(check_range("an output size times its stride", travel, 0, err));
    *scan = (nd_scan){x->data, from[0], {from[1], from[2]}, from[3], {to[1], to[2]}, to[3], *window, *pads};
    return nd_output_from(out, epilogue, &scan->output, err);
}

bd_status nd_check_channels(const nd_scan *scan, int64_t channels, int64_t out_channels, bd_error *err)
{
    if (scan->channels != channels || scan->out_channels != out_channels)
        return bd_fail(err, BD_INVALID,
                       "the weights turn %" PRId64 " channels into %" PRId64 ", not %" PRId64
                       " into %" PRId64,
                       channels, out_channels, scan->channels, scan->out_channels);
    return BD_OK;
}

/* Every batch streams through all the weights, so huge pages save a TLB miss for each 4 KiB. */
void *nd_weights_alloc(size_t bytes)
{
    void *memory = NULL;
    if (posix_memalign(&memory, bytes < HUGE_PAGE ? 64 : HUGE_PAGE, BD_MAX(bytes, 1)) != 0)
        return NULL;
    if (bytes >= HUGE_PAGE)
        madvise(memory, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    return memory;
}

typedef struct scratch_loop {
    nd_scratch_fn *fn;
    const void *context;
    size_t bytes;
    atomic_bool failed;
    bd_error *err; /* written by the first to fail */
} scratch_loop;

static void run_with_scratch(void *context, int64_t begin, int64_t end)
{
    scratch_loop *loop = context;
    nd_buffer *scratch = NULL;
    bd_error err;
    bool is_done = nd_buffer_new(loop->bytes, &scratch, &err) == BD_OK &&
                   loop->fn(loop->context, begin, end, nd_buffer_data(scratch), &err) == BD_OK;
    if (!is_done && !atomic_exchange(&loop->failed, true))
        *loop->err = err;
    nd_buffer_release(scratch);
}

bd_status nd_parallel_with_scratch(int64_t count, int64_t item_work, size_t scratch_bytes, nd_scratch_fn *fn,
                                   const void *context, bd_error *err)
{
    scratch_loop loop = {fn, context, scratch_bytes, false, err};
    nd_parallel_for(count, item_work, run_with_scratch, &loop);
    return loop.failed ? err->status : BD_OK;
}
