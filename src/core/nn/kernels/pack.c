#include "core/nn/kernels/shared.h"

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

static void pack_panel(float *panel, int64_t rows, int64_t columns, nd_strided source, float factor)
{
    if (columns < PANEL_WIDTH)
        memset(panel, 0, (size_t)rows * PANEL_WIDTH * sizeof(float));
    int64_t done = 0;
    for (; source.column_stride == 1 && columns - done >= VEC_LANES; done += VEC_LANES)
        for (int64_t row = 0; row < rows; row++)
            vec_store(panel + row * PANEL_WIDTH + done,
                      vec_load(source.data + row * source.row_stride + done) * factor);
    for (; source.row_stride == 1 && rows % 4 == 0 && columns - done >= 4; done += 4)
        for (int64_t row = 0; row < rows; row += 4)
            transpose_four(source.data + row + done * source.column_stride, source.column_stride, factor,
                           panel + row * PANEL_WIDTH + done);
    for (; done < columns; done++)
        for (int64_t row = 0; row < rows; row++)
            panel[row * PANEL_WIDTH + done] =
                source.data[row * source.row_stride + done * source.column_stride] * factor;
}

void KERNEL(nd_nn_pack)(const nd_matrix *matrix, int64_t first_row, int64_t count, nd_strided source,
                        float factor)
{
    for (int64_t done = 0, rows = 0; done < count; done += rows) {
        nd_matrix_row at = nd_matrix_find_row(matrix, first_row + done, PANEL_WIDTH);
        rows = BD_MIN(BD_MIN(at.rows_left, count - done), 64); /* so that the source stays in the cache */
        for (int64_t column = 0; column < matrix->columns; column += PANEL_WIDTH) {
            nd_strided part = source;
            part.data += done * source.row_stride + column * source.column_stride;
            pack_panel((float *)matrix->data + at.start + column / PANEL_WIDTH * at.panel_stride, rows,
                       BD_MIN(matrix->columns - column, PANEL_WIDTH), part, factor);
        }
    }
}
