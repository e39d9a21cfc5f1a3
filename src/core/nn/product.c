#include "core/nn/product.h"

#include "core/nn/bands.h"
#include "core/nn/bf16.h"
#include "core/nn/blocks.h"
#include "core/nn/common.h"

struct nd_packed {
    const nd_nn_kernels *kernels;
    int64_t depth; /* K; the matrix's own counts elements */
    nd_matrix matrix;
    atomic_bool sweeps_back;     /* a hint that changes no result, so even a const one may write it */
    nd_device_weights offloaded; /* in place of the matrix's data */
};

/* Some panels of one pass lie together, as a matrix of their own would. */
static void pack_band(const void *context, const nd_array *weights, nd_band band)
{
    const nd_packed *packed = context;
    nd_matrix_row at = nd_matrix_find_row(&packed->matrix, band.first_row, packed->kernels->panel_width);
    nd_matrix part = {(float *)packed->matrix.data + at.start + band.first_column * band.rows, band.rows,
                      band.columns};
    nd_strided source = {weights->data, weights->strides[0], weights->strides[1]};
    source.data += band.first_row * source.row_stride + band.first_column * source.column_stride;
    packed->kernels->pack(&part, 0, band.rows, source, 1);
}

bd_status nd_packed_new(const nd_array *weights, nd_packed **out, bd_error *err)
{
    return nd_packed_from(weights, ND_PRESERVE, out, err);
}

bd_status nd_packed_from(const nd_array *weights, nd_source_use use, nd_packed **out, bd_error *err)
{
    BD_TRY(nd_check_view("the weights", weights, ND_TYPE(ND_F32), 2, err));
    BD_AUTO(nd_packed) packed = malloc(sizeof *packed);
    if (!packed)
        return bd_no_memory(err);
    const int64_t *dims = weights->shape.dims;
    *packed = (nd_packed){nd_nn_current(), dims[0], {NULL, dims[0], dims[1]}};
    if (nd_device_packs()) {
        BD_TRY(nd_device_pack_matrix(weights, &packed->offloaded, err));
        *out = BD_TAKE(packed);
        return BD_OK;
    }
    packed->matrix.data = nd_weights_alloc(nd_packed_bytes(packed));
    if (!packed->matrix.data)
        return bd_no_memory(err);
    nd_band_job job = {pack_band, packed, nd_pass_depth(dims[0]), packed->kernels->panel_width, use};
    nd_pack_in_bands(&job, weights);
    BD_TRY(nd_bf16_narrow(packed->kernels, &packed->matrix, err));
    *out = BD_TAKE(packed);
    return BD_OK;
}

void nd_packed_free(nd_packed *packed)
{
    if (!packed)
        return;
    nd_device_weights_release(&packed->offloaded);
    free(packed->matrix.data);
    free(packed);
}

size_t nd_packed_bytes(const nd_packed *packed)
{
    return nd_matrix_bytes(&packed->matrix, packed->kernels->panel_width);
}

static bd_status multiply(const nd_packed *weights, const nd_array *x, const nd_epilogue *epilogue,
                          const nd_array *out, bd_error *err)
{
    const nd_matrix *matrix = &weights->matrix;
    int64_t rows = 0;
    BD_TRY(nd_count_rows(x, weights->depth, out, matrix->columns, &rows, err));
    BD_TRY(nd_check_floats("the input", x, rows * weights->depth, err));
    nd_grid_product product = {weights->kernels, *matrix,      weights->depth,
                               x->data,          {1, 1, rows}, {0, 0, weights->depth}};
    BD_TRY(nd_output_from(out, epilogue, &product.output, err));
    if (weights->offloaded.device || nd_device_is_active())
        return nd_device_product(&weights->offloaded, x, rows, epilogue, out, err);
    product.sweeps_back = (atomic_bool *)&weights->sweeps_back;
    return nd_grid_multiply(&product, err);
}

bd_status nd_packed_product(const nd_packed *weights, const nd_array *x, const nd_epilogue *epilogue,
                            const nd_array *out, bd_error *err)
{
    return ND_PROFILED(multiply(weights, x, epilogue, out, err), err, "nn", "packed_product", .in = {x},
                       .out = out);
}
