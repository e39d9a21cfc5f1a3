#include "server/codec/document.h"
#include "server/control/control.h"

bd_status bd_get_live(const bd_control_request *request, bd_error *err)
{
    BD_TRY(bd_service_check_live(request->service, err));
    bd_bytes_text(request->reply, "{\"live\":true}");
    return BD_OK;
}

/* Both readiness routes keep their shape when they fail, and add the reason. */
static bd_status write_readiness(bd_document *document, bd_status status, bd_bytes *reply, bd_error *err)
{
    bd_document_add(document, document->root, "ready", cJSON_CreateBool(status == BD_OK));
    if (status != BD_OK)
        bd_document_add(document, document->root, "error", bd_item_text(err->message));
    BD_TRY(bd_document_write(document, reply, err));
    return status;
}

bd_status bd_get_ready(const bd_control_request *request, bd_error *err)
{
    bd_document document = {0};
    cJSON *root = bd_document_add(&document, NULL, NULL, cJSON_CreateObject());
    bd_document_add(&document, root, "live",
                    cJSON_CreateBool(bd_service_check_live(request->service, err) == BD_OK));
    bd_status status = bd_service_check_ready(request->service, err);
    if (status != BD_OK && request->is_stranger)
        bd_error_set(err, status, "the server is not ready; ask with a key to learn why");
    return write_readiness(&document, status, request->reply, err);
}

bd_status bd_get_model_ready(const bd_control_request *request, bd_error *err)
{
    bd_version *version;
    bd_status status =
        bd_repository_find(&request->service->repository, request->model, request->version, &version, err);
    if (status == BD_NOT_FOUND)
        return status;
    if (status == BD_OK && request->service->is_stopping)
        status = bd_service_check_ready(request->service, err);

    BD_AUTO_FREE char *name = strndup(request->model.bytes, request->model.size);
    bd_document document = {0};
    cJSON *root = bd_document_add(&document, NULL, NULL, cJSON_CreateObject());
    bd_document_add(&document, root, "name", name ? bd_item_text(name) : NULL);
    return write_readiness(&document, status, request->reply, err);
}

bd_status bd_get_server(const bd_control_request *request, bd_error *err)
{
    static const char *const extensions[] = {"binary_tensor_data",
                                             "classification",
                                             "model_configuration",
                                             "model_repository",
                                             "model_repository(unload_dependents)",
                                             "parameters",
                                             "schedule_policy",
                                             "statistics"};
    bd_document document = {0};
    cJSON *root = bd_document_add(&document, NULL, NULL, cJSON_CreateObject());
    bd_document_add(&document, root, "name", bd_item_text("batchd"));
    bd_document_add(&document, root, "version", bd_item_text(BD_VERSION));
    bd_document_add(&document, root, "extensions", cJSON_CreateStringArray(extensions, BD_COUNT(extensions)));
    return bd_document_write(&document, request->reply, err);
}

static void add_ports(bd_document *document, const char *key, const bd_port *ports, size_t count)
{
    cJSON *list = bd_document_add(document, document->root, key, cJSON_CreateArray());
    for (const bd_port *port = ports; port < ports + count; port++) {
        cJSON *item = bd_document_add(document, list, NULL, cJSON_CreateObject());
        bd_document_add(document, item, "name", bd_item_text(port->name));
        bd_document_add(document, item, "datatype", bd_item_text(nd_dtype_name(port->dtype)));
        /* The protocol has no way to say "any rank". */
        bd_document_add(document, item, "shape",
                        bd_item_shape(port->shape.rank < 0 ? ND_SHAPE(-1) : &port->shape));
        if (port->classes.data)
            bd_document_add(document, item, "classes", bd_item_data(&port->classes));
    }
}

bd_status bd_get_model(const bd_control_request *request, bd_error *err)
{
    const bd_repository *repository = &request->service->repository;
    bd_version *version;
    BD_TRY(bd_repository_find(repository, request->model, request->version, &version, err));
    const bd_versions *all = &bd_repository_entry(repository, request->model)->versions;
    const bd_signature *signature = &version->contract.signature;

    bd_document document = {0};
    cJSON *root = bd_document_add(&document, NULL, NULL, cJSON_CreateObject());
    bd_document_add(&document, root, "name", bd_item_text(version->name));
    bd_document_add(&document, root, "platform", bd_item_text(BD_PLATFORM));
    cJSON *numbers = bd_document_add(&document, root, "versions", cJSON_CreateArray());
    for (size_t i = all->count; i-- > 0;)
        if (!request->version.size || all->items[i] == version)
            bd_document_add(&document, numbers, NULL, bd_item_text(all->items[i]->number));
    add_ports(&document, "inputs", signature->inputs, signature->input_count);
    add_ports(&document, "outputs", signature->outputs, signature->output_count);
    return bd_document_write(&document, request->reply, err);
}

bd_status bd_get_model_config(const bd_control_request *request, bd_error *err)
{
    bd_version *version;
    BD_TRY(
        bd_repository_find(&request->service->repository, request->model, request->version, &version, err));
    bd_tree_write_json(&version->contract.config->base, request->reply);
    if (!request->reply->has_failed)
        return BD_OK;
    bd_bytes_release(request->reply);
    return bd_no_memory(err);
}

/* A model that was never asked to load has no state. */
static void add_state(bd_document *document, const char *name, const bd_version *version, const char *reason)
{
    cJSON *item = bd_document_add(document, document->root, NULL, cJSON_CreateObject());
    bd_document_add(document, item, "name", bd_item_text(name));
    if (version)
        bd_document_add(document, item, "version", bd_item_text(version->number));
    if (version || reason)
        bd_document_add(document, item, "state", bd_item_text(version ? "READY" : "UNAVAILABLE"));
    if (reason)
        bd_document_add(document, item, "reason", bd_item_text(reason));
}

/* Clients copy a model in, and look for it here before they load it. If the folders cannot be read just
 * now, what is known already is still worth listing. */
static void add_newcomers(bd_document *document, bd_service *service)
{
    BD_AUTO_CATALOG catalog = {0};
    if (bd_glance_take(&service->stuck_glance, service->config, &catalog, &(bd_error){0}) != BD_OK)
        return;
    for (size_t i = 0; i < catalog.count; i++)
        if (!bd_repository_entry(&service->repository, bd_string(catalog.sources[i].name)))
            add_state(document, catalog.sources[i].name, NULL, NULL);
}

bd_status bd_post_index(const bd_control_request *request, bd_error *err)
{
    cJSON *message;
    BD_TRY(bd_document_read(request->body, &message, err));
    const cJSON *ready = cJSON_GetObjectItemCaseSensitive(message, "ready");
    bool is_valid = !ready || cJSON_IsBool(ready), only_ready = cJSON_IsTrue(ready);
    cJSON_Delete(message);
    if (!is_valid)
        return bd_fail(err, BD_INVALID, "expected true or false for \"ready\"");

    const bd_repository *repository = &request->service->repository;
    bd_document document = {0};
    bd_document_add(&document, NULL, NULL, cJSON_CreateArray());
    for (const bd_entry *entry = repository->entries; entry < repository->entries + repository->count;
         entry++) {
        for (size_t i = entry->versions.count; i-- > 0;)
            add_state(&document, entry->name, entry->versions.items[i], entry->reason);
        if (!entry->versions.count && !only_ready)
            add_state(&document, entry->name, NULL, entry->reason);
    }
    if (!only_ready)
        add_newcomers(&document, request->service);
    return bd_document_write(&document, request->reply, err);
}
