#include "server/http/routes.h"

#include <ctype.h>

#include "server/codec/document.h"
#include "server/metrics/metrics.h"

enum {
    MOST_SEGMENTS = 8,
    /* What the loop decodes by itself, in at most a few hundred microseconds. */
    LIGHT_JSON = 64 << 10,
    LIGHT_BODY = 1 << 20,
};

typedef bd_status call_starter(bd_exchange *exchange, const bd_control_request *request, bd_error *err);

static call_starter start_infer, start_index, start_load, start_unload;

typedef struct route {
    const char *method;              /* NULL for any */
    const char *path[MOST_SEGMENTS]; /* MODEL is a name, with or without /versions/N; REST is anything */
    bd_control_handler *handler;
    const char *missing; /* if nothing answers it: the feature that is not supported */
    bool changes_state;
    const char *content_type; /* of a 200, unless it is JSON */
    call_starter *start;      /* of a call that ends later */
    bd_task text_task;        /* of such a call for text */
} route;

static const char MODEL[] = "{model}", REST[] = "{rest}";

/* The first that matches wins. */
static const route routes[] = {
    {"POST", {"v2", "models", MODEL, "infer"}, .start = start_infer},
    {"POST", {"v1", "embeddings"}, .text_task = BD_TASK_EMBED},
    {"POST", {"v1", "rerank"}, .text_task = BD_TASK_RERANK},
    {"GET", {"v2", "health", "live"}, bd_get_live},
    {"GET", {"v2", "health", "ready"}, bd_get_ready},
    {"GET", {"v2"}, bd_get_server},
    {"GET", {"v2", "models", "stats"}, bd_get_stats},
    {"GET", {"v2", "models", MODEL}, bd_get_model},
    {"GET", {"v2", "models", MODEL, "ready"}, bd_get_model_ready},
    {"GET", {"v2", "models", MODEL, "config"}, bd_get_model_config},
    {"GET", {"v2", "models", MODEL, "stats"}, bd_get_stats},
    {"GET", {"v1", "models"}, bd_get_text_models},
    {"GET", {"v1", "models", MODEL}, bd_get_text_models},
    {"GET", {"metrics"}, bd_get_metrics, .content_type = BD_METRICS_CONTENT_TYPE},
    {"GET", {"v2", "profile"}, bd_get_profile},
    {"POST", {"v2", "profile"}, bd_post_profile, .changes_state = true},
    {"POST", {"v2", "repository", "index"}, .start = start_index},
    {"POST", {"v2", "repository", "models", MODEL, "load"}, .changes_state = true, .start = start_load},
    {"POST", {"v2", "repository", "models", MODEL, "unload"}, .changes_state = true, .start = start_unload},
    {NULL, {"v2", "systemsharedmemory", REST}, NULL, "shared memory"},
    {NULL, {"v2", "cudasharedmemory", REST}, NULL, "shared memory"},
    {NULL, {"v2", "trace", REST}, NULL, "tracing"},
    {NULL, {"v2", "models", MODEL, "trace", REST}, NULL, "tracing"},
    {NULL, {"v2", "logging"}, NULL, "changing the log by request"},
};

typedef struct path {
    nd_string segments[MOST_SEGMENTS + 1];
    size_t count;
} path;

/* In place. A stray '%' stands for itself. */
static nd_string percent_decode(char *text, size_t size)
{
    size_t decoded = 0;
    for (size_t i = 0; i < size; i++) {
        char character = text[i];
        if (character == '%' && size - i > 2 && isxdigit((unsigned char)text[i + 1]) &&
            isxdigit((unsigned char)text[i + 2])) {
            character = (char)strtol((char[]){text[i + 1], text[i + 2], '\0'}, NULL, 16);
            i += 2;
        }
        text[decoded++] = character;
    }
    return (nd_string){text, decoded};
}

/* Leaves out the query, and the scheme and host that a proxy's client sends. */
static nd_string path_of(const bd_http_head *head)
{
    const char *query = memchr(head->target, '?', head->target_size), *at = head->target,
               *end = query ? query : at + head->target_size;
    for (int slashes = *at == '/' ? 0 : 3; slashes && at<end; at += slashes> 0)
        slashes -= *at == '/';
    return (nd_string){at, (size_t)(end - at)};
}

