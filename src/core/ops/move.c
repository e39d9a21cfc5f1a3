#include "core/ops/move.h"

#include <string.h>

#include "base/util.h"
#include "core/array/layout.h"
#include "core/ops/cast.h"
#include "core/ops/move_bytes.h"
#include "core/ops/types.h"

/* Four 32-bit elements, which every CPU that we build for can shuffle. */
typedef uint32_t quad __attribute__((vector_size(16), aligned(1), may_alias));

static inline void transpose_quads(const nd_bits4 *x, int64_t x_step, nd_bits4 *out, int64_t out_step)
{
    quad a = *(const quad *)x, b = *(const quad *)(x + x_step);
    quad c = *(const quad *)(x + 2 * x_step), d = *(const quad *)(x + 3 * x_step);
    quad ab_low = __builtin_shufflevector(a, b, 0, 4, 1, 5),
         ab_high = __builtin_shufflevector(a, b, 2, 6, 3, 7);
    quad cd_low = __builtin_shufflevector(c, d, 0, 4, 1, 5),
         cd_high = __builtin_shufflevector(c, d, 2, 6, 3, 7);
    *(quad *)out = __builtin_shufflevector(ab_low, cd_low, 0, 1, 4, 5);
    *(quad *)(out + out_step) = __builtin_shufflevector(ab_low, cd_low, 2, 3, 6, 7);
    *(quad *)(out + 2 * out_step) = __builtin_shufflevector(ab_high, cd_high, 0, 1, 4, 5);
    *(quad *)(out + 3 * out_step) = __builtin_shufflevector(ab_high, cd_high, 2, 3, 6, 7);
}

/* The output is contiguous along `written` and the input along `read`. A last block that would be
 * short goes back over elements that are already done. */
static void transpose(const nd_tile *tile, nd_loop_axis written, nd_loop_axis read)
{
    const nd_bits4 *x = tile->data[1];
    nd_bits4 *out = tile->data[0];
    for (int64_t next_r = 0; next_r < read.extent; next_r += 4) {
        int64_t r = BD_MIN(next_r, read.extent - 4);
        for (int64_t next_w = 0; next_w < written.extent; next_w += 4) {
            int64_t w = BD_MIN(next_w, written.extent - 4);
            transpose_quads(x + w * written.steps[1] + r, written.steps[1], out + r * read.steps[0] + w,
                            read.steps[0]);
        }
    }
}

/* The output is contiguous along the rows axis, and the input along neither. */
static void gather(const nd_tile *tile)
{
    const nd_loop_axis inner = tile->inner, rows = tile->rows;
    for (int64_t next_row = 0; next_row < rows.extent; next_row += 4) {
        int64_t row = BD_MIN(next_row, rows.extent - 4), step = rows.steps[1];
        const nd_bits4 *x = (const nd_bits4 *)tile->data[1] + row * step;
        nd_bits4 *out = (nd_bits4 *)tile->data[0] + row;
        for (int64_t i = 0; i < inner.extent; i++, x += inner.steps[1], out += inner.steps[0])
            *(quad *)out = (quad){x[0], x[step], x[2 * step], x[3 * step]};
    }
}

/* Three planes become pixels, as an image does on its way from NCHW to NHWC. */
static bool try_interleave(const nd_tile *tile)
{
    const nd_loop_axis pixels = tile->inner, planes = tile->rows;
    if (planes.extent != 3 || planes.steps[0] != 1 || pixels.extent < 4 || pixels.steps[0] != 3 ||
        pixels.steps[1] != 1)
        return false;
    for (int64_t next = 0; next < pixels.extent; next += 4) {
        int64_t at = BD_MIN(next, pixels.extent - 4);
        const nd_bits4 *x = (const nd_bits4 *)tile->data[1] + at;
        quad a = *(const quad *)x, b = *(const quad *)(x + planes.steps[1]),
             c = *(const quad *)(x + 2 * planes.steps[1]);
        quad ab_high = __builtin_shufflevector(a, b, 2, 6, 3, 7),
             *out = (quad *)((nd_bits4 *)tile->data[0] + 3 * at);
        out[0] = __builtin_shufflevector(__builtin_shufflevector(a, b, 0, 4, 1, 5), c, 0, 1, 4, 2);
        out[1] = __builtin_shufflevector(__builtin_shufflevector(b, c, 0, 4, 1, 5), ab_high, 2, 3, 4, 5);
        out[2] = __builtin_shufflevector(ab_high, c, 6, 2, 3, 7);
    }
    return true;
}

