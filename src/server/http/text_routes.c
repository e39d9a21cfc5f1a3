
#include "server/codec/text.h"
#include "server/http/routes.h"

/* Clients are often given a model's id on the hub, which has its publisher before the name. */
static bd_status find_named(const bd_repository *repository, nd_string name, bd_version **out, bd_error *err)
{
    const char *slash = memrchr(name.bytes, '/', name.size);
    if (slash && !bd_repository_entry(repository, name))
        name = (nd_string){slash + 1, (size_t)(name.bytes + name.size - slash - 1)};
    bd_status status = bd_repository_find(repository, name, (nd_string){0}, out, err);
    if (status == BD_NOT_FOUND)
        bd_error_prefix(err, "no such model (GET /v1/models lists them)");
    if (status != BD_OK || bd_version_text(*out))
        return status;
    const bd_error *refusal = &(*out)->task_refusal;
    return bd_fail(err, BD_INVALID, "model \"%s\" takes tensors but not text: %s", (*out)->name,
                   refusal->status != BD_OK ? refusal->message
                                            : "serve a folder that holds its tokenizer.json");
}

static bd_status find_only(const bd_repository *repository, bd_task task, bd_version **out, bd_error *err)
{
    size_t count = 0;
    bd_version *found = NULL;
    for (size_t i = 0; i < repository->count; i++) {
        const bd_versions *versions = &repository->entries[i].versions;
        if (versions->count && versions->items[0]->servables[task] && !count++)
            found = versions->items[0];
    }
    if (count == 0)
        return bd_fail(err, BD_INVALID,
                       "no model serves this route, which needs the folder of %s with its tokenizer.json",
                       task == BD_TASK_EMBED ? "an embedding model" : "a cross-encoder");
    if (count > 1)
        return bd_fail(err, BD_INVALID, "\"model\" is missing, and %zu models serve this route", count);
    *out = found;
    return BD_OK;
}

static bd_status find(const bd_repository *repository, bd_text_request *request, bd_version **out,
                      bd_error *err)
{
    if (!request->model.size)
        return find_only(repository, request->task, out, err);
    BD_TRY(find_named(repository, request->model, out, err));
    if ((*out)->servables[request->task])
        return BD_OK;
    return bd_fail(err, BD_INVALID, "model \"%s\" is %s", (*out)->name,
                   request->task == BD_TASK_EMBED ? "a cross-encoder; it serves /v1/rerank"
                                                  : "an embedding model; it serves /v1/embeddings");
}

const bd_text_api bd_v1_text_api = {bd_text_request_read, find, bd_text_reply_size, bd_text_reply_write};

static void list_models(const bd_repository *repository, bd_bytes *reply)
{
    bd_bytes_text(reply, "{\"object\":\"list\",\"data\":[");
    for (size_t i = 0, listed = 0; i < repository->count; i++) {
        const bd_versions *versions = &repository->entries[i].versions;
        const bd_text_model *model = versions->count ? bd_version_text(versions->items[0]) : NULL;
        if (model) {
            bd_bytes_text(reply, listed++ ? "," : "");
            bd_text_model_describe(model, reply);
        }
    }
    bd_bytes_text(reply, "]}");
}

bd_status bd_get_text_models(const bd_control_request *request, bd_error *err)
{
    const bd_repository *repository = request->loop->calls.repository;
    bd_version *version = NULL;
    if (request->model.size) {
        BD_TRY(find_named(repository, request->model, &version, err));
        bd_text_model_describe(bd_version_text(version), request->reply);
    } else {
        list_models(repository, request->reply);
    }
    return BD_OK;
}
