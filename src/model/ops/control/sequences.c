/* Sequences of tensors. A sequence never changes, and belongs to one request. It is the first so many
 * items of a list that it shares with the sequence it grew from, so that appending copies nothing. */
#include "model/graph/types.h"
#include "model/ops/common.h"
#include "model/ops/control/list.h"

typedef struct shared_list {
    bd_list list;
    size_t references;
} shared_list;

typedef struct sequence {
    shared_list *shared;
    size_t count, bytes;
} sequence;

static void sequence_free(void *data)
{
    sequence *self = data;
    if (self->shared && --self->shared->references == 0) {
        bd_list_release(&self->shared->list);
        free(self->shared);
    }
    free(self);
}

static sequence *sequence_of(const nd_array *value)
{
    return nd_buffer_data(value->buffer);
}

static const nd_array *items_of(const nd_array *value)
{
    return sequence_of(value)->shared->list.items;
}

/* Makes *out a sequence with the items of `prefix`, or an empty one if that is NULL. */
static bd_status start_sequence(const sequence *prefix, nd_array *out, bd_error *err)
{
    sequence *self = calloc(1, sizeof *self);
    if (!self)
        return bd_no_memory(err);
    if (nd_buffer_adopt(self, sequence_free, &out->buffer, err) != BD_OK) {
        free(self);
        return err->status;
    }
    out->data = self;
    out->shape.rank = 0;
    *self = prefix ? *prefix : (sequence){.shared = calloc(1, sizeof(shared_list))};
    if (!self->shared)
        return bd_no_memory(err);
    self->shared->references++;
    return BD_OK;
}

bd_status bd_sequence_new(nd_array *out, bd_error *err)
{
    return start_sequence(NULL, out, err);
}

/* Each item counts as a step, or a loop could copy long sequences for next to nothing. */
static bd_status spend_steps(size_t count, nd_context *ctx)
{
    nd_allowance *allowance = ctx->allowance;
    if (count > allowance->steps)
        return bd_fail(ctx->err, BD_TOO_LARGE,
                       "the request's sequences took more than the %" PRIu64 " steps that one request may",
                       allowance->step_limit);
    allowance->steps -= count;
    return BD_OK;
}

/* For a sequence that is being made, and ends where its list does. */
static bd_status extend(const nd_array *out, const nd_array *items, size_t count, nd_context *ctx)
{
    sequence *self = sequence_of(out);
    BD_TRY(spend_steps(count, ctx));
    for (size_t i = 0; i < count; i++, self->count++) {
        BD_TRY(bd_allowance_hold(ctx->allowance, &self->bytes, bd_list_item_bytes(&items[i]), ctx->err));
        BD_TRY(bd_list_append(&self->shared->list, &items[i], ctx->err));
    }
    return BD_OK;
}

/* Reads input `index`, which counts from the end if negative; without one, takes the last of `places`. */
static bd_status read_position(const bd_node *node, const nd_array *in, size_t index, size_t places,
                               size_t *out, bd_error *err)
{
    int64_t count = (int64_t)sequence_of(in)->count;
    int64_t position = (int64_t)places - 1;
    if (bd_node_input(node, index))
        BD_TRY(bd_read_int(&in[index], "the position", &position, err));
    if (position < -count || position >= (int64_t)places)
        return bd_fail(err, BD_INVALID, "position %" PRId64 " is out of range for a sequence of %" PRId64,
                       position, count);
    *out = (size_t)(position < 0 ? position + count : position);
    return BD_OK;
}

/* An entry's variant says which of its first input and its output are sequences. */
enum {
    TAKES_SEQUENCE = 1,
    GIVES_SEQUENCE = 2,
};

static bd_status sequence_prepare(bd_node *node, bd_error *err)
{
    for (size_t i = 0; i < node->input_count; i++) {
        bool wants_sequence = i == 0 && (node->op->variant & TAKES_SEQUENCE);
        if (node->inputs[i] && node->inputs[i]->is_sequence != wants_sequence)
            return bd_fail(err, BD_INVALID, "input '%s' must be a %s", node->inputs[i]->name,
                           wants_sequence ? "sequence" : "tensor");
    }
    node->outputs[0]->is_sequence = node->op->variant & GIVES_SEQUENCE;
    return BD_OK;
}

static bd_status empty_prepare(bd_node *node, bd_error *err)
{
    nd_dtype dtype;
    BD_TRY(bd_onnx_dtype(bd_attr_int(node, "dtype", bd_onnx_type(ND_F32)), &dtype, err));
    node->outputs[0]->dtype = bd_computed_dtype(dtype);
    return sequence_prepare(node, err);
}

static bd_status construct_prepare(bd_node *node, bd_error *err)
{
    BD_TRY(bd_prepare_alike(node, err));
    return sequence_prepare(node, err);
}

static bd_status construct_compute(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    BD_TRY(bd_sequence_new(out, ctx->err));
    return extend(out, in, node->input_count, ctx);
}

