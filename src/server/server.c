#include "server/server.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/line_writer.h"
#include "base/log.h"
#include "base/resources.h"
#include "server/grpc/session.h"
#include "server/http/session.h"
#include "server/net/listener.h"
#include "server/reload.h"
#include "server/trace/tracer.h"

enum {
    MOST_EARLY_DESCRIPTORS = 65536,
    SPARE_DESCRIPTORS = 96, /* for listeners, model files, and clients that are being refused */

    /* max_connections = auto gives them an eighth of the memory. These are the sizes of an idle gRPC
     * connection, which is the larger kind, with its socket in the kernel. */
    MEMORY_DIVISOR = 8,
    PLAIN_BYTES = 40 << 10,
    TLS_BYTES = 80 << 10, /* with its part of a handshake's slot too */
    LEAST_CONNECTIONS = 64,

    LIBUV_THREADS = 4, /* unless it is told otherwise */
};

typedef struct server {
    bd_loop_group *group;
    bd_loop *loop; /* its first, which also accepts, takes the signals and tells systemd */
    bd_service service;
    bd_supervisor supervisor;
    bd_reload reload;
    bd_access *first_access;
    bd_listener *listeners;
    uv_work_t first_work;
    uv_timer_t shutdown_timer;
    uv_signal_t hangup, termination, interruption;
    bd_error failure; /* of a download that the start needed */
} server;

static void wake_loops(void *context)
{
    bd_loop_group_wake(((server *)context)->group);
}

static void tell_loading(void *context, const char *model)
{
    bd_supervisor_loading(&((server *)context)->supervisor, model);
}

static bd_status start_service(server *s, const bd_config *config, bd_error *err)
{
    return bd_service_start(&s->service, config, (bd_server_hooks){wake_loops, tell_loading, s}, err);
}

/* Safe in a signal handler. */
static _Noreturn void exit_without_cleanup(int code)
{
    /* NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): it is written to be safe there */
    bd_line_writers_finish();
    _exit(code);
}

static _Noreturn void exit_early(const server *s)
{
    if (s->failure.status != BD_OK)
        bd_log(BD_LOG_ERROR, "%s", s->failure.message);
    exit_without_cleanup(s->failure.status == BD_OK ? EXIT_SUCCESS : EXIT_FAILURE);
}

static void stop_accepting(server *s)
{
    bd_listeners_close(&s->listeners);
    bd_loop_group_drain(s->group);
    bd_loader_stop(s->service.loader);
}

/* A batch that is running cannot be interrupted, so there is no orderly way out. */
static void give_up(uv_timer_t *timer)
{
    server *s = timer->data;
    stop_accepting(s);
    size_t unanswered = bd_loop_group_count_calls(s->group);
    if (unanswered)
        bd_log(BD_LOG_WARNING, "stopping with %zu requests unanswered", unanswered);
    bd_repository_each_queue(s->loop->calls.repository, bd_queue_abort);
    bd_loop_group_abandon(s->group);
    exit_early(s);
}

static void drain(uv_timer_t *timer)
{
    server *s = timer->data;
    stop_accepting(s);
    uv_timer_start(timer, give_up, bd_config_milliseconds(s->loop->calls.config, BD_KEY_SHUTDOWN_TIMEOUT), 0);
}

static void begin_stopping(server *s, uint64_t delay_ms)
{
    s->service.is_stopping = true;
    bd_supervisor_stopping(&s->supervisor);
    uv_update_time(&s->loop->uv);
    uv_timer_start(&s->shutdown_timer, drain, delay_ms, 0);
}

static void after_turn(void *context, bool has_new_models)
{
    server *s = context;
    if (!s->service.is_stopping && bd_loader_check_start(s->service.loader, &s->failure) != BD_OK)
        begin_stopping(s, 0);
    if (has_new_models && !s->reload.is_under_way)
        bd_supervisor_serving(&s->supervisor, false);
    bd_reload_check(&s->reload);
    bd_supervisor_check(&s->supervisor);
}

static void take_signal(uv_signal_t *handle, int number)
{
    server *s = handle->data;
    if (number == SIGHUP) {
        bd_reload_start(&s->reload);
    } else if (s->service.is_stopping) {
        give_up(&s->shutdown_timer);
    } else {
        bd_log(BD_LOG_INFO, "shutting down");
        begin_stopping(s, bd_config_milliseconds(s->loop->calls.config, BD_KEY_SHUTDOWN_DELAY));
    }
}

