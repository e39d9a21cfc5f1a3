#include "server/metrics/metrics.h"

#include <unistd.h>

#include "base/line_writer.h"
#include "server/metrics/versions.h"
#include "server/trace/tracer.h"

enum {
    LIGHT_VERSIONS = 16 /* whose series the loop writes by itself, in a few hundred microseconds */
};

typedef struct page {
    bd_bytes *out;
    size_t model_count;
    bd_version **versions;  /* a listing of each */
    bd_bytes evicted, rest; /* the parts that the loop has written */
} page;

/* Each model that is known shows, even one that has never served. But thousands may be on demand, so those
 * are only counted until they have a state of their own. */
static void write_states(const bd_repository *repository, bd_bytes *out)
{
    static const bd_metric failed = {"batchd_model_load_failed", "gauge",
                                     "1 if the model's last load failed, even if an older version serves."};
    static const bd_metric state = {"batchd_model_state", "gauge", "1, for the state of a model."};
    static const bd_metric counts = {"batchd_models", "gauge", "Models in each state."};
    static const char *const names[BD_MODEL_STATE_COUNT] = {"loaded", "loading", "on_demand",
                                                            "failed", "skipped", "unloaded"};
    const bd_entry *end = repository->entries + repository->count;
    bd_metrics_family(out, &failed);
    for (const bd_entry *entry = repository->entries; entry < end; entry++) {
        if (bd_entry_state(entry) == BD_MODEL_ON_DEMAND)
            continue;
        bd_metrics_model_label(out, failed.name, entry);
        bd_bytes_text(out, "\"} ");
        bd_metrics_count(out, entry->has_failed);
    }
    bd_metrics_family(out, &state);
    for (const bd_entry *entry = repository->entries; entry < end; entry++) {
        if (bd_entry_state(entry) == BD_MODEL_ON_DEMAND)
            continue;
        bd_metrics_model_label(out, state.name, entry);
        BD_METRICS_WRITE(out, "\",state=\"", names[bd_entry_state(entry)], "\"} 1\n");
    }
    bd_metrics_family(out, &counts);
    for (size_t i = 0; i < BD_MODEL_STATE_COUNT; i++) {
        BD_METRICS_WRITE(out, counts.name, "{state=\"", names[i], "\"} ");
        bd_metrics_count(out, repository->counts.states[i]);
    }
}

static void write_devices(bd_bytes *out)
{
    static const bd_metric families[] = {
        {"batchd_device_live_bytes", "gauge", "Memory in use on a GPU, and pinned for it."},
        {"batchd_device_cached_bytes", "gauge", "Such memory that is kept for reuse."},
        {"batchd_device_hits_total", "counter", "Allocations met from a GPU's cache."},
        {"batchd_device_misses_total", "counter", "Allocations met by its driver."},
    };
    for (size_t i = 0; i < BD_COUNT(families); i++) {
        bd_metrics_family(out, &families[i]);
        for (nd_device *device = nd_device_next(NULL); device; device = nd_device_next(device)) {
            nd_allocator_stats stats = nd_device_read_stats(device);
            BD_METRICS_WRITE(out, families[i].name, "{device=\"", nd_device_name(device), "\"} ");
            bd_metrics_count(out,
                             (uint64_t[]){stats.live_bytes, stats.cached_bytes, stats.hits, stats.misses}[i]);
        }
    }
}

static void write_connections(const bd_loop *loop, bd_bytes *out)
{
    static const bd_metric open = {"batchd_connections", "gauge", "Open connections of an event loop."};
    bd_metrics_family(out, &open);
    size_t number = 0;
    for (const bd_connections *each = loop->connections.first; each; each = each->next) {
        bd_bytes_format(out, "%s{loop=\"%zu\"} ", open.name, number++);
        bd_metrics_count(out, each->count);
    }
}

