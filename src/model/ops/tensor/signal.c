/* Fourier transforms, windows and the mel matrix. */
#include "core/nn/signal/signal.h"

#include "model/graph/types.h"
#include "model/ops/tensor/tensor.h"

enum {
    FLOPS_PER_COSINE = 500, /* what a core computes in the same time */
};

/* A DFT or an STFT, for inputs of given shapes. */
typedef struct transform {
    nd_fourier fourier;
    nd_array signals; /* the input as [..., points, parts] */
    int axis;         /* of the output, along which a signal's bins lie */
    nd_shape out;
} transform;

static bd_status read_count(const nd_array *a, const char *what, int64_t least, int64_t *out, bd_error *err)
{
    BD_TRY(bd_read_int(a, what, out, err));
    if (*out < least)
        return bd_fail(err, BD_INVALID, "%s is %" PRId64 "; expected %" PRId64 " or more", what, *out, least);
    return BD_OK;
}

static bd_status check_length(int64_t length, bd_error *err)
{
    if (length < 1 || length > ND_MAX_FOURIER_LENGTH)
        return bd_fail(err, length < 1 ? BD_INVALID : BD_TOO_LARGE,
                       "a transform has %" PRId64 " points; expected 1 to %" PRId64, length,
                       ND_MAX_FOURIER_LENGTH);
    return BD_OK;
}

static int64_t parts_of(const nd_array *x)
{
    return x->shape.dims[x->shape.rank - 1];
}

static bd_status check_parts(const nd_array *x, bool is_one_sided, bool is_inverse, bd_error *err)
{
    int64_t needed = is_inverse ? 2 : 1;
    if (is_one_sided ? parts_of(x) == needed : parts_of(x) == 1 || parts_of(x) == 2)
        return BD_OK;
    return bd_fail(err, BD_INVALID, "the signal has shape %s; expected a last axis of %s",
                   nd_shape_text(&x->shape).text,
                   !is_one_sided ? "1 (real) or 2 (complex)"
                   : is_inverse  ? "2, as the inverse of a one-sided transform takes complex numbers"
                                 : "1, as a one-sided transform takes real numbers");
}

static bd_status describe_dft(const bd_node *node, const nd_array *in, transform *t, bd_error *err)
{
    BD_TRY(bd_expect_rank(in, "the signal", 2, ND_MAX_RANK, err));
    int rank = in->shape.rank;
    bool is_one_sided = bd_attr_int(node, "onesided", 0), is_inverse = bd_attr_int(node, "inverse", 0);
    BD_TRY(check_parts(in, is_one_sided, is_inverse, err));
    int64_t axis = node->opset < 20 ? bd_attr_int(node, "axis", 1) : -2;
    if (bd_node_input(node, 2))
        BD_TRY(bd_read_int(&in[2], "axis", &axis, err));
    *t = (transform){{.is_inverse = is_inverse}, .out = in->shape};
    BD_TRY(bd_axis(axis, rank, &t->axis, err));
    if (t->axis == rank - 1)
        return bd_fail(err, BD_INVALID, "axis %" PRId64 " is the last, which holds a number's parts", axis);

    bool gives_real = is_one_sided && is_inverse;
    int64_t points = in->shape.dims[t->axis], *length = &t->fourier.length;
    *length = gives_real ? 2 * (BD_MIN(points, INT64_MAX / 2) - 1) : points;
    if (bd_node_input(node, 1))
        BD_TRY(read_count(&in[1], "dft_length", 1, length, err));
    t->signals = nd_borrow_swapped(in, t->axis, rank - 2);
    t->out.dims[t->axis] = is_one_sided && !is_inverse ? *length / 2 + 1 : *length;
    t->out.dims[rank - 1] = gives_real ? 1 : 2;
    return check_length(*length, err);
}

/* As in onnxruntime, a real signal may come without its last axis. */
static bd_status describe_stft(const bd_node *node, const nd_array *in, transform *t, bd_error *err)
{
    BD_TRY(bd_expect_rank(in, "the signal", 2, 3, err));
    nd_array x = in->shape.rank == 2 ? nd_borrow_unsqueezed(in, 2) : *in;
    bool is_one_sided = bd_attr_int(node, "onesided", 1);
    BD_TRY(check_parts(&x, is_one_sided, false, err));
    const nd_array *window = bd_optional(node, in, 2);
    int64_t step, points = x.shape.dims[1], length = window ? nd_count(window) : points;
    BD_TRY(read_count(&in[1], "frame_step", 1, &step, err));
    if (bd_node_input(node, 3))
        BD_TRY(read_count(&in[3], "frame_length", 1, &length, err));
    BD_TRY(bd_expect_shape(window, "the window", ND_SHAPE(length), err));
    BD_TRY(check_length(length, err));
    if (length > points)
        return bd_fail(err, BD_INVALID, "the signal has %" PRId64 " samples, fewer than a frame's %" PRId64,
                       points, length);

    int64_t frames = (points - length) / step + 1;
    *t = (transform){{length, .window = window, .favours_pi = true},
                     nd_borrow_unsqueezed(&x, 2),
                     2,
                     *ND_SHAPE(x.shape.dims[0], frames, is_one_sided ? length / 2 + 1 : length, 2)};
    t->signals = nd_borrow_range(&t->signals, 1, 0, frames, step);
    t->signals.shape.dims[2] = length;
    t->signals.strides[2] = x.strides[1];
    return BD_OK;
}

