/* The routes of the text APIs that run no model. */
#include "server/codec/text/apis.h"
#include "server/codec/text/lookup.h"
#include "server/http/routes.h"

static bd_status check_reply(const bd_control_request *request, bd_error *err)
{
    if (!request->reply->has_failed)
        return BD_OK;
    bd_bytes_release(request->reply);
    return bd_no_memory(err);
}

bd_status bd_get_text_models(const bd_control_request *request, bd_error *err)
{
    const bd_repository *repository = request->loop->calls.repository;
    bd_version *version = NULL;
    if (request->model.size) {
        BD_TRY(bd_control_need(request, bd_text_awaited(repository, request->model), err));
        BD_TRY(bd_text_find(repository, request->model, 1U << BD_TASK_TOKENIZE, "", &version, err));
        bd_v1_write_model(version, request->reply);
    } else {
        bd_v1_write_models(repository, request->reply);
    }
    return check_reply(request, err);
}

bd_status bd_get_tei_info(const bd_control_request *request, bd_error *err)
{
    const bd_calls *calls = &request->loop->calls;
    BD_TRY(bd_control_need(request, bd_text_awaited(calls->repository, request->model), err));
    BD_TRY(bd_tei_info(calls->repository, request->model, calls->config, request->reply, err));
    return check_reply(request, err);
}

bd_status bd_get_tei_health(const bd_control_request *request, bd_error *err)
{
    if (!request->model.size)
        return bd_get_ready(request, err);
    bd_control_request named = *request;
    BD_TRY(bd_text_settle_name(request->loop->calls.repository, &named.model, err));
    return bd_get_model_ready(&named, err);
}

bd_status bd_get_ollama_models(const bd_control_request *request, bd_error *err)
{
    bd_ollama_write_models(request->loop->calls.repository, false, request->reply);
    return check_reply(request, err);
}

bd_status bd_get_ollama_loaded(const bd_control_request *request, bd_error *err)
{
    bd_ollama_write_models(request->loop->calls.repository, true, request->reply);
    return check_reply(request, err);
}

bd_status bd_get_ollama_version(const bd_control_request *request, bd_error *err)
{
    bd_bytes_text(request->reply, "{\"version\":\"" BD_VERSION "\"}");
    return check_reply(request, err);
}

static bd_status show_model(const bd_control_request *request, nd_string name, bd_error *err)
{
    const bd_repository *repository = request->loop->calls.repository;
    BD_TRY(bd_control_need(request, bd_ollama_awaited(repository, name), err));
    BD_TRY(bd_ollama_show(repository, name, request->reply, err));
    return check_reply(request, err);
}

bd_status bd_post_ollama_show(const bd_control_request *request, bd_error *err)
{
    if (request->model.size) /* after a load; the body can be read only once */
        return show_model(request, request->model, err);
    BD_AUTO(cJSON) message = NULL;
    BD_TRY(bd_document_read(request->body, &message, err));
    const char *name = bd_json_text(message, bd_json_member(message, "model") ? "model" : "name");
    if (!*name)
        return bd_fail(err, BD_INVALID, "expected a model's name for \"model\"");
    return show_model(request, bd_string(name), err);
}
