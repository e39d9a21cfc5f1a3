/* src/gpu/epilogue.cuh: the bias, residual and activation with which products and convolutions end. */
#pragma once

#include "gpu/blas.h"
#include "gpu/elements.cuh"
#include "gpu/launch.cuh"

#include "core/ops/scalar.h"

namespace gpu
{
/* Out of line, since a kernel may finish 64 values in unrolled code. */
static __device__ __attribute__((noinline, unused)) float activate_smoothly(nd_activation activation, float x)
{
    float ramp = scalar_clamp(activation.alpha * x + activation.beta, 0.0F, 1.0F);
    switch (activation.kind) {
    case ND_ACT_GELU:
        return scalar_gelu(x);
    case ND_ACT_LEAKY_RELU:
        return x < 0 ? activation.alpha * x : x;
    case ND_ACT_GELU_TANH:
        return scalar_gelu_tanh(x);
    case ND_ACT_SIGMOID:
        return scalar_sigmoid(x);
    case ND_ACT_TANH:
        return scalar_tanh(x);
    case ND_ACT_SWISH:
        return scalar_gated(x, activation.alpha * x);
    case ND_ACT_HARD_SIGMOID:
        return ramp;
    default:
        return x * ramp;
    }
}

struct Epilogue {
    float *out;
    const float *bias, *residual; /* either may be NULL, and the residual may be out */
    int64_t channels;             /* the extent of out's last axis */
    nd_activation activation;     /* none and relu are given as clips */
    bool is_activated;

    explicit Epilogue(const nd_job &job)
        : out(static_cast<float *>(job.operands[0].data)),
          bias(static_cast<const float *>(job.operands[3].data)),
          residual(static_cast<const float *>(job.operands[4].data)),
          channels(job.operands[0].shape.dims[job.operands[0].shape.rank - 1]), activation(job.activation),
          is_activated(activation.kind != ND_ACT_NONE)
    {
        if (activation.kind == ND_ACT_NONE || activation.kind == ND_ACT_RELU)
            activation = {ND_ACT_CLIP, is_activated ? 0 : -INFINITY, INFINITY};
    }

    /* Whether finish<4> may be used. */
    bool is_wide() const
    {
        return channels % 4 == 0 && are_multiples(16, out, bias, residual);
    }

    /* The bias and the residual. A kernel fetches them for several places before it stores at any, which the
     * compiler could not arrange: for all it knows, a store changes them. */
    template <int N> __device__ __forceinline__ Floats<N> addends(int64_t row, int64_t channel) const
    {
        Floats<N> sums = bias ? load_floats<N>(bias + channel) : Floats<N>{};
        if (residual) {
            Floats<N> more = load_floats<N>(residual + row * channels + channel);
            for (int i = 0; i < N; i++)
                sums.at[i] += more.at[i];
        }
        return sums;
    }

    /* Stores the activation of sums that include the addends. */
    template <int N>
    __device__ __forceinline__ void finish(Floats<N> sums, int64_t row, int64_t channel) const
    {
#pragma unroll
        for (int i = 0; i < N; i++)
            sums.at[i] = activation.kind == ND_ACT_CLIP
                             ? scalar_clamp(sums.at[i], activation.alpha, activation.beta)
                             : activate_smoothly(activation, sums.at[i]);
        store_floats(out + row * channels + channel, sums);
    }
};

/* The epilogue of x [rows, depth] times weights [depth, channels]. */
BD_MUST_USE bd_status product(Stream &stream, void *x, void *weights, int64_t rows, int64_t depth,
                              Epilogue epilogue, bd_error *err);
} // namespace gpu
