/* Chooses a convolution's method from its weights and its window, and packs the weights for it. */
#include <inttypes.h>
#include <string.h>

#include "core/nn/common/checks.h"
#include "core/nn/conv/packed.h"
#include "core/ops/create.h"

enum {
    MIN_TAP_CHANNELS = 64, /* that make a tap's product long beside adding it to the output */
    MAX_SHARED = 256,      /* inputs of a line that two blocks may both have to multiply */
};

/* Whether products with a whole line of taps are quicker than those with windows or with single taps. */
static bool suits_lines(const nd_conv *conv, int64_t lanes)
{
    const nd_window *w = &conv->window;
    int64_t taps = w->size[1], outputs = conv->out_channels;
    if (conv->groups > 1 || taps == 1 || (taps - 1) * w->dilation[1] > MAX_SHARED * w->stride[1])
        return false;
    if (conv->is_transposed)
        return w->dilation[1] == 1 && (outputs < 2 * lanes || (outputs < 4 * lanes && outputs % lanes != 0));
    /* In products of vectors, for a line of one window. */
    int64_t gathering = 30 + 3 * taps * bd_ceil_div(outputs, 4);
    int64_t by_lines = conv->channels * bd_ceil_div(taps * outputs, lanes) + gathering;
    return w->stride[1] == 1 && outputs <= BD_MAX(lanes / 2, 3) && by_lines < conv->channels * taps;
}

static nd_conv_method choose_method(const nd_conv *conv, const nd_shape *weights, nd_precision precision)
{
    const nd_window *w = &conv->window;
    int64_t lanes = nd_packed_columns(1) / 2;
    int64_t inputs = weights->dims[1], outputs = conv->out_channels / conv->groups;
    if (conv->groups > 1 && inputs == 1 && (outputs == 1 || (!conv->is_transposed && outputs < 2 * lanes)))
        return ND_DEPTHWISE;
    if (conv->groups > 1 && inputs == outputs && lanes % inputs == 0 && !conv->is_transposed)
        return ND_DEPTHWISE;
    if (suits_lines(conv, lanes) && !nd_winograd_suits_weights(weights, w))
        return ND_BY_LINES;
    /* Winograd's method leaves only tiny images, in which most windows reach into the padding. */
    if (nd_winograd_suits_groups(weights, w, conv->groups) && inputs >= 2 * MIN_TAP_CHANNELS &&
        precision == ND_PRECISION_FP32)
        return ND_BY_TAPS;
    bool is_dilated = (w->size[0] > 1 && w->dilation[0] > 1) || (w->size[1] > 1 && w->dilation[1] > 1);
    return conv->is_transposed || (is_dilated && inputs >= MIN_TAP_CHANNELS) ? ND_BY_TAPS : ND_BY_WINDOWS;
}

static const float *weight_at(const nd_array *weights, int64_t out_channel, int64_t tap)
{
    int64_t width = weights->shape.dims[3];
    return (const float *)weights->data + out_channel * weights->strides[0] +
           tap / width * weights->strides[2] + tap % width * weights->strides[3];
}

/* In a round, a lane reads its own input channel, and holds the sum that the later rounds will move to
 * `out_channel`. */
static bd_status pack_depthwise(nd_conv *conv, const nd_array *weights, bd_error *err)
{
    int64_t rounds = weights->shape.dims[1], taps = nd_shape_span(&weights->shape, 2, 4);
    BD_TRY(nd_packed_alloc(nd_format_f32(), rounds * taps, conv->out_channels, 1, false, &conv->packed, err));
    float *to = conv->packed->matrix.data;
    int64_t padded = nd_packed_columns(conv->out_channels);
    for (int64_t row = 0; row < rounds * taps; row++) {
        for (int64_t lane = 0; lane < padded; lane++, to++) {
            int64_t input = lane % rounds, out_channel = lane - input + (input + row / taps + 1) % rounds;
            *to = lane < conv->out_channels
                      ? weight_at(weights, out_channel, row % taps)[input * weights->strides[1]]
                      : 0;
        }
    }
    return BD_OK;
}

