#include "server/supervisor.h"

#include <inttypes.h>
#include <systemd/sd-daemon.h>

#include "base/log.h"

enum {
    PINGS_PER_PERIOD = 3, /* so that one may be late */
    EXIT_US = 5000000,    /* for the process to end, once its own time is up */
};

static void ask_loops(uv_timer_t *timer)
{
    bd_supervisor *supervisor = timer->data;
    if (!supervisor->question)
        supervisor->question = bd_loop_group_ask(supervisor->group);
}

void bd_supervisor_check(bd_supervisor *supervisor)
{
    if (!supervisor->question || !bd_loop_group_has_answered(supervisor->group, supervisor->question))
        return;
    supervisor->question = 0;
    if (bd_repository_check_live(supervisor->loop->calls.repository, &(bd_error){0}) == BD_OK)
        sd_notify(false, "WATCHDOG=1");
}

void bd_supervisor_watch(bd_supervisor *supervisor)
{
    uint64_t period_us;
    if (sd_watchdog_enabled(false, &period_us) <= 0)
        return;
    uv_timer_init(&supervisor->loop->uv, &supervisor->watchdog);
    supervisor->watchdog.data = supervisor;
    uv_timer_start(&supervisor->watchdog, ask_loops, 0, BD_MAX(period_us / 1000 / PINGS_PER_PERIOD, 1));
}

/* `news` is empty, or whole lines. A line break in a model's name must not pass for one of those. */
static void tell(bd_supervisor *supervisor, const char *news, const char *status)
{
    char line[sizeof supervisor->status];
    bd_printable(status, line, sizeof line);
    if (*news || strcmp(line, supervisor->status) != 0)
        sd_notifyf(false, "%sSTATUS=%s", news, line);
    memcpy(supervisor->status, line, strlen(line) + 1);
}

void bd_supervisor_serving(bd_supervisor *supervisor, bool says_ready)
{
    bd_model_counts counts = supervisor->loop->calls.repository->counts;
    size_t usable = bd_models_usable(&counts) + counts.loading, down = counts.states[BD_MODEL_FAILED];
    char failures[64] = "", downloads[64] = "", status[sizeof supervisor->status];
    if (down)
        snprintf(failures, sizeof failures, "; %zu failed to load", down);
    if (counts.fetching)
        snprintf(downloads, sizeof downloads, "; downloading %zu", counts.fetching);
    snprintf(status, sizeof status, "serving %zu model%s%s%s%s%s", usable, usable == 1 ? "" : "s", downloads,
             failures, *supervisor->note ? "; " : "", supervisor->note);
    if (supervisor->loop->service->is_stopping)
        return;
    bool was_owed = supervisor->owes_ready;
    supervisor->owes_ready = (says_ready || was_owed) && counts.starting;
    tell(supervisor, (says_ready || was_owed) && !counts.starting ? "READY=1\n" : "", status);
    if (was_owed && !supervisor->owes_ready)
        bd_log(BD_LOG_INFO, "%s", supervisor->status);
}

void bd_supervisor_loading(bd_supervisor *supervisor, const char *model)
{
    char status[sizeof supervisor->status];
    snprintf(status, sizeof status, "loading model \"%s\"", model);
    tell(supervisor, "", status);
}

void bd_supervisor_reloading(bd_supervisor *supervisor)
{
    char news[64];
    snprintf(news, sizeof news, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64 "\n", bd_now_ns() / BD_NS_PER_US);
    tell(supervisor, news, "reloading");
}

void bd_supervisor_stopping(bd_supervisor *supervisor)
{
    const bd_config *config = supervisor->loop->calls.config;
    uint64_t ns =
        bd_config_number(config, BD_KEY_SHUTDOWN_DELAY) + bd_config_number(config, BD_KEY_SHUTDOWN_TIMEOUT);
    char news[64];
    snprintf(news, sizeof news, "STOPPING=1\nEXTEND_TIMEOUT_USEC=%" PRIu64 "\n", ns / BD_NS_PER_US + EXIT_US);
    tell(supervisor, news, "shutting down");
}
