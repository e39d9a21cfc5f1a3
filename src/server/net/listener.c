#include "server/net/listener.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utlist.h>

#include "base/log.h"
#include "base/util.h"

enum {
    BACKLOG = 65535 /* the kernel lowers it to its own limit */
};

struct bd_listener {
    bd_socket socket;
    bd_connections *connections;
    char name[NI_MAXHOST + NI_MAXSERV + 4];
    const char *path; /* in `name`; NULL for TCP */
    ino_t inode;
    bd_listener *next;
};

/* Returns the socket, or -errno. */
static int listen_at(const struct sockaddr *address, socklen_t size)
{
    const int on = 1;
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return -errno;
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
        (address->sa_family == AF_UNIX || setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0) &&
        bind(fd, address, size) == 0 && listen(fd, BACKLOG) == 0)
        return fd;
    int error = errno;
    close(fd);
    return -error;
}

/* Takes `fd` whatever happens. */
static bd_status add_listener(bd_listener **list, uv_loop_t *loop, int fd, bool is_unix, bd_listener **out,
                              bd_error *err)
{
    bd_listener *listener = calloc(1, sizeof *listener);
    if (!listener) {
        close(fd);
        return bd_no_memory(err);
    }
    bd_socket_init(&listener->socket, loop, is_unix, listener);
    LL_APPEND(*list, listener);
    *out = listener;
    int result = is_unix ? uv_pipe_open(&listener->socket.pipe, fd) : uv_tcp_open(&listener->socket.tcp, fd);
    if (result == 0)
        return BD_OK;
    close(fd);
    return bd_fail(err, BD_INTERNAL, "%s", uv_strerror(result));
}

static bool is_stale(const struct sockaddr_un *address)
{
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return false;
    bool is_refused =
        connect(fd, (const struct sockaddr *)address, sizeof *address) != 0 && errno == ECONNREFUSED;
    close(fd);
    return is_refused;
}

static bd_status open_unix(bd_listener **list, uv_loop_t *loop, const bd_address *address, bd_error *err)
{
    struct sockaddr_un place = {.sun_family = AF_UNIX};
    memcpy(place.sun_path, address->path, sizeof place.sun_path);
    struct stat status;
    if (lstat(address->path, &status) == 0 && !S_ISSOCK(status.st_mode))
        return bd_fail(err, BD_INVALID, "a file of that name exists, and it is not a socket");
    if (is_stale(&place) && unlink(address->path) != 0)
        return bd_fail(err, BD_INTERNAL, "cannot remove the stale socket: %s", strerror(errno));
    int fd = listen_at((struct sockaddr *)&place, sizeof place);
    if (fd < 0)
        return bd_fail(err, BD_UNAVAILABLE, "%s", strerror(-fd));

    bd_listener *listener;
    BD_TRY(add_listener(list, loop, fd, true, &listener, err));
    snprintf(listener->name, sizeof listener->name, "unix:%s", address->path);
    listener->path = listener->name + strlen("unix:");
    listener->inode = lstat(address->path, &status) == 0 ? status.st_ino : 0;
    return BD_OK;
}

static bd_status add_tcp_listener(bd_listener **list, uv_loop_t *loop, int fd, bd_error *err)
{
    bd_listener *listener;
    BD_TRY(add_listener(list, loop, fd, false, &listener, err));
    struct sockaddr_storage bound = {0};
    socklen_t size = sizeof bound;
    char host[NI_MAXHOST], port[NI_MAXSERV];
    if (getsockname(fd, (struct sockaddr *)&bound, &size) != 0 ||
        getnameinfo((struct sockaddr *)&bound, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
        return bd_fail(err, BD_INTERNAL, "cannot tell which address was bound");
    snprintf(listener->name, sizeof listener->name, bound.ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host,
             port);
    return BD_OK;
}

/* A hosts file may list one address twice. */
static bool is_repeat(const struct addrinfo *first, const struct addrinfo *found)
{
    for (; first != found; first = first->ai_next)
        if (first->ai_addrlen == found->ai_addrlen &&
            memcmp(first->ai_addr, found->ai_addr, found->ai_addrlen) == 0)
            return true;
    return false;
}

/* A name such as localhost may have an address of a family that this machine has turned off. */
static bd_status open_each(bd_listener **list, uv_loop_t *loop, const struct addrinfo *first, bd_error *err)
{
    int missing = 0;
    bool has_one = false;
    for (const struct addrinfo *found = first; found; found = found->ai_next) {
        if (is_repeat(first, found))
            continue;
        int fd = listen_at(found->ai_addr, found->ai_addrlen);
        if (fd == -EADDRNOTAVAIL || fd == -EAFNOSUPPORT)
            missing = -fd;
        else if (fd < 0)
            return bd_fail(err, BD_UNAVAILABLE, "%s", strerror(-fd));
        else
            BD_TRY(add_tcp_listener(list, loop, fd, err));
        has_one |= fd >= 0;
    }
    return has_one ? BD_OK : bd_fail(err, BD_UNAVAILABLE, "%s", strerror(missing));
}

static bd_status open_tcp(bd_listener **list, uv_loop_t *loop, const bd_address *address, bd_error *err)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *found;
    int result = getaddrinfo(address->host, address->port, &hints, &found);
    if (result != 0)
        return bd_fail(err, BD_NOT_FOUND, "%s", gai_strerror(result));
    bd_status status = open_each(list, loop, found, err);
    freeaddrinfo(found);
    return status;
}

bd_status bd_listeners_open(bd_listener **list, uv_loop_t *loop, const char *address, bd_error *err)
{
    bd_address parsed;
    BD_TRY(bd_address_parse(address, &parsed, err));
    if ((parsed.path[0] ? open_unix : open_tcp)(list, loop, &parsed, err) != BD_OK)
        return bd_error_prefix(err, "cannot listen on %s", address);
    return BD_OK;
}

static void take_client(uv_stream_t *stream, int result)
{
    bd_listener *listener = stream->data;
    if (result < 0)
        bd_log(BD_LOG_WARNING, "cannot accept a client on %s: %s", listener->name, uv_strerror(result));
    else
        bd_connections_accept(listener->connections, stream);
}

bd_status bd_listeners_accept(bd_listener *list, bd_connections *connections, bd_error *err)
{
    for (bd_listener *listener = list; listener; listener = listener->next) {
        listener->connections = connections;
        int result = uv_listen(&listener->socket.stream, BACKLOG, take_client);
        if (result < 0)
            return bd_fail(err, BD_INTERNAL, "cannot listen on %s: %s", listener->name, uv_strerror(result));
        bd_log(BD_LOG_INFO, "listening on %s", listener->name);
    }
    return BD_OK;
}

static void free_listener(uv_handle_t *handle)
{
    free(handle->data);
}

void bd_listeners_close(bd_listener **list)
{
    for (bd_listener *listener = BD_TAKE(*list); listener; listener = listener->next) {
        /* A successor may have put its own socket there. */
        struct stat status;
        if (listener->path && lstat(listener->path, &status) == 0 && status.st_ino == listener->inode)
            unlink(listener->path);
        uv_close(&listener->socket.handle, free_listener);
    }
}
