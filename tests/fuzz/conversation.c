#include "conversation.h"

#include <errno.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "server/grpc/session.h"
#include "server/http/session.h"
#include "server/loop/loop.h"
#include "server/net/listener.h"

enum {
    MOST_PIECES = 12,
    READ_SIZE = 16 << 10,
};

static bd_loop loop;
static uv_prepare_t prepare;
static bd_service service;
static bd_access *guarded_access;
static bd_listener *listeners;
static struct sockaddr_un address = {.sun_family = AF_UNIX};

static void wake(BD_UNUSED void *context)
{
    bd_loop_wake(&loop);
}

static void settle_calls(void)
{
    bd_scheduler_flush(service.scheduler);
    bd_calls_settle(&loop.calls);
}

/* A timer may end a call without waking the loop, so as in the server, calls settle just before it sleeps. */
static void before_sleep(BD_UNUSED uv_prepare_t *handle)
{
    settle_calls();
    if (bd_calls_are_idle(&loop.calls) || loop.connections.awake)
        uv_stop(&loop.uv);
}

/* Control stays off, so no input can make the server load or open anything. */
int LLVMFuzzerInitialize(BD_UNUSED int *argc, BD_UNUSED char ***argv)
{
    static const char *const settings[] = {
        "server.models=models",     "server.threads=1",
        "server.api_key_file=keys", "server.access_log=json",
        "server.models=texts",      "engine.isa=baseline",
        "server.max_memory=64MiB",  "server.max_request_size=256KiB",
        "server.client_timeout=1h", "engine.allocation=direct",
    };
    BD_AUTO(bd_config) config = NULL;
    bd_error err;
    char name[sizeof "unix:" + sizeof address.sun_path];
    snprintf(address.sun_path, sizeof address.sun_path, "scratch/%d.socket", getpid());
    snprintf(name, sizeof name, "unix:%s", address.sun_path);
    signal(SIGPIPE, SIG_IGN);
    require_ok(bd_loop_init(&loop, &service, &err), err);
    require_ok(bd_config_new(&config, &err), err);
    for (size_t i = 0; i < BD_COUNT(settings); i++)
        require_ok(bd_config_assign(config, settings[i], &err), err);
    require_ok(bd_listeners_open(&listeners, &loop.uv, name, config, &err), err);
    require_ok(bd_service_start(&service, config, (bd_server_hooks){wake}, &err), err);
    require_ok(bd_access_new(config, &guarded_access, &err), err);
    uv_prepare_init(&loop.uv, &prepare);
    uv_prepare_start(&prepare, before_sleep);
    loop.connections.protocol = &bd_http_protocol;
    loop.connections.alternative = &bd_grpc_protocol;
    bd_loop_configure(&loop, config, NULL, 1);
    require_ok(bd_listeners_accept(listeners, &loop.connections, &err), err);
    return 0;
}

/* Lets the server do all that it can. False if it had nothing to flush. */
static bool take_turn(void)
{
    bool has_flushed = false;
    uv_run(&loop.uv, UV_RUN_NOWAIT);
    for (;;) {
        settle_calls();
        if (bd_connections_flush(&loop.connections))
            has_flushed = true;
        else if (!bd_calls_are_idle(&loop.calls))
            uv_run(&loop.uv, UV_RUN_ONCE);
        else
            return has_flushed;
    }
}

/* Until the server waits for the client, with nothing left to say. */
static void listen_to(int client, bd_bytes *heard)
{
    for (bool is_busy = true; is_busy;) {
        is_busy = take_turn();
        for (ssize_t size; (size = read(client, bd_bytes_room(heard, READ_SIZE), READ_SIZE)) > 0;
             is_busy = true)
            heard->size += (size_t)size;
    }
}

static int dial(void)
{
    int client = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    require(connect(client, (struct sockaddr *)&address, sizeof address) == 0, "%s", strerror(errno));
    uv_run(&loop.uv, UV_RUN_NOWAIT);
    return client;
}

static void send_piece(int client, nd_string piece)
{
    require(write(client, piece.bytes, piece.size) == (ssize_t)piece.size || errno == EPIPE ||
                errno == ECONNRESET,
            "%s", strerror(errno));
}

/* One that never ends is reported as a timeout. */
static void leave(int client)
{
    close(client);
    do
        take_turn();
    while (loop.connections.all);
    require(service.budget.usage.used == 0, "%zu bytes are held", (size_t)service.budget.usage.used);
}

/* Half of the pieces are of a few bytes, to fall inside a token. */
static size_t piece_size(size_t left, unsigned *state)
{
    return 1 + fuzz_pick(state, fuzz_pick(state, 2) ? BD_MIN(left, 4) : (left + 1) / 2);
}

static void converse(nd_string rest, size_t pieces, unsigned *state, bd_bytes *heard)
{
    int client = dial();
    while (rest.size) {
        size_t size = --pieces ? piece_size(rest.size, state) : rest.size;
        send_piece(client, (nd_string){rest.bytes, size});
        rest = fuzz_after(rest, size);
        listen_to(client, heard);
    }
    shutdown(client, SHUT_WR);
    listen_to(client, heard);
    leave(client);
}

void fuzz_converse(nd_string input, bd_bytes *whole, bd_bytes *split)
{
    static bd_access open_access;
    loop.connections.options.access = fuzz_contains(input, "uthorization") ? guarded_access : &open_access;
    unsigned state = fuzz_hash(input);
    converse(input, 1, &state, whole);
    converse(input, 2 + fuzz_pick(&state, MOST_PIECES - 1), &state, split);

    int client = dial();
    send_piece(client, (nd_string){input.bytes,
                                   fuzz_pick(&state, 2) ? input.size : fuzz_pick(&state, input.size + 1)});
    if (fuzz_pick(&state, 4))
        uv_run(&loop.uv, UV_RUN_NOWAIT); /* it reads, and the calls are left in flight */
    leave(client);
}
