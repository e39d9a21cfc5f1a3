#include "core/nn/weights/weights.h"

#include <string.h>
#include <sys/mman.h>

#include "core/nn/common/checks.h"
#include "core/nn/weights/counted.h"
#include "core/nn/weights/packed.h"
#include "core/nn/weights/patches.h"

enum {
    HUGE_PAGE = 2 << 20
};

bool nd_precision_is_available(nd_precision precision)
{
    if (precision == ND_PRECISION_INT16)
        return nd_isa_has_fast_pairs();
    return precision == ND_PRECISION_FP32 || nd_isa_has_bf16();
}

const nd_format *nd_format_for(const nd_array *weights, nd_precision precision)
{
    const nd_format *const fastest_first[] = {nd_format_i8x4_vnni(), nd_format_i8x4(), nd_format_i8x2(),
                                              nd_format_bf16()};
    for (size_t i = 0; i < BD_COUNT(fastest_first); i++)
        if (fastest_first[i]->suits && fastest_first[i]->suits(weights, precision))
            return fastest_first[i];
    return nd_format_f32();
}

int64_t nd_packed_columns(int64_t columns)
{
    return nd_padded(columns, nd_format_f32()->panel_width);
}

static _Thread_local size_t counted_bytes;

size_t nd_weights_counted(void)
{
    return counted_bytes;
}

/* Every batch streams through all the weights, so huge pages save a TLB miss for each 4 KiB. */
void *nd_weights_alloc(size_t bytes)
{
    void *memory = NULL;
    if (posix_memalign(&memory, bytes < HUGE_PAGE ? 64 : HUGE_PAGE, BD_MAX(bytes, 1)) != 0)
        return NULL;
    if (bytes >= HUGE_PAGE)
        madvise(memory, bytes / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
    counted_bytes += bytes;
    return memory;
}

bd_status nd_packed_alloc(const nd_format *format, int64_t depth, int64_t columns, int64_t count,
                          bool is_for_device, nd_packed **out, bd_error *err)
{
    BD_AUTO(nd_packed) packed = malloc(sizeof *packed);
    if (!packed)
        return bd_no_memory(err);
    *packed = (nd_packed){{NULL, bd_ceil_div(depth, format->terms), columns, format}, depth};
    if (format->finish || !is_for_device) {
        packed->matrix.data = nd_weights_alloc((size_t)count * nd_matrix_bytes(&packed->matrix));
        if (!packed->matrix.data)
            return bd_no_memory(err);
    }
    *out = BD_TAKE(packed);
    return BD_OK;
}

bd_status nd_matrix_narrow(nd_matrix *matrix, const nd_pack_options *options, bd_error *err)
{
    if (options->precision != ND_PRECISION_INT16 || matrix->format != nd_format_f32() ||
        !nd_isa_has_fast_pairs())
        return BD_OK;
    nd_matrix narrow = {NULL, matrix->depth, matrix->columns,
                        nd_isa_has_fused_pairs() ? nd_format_int16_fused() : nd_format_int16(),
                        .checks_rows = !options->is_hidden};
    if (!narrow.format->gains(&narrow))
        return BD_OK;
    BD_AUTO_FREE void *unused = narrow.data = nd_weights_alloc(nd_matrix_bytes(&narrow));
    if (!narrow.data)
        return bd_no_memory(err);
    nd_source_use use = nd_matrix_bytes(matrix) > ND_LEAST_CONSUMED_BYTES ? ND_CONSUME : ND_PRESERVE;
    if (narrow.format->convert(matrix, &narrow, use)) {
        unused = matrix->data;
        counted_bytes -= nd_matrix_bytes(matrix);
        *matrix = narrow;
    } else {
        counted_bytes -= nd_matrix_bytes(&narrow);
    }
    return BD_OK;
}

static bd_status check_per_column(const char *name, const nd_array *a, nd_dtype dtype, int64_t columns,
                                  bd_error *err)
{
    return nd_check_dense(name, a, ND_TYPE(dtype), a && nd_count(a) == 1 ? 1 : columns, err);
}

/* Leaves the totals at 0, for `pack` to add to. */
static void fill_columns(nd_packed *packed, nd_dtype dtype, const nd_array *zero_points,
                         const nd_array *scales)
{
    const nd_matrix *matrix = &packed->matrix;
    nd_columns columns = nd_columns_of(matrix);
    memset(columns.zero_points, 0,
           (size_t)(nd_packed_columns(matrix->columns) * matrix->format->column_bytes));
    int32_t no_zero_point = dtype == ND_U8 ? INT8_MIN : 0;
    for (int64_t i = 0; i < matrix->columns; i++) {
        columns.zero_points[i] =
            zero_points ? nd_signed_byte(zero_points->data, dtype, i % nd_count(zero_points)) : no_zero_point;
        packed->has_zero_points |= columns.zero_points[i] != 0;
        columns.scales[i] = scales ? nd_floats_of(scales)[i % nd_count(scales)] : 1;
    }
}

static bd_status extract_patches(nd_packed *packed, bd_error *err)
{
    const nd_patch_kernels *kernels = nd_patches_current();
    size_t bytes =
        packed->matrix.format == nd_format_i8x4() && kernels->measure ? kernels->measure(&packed->matrix) : 0;
    if (bytes == 0)
        return BD_OK;
    packed->patches = nd_weights_alloc(bytes);
    if (!packed->patches)
        return bd_no_memory(err);
    kernels->extract(&packed->matrix, packed->patches);
    packed->patching = kernels;
    return BD_OK;
}

bd_status nd_packed_new(const nd_array *weights, const nd_pack_options *options, nd_packed **out,
                        bd_error *err)
{
    BD_TRY(nd_check_view("the weights", weights, ND_TYPE(ND_F32) | ND_BYTE_TYPES, 2, err));
    const int64_t *dims = weights->shape.dims;
    BD_TRY(check_per_column("the weights' zero point", options->zero_points, weights->dtype, dims[1], err));
    BD_TRY(check_per_column("the weights' scale", options->scales, ND_F32, dims[1], err));
    BD_AUTO(nd_packed) packed = NULL;
    BD_TRY(nd_packed_alloc(nd_format_for(weights, options->precision), dims[0], dims[1], 1, options->stream,
                           &packed, err));
    if (packed->matrix.data) {
        if (packed->matrix.format->finish)
            fill_columns(packed, weights->dtype, options->zero_points, options->scales);
        nd_pack_in_bands(&packed->matrix, weights, 1, options->use);
        BD_TRY(extract_patches(packed, err));
        BD_TRY(nd_matrix_narrow(&packed->matrix, options, err));
    } else {
        BD_TRY(nd_device_pack_matrix(weights, &packed->offloaded, &(nd_context){err, options->stream}));
    }
    *out = BD_TAKE(packed);
    return BD_OK;
}

void nd_packed_free(nd_packed *packed)
{
    if (!packed)
        return;
    nd_device_weights_release(&packed->offloaded);
    free(packed->matrix.data);
    free(packed->patches);
    free(packed);
}
