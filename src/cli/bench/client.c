#include "cli/bench/client.h"

#include "server/net/socket.h"

enum {
    READ_BYTES = 256 << 10,
    MAX_BODY_BYTES = 16 << 20, /* the rest of a kept body is read and dropped */
};

/* Apart from its client, since libuv needs it until the close callback. */
struct bd_client_socket {
    bd_socket io;
    uv_connect_t connect;
    uv_write_t write;
    bd_tls *tls;
    bool is_writing;   /* a piece of TLS */
    bd_client *client; /* NULL once closed */
};

static void free_socket(uv_handle_t *handle)
{
    bd_tls_free(((bd_client_socket *)handle)->tls);
    free(handle);
}

static void hang_up(bd_client *client)
{
    bd_client_socket *socket = BD_TAKE(client->socket);
    if (!socket)
        return;
    socket->client = NULL;
    uv_close(&socket->io.handle, free_socket);
}

void bd_client_close(bd_client *client)
{
    hang_up(client);
    client->is_busy = false;
    bd_bytes_release(&client->body);
}

static void finish(bd_client *client, int outcome)
{
    if (outcome < 0)
        hang_up(client);
    if (!client->is_busy)
        return;
    client->is_busy = false;
    client->done(client, outcome);
}

static int on_body(llhttp_t *parser, const char *bytes, size_t size)
{
    bd_client *client = parser->data;
    if ((client->keeps_body || parser->status_code != 200) && client->body.size < MAX_BODY_BYTES)
        bd_bytes_add(&client->body, bytes, size);
    return HPE_OK;
}

static int on_message_complete(llhttp_t *parser)
{
    if (parser->status_code < 200) /* the real reply is still to come */
        return HPE_OK;
    bd_client *client = parser->data;
    /* A server may refuse a body before it has read it all, and the rest cannot be taken back. */
    if (!llhttp_should_keep_alive(parser) || client->socket->io.stream.write_queue_size > 0 ||
        client->socket->is_writing)
        hang_up(client);
    return HPE_PAUSED;
}

static void lend_buffer(BD_UNUSED uv_handle_t *handle, BD_UNUSED size_t wanted, uv_buf_t *buffer)
{
    static char bytes[READ_BYTES];
    *buffer = uv_buf_init(bytes, sizeof bytes);
}

static void take_plain(bd_client *client, const char *bytes, ssize_t size)
{
    llhttp_errno_t parsed = HPE_OK;
    if (client->is_busy && size > 0)
        parsed = llhttp_execute(&client->parser, bytes, (size_t)size);
    else if (client->is_busy && size == UV_EOF) /* which ends a body of no stated length */
        parsed = llhttp_finish(&client->parser);

    if (parsed == HPE_PAUSED)
        finish(client, client->parser.status_code);
    else if (size < 0)
        finish(client, (int)size);
    else if (parsed != HPE_OK || (size > 0 && !client->is_busy))
        finish(client, UV_EPROTO);
}

static int write_tls(bd_client_socket *socket);

/* If the write failed, the read side still has the server's reason, or else the error. */
static void on_written(uv_write_t *write, int status)
{
    bd_client_socket *socket = (bd_client_socket *)write->handle;
    if (!socket->tls || !socket->client || status < 0)
        return;
    socket->is_writing = false;
    if ((status = write_tls(socket)) < 0)
        finish(socket->client, status);
}

/* Returns 1 if some of it has to wait, and otherwise 0 or a libuv error. */
static int write_socket(bd_client_socket *socket, uv_buf_t rest)
{
    int written = uv_try_write(&socket->io.stream, &rest, 1);
    rest.base += BD_MAX(written, 0);
    rest.len -= (size_t)BD_MAX(written, 0);
    if (rest.len == 0)
        return 0;
    int failure = uv_write(&socket->write, &socket->io.stream, &rest, 1, on_written);
    return failure ? failure : 1;
}

static int write_tls(bd_client_socket *socket)
{
    int result = 0;
    for (uv_buf_t piece; !socket->is_writing && result == 0 && (piece = bd_tls_output(socket->tls)).len;)
        socket->is_writing = (result = write_socket(socket, piece)) > 0;
    socket->client->tls_failure = bd_tls_failure(socket->tls);
    return socket->client->tls_failure ? UV_EPROTO : BD_MIN(result, 0);
}

