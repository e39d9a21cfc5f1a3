/* src/serving/service.h: what a process has once, however many event loops it runs: the engine, the models,
 * their workers and their memory. Its parts are safe from any thread. */
#pragma once

#include "serving/catalog/directory_scan.h"
#include "serving/loader/loader.h"
#include "serving/regions/regions.h"
#include "serving/sequences/stateful_model.h"

typedef struct bd_service {
    bd_budget budget;
    bd_scheduler *scheduler;
    bd_publisher publisher;
    bd_demands demands;
    bd_sequences sequences;
    bd_loader *loader;
    bd_regions *regions; /* NULL unless shared memory is allowed */
    bd_directory_scanner scanner;
    struct bd_tracer *tracer; /* the server's, or NULL */
    atomic_bool is_stopping;
    atomic_bool has_refused_config; /* at the last reload */
} bd_service;

/* Sets up the engine and the workers, and loads the models as bd_loader_new says. Call bd_service_stop
 * whatever happens. */
BD_MUST_USE bd_status bd_service_start(bd_service *service, const bd_config *config, bd_server_hooks hooks,
                                       bd_error *err);

/* The verdict of `batchd check`, on one whose loader has not been started. Fails if it leaves out anything
 * that the config leads to: a model that failed to load or was skipped, or a folder that holds none. The log
 * has the reasons. */
BD_MUST_USE bd_status bd_service_check_models(const bd_service *service, const bd_config *config,
                                              bd_error *err);

/* Applies a new config to the log and the engine. */
void bd_engine_reconfigure(const bd_config *old, const bd_config *fresh);

/* Whether a thread is reading files for it, which cannot be interrupted. */
bool bd_service_is_busy(bd_service *service);

/* It must not be busy, and its loops must have stopped with no call left. Accepts all zeros. */
void bd_service_stop(bd_service *service);
