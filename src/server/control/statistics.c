#include "server/control/control.h"
#include "server/metrics/metrics.h"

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

static void add_model(const bd_document *list, const bd_version *version)
{
    bd_stats stats;
    bd_queue_stats(bd_version_infer(version)->queue, &stats);
    bd_document model = bd_document_object(list, NULL);
    bd_document_text(&model, "name", version->name);
    bd_document_text(&model, "version", version->number);
    bd_document_unsigned(&model, "last_inference", stats.last_inference_ms);
    bd_document_unsigned(&model, "inference_count", stats.inference_count);
    bd_document_unsigned(&model, "execution_count", stats.execution_count);

    bd_document requests = bd_document_object(&model, "inference_stats");
    add_duration(&requests, "success", stats.success);
    add_duration(&requests, "fail", stats.fail);
    add_duration(&requests, "queue", stats.queue);
    add_compute(&requests, &stats.compute);
    /* There is no response cache, but perf_analyzer reads these unchecked. */
    add_duration(&requests, "cache_hit", (bd_duration){0});
    add_duration(&requests, "cache_miss", (bd_duration){0});
    bd_document_close(&requests);

    bd_document batches = bd_document_list(&model, "batch_stats");
    for (size_t size_class = 0; size_class < BD_COUNT(stats.batches); size_class++) {
        if (stats.batches[size_class].infer.count == 0)
            continue;
        bd_document batch = bd_document_object(&batches, NULL);
        bd_document_unsigned(&batch, "batch_size", bd_stats_batch_size(size_class));
        add_compute(&batch, &stats.batches[size_class]);
        bd_document_close(&batch);
    }
    bd_document_close(&batches);
    bd_document responses = bd_document_object(&model, "response_stats");
    bd_document_close(&responses);
    bd_document memory = bd_document_list(&model, "memory_usage");
    bd_document_close(&memory);
    bd_document_close(&model);
}

bd_status bd_get_stats(const bd_control_request *request, bd_error *err)
{
    const bd_repository *repository = request->loop->calls.repository;
    bd_version *named = NULL;
    if (request->model.size)
        BD_TRY(bd_repository_find(repository, request->model, request->version, &named, err));

    bd_document root = bd_document_object(BD_DOCUMENT(request->reply, request->schema), NULL);
    bd_document list = bd_document_list(&root, "model_stats");
    for (const bd_entry *entry = repository->entries; entry < repository->entries + repository->count;
         entry++) {
        if (named && strcmp(entry->name, named->name) != 0)
            continue;
        for (size_t i = entry->versions.count; i-- > 0;)
            if (!named || !request->version.size || entry->versions.items[i] == named)
                add_model(&list, entry->versions.items[i]);
    }
    bd_document_close(&list);
    return bd_document_finish(&root, err);
}

bd_status bd_get_metrics(const bd_control_request *request, bd_error *err)
{
    return bd_metrics_write(request->loop, request->reply, err);
}