/* Decodes it in place, and leaves out empty segments. */
static void split_target(const bd_http_head *head, path *out)
{
    nd_string whole = path_of(head);
    bool has_escapes = memchr(whole.bytes, '%', whole.size);
    out->count = 0;
    for (char *at = (char *)whole.bytes, *end = at + whole.size;
         at < end && out->count < BD_COUNT(out->segments);) {
        const char *slash = memchr(at, '/', (size_t)(end - at));
        size_t length = (size_t)((slash ? slash : end) - at);
        if (length)
            out->segments[out->count++] = has_escapes ? percent_decode(at, length) : (nd_string){at, length};
        at += length + (slash != NULL);
    }
}

static bool matches(const route *candidate, const path *given, bd_control_request *request)
{
    request->model = request->version = (nd_string){0};
    const nd_string *segment = given->segments, *end = segment + given->count;
    for (const char *const *part = candidate->path; *part; part++, segment++) {
        if (*part == REST)
            return true;
        if (segment == end || (*part != MODEL && !bd_string_is(*segment, *part)))
            return false;
        if (*part != MODEL)
            continue;
        request->model = *segment;
        if (end - segment > 2 && bd_string_is(segment[1], "versions")) {
            segment += 2;
            request->version = *segment;
        }
    }
    return segment == end;
}

static void refuse(bd_exchange *exchange, const char *method, const path *given)
{
    BD_AUTO_BYTES text = {0};
    for (size_t i = 0; i < given->count; i++) {
        bd_bytes_text(&text, "/");
        bd_bytes_add(&text, given->segments[i].bytes, given->segments[i].size);
    }
    nd_string url = text.size ? bd_view(&text) : bd_string("/");
    bd_error err;
    if (exchange->allow)
        bd_error_set(&err, BD_INVALID, "%s takes %s, but got %s", bd_quote(url).text, exchange->allow,
                     method);
    else
        bd_error_set(&err, BD_NOT_FOUND, "there is no route %s; models are at %s", bd_quote(url).text,
                     exchange->is_openai ? "/v1/embeddings and /v1/rerank" : "/v2/models/NAME/infer");
    bd_exchange_fail(exchange, exchange->allow ? 405 : 404, err.message);
}

static bd_status start_infer(bd_exchange *exchange, const bd_control_request *request,
                             BD_UNUSED bd_error *err)
{
    bd_call *call = &exchange->call;
    size_t json_size = BD_MIN(exchange->json_size, call->body.size);
    bd_call_infer(call, request->model, request->version,
                  json_size > LIGHT_JSON || call->body.size > LIGHT_BODY || exchange->encoding);
    return BD_OK;
}

static bd_status start_index(bd_exchange *exchange, const bd_control_request *request, bd_error *err)
{
    BD_AUTO(cJSON) message = NULL;
    BD_TRY(bd_document_read(request->body, &message, err));
    const cJSON *ready = cJSON_GetObjectItemCaseSensitive(message, "ready");
    if (ready && !cJSON_IsBool(ready))
        return bd_fail(err, BD_INVALID, "expected true or false for \"ready\"");
    bd_call_index(&exchange->call, NULL, cJSON_IsTrue(ready));
    return BD_OK;
}

static bd_status refuse_upload(bd_error *err)
{
    return bd_fail(err, BD_UNSUPPORTED,
                   "uploading a model is not supported; copy its files into the repository");
}

static bd_status read_load_parameters(const cJSON *parameters, nd_string *config, bd_error *err)
{
    if (parameters && !cJSON_IsObject(parameters) && !cJSON_IsNull(parameters))
        return bd_fail(err, BD_INVALID, "expected an object for \"parameters\"");
    BD_JSON_EACH (item, parameters) {
        if (strncmp(item->string, "file:", strlen("file:")) == 0)
            return refuse_upload(err);
        if (strcmp(item->string, "config") != 0)
            continue;
        if (!cJSON_IsString(item))
            return bd_fail(err, BD_INVALID, "expected a string that holds JSON for \"config\"");
        *config = bd_string(item->valuestring);
    }
    return BD_OK;
}

static bd_status start_load(bd_exchange *exchange, const bd_control_request *request, bd_error *err)
{
    BD_AUTO(cJSON) message = NULL;
    bd_status status = bd_document_read(request->body, &message, err);
    if (status == BD_TOO_LARGE &&
        memmem(request->body.bytes, request->body.size, "\"file:", strlen("\"file:")))
        return refuse_upload(err);
    BD_TRY(status);
    nd_string config = {0};
    BD_TRY(read_load_parameters(cJSON_GetObjectItemCaseSensitive(message, "parameters"), &config, err));
    bd_loader_load(request->loop->service->loader, &exchange->call, request->model, config);
    return BD_OK;
}

