#include "server/metrics/metrics.h"

#include <unistd.h>

#include "base/float_text.h"
#include "base/line_writer.h"
#include "server/trace/tracer.h"
#include "serving/tasks/text_model.h"

enum {
    LIGHT_VERSIONS = 16 /* whose series the loop writes by itself, in a few hundred microseconds */
};

/* One version's figures, read at one moment so that its series agree with each other. */
typedef struct model_stats {
    const bd_version *version;
    bd_stats stats;
} model_stats;

typedef struct page {
    bd_bytes *out;
    model_stats *models;
    size_t model_count;
    bd_version **versions;  /* a listing of each */
    bd_bytes evicted, rest; /* the parts that the loop has written */
} page;

typedef struct family {
    const char *name, *type, *help;
} family;

#define STAT(field) offsetof(bd_stats, field)

static const struct {
    family family;
    size_t offset;
    uint64_t divisor;
} per_model[] = {
    {{"nv_inference_request_success", "counter", "Requests answered."}, STAT(success.count), 1},
    {{"nv_inference_count", "counter", "Rows answered."}, STAT(inference_count), 1},
    {{"nv_inference_exec_count", "counter", "Batches run."}, STAT(execution_count), 1},
    {{"nv_inference_request_duration_us", "counter", "Microseconds from arrival to answer."},
     STAT(success.ns),
     BD_NS_PER_US},
    {{"nv_inference_queue_duration_us", "counter", "Microseconds that requests waited for a worker."},
     STAT(queue.ns),
     BD_NS_PER_US},
    {{"nv_inference_compute_input_duration_us", "counter",
      "Microseconds of stacking, charged to each request of a batch."},
     STAT(compute.input.ns),
     BD_NS_PER_US},
    {{"nv_inference_compute_infer_duration_us", "counter",
      "Microseconds of running, charged to each request of a batch."},
     STAT(compute.infer.ns),
     BD_NS_PER_US},
    {{"nv_inference_compute_output_duration_us", "counter",
      "Microseconds of tearing, charged to each request of a batch."},
     STAT(compute.output.ns),
     BD_NS_PER_US},
    {{"nv_inference_pending_request_count", "gauge", "Requests waiting for a worker."}, STAT(waiting), 1},
    {{"batchd_running_requests", "gauge", "Requests in a batch that is running."}, STAT(running), 1},
    {{"batchd_yields_total", "counter", "Pauses of its batches for shorter or more urgent ones."},
     STAT(yields.count),
     1},
};

typedef struct histogram {
    family family;
    size_t buckets_offset, sum_offset;
    const uint64_t *bounds;
    size_t bound_count;
    double unit;
} histogram;

static const histogram histograms[] = {
    {{"batchd_request_duration_seconds", "histogram", "Time from arrival to answer."},
     STAT(latency_buckets),
     STAT(success.ns),
     bd_time_bounds_ns,
     BD_TIME_BOUNDS,
     BD_NS_PER_S},
    {{"batchd_queue_duration_seconds", "histogram", "Time that a request waited for a worker."},
     STAT(queue_buckets),
     STAT(queue.ns),
     bd_time_bounds_ns,
     BD_TIME_BOUNDS,
     BD_NS_PER_S},
    {{"batchd_batch_rows", "histogram", "Rows in a batch."},
     STAT(row_buckets),
     STAT(inference_count),
     bd_row_bounds,
     BD_ROW_BOUNDS,
     1},
};

static const uint64_t *stat_at(const model_stats *model, size_t offset)
{
    return (const uint64_t *)((const char *)&model->stats + offset);
}

static void write_words(bd_bytes *out, const char *const *words)
{
    for (; *words; words++)
        bd_bytes_text(out, *words);
}
#define WRITE(out, ...) write_words((out), BD_NAMES(__VA_ARGS__))

static void write_family(bd_bytes *out, const family *f)
{
    WRITE(out, "# HELP ", f->name, " ", f->help, "\n# TYPE ", f->name, " ", f->type, "\n");
}

