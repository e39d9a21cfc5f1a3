#include "server/trace/otlp.h"

#include <stdio.h>
#include <sys/random.h>

#include "base/clock.h"
#include "base/util.h"
#include "server/codec/wire.h"

/* The numbers of the fields, as MESSAGE_FIELD, and of the values that the protocol gives names. */
enum {
    REQUEST_RESOURCE_SPANS = 1,
    RESOURCE_SPANS_RESOURCE = 1,
    RESOURCE_SPANS_SCOPE_SPANS = 2,
    RESOURCE_ATTRIBUTES = 1,
    SCOPE_SPANS_SCOPE = 1,
    SCOPE_SPANS_SPANS = 2,
    SCOPE_NAME = 1,
    SPAN_TRACE_ID = 1,
    SPAN_ID = 2,
    SPAN_PARENT_ID = 4,
    SPAN_NAME = 5,
    SPAN_KIND = 6,
    SPAN_START = 7,
    SPAN_END = 8,
    SPAN_ATTRIBUTES = 9,
    SPAN_STATUS = 15,
    STATUS_CODE = 3,
    ATTRIBUTE_KEY = 1,
    ATTRIBUTE_VALUE = 2,
    VALUE_STRING = 1,
    VALUE_INT = 3,

    KIND_INTERNAL = 1,
    KIND_SERVER = 2,
    CODE_ERROR = 2,
};

enum {
    TRACE_ID_SIZE = 16,
    SPAN_ID_SIZE = 8,
    STAGE_COUNT = BD_MARK_COUNT / 2,
};

typedef struct span {
    const uint8_t *trace_id, *id, *parent_id; /* the last may be NULL */
    const char *name;
    int kind;
    uint64_t start_ns, end_ns; /* since the epoch */
} span;

static void write_id(bd_bytes *out, uint32_t field, const uint8_t *id, size_t size)
{
    size_t opened = bd_wire_open(out, field);
    bd_bytes_add(out, id, size);
    bd_wire_close(out, opened);
}

static void write_time(bd_bytes *out, uint32_t field, uint64_t ns)
{
    bd_bytes_add(out, &(uint8_t){(uint8_t)(field << 3 | PROTOBUF_C_WIRE_TYPE_64BIT)}, 1);
    bd_bytes_add(out, &ns, sizeof ns);
}

/* Its value is `text`, or `number` if that is NULL. */
static void write_attribute(bd_bytes *out, uint32_t field, const char *key, const char *text, uint64_t number)
{
    size_t attribute = bd_wire_open(out, field);
    bd_wire_text(out, ATTRIBUTE_KEY, bd_string(key));
    size_t value = bd_wire_open(out, ATTRIBUTE_VALUE);
    if (text)
        bd_wire_text(out, VALUE_STRING, bd_string(text));
    else
        bd_wire_number(out, VALUE_INT, number);
    bd_wire_close(out, value);
    bd_wire_close(out, attribute);
}

/* Both leave out what is empty or 0. */
static void note_text(bd_bytes *out, const char *key, const char *text)
{
    if (*text)
        write_attribute(out, SPAN_ATTRIBUTES, key, text, 0);
}

static void note_number(bd_bytes *out, const char *key, uint64_t number)
{
    if (number)
        write_attribute(out, SPAN_ATTRIBUTES, key, NULL, number);
}

static size_t open_span(bd_bytes *out, const span *s)
{
    size_t opened = bd_wire_open(out, SCOPE_SPANS_SPANS);
    write_id(out, SPAN_TRACE_ID, s->trace_id, TRACE_ID_SIZE);
    write_id(out, SPAN_ID, s->id, SPAN_ID_SIZE);
    if (s->parent_id)
        write_id(out, SPAN_PARENT_ID, s->parent_id, SPAN_ID_SIZE);
    bd_wire_text(out, SPAN_NAME, bd_string(s->name));
    bd_wire_number(out, SPAN_KIND, (uint64_t)s->kind);
    write_time(out, SPAN_START, s->start_ns);
    write_time(out, SPAN_END, BD_MAX(s->start_ns, s->end_ns));
    return opened;
}