static void on_read(uv_stream_t *stream, ssize_t size, const uv_buf_t *buffer)
{
    static char plain[READ_BYTES + BD_TLS_RECORD_SIZE];
    bd_client_socket *socket = (bd_client_socket *)stream;
    bd_client *client = socket->client;
    if (!socket->tls || size <= 0) {
        take_plain(client, buffer->base, size);
        return;
    }
    size_t plain_size = bd_tls_decrypt(socket->tls, (nd_string){buffer->base, (size_t)size},
                                       uv_buf_init(plain, sizeof plain));
    client->is_unreachable = !bd_tls_is_established(socket->tls);
    int failure = write_tls(socket);
    if (failure || (!client->message && !client->is_unreachable))
        finish(client, failure);
    else
        take_plain(client, plain, (ssize_t)plain_size);
    if (socket->client && bd_tls_has_ended(socket->tls))
        take_plain(client, NULL, UV_EOF);
}

static int write_message(bd_client *client)
{
    static const llhttp_settings_t settings = {.on_body = on_body,
                                               .on_message_complete = on_message_complete};
    llhttp_init(&client->parser, HTTP_RESPONSE, &settings);
    client->parser.data = client;
    client->body.size = 0;

    bd_client_socket *socket = client->socket;
    uv_buf_t whole = {.base = client->message->data, .len = client->message->size};
    if (socket->tls)
        bd_tls_send(socket->tls, &whole, 1);
    int result = socket->tls ? write_tls(socket) : write_socket(socket, whole);
    return BD_MIN(result, 0);
}

static void on_connect(uv_connect_t *connect, int status)
{
    bd_client *client = ((bd_client_socket *)connect->handle)->client;
    if (!client)
        return;
    bd_tls *tls = client->socket->tls;
    client->is_unreachable = status < 0 || tls;
    if (status == 0)
        status = uv_read_start(connect->handle, lend_buffer, on_read);
    if (status == 0 && client->message)
        status = write_message(client);
    else if (status == 0 && tls)
        status = write_tls(client->socket);
    if (status < 0 || (!client->message && !tls))
        finish(client, status);
}

static int start_connecting(bd_client *client)
{
    const struct sockaddr_storage *address = &client->target->address;
    client->is_unreachable = true;
    client->tls_failure = NULL;
    BD_AUTO_FREE bd_client_socket *made = calloc(1, sizeof *made);
    if (!made ||
        (client->target->tls && !(made->tls = bd_tls_new(client->target->tls, client->target->parts.host))))
        return UV_ENOMEM;
    bd_client_socket *socket = client->socket = BD_TAKE(made);
    socket->client = client;
    bd_socket_init(&socket->io, client->loop, address->ss_family == AF_UNIX, socket);
    if (address->ss_family == AF_UNIX) {
        uv_pipe_connect(&socket->connect, &socket->io.pipe, ((const struct sockaddr_un *)address)->sun_path,
                        on_connect);
        return 0;
    }
    uv_tcp_nodelay(&socket->io.tcp, 1);
    return uv_tcp_connect(&socket->connect, &socket->io.tcp, (const struct sockaddr *)address, on_connect);
}

int bd_client_send(bd_client *client, const bd_bytes *message)
{
    client->message = message;
    if (!message)
        hang_up(client);
    int failure = client->socket ? write_message(client) : start_connecting(client);
    client->is_busy = failure == 0;
    if (failure)
        hang_up(client);
    return failure;
}

const char *bd_client_explain(const bd_client *client, int outcome)
{
    return outcome == UV_EPROTO && client->tls_failure ? client->tls_failure : uv_strerror(outcome);
}

void bd_client_write_head(bd_bytes *out, const bd_target *target, const char *method, const char *path,
                          const char *route)
{
    bd_bytes_format(out, "%s %s%s HTTP/1.1\r\nHost: %s", method, path, route,
                    target->address.ss_family == AF_UNIX ? "localhost" : target->name);
    if (target->key.size)
        bd_bytes_format(out, "\r\nAuthorization: Bearer %.*s", (int)target->key.size, target->key.bytes);
    bd_bytes_text(out, "\r\n");
}
