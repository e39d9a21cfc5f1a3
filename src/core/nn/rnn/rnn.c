/* Sequences are sorted longest first, so those still running at any step are the first rows of each matrix.
 */
#include "core/nn/rnn/rnn.h"

#include <string.h>

#include "core/array/view.h"
#include "core/nn/matmul/matmul.h"
#include "core/nn/quantize/quantize.h"
#include "core/nn/rnn/kernels.h"
#include "core/ops/copy.h"

enum {
    STATE_ROWS = 5, /* for each sequence: its two states, and spare room */
    WINDOW_ROWS =
        512 /* inputs projected in one call: enough to amortise the weights, few enough to bound memory */
};

/* Packs `count` of the rows of ONNX's [outputs, inputs] matrix. */
static bd_status pack_rows(const nd_array *matrix, int64_t first, int64_t count,
                           const nd_pack_options *packing, nd_packed **out, bd_error *err)
{
    nd_array rows = nd_borrow_range(matrix, 0, first, count, 1);
    ND_AUTO columns = nd_transpose(&rows);
    return nd_packed_new(&columns, packing, out, err);
}

bd_status nd_cell_weights_pack(nd_cell_kind kind, const nd_array *w, const nd_array *r, const nd_array *b,
                               const nd_array *p, const nd_pack_options packing[2], nd_cell_weights *out,
                               bd_error *err)
{
    int64_t hidden = r->shape.dims[1];
    int64_t width = kind * hidden;
    int64_t plain = kind == ND_CELL_GRU ? 2 * hidden : width;
    *out = (nd_cell_weights){
        .input_size = w->shape.dims[1], .hidden_size = hidden, .is_quantized = w->dtype != ND_F32};
    BD_TRY(pack_rows(w, 0, width, &packing[0], &out->input, err));
    BD_TRY(pack_rows(r, 0, plain, &packing[1], &out->hidden, err));
    if (kind == ND_CELL_GRU)
        BD_TRY(pack_rows(r, plain, hidden, &packing[1], &out->candidate, err));
    if (p->data)
        BD_TRY(nd_dup(p, ND_C, &out->peepholes, ND_HOST(err)));

    BD_TRY(nd_zeros(ND_F32, ND_SHAPE(width), ND_C, &out->bias, ND_HOST(err)));
    BD_TRY(nd_zeros(ND_F32, ND_SHAPE(width - plain), ND_C, &out->candidate_bias, ND_HOST(err)));
    const float *biases = b->data;
    for (int64_t i = 0; biases && i < width; i++) {
        ((float *)out->bias.data)[i] = biases[i] + (i < plain ? biases[width + i] : 0);
        if (i >= plain)
            ((float *)out->candidate_bias.data)[i - plain] = biases[width + i];
    }
    return BD_OK;
}

size_t nd_cell_weights_bytes(const nd_array *w, const nd_array *r)
{
    /* A GRU's are two matrices, which takes up to one more panel. */
    int64_t width = nd_packed_columns(r->shape.dims[r->shape.rank - 2]) + nd_packed_columns(1);
    int64_t depth = w->shape.dims[w->shape.rank - 1] + r->shape.dims[r->shape.rank - 1];
    return (size_t)(depth * width) * sizeof(float);
}

void nd_cell_weights_release(nd_cell_weights *weights)
{
    nd_packed_free(weights->input);
    nd_packed_free(weights->hidden);
    nd_packed_free(weights->candidate);
    nd_release(&weights->bias);
    nd_release(&weights->candidate_bias);
    nd_release(&weights->peepholes);
    *weights = (nd_cell_weights){0};
}

/* One time step of the sequences that are still running. */
typedef struct cell_step {
    const nd_cell_options *options;
    const nd_cell_weights *weights;
    nd_array gates;               /* [sequences, gates * hidden], holding the projected input */
    nd_array hidden, memory;      /* [sequences, hidden] */
    float *spare;                 /* room for three times that */
    const nd_quantization *grids; /* of each hidden state, if the weights are bytes */
    bool is_usual;                /* its functions are ONNX's defaults, which have kernels of their own */
    /* Made once for many steps, since a small cell takes less time than making them would. */
    nd_epilogue adds_gates, adds_bias, adds_nothing;
    nd_array sums, candidate, reset; /* of a GRU, in the spare room. The first two begin at one place */
} cell_step;

