/* Weights and rows rounded to bfloat16, two in an element with the first one low. The sums stay float32. */
#include "core/nn/common/kernel.h"
#include "core/nn/weights/format.h"

#if VEC_HAS_HALVES

enum {
    TERMS = 2,
    ELEMENT_BYTES = 4,
    GIVES_FLOATS = true,
};

#define LOAD_ELEMENTS(p) vec_load(p)
#define ADD_PRODUCT(sum, row, elements) vec_dot_halves(row, elements, sum)
#include "core/nn/weights/tiles_kernel.h"

enum {
    /* With fewer, rounding each row costs more than its products save. */
    MIN_DEPTH = 32,
    MIN_COLUMNS = 32,
};

static bool suits(const nd_array *weights, nd_precision precision)
{
    return weights->dtype == ND_F32 && precision == ND_PRECISION_BF16 && nd_isa_has_bf16() &&
           weights->shape.dims[0] >= MIN_DEPTH && weights->shape.dims[1] >= MIN_COLUMNS;
}

static void pack(const nd_matrix *matrix, nd_band band, const nd_source *source)
{
    for (int64_t column = 0; column < band.columns; column += PANEL_WIDTH) {
        const float *from = (const float *)source->data + column * source->column_stride;
        for (int64_t row = band.first_row; row < band.first_row + band.rows;
             row++, from += source->row_stride) {
            float floats[PANEL_WIDTH] = {0};
            for (int64_t i = 0; i < BD_MIN(band.columns - column, PANEL_WIDTH); i++)
                floats[i] = from[i * source->column_stride] * source->factor;
            vec rounded = vec_to_halves(vec_load(floats), vec_load(floats + VEC_LANES));
            uint16_t halves[PANEL_WIDTH];
            memcpy(halves, &rounded, sizeof halves);
            nd_matrix_row at = nd_matrix_find_row(matrix, row / TERMS, PANEL_WIDTH);
            uint32_t *elements = (uint32_t *)matrix->data + at.start +
                                 (band.first_column + column) / PANEL_WIDTH * at.panel_stride;
            for (int i = 0; i < PANEL_WIDTH; i++)
                elements[i] = row % TERMS ? elements[i] | (uint32_t)halves[i] << 16 : halves[i];
        }
    }
}

/* Ends with zeros up to a whole vector. */
VEC_INLINE void round_run(const float *x, int64_t count, uint16_t *out)
{
    for (; count >= PANEL_WIDTH; count -= PANEL_WIDTH, x += PANEL_WIDTH, out += PANEL_WIDTH)
        vec_store((void *)out, vec_to_halves(vec_load(x), vec_load(x + VEC_LANES)));
    if (count > 0) {
        vec high = count > VEC_LANES ? vec_load_first(x + VEC_LANES, (size_t)count - VEC_LANES) : vec_set(0);
        vec_store((void *)out, vec_to_halves(vec_load_up_to(x, count), high));
    }
}

static void prepare_row(const nd_row *row, void *out)
{
    const nd_runs *runs = &row->runs;
    const float *x = row->data;
    int64_t length = runs->length ? runs->length : row->length;
    for (int64_t done = 0, line = 0; done < row->length; line++)
        for (int64_t i = 0; i < BD_MAX(runs->across, 1); i++, done += length)
            round_run(x + line * runs->step[0] + i * runs->step[1], length, (uint16_t *)out + done);
}

/* With room for the whole vector that ends the last run. */
static int64_t row_words(const nd_matrix *matrix)
{
    return nd_padded(matrix->depth + VEC_LANES, VEC_LANES);
}

static void multiply(const nd_block *block)
{
    if (VEC_HAS_AMX && nd_isa_current() == ND_ISA_AMX)
        KERNEL(nd_amx_multiply_bf16)(block);
    else
        multiply_in_vectors(block);
    finish_activation(block);
}

const nd_format KERNEL(nd_format_bf16) = {FORMAT_LAYOUT,          .suits = suits,
                                          .pack = pack,           .prepare_row = prepare_row,
                                          .row_words = row_words, .multiply = multiply};

#else
const nd_format KERNEL(nd_format_bf16) = {0};
#endif
