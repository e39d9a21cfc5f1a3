#include "serving/ensemble/pipeline.h"

#include <inttypes.h>
#include <stdio.h>

#include "serving/served_model/contract.h"

bd_status bd_step_prefix(const Inference__EnsembleStep *step, size_t index, bd_error *err)
{
    return bd_error_prefix(err, "step %zu (model \"%s\")", index + 1,
                           bd_quote(bd_string(step->model_name)).text);
}

bd_status bd_pipeline_name_step(const bd_pipeline *pipeline, size_t step, bd_error *err)
{
    return bd_step_prefix(pipeline->steps[step].config, step, err);
}

bd_status bd_pipeline_locate_step(const bd_pipeline *pipeline, size_t step, bd_error *err)
{
    bd_pipeline_name_step(pipeline, step, err);
    return bd_tree_locate(&pipeline->tree, pipeline->steps[step].config, err);
}

static bd_status locate_tensor(const bd_pipeline *pipeline, const void *item, const char *kind,
                               const char *name, bd_error *err)
{
    bd_error_prefix(err, "%s \"%s\"", kind, bd_quote(bd_string(name)).text);
    return bd_tree_locate(&pipeline->tree, item, err);
}

static bd_status check_config(const bd_model_config *config, bd_error *err)
{
    if (!config->ensemble_scheduling || !config->ensemble_scheduling->n_step)
        return bd_fail(err, BD_INVALID, "an ensemble needs ensemble_scheduling with at least one step");
    if (config->ensemble_scheduling->n_step > BD_MOST_STEPS)
        return bd_fail(err, BD_INVALID, "an ensemble may have %d steps", BD_MOST_STEPS);
    if (!config->n_input || !config->n_output)
        return bd_fail(err, BD_INVALID, "an ensemble must list its input and its output");
    const char *setting = config->n_model_warmup      ? "model_warmup"
                          : config->sequence_batching ? "sequence_batching"
                          : config->dynamic_batching  ? "dynamic_batching"
                                                      : NULL;
    return setting ? bd_fail(err, BD_INVALID, "%s belongs in the configs of an ensemble's members", setting)
                   : BD_OK;
}

static bd_status make_port(const bd_pipeline *pipeline, Inference__DataType type, const int64_t *dims,
                           size_t rank, const Inference__Reshape *reshape, bd_port *port, bd_error *err)
{
    if (type == INFERENCE__DATA_TYPE__TYPE_INVALID)
        return bd_fail(err, BD_INVALID, "expected a data_type");
    port->dtype = bd_config_dtypes[type];
    return bd_config_shape(-pipeline->is_batched, reshape ? reshape->shape : dims,
                           reshape ? reshape->n_shape : rank, &port->shape, err);
}

static bd_status make_signature(bd_pipeline *pipeline, const bd_model_config *config, bd_error *err)
{
    bd_signature *signature = &pipeline->signature;
    bd_port *ports = bd_tree_allocate(&pipeline->tree, (config->n_input + config->n_output) * sizeof *ports);
    if (!ports)
        return bd_no_memory(err);
    /* Any member may take a seed, after a reload too. */
    *signature =
        (bd_signature){ports, ports + config->n_input, config->n_input, config->n_output, .is_random = true};
    for (size_t i = 0; i < config->n_input; i++) {
        const Inference__ConfigInput *input = config->input[i];
        bd_port *port = &signature->inputs[i];
        port->name = input->name;
        if (make_port(pipeline, input->data_type, input->dims, input->n_dims, input->reshape, port, err) !=
            BD_OK)
            return locate_tensor(pipeline, input, "input", input->name, err);
        if (!input->optional)
            continue;
        /* It only marks an input as left out: no step is given it. */
        port->fallback = nd_borrow(NULL, port->dtype, ND_SHAPE(0));
        BD_TRY(nd_buffer_new(0, &port->fallback.buffer, err));
    }
    for (size_t i = 0; i < config->n_output; i++) {
        const Inference__ConfigOutput *output = config->output[i];
        bd_port *port = &signature->outputs[i];
        port->name = output->name;
        port->is_optional = true; /* as its member's may be */
        if (make_port(pipeline, output->data_type, output->dims, output->n_dims, output->reshape, port,
                      err) != BD_OK)
            return locate_tensor(pipeline, output, "output", output->name, err);
    }
    return BD_OK;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(((const bd_pipeline_tensor *)a)->name, ((const bd_pipeline_tensor *)b)->name);
}

