#include "server/net/listener.h"

#include <errno.h>
#include <grp.h>
#include <netinet/tcp.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>
#include <utlist.h>

#include "base/log.h"

enum {
    BACKLOG = 65535, /* the kernel lowers it to its own limit */
    RETRY_MS = 10,   /* after there was no memory or descriptor for a client */
    NAME_SIZE = NI_MAXHOST + NI_MAXSERV + 4,
};

struct bd_listener {
    int fd;
    uv_poll_t poll;
    uv_timer_t retry;
    int closed_handles;
    bd_connections *connections;
    char name[NAME_SIZE];
    const char *path; /* in `name`; NULL unless it has a file */
    struct stat file;
    bool is_inherited, is_local, is_unix, is_failing;
    bd_listener *next;
};

bd_status bd_socket_group_find(const bd_config *config, gid_t *out, bd_error *err)
{
    const char *name = bd_config_text(config, BD_KEY_SOCKET_GROUP);
    *out = (gid_t)-1;
    if (!name)
        return BD_OK;
    const struct group *group = getgrnam(name);
    unsigned long number = strtoul(name, NULL, 10);
    if (!group && (name[strspn(name, "0123456789")] || number >= (gid_t)-1)) {
        bd_error_set(err, BD_NOT_FOUND, "there is no group \"%s\"", name);
        return bd_config_locate(config, config->settings, BD_KEY_SOCKET_GROUP, 0, err);
    }
    *out = group ? group->gr_gid : (gid_t)number;
    return BD_OK;
}

/* Returns the socket, or -errno. */
static int bind_to(const struct sockaddr *address, socklen_t size)
{
    const int on = 1;
    int fd = socket(address->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return -errno;
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 && bind(fd, address, size) == 0)
        return fd;
    int error = errno;
    close(fd);
    return -error;
}

static bool is_local(const struct sockaddr_storage *address)
{
    if (address->ss_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> IN_CLASSA_NSHIFT ==
               IN_LOOPBACKNET;
    const struct in6_addr *host = &((const struct sockaddr_in6 *)address)->sin6_addr;
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): getsockname has filled it */
    return address->ss_family == AF_UNIX || IN6_IS_ADDR_LOOPBACK(host) ||
           (IN6_IS_ADDR_V4MAPPED(host) && host->s6_addr[12] == IN_LOOPBACKNET);
}

/* Takes `fd`, which is bound, whatever happens. */
static bd_status add_listener(bd_listener **list, uv_loop_t *loop, int fd, bool is_inherited, bd_error *err)
{
    struct sockaddr_storage bound = {0};
    socklen_t size = sizeof bound;
    bd_listener *listener = calloc(1, sizeof *listener);
    int result = !listener ? -ENOMEM
                 : getsockname(fd, (struct sockaddr *)&bound, &size) != 0
                     ? -errno
                     : uv_poll_init(loop, &listener->poll, fd);
    if (result != 0) {
        free(listener);
        close(fd);
        return bd_fail(err, BD_INTERNAL, "%s", strerror(-result));
    }
    listener->fd = fd;
    listener->is_inherited = is_inherited;
    listener->is_local = is_local(&bound);
    listener->is_unix = bound.ss_family == AF_UNIX;
    bd_socket_address_name((struct sockaddr *)&bound, size, listener->name, NAME_SIZE);
    const char *path = listener->name + strlen("unix:");
    if (listener->is_unix && lstat(path, &listener->file) == 0)
        listener->path = path;
    uv_timer_init(loop, &listener->retry);
    listener->retry.data = listener->poll.data = listener;
    LL_APPEND(*list, listener);

    /* Its clients inherit that. */
    if (!listener->is_unix && setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) != 0)
        return bd_fail(err, BD_INTERNAL, "%s", strerror(errno));
    return BD_OK;
}