/* Makes a matrix for each group, with a row for each place in the window and input channel. */
static bd_status pack_matrices(const nd_array *weights, int64_t groups, const nd_pack_options *options,
                               nd_packed **out, bd_error *err)
{
    bool consumes = options->use == ND_CONSUME && groups == 1;
    if (consumes)
        BD_TRY(nd_check_floats("the weights", weights, nd_count(weights), err));
    int64_t channels = weights->shape.dims[1], taps = nd_shape_span(&weights->shape, 2, 4);
    int64_t columns = weights->shape.dims[0] / groups;
    nd_array filters = nd_borrow(consumes ? weights->data : NULL, ND_F32, ND_SHAPE(columns, channels * taps));
    nd_array by_column = nd_borrow_swapped(&filters, 0, 1);
    const nd_format *format = groups == 1 ? nd_format_for(&by_column, options->precision) : nd_format_f32();
    BD_TRY(nd_packed_alloc(format, channels * taps, columns, groups, false, out, err));
    if (consumes)
        nd_pack_in_bands(&(*out)->matrix, &by_column, taps, ND_CONSUME);
    for (int64_t group = 0; !consumes && group < groups; group++) {
        nd_matrix matrix = nd_matrix_at(&(*out)->matrix, group);
        for (int64_t tap = 0; tap < taps; tap++) {
            nd_source source = {weight_at(weights, group * columns, tap), weights->strides[1],
                                weights->strides[0], ND_F32, 1};
            format->pack(&matrix, (nd_band){tap * channels, channels, 0, columns}, &source);
        }
    }
    return groups == 1 ? nd_matrix_narrow(&(*out)->matrix, options, err) : BD_OK;
}

/* The weights of one of conv->taps, as those of a window of one. */
static bd_status weights_of_part(const nd_conv *conv, const nd_array *weights, int64_t index, nd_array *out,
                                 bd_error *err)
{
    const int64_t *dims = weights->shape.dims;
    if (conv->method == ND_BY_TAPS) {
        nd_array line = nd_borrow_range(weights, 2, index / dims[3], 1, 1);
        *out = nd_borrow_range(&line, 3, index % dims[3], 1, 1);
        out->buffer = NULL;
        return BD_OK;
    }
    BD_TRY(nd_empty(ND_F32, ND_SHAPE(dims[3] * dims[0], dims[1], 1, 1), ND_C, out, ND_HOST(err)));
    float *to = out->data;
    for (int64_t column = 0; column < dims[3] * dims[0]; column++)
        for (int64_t channel = 0; channel < dims[1]; channel++)
            *to++ = weight_at(weights, column % dims[0],
                              index * dims[3] + column / dims[0])[channel * weights->strides[1]];
    return BD_OK;
}

static bd_status pack_taps(nd_conv *conv, const nd_array *weights, const nd_pack_options *options,
                           bd_error *err)
{
    int64_t count = conv->window.size[0] * (conv->method == ND_BY_TAPS ? conv->window.size[1] : 1);
    conv->taps = calloc((size_t)count, sizeof(nd_packed *));
    if (!conv->taps)
        return bd_no_memory(err);
    conv->tap_count = count;
    for (int64_t i = 0; i < count; i++) {
        ND_AUTO part = {0};
        BD_TRY(weights_of_part(conv, weights, i, &part, err));
        BD_TRY(pack_matrices(&part, conv->groups, options, &conv->taps[i], err));
    }
    return BD_OK;
}

