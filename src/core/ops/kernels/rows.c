#include "core/ops/kernels/rows.h"

#include "core/ops/kernels/softmax.h"
#include "core/ops/kernels/spaced.h"
#include "core/simd/rare_functions.h"

/* The maximum's own term, 1, is kept out of the sum, where it would swallow the digits of a result near 0. */
VEC_INLINE void log_softmax_row(const float *x, float *out, int64_t length)
{
    float maximum = softmax_maximum(x, length);
    vec others = vec_set(0), ties = vec_set(0);
    for (int64_t i = 0; i < length; i += LANES) {
        vec offset = (length - i >= LANES ? vec_load(x + i)
                                          : vec_load_first_or(x + i, (size_t)(length - i), -INFINITY)) -
                     maximum;
        others += vec_zero_where(offset == 0.0F, vec_exp(offset));
        ties += vec_zero_where(offset != 0.0F, vec_set(1));
    }
    /* In double, since log1pf rounds differently from one glibc to the next. */
    float log_sum = (float)log1p((double)(vec_reduce_sum(others) + (vec_reduce_sum(ties) - 1)));
    for (int64_t i = 0; i < length; i += LANES)
        vec_store_up_to(out + i, length - i, (vec_load_up_to(x + i, length - i) - maximum) - log_sum);
}

static void softmax(nd_softmax_op op, const float *x, float *out, int64_t rows, int64_t length)
{
    for (int64_t row = 0; row < rows; row++, x += length, out += length) {
        if (op == ND_LOG_SOFTMAX)
            log_softmax_row(x, out, length);
        else
            softmax_row(x, out, length);
        for (int64_t i = 0; op == ND_SOFTMAX_DERIVATIVE && i < length; i += LANES) {
            vec s = vec_load_up_to(out + i, length - i);
            vec_store_up_to(out + i, length - i, s * (1.0F - s));
        }
    }
}

/* Each lane is a column of its own. */
static void softmax_columns(nd_softmax_op op, const float *x, float *out, int64_t length, int64_t width,
                            int64_t pitch)
{
    const int64_t end = length * pitch;
    for (; width > 0; width -= LANES, x += LANES, out += LANES) {
        float terms[ND_SOFTMAX_COLUMN * VEC_LANES];
        vec maximum = vec_set(-INFINITY), others = vec_set(0), ties = vec_set(0);
        for (int64_t at = 0; at < end; at += pitch) /* a NaN that is missed here reaches the sum */
            maximum = vec_max(maximum, vec_load_up_to(x + at, width));
        for (int64_t at = 0, i = 0; at < end; at += pitch, i += LANES) {
            vec offset = vec_load_up_to(x + at, width) - maximum, term = vec_exp(offset);
            others += vec_zero_where(offset == 0.0F, term);
            ties += vec_zero_where(offset != 0.0F, vec_set(1));
            vec_store(terms + i, op == ND_LOG_SOFTMAX ? offset : term);
        }
        vec factor = op == ND_LOG_SOFTMAX ? vec_log1p(others + (ties - 1.0F)) : 1.0F / (others + ties);
        for (int64_t at = 0, i = 0; at < end; at += pitch, i += LANES) {
            vec term = vec_load(terms + i), s = term * factor;
            vec_store_up_to(out + at, width,
                            op == ND_LOG_SOFTMAX ? term - factor
                            : op == ND_SOFTMAX   ? s
                                                 : s * (1.0F - s));
        }
    }
}

static void turn_rows(const float *x, int64_t rows, int64_t length, float *columns)
{
    for (int64_t row = 0; row < rows; row += LANES)
        for (int64_t i = 0; i < length; i++)
            vec_store(columns + i * ND_TURNED_ROWS + row,
                      load_apart(x + row * length + i, length, rows - row));
}

const nd_rows_table KERNEL(nd_rows_kernels) = {softmax, softmax_columns, turn_rows};