static bd_status insert_prepare(bd_node *node, bd_error *err)
{
    BD_TRY(bd_expect_alike(node, BD_INPUT(0) | BD_INPUT(1), err));
    BD_TRY(bd_expect_dtype(node, 2, BD_INDEX_TYPES, err));
    return sequence_prepare(node, err);
}

static bd_status insert_compute(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const sequence *source = sequence_of(in);
    size_t position;
    BD_TRY(read_position(node, in, 2, source->count + 1, &position, ctx->err));
    bool appends = position == source->shared->list.count;
    BD_TRY(start_sequence(appends ? source : NULL, out, ctx->err));
    if (appends)
        return extend(out, &in[1], 1, ctx);
    BD_TRY(extend(out, items_of(in), position, ctx));
    BD_TRY(extend(out, &in[1], 1, ctx));
    return extend(out, items_of(in) + position, source->count - position, ctx);
}

/* For the operators whose second input is a position or a size. */
static bd_status indexed_prepare(bd_node *node, bd_error *err)
{
    BD_TRY(bd_expect_dtype(node, 1, BD_INDEX_TYPES, err));
    return sequence_prepare(node, err);
}

static bd_status erase_compute(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    size_t count = sequence_of(in)->count;
    size_t position;
    BD_TRY(read_position(node, in, 1, count, &position, ctx->err));
    BD_TRY(bd_sequence_new(out, ctx->err));
    BD_TRY(extend(out, items_of(in), position, ctx));
    return extend(out, items_of(in) + position + 1, count - position - 1, ctx);
}

static bd_status at_compute(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    size_t position;
    BD_TRY(read_position(node, in, 1, sequence_of(in)->count, &position, ctx->err));
    *out = nd_retain(items_of(in) + position);
    return BD_OK;
}

static bd_status length_prepare(bd_node *node, bd_error *err)
{
    node->outputs[0]->dtype = ND_I64;
    node->outputs[0]->rank = 0;
    return sequence_prepare(node, err);
}

static bd_status length_compute(const bd_node *node BD_UNUSED, const nd_array *in, nd_array *out,
                                nd_context *ctx)
{
    BD_TRY(nd_empty(ND_I64, ND_SCALAR, ND_C, out, ctx));
    *(int64_t *)out->data = (int64_t)sequence_of(in)->count;
    return BD_OK;
}

static bd_status concat_compute(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    const sequence *source = sequence_of(in);
    if (source->count == 0)
        return bd_fail(ctx->err, BD_INVALID, "cannot join an empty sequence");
    BD_TRY(spend_steps(source->count, ctx));
    BD_TRY(bd_allowance_hold(ctx->allowance, &(size_t){source->bytes}, source->bytes, ctx->err));
    return bd_join_items(items_of(in), source->count, bd_attr_int(node, "axis", 0),
                         bd_attr_int(node, "new_axis", 0), out, ctx->err);
}

/* `split` is a list of sizes, or one size for all parts but the last. */
static bd_status count_parts(const nd_array *split, int64_t extent, int64_t *parts, bd_error *err)
{
    if (split->shape.rank == 0) {
        int64_t size = bd_int_at(split, 0);
        if (size < 1)
            return bd_fail(err, BD_INVALID, "cannot split into parts of size %" PRId64, size);
        *parts = bd_ceil_div(extent, size);
        return BD_OK;
    }
    *parts = nd_count(split);
    int64_t left = extent;
    for (int64_t i = 0; i < *parts && left >= 0; i++)
        left = bd_int_at(split, i) < 0 ? -1 : left - bd_int_at(split, i);
    return left == 0 ? BD_OK
                     : bd_fail(err, BD_INVALID, "the sizes in 'split' do not add up to %" PRId64, extent);
}

static bd_status split_compute(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    nd_array one = nd_borrow(&(int64_t){1}, ND_I64, ND_SCALAR);
    const nd_array *split = bd_node_input(node, 1) ? &in[1] : &one;
    bool keeps_axis = bd_node_input(node, 1) || bd_attr_int(node, "keepdims", 1);
    int axis;
    int64_t parts;
    BD_TRY(bd_axis(bd_attr_int(node, "axis", 0), in->shape.rank, &axis, ctx->err));
    BD_TRY(count_parts(split, in->shape.dims[axis], &parts, ctx->err));
    BD_TRY(bd_sequence_new(out, ctx->err));
    for (int64_t i = 0, start = 0; i < parts; i++) {
        int64_t size = bd_int_at(split, split->shape.rank ? i : 0);
        size = BD_MIN(size, in->shape.dims[axis] - start);
        ND_AUTO part = {0};
        BD_TRY(bd_cut_item(in, axis, start, size, keeps_axis, &part, ctx->err));
        BD_TRY(extend(out, &part, 1, ctx));
        start += size;
    }
    return BD_OK;
}

