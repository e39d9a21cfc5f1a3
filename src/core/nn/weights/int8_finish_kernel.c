/* From the sums of products of 8-bit integers to real values, or to the bytes of the next layer. */
#include "core/nn/common/bytes_kernel.h"
#include "core/nn/weights/passes_kernel.h"

enum {
    ROWS_AHEAD = 2,
};

/* What is the same for all of a row. */
typedef struct row_terms {
    int64_t index;
    nd_quantization quantization; /* of the unsigned integers that were multiplied */
    int32_t total;
    bool rounds;
    grid rounding;
    vec steps_in_one;
    limits clip;
} row_terms;

VEC_INLINE void finish_vector(const nd_sums *s, const nd_output *out, row_terms row, int64_t i, int64_t left)
{
    uvec exact = (uvec)vec_load_up_to((const float *)s->sums + row.index * s->stride + i, left) -
                 (uvec)vec_load((const float *)s->column_totals + i) * (uint32_t)row.quantization.zero_point;
    if (s->zero_points)
        exact -= (uvec)vec_load((const float *)s->zero_points + i) * (uint32_t)row.total;
    if (!s->scales) {
        vec_store_up_to(out->data + row.index * out->stride + i, left, (vec)exact);
        return;
    }
    /* The output comes from far away, in pieces too short for the CPU to foresee. */
    __builtin_prefetch(out->data + (row.index + ROWS_AHEAD) * out->stride + i, 1);
    if (out->addend)
        __builtin_prefetch(out->addend + (row.index + ROWS_AHEAD) * out->addend_stride + i);
    vec real = vec_from_ints((ivec)exact) * (vec_load(s->scales + i) * row.quantization.scale);
    if (s->rescaling.bias)
        real += vec_load_up_to(s->rescaling.bias + i, left);
    if (row.rounds)
        real = nearest_real(real * row.steps_in_one, row.rounding);
    if (s->bytes.addend)
        real +=
            vec_from_ints(ivec_load_bytes_up_to(s->bytes.addend + row.index * out->addend_stride + i, left) -
                          s->bytes.addend_grid.zero_point) *
            s->bytes.addend_grid.scale;
    store_sums(out, row.clip, row.index, i, left, real + load_bias(out, i, left));
}

static void finish_as_words(const nd_sums *sums, const nd_output *output)
{
    const nd_sums s = *sums; /* copies that the stores cannot alias */
    const nd_output out = *output;
    nd_quantization rounding = s.rescaling.rounding;
    row_terms row = {.rounds = nd_rounds(rounding),
                     .rounding = grid_of(rounding.scale, rounding.zero_point),
                     .steps_in_one = vec_set(nd_rounds(rounding) ? 1 / rounding.scale : 0),
                     .clip = limits_of(&out.activation)};
    for (; row.index < s.rows; row.index++) {
        row.quantization = s.rescaling.rows[row.index * s.rescaling.row_step];
        row.quantization.zero_point += s.rescaling.shift;
        row.total = s.zero_points ? s.row_totals[row.index] : 0;
        int64_t i = 0;
        for (; s.columns - i >= VEC_LANES; i += VEC_LANES)
            finish_vector(&s, &out, row, i, VEC_LANES);
        if (i < s.columns)
            finish_vector(&s, &out, row, i, s.columns - i);
        if (needs_second_pass(&out.activation))
            KERNEL(nd_activate)(output, row.index, 1, s.columns);
    }
}

/* The way to bytes is reckoned in steps: those of the layer's rounding, and then those of the output. */
typedef struct byte_terms {
    grid rounding;
    byte_range output;
    float steps_in_one, output_steps_in_one;
    vec ratio, addend_steps; /* the output's steps in one of the rounding, and in one of the addend */
    float addend_zero;       /* in the output's steps */
} byte_terms;

typedef struct column_terms {
    uvec offset;
    vec factor, bias, later_bias;
} column_terms;

/* The constants that a loop's code is made for. */
typedef struct way {
    int vectors;       /* side by side; further rows make them up to four */
    bool is_plain;     /* nothing between the two roundings but a clip */
    bool rounds_twice; /* and adds no array of floats in between */
} way;

static byte_terms byte_terms_of(const nd_sums *s, const nd_output *out)
{
    nd_quantization last = out->activation.after;
    nd_quantization addend = s->bytes.addend ? s->bytes.addend_grid : (nd_quantization){1};
    nd_quantization first = nd_rounds(s->rescaling.rounding) ? s->rescaling.rounding : last;
    return (byte_terms){grid_of(first.scale, first.zero_point),
                        byte_range_of(last, limits_of(&out->activation)),
                        1 / first.scale,
                        1 / last.scale,
                        vec_set(first.scale / last.scale),
                        vec_set(addend.scale / last.scale),
                        addend.scale / last.scale * (float)addend.zero_point};
}

