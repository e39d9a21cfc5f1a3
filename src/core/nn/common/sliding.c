#include "core/nn/common/sliding.h"

#include "base/util.h"

int64_t nd_sliding_taps(const nd_sliding *sliding)
{
    int64_t taps = 1;
    for (int i = 0; i < sliding->axes; i++)
        taps *= sliding->size[i];
    return taps;
}

bool nd_sliding_narrow(const nd_sliding *sliding, int64_t tap, nd_array *image, nd_array *positions)
{
    for (int i = sliding->axes - 1; i >= 0; tap /= sliding->size[i--]) {
        int image_axis = image->shape.rank - sliding->axes + i;
        int position_axis = positions->shape.rank - sliding->axes + i;
        int64_t stride = sliding->stride[i];
        int64_t offset = tap % sliding->size[i] * sliding->dilation[i] - sliding->before[i];
        int64_t first = bd_ceil_div(BD_MAX(-offset, 0), stride);
        int64_t end = bd_ceil_div(BD_MAX(image->shape.dims[image_axis] - offset, 0), stride);
        int64_t count = BD_MIN(end, positions->shape.dims[position_axis]) - first;
        if (count <= 0)
            return false;
        *image = nd_borrow_range(image, image_axis, first * stride + offset, count, stride);
        *positions = nd_borrow_range(positions, position_axis, first, count, 1);
    }
    return true;
}
