#include "serving/served_model/contract.h"

#include <inttypes.h>

#include "base/log.h"

enum {
    LARGEST_LABELS = 64 << 20,
    TRITONS_BATCH_SIZE = 4, /* for a model that it gives a batch axis unasked */
};

const nd_dtype bd_config_dtypes[] = {ND_DTYPE_COUNT, ND_BOOL, ND_U8,  ND_U16,    ND_U32,
                                     ND_U64,         ND_I8,   ND_I16, ND_I32,    ND_I64,
                                     ND_F16,         ND_F32,  ND_F64, ND_STRING, ND_BF16};

/* The fields that an input and an output of the config have in common. */
typedef struct tensor {
    char **name;
    Inference__DataType *type;
    size_t *rank;
    int64_t **dims;
    Inference__Reshape **reshape;
} tensor;
#define TENSOR(m) ((tensor){&(m)->name, &(m)->data_type, &(m)->n_dims, &(m)->dims, &(m)->reshape})

bd_status bd_config_shape(int64_t rows, const int64_t *dims, size_t count, nd_shape *out, bd_error *err)
{
    *out = (nd_shape){rows != 0, {rows}};
    for (size_t i = 0; i < count; i++) {
        if (out->rank == ND_MAX_RANK)
            return bd_fail(err, BD_INVALID, "expected at most %d axes", ND_MAX_RANK);
        if (dims[i] < -1)
            return bd_fail(err, BD_INVALID, "expected extents of -1 or more, but got %" PRId64, dims[i]);
        out->dims[out->rank++] = dims[i];
    }
    return BD_OK;
}

/* Fills in dims that the config leaves out. Under a batch axis they may not be empty, so [N] is [N,1]. */
static bd_status complete_dims(bd_contract *contract, tensor given, const bd_port *port, bd_error *err)
{
    int skipped = contract->config->max_batch_size > 0;
    if (skipped && port->shape.rank == 0)
        return bd_fail(err, BD_INVALID, "it is a scalar, so max_batch_size must be 0");
    nd_shape *shape = bd_tree_allocate(&contract->tree, sizeof *shape);
    if (!shape)
        return bd_no_memory(err);
    *shape = port->shape.rank < 0 ? (nd_shape){1 + skipped, {-1, -1}} : port->shape;
    if (skipped && shape->rank == 1)
        shape->dims[shape->rank++] = 1;
    *given.dims = shape->dims + skipped;
    *given.rank = (size_t)(shape->rank - skipped);
    return BD_OK;
}

static bool can_be_same(const nd_shape *a, const nd_shape *b)
{
    bool agrees = a->rank == b->rank;
    for (int axis = 0; agrees && axis < a->rank; axis++)
        agrees = a->dims[axis] < 0 || b->dims[axis] < 0 || a->dims[axis] == b->dims[axis];
    return agrees;
}

/* The free axes of one are those of the other, in order, so the fixed ones must hold as much. */
static bool can_reshape(const nd_shape *a, const nd_shape *b)
{
    int64_t sizes[] = {1, 1}, free_counts[] = {0, 0};
    for (int side = 0; side < 2; side++) {
        const nd_shape *shape = side ? b : a;
        for (int axis = 0; axis < shape->rank; axis++) {
            free_counts[side] += shape->dims[axis] < 0;
            if (!bd_checked_mul(sizes[side], llabs(shape->dims[axis]), &sizes[side]))
                return false;
        }
    }
    return sizes[0] == sizes[1] && free_counts[0] == free_counts[1];
}

static bd_status bind_shape(bd_contract *contract, tensor given, bd_port *port, bd_binding *binding,
                            bd_error *err)
{
    nd_shape own = port->shape;
    bool is_batched = contract->config->max_batch_size > 0, is_given = *given.rank > 0;
    if (!is_given)
        BD_TRY(complete_dims(contract, given, port, err));
    if (!is_given && own.rank < 0)
        return BD_OK;
    if (!*given.reshape && own.rank == is_batched && *given.rank == 1 && **given.dims == 1 &&
        !(*given.reshape = bd_tree_new_message(&contract->tree, &inference__reshape__descriptor)))
        return bd_no_memory(err);

    const Inference__Reshape *reshape = *given.reshape;
    BD_TRY(bd_config_shape(-is_batched, *given.dims, *given.rank, &port->shape, err));
    binding->inner = port->shape;
    binding->is_reshaped = reshape;
    if (reshape)
        BD_TRY(bd_config_shape(-is_batched, reshape->shape, reshape->n_shape, &binding->inner, err));
    if (reshape && !can_reshape(&port->shape, &binding->inner))
        return bd_fail(err, BD_INVALID, "%s cannot be reshaped to %s", nd_shape_text(&port->shape).text,
                       nd_shape_text(&binding->inner).text);
    if (own.rank >= 0 && !can_be_same(&own, &binding->inner))
        return bd_fail(
            err, BD_INVALID, "the model has the shape %s, but with max_batch_size %d this gives %s",
            nd_shape_text(&own).text, contract->config->max_batch_size, nd_shape_text(&binding->inner).text);
    return BD_OK;
}

