/* Weights and rows as they are. */
#include <stdbool.h>

enum {
    TERMS = 1,
    ELEMENT_BYTES = 4,
    GIVES_FLOATS = true,
};

#define LOAD_ELEMENTS(p) vec_load(p)
#define ADD_PRODUCT(sum, row, elements) vec_add_product(sum, row, elements)
#include "core/nn/weights/tiles_kernel.h"

typedef float quad __attribute__((vector_size(16), aligned(4), may_alias));

/* Four rows of four columns, from a source whose columns are dense. */
VEC_INLINE void transpose_four(const float *from, int64_t column_stride, float factor, float *to)
{
    quad in[4];
    UNROLLED
    for (int i = 0; i < 4; i++)
        in[i] = *(const quad *)(from + i * column_stride) * factor;
    quad low[2] = {__builtin_shufflevector(in[0], in[1], 0, 4, 1, 5),
                   __builtin_shufflevector(in[0], in[1], 2, 6, 3, 7)};
    quad high[2] = {__builtin_shufflevector(in[2], in[3], 0, 4, 1, 5),
                    __builtin_shufflevector(in[2], in[3], 2, 6, 3, 7)};
    UNROLLED
    for (int64_t i = 0; i < 2; i++) {
        *(quad *)(to + 2 * i * PANEL_WIDTH) = __builtin_shufflevector(low[i], high[i], 0, 1, 4, 5);
        *(quad *)(to + (2 * i + 1) * PANEL_WIDTH) = __builtin_shufflevector(low[i], high[i], 2, 3, 6, 7);
    }
}

static void pack_panel(float *panel, int64_t rows, int64_t columns, const float *from,
                       const nd_source *source)
{
    int64_t row_stride = source->row_stride, column_stride = source->column_stride;
    float factor = source->factor;
    if (columns < PANEL_WIDTH)
        memset(panel, 0, (size_t)rows * PANEL_WIDTH * sizeof(float));
    int64_t done = 0;
    for (; column_stride == 1 && columns - done >= VEC_LANES; done += VEC_LANES)
        for (int64_t row = 0; row < rows; row++)
            vec_store(panel + row * PANEL_WIDTH + done, vec_load(from + row * row_stride + done) * factor);
    for (; row_stride == 1 && rows % 4 == 0 && columns - done >= 4; done += 4)
        for (int64_t row = 0; row < rows; row += 4)
            transpose_four(from + row + done * column_stride, column_stride, factor,
                           panel + row * PANEL_WIDTH + done);
    for (; done < columns; done++)
        for (int64_t row = 0; row < rows; row++)
            panel[row * PANEL_WIDTH + done] = from[row * row_stride + done * column_stride] * factor;
}

static void pack(const nd_matrix *matrix, nd_band band, const nd_source *source)
{
    for (int64_t done = 0, rows = 0; done < band.rows; done += rows) {
        nd_matrix_row at = nd_matrix_find_row(matrix, band.first_row + done, PANEL_WIDTH);
        rows = BD_MIN(BD_MIN(at.rows_left, band.rows - done), 64); /* so that the source stays in the cache */
        float *panel = (float *)matrix->data + at.start + band.first_column / PANEL_WIDTH * at.panel_stride;
        const float *from = (const float *)source->data + done * source->row_stride;
        for (int64_t column = 0; column < band.columns; column += PANEL_WIDTH, panel += at.panel_stride)
            pack_panel(panel, rows, BD_MIN(band.columns - column, PANEL_WIDTH),
                       from + column * source->column_stride, source);
    }
}

static void multiply(const nd_block *block)
{
    multiply_in_vectors(block);
    finish_activation(block);
}

const nd_format KERNEL(nd_format_f32) = {FORMAT_LAYOUT, .pack = pack, .multiply = multiply};
