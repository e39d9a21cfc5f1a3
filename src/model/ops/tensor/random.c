/* Operators that draw random numbers, and Dropout, which does so only in training mode. None that draws is
 * stacked, so `run` always has its member's allowance, and with it the member's source of numbers. */
#include "core/ops/random.h"

#include <math.h>
#include <string.h>

#include "core/ops/elementwise.h"
#include "model/graph/types.h"
#include "model/ops/tensor/tensor.h"

enum {
    FLOPS_PER_DRAW = 500, /* what a core computes in the same time */
};

/* Each of the two seeds that is given has its say. */
static bd_status find_key(const bd_node *node, uint64_t *key, const nd_context *ctx)
{
    const nd_random_source *source = &ctx->allowance->random;
    const nd_array *own = bd_attr_array(node, "seed");
    if (!own && !source->has_seed)
        return nd_random_fresh_key(key, ctx->err);
    uint64_t bits = 0;
    if (own)
        memcpy(&bits, own->data, nd_array_bytes(own));
    *key = nd_random_fork(source->place, bits);
    if (source->has_seed)
        *key = nd_random_fork(*key, source->seed);
    return BD_OK;
}

static double draw_flops(const bd_node *node BD_UNUSED, const nd_array *in BD_UNUSED, const nd_array *out)
{
    return FLOPS_PER_DRAW * (double)nd_count(out);
}

/* Gives the output the type in the attribute `dtype`. */
static bd_status choose_dtype(bd_node *node, nd_dtype fallback, uint32_t allowed, bd_error *err)
{
    nd_dtype dtype;
    BD_TRY(bd_onnx_dtype(bd_attr_int(node, "dtype", bd_onnx_type(fallback)), &dtype, err));
    node->outputs[0]->dtype = bd_computed_dtype(dtype);
    if (!(ND_TYPE(node->outputs[0]->dtype) & allowed))
        return bd_fail(err, BD_UNSUPPORTED, "a dtype of %s is not supported", nd_dtype_name(dtype));
    return BD_OK;
}

static bd_status shaped_prepare(bd_node *node, bd_error *err)
{
    BD_TRY(read_shape(bd_attr_array(node, "shape"), node->state, err));
    set_known_rank(node, ((const nd_shape *)node->state)->rank);
    return choose_dtype(node, ND_F32, ND_FLOATS, err);
}

static bd_status shaped_infer(const bd_node *node, const nd_array *in BD_UNUSED, nd_array *out,
                              bd_error *err BD_UNUSED)
{
    out[0].shape = *(const nd_shape *)node->state;
    return BD_OK;
}

static bd_status like_prepare(bd_node *node, bd_error *err)
{
    return choose_dtype(node, node->inputs[0]->dtype, ND_FLOATS, err);
}

static bd_status uniform_run(const bd_node *node, const nd_array *in BD_UNUSED, nd_array *out,
                             nd_context *ctx)
{
    uint64_t key;
    BD_TRY(find_key(node, &key, ctx));
    return nd_random_uniform(key, bd_attr_float(node, "low", 0), bd_attr_float(node, "high", 1), out, ctx);
}

static bd_status normal_run(const bd_node *node, const nd_array *in BD_UNUSED, nd_array *out, nd_context *ctx)
{
    uint64_t key;
    BD_TRY(find_key(node, &key, ctx));
    return nd_random_normal(key, bd_attr_float(node, "mean", 0), bd_attr_float(node, "scale", 1), out, ctx);
}

/* A new array of bools of x's shape, which compares a uniform draw in [0, 1) for each with `bound`. */
static bd_status toss(const bd_node *node, const nd_array *x, nd_binary_op comparison, const nd_array *bound,
                      nd_array *out, nd_context *ctx)
{
    uint64_t key;
    ND_AUTO draws = {0};
    BD_TRY(find_key(node, &key, ctx));
    BD_TRY(nd_empty(x->dtype, &x->shape, ND_C, &draws, ctx));
    BD_TRY(nd_empty(ND_BOOL, &x->shape, ND_C, out, ctx));
    BD_TRY(nd_random_uniform(key, 0, 1, &draws, ctx));
    return nd_binary(comparison, &draws, bound, out, ctx);
}