static bd_status bind(bd_contract *contract, tensor given, bd_port *port, bd_binding *binding, bd_error *err)
{
    if (*given.type == INFERENCE__DATA_TYPE__TYPE_INVALID)
        while (bd_config_dtypes[*given.type] != port->dtype)
            ++*given.type;
    if (bd_config_dtypes[*given.type] != port->dtype)
        return bd_fail(err, BD_INVALID, "the model has %s, but data_type gives %s",
                       nd_dtype_name(port->dtype), nd_dtype_name(bd_config_dtypes[*given.type]));
    return bind_shape(contract, given, port, binding, err);
}

static bd_status bind_input(bd_contract *contract, Inference__ConfigInput *input, bool warns, bd_error *err)
{
    const bd_signature *model = contract->model;
    size_t index;
    BD_TRY(bd_port_find(model->inputs, model->input_count, bd_string(input->name), "input", &index, err));
    bd_port *port = &contract->signature.inputs[index];
    if (port->name)
        return bd_fail(err, BD_INVALID, "it is listed twice");
    *port = model->inputs[index];
    contract->inputs[index].index = index;
    if (!input->optional)
        port->fallback = (nd_array){0};
    else if (warns && !port->fallback.buffer)
        bd_log(BD_LOG_WARNING, "%s: input \"%s\" is marked optional, but the model has no default for it",
               contract->tree.origin, input->name);
    return bind(contract, TENSOR(input), port, &contract->inputs[index], err);
}

static bd_status bind_output(bd_contract *contract, Inference__ConfigOutput *output, const char *folder,
                             bd_error *err)
{
    const bd_signature *model = contract->model;
    size_t index, place = contract->signature.output_count;
    if (contract->is_plain)
        index = place; /* a model may give one value twice */
    else
        BD_TRY(bd_port_find(model->outputs, model->output_count, bd_string(output->name), "output", &index,
                            err));
    for (size_t i = 0; !contract->is_plain && i < place; i++)
        if (contract->outputs[i].index == index)
            return bd_fail(err, BD_INVALID, "it is listed twice");
    bd_port *port = &contract->signature.outputs[contract->signature.output_count++];
    bd_binding *binding = &contract->outputs[place];
    *port = model->outputs[index];
    binding->index = index;
    BD_TRY(bind(contract, TENSOR(output), port, binding, err));
    if (!*output->label_filename)
        return BD_OK;
    BD_TRY(bd_files_read_text(folder, output->label_filename, LARGEST_LABELS, &binding->labels.text, err));
    return bd_labels_split(&binding->labels, err);
}

/* A copy of a list of *count inputs or outputs, to be filled in. An empty one gets the ports' names. NULL if
 * there is no memory. */
static void *copy_list(bd_tree *tree, const ProtobufCMessageDescriptor *schema, void *given, size_t *count,
                       const bd_port *ports, size_t port_count)
{
    bool is_given = *count > 0;
    *count = is_given ? *count : port_count;
    char **list = bd_tree_allocate(tree, *count * sizeof *list);
    size_t name_offset = protobuf_c_message_descriptor_get_field_by_name(schema, "name")->offset;
    for (size_t i = 0; list && i < *count; i++) {
        list[i] = is_given ? bd_tree_copy_message(tree, ((ProtobufCMessage **)given)[i])
                           : bd_tree_new_message(tree, schema);
        if (!list[i])
            return NULL;
        if (!is_given)
            *(char **)(list[i] + name_offset) = ports[i].name;
    }
    return (void *)list;
}

static bool have_free_first_axis(const bd_port *ports, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (ports[i].shape.rank < 1 || ports[i].shape.dims[0] >= 0)
            return false;
    return true;
}

static bool leaves_out_an_axis(tensor given, const bd_port *ports, size_t count)
{
    size_t rank = *given.reshape ? (*given.reshape)->n_shape : *given.rank;
    for (size_t i = 0; *given.rank && i < count; i++)
        if (strcmp(ports[i].name, *given.name) == 0)
            return rank + 1 == (size_t)ports[i].shape.rank;
    return false;
}

/* Triton gives a batch axis to a model that leaves a list out, if it can have one. Ours keeps the model's own
 * shapes, unless the other list counts on that. */
