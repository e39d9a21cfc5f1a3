/* RNN, GRU, LSTM and onnxruntime's LSTM with weights of bytes: their attributes, shapes and layouts.
 * core/nn/rnn has the arithmetic. */
#include <strings.h>

#include "core/memory/meter.h"
#include "core/nn/quantize/quantize.h"
#include "core/nn/rnn/rnn.h"
#include "core/threads/workers.h"
#include "model/graph/edit.h"
#include "model/graph/load_memory.h"
#include "model/ops/tensor/tensor.h"

enum {
    X,
    W,
    R,
    B,
    LENGTHS,
    INITIAL_H,
    INITIAL_C,
    P,
    W_SCALE, /* these four only with bytes */
    W_ZERO_POINT,
    R_SCALE,
    R_ZERO_POINT,
    INPUT_COUNT
};
enum {
    Y,
    FINAL_H,
    FINAL_C
};
enum {
    FORWARD,
    REVERSE,
    BIDIRECTIONAL
};
enum {
    MAX_SEQUENCES = 128, /* that run side by side */
    FLOPS_PER_CYCLE = 32,
};

static const size_t weight_inputs[] = {W, R, B, P, W_SCALE, W_ZERO_POINT, R_SCALE, R_ZERO_POINT};

typedef struct recurrent {
    int direction, direction_count;
    bool batch_leads; /* layout 1 */
    bool is_packed;
    nd_precision precision;
    nd_cell_options options[2];
    nd_cell_weights weights[2];
} recurrent;

/* The values of activation_alpha or activation_beta, which go in turn to the functions that take one. */
typedef struct parameter_list {
    const nd_array *values;
    int64_t used;
} parameter_list;

static float next_parameter(parameter_list *list, float fallback)
{
    bool has_more = list->values && list->used < nd_count(list->values);
    return has_more ? ((const float *)list->values->data)[list->used++] : fallback;
}

static bd_status find_activation(const char *name, parameter_list lists[2], nd_cell_activation *out,
                                 bd_error *err)
{
    static const struct {
        const char *name;
        int parameter_count;
        nd_cell_activation defaults;
    } known[] = {
        {"Relu", 0, {ND_RELU}},
        {"Tanh", 0, {ND_TANH}},
        {"Sigmoid", 0, {ND_SIGMOID}},
        {"Affine", 2, {ND_AFFINE, 1, 0}},
        {"LeakyRelu", 1, {ND_LEAKY_RELU, 0.01F}},
        {"ThresholdedRelu", 1, {ND_THRESHOLDED_RELU, 1}},
        {"ScaledTanh", 2, {ND_TANH, 1, 1, true}},
        {"HardSigmoid", 2, {ND_HARD_SIGMOID, 0.2F, 0.5F}},
        {"Elu", 1, {ND_ELU, 1}},
        {"Softsign", 0, {ND_SOFTSIGN}},
        {"Softplus", 0, {ND_SOFTPLUS}},
    };
    for (size_t i = 0; i < BD_COUNT(known); i++) {
        if (strcasecmp(name, known[i].name) != 0)
            continue;
        *out = known[i].defaults;
        if (known[i].parameter_count > 0)
            out->alpha = next_parameter(&lists[0], out->alpha);
        if (known[i].parameter_count > 1)
            out->beta = next_parameter(&lists[1], out->beta);
        return BD_OK;
    }
    return bd_fail(err, BD_UNSUPPORTED, "activation '%s' is not supported", name);
}

static bd_status read_activations(const bd_node *node, recurrent *state, bd_error *err)
{
    nd_cell_kind kind = node->op->variant;
    int each = kind == ND_CELL_RNN ? 1 : (int)kind - 1;
    int count = each * state->direction_count;
    const nd_array *names = bd_attr_array(node, "activations");
    /* RNN's default names two whatever the direction, and exporters write it out. */
    if (names && nd_count(names) != count && !(kind == ND_CELL_RNN && nd_count(names) == 2))
        return bd_fail(err, BD_INVALID, "activations has %" PRId64 " names; expected %d", nd_count(names),
                       count);
    parameter_list lists[2] = {{bd_attr_array(node, "activation_alpha")},
                               {bd_attr_array(node, "activation_beta")}};
    for (int i = 0; i < count; i++) {
        const char *fallback = kind != ND_CELL_RNN && i % each == 0 ? "Sigmoid" : "Tanh";
        BD_TRY(find_activation(names ? ((const nd_string *)names->data)[i].bytes : fallback, lists,
                               &state->options[i / each].activations[i % each], err));
    }
    return BD_OK;
}

