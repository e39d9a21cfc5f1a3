/* A text call is read, given its model, tokenized, run as a fan-out and written. The steps that take time go
 * to libuv's threads when there is much to do, and the loop takes the call from each step to the next. */
#include "server/text/routes.h"

#include "batching/fanout.h"
#include "server/text/description.h"
#include "server/text/member.h"
#include "server/text/reply.h"

/* What the loop takes on by itself, in at most a few hundred microseconds. */
enum {
    LIGHT_TO_READ = 32 << 10, /* bytes */
    LIGHT_TO_TOKENIZE = 4 << 10,
    LIGHT_TO_WRITE = 64 << 10,
    LIGHT_TEXTS = 2, /* each new length has its shapes worked out */
};

typedef struct job job;
typedef bd_status step(job *self, bd_error *err);

struct job {
    bd_fanout fanout; /* first, so that its observers can cast it back */
    bd_call *call;
    bd_text_request request;
    nd_array answers; /* a row for each text */
    atomic_bool has_met;
    step *work;
    void (*next)(job *self);
    nd_buffer *memory;
};

static void end(job *self)
{
    bd_call *call = self->call;
    bd_status status = call->request.error.status;
    if (self->fanout.queue)
        bd_fanout_close(&self->fanout, status);
    else if (call->version && status != BD_OK)
        bd_queue_count_refusal(call->version->queue, status);
    if (status != BD_OK)
        bd_bytes_release(&call->reply);
    bd_bytes_release(&call->body);
    bd_text_request_release(&self->request);
    nd_release(&self->answers);
    nd_buffer_release(self->memory);
    call->cancel = NULL;
    bd_call_hold_reply(call);
    bd_call_hand_back(call);
}

static void do_step(uv_work_t *work)
{
    job *self = work->data;
    bd_error *err = &self->call->request.error;
    err->status = self->work(self, err);
}

static void after_step(uv_work_t *work, int result)
{
    job *self = BD_TAKE(work->data);
    bd_error *err = &self->call->request.error;
    if (result == UV_ECANCELED || (self->call->is_cancelled && !self->fanout.queue))
        bd_error_set(err, BD_CANCELLED, "the client closed the connection");
    (err->status == BD_OK ? self->next : end)(self);
}

/* Has `next` follow on the loop, unless the work fails. */
static void take_step(job *self, step *work, bool is_heavy, void (*next)(job *self))
{
    bd_call *call = self->call;
    self->work = work;
    self->next = next;
    call->work.data = self;
    if (is_heavy) {
        uv_queue_work(call->service->loop, &call->work, do_step, after_step);
    } else {
        do_step(&call->work);
        after_step(&call->work, 0);
    }
}

static bd_status write_reply(job *self, bd_error *err)
{
    bd_call *call = self->call;
    bd_status status =
        bd_text_reply_write(&self->request, call->version, self->answers.data, &call->reply, err);
    bd_bytes_release(&call->body); /* giving a large one back to the system takes time too */
    return status;
}

static void answer(bd_call *call)
{
    job *self = call->request.context;
    if (self->fanout.error.status == BD_OK) {
        take_step(self, write_reply, bd_text_reply_size(&self->request) > LIGHT_TO_WRITE, end);
    } else {
        call->request.error = self->fanout.error;
        end(self);
    }
}

static size_t bytes_of(const bd_text_member *member)
{
    return nd_buffer_footprint(member->memory) + bd_infer_footprint(&member->infer);
}

static bd_status make_member(bd_fanout *fanout, size_t index, bd_request **out, bd_error *err)
{
    const job *self = (job *)fanout;
    const bd_version *version = self->call->version;
    bd_sequence sequence = bd_text_request_sequence(&self->request, version->text, index);
    bd_text_member *member;
    BD_TRY(bd_text_member_new(version, &sequence, &member, err));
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
    return bd_text_member_read(member, self->call->version->text, readout, row, err);
}

/* The fan-out may end before or after the step that started it. The later of the two moves the call on. */
static void meet(bd_fanout *fanout)
{
    job *self = (job *)fanout;
    if (atomic_exchange(&self->has_met, true))
        bd_call_hand_back(self->call);
}

static void await_fanout(job *self)
{
    self->call->resume = answer;
    meet(&self->fanout);
}

/* It also reserves all that the call will need, so that no work is done for a reply that cannot be held. */
static bd_status tokenize(job *self, bd_error *err)
{
    bd_call *call = self->call;
    bd_text_request *request = &self->request;
    call->infer = (bd_infer){.memory = &call->memory};
    BD_TRY(bd_text_request_tokenize(request, call->version->text, &call->infer, err));
    if (!request->returns_documents)
        bd_call_drop_body(call);
    size_t answer_bytes = request->count * request->readout.dimensions * sizeof(float);
    if (bd_infer_reserve(&call->infer, answer_bytes + bd_text_reply_size(request), err) != BD_OK)
        return bd_error_prefix(err, "%zu texts", request->count);
    nd_shape shape = {.rank = 2, .dims = {(int64_t)request->count, (int64_t)request->readout.dimensions}};
    return nd_empty(ND_F32, &shape, ND_C, &self->answers, err);
}

static bd_status start(job *self, bd_error *err)
{
    BD_TRY(tokenize(self, err));
    bd_fanout_start(&self->fanout);
    return BD_OK;
}