static void complete_batch_axis(bd_contract *contract)
{
    bd_model_config *config = contract->config;
    const bd_signature *model = contract->model;
    bool is_implied = !config->max_batch_size && (!config->n_input || !config->n_output) &&
                      have_free_first_axis(model->inputs, bd_listed_inputs(model)) &&
                      have_free_first_axis(model->outputs, model->output_count);
    contract->has_batch_axis = is_implied || config->max_batch_size;
    for (size_t i = 0; is_implied && i < config->n_input; i++)
        if (leaves_out_an_axis(TENSOR(config->input[i]), model->inputs, model->input_count))
            config->max_batch_size = TRITONS_BATCH_SIZE;
    for (size_t i = 0; is_implied && i < config->n_output; i++)
        if (leaves_out_an_axis(TENSOR(config->output[i]), model->outputs, model->output_count))
            config->max_batch_size = TRITONS_BATCH_SIZE;
}

/* False if there is no memory. */
static bool complete_lists(bd_contract *contract)
{
    bd_model_config *config = contract->config;
    const bd_signature *model = contract->model;
    bd_tree *tree = &contract->tree;
    bool lists_inputs = config->n_input > 0;
    config->input = copy_list(tree, &inference__config_input__descriptor, config->input, &config->n_input,
                              model->inputs, bd_listed_inputs(model));
    for (size_t i = 0; config->input && !lists_inputs && i < config->n_input; i++)
        config->input[i]->optional = model->inputs[i].is_optional;
    contract->signature.unlisted_count = lists_inputs ? 0 : model->unlisted_count;
    contract->signature.has_fixed_inputs = model->has_fixed_inputs;
    contract->signature.is_random = model->is_random;
    config->output = copy_list(tree, &inference__config_output__descriptor, config->output, &config->n_output,
                               model->outputs, model->output_count);
    contract->signature.input_count = model->input_count;
    contract->signature.inputs = bd_tree_allocate(tree, model->input_count * sizeof(bd_port));
    contract->signature.outputs = bd_tree_allocate(tree, model->output_count * sizeof(bd_port));
    contract->inputs = bd_tree_allocate(tree, model->input_count * sizeof(bd_binding));
    contract->outputs = bd_tree_allocate(tree, model->output_count * sizeof(bd_binding));
    return config->input && config->output && contract->signature.inputs && contract->signature.outputs &&
           contract->inputs && contract->outputs;
}

/* False if there is no memory. */
static bool complete_settings(bd_contract *contract, const char *name)
{
    bd_model_config *config = contract->config;
    bd_tree *tree = &contract->tree;
    config->platform = BD_PLATFORM;
    config->backend = BD_BACKEND;
    if (!*config->default_model_filename)
        config->default_model_filename = BD_MODEL_FILE;
    config->name = bd_tree_copy_text(tree, name);
    if (!config->name)
        return false;
    if (config->version_policy)
        return true;
    Inference__VersionPolicy__Latest *latest =
        bd_tree_new_message(tree, &inference__version_policy__latest__descriptor);
    config->version_policy = bd_tree_new_message(tree, &inference__version_policy__descriptor);
    if (!latest || !config->version_policy)
        return false;
    latest->num_versions = 1;
    config->version_policy->choice_case = INFERENCE__VERSION_POLICY__CHOICE_LATEST;
    config->version_policy->latest = latest;
    return true;
}

static bd_status locate_tensor(const bd_tree *tree, const void *message, const char *kind, const char *name,
                               bd_error *err)
{
    bd_error_prefix(err, "%s \"%s\"", kind, name);
    return bd_tree_locate(tree, message, err);
}

static bd_status bind_inputs(bd_contract *contract, bool warns, bd_error *err)
{
    const bd_model_config *config = contract->config;
    for (size_t i = 0; i < config->n_input; i++)
        if (bind_input(contract, config->input[i], warns, err) != BD_OK)
            return locate_tensor(&contract->tree, config->input[i], "input", config->input[i]->name, err);
    for (size_t i = 0; i < contract->model->input_count; i++) {
        const bd_port *own = &contract->model->inputs[i];
        if (contract->signature.inputs[i].name)
            continue;
        if (!own->fallback.buffer) {
            bd_error_set(err, BD_INVALID, "the model's input \"%s\" is not listed", own->name);
            return bd_tree_locate(&contract->tree, config->input[0], err);
        }
        contract->signature.inputs[i] = *own;
    }
    return BD_OK;
}

bool bd_config_lists_input(const void *config, const char *name)
{
    const bd_model_config *given = config;
    for (size_t i = 0; i < given->n_input; i++)
        if (strcmp(given->input[i]->name, name) == 0)
            return true;
    return false;
}

