/* src/server/net/socket.h: a TCP or Unix socket, and what the kernel holds for it. */
#pragma once

#include <stdbool.h>
#include <uv.h>

typedef union bd_socket {
    uv_handle_t handle;
    uv_stream_t stream;
    uv_tcp_t tcp;
    uv_pipe_t pipe;
} bd_socket;

void bd_socket_init(bd_socket *socket, uv_loop_t *loop, bool is_unix, void *owner);

/* As uv_try_write, but past the kernel's layer of files. libuv must have nothing queued for it. */
int bd_socket_send(const bd_socket *socket, uv_buf_t *parts, unsigned count);

/* The bytes that have arrived and are still in the kernel. */
size_t bd_socket_unread_size(const bd_socket *socket);

/* The bytes that wait, in libuv and in the kernel, for the peer to make room. A rough figure for a Unix
 * socket, but one that falls as the peer reads. */
size_t bd_socket_unsent_size(const bd_socket *socket);

/* Writes it as an ADDR, or leaves `name` as it is. */
void bd_socket_address_name(const struct sockaddr *address, socklen_t size, char *name, size_t room);