/* One byte that is not UTF-8 would make Prometheus drop the whole page. */
static void write_label_value(bd_bytes *out, const char *text)
{
    for (const char *end = strchr(text, '\0'); text < end;) {
        size_t length = bd_utf8_length(text, (size_t)(end - text));
        if (*text == '"' || *text == '\\')
            bd_bytes_text(out, "\\");
        if (length == 0 || *text == '\n')
            bd_bytes_text(out, length ? "\\n" : "\uFFFD");
        else
            bd_bytes_add(out, text, length);
        text += BD_MAX(length, 1);
    }
}

/* Up to the end of the label. */
static void write_model_label(bd_bytes *out, const char *name, const bd_entry *entry)
{
    WRITE(out, name, "{model=\"");
    write_label_value(out, entry->name);
}

/* Up to the value. `label` is a further one, or NULL. */
static void write_series(bd_bytes *out, const char *name, const char *suffix, const model_stats *model,
                         const char *label, const char *value)
{
    WRITE(out, name, suffix, "{model=\"");
    write_label_value(out, model->version->name);
    WRITE(out, "\",version=\"", model->version->number);
    if (label)
        WRITE(out, "\",", label, "=\"", value);
    bd_bytes_text(out, "\"} ");
}

static void write_count(bd_bytes *out, uint64_t count)
{
    bd_bytes_unsigned(out, count);
    bd_bytes_text(out, "\n");
}

typedef struct number_text {
    char text[BD_FLOAT_TEXT_SIZE];
} number_text;

static number_text in_units(uint64_t value, double unit)
{
    number_text number = {0};
    bd_format_f64((double)value / unit, number.text);
    return number;
}

static void write_histogram(bd_bytes *out, const histogram *h, const model_stats *model)
{
    uint64_t count = 0;
    for (size_t i = 0; i <= h->bound_count; i++) {
        number_text bound = i < h->bound_count ? in_units(h->bounds[i], h->unit) : (number_text){"+Inf"};
        count += stat_at(model, h->buckets_offset)[i];
        write_series(out, h->family.name, "_bucket", model, "le", bound.text);
        write_count(out, count);
    }
    write_series(out, h->family.name, "_sum", model, NULL, NULL);
    WRITE(out, in_units(*stat_at(model, h->sum_offset), h->unit).text, "\n");
    write_series(out, h->family.name, "_count", model, NULL, NULL);
    write_count(out, count);
}

static void write_failures(const page *p)
{
    static const family failures = {"nv_inference_request_failure", "counter", "Requests that failed."};
    static const char *const reasons[BD_FAILURE_COUNT] = {"REJECTED", "CANCELED", "BACKEND", "OTHER"};
    write_family(p->out, &failures);
    for (size_t m = 0; m < p->model_count; m++) {
        for (size_t reason = 0; reason < BD_FAILURE_COUNT; reason++) {
            write_series(p->out, failures.name, "", &p->models[m], "reason", reasons[reason]);
            write_count(p->out, p->models[m].stats.failures[reason]);
        }
    }
}

static void write_placements(const page *p)
{
    static const family placements = {"batchd_model_device", "gauge",
                                      "1, for the device that runs the model."};
    write_family(p->out, &placements);
    for (size_t m = 0; m < p->model_count; m++) {
        const nd_device *device = bd_version_infer(p->models[m].version)->device;
        write_series(p->out, placements.name, "", &p->models[m], "device",
                     device ? nd_device_name(device) : "cpu");
        write_count(p->out, 1);
    }
}

