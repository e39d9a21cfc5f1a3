/* src/server/net/listener.h: listening sockets. Clients wait in the backlog until accepting starts. */
#pragma once

#include "server/config/address.h"
#include "server/net/connection.h"

typedef struct bd_listener bd_listener;

/* Listens on ADDR, on each address that its host has, and appends to *list, which starts as NULL. A
 * socket file that nobody listens on is replaced. Errors name the address. */
BD_MUST_USE bd_status bd_listeners_open(bd_listener **list, uv_loop_t *loop, const char *address,
                                        bd_error *err);

/* Hands clients to `connections` from now on, and logs each address. */
BD_MUST_USE bd_status bd_listeners_accept(bd_listener *list, bd_connections *connections, bd_error *err);

/* Removes their socket files, and leaves NULL. The loop frees them when it next runs. */
void bd_listeners_close(bd_listener **list);
