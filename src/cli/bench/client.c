#include "cli/bench/client.h"

#include <sys/un.h>

#include "base/util.h"

enum {
    READ_BYTES = 256 << 10,
    MAX_BODY_BYTES = 16 << 20, /* the rest of a kept body is read and dropped */
};

/* Apart from its client, since libuv needs it until the close callback. */
struct bd_socket {
    union {
        uv_handle_t handle;
        uv_stream_t stream;
        uv_tcp_t tcp;
        uv_pipe_t pipe;
    };
    uv_connect_t connect;
    uv_write_t write;
    bd_client *client; /* NULL once closed */
};

static void free_socket(uv_handle_t *handle)
{
    free(handle);
}

static void hang_up(bd_client *client)
{
    bd_socket *socket = BD_TAKE(client->socket);
    if (!socket)
        return;
    socket->client = NULL;
    uv_close(&socket->handle, free_socket);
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
    if (!llhttp_should_keep_alive(parser) || client->socket->stream.write_queue_size > 0)
        hang_up(client);
    return HPE_PAUSED;
}

static void lend_buffer(BD_UNUSED uv_handle_t *handle, BD_UNUSED size_t wanted, uv_buf_t *buffer)
{
    static char bytes[READ_BYTES];
    *buffer = uv_buf_init(bytes, sizeof bytes);
}

static void on_read(uv_stream_t *stream, ssize_t size, const uv_buf_t *buffer)
{
    bd_client *client = ((bd_socket *)stream)->client;
    llhttp_errno_t parsed = HPE_OK;
    if (client->is_busy && size > 0)
        parsed = llhttp_execute(&client->parser, buffer->base, (size_t)size);
    else if (client->is_busy && size == UV_EOF) /* which ends a body of no stated length */
        parsed = llhttp_finish(&client->parser);

    if (parsed == HPE_PAUSED)
        finish(client, client->parser.status_code);
    else if (size < 0)
        finish(client, (int)size);
    else if (parsed != HPE_OK || (size > 0 && !client->is_busy))
        finish(client, UV_EPROTO);
}

static void on_written(BD_UNUSED uv_write_t *write, BD_UNUSED int status)
{
    /* If the write failed, the read side still has the server's reason, or else the error. */
}

static int write_message(bd_client *client)
{
    static const llhttp_settings_t settings = {.on_body = on_body,
                                               .on_message_complete = on_message_complete};
    llhttp_init(&client->parser, HTTP_RESPONSE, &settings);
    client->parser.data = client;
    client->body.size = 0;

    bd_socket *socket = client->socket;
    uv_buf_t rest = {.base = client->message->data, .len = client->message->size};
    int written = uv_try_write(&socket->stream, &rest, 1);
    rest.base += BD_MAX(written, 0);
    rest.len -= (size_t)BD_MAX(written, 0);
    return rest.len ? uv_write(&socket->write, &socket->stream, &rest, 1, on_written) : 0;
}

static void on_connect(uv_connect_t *connect, int status)
{
    bd_client *client = ((bd_socket *)connect->handle)->client;
    if (!client)
        return;
    client->is_unreachable = status < 0;
    if (status == 0)
        status = uv_read_start(connect->handle, lend_buffer, on_read);
    if (status == 0 && client->message)
        status = write_message(client);
    if (status < 0 || !client->message)
        finish(client, status);
}

static int start_connecting(bd_client *client)
{
    const struct sockaddr_storage *address = &client->target->address;
    client->is_unreachable = true;
    bd_socket *socket = client->socket = malloc(sizeof *socket);
    if (!socket)
        return UV_ENOMEM;
    socket->client = client;
    if (address->ss_family == AF_UNIX) {
        uv_pipe_init(client->loop, &socket->pipe, 0);
        uv_pipe_connect(&socket->connect, &socket->pipe, ((const struct sockaddr_un *)address)->sun_path,
                        on_connect);
        return 0;
    }
    uv_tcp_init(client->loop, &socket->tcp);
    uv_tcp_nodelay(&socket->tcp, 1);
    return uv_tcp_connect(&socket->connect, &socket->tcp, (const struct sockaddr *)address, on_connect);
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

void bd_client_write_head(bd_bytes *out, const bd_target *target, const char *method, const char *path,
                          const char *route)
{
    bd_bytes_text(out, method);
    bd_bytes_text(out, " ");
    bd_bytes_text(out, path);
    bd_bytes_text(out, route);
    bd_bytes_text(out, " HTTP/1.1\r\nHost: ");
    bd_bytes_text(out, target->address.ss_family == AF_UNIX ? "localhost" : target->name);
    bd_bytes_text(out, "\r\n");
}