static bd_status describe(const bd_node *node, const nd_array *in, transform *t, bd_error *err)
{
    return (node->op->variant ? describe_stft : describe_dft)(node, in, t, err);
}

static bd_status transform_prepare(bd_node *node, bd_error *err)
{
    bool has_frames = node->op->variant;
    set_known_rank(node, has_frames ? 4 : node->inputs[0]->rank);
    BD_TRY(bd_expect_dtype(node, 1, BD_INDEX_TYPES, err));
    BD_TRY(bd_expect_dtype(node, has_frames ? 3 : 2, BD_INDEX_TYPES, err));
    return has_frames ? bd_expect_alike(node, BD_INPUT(0) | BD_INPUT(2), err) : BD_OK;
}

static bd_status transform_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    transform t;
    BD_TRY(describe(node, in, &t, err));
    out[0].shape = t.out;
    return BD_OK;
}

static void transform_stacking(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED,
                               bd_stacking *stacking)
{
    transform t;
    bd_error ignored;
    if (describe(node, in, &t, &ignored) == BD_OK)
        stacking->leading = node->op->variant ? 1 : t.axis;
}

static double transform_flops(const bd_node *node, const nd_array *in, const nd_array *out)
{
    transform t;
    bd_error ignored;
    if (describe(node, in, &t, &ignored) != BD_OK)
        return 0;
    int64_t signals = nd_count(out) / (t.out.dims[t.axis] * parts_of(out));
    return (double)signals * nd_fourier_flops(&t.fourier, parts_of(&t.signals));
}

static double transform_scratch(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED)
{
    transform t;
    bd_error ignored;
    return describe(node, in, &t, &ignored) == BD_OK ? nd_fourier_scratch(&t.fourier, parts_of(&t.signals))
                                                     : 0;
}

static bd_status transform_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    transform t;
    BD_TRY(describe(node, in, &t, ctx->err));
    nd_array bins = nd_borrow_swapped(out, t.axis, out->shape.rank - 2);
    return nd_fourier_run(&t.fourier, &t.signals, &bins, ctx);
}

/* Windows and the mel matrix are worked out in doubles, and cast to `output_datatype`. */
static bd_status choose_dtype(bd_node *node, int rank, bd_error *err)
{
    nd_dtype dtype;
    BD_TRY(bd_onnx_dtype(bd_attr_int(node, "output_datatype", bd_onnx_type(ND_F32)), &dtype, err));
    set_known_rank(node, rank);
    node->outputs[0]->dtype = bd_computed_dtype(dtype);
    if (!(ND_TYPE(node->outputs[0]->dtype) & ND_NUMBERS))
        return bd_fail(err, BD_UNSUPPORTED, "an output_datatype of %s is not supported",
                       nd_dtype_name(dtype));
    return BD_OK;
}

static double doubles_scratch(const bd_node *node BD_UNUSED, const nd_array *in BD_UNUSED,
                              const nd_array *out)
{
    return (double)nd_count(out) * sizeof(double);
}

/* A cosine or a power for each index of the last axis. */
static double filter_flops(const bd_node *node BD_UNUSED, const nd_array *in BD_UNUSED, const nd_array *out)
{
    return FLOPS_PER_COSINE * (double)out->shape.dims[out->shape.rank - 1];
}

typedef enum window_kind {
    HANN,
    HAMMING,
    ADJUSTABLE_HAMMING,
    BLACKMAN,
} window_kind;

static bd_status window_prepare(bd_node *node, bd_error *err)
{
    return choose_dtype(node, 1, err);
}

static bd_status window_infer(const bd_node *node BD_UNUSED, const nd_array *in, nd_array *out, bd_error *err)
{
    out[0].shape.rank = 1;
    return read_count(in, "size", 0, &out[0].shape.dims[0], err);
}

