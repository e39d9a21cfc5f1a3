/* Finds a server, and asks it for one thing. */
#include <ctype.h>
#include <netdb.h>
#include <signal.h>

#include "base/clock.h"
#include "cli/bench/client.h"
#include "config/address.h"

typedef struct fetch {
    bd_client client;
    uv_timer_t timer;
    int outcome;
    bd_bytes body;
} fetch;

static void end_fetch(bd_client *client, int outcome)
{
    fetch *self = (fetch *)client;
    self->outcome = outcome;
    self->body = client->body;
    client->body = (bd_bytes){0};
    bd_client_close(client);
    uv_close((uv_handle_t *)&self->timer, NULL);
}

static void give_up_fetch(uv_timer_t *timer)
{
    end_fetch(timer->data, UV_ETIMEDOUT);
}

bd_status bd_client_get(const bd_target *target, const char *path, const char *route, uint64_t timeout_ns,
                        bd_bytes *body, bd_error *err)
{
    BD_AUTO_BYTES message = {0};
    bd_client_write_head(&message, target, "GET", path, route);
    bd_bytes_text(&message, "\r\n");
    uv_loop_t *loop = uv_default_loop();
    if (message.has_failed || !loop)
        return bd_no_memory(err);

    fetch self = {.client = {.loop = loop, .target = target, .done = end_fetch, .keeps_body = true}};
    signal(SIGPIPE, SIG_IGN);
    uv_update_time(loop);
    uv_timer_init(loop, &self.timer);
    self.timer.data = &self;
    uv_timer_start(&self.timer, give_up_fetch, timeout_ns / BD_NS_PER_MS + 1, 0);
    int failure = bd_client_send(&self.client, &message);
    if (failure)
        end_fetch(&self.client, failure);
    uv_run(loop, UV_RUN_DEFAULT);

    BD_AUTO_BYTES reply = self.body;
    if (self.client.tls_failure)
        return bd_fail(err, BD_FORBIDDEN, "%s: TLS failed: %s", target->name, self.client.tls_failure);
    if (self.outcome < 0)
        return bd_fail(err, BD_UNAVAILABLE, "%s: %s", target->name, uv_strerror(self.outcome));
    if (self.outcome == 401)
        return bd_fail(err, BD_UNAUTHENTICATED, "%s %s BATCHD_API_KEY", target->name,
                       target->key.size ? "refused the key in" : "needs a key; put it in");
    if (reply.has_failed)
        return bd_no_memory(err);
    if (self.outcome != 200)
        return bd_fail(err, BD_INVALID, "GET %s%s answered %d: %.*s", path, route, self.outcome,
                       (int)reply.size, reply.size ? reply.data : "");
    *body = reply;
    reply = (bd_bytes){0};
    return BD_OK;
}

/* Spaces around it are dropped, as $(cat FILE) leaves the CR of a CRLF. */
static bd_status find_key(nd_string *out, bd_error *err)
{
    const char *text = getenv("BATCHD_API_KEY");
    nd_string key = bd_string(text ? text + strspn(text, " \t\r\n") : "");
    while (key.size && isspace((unsigned char)key.bytes[key.size - 1]))
        key.size--;
    for (size_t i = 0; i < key.size; i++)
        if (!isgraph((unsigned char)key.bytes[i]))
            return bd_fail(err, BD_UNAUTHENTICATED,
                           "BATCHD_API_KEY: expected one key, in printable ASCII with no spaces");
    *out = key;
    return BD_OK;
}

static bool skip_scheme(const char **address, const char *scheme)
{
    bool is_there = strncasecmp(*address, scheme, strlen(scheme)) == 0;
    *address += is_there ? strlen(scheme) : 0;
    return is_there;
}

static bd_status read_target(const char *address, bd_target *target, bd_error *err)
{
    static SSL_CTX *tls; /* made once: reading the system's certificates is slow */
    bool is_secure = !skip_scheme(&address, "http://") && skip_scheme(&address, "https://");
    *target = (bd_target){.name = address};
    BD_TRY(bd_address_parse(address, &target->parts, err));
    if (is_secure && target->parts.path[0])
        return bd_fail(err, BD_INVALID, "a Unix socket has no TLS; leave out https://");
    if (is_secure && !tls)
        BD_TRY(bd_tls_client_context(&tls, err));
    target->tls = is_secure ? tls : NULL;
    return find_key(&target->key, err);
}

bd_status bd_target_find(const char *address, uint64_t timeout_ns, bd_target *target, bd_error *err)
{
    BD_TRY(read_target(address, target, err));
    const bd_address *parts = &target->parts;
    if (parts->path[0]) {
        struct sockaddr_un *local = (struct sockaddr_un *)&target->address;
        local->sun_family = AF_UNIX;
        memcpy(local->sun_path, parts->path, sizeof local->sun_path);
        return BD_OK;
    }
    struct addrinfo *found;
    int failure =
        getaddrinfo(parts->host, parts->port, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (failure)
        return bd_fail(err, BD_NOT_FOUND, "%s: %s", target->name, gai_strerror(failure));
    for (const struct addrinfo *each = found; each; each = each->ai_next) {
        memcpy(&target->address, each->ai_addr, each->ai_addrlen);
        BD_AUTO_BYTES body = {0};
        if (!each->ai_next || bd_client_get(target, "/v2", "", timeout_ns, &body, err) != BD_UNAVAILABLE)
            break;
    }
    freeaddrinfo(found);
    return BD_OK;
}

bd_status bd_client_fetch(const char *address, const char *path, uint64_t timeout_ns, bd_bytes *body,
                          bd_error *err)
{
    bd_target target;
    BD_TRY(bd_target_find(address, timeout_ns, &target, err));
    return bd_client_get(&target, path, "", timeout_ns, body, err);
}
