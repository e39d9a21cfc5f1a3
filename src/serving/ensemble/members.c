#include "serving/ensemble/members.h"

#include "serving/infer/infer.h"

static bool can_be_same(const int64_t *a, const int64_t *b, int rank)
{
    for (int axis = 0; axis < rank; axis++)
        if (a[axis] >= 0 && b[axis] >= 0 && a[axis] != b[axis])
            return false;
    return true;
}

/* Triton shows a model's [N] as [N,1], and adds or drops a batch of 1 between a model that has a batch axis
 * and one that has none. */
bool bd_shape_for_port(const bd_tensor_form *tensor, const bd_tensor_form *port, nd_shape *out)
{
    const nd_shape *from = &tensor->shape, *to = &port->shape;
    *out = *from;
    if (from->rank < 0 || to->rank < 0)
        return true;
    if (from->rank == 1 && to->rank == 2 && to->dims[1] == 1) {
        out->dims[out->rank++] = 1;
    } else if (from->rank == 2 && to->rank == 1 && from->dims[1] == 1) {
        out->rank = 1;
    } else if (from->rank + 1 == to->rank && !tensor->is_batched) {
        memcpy(out->dims + 1, from->dims, (size_t)out->rank++ * sizeof *out->dims);
        out->dims[0] = 1;
    } else if (from->rank == to->rank + 1 && !port->is_batched && llabs(from->dims[0]) == 1) {
        memcpy(out->dims, from->dims + 1, (size_t)--out->rank * sizeof *out->dims);
    }
    return out->rank == to->rank && can_be_same(out->dims, to->dims, to->rank);
}

bd_status bd_member_find(const bd_pipeline_step *step, const bd_entry *entry, bd_version **out, bd_error *err)
{
    if (!entry)
        return bd_fail(err, BD_UNAVAILABLE, "no repository has that model; serve the folder that holds both");
    const bd_versions *versions = &entry->versions;
    if (!versions->count)
        return bd_fail(err, BD_UNAVAILABLE, "the model %s%s",
                       entry->is_fetching ? "is being downloaded"
                       : entry->reason    ? "is not served: "
                                          : "has not been loaded",
                       entry->reason && !entry->is_fetching ? entry->reason : "");
    for (size_t i = 0; i < versions->count; i++) {
        if (strcmp(versions->items[i]->number, step->version) == 0) {
            *out = versions->items[i];
            return BD_OK;
        }
    }
    *out = versions->items[0];
    if (step->config->model_version <= 0) /* 0 is also what a step without one has */
        return BD_OK;
    return bd_fail(
        err, BD_UNAVAILABLE,
        "version %s is not served, but %s is; change model_version, or that model's version_policy",
        step->version, (*out)->number);
}

/* What is known of a tensor: nothing while `port` is NULL. */
typedef struct source {
    const bd_port *port;
    bool is_batched;
} source;

static bd_status check_tensor(const bd_pipeline_tensor *tensor, const source *given, const bd_port *port,
                              bool is_batched, bd_error *err)
{
    if (!given->port || (given->port->dtype == port->dtype &&
                         bd_shape_for_port(&(bd_tensor_form){given->port->shape, given->is_batched},
                                           &(bd_tensor_form){port->shape, is_batched}, &(nd_shape){0})))
        return BD_OK;
    const nd_shape *from = &given->port->shape, *to = &port->shape;
    return bd_fail(err, BD_INVALID, "expected %s %s, but the tensor \"%s\" is %s %s",
                   nd_dtype_name(port->dtype), to->rank < 0 ? "of any shape" : nd_shape_text(to).text,
                   bd_quote(bd_string(tensor->name)).text, nd_dtype_name(given->port->dtype),
                   from->rank < 0 ? "of any shape" : nd_shape_text(from).text);
}

static bd_status name_port(const char *kind, const char *name, bd_error *err)
{
    return bd_error_prefix(err, "%s \"%s\"", kind, bd_quote(bd_string(name)).text);
}

static bool is_mapped(const bd_pipeline_step *step, const char *input)
{
    for (size_t i = 0; i < step->input_count; i++)
        if (strcmp(step->inputs[i].port, input) == 0)
            return true;
    return false;
}

static bd_status check_step(const bd_pipeline *pipeline, const bd_pipeline_step *step,
                            const bd_servable *member, source *sources, bd_error *err)
{
    const bd_signature *signature = member->signature;
    size_t index;
    for (const bd_link *link = step->inputs; link < step->inputs + step->input_count; link++)
        if (bd_port_find(signature->inputs, signature->input_count, bd_string(link->port), "input", &index,
                         err) != BD_OK ||
            check_tensor(&pipeline->tensors[link->tensor], &sources[link->tensor], &signature->inputs[index],
                         bd_is_batched(member), err) != BD_OK)
            return name_port("input", link->port, err);
    for (const bd_port *port = signature->inputs; port < signature->inputs + signature->input_count; port++)
        if (!port->fallback.buffer && !is_mapped(step, port->name))
            return bd_fail(err, BD_INVALID, "its input \"%s\" is not in the input_map", port->name);
    for (const bd_link *link = step->outputs; link < step->outputs + step->output_count; link++) {
        if (bd_port_find(signature->outputs, signature->output_count, bd_string(link->port), "output", &index,
                         err) != BD_OK)
            return name_port("output", link->port, err);
        sources[link->tensor] = (source){&signature->outputs[index], bd_is_batched(member)};
    }
    return BD_OK;
}

bd_status bd_members_check(const bd_pipeline *pipeline, bd_version *const *members, bd_error *err)
{
    const bd_signature *signature = &pipeline->signature;
    BD_AUTO_FREE source *sources = calloc(pipeline->tensor_count, sizeof *sources);
    if (!sources)
        return bd_no_memory(err);
    for (size_t i = 0; i < signature->input_count; i++)
        sources[pipeline->input_tensors[i]] = (source){&signature->inputs[i], pipeline->is_batched};
    for (const size_t *step = pipeline->order; step < pipeline->order + pipeline->step_count; step++)
        if (members[*step] && check_step(pipeline, &pipeline->steps[*step], bd_version_infer(members[*step]),
                                         sources, err) != BD_OK)
            return bd_pipeline_locate_step(pipeline, *step, err);
    for (size_t i = 0; i < signature->output_count; i++) {
        size_t index = pipeline->output_tensors[i];
        const bd_pipeline_tensor *tensor = &pipeline->tensors[index];
        if (check_tensor(tensor, &sources[index], &signature->outputs[i], pipeline->is_batched, err) == BD_OK)
            continue;
        name_port("the ensemble's output", tensor->name, err);
        return bd_pipeline_locate_step(pipeline, tensor->writer, err);
    }
    return BD_OK;
}
