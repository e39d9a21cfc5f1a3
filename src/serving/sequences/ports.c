#include "serving/sequences/ports.h"

#include <inttypes.h>
#include <stdio.h>

#include "core/ops/create.h"
#include "serving/infer/tensor_binary.h"

typedef struct builder {
    bd_sequence_ports *ports;
    bd_contract *contract;
    const char *folder;
    size_t most_bytes;
    bool *hides_input, *hides_output;
} builder;

/* *port is the model's own: the server gives these inputs in the model's shapes. */
static bd_status take_input(const builder *b, const char *name, size_t *index, bd_port *port, bd_error *err)
{
    const bd_signature *model = b->contract->model;
    BD_TRY(bd_port_find(model->inputs, model->input_count, bd_string(name), "input", index, err));
    if (b->hides_input[*index])
        return bd_fail(err, BD_INVALID, "it is listed twice");
    b->hides_input[*index] = true;
    b->contract->inputs[*index].is_reshaped = false;
    *port = model->inputs[*index];
    return BD_OK;
}

static bd_status check_type(nd_dtype own, nd_dtype given, bd_error *err)
{
    if (given == ND_DTYPE_COUNT || given == own)
        return BD_OK;
    return bd_fail(err, BD_INVALID, "the model has %s, but the config gives %s", nd_dtype_name(own),
                   nd_dtype_name(given));
}

static bd_status make_flags(const Inference__SequenceControl *given, nd_dtype dtype, const nd_shape *shape,
                            nd_array *values, bd_error *err)
{
    size_t ints = given->n_int32_false_true, floats = given->n_fp32_false_true;
    if (ints + floats + given->n_bool_false_true != 2 || ints == 1 || floats == 1)
        return bd_fail(err, BD_INVALID,
                       "expected two values in one of int32_false_true, fp32_false_true and bool_false_true");
    BD_TRY(check_type(dtype, ints ? ND_I32 : floats ? ND_F32 : ND_BOOL, err));
    for (int i = 0; i < 2; i++) {
        BD_TRY(nd_empty(dtype, shape, ND_C, &values[i], ND_HOST(err)));
        if (floats)
            *(float *)values[i].data = given->fp32_false_true[i];
        else if (!ints)
            *(bool *)values[i].data = given->bool_false_true[i];
        else if ((*(int32_t *)values[i].data = (int32_t)given->int32_false_true[i]) !=
                 given->int32_false_true[i])
            return bd_fail(err, BD_INVALID, "%" PRId64 " does not fit INT32", given->int32_false_true[i]);
    }
    return BD_OK;
}

static bd_status bind_control(const builder *b, const Inference__SequenceControlInput *given, bd_error *err)
{
    bd_control_port *control = &b->ports->controls[b->ports->control_count++];
    bd_port port;
    BD_TRY(take_input(b, given->name, &control->input, &port, err));
    if (given->n_control != 1)
        return bd_fail(err, BD_INVALID, "expected one control, but got %zu", given->n_control);
    nd_shape shape = port.shape.rank < 0 ? (nd_shape){1 + b->contract->has_batch_axis} : port.shape;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] > 1)
            return bd_fail(err, BD_INVALID, "a control is one value, but the model has the shape %s",
                           nd_shape_text(&port.shape).text);
        shape.dims[axis] = 1;
    }
    control->kind = given->control[0]->kind;
    if (control->kind != INFERENCE__SEQUENCE_CONTROL__KIND__CONTROL_SEQUENCE_CORRID)
        return make_flags(given->control[0], port.dtype, &shape, control->values, err);

    BD_TRY(check_type(port.dtype, bd_config_dtypes[given->control[0]->data_type], err));
    if (!(ND_TYPE(port.dtype) &
          (ND_TYPE(ND_U64) | ND_TYPE(ND_I64) | ND_TYPE(ND_U32) | ND_TYPE(ND_I32) | ND_TYPE(ND_STRING))))
        return bd_fail(err, BD_INVALID,
                       "an id is a string or an integer of 32 or 64 bits, but the model has %s",
                       nd_dtype_name(port.dtype));
    control->values[0] = nd_borrow(NULL, port.dtype, &shape);
    return BD_OK;
}

