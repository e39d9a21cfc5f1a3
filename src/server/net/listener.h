/* src/server/net/listener.h: listening sockets. Clients wait in the backlog until accepting starts. */
#pragma once

#include "config/address.h"
#include "server/net/access.h"
#include "server/net/connection.h"

typedef struct bd_listener bd_listener;

/* socket_group's number, or -1 if there is none. For one thread at a time. */
BD_MUST_USE bd_status bd_socket_group_find(const bd_config *config, gid_t *out, bd_error *err);

/* Appends the sockets that systemd has passed to *list, which starts as NULL. */
BD_MUST_USE bd_status bd_listeners_inherit(bd_listener **list, uv_loop_t *loop, bd_error *err);

/* Listens on ADDR, on each address that its host has, and appends to *list, unless an inherited socket is
 * there already. A socket file that nobody listens on is replaced. The config gives it its mode and group.
 * Errors name the address. */
BD_MUST_USE bd_status bd_listeners_open(bd_listener **list, uv_loop_t *loop, const char *address,
                                        const bd_config *config, bd_error *err);

/* Hands clients to `connections` and the loops after it from now on, and logs each address. */
BD_MUST_USE bd_status bd_listeners_accept(bd_listener *list, bd_connections *connections, bd_error *err);

/* Warns of those that other machines can reach, and that need no key or get it in plain text. */
void bd_listeners_warn_of_exposure(const bd_listener *list, const bd_access *access);

/* Removes the socket files that batchd made. Safe in a signal handler. */
void bd_listeners_unlink(const bd_listener *list);

/* Does that too, and leaves NULL. The loop frees them when it next runs. */
void bd_listeners_close(bd_listener **list);