bd_status bd_contract_make(bd_contract *contract, const bd_manifest *manifest, const bd_signature *model,
                           bool warns, bd_error *err)
{
    *contract =
        (bd_contract){bd_tree_share(&manifest->config), .model = model, .is_plain = !manifest->has_config};
    bd_tree *tree = &contract->tree;
    bd_model_config *config = contract->config = tree->root = bd_tree_copy_message(tree, tree->root);
    if (!config)
        return bd_no_memory(err);
    for (size_t i = 0; warns && i < tree->warning_count; i++)
        bd_log(BD_LOG_WARNING, "%s", tree->warnings[i]);
    if (warns && *config->name && strcmp(config->name, manifest->name) != 0)
        bd_log(BD_LOG_WARNING, "%s: name \"%s\" is ignored, and the model is served as \"%s\"", tree->origin,
               config->name, manifest->name);
    complete_batch_axis(contract);
    if (!complete_settings(contract, manifest->name) || !complete_lists(contract))
        return bd_no_memory(err);

    BD_TRY(bind_inputs(contract, warns, err));
    for (size_t i = 0; i < config->n_output; i++)
        if (bind_output(contract, config->output[i], manifest->folder, err) != BD_OK)
            return locate_tensor(tree, config->output[i], "output", config->output[i]->name, err);
    return BD_OK;
}

void bd_contract_release(bd_contract *contract)
{
    for (size_t i = 0; i < contract->signature.output_count; i++)
        bd_labels_release(&contract->outputs[i].labels);
    bd_tree_release(&contract->tree);
}

/* `array` has the shape `from`, and gets the shape `to`. A bare example's output may lack the first axis. */
static bd_status reshape(nd_array *array, const nd_shape *from, const nd_shape *to, bool is_bare,
                         bd_error *err)
{
    nd_shape before = array->shape, after = *to;
    bool is_short = is_bare && before.rank == from->rank - 1;
    if (is_short)
        BD_TRY(bd_config_shape(1, array->shape.dims, (size_t)array->shape.rank, &before, err));
    if (!can_be_same(&before, from))
        return bd_fail(err, BD_INVALID, "its config expects the shape %s, but it has %s",
                       nd_shape_text(from).text, nd_shape_text(&before).text);
    for (int axis = 0, source = 0; axis < after.rank; axis++) {
        while (after.dims[axis] < 0 && from->dims[source] >= 0)
            source++;
        if (after.dims[axis] < 0)
            after.dims[axis] = before.dims[source++];
    }
    if (is_short && after.rank > 0 && after.dims[0] == 1)
        memmove(after.dims, after.dims + 1, (size_t)--after.rank * sizeof *after.dims);
    bd_set_shape(array, &after);
    return BD_OK;
}

bd_status bd_contract_admit(const bd_contract *contract, bd_infer *infer, bd_error *err)
{
    for (size_t i = 0; i < contract->signature.input_count; i++) {
        const bd_port *port = &contract->signature.inputs[i];
        if (contract->inputs[i].is_reshaped && !bd_is_left_out(port, &infer->inputs[i]))
            BD_TRY(reshape(&infer->inputs[i], &port->shape, &contract->inputs[i].inner, false, err));
        BD_TRY(bd_fit_shape(&contract->model->inputs[i], false, &infer->inputs[i], err));
    }
    return BD_OK;
}

/* An optional output that holds nothing is left out of the reply. */
static void drop_empty_optionals(bd_infer *infer)
{
    size_t kept = 0;
    for (size_t i = 0; i < infer->wanted_count; i++) {
        size_t index = infer->wanted[i].index;
        if (!infer->signature->outputs[index].is_optional || !bd_has_no_element(&infer->outputs[index]))
            infer->wanted[kept++] = infer->wanted[i];
        else
            bd_region_unref(infer->wanted[i].shared.region);
    }
    infer->wanted_count = kept;
}

bd_status bd_contract_present(const bd_contract *contract, bd_infer *infer, bd_error *err)
{
    drop_empty_optionals(infer);
    for (const bd_wanted_output *wanted = infer->wanted; wanted < infer->wanted + infer->wanted_count;
         wanted++) {
        const bd_binding *binding = &contract->outputs[wanted->index];
        const bd_port *port = &contract->signature.outputs[wanted->index];
        nd_array *output = &infer->outputs[wanted->index];
        bd_status status = BD_OK;
        if (binding->is_reshaped)
            status = reshape(output, &binding->inner, &port->shape, infer->is_bare, err);
        if (status == BD_OK && wanted->class_count)
            status = bd_classify(output, wanted->class_count, contract->has_batch_axis && !infer->is_bare,
                                 &binding->labels, err);
        if (status != BD_OK)
            return bd_error_prefix(err, "output \"%s\"", port->name);
    }
    return BD_OK;
}