static bd_status list_tensors(bd_pipeline *pipeline, bd_error *err)
{
    size_t count = pipeline->signature.input_count;
    for (size_t i = 0; i < pipeline->step_count; i++)
        count += pipeline->steps[i].config->n_output_map;
    bd_pipeline_tensor *tensors = bd_tree_allocate(&pipeline->tree, count * sizeof *tensors);
    if (!tensors)
        return bd_no_memory(err);
    pipeline->tensors = tensors;
    for (size_t i = 0; i < pipeline->signature.input_count; i++)
        tensors[pipeline->tensor_count++] =
            (bd_pipeline_tensor){pipeline->signature.inputs[i].name, BD_NO_STEP};
    for (size_t i = 0; i < pipeline->step_count; i++)
        for (size_t j = 0; j < pipeline->steps[i].config->n_output_map; j++)
            tensors[pipeline->tensor_count++] =
                (bd_pipeline_tensor){pipeline->steps[i].config->output_map[j]->value, i};
    qsort(tensors, count, sizeof *tensors, compare_names);
    for (size_t i = 1; i < count; i++) {
        size_t first = BD_MIN(tensors[i - 1].writer, tensors[i].writer),
               last = BD_MAX(tensors[i - 1].writer, tensors[i].writer);
        if (compare_names(&tensors[i - 1], &tensors[i]) != 0 || first == BD_NO_STEP)
            continue; /* the contract refuses an input that is listed twice */
        bd_error_set(err, BD_INVALID, "it writes \"%s\", which is %s; give the tensor a name of its own",
                     bd_quote(bd_string(tensors[i].name)).text,
                     last == BD_NO_STEP ? "an input of the ensemble" : "written more than once");
        return bd_pipeline_locate_step(pipeline, last == BD_NO_STEP ? first : last, err);
    }
    return BD_OK;
}

static bd_status find_tensor(const bd_pipeline *pipeline, const char *name, size_t *index, bd_error *err)
{
    const bd_pipeline_tensor *found = bsearch(&(bd_pipeline_tensor){name}, pipeline->tensors,
                                              pipeline->tensor_count, sizeof *found, compare_names);
    if (!found)
        return bd_fail(err, BD_INVALID, "\"%s\" is neither an input of the ensemble nor in any output_map",
                       bd_quote(bd_string(name)).text);
    *index = (size_t)(found - pipeline->tensors);
    return BD_OK;
}

static bd_status link_step(bd_pipeline *pipeline, bd_pipeline_step *step, bd_error *err)
{
    const Inference__EnsembleStep *config = step->config;
    if (!*config->model_name || !config->n_input_map || !config->n_output_map)
        return bd_fail(err, BD_INVALID, "expected a model_name, an input_map and an output_map");
    if (config->model_version < -1)
        return bd_fail(err, BD_INVALID, "model_version: expected a version, or -1 for the highest");
    if (config->model_version >= 0)
        snprintf(step->version, sizeof step->version, "%" PRId64, config->model_version);
    step->input_count = config->n_input_map;
    step->output_count = config->n_output_map;
    step->inputs =
        bd_tree_allocate(&pipeline->tree, (step->input_count + step->output_count) * sizeof(bd_link));
    if (!step->inputs)
        return bd_no_memory(err);
    step->outputs = step->inputs + step->input_count;
    for (size_t i = 0; i < step->input_count; i++) {
        step->inputs[i].port = config->input_map[i]->key;
        BD_TRY(find_tensor(pipeline, config->input_map[i]->value, &step->inputs[i].tensor, err));
        pipeline->tensors[step->inputs[i].tensor].reader_count++;
    }
    for (size_t i = 0; i < step->output_count; i++) {
        step->outputs[i].port = config->output_map[i]->key;
        BD_TRY(find_tensor(pipeline, config->output_map[i]->value, &step->outputs[i].tensor, err));
    }
    return BD_OK;
}

static bd_status link_ends(bd_pipeline *pipeline, const bd_model_config *config, bd_error *err)
{
    pipeline->input_tensors =
        bd_tree_allocate(&pipeline->tree, (config->n_input + config->n_output) * sizeof(size_t));
    if (!pipeline->input_tensors)
        return bd_no_memory(err);
    pipeline->output_tensors = pipeline->input_tensors + config->n_input;
    for (size_t i = 0; i < config->n_input; i++)
        BD_TRY(find_tensor(pipeline, config->input[i]->name, &pipeline->input_tensors[i], err));
    for (size_t i = 0; i < config->n_output; i++) {
        size_t *tensor = &pipeline->output_tensors[i];
        if (find_tensor(pipeline, config->output[i]->name, tensor, err) == BD_OK &&
            pipeline->tensors[*tensor].writer != BD_NO_STEP)
            continue;
        bd_error_set(err, BD_INVALID, "no step has it in its output_map");
        return locate_tensor(pipeline, config->output[i], "output", config->output[i]->name, err);
    }
    return BD_OK;
}

