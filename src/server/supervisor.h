/* src/server/supervisor.h: what systemd is told. Without it, none of this does anything. For the thread of
 * the first loop. */
#pragma once

#include "server/loop/group.h"

/* Begins with its first two fields. */
typedef struct bd_supervisor {
    bd_loop_group *group;
    bd_loop *loop;                    /* its first */
    char note[BD_MESSAGE_SIZE + 64];  /* on the last reload; the status ends with it */
    char status[2 * BD_MESSAGE_SIZE]; /* the last that was sent */
    bool owes_ready;                  /* the start's downloads hold it back */
    uv_timer_t watchdog;
    uint64_t question; /* that the loops must answer before it is fed again; 0 if none */
} bd_supervisor;

/* Feeds the watchdog, if there is one, for as long as every loop turns and the service is alive. Call
 * `check` after each turn of the first. */
void bd_supervisor_watch(bd_supervisor *supervisor);
void bd_supervisor_check(bd_supervisor *supervisor);

void bd_supervisor_loading(bd_supervisor *supervisor, const char *model);
void bd_supervisor_serving(bd_supervisor *supervisor, bool says_ready);
void bd_supervisor_reloading(bd_supervisor *supervisor);

/* Asks for as long as shutdown_delay and shutdown_timeout may take. */
void bd_supervisor_stopping(bd_supervisor *supervisor);
