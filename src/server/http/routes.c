#include "server/http/routes.h"

#include "server/codec/document.h"
#include "server/codec/images/images.h"
#include "server/codec/rest_shared.h"
#include "server/codec/text/apis.h"
#include "server/control/regions.h"
#include "server/http/path.h"
#include "server/metrics/metrics.h"

enum {
    /* What the loop decodes by itself, in at most a few hundred microseconds. */
    LIGHT_JSON = 64 << 10,
    LIGHT_BODY = 1 << 20,
};

typedef bd_status call_starter(bd_exchange *exchange, const bd_control_request *request, bd_error *err);

static call_starter start_infer, start_index, start_metrics, start_all_stats, start_load, start_unload;
static call_starter list_regions, register_region, unregister_regions;
static bd_control_handler unregister_cuda_regions;

typedef struct route {
    const char *method; /* NULL for any */
    const char *path[BD_MOST_SEGMENTS];
    bd_control_handler *handler;
    const char *missing; /* if nothing answers it: the feature that is not supported */
    bool changes_state;
    call_starter *start;    /* of a call that ends later */
    const bd_text_api *api; /* of such a call for text */
    bd_task task;
    bool takes_images; /* in place of text */
} route;

#define MODEL BD_PATH_MODEL
#define PREFIX BD_PATH_PREFIX
#define REGION BD_PATH_REGION
#define REST BD_PATH_REST

/* The first that matches wins. */
static const route routes[] = {
    {"POST", {"v2", "models", MODEL, "infer"}, .start = start_infer},
    {"POST", {"v1", "embeddings"}, .api = &bd_v1_api, BD_TASK_EMBED},
    {"POST", {"v1", "rerank"}, .api = &bd_v1_api, BD_TASK_RERANK},
    {"GET", {"v2", "health", "live"}, bd_get_live},
    {"GET", {"v2", "health", "ready"}, bd_get_ready},
    {"GET", {"v2"}, bd_get_server},
    {"GET", {"v2", "models", "stats"}, .start = start_all_stats},
    {"GET", {"v2", "models", MODEL}, bd_get_model},
    {"GET", {"v2", "models", MODEL, "ready"}, bd_get_model_ready},
    {"GET", {"v2", "models", MODEL, "config"}, bd_get_model_config},
    {"GET", {"v2", "models", MODEL, "stats"}, bd_get_stats},
    {"GET", {"v1", "models"}, bd_get_text_models},
    {"GET", {"v1", "models", MODEL}, bd_get_text_models},
    {"GET", {"metrics"}, .start = start_metrics},
    {"GET", {"v2", "profile"}, bd_get_profile},
    {"POST", {"v2", "profile"}, bd_post_profile, .changes_state = true},
    {"POST", {"v2", "repository", "index"}, .start = start_index},
    {"POST", {"v2", "repository", "models", MODEL, "load"}, .changes_state = true, .start = start_load},
    {"POST", {"v2", "repository", "models", MODEL, "unload"}, .changes_state = true, .start = start_unload},

    {"POST", {"v1", "embed"}, .api = &bd_cohere_v1_api, BD_TASK_EMBED},
    {"POST", {"v2", "embed"}, .api = &bd_cohere_v2_api, BD_TASK_EMBED},
    {"POST", {"v2", "rerank"}, .api = &bd_cohere_v2_api, BD_TASK_RERANK},

    {"POST", {"api", "embed"}, .api = &bd_ollama_api, BD_TASK_EMBED},
    {"POST", {"api", "embeddings"}, .api = &bd_ollama_prompt_api, BD_TASK_EMBED},
    {"POST", {"api", "show"}, bd_post_ollama_show},
    {"GET", {"api", "tags"}, bd_get_ollama_models},
    {"GET", {"api", "ps"}, bd_get_ollama_loaded},
    {"GET", {"api", "version"}, bd_get_ollama_version},

    {"POST", {PREFIX, "embed"}, .api = &bd_tei_api, BD_TASK_EMBED},
    {"POST", {PREFIX, "embed_all"}, .api = &bd_tei_api, BD_TASK_TOKEN_VECTORS},
    {"POST", {PREFIX, "embed_sparse"}, .api = &bd_tei_api, BD_TASK_SPARSE},
    {"POST", {PREFIX, "similarity"}, .api = &bd_tei_similarity_api, BD_TASK_EMBED},
    {"POST", {PREFIX, "rerank"}, .api = &bd_tei_api, BD_TASK_RERANK},
    {"POST", {PREFIX, "predict"}, .api = &bd_tei_api, BD_TASK_CLASSIFY, .takes_images = true},
    {"POST", {PREFIX, "tokenize"}, .api = &bd_tei_api, BD_TASK_TOKENIZE},
    {"POST", {PREFIX}, .api = &bd_tei_api, BD_TASK_INFER, .takes_images = true},
    {"GET", {PREFIX, "info"}, bd_get_tei_info},
    {"GET", {PREFIX, "health"}, bd_get_tei_health},
    {"GET", {PREFIX}, bd_get_tei_health},

    {"GET", {"v2", "systemsharedmemory", "status"}, .start = list_regions},
    {"GET", {"v2", "systemsharedmemory", "region", REGION, "status"}, .start = list_regions},
    {"POST", {"v2", "systemsharedmemory", "region", REGION, "register"}, .start = register_region},
    {"POST", {"v2", "systemsharedmemory", "region", REGION, "unregister"}, .start = unregister_regions},
    {"POST", {"v2", "systemsharedmemory", "unregister"}, .start = unregister_regions},
    {"POST", {"v2", "cudasharedmemory", "unregister"}, unregister_cuda_regions},
    {"POST", {"v2", "cudasharedmemory", "region", REGION, "unregister"}, unregister_cuda_regions},

    {NULL, {"v2", "cudasharedmemory", REST}, NULL, "CUDA shared memory"},
    {NULL, {"v2", "trace", REST}, NULL, "tracing"},
    {NULL, {"v2", "models", MODEL, "trace", REST}, NULL, "tracing"},
    {NULL, {"v2", "logging"}, NULL, "changing the log by request"},
};

