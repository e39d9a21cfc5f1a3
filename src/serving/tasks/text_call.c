/* The steps of a text call: read, find the model, tokenize, run as a fan-out, write. */
#include "serving/tasks/text_call.h"

#include <math.h>

#include "batching/fanout.h"
#include "core/ops/create.h"
#include "serving/tasks/text_member.h"

/* What the loop takes on by itself, in at most a few hundred microseconds. */
enum {
    LIGHT_TO_READ = 32 << 10, /* bytes */
    LIGHT_TO_TOKENIZE = 4 << 10,
    LIGHT_TO_WRITE = 64 << 10,
    LIGHT_TEXTS = 2, /* each new length has its shapes worked out */
};

/* The context of the call's request, until it ends. */
typedef struct job {
    bd_fanout fanout; /* first, so that its observers can cast it back */
    bd_call *call;
    const bd_text_api *api;
    bd_text_request request;
    nd_array answers; /* a row for each text */
    atomic_bool is_half_done;
    nd_buffer *memory;
} job;

static const bd_text_model *model_of(const job *self)
{
    return (const bd_text_model *)self->call->servable;
}

static void end(bd_call *call)
{
    job *self = BD_TAKE(call->request.context);
    bd_status status = call->request.error.status;
    bool is_counted = self->fanout.queue;
    if (is_counted)
        bd_fanout_close(&self->fanout, status);
    if (status != BD_OK)
        bd_bytes_release(&call->reply);
    bd_text_request_release(&self->request);
    nd_release(&self->answers);
    nd_buffer_release(self->memory);
    (status == BD_OK || is_counted ? bd_call_end : bd_call_refuse)(call);
}

/* The best first, and equals in the order given. Logits stay apart where their sigmoids would be equal. */
static int compare_ranks(const void *first, const void *second)
{
    const bd_text_rank *a = first, *b = second;
    float left = fmaxf(a->logit, -INFINITY), right = fmaxf(b->logit, -INFINITY); /* NaN goes last */
    return left != right ? (left > right ? -1 : 1) : (a->index > b->index) - (a->index < b->index);
}

static bd_status rank(const bd_text_request *request, const float *logits, nd_buffer **out, bd_error *err)
{
    BD_TRY(nd_buffer_new(request->count * sizeof(bd_text_rank), out, err));
    bd_text_rank *ranking = nd_buffer_data(*out);
    bool is_scaled = request->readout.scaling == BD_SCALE_UNIT;
    for (size_t i = 0; i < request->count; i++)
        ranking[i] =
            (bd_text_rank){i, logits[i], is_scaled ? (float)(1 / (1 + exp(-(double)logits[i]))) : logits[i]};
    qsort(ranking, request->count, sizeof *ranking, compare_ranks);
    return BD_OK;
}

static bd_status write_reply(bd_call *call, bd_error *err)
{
    job *self = call->request.context;
    nd_buffer *ranking = NULL;
    if (self->request.task == BD_TASK_RERANK)
        BD_TRY(rank(&self->request, self->answers.data, &ranking, err));
    bd_text_answer answer = {call->version->name, self->answers.data,
                             ranking ? nd_buffer_data(ranking) : NULL, .arrival_ns = call->arrival_ns};
    bd_status status = self->api->write(&self->request, &answer, &call->reply, err);
    nd_buffer_release(ranking);
    bd_bytes_release(&call->body); /* giving a large one back to the system takes time too */
    return status;
}

static void reply(bd_call *call)
{
    job *self = call->request.context;
    if (self->fanout.error.status != BD_OK)
        call->request.error = self->fanout.error;
    if (call->request.error.status != BD_OK)
        end(call);
    else
        bd_call_step(call, write_reply, self->api->reply_size(&self->request) > LIGHT_TO_WRITE, end);
}

static size_t bytes_of(const bd_text_member *member)
{
    return nd_buffer_footprint(member->memory) + bd_infer_footprint(&member->infer);
}

static bd_status make_member(bd_fanout *fanout, size_t index, bd_request **out, bd_error *err)
{
    const job *self = (job *)fanout;
    bd_sequence sequence = bd_text_request_sequence(&self->request, model_of(self), index);
    bd_text_member *member;
    BD_TRY(bd_text_member_new(model_of(self), &sequence, &member, err));
    member->index = index;
    member->request.memory = &self->call->memory;
    bd_reservation_charge(member->request.memory, bytes_of(member));
    *out = &member->request;
    return BD_OK;
}

