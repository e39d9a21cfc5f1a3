#include "model/ops/nn/window.h"

#include "model/ops/common.h"

enum {
    /* For sizes, steps and padding, so that no sum or product of them overflows. */
    MAX_EXTENT = 1 << 20,
    MAX_POOL_TAPS = 1 << 22,
};

static bd_status check_range(const char *what, const int64_t *values, int count, int64_t least, bd_error *err)
{
    for (int i = 0; i < count; i++)
        if (values[i] < least || values[i] > MAX_EXTENT)
            return bd_fail(err, BD_INVALID, "%s holds %" PRId64 "; expected %" PRId64 " to %d", what,
                           values[i], least, MAX_EXTENT);
    return BD_OK;
}

/* `least` is also the default. */
static bd_status read_list(const bd_node *node, const char *name, int count, int64_t least, int64_t *out,
                           bd_error *err)
{
    const nd_array *list = bd_attr_array(node, name);
    BD_TRY(bd_expect_shape(list, name, ND_SHAPE(count), err));
    for (int i = 0; i < count; i++)
        out[i] = list ? bd_int_at(list, i) : least;
    return check_range(name, out, count, least, err);
}

static bd_status read_size(const bd_node *node, const nd_shape *weights, nd_sliding *sliding, bd_error *err)
{
    const nd_array *declared = bd_attr_array(node, "kernel_shape");
    int64_t axes = weights ? weights->rank - 2 : nd_count(declared);
    if (axes < 1 || axes > ND_MAX_SLIDING_AXES)
        return bd_fail(err, BD_UNSUPPORTED, "the window has %" PRId64 " axes; 1 to %d are supported", axes,
                       ND_MAX_SLIDING_AXES);
    sliding->axes = (int)axes;
    BD_TRY(read_list(node, "kernel_shape", sliding->axes, 1, sliding->size, err));
    for (int i = 0; weights && i < axes; i++) {
        if (declared && sliding->size[i] != weights->dims[2 + i])
            return bd_fail(err, BD_INVALID, "kernel_shape does not match weights of shape %s",
                           nd_shape_text(weights).text);
        sliding->size[i] = weights->dims[2 + i];
    }
    BD_TRY(check_range("the weights' shape", sliding->size, sliding->axes, 1, err));
    if (!weights && nd_sliding_taps(sliding) > MAX_POOL_TAPS)
        return bd_fail(err, BD_UNSUPPORTED, "kernel_shape covers more than %d elements", MAX_POOL_TAPS);
    return BD_OK;
}

static int64_t span(const nd_sliding *sliding, int axis)
{
    return (sliding->size[axis] - 1) * sliding->dilation[axis] + 1;
}

