#include "server/reload.h"

#include "base/log.h"
#include "server/net/listener.h"
#include "serving/loader/loader.h"
#include "serving/loader/selection.h"

static bd_status build(bd_reload *reload, bd_error *err)
{
    bd_loop *loop = reload->loop;
    const bd_config *old = loop->calls.config; /* only this reload's end replaces it */
    BD_TRY(bd_config_reread(old, &reload->fresh, err));
    BD_TRY(bd_socket_group_find(reload->fresh, &(gid_t){0}, err)); /* or the next start would fail */
    BD_TRY(bd_access_new(reload->fresh, &reload->fresh_access, err));

    /* A folder that has gone missing under both configs must not hold up, say, a new certificate. */
    BD_AUTO_CATALOG catalog = {0};
    if (!bd_config_has_same_models(old, reload->fresh))
        BD_TRY(bd_selection_scan(&catalog, reload->fresh, err));

    /* Nothing can fail any more, and this is too slow for the loop. */
    if (bd_config_differs(old, reload->fresh, BD_KEY_MAX_MEMORY))
        bd_memory_size_budget(loop->calls.budget, reload->fresh);
    return BD_OK;
}

static void build_off_loop(uv_work_t *work)
{
    bd_reload *reload = work->data;
    reload->error.status = build(reload, &reload->error);
}

static void accept_config(bd_reload *reload, bd_supervisor *supervisor)
{
    bd_engine_reconfigure(reload->loop->calls.config, reload->fresh);
    reload->apply(reload->context, reload->fresh, reload->fresh_access);
    reload->question = bd_loop_group_ask(supervisor->group);
    bd_log(BD_LOG_INFO, "reloaded the settings; looking for changed models");

    char keys[BD_MESSAGE_SIZE];
    *supervisor->note = '\0';
    if (bd_config_needs_restart(reload->first, reload->fresh, keys, sizeof keys)) {
        snprintf(supervisor->note, sizeof supervisor->note, "a restart is needed to change %s", keys);
        bd_log(BD_LOG_WARNING, "%s", supervisor->note);
    }
}

static void refuse_config(const bd_reload *reload, bd_supervisor *supervisor)
{
    snprintf(supervisor->note, sizeof supervisor->note, "reload failed, so the old settings stay: %s",
             reload->error.message);
    bd_log(BD_LOG_ERROR, "%s", supervisor->note);
}

void bd_reload_check(bd_reload *reload)
{
    bd_service *service = reload->loop->service;
    if (!reload->is_under_way || reload->is_reading || service->is_stopping ||
        bd_loader_is_refreshing(service->loader) ||
        !bd_loop_group_has_answered(reload->supervisor->group, reload->question))
        return;
    reload->is_under_way = false;
    bd_log(BD_LOG_INFO, "reload finished");
    bd_supervisor_serving(reload->supervisor, true);
}

/* NOLINTBEGIN(misc-no-recursion): each turn passes through the event loop */
static void take_over(uv_work_t *work, BD_UNUSED int result)
{
    bd_reload *reload = work->data;
    bd_loop *loop = reload->loop;
    reload->is_reading = false;
    if (!loop->service->is_stopping) {
        loop->service->has_refused_config = reload->error.status != BD_OK;
        if (reload->error.status == BD_OK)
            accept_config(reload, reload->supervisor);
        else
            refuse_config(reload, reload->supervisor);
        bd_loader_refresh(loop->service->loader, loop->calls.config);
    }
    bd_config_unref(BD_TAKE(reload->fresh));
    bd_access_unref(BD_TAKE(reload->fresh_access));
    if (reload->is_asked_again)
        bd_reload_start(reload);
}

void bd_reload_start(bd_reload *reload)
{
    if (reload->loop->service->is_stopping)
        return;
    bd_supervisor_reloading(reload->supervisor);
    reload->is_asked_again = reload->is_reading;
    if (reload->is_reading)
        return;
    reload->is_under_way = reload->is_reading = true;
    reload->work.data = reload;
    uv_queue_work(&reload->loop->uv, &reload->work, build_off_loop, take_over);
}
/* NOLINTEND(misc-no-recursion) */
