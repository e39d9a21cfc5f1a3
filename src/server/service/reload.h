/* src/server/service/reload.h: SIGHUP. A new config and all that it names are read on another thread, and
 * take over together or not at all. Then the models follow. For the event loop's thread only. */
#pragma once

#include "server/net/access.h"
#include "server/service/service.h"

/* The caller sets the first four fields and zeroes the rest. */
typedef struct bd_reload {
    bd_service *service;
    bd_access *access;                         /* a reload replaces it; the caller frees the last */
    const bd_config *first;                    /* the keys that need a restart have their values from this */
    void (*applied)(struct bd_reload *reload); /* told whenever a config has taken over */

    bool is_reading; /* on a thread that cannot be interrupted */
    bool is_asked_again;
    uv_work_t work;
    bd_config *fresh;
    bd_access *fresh_access;
    bd_error error;
} bd_reload;

/* If one is under way, another follows it. Does nothing once the service is stopping. */
void bd_reload_start(bd_reload *reload);
