/* The loader's queue of jobs, and the timers that add to it. */
#include "server/service/loader_state.h"

#include <utlist.h>

#include "base/log.h"
#include "server/service/supervisor.h"

enum {
    LAST_RETRY_MS = 64000 /* the wait doubles while nothing changes, so that an idle server goes quiet */
};

static const bd_error NO_MEMORY = {BD_NO_MEMORY, "out of memory"};
const bd_error bd_loader_stopped = {BD_UNAVAILABLE, "the server is shutting down"};

static void start_job(bd_loader *loader);
static void add_round(bd_loader *loader, job_kind kind);

/* Keeps a reference to the config. All zeros gives it up. */
static void set_options(bd_version_options *options, const bd_version_options *fresh)
{
    bd_config *old = (bd_config *)options->config;
    *options = *fresh;
    if (fresh->config)
        bd_config_ref(fresh->config);
    bd_config_unref(old);
}

static void tell(job *ended, const bd_error *outcome)
{
    if (ended->done)
        BD_TAKE(ended->done)(ended->context, outcome);
}

static void job_free(job *ended)
{
    if (ended) {
        free(ended->name);
        free(ended->override);
    }
    free(ended);
}
BD_DEFINE_AUTO(job)

static void poll_now(uv_timer_t *timer)
{
    add_round(timer->data, JOB_POLL);
}

static void retry_now(uv_timer_t *timer)
{
    add_round(timer->data, JOB_RETRY);
}

static void plan_poll(bd_loader *loader)
{
    uint64_t interval_ms = bd_config_milliseconds(loader->options.config, BD_KEY_POLL_INTERVAL);
    if (interval_ms)
        uv_timer_start(&loader->poll_timer, poll_now, interval_ms, 0);
    else
        uv_timer_stop(&loader->poll_timer);
}

static void plan_retry(bd_loader *loader)
{
    bool is_any_watched = false;
    for (size_t i = 0; i < loader->repository->count; i++)
        is_any_watched |= loader->repository->entries[i].is_watched;
    if (is_any_watched && loader->retry_ms <= LAST_RETRY_MS)
        uv_timer_start(&loader->retry_timer, retry_now, loader->retry_ms, 0);
    loader->retry_ms *= 2;
}

static bool has_job(const job *first, job_kind kind)
{
    while (first && first->kind != kind)
        first = first->next;
    return first;
}

void bd_loader_end_job(bd_loader *loader, const bd_error *outcome)
{
    BD_AUTO(job) ended = loader->jobs;
    DL_DELETE(loader->jobs, ended);
    tell(ended, outcome);
    bd_catalog_release(&loader->catalog);
    loader->is_busy = false;
    if (loader->is_stopped)
        return;
    if (ended->kind == JOB_POLL || ended->kind == JOB_REFRESH)
        plan_poll(loader);
    if (ended->kind == JOB_REFRESH || ended->kind == JOB_RETRY)
        plan_retry(loader);
    bool is_refreshed = ended->kind == JOB_RETRY || (ended->kind == JOB_REFRESH && !loader->is_unsettled);
    if (is_refreshed && !has_job(loader->jobs, JOB_REFRESH))
        tell(&loader->refresh, outcome);
    else if (!loader->refresh.done)
        bd_supervisor_serving(loader->supervisor);
    start_job(loader);
}

static void start_job(bd_loader *loader)
{
    if (!loader->jobs || loader->is_busy)
        return;
    loader->is_busy = true;
    if (loader->jobs->kind == JOB_REFRESH) {
        set_options(&loader->options, &loader->next_options);
        uv_timer_stop(&loader->retry_timer);
        loader->is_unsettled = false;
    }
    bd_loader_run_job(loader);
}

static void add_job(bd_loader *loader, job *added)
{
    DL_APPEND(loader->jobs, added);
    start_job(loader);
}

static void add_round(bd_loader *loader, job_kind kind)
{
    if (loader->jobs && has_job(loader->jobs->next, kind))
        return;
    job *round = calloc(1, sizeof *round);
    if (!round) {
        bd_log(BD_LOG_ERROR, "out of memory; the models stay as they are");
        plan_poll(loader);
        tell(&loader->refresh, &NO_MEMORY);
        return;
    }
    round->kind = kind;
    add_job(loader, round);
}