static bd_version *text_version(const bd_entry *entry)
{
    bd_version *version = entry->versions.count ? entry->versions.items[0] : NULL;
    return version && bd_takes_text(version) ? version : NULL;
}

/* Clients are often given a model's id on the hub, which has its publisher before the name. */
static bd_status find_named(const bd_repository *repository, nd_string name, bd_version **out, bd_error *err)
{
    const char *slash = memrchr(name.bytes, '/', name.size);
    if (slash && !bd_repository_entry(repository, name))
        name = (nd_string){slash + 1, (size_t)(name.bytes + name.size - slash - 1)};
    bd_status status = bd_repository_find(repository, name, (nd_string){0}, out, err);
    if (status == BD_NOT_FOUND)
        bd_error_prefix(err, "no such model (GET /v1/models lists them)");
    return status == BD_OK ? bd_text_model_check(*out, err) : status;
}

static bd_status find_only(const bd_repository *repository, bd_text_task task, bd_version **out,
                           bd_error *err)
{
    size_t count = 0;
    bd_version *found = NULL;
    for (size_t i = 0; i < repository->count; i++) {
        bd_version *version = text_version(&repository->entries[i]);
        if (version && version->text->task == task && !count++)
            found = version;
    }
    if (count == 0)
        return bd_fail(err, BD_INVALID,
                       "no model serves this route, which needs the folder of %s with its tokenizer.json",
                       task == BD_TEXT_EMBED ? "an embedding model" : "a cross-encoder");
    if (count > 1)
        return bd_fail(err, BD_INVALID, "\"model\" is missing, and %zu models serve this route", count);
    *out = found;
    return BD_OK;
}

static bd_status take_place(job *self, bd_error *err)
{
    bd_call *call = self->call;
    const bd_text_request *request = &self->request;
    const bd_repository *repository = &call->service->repository;
    bd_status status = request->model.size ? find_named(repository, request->model, &call->version, err)
                                           : find_only(repository, request->task, &call->version, err);
    if (!call->version)
        return status;
    bd_version_ref(call->version);
    BD_TRY(status);
    if (call->version->text->task != request->task)
        return bd_fail(err, BD_INVALID, "model \"%s\" is %s", call->version->name,
                       request->task == BD_TEXT_EMBED ? "a cross-encoder; it serves /v1/rerank"
                                                      : "an embedding model; it serves /v1/embeddings");
    bd_reservation_join(&call->memory, bd_queue_account(call->version->queue));
    self->fanout = (bd_fanout){request->count, make_member, take_member, meet};
    return request->count ? bd_fanout_open(&self->fanout, call->version->queue, call->arrival_ns, err)
                          : BD_OK;
}

/* A list of no documents has nothing to run. */
static void answer_at_once(job *self)
{
    answer(self->call);
}

static void admit(job *self)
{
    bd_call *call = self->call;
    bool is_heavy = call->body.size > LIGHT_TO_TOKENIZE || self->request.count > LIGHT_TEXTS;
    if (take_place(self, &call->request.error) != BD_OK)
        end(self);
    else if (self->request.count)
        take_step(self, start, is_heavy, await_fanout);
    else
        take_step(self, tokenize, is_heavy, answer_at_once);
}

static bd_status read_request(job *self, bd_error *err)
{
    return bd_text_request_read(&self->request, &self->call->body, err);
}

static void cancel(bd_call *call)
{
    job *self = call->request.context;
    if (self->fanout.queue)
        bd_fanout_cancel(&self->fanout);
}

static void begin(bd_call *call, bd_text_task task)
{
    bd_call_begin(call);
    nd_buffer *memory;
    if (nd_buffer_new(sizeof(job), &memory, &call->request.error) != BD_OK) {
        bd_call_hand_back(call);
        return;
    }
    job *self = call->request.context = nd_buffer_data(memory);
    *self = (job){
        .call = call,
        .request = {task, bd_config_number(call->service->config, BD_KEY_MAX_TEXTS)},
        .memory = memory,
    };
    call->cancel = cancel;
    take_step(self, read_request, call->body.size > LIGHT_TO_READ, admit);
}

void bd_call_embed(bd_call *call)
{
    begin(call, BD_TEXT_EMBED);
}

void bd_call_rerank(bd_call *call)
{
    begin(call, BD_TEXT_RERANK);
}

static void list_models(const bd_repository *repository, bd_bytes *reply)
{
    bd_bytes_text(reply, "{\"object\":\"list\",\"data\":[");
    for (size_t i = 0, listed = 0; i < repository->count; i++) {
        const bd_version *version = text_version(&repository->entries[i]);
        if (version) {
            bd_bytes_text(reply, listed++ ? "," : "");
            bd_text_model_describe(version, reply);
        }
    }
    bd_bytes_text(reply, "]}");
}

bd_status bd_get_text_models(const bd_control_request *request, bd_error *err)
{
    const bd_repository *repository = &request->service->repository;
    bd_version *version = NULL;
    if (request->model.size) {
        BD_TRY(find_named(repository, request->model, &version, err));
        bd_text_model_describe(version, request->reply);
    } else {
        list_models(repository, request->reply);
    }
    return BD_OK;
}
