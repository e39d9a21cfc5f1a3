/* Sends a request to the version that has its sequence, which the repository may no longer list. While a call
 * is diverted, call->version is any version of its model, and only lends the name. */
#include "serving/sequences/stateful_model.h"

static const bd_version *chosen_version(const bd_call *call, nd_string model, nd_string number)
{
    bd_version *version;
    bd_error ignored;
    return bd_repository_find(call->calls->repository, model, number, &version, &ignored) == BD_OK ? version
                                                                                                   : NULL;
}

static void route(bd_call *call)
{
    bd_calls *calls = call->calls;
    bd_version *lender = BD_TAKE(call->version);
    nd_string name = bd_string(lender->name), number = bd_string(call->in_sequence.version);
    if (call->is_cancelled)
        bd_error_set(&call->request.error, BD_CANCELLED, BD_CLIENT_LEFT);
    if (call->request.error.status == BD_OK && !call->infer.sequence.is_start)
        call->version = bd_sequences_find_owner(call, name, number);
    if (call->version)
        bd_call_submit(call, BD_TASK_INFER);
    else
        bd_call_find_model(call, name, number);
    bd_calls_drop_version(calls, lender);
}

/* The id lies in a body that only the right version can decode, so it is looked for first. */
static void look_for_id(bd_call *call)
{
    nd_string name = bd_string(call->version->name), number = bd_string(call->in_sequence.version);
    bd_version *other =
        bd_sequences_find_other(call->calls->sequences, name, number, chosen_version(call, name, number));
    bool is_in_doubt = other;
    bd_calls_drop_version(call->calls, other);
    if (is_in_doubt)
        bd_call_step(call, call->codec->find_sequence, call->is_heavy, route);
    else
        route(call);
}

bool bd_sequences_divert(bd_call *call, nd_string model, nd_string version)
{
    bd_calls *calls = call->calls;
    bool may_be_behind = call->in_line.prev && calls->line != call;
    if ((!calls->sequences->has_thread && !may_be_behind) || !call->codec->find_sequence ||
        version.size >= BD_NUMBER_SIZE || (version.size && memchr(version.bytes, 0, version.size)))
        return false;
    bd_version *chosen = (bd_version *)chosen_version(call, model, version);
    nd_string name = chosen ? bd_string(chosen->name) : bd_repository_name(calls->repository, model);
    call->version = bd_sequences_find_other(calls->sequences, name, version, chosen);
    /* An earlier call may yet start its sequence, and a reload may come between the two. */
    if (!call->version && chosen && bd_version_sequences(chosen) && may_be_behind)
        call->version = bd_version_ref(chosen);
    if (!call->version)
        return false;
    if (version.size)
        memcpy(call->in_sequence.version, version.bytes, version.size);
    bd_call_take_turn(call, look_for_id);
    return true;
}
