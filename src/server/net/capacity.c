#include "server/net/capacity.h"

#include "base/util.h"

enum {
    MEMORY_DIVISOR = 8, /* connections get an eighth */

    /* An idle gRPC connection, which is the larger kind, with its socket in the kernel. */
    PLAIN_BYTES = 40 << 10,
    TLS_BYTES = 80 << 10, /* with its part of a handshake's slot too */

    LEAST_CONNECTIONS = 64,
    CONNECTIONS_PER_HANDSHAKE = 8,
    LEAST_HANDSHAKES = 8,
    MOST_HANDSHAKES = 1024, /* enough to keep the loop busy, however far away the clients are */
};

size_t bd_auto_connection_limit(size_t memory, bool has_tls)
{
    size_t count = memory / MEMORY_DIVISOR / (has_tls ? TLS_BYTES : PLAIN_BYTES);
    return BD_MAX(count, LEAST_CONNECTIONS);
}

size_t bd_handshake_limit(size_t connection_limit)
{
    size_t count = BD_MAX(connection_limit / CONNECTIONS_PER_HANDSHAKE, LEAST_HANDSHAKES);
    return BD_MIN(count, MOST_HANDSHAKES);
}