/* Out of descriptors, new clients would wait without a word, so the limit stays below that. */
static size_t connection_limit(const bd_config *config, bool has_tls, size_t loop_count, size_t regions)
{
    size_t asked = bd_config_number(config, BD_KEY_MAX_CONNECTIONS);
    size_t fitting = bd_memory_measure().unused / MEMORY_DIVISOR / (has_tls ? TLS_BYTES : PLAIN_BYTES);
    size_t wanted = asked ? asked : BD_MAX(fitting, LEAST_CONNECTIONS);
    struct rlimit files = {0};
    if (getrlimit(RLIMIT_NOFILE, &files) == 0 &&
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max}) == 0)
        files.rlim_cur = files.rlim_max;
    size_t spare = SPARE_DESCRIPTORS + (loop_count - 1) * BD_LOOP_DESCRIPTORS;
    size_t left = files.rlim_cur - BD_MIN(regions, files.rlim_cur / 2);
    size_t possible = left - BD_MIN(spare, left * 3 / 4);
    if (asked > possible)
        bd_log(BD_LOG_WARNING, "max_connections is lowered to %zu by the limit on open files", possible);
    return BD_MIN(wanted, possible);
}

/* Each time the kernel doubles a threaded process's table of descriptors, the caller sleeps for some
 * milliseconds. Growing it once, here, keeps a burst of new clients from stalling the loop. */
static void grow_descriptor_table(const uv_loop_t *loop, size_t connections)
{
    int descriptor =
        fcntl(uv_backend_fd(loop), F_DUPFD_CLOEXEC, (int)BD_MIN(connections, MOST_EARLY_DESCRIPTORS));
    if (descriptor >= 0)
        close(descriptor);
}

/* libuv aborts if its table of descriptors cannot grow, which a new client may ask of it. Memory comes back
 * as the workers finish, so it is worth waiting for. */
static void *reallocate_or_wait(void *block, size_t size)
{
    void *moved;
    while (!(moved = realloc(block, size))) {
        nd_allocator_trim();
        uv_sleep(1);
    }
    return moved;
}

static void do_nothing(BD_UNUSED uv_work_t *work)
{
}

static void configure(void *context, const bd_config *config, const bd_access *access)
{
    server *s = context;
    size_t limit = connection_limit(config, access->tls != NULL, s->loop->connections.loop_count,
                                    bd_regions_limit(s->service.regions));
    bd_log(BD_LOG_DEBUG, "max_connections is %zu", limit);
    bd_loop_group_configure(s->group, config, access, limit);
    grow_descriptor_table(&s->loop->uv, limit);
    bd_listeners_warn_of_exposure(s->listeners, access);
}

static bd_status open_listeners(server *s, const bd_config *config, bd_error *err)
{
    char *defaults[] = {"127.0.0.1:8000", "127.0.0.1:8001"};
    bd_text_list addresses = config->settings[BD_KEY_LISTEN].texts;
    BD_TRY(bd_listeners_inherit(&s->listeners, &s->loop->uv, err));
    if (addresses.count == 0 && !s->listeners)
        addresses = (bd_text_list){defaults, BD_COUNT(defaults)};
    for (size_t i = 0; i < addresses.count; i++)
        if (bd_listeners_open(&s->listeners, &s->loop->uv, addresses.items[i], config, err) != BD_OK)
            return bd_config_locate(config, config->settings, BD_KEY_LISTEN, i, err);
    return BD_OK;
}

static bd_status watch_signal(server *s, uv_signal_t *handle, int number, bd_error *err)
{
    int result = uv_signal_init(&s->loop->uv, handle);
    handle->data = s;
    if (result < 0 || (result = uv_signal_start(handle, take_signal, number)) < 0)
        return bd_fail(err, BD_INTERNAL, "cannot watch for signals: %s", uv_strerror(result));
    return BD_OK;
}

static const bd_listener *listeners_at_start;

/* A load cannot be interrupted, but nothing has been accepted yet either. */
static void stop_starting(BD_UNUSED int number)
{
    /* NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): it calls only lstat and unlink */
    bd_listeners_unlink(listeners_at_start);
    exit_without_cleanup(EXIT_SUCCESS);
}

/* The sockets come first: a busy port is reported at once, and early clients wait instead of failing. */
static bd_status start(server *s, const bd_config *config, bd_error *err)
{
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN); /* a client chooses where in its shared memory an output is written */
    BD_TRY(watch_signal(s, &s->hangup, SIGHUP, err));
    BD_TRY(open_listeners(s, config, err));
    listeners_at_start = s->listeners;
    signal(SIGTERM, stop_starting);
    signal(SIGINT, stop_starting);
    bd_status status = start_service(s, config, err);
    BD_TRY(watch_signal(s, &s->termination, SIGTERM, err));
    BD_TRY(watch_signal(s, &s->interruption, SIGINT, err));
    return status;
}