static bool has_bytes(const bd_node *node)
{
    return node->op->domain;
}

static bd_status check_bytes(const bd_node *node, bd_error *err)
{
    for (size_t i = 0; i < BD_COUNT(weight_inputs); i++) {
        const bd_value *value = bd_node_input(node, weight_inputs[i]);
        if (value ? !value->is_constant : weight_inputs[i] >= W_SCALE)
            return bd_fail(err, BD_UNSUPPORTED,
                           "its weights, scales and zero points must be there, and constant");
    }
    uint32_t bytes = BD_INPUT(W) | BD_INPUT(R) | BD_INPUT(W_ZERO_POINT) | BD_INPUT(R_ZERO_POINT);
    BD_TRY(bd_expect_dtype(node, W, ND_TYPE(ND_U8) | ND_TYPE(ND_I8), err));
    BD_TRY(bd_expect_alike(node, bytes, err));
    return bd_expect_alike(node, ~(bytes | BD_INPUT(LENGTHS)), err);
}

static bd_status recurrent_prepare(bd_node *node, bd_error *err)
{
    static const char *const directions[] = {"forward", "reverse", "bidirectional", NULL};
    recurrent *state = node->state;
    BD_TRY(bd_attr_choice(node, "direction", directions, &state->direction, err));
    state->direction_count = state->direction == BIDIRECTIONAL ? 2 : 1;
    state->batch_leads = bd_attr_int(node, "layout", 0) != 0;
    state->options[0] = state->options[1] = (nd_cell_options){
        .kind = node->op->variant,
        .clip = bd_attr_float(node, "clip", 0),
        .couples_gates = bd_attr_int(node, "input_forget", 0) != 0,
        .resets_late = bd_attr_int(node, "linear_before_reset", 0) != 0,
    };
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i])
            node->outputs[i]->rank = i == Y ? 4 : 3;
    BD_TRY(read_activations(node, state, err));
    BD_TRY(bd_expect_dtype(node, LENGTHS, BD_INDEX_TYPES, err));
    return has_bytes(node) ? check_bytes(node, err) : bd_expect_alike(node, ~BD_INPUT(LENGTHS), err);
}

/* Checks the weights' shapes, and sets only the sizes in *out. */
static bd_status measure_weights(const bd_node *node, const nd_array *in, nd_cell_weights *out, bd_error *err)
{
    BD_TRY(bd_expect_rank(&in[W], "W", 3, 3, err));
    BD_TRY(bd_expect_rank(&in[R], "R", 3, 3, err));
    if (nd_count(&in[W]) == 0 || nd_count(&in[R]) == 0)
        return bd_fail(err, BD_INVALID, "W and R may not be empty");
    int64_t directions = ((const recurrent *)node->state)->direction_count;
    int64_t hidden = in[R].shape.dims[2];
    int64_t width = node->op->variant * hidden;
    *out = (nd_cell_weights){.input_size = in[W].shape.dims[2], .hidden_size = hidden};
    BD_TRY(bd_expect_shape(&in[R], "R", ND_SHAPE(directions, width, bd_attr_int(node, "hidden_size", hidden)),
                           err));
    BD_TRY(bd_expect_shape(&in[W], "W", ND_SHAPE(directions, width, out->input_size), err));
    BD_TRY(bd_expect_shape(bd_optional(node, in, B), "B", ND_SHAPE(directions, 2 * width), err));
    return bd_expect_shape(bd_optional(node, in, P), "P", ND_SHAPE(directions, 3 * hidden), err);
}

static bd_status pack_direction(const bd_node *node, const nd_array *in, int direction, nd_source_use use,
                                nd_cell_weights *out, bd_error *err)
{
    nd_array own[BD_COUNT(weight_inputs)] = {0};
    for (size_t i = 0; i < BD_COUNT(own); i++) {
        if (!bd_node_input(node, weight_inputs[i]))
            continue;
        nd_array borrowed = in[weight_inputs[i]];
        borrowed.buffer = NULL;
        BD_TRY(nd_slice(&borrowed, direction, &own[i], err));
    }
    nd_precision precision = ((const recurrent *)node->state)->precision;
    nd_pack_options options[2] = {{precision, use}, {precision, use, .is_hidden = true}};
    for (size_t i = 0; has_bytes(node) && i < 2; i++) {
        options[i].scales = &own[4 + 2 * i];
        options[i].zero_points = &own[5 + 2 * i];
    }
    return nd_cell_weights_pack(node->op->variant, &own[0], &own[1], &own[2], &own[3], options, out, err);
}

