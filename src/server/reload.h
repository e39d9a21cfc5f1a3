/* src/server/reload.h: SIGHUP. A new config and all that it names are read on another thread, and take over
 * together or not at all. Then the models follow. For the thread of the loop that takes the signals. */
#pragma once

#include "server/supervisor.h"

/* Begins with the fields up to `context`. */
typedef struct bd_reload {
    bd_loop *loop; /* the first */
    bd_supervisor *supervisor;
    const bd_config *first; /* the keys that need a restart have their values from this */

    /* Gives every loop a new config and access. */
    void (*apply)(void *context, const bd_config *config, const bd_access *access);
    void *context;

    bool is_under_way; /* from the signal until the models have followed */
    bool is_reading;   /* on a thread that cannot be interrupted */
    bool is_asked_again;
    uint64_t question; /* once the loops have answered it, all have the new settings */
    uv_work_t work;
    bd_config *fresh;
    bd_access *fresh_access;
    bd_error error;
} bd_reload;

/* If one is under way, another follows it. Does nothing once the service is stopping. */
void bd_reload_start(bd_reload *reload);

/* Ends the one that is under way, if the loops and the models have followed. Call it after each turn of the
 * loop. */
void bd_reload_check(bd_reload *reload);