bd_status bd_window_read(const bd_node *node, const nd_shape *weights, bd_window *out, bd_error *err)
{
    static const char *const modes[] = {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID", NULL};
    int mode;
    BD_TRY(bd_attr_choice(node, "auto_pad", modes, &mode, err));
    *out = (bd_window){.auto_pad = (enum bd_auto_pad)mode, .ceil_mode = bd_attr_int(node, "ceil_mode", 0)};
    nd_sliding *sliding = &out->sliding;
    int64_t pads[2 * ND_MAX_SLIDING_AXES];
    BD_TRY(read_size(node, weights, sliding, err));
    BD_TRY(read_list(node, "strides", sliding->axes, 1, sliding->stride, err));
    BD_TRY(read_list(node, "dilations", sliding->axes, 1, sliding->dilation, err));
    BD_TRY(read_list(node, "pads", 2 * sliding->axes, 0, pads, err));
    for (int i = 0; mode == BD_PAD_EXPLICIT && i < sliding->axes; i++) {
        sliding->before[i] = pads[i];
        sliding->after[i] = pads[sliding->axes + i];
        if (!weights && BD_MAX(sliding->before[i], sliding->after[i]) >= span(sliding, i))
            return bd_fail(err, BD_INVALID, "pads must be smaller than the window");
    }
    return BD_OK;
}

static bool pads_to_same(const bd_window *window)
{
    return window->auto_pad == BD_PAD_SAME_UPPER || window->auto_pad == BD_PAD_SAME_LOWER;
}

static void share_padding(int64_t total, bool extra_goes_after, nd_sliding *sliding, int axis)
{
    total = BD_MAX(total, 0);
    sliding->before[axis] = extra_goes_after ? total / 2 : total - total / 2;
    sliding->after[axis] = total - sliding->before[axis];
}

/* 0 if the window does not fit. */
static int64_t count_positions(const bd_window *window, int64_t extent, nd_sliding *sliding, int axis)
{
    int64_t stride = sliding->stride[axis];
    if (pads_to_same(window)) {
        int64_t count = bd_ceil_div(extent, stride);
        share_padding((count - 1) * stride + span(sliding, axis) - extent,
                      window->auto_pad == BD_PAD_SAME_UPPER, sliding, axis);
        return count;
    }
    int64_t room = extent + sliding->before[axis] + sliding->after[axis] - span(sliding, axis);
    if (window->ceil_mode)
        room += stride - 1;
    int64_t count = room < 0 ? 0 : room / stride + 1;
    /* Rounding up may not add a window that starts past the image. */
    return count - (window->ceil_mode && (count - 1) * stride >= extent + sliding->before[axis]);
}

static bd_status check_image(const nd_sliding *sliding, const nd_shape *image, int first_axis, bd_error *err)
{
    BD_TRY(
        bd_expect_rank(&(nd_array){.shape = *image}, "the input", sliding->axes + 2, sliding->axes + 2, err));
    for (int i = 0; i < sliding->axes; i++)
        if (image->dims[first_axis + i] < 1 || image->dims[first_axis + i] > (int64_t)1 << 40)
            return bd_fail(err, BD_INVALID, "the image has an extent of %" PRId64 "; expected 1 to 2^40",
                           image->dims[first_axis + i]);
    return BD_OK;
}

bd_status bd_window_slide(const bd_window *window, const nd_shape *image, int first_axis, nd_sliding *sliding,
                          nd_shape *positions, bd_error *err)
{
    *sliding = window->sliding;
    BD_TRY(check_image(sliding, image, first_axis, err));
    *positions = *image;
    for (int i = 0; i < sliding->axes; i++) {
        int64_t extent = image->dims[first_axis + i];
        positions->dims[first_axis + i] = count_positions(window, extent, sliding, i);
        if (positions->dims[first_axis + i] < 1)
            return bd_fail(err, BD_INVALID,
                           "the image has an extent of %" PRId64 ", too small for a window of %" PRId64,
                           extent, span(sliding, i));
    }
    return BD_OK;
}

bd_status bd_window_spread(const bd_node *node, const bd_window *window, const nd_shape *positions,
                           int first_axis, nd_sliding *sliding, nd_shape *image, bd_error *err)
{
    *sliding = window->sliding;
    BD_TRY(check_image(sliding, positions, first_axis, err));
    int64_t extra[ND_MAX_SLIDING_AXES] = {0};
    BD_TRY(read_list(node, "output_padding", sliding->axes, 0, extra, err));
    const nd_array *wanted = bd_attr_array(node, "output_shape");
    /* Some exporters list the batch and the channels too. */
    int skipped = wanted && nd_count(wanted) == positions->rank ? 2 : 0;
    BD_TRY(bd_expect_shape(wanted, "output_shape", ND_SHAPE(skipped + sliding->axes), err));
    *image = *positions;
    for (int i = 0; i < sliding->axes; i++) {
        int64_t count = positions->dims[first_axis + i];
        int64_t full = (count - 1) * sliding->stride[i] + span(sliding, i) + extra[i];
        int64_t extent = full - sliding->before[i] - sliding->after[i];
        if (wanted || pads_to_same(window))
            extent = wanted ? bd_int_at(wanted, skipped + i) : BD_MIN(count * sliding->stride[i], full);
        if (extent < 1)
            return bd_fail(err, BD_INVALID, "the result would have an extent of %" PRId64, extent);
        if (wanted || pads_to_same(window))
            share_padding(full - extent, window->auto_pad == BD_PAD_SAME_UPPER, sliding, i);
        image->dims[first_axis + i] = extent;
    }
    return BD_OK;
}

bd_status bd_conv_groups(const bd_node *node, const nd_shape *weights, int64_t *groups, bd_error *err)
{
    *groups = bd_attr_int(node, "group", 1);
    if (*groups < 1 || *groups > BD_MAX(weights->dims[0], 1) || weights->dims[0] % *groups)
        return bd_fail(err, BD_INVALID, "weights of shape %s do not make %" PRId64 " groups",
                       nd_shape_text(weights).text, *groups);
    return BD_OK;
}

bd_status bd_expect_channels(int64_t channels, int64_t expected, bd_error *err)
{
    if (channels == expected)
        return BD_OK;
    return bd_fail(err, BD_INVALID, "the input has %" PRId64 " channels; expected %" PRId64, channels,
                   expected);
}

bd_status bd_conv_geometry(const bd_node *node, const nd_shape *x, const nd_array *weights,
                           nd_general_conv *convolution, nd_shape *out, bd_error *err)
{
    bd_window window;
    *convolution = (nd_general_conv){.weights = weights, .is_transposed = node->op->variant};
    BD_TRY(bd_window_read(node, &weights->shape, &window, err));
    BD_TRY(bd_conv_groups(node, &weights->shape, &convolution->groups, err));
    int64_t channels[2] = {weights->shape.dims[0], weights->shape.dims[1] * convolution->groups};
    BD_TRY(convolution->is_transposed ? bd_window_spread(node, &window, x, 2, &convolution->sliding, out, err)
                                      : bd_window_slide(&window, x, 2, &convolution->sliding, out, err));
    out->dims[1] = channels[convolution->is_transposed];
    return bd_expect_channels(x->dims[1], channels[!convolution->is_transposed], err);
}

double bd_conv_flops(const bd_node *node, const nd_array *in, const nd_array *out)
{
    const nd_array *positions = node->op->variant ? &in[0] : &out[0];
    return 2 * (double)nd_count(positions) * (double)nd_shape_span(&in[1].shape, 1, in[1].shape.rank);
}

void bd_window_as_2d(const nd_sliding *sliding, nd_window *window, nd_pads *pads)
{
    int count = BD_MIN(sliding->axes, 2);
    nd_sliding_part(sliding, sliding->axes - count, count, window, pads);
}

nd_array bd_image_as_2d(const nd_array *channels_last)
{
    const int64_t *dims = channels_last->shape.dims;
    if (channels_last->shape.rank == 5)
        return nd_borrow_as(channels_last, ND_SHAPE(dims[0], dims[1] * dims[2], dims[3], dims[4]));
    return channels_last->shape.rank == 4 ? *channels_last : nd_borrow_unsqueezed(channels_last, 1);
}
