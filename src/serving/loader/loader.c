#include "serving/loader/loader.h"

#include <utlist.h>

#include "base/lock.h"
#include "base/log.h"
#include "serving/loader/jobs.h"
#include "serving/loader/on_demand.h"
#include "serving/loader/selection.h"

#define MOST_REQUEST_BYTES ((size_t)2 << 30)

enum {
    FIRST_RETRY_MS = BD_SETTLE_MS + 50,
    LAST_RETRY_MS = 64000, /* the wait doubles while nothing changes, so that an idle server goes quiet */
    POLL_SHARE = 125,      /* on demand, polling takes no more than this part of a core */
    POLL_CREDIT_S = 120,   /* over this long, so that a rare scan delays no poll */
};

static const bd_error STOPPED = {BD_UNAVAILABLE, "the server is shutting down"};

typedef enum job_kind {
    LOAD,
    UNLOAD,
    UNLOAD_WITH_MEMBERS,
} job_kind;

/* A round if it has no name; otherwise a call's load or unload. */
typedef struct job {
    char *name, *override;
    job_kind kind;
    bd_call *call;           /* NULL once it has ended */
    struct job *prev, *next; /* `prev` is NULL unless it waits */
} job;

struct bd_loader {
    bd_loader_options options;
    size_t auto_request_bytes; /* what max_memory = auto came to before any model had loaded */
    pthread_t thread;
    bool has_thread;

    bd_model_set models;

    /* The thread's own. */
    bd_on_demand on_demand;
    uint64_t poll_paid_ns; /* when the polls so far will have been within their share */
    uint64_t due_ns[BD_ROUND_COUNT];
    uint64_t retry_ms;

    pthread_mutex_t lock;
    pthread_cond_t has_news;
    job rounds[BD_ROUND_COUNT];
    job *waiting, *running;
    bd_config *next_config; /* for the refresh that waits */
    bool is_refreshing;
};

static void job_free(job *ended)
{
    if (ended) {
        free(ended->name);
        free(ended->override);
    }
    free(ended);
}
BD_DEFINE_AUTO(job)

static void end_call(job *ended, const bd_error *outcome)
{
    if (!ended->call)
        return;
    ended->call->request.error = *outcome;
    bd_call_end(BD_TAKE(ended->call));
}

static void add_job(bd_loader *loader, job *added)
{
    if (!added->prev)
        DL_APPEND(loader->waiting, added);
    pthread_cond_signal(&loader->has_news);
}

static job *drop_job(bd_loader *loader, job *dropped)
{
    if (dropped->prev)
        DL_DELETE(loader->waiting, dropped);
    dropped->prev = NULL;
    return dropped;
}

static void note_ended_download(void *context)
{
    bd_loader *loader = context;
    BD_LOCK(&loader->lock);
    if (!loader->models.is_stopped)
        add_job(loader, &loader->rounds[BD_ROUND_FETCH]);
}

/* Takes over the reference. */
static void use_config(bd_loader *loader, bd_config *config)
{
    BD_LOCK(&loader->models.lock);
    bd_load_options *options = &loader->models.options;
    bd_config_unref((bd_config *)options->config);
    options->config = config;
    size_t bytes = bd_config_number(config, BD_KEY_MAX_MEMORY);
    options->request_bytes = BD_MIN(bytes ? bytes : loader->auto_request_bytes, MOST_REQUEST_BYTES);
    size_t limit = bd_config_number(config, BD_KEY_MAX_MODEL_MEMORY);
    loader->models.byte_limit = !bd_selection_is_on_demand(config) ? 0
                                : limit                            ? limit
                                                                   : loader->auto_request_bytes / 3 * 2;
}

static bd_status start_on_demand(bd_loader *loader, bd_error *err)
{
    return bd_selection_is_on_demand(loader->models.options.config)
               ? bd_on_demand_start(&loader->on_demand, err)
               : BD_OK;
}

static uint64_t thread_time_ns(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (uint64_t)time.tv_sec * BD_NS_PER_S + (uint64_t)time.tv_nsec;
}

static void plan_poll(bd_loader *loader)
{
    uint64_t interval_ns = bd_config_number(loader->models.options.config, BD_KEY_POLL_INTERVAL);
    loader->due_ns[BD_ROUND_POLL] = interval_ns ? bd_now_ns() + BD_MAX(interval_ns, BD_NS_PER_MS) : BD_NEVER;
    uint64_t earliest_ns = loader->poll_paid_ns - BD_MIN(loader->poll_paid_ns, POLL_CREDIT_S * BD_NS_PER_S);
    if (bd_selection_is_on_demand(loader->models.options.config))
        loader->due_ns[BD_ROUND_POLL] = BD_MAX(loader->due_ns[BD_ROUND_POLL], earliest_ns);
}

static void plan_retry(bd_loader *loader)
{
    bool retries = false;
    BD_LOCK(&loader->models.lock);
    for (size_t i = 0; i < loader->models.count && loader->retry_ms <= LAST_RETRY_MS; i++)
        retries |= loader->models.records[i]->is_watched;
    loader->due_ns[BD_ROUND_RETRY] = retries ? bd_now_ns() + loader->retry_ms * BD_NS_PER_MS : BD_NEVER;
    loader->retry_ms *= 2;
}

