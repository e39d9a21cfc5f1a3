/* src/batching/budget.h: the bytes that work in flight may hold, and how they are shared. Safe from any
 * thread.
 *
 * A request holds a reservation for its body, inputs and reply, which counts in the accounts of its
 * connection and its model. An account may hold up to twice what is then left, so one alone gets two thirds,
 * several get equal parts, and a newcomer finds room. The oldest reservation of an account may go further,
 * which lets one large request use all of a quiet server. Running batches hold the rest. */
#pragma once

#include <pthread.h>

#include "base/status.h"
#include "core/memory/allocator.h"

/* Begins as BD_BUDGET(bytes); SIZE_MAX is no limit. */
typedef struct bd_budget {
    nd_usage usage;         /* by reservations and running batches together */
    atomic_size_t promised; /* the most that one waiting request needs to start, which arrivals must leave */
    size_t running;         /* held by running batches */
    size_t unread;          /* held by replies that are written */
    pthread_mutex_t lock;
} bd_budget;

#define BD_BUDGET(bytes) ((bd_budget){.usage.limit = (bytes), .lock = PTHREAD_MUTEX_INITIALIZER})

typedef enum bd_account_kind {
    BD_CONNECTION_ACCOUNT,
    BD_MODEL_ACCOUNT,
    BD_ACCOUNT_KINDS,
} bd_account_kind;

typedef struct bd_reservation bd_reservation;

/* Begins as {.kind = ...}. Close it before it goes away. */
typedef struct bd_account {
    bd_account_kind kind;
    size_t held;
    bd_reservation *reservations; /* oldest first */
} bd_account;

/* Begins as {.budget = ...}, and must not move while it is in an account. */
struct bd_reservation {
    bd_budget *budget;
    const void *sequence; /* those of a connection that share one are answered in order. May be NULL */
    atomic_size_t bytes;
    size_t reply_bytes; /* of those, granted for a reply that is yet to be written */
    bool is_answered;   /* all of them wait for the client to read */
    struct {
        bd_account *account;
        bd_reservation *prev, *next;
    } in[BD_ACCOUNT_KINDS];
};

/* Its reservations keep their bytes. */
void bd_account_close(bd_account *account, bd_budget *budget);

/* Counts the reservation in `account`, in place of any other of that kind. */
void bd_reservation_join(bd_reservation *reservation, bd_account *account);

/* BD_OVERLOADED if there is no room or no share for `more` bytes now, BD_TOO_LARGE if there never could be.
 * The first only looks. */
BD_MUST_USE bd_status bd_reservation_check(bd_reservation *reservation, size_t more, bd_error *err);
BD_MUST_USE bd_status bd_reservation_grow(bd_reservation *reservation, size_t more, bd_error *err);

/* These never fail, so they are for memory that is held already, or has been given back. */
void bd_reservation_set(bd_reservation *reservation, size_t bytes);
void bd_reservation_charge(bd_reservation *reservation, size_t more);
void bd_reservation_shrink(bd_reservation *reservation, size_t less);

/* For a request whose outputs are kept in place of a reply: they take over from its reply_bytes. */
void bd_reservation_keep_outputs(bd_reservation *reservation, size_t bytes);

/* Sets it to `bytes`, which from now on count for its connection only: a reply that a client leaves unread
 * is not the model's doing. */
void bd_reservation_leave_model(bd_reservation *reservation, size_t bytes);

/* Gives back its bytes and leaves its accounts. It may be used again. */
void bd_reservation_release(bd_reservation *reservation);

/* The rest is for the scheduler. */

/* Fails as bd_reservation_grow does, unless a run of `bytes` would fit once the running batches end. */
BD_MUST_USE bd_status bd_budget_check_run(const bd_reservation *reservation, size_t bytes, bd_error *err);

/* Whether a request could take `more` bytes if others held no more than `others_bytes`. */
bool bd_budget_could_fit(const bd_reservation *reservation, size_t more, size_t others_bytes);

/* What other batches may hold while one that needs `bytes` starts. */
size_t bd_budget_room_beside(bd_budget *budget, size_t bytes);

typedef enum bd_fit {
    BD_FITS,
    BD_FITS_LATER, /* when running batches end, or in a batch of its own */
    BD_BLOCKED,    /* by other requests, which will end */
    BD_STALLED,    /* by other connections' replies, until their clients read them */
    BD_BEHIND,     /* it must wait for the earlier replies of its connection to be sent */
} bd_fit;

/* A batch's part of the budget. Begins with its first two fields. */
typedef struct bd_run_memory {
    bd_budget *budget;
    size_t most_at_start;
    size_t bytes;
    size_t members;
} bd_run_memory;

/* If both fit, adds a member's `run_bytes` to the batch and `reply_bytes` to its reservation. */
bd_fit bd_run_memory_add(bd_run_memory *run, size_t run_bytes, bd_reservation *reservation,
                         size_t reply_bytes);

/* Gives back its reply_bytes. */
void bd_reservation_drop_reply(bd_reservation *reservation);

/* Both have the form of an nd_meter_extend: for a bd_run_memory, and for the reservation of a request that
 * has run. */
bool bd_run_memory_extend(void *run, size_t more);
bool bd_reservation_extend(void *reservation, size_t more);

void bd_run_memory_shrink_to(bd_run_memory *run, size_t bytes);
