/* The way from a socket to a session: TLS, the choice of protocol, and bytes that have to wait. */
#include "base/log.h"
#include "server/net/connection_state.h"

enum {
    KEEPALIVE_SECONDS = 60
};

static void choose_buffer(uv_handle_t *socket, BD_UNUSED size_t suggested, uv_buf_t *buffer)
{
    bd_connection *connection = socket->data;
    bd_connections *connections = connection->connections;
    if (!connection->session && !bd_handshake_acquire(connection)) {
        *buffer = (uv_buf_t){0}; /* which libuv reports as UV_ENOBUFS */
        return;
    }
    bool is_direct = !connection->discards_input && !connection->expects_tls;
    *buffer = is_direct ? connection->protocol->destination(connection->session) : (uv_buf_t){0};
    if (buffer->len == 0)
        *buffer = uv_buf_init(connections->read_buffer, sizeof connections->read_buffer);
}

static void offer(bd_connection *connection, const char *data, size_t size)
{
    size_t taken = connection->protocol->receive(connection->session, data, size);
    if (taken == size || connection->discards_input)
        return;
    bd_bytes_add(&connection->unread, data + taken, size - taken);
    uv_read_stop(&connection->socket.stream);
    if (connection->unread.has_failed)
        bd_connection_close(connection);
}

/* Not from inside `receive`. */
static void check_shutdown(bd_connection *connection)
{
    if (!connection->is_shutdown_due || connection->owed_size || connection->unread.size)
        return;
    connection->is_shutdown_due = false;
    bd_connection_notify(connection, BD_EVENT_SHUTDOWN);
}

static void schedule_shutdown(bd_connection *connection)
{
    connection->is_shutdown_due = true;
    connection->owed_size = connection->session ? bd_socket_unread_size(&connection->socket) : 0;
}

void bd_connection_drain(bd_connection *connection)
{
    schedule_shutdown(connection);
    check_shutdown(connection);
}

void bd_connection_open_session(bd_connection *connection)
{
    bd_handshake_release(connection);
    connection->session = connection->protocol->open(connection, connection->connections->context);
    if (!connection->session)
        bd_connection_close(connection);
    if (connection->is_refused)
        bd_connection_notify(connection, BD_EVENT_REFUSED);
    if (connection->connections->is_draining)
        schedule_shutdown(connection); /* the bytes that opened it come first */
}

static void change_protocol(bd_connection *connection)
{
    connection->protocol->close(connection->session);
    connection->protocol = connection->connections->alternative;
    /* A call may rightly be silent for days, so only the kernel can tell that its client has vanished. */
    if (connection->socket.handle.type == UV_TCP)
        uv_tcp_keepalive(&connection->socket.tcp, true, KEEPALIVE_SECONDS);
    bd_connection_open_session(connection);
}

/* Holds the first bytes back for as long as they may be the preface. */
static void find_protocol(bd_connection *connection, const char *data, size_t size)
{
    const char *preface = connection->connections->alternative->preface;
    size_t held = connection->preface_size, missing = strlen(preface) - held;
    bool matches = memcmp(data, preface + held, BD_MIN(size, missing)) == 0;
    if (matches && size < missing) {
        connection->preface_size += size;
        return;
    }
    connection->knows_protocol = true;
    if (matches)
        change_protocol(connection);
    else if (held)
        offer(connection, preface, held);
    size_t skipped = matches ? missing : 0;
    if (!connection->discards_input)
        offer(connection, data + skipped, size - skipped);
}

static void take_plain(bd_connection *connection, const char *data, size_t size)
{
    if (size && !connection->discards_input)
        (connection->knows_protocol ? offer : find_protocol)(connection, data, size);
}

static void hang_up(bd_connection *connection)
{
    if (connection->has_hung_up)
        return;
    connection->has_hung_up = true;
    bd_connection_notify(connection, BD_EVENT_HANGUP);
}

/* The end of a TLS stream counts only once all that came before it has been taken. */
static void check_end_of_tls(bd_connection *connection)
{
    if (connection->tls && bd_tls_has_ended(connection->tls) && connection->unread.size == 0)
        hang_up(connection);
}

static void take_tls(bd_connection *connection, nd_string arrived)
{
    bd_connections *connections = connection->connections;
    uv_buf_t plain = uv_buf_init(connections->plain_buffer, sizeof connections->plain_buffer);
    size_t size = bd_tls_decrypt(connection->tls, arrived, plain);
    if (bd_tls_failure(connection->tls)) {
        bd_log(BD_LOG_DEBUG, "TLS with %s failed: %s", bd_connection_client(connection),
               bd_tls_failure(connection->tls));
        (connection->session ? bd_connection_close : bd_connection_finish)(connection);
        return;
    }
    bd_connection_write_tls(connection);
    if (!connection->session && !connection->is_closing && bd_tls_is_established(connection->tls))
        bd_connection_open_session(connection);
    take_plain(connection, plain.base, size);
    check_end_of_tls(connection);
}

/* A client that begins in plain text gets a session too, to be told of its mistake in its own protocol. */
static void take_first_byte(bd_connection *connection, char byte)
{
    SSL_CTX *context = bd_connection_access(connection)->tls;
    connection->expects_tls = context != NULL;
    if (!context || byte != BD_TLS_FIRST_BYTE)
        bd_connection_open_session(connection);
    else if (!(connection->tls = bd_tls_new(context, NULL)))
        bd_connection_close(connection);
}

static void take_bytes(uv_stream_t *socket, ssize_t size, const uv_buf_t *buffer)
{
    bd_connection *connection = socket->data;
    if (size == UV_EOF && !connection->is_finishing) {
        hang_up(connection);
    } else if (size == UV_ENOBUFS && connection->handshake == BD_HANDSHAKE_WAITING) {
        uv_read_stop(socket);
    } else if (size < 0) {
        bd_connection_close(connection);
    } else if (size > 0 && connection->is_finishing) {
        bd_connection_linger(connection);
    } else if (size > 0) {
        connection->owed_size -= BD_MIN(connection->owed_size, (size_t)size);
        if (!connection->session && !connection->tls)
            take_first_byte(connection, buffer->base[0]);
        if (connection->tls)
            take_tls(connection, (nd_string){buffer->base, (size_t)size});
        else
            take_plain(connection, buffer->base, (size_t)size);
        check_shutdown(connection);
        if (connection->connections->after_read)
            connection->connections->after_read(connection->connections->context);
    }
}

void bd_connection_start_reading(bd_connection *connection)
{
    if (!connection->is_closing && uv_read_start(&connection->socket.stream, choose_buffer, take_bytes) < 0)
        bd_connection_close(connection);
}

void bd_connection_resume(bd_connection *connection)
{
    connection->wants_unread = connection->unread.size > 0;
}

void bd_connection_offer_unread(bd_connection *connection)
{
    BD_AUTO_BYTES unread = connection->unread;
    connection->unread = (bd_bytes){0};
    connection->wants_unread = false;
    if (unread.size && !connection->discards_input)
        offer(connection, unread.data, unread.size);
    if (unread.size && connection->unread.size == 0)
        bd_connection_start_reading(connection);
    check_shutdown(connection);
    check_end_of_tls(connection);
}

void bd_connection_stop_receiving(bd_connection *connection)
{
    connection->discards_input = true;
    if (connection->unread.size) {
        bd_bytes_release(&connection->unread);
        bd_connection_start_reading(connection);
    }
}
