#include <stdio.h>

#include "server/codec/document.h"
#include "server/control/control.h"

/* What clients of Triton look for in an ONNX model. */
#define PLATFORM "onnxruntime_onnx"
#define BACKEND "onnxruntime"

bd_status bd_get_live(const bd_control_request *request, BD_UNUSED bd_error *err)
{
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
    bd_document_add(&document, root, "live", cJSON_CreateTrue());
    return write_readiness(&document, bd_service_check_ready(request->service, err), request->reply, err);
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
    static const char *const extensions[] = {"binary_tensor_data", "model_configuration", "parameters",
                                             "schedule_policy", "statistics"};
    bd_document document = {0};
    cJSON *root = bd_document_add(&document, NULL, NULL, cJSON_CreateObject());
    bd_document_add(&document, root, "name", bd_item_text("batchd"));
    bd_document_add(&document, root, "version", bd_item_text(BD_VERSION));
    bd_document_add(&document, root, "extensions", cJSON_CreateStringArray(extensions, BD_COUNT(extensions)));
    return bd_document_write(&document, request->reply, err);
}

/* The protocol has no way to say "any rank". */
static cJSON *shape_item(const bd_port *port)
{
    return bd_item_shape(port->shape.rank < 0 ? ND_SHAPE(-1) : &port->shape);
}

static void describe_for_metadata(bd_document *document, cJSON *item, const bd_port *port)
{
    bd_document_add(document, item, "datatype", bd_item_text(nd_dtype_name(port->dtype)));
    bd_document_add(document, item, "shape", shape_item(port));
    if (port->classes.data)
        bd_document_add(document, item, "classes", bd_item_data(&port->classes));
}

static void describe_for_config(bd_document *document, cJSON *item, const bd_port *port)
{
    char type[16];
    snprintf(type, sizeof type, "TYPE_%s", port->dtype == ND_STRING ? "STRING" : nd_dtype_name(port->dtype));
    bd_document_add(document, item, "data_type", bd_item_text(type));
    bd_document_add(document, item, "dims", shape_item(port));
}

typedef void describe_port(bd_document *document, cJSON *item, const bd_port *port);

static void add_ports(bd_document *document, const char *key, const bd_port *ports, size_t count,
                      describe_port *describe)
{
    cJSON *list = bd_document_add(document, document->root, key, cJSON_CreateArray());
    for (size_t i = 0; i < count; i++) {
        cJSON *item = bd_document_add(document, list, NULL, cJSON_CreateObject());
        bd_document_add(document, item, "name", bd_item_text(ports[i].name));
        describe(document, item, &ports[i]);
    }
}

static bd_status begin_model(const bd_control_request *request, bd_document *document, bd_version **version,
                             bd_error *err)
{
    BD_TRY(bd_repository_find(&request->service->repository, request->model, request->version, version, err));
    cJSON *root = bd_document_add(document, NULL, NULL, cJSON_CreateObject());
    bd_document_add(document, root, "name", bd_item_text((*version)->name));
    bd_document_add(document, root, "platform", bd_item_text(PLATFORM));
    return BD_OK;
}

bd_status bd_get_model(const bd_control_request *request, bd_error *err)
{
    bd_document document = {0};
    bd_version *version;
    BD_TRY(begin_model(request, &document, &version, err));
    const bd_signature *signature = bd_model_signature(version->model);
    cJSON *versions = bd_document_add(&document, document.root, "versions", cJSON_CreateArray());
    bd_document_add(&document, versions, NULL, bd_item_text(version->number));
    add_ports(&document, "inputs", signature->inputs, signature->input_count, describe_for_metadata);
    add_ports(&document, "outputs", signature->outputs, signature->output_count, describe_for_metadata);
    return bd_document_write(&document, request->reply, err);
}

bd_status bd_get_model_config(const bd_control_request *request, bd_error *err)
{
    bd_document document = {0};
    bd_version *version;
    BD_TRY(begin_model(request, &document, &version, err));
    const bd_signature *signature = bd_model_signature(version->model);
    bd_document_add(&document, document.root, "backend", bd_item_text(BACKEND));
    bd_document_add(&document, document.root, "max_batch_size", bd_item_count(0));
    add_ports(&document, "input", signature->inputs, signature->input_count, describe_for_config);
    add_ports(&document, "output", signature->outputs, signature->output_count, describe_for_config);
    return bd_document_write(&document, request->reply, err);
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
    cJSON *list = bd_document_add(&document, NULL, NULL, cJSON_CreateArray());
    for (size_t i = 0; i < repository->count; i++) {
        const bd_entry *entry = &repository->entries[i];
        if (only_ready && !entry->current)
            continue;
        cJSON *item = bd_document_add(&document, list, NULL, cJSON_CreateObject());
        bd_document_add(&document, item, "name", bd_item_text(entry->name));
        if (entry->current)
            bd_document_add(&document, item, "version", bd_item_text(entry->current->number));
        bd_document_add(&document, item, "state", bd_item_text(entry->current ? "READY" : "UNAVAILABLE"));
        if (entry->failure)
            bd_document_add(&document, item, "reason", bd_item_text(entry->failure));
    }
    return bd_document_write(&document, request->reply, err);
}