/* An error's message may quote the request, so only its kind is told. */
static void write_outcome(bd_bytes *out, const bd_trace_record *record)
{
#define NAME(name, http, grpc) #name,
    static const char names[][sizeof "UNAUTHENTICATED"] = {BD_STATUS_LIST(NAME)};
#undef NAME
    note_number(out, "http.response.status_code", (uint64_t)record->http_code);
    note_text(out, "rpc.system", record->http_code ? "" : "grpc");
    note_text(out, "error.type", record->status == BD_OK ? "" : names[record->status]);
    if (bd_status_http(record->status) <
        500) /* by convention, a client's mistake is not the server's error */
        return;
    size_t status = bd_wire_open(out, SPAN_STATUS);
    bd_wire_number(out, STATUS_CODE, CODE_ERROR);
    bd_wire_close(out, status);
}

static void write_record(bd_bytes *out, const bd_trace_record *record, uint64_t epoch_ns)
{
    static const char *const stages[STAGE_COUNT] = {"decode", "queue", "batch", "encode"};
    const bd_call_trace *trace = &record->trace;
    struct {
        uint8_t trace[TRACE_ID_SIZE], request[SPAN_ID_SIZE], stages[STAGE_COUNT][SPAN_ID_SIZE];
    } ids;
    out->has_failed |= getrandom(&ids, sizeof ids, 0) < 0;
    char name[2 * sizeof record->model];
    snprintf(name, sizeof name, "%s%s%s", trace->operation, *record->model ? " " : "", record->model);
    const bd_trace_parent *parent = trace->parent.is_valid ? &trace->parent : NULL;
    const uint8_t *trace_id = parent ? parent->trace_id : ids.trace;

    size_t opened =
        open_span(out, &(span){trace_id, ids.request, parent ? parent->span_id : NULL, name, KIND_SERVER,
                               epoch_ns + trace->start_ns, epoch_ns + record->end_ns});
    note_text(out, "batchd.model", record->model);
    note_text(out, "batchd.model_version", record->version);
    note_number(out, "batchd.texts", trace->text_count);
    note_number(out, "batchd.cache_hits", trace->cache_hits);
    write_outcome(out, record);
    bd_wire_close(out, opened);

    for (size_t i = 0; i < STAGE_COUNT; i++) {
        const uint64_t *marks = trace->marks + 2 * i;
        if (!marks[0])
            continue;
        uint64_t end_ns = marks[1] ? marks[1] : record->end_ns; /* it failed there */
        opened = open_span(out, &(span){trace_id, ids.stages[i], ids.request, stages[i], KIND_INTERNAL,
                                        epoch_ns + marks[0], epoch_ns + end_ns});
        if (2 * i == BD_MARK_RUNNING) {
            note_number(out, "batchd.batch_members", trace->batch_members);
            note_number(out, "batchd.paused_ns", trace->paused_ns);
        }
        bd_wire_close(out, opened);
    }
}

size_t bd_trace_record_spans(const bd_trace_record *record)
{
    size_t count = 1;
    for (size_t i = 0; i < STAGE_COUNT; i++)
        count += record->trace.marks[2 * i] != 0;
    return count;
}

void bd_otlp_write(const bd_trace_record *records, size_t count, const char *service_name, bd_bytes *out)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t epoch_ns = (uint64_t)now.tv_sec * BD_NS_PER_S + (uint64_t)now.tv_nsec - bd_now_ns();

    size_t resource_spans = bd_wire_open(out, REQUEST_RESOURCE_SPANS);
    size_t resource = bd_wire_open(out, RESOURCE_SPANS_RESOURCE);
    write_attribute(out, RESOURCE_ATTRIBUTES, "service.name", service_name, 0);
    write_attribute(out, RESOURCE_ATTRIBUTES, "service.version", BD_VERSION, 0);
    bd_wire_close(out, resource);
    size_t scope_spans = bd_wire_open(out, RESOURCE_SPANS_SCOPE_SPANS);
    size_t scope = bd_wire_open(out, SCOPE_SPANS_SCOPE);
    bd_wire_text(out, SCOPE_NAME, bd_string("batchd"));
    bd_wire_close(out, scope);
    for (size_t i = 0; i < count; i++)
        write_record(out, &records[i], epoch_ns);
    bd_wire_close(out, scope_spans);
    bd_wire_close(out, resource_spans);
}
