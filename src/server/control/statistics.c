#include "server/codec/document.h"
#include "server/control/control.h"
#include "server/metrics/metrics.h"

static void add_duration(bd_document *document, cJSON *parent, const char *key, bd_duration duration)
{
    cJSON *item = bd_document_add(document, parent, key, cJSON_CreateObject());
    bd_document_add(document, item, "count", bd_item_count(duration.count));
    bd_document_add(document, item, "ns", bd_item_count(duration.ns));
}

static void add_compute(bd_document *document, cJSON *parent, const bd_compute_stats *compute)
{
    add_duration(document, parent, "compute_input", compute->input);
    add_duration(document, parent, "compute_infer", compute->infer);
    add_duration(document, parent, "compute_output", compute->output);
}

static void add_model(bd_document *document, cJSON *list, const bd_version *version)
{
    bd_stats stats;
    bd_queue_stats(version->queue, &stats);
    cJSON *model = bd_document_add(document, list, NULL, cJSON_CreateObject());
    bd_document_add(document, model, "name", bd_item_text(version->name));
    bd_document_add(document, model, "version", bd_item_text(version->number));
    bd_document_add(document, model, "last_inference", bd_item_count(stats.last_inference_ms));
    bd_document_add(document, model, "inference_count", bd_item_count(stats.inference_count));
    bd_document_add(document, model, "execution_count", bd_item_count(stats.execution_count));

    cJSON *requests = bd_document_add(document, model, "inference_stats", cJSON_CreateObject());
    add_duration(document, requests, "success", stats.success);
    add_duration(document, requests, "fail", stats.fail);
    add_duration(document, requests, "queue", stats.queue);
    add_compute(document, requests, &stats.compute);
    /* There is no response cache, but perf_analyzer reads these unchecked. */
    add_duration(document, requests, "cache_hit", (bd_duration){0});
    add_duration(document, requests, "cache_miss", (bd_duration){0});

    cJSON *batches = bd_document_add(document, model, "batch_stats", cJSON_CreateArray());
    for (size_t size_class = 0; size_class < BD_COUNT(stats.batches); size_class++) {
        if (stats.batches[size_class].infer.count == 0)
            continue;
        cJSON *batch = bd_document_add(document, batches, NULL, cJSON_CreateObject());
        bd_document_add(document, batch, "batch_size", bd_item_count(bd_stats_batch_size(size_class)));
        add_compute(document, batch, &stats.batches[size_class]);
    }
    bd_document_add(document, model, "response_stats", cJSON_CreateObject());
    bd_document_add(document, model, "memory_usage", cJSON_CreateArray());
}

bd_status bd_get_stats(const bd_control_request *request, bd_error *err)
{
    const bd_repository *repository = &request->service->repository;
    bd_version *named = NULL;
    if (request->model.size)
        BD_TRY(bd_repository_find(repository, request->model, request->version, &named, err));

    bd_document document = {0};
    cJSON *root = bd_document_add(&document, NULL, NULL, cJSON_CreateObject());
    cJSON *list = bd_document_add(&document, root, "model_stats", cJSON_CreateArray());
    for (const bd_entry *entry = repository->entries; entry < repository->entries + repository->count;
         entry++) {
        if (named && strcmp(entry->name, named->name) != 0)
            continue;
        for (size_t i = entry->versions.count; i-- > 0;)
            if (!named || !request->version.size || entry->versions.items[i] == named)
                add_model(&document, list, entry->versions.items[i]);
    }
    return bd_document_write(&document, request->reply, err);
}

bd_status bd_get_metrics(const bd_control_request *request, bd_error *err)
{
    return bd_metrics_write(request->service, request->reply, err);
}
