#include "server/trace/tracer.h"

#include "base/lock.h"
#include "base/log.h"
#include "server/trace/collector.h"
#include "server/trace/otlp.h"

enum {
    QUEUE_RECORDS = 4096,
    POST_RECORDS = 512,
    MOST_TRIES = 3,
};

static const uint64_t GATHER_NS = 500 * BD_NS_PER_MS, FIRST_RETRY_NS = BD_NS_PER_S,
                      FLUSH_NS = 2 * BD_NS_PER_S;
static const uint64_t OWN_TRACE_INTERVAL_NS = BD_NS_PER_S, WARNING_INTERVAL_NS = 600 * BD_NS_PER_S;

struct bd_tracer {
    pthread_mutex_t lock;
    pthread_cond_t has_changed;
    size_t first, count; /* of a ring, whose oldest records the thread reads without the lock */
    bool is_stopping, has_stopped;

    _Atomic uint64_t next_own_trace_ns, sent, dropped;

    pthread_t thread;
    bd_collector *collector;
    const char *service_name;
    uint64_t next_warning_ns;
    bd_trace_record records[QUEUE_RECORDS];
};

/* How many records from `first` on make the next post; 0 once it stops and none is left. */
static size_t gather(bd_tracer *tracer)
{
    BD_LOCK(&tracer->lock);
    while (!tracer->count && !tracer->is_stopping)
        pthread_cond_wait(&tracer->has_changed, &tracer->lock);
    uint64_t deadline_ns = bd_now_ns() + GATHER_NS;
    while (tracer->count < POST_RECORDS && !tracer->is_stopping &&
           bd_wait_until(&tracer->has_changed, &tracer->lock, deadline_ns))
        continue;
    size_t in_a_row = BD_MIN(tracer->count, QUEUE_RECORDS - tracer->first);
    return BD_MIN(in_a_row, (size_t)POST_RECORDS);
}

static void remove_oldest(bd_tracer *tracer, size_t count)
{
    BD_LOCK(&tracer->lock);
    tracer->count -= count;
    tracer->first = tracer->count ? (tracer->first + count) % QUEUE_RECORDS : 0;
}

/* False if it stops meanwhile. */
static bool rest(bd_tracer *tracer, uint64_t ns)
{
    BD_LOCK(&tracer->lock);
    uint64_t deadline_ns = bd_now_ns() + ns;
    while (!tracer->is_stopping && bd_wait_until(&tracer->has_changed, &tracer->lock, deadline_ns))
        continue;
    return !tracer->is_stopping;
}

static bd_status post(bd_tracer *tracer, const bd_bytes *body, bd_error *err)
{
    if (body->has_failed)
        return bd_no_memory(err);
    for (int tries = 1;; tries++) {
        bd_status status = bd_collector_post(tracer->collector, bd_view(body), err);
        if (status != BD_UNAVAILABLE || tries == MOST_TRIES || !rest(tracer, FIRST_RETRY_NS << (tries - 1)))
            return status;
    }
}

static void send_oldest(bd_tracer *tracer, size_t count)
{
    const bd_trace_record *records = tracer->records + tracer->first;
    size_t spans = 0;
    for (size_t i = 0; i < count; i++)
        spans += bd_trace_record_spans(&records[i]);
    BD_AUTO_BYTES body = {0};
    bd_otlp_write(records, count, tracer->service_name, &body);
    remove_oldest(tracer, count);

    bd_error err;
    if (post(tracer, &body, &err) == BD_OK) {
        tracer->sent += spans;
        return;
    }
    if (bd_now_ns() >= tracer->next_warning_ns) {
        tracer->next_warning_ns = bd_now_ns() + WARNING_INTERVAL_NS;
        bd_log(BD_LOG_WARNING, "otlp_endpoint: spans are being dropped: %s", err.message);
    }
    tracer->dropped += spans;
}

static void *run(void *context)
{
    bd_tracer *tracer = context;
    pthread_setname_np(pthread_self(), "batchd-traces");
    for (size_t count; (count = gather(tracer));)
        send_oldest(tracer, count);
    BD_LOCK(&tracer->lock);
    tracer->has_stopped = true;
    pthread_cond_broadcast(&tracer->has_changed);
    return NULL;
}

