/* The steps of an image call: find the model, look the file over, decode it in one queue, run the model in
 * its own, and write the labels. */
#include "serving/images/image_call.h"

#include <math.h>

#include "core/ops/copy.h"
#include "serving/call/waiting.h"
#include "serving/images/image_model.h"
#include "serving/tasks/task.h"

enum {
    LIGHT_TO_READ = 32 << 10, /* bytes, which the loop looks over by itself */
    PIXEL_WORK = 200,         /* of decoding one, in floating-point operations of the same time */
    BYTE_WORK = 500,          /* and of a byte of the file */
    VALUE_WORK = 30,          /* and of one that the model is given */
    LABEL_BYTES = 64,         /* a guess at one in the reply */
};

/* The context of the call's request. Until that is queued, only the loop frees it. */
typedef struct job {
    const bd_image_api *api;
    bd_image_request request;
    bd_image_file file;
    bd_image_plan plan;
    nd_array values;     /* that decoding fills */
    bd_request decoding; /* its context is the call, once it has been submitted */
    nd_array handle;     /* the one input of that: this job's bytes */
    char model[];
} job;

static bd_image_model *model_of(const bd_call *call)
{
    return (bd_image_model *)call->servable;
}

static void free_job(bd_request *request)
{
    job *self = BD_TAKE(request->context);
    nd_release(&self->values);
    free(self);
}

static void refuse(bd_call *call)
{
    free_job(&call->request);
    bd_call_refuse(call);
}

static bd_call *call_of(bd_request *request)
{
    return (bd_call *)((char *)request - offsetof(bd_call, request));
}

static void end(bd_request *request)
{
    free_job(request);
    bd_call_mark_run(call_of(request), request->entry.last_run);
    bd_call_end(call_of(request));
}

static bd_status write_labels(bd_request *request, bd_error *err)
{
    const job *self = request->context;
    bd_call *call = call_of(request);
    const bd_image_model *model = model_of(call);
    const nd_array *output = &call->infer.outputs[model->output];
    size_t count = model->labels.count;
    bd_call_mark(call, BD_MARK_ENCODING);
    if ((size_t)nd_count(output) != count)
        return bd_fail(err, BD_INTERNAL, "the model gave the shape %s, but it has %zu labels",
                       nd_shape_text(&output->shape).text, count);
    ND_AUTO logits = {0}, memory = {0};
    BD_TRY(nd_converted(output, ND_F32, &logits, ND_HOST(err)));
    BD_TRY(nd_empty(ND_U8, ND_SHAPE((int64_t)(count * sizeof(bd_label_score))), ND_C, &memory, ND_HOST(err)));
    bd_label_score *labels = memory.data;
    for (uint32_t i = 0; i < count; i++) {
        labels[i] = (bd_label_score){model->labels.names[i], i, ((float *)logits.data)[i]};
        if (!isfinite(labels[i].score))
            return bd_fail(err, BD_INTERNAL, "the model gave a logit that is not finite");
    }
    bd_score_function asked = self->request.score_function;
    bd_rank_labels(asked ? asked : model->score_function, labels, count);
    bd_status status = self->api->write(labels, BD_MIN(count, self->request.top_k), &call->reply, err);
    if (status != BD_OK)
        bd_bytes_release(&call->reply);
    bd_call_mark(call, BD_MARK_ENCODED);
    return status;
}

static bool has_failed(bd_call *call)
{
    if (call->is_cancelled)
        bd_error_set(&call->request.error, BD_CANCELLED, BD_CLIENT_LEFT);
    return call->request.error.status != BD_OK;
}

static void enqueue(bd_call *call)
{
    bd_request *request = &call->request;
    if (has_failed(call)) {
        refuse(call);
        return;
    }
    bd_call_mark(call, BD_MARK_QUEUED);
    if (bd_queue_submit(call->servable->queue, request, call->arrival_ns, &request->error) == BD_OK) {
        call->is_queued = true;
    } else {
        free_job(request);
        bd_call_end(call);
    }
}

static bd_status prepare_run(bd_call *call, bd_error *err)
{
    job *self = call->request.context;
    const bd_image_model *model = model_of(call);
    bd_request *request = &call->request;
    bd_call_drop_body(call);
    request->write_reply = write_labels;
    BD_TRY(bd_image_model_prepare(model, &self->values, &call->infer, request, err));
    nd_release(&self->values);
    size_t count = model->labels.count;
    request->reply_bytes =
        count * (sizeof(bd_label_score) + sizeof(float)) + BD_MIN(count, self->request.top_k) * LABEL_BYTES;
    request->memory = &call->memory;
    request->is_continuation = true;
    request->done = end;
    bd_call_hold_inputs(call);
    bd_call_mark(call, BD_MARK_DECODED);
    return BD_OK;
}

static void after_decoding(bd_request *decoding)
{
    bd_call *call = decoding->context;
    bd_error *err = &call->request.error;
    if (decoding->error.status == BD_OK)
        err->status = prepare_run(call, err);
    else
        *err = decoding->error;
    bd_call_resume(call, enqueue);
}

