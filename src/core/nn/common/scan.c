#include "core/nn/common/scan.h"

#include <inttypes.h>

#include "base/util.h"
#include "core/array/layout.h"
#include "core/array/view.h"
#include "core/nn/common/checks.h"

enum {
    LONGEST_SIDE = 1 << 30 /* of an image or a window, so that no position overflows */
};

static bd_status check_range(const char *name, const int64_t values[2], int64_t least, bd_error *err)
{
    for (int axis = 0; axis < 2; axis++)
        if (values[axis] < least || values[axis] > LONGEST_SIDE)
            return bd_fail(err, BD_INVALID, "%s of %" PRId64 " is not between %" PRId64 " and %d", name,
                           values[axis], least, LONGEST_SIDE);
    return BD_OK;
}

bd_status nd_check_window(const nd_window *window, bd_error *err)
{
    BD_TRY(check_range("a window size", window->size, 1, err));
    BD_TRY(check_range("a stride", window->stride, 1, err));
    BD_TRY(check_range("a dilation", window->dilation, 1, err));
    int64_t extent[2] = {window->size[0] * window->dilation[0], window->size[1] * window->dilation[1]};
    return check_range("a dilated window size", extent, 1, err);
}

/* How far apart an image's pixels lie, if they are dense and evenly spaced; else 0. */
static int64_t pixel_pitch(const nd_array *image)
{
    int64_t channels = image->shape.dims[3];
    nd_array firsts = nd_borrow_range(image, 3, 0, 1, 1);
    firsts.order = ND_C;
    int64_t pitch = nd_count(&firsts) > 1 ? nd_ews(&firsts) : channels;
    return pitch >= channels && (image->strides[3] == 1 || channels == 1) ? pitch : 0;
}

bd_status nd_scan_from(const nd_array *x, const nd_window *window, const nd_pads *pads,
                       const nd_epilogue *epilogue, const nd_array *out, nd_scan *scan, bd_error *err)
{
    BD_TRY(nd_check_view("the input", x, ND_TYPE(ND_F32), 4, err));
    BD_TRY(nd_check_view("the output", out, ND_TYPE(ND_F32), 4, err));
    BD_TRY(nd_check_floats("the input", x, nd_count(x), err));
    const int64_t *from = x->shape.dims;
    const int64_t *to = out->shape.dims;
    if (from[0] != to[0])
        return bd_fail(err, BD_INVALID, "%" PRId64 " images cannot give %" PRId64, from[0], to[0]);
    BD_TRY(nd_check_window(window, err));
    BD_TRY(check_range("a pad", pads->before, 0, err));
    BD_TRY(check_range("a pad", pads->after, 0, err));
    BD_TRY(check_range("an output size", to + 1, 0, err));
    int64_t travel[2] = {to[1] * window->stride[0], to[2] * window->stride[1]};
    BD_TRY(check_range("an output size times its stride", travel, 0, err));
    *scan = (nd_scan){x->data, from[0], {from[1], from[2]}, from[3], {to[1], to[2]}, to[3], *window, *pads};
    int64_t pitch = pixel_pitch(out);
    nd_array dense = nd_borrow_as(out, &out->shape);
    BD_TRY(nd_output_from(pitch ? &dense : out, epilogue, &scan->output, err));
    scan->output.stride = BD_MAX(pitch, to[3]);
    return BD_OK;
}

bd_status nd_check_channels(const nd_scan *scan, int64_t channels, int64_t out_channels, bd_error *err)
{
    if (scan->channels != channels || scan->out_channels != out_channels)
        return bd_fail(err, BD_INVALID,
                       "the weights turn %" PRId64 " channels into %" PRId64 ", not %" PRId64
                       " into %" PRId64,
                       channels, out_channels, scan->channels, scan->out_channels);
    return BD_OK;
}
