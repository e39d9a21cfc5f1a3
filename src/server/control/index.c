/* The repository index. Clients copy a model in and look for it here before they load it, so it also lists
 * what is on disk and not yet known. */
#include "server/control/control.h"

/* The context of the call's request. */
typedef struct job {
    const ProtobufCMessageDescriptor *schema;
    bool only_ready;
    bd_config *config;
    bd_catalog on_disk;
} job;

/* NULL for a model that was never asked to load. */
static const char *state_of(const bd_entry *entry)
{
    bd_model_state state = bd_entry_state(entry);
    return state == BD_MODEL_LOADED      ? "READY"
           : state == BD_MODEL_LOADING   ? "LOADING"
           : state == BD_MODEL_ON_DEMAND ? "ON_DEMAND"
           : entry->reason               ? "UNAVAILABLE"
                                         : NULL;
}

static void add_item(const bd_document *list, const bd_entry *entry, const bd_version *version)
{
    bd_document item = bd_document_object(list, NULL);
    bd_document_text(&item, "name", entry->name);
    if (version)
        bd_document_text(&item, "version", version->number);
    if (state_of(entry))
        bd_document_text(&item, "state", state_of(entry));
    if (entry->reason)
        bd_document_text(&item, "reason", entry->reason);
    bd_document_close(&item);
}

static bd_status scan(bd_call *call, bd_error *err)
{
    job *self = call->request.context;
    return self->only_ready
               ? BD_OK
               : bd_directory_scan(&bd_loop_of(call)->service->scanner, self->config, &self->on_disk, err);
}

/* If the folders could not be read, what is known already is still worth listing. */
static void answer(bd_call *call)
{
    BD_AUTO_FREE job *self = call->request.context;
    const bd_repository *repository = call->calls->repository;
    bd_document root = bd_document_list(BD_DOCUMENT(&call->reply, self->schema), "models");
    for (const bd_entry *entry = repository->entries; entry < repository->entries + repository->count;
         entry++) {
        for (size_t i = entry->versions.count; i-- > 0;)
            add_item(&root, entry, entry->versions.items[i]);
        if (!entry->versions.count && (!self->only_ready || (bd_entry_is_awaited(entry) && !entry->reason)))
            add_item(&root, entry, NULL);
    }
    for (size_t i = 0; i < self->on_disk.count; i++)
        if (!bd_repository_entry(repository, bd_string(self->on_disk.sources[i].name)))
            add_item(&root, &(bd_entry){self->on_disk.sources[i].name}, NULL);
    call->request.error.status = bd_document_finish(&root, &call->request.error);
    bd_catalog_release(&self->on_disk);
    bd_config_unref(self->config);
    bd_call_end(call);
}

void bd_call_index(bd_call *call, const ProtobufCMessageDescriptor *schema, bool only_ready)
{
    bd_call_begin(call);
    call->ignores_cancel = true; /* a client that has only stopped sending gets the whole list */
    job *self = call->request.context = malloc(sizeof *self);
    if (!self) {
        call->request.error.status = bd_no_memory(&call->request.error);
        bd_call_end(call);
        return;
    }
    *self = (job){schema, only_ready, bd_config_ref(call->calls->config)};
    bd_call_step(call, scan, !only_ready, answer);
}
