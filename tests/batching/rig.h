/* tests/batching/rig.h: a scheduler, toy models that can be held up mid-batch, and calls to them.
 * Checks are for the test's own thread. Tests wait for events, and never for a time to pass. */
#pragma once

#include <pthread.h>

#include "support/check.h"

#include "base/clock.h"
#include "base/util.h"
#include "batching/queue.h"

enum {
    MODELS = 3,
    MOST_MODELS = 64,
    YIELDING_ROWS = 16,
    CALLS = 256,
};

/* Answers each member with its own elements plus `version`, and fails one that starts below 0. */
typedef struct toy {
    bd_queue *queue;
    float version;
    uint64_t member_ns; /* how long each member takes */
    bool is_shut;       /* its batches start, and do not end */
    bool yields;        /* then only those that begin with YIELDING_ROWS, which pass yield points meanwhile */
    size_t scratch_bytes; /* that each member takes, unannounced, until its batch ends */
} toy;

/* Its input is `rows` copies of its own index. */
typedef struct call {
    bd_request request;
    nd_array input, output;
    float elements[16];
    toy *model;
    bd_reservation memory; /* once it has ended, its reply until the test reads that */
    size_t reply_bytes;    /* that write_reply takes */
    nd_buffer *reply;
    int done_calls;
    pthread_t done_on;
} call;

typedef struct test_rig {
    bd_budget budget;
    bd_scheduler *scheduler;
    toy models[MOST_MODELS];
    call calls[CALLS];
    size_t model_count, call_count;
    bd_error err;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    size_t started, wake_ups; /* batches; calls of after_observers */
    char history[4096];       /* the first batches to start, as in "[0][1 2]" */
} test_rig;

extern test_rig rig;

/* cmocka fixtures. Tearing down checks that nothing is left counted or allocated. */
int rig_with_one_worker(void **state);
int rig_with_three_workers(void **state);
int rig_stop(void **state);
#define TEST(name) cmocka_unit_test_setup_teardown(name, rig_with_one_worker, rig_stop)
#define THREADED_TEST(name) cmocka_unit_test_setup_teardown(name, rig_with_three_workers, rig_stop)

/* A queue_limit of 0 stands for the default. */
toy *new_model(bd_batch_policy policy);

/* Its cost is unknown unless the test says otherwise, so it runs on a worker. */
call *new_call(toy *model, int64_t rows);

/* Gives it a reply of `bytes`, of which the queue is told `guess`. */
call *with_reply(call *c, size_t bytes, size_t guess);
void read_reply(call *c);

/* The first two leave the flush to the test. */
bd_status try_submit(call *c);
call *submit(call *c);
call *send_call(toy *model, int64_t rows);

/* Shuts the model and sends a call, which has a worker in its grip when this returns. */
call *occupy_worker(toy *model);
void open_model(toy *model);

void await_started(size_t batches);
bd_status await_end(call *c);
bool has_ended(call *c);
bd_stats stats_of(const toy *model);

/* Waits for the call, or for every one so far, to end with the right answer. */
void assert_answered(call *c);
void assert_all_answered(void);
void assert_history(const char *expected);