bd_status bd_listeners_inherit(bd_listener **list, uv_loop_t *loop, bd_error *err)
{
    int count = sd_listen_fds(false);
    if (count < 0)
        return bd_fail(err, BD_INVALID, "cannot take over the sockets of LISTEN_FDS: %s", strerror(-count));
    for (int fd = SD_LISTEN_FDS_START; fd < SD_LISTEN_FDS_START + count; fd++) {
        if (sd_is_socket_inet(fd, AF_UNSPEC, SOCK_STREAM, true, 0) <= 0 &&
            sd_is_socket(fd, AF_UNIX, SOCK_STREAM, true) <= 0)
            return bd_fail(err, BD_INVALID,
                           "inherited descriptor %d is not a listening TCP or Unix socket; use ListenStream= "
                           "and Accept=no",
                           fd);
        BD_TRY(add_listener(list, loop, fd, true, err));
    }
    return BD_OK;
}

static bool has_file(const bd_listener *listener, const char *path)
{
    struct stat status;
    return listener->path && lstat(path, &status) == 0 && status.st_ino == listener->file.st_ino &&
           status.st_dev == listener->file.st_dev;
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

/* The umask gives the file its mode, since a chmod that follows no link needs /proc. No other thread
 * makes files yet. A `mode` of 0 leaves it to the umask as it is. */
static int bind_with_mode(const struct sockaddr_un *place, mode_t mode)
{
    mode_t mask = umask(0777);
    umask(mode ? 0777 & ~mode : mask);
    int fd = bind_to((const struct sockaddr *)place, sizeof *place);
    umask(mask);
    return fd;
}

static bd_status open_unix(bd_listener **list, uv_loop_t *loop, const char *path, const bd_config *config,
                           bd_error *err)
{
    for (const bd_listener *listener = *list; listener; listener = listener->next)
        if (listener->is_inherited && has_file(listener, path))
            return BD_OK;
    struct sockaddr_un place = {.sun_family = AF_UNIX};
    memcpy(place.sun_path, path, strlen(path));
    struct stat status;
    if (lstat(path, &status) == 0 && !S_ISSOCK(status.st_mode))
        return bd_fail(err, BD_INVALID, "a file of that name exists, and it is not a socket");
    if (is_stale(&place) && unlink(path) != 0)
        return bd_fail(err, BD_INTERNAL, "cannot remove the stale socket: %s", strerror(errno));
    gid_t group;
    BD_TRY(bd_socket_group_find(config, &group, err));
    bool has_group = group != (gid_t)-1;
    mode_t mode = (mode_t)bd_config_number(config, BD_KEY_SOCKET_MODE);
    int fd = bind_with_mode(&place, !mode && has_group ? 0660 : mode);
    if (fd < 0)
        return bd_fail(err, BD_UNAVAILABLE, "%s", strerror(-fd));
    BD_TRY(add_listener(list, loop, fd, false, err));
    /* Before it listens, or the wrong group could get in. */
    if (has_group && lchown(path, (uid_t)-1, group) != 0)
        return bd_fail(err, BD_FORBIDDEN, "cannot give it to socket_group: %s", strerror(errno));
    return listen(fd, BACKLOG) == 0 ? BD_OK : bd_fail(err, BD_INTERNAL, "%s", strerror(errno));
}

/* One of that very name, or else one on the same port, or NULL. */
static const bd_listener *find_inherited(const bd_listener *list, const char *name)
{
    const bd_listener *found = NULL;
    for (; list; list = list->next) {
        if (!list->is_inherited || list->is_unix)
            continue;
        if (strcmp(list->name, name) == 0)
            return list;
        if (strcmp(strrchr(list->name, ':'), strrchr(name, ':')) == 0)
            found = list;
    }
    return found;
}

/* BD_NOT_FOUND if this machine has no such address. */
static bd_status open_one(bd_listener **list, uv_loop_t *loop, const struct addrinfo *address, bd_error *err)
{
    char name[NAME_SIZE] = ":";
    bd_socket_address_name(address->ai_addr, address->ai_addrlen, name, NAME_SIZE);
    const bd_listener *inherited = find_inherited(*list, name);
    if (inherited && strcmp(inherited->name, name) == 0)
        return BD_OK;
    int fd = bind_to(address->ai_addr, address->ai_addrlen);
    if (fd == -EADDRINUSE && inherited)
        return bd_fail(err, BD_UNAVAILABLE,
                       "systemd holds %s for batchd; change the address in the socket unit instead",
                       inherited->name);
    if (fd < 0)
        return bd_fail(err, fd == -EADDRNOTAVAIL || fd == -EAFNOSUPPORT ? BD_NOT_FOUND : BD_UNAVAILABLE, "%s",
                       strerror(-fd));
    BD_TRY(add_listener(list, loop, fd, false, err));
    return listen(fd, BACKLOG) == 0 ? BD_OK : bd_fail(err, BD_UNAVAILABLE, "%s", strerror(errno));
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
    bool has_one = false;
    for (const struct addrinfo *found = first; found; found = found->ai_next) {
        if (is_repeat(first, found))
            continue;
        bd_status status = open_one(list, loop, found, err);
        if (status != BD_OK && status != BD_NOT_FOUND)
            return status;
        has_one |= status == BD_OK;
    }
    return has_one ? BD_OK : BD_NOT_FOUND;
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

bd_status bd_listeners_open(bd_listener **list, uv_loop_t *loop, const char *address, const bd_config *config,
                            bd_error *err)
{
    bd_address parsed;
    BD_TRY(bd_address_parse(address, &parsed, err));
    if ((*parsed.path ? open_unix(list, loop, parsed.path, config, err)
                      : open_tcp(list, loop, &parsed, err)) != BD_OK)
        return bd_error_prefix(err, "cannot listen on %s", address);
    return BD_OK;
}

static void take_clients(uv_poll_t *poll, int status, int events);

static void watch_again(uv_timer_t *retry)
{
    bd_listener *listener = retry->data;
    uv_poll_start(&listener->poll, UV_READABLE, take_clients);
}

static void take_clients(uv_poll_t *poll, int status, BD_UNUSED int events)
{
    bd_listener *listener = poll->data;
    int error = -status;
    while (!error || error == ECONNABORTED || error == EINTR)
        error = bd_connections_accept(listener->connections, listener->fd, listener->is_unix);
    bool was_failing = listener->is_failing;
    listener->is_failing = error != EAGAIN;
    if (!listener->is_failing)
        return;
    if (!was_failing)
        bd_log(BD_LOG_WARNING, "cannot accept a client on %s: %s", listener->name, strerror(error));
    uv_poll_stop(poll);
    uv_timer_start(&listener->retry, watch_again, RETRY_MS, 0);
}

bd_status bd_listeners_accept(bd_listener *list, bd_connections *connections, bd_error *err)
{
    for (bd_listener *listener = list; listener; listener = listener->next) {
        listener->connections = connections;
        int result = listen(listener->fd, BACKLOG) != 0
                         ? -errno
                         : uv_poll_start(&listener->poll, UV_READABLE, take_clients);
        if (result < 0)
            return bd_fail(err, BD_INTERNAL, "cannot listen on %s: %s", listener->name, uv_strerror(result));
        bd_log(BD_LOG_INFO, "listening on %s", listener->name);
    }
    return BD_OK;
}

void bd_listeners_warn_of_exposure(const bd_listener *list, const bd_access *access)
{
    for (; list; list = list->next)
        if (!list->is_local && !access->keys)
            bd_log(BD_LOG_WARNING,
                   "anyone who can reach %s can use the models; set api_key_file to ask for a key",
                   list->name);
        else if (!list->is_local && !access->tls)
            bd_log(BD_LOG_WARNING, "keys reach %s in plain text; set tls_certificate and tls_key",
                   list->name);
}

static void count_closed(uv_handle_t *handle)
{
    bd_listener *listener = handle->data;
    if (++listener->closed_handles == 2)
        free(listener);
}

void bd_listeners_unlink(const bd_listener *list)
{
    /* A successor may have put its own socket there. */
    for (; list; list = list->next)
        if (!list->is_inherited && has_file(list, list->path))
            unlink(list->path);
}

void bd_listeners_close(bd_listener **list)
{
    bd_listeners_unlink(*list);
    for (bd_listener *listener = BD_TAKE(*list); listener; listener = listener->next) {
        uv_close((uv_handle_t *)&listener->retry, count_closed);
        uv_close((uv_handle_t *)&listener->poll, count_closed);
        close(listener->fd);
    }
}
