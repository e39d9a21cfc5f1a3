/* src/serving/loader/loader.h: loads, replaces and unloads models, one job at a time, on a thread of its own.
 * Others load the models that requests wait for.
 * These functions are safe from any thread, and only new, await and free wait for anything. */
#pragma once

#include "serving/call/waiting.h"

typedef struct bd_loader bd_loader;

/* What they point at outlives the loader. */
typedef struct bd_loader_options {
    bd_publisher *publisher; /* whose loops are also woken after each job */
    bd_scheduler *scheduler;
    bd_budget *budget; /* sized again after each refresh */
    bd_demands *demands;
} bd_loader_options;

/* Loads the models that are wanted from the start, on this thread. One that fails is logged and noted in
 * the repository; it fails this call only if it was named by itself. Those that must be downloaded load
 * later. Retains `config`. The caller frees *out whatever happens. */
BD_MUST_USE bd_status bd_loader_new(const bd_loader_options *options, const bd_config *config,
                                    bd_loader **out, bd_error *err);

/* In place of bd_loader_start: loads, on this thread, the models that are on demand or being downloaded. */
BD_MUST_USE bd_status bd_loader_load_rest(bd_loader *loader, bd_error *err);

/* Fails once one of the start's downloads has, or its load. */
BD_MUST_USE bd_status bd_loader_check_start(const bd_loader *loader, bd_error *err);

/* Starts its thread, and with that the polling and the jobs below. */
BD_MUST_USE bd_status bd_loader_start(bd_loader *loader, bd_error *err);

/* Takes on `config` after the jobs that it has, and brings every model in line with that and with its files,
 * as soon as those have settled. */
void bd_loader_refresh(bd_loader *loader, const bd_config *config);

/* Whether the last refresh has yet to end. It does not wait for files that keep changing. */
bool bd_loader_is_refreshing(bd_loader *loader);

/* Begin calls, on their loop, that load a model again or stop serving it. They end with no reply. `config` is
 * empty, or JSON to use in place of config.pbtxt. The strings are copied. `with_members` also unloads the
 * models that were loaded only for an ensemble. */
void bd_loader_load(bd_loader *loader, bd_call *call, nd_string name, nd_string config);
void bd_loader_unload(bd_loader *loader, bd_call *call, nd_string name, bool with_members);

/* Ends every load or unload call, and any later one, with BD_UNAVAILABLE, and starts no more jobs. Requests
 * that already wait for a model still get it. */
void bd_loader_stop(bd_loader *loader);

/* Whether it is in a job, which cannot be interrupted, or has a download, which may be slow to end. */
bool bd_loader_is_busy(bd_loader *loader);

/* Whether its last look for models failed, so that none of them was updated. */
bool bd_loader_has_failed_scan(const bd_loader *loader);

typedef struct bd_loader_figures {
    uint64_t bytes, byte_limit; /* as max_model_memory counts them; a limit of 0 is none */
    uint64_t load_count, eviction_count;
} bd_loader_figures;

bd_loader_figures bd_loader_read_figures(const bd_loader *loader);

/* It must not be in a job. Accepts NULL. */
void bd_loader_free(bd_loader *loader);

/* What `max_memory = auto` comes to: half of what the limits on this process leave, beyond what it holds. */
size_t bd_memory_for_work(void);

/* Sizes the budget and the caches. It first gives free memory back, which takes too long for a loop. */
void bd_memory_size_budget(bd_budget *budget, const bd_config *config);