static bd_status recurrent_pack(bd_node *node, const bd_model_target *target, bd_error *err)
{
    recurrent *state = node->state;
    state->precision = target->precision;
    nd_array in[INPUT_COUNT] = {0};
    for (size_t i = 0; i < BD_COUNT(weight_inputs); i++) {
        const bd_value *value = bd_node_input(node, weight_inputs[i]);
        if (value && !value->is_constant)
            return BD_OK;
        if (value)
            in[weight_inputs[i]] = value->constant;
    }
    for (size_t i = W; has_bytes(node) && i <= R; i++) /* bytes are stored transposed */
        if (in[i].shape.rank == 3)
            in[i] = nd_borrow_swapped(&in[i], 1, 2);
    for (size_t i = W_SCALE; has_bytes(node) && i < INPUT_COUNT; i++)
        BD_TRY(bd_expect_rank(&in[i], node->inputs[i]->name, 1, 2, err));
    BD_TRY(measure_weights(node, in, &state->weights[0], err));
    bool is_own = bd_owns_constant(node->inputs[W], 1) && bd_owns_constant(node->inputs[R], 1);
    nd_source_use use = is_own ? ND_CONSUME : ND_PRESERVE;
    BD_TRY(bd_load_reserve_to_pack(nd_array_bytes(&in[W]) + nd_array_bytes(&in[R]), use, err));
    for (int direction = 0; direction < state->direction_count; direction++)
        BD_TRY(pack_direction(node, in, direction, use, &state->weights[direction], err));
    state->is_packed = true;
    for (size_t i = 0; i < BD_COUNT(weight_inputs); i++)
        if (bd_node_input(node, weight_inputs[i]))
            bd_node_set_input(node, weight_inputs[i], NULL);
    return BD_OK;
}

static void recurrent_release(bd_node *node)
{
    recurrent *state = node->state;
    nd_cell_weights_release(&state->weights[0]);
    nd_cell_weights_release(&state->weights[1]);
}

static bd_status recurrent_infer(const bd_node *node, const nd_array *in, nd_array *out, bd_error *err)
{
    const recurrent *state = node->state;
    nd_cell_weights sizes = state->weights[0];
    if (!state->is_packed)
        BD_TRY(measure_weights(node, in, &sizes, err));
    BD_TRY(bd_expect_rank(&in[X], "X", 3, 3, err));
    const int64_t *dims = in[X].shape.dims;
    BD_TRY(bd_expect_shape(&in[X], "X", ND_SHAPE(dims[0], dims[1], sizes.input_size), err));

    int64_t directions = state->direction_count;
    int64_t batch = dims[!state->batch_leads];
    int64_t hidden = sizes.hidden_size;
    nd_shape last =
        state->batch_leads ? *ND_SHAPE(batch, directions, hidden) : *ND_SHAPE(directions, batch, hidden);
    nd_shape all = state->batch_leads ? *ND_SHAPE(batch, dims[1], directions, hidden)
                                      : *ND_SHAPE(dims[0], directions, batch, hidden);
    BD_TRY(bd_expect_shape(bd_optional(node, in, LENGTHS), "sequence_lens", ND_SHAPE(batch), err));
    BD_TRY(bd_expect_shape(bd_optional(node, in, INITIAL_H), "initial_h", &last, err));
    BD_TRY(bd_expect_shape(bd_optional(node, in, INITIAL_C), "initial_c", &last, err));
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i])
            out[i].shape = i == Y ? all : last;
    return BD_OK;
}

static double recurrent_flops(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED)
{
    const recurrent *state = node->state;
    double hidden = (double)(state->is_packed ? state->weights[0].hidden_size : in[R].shape.dims[2]);
    double steps = (double)nd_shape_span(&in[X].shape, 0, 2) * state->direction_count;
    return 2 * steps * node->op->variant * hidden * (hidden + (double)in[X].shape.dims[2]);
}

/* Shapes do not tell how long sequences with lengths of their own are. */
static double recurrent_scratch(const bd_node *node, const nd_array *in, const nd_array *out BD_UNUSED)
{
    const recurrent *state = node->state;
    const int64_t *dims = in[X].shape.dims;
    double weights = state->is_packed ? 0 : (double)nd_cell_weights_bytes(&in[W], &in[R]);
    if (nd_count(&in[X]) == 0 || bd_node_input(node, LENGTHS))
        return weights;
    int64_t hidden = state->is_packed ? state->weights[0].hidden_size : in[R].shape.dims[2];
    return weights + nd_rnn_scratch(node->op->variant, dims[2], hidden,
                                    BD_MIN(dims[!state->batch_leads], MAX_SEQUENCES),
                                    dims[state->batch_leads]);
}