/* And back. */
static bool try_separate(const nd_tile *tile)
{
    const nd_loop_axis pixels = tile->inner, planes = tile->rows;
    if (planes.extent != 3 || planes.steps[1] != 1 || pixels.extent < 4 || pixels.steps[1] != 3 ||
        pixels.steps[0] != 1)
        return false;
    for (int64_t next = 0; next < pixels.extent; next += 4) {
        int64_t at = BD_MIN(next, pixels.extent - 4);
        const quad *x = (const quad *)((const nd_bits4 *)tile->data[1] + 3 * at);
        quad late = __builtin_shufflevector(x[1], x[2], 2, 3, 5, 6),
             early = __builtin_shufflevector(x[0], x[1], 1, 2, 4, 5);
        nd_bits4 *out = (nd_bits4 *)tile->data[0] + at;
        quad first = __builtin_shufflevector(x[0], late, 0, 3, 4, 6),
             third = __builtin_shufflevector(early, x[2], 1, 3, 4, 7);
        *(quad *)out = first;
        *(quad *)(out + planes.steps[0]) = __builtin_shufflevector(early, late, 0, 2, 5, 7);
        *(quad *)(out + 2 * planes.steps[0]) = third;
    }
    return true;
}

static bool try_transpose(const nd_tile *tile)
{
    if (tile->inner.extent < 4 || tile->rows.extent < 4)
        return try_interleave(tile) || try_separate(tile);
    if (tile->inner.steps[0] == 1 && tile->rows.steps[1] == 1)
        transpose(tile, tile->inner, tile->rows);
    else if (tile->rows.steps[0] == 1 && tile->inner.steps[1] == 1)
        transpose(tile, tile->rows, tile->inner);
    else if (tile->rows.steps[0] == 1)
        gather(tile);
    else
        return false;
    return true;
}

/* Fills `bytes` >= 16 bytes with one element, whose size divides 16. */
static inline void repeat(char *out, size_t bytes, const char *element, size_t size)
{
    char pattern[16];
#pragma GCC unroll 16
    for (size_t at = 0; at < sizeof pattern; at += size)
        memcpy(pattern + at, element, size);
    for (size_t at = 0; at + sizeof pattern < bytes; at += sizeof pattern)
        memcpy(out + at, pattern, sizeof pattern);
    memcpy(out + bytes - sizeof pattern, pattern, sizeof pattern);
}

/* For `bytes` >= 16. A few pixels' channels are copied sooner than a call is made. */
static inline void copy_row(char *out, const char *x, size_t bytes)
{
    if (bytes > 4 * sizeof(quad)) {
        memcpy(out, x, bytes);
        return;
    }
    size_t last = bytes - sizeof(quad);
#pragma GCC unroll 4
    for (size_t at = 0; at < 4 * sizeof(quad); at += sizeof(quad))
        *(quad *)(out + BD_MIN(at, last)) = *(const quad *)(x + BD_MIN(at, last));
}

static inline __attribute__((always_inline)) bool try_whole_rows(const nd_tile *tile, int64_t size)
{
    int64_t step = tile->inner.steps[1];
    size_t bytes = (size_t)(tile->inner.extent * size);
    if (tile->inner.steps[0] != 1 || (step != 0 && step != 1) || bytes < 16)
        return false;
    for (int64_t row = 0; row < tile->rows.extent; row++) {
        char *out = (char *)tile->data[0] + row * tile->rows.steps[0] * size;
        const char *x = (const char *)tile->data[1] + row * tile->rows.steps[1] * size;
        if (step == 0)
            repeat(out, bytes, x, (size_t)size);
        else if (out != x)
            copy_row(out, x, bytes);
    }
    return true;
}