/* Narrows *shape to `dims`, which may leave out a batch axis. */
static bd_status narrow(nd_shape *shape, bool has_batch_axis, const int64_t *dims, size_t count,
                        bd_error *err)
{
    nd_shape given;
    bool adds_row = has_batch_axis && (shape->rank < 0 || (size_t)shape->rank == count + 1);
    BD_TRY(bd_config_shape(adds_row, dims, count, &given, err));
    nd_shape both = given;
    bool fits = shape->rank < 0 || shape->rank == given.rank;
    for (int axis = 0; fits && axis < shape->rank; axis++) {
        fits = given.dims[axis] < 0 || shape->dims[axis] < 0 || given.dims[axis] == shape->dims[axis];
        both.dims[axis] = BD_MAX(given.dims[axis], shape->dims[axis]);
    }
    if (!fits)
        return bd_fail(err, BD_INVALID, "expected the shape %s, but dims gives %s", nd_shape_text(shape).text,
                       nd_shape_text(&given).text);
    *shape = both;
    return BD_OK;
}

/* As in Triton, numbers may be followed by anything. */
static bd_status read_initial(const builder *b, const char *filename, nd_array *slot, bd_error *err)
{
    char name[PATH_MAX];
    snprintf(name, sizeof name, "initial_state/%s", filename);
    BD_AUTO_BYTES file = {0};
    BD_TRY(bd_files_read(b->folder, name, b->most_bytes, &file, err));
    size_t size = slot->dtype == ND_STRING ? file.size : BD_MIN(file.size, bd_binary_size(slot));
    if (bd_binary_read(&(bd_infer){0}, slot, (nd_string){size ? file.data : "", size}, NULL, err) != BD_OK)
        return bd_error_prefix(err, "%s", name);
    return BD_OK;
}

/* Without an initial_state Triton gives free axes an extent of 1, and leaves the elements to chance. */
static bd_status make_initial(const builder *b, const Inference__SequenceState *given, bd_state_port *state,
                              bd_error *err)
{
    if (given->n_initial_state > 1)
        return bd_fail(err, BD_INVALID, "expected at most one initial_state");
    const Inference__InitialState *initial = given->n_initial_state ? given->initial_state[0] : NULL;
    nd_dtype dtype = state->form.dtype;
    nd_shape shape = state->form.shape;
    if (initial && initial->source_case == INFERENCE__INITIAL_STATE__SOURCE__NOT_SET)
        return bd_fail(err, BD_INVALID, "initial_state: expected zero_data or data_file");
    if (initial &&
        (check_type(dtype, bd_config_dtypes[initial->data_type], err) != BD_OK ||
         narrow(&shape, b->contract->has_batch_axis, initial->dims, initial->n_dims, err) != BD_OK))
        return bd_error_prefix(err, "initial_state");
    for (size_t i = 0; initial && i < initial->n_dims; i++)
        if (initial->dims[i] < 0)
            return bd_fail(err, BD_INVALID, "initial_state: expected no -1 in dims; 0 is an empty axis");
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = shape.dims[axis] < 0 ? 1 : shape.dims[axis];

    size_t bytes;
    BD_TRY(nd_shape_bytes(&shape, dtype, &bytes, err));
    if (bytes > b->most_bytes - b->ports->initial_bytes)
        return bd_fail(err, BD_TOO_LARGE,
                       "the initial states take more than the %zu bytes that a request may hold",
                       b->most_bytes);
    b->ports->initial_bytes += bytes;
    if (!initial || initial->source_case == INFERENCE__INITIAL_STATE__SOURCE_ZERO_DATA)
        return nd_zeros(dtype, &shape, ND_C, &state->initial, ND_HOST(err));
    state->initial = nd_borrow(NULL, dtype, &shape);
    return read_initial(b, initial->data_file, &state->initial, err);
}

