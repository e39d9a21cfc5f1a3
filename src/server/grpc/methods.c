#include "server/grpc/methods.h"

#include <inference.pb-c.h>

#include "server/codec/wire.h"
#include "server/control/regions.h"
#include "server/grpc/tensors.h"

/* A method that is the HTTP API's handler, writing a `response` in place of JSON. */
typedef struct row {
    bd_grpc_method method; /* first, so that it can be cast back */
    bd_control_handler *handler;
    const ProtobufCMessageDescriptor *response;
} row;

static nd_string note_model(bd_grpc_exchange *exchange, nd_string model)
{
    bd_access_entry_note(exchange->entry, &exchange->entry->model, model);
    return model;
}

/* Not being ready is an answer here, even for a model that does not exist. */
static bd_status tell_readiness(bd_control_handler *handler, const bd_control_request *request, bd_error *err)
{
    bd_status status = handler(request, err);
    if (status != BD_UNAVAILABLE && status != BD_NOT_FOUND)
        return status;
    request->reply->size = BD_MIN(request->reply->size, BD_GRPC_PREFIX_SIZE); /* proto3 leaves false out */
    return BD_OK;
}

static bd_status get_ready(const bd_control_request *request, bd_error *err)
{
    return tell_readiness(bd_get_ready, request, err);
}

static bd_status get_model_ready(const bd_control_request *request, bd_error *err)
{
    return tell_readiness(bd_get_model_ready, request, err);
}

static bd_status describe(bd_grpc_exchange *exchange, bd_error *err)
{
    const row *found = (const row *)exchange->method;
    const ProtobufCMessage *message = exchange->request.root;
    bd_control_request request = {.loop = bd_loop_of(&exchange->call),
                                  .reply = bd_grpc_exchange_begin_reply(exchange),
                                  .schema = found->response,
                                  .awaited = &(const bd_entry *){NULL}};
    if (message->descriptor == &inference__model_name__descriptor) {
        request.model = note_model(exchange, bd_field_text(((const Inference__ModelName *)message)->name));
        request.version = bd_field_text(((const Inference__ModelName *)message)->version);
    }

    bd_status status = found->handler(&request, err);
    if (!*request.awaited)
        return status;
    bd_call_describe(bd_grpc_exchange_await(exchange), found->handler, &request);
    return BD_OK;
}

static bd_status tell_stats(bd_grpc_exchange *exchange, bd_error *err)
{
    if (bd_field_text(((const Inference__ModelName *)exchange->request.root)->name).size)
        return describe(exchange, err);
    bd_grpc_exchange_begin_reply(exchange);
    bd_call_all_stats(bd_grpc_exchange_await(exchange), ((const row *)exchange->method)->response);
    return BD_OK;
}

/* The reply of grpc.health.v1. */
static bd_status check_health(bd_grpc_exchange *exchange, bd_error *err)
{
    const uint32_t status_field = 1, serving = 1, not_serving = 2;
    bool is_ready = bd_loop_check_ready(bd_loop_of(&exchange->call), err) == BD_OK;
    bd_wire_number(bd_grpc_exchange_begin_reply(exchange), status_field, is_ready ? serving : not_serving);
    return BD_OK;
}

static bd_status infer(bd_grpc_exchange *exchange, bd_error *err)
{
    const Inference__InferRequest *request = (const Inference__InferRequest *)exchange->request.root;
    if (exchange->method->is_streamed) {
        BD_TRY(bd_call_keep(&exchange->call, request->id.len, err));
        bd_bytes_add(&exchange->id, request->id.data, request->id.len);
    }
    bd_call_infer(bd_grpc_exchange_await(exchange), note_model(exchange, bd_field_text(request->model_name)),
                  bd_field_text(request->model_version),
                  exchange->request_size > BD_GRPC_LIGHT_SIZE || bd_grpc_shares_much(request));
    return BD_OK;
}

static bd_status list_models(bd_grpc_exchange *exchange, BD_UNUSED bd_error *err)
{
    bd_grpc_exchange_begin_reply(exchange);
    bd_call_index(bd_grpc_exchange_await(exchange), &inference__index_response__descriptor,
                  ((const Inference__IndexRequest *)exchange->request.root)->ready);
    return BD_OK;
}

static bd_status load(bd_grpc_exchange *exchange, bd_error *err)
{
    const Inference__ControlRequest *request = (const Inference__ControlRequest *)exchange->request.root;
    BD_TRY(bd_loop_check_control(bd_loop_of(&exchange->call), err));
    nd_string config = {0};
    for (size_t i = 0; i < request->n_parameters; i++) {
        const Inference__ControlParameter *parameter = request->parameters[i];
        nd_string key = bd_field_text(parameter->key);
        if (bd_has_prefix(key, "file:"))
            return bd_fail(err, BD_UNSUPPORTED,
                           "uploading a model is not supported; put it in the repository");
        if (bd_string_is(key, "config") && parameter->value)
            config = bd_field_text(parameter->value->text);
    }
    bd_loader_load(bd_loop_of(&exchange->call)->service->loader, bd_grpc_exchange_await(exchange),
                   bd_repository_name(exchange->call.calls->repository,
                                      note_model(exchange, bd_field_text(request->model_name))),
                   config);
    return BD_OK;
}

