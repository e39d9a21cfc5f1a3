/* src/server/service/service.h: the models, their workers and their memory: all that the protocols
 * share. For the event loop's thread only. */
#pragma once

#include <uv.h>

#include "server/service/glance.h"
#include "server/service/loader.h"
#include "server/service/sweeper.h"

typedef struct bd_call bd_call;

typedef struct bd_service {
    const bd_config *config; /* a reload replaces it, so retain it to keep it past this turn of the loop */
    bd_supervisor *supervisor;
    uv_loop_t *loop;
    bd_repository repository;
    bd_loader *loader;
    bd_glance *stuck_glance;
    bd_budget budget;
    bd_sweeper sweeper;
    atomic_size_t max_request_size; /* for other threads, which may not read `config` */
    bd_scheduler *scheduler;
    size_t auto_request_bytes; /* what max_memory = auto came to before any model had loaded */
    bool is_stopping;
    bool has_refused_config; /* at the last reload */

    size_t call_count;           /* calls that have not finished */
    _Atomic(bd_call *) answered; /* pushed by any thread, newest first */
    uv_async_t wake;
} bd_service;

/* Sets up the engine and the workers, and loads the models. One that fails is logged and noted in the
 * repository; it fails this call only if it was named by itself. `loop` and `supervisor` outlive the service.
 * Call bd_service_stop whatever happens. */
BD_MUST_USE bd_status bd_service_start(bd_service *service, const bd_config *config, uv_loop_t *loop,
                                       bd_supervisor *supervisor, bd_error *err);

/* Retains `config` in place of the old one, and applies it to all but the models. */
void bd_service_configure(bd_service *service, const bd_config *config);

/* Has the models follow the config and their files, as bd_loader_refresh says. */
void bd_service_refresh(bd_service *service, bd_loader_done *done, void *context);

/* Sizes the budget and the allocator's cache by what the models leave. */
void bd_service_measure_memory(bd_service *service);

/* Whether a thread is reading files for it, which cannot be interrupted. */
bool bd_service_is_busy(bd_service *service);

/* No call may be left, and it must not be busy. Run the loop once more before *service goes away.
 * Accepts all zeros. */
void bd_service_stop(bd_service *service);

/* BD_UNAVAILABLE, with the reason, if only a new process can serve. */
BD_MUST_USE bd_status bd_service_check_live(const bd_service *service, bd_error *err);

/* BD_UNAVAILABLE, with the reason, if traffic should go elsewhere. */
BD_MUST_USE bd_status bd_service_check_ready(const bd_service *service, bd_error *err);

/* BD_FORBIDDEN unless requests may change the server's state. */
BD_MUST_USE bd_status bd_service_check_control(const bd_service *service, bd_error *err);