/* `count` gates' worth of the last axis. */
static nd_array gates_of(const cell_step *s, const nd_array *a, int first, int count)
{
    int64_t size = s->weights->hidden_size;
    return nd_borrow_range(a, a->shape.rank - 1, first * size, count * size, 1);
}

static nd_array spare(const cell_step *s, int first, int count)
{
    const int64_t *dims = s->hidden.shape.dims;
    return nd_borrow(s->spare + first * dims[0] * dims[1], ND_F32, ND_SHAPE(dims[0], count * dims[1]));
}

static bd_status activate(const nd_cell_activation *f, const nd_array *x, const nd_array *out,
                          nd_context *ctx)
{
    if (!f->is_scaled)
        return nd_unary_with(f->op, f->alpha, f->beta, x, out, ctx);
    BD_TRY(nd_scalar(ND_MUL, x, f->beta, out, ctx));
    BD_TRY(nd_unary(f->op, out, out, ctx));
    return nd_scalar(ND_MUL, out, f->alpha, out, ctx);
}

/* Clips a gate and applies activation `which` to it, in place. */
static bd_status activate_gate(const cell_step *s, int which, const nd_array *gate, nd_context *ctx)
{
    if (s->options->clip > 0) {
        BD_TRY(nd_scalar(ND_MAX, gate, -s->options->clip, gate, ctx));
        BD_TRY(nd_scalar(ND_MIN, gate, s->options->clip, gate, ctx));
    }
    return activate(&s->options->activations[which], gate, gate, ctx);
}

/* `grids` has an entry for each row if the weights are bytes, and is NULL if not. */
static bd_status multiply(const nd_packed *weights, const nd_array *x, const nd_quantization *grids,
                          const nd_epilogue *epilogue, const nd_array *out, nd_context *ctx)
{
    return grids ? nd_matmul_int8(weights, x, grids, (size_t)x->shape.dims[0], epilogue, out, ctx)
                 : nd_matmul_packed(weights, x, epilogue, out, ctx);
}

static bd_status add_hidden_product(const cell_step *s, nd_context *ctx)
{
    return multiply(s->weights->hidden, &s->hidden, s->grids, &s->adds_gates, &s->gates, ctx);
}

static bd_status step_rnn(const cell_step *s, nd_context *ctx)
{
    if (s->is_usual) {
        nd_array before = s->hidden;
        before.data = memcpy(s->spare, s->hidden.data, nd_array_bytes(&s->hidden));
        return nd_matmul_packed(s->weights->hidden, &before, &s->adds_gates, &s->hidden, ctx);
    }
    BD_TRY(add_hidden_product(s, ctx));
    BD_TRY(activate_gate(s, 0, &s->gates, ctx));
    return nd_copy(&s->gates, &s->hidden, ctx);
}

static bd_status multiply_candidate(const cell_step *s, nd_context *ctx)
{
    return nd_matmul_packed(s->weights->candidate, s->options->resets_late ? &s->hidden : &s->reset,
                            &s->adds_bias, &s->candidate, ctx);
}

static bd_status finish_usual_gru(const cell_step *s, nd_context *ctx)
{
    const nd_cell_kernels *kernels = nd_cell_current();
    const int64_t *dims = s->hidden.shape.dims;
    bool resets_late = s->options->resets_late;
    kernels->open_gru_gates(s->gates.data, s->sums.data, dims[0], dims[1], s->hidden.data,
                            resets_late ? NULL : s->reset.data);
    BD_TRY(multiply_candidate(s, ctx));
    kernels->update_gru(s->gates.data, s->candidate.data, dims[0], dims[1], resets_late, s->hidden.data);
    return BD_OK;
}

