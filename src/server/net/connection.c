/* A connection's life, its deadlines and its writes. */
#include "server/net/connection_state.h"

#include <utlist.h>

enum {
    CHECKS_PER_TIMEOUT = 8, /* of how much a client has taken */
    LINGER_MS = 1000,
    DRAINING_LINGER_MS = 100,
    DRAINING_HANDSHAKE_MS = 1000,
};

static void free_connection(uv_handle_t *timer)
{
    bd_connection *connection = timer->data;
    DL_DELETE(connection->connections->all, connection);
    if (connection->is_awake)
        LL_DELETE2(connection->connections->awake, connection, next_awake);
    bd_bytes_release(&connection->unread);
    bd_tls_free(connection->tls);
    free(connection);
}

static void close_session(uv_handle_t *socket)
{
    bd_connection *connection = socket->data;
    if (connection->session)
        connection->protocol->close(connection->session);
    uv_close((uv_handle_t *)&connection->timer, free_connection);
}

void bd_connection_close(bd_connection *connection)
{
    if (connection->is_closing)
        return;
    bd_connection_uncount(connection);
    connection->is_closing = connection->discards_input = true;
    if (connection->tls && !connection->is_writing) {
        bd_tls_end(connection->tls);
        uv_buf_t close_notify = bd_tls_output(connection->tls);
        if (close_notify.len)
            uv_try_write(&connection->socket.stream, &close_notify, 1);
    }
    bd_handshake_release(connection);
    uv_timer_stop(&connection->timer);
    uv_close(&connection->socket.handle, close_session);
}

void bd_connection_notify(bd_connection *connection, bd_event event)
{
    if (connection->is_closing || connection->is_finishing)
        return;
    if (connection->session)
        connection->protocol->notify(connection->session, event);
    else if (event == BD_EVENT_SHUTDOWN)
        bd_connection_wait(connection, DRAINING_HANDSHAKE_MS);
    else
        bd_connection_close(connection);
}

static uint64_t from_now(const bd_connection *connection, uint64_t milliseconds)
{
    return uv_now(connection->timer.loop) + milliseconds;
}

static void check_deadlines(uv_timer_t *timer);

void bd_connection_arm_timer(bd_connection *connection)
{
    uint64_t due = BD_MIN(connection->read_deadline, connection->send_check_time);
    due = BD_MIN(due, connection->handshake_deadline);
    uint64_t now = from_now(connection, 0);
    if (due >= connection->timer_due || connection->is_closing)
        return;
    connection->timer_due = due;
    uv_timer_start(&connection->timer, check_deadlines, due > now ? due - now : 1, 0);
}

static void watch_sending(bd_connection *connection)
{
    if (connection->send_check_time != BD_NEVER)
        return;
    connection->send_check_time =
        from_now(connection, connection->connections->options.client_timeout_ms / CHECKS_PER_TIMEOUT);
    bd_connection_arm_timer(connection);
}

static void extend_send_deadline(bd_connection *connection)
{
    connection->send_deadline = from_now(connection, connection->connections->options.client_timeout_ms);
    watch_sending(connection);
}

/* The kernel takes megabytes and asks for more only when a third has gone, so its queue has to be polled. */
static void check_sending(bd_connection *connection, uint64_t now)
{
    size_t unsent = bd_socket_unsent_size(&connection->socket);
    uint64_t sent_before = connection->sent_size;
    connection->sent_size = connection->written_size - unsent;
    connection->send_check_time = BD_NEVER;
    if (unsent == 0)
        return;
    if (connection->sent_size != sent_before)
        extend_send_deadline(connection);
    else if (now < connection->send_deadline)
        watch_sending(connection);
    else if (connection->is_writing || connection->is_finishing)
        bd_connection_close(connection);
}

bool bd_connection_is_behind(const bd_connection *connection)
{
    return bd_socket_unsent_size(&connection->socket) > 0;
}

uint64_t bd_connection_send_deadline(const bd_connection *connection)
{
    return connection->send_deadline;
}

/* The kernel would go on sending after a close, but only until the client's next byte. */
static void end_linger(bd_connection *connection)
{
    if (!bd_connection_is_behind(connection)) {
        bd_connection_close(connection);
        return;
    }
    connection->linger_deadline = from_now(connection, connection->connections->options.client_timeout_ms);
    bd_connection_linger(connection);
    watch_sending(connection);
}

static void check_deadlines(uv_timer_t *timer)
{
    bd_connection *connection = timer->data;
    uint64_t now = from_now(connection, 0);
    connection->timer_due = BD_NEVER;
    if (now >= connection->send_check_time)
        check_sending(connection, now);
    if (now >= connection->read_deadline) {
        connection->read_deadline = BD_NEVER;
        if (connection->is_finishing)
            end_linger(connection);
        bd_connection_notify(connection, BD_EVENT_TIMEOUT);
    }
    if (now >= connection->handshake_deadline)
        bd_handshake_end_turn(connection);
    bd_connection_arm_timer(connection);
}

