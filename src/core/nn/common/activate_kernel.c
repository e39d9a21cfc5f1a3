/* The activations that do more than clip, and the roundings around them. */
#include "core/nn/common/bytes_kernel.h"

VEC_INLINE vec activate(nd_activation_kind kind, vec x, vec alpha, vec beta)
{
    vec ramp = vec_clamp(vec_fma(x, alpha, beta), vec_set(0), vec_set(1));
    switch (kind) {
    case ND_ACT_LEAKY_RELU:
        return vec_select(x < 0.0F, x * alpha, x);
    case ND_ACT_GELU:
        return vec_gelu(x);
    case ND_ACT_GELU_TANH:
        return vec_gelu_tanh(x);
    case ND_ACT_SIGMOID:
        return vec_sigmoid(x);
    case ND_ACT_TANH:
        return vec_tanh(x);
    case ND_ACT_SWISH:
        return vec_gated(x, x * alpha);
    case ND_ACT_HARD_SIGMOID:
        return ramp;
    default:
        return x * ramp;
    }
}

VEC_INLINE void activate_rows(nd_activation_kind kind, const nd_output *output, float *row, int64_t rows,
                              int64_t columns)
{
    vec alpha = vec_set(output->activation.alpha);
    vec beta = vec_set(output->activation.beta);
    for (int64_t stride = output->stride; rows > 0; rows--, row += stride) {
        int64_t i = 0;
        for (; columns - i >= PANEL_WIDTH; i += PANEL_WIDTH) { /* two at once hide each other's latency */
            vec first = vec_load(row + i), second = vec_load(row + i + VEC_LANES);
            vec_store(row + i, activate(kind, first, alpha, beta));
            vec_store(row + i + VEC_LANES, activate(kind, second, alpha, beta));
        }
        for (; columns - i >= VEC_LANES; i += VEC_LANES)
            vec_store(row + i, activate(kind, vec_load(row + i), alpha, beta));
        size_t left = (size_t)(columns - i);
        if (left)
            vec_store_first(row + i, left, activate(kind, vec_load_first(row + i, left), alpha, beta));
    }
}

void KERNEL(nd_round)(const float *x, int64_t count, nd_quantization rounding, float *out)
{
    grid g = grid_of(rounding.scale, rounding.zero_point);
    int64_t i = 0;
    for (; count - i >= VEC_LANES; i += VEC_LANES)
        vec_store(out + i, nearest_real(vec_load(x + i) / g.scale, g));
    size_t left = (size_t)(count - i);
    if (left)
        vec_store_first(out + i, left, nearest_real(vec_load_first(x + i, left) / g.scale, g));
}

static void round_rows(nd_quantization rounding, float *row, int64_t stride, int64_t rows, int64_t columns)
{
    for (; rows > 0; rows--, row += stride)
        KERNEL(nd_round)(row, columns, rounding, row);
}

void KERNEL(nd_activate)(const nd_output *output, int64_t first_row, int64_t rows, int64_t columns)
{
    float *row = output->data + first_row * output->stride;
    if (columns == output->stride) {
        columns *= rows;
        rows = 1;
    }
    if (nd_rounds(output->activation.before))
        round_rows(output->activation.before, row, output->stride, rows, columns);
    /* Unrolled, so that each kind gets a loop of its own. */
    UNROLLED
    for (nd_activation_kind kind = ND_ACT_LEAKY_RELU; kind <= ND_ACT_HARD_SWISH; kind++)
        if (kind == output->activation.kind)
            activate_rows(kind, output, row, rows, columns);
    if (nd_rounds(output->activation.after))
        round_rows(output->activation.after, row, output->stride, rows, columns);
}