/* For the versions that have a response cache. */
static void write_caches(const page *p)
{
    static const family families[] = {
        {"nv_cache_num_hits_per_model", "counter", "Requests, or texts, that the response cache answered."},
        {"nv_cache_num_misses_per_model", "counter", "Those that it lacked, and the model answered."},
        {"nv_cache_hit_duration_per_model", "counter", "Microseconds of looking up the hits."},
        {"nv_cache_miss_duration_per_model", "counter", "Microseconds of looking up and adding the misses."},
        {"batchd_response_cache_bytes", "gauge", "Memory that the response cache holds."},
        {"batchd_response_cache_limit_bytes", "gauge", "The most that it may hold."},
    };
    for (size_t i = 0; i < BD_COUNT(families); i++) {
        write_family(p->out, &families[i]);
        for (size_t m = 0; m < p->model_count; m++) {
            const bd_cache *cache = bd_version_infer(p->models[m].version)->cache;
            if (!cache)
                continue;
            bd_duration hit = p->models[m].stats.cache_hit, miss = p->models[m].stats.cache_miss;
            write_series(p->out, families[i].name, "", &p->models[m], NULL, NULL);
            write_count(p->out,
                        (uint64_t[]){hit.count, miss.count, hit.ns / BD_NS_PER_US, miss.ns / BD_NS_PER_US,
                                     bd_cache_bytes(cache), bd_cache_limit(cache)}[i]);
        }
    }
}

/* For the versions that take text. */
static void write_texts(const page *p)
{
    static const family families[] = {
        {"batchd_text_tokens_total", "counter", "Tokens that the model read for answered requests."},
        {"batchd_text_truncated_total", "counter",
         "Texts of those requests that were cut to a length limit."},
    };
    for (size_t i = 0; i < BD_COUNT(families); i++) {
        write_family(p->out, &families[i]);
        for (size_t m = 0; m < p->model_count; m++) {
            const bd_text_model *text = bd_version_text(p->models[m].version);
            if (!text)
                continue;
            write_series(p->out, families[i].name, "", &p->models[m], NULL, NULL);
            write_count(p->out, (uint64_t[]){text->token_count, text->truncated_count}[i]);
        }
    }
}

static void write_sequences(const page *p)
{
    static const family sequences = {"batchd_sequences", "gauge", "Open sequences of a stateful model."};
    write_family(p->out, &sequences);
    for (size_t m = 0; m < p->model_count; m++) {
        const bd_sequence_table *table = bd_version_sequences(p->models[m].version);
        if (!table)
            continue;
        write_series(p->out, sequences.name, "", &p->models[m], NULL, NULL);
        write_count(p->out, table->open_count);
    }
}

/* Each model that is known shows, even one that has never served. But thousands may be on demand, so those
 * are only counted until they have a state of their own. */
static void write_states(const bd_repository *repository, bd_bytes *out)
{
    static const family failed = {"batchd_model_load_failed", "gauge",
                                  "1 if the model's last load failed, even if an older version serves."};
    static const family state = {"batchd_model_state", "gauge", "1, for the state of a model."};
    static const family counts = {"batchd_models", "gauge", "Models in each state."};
    static const char *const names[BD_MODEL_STATE_COUNT] = {"loaded", "loading", "on_demand",
                                                            "failed", "skipped", "unloaded"};
    const bd_entry *end = repository->entries + repository->count;
    write_family(out, &failed);
    for (const bd_entry *entry = repository->entries; entry < end; entry++) {
        if (bd_entry_state(entry) == BD_MODEL_ON_DEMAND)
            continue;
        write_model_label(out, failed.name, entry);
        bd_bytes_text(out, "\"} ");
        write_count(out, entry->has_failed);
    }
    write_family(out, &state);
    for (const bd_entry *entry = repository->entries; entry < end; entry++) {
        if (bd_entry_state(entry) == BD_MODEL_ON_DEMAND)
            continue;
        write_model_label(out, state.name, entry);
        WRITE(out, "\",state=\"", names[bd_entry_state(entry)], "\"} 1\n");
    }
    write_family(out, &counts);
    for (size_t i = 0; i < BD_MODEL_STATE_COUNT; i++) {
        WRITE(out, counts.name, "{state=\"", names[i], "\"} ");
        write_count(out, repository->counts.states[i]);
    }
}

