/* Packs a large matrix of weights in bands, so that it is never in memory twice. */
#include <sys/mman.h>
#include <unistd.h>

#include "core/nn/weights/packed.h"

enum {
    /* Either way of cutting keeps about 8 KiB for each index of the axis that is not cut: pages that are half
     * read, or huge pages that are half written. From this length on that is little beside a line. */
    LONG_AXIS = 8192,
};

void nd_discard_pages(void *start, size_t bytes)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = -(uintptr_t)start % page;
    if (bytes >= skipped + page)
        madvise((char *)start + skipped, (bytes - skipped) / page * page, MADV_DONTNEED);
}

/* Of weights that lie line after line along `line_axis`, discards all before index `end` of `axis`. */
static void discard_before(const nd_array *weights, int line_axis, int axis, int64_t end)
{
    size_t size = nd_dtype_size(weights->dtype), line_bytes = (size_t)weights->strides[line_axis] * size;
    if (axis == line_axis) {
        nd_discard_pages(weights->data, (size_t)end * line_bytes);
        return;
    }
    for (int64_t line = 0; line < weights->shape.dims[line_axis]; line++)
        nd_discard_pages((char *)weights->data + (size_t)line * line_bytes, (size_t)end * size);
}

static void pack_band(const nd_matrix *matrix, const nd_array *weights, int64_t taps, nd_band band)
{
    const int64_t *strides = weights->strides;
    int64_t channels = weights->shape.dims[0] / taps, size = (int64_t)nd_dtype_size(weights->dtype);
    for (int64_t end = band.first_row + band.rows; band.first_row < end; band.first_row += band.rows) {
        int64_t tap = band.first_row / channels, channel = band.first_row % channels;
        int64_t start = (channel * taps + tap) * strides[0] + band.first_column * strides[1];
        band.rows = BD_MIN(channels - channel, end - band.first_row);
        nd_source source = {(const char *)weights->data + start * size, taps * strides[0], strides[1],
                            weights->dtype, 1};
        matrix->format->pack(matrix, band, &source);
    }
}

void nd_pack_in_bands(const nd_matrix *matrix, const nd_array *weights, int64_t taps, nd_source_use use)
{
    if (nd_count(weights) == 0)
        return;
    const int64_t *dims = weights->shape.dims, *strides = weights->strides;
    int line_axis = strides[1] == 1 && strides[0] == dims[1] ? 0 : 1;
    bool is_dense = strides[1 - line_axis] == 1 && strides[line_axis] == dims[1 - line_axis];
    bool consumes = use == ND_CONSUME && is_dense && nd_array_bytes(weights) > ND_LEAST_CONSUMED_BYTES;
    /* Whole lines are the cheaper to discard. */
    int axis = dims[line_axis] >= BD_MIN(dims[1 - line_axis], LONG_AXIS) ? line_axis : 1 - line_axis;
    if (taps > 1) /* the rows are reordered, so only whole columns are ever done */
        axis = 1;
    int64_t pass_rows = nd_pass_depth(matrix->depth) * matrix->format->terms;
    int64_t step = dims[axis];
    if (consumes)
        step = nd_padded(bd_ceil_div(step, ND_BAND_COUNT),
                         axis == 0 ? (int)pass_rows : matrix->format->panel_width);

    for (int64_t done = 0; done < dims[axis]; done += step) {
        int64_t begin[2] = {0, 0}, end[2] = {dims[0], dims[1]};
        begin[axis] = done;
        end[axis] = BD_MIN(done + step, dims[axis]);
        for (int64_t row = begin[0]; row < end[0]; row += pass_rows)
            pack_band(matrix, weights, taps,
                      (nd_band){row, BD_MIN(pass_rows, end[0] - row), begin[1], end[1] - begin[1]});
        if (consumes)
            discard_before(weights, line_axis, axis, end[axis]);
    }
}