static bd_status take_member(bd_fanout *fanout, bd_request *request, bd_error *err)
{
    const job *self = (job *)fanout;
    BD_AUTO(bd_text_member) member = (bd_text_member *)request;
    bd_reservation_shrink(request->memory, bytes_of(member));
    if (request->error.status != BD_OK)
        return BD_OK;
    const bd_readout *readout = &self->request.readout;
    float *row = (float *)self->answers.data + member->index * readout->dimensions;
    return bd_text_member_read(member, model_of(self), readout, row, err);
}

/* The fan-out may end before or after the step that started it. The later of the two moves the call on. */
static void join(bd_fanout *fanout)
{
    job *self = (job *)fanout;
    if (atomic_exchange(&self->is_half_done, true))
        bd_call_resume(self->call, reply);
}

static void after_start(bd_call *call)
{
    job *self = call->request.context;
    if (call->request.error.status != BD_OK)
        end(call);
    else if (self->request.count)
        join(&self->fanout);
    else
        reply(call);
}

/* It first reserves all that the call will need, so that no work is done for a reply that cannot be held. */
static bd_status start(bd_call *call, bd_error *err)
{
    job *self = call->request.context;
    bd_text_request *request = &self->request;
    BD_TRY(bd_text_request_tokenize(request, model_of(self), &call->memory, err));
    if (!request->returns_documents)
        bd_call_drop_body(call);
    size_t answer_bytes = request->count * request->readout.dimensions * sizeof(float);
    if (bd_reserve(&call->memory, answer_bytes + self->api->reply_size(request), err) != BD_OK)
        return bd_error_prefix(err, "%zu texts", request->count);
    nd_shape shape = {.rank = 2, .dims = {(int64_t)request->count, (int64_t)request->readout.dimensions}};
    BD_TRY(nd_empty(ND_F32, &shape, ND_C, &self->answers, ND_HOST(err)));
    if (request->count) /* a list of no documents has nothing to run */
        bd_fanout_start(&self->fanout);
    return BD_OK;
}

void bd_text_call_submit(bd_call *call)
{
    job *self = call->request.context;
    size_t count = self->request.count;
    self->fanout = (bd_fanout){count, make_member, take_member, join};
    if (count &&
        bd_fanout_open(&self->fanout, call->servable->queue, call->arrival_ns, &call->request.error) != BD_OK)
        end(call);
    else
        bd_call_step(call, start, call->body.size > LIGHT_TO_TOKENIZE || count > LIGHT_TEXTS, after_start);
}

void bd_text_call_cancel(bd_call *call)
{
    job *self = call->request.context;
    if (self && self->fanout.queue)
        bd_fanout_cancel(&self->fanout);
}

static bd_status read_request(bd_call *call, bd_error *err)
{
    job *self = call->request.context;
    return self->api->read(&self->request, &call->body, err);
}

static void find_model(bd_call *call)
{
    job *self = call->request.context;
    bd_error *err = &call->request.error;
    if (call->is_cancelled)
        bd_error_set(err, BD_CANCELLED, BD_CLIENT_LEFT);
    if (err->status == BD_OK)
        err->status = self->api->find(call->calls->repository, &self->request, &call->version, err);
    if (call->version)
        bd_version_ref(call->version);
    if (err->status == BD_OK)
        bd_call_submit(call, self->request.task);
    else
        end(call);
}

void bd_call_text(bd_call *call, bd_task task, const bd_text_api *api, nd_string model)
{
    bd_call_begin(call);
    nd_buffer *memory;
    if (nd_buffer_new(sizeof(job) + model.size, &memory, &call->request.error) != BD_OK) {
        bd_call_end(call);
        return;
    }
    job *self = call->request.context = nd_buffer_data(memory);
    *self = (job){
        .call = call,
        .api = api,
        .request = {task, bd_config_number(call->calls->config, BD_KEY_MAX_TEXTS)},
        .memory = memory,
    };
    if (model.size)
        self->request.model = (nd_string){memcpy(self + 1, model.bytes, model.size), model.size};
    bd_call_step(call, read_request, call->body.size > LIGHT_TO_READ, find_model);
}
