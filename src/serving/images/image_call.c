/* The steps of an image call: find the model, look the file over, decode it, queue it, and write the labels.
 */
#include "serving/images/image_call.h"

#include <math.h>

#include "core/ops/copy.h"
#include "serving/call/waiting.h"
#include "serving/images/image_model.h"
#include "serving/tasks/task.h"

enum {
    LIGHT_TO_READ = 32 << 10, /* bytes, which the loop looks over by itself */
    LABEL_BYTES = 64,         /* a guess at one in the reply */
};

/* The context of the call's request. Until that is queued, only the loop frees it. */
typedef struct job {
    const bd_image_api *api;
    bd_image_request request;
    bd_image_file file;
    bd_image_plan plan;
    atomic_bool is_cancelled;
    bool is_counted; /* in the model's `decoding` */
    char model[];
} job;

static bd_image_model *model_of(const bd_call *call)
{
    return (bd_image_model *)call->servable;
}

static void stop_counting(bd_call *call)
{
    job *self = call->request.context;
    if (self->is_counted)
        model_of(call)->decoding--;
    self->is_counted = false;
}

static void refuse(bd_call *call)
{
    stop_counting(call);
    free(BD_TAKE(call->request.context));
    bd_call_refuse(call);
}

static bd_call *call_of(bd_request *request)
{
    return (bd_call *)((char *)request - offsetof(bd_call, request));
}

static void end(bd_request *request)
{
    free(BD_TAKE(request->context));
    bd_call_end(call_of(request));
}

static bd_status write_labels(bd_request *request, bd_error *err)
{
    const job *self = request->context;
    bd_call *call = call_of(request);
    const bd_image_model *model = model_of(call);
    const nd_array *output = &call->infer.outputs[model->output];
    size_t count = model->labels.count;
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
    stop_counting(call);
    if (has_failed(call))
        refuse(call);
    else if (bd_queue_submit(call->servable->queue, request, call->arrival_ns, &request->error) == BD_OK)
        call->is_queued = true;
    else
        end(request);
}

static bd_status decode(bd_call *call, bd_error *err)
{
    job *self = call->request.context;
    const bd_image_model *model = model_of(call);
    nd_context ctx = {.err = err, .is_cancelled = &self->is_cancelled};
    ND_AUTO values = {0};
    BD_TRY(nd_empty(ND_F32, &self->plan.shape, ND_C, &values, &ctx));
    BD_TRY(bd_image_processor_run(&model->processor, &self->file, &self->plan, values.data, &ctx));
    bd_call_drop_body(call);
    BD_TRY(bd_image_model_prepare(model, &values, &call->infer, &call->request, err));
    size_t count = model->labels.count;
    call->request.reply_bytes =
        count * (sizeof(bd_label_score) + sizeof(float)) + BD_MIN(count, self->request.top_k) * LABEL_BYTES;
    bd_call_hold_inputs(call);
    return BD_OK;
}

static void after_looking(bd_call *call)
{
    if (has_failed(call))
        refuse(call);
    else
        bd_call_step(call, decode, true, enqueue);
}

/* Reserves all that decoding will take, so that an image that cannot be held is refused at once. */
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
    size_t floats, converted = 0;
    BD_TRY(nd_shape_bytes(&self->plan.shape, ND_F32, &floats, err));
    if (dtype != ND_F32)
        BD_TRY(nd_shape_bytes(&self->plan.shape, dtype, &converted, err));
    if (bd_reserve(&call->memory, floats + converted + bd_image_resample_bytes(file, &self->plan.resize),
                   err) != BD_OK)
        return bd_error_prefix(err, "an image of %d by %d pixels", (int)file->width, (int)file->height);
    return BD_OK;
}

/* Until it is queued, a call counts against queue_limit all the same. */
void bd_image_call_submit(bd_call *call)
{
    bd_request *request = &call->request;
    request->memory = &call->memory;
    request->write_reply = write_labels;
    request->done = end;
    ((job *)request->context)->is_counted = true;
    size_t coming = model_of(call)->decoding++;
    if (bd_queue_check_place(call->servable->queue, request->sender, coming, &request->error) != BD_OK)
        refuse(call);
    else
        bd_call_step(call, look_over, call->body.size > LIGHT_TO_READ, after_looking);
}

void bd_image_call_cancel(bd_call *call)
{
    if (call->is_queued)
        bd_queue_cancel(call->servable->queue, &call->request);
    else if (call->request.context)
        ((job *)call->request.context)->is_cancelled = true;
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
