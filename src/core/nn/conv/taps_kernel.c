/* The loops that put a tap's products in their places. */
#include "core/nn/common/kernel.h"
#include "core/nn/conv/kernels.h"

static void finish_rows(const nd_output *whole, int64_t rows, int64_t columns)
{
    const nd_output output = *whole;
    const limits clip = limits_of(&output.activation);
    if (!output.bias && output.stride == columns && (!output.addend || output.addend_stride == columns)) {
        columns *= rows;
        rows = 1;
    }
    for (int64_t row = 0; row < rows; row++)
        for (int64_t c = 0; c < columns; c += VEC_LANES)
            store_sums(&output, clip, row, c, columns - c, load_bias(&output, c, columns - c));
    if (needs_second_pass(&output.activation))
        KERNEL(nd_activate)(whole, 0, rows, columns);
}

static void add_rows(const nd_added_rows *added)
{
    nd_added_rows a = *added;
    for (; a.rows > 0; a.rows--, a.to += a.to_stride, a.from += a.from_stride) {
        for (int64_t c = 0; c < a.columns; c += VEC_LANES) {
            int64_t left = a.columns - c;
            vec sum = vec_load_up_to(a.to + c, left), x = vec_load_up_to(a.from + c, left);
            vec_store_up_to(a.to + c, left, a.factors ? vec_fma(x, vec_load(a.factors + c), sum) : sum + x);
        }
    }
}

const nd_tap_kernels KERNEL(nd_tap_current) = {finish_rows, add_rows};