static bd_status window_run(const bd_node *node, const nd_array *in BD_UNUSED, nd_array *out, nd_context *ctx)
{
    const double terms[][3] = {
        [HANN] = {0.5, 0.5},
        [HAMMING] = {25.0 / 46, 21.0 / 46},
        [ADJUSTABLE_HAMMING] = {bd_attr_float(node, "alpha", 0.54F), bd_attr_float(node, "beta", 0.46F)},
        [BLACKMAN] = {0.42, 0.5, 0.08},
    };
    ND_AUTO window = {0};
    BD_TRY(nd_empty(ND_F64, &out->shape, ND_C, &window, ctx));
    nd_cosine_window(terms[node->op->variant], nd_count(out) - !bd_attr_int(node, "periodic", 1), &window);
    return nd_cast(&window, out, ctx);
}

static bd_status mel_prepare(bd_node *node, bd_error *err)
{
    for (size_t i = 1; i < node->input_count; i++)
        BD_TRY(bd_expect_dtype(node, i, i < 3 ? BD_INDEX_TYPES : ND_FLOATS, err));
    return choose_dtype(node, 2, err);
}

static bd_status mel_infer(const bd_node *node BD_UNUSED, const nd_array *in, nd_array *out, bd_error *err)
{
    int64_t bands, length;
    BD_TRY(read_count(&in[0], "num_mel_bins", 0, &bands, err));
    BD_TRY(read_count(&in[1], "dft_length", 1, &length, err));
    out[0].shape = *ND_SHAPE(length / 2 + 1, bands);
    return check_length(length, err);
}

static bd_status mel_run(const bd_node *node BD_UNUSED, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_mel_bands mel = {bd_int_at(&in[1], 0)};
    BD_TRY(read_count(&in[2], "sample_rate", 1, &mel.sample_rate, ctx->err));
    BD_TRY(read_number(&in[3], "lower_edge_hertz", ND_F64, &mel.low_hertz, ctx->err));
    BD_TRY(read_number(&in[4], "upper_edge_hertz", ND_F64, &mel.high_hertz, ctx->err));
    ND_AUTO filters = {0};
    BD_TRY(nd_empty(ND_F64, &out->shape, ND_C, &filters, ctx));
    BD_TRY(nd_mel_filters(&mel, &filters, ctx->err));
    return nd_cast(&filters, out, ctx);
}

#define TRANSFORM_FIELDS                                                                                     \
    .dtypes = ND_FLOATS, .prepare = transform_prepare, .infer = transform_infer,                             \
    .stacking = transform_stacking, .flops = transform_flops, .scratch = transform_scratch,                  \
    .run = transform_run
#define WINDOW_FIELDS(kind, more)                                                                            \
    .inputs = {1, 1}, .dtypes = BD_INDEX_TYPES, .attributes = "output_datatype:i periodic:i" more,           \
    .shape_inputs = BD_INPUT(0), .variant = (kind), .prepare = window_prepare, .infer = window_infer,        \
    .flops = filter_flops, .scratch = doubles_scratch, .run = window_run

static const bd_operator operators[] = {
    {.name = "DFT",
     .since_opset = 17,
     .inputs = {1, 2},
     .attributes = "axis:i inverse:i onesided:i",
     .shape_inputs = BD_INPUT(1),
     TRANSFORM_FIELDS},
    {.name = "DFT",
     .since_opset = 20,
     .inputs = {1, 3},
     .attributes = "inverse:i onesided:i",
     .shape_inputs = BD_INPUT(1) | BD_INPUT(2),
     TRANSFORM_FIELDS},
    {.name = "DFT", /* in place of a product, which a device keeps */
     .domain = BD_INTERNAL_DOMAIN,
     .inputs = {1, 1},
     .attributes = "onesided:i",
     .device = BD_DEVICE_UNFUSED,
     TRANSFORM_FIELDS},
    {.name = "STFT",
     .since_opset = 17,
     .inputs = {2, 4},
     .attributes = "onesided:i",
     .shape_inputs = BD_INPUT(1) | BD_INPUT(3),
     .variant = true,
     TRANSFORM_FIELDS},
    {.name = "HannWindow", .since_opset = 17, WINDOW_FIELDS(HANN, "")},
    {.name = "HammingWindow", .since_opset = 17, WINDOW_FIELDS(HAMMING, "")},
    {.name = "HammingWindow", .since_opset = 29, WINDOW_FIELDS(ADJUSTABLE_HAMMING, " alpha:f beta:f")},
    {.name = "BlackmanWindow", .since_opset = 17, WINDOW_FIELDS(BLACKMAN, "")},
    {.name = "MelWeightMatrix",
     .since_opset = 17,
     .inputs = {5, 5},
     .dtypes = BD_INDEX_TYPES,
     .attributes = "output_datatype:i",
     .shape_inputs = BD_INPUT(0) | BD_INPUT(1),
     .prepare = mel_prepare,
     .infer = mel_infer,
     .flops = filter_flops,
     .scratch = doubles_scratch,
     .run = mel_run},
};

BD_OPERATOR_FAMILY(bd_signal_family, operators);