VEC_INLINE column_terms column_terms_of(const nd_sums *s, const nd_output *out, const byte_terms *t,
                                        int64_t i, int64_t left)
{
    nd_quantization input = s->rescaling.rows[0];
    vec bias = s->rescaling.bias ? vec_load_up_to(s->rescaling.bias + i, left) : vec_set(0);
    return (column_terms){(uvec)vec_load((const float *)s->column_totals + i) * (uint32_t)-input.zero_point,
                          vec_load(s->scales + i) * input.scale * t->steps_in_one, bias * t->steps_in_one,
                          load_bias(out, i, left) * t->output_steps_in_one - t->addend_zero};
}

VEC_INLINE void finish_strip(way w, const nd_sums *sums, const nd_output *output, const byte_terms *terms,
                             int64_t column, int64_t left)
{
    const nd_sums s = *sums; /* copies that the stores cannot alias */
    const nd_output out = *output;
    const byte_terms t = *terms;
    const int height = VEC_QUARTERS / w.vectors;
    column_terms columns[VEC_QUARTERS];
    UNROLLED
    for (int64_t v = 0; v < w.vectors; v++)
        columns[v] = column_terms_of(&s, &out, &t, column + v * VEC_LANES, left);
    bool is_any = !w.is_plain && !w.rounds_twice;
    for (int64_t first = 0; first < s.rows; first += height) {
        vec results[VEC_QUARTERS];
        UNROLLED
        for (int64_t v = 0; v < VEC_QUARTERS; v++) {
            const column_terms *c = &columns[v % w.vectors];
            int64_t row = BD_MIN(first + v / w.vectors, s.rows - 1);
            int64_t i = column + v % w.vectors * VEC_LANES, at = row * out.stride + i;
            uvec exact = (uvec)vec_load((const float *)s.sums + row * s.stride + i) + c->offset;
            vec steps = vec_fma(vec_from_ints((ivec)exact), c->factor, c->bias);
            if (w.rounds_twice || (is_any && nd_rounds(s.rescaling.rounding)))
                steps = nearest_step(steps, t.rounding) - VEC_ROUNDER;
            if (!w.is_plain)
                steps = vec_fma(steps, t.ratio, c->later_bias);
            if (!w.is_plain && s.bytes.addend)
                steps = vec_fma(vec_from_ints(ivec_load_bytes_up_to(s.bytes.addend + at, left)),
                                t.addend_steps, steps);
            if (is_any && out.addend)
                steps = vec_fma(vec_load_up_to(out.addend + at, left), t.addend_steps, steps);
            results[v] = steps;
        }
        bvec bytes = nearest_bytes(results, &t.output);
        UNROLLED
        for (int r = 0; r < height; r++)
            bvec_store_part(s.bytes.data + BD_MIN(first + r, s.rows - 1) * out.stride + column,
                            w.vectors > 1 ? VEC_BYTES : left, bytes, r, height);
    }
}

static void remove_zero_points(const nd_sums *s)
{
    for (int64_t i = 0; i < s->columns; i += VEC_LANES) {
        uvec zero_points = (uvec)vec_load((const float *)s->zero_points + i);
        float *sums = (float *)s->sums + i;
        for (int64_t row = 0, rows = s->rows, stride = s->stride; row < rows; row++, sums += stride)
            vec_store(sums, (vec)((uvec)vec_load(sums) - zero_points * (uint32_t)s->row_totals[row]));
    }
}

static void finish_as_bytes(const nd_sums *s, const nd_output *out)
{
    byte_terms t = byte_terms_of(s, out);
    nd_quantization first = s->rescaling.rounding, last = out->activation.after;
    bool rounds_once =
        !nd_rounds(first) || (first.scale == last.scale && first.zero_point == last.zero_point);
    /* Only the wide kernels are given integer layers by a model. */
    bool is_plain = VEC_LANES > 4 && rounds_once && !out->bias && !out->addend && !s->bytes.addend;
    bool rounds_twice = VEC_LANES > 4 && nd_rounds(first) && !out->addend;
    if (s->zero_points)
        remove_zero_points(s);
    int64_t i = 0;
    for (; is_plain && s->columns - i >= VEC_BYTES; i += VEC_BYTES)
        finish_strip((way){VEC_QUARTERS, .is_plain = true}, s, out, &t, i, VEC_LANES);
    for (; is_plain && i < s->columns; i += VEC_LANES)
        finish_strip((way){1, .is_plain = true}, s, out, &t, i, s->columns - i);
    for (; rounds_twice && s->columns - i >= VEC_BYTES; i += VEC_BYTES)
        finish_strip((way){VEC_QUARTERS, .rounds_twice = true}, s, out, &t, i, VEC_LANES);
    for (; i < s->columns; i += VEC_LANES)
        finish_strip((way){1}, s, out, &t, i, s->columns - i);
}

void KERNEL(nd_int8_finish)(const nd_sums *sums, const nd_output *output)
{
    (sums->bytes.data ? finish_as_bytes : finish_as_words)(sums, output);
}