static bd_status step_gru(const cell_step *s, nd_context *ctx)
{
    BD_TRY(nd_matmul_packed(s->weights->hidden, &s->hidden, &s->adds_nothing, &s->sums, ctx));
    if (s->is_usual)
        return finish_usual_gru(s, ctx);
    nd_array both = gates_of(s, &s->gates, ND_UPDATE_GATE, 2);
    BD_TRY(nd_binary(ND_ADD, &both, &s->sums, &both, ctx));
    BD_TRY(activate_gate(s, 0, &both, ctx));

    nd_array update = gates_of(s, &s->gates, ND_UPDATE_GATE, 1);
    nd_array reset = gates_of(s, &s->gates, ND_RESET_GATE, 1);
    nd_array projected = gates_of(s, &s->gates, ND_CANDIDATE_GATE, 1);
    nd_array candidate = s->candidate;
    if (!s->options->resets_late)
        BD_TRY(nd_binary(ND_MUL, &s->hidden, &reset, &s->reset, ctx));
    BD_TRY(multiply_candidate(s, ctx));
    if (s->options->resets_late)
        BD_TRY(nd_binary(ND_MUL, &candidate, &reset, &candidate, ctx));
    BD_TRY(nd_binary(ND_ADD, &candidate, &projected, &candidate, ctx));
    BD_TRY(activate_gate(s, 1, &candidate, ctx));

    BD_TRY(nd_binary(ND_SUB, &s->hidden, &candidate, &s->hidden, ctx));
    BD_TRY(nd_binary(ND_MUL, &s->hidden, &update, &s->hidden, ctx));
    return nd_binary(ND_ADD, &s->hidden, &candidate, &s->hidden, ctx);
}

/* Activates a gate whose input includes the cell's memory. */
static bd_status activate_with_peephole(const cell_step *s, int index, nd_context *ctx)
{
    nd_array gate = gates_of(s, &s->gates, index, 1);
    nd_array peephole = gates_of(s, &s->weights->peepholes, index, 1);
    nd_array seen = spare(s, 0, 1);
    BD_TRY(nd_binary(ND_MUL, &s->memory, &peephole, &seen, ctx));
    BD_TRY(nd_binary(ND_ADD, &gate, &seen, &gate, ctx));
    return activate_gate(s, 0, &gate, ctx);
}

static bd_status step_lstm(const cell_step *s, nd_context *ctx)
{
    BD_TRY(add_hidden_product(s, ctx));
    if (s->is_usual) {
        const int64_t *dims = s->hidden.shape.dims;
        nd_cell_current()->update_lstm(s->gates.data, dims[0], dims[1], s->memory.data, s->hidden.data);
        return BD_OK;
    }
    bool has_peepholes = s->weights->peepholes.data;
    nd_array first_three = gates_of(s, &s->gates, ND_INPUT_GATE, 3);
    nd_array input = gates_of(s, &s->gates, ND_INPUT_GATE, 1);
    nd_array output = gates_of(s, &s->gates, ND_OUTPUT_GATE, 1);
    nd_array forget = gates_of(s, &s->gates, ND_FORGET_GATE, 1);
    nd_array candidate = gates_of(s, &s->gates, ND_CELL_GATE, 1);
    BD_TRY(has_peepholes ? activate_with_peephole(s, ND_INPUT_GATE, ctx)
                         : activate_gate(s, 0, &first_three, ctx));
    if (s->options->couples_gates)
        BD_TRY(nd_unary_with(ND_AFFINE, -1, 1, &input, &forget, ctx));
    else if (has_peepholes)
        BD_TRY(activate_with_peephole(s, ND_FORGET_GATE, ctx));
    BD_TRY(activate_gate(s, 1, &candidate, ctx));

    BD_TRY(nd_binary(ND_MUL, &candidate, &input, &candidate, ctx));
    BD_TRY(nd_binary(ND_MUL, &s->memory, &forget, &s->memory, ctx));
    BD_TRY(nd_binary(ND_ADD, &s->memory, &candidate, &s->memory, ctx));
    if (has_peepholes)
        BD_TRY(activate_with_peephole(s, ND_OUTPUT_GATE, ctx));
    BD_TRY(activate(&s->options->activations[2], &s->memory, &s->hidden, ctx));
    return nd_binary(ND_MUL, &s->hidden, &output, &s->hidden, ctx);
}

