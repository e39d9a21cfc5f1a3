/* src/gpu/conv.cuh: the ways to convolve, among which conv.cu chooses. Each has its own layout of weights. */
#pragma once

#include "gpu/epilogue.cuh"
#include "gpu/scan.cuh"

namespace gpu
{
/* On the host, as ONNX has them. */
struct Weights {
    const float *data;
    int64_t groups, out_channels;
    int64_t group_channels, taps; /* what one output channel reads */

    float at(int64_t out_channel, int64_t channel, int64_t tap) const
    {
        return data[(out_channel * group_channels + channel) * taps + tap];
    }
};

/* A product whose left operand is read from the images as it is needed. For any window and groups. */
std::vector<float> implicit_weights(const Weights &weights);
BD_MUST_USE bd_status convolve_implicitly(Stream &stream, const Scan &scan, const float *weights,
                                          int64_t groups, const Epilogue &epilogue, bd_error *err);

/* For a dense window of 3 by 3, a stride of 1 and one group. */
std::vector<float> winograd_weights(const Weights &weights);
bool winograd_suits(const Scan &scan);
/* `plain` is the same weights as [taps, channels, out channels]. */
BD_MUST_USE bd_status convolve_by_winograd(Stream &stream, const Scan &scan, float *weights,
                                           const float *plain, const Epilogue &epilogue, bd_error *err);
} // namespace gpu