#define DEFINE_COPY(size, type)                                                                              \
    ND_KERNEL(copy_each_##size, ND_AT(type, 0) = ND_AT(type, 1))                                             \
    static void copy_##size(const nd_tile *tile)                                                             \
    {                                                                                                        \
        if (!try_whole_rows(tile, size) && !((size) == 4 && try_transpose(tile)) &&                          \
            !((size) == 1 && nd_try_transpose_bytes(tile)))                                                  \
            copy_each_##size(tile);                                                                          \
    }
ND_EACH_SIZE(DEFINE_COPY)

nd_kernel *nd_copy_kernel(nd_dtype dtype)
{
#define LIST_COPY(size, type) [size] = copy_##size,
    static nd_kernel *const copies[] = {ND_EACH_SIZE(LIST_COPY)};
    return copies[nd_dtype_size(dtype)];
}

void nd_move(const nd_array *x, const nd_array *out, nd_stream *stream)
{
    if (nd_count(out) == 0)
        return;
    if (stream && nd_any_on_device((const nd_array *[]){out, x}, 2)) {
        nd_device_move(x, out, stream);
        return;
    }
    nd_loop loop;
    nd_loop_plan((const nd_array *[]){out, x}, 2, &loop);
    if (x->dtype == out->dtype)
        nd_loop_run(&loop, nd_copy_kernel(x->dtype));
    else
        nd_loop_apply(&loop, &(nd_instruction){nd_cast_kernel(x->dtype, out->dtype), .in = {1}});
}

bd_status nd_scratch_copy(const nd_array *a, nd_dtype dtype, nd_array *out, nd_context *ctx)
{
    BD_TRY(nd_empty(dtype, &a->shape, ND_C, out, ctx));
    nd_move(a, out, ctx->stream);
    return BD_OK;
}

bd_status nd_as_dense(const nd_array *a, nd_dtype dtype, nd_array *out, nd_context *ctx)
{
    if (a->dtype != dtype || !nd_is_dense(a, ND_C))
        return nd_scratch_copy(a, dtype, out, ctx);
    *out = nd_borrow(a->data, dtype, &a->shape);
    return BD_OK;
}

const nd_array *nd_number_as(nd_dtype dtype, double value, nd_number *number)
{
    number->array = (nd_array){.data = number->bytes, .dtype = dtype};
    double values[ND_GRAIN] = {value}, converted[ND_GRAIN];
    nd_cast_kernel(ND_F64, dtype)(&(nd_strip){1, converted, {values}, {1}});
    memcpy(number->bytes, converted, sizeof number->bytes);
    return &number->array;
}

static bool is_same_view(const nd_array *a, const nd_array *b)
{
    if (a->data != b->data || nd_dtype_size(a->dtype) != nd_dtype_size(b->dtype) ||
        nd_count(a) != nd_count(b))
        return false;
    for (int i = a->shape.rank - 1, j = b->shape.rank - 1; i >= 0 && j >= 0; i--, j--)
        if (a->shape.dims[i] != b->shape.dims[j] || (a->shape.dims[i] > 1 && a->strides[i] != b->strides[j]))
            return false;
    return true;
}

bool nd_clobbers(const nd_array *out, const nd_array *x)
{
    return !is_same_view(out, x) && nd_may_overlap(out, x);
}

bd_status nd_check_writable(const nd_array *out, bd_error *err)
{
    for (int axis = 0; axis < out->shape.rank; axis++)
        if (out->strides[axis] == 0 && out->shape.dims[axis] > 1 && nd_count(out) > 0)
            return bd_fail(err, BD_INVALID, "the output repeats its elements along axis %d", axis);
    return BD_OK;
}

bd_status nd_check_dtype(const char *op, const nd_array *a, uint32_t dtypes, bd_error *err)
{
    if (dtypes & ND_TYPE(a->dtype))
        return BD_OK;
    if (__builtin_popcount(dtypes) == 1)
        return bd_fail(err, BD_INVALID, "%s needs %s here, not %s", op,
                       nd_dtype_name((nd_dtype)__builtin_ctz(dtypes)), nd_dtype_name(a->dtype));
    return bd_fail(err, BD_INVALID, "%s does not take %s", op, nd_dtype_name(a->dtype));
}

bd_status nd_check_shape(const char *op, const nd_array *a, const nd_shape *shape, bd_error *err)
{
    if (nd_shape_equal(&a->shape, shape))
        return BD_OK;
    return bd_fail(err, BD_INVALID, "%s needs shape %s here, not %s", op, nd_shape_text(shape).text,
                   nd_shape_text(&a->shape).text);
}