typedef struct recurrence {
    const nd_cell_options *options;
    const nd_cell_weights *weights;
    const nd_sequence *sequences;
    int64_t count;
    float *inputs, *gates; /* a window of rows, step after step */
    float *states[2], *spare;
    nd_quantization *grids; /* for a window's rows; NULL if the weights are floats */
} recurrence;

static int64_t running_at(const recurrence *r, int64_t time)
{
    int64_t count = r->count;
    while (count > 0 && r->sequences[count - 1].length <= time)
        count--;
    return count;
}

static bd_status project_inputs(const recurrence *r, int64_t first, int64_t end, nd_context *ctx)
{
    int64_t size = r->weights->input_size;
    int64_t rows = 0;
    for (int64_t time = first; time < end; time++) {
        for (int64_t i = 0, count = running_at(r, time); i < count; i++, rows++) {
            memcpy(r->inputs + size * rows, r->sequences[i].x + time * r->sequences[i].x_step,
                   size * sizeof(float));
            if (r->grids)
                r->grids[rows] = r->sequences[i].x_quantization;
        }
    }
    nd_array inputs = nd_borrow(r->inputs, ND_F32, ND_SHAPE(rows, size));
    nd_array gates = nd_borrow(r->gates, ND_F32, ND_SHAPE(rows, r->options->kind * r->weights->hidden_size));
    return multiply(r->weights->input, &inputs, r->grids, &(nd_epilogue){.bias = &r->weights->bias}, &gates,
                    ctx);
}

/* For the first `count` hidden states. The groups' ranges lie in the spare room. As in onnxruntime, a
 * sequence that has ended counts for one more step, or for all if it has no `y`. */
static void choose_grids(const recurrence *r, int64_t time, int64_t count)
{
    int64_t size = r->weights->hidden_size;
    memset(r->spare, 0, 2 * r->count * sizeof(float));
    for (int64_t i = 0; i < r->count; i++)
        if (r->sequences[i].length >= time || !r->sequences[i].y)
            nd_widen_range(r->states[0] + i * size, size, r->spare + 2 * r->sequences[i].group);
    for (int64_t i = 0; i < count; i++)
        r->grids[i] = nd_quantization_of_range(r->spare + 2 * r->sequences[i].group);
}

static bool is_usual(const nd_cell_options *options, const nd_cell_weights *weights)
{
    nd_cell_kind kind = options->kind;
    bool is_usual = !weights->peepholes.data && !options->couples_gates && !(options->clip > 0);
    for (int i = 0; i < BD_MAX((int)kind - 1, 1); i++)
        is_usual &= options->activations[i].op == (i || kind == ND_CELL_RNN ? ND_TANH : ND_SIGMOID) &&
                    !options->activations[i].is_scaled;
    return is_usual;
}

/* All but where its gates lie. */
static void set_up_step(const recurrence *r, int64_t count, cell_step *s)
{
    int64_t size = r->weights->hidden_size;
    *s = (cell_step){r->options,
                     r->weights,
                     nd_borrow(NULL, ND_F32, ND_SHAPE(count, r->options->kind * size)),
                     nd_borrow(r->states[0], ND_F32, ND_SHAPE(count, size)),
                     nd_borrow(r->states[1], ND_F32, ND_SHAPE(count, size)),
                     r->spare,
                     r->grids,
                     is_usual(r->options, r->weights),
                     {.residual = &s->gates},
                     {.bias = &r->weights->candidate_bias}};
    if (s->is_usual && r->options->kind == ND_CELL_RNN)
        s->adds_gates.activation.kind = ND_ACT_TANH;
    s->sums = spare(s, 0, 2);
    s->candidate = spare(s, 0, 1);
    s->reset = spare(s, 2, 1);
}

