#include "server/service/reload.h"

#include "base/log.h"
#include "server/net/listener.h"
#include "server/service/selection.h"
#include "server/service/supervisor.h"

static bd_status build(bd_reload *reload, bd_error *err)
{
    const bd_config *old = reload->service->config; /* only this reload's end replaces it */
    BD_TRY(bd_config_reread(old, &reload->fresh, err));
    BD_TRY(bd_socket_group_find(reload->fresh, &(gid_t){0}, err)); /* or the next start would fail */
    BD_TRY(bd_access_new(reload->fresh, &reload->fresh_access, err));

    /* A folder that has gone missing under both configs must not hold up, say, a new certificate. */
    BD_AUTO_CATALOG catalog = {0};
    return bd_config_has_same_models(old, reload->fresh) ? BD_OK
                                                         : bd_selection_scan(&catalog, reload->fresh, err);
}

static void build_elsewhere(uv_work_t *work)
{
    bd_reload *reload = work->data;
    reload->error.status = build(reload, &reload->error);
}

static void accept_config(bd_reload *reload, bd_supervisor *supervisor)
{
    bd_access *old = reload->access;
    reload->access = BD_TAKE(reload->fresh_access);
    bd_service_configure(reload->service, reload->fresh);
    reload->applied(reload);
    bd_access_free(old);
    bd_log(BD_LOG_INFO, "reloaded the settings; looking for changed models");

    char keys[BD_MESSAGE_SIZE];
    *supervisor->remark = '\0';
    if (bd_config_needs_restart(reload->first, reload->fresh, keys, sizeof keys)) {
        snprintf(supervisor->remark, sizeof supervisor->remark, "a restart is needed to change %s", keys);
        bd_log(BD_LOG_WARNING, "%s", supervisor->remark);
    }
}

static void refuse_config(const bd_reload *reload, bd_supervisor *supervisor)
{
    snprintf(supervisor->remark, sizeof supervisor->remark, "reload failed, so the old settings stay: %s",
             reload->error.message);
    bd_log(BD_LOG_ERROR, "%s", supervisor->remark);
}

static void end_reload(void *context, BD_UNUSED const bd_error *outcome)
{
    const bd_reload *reload = context;
    if (reload->is_reading)
        return;
    bd_service_measure_memory(reload->service);
    bd_log(BD_LOG_INFO, "reload finished");
    bd_supervisor_ready(reload->service->supervisor);
}

/* NOLINTBEGIN(misc-no-recursion): each turn passes through the event loop */
static void take_over(uv_work_t *work, BD_UNUSED int result)
{
    bd_reload *reload = work->data;
    bd_service *service = reload->service;
    reload->is_reading = false;
    if (!service->is_stopping) {
        service->has_refused_config = reload->error.status != BD_OK;
        if (service->has_refused_config)
            refuse_config(reload, service->supervisor);
        else
            accept_config(reload, service->supervisor);
        bd_service_refresh(service, end_reload, reload);
    }
    bd_config_unref(BD_TAKE(reload->fresh));
    bd_access_free(BD_TAKE(reload->fresh_access));
    if (reload->is_asked_again)
        bd_reload_start(reload);
}

void bd_reload_start(bd_reload *reload)
{
    if (reload->service->is_stopping)
        return;
    bd_supervisor_reloading(reload->service->supervisor);
    reload->is_asked_again = reload->is_reading;
    if (reload->is_reading)
        return;
    reload->is_reading = true;
    reload->work.data = reload;
    uv_queue_work(reload->service->loop, &reload->work, build_elsewhere, take_over);
}
/* NOLINTEND(misc-no-recursion) */