static bd_status bind_state(const builder *b, const Inference__SequenceState *given, bd_error *err)
{
    const bd_signature *full = &b->contract->signature;
    bd_state_port *state = &b->ports->states[b->ports->state_count++];
    bd_port port;
    BD_TRY(take_input(b, given->input_name, &state->input, &port, err));
    state->form = (bd_port){port.name, port.dtype, port.shape};
    if (bd_port_find(full->outputs, full->output_count, bd_string(given->output_name), "output",
                     &state->output, err) != BD_OK)
        return bd_error_prefix(err, "output_name \"%s\"", given->output_name);
    b->hides_output[state->output] = true;
    BD_TRY(check_type(port.dtype, bd_config_dtypes[given->data_type], err));
    if (full->outputs[state->output].dtype != port.dtype)
        return bd_fail(err, BD_INVALID, "it is %s, but the output \"%s\" is %s", nd_dtype_name(port.dtype),
                       given->output_name, nd_dtype_name(full->outputs[state->output].dtype));
    if (given->n_dims || port.shape.rank < 0)
        BD_TRY(narrow(&state->form.shape, b->contract->has_batch_axis, given->dims, given->n_dims, err));
    return make_initial(b, given, state, err);
}

static bd_status bind_all(const builder *b, const Inference__SequenceBatching *batching, bd_error *err)
{
    for (size_t i = 0; i < batching->n_control_input; i++) {
        if (bind_control(b, batching->control_input[i], err) == BD_OK)
            continue;
        bd_error_prefix(err, "control_input \"%s\"", batching->control_input[i]->name);
        return bd_tree_locate(&b->contract->tree, batching->control_input[i], err);
    }
    for (size_t i = 0; i < batching->n_state; i++) {
        if (bind_state(b, batching->state[i], err) == BD_OK)
            continue;
        bd_error_prefix(err, "state \"%s\"", batching->state[i]->input_name);
        return bd_tree_locate(&b->contract->tree, batching->state[i], err);
    }
    return BD_OK;
}

/* The first `listed_outputs` are shown even if they are states. */
static void show_the_rest(const builder *b, size_t listed_outputs)
{
    bd_sequence_ports *ports = b->ports;
    bd_signature *shown = &ports->signature;
    const bd_signature *full = &b->contract->signature;
    const bd_model_config *config = b->contract->config;
    for (size_t i = 0; i < full->input_count; i++) {
        if (b->hides_input[i])
            continue;
        shown->unlisted_count += i >= bd_listed_inputs(full);
        ports->inputs[shown->input_count] = i;
        shown->inputs[shown->input_count++] = full->inputs[i];
    }
    for (size_t i = 0; i < config->n_input; i++)
        for (size_t j = 0; j < shown->input_count; j++)
            if (strcmp(config->input[i]->name, shown->inputs[j].name) == 0)
                ports->config->input[ports->config->n_input++] = config->input[i];
    for (size_t i = 0; i < full->output_count; i++) {
        if (b->hides_output[i] && i >= listed_outputs)
            continue;
        ports->outputs[shown->output_count] = i;
        shown->outputs[shown->output_count++] = full->outputs[i];
        ports->config->output[ports->config->n_output++] = config->output[i];
    }
}

bd_status bd_sequence_ports_make(bd_sequence_ports *ports, bd_contract *contract, const bd_manifest *manifest,
                                 size_t most_bytes, bd_error *err)
{
    bd_tree *tree = &contract->tree;
    const Inference__SequenceBatching *batching = contract->config->sequence_batching;
    size_t inputs = contract->signature.input_count, outputs = contract->signature.output_count;
    *ports = (bd_sequence_ports){
        .controls = bd_tree_allocate(tree, batching->n_control_input * sizeof(bd_control_port)),
        .states = bd_tree_allocate(tree, batching->n_state * sizeof(bd_state_port)),
        .config = bd_tree_copy_message(tree, &contract->config->base),
        .signature = {.inputs = bd_tree_allocate(tree, (inputs + outputs) * sizeof(bd_port)),
                      .has_fixed_inputs = contract->signature.has_fixed_inputs,
                      .is_random = contract->signature.is_random},
        .inputs = bd_tree_allocate(tree, (inputs + outputs) * sizeof(size_t)),
    };
    void **lists = (void **)bd_tree_allocate(tree, (inputs + outputs) * sizeof(void *));
    bool *hides = bd_tree_allocate(tree, inputs + outputs);
    if (!ports->controls || !ports->states || !ports->config || !ports->signature.inputs || !ports->inputs ||
        !lists || !hides)
        return bd_no_memory(err);
    ports->signature.outputs = ports->signature.inputs + inputs;
    ports->outputs = ports->inputs + inputs;
    ports->config->dynamic_batching = NULL;
    ports->config->input = (Inference__ConfigInput **)lists;
    ports->config->output = (Inference__ConfigOutput **)(lists + inputs);
    ports->config->n_input = ports->config->n_output = 0;

    builder b = {ports, contract, manifest->folder, most_bytes, hides, hides + inputs};
    BD_TRY(bind_all(&b, batching, err));
    show_the_rest(&b, ((const bd_model_config *)manifest->config.root)->n_output);
    return BD_OK;
}

