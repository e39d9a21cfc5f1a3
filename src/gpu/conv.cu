/* Prepares a convolution's weights, and chooses how to run it. */
#include "gpu/conv.cuh"

#include <memory>

namespace gpu
{
namespace
{
constexpr int64_t MIN_FOR_TILES = 16;    /* output channels in a group */
constexpr int64_t MIN_FOR_WINOGRAD = 32; /* channels in and out; with fewer its transforms cost too much */

struct Conv {
    int64_t groups;
    /* Those that it may use. */
    Memory<float> plain; /* [taps, a group's channels, out channels] */
    Memory<float> implicit, winograd;
};

/* For narrow groups. A thread has N channels of one output pixel, and N is above 1 only if depthwise. */
template <int N>
__global__ void __launch_bounds__(THREADS)
    convolve_directly(const Scan scan, const float *const weights, const int64_t group_channels,
                      const Divisor group_outputs, const Divisor items_per_pixel, const Epilogue epilogue)
{
    int64_t pixel = thread_number(), out_channel = items_per_pixel.split(pixel) * N, group = out_channel;
    if (pixel >= scan.pixels())
        return;
    group_outputs.split(group);
    const int64_t depth = N == 1 ? group_channels : 1;
    Floats<N> sums = epilogue.addends<N>(pixel, out_channel);
    scan.each_tap(scan.origin(pixel), [&](int64_t tap, const float *in) {
        for (int64_t channel = 0; channel < depth; channel++) {
            Floats<N> x = load_floats<N>(in + group * depth + channel);
            Floats<N> w = load_floats<N>(weights + (tap * depth + channel) * epilogue.channels + out_channel);
            for (int i = 0; i < N; i++)
                sums.at[i] += x.at[i] * w.at[i];
        }
    });
    epilogue.finish(sums, pixel, out_channel);
}

std::vector<float> plain_weights(const Weights &weights)
{
    std::vector<float> laid_out;
    laid_out.reserve((size_t)(weights.taps * weights.group_channels * weights.out_channels));
    for (int64_t tap = 0; tap < weights.taps; tap++)
        for (int64_t channel = 0; channel < weights.group_channels; channel++)
            for (int64_t out_channel = 0; out_channel < weights.out_channels; out_channel++)
                laid_out.push_back(weights.at(out_channel, channel, tap));
    return laid_out;
}

/* The wait is for the sake of `values`. It happens only while a model loads. */
bd_status keep(Stream &stream, const std::vector<float> &values, Memory<float> &memory, bd_error *err)
{
    BD_TRY(memory.allocate(stream, (int64_t)values.size(), err));
    BD_TRY(check(cudaMemcpyAsync(memory.data(), values.data(), values.size() * sizeof(float),
                                 cudaMemcpyHostToDevice, stream.queue),
                 "an upload of weights", err));
    return check(cudaStreamSynchronize(stream.queue), "an upload of weights", err);
}

bool is_dense_square(const nd_window &window, int64_t size)
{
    for (int axis = 0; axis < 2; axis++)
        if (window.size[axis] != size || window.stride[axis] != 1 || window.dilation[axis] != 1)
            return false;
    return true;
}

/* Whether each output pixel reads the input pixel at its own place, and no other. */
bool is_pointwise(const Scan &scan)
{
    for (int axis = 0; axis < 2; axis++)
        if (scan.window[axis] != 1 || scan.stride[axis] != 1 || scan.before[axis] != 0 ||
            scan.out_size[axis].value != scan.size[axis])
            return false;
    return true;
}
} // namespace

bd_status conv_new(Stream &stream, const nd_array &given, const nd_window &window, int64_t groups, void **out,
                   bd_error *err)
{
    const int64_t *dims = given.shape.dims;
    Weights weights = {static_cast<const float *>(given.data), groups, dims[0], dims[1], dims[2] * dims[3]};
    if (weights.group_channels * weights.taps > INT32_MAX / 2)
        return gpu_fail(err, BD_UNSUPPORTED, "on a GPU, a convolution's window must hold under 2^30 weights");
    auto conv = std::make_unique<Conv>();
    conv->groups = groups;
    bool is_narrow = weights.out_channels / groups < MIN_FOR_TILES;
    bool suits_winograd =
        groups == 1 && is_dense_square(window, 3) && BD_MIN(dims[0], dims[1]) >= MIN_FOR_WINOGRAD;
    if (is_narrow || suits_winograd || (groups == 1 && is_dense_square(window, 1)))
        BD_TRY(keep(stream, plain_weights(weights), conv->plain, err));
    if (!is_narrow)
        BD_TRY(keep(stream, implicit_weights(weights), conv->implicit, err));
    if (suits_winograd)
        BD_TRY(keep(stream, winograd_weights(weights), conv->winograd, err));
    *out = conv.release();
    return BD_OK;
}

void conv_free(void *conv)
{
    delete static_cast<Conv *>(conv);
}

bd_status run_conv(Stream &stream, const nd_job &job, bd_error *err)
{
    const Conv &conv = *static_cast<const Conv *>(job.image.conv);
    Epilogue epilogue(job);
    Scan scan;
    BD_TRY(scan.read(job, err));
    if (conv.groups == 1 && conv.plain.data() && is_pointwise(scan))
        return product(stream, job.operands[1].data, conv.plain.data(), scan.pixels(), scan.channels,
                       epilogue, err);
    if (conv.winograd.data() && winograd_suits(scan))
        return convolve_by_winograd(stream, scan, conv.winograd.data(), conv.plain.data(), epilogue, err);
    if (conv.implicit.data())
        return convolve_implicitly(stream, scan, conv.implicit.data(), conv.groups, epilogue, err);
    bool is_depthwise = scan.channels == conv.groups && epilogue.channels == conv.groups;
    int width = is_depthwise && epilogue.is_wide() && are_multiples(16, scan.x) ? 4 : 1;
    return launch(stream, "direct_conv", width == 4 ? convolve_directly<4> : convolve_directly<1>,
                  grid_for(scan.pixels() * epilogue.channels / width), err, scan, conv.plain.data(),
                  scan.channels / conv.groups, Divisor(epilogue.channels / conv.groups),
                  Divisor(epilogue.channels / width), epilogue);
}
} // namespace gpu