static void write_process(const bd_loop *loop, bd_bytes *out)
{
    nd_allocator_stats allocator = nd_allocator_read_stats();
    size_t resident = 0;
    uv_resident_set_memory(&resident);
    bd_loader_figures models = bd_loader_read_figures(loop->service->loader);
    bd_span_counts spans = bd_tracer_counts(loop->service->tracer);
    bd_error ignored;
    const struct {
        bd_metric family;
        uint64_t value;
    } figures[] = {
        {{"batchd_ready", "gauge", "1 if the server is ready."},
         bd_loop_check_ready(loop, &ignored) == BD_OK},
        {{"batchd_repository_scan_failed", "gauge", "1 if the last look for changed models failed."},
         bd_loader_has_failed_scan(loop->service->loader)},
        {{"batchd_config_reload_failed", "gauge", "1 if the last reload kept the old settings."},
         loop->service->has_refused_config},
        {{"batchd_work_memory_bytes", "gauge", "Memory held by work in flight."},
         loop->calls.budget->usage.used},
        {{"batchd_work_memory_limit_bytes", "gauge", "The value of max_memory."},
         loop->calls.budget->usage.limit},
        {{"batchd_sequence_state_bytes", "gauge", "The part of work's memory that sequences hold."},
         loop->service->sequences.memory.bytes},
        {{"batchd_model_memory_bytes", "gauge", "What the loaded models count as."}, models.bytes},
        {{"batchd_model_memory_limit_bytes", "gauge", "The value of max_model_memory; 0 unless on demand."},
         models.byte_limit},
        {{"batchd_model_loads_total", "counter", "Models that were loaded."}, models.load_count},
        {{"batchd_model_evictions_total", "counter", "Models that were evicted."}, models.eviction_count},
        {{"batchd_load_waiting_requests", "gauge", "Requests waiting for a model to load."},
         loop->service->demands.waiting},
        {{"batchd_load_wait_failures_total", "counter", "Requests that asked for a load and got no model."},
         loop->service->demands.failures},
        {{"batchd_allocator_live_bytes", "gauge", "Memory of arrays and buffers."}, allocator.live_bytes},
        {{"batchd_allocator_cached_bytes", "gauge", "Memory kept for reuse."}, allocator.cached_bytes},
        {{"batchd_allocator_hits_total", "counter", "Allocations met from the cache."}, allocator.hits},
        {{"batchd_allocator_misses_total", "counter", "Allocations met by the system."}, allocator.misses},
        {{"batchd_log_lost_lines_total", "counter", "Lines that did not reach standard error."},
         bd_line_writer_lost_lines(STDERR_FILENO)},
        {{"batchd_access_log_lost_lines_total", "counter", "Lines that did not reach the access log."},
         bd_line_writer_lost_lines(STDOUT_FILENO)},
        {{"batchd_spans_sent_total", "counter", "Spans that otlp_endpoint has taken."}, spans.sent},
        {{"batchd_spans_dropped_total", "counter", "Spans that did not reach it."}, spans.dropped},
        {{"process_resident_memory_bytes", "gauge", "Resident memory."}, resident},
    };
    for (size_t i = 0; i < BD_COUNT(figures); i++) {
        bd_metrics_family(out, &figures[i].family);
        BD_METRICS_WRITE(out, figures[i].family.name, " ");
        bd_metrics_count(out, figures[i].value);
    }
}

static bd_status write_page(bd_call *call, bd_error *err)
{
    page *p = call->request.context;
    bool is_written = bd_metrics_versions(p->versions, p->model_count, &p->evicted, p->out);
    bd_bytes_add(p->out, p->rest.data, p->rest.size);
    for (size_t i = 0; i < p->model_count; i++) /* if this is on the loop, its snapshot has them still */
        bd_version_unlist(p->versions[i]);
    bool has_failed = !is_written || p->out->has_failed || p->evicted.has_failed || p->rest.has_failed;
    return has_failed ? bd_no_memory(err) : BD_OK;
}

static void end_page(bd_call *call)
{
    page *p = call->request.context;
    bd_bytes_release(&p->evicted);
    bd_bytes_release(&p->rest);
    free(p->versions);
    free(p);
    bd_call_end(call);
}

bd_status bd_call_metrics(bd_call *call, bd_error *err)
{
    const bd_repository *repository = call->calls->repository;
    size_t count = 0;
    for (size_t i = 0; i < repository->count; i++)
        count += repository->entries[i].versions.count;
    BD_AUTO_FREE bd_version **versions = calloc(count + 1, sizeof(bd_version *));
    page *p = call->request.context = versions ? malloc(sizeof *p) : NULL;
    if (!p)
        return bd_no_memory(err);
    *p = (page){.out = &call->reply, .versions = BD_TAKE(versions)};
    for (const bd_entry *entry = repository->entries; entry < repository->entries + repository->count;
         entry++) {
        for (size_t i = 0; i < entry->versions.count; i++)
            p->versions[p->model_count++] = bd_version_list(entry->versions.items[i]);
        bd_metrics_evicted(entry, &p->evicted);
    }
    write_states(repository, &p->rest);
    write_process(bd_loop_of(call), &p->rest);
    write_connections(bd_loop_of(call), &p->rest);
    write_devices(&p->rest);

    bd_call_begin(call);
    call->ignores_cancel = true; /* the step must run, to give the versions back */
    bd_call_step(call, write_page, count > LIGHT_VERSIONS, end_page);
    return BD_OK;
}