static bd_status run_window(const recurrence *r, int64_t first, int64_t end, nd_context *ctx)
{
    BD_TRY(nd_check_cancelled(ctx));
    BD_TRY(project_inputs(r, first, end, ctx));
    nd_cell_kind kind = r->options->kind;
    int64_t size = r->weights->hidden_size;
    float *gates = r->gates;
    cell_step step;
    for (int64_t time = first; time < end; time++) {
        int64_t count = running_at(r, time);
        if (time == first || count != step.hidden.shape.dims[0])
            set_up_step(r, count, &step);
        step.gates.data = gates;
        if (r->grids)
            choose_grids(r, time, count);
        BD_TRY((kind == ND_CELL_LSTM ? step_lstm : kind == ND_CELL_GRU ? step_gru : step_rnn)(&step, ctx));
        for (int64_t i = 0; i < count; i++)
            if (r->sequences[i].y)
                memcpy(r->sequences[i].y + time * r->sequences[i].y_step, r->states[0] + i * size,
                       size * sizeof(float));
        gates += count * kind * size;
    }
    return BD_OK;
}

static int longest_first(const void *a, const void *b)
{
    int64_t left = ((const nd_sequence *)a)->length;
    int64_t right = ((const nd_sequence *)b)->length;
    return (left < right) - (left > right);
}

double nd_rnn_scratch(nd_cell_kind kind, int64_t input_size, int64_t hidden_size, int64_t count,
                      int64_t length)
{
    double window = (double)BD_MIN(bd_ceil_div(WINDOW_ROWS, count), length), hidden = (double)hidden_size;
    return (window * ((double)input_size + kind * hidden) + STATE_ROWS * hidden) * (double)count *
           sizeof(float);
}

bd_status nd_rnn(const nd_cell_options *options, const nd_cell_weights *weights, nd_sequence *sequences,
                 int64_t count, nd_context *ctx)
{
    if (count == 0)
        return BD_OK;
    qsort(sequences, count, sizeof *sequences, longest_first);
    int64_t size = weights->hidden_size;
    int64_t window = BD_MIN(bd_ceil_div(WINDOW_ROWS, count), sequences[0].length);
    ND_AUTO inputs = {0};
    ND_AUTO gates = {0};
    ND_AUTO states = {0};
    BD_TRY(nd_empty(ND_F32, ND_SHAPE(window, count, weights->input_size), ND_C, &inputs, ctx));
    BD_TRY(nd_empty(ND_F32, ND_SHAPE(window, count, options->kind, size), ND_C, &gates, ctx));
    BD_TRY(nd_zeros(ND_F32, ND_SHAPE(STATE_ROWS, count, size), ND_C, &states, ctx));
    ND_AUTO grids = {0};
    if (weights->is_quantized)
        BD_TRY(nd_empty(ND_U8, ND_SHAPE(window, count, sizeof(nd_quantization)), ND_C, &grids, ctx));
    float *state = states.data;
    recurrence r = {options,
                    weights,
                    sequences,
                    count,
                    inputs.data,
                    gates.data,
                    {state, state + count * size},
                    state + 2 * count * size,
                    grids.data};

    for (int64_t i = 0; i < count; i++)
        for (int which = 0; which < 2; which++)
            if (sequences[i].initial[which])
                memcpy(r.states[which] + i * size, sequences[i].initial[which], size * sizeof(float));
    for (int64_t first = 0; first < sequences[0].length; first += window)
        BD_TRY(run_window(&r, first, BD_MIN(first + window, sequences[0].length), ctx));
    for (int64_t i = 0; i < count; i++)
        for (int which = 0; which < 2; which++)
            if (sequences[i].final[which])
                memcpy(sequences[i].final[which], r.states[which] + i * size, size * sizeof(float));
    return BD_OK;
}