static bd_status map_prepare(bd_node *node, bd_error *err)
{
    const bd_graph *body = bd_attr(node, "body")->graph;
    if (body->input_count != node->input_count || body->output_count != node->output_count)
        return bd_fail(err, BD_INVALID, "its body must have as many inputs and outputs as it has");
    if (!node->inputs[0]->is_sequence)
        return bd_fail(err, BD_INVALID, "input '%s' must be a sequence", node->inputs[0]->name);
    for (size_t i = 0; i < node->output_count; i++) {
        if (body->outputs[i]->is_sequence)
            return bd_fail(err, BD_INVALID, "output '%s' of its body must be a tensor",
                           body->outputs[i]->name);
        node->outputs[i]->dtype = body->outputs[i]->dtype;
        node->outputs[i]->is_sequence = true;
    }
    return BD_OK;
}

/* `operands` has room for the body's. */
static bd_status map_item(const bd_node *node, const nd_array *in, size_t index, nd_array *operands,
                          nd_array *out, nd_context *ctx)
{
    for (size_t i = 0; i < node->input_count; i++) {
        bool is_mapped = i < node->input_count - node->capture_count && node->inputs[i]->is_sequence;
        if (is_mapped && sequence_of(&in[i])->count != sequence_of(in)->count)
            return bd_fail(ctx->err, BD_INVALID, "its sequences have lengths %zu and %zu",
                           sequence_of(in)->count, sequence_of(&in[i])->count);
        operands[i] = is_mapped ? items_of(&in[i])[index] : in[i];
    }
    nd_array *results = operands + node->input_count;
    BD_TRY(bd_subgraph_call(bd_attr(node, "body"), operands, results, ctx));
    bd_status status = BD_OK;
    for (size_t i = 0; i < node->output_count; i++) {
        status = status == BD_OK ? extend(&out[i], &results[i], 1, ctx) : status;
        nd_release(&results[i]);
    }
    return status;
}

static bd_status map_compute(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    BD_AUTO_FREE nd_array *operands = calloc(node->input_count + node->output_count, sizeof *operands);
    if (!operands)
        return bd_no_memory(ctx->err);
    for (size_t i = 0; i < node->output_count; i++)
        BD_TRY(bd_sequence_new(&out[i], ctx->err));
    for (size_t index = 0; index < sequence_of(in)->count; index++) {
        BD_TRY(map_item(node, in, index, operands, out, ctx));
        for (size_t i = 0, held = 0; i < node->output_count; i++)
            BD_TRY(bd_allowance_hold(ctx->allowance, &held, sequence_of(&out[i])->bytes, ctx->err));
    }
    return BD_OK;
}

#define SEQUENCE_OPERATOR(op_name, min_inputs, max_inputs, kinds)                                            \
    .name = (op_name), .since_opset = 11, .inputs = {min_inputs, max_inputs}, .dtypes = ND_ANY_TYPE,         \
    .variant = (kinds), .flags = (kinds)&TAKES_SEQUENCE ? BD_OP_SEQUENCES : 0

static const bd_operator operators[] = {
    {SEQUENCE_OPERATOR("SequenceEmpty", 0, 0, GIVES_SEQUENCE), .attributes = "dtype:i",
     .prepare = empty_prepare, .compute = construct_compute},
    {SEQUENCE_OPERATOR("SequenceConstruct", 1, BD_VARIADIC, GIVES_SEQUENCE), .prepare = construct_prepare,
     .compute = construct_compute},
    {SEQUENCE_OPERATOR("SplitToSequence", 1, 2, GIVES_SEQUENCE), .attributes = "axis:i keepdims:i",
     .prepare = indexed_prepare, .compute = split_compute},
    {SEQUENCE_OPERATOR("SequenceInsert", 2, 3, TAKES_SEQUENCE | GIVES_SEQUENCE), .prepare = insert_prepare,
     .compute = insert_compute},
    {SEQUENCE_OPERATOR("SequenceErase", 1, 2, TAKES_SEQUENCE | GIVES_SEQUENCE), .prepare = indexed_prepare,
     .compute = erase_compute},
    {SEQUENCE_OPERATOR("SequenceAt", 2, 2, TAKES_SEQUENCE), .prepare = indexed_prepare,
     .compute = at_compute},
    {SEQUENCE_OPERATOR("SequenceLength", 1, 1, TAKES_SEQUENCE), .prepare = length_prepare,
     .compute = length_compute},
    {SEQUENCE_OPERATOR("ConcatFromSequence", 1, 1, TAKES_SEQUENCE), .attributes = "axis:i! new_axis:i",
     .prepare = sequence_prepare, .compute = concat_compute},
    {.name = "SequenceMap",
     .since_opset = 17,
     .inputs = {1, BD_VARIADIC},
     .outputs = {1, BD_VARIADIC},
     .dtypes = ND_ANY_TYPE,
     .attributes = "body:g!",
     .flags = BD_OP_SEQUENCES,
     .prepare = map_prepare,
     .compute = map_compute},
};
BD_OPERATOR_FAMILY(bd_sequence_family, operators);
