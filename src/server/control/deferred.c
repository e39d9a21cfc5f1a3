/* A call that describes a model which must first be loaded. */
#include "server/control/control.h"
#include "serving/call/waiting.h"

/* The context of the call's request. */
typedef struct job {
    bd_control_handler *handler;
    bd_control_request request;
} job;

bd_status bd_control_need(const bd_control_request *request, const bd_entry *entry, bd_error *err)
{
    if (request->failure) {
        *err = *request->failure;
        return err->status;
    }
    if (!entry || !bd_entry_is_awaited(entry))
        return BD_OK;
    *request->awaited = entry;
    return bd_entry_refuse(entry, err);
}

static void answer(bd_call *call, nd_string model, nd_string version)
{
    job *self = call->request.context;
    bd_error *err = &call->request.error, failure = *err;
    const bd_entry *awaited = NULL;
    bd_control_request request = self->request;
    request.model = model;
    request.version = version;
    request.awaited = &awaited;
    request.failure = failure.status == BD_OK ? NULL : &failure;
    err->status = self->handler(&request, err);
    if (awaited) {
        bd_call_await(call, awaited, version, answer);
        return;
    }
    free(self);
    bd_call_end(call);
}

void bd_call_describe(bd_call *call, bd_control_handler *handler, const bd_control_request *request)
{
    bd_call_begin(call);
    job *self = call->request.context = malloc(sizeof *self);
    if (!self) {
        call->request.error.status = bd_no_memory(&call->request.error);
        bd_call_end(call);
        return;
    }
    *self = (job){handler, *request};
    bd_call_await(call, *request->awaited, request->version, answer);
}
