#include <inttypes.h>
#include <stdio.h>

#include "server/control/control.h"

enum {
    LIGHT_VERSIONS = 64 /* whose figures the loop writes by itself, in a few hundred microseconds */
};

/* The context of the request of a call for all models. */
typedef struct job {
    const ProtobufCMessageDescriptor *schema;
    size_t count;
    bd_version *versions[]; /* a listing of each */
} job;

static void add_duration(const bd_document *parent, const char *key, bd_duration duration)
{
    bd_document item = bd_document_object(parent, key);
    bd_document_unsigned(&item, "count", duration.count);
    bd_document_unsigned(&item, "ns", duration.ns);
    bd_document_close(&item);
}

static void add_compute(const bd_document *parent, const bd_compute_stats *compute)
{
    add_duration(parent, "compute_input", compute->input);
    add_duration(parent, "compute_infer", compute->infer);
    add_duration(parent, "compute_output", compute->output);
}

static void add_model(const bd_document *list, const char *name, const char *number, const bd_stats *stats)
{
    bd_document model = bd_document_object(list, NULL);
    bd_document_text(&model, "name", name);
    bd_document_text(&model, "version", number);
    bd_document_unsigned(&model, "last_inference", stats->last_inference_ms);
    bd_document_unsigned(&model, "inference_count", stats->inference_count);
    bd_document_unsigned(&model, "execution_count", stats->execution_count);

    bd_document requests = bd_document_object(&model, "inference_stats");
    add_duration(&requests, "success", stats->success);
    add_duration(&requests, "fail", stats->fail);
    add_duration(&requests, "queue", stats->queue);
    add_compute(&requests, &stats->compute);
    add_duration(&requests, "cache_hit", stats->cache_hit);
    add_duration(&requests, "cache_miss", stats->cache_miss);
    bd_document_close(&requests);

    bd_document batches = bd_document_list(&model, "batch_stats");
    for (size_t size_class = 0; size_class < BD_COUNT(stats->batches); size_class++) {
        if (stats->batches[size_class].infer.count == 0)
            continue;
        bd_document batch = bd_document_object(&batches, NULL);
        bd_document_unsigned(&batch, "batch_size", bd_stats_batch_size(size_class));
        add_compute(&batch, &stats->batches[size_class]);
        bd_document_close(&batch);
    }
    bd_document_close(&batches);
    bd_document responses = bd_document_object(&model, "response_stats");
    bd_document_close(&responses);
    bd_document memory = bd_document_list(&model, "memory_usage");
    bd_document_close(&memory);
    bd_document_close(&model);
}

static void add_version(const bd_document *list, const bd_version *version)
{
    bd_stats stats;
    bd_queue_stats(bd_version_infer(version)->queue, &stats);
    add_model(list, version->name, version->number, &stats);
}

/* `number` is empty for all of its versions. */
static void add_entry(const bd_document *list, const bd_entry *entry, nd_string number)
{
    for (size_t i = entry->versions.count; i-- > 0;)
        if (!number.size || bd_string_is(number, entry->versions.items[i]->number))
            add_version(list, entry->versions.items[i]);
    bd_tally tally;
    for (size_t cursor = 0; bd_tallies_next(entry->tallies, &cursor, &tally);) {
        char text[BD_NUMBER_SIZE + 1];
        snprintf(text, sizeof text, "%" PRIu64, tally.version);
        add_model(list, entry->name, text, &tally.stats);
    }
}

/* One that was evicted keeps its figures, so asking for them by name need not load it. */
bd_status bd_get_stats(const bd_control_request *request, bd_error *err)
{
    const bd_repository *repository = request->loop->calls.repository;
    const bd_entry *named = bd_repository_resolve(repository, request->model);
    if (!named || !named->tallies || request->version.size) {
        BD_TRY(bd_control_need(request, named, err));
        bd_status status =
            bd_repository_find(repository, request->model, request->version, &(bd_version *){NULL}, err);
        if (!named || status != BD_OK)
            return status;
    }

    bd_document root = bd_document_object(BD_DOCUMENT(request->reply, request->schema), NULL);
    bd_document list = bd_document_list(&root, "model_stats");
    add_entry(&list, named, request->version);
    bd_document_close(&list);
    return bd_document_finish(&root, err);
}

static bd_status write_all(bd_call *call, bd_error *err)
{
    BD_AUTO_FREE job *self = BD_TAKE(call->request.context);
    bd_document root = bd_document_object(BD_DOCUMENT(&call->reply, self->schema), NULL);
    bd_document list = bd_document_list(&root, "model_stats");
    for (size_t i = 0; i < self->count; i++) {
        add_version(&list, self->versions[i]);
        bd_version_unlist(self->versions[i]); /* if this is on the loop, its snapshot has it still */
    }
    bd_document_close(&list);
    return bd_document_finish(&root, err);
}

void bd_call_all_stats(bd_call *call, const ProtobufCMessageDescriptor *schema)
{
    bd_call_begin(call);
    call->ignores_cancel = true; /* the step must run, to give the versions back */
    const bd_repository *repository = call->calls->repository;
    size_t count = 0;
    for (size_t i = 0; i < repository->count; i++)
        count += repository->entries[i].versions.count;
    job *self = call->request.context = malloc(sizeof *self + count * sizeof(bd_version *));
    if (!self) {
        call->request.error.status = bd_no_memory(&call->request.error);
        bd_call_end(call);
        return;
    }
    *self = (job){schema};
    for (const bd_entry *entry = repository->entries; entry < repository->entries + repository->count;
         entry++)
        for (size_t i = entry->versions.count; i-- > 0;)
            self->versions[self->count++] = bd_version_list(entry->versions.items[i]);
    bd_call_step(call, write_all, count > LIGHT_VERSIONS, bd_call_end);
}
