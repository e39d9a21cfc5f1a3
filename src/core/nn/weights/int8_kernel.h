/* src/core/nn/weights/int8_kernel.h: what the formats of 8-bit weights share. Each includes this in place of
 * tiles_kernel.h. The weights are kept as signed bytes and the rows as unsigned ones, which are widened to 16
 * bits where TERMS is 2. */
#pragma once

#include "core/nn/common/bytes_kernel.h"
#include "core/nn/weights/tiles_kernel.h"

typedef int16_t short_vec __attribute__((vector_size(VEC_LANES * sizeof(int16_t))));

static void pack(const nd_matrix *matrix, nd_band band, const nd_source *source)
{
    const nd_source from = *source; /* a copy that the stores cannot alias */
    nd_matrix_row at = nd_matrix_find_row(matrix, band.first_row / TERMS, PANEL_WIDTH);
    int8_t *start = (int8_t *)matrix->data + TERMS * (at.start + band.first_column * at.rows_left);
    uint32_t *totals = (uint32_t *)nd_columns_of(matrix).totals + band.first_column;
    memset(start, 0, (size_t)(TERMS * at.rows_left * nd_padded(band.columns, PANEL_WIDTH)));
    for (int64_t row = 0; row < band.rows; row++) {
        int8_t *panel = start + row / TERMS * TERMS * PANEL_WIDTH + row % TERMS;
        for (int64_t first = 0; first < band.columns;
             first += PANEL_WIDTH, panel += TERMS * at.panel_stride) {
            for (int64_t i = 0; i < PANEL_WIDTH && first + i < band.columns; i++) {
                panel[TERMS * i] = nd_signed_byte(from.data, from.dtype,
                                                  row * from.row_stride + (first + i) * from.column_stride);
                totals[first + i] += (uint32_t)panel[TERMS * i];
            }
        }
    }
}

VEC_INLINE void make_vector(const void *x, nd_dtype dtype, int64_t i, int64_t left, nd_quantization q,
                            void *out)
{
    /* Flipping the top bit adds 128 to a signed byte. */
    ivec values = dtype == ND_F32
                      ? vec_quantize(vec_load_up_to((const float *)x + i, left), q, 0)
                      : ivec_load_bytes_up_to((const uint8_t *)x + i, left) ^ (dtype == ND_I8 ? 0x80 : 0);
    short_vec halves = __builtin_convertvector(values, short_vec);
    if (TERMS == 2)
        memcpy((int16_t *)out + i, &halves, sizeof halves);
    else
        ivec_store_bytes((uint8_t *)out + i, values);
}

/* Quantises floats, and adds 128 to signed bytes. */
static void prepare_row(const nd_row *row, void *out)
{
    const void *x = row->data;
    nd_dtype dtype = row->dtype;
    int64_t count = row->length;
    nd_quantization quantization = row->quantization;
    int64_t i = dtype == ND_U8 && TERMS == 4 ? count / VEC_LANES * VEC_LANES : 0;
    memcpy(out, x, (size_t)i);
    for (; dtype == ND_U8 && TERMS == 2 && count - i >= PANEL_WIDTH; i += PANEL_WIDTH)
        vec_store((void *)((int16_t *)out + i),
                  (vec)(ivec_load_byte_pairs((const int8_t *)x + i) & 0x00ff00ff));
    for (; dtype == ND_F32 && count - i >= VEC_LANES; i += VEC_LANES)
        make_vector(x, ND_F32, i, VEC_LANES, quantization, out);
    for (; i < count; i += VEC_LANES)
        make_vector(x, dtype, i, count - i, quantization, out);
}

/* The integers of 16 bits are below 256, so either way this is a sum of bytes. */
static int32_t row_total(const void *row, int64_t count, int32_t zero_point)
{
    const uint8_t *bytes = row;
    int64_t size = TERMS == 2 ? 2 * count : count;
    ivec totals = {0};
    for (int64_t i = 0; i < size; i += VEC_BYTES)
        totals = ivec_dot_quads((ivec)bvec_load_up_to(bytes + i, size - i), ivec_set(0x01010101), totals);
    uint32_t total = (uint32_t)count * (uint32_t)-zero_point;
    for (int lane = 0; lane < VEC_LANES; lane++)
        total += (uint32_t)totals[lane];
    return (int32_t)total;
}

static int64_t row_words(const nd_matrix *matrix)
{
    return nd_padded(matrix->depth, PANEL_WIDTH);
}

/* All of an nd_format but `suits` and `multiply`. */
#define INT8_FORMAT                                                                                          \
    FORMAT_LAYOUT, .column_bytes = 2 * sizeof(int32_t) + sizeof(float), .pack = pack,                        \
                   .prepare_row = prepare_row, .row_words = row_words,                                       \
                   .row_dtype = TERMS == 2 ? ND_I16 : ND_U8, .row_total = row_total,                         \
                   .finish = KERNEL(nd_int8_finish)
