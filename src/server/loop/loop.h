/* src/server/loop/loop.h: one event loop, with its connections, their calls and its wake-up. Loops share only
 * the service. These functions are for the loop's own thread, but for bd_loop_wake. */
#pragma once

#include "server/net/connection.h"
#include "serving/service.h"

enum {
    BD_LOOP_DESCRIPTORS = 8 /* the most that libuv opens for one */
};

typedef struct bd_loop {
    bd_calls calls; /* first, so that bd_loop_of can cast it back */
    bd_service *service;
    uv_loop_t uv;
    uv_async_t wake;
    uv_tcp_t first_stream; /* never used. libuv opens a spare descriptor with it, and not with a client */
    bd_access *access;
    size_t read_count;          /* since the scheduler was last flushed */
    uint64_t flush_ns;          /* when the last flush that followed a read ended */
    bd_connections connections; /* the caller sets its protocols, whose context is the loop */
} bd_loop;

/* For one that is all zeros. The service need not have started. On BD_OK the caller closes it. */
BD_MUST_USE bd_status bd_loop_init(bd_loop *loop, bd_service *service, bd_error *err);

/* Once the service has started, and again for each reload. Retains both. `access` may be NULL. */
void bd_loop_configure(bd_loop *loop, const bd_config *config, const bd_access *access,
                       size_t connection_limit);

/* Takes on new clients and models, and settles. Call it before the loop sleeps. Whether the models are
 * new. With `ends_delays`, no batch waits for more requests from now on. */
bool bd_loop_end_turn(bd_loop *loop, bool ends_delays);

/* Whether its connections have been drained, and no call is left. */
bool bd_loop_is_drained(const bd_loop *loop);

/* Finishes the calls that have ended, and writes their replies. */
void bd_loop_settle(bd_loop *loop);

void bd_loop_wake(bd_loop *loop);

/* Closes every handle that it has. Stop the service first, since that wakes it. */
void bd_loop_close(bd_loop *loop);

static inline bd_loop *bd_loop_of(const bd_call *call)
{
    return (bd_loop *)call->calls;
}

/* BD_UNAVAILABLE, with the reason, if traffic should go elsewhere. */
BD_MUST_USE bd_status bd_loop_check_ready(const bd_loop *loop, bd_error *err);

/* BD_FORBIDDEN unless requests may change the server's state. */
BD_MUST_USE bd_status bd_loop_check_control(const bd_loop *loop, bd_error *err);
