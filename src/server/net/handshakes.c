/* Bounds the TLS handshakes in progress, each of which takes several times the memory of an idle connection.
 * A client without a slot is not read from, so its bytes stay in the kernel. */
#include <utlist.h>

#include "server/net/connection_state.h"

enum {
    CONNECTIONS_PER_HANDSHAKE = 8,
    LEAST_HANDSHAKES = 8,
    MOST_HANDSHAKES = 1024, /* enough to keep the loops busy, however far away the clients are */
    TURNS_PER_TIMEOUT = 20, /* while others wait, a slot is kept for client_timeout over this */
};

static void start_turn(bd_connection *connection)
{
    uv_update_time(connection->timer.loop); /* a round of handshakes can take the loop a second */
    connection->handshake_deadline = uv_now(connection->timer.loop) +
                                     connection->connections->options.client_timeout_ms / TURNS_PER_TIMEOUT;
    bd_connection_arm_timer(connection);
}

static bool has_free_slot(const bd_connections *connections)
{
    size_t slots = BD_MAX(connections->options.limit / CONNECTIONS_PER_HANDSHAKE, LEAST_HANDSHAKES);
    size_t share = BD_MIN(slots, MOST_HANDSHAKES) / connections->first->loop_count;
    return connections->handshake_count < BD_MAX(share, 1);
}

bool bd_handshake_acquire(bd_connection *connection)
{
    bd_connections *connections = connection->connections;
    if (connection->handshake == BD_HANDSHAKE_NONE && has_free_slot(connections)) {
        connection->handshake = BD_HANDSHAKE_RUNNING;
        connections->handshake_count++;
    } else if (connection->handshake == BD_HANDSHAKE_NONE) {
        connection->handshake = BD_HANDSHAKE_WAITING;
        DL_APPEND2(connections->waiting, connection, prev_waiting, next_waiting);
    }
    if (connection->handshake == BD_HANDSHAKE_RUNNING && connection->handshake_deadline == BD_NEVER)
        start_turn(connection);
    return connection->handshake == BD_HANDSHAKE_RUNNING;
}

static void leave(bd_connection *connection)
{
    bd_connections *connections = connection->connections;
    if (connection->handshake == BD_HANDSHAKE_WAITING)
        DL_DELETE2(connections->waiting, connection, prev_waiting, next_waiting);
    else if (connection->handshake == BD_HANDSHAKE_RUNNING)
        connections->handshake_count--;
    connection->handshake = BD_HANDSHAKE_NONE;
    connection->handshake_deadline = BD_NEVER;
}

void bd_handshake_release(bd_connection *connection)
{
    bd_connections *connections = connection->connections;
    leave(connection);
    while (connections->waiting && has_free_slot(connections)) {
        bd_connection *next = connections->waiting;
        leave(next);
        next->handshake = BD_HANDSHAKE_RUNNING; /* its turn starts when it is read from */
        connections->handshake_count++;
        bd_connection_start_reading(next);
    }
}

void bd_handshake_end_turn(bd_connection *connection)
{
    /* With bytes unread, it is the loop that is late. */
    if (connection->connections->waiting && bd_socket_unread_size(&connection->socket) == 0)
        bd_connection_close(connection);
    else
        start_turn(connection);
}
