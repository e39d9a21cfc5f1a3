#include "server/net/socket.h"

#include <errno.h>
#include <limits.h>
#include <linux/sockios.h>
#include <sys/ioctl.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/util.h"

enum {
    /* A Unix socket has one queue for both ends. This much of it stands for the peer's receive buffer. */
    UNIX_PEER_BUFFER = 64 << 10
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

int bd_socket_send(const bd_socket *socket, uv_buf_t *parts, unsigned count)
{
    int descriptor;
    if (uv_fileno(&socket->handle, &descriptor) != 0)
        return UV_EBADF;
    /* libuv promises that the two types are alike. */
    struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = BD_MIN(count, IOV_MAX)};
    ssize_t size = TEMP_FAILURE_RETRY(sendmsg(descriptor, &message, MSG_NOSIGNAL));
    return size >= 0 ? (int)size : errno == ENOBUFS ? UV_EAGAIN : -errno;
}

/* 0 for a socket that is closed. */
static size_t queue_size(const bd_socket *socket, unsigned long request)
{
    int descriptor, size = 0;
    return uv_fileno(&socket->handle, &descriptor) == 0 && ioctl(descriptor, request, &size) == 0
               ? (size_t)size
               : 0;
}

size_t bd_socket_unread_size(const bd_socket *socket)
{
    return queue_size(socket, SIOCINQ);
}

size_t bd_socket_unsent_size(const bd_socket *socket)
{
    size_t in_libuv = uv_stream_get_write_queue_size(&socket->stream);
    if (socket->handle.type == UV_TCP)
        return in_libuv + queue_size(socket, SIOCOUTQNSD);
    size_t in_kernel = queue_size(socket, SIOCOUTQ);
    return in_libuv + in_kernel - BD_MIN(in_kernel, UNIX_PEER_BUFFER);
}

void bd_socket_address_name(const struct sockaddr *address, socklen_t size, char *name, size_t room)
{
    char host[NI_MAXHOST], port[NI_MAXSERV];
    if (address->sa_family == AF_UNIX) {
        const char *path = ((const struct sockaddr_un *)address)->sun_path;
        snprintf(name, room, "unix:%s%s", *path ? "" : "@", path + !*path);
    } else if (getnameinfo(address, size, host, sizeof host, port, sizeof port,
                           NI_NUMERICHOST | NI_NUMERICSERV) == 0) {
        snprintf(name, room, address->sa_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host, port);
    }
}
