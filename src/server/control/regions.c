/* They run off the loop: closing an object may free gigabytes, and a list may be long. */
#include "server/control/regions.h"

#include <limits.h>

/* The context of the call's request. */
typedef struct job {
    bd_region_action action;
    bd_region_info info;
    const ProtobufCMessageDescriptor *schema;
    char name[NAME_MAX], key[NAME_MAX]; /* which `info` points to */
} job;

static void add_fields(const bd_document *object, const bd_region_info *info)
{
    bd_document_string(object, "name", info->name);
    bd_document_string(object, "key", info->key);
    bd_document_unsigned(object, "offset", info->offset);
    bd_document_unsigned(object, "byte_size", info->size);
    bd_document_close(object);
}

/* JSON has a list, and protobuf a map by name. */
static void add_item(const bd_region_info *info, void *list)
{
    bd_document item = bd_document_object(list, NULL);
    if (!item.is_protobuf) {
        add_fields(&item, info);
        return;
    }
    bd_document_string(&item, "key", info->name);
    bd_document value = bd_document_object(&item, "value");
    add_fields(&value, info);
    bd_document_close(&item);
}

static bd_status write_status(bd_call *call, const job *self, bd_error *err)
{
    BD_AUTO(bd_region) named = NULL;
    if (self->info.name.size)
        BD_TRY(bd_region_find(bd_call_region_scope(call), self->info.name, &named, err));
    bd_document root = bd_document_list(BD_DOCUMENT(&call->reply, self->schema), "regions");
    if (named)
        add_item(&named->info, &root);
    else
        bd_regions_each(bd_call_region_scope(call), add_item, &root);
    return bd_document_finish(&root, err);
}

static bd_status act(bd_call *call, bd_error *err)
{
    const job *self = call->request.context;
    if (self->action == BD_REGIONS_LIST)
        return write_status(call, self, err);
    if (self->action == BD_REGIONS_REGISTER)
        return bd_region_register(bd_call_region_scope(call), &self->info, err);
    bd_region_unregister(bd_call_region_scope(call), self->info.name);
    return BD_OK;
}

static void end(bd_call *call)
{
    free(call->request.context);
    bd_call_end(call);
}

static bd_status make_job(bd_call *call, job given, bd_error *err)
{
    nd_string name = given.info.name, key = given.info.key;
    BD_TRY(bd_regions_check_allowed(call->calls->regions, err));
    if (name.size > sizeof given.name || key.size > sizeof given.key)
        return bd_fail(err, BD_INVALID,
                       "the name and the key of a shared memory region may have %d bytes each", NAME_MAX);
    job *self = call->request.context = malloc(sizeof *self);
    if (!self)
        return bd_no_memory(err);
    *self = given;
    if (name.size)
        self->info.name.bytes = memcpy(self->name, name.bytes, name.size);
    if (key.size)
        self->info.key.bytes = memcpy(self->key, key.bytes, key.size);
    return BD_OK;
}

void bd_call_regions(bd_call *call, bd_region_action action, const bd_region_info *info,
                     const ProtobufCMessageDescriptor *schema)
{
    bd_call_begin(call);
    call->ignores_cancel = true; /* a client may unregister as it leaves */
    if (make_job(call, (job){action, *info, schema}, &call->request.error) == BD_OK)
        bd_call_step(call, act, true, end);
    else
        bd_call_end(call);
}

bd_status bd_cuda_regions_refuse(bd_error *err)
{
    return bd_fail(err, BD_UNSUPPORTED, "CUDA shared memory is not supported; use system shared memory");
}

bd_status bd_cuda_regions_unregister(const bd_loop *loop, bd_error *err)
{
    return loop->calls.regions ? BD_OK : bd_cuda_regions_refuse(err);
}
