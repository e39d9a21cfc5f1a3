#include "core/nn/common/sliding.h"

#include "base/util.h"
#include "core/nn/common/checks.h"

int64_t nd_sliding_taps(const nd_sliding *sliding)
{
    int64_t taps = 1;
    for (int i = 0; i < sliding->axes; i++)
        taps *= sliding->size[i];
    return taps;
}

void nd_sliding_part(const nd_sliding *sliding, int first, int count, nd_window *window, nd_pads *pads)
{
    *window = (nd_window){{1, 1}, {1, 1}, {1, 1}};
    *pads = (nd_pads){0};
    for (int from = first, to = 2 - count; to < 2; from++, to++) {
        window->size[to] = sliding->size[from];
        window->stride[to] = sliding->stride[from];
        window->dilation[to] = sliding->dilation[from];
        pads->before[to] = sliding->before[from];
        pads->after[to] = sliding->after[from];
    }
}

bd_status nd_check_volumes(const nd_array *x, const nd_array *out, bd_error *err)
{
    BD_TRY(nd_check_view("the input", x, ND_TYPE(ND_F32), 5, err));
    BD_TRY(nd_check_view("the output", out, ND_TYPE(ND_F32), 5, err));
    BD_TRY(nd_check_floats("the input", x, nd_count(x), err));
    return nd_check_floats("the output", out, x->shape.dims[0] * nd_shape_span(&out->shape, 1, 5), err);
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
