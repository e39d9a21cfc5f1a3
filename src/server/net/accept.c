/* From a listening socket to a loop. One loop accepts, since the kernel would wake every loop that listened,
 * and spreads neither a Unix socket's clients nor an inherited one's. All else is done by the client's loop.
 */
#include <errno.h>
#include <unistd.h>
#include <utlist.h>

#include "server/net/connection_state.h"

enum {
    MOST_REFUSED = 32 /* clients being told that there is no room; any more are just closed */
};

void bd_connections_init(bd_connections *connections, uv_async_t *wake)
{
    connections->first = connections->last_chosen = connections;
    connections->wake = wake;
    connections->loop_count = 1;
}

void bd_connections_append(bd_connections *last, bd_connections *added)
{
    last->next = added;
    added->first = last->first;
    last->first->loop_count++;
}

/* Equals take turns, so that short connections are spread too. */
static bd_connections *choose_loop(bd_connections *first)
{
    bd_connections *best = NULL, *each = first->last_chosen;
    do {
        each = each->next ? each->next : first;
        if (!best || each->count < best->count)
            best = each;
    } while (each != first->last_chosen);
    return first->last_chosen = best;
}

static atomic_size_t *total_of(const bd_connection *connection)
{
    bd_connections *first = connection->connections->first;
    return connection->is_refused ? &first->refused_count : &first->admitted_count;
}

void bd_connection_uncount(const bd_connection *connection)
{
    connection->connections->count--;
    --*total_of(connection);
}

static void adopt(bd_connection *connection)
{
    bd_connections *connections = connection->connections;
    uv_loop_t *loop = connections->wake->loop;
    bd_socket *socket = &connection->socket;
    bd_socket_init(socket, loop, connection->is_unix, connection);
    uv_timer_init(loop, &connection->timer);
    connection->timer.data = connection;
    connection->protocol = connections->protocol;
    connection->expects_tls = bd_connection_access(connection)->tls && !connection->is_unix;
    DL_APPEND(connections->all, connection);

    if ((connection->is_unix ? uv_pipe_open(&socket->pipe, connection->descriptor)
                             : uv_tcp_open(&socket->tcp, connection->descriptor)) < 0) {
        close(connection->descriptor);
        bd_connection_close(connection);
    } else if (connection->expects_tls) {
        bd_connection_wait(connection, connections->options.client_timeout_ms);
    } else {
        bd_connection_open_session(connection);
    }
    bd_connection_start_reading(connection);
}

void bd_connections_adopt(bd_connections *connections)
{
    if (!atomic_load_explicit(&connections->arrived, memory_order_relaxed))
        return;
    bd_connection *oldest = NULL;
    for (bd_connection *each = atomic_exchange(&connections->arrived, NULL), *next; each; each = next) {
        next = each->next;
        LL_PREPEND(oldest, each);
    }
    for (bd_connection *each = oldest, *next; each; each = next) {
        next = each->next;
        adopt(each);
    }
}

static void hand_over(bd_connection *connection)
{
    bd_connections *to = connection->connections;
    connection->next = atomic_load_explicit(&to->arrived, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(&to->arrived, &connection->next, connection))
        continue;
    uv_async_send(to->wake);
}

/* The memory comes first, so that a client waits for it in the backlog. */
int bd_connections_accept(bd_connections *first, int listener, bool is_unix)
{
    BD_AUTO_FREE bd_connection *connection = malloc(sizeof *connection);
    if (!connection)
        return ENOMEM;
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    int descriptor = accept4(listener, (struct sockaddr *)&address, &size, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (descriptor < 0)
        return errno;
    bool is_refused = first->admitted_count >= first->options.limit;
    if (is_refused && first->refused_count >= MOST_REFUSED) {
        close(descriptor);
        return 0;
    }
    *connection = (bd_connection){
        .connections = choose_loop(first),
        .descriptor = descriptor,
        .read_deadline = BD_NEVER,
        .send_check_time = BD_NEVER,
        .handshake_deadline = BD_NEVER,
        .timer_due = BD_NEVER,
        .is_refused = is_refused,
        .is_unix = is_unix,
    };
    /* The kernel forgets it when the client resets. */
    if (!is_unix && first->options.access && first->options.access->log_format != BD_ACCESS_LOG_NONE)
        bd_socket_address_name((struct sockaddr *)&address, size, connection->client,
                               sizeof connection->client);
    connection->connections->count++;
    ++*total_of(connection);
    (connection->connections == first ? adopt : hand_over)(connection);
    connection = NULL;
    return 0;
}
