/* Hands tensors to an ensemble's steps, from them, and to the reply. */
#include "core/memory/meter.h"
#include "core/ops/create.h"
#include "model/graph/graph.h"
#include "serving/ensemble/members.h"
#include "serving/ensemble/state.h"

enum {
    PLENTY_PARTS = 4 /* memory is plentiful while no more than this part of it is used */
};

void bd_run_tensor_release(const bd_ensemble_run *run, bd_run_tensor *tensor)
{
    nd_release(&tensor->array);
    if (tensor->bytes)
        bd_reservation_shrink(bd_call_memory(run->call), tensor->bytes);
    tensor->bytes = 0;
}

/* The member's own check reports a shape that does not fit. */
static bd_status give_input(bd_call *call, const char *name, const bd_run_tensor *tensor, bd_error *err)
{
    bd_infer *infer = &call->infer;
    const nd_array *array = &tensor->array;
    nd_array *slot;
    BD_TRY(bd_infer_add_input(infer, bd_string(name), bd_string(nd_dtype_name(array->dtype)), &array->shape,
                              &slot, err));
    *slot = nd_retain(array); /* which also keeps the member from working in place */
    bd_tensor_form port = {infer->signature->inputs[slot - infer->inputs].shape,
                           bd_is_batched(call->servable)};
    nd_shape shape;
    if (bd_shape_for_port(&(bd_tensor_form){array->shape, tensor->is_batched}, &port, &shape))
        bd_set_shape(slot, &shape);
    return BD_OK;
}

bd_status bd_step_give_inputs(bd_call *call, bd_error *err)
{
    bd_run_step *step = (bd_run_step *)call;
    const bd_pipeline_step *plan = step->plan;
    const bd_run_tensor *tensors = step->run->tensors;
    bd_infer *infer = &call->infer;
    for (const bd_link *link = plan->inputs; link < plan->inputs + plan->input_count; link++)
        step->freed_bytes += tensors[link->tensor].uses == 1 ? tensors[link->tensor].bytes : 0;
    for (const bd_link *link = plan->inputs; link < plan->inputs + plan->input_count; link++)
        if (tensors[link->tensor].array.buffer &&
            give_input(call, link->port, &tensors[link->tensor], err) != BD_OK)
            return bd_error_prefix(err, "input \"%s\"", link->port);
    for (const bd_link *link = plan->outputs; link < plan->outputs + plan->output_count; link++)
        if (tensors[link->tensor].uses &&
            bd_infer_add_output(infer, bd_string(link->port), true, 0, err) != BD_OK)
            return bd_error_prefix(err, "output \"%s\"", link->port);
    infer->timeout_ns = step->timeout_ns;
    bd_infer_inherit(infer, &step->run->call->infer);
    return bd_infer_seal(infer, true, err);
}

/* An output keeps the buffer of its whole batch, and counts as that. If memory is short, it leaves the batch.
 * What a cache only lends is copied, and so are strings, which may point into the member or its inputs. */
static bd_status take_output(bd_reservation *memory, const nd_array *output, bd_run_tensor *tensor,
                             bd_error *err)
{
    const nd_usage *usage = &memory->budget->usage;
    size_t shared = nd_buffer_footprint(output->buffer);
    bool is_wasteful =
        shared / 3 * 2 > nd_array_bytes(output) && usage->used + shared > usage->limit / PLENTY_PARTS;
    if (is_wasteful || !output->buffer || output->dtype == ND_STRING)
        BD_TRY(nd_dup(output, ND_C, &tensor->array, ND_HOST(err)));
    else
        tensor->array = nd_retain(output);
    tensor->bytes = nd_buffer_footprint(tensor->array.buffer);
    return BD_OK;
}

/* An optional output that holds nothing is no longer among the wanted. */
static const nd_array *find_output(const bd_infer *infer, const char *name)
{
    for (size_t i = 0; i < infer->wanted_count; i++)
        if (strcmp(infer->signature->outputs[infer->wanted[i].index].name, name) == 0)
            return &infer->outputs[infer->wanted[i].index];
    return NULL;
}

/* A step that makes its request hold more needs room as a reply does, or else waits and runs again. So early
 * steps cannot fill the memory that later ones need. A nested ensemble's outputs have their room already. */