static const char *hint_for(bd_error_shape shape, const bd_path *given)
{
    if (shape == BD_ERROR_OPENAI)
        return "/v1/embeddings and /v1/rerank";
    if (shape == BD_ERROR_TEI)
        return "/models/NAME and its /embed, /rerank and /predict";
    return given->count && bd_string_is(given->segments[0], "api") ? "/api/embed" : "/v2/models/NAME/infer";
}

static void refuse(bd_exchange *exchange, const char *method, const bd_path *given)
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
                     hint_for(exchange->error_shape, given));
    bd_exchange_fail(exchange, exchange->allow ? 405 : 404, err.message);
}

static bd_status start_infer(bd_exchange *exchange, const bd_control_request *request,
                             BD_UNUSED bd_error *err)
{
    bd_call *call = &exchange->call;
    size_t json_size = BD_MIN(exchange->json_size, call->body.size);
    bd_call_infer(call, request->model, request->version,
                  json_size > LIGHT_JSON || call->body.size > LIGHT_BODY || exchange->encoding ||
                      (call->calls->regions && bd_rest_shares_much((nd_string){call->body.data, json_size})));
    return BD_OK;
}

static bd_status list_regions(bd_exchange *exchange, const bd_control_request *request,
                              BD_UNUSED bd_error *err)
{
    bd_call_regions(&exchange->call, BD_REGIONS_LIST, &(bd_region_info){request->region}, NULL);
    return BD_OK;
}

static bd_status register_region(bd_exchange *exchange, const bd_control_request *request, bd_error *err)
{
    bd_region_info info = {request->region};
    BD_TRY(bd_regions_check_allowed(exchange->call.calls->regions, err));
    BD_TRY(bd_rest_read_region(request->body, &info, err));
    bd_call_regions(&exchange->call, BD_REGIONS_REGISTER, &info, NULL);
    return BD_OK;
}

static bd_status unregister_regions(bd_exchange *exchange, const bd_control_request *request,
                                    BD_UNUSED bd_error *err)
{
    bd_call_regions(&exchange->call, BD_REGIONS_UNREGISTER, &(bd_region_info){request->region}, NULL);
    return BD_OK;
}

