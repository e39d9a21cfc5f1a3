#include "server/net/connection.h"

#include <utlist.h>

#include "base/log.h"
#include "base/util.h"

enum {
    MOST_REFUSED = 32, /* clients being told that there is no room; any more are just closed */
    KEEPALIVE_SECONDS = 60,
    LINGER_MS = 1000,
    DRAINING_LINGER_MS = 100,
    DRAINING_HANDSHAKE_MS = 1000,
    LAST_LINES_MS = 2000, /* for the access log's reader, once no client is left */
};

#define NEVER UINT64_MAX

struct bd_connection {
    bd_socket socket;
    uv_timer_t timer;
    uv_write_t write;
    uv_shutdown_t shutdown;
    bd_connections *connections;
    const bd_protocol *protocol;
    void *session; /* NULL until a handshake is over */
    bd_tls *tls;
    char client[INET6_ADDRSTRLEN + sizeof "[]:65535"]; /* empty until it is asked for */
    size_t preface_size; /* how much of the alternative's has come, until the protocol is known */
    bd_connection *prev, *next, *next_awake;

    bd_bytes unread; /* what `receive` left */
    size_t unwritten;

    /* In the loop's time. Deadlines move with every request, so the timer follows only when it must. */
    uint64_t read_deadline, write_deadline, linger_deadline, timer_due;

    bool is_refused, is_awake, is_writing, wants_unread, is_deaf, has_hung_up, is_finishing, is_closing;
    bool knows_protocol, expects_tls;
};

void bd_socket_init(bd_socket *socket, uv_loop_t *loop, bool is_unix, void *owner)
{
    /* Neither can fail: no descriptor is made yet. */
    if (is_unix)
        uv_pipe_init(loop, &socket->pipe, false);
    else
        uv_tcp_init(loop, &socket->tcp);
    socket->handle.data = owner;
}

static const bd_access *access_of(const bd_connection *connection)
{
    static const bd_access none;
    return connection->connections->access ? connection->connections->access : &none;
}

static const char *client_of(bd_connection *connection)
{
    struct sockaddr_storage address;
    int size = sizeof address;
    char host[INET6_ADDRSTRLEN], port[sizeof "65535"];
    if (connection->socket.handle.type != UV_TCP)
        return "unix";
    if (!connection->client[0] &&
        uv_tcp_getpeername(&connection->socket.tcp, (struct sockaddr *)&address, &size) == 0 &&
        getnameinfo((struct sockaddr *)&address, (socklen_t)size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) == 0)
        snprintf(connection->client, sizeof connection->client,
                 address.ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
    return connection->client[0] ? connection->client : "unknown";
}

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
    bd_connections *connections = connection->connections;
    --*(connection->is_refused ? &connections->refused_count : &connections->admitted_count);
    connection->is_closing = connection->is_deaf = true;
    if (connection->tls && !connection->is_writing) {
        bd_tls_end(connection->tls);
        uv_buf_t farewell = bd_tls_output(connection->tls);
        if (farewell.len)
            uv_try_write(&connection->socket.stream, &farewell, 1);
    }
    uv_timer_stop(&connection->timer);
    uv_close(&connection->socket.handle, close_session);
}

static void notify(bd_connection *connection, bd_event event)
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

static void arm_timer(bd_connection *connection)
{
    uint64_t due = BD_MIN(connection->read_deadline, connection->write_deadline),
             now = from_now(connection, 0);
    if (due >= connection->timer_due || connection->is_closing)
        return;
    connection->timer_due = due;
    uv_timer_start(&connection->timer, check_deadlines, due > now ? due - now : 1, 0);
}

static void watch_write(bd_connection *connection)
{
    connection->unwritten = uv_stream_get_write_queue_size(&connection->socket.stream);
    connection->write_deadline = from_now(connection, connection->connections->client_timeout_ms);
}

static void check_deadlines(uv_timer_t *timer)
{
    bd_connection *connection = timer->data;
    uint64_t now = from_now(connection, 0);
    connection->timer_due = NEVER;
    if (now >= connection->write_deadline) {
        if (uv_stream_get_write_queue_size(&connection->socket.stream) == connection->unwritten)
            bd_connection_close(connection);
        watch_write(connection);
    }
    if (now >= connection->read_deadline) {
        connection->read_deadline = NEVER;
        if (connection->is_finishing)
            bd_connection_close(connection);
        notify(connection, BD_EVENT_TIMEOUT);
    }
    arm_timer(connection);
}

void bd_connection_wait(bd_connection *connection, uint64_t milliseconds)
{
    connection->read_deadline = milliseconds ? from_now(connection, milliseconds) : NEVER;
    arm_timer(connection);
}

/* Closing a socket with unread bytes resets it, and a reset can cost the client the reply that says why. */
static void linger(bd_connection *connection)
{
    uint64_t quiet =
        from_now(connection, connection->connections->is_draining ? DRAINING_LINGER_MS : LINGER_MS);
    connection->read_deadline = BD_MIN(quiet, connection->linger_deadline);
    arm_timer(connection);
}

