/* src/server/loop/group.h: the process's event loops. The first runs on the thread that made them, and gives
 * the others their orders and their clients. These functions are for that thread, but for bd_loop_group_wake.
 */
#pragma once

#include "server/loop/loop.h"

typedef struct bd_loop_group bd_loop_group;

/* What `loops` comes to. It reads files of /proc. */
size_t bd_loop_count(const bd_config *config);

/* The service need not have started. On BD_OK the caller owns *out. */
BD_MUST_USE bd_status bd_loop_group_new(bd_service *service, size_t count, bd_loop_group **out,
                                        bd_error *err);

bd_loop *bd_loop_group_first(bd_loop_group *group);

/* Once the service has started, and again for each reload. Retains both. The first loop has them at once, and
 * the others from their next turn. */
void bd_loop_group_configure(bd_loop_group *group, const bd_config *config, const bd_access *access,
                             size_t connection_limit);

typedef struct bd_loop_group_options {
    const bd_protocol *protocol, *alternative;              /* as in bd_connections */
    void (*after_turn)(void *context, bool has_new_models); /* of the first loop */
    void *context;
} bd_loop_group_options;

/* Starts the other loops' threads, which inherit the caller's signal mask. */
BD_MUST_USE bd_status bd_loop_group_start(bd_loop_group *group, const bd_loop_group_options *options,
                                          bd_error *err);

/* Runs the first loop until all have been drained, and no call is left. */
void bd_loop_group_run(bd_loop_group *group);

/* Has every loop take a turn. */
void bd_loop_group_wake(bd_loop_group *group);

/* Has every loop answer with a turn, in which it follows all the orders given so far. Returns a number for
 * bd_loop_group_has_answered. The first loop takes a turn after each answer. */
uint64_t bd_loop_group_ask(bd_loop_group *group);
bool bd_loop_group_has_answered(const bd_loop_group *group, uint64_t question);

/* Tells every session to finish what it has and close. Close the listeners first. */
void bd_loop_group_drain(bd_loop_group *group);

/* The calls that have begun and not finished. */
size_t bd_loop_group_count_calls(const bd_loop_group *group);

/* Has every loop write the replies that are ready, and waits a moment for that. The process must then end. */
void bd_loop_group_abandon(bd_loop_group *group);

/* Ends the other loops' threads. They must have no connection left. */
void bd_loop_group_join(bd_loop_group *group);

/* Closes every handle of its loops. Join them and then stop the service first, since that wakes them. Accepts
 * NULL. */
void bd_loop_group_free(bd_loop_group *group);
BD_DEFINE_AUTO(bd_loop_group)
