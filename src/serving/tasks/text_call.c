/* The steps of a text call: read, find the model, tokenize, run as a fan-out, write. */
#include "serving/tasks/text_call.h"

#include "batching/fanout.h"
#include "serving/call/waiting.h"
#include "serving/tasks/task.h"
#include "serving/tasks/text_cache.h"
#include "serving/tasks/text_member.h"

/* What the loop takes on by itself, in at most a few hundred microseconds. */
enum {
    LIGHT_TO_READ = 32 << 10, /* bytes */
    LIGHT_TO_TOKENIZE = 1 << 10,
    LIGHT_TO_WRITE = 64 << 10,
    LIGHT_TEXTS = 2,           /* each new length has its shapes worked out */
    LIGHT_READOUT = 256 << 10, /* as in a bd_reading_cost */
};

/* The context of the call's request, until it ends. */
typedef struct job {
    bd_fanout fanout; /* first, so that its observers can cast it back */
    bd_call *call;
    const bd_text_api *api;
    bd_text_request request;
    bd_answer_plan plan;
    nd_buffer *slots;   /* of the answer, one for each text */
    size_t reply_bytes; /* that are reserved */
    bd_bytes missed;    /* with a response cache: the index of the text that each member stands for */
    bd_duration hits;
    _Atomic uint64_t miss_count, miss_ns;
    atomic_bool is_half_done;
    nd_buffer *memory;
} job;

static const bd_text_model *model_of(const job *self)
{
    return (const bd_text_model *)self->call->servable;
}

static const bd_text_task *task_of(const job *self)
{
    return bd_text_task_of(self->request.task);
}

static void release_answer(job *self)
{
    bd_text_result *results = self->slots && task_of(self)->has_results ? nd_buffer_data(self->slots) : NULL;
    for (size_t i = 0; i < self->request.count && results; i++)
        nd_buffer_release(results[i].memory);
    nd_buffer_release(BD_TAKE(self->slots));
}

static void end(bd_call *call)
{
    job *self = BD_TAKE(call->request.context);
    bd_status status = call->request.error.status;
    bool is_counted = self->fanout.queue;
    if (is_counted)
        bd_fanout_close(&self->fanout, status);
    if (self->hits.count || self->miss_count)
        bd_queue_count_lookups(self->fanout.queue, self->hits,
                               (bd_duration){self->miss_count, self->miss_ns});
    call->trace.text_count = self->request.count;
    call->trace.cache_hits = self->hits.count;
    if (status == BD_OK) {
        bd_text_model *model = (bd_text_model *)call->servable;
        model->token_count += self->request.token_count;
        model->truncated_count += self->request.truncated_count;
    } else {
        bd_bytes_release(&call->reply);
    }
    bd_bytes_release(&self->missed);
    release_answer(self);
    bd_text_request_release(&self->request);
    nd_buffer_release(self->memory);
    (status == BD_OK || is_counted ? bd_call_end : bd_call_refuse)(call);
}

static bd_status write_reply(bd_call *call, bd_error *err)
{
    job *self = call->request.context;
    bd_call_mark(call, BD_MARK_ENCODING);
    bd_text_answer answer = {call->version->name, {nd_buffer_data(self->slots)}, call->arrival_ns};
    if (task_of(self)->finish)
        task_of(self)->finish(&self->request, answer.slots);
    bd_status status = self->api->write(&self->request, &answer, &call->reply, err);
    release_answer(self); /* giving large ones back to the system takes time too */
    bd_bytes_release(&call->body);
    bd_call_mark(call, BD_MARK_ENCODED);
    return status;
}

/* Reserves `more`, and what the reply is now known to need beyond what it has. */
static bd_status reserve_reply(job *self, size_t more, bd_error *err)
{
    size_t size = self->api->reply_size(&self->request);
    more += size - BD_MIN(size, self->reply_bytes);
    self->reply_bytes = BD_MAX(size, self->reply_bytes);
    if (more && bd_reserve(&self->call->memory, more, err) != BD_OK)
        return bd_error_prefix(err, "%zu texts", self->request.count);
    return BD_OK;
}