static void decode(void *model, const nd_stack *handles, size_t count, const nd_caller *callers,
                   BD_UNUSED nd_stack *outputs, bd_error *const *errors)
{
    for (size_t i = 0; i < count; i++) {
        const job *self = handles->members[i].data;
        nd_context ctx = {.err = errors[i], .is_cancelled = callers[i].is_cancelled};
        errors[i]->status = bd_image_processor_run(&((bd_image_model *)model)->processor, &self->file,
                                                   &self->plan, self->values.data, &ctx);
    }
}

bd_runner bd_image_call_decoder(bd_servable *model)
{
    return (bd_runner){decode, model, .input_count = 1, .gathers = true};
}

static bd_status start_decoding(bd_call *call, bd_error *err)
{
    job *self = call->request.context;
    const bd_image_file *file = &self->file;
    self->handle = nd_borrow(self, ND_U8, ND_SHAPE(1, sizeof *self));
    self->decoding = (bd_request){
        .inputs = &self->handle,
        .work = (double)(file->width * file->height) * PIXEL_WORK + (double)file->size * BYTE_WORK +
                (double)nd_count(&self->values) * VALUE_WORK,
        .peak_bytes = bd_image_resample_bytes(file, &self->plan.resize),
        .is_complete = true,
        .memory = &call->memory,
        .sender = call->request.sender,
        .priority = bd_queueing_priority(&model_of(call)->served->queueing, 0),
        .done = after_decoding,
        .context = call,
    };
    if (bd_queue_submit(model_of(call)->decoding, &self->decoding, call->arrival_ns, err) != BD_OK)
        return bd_error_prefix(err, "an image of %d by %d pixels", (int)file->width, (int)file->height);
    return BD_OK;
}

static void after_looking(bd_call *call)
{
    if (has_failed(call) || start_decoding(call, &call->request.error) != BD_OK)
        refuse(call);
}

static bd_status look_over(bd_call *call, bd_error *err)
{
    job *self = call->request.context;
    const bd_image_file *file = &self->file;
    BD_TRY(self->api->read(&self->request, &call->body, err));
    if (bd_image_open(self->request.file, &self->file, err) != BD_OK) /* a client would retry after a 501 */
        return err->status = err->status == BD_UNSUPPORTED ? BD_INVALID : err->status;
    bool is_sideways = bd_image_is_sideways(file);
    BD_TRY(bd_image_processor_plan(&model_of(call)->processor, is_sideways ? file->width : file->height,
                                   is_sideways ? file->height : file->width, &self->plan, err));
    nd_dtype dtype = call->servable->signature->inputs[0].dtype;
    nd_array form = nd_borrow(NULL, dtype, &self->plan.shape);
    if (bd_fit_shape(call->servable->signature->inputs, false, &form, err) != BD_OK)
        return bd_error_prefix(err, "an image of %d by %d pixels", (int)file->width, (int)file->height);
    size_t floats, converted = 0;
    BD_TRY(nd_shape_bytes(&self->plan.shape, ND_F32, &floats, err));
    if (dtype != ND_F32)
        BD_TRY(nd_shape_bytes(&self->plan.shape, dtype, &converted, err));
    BD_TRY(bd_reserve(&call->memory, sizeof *self + floats + converted, err));
    return nd_empty(ND_F32, &self->plan.shape, ND_C, &self->values, ND_HOST(err));
}

void bd_image_call_submit(bd_call *call)
{
    bd_call_step(call, look_over, call->body.size > LIGHT_TO_READ, after_looking);
}

void bd_image_call_cancel(bd_call *call)
{
    if (call->is_queued) {
        bd_queue_cancel(call->servable->queue, &call->request);
        return;
    }
    job *self = call->request.context;
    if (self && self->decoding.context)
        bd_queue_cancel(model_of(call)->decoding, &self->decoding);
}

static void find_model(bd_call *call, BD_UNUSED nd_string awaited_model, BD_UNUSED nd_string version)
{
    const job *self = call->request.context;
    bd_error *err = &call->request.error;
    const bd_entry *awaited = NULL;
    if (!has_failed(call))
        err->status = self->api->find(call->calls->repository, &self->request, &call->version, &awaited, err);
    if (call->version)
        bd_version_ref(call->version);
    if (err->status == BD_OK)
        bd_call_submit(call, BD_TASK_IMAGE);
    else if (awaited)
        bd_call_await(call, awaited, (nd_string){0}, find_model);
    else
        refuse(call);
}

void bd_call_image(bd_call *call, const bd_image_api *api, const bd_image_request *request)
{
    bd_call_begin(call);
    call->trace.operation = "classify_image";
    job *self = call->request.context = malloc(sizeof *self + request->model.size);
    call->request.error.status = self ? BD_OK : bd_no_memory(&call->request.error);
    if (!self) {
        bd_call_end(call);
        return;
    }
    *self = (job){api, *request};
    if (request->model.size)
        self->request.model.bytes = memcpy(self->model, request->model.bytes, request->model.size);
    find_model(call, (nd_string){0}, (nd_string){0});
}