void bd_loader_refresh(bd_loader *loader, const bd_version_options *options, bd_loader_done *done,
                       void *context)
{
    if (loader->is_stopped)
        return;
    set_options(&loader->next_options, options);
    loader->refresh = (job){.done = done, .context = context};
    add_round(loader, JOB_REFRESH);
}

static bd_status new_call_job(nd_string name, nd_string config, job **out, bd_error *err)
{
    if (name.size == 0 || memchr(name.bytes, 0, name.size)) {
        bd_loader_fail_unknown(name, err);
        return BD_NOT_FOUND;
    }
    if (config.size && memchr(config.bytes, 0, config.size))
        return bd_fail(err, BD_INVALID, "the config holds a zero byte");
    BD_AUTO(job) fresh = calloc(1, sizeof *fresh);
    if (!fresh)
        return bd_no_memory(err);
    fresh->name = strndup(name.bytes, name.size);
    fresh->override = config.size ? strndup(config.bytes, config.size) : NULL;
    if (!fresh->name || (config.size && !fresh->override))
        return bd_no_memory(err);
    *out = BD_TAKE(fresh);
    return BD_OK;
}

static void add_call(bd_loader *loader, job_kind kind, nd_string name, nd_string config, bd_loader_done *done,
                     void *context)
{
    bd_error err = bd_loader_stopped;
    job *call;
    if (loader->is_stopped || new_call_job(name, config, &call, &err) != BD_OK) {
        done(context, &err);
        return;
    }
    call->kind = kind;
    call->done = done;
    call->context = context;
    add_job(loader, call);
}

void bd_loader_load(bd_loader *loader, nd_string name, nd_string config, bd_loader_done *done, void *context)
{
    add_call(loader, JOB_LOAD, name, config, done, context);
}

void bd_loader_unload(bd_loader *loader, nd_string name, bd_loader_done *done, void *context)
{
    add_call(loader, JOB_UNLOAD, name, (nd_string){0}, done, context);
}

bd_status bd_loader_start(bd_repository *repository, const bd_version_options *options, uv_loop_t *loop,
                          bd_supervisor *supervisor, bd_loader **out, bd_error *err)
{
    bd_loader *loader = *out = calloc(1, sizeof *loader);
    if (!loader)
        return bd_no_memory(err);
    loader->repository = repository;
    loader->supervisor = supervisor;
    set_options(&loader->options, options);
    uv_timer_init(loop, &loader->poll_timer);
    uv_timer_init(loop, &loader->retry_timer);
    loader->work.data = loader->poll_timer.data = loader->retry_timer.data = loader;
    bd_status status = bd_loader_load_at_start(loader, err);
    bd_catalog_release(&loader->catalog);
    plan_poll(loader);
    return status;
}

void bd_loader_stop(bd_loader *loader)
{
    loader->is_stopped = true;
    uv_timer_stop(&loader->poll_timer);
    uv_timer_stop(&loader->retry_timer);
    for (job *waiting = loader->jobs; waiting; waiting = waiting->next)
        tell(waiting, &bd_loader_stopped);
}

bool bd_loader_is_busy(const bd_loader *loader)
{
    return loader->is_busy;
}

bool bd_loader_has_failed_scan(const bd_loader *loader)
{
    return loader->logged_scan_error != 0;
}

static void count_closed(uv_handle_t *timer)
{
    bd_loader *loader = timer->data;
    if (++loader->closed_timers == 2)
        free(loader);
}

void bd_loader_free(bd_loader *loader)
{
    if (!loader)
        return;
    for (job *next; loader->jobs; loader->jobs = next) {
        next = loader->jobs->next;
        job_free(loader->jobs);
    }
    set_options(&loader->options, &(bd_version_options){0});
    set_options(&loader->next_options, &(bd_version_options){0});
    bd_config_unref(loader->selection);
    uv_close((uv_handle_t *)&loader->poll_timer, count_closed);
    uv_close((uv_handle_t *)&loader->retry_timer, count_closed);
}