static bd_status pack_floats(nd_conv *conv, const nd_array *weights, const nd_pack_options *options,
                             bd_error *err)
{
    if (options->stream) {
        BD_TRY(nd_packed_alloc(nd_format_f32(), nd_shape_span(&weights->shape, 1, 4), conv->out_channels, 1,
                               true, &conv->packed, err));
        return nd_device_pack_conv(weights, &conv->window, conv->groups, &conv->packed->offloaded,
                                   &(nd_context){err, options->stream});
    }
    conv->method = choose_method(conv, &weights->shape, options->precision);
    if (conv->method == ND_DEPTHWISE)
        return pack_depthwise(conv, weights, err);
    bool suits_winograd =
        !conv->is_transposed && nd_winograd_suits_groups(&weights->shape, &conv->window, conv->groups);
    nd_pack_options own = *options;
    if (suits_winograd || conv->method != ND_BY_WINDOWS)
        own.use = ND_PRESERVE;
    BD_TRY(conv->method == ND_BY_WINDOWS ? pack_matrices(weights, conv->groups, &own, &conv->packed, err)
                                         : pack_taps(conv, weights, &own, err));
    const nd_packed *direct = conv->tap_count > 0 ? conv->taps[0] : conv->packed;
    bool beats_winograd =
        direct && direct->matrix.format == nd_format_bf16() && nd_isa_current() == ND_ISA_AMX;
    return suits_winograd && !beats_winograd ? nd_winograd_pack(weights, conv->groups, &conv->winograd, err)
                                             : BD_OK;
}

static bd_status check_weights(const nd_array *weights, const nd_window *window, int64_t groups,
                               unsigned dtypes, bd_error *err)
{
    BD_TRY(nd_check_view("the weights", weights, dtypes, 4, err));
    BD_TRY(nd_check_window(window, err));
    const int64_t *dims = weights->shape.dims;
    if (dims[2] != window->size[0] || dims[3] != window->size[1] || nd_count(weights) == 0)
        return bd_fail(err, BD_INVALID, "weights %s do not suit a window of %" PRId64 " by %" PRId64,
                       nd_shape_text(&weights->shape).text, window->size[0], window->size[1]);
    if (groups < 1 || dims[0] % groups != 0)
        return bd_fail(err, BD_INVALID, "%" PRId64 " output channels do not make %" PRId64 " groups", dims[0],
                       groups);
    return BD_OK;
}

static bd_status new_conv(const nd_array *weights, const nd_window *window, int64_t groups,
                          bool is_transposed, const nd_pack_options *options, nd_conv **out, bd_error *err)
{
    unsigned dtypes = ND_TYPE(ND_F32) | (is_transposed ? 0 : ND_BYTE_TYPES);
    BD_TRY(check_weights(weights, window, groups, dtypes, err));
    BD_AUTO(nd_conv) conv = malloc(sizeof *conv);
    if (!conv)
        return bd_no_memory(err);
    const int64_t *dims = weights->shape.dims;
    *conv = (nd_conv){NULL, *window, groups, dims[1] * groups, dims[0], .is_transposed = is_transposed};
    BD_TRY((weights->dtype == ND_F32 ? pack_floats : nd_conv_pack_int8)(conv, weights, options, err));
    *out = BD_TAKE(conv);
    return BD_OK;
}

bd_status nd_conv_new(const nd_array *weights, const nd_window *window, int64_t groups,
                      const nd_pack_options *options, nd_conv **out, bd_error *err)
{
    return new_conv(weights, window, groups, false, options, out, err);
}

bd_status nd_conv_new_transposed(const nd_array *weights, const nd_window *window, int64_t groups,
                                 const nd_pack_options *options, nd_conv **out, bd_error *err)
{
    if (options->stream)
        return bd_fail(err, BD_UNSUPPORTED, "a packed transposed convolution runs only on the CPU");
    return new_conv(weights, window, groups, true, options, out, err);
}

void nd_conv_free(nd_conv *conv)
{
    if (!conv)
        return;
    nd_packed_free(conv->packed);
    for (int64_t i = 0; i < conv->tap_count; i++)
        nd_packed_free(conv->taps[i]);
    free(conv->taps);
    free(conv->winograd.data);
    free(conv);
}

size_t nd_conv_winograd_bytes(const nd_conv *conv)
{
    return conv->winograd.data ? (size_t)conv->groups * ND_WINOGRAD_POINTS * nd_matrix_bytes(&conv->winograd)
                               : 0;
}