bd_status bd_tracer_start(const bd_config *config, bd_tracer **out, bd_error *err)
{
    *out = NULL;
    const char *endpoint = bd_config_text(config, BD_KEY_OTLP_ENDPOINT);
    if (!endpoint)
        return BD_OK;
    BD_AUTO(bd_collector) collector = NULL;
    if (bd_collector_new(endpoint, &collector, err) != BD_OK)
        return bd_error_prefix(err, "otlp_endpoint");
    BD_AUTO_FREE bd_tracer *tracer = calloc(1, sizeof *tracer);
    if (!tracer)
        return bd_no_memory(err);
    pthread_mutex_init(&tracer->lock, NULL);
    pthread_cond_init(&tracer->has_changed, NULL);
    const char *name = getenv("OTEL_SERVICE_NAME");
    tracer->service_name = name && *name ? name : "batchd";
    tracer->collector = collector;
    int result = pthread_create(&tracer->thread, NULL, run, tracer);
    if (result)
        return bd_fail(err, BD_INTERNAL, "cannot start the thread that sends traces: %s", strerror(result));
    collector = NULL;
    *out = BD_TAKE(tracer);
    return BD_OK;
}

/* A call with no parent is chosen at its end, so that health checks do not use up the turns. */
void bd_tracer_begin(bd_tracer *tracer, bd_call *call, const bd_trace_parent *parent)
{
    if (!tracer || (parent->is_valid && !parent->is_sampled))
        return;
    uint64_t now_ns = bd_now_ns();
    if (parent->is_valid || now_ns >= tracer->next_own_trace_ns)
        call->trace = (bd_call_trace){tracer, now_ns, *parent};
}

static bool take_turn(bd_tracer *tracer, uint64_t start_ns)
{
    uint64_t due_ns = tracer->next_own_trace_ns;
    return start_ns >= due_ns && atomic_compare_exchange_strong(&tracer->next_own_trace_ns, &due_ns,
                                                                start_ns + OWN_TRACE_INTERVAL_NS);
}

void bd_tracer_end(const bd_call *call, int http_code)
{
    const bd_call_trace *trace = &call->trace;
    bd_tracer *tracer = trace->tracer;
    if (!tracer || !trace->operation || (!trace->parent.is_valid && !take_turn(tracer, trace->start_ns)))
        return;
    bd_trace_record record = {*trace, bd_now_ns(), call->request.error.status, http_code};
    if (call->version) {
        memcpy(record.model, call->version->name, strnlen(call->version->name, sizeof record.model - 1));
        memcpy(record.version, call->version->number, strnlen(call->version->number, BD_NUMBER_SIZE - 1));
    }
    BD_LOCK(&tracer->lock);
    if (tracer->count == QUEUE_RECORDS) {
        tracer->dropped += bd_trace_record_spans(&record);
        return;
    }
    tracer->records[(tracer->first + tracer->count++) % QUEUE_RECORDS] = record;
    if (tracer->count == 1 || tracer->count == POST_RECORDS)
        pthread_cond_broadcast(&tracer->has_changed);
}

bd_span_counts bd_tracer_counts(const bd_tracer *tracer)
{
    return tracer ? (bd_span_counts){tracer->sent, tracer->dropped} : (bd_span_counts){0};
}

static bool flush(bd_tracer *tracer)
{
    BD_LOCK(&tracer->lock);
    tracer->is_stopping = true;
    pthread_cond_broadcast(&tracer->has_changed);
    uint64_t deadline_ns = bd_now_ns() + FLUSH_NS;
    while (!tracer->has_stopped && bd_wait_until(&tracer->has_changed, &tracer->lock, deadline_ns))
        continue;
    return tracer->has_stopped;
}

bool bd_tracer_stop(bd_tracer *tracer)
{
    if (!tracer)
        return true;
    if (!flush(tracer)) {
        bd_log(BD_LOG_WARNING, "otlp_endpoint: the last spans are dropped, as it has not taken them in time");
        return false;
    }
    pthread_join(tracer->thread, NULL);
    bd_collector_free(tracer->collector);
    free(tracer);
    return true;
}
