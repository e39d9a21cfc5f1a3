/* Rounds rows to 16 bits, and multiplies as floats those that 16 bits cannot hold. */
#include "core/nn/weights/int16_kernel.h"

#if VEC_HAS_FAST_PAIRS

enum {
    HALF_VECTORS = SPAN_WORDS / VEC_LANES
};

/* A row whose squares come to less is too near LEAST_SQUARES. */
#define LEAST_ROW_SQUARES 0x1p-70F

/* The floats [first, first + length) of a row: where they are, or else gathered in `room`. */
static const float *gather_span(const nd_runs *runs, const float *row, int64_t first, int64_t length,
                                float *room)
{
    int64_t index = (uint32_t)first / (uint32_t)runs->length, skip = first - index * runs->length;
    int64_t line = (uint32_t)index / (uint32_t)runs->across, place = index - line * runs->across;
    for (int64_t done = 0, count; done < length; done += count, skip = 0) {
        const float *from = row + line * runs->step[0] + place * runs->step[1] + skip;
        count = BD_MIN(runs->length - skip, length - done);
        if (count == length)
            return from;
        for (int64_t i = 0; i < count; i += VEC_LANES)
            vec_store(room + done + i, vec_load_up_to(from + i, count - i));
        if (++place == runs->across) {
            place = 0;
            line++;
        }
    }
    return room;
}

typedef float span_room[SPAN + VEC_LANES];

VEC_INLINE const float *find_span(const nd_block *block, int64_t row, int64_t first, int64_t length,
                                  span_room room)
{
    const float *start = block->rows[row] + block->offset;
    if (block->runs.length == 0 || block->runs.length >= block->matrix.depth)
        return start + first;
    return gather_span(&block->runs, start, first, length, room);
}

/* Returns the sum of the squares. */
VEC_INLINE float round_span(const float *x, const float *sizes, int64_t length, float *words, float *scale)
{
    int64_t half = (length + 1) / 2;
    vec low[HALF_VECTORS], high[HALF_VECTORS];
    vec squares[2] = {vec_set(LEAST_SQUARES), vec_set(LEAST_SQUARES)};
    UNROLLED
    for (int64_t v = 0; v < HALF_VECTORS; v++) {
        int64_t i = v * VEC_LANES, j = half + i;
        low[v] = high[v] = vec_set(0);
        if (i < half) {
            low[v] = vec_load_up_to(x + i, half - i) * vec_load_up_to(sizes + i, half - i);
            high[v] = vec_load_up_to(x + j, length - j) * vec_load_up_to(sizes + j, length - j);
            squares[0] = vec_fma(low[v], low[v], squares[0]);
            squares[1] = vec_fma(high[v], high[v], squares[1]);
        }
    }
    float sum = vec_reduce_sum(squares[0] + squares[1]), size = sqrtf(sum);
    *scale = size * (1.0F / ROW_LENGTH);
    vec factor = vec_set(ROW_LENGTH / size);
    UNROLLED
    for (int64_t v = 0; v < HALF_VECTORS; v++)
        if (v * VEC_LANES < half)
            vec_store(words + v * VEC_LANES, (vec)vec_to_pairs(low[v], high[v], factor));
    return sum;
}

static bool is_all_zeros(const nd_block *block, int64_t row)
{
    span_room room;
    for (int64_t first = 0; first < block->matrix.depth; first += SPAN) {
        int64_t length = BD_MIN(block->matrix.depth - first, SPAN);
        const float *x = find_span(block, row, first, length, room);
        for (int64_t i = 0; i < length; i += VEC_LANES)
            if (vec_any(vec_load_up_to(x + i, length - i) != 0.0F))
                return false;
    }
    return true;
}

void KERNEL(nd_int16_keep_floats)(const nd_block *block, int64_t row)
{
    int16_rows rows = int16_rows_of(block);
    if (rows.scales[row] == 0 || is_all_zeros(block, row))
        return;
    rows.floats->indices[rows.floats->count++] = (uint8_t)row;
    for (int64_t span = 0; span * SPAN < block->matrix.depth; span++)
        rows.scales[span * block->row_count + row] = 0;
}

void KERNEL(nd_int16_round_rows)(const nd_block *block)
{
    const float *sizes = int16_weights_of(&block->matrix).row_sizes;
    int16_rows rows = int16_rows_of(block);
    int64_t depth = block->matrix.depth, count = block->row_count;
    span_room room;
    rows.floats->count = 0;
    for (int64_t row = 0; row < count; row++) {
        float squares = 0;
        int64_t first = 0, at = row;
        for (; depth - first >= SPAN; first += SPAN, at += count)
            squares += round_span(find_span(block, row, first, SPAN, room), sizes + first, SPAN,
                                  rows.words + at * SPAN_WORDS, rows.scales + at);
        if (first < depth)
            squares += round_span(find_span(block, row, first, depth - first, room), sizes + first,
                                  depth - first, rows.words + at * SPAN_WORDS, rows.scales + at);
        if (!(squares >= LEAST_ROW_SQUARES && squares < INFINITY))
            KERNEL(nd_int16_keep_floats)(block, row);
    }
}

/* One span of a strip as the floats that it was made of, to within their last bits. */
static void widen_span(const nd_matrix *matrix, int64_t column, int64_t first, int64_t length,
                       vec weights[SPAN][STRIP_VECTORS])
{
    int16_weights w = int16_weights_of(matrix);
    int64_t width = strip_width(matrix, column), half = (length + 1) / 2;
    for (int64_t i = 0; i < length; i++) {
        bool is_second = i >= half;
        int64_t at = column * w.words + (first / 2 + i - is_second * half) * width;
        for (int64_t v = 0; v < STRIP_VECTORS; v++, at += VEC_LANES) {
            weights[i][v] = vec_set(0);
            if (v * VEC_LANES >= width)
                continue;
            vec steps = vec_fma(vec_from_pairs((ivec)vec_load(w.remainders + at), is_second),
                                vec_set(1.0F / REMAINDER_STEPS),
                                vec_from_pairs((ivec)vec_load(w.rounded + at), is_second));
            weights[i][v] =
                steps * vec_load(w.column_scales + column + v * VEC_LANES) * w.row_sizes[first + i];
        }
    }
}

void KERNEL(nd_int16_add_float_rows)(const nd_block *block, int64_t column, float *sums)
{
    const struct float_rows *floats = int16_rows_of(block).floats;
    vec weights[SPAN][STRIP_VECTORS];
    span_room room;
    for (int64_t first = 0; first < block->matrix.depth; first += SPAN) {
        int64_t length = BD_MIN(block->matrix.depth - first, SPAN);
        widen_span(&block->matrix, column, first, length, weights);
        for (int64_t n = 0; n < floats->count; n++) {
            const float *x = find_span(block, floats->indices[n], first, length, room);
            vec parts[STRIP_VECTORS] = {0};
            for (int64_t i = 0; i < length; i++) {
                UNROLLED
                for (int v = 0; v < STRIP_VECTORS; v++)
                    parts[v] = vec_fma(vec_set(x[i]), weights[i][v], parts[v]);
            }
            float *to = sums + (int64_t)floats->indices[n] * STRIP;
            UNROLLED
            for (int v = 0; v < STRIP_VECTORS; v++, to += VEC_LANES)
                vec_store(to, vec_load(to) + parts[v]);
        }
    }
}

#endif