void bd_sequence_ports_release(bd_sequence_ports *ports)
{
    for (size_t i = 0; i < ports->control_count; i++)
        for (int value = 0; value < 2; value++)
            nd_release(&ports->controls[i].values[value]);
    for (size_t i = 0; i < ports->state_count; i++)
        nd_release(&ports->states[i].initial);
}

bd_status bd_sequence_ports_widen(const bd_sequence_ports *ports, const bd_signature *full, bd_infer *infer,
                                  bd_error *err)
{
    bd_infer wide;
    BD_TRY(bd_infer_init(&wide, full, NULL, err));
    for (size_t i = 0; i < ports->signature.input_count; i++)
        wide.inputs[ports->inputs[i]] = infer->inputs[i];
    for (size_t i = 0; i < infer->wanted_count; i++) {
        wide.wanted[i] = infer->wanted[i];
        wide.wanted[i].index = ports->outputs[infer->wanted[i].index];
    }
    nd_buffer_release(infer->table);
    infer->signature = full;
    infer->table = wide.table;
    infer->inputs = wide.inputs;
    infer->outputs = wide.outputs;
    infer->wanted = wide.wanted;
    return BD_OK;
}

/* A type of 32 bits takes the low ones. */
static bd_status make_id(const bd_sequence_tag *tag, const nd_array *form, nd_array *out, bd_error *err)
{
    if (form->dtype != ND_STRING && tag->text_size)
        return bd_fail(err, BD_INVALID,
                       "the model takes its sequence's id as %s, so \"sequence_id\" must be a number",
                       nd_dtype_name(form->dtype));
    char digits[24];
    nd_string text = {tag->text, tag->text_size};
    if (form->dtype == ND_STRING && !tag->text_size)
        text = (nd_string){digits, (size_t)snprintf(digits, sizeof digits, "%" PRIu64, tag->number)};
    uint64_t number = tag->number;
    nd_array id = *form;
    id.data = form->dtype == ND_STRING ? (void *)&text : &number;
    return nd_dup(&id, ND_C, out, ND_HOST(err));
}

bd_status bd_sequence_ports_fill(const bd_sequence_ports *ports, const nd_array *states, bd_infer *infer,
                                 bd_error *err)
{
    const bd_sequence_tag *tag = &infer->sequence;
    const bool flags[] = {
        [INFERENCE__SEQUENCE_CONTROL__KIND__CONTROL_SEQUENCE_START] = tag->is_start,
        [INFERENCE__SEQUENCE_CONTROL__KIND__CONTROL_SEQUENCE_READY] = true,
        [INFERENCE__SEQUENCE_CONTROL__KIND__CONTROL_SEQUENCE_END] = tag->is_end,
    };
    for (size_t i = 0; i < ports->state_count; i++)
        infer->inputs[ports->states[i].input] = nd_retain(states ? &states[i] : &ports->states[i].initial);
    for (size_t i = 0; i < ports->control_count; i++) {
        const bd_control_port *control = &ports->controls[i];
        if (control->kind == INFERENCE__SEQUENCE_CONTROL__KIND__CONTROL_SEQUENCE_CORRID)
            BD_TRY(make_id(tag, control->values, &infer->inputs[control->input], err));
        else
            infer->inputs[control->input] = nd_retain(&control->values[flags[control->kind]]);
    }
    return BD_OK;
}