void bd_connection_wait(bd_connection *connection, uint64_t milliseconds)
{
    connection->read_deadline = milliseconds ? from_now(connection, milliseconds) : BD_NEVER;
    bd_connection_arm_timer(connection);
}

/* Closing a socket with unread bytes resets it, and a reset can cost the client the reply that says why. */
void bd_connection_linger(bd_connection *connection)
{
    uint64_t quiet =
        from_now(connection, connection->connections->is_draining ? DRAINING_LINGER_MS : LINGER_MS);
    connection->read_deadline = BD_MIN(quiet, connection->linger_deadline);
    bd_connection_arm_timer(connection);
}

static void end_shutdown(uv_shutdown_t *shutdown, BD_UNUSED int result)
{
    free(shutdown);
}

static bool shut_down(bd_connection *connection)
{
    uv_shutdown_t *shutdown = malloc(sizeof *shutdown);
    if (shutdown && uv_shutdown(shutdown, &connection->socket.stream, end_shutdown) == 0)
        return true;
    free(shutdown);
    return false;
}

void bd_connection_finish(bd_connection *connection)
{
    if (connection->is_finishing || connection->is_closing)
        return;
    bd_connection_stop_receiving(connection);
    connection->is_finishing = true;
    if (connection->tls) {
        bd_tls_end(connection->tls);
        bd_connection_write_tls(connection);
    }
    connection->linger_deadline = from_now(connection, connection->connections->options.client_timeout_ms);
    extend_send_deadline(connection);
    if (connection->has_hung_up || !shut_down(connection))
        bd_connection_close(connection);
    bd_connection_linger(connection);
}

void bd_connection_wake(bd_connection *connection)
{
    if (connection->is_awake)
        return;
    connection->is_awake = true;
    LL_PREPEND2(connection->connections->awake, connection, next_awake);
}

static void end_write(uv_write_t *write, int result)
{
    bd_connection *connection = write->handle->data;
    free(write);
    connection->is_writing = false;
    if (result < 0) {
        bd_connection_close(connection);
        return;
    }
    if (connection->tls)
        bd_connection_write_tls(connection);
    bd_connection_wake(connection);
}

static void write_socket(bd_connection *connection, uv_buf_t *parts, unsigned count)
{
    for (unsigned i = 0; i < count; i++)
        connection->written_size += parts[i].len;
    watch_sending(connection);
    int result = bd_socket_send(&connection->socket, parts, count);
    if (result < 0 && result != UV_EAGAIN) {
        bd_connection_close(connection);
        return;
    }
    size_t written = result > 0 ? (size_t)result : 0;
    for (; count && written >= parts->len; parts++, count--)
        written -= parts->len;
    if (count == 0)
        return;

    parts->base += written;
    parts->len -= written;
    uv_write_t *write = malloc(sizeof *write); /* most connections never need one */
    if (!write || uv_write(write, &connection->socket.stream, parts, count, end_write) < 0) {
        free(write);
        bd_connection_close(connection);
        return;
    }
    connection->is_writing = true;
    extend_send_deadline(connection);
}

void bd_connection_write_tls(bd_connection *connection)
{
    while (!connection->is_writing && !connection->is_closing) {
        uv_buf_t piece = bd_tls_output(connection->tls);
        if (piece.len == 0)
            break;
        write_socket(connection, &piece, 1);
    }
    if (bd_tls_failure(connection->tls) && !connection->is_finishing)
        bd_connection_close(connection);
}

void bd_connection_write(bd_connection *connection, uv_buf_t *parts, unsigned count)
{
    if (connection->tls) {
        bd_tls_send(connection->tls, parts, count);
        bd_connection_write_tls(connection);
    } else {
        write_socket(connection, parts, count);
    }
}

bool bd_connection_is_writing(const bd_connection *connection)
{
    return connection->is_writing;
}

bool bd_connections_flush(bd_connections *connections)
{
    /* The list is newest first. Those that wake again meanwhile wait for the next call. */
    bd_connection *oldest = NULL;
    for (bd_connection *connection = BD_TAKE(connections->awake), *next; connection; connection = next) {
        next = connection->next_awake;
        LL_PREPEND2(oldest, connection, next_awake);
    }
    for (bd_connection *connection = oldest, *next; connection; connection = next) {
        next = connection->next_awake;
        connection->is_awake = false;
        if (connection->session && !connection->is_closing && !connection->is_finishing)
            connection->protocol->flush(connection->session);
        if (connection->wants_unread)
            bd_connection_offer_unread(connection);
    }
    if (!oldest)
        bd_access_log_flush();
    return oldest != NULL;
}

void bd_connections_drain(bd_connections *connections)
{
    bd_connections_adopt(connections);
    connections->is_draining = true;
    for (bd_connection *connection = connections->all; connection; connection = connection->next)
        bd_connection_drain(connection);
}