static bd_status unload(bd_grpc_exchange *exchange, bd_error *err)
{
    const Inference__ControlRequest *request = (const Inference__ControlRequest *)exchange->request.root;
    bd_loop *loop = bd_loop_of(&exchange->call);
    nd_string model = note_model(exchange, bd_field_text(request->model_name));
    BD_TRY(bd_loop_check_control(loop, err));
    bool with_members = false;
    for (size_t i = 0; i < request->n_parameters; i++)
        if (bd_string_is(bd_field_text(request->parameters[i]->key), "unload_dependents"))
            with_members = request->parameters[i]->value && request->parameters[i]->value->flag;
    bd_loader_unload(loop->service->loader, bd_grpc_exchange_await(exchange),
                     bd_repository_name(loop->calls.repository, model), with_members);
    return BD_OK;
}

static bd_status act_on_named(bd_grpc_exchange *exchange, bd_region_action action)
{
    bd_region_info info = {bd_field_text(((const Inference__RegionName *)exchange->request.root)->name)};
    bd_grpc_exchange_begin_reply(exchange);
    bd_call_regions(bd_grpc_exchange_await(exchange), action, &info, &inference__region_status__descriptor);
    return BD_OK;
}

static bd_status list_regions(bd_grpc_exchange *exchange, BD_UNUSED bd_error *err)
{
    return act_on_named(exchange, BD_REGIONS_LIST);
}

static bd_status unregister_regions(bd_grpc_exchange *exchange, BD_UNUSED bd_error *err)
{
    return act_on_named(exchange, BD_REGIONS_UNREGISTER);
}

static bd_status register_region(bd_grpc_exchange *exchange, BD_UNUSED bd_error *err)
{
    const Inference__Region *given = (const Inference__Region *)exchange->request.root;
    bd_region_info info = {bd_field_text(given->name), bd_field_text(given->key), given->offset,
                           given->byte_size};
    bd_call_regions(bd_grpc_exchange_await(exchange), BD_REGIONS_REGISTER, &info, NULL);
    return BD_OK;
}

static bd_status unregister_cuda_regions(bd_grpc_exchange *exchange, bd_error *err)
{
    return bd_cuda_regions_unregister(bd_loop_of(&exchange->call), err);
}

static bd_status refuse_cuda_regions(BD_UNUSED bd_grpc_exchange *exchange, bd_error *err)
{
    return bd_cuda_regions_refuse(err);
}

#define PATH(name) "/inference.GRPCInferenceService/" name
#define MESSAGE(name) (&inference__##name##__descriptor)

static const row rows[] = {
    {{PATH("ModelInfer"), MESSAGE(infer_request), infer}},
    {{PATH("ModelStreamInfer"), MESSAGE(infer_request), infer, .is_streamed = true}},
    {{PATH("ServerLive"), MESSAGE(empty), describe}, bd_get_live, MESSAGE(live)},
    {{PATH("ServerReady"), MESSAGE(empty), describe}, get_ready, MESSAGE(ready)},
    {{PATH("ServerMetadata"), MESSAGE(empty), describe}, bd_get_server, MESSAGE(server_metadata)},
    {{PATH("ModelReady"), MESSAGE(model_name), describe}, get_model_ready, MESSAGE(ready)},
    {{PATH("ModelMetadata"), MESSAGE(model_name), describe}, bd_get_model, MESSAGE(model_metadata)},
    {{PATH("ModelConfig"), MESSAGE(model_name), describe}, bd_get_model_config, MESSAGE(config_response)},
    {{PATH("ModelStatistics"), MESSAGE(model_name), tell_stats}, bd_get_stats, MESSAGE(statistics)},
    {{PATH("RepositoryIndex"), MESSAGE(index_request), list_models}},
    {{PATH("RepositoryModelLoad"), MESSAGE(control_request), load}},
    {{PATH("RepositoryModelUnload"), MESSAGE(control_request), unload}},
    {{PATH("SystemSharedMemoryStatus"), MESSAGE(region_name), list_regions}},
    {{PATH("SystemSharedMemoryRegister"), MESSAGE(region), register_region}},
    {{PATH("SystemSharedMemoryUnregister"), MESSAGE(region_name), unregister_regions}},
    {{PATH("CudaSharedMemoryStatus"), MESSAGE(empty), refuse_cuda_regions}},
    {{PATH("CudaSharedMemoryRegister"), MESSAGE(empty), refuse_cuda_regions}},
    {{PATH("CudaSharedMemoryUnregister"), MESSAGE(empty), unregister_cuda_regions}},
    {{"/grpc.health.v1.Health/Check", MESSAGE(health_request), check_health}},
};

bool bd_grpc_is_health(nd_string path)
{
    return bd_string_is(path, PATH("ServerLive")) || bd_string_is(path, PATH("ServerReady")) ||
           bd_has_prefix(path, "/grpc.health.v1.Health/");
}

bd_status bd_grpc_find_method(nd_string path, const bd_grpc_method **out, bd_error *err)
{
    for (size_t i = 0; i < BD_COUNT(rows); i++) {
        if (bd_string_is(path, rows[i].method.path)) {
            *out = &rows[i].method;
            return BD_OK;
        }
    }
    return bd_fail(err, BD_UNSUPPORTED, "the method %s is not supported", bd_quote(path).text);
}