static void write_devices(bd_bytes *out)
{
    static const family families[] = {
        {"batchd_device_live_bytes", "gauge", "Memory in use on a GPU, and pinned for it."},
        {"batchd_device_cached_bytes", "gauge", "Such memory that is kept for reuse."},
        {"batchd_device_hits_total", "counter", "Allocations met from a GPU's cache."},
        {"batchd_device_misses_total", "counter", "Allocations met by its driver."},
    };
    for (size_t i = 0; i < BD_COUNT(families); i++) {
        write_family(out, &families[i]);
        for (nd_device *device = nd_device_next(NULL); device; device = nd_device_next(device)) {
            nd_allocator_stats stats = nd_device_read_stats(device);
            WRITE(out, families[i].name, "{device=\"", nd_device_name(device), "\"} ");
            write_count(out, (uint64_t[]){stats.live_bytes, stats.cached_bytes, stats.hits, stats.misses}[i]);
        }
    }
}

static void write_yielded(const page *p)
{
    static const family yielded = {"batchd_yielded_seconds_total", "counter",
                                   "Time for which its batches were paused."};
    write_family(p->out, &yielded);
    for (size_t m = 0; m < p->model_count; m++) {
        write_series(p->out, yielded.name, "", &p->models[m], NULL, NULL);
        WRITE(p->out, in_units(p->models[m].stats.yields.ns, BD_NS_PER_S).text, "\n");
    }
}

static void write_models(const page *p)
{
    for (size_t i = 0; i < BD_COUNT(per_model); i++) {
        write_family(p->out, &per_model[i].family);
        for (size_t m = 0; m < p->model_count; m++) {
            write_series(p->out, per_model[i].family.name, "", &p->models[m], NULL, NULL);
            write_count(p->out, *stat_at(&p->models[m], per_model[i].offset) / per_model[i].divisor);
        }
        if (per_model[i].offset == STAT(success.count))
            bd_bytes_add(p->out, p->evicted.data, p->evicted.size);
    }
    write_failures(p);
    write_placements(p);
    write_texts(p);
    write_sequences(p);
    write_caches(p);
    write_yielded(p);
    for (size_t i = 0; i < BD_COUNT(histograms); i++) {
        write_family(p->out, &histograms[i].family);
        for (size_t m = 0; m < p->model_count; m++)
            write_histogram(p->out, &histograms[i], &p->models[m]);
    }
}

static void write_connections(const bd_loop *loop, bd_bytes *out)
{
    static const family open = {"batchd_connections", "gauge", "Open connections of an event loop."};
    write_family(out, &open);
    size_t number = 0;
    for (const bd_connections *each = loop->connections.first; each; each = each->next) {
        bd_bytes_format(out, "%s{loop=\"%zu\"} ", open.name, number++);
        write_count(out, each->count);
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
        family family;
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
        write_family(out, &figures[i].family);
        WRITE(out, figures[i].family.name, " ");
        write_count(out, figures[i].value);
    }
}

/* Of an evicted model only this count stays, as thousands may have served once. */
static void write_evicted(const bd_entry *entry, bd_bytes *out)
{
    bd_tally tally;
    for (size_t cursor = 0; bd_tallies_next(entry->tallies, &cursor, &tally);) {
        write_model_label(out, per_model[0].family.name, entry);
        bd_bytes_text(out, "\",version=\"");
        bd_bytes_unsigned(out, tally.version);
        bd_bytes_text(out, "\"} ");
        write_count(out, tally.stats.success.count);
    }
}

static bd_status write_page(bd_call *call, bd_error *err)
{
    page *p = call->request.context;
    BD_AUTO_FREE model_stats *models = p->models = malloc((p->model_count + 1) * sizeof *models);
    for (size_t i = 0; models && i < p->model_count; i++) {
        models[i].version = p->versions[i];
        bd_queue_stats(bd_version_infer(p->versions[i])->queue, &models[i].stats);
    }
    if (models)
        write_models(p);
    bd_bytes_add(p->out, p->rest.data, p->rest.size);
    for (size_t i = 0; i < p->model_count; i++) /* if this is on the loop, its snapshot has them still */
        bd_version_unlist(p->versions[i]);
    bool has_failed = !models || p->out->has_failed || p->evicted.has_failed || p->rest.has_failed;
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
        write_evicted(entry, &p->evicted);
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