/* libuv restores a signal's default action as the loop closes, and a second SIGTERM would then kill. So no
 * thread takes these but the first loop's, and that only while it runs. */
static void mask_signals(int how)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGHUP);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    pthread_sigmask(how, &signals, NULL);
}

static bd_status serve(server *s, const bd_config *config, bd_error *err)
{
    BD_TRY(start(s, config, err));
    configure(s, config, s->first_access);
    bd_access_unref(BD_TAKE(s->first_access));
    mask_signals(SIG_BLOCK);
    /* libuv starts its threads on first use, and aborts if it cannot. Better now than under load. */
    uv_queue_work(&s->loop->uv, &s->first_work, do_nothing, NULL);
    uv_timer_init(&s->loop->uv, &s->shutdown_timer);
    s->shutdown_timer.data = s;
    BD_TRY(bd_tracer_start(config, &s->service.tracer, err));
    bd_loop_group_options options = {&bd_http_protocol, &bd_grpc_protocol, after_turn, s};
    BD_TRY(bd_loop_group_start(s->group, &options, err));
    BD_TRY(bd_listeners_accept(s->listeners, &s->loop->connections, err));
    BD_TRY(bd_loader_start(s->service.loader, err));

    bd_supervisor_watch(&s->supervisor);
    bd_supervisor_serving(&s->supervisor, true);
    bd_log(BD_LOG_INFO, "%s", s->supervisor.status);
    mask_signals(SIG_UNBLOCK);
    bd_loop_group_run(s->group);
    mask_signals(SIG_BLOCK);
    bd_loop_group_join(s->group);
    /* A post or a load cannot be interrupted, and nobody waits for it any more. */
    if (!bd_tracer_stop(BD_TAKE(s->service.tracer)) || bd_service_is_busy(&s->service) ||
        s->reload.is_reading)
        exit_early(s);
    *err = s->failure;
    return err->status;
}

static bd_status new_server(const bd_config *config, size_t loop_count, server **out, bd_error *err)
{
    bd_log_set_level((bd_log_level)bd_config_number(config, BD_KEY_LOG_LEVEL));
    BD_AUTO_FREE server *s = calloc(1, sizeof *s);
    if (!s)
        return bd_no_memory(err);
    BD_AUTO(bd_access) access = NULL;
    BD_TRY(bd_access_new(config, &access, err));
    BD_TRY(bd_socket_group_find(config, &(gid_t){0}, err));
    uv_replace_allocator(malloc, reallocate_or_wait, calloc, free);
    BD_TRY(bd_loop_group_new(&s->service, loop_count, &s->group, err));
    s->loop = bd_loop_group_first(s->group);
    s->first_access = BD_TAKE(access);
    s->supervisor = (bd_supervisor){s->group, s->loop};
    s->reload = (bd_reload){s->loop, &s->supervisor, config, configure, s};
    *out = BD_TAKE(s);
    return BD_OK;
}

static void server_free(server *s)
{
    if (!s)
        return;
    bd_listeners_close(&s->listeners);
    bd_loop_group_join(s->group);
    bd_tracer_stop(s->service.tracer); /* which has had no call */
    bd_service_stop(&s->service);
    bd_loop_group_free(s->group);
    bd_access_unref(s->first_access);
    free(s);
}
BD_DEFINE_AUTO(server)

/* They decode the loops' large bodies. Call it while the process has no other thread to read the environment.
 */
static void size_libuv_threads(size_t loop_count)
{
    char count[24];
    size_t threads = loop_count * bd_calls_large_places(loop_count) + 1;
    snprintf(count, sizeof count, "%zu", threads);
    if (threads > LIBUV_THREADS)
        setenv("UV_THREADPOOL_SIZE", count, false);
}

bd_status bd_server_run(const bd_config *config, bd_error *err)
{
    BD_AUTO(server) s = NULL;
    size_t loop_count = bd_loop_count(config);
    size_libuv_threads(loop_count);
    BD_TRY(bd_log_start_writer(err));
    BD_TRY(new_server(config, loop_count, &s, err));
    return serve(s, config, err);
}

bd_status bd_server_check(const bd_config *config, size_t *model_count, bd_error *err)
{
    BD_AUTO(server) s = NULL;
    BD_TRY(new_server(config, 1, &s, err));
    BD_TRY(start_service(s, config, err));
    BD_TRY(bd_loader_load_rest(s->service.loader, err));
    *model_count = bd_models_usable(&((const bd_repository *)s->service.publisher.latest)->counts);
    return bd_service_check_models(&s->service, config, err);
}