static double toss_scratch(const bd_node *node BD_UNUSED, const nd_array *in, const nd_array *out BD_UNUSED)
{
    return (double)nd_array_bytes(in) + (double)nd_count(in);
}

static bd_status bernoulli_prepare(bd_node *node, bd_error *err)
{
    return choose_dtype(node, node->inputs[0]->dtype, ND_NUMBERS | ND_TYPE(ND_BOOL), err);
}

static bd_status bernoulli_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    ND_AUTO hits = {0};
    BD_TRY(toss(node, in, ND_LESS, in, &hits, ctx));
    return nd_cast(&hits, out, ctx);
}

static bd_status multinomial_prepare(bd_node *node, bd_error *err)
{
    int64_t samples = bd_attr_int(node, "sample_size", 1);
    if (samples < 1)
        return bd_fail(err, BD_INVALID, "sample_size is %" PRId64 "; expected 1 or more", samples);
    return choose_dtype(node, ND_I32, BD_INDEX_TYPES, err);
}

static bd_status multinomial_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(bd_expect_rank(in, "the input", 2, 2, err));
    if (in->shape.dims[1] < 1 || in->shape.dims[1] > INT32_MAX)
        return bd_fail(err, BD_INVALID, "the input has %" PRId64 " classes; expected 1 to %d",
                       in->shape.dims[1], INT32_MAX);
    out[0].shape = *ND_SHAPE(in->shape.dims[0], bd_attr_int(node, "sample_size", 1));
    return BD_OK;
}

static double multinomial_flops(const bd_node *node, const nd_array *in, const nd_array *out)
{
    return draw_flops(node, in, out) + FLOPS_PER_DRAW * (double)nd_count(in);
}

static double multinomial_scratch(const bd_node *node BD_UNUSED, const nd_array *in,
                                  const nd_array *out BD_UNUSED)
{
    return (double)in->shape.dims[1] * sizeof(double);
}

static bd_status multinomial_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    uint64_t key;
    BD_TRY(find_key(node, &key, ctx));
    return nd_random_classes(key, in, out, ctx);
}

/* The share of the elements that is dropped. */
static bd_status read_ratio(const bd_node *node, const nd_array *in, double *out, bd_error *err)
{
    double ratio = 0.5;
    bool is_training = false;
    if (bd_node_input(node, 1))
        BD_TRY(read_number(&in[1], "ratio", ND_F64, &ratio, err));
    if (bd_node_input(node, 2))
        BD_TRY(read_number(&in[2], "training_mode", ND_BOOL, &is_training, err));
    if (is_training && !(ratio >= 0 && ratio < 1))
        return bd_fail(err, BD_INVALID, "ratio is %g; expected at least 0 and less than 1", ratio);
    *out = is_training ? ratio : 0;
    return BD_OK;
}

static bd_status dropout_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    BD_TRY(read_ratio(node, in, &(double){0}, err));
    return bd_infer_same(node, in, out, err);
}

static bd_status keep_all(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    BD_TRY(nd_copy(&in[0], &out[0], ctx));
    return bd_node_output(node, 1) ? nd_fill(&out[1], 1, ctx) : BD_OK;
}

static bool drops_some(const bd_node *node, const nd_array *in)
{
    double ratio;
    bd_error ignored;
    return read_ratio(node, in, &ratio, &ignored) == BD_OK && ratio > 0;
}

static double training_flops(const bd_node *node, const nd_array *in, const nd_array *out)
{
    return drops_some(node, in) ? draw_flops(node, in, out) : 0;
}

static double training_scratch(const bd_node *node, const nd_array *in, const nd_array *out)
{
    return drops_some(node, in) ? toss_scratch(node, in, out) : 0;
}

static bd_status training_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    double ratio;
    BD_TRY(read_ratio(node, in, &ratio, ctx->err));
    if (ratio == 0)
        return keep_all(node, in, out, ctx);
    nd_array bound =
        nd_borrow(in->dtype == ND_F32 ? (void *)&(float){(float)ratio} : &ratio, in->dtype, ND_SCALAR);
    ND_AUTO kept = {0};
    BD_TRY(toss(node, in, ND_GREATER_EQUAL, &bound, &kept, ctx));
    BD_TRY(nd_cast(&kept, &out[0], ctx));
    BD_TRY(nd_binary(ND_MUL, &out[0], in, &out[0], ctx));
    BD_TRY(nd_scalar(ND_MUL, &out[0], 1 / (1 - ratio), &out[0], ctx));
    return bd_node_output(node, 1) ? nd_copy(&kept, &out[1], ctx) : BD_OK;
}