/* Takes over the reference. */
static void take_on(bd_loader *loader, bd_config *config)
{
    bool resizes = bd_config_differs(loader->models.options.config, config, BD_KEY_MAX_MEMORY);
    use_config(loader, config);
    if (resizes) /* the end of the refresh before may have undone what the reload set */
        bd_memory_size_budget(loader->options.budget, config);
    bd_error err;
    if (start_on_demand(loader, &err) != BD_OK)
        bd_log(BD_LOG_ERROR, "%s; no model loads on demand before the next reload", err.message);
}

/* This and the next two are entered and left with the lock held. */
static void run_round(bd_loader *loader, bd_round round)
{
    bd_config *fresh = round == BD_ROUND_REFRESH ? BD_TAKE(loader->next_config) : NULL;
    if (fresh)
        drop_job(loader, &loader->rounds[BD_ROUND_RETRY]); /* it would end the refresh before files settle */
    bool was_refreshing = loader->is_refreshing;
    pthread_mutex_unlock(&loader->lock);
    if (fresh)
        take_on(loader, fresh);
    uint64_t started_ns = thread_time_ns();
    bd_round_outcome outcome = bd_job_round(&loader->models, round);
    if (round == BD_ROUND_POLL && !outcome.has_loaded &&
        bd_selection_is_on_demand(loader->models.options.config))
        loader->poll_paid_ns =
            BD_MAX(loader->poll_paid_ns, bd_now_ns()) + POLL_SHARE * (thread_time_ns() - started_ns);
    if (round == BD_ROUND_REFRESH || outcome.has_loaded)
        bd_demands_nudge(loader->options.demands); /* to sweep by the new limits */
    if (round == BD_ROUND_REFRESH || outcome.awaits_files)
        loader->retry_ms = FIRST_RETRY_MS;
    if (outcome.has_loaded_download) /* so that its weights are left out */
        bd_memory_size_budget(loader->options.budget, loader->models.options.config);
    if (round == BD_ROUND_REFRESH || round == BD_ROUND_POLL)
        plan_poll(loader);
    if (round == BD_ROUND_REFRESH || round == BD_ROUND_RETRY)
        plan_retry(loader);
    bool is_settled = !outcome.awaits_files && !outcome.awaits_deletion;
    bool ends_refresh =
        was_refreshing && (round == BD_ROUND_RETRY || (round == BD_ROUND_REFRESH && is_settled));
    pthread_mutex_lock(&loader->lock);
    if (!ends_refresh || loader->next_config)
        return;
    pthread_mutex_unlock(&loader->lock);
    bd_memory_size_budget(loader->options.budget, loader->models.options.config);
    pthread_mutex_lock(&loader->lock);
    loader->is_refreshing = loader->next_config;
}

static void run_call(bd_loader *loader, job *current)
{
    pthread_mutex_unlock(&loader->lock);
    bd_error outcome = {0};
    if (current->kind != LOAD)
        bd_job_unload(&loader->models, current->name, current->kind == UNLOAD_WITH_MEMBERS);
    else
        outcome.status = bd_job_load(&loader->models, current->name, &current->override, &outcome);
    bd_demands_nudge(loader->options.demands);
    pthread_mutex_lock(&loader->lock);
    end_call(current, &outcome);
    job_free(current);
}

/* NULL once the loader has stopped. */
static job *wait_for_job(bd_loader *loader)
{
    while (!loader->models.is_stopped) {
        uint64_t now_ns = bd_now_ns(), next_ns = BD_NEVER;
        for (bd_round round = BD_ROUND_RETRY; round < BD_ROUND_COUNT; round++) {
            if (loader->due_ns[round] <= now_ns)
                add_job(loader, &loader->rounds[round]);
            next_ns = BD_MIN(next_ns, loader->due_ns[round]);
        }
        if (loader->waiting)
            return drop_job(loader, loader->waiting);
        bd_wait_until(&loader->has_news, &loader->lock, next_ns);
    }
    return NULL;
}

static void *run_jobs(void *context)
{
    bd_loader *loader = context;
    bd_publisher *publisher = loader->options.publisher;
    plan_poll(loader);
    BD_LOCK(&loader->lock);
    while ((loader->running = wait_for_job(loader))) {
        if (loader->running->name)
            run_call(loader, loader->running);
        else
            run_round(loader, (bd_round)(loader->running - loader->rounds));
        loader->running = NULL;
        publisher->hooks.wake(publisher->hooks.context);
    }
    return NULL;
}

