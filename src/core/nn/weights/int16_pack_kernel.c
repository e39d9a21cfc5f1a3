/* Makes 16-bit weights of packed floats. */
#include "core/nn/weights/int16_kernel.h"
#include "core/nn/weights/packed.h"

#if VEC_HAS_FAST_PAIRS

/* The sizes of rows between these have a normal reciprocal. */
#define LEAST_SIZE 0x1p-100F
#define MOST_SIZE 0x1p100F

/* Whether all are in range. */
static bool measure_rows(const nd_matrix *floats, float *sizes)
{
    for (int64_t row = 0; row < floats->depth; row++) {
        nd_matrix_row at = nd_matrix_find_row(floats, row, PANEL_WIDTH);
        const float *from = (const float *)floats->data + at.start;
        vec sums = vec_set(0);
        for (int64_t column = 0; column < floats->columns; column += PANEL_WIDTH, from += at.panel_stride)
            sums += vec_abs(vec_load(from)) + vec_abs(vec_load(from + VEC_LANES));
        float sum = vec_reduce_sum(sums);
        if (!(sum < MOST_SIZE))
            return false;
        sizes[row] = sum == 0 ? 0 : BD_MAX(sum / (float)floats->columns, LEAST_SIZE);
    }
    return true;
}

/* Copies a vector of columns of the span at `first`, each row divided by its size, and then zeros.
 * Returns the length of the span. */
static int64_t read_span(const nd_matrix *floats, const float *sizes, int64_t first, int64_t column,
                         vec span[SPAN])
{
    int64_t length = BD_MIN(floats->depth - first, SPAN);
    for (int64_t i = 0; i < length;) {
        nd_matrix_row at = nd_matrix_find_row(floats, first + i, PANEL_WIDTH);
        const float *from = (const float *)floats->data + at.start + column / PANEL_WIDTH * at.panel_stride +
                            column % PANEL_WIDTH;
        for (int64_t end = BD_MIN(i + at.rows_left, length); i < end; i++, from += PANEL_WIDTH)
            span[i] = vec_load(from) * (1 / BD_MAX(sizes[first + i], LEAST_SIZE));
    }
    memset(span + length, 0, (size_t)(SPAN - length) * sizeof(vec));
    return length;
}

/* Raises the scales of some columns until the span fits. */
static void fit_span(const vec *span, int64_t length, float *scales)
{
    vec squares = vec_set(LEAST_SQUARES), largest = vec_set(0);
    for (int64_t i = 0; i < length; i++) {
        squares = vec_fma(span[i], span[i], squares);
        largest = vec_max(largest, vec_abs(span[i]));
    }
    vec needed = vec_max(vec_sqrt(squares) / (float)LENGTH, largest / (float)INT16_MAX);
    vec_store(scales, vec_max(vec_load(scales), needed));
}

/* A weight that is not 0 never comes to 0, or an infinite input would give NaN. */
static vec remainder_of(vec weight, vec factor, vec rounded)
{
    vec left = vec_fma(weight, factor, -rounded) * (float)REMAINDER_STEPS;
    ivec vanishes = (rounded == 0.0F) & (vec_abs(left) < 1.0F) & (weight != 0.0F);
    return vec_select(vanishes, vec_copy_sign(vec_set(1), weight), left);
}

static void round_span(const vec *span, int64_t length, const float *scales, const int16_weights *w,
                       int64_t at, int64_t width)
{
    vec factor = 1.0F / vec_load(scales);
    for (int64_t i = 0, half = words_for(length); i < half; i++, at += width) {
        ivec pairs = vec_to_pairs(span[i], span[half + i], factor);
        vec_store(w->rounded + at, (vec)pairs);
        vec_store(w->remainders + at,
                  (vec)vec_to_pairs(remainder_of(span[i], factor, vec_from_pairs(pairs, 0)),
                                    remainder_of(span[half + i], factor, vec_from_pairs(pairs, 1)),
                                    vec_set(1)));
    }
}

/* Of every pass, the panels before column `end`. */
static void discard_columns(const nd_matrix *floats, int64_t end)
{
    for (int64_t row = 0; row < floats->depth; row += nd_pass_depth(floats->depth)) {
        nd_matrix_row at = nd_matrix_find_row(floats, row, PANEL_WIDTH);
        nd_discard_pages((float *)floats->data + at.start,
                         (size_t)(end / PANEL_WIDTH * at.panel_stride) * sizeof(float));
    }
}

static void convert_strip(const nd_matrix *floats, const int16_weights *w, int64_t column)
{
    vec span[SPAN];
    int64_t width = strip_width(floats, column);
    for (int64_t i = 0; i < width; i += VEC_LANES) {
        float *scales = w->column_scales + column + i;
        vec_store(scales, vec_set(0));
        for (int64_t first = 0; first < floats->depth; first += SPAN)
            fit_span(span, read_span(floats, w->row_sizes, first, column + i, span), scales);
        for (int64_t first = 0; first < floats->depth; first += SPAN)
            round_span(span, read_span(floats, w->row_sizes, first, column + i, span), scales, w,
                       column * w->words + first / 2 * width + i, width);
    }
}

bool KERNEL(nd_int16_convert)(const nd_matrix *floats, const nd_matrix *matrix, nd_source_use use)
{
    int16_weights w = int16_weights_of(matrix);
    if (!measure_rows(floats, w.row_sizes))
        return false;
    int64_t band = nd_padded(bd_ceil_div(floats->columns, ND_BAND_COUNT), STRIP);
    for (int64_t column = 0; column < floats->columns; column += STRIP) {
        if (use == ND_CONSUME && column % band == 0)
            discard_columns(floats, column);
        convert_strip(floats, &w, column);
    }
    return true;
}

#endif
