#include "server/metrics/versions.h"

#include "base/float_text.h"
#include "serving/sequences/stateful_model.h"
#include "serving/tasks/text_model.h"

/* One version's figures, read at one moment so that its series agree with each other. */
typedef struct model_stats {
    const bd_version *version;
    bd_stats stats;
} model_stats;

typedef struct page {
    bd_bytes *out;
    const model_stats *models;
    size_t model_count;
    const bd_bytes *evicted;
} page;

#define STAT(field) offsetof(bd_stats, field)

static const struct {
    bd_metric family;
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
    bd_metric family;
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

/* Up to the value. `label` is a further one, or NULL. */
static void write_series(bd_bytes *out, const char *name, const char *suffix, const model_stats *model,
                         const char *label, const char *value)
{
    BD_METRICS_WRITE(out, name, suffix, "{model=\"");
    bd_metrics_label_value(out, model->version->name);
    BD_METRICS_WRITE(out, "\",version=\"", model->version->number);
    if (label)
        BD_METRICS_WRITE(out, "\",", label, "=\"", value);
    bd_bytes_text(out, "\"} ");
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
        bd_metrics_count(out, count);
    }
    write_series(out, h->family.name, "_sum", model, NULL, NULL);
    BD_METRICS_WRITE(out, in_units(*stat_at(model, h->sum_offset), h->unit).text, "\n");
    write_series(out, h->family.name, "_count", model, NULL, NULL);
    bd_metrics_count(out, count);
}

static void write_failures(const page *p)
{
    static const bd_metric failures = {"nv_inference_request_failure", "counter", "Requests that failed."};
    static const char *const reasons[BD_FAILURE_COUNT] = {"REJECTED", "CANCELED", "BACKEND", "OTHER"};
    bd_metrics_family(p->out, &failures);
    for (size_t m = 0; m < p->model_count; m++) {
        for (size_t reason = 0; reason < BD_FAILURE_COUNT; reason++) {
            write_series(p->out, failures.name, "", &p->models[m], "reason", reasons[reason]);
            bd_metrics_count(p->out, p->models[m].stats.failures[reason]);
        }
    }
}

static void write_placements(const page *p)
{
    static const bd_metric placements = {"batchd_model_device", "gauge",
                                         "1, for the device that runs the model."};
    bd_metrics_family(p->out, &placements);
    for (size_t m = 0; m < p->model_count; m++) {
        const nd_device *device = bd_version_infer(p->models[m].version)->device;
        write_series(p->out, placements.name, "", &p->models[m], "device",
                     device ? nd_device_name(device) : "cpu");
        bd_metrics_count(p->out, 1);
    }
}

/* For the versions that have a response cache. */
static void write_caches(const page *p)
{
    static const bd_metric families[] = {
        {"nv_cache_num_hits_per_model", "counter", "Requests, or texts, that the response cache answered."},
        {"nv_cache_num_misses_per_model", "counter", "Those that it lacked, and the model answered."},
        {"nv_cache_hit_duration_per_model", "counter", "Microseconds of looking up the hits."},
        {"nv_cache_miss_duration_per_model", "counter", "Microseconds of looking up and adding the misses."},
        {"batchd_response_cache_bytes", "gauge", "Memory that the response cache holds."},
        {"batchd_response_cache_limit_bytes", "gauge", "The most that it may hold."},
    };
    for (size_t i = 0; i < BD_COUNT(families); i++) {
        bd_metrics_family(p->out, &families[i]);
        for (size_t m = 0; m < p->model_count; m++) {
            const bd_cache *cache = bd_version_infer(p->models[m].version)->cache;
            if (!cache)
                continue;
            bd_duration hit = p->models[m].stats.cache_hit, miss = p->models[m].stats.cache_miss;
            write_series(p->out, families[i].name, "", &p->models[m], NULL, NULL);
            bd_metrics_count(p->out, (uint64_t[]){hit.count, miss.count, hit.ns / BD_NS_PER_US,
                                                  miss.ns / BD_NS_PER_US, bd_cache_bytes(cache),
                                                  bd_cache_limit(cache)}[i]);
        }
    }
}