bd_status bd_loader_new(const bd_loader_options *options, const bd_config *config, bd_loader **out,
                        bd_error *err)
{
    bd_loader *loader = *out = malloc(sizeof *loader);
    if (!loader)
        return bd_no_memory(err);
    *loader = (bd_loader){.options = *options,
                          .auto_request_bytes = bd_memory_for_work(),
                          .models = {options->publisher,
                                     {.scheduler = options->scheduler},
                                     {note_ended_download, loader},
                                     PTHREAD_MUTEX_INITIALIZER,
                                     PTHREAD_COND_INITIALIZER},
                          .on_demand = {&loader->models, options->demands},
                          .due_ns = {[BD_ROUND_RETRY] = BD_NEVER, [BD_ROUND_POLL] = BD_NEVER},
                          .lock = PTHREAD_MUTEX_INITIALIZER,
                          .has_news = PTHREAD_COND_INITIALIZER};
    use_config(loader, bd_config_ref(config));
    return bd_job_start(&loader->models, err);
}

bd_status bd_loader_load_rest(bd_loader *loader, bd_error *err)
{
    BD_TRY(bd_job_try_each(&loader->models, err));
    BD_LOCK(&loader->lock);
    while (bd_job_is_starting(&loader->models) && wait_for_job(loader))
        run_round(loader, BD_ROUND_FETCH);
    return bd_loader_check_start(loader, err);
}

bd_status bd_loader_check_start(const bd_loader *loader, bd_error *err)
{
    if (!loader->models.has_failed_start)
        return BD_OK;
    *err = loader->models.start_error;
    return err->status;
}

bd_status bd_loader_start(bd_loader *loader, bd_error *err)
{
    BD_TRY(start_on_demand(loader, err));
    int error = pthread_create(&loader->thread, NULL, run_jobs, loader);
    loader->has_thread = !error;
    return error ? bd_fail(err, BD_INTERNAL, "cannot start a thread: %s", strerror(error)) : BD_OK;
}

void bd_loader_refresh(bd_loader *loader, const bd_config *config)
{
    BD_LOCK(&loader->lock);
    bd_config_unref(loader->next_config);
    loader->next_config = bd_config_ref(config);
    loader->is_refreshing = true;
    add_job(loader, &loader->rounds[BD_ROUND_REFRESH]);
}

bool bd_loader_is_refreshing(bd_loader *loader)
{
    BD_LOCK(&loader->lock);
    return loader->is_refreshing;
}

static bd_status add_call(bd_loader *loader, bd_call *call, nd_string name, nd_string config, job_kind kind,
                          bd_error *err)
{
    if (name.size == 0 || memchr(name.bytes, 0, name.size))
        return bd_job_fail_unknown(name, err);
    if (config.size && memchr(config.bytes, 0, config.size))
        return bd_fail(err, BD_INVALID, "the config holds a zero byte");
    BD_AUTO(job) fresh = malloc(sizeof *fresh);
    if (!fresh)
        return bd_no_memory(err);
    *fresh = (job){strndup(name.bytes, name.size), config.size ? strndup(config.bytes, config.size) : NULL,
                   kind, call};
    if (!fresh->name || (config.size && !fresh->override))
        return bd_no_memory(err);
    BD_LOCK(&loader->lock);
    if (loader->models.is_stopped)
        end_call(fresh, &STOPPED);
    else
        add_job(loader, BD_TAKE(fresh));
    return BD_OK;
}

void bd_loader_load(bd_loader *loader, bd_call *call, nd_string name, nd_string config)
{
    bd_call_begin(call);
    if (add_call(loader, call, name, config, LOAD, &call->request.error) != BD_OK)
        bd_call_end(call);
}

void bd_loader_unload(bd_loader *loader, bd_call *call, nd_string name, bool with_members)
{
    bd_call_begin(call);
    if (add_call(loader, call, name, (nd_string){0}, with_members ? UNLOAD_WITH_MEMBERS : UNLOAD,
                 &call->request.error) != BD_OK)
        bd_call_end(call);
}

void bd_loader_stop(bd_loader *loader)
{
    BD_LOCK(&loader->lock);
    loader->models.is_stopped = true;
    bd_demands_stop(loader->options.demands);
    if (loader->running)
        end_call(loader->running, &STOPPED);
    for (job *next; loader->waiting; loader->waiting = next) {
        next = loader->waiting->next;
        end_call(loader->waiting, &STOPPED);
        if (loader->waiting->name)
            job_free(loader->waiting);
    }
    pthread_cond_signal(&loader->has_news);
}

bool bd_loader_is_busy(bd_loader *loader)
{
    BD_LOCK(&loader->lock);
    return loader->running || bd_download_count() > 0 || bd_demands_are_busy(loader->options.demands);
}

bool bd_loader_has_failed_scan(const bd_loader *loader)
{
    return loader->models.scan_error_stamp != 0;
}

bd_loader_figures bd_loader_read_figures(const bd_loader *loader)
{
    const bd_model_set *set = &loader->models;
    return (bd_loader_figures){set->bytes, set->byte_limit, set->load_count, set->eviction_count};
}

void bd_loader_free(bd_loader *loader)
{
    if (!loader)
        return;
    bd_loader_stop(loader);
    if (loader->has_thread)
        pthread_join(loader->thread, NULL);
    bd_on_demand_join(&loader->on_demand);
    bd_model_set_release(&loader->models);
    bd_config_unref((bd_config *)loader->models.options.config);
    bd_config_unref(loader->next_config);
    free(loader);
}
