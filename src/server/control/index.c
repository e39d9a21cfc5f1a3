/* The repository index. Clients copy a model in and look for it here before they load it, so it also lists
 * what is on disk and not yet known. */
#include "server/control/control.h"

enum {
    LIGHT_BYTES = 4 << 10 /* of items that the loop writes by itself, in a few hundred microseconds */
};

/* The context of the call's request. */
typedef struct job {
    const ProtobufCMessageDescriptor *schema;
    bool only_ready;
    bd_config *config;
    bd_catalog on_disk;
    bd_bytes items; /* four strings for each, which outlast the loop's snapshot */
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

static void note_item(job *self, const bd_entry *entry, const bd_version *version)
{
    const char *values[] = {entry->name, version ? version->number : NULL, state_of(entry), entry->reason};
    for (size_t i = 0; i < BD_COUNT(values); i++)
        bd_bytes_add(&self->items, values[i] ? values[i] : "", values[i] ? strlen(values[i]) + 1 : 1);
}

static bd_status write_items(bd_call *call, bd_error *err)
{
    static const char *const keys[] = {"name", "version", "state", "reason"};
    BD_AUTO_FREE job *self = BD_TAKE(call->request.context);
    BD_AUTO_BYTES items = self->items;
    bd_catalog_release(&self->on_disk);
    if (items.has_failed)
        return bd_no_memory(err);
    bd_document root = bd_document_list(BD_DOCUMENT(&call->reply, self->schema), "models");
    for (size_t at = 0; at < items.size;) {
        bd_document item = bd_document_object(&root, NULL);
        for (size_t i = 0; i < BD_COUNT(keys); i++) {
            nd_string value = bd_string((const char *)items.data + at);
            if (value.size)
                bd_document_string(&item, keys[i], value);
            at += value.size + 1;
        }
        bd_document_close(&item);
    }
    return bd_document_finish(&root, err);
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
    job *self = call->request.context;
    const bd_repository *repository = call->calls->repository;
    for (const bd_entry *entry = repository->entries; entry < repository->entries + repository->count;
         entry++) {
        for (size_t i = entry->versions.count; i-- > 0;)
            note_item(self, entry, entry->versions.items[i]);
        if (!entry->versions.count && (!self->only_ready || (bd_entry_is_awaited(entry) && !entry->reason)))
            note_item(self, entry, NULL);
    }
    for (size_t i = 0; i < self->on_disk.count; i++)
        if (!bd_repository_entry(repository, bd_string(self->on_disk.sources[i].name)))
            note_item(self, &(bd_entry){self->on_disk.sources[i].name}, NULL);
    bd_config_unref(self->config);
    bd_call_step(call, write_items, self->items.size > LIGHT_BYTES, bd_call_end);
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
