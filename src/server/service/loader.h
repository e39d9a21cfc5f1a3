/* src/server/service/loader.h: loads, replaces and unloads models while the server runs. It takes one job
 * at a time, and reads files off the event loop. These functions are for the loop's thread. */
#pragma once

#include <uv.h>

#include "server/models/update.h"

typedef struct bd_loader bd_loader;
typedef struct bd_supervisor bd_supervisor;

/* Told once how a job has ended, perhaps before the call that gave the job returns. */
typedef void bd_loader_done(void *context, const bd_error *outcome);

/* Loads the models that are wanted from the start, on this thread. One that fails is logged and noted in
 * the repository; it fails this call only if it was named by itself. Copies *options, and retains their
 * config. The caller frees *out whatever happens. */
BD_MUST_USE bd_status bd_loader_start(bd_repository *repository, const bd_version_options *options,
                                      uv_loop_t *loop, bd_supervisor *supervisor, bd_loader **out,
                                      bd_error *err);

/* Takes on `options` after the jobs that it has, and brings every model in line with them and with its files,
 * as soon as those have settled. `done` does not wait for files that keep changing, and is not told at all if
 * the loader stops or another refresh follows first. */
void bd_loader_refresh(bd_loader *loader, const bd_version_options *options, bd_loader_done *done,
                       void *context);

/* `config` is empty, or stands in for config.pbtxt. The strings are copied. */
void bd_loader_load(bd_loader *loader, nd_string name, nd_string config, bd_loader_done *done, void *context);
void bd_loader_unload(bd_loader *loader, nd_string name, bd_loader_done *done, void *context);

/* Ends every job, and any later one, with BD_UNAVAILABLE. */
void bd_loader_stop(bd_loader *loader);

/* Whether a thread is at work for it, which cannot be interrupted. */
bool bd_loader_is_busy(const bd_loader *loader);

/* Whether its last look for models failed, so that none of them was updated. */
bool bd_loader_has_failed_scan(const bd_loader *loader);

/* It must not be busy, and its memory goes when the loop next runs. Accepts NULL. */
void bd_loader_free(bd_loader *loader);