static bd_status make_room(const bd_run_step *step, bd_error *err)
{
    const bd_infer *infer = &step->call.infer;
    nd_meter *meter = nd_meter_current();
    size_t bytes = 0;
    for (size_t i = 0; i < infer->wanted_count; i++)
        bytes += nd_array_bytes(&infer->outputs[infer->wanted[i].index]);
    if (!meter || bytes <= step->freed_bytes || step->call.servable->kind == &bd_ensemble_kind)
        return BD_OK;
    if (!nd_meter_add(meter, bytes - step->freed_bytes))
        return bd_no_memory(err);
    nd_meter_subtract(meter, bytes - step->freed_bytes); /* the grant stays */
    return BD_OK;
}

bd_status bd_step_take_outputs(bd_call *call, bd_error *err)
{
    const bd_run_step *step = (bd_run_step *)call;
    const bd_pipeline_step *plan = step->plan;
    bd_reservation *memory = bd_call_memory(call);
    BD_TRY(make_room(step, err));
    bd_status status = BD_OK;
    size_t bytes = 0;
    for (size_t i = 0; i < plan->output_count && status == BD_OK; i++) {
        const nd_array *output = find_output(&call->infer, plan->outputs[i].port);
        bd_run_tensor *tensor = &step->run->tensors[plan->outputs[i].tensor];
        bd_run_tensor_release(step->run, tensor); /* of an attempt that ran out of memory */
        tensor->is_batched = bd_is_batched(call->servable);
        if (output)
            status = take_output(memory, output, tensor, err);
        bytes += tensor->bytes;
    }
    bd_reservation_keep_outputs(memory, bytes);
    return status;
}

static bd_status give_output(const bd_ensemble_run *run, size_t index, bd_error *err)
{
    const bd_pipeline *pipeline = &run->ensemble->pipeline;
    const bd_port *port = &pipeline->signature.outputs[index];
    const bd_run_tensor *tensor = &run->tensors[pipeline->output_tensors[index]];
    const nd_array *array = &tensor->array;
    bd_infer *infer = &run->call->infer;
    if (!array->buffer) { /* a member's optional output held nothing */
        infer->outputs[index] = nd_borrow(NULL, port->dtype, BD_NO_ELEMENT);
        return BD_OK;
    }
    nd_shape shape;
    if (array->dtype != port->dtype ||
        !bd_shape_for_port(&(bd_tensor_form){array->shape, tensor->is_batched},
                           &(bd_tensor_form){port->shape, pipeline->is_batched}, &shape)) {
        bd_error_set(err, BD_INVALID, "the ensemble's output \"%s\": expected %s %s, but got %s %s",
                     port->name, nd_dtype_name(port->dtype), nd_shape_text(&port->shape).text,
                     nd_dtype_name(array->dtype), nd_shape_text(&array->shape).text);
        return bd_pipeline_name_step(pipeline, pipeline->tensors[pipeline->output_tensors[index]].writer,
                                     err);
    }
    if (infer->is_bare && shape.rank > 0 && shape.dims[0] == 1)
        memmove(shape.dims, shape.dims + 1, (size_t)--shape.rank * sizeof *shape.dims);
    infer->outputs[index] = nd_retain(array);
    bd_set_shape(&infer->outputs[index], &shape);
    return BD_OK;
}

static bd_status write_outputs(const bd_ensemble_run *run, bd_error *err)
{
    bd_infer *infer = &run->call->infer;
    for (size_t i = 0; i < infer->wanted_count; i++)
        BD_TRY(give_output(run, infer->wanted[i].index, err));
    BD_TRY(bd_contract_present(&run->ensemble->contract, infer, err));
    return run->call->codec->encode(run->call, err);
}

bd_status bd_ensemble_write_reply(bd_request *request, bd_error *err)
{
    const bd_ensemble_run *run = request->context;
    bd_call *call = run->call;
    bd_call_mark(call, BD_MARK_ENCODING);
    bd_status status = write_outputs(run, err);
    bd_call_mark(call, BD_MARK_ENCODED);
    if (status == BD_OK)
        return BD_OK;
    bd_bytes_release(&call->reply);
    for (size_t i = 0; i < call->infer.signature->output_count; i++)
        nd_release(&call->infer.outputs[i]);
    return status;
}
