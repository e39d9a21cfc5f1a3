/* src/server/net/capacity.h: how many connections and TLS handshakes there is room for. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* What max_connections = auto comes to in a process that may use `memory` bytes, descriptors aside. */
size_t bd_auto_connection_limit(size_t memory, bool has_tls);

/* How many of that many connections may be in their handshakes at once. */
size_t bd_handshake_limit(size_t connection_limit);