static bd_status count_results(job *self, bd_error *err)
{
    bd_text_request *request = &self->request;
    const bd_text_result *results = nd_buffer_data(self->slots);
    request->item_count = request->string_bytes = 0;
    for (size_t i = 0; i < request->count; i++) {
        request->item_count += results[i].count;
        request->string_bytes += results[i].string_bytes;
    }
    return reserve_reply(self, 0, err);
}

static void reply(bd_call *call)
{
    job *self = call->request.context;
    bd_error *err = &call->request.error;
    const bd_batch_times *times = &self->fanout.times;
    bd_call_mark_run(call, (bd_run_summary){times->start_ns, times->torn_ns, bd_batch_paused_ns(times)});
    if (self->fanout.error.status != BD_OK)
        *err = self->fanout.error;
    if (err->status == BD_OK && task_of(self)->has_results)
        err->status = count_results(self, err);
    if (err->status != BD_OK)
        end(call);
    else
        bd_call_step(call, write_reply, self->reply_bytes > LIGHT_TO_WRITE, end);
}

static bd_status name_text(const job *self, size_t index, bd_error *err)
{
    return bd_error_prefix(err, "%s[%zu]", self->request.texts_field, index);
}

/* `features` is NULL for a task that runs no model. */
static bd_status read_text(const job *self, size_t index, const nd_array *features, bd_error *err)
{
    bd_reading reading = {&self->request, model_of(self), index, features,
                          self->plan.result_bytes ? NULL : &self->call->memory};
    char *slot = (char *)nd_buffer_data(self->slots) + index * self->plan.slot_size;
    return task_of(self)->read(&reading, slot, err) == BD_OK ? BD_OK : name_text(self, index, err);
}

static bd_status read_output(job *self, size_t index, const nd_array *output, bd_error *err)
{
    bd_reading reading = {&self->request, model_of(self), index};
    ND_AUTO features = {0};
    if ((task_of(self)->reads_tokens ? bd_reading_tokens : bd_reading_vector)(&reading, output, &features,
                                                                              err) != BD_OK)
        return name_text(self, index, err);
    if (reading.model->servable.cache) {
        uint64_t start_ns = bd_now_ns();
        bd_text_cache_add(reading.model, &self->request, index, &features);
        self->miss_count++;
        self->miss_ns += bd_now_ns() - start_ns;
    }
    return read_text(self, index, &features, err);
}

/* Reads the texts that the response cache has, and leaves the others to the fan-out. */
static bd_status read_cached(job *self, bd_error *err)
{
    size_t count = self->request.count;
    BD_TRY(bd_reserve(&self->call->memory, count * sizeof(size_t), err));
    for (size_t i = 0; i < count && !self->fanout.has_failed; i++) {
        uint64_t start_ns = bd_now_ns();
        BD_AUTO(bd_cache_entry) entry = bd_text_cache_find(model_of(self), &self->request, i);
        if (entry) {
            bd_duration_add(&self->hits, (bd_duration){1, bd_now_ns() - start_ns});
            BD_TRY(read_text(self, i, bd_cache_entry_answer(entry), err));
        } else {
            self->miss_ns += bd_now_ns() - start_ns;
            bd_bytes_add(&self->missed, &i, sizeof i);
        }
    }
    bd_fanout_reduce(&self->fanout, self->missed.size / sizeof(size_t));
    return self->missed.has_failed ? bd_no_memory(err) : BD_OK;
}

static bd_status make_member(bd_fanout *fanout, size_t index, bd_request **out, bd_error *err)
{
    const job *self = (job *)fanout;
    if (self->missed.size)
        index = ((const size_t *)self->missed.data)[index];
    bd_sequence sequence = bd_text_request_sequence(&self->request, model_of(self), index);
    bd_text_member *member;
    BD_TRY(bd_text_member_new(model_of(self), &sequence, fanout->priority, &member, err));
    bd_reading_cost cost = bd_reading_estimate(model_of(self), member->length);
    if (task_of(self)->needs_places)
        cost.work += bd_text_at(&self->request, index)->source.size;
    /* The thread that runs a member reads it too, and the loop runs only those whose cost is complete. */
    member->request.is_complete &= cost.work <= LIGHT_READOUT;
    member->index = index;
    member->charged_bytes =
        nd_buffer_footprint(member->memory) + bd_infer_footprint(&member->infer) + cost.bytes;
    member->request.memory = &self->call->memory;
    bd_reservation_charge(member->request.memory, member->charged_bytes);
    *out = &member->request;
    return BD_OK;
}