/* One sequence's part of an initial or final state, whose directions lie on `direction_axis`. */
static float *state_of(const nd_array *states, int direction_axis, int direction, int64_t row)
{
    return (float *)states->data + direction * states->strides[direction_axis] +
           row * states->strides[!direction_axis];
}

/* Finds one sequence of a member, and where its results go. */
static bd_status find_sequence(const bd_node *node, const bd_member_call *call, int direction, int64_t row,
                               nd_sequence *out, bd_error *err)
{
    const recurrent *state = node->state;
    int time_axis = state->batch_leads;
    const nd_array *x = &call->in[X];
    int64_t steps = x->shape.dims[time_axis];
    int64_t length = bd_node_input(node, LENGTHS) ? bd_int_at(&call->in[LENGTHS], row) : steps;
    if (length < 0 || length > steps)
        return bd_fail(err, BD_INVALID, "sequence_lens holds %" PRId64 "; expected 0 to %" PRId64, length,
                       steps);
    *out = (nd_sequence){.length = length};
    if (length == 0)
        return BD_OK;

    bool is_reversed = direction == 1 || state->direction == REVERSE;
    int64_t first = is_reversed ? length - 1 : 0;
    out->x = (const float *)x->data + row * x->strides[!time_axis] + first * x->strides[time_axis];
    out->x_step = is_reversed ? -x->strides[time_axis] : x->strides[time_axis];
    if (bd_node_output(node, Y)) {
        const int64_t *strides = call->out[Y].strides;
        out->y = (float *)call->out[Y].data + first * strides[time_axis] +
                 direction * strides[time_axis + 1] + row * strides[state->batch_leads ? 0 : 2];
        out->y_step = is_reversed ? -strides[time_axis] : strides[time_axis];
    }
    for (size_t which = 0; which < 2; which++) {
        if (bd_node_input(node, INITIAL_H + which))
            out->initial[which] = state_of(&call->in[INITIAL_H + which], time_axis, direction, row);
        if (bd_node_output(node, FINAL_H + which))
            out->final[which] = state_of(&call->out[FINAL_H + which], time_axis, direction, row);
    }
    return BD_OK;
}

static bd_status run_direction(const bd_node *node, const bd_member_call *calls, size_t count, int direction,
                               const nd_cell_weights *weights, nd_context *ctx)
{
    const recurrent *state = node->state;
    nd_sequence sequences[MAX_SEQUENCES];
    int64_t found = 0;
    for (size_t i = 0; i < count; i++) {
        int64_t rows = calls[i].in[X].shape.dims[!state->batch_leads];
        nd_quantization grid = {0};
        if (weights->is_quantized)
            BD_TRY(nd_quantization_choose(&calls[i].in[X], &grid, ctx->err));
        /* A member's rows share their scales, so where they are cut may not depend on the others. */
        if (weights->is_quantized && rows > MAX_SEQUENCES - found) {
            BD_TRY(nd_rnn(&state->options[direction], weights, sequences, found, ctx));
            found = 0;
        }
        for (int64_t row = 0, group = found; row < rows; row++) {
            BD_TRY(find_sequence(node, &calls[i], direction, row, &sequences[found], ctx->err));
            sequences[found].x_quantization = grid;
            sequences[found].group = group = BD_MIN(group, found);
            found += sequences[found].length > 0;
            if (found < MAX_SEQUENCES)
                continue;
            BD_TRY(nd_rnn(&state->options[direction], weights, sequences, found, ctx));
            found = 0;
        }
    }
    return nd_rnn(&state->options[direction], weights, sequences, found, ctx);
}

/* Packed weights are no buffers, so the meter has to be told of them. */
static bd_status run_with_own_weights(const bd_node *node, const bd_member_call *call, int direction,
                                      nd_context *ctx)
{
    nd_meter *meter = nd_meter_current();
    size_t bytes = nd_cell_weights_bytes(&call->in[W], &call->in[R]);
    if (meter && !nd_meter_add(meter, bytes))
        return bd_no_memory(ctx->err);
    nd_cell_weights weights = {0};
    bd_status status = pack_direction(node, call->in, direction, ND_PRESERVE, &weights, ctx->err);
    if (status == BD_OK)
        status = run_direction(node, call, 1, direction, &weights, ctx);
    nd_cell_weights_release(&weights);
    if (meter)
        nd_meter_subtract(meter, bytes);
    return status;
}

typedef struct both_directions {
    const bd_node *node;
    const bd_member_call *calls;
    size_t count;
    const atomic_bool *is_cancelled;
    atomic_bool has_failed;
} both_directions;