static bd_status unregister_cuda_regions(const bd_control_request *request, bd_error *err)
{
    return bd_cuda_regions_unregister(request->loop, err);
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

static bd_status start_all_stats(bd_exchange *exchange, BD_UNUSED const bd_control_request *request,
                                 BD_UNUSED bd_error *err)
{
    bd_call_all_stats(&exchange->call, NULL);
    return BD_OK;
}

static bd_status start_metrics(bd_exchange *exchange, BD_UNUSED const bd_control_request *request,
                               bd_error *err)
{
    exchange->content_type = BD_METRICS_CONTENT_TYPE;
    return bd_call_metrics(&exchange->call, err);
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
    bd_loader_load(request->loop->service->loader, &exchange->call,
                   bd_repository_name(request->loop->calls.repository, request->model), config);
    return BD_OK;
}

static bd_status start_unload(bd_exchange *exchange, const bd_control_request *request, bd_error *err)
{
    BD_AUTO(cJSON) message = NULL;
    BD_TRY(bd_document_read(request->body, &message, err));
    const cJSON *with_members = cJSON_GetObjectItemCaseSensitive(
        cJSON_GetObjectItemCaseSensitive(message, "parameters"), "unload_dependents");
    if (with_members && !cJSON_IsBool(with_members))
        return bd_fail(err, BD_INVALID, "expected true or false for \"unload_dependents\"");
    bd_loader_unload(request->loop->service->loader, &exchange->call,
                     bd_repository_name(request->loop->calls.repository, request->model),
                     cJSON_IsTrue(with_members));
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
    if (!found->api)
        return found->start ? found->start(exchange, request, err) : found->handler(request, err);
    bd_image_request image;
    if (found->takes_images &&
        bd_images_claim(request->loop->calls.repository, request->model, request->body, &image))
        bd_call_image(&exchange->call, &bd_images_api, &image);
    else
        bd_call_text(&exchange->call, found->task, found->api, request->model);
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
    exchange->keeps_reply = *request->awaited;
    if (*request->awaited)
        bd_call_describe(call, found->handler, request);
    exchange->is_pending = *request->awaited || (status == BD_OK && !found->handler);
    if (exchange->is_pending)
        return;
    bd_call_drop_body(call);
    bd_call_hold_reply(call);
    exchange->code = bd_status_http(status);
    if (status != BD_OK && call->reply.size == 0)
        bd_exchange_fail(exchange, exchange->code, err.message);
}

/* By a path's first two segments. */
static bd_error_shape error_shape_of(nd_string first, nd_string second)
{
    if (bd_string_is(first, "v2"))
        return bd_string_is(second, "embed") || bd_string_is(second, "rerank") ? BD_ERROR_COHERE
                                                                               : BD_ERROR_PLAIN;
    if (bd_string_is(first, "v1"))
        return bd_string_is(second, "embed") ? BD_ERROR_COHERE : BD_ERROR_OPENAI;
    for (const route *each = routes; each < routes + BD_COUNT(routes); each++)
        if (each->path[0] == PREFIX && bd_string_is(first, each->path[1] ? each->path[1] : ""))
            return BD_ERROR_TEI;
    return bd_string_is(first, "models") ? BD_ERROR_TEI : BD_ERROR_PLAIN;
}

void bd_route_preview(bd_exchange *exchange, const bd_http_head *head)
{
    nd_string whole = bd_path_of(head), rest = whole;
    bd_string_cut(&rest, '/');
    nd_string first = bd_string_cut(&rest, '/');
    exchange->error_shape = error_shape_of(first, bd_string_cut(&rest, '/'));
    exchange->is_head = strcmp(head->method, "HEAD") == 0;
    exchange->entry.method = head->method;
    bd_access_entry_note(&exchange->entry, &exchange->entry.path, whole);
}

/* NULL if there is none, and then *allow lists the methods that the path has, if any. */
static const route *find_route(bd_path *given, const char *method, const char **allow)
{
    for (const route *each = routes; each < routes + BD_COUNT(routes); each++) {
        if (!bd_path_matches(given, each->path))
            continue;
        if (!each->method || strcmp(each->method, method) == 0)
            return each;
        *allow = *allow && strcmp(*allow, each->method) != 0 ? "GET, POST" : each->method;
    }
    return NULL;
}

void bd_route_expect_model(bd_exchange *exchange, const bd_http_head *head)
{
    nd_string whole = bd_path_of(head);
    if (memchr(whole.bytes, '%', whole.size))
        return; /* splitting would decode it in place, which may happen only once */
    bd_path given;
    bd_path_split(head, exchange->call.calls->repository, &given);
    const route *found = find_route(&given, "POST", &(const char *){NULL});
    if (found && (found->start == start_infer || found->api) && given.model.size)
        bd_call_expect_model(&exchange->call, given.model, given.version);
}

bool bd_route_is_open(const bd_http_head *head)
{
    nd_string whole = bd_path_of(head);
    whole.size -= whole.size && whole.bytes[whole.size - 1] == '/';
    return bd_string_is(whole, "/v2/health/live") || bd_string_is(whole, "/v2/health/ready") ||
           bd_string_is(whole, "/health");
}

void bd_route(bd_exchange *exchange, const bd_http_head *head)
{
    bd_call *call = &exchange->call;
    bd_path given;
    bd_path_split(head, call->calls->repository, &given);
    exchange->error_shape = error_shape_of(given.count ? given.segments[0] : (nd_string){0},
                                           given.count > 1 ? given.segments[1] : (nd_string){0});
    const char *method = exchange->is_head ? "GET" : head->method;
    const route *found = find_route(&given, method, &exchange->allow);
    if (!found && !exchange->allow) {
        given.prefers_hub_ids = true;
        found = find_route(&given, method, &(const char *){NULL});
    }
    if (!found) {
        refuse(exchange, head->method, &given);
        return;
    }
    answer(exchange, head, found,
           &(bd_control_request){.loop = bd_loop_of(call),
                                 .model = given.model,
                                 .version = given.version,
                                 .region = given.region,
                                 .body = {call->body.data, call->body.size},
                                 .reply = &call->reply,
                                 .is_keyless = exchange->is_keyless,
                                 .awaited = &(const bd_entry *){NULL}});
}