static bd_status take_member(bd_fanout *fanout, bd_request *request, bd_error *err)
{
    job *self = (job *)fanout;
    BD_AUTO(bd_text_member) member = (bd_text_member *)request;
    ND_AUTO output = {0};
    bd_status status = BD_OK;
    if (request->error.status == BD_OK && !fanout->has_failed) {
        status = bd_text_member_output(member, model_of(self), &output, err);
        status = status == BD_OK ? read_output(self, member->index, &output, err) : status;
    }
    bd_reservation_shrink(request->memory, member->charged_bytes);
    return status;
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
    else if (self->fanout.queue)
        join(&self->fanout);
    else
        reply(call);
}

/* It first reserves all that the call is known to need, so that no work is done for a reply that cannot be
 * held. */
static bd_status start(bd_call *call, bd_error *err)
{
    job *self = call->request.context;
    bd_text_request *request = &self->request;
    const bd_text_task *task = task_of(self);
    BD_TRY(bd_text_request_tokenize(request, model_of(self), &call->memory, err));
    if (!request->returns_documents && !task->needs_places && task->runs_model)
        bd_call_drop_body(call);
    self->plan.slot_size = sizeof(bd_text_result);
    if (task->plan)
        BD_TRY(task->plan(request, model_of(self), &self->plan, err));
    size_t slot_bytes = request->count * self->plan.slot_size;
    BD_TRY(reserve_reply(self, slot_bytes + self->plan.result_bytes, err));
    BD_TRY(nd_buffer_new(slot_bytes, &self->slots, err));
    if (task->has_results)
        memset(nd_buffer_data(self->slots), 0, slot_bytes);
    for (size_t i = 0; i < request->count && !task->runs_model; i++)
        BD_TRY(read_text(self, i, NULL, err));
    if (self->fanout.queue && call->servable->cache)
        BD_TRY(read_cached(self, err));
    bd_call_mark(call, BD_MARK_DECODED);
    if (!self->fanout.queue)
        return BD_OK;
    if (self->fanout.count)
        bd_call_mark(call, BD_MARK_QUEUED);
    bd_fanout_start(&self->fanout);
    return BD_OK;
}

static bool is_heavy_to_start(const job *self)
{
    size_t size = self->call->body.size;
    return size > LIGHT_TO_TOKENIZE || self->request.count > LIGHT_TEXTS ||
           (self->call->servable->cache && bd_reading_estimate(model_of(self), size).work > LIGHT_READOUT);
}

void bd_text_call_submit(bd_call *call)
{
    job *self = call->request.context;
    size_t count = self->request.count;
    self->fanout =
        (bd_fanout){count,
                    make_member,
                    take_member,
                    join,
                    call->request.sender,
                    bd_queueing_priority(&model_of(self)->served->queueing, self->request.priority)};
    if (count && task_of(self)->runs_model &&
        bd_fanout_open(&self->fanout, call->servable->queue, call->arrival_ns, &call->request.error) != BD_OK)
        end(call);
    else
        bd_call_step(call, start, is_heavy_to_start(self), after_start);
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

static void find_model(bd_call *call, BD_UNUSED nd_string awaited_model, BD_UNUSED nd_string version)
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
    else if (self->request.awaited)
        bd_call_await(call, BD_TAKE(self->request.awaited), (nd_string){0}, find_model);
    else
        end(call);
}

static void after_reading(bd_call *call)
{
    find_model(call, (nd_string){0}, (nd_string){0});
}

void bd_call_text(bd_call *call, bd_task task, const bd_text_api *api, nd_string model)
{
    bd_call_begin(call);
    call->trace.operation = bd_task_name(task);
    bd_call_mark(call, BD_MARK_DECODING);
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
    bd_call_step(call, read_request, call->body.size > LIGHT_TO_READ, after_reading);
}