static void choose_buffer(uv_handle_t *socket, BD_UNUSED size_t suggested, uv_buf_t *buffer)
{
    bd_connection *connection = socket->data;
    bd_connections *connections = connection->connections;
    bool is_direct = !connection->is_deaf && !connection->expects_tls;
    *buffer = is_direct ? connection->protocol->destination(connection->session) : (uv_buf_t){0};
    if (buffer->len == 0)
        *buffer = uv_buf_init(connections->read_buffer, sizeof connections->read_buffer);
}

static void offer(bd_connection *connection, const char *data, size_t size)
{
    size_t taken = connection->protocol->receive(connection->session, data, size);
    if (taken == size || connection->is_deaf)
        return;
    bd_bytes_add(&connection->unread, data + taken, size - taken);
    uv_read_stop(&connection->socket.stream);
    if (connection->unread.has_failed)
        bd_connection_close(connection);
}

static void open_session(bd_connection *connection)
{
    connection->session = connection->protocol->open(connection, connection->connections->context);
    if (!connection->session)
        bd_connection_close(connection);
    if (connection->is_refused)
        notify(connection, BD_EVENT_REFUSED);
    if (connection->connections->is_draining)
        notify(connection, BD_EVENT_SHUTDOWN);
}

static void change_protocol(bd_connection *connection)
{
    connection->protocol->close(connection->session);
    connection->protocol = connection->connections->alternative;
    /* A call may rightly be silent for days, so only the kernel can tell that its client has vanished. */
    if (connection->socket.handle.type == UV_TCP)
        uv_tcp_keepalive(&connection->socket.tcp, true, KEEPALIVE_SECONDS);
    open_session(connection);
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
    if (!connection->is_deaf)
        offer(connection, data + skipped, size - skipped);
}

static void take_plain(bd_connection *connection, const char *data, size_t size)
{
    if (size && !connection->is_deaf)
        (connection->knows_protocol ? offer : find_protocol)(connection, data, size);
}

static void hang_up(bd_connection *connection)
{
    if (connection->has_hung_up)
        return;
    connection->has_hung_up = true;
    notify(connection, BD_EVENT_HANGUP);
}

/* The end of a TLS stream counts only once all that came before it has been taken. */
static void heed_end_of_tls(bd_connection *connection)
{
    if (connection->tls && bd_tls_has_ended(connection->tls) && connection->unread.size == 0)
        hang_up(connection);
}

static void write_tls(bd_connection *connection);

static void take_tls(bd_connection *connection, nd_string arrived)
{
    bd_connections *connections = connection->connections;
    uv_buf_t plain = uv_buf_init(connections->plain_buffer, sizeof connections->plain_buffer);
    size_t size = bd_tls_decrypt(connection->tls, arrived, plain);
    if (bd_tls_failure(connection->tls)) {
        bd_log(BD_LOG_DEBUG, "TLS with %s failed: %s", client_of(connection),
               bd_tls_failure(connection->tls));
        (connection->session ? bd_connection_close : bd_connection_finish)(connection);
        return;
    }
    write_tls(connection);
    if (!connection->session && !connection->is_closing && bd_tls_is_established(connection->tls))
        open_session(connection);
    take_plain(connection, plain.base, size);
    heed_end_of_tls(connection);
}

/* A client that begins in plain text gets a session too, to be told of its mistake in its own protocol. */
static void take_first_byte(bd_connection *connection, char byte)
{
    SSL_CTX *context = access_of(connection)->tls;
    connection->expects_tls = context != NULL;
    if (!context || byte != BD_TLS_FIRST_BYTE)
        open_session(connection);
    else if (!(connection->tls = bd_tls_new(context, NULL)))
        bd_connection_close(connection);
}

static void take_bytes(uv_stream_t *socket, ssize_t size, const uv_buf_t *buffer)
{
    bd_connection *connection = socket->data;
    if (size == UV_EOF && !connection->is_finishing) {
        hang_up(connection);
    } else if (size < 0) {
        bd_connection_close(connection);
    } else if (size > 0 && connection->is_finishing) {
        linger(connection);
    } else if (size > 0) {
        if (!connection->session && !connection->tls)
            take_first_byte(connection, buffer->base[0]);
        if (connection->tls)
            take_tls(connection, (nd_string){buffer->base, (size_t)size});
        else
            take_plain(connection, buffer->base, (size_t)size);
    }
}

static void start_reading(bd_connection *connection)
{
    if (!connection->is_closing && uv_read_start(&connection->socket.stream, choose_buffer, take_bytes) < 0)
        bd_connection_close(connection);
}

void bd_connection_resume(bd_connection *connection)
{
    connection->wants_unread = connection->unread.size > 0;
}