static void run_directions(void *context, int64_t begin, int64_t end)
{
    both_directions *job = context;
    const recurrent *state = job->node->state;
    bd_error ignored;
    for (int direction = (int)begin; direction < end; direction++)
        if (run_direction(job->node, job->calls, job->count, direction, &state->weights[direction],
                          &(nd_context){&ignored, .is_cancelled = job->is_cancelled}) != BD_OK)
            job->has_failed = true;
}

/* Where one time step is too short for more than two threads, each direction can still have its own, whose
 * cache then keeps its weights. False unless that was done, and went well. */
static bool run_side_by_side(const bd_node *node, const bd_member_call *calls, size_t count,
                             const nd_context *ctx)
{
    const recurrent *state = node->state;
    if (!state->is_packed || state->direction_count < 2)
        return false;
    double flops = 0, rows = 0, hidden = (double)state->weights[0].hidden_size;
    for (size_t i = 0; i < count; i++) {
        flops += recurrent_flops(node, calls[i].in, NULL);
        rows += (double)calls[i].in[X].shape.dims[!state->batch_leads];
    }
    /* Fetching the weights costs about as much as three more rows. */
    double step_cycles = (rows + 3) * 2 * node->op->variant * hidden * hidden / FLOPS_PER_CYCLE;
    int64_t cycles = (int64_t)BD_MIN(flops / FLOPS_PER_CYCLE, 0x1p60);
    if (nd_parallel_width(cycles) < 2 || nd_parallel_width((int64_t)BD_MIN(step_cycles, 0x1p60)) > 2)
        return false;
    both_directions job = {node, calls, count, ctx->is_cancelled};
    nd_parallel_for(2, cycles / 2, run_directions, &job);
    return !job.has_failed;
}

static bd_status recurrent_run_ragged(const bd_node *node, const bd_member_call *calls, size_t count,
                                      nd_context *ctx)
{
    const recurrent *state = node->state;
    /* What lies past a sequence's end is 0, and so is the final state of an empty one. */
    for (size_t i = 0; i < count; i++)
        for (size_t output = 0; output < node->output_count; output++)
            if (node->outputs[output] && (bd_node_input(node, LENGTHS) || nd_count(&calls[i].in[X]) == 0))
                BD_TRY(nd_fill(&calls[i].out[output], 0, ctx));
    if (run_side_by_side(node, calls, count, ctx))
        return BD_OK;
    for (int direction = 0; direction < state->direction_count; direction++) {
        if (state->is_packed)
            BD_TRY(run_direction(node, calls, count, direction, &state->weights[direction], ctx));
        for (size_t i = 0; i < count && !state->is_packed; i++)
            BD_TRY(run_with_own_weights(node, &calls[i], direction, ctx));
    }
    return BD_OK;
}

static bd_status recurrent_run(const bd_node *node, const nd_array *in, nd_array *out, nd_context *ctx)
{
    return recurrent_run_ragged(node, &(bd_member_call){in, out}, 1, ctx);
}

#define RECURRENT(onnx_name, kind, own_attributes)                                                           \
    .name = (onnx_name), .dtypes = ND_TYPE(ND_F32),                                                          \
    .attributes = "activation_alpha:F activation_beta:F activations:S clip:f direction:s hidden_size:i "     \
                  "layout:i" own_attributes,                                                                 \
    .variant = (kind), .state_size = sizeof(recurrent), .prepare = recurrent_prepare,                        \
    .pack = recurrent_pack, .release = recurrent_release, .infer = recurrent_infer,                          \
    .flops = recurrent_flops, .scratch = recurrent_scratch, .run = recurrent_run,                            \
    .run_ragged = recurrent_run_ragged

static const bd_operator operators[] = {
    {RECURRENT("RNN", ND_CELL_RNN, ""), .since_opset = 7, .inputs = {3, 6}, .outputs = {0, 2}},
    {RECURRENT("GRU", ND_CELL_GRU, " linear_before_reset:i"), .since_opset = 7, .inputs = {3, 6},
     .outputs = {0, 2}},
    {RECURRENT("LSTM", ND_CELL_LSTM, " input_forget:i"), .since_opset = 7, .inputs = {3, 8},
     .outputs = {0, 3}},
    {RECURRENT("DynamicQuantizeLSTM", ND_CELL_LSTM, " input_forget:i"), .domain = BD_MICROSOFT_DOMAIN,
     .inputs = {3, INPUT_COUNT}, .outputs = {0, 3}},
};

BD_OPERATOR_FAMILY(bd_recurrent_family, operators);