/* For the versions that take text. */
static void write_texts(const page *p)
{
    static const bd_metric families[] = {
        {"batchd_text_tokens_total", "counter", "Tokens that the model read for answered requests."},
        {"batchd_text_truncated_total", "counter",
         "Texts of those requests that were cut to a length limit."},
    };
    for (size_t i = 0; i < BD_COUNT(families); i++) {
        bd_metrics_family(p->out, &families[i]);
        for (size_t m = 0; m < p->model_count; m++) {
            const bd_text_model *text = bd_version_text(p->models[m].version);
            if (!text)
                continue;
            write_series(p->out, families[i].name, "", &p->models[m], NULL, NULL);
            bd_metrics_count(p->out, (uint64_t[]){text->token_count, text->truncated_count}[i]);
        }
    }
}

static void write_sequences(const page *p)
{
    static const bd_metric sequences = {"batchd_sequences", "gauge", "Open sequences of a stateful model."};
    bd_metrics_family(p->out, &sequences);
    for (size_t m = 0; m < p->model_count; m++) {
        const bd_sequence_table *table = bd_version_sequences(p->models[m].version);
        if (!table)
            continue;
        write_series(p->out, sequences.name, "", &p->models[m], NULL, NULL);
        bd_metrics_count(p->out, table->open_count);
    }
}

static void write_yielded(const page *p)
{
    static const bd_metric yielded = {"batchd_yielded_seconds_total", "counter",
                                      "Time for which its batches were paused."};
    bd_metrics_family(p->out, &yielded);
    for (size_t m = 0; m < p->model_count; m++) {
        write_series(p->out, yielded.name, "", &p->models[m], NULL, NULL);
        BD_METRICS_WRITE(p->out, in_units(p->models[m].stats.yields.ns, BD_NS_PER_S).text, "\n");
    }
}

static void write_models(const page *p)
{
    for (size_t i = 0; i < BD_COUNT(per_model); i++) {
        bd_metrics_family(p->out, &per_model[i].family);
        for (size_t m = 0; m < p->model_count; m++) {
            write_series(p->out, per_model[i].family.name, "", &p->models[m], NULL, NULL);
            bd_metrics_count(p->out, *stat_at(&p->models[m], per_model[i].offset) / per_model[i].divisor);
        }
        if (per_model[i].offset == STAT(success.count))
            bd_bytes_add(p->out, p->evicted->data, p->evicted->size);
    }
    write_failures(p);
    write_placements(p);
    write_texts(p);
    write_sequences(p);
    write_caches(p);
    write_yielded(p);
    for (size_t i = 0; i < BD_COUNT(histograms); i++) {
        bd_metrics_family(p->out, &histograms[i].family);
        for (size_t m = 0; m < p->model_count; m++)
            write_histogram(p->out, &histograms[i], &p->models[m]);
    }
}

void bd_metrics_evicted(const bd_entry *entry, bd_bytes *out)
{
    bd_tally tally;
    for (size_t cursor = 0; bd_tallies_next(entry->tallies, &cursor, &tally);) {
        bd_metrics_model_label(out, per_model[0].family.name, entry);
        bd_bytes_text(out, "\",version=\"");
        bd_bytes_unsigned(out, tally.version);
        bd_bytes_text(out, "\"} ");
        bd_metrics_count(out, tally.stats.success.count);
    }
}

bool bd_metrics_versions(bd_version *const *versions, size_t count, const bd_bytes *evicted, bd_bytes *out)
{
    BD_AUTO_FREE model_stats *models = malloc((count + 1) * sizeof *models);
    if (!models)
        return false;
    for (size_t i = 0; i < count; i++) {
        models[i].version = versions[i];
        bd_queue_stats(bd_version_infer(versions[i])->queue, &models[i].stats);
    }
    write_models(&(page){out, models, count, evicted});
    return true;
}
