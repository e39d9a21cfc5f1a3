/* src/serving/sequences/table.h: the live sequences, their states and the calls that wait in them. One lock
 * guards all, so this is safe from any thread. A thread of its own drops the sequences that have been idle
 * too long, and sleeps while there are none. */
#pragma once

#include "serving/call/call.h"

typedef struct bd_live_sequence bd_live_sequence;

/* The sequences of one version. Its owner sets the first four fields. */
typedef struct bd_sequence_table {
    bd_version *version; /* each sequence holds a reference */
    size_t state_count;
    size_t limit; /* of open sequences */
    uint64_t idle_ns;

    void *tree;               /* for tsearch */
    bd_live_sequence *idle;   /* those with no call and no undo, the longest idle first */
    atomic_size_t open_count; /* any thread may read it */
    struct bd_sequence_table *prev, *next;
} bd_sequence_table;

typedef struct bd_sequence_id {
    uint64_t key, number;
    nd_string text;
} bd_sequence_id;

struct bd_live_sequence {
    bd_sequence_id id; /* first, for tsearch */
    bd_sequence_table *table;
    bd_call *calls;     /* in order; the first one has its turn */
    bool is_open;       /* it expects more requests, once its calls have run */
    bool is_superseded; /* its id has been started again on another version */
    uint64_t serial;    /* of its last start */
    uint64_t due_ns;    /* while it is idle */
    size_t undo_count;  /* of the steps whose ensembles may yet fail */
    bd_live_sequence *prev, *next;

    /* These belong to the call whose turn it is. */
    bool has_begun; /* and not ended */
    uint64_t change_count;
    size_t state_bytes;
    nd_array states[]; /* the table's state_count, and room for as many new ones */
};

/* Begins as BD_SEQUENCES(budget). */
typedef struct bd_sequences {
    pthread_mutex_t lock;
    pthread_cond_t has_news;
    bd_reservation memory;
    size_t bytes;              /* of all sequences; `memory` follows it as calls end */
    bd_sequence_table *tables; /* those that have any */
    uint64_t last_serial;
    uint64_t due_ns; /* when the thread wakes */
    pthread_t thread;
    atomic_bool has_thread;
    bool is_stopped;
} bd_sequences;

#define BD_SEQUENCES(budget) ((bd_sequences){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, {budget}})

/* Drops all that are left. There must be no call. Accepts all zeros. */
void bd_sequences_stop(bd_sequences *all);

/* Puts a decoded call behind the others of its sequence, which a start creates. If it *is_first, it has its
 * turn. Fails with BD_INVALID for an unknown sequence, and BD_OVERLOADED for one too many. */
BD_MUST_USE bd_status bd_sequence_join(bd_sequence_table *table, bd_call *call, bool *is_first,
                                       bd_error *err);

/* Fails as that does for an unknown sequence. */
bd_status bd_sequence_fail_unknown(const bd_sequence_table *table, const bd_sequence_tag *tag, bd_error *err);

/* For the call whose turn it is: moves its sequence's new states, of `bytes`, into the place of the old. The
 * states of all may take half of max_memory, so that they can never keep requests from running. */
BD_MUST_USE bd_status bd_sequence_advance(bd_call *call, size_t bytes, bd_error *err);

/* Ends its turn, with the outcome in call->request.error. Returns the call whose turn it is now, or NULL. */
bd_call *bd_sequence_leave(bd_call *call);

/* A step of an ensemble keeps the states that it has replaced. On the loop, the first hands them to the
 * client's call once the step has ended. The second drops them, or puts them back if that call `has_failed`
 * and no other has used their sequence since. */
void bd_sequences_keep_undo(bd_call *step);
void bd_sequences_conclude(bd_call *call, bool has_failed);

/* Takes a call out if it still waits for its turn. Whether it did. */
bool bd_sequence_withdraw(bd_call *call);

/* Each returns a reference to a version of the model `name`, or NULL. `number` is empty for any. The first is
 * one that has sequences and is not `other_than`, and the second the one where the call's sequence is open.
 */
bd_version *bd_sequences_find_other(bd_sequences *all, nd_string name, nd_string number,
                                    const bd_version *other_than);
bd_version *bd_sequences_find_owner(const bd_call *call, nd_string name, nd_string number);
