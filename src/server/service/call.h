/* src/server/service/call.h: one request from its body to its reply, whatever the protocol. An infer
 * call is decoded, queued, run and encoded here; a protocol supplies only the codec. These functions
 * are for the event loop's thread. */
#pragma once

#include "server/codec/infer.h"
#include "server/service/service.h"

typedef struct bd_codec {
    /* From call->body to call->infer, and from there to call->reply. On any thread. */
    bd_status (*decode)(bd_call *call, bd_error *err);
    bd_status (*encode)(bd_call *call, bd_error *err);

    /* On the loop, once, and never from inside bd_call_infer or bd_call_cancel. It may release the call,
     * whose version lasts only until it returns. */
    void (*finish)(bd_call *call);
} bd_codec;

/* Lies wherever the protocol likes. */
struct bd_call {
    bd_service *service;
    const bd_codec *codec;
    bd_bytes body, reply;
    bd_version *version;
    bd_infer infer;
    bd_request request; /* its error is the call's outcome */

    bd_reservation memory;
    size_t body_bytes; /* of those, for the body */
    size_t kept_bytes; /* and for what the protocol keeps of the request until it is answered */
    uint64_t arrival_ns;
    bool is_queued, is_cancelled;
    uv_work_t work;
    bd_call *next;

    /* Of a call that has steps of its own, and NULL for any other. Both run on the loop. */
    void (*resume)(bd_call *call); /* once, in place of finishing, when it is next handed back */
    void (*cancel)(bd_call *call);
};

/* For a call that is all zeros. Its memory counts in the account of its connection, until that closes. */
void bd_call_init(bd_call *call, bd_service *service, const bd_codec *codec, bd_account *connection);

/* Counts a body in its model's share from the start, so that the uploads to a busy model leave room for
 * others'. A model that is not there is reported later. */
void bd_call_expect_model(bd_call *call, nd_string model, nd_string version);

/* Fails as bd_call_expect_body would just now, but holds nothing: for a body that is only announced. */
BD_MUST_USE bd_status bd_call_check_body(bd_call *call, uint64_t size, bd_error *err);

/* Makes room for `more` bytes of body. BD_TOO_LARGE past max_request_size, and BD_OVERLOADED if the
 * memory budget is full. */
BD_MUST_USE bd_status bd_call_expect_body(bd_call *call, uint64_t more, bd_error *err);

/* How much of that room the body has yet to fill. */
static inline size_t bd_call_body_room(const bd_call *call)
{
    return call->body_bytes - call->body.size;
}

/* Makes room for a part of the request that the protocol keeps. Never fails for a small one. */
BD_MUST_USE bd_status bd_call_keep(bd_call *call, size_t bytes, bd_error *err);

/* Has the call hold only its reply, for as long as the client leaves that unread. */
void bd_call_hold_reply(bd_call *call);

/* Gives the body's memory back. */
void bd_call_drop_body(bd_call *call);

/* Starts an infer call, which is borrowed until its codec's `finish`. A body that `is_heavy` to decode
 * goes to another thread. */
void bd_call_infer(bd_call *call, nd_string model, nd_string version, bool is_heavy);

/* Start calls that load a model again, or stop serving it, and that end like an infer call but with no
 * reply and no use of `decode` or `encode`. `config` is empty, or JSON to use in place of config.pbtxt.
 * The strings are copied. Both end with BD_FORBIDDEN unless allow_control is set. */
void bd_call_load(bd_call *call, nd_string model, nd_string config);
void bd_call_unload(bd_call *call, nd_string model);

/* For calls with steps of their own. The first counts a call as begun. The second, from any thread, has the
 * loop resume or finish it before it next sleeps. */
void bd_call_begin(bd_call *call);
void bd_call_hand_back(bd_call *call);

/* The client has left: the call finishes with BD_CANCELLED, unless it is as good as done. */
void bd_call_cancel(bd_call *call);

/* The first drops its body and reply, to make way for an error. The second ends its use. */
void bd_call_clear(bd_call *call);
void bd_call_release(bd_call *call);

/* Runs what is cheap enough to run here, and finishes the calls that have their answer. The loop calls
 * it before it sleeps. */
void bd_calls_settle(bd_service *service);