/* Its one parameter is about ensembles, which are never loaded. */
static bd_status start_unload(bd_exchange *exchange, const bd_control_request *request,
                              BD_UNUSED bd_error *err)
{
    bd_loader_unload(request->loop->service->loader, &exchange->call, request->model);
    return BD_OK;
}

static bd_status follow(const route *found, bd_exchange *exchange, const bd_http_head *head,
                        const bd_control_request *request, bd_error *err)
{
    if (found->changes_state)
        BD_TRY(bd_loop_check_control(request->loop, err));
    if (found->missing)
        return bd_fail(err, BD_UNSUPPORTED, "%s is not supported", found->missing);
    if (found->start == start_infer) {
        exchange->encoding = head->encoding;
        exchange->accepted = head->accepted;
        exchange->requires_encoding = head->requires_encoding;
    } else if (head->encoding && request->body.size) {
        return bd_fail(err, BD_UNSUPPORTED, "only an infer request may have a Content-Encoding");
    }
    if (!found->text_task)
        return found->start ? found->start(exchange, request, err) : found->handler(request, err);
    bd_call_text(&exchange->call, found->text_task, &bd_v1_text_api, (nd_string){0});
    return BD_OK;
}

static void answer(bd_exchange *exchange, const bd_http_head *head, const route *found,
                   const bd_control_request *request)
{
    bd_call *call = &exchange->call;
    exchange->has_route = true;
    if (found->start != start_infer)
        exchange->json_size = BD_ALL_JSON;
    bd_access_entry_note(&exchange->entry, &exchange->entry.model, request->model);
    bd_error err;
    bd_status status = follow(found, exchange, head, request, &err);
    exchange->is_pending = status == BD_OK && !found->handler;
    if (exchange->is_pending)
        return;
    bd_call_drop_body(call);
    bd_call_hold_reply(call);
    exchange->code = bd_status_http(status);
    exchange->content_type = status == BD_OK ? found->content_type : NULL;
    if (status != BD_OK && call->reply.size == 0)
        bd_exchange_fail(exchange, exchange->code, err.message);
}

void bd_route_preview(bd_exchange *exchange, const bd_http_head *head)
{
    nd_string whole = path_of(head);
    exchange->is_head = strcmp(head->method, "HEAD") == 0;
    exchange->is_openai = bd_has_prefix(whole, "/v1/") || bd_string_is(whole, "/v1");
    exchange->entry.method = head->method;
    bd_access_entry_note(&exchange->entry, &exchange->entry.path, whole);
}

void bd_route_expect_model(bd_exchange *exchange, const bd_http_head *head)
{
    nd_string whole = path_of(head);
    if (memchr(whole.bytes, '%', whole.size))
        return; /* splitting would decode it in place, which may happen only once */
    path given;
    bd_control_request request;
    split_target(head, &given);
    for (const route *candidate = routes; candidate < routes + BD_COUNT(routes); candidate++)
        if (candidate->start == start_infer && matches(candidate, &given, &request))
            bd_call_expect_model(&exchange->call, request.model, request.version);
}

bool bd_route_is_open(const bd_http_head *head)
{
    nd_string whole = path_of(head);
    whole.size -= whole.size && whole.bytes[whole.size - 1] == '/';
    return bd_string_is(whole, "/v2/health/live") || bd_string_is(whole, "/v2/health/ready");
}

void bd_route(bd_exchange *exchange, const bd_http_head *head)
{
    bd_call *call = &exchange->call;
    bd_control_request request = {.loop = bd_loop_of(call),
                                  .body = {call->body.data, call->body.size},
                                  .reply = &call->reply,
                                  .is_keyless = exchange->is_keyless};
    path given;
    split_target(head, &given);
    exchange->is_openai = given.count && bd_string_is(given.segments[0], "v1");
    for (const route *candidate = routes; candidate < routes + BD_COUNT(routes); candidate++) {
        if (!matches(candidate, &given, &request))
            continue;
        if (!candidate->method || strcmp(candidate->method, exchange->is_head ? "GET" : head->method) == 0) {
            answer(exchange, head, candidate, &request);
            return;
        }
        bool takes_both = exchange->allow && strcmp(exchange->allow, candidate->method) != 0;
        exchange->allow = takes_both ? "GET, POST" : candidate->method;
    }
    refuse(exchange, head->method, &given);
}