static bd_status dropout_prepare(bd_node *node, bd_error *err);

#define DROPOUT_FIELDS                                                                                       \
    .name = "Dropout", .since_opset = 7, .inputs = {1, 3}, .outputs = {1, 2}, .dtypes = ND_FLOATS,           \
    .attributes = "ratio:f seed:i", .shape_inputs = BD_INPUT(1) | BD_INPUT(2), .prepare = dropout_prepare,   \
    .infer = dropout_infer

/* What a Dropout becomes if it may be in training mode, so that the others can still be folded and stacked.
 */
static const bd_operator training_dropout = {DROPOUT_FIELDS, .flags = BD_OP_KEEPS_RANK | BD_OP_RANDOM,
                                             .flops = training_flops, .scratch = training_scratch,
                                             .run = training_run};

static bd_status dropout_prepare(bd_node *node, bd_error *err)
{
    if (bd_node_output(node, 1) && node->opset >= 10)
        node->outputs[1]->dtype = ND_BOOL;
    BD_TRY(bd_expect_dtype(node, 1, ND_FLOATS, err));
    BD_TRY(bd_expect_dtype(node, 2, ND_TYPE(ND_BOOL), err));
    bool may_train = bd_node_input(node, 2) != NULL;
    if (bd_node_constant(node, 2))
        BD_TRY(read_number(bd_node_constant(node, 2), "training_mode", ND_BOOL, &may_train, err));
    if (may_train)
        node->op = &training_dropout;
    return BD_OK;
}

#define SHAPED_FIELDS(more)                                                                                  \
    .attributes = "dtype:i seed:f shape:I! " more, .flags = BD_OP_RANDOM, .state_size = sizeof(nd_shape),    \
    .prepare = shaped_prepare, .infer = shaped_infer, .flops = draw_flops
#define LIKE_FIELDS(more)                                                                                    \
    .inputs = {1, 1}, .dtypes = ND_ANY_TYPE, .attributes = "dtype:i seed:f " more,                           \
    .flags = BD_OP_RANDOM | BD_OP_READS_SHAPE | BD_OP_KEEPS_RANK, .prepare = like_prepare,                   \
    .infer = bd_infer_same, .flops = draw_flops

static const bd_operator operators[] = {
    {.name = "RandomUniform", SHAPED_FIELDS("high:f low:f"), .run = uniform_run},
    {.name = "RandomUniformLike", LIKE_FIELDS("high:f low:f"), .run = uniform_run},
    {.name = "RandomNormal", SHAPED_FIELDS("mean:f scale:f"), .run = normal_run},
    {.name = "RandomNormalLike", LIKE_FIELDS("mean:f scale:f"), .run = normal_run},
    {.name = "Bernoulli",
     .since_opset = 15,
     .inputs = {1, 1},
     .dtypes = ND_FLOATS,
     .attributes = "dtype:i seed:f",
     .flags = BD_OP_RANDOM | BD_OP_KEEPS_RANK,
     .prepare = bernoulli_prepare,
     .infer = bd_infer_same,
     .flops = draw_flops,
     .scratch = toss_scratch,
     .run = bernoulli_run},
    {.name = "Multinomial",
     .since_opset = 7,
     .inputs = {1, 1},
     .dtypes = ND_FLOATS,
     .attributes = "dtype:i sample_size:i seed:f",
     .flags = BD_OP_RANDOM | BD_OP_KEEPS_RANK,
     .prepare = multinomial_prepare,
     .infer = multinomial_infer,
     .flops = multinomial_flops,
     .scratch = multinomial_scratch,
     .run = multinomial_run},
    {DROPOUT_FIELDS, .flags = BD_OP_KEEPS_RANK, .in_place = BD_INPUT(0), BD_MAPPING_FIELDS,
     .device = BD_DEVICE_LANES, .run = keep_all},
};

BD_OPERATOR_FAMILY(bd_random_family, operators);
