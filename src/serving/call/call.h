/* src/serving/call/call.h: one request from its body to its reply, whatever the protocol. A protocol fills
 * the body and supplies a codec, and a servable does the work. A call belongs to one event loop, and these
 * functions are for that loop's thread unless they say otherwise. */
#pragma once

#include <uv.h>

#include "serving/call/trace.h"
#include "serving/infer/infer.h"
#include "serving/repository/repository.h"

#define BD_CLIENT_LEFT "the client closed the connection"

typedef struct bd_demands bd_demands;

/* What the calls of one event loop share. The loop replaces `config` and `repository` between its turns. */
typedef struct bd_calls {
    uv_loop_t *uv;
    uv_async_t *wake; /* has the loop call bd_calls_settle */
    bd_budget *budget;
    bd_demands *demands;
    bd_regions *regions; /* NULL unless shared memory is allowed */
    bd_config *config;
    bd_repository *repository;
    atomic_size_t max_request_size; /* for other threads, which may not read `config` */

    atomic_size_t count;         /* of the calls that have begun and not finished */
    size_t work_count;           /* of the jobs that libuv's threads have for them */
    _Atomic(bd_call *) returned; /* by any thread, to be resumed or finished; newest first */

    /* Steps of large calls leave one of libuv's threads for the small ones. */
    size_t large_places;    /* how many more may start */
    bd_call *large_waiting; /* in their turns */

    bd_call *line;       /* the calls that are on their way to a model, oldest first */
    size_t parked_count; /* of those, the ones that wait for their turn */

    /* Takes over an infer call that may belong on a version which the repository would not choose. */
    bool (*divert)(bd_call *call, nd_string model, nd_string version);
    struct bd_sequences *sequences;
    struct bd_ensemble_run *sequence_runs; /* the calls of ensembles that name a sequence, oldest first */
} bd_calls;

/* The large_places of each of so many loops. */
static inline size_t bd_calls_large_places(size_t loop_count)
{
    return loop_count < 3 ? 4 - loop_count : 1;
}

typedef struct bd_codec {
    /* For an infer call: from call->body to call->infer, and from there to call->reply. On any thread. */
    bd_status (*decode)(bd_call *call, bd_error *err);
    bd_status (*encode)(bd_call *call, bd_error *err);

    /* On the loop, once, and only from inside bd_calls_settle. It may release the call, whose version lasts
     * only until it returns. */
    void (*finish)(bd_call *call);

    /* May be NULL. The timeout that an infer call asks for, or 0, before it is decoded. On any thread. */
    uint64_t (*find_timeout)(bd_call *call);

    /* May be NULL. Likewise sets the id and `is_start` of call->infer.sequence. */
    bd_status (*find_sequence)(bd_call *call, bd_error *err);
} bd_codec;

typedef bd_status bd_call_work(bd_call *call, bd_error *err);

/* What the response cache had for a call that brings tensors. */
typedef struct bd_lookup {
    enum {
        BD_LOOKUP_NONE,
        BD_LOOKUP_HEAVY, /* it is too large to be looked up, or answered, on the loop */
        BD_LOOKUP_MISS,
        BD_LOOKUP_HIT,
    } outcome;
    uint64_t hash, ns;
} bd_lookup;

/* The protocol owns its memory. */
struct bd_call {
    bd_calls *calls;
    const bd_codec *codec;
    bd_call *parent; /* of a step of an ensemble, which has no body, reply or connection; else NULL */
    bd_bytes body, reply;
    bd_version *version;      /* a reference, once the model is known */
    bd_servable *servable;    /* once it is submitted */
    struct bd_waiter *waiter; /* while it waits for its model to load */
    bd_infer infer;
    bd_request request; /* its error is the call's outcome, and its context is the servable's */

    bd_reservation memory;
    size_t body_bytes; /* of those, for the body */
    size_t kept_bytes; /* and for what the protocol keeps of the request until it is answered */
    uint64_t arrival_ns;
    bool is_heavy; /* to decode */
    bool ignores_cancel;
    bool is_queued, is_cancelled;
    bd_lookup lookup;
    bd_call_trace trace;

    bd_call_work *work;
    void (*then)(bd_call *call);
    uv_work_t uv_work; /* its data is NULL unless libuv's threads have it */
    bool is_large;     /* its step has one of large_places */
    bd_call *prev;     /* NULL unless it waits for one */
    bd_call *next;

    struct {
        bd_call *prev, *next;        /* `prev` is NULL unless it is in the line */
        void (*then)(bd_call *call); /* while it waits for its turn */
    } in_line;
    struct {
        struct bd_live_sequence *sequence; /* until it ends */
        bd_call *prev, *next;
        struct bd_sequence_undo *undo; /* a step's own, or those of a client's call, newest first */
        char version[BD_NUMBER_SIZE];  /* that it asked for, while it is diverted */
    } in_sequence;
};

