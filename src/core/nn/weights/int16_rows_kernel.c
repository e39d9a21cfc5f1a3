/* Rounds rows to 16 bits, and multiplies as floats those that 16 bits cannot hold. */
#include "core/nn/weights/int16_kernel.h"

#if VEC_HAS_FAST_PAIRS

enum {
    HALF_VECTORS = SPAN_WORDS / VEC_LANES,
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

/* One span of a row times the sizes, as the two terms of each vector of words. */
typedef vec weighed_span[HALF_VECTORS][2];

/* Returns the squares, still to be added up. */
VEC_INLINE vec weigh_span(const float *x, const float *sizes, int64_t length, weighed_span out)
{
    int64_t half = words_for(length);
    vec squares[2] = {vec_set(LEAST_SQUARES), vec_set(LEAST_SQUARES)};
    UNROLLED
    for (int64_t v = 0; v < HALF_VECTORS; v++) {
        if (v * VEC_LANES >= half)
            break;
        UNROLLED
        for (int64_t term = 0; term < 2; term++) {
            int64_t at = term * half + v * VEC_LANES,
                    left = BD_MAX((term ? length : BD_MIN(half, length)) - at, 0);
            vec weighed = out[v][term] = vec_load_up_to(x + at, left) * vec_load_up_to(sizes + at, left);
            squares[term] = vec_fma(weighed, weighed, squares[term]);
        }
    }
    return squares[0] + squares[1];
}

/* Lane i of vectors[0] becomes the sum of vector i, each in the same order. Returns each one's largest lane
 * likewise. */
static __attribute__((noinline)) vec reduce_each(vec vectors[VEC_LANES])
{
    vec sums[VEC_LANES], largest[VEC_LANES];
    UNROLLED
    for (int i = 0; i < VEC_LANES; i++)
        sums[i] = largest[i] = vectors[i];
    UNROLLED
    for (int count = VEC_LANES / 2; count > 0; count /= 2) {
        UNROLLED
        for (int64_t i = 0; i < count; i++) {
            vec a = sums[2 * i], b = sums[2 * i + 1], c = largest[2 * i], d = largest[2 * i + 1];
            sums[i] = vec_even_lanes(a, b) + vec_odd_lanes(a, b);
            largest[i] = vec_max(vec_even_lanes(c, d), vec_odd_lanes(c, d));
        }
    }
    vectors[0] = sums[0];
    return largest[0];
}

/* The span at `first` of up to a vector of rows. Returns the sum of each one's squares. */
VEC_INLINE vec round_spans(const nd_block *block, int64_t row, int64_t first, int64_t length)
{
    const float *sizes = int16_weights_of(&block->matrix).row_sizes + first;
    int64_t count = BD_MIN(block->row_count - row, VEC_LANES), depth = block->matrix.depth;
    weighed_span weighed[VEC_LANES];
    vec squares[VEC_LANES];
    span_room room;
    for (int64_t i = 0; i < count; i++) {
        const float *x = find_span(block, row + i, first, length, room);
        const float *next = first + length < depth
                                ? x + SPAN
                                : block->rows[BD_MIN(row + i + VEC_LANES, block->row_count - 1)];
        UNROLLED
        for (int64_t at = 0; at < SPAN; at += LINE_FLOATS)
            if (at < length)
                __builtin_prefetch(next + at);
        squares[i] = weigh_span(x, sizes, length, weighed[i]);
    }
    for (int64_t i = count; i < VEC_LANES; i++)
        squares[i] = vec_set(1);

    /* No term's square is more than that of its lane. */
    vec largest = reduce_each(squares), sums = squares[0];
    const float peak = (float)LENGTH / (INT16_MAX - 1);
    vec lengths = vec_sqrt(vec_max(sums, largest * (peak * peak)));
    float factors[VEC_LANES];
    vec_store(factors, (float)LENGTH / lengths);
    int16_rows rows = int16_rows_of(block);
    int64_t span = first / SPAN;
    vec_store_up_to(rows.scales + span * block->row_count + row, count, lengths * (1.0F / LENGTH));
    float *words = rows.words + (span / PASS_SPANS * block->row_count + row) * PASS_WORDS +
                   span % PASS_SPANS * SPAN_WORDS;
    for (int64_t i = 0; i < count; i++, words += PASS_WORDS) {
        vec factor = vec_set(factors[i]);
        UNROLLED
        for (int64_t v = 0; v < HALF_VECTORS; v++)
            if (v * 2 * VEC_LANES < length)
                vec_store(words + v * VEC_LANES,
                          (vec)vec_to_pairs(weighed[i][v][0], weighed[i][v][1], factor));
    }
    return sums;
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
    int64_t depth = block->matrix.depth;
    int16_rows_of(block).floats->count = 0;
    for (int64_t row = 0; row < block->row_count; row += VEC_LANES) {
        vec squares = vec_set(0);
        int64_t first = 0;
        for (; depth - first >= SPAN; first += SPAN)
            squares += round_spans(block, row, first, SPAN);
        if (first < depth)
            squares += round_spans(block, row, first, depth - first);
        ivec is_odd = ~((squares >= LEAST_ROW_SQUARES) & (squares < INFINITY));
        for (int i = 0; i < VEC_LANES && vec_any(is_odd); i++)
            if (is_odd[i])
                KERNEL(nd_int16_keep_floats)(block, row + i);
    }
}

/* One span of a strip as the floats that it was made of, to within their last bits. */
static void widen_span(const nd_matrix *matrix, int64_t column, int64_t first, int64_t length,
                       vec weights[SPAN][STRIP_VECTORS])
{
    int16_weights w = int16_weights_of(matrix);
    int64_t width = strip_width(matrix, column), half = words_for(length);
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
    span_room room = {0};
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
