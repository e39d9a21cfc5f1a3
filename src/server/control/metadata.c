#include "server/control/control.h"

static bd_document begin_reply(const bd_control_request *request)
{
    return bd_document_object(BD_DOCUMENT(request->reply, request->schema), NULL);
}

static bd_status find_version(const bd_control_request *request, bd_version **out, bd_error *err)
{
    const bd_repository *repository = request->loop->calls.repository;
    BD_TRY(bd_control_need(request, bd_repository_resolve(repository, request->model), err));
    return bd_repository_find(repository, request->model, request->version, out, err);
}

bd_status bd_get_live(const bd_control_request *request, bd_error *err)
{
    BD_TRY(bd_repository_check_live(request->loop->calls.repository, err));
    bd_document root = begin_reply(request);
    bd_document_bool(&root, "live", true);
    return bd_document_finish(&root, err);
}

/* Both readiness routes keep their shape when they fail, and add the reason. */
static bd_status write_readiness(const bd_document *root, bd_status status, bd_error *err)
{
    bd_document_bool(root, "ready", status == BD_OK);
    if (status != BD_OK)
        bd_document_text(root, "error", err->message);
    BD_TRY(bd_document_finish(root, err));
    return status;
}

bd_status bd_get_ready(const bd_control_request *request, bd_error *err)
{
    bd_document root = begin_reply(request);
    bd_document_bool(&root, "live", bd_repository_check_live(request->loop->calls.repository, err) == BD_OK);
    bd_status status = bd_loop_check_ready(request->loop, err);
    if (status != BD_OK && request->is_keyless)
        bd_error_set(err, status, "the server is not ready; ask with a key to learn why");
    return write_readiness(&root, status, err);
}

/* A request would be answered, so it is ready. Only a load tells its versions, or whether a failure is over.
 */
static bool is_ready_on_demand(const bd_control_request *request)
{
    const bd_entry *entry = bd_repository_awaited(request->loop->calls.repository, request->model);
    return entry && !entry->reason && !request->version.size && !request->failure;
}

bd_status bd_get_model_ready(const bd_control_request *request, bd_error *err)
{
    bd_version *version;
    bd_status status = is_ready_on_demand(request) ? BD_OK : find_version(request, &version, err);
    if (status == BD_NOT_FOUND || *request->awaited)
        return status;
    if (status == BD_OK && request->loop->service->is_stopping)
        status = bd_loop_check_ready(request->loop, err);

    bd_document root = begin_reply(request);
    bd_document_string(&root, "name", request->model);
    return write_readiness(&root, status, err);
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
                                             "sequence",
                                             "statistics"};
    bd_document root = begin_reply(request);
    bd_document_text(&root, "name", "batchd");
    bd_document_text(&root, "version", BD_VERSION);
    bd_document list = bd_document_list(&root, "extensions");
    for (size_t i = 0; i < BD_COUNT(extensions); i++)
        bd_document_text(&list, NULL, extensions[i]);
    if (request->loop->calls.regions)
        bd_document_text(&list, NULL, "system_shared_memory");
    bd_document_close(&list);
    return bd_document_finish(&root, err);
}

static void add_ports(const bd_document *root, const char *key, const bd_port *ports, size_t count)
{
    bd_document list = bd_document_list(root, key);
    for (const bd_port *port = ports; port < ports + count; port++) {
        bd_document item = bd_document_object(&list, NULL);
        bd_document_text(&item, "name", port->name);
        bd_document_text(&item, "datatype", nd_dtype_name(port->dtype));
        /* The protocol has no way to say "any rank". */
        const nd_shape *shape = port->shape.rank < 0 ? ND_SHAPE(-1) : &port->shape;
        bd_document dims = bd_document_list(&item, "shape");
        for (int axis = 0; axis < shape->rank; axis++)
            bd_document_signed(&dims, NULL, shape->dims[axis]);
        bd_document_close(&dims);
        if (port->classes.data)
            bd_document_data(&item, "classes", &port->classes);
        bd_document_close(&item);
    }
    bd_document_close(&list);
}

bd_status bd_get_model(const bd_control_request *request, bd_error *err)
{
    const bd_repository *repository = request->loop->calls.repository;
    bd_version *version;
    BD_TRY(find_version(request, &version, err));
    const bd_versions *all = &bd_repository_resolve(repository, request->model)->versions;
    const bd_signature *signature = bd_version_infer(version)->signature;

    bd_document root = begin_reply(request);
    bd_document_text(&root, "name", version->name);
    bd_document_text(&root, "platform", bd_version_infer(version)->config->platform);
    bd_document numbers = bd_document_list(&root, "versions");
    for (size_t i = all->count; i-- > 0;)
        if (!request->version.size || all->items[i] == version)
            bd_document_text(&numbers, NULL, all->items[i]->number);
    bd_document_close(&numbers);
    add_ports(&root, "inputs", signature->inputs, bd_listed_inputs(signature));
    if (signature->unlisted_count)
        add_ports(&root, "inputs_with_defaults", signature->inputs + bd_listed_inputs(signature),
                  signature->unlisted_count);
    add_ports(&root, "outputs", signature->outputs, signature->output_count);
    return bd_document_finish(&root, err);
}

bd_status bd_get_model_config(const bd_control_request *request, bd_error *err)
{
    bd_version *version;
    BD_TRY(find_version(request, &version, err));
    bd_document root = bd_document_object(BD_DOCUMENT(request->reply, request->schema), "config");
    bd_tree_write(&bd_version_infer(version)->config->base, &root);
    return bd_document_finish(&root, err);
}