/* Runs what has been resumed, and finishes the calls that have ended. A loop calls it before it sleeps.
 * Whether that may have submitted requests, for which the scheduler needs another flush. */
bool bd_calls_settle(bd_calls *calls);

/* For any thread. Wakes the loops to which it has returned calls since the last time, once for all of them.
 */
void bd_calls_wake(void);

/* Gives up a reference, and notes the use. If it is the last, another thread frees the model. Accepts NULL.
 */
void bd_calls_drop_version(bd_calls *calls, bd_version *version);

static inline bool bd_calls_are_idle(const bd_calls *calls)
{
    return !calls->count && !calls->work_count;
}

/* For protocols. */

/* For a call that is all zeros. Its memory counts in the account of its connection, until that closes.
 * Calls with the same `sequence`, such as their stream, are answered in order. */
void bd_call_init(bd_call *call, bd_calls *calls, const bd_codec *codec, bd_account *connection,
                  const void *sequence);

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

static inline bd_region_scope bd_call_region_scope(const bd_call *call)
{
    return (bd_region_scope){call->calls->regions, call->request.sender.key};
}

/* Has the call hold only its reply, for as long as the client leaves that unread. */
void bd_call_hold_reply(bd_call *call);

/* Gives the body's memory back. Also from a step. */
void bd_call_drop_body(bd_call *call);

/* Begins an infer call, which first waits for a model that loads on demand. A body that `is_heavy` to decode
 * goes to another thread. */
void bd_call_infer(bd_call *call, nd_string model, nd_string version, bool is_heavy);

/* The rest of that, for `divert`: gives it to the version that the repository chooses. */
void bd_call_find_model(bd_call *call, nd_string model, nd_string version);

/* The line keeps the order of a connection's or a stream's calls, which other threads may finish decoding in
 * any order. bd_call_infer joins it, unless the protocol has done so earlier. A call leaves it when it
 * finishes, or is submitted to a servable that does not `keep_order`. Both may be repeated. */
void bd_call_join_line(bd_call *call);
void bd_call_leave_line(bd_call *call);

/* Runs `then`, now or once the earlier calls of its connection or stream have left the line. */
void bd_call_take_turn(bd_call *call, void (*then)(bd_call *call));

/* The client has left: the call finishes with BD_CANCELLED, unless it is nearly done. */
void bd_call_cancel(bd_call *call);

/* Both drop its body and reply; `clear` keeps it usable, for an error. */
void bd_call_clear(bd_call *call);
void bd_call_release(bd_call *call);

/* For whatever carries out a call. */

/* For a call that is all zeros, and ends before its parent does. */
void bd_call_init_step(bd_call *call, bd_call *parent, const bd_codec *codec);

/* For its request: a step runs in the memory of the client's call. */
static inline bd_reservation *bd_call_memory(bd_call *call)
{
    while (call->parent)
        call = call->parent;
    return &call->memory;
}

/* From here on the call is borrowed until its codec's `finish`, and must reach bd_call_end. */
void bd_call_begin(bd_call *call);

/* Notes the time for its spans, if it is traced. Also from a step or an observer. */
static inline void bd_call_mark(bd_call *call, bd_mark mark)
{
    if (call->trace.tracer)
        call->trace.marks[mark] = bd_now_ns();
}

/* The same for its batch, once it has left the queue. */
void bd_call_mark_run(bd_call *call, bd_run_summary run);

/* Hands it to the servable that call->version has for the task, and counts it in that one's share. */
void bd_call_submit(bd_call *call, bd_task task);

/* The one way to leave the loop. Runs `work`, on libuv's threads if it `is_heavy` and otherwise at once, and
 * then `then` on the loop, with the outcome in call->request.error. That is BD_CANCELLED if bd_call_cancel
 * came before the work could start. What the work allocates it reserves in call->memory. */
void bd_call_step(bd_call *call, bd_call_work *work, bool is_heavy, void (*then)(bd_call *call));

/* For a step of an infer call. Decoding fills call->infer and frees the body; then reserve only the inputs.
 */
BD_MUST_USE bd_status bd_call_decode(bd_call *call, bd_error *err);
void bd_call_hold_inputs(bd_call *call);

/* For any thread. Follow them with bd_calls_wake, which is done for loops, steps and observers. `resume` has
 * the loop run `then`. `end` has it finish the call, with the outcome in call->request.error. `refuse` also
 * counts that in the version's statistics. */
void bd_call_resume(bd_call *call, void (*then)(bd_call *call));
void bd_call_end(bd_call *call);
void bd_call_refuse(bd_call *call);
