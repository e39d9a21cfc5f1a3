#include "server/loop/loop.h"

enum {
    LEAST_READS = 16, /* that are worth a batch of their own */
    LONGEST_GATHERING_NS = 400000,
};

static void flush(bd_loop *loop)
{
    bd_scheduler_flush(loop->service->scheduler);
    if (loop->read_count)
        loop->flush_ns = bd_now_ns();
    loop->read_count = 0;
}

/* Cuts a long turn's requests into several batches. The first ones wait less, and their bodies have not yet
 * pushed the weights out of the cache. Above all, an Intel core that has left its wide vector units idle for
 * two thirds of a millisecond runs them slowly at first, which can triple a small batch's time. */
static void flush_long_turn(void *context)
{
    bd_loop *loop = context;
    if (++loop->read_count >= LEAST_READS && bd_now_ns() - loop->flush_ns >= LONGEST_GATHERING_NS)
        flush(loop);
}

static void close_handle(uv_handle_t *handle, BD_UNUSED void *context)
{
    if (!uv_is_closing(handle))
        uv_close(handle, NULL);
}

void bd_loop_close(bd_loop *loop)
{
    uv_walk(&loop->uv, close_handle, NULL);
    uv_run(&loop->uv, UV_RUN_DEFAULT);
    uv_loop_close(&loop->uv);
    bd_config_unref(loop->calls.config);
    bd_access_unref(loop->access);
}

bd_status bd_loop_init(bd_loop *loop, bd_service *service, bd_error *err)
{
    int result = uv_loop_init(&loop->uv);
    /* No callback: bd_loop_end_turn does the work. */
    if (result == 0 && (result = uv_async_init(&loop->uv, &loop->wake, NULL)) < 0)
        bd_loop_close(loop);
    if (result < 0)
        return bd_fail(err, BD_INTERNAL, "cannot set up the event loop: %s", uv_strerror(result));
    uv_tcp_init(&loop->uv, &loop->first_stream);
    loop->service = service;
    loop->calls.large_places = bd_calls_large_places(1);
    loop->calls.uv = &loop->uv;
    loop->calls.wake = &loop->wake;
    bd_connections_init(&loop->connections, &loop->wake);
    loop->calls.budget = &service->budget;
    loop->calls.demands = &service->demands;
    loop->calls.sequences = &service->sequences;
    loop->calls.divert = bd_sequences_divert;
    loop->connections.after_read = flush_long_turn;
    loop->uv.data = loop->connections.context = loop;
    return BD_OK;
}

void bd_loop_configure(bd_loop *loop, const bd_config *config, const bd_access *access,
                       size_t connection_limit)
{
    BD_AUTO(bd_config) old = loop->calls.config;
    BD_UNUSED BD_AUTO(bd_access) old_access = loop->access; /* until the options below have left it */
    loop->access = bd_access_ref(access);
    if (!old) {
        bd_publisher_follow(&loop->service->publisher, &loop->calls.repository);
        loop->calls.regions = loop->service->regions;
    }
    loop->calls.config = bd_config_ref(config);
    loop->calls.max_request_size = bd_config_number(config, BD_KEY_MAX_REQUEST_SIZE);
    loop->connections.options = (bd_connection_options){
        connection_limit, bd_config_milliseconds(config, BD_KEY_CLIENT_TIMEOUT), access};
}

/* A flush may let pipelined requests in, and those may be answered at once, as may an ensemble's next steps.
 */
void bd_loop_settle(bd_loop *loop)
{
    bool has_more;
    do {
        flush(loop);
        has_more = bd_calls_settle(&loop->calls);
    } while (bd_connections_flush(&loop->connections) || has_more);
}

bool bd_loop_end_turn(bd_loop *loop, bool ends_delays)
{
    /* In this order, a new client sees every model that was there when it connected. */
    bd_connections_adopt(&loop->connections);
    bool has_new_models = bd_publisher_follow(&loop->service->publisher, &loop->calls.repository);
    if (ends_delays)
        bd_repository_each_queue(loop->calls.repository, bd_queue_end_delay);
    bd_loop_settle(loop);
    return has_new_models;
}

bool bd_loop_is_drained(const bd_loop *loop)
{
    return loop->connections.is_draining && !loop->connections.all && bd_calls_are_idle(&loop->calls);
}

void bd_loop_wake(bd_loop *loop)
{
    uv_async_send(&loop->wake);
}

bd_status bd_loop_check_ready(const bd_loop *loop, bd_error *err)
{
    const bd_repository *repository = loop->calls.repository;
    BD_TRY(bd_repository_check_live(repository, err));
    if (loop->service->is_stopping)
        return bd_fail(err, BD_UNAVAILABLE, "the server is shutting down");
    bool is_strict = bd_config_number(loop->calls.config, BD_KEY_STRICT_READINESS);
    if (!repository->counts.starting && !repository->counts.down_since_start)
        return BD_OK;
    for (const bd_entry *entry = repository->entries; entry < repository->entries + repository->count;
         entry++) {
        if (entry->is_starting && entry->is_fetching)
            return bd_fail(err, BD_UNAVAILABLE, "model \"%s\" is being downloaded", entry->name);
        if (entry->is_starting || (is_strict && entry->is_down_since_start))
            return bd_fail(err, BD_UNAVAILABLE, "model \"%s\" failed to load", entry->name);
    }
    return BD_OK;
}

bd_status bd_loop_check_control(const bd_loop *loop, bd_error *err)
{
    if (bd_config_number(loop->calls.config, BD_KEY_ALLOW_CONTROL))
        return BD_OK;
    return bd_fail(err, BD_FORBIDDEN,
                   "this changes the server's state, which needs allow_control = true in [server]");
}
