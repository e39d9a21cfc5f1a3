/* src/gpu/scan.cuh: a window's way over channels-last images, for convolution and pooling. */
#pragma once

#include "gpu/launch.cuh"

namespace gpu
{
/* Index 0 is the height and 1 the width. Places within an image fit an int, which spares registers. */
struct Scan {
    const float *x;
    int64_t channels, images;
    int size[2], window[2], stride[2], dilation[2], before[2], after[2];
    Divisor out_size[2];

    /* Where an output pixel's window begins, which may be in the padding. */
    struct Origin {
        const float *image;
        int at[2];
    };

    /* Of the taps along one axis. */
    struct Range {
        int begin, end;
    };

    BD_MUST_USE bd_status read(const nd_job &job, bd_error *err)
    {
        constexpr int64_t LIMIT = 1 << 28;
        const int64_t *in = job.operands[1].shape.dims, *out = job.operands[0].shape.dims;
        const nd_window &given = job.image.window;
        x = static_cast<const float *>(job.operands[1].data);
        images = in[0];
        channels = in[3];
        for (int axis = 0; axis < 2; axis++) {
            int64_t extent = out[1 + axis];
            int64_t step = extent > 1 ? given.stride[axis] : 1,
                    spacing = given.size[axis] > 1 ? given.dilation[axis] : 1;
            if (in[1 + axis] > LIMIT || job.image.pads.before[axis] > LIMIT ||
                job.image.pads.after[axis] > LIMIT || step > LIMIT / extent ||
                spacing > LIMIT / given.size[axis])
                return gpu_fail(err, BD_UNSUPPORTED,
                                "on a GPU, an image and its windows must span under 2^28 pixels a side");
            size[axis] = (int)in[1 + axis];
            window[axis] = (int)given.size[axis];
            stride[axis] = (int)step;
            dilation[axis] = (int)spacing;
            before[axis] = (int)job.image.pads.before[axis];
            after[axis] = (int)job.image.pads.after[axis];
            out_size[axis] = Divisor(extent);
        }
        return BD_OK;
    }

    __host__ __device__ int64_t pixels() const
    {
        return images * out_size[0].value * out_size[1].value;
    }

    __device__ __forceinline__ Origin origin(int64_t pixel) const
    {
        int column = (int)out_size[1].split(pixel), row = (int)out_size[0].split(pixel);
        return {x + pixel * size[0] * size[1] * channels,
                {row * stride[0] - before[0], column * stride[1] - before[1]}};
    }

    __device__ __forceinline__ bool holds(int row, int column) const
    {
        return (unsigned)row < (unsigned)size[0] && (unsigned)column < (unsigned)size[1];
    }

    __device__ __forceinline__ const float *pixel_at(const float *image, int row, int column) const
    {
        return image + ((int64_t)row * size[1] + column) * channels;
    }

    /* Those of a window at `start` that fall in [low, high). */
    __device__ __forceinline__ Range taps_within(int axis, int start, int low, int high) const
    {
        auto taps_before = [&](int place) {
            int taps = BD_MAX(place - start, 0);
            if (dilation[axis] > 1)
                taps = (taps + dilation[axis] - 1) / dilation[axis];
            return BD_MIN(taps, window[axis]);
        };
        return {taps_before(low), taps_before(high)};
    }

    /* Calls visit(the tap's number, its pixel) for each tap inside the image. */
    template <class Visit> __device__ __forceinline__ void each_tap(const Origin &from, Visit visit) const
    {
        Range rows = taps_within(0, from.at[0], 0, size[0]), columns = taps_within(1, from.at[1], 0, size[1]);
        for (int row = rows.begin; row < rows.end; row++)
            for (int column = columns.begin; column < columns.end; column++)
                visit((int64_t)row * window[1] + column, pixel_at(from.image, from.at[0] + row * dilation[0],
                                                                  from.at[1] + column * dilation[1]));
    }
};
} // namespace gpu
