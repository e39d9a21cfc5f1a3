/* src/batching/request.h: one caller's inputs on their way to a model, and the answer. */
#pragma once

#include "batching/budget.h"
#include "batching/heap.h"
#include "core/array/context.h"

typedef struct bd_request bd_request;
typedef struct bd_fanout bd_fanout;
typedef struct bd_flow bd_flow;

/* Who sent a request. Its *caller* is the key, or the connection if it has none. */
typedef struct bd_sender {
    uint64_t key; /* 0 for none */
    uint64_t connection;
} bd_sender;

static inline uint64_t bd_sender_caller(bd_sender sender)
{
    return sender.key ? sender.key : sender.connection;
}

/* What a request, or a whole fan-out, holds in its queue from when it is accepted until it has run. */
typedef struct bd_ticket {
    bd_request *request; /* one of these two is NULL */
    bd_fanout *fanout;
    bd_flow *flow, *caller;
    struct bd_ticket *prev, *next; /* among its caller's places; `prev` is NULL while it has none */
    size_t unended;                /* of its members */
} bd_ticket;

/* The batch that a request was last in. All zeros if it has not run. */
typedef struct bd_run_summary {
    uint64_t start_ns, end_ns, paused_ns;
    size_t members;
} bd_run_summary;

/* The queue's own state for a request that it has borrowed. */
typedef struct bd_queue_entry {
    bd_request *prev, *next; /* in its queue or its batch */
    bd_request *prev_in_flow, *next_in_flow;
    bd_heap_node due; /* among those that wait with a deadline */
    bd_ticket own_ticket, *ticket;
    uint64_t arrival_ns, deadline_ns;
    bd_run_summary last_run; /* which `done` may read */
    size_t input_bytes;
    int64_t rows;
    bool is_waiting;
    bool is_displaced; /* it has lost its place to a lighter caller */
    atomic_bool is_cancelled;
    atomic_bool is_stopped; /* read by the run: it is cancelled, or has kept a batch paused for too long */
    bool runs_again;        /* the run that has just ended was stopped, or lacked memory */
    size_t next_peak_bytes; /* the memory to wait for before the next */
    int reruns;             /* a rerun is never batched */
    uint64_t blocked_ns;    /* how long it has lacked memory that no running batch would free */
    const char *blocked_by; /* NULL, or who holds that memory, once it has been given up */
    uint64_t blocked_at_ns; /* when other requests' memory first kept it from starting; 0 if never */
    bool awaits_clients;    /* blocked until clients read, so no memory is promised to it */
} bd_queue_entry;

/* The caller owns it, wherever it likes, and sets every field above `error`. */
struct bd_request {
    const nd_array *inputs; /* one for each input of the model, in the shapes that the model takes */
    nd_array *outputs; /* room for one for each output; the caller's to release, in `done` at the latest */
    bool is_bare;      /* the caller added a leading 1: each output loses its axis 0 where that is 1 */
    nd_random_source random;

    double work;          /* floating-point operations, or their equivalent */
    size_t peak_bytes;    /* intermediate values and outputs held at once */
    size_t largest_bytes; /* of any one value */
    size_t reply_bytes;   /* a guess at what write_reply will hold */
    bool is_complete;     /* false if the data may make it take more than those say */

    bool is_continuation; /* of work that has begun, so it waits for memory where another is refused */

    /* What its caller holds for it, the inputs included. The members of a fan-out share one. */
    bd_reservation *memory;

    /* A member of a fan-out has that one's sender and priority, whatever these two say. */
    bd_sender sender;
    uint64_t priority;   /* 1 goes first; 0 goes after every number */
    uint64_t timeout_ns; /* the longest wait in the queue; 0 for the queue's own */

    /* May be NULL. Turns the outputs into a reply, on the thread that ran them. The buffers that it makes are
     * added to `memory`, and on failure it must keep none. If one is refused, the request waits for room and
     * runs again. */
    bd_status (*write_reply)(bd_request *request, bd_error *err);

    /* The observer, which may be NULL. It runs with no lock held, and may free the request. */
    void (*done)(bd_request *request);
    void *context;
    bd_fanout *fanout;                /* NULL unless it is a member of one */
    const atomic_bool *fanout_failed; /* its fan-out's, set with it */

    bd_error error; /* its status is the outcome, and is always set before `done` runs */
    bd_queue_entry entry;
};

/* Set once nobody wants its answer. */
static inline const atomic_bool *bd_request_cancellation(const bd_request *request)
{
    return request->fanout ? request->fanout_failed : &request->entry.is_cancelled;
}

/* The memory that it waits for before it starts. */
static inline size_t bd_request_need(const bd_request *request)
{
    return request->peak_bytes + request->reply_bytes;
}