static bd_status list_readers(bd_pipeline *pipeline, bd_error *err)
{
    for (size_t i = 0; i < pipeline->tensor_count; i++) {
        bd_pipeline_tensor *tensor = &pipeline->tensors[i];
        tensor->readers = bd_tree_allocate(&pipeline->tree, tensor->reader_count * sizeof(size_t));
        if (!tensor->readers)
            return bd_no_memory(err);
        tensor->reader_count = 0;
    }
    for (size_t i = 0; i < pipeline->step_count; i++) {
        for (size_t j = 0; j < pipeline->steps[i].input_count; j++) {
            bd_pipeline_tensor *tensor = &pipeline->tensors[pipeline->steps[i].inputs[j].tensor];
            tensor->readers[tensor->reader_count++] = i;
        }
    }
    return BD_OK;
}

/* Each step that still lacks a tensor waits for another such step, so a walk back ends up in a cycle. */
static bd_status refuse_cycle(const bd_pipeline *pipeline, const size_t *lacking, bd_error *err)
{
    size_t step = 0;
    while (!lacking[step])
        step++;
    const bd_pipeline_tensor *tensor = NULL;
    for (size_t walked = 0; !tensor || walked <= pipeline->step_count; walked++) {
        step = tensor ? tensor->writer : step;
        const bd_link *link = pipeline->steps[step].inputs;
        do
            tensor = &pipeline->tensors[link++->tensor];
        while (tensor->writer == BD_NO_STEP || !lacking[tensor->writer]);
    }
    bd_error_set(err, BD_INVALID, "the steps form a cycle: it reads \"%s\", which depends on its own output",
                 bd_quote(bd_string(tensor->name)).text);
    return bd_pipeline_locate_step(pipeline, step, err);
}

static bd_status order_steps(bd_pipeline *pipeline, bd_error *err)
{
    size_t *order = pipeline->order = bd_tree_allocate(&pipeline->tree, pipeline->step_count * sizeof *order);
    if (!order)
        return bd_no_memory(err);
    size_t lacking[BD_MOST_STEPS] = {0}, count = 0;
    for (size_t i = 0; i < pipeline->step_count; i++) {
        for (size_t j = 0; j < pipeline->steps[i].input_count; j++)
            lacking[i] += pipeline->tensors[pipeline->steps[i].inputs[j].tensor].writer != BD_NO_STEP;
        if (!lacking[i])
            order[count++] = i;
    }
    for (size_t i = 0; i < count; i++) {
        const bd_pipeline_step *step = &pipeline->steps[order[i]];
        for (size_t j = 0; j < step->output_count; j++) {
            const bd_pipeline_tensor *tensor = &pipeline->tensors[step->outputs[j].tensor];
            for (size_t k = 0; k < tensor->reader_count; k++)
                if (--lacking[tensor->readers[k]] == 0)
                    order[count++] = tensor->readers[k];
        }
    }
    return count == pipeline->step_count ? BD_OK : refuse_cycle(pipeline, lacking, err);
}

bd_status bd_pipeline_make(bd_pipeline *pipeline, const bd_manifest *manifest, bd_error *err)
{
    const bd_model_config *config = manifest->config.root;
    *pipeline = (bd_pipeline){bd_tree_share(&manifest->config), .is_batched = config->max_batch_size > 0};
    if (check_config(config, err) != BD_OK)
        return bd_tree_locate(&pipeline->tree, config, err);
    BD_TRY(make_signature(pipeline, config, err));
    size_t count = config->ensemble_scheduling->n_step;
    pipeline->steps = bd_tree_allocate(&pipeline->tree, count * sizeof *pipeline->steps);
    if (!pipeline->steps)
        return bd_no_memory(err);
    pipeline->step_count = count;
    for (size_t i = 0; i < count; i++)
        pipeline->steps[i].config = config->ensemble_scheduling->step[i];
    BD_TRY(list_tensors(pipeline, err));
    for (size_t i = 0; i < count; i++)
        if (link_step(pipeline, &pipeline->steps[i], err) != BD_OK)
            return bd_pipeline_locate_step(pipeline, i, err);
    BD_TRY(link_ends(pipeline, config, err));
    BD_TRY(list_readers(pipeline, err));
    return order_steps(pipeline, err);
}

void bd_pipeline_release(bd_pipeline *pipeline)
{
    for (size_t i = 0; i < pipeline->signature.input_count; i++)
        nd_release(&pipeline->signature.inputs[i].fallback);
    bd_tree_release(&pipeline->tree);
}