static void offer_unread(bd_connection *connection)
{
    BD_AUTO_BYTES unread = connection->unread;
    connection->unread = (bd_bytes){0};
    connection->wants_unread = false;
    if (unread.size && !connection->is_deaf)
        offer(connection, unread.data, unread.size);
    if (unread.size && connection->unread.size == 0)
        start_reading(connection);
    heed_end_of_tls(connection);
}

void bd_connection_stop_receiving(bd_connection *connection)
{
    connection->is_deaf = true;
    if (connection->unread.size) {
        bd_bytes_release(&connection->unread);
        start_reading(connection);
    }
}

void bd_connection_finish(bd_connection *connection)
{
    if (connection->is_finishing || connection->is_closing)
        return;
    bd_connection_stop_receiving(connection);
    connection->is_finishing = true;
    if (connection->tls) {
        bd_tls_end(connection->tls);
        write_tls(connection);
    }
    connection->linger_deadline = from_now(connection, connection->connections->client_timeout_ms);
    if (connection->has_hung_up || uv_shutdown(&connection->shutdown, &connection->socket.stream, NULL) < 0)
        bd_connection_close(connection);
    linger(connection);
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
    connection->is_writing = false;
    connection->write_deadline = NEVER;
    if (result < 0) {
        bd_connection_close(connection);
        return;
    }
    if (connection->tls)
        write_tls(connection);
    bd_connection_wake(connection);
}

static void write_socket(bd_connection *connection, uv_buf_t *parts, unsigned count)
{
    int result = uv_try_write(&connection->socket.stream, parts, count);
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
    if (uv_write(&connection->write, &connection->socket.stream, parts, count, end_write) < 0) {
        bd_connection_close(connection);
        return;
    }
    connection->is_writing = true;
    watch_write(connection);
    arm_timer(connection);
}

static void write_tls(bd_connection *connection)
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
        write_tls(connection);
    } else {
        write_socket(connection, parts, count);
    }
}

bool bd_connection_is_writing(const bd_connection *connection)
{
    return connection->is_writing;
}

bd_credential bd_connection_credential(const bd_connection *connection, nd_string authorization)
{
    return bd_api_keys_credential(access_of(connection)->keys, authorization);
}

bd_status bd_connection_admit(const bd_connection *connection, const bd_credential *credential, bd_error *err)
{
    const bd_api_keys *keys = access_of(connection)->keys;
    if (connection->expects_tls && !connection->tls)
        return bd_fail(err, BD_INVALID,
                       "this port expects TLS, but got plain text; use https:// or a secure channel");
    return keys ? bd_api_keys_check(keys, credential, err) : BD_OK;
}

void bd_connection_begin_entry(const bd_connection *connection, bd_access_entry *entry)
{
    if (access_of(connection)->log_format != BD_ACCESS_LOG_NONE)
        bd_access_entry_begin(entry, access_of(connection)->log_format == BD_ACCESS_LOG_JSON);
}

void bd_connection_end_entry(bd_connection *connection, bd_access_entry *entry, const char *protocol,
                             int status)
{
    if (entry->start_ns)
        bd_access_log_add(&connection->connections->log, connection->timer.loop, entry, client_of(connection),
                          protocol, status);
}

bool bd_connections_accept(bd_connections *connections, uv_stream_t *listener)
{
    bd_connection *connection = malloc(sizeof *connection);
    if (!connection)
        return false;
    *connection = (bd_connection){
        .connections = connections,
        .protocol = connections->protocol,
        .read_deadline = NEVER,
        .write_deadline = NEVER,
        .timer_due = NEVER,
        .is_refused = connections->admitted_count >= connections->limit,
    };
    bd_socket_init(&connection->socket, listener->loop, listener->type == UV_NAMED_PIPE, connection);
    uv_timer_init(listener->loop, &connection->timer);
    connection->timer.data = connection;
    DL_APPEND(connections->all, connection);
    ++*(connection->is_refused ? &connections->refused_count : &connections->admitted_count);

    connection->expects_tls = access_of(connection)->tls && listener->type == UV_TCP;
    if (uv_accept(listener, &connection->socket.stream) < 0 ||
        (connection->is_refused && connections->refused_count > MOST_REFUSED))
        bd_connection_close(connection);
    else if (connection->expects_tls)
        bd_connection_wait(connection, connections->client_timeout_ms);
    else
        open_session(connection);
    start_reading(connection);
    if (access_of(connection)->log_format != BD_ACCESS_LOG_NONE)
        client_of(connection); /* the kernel forgets it when the client resets */
    return true;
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
            offer_unread(connection);
    }
    if (!oldest && connections->log.size)
        bd_access_log_flush(&connections->log,
                            connections->is_draining && !connections->all ? LAST_LINES_MS : 0);
    return oldest != NULL;
}

void bd_connections_drain(bd_connections *connections)
{
    connections->is_draining = true;
    for (bd_connection *connection = connections->all; connection; connection = connection->next)
        notify(connection, BD_EVENT_SHUTDOWN);
}
