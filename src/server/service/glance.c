#include "server/service/glance.h"

#include <pthread.h>
#include <string.h>

#include "base/log.h"

struct bd_glance {
    pthread_t thread;
    bd_config *config;
    bd_catalog catalog;
    bd_error error;
};

static void bd_glance_free(bd_glance *glance)
{
    if (!glance)
        return;
    bd_catalog_release(&glance->catalog);
    bd_config_unref(glance->config);
    free(glance);
}
BD_DEFINE_AUTO(bd_glance)

static void *scan(void *context)
{
    bd_glance *glance = context;
    glance->error.status = bd_catalog_scan(&glance->catalog, glance->config, &glance->error);
    return NULL;
}

bool bd_glance_collect(bd_glance **stuck)
{
    if (*stuck && pthread_tryjoin_np((*stuck)->thread, NULL) == 0)
        bd_glance_free(BD_TAKE(*stuck));
    return !*stuck;
}

bd_status bd_glance_take(bd_glance **stuck, const bd_config *config, bd_catalog *out, bd_error *err)
{
    static const char too_slow[] = "the model folders take more than a second to list";
    if (!bd_glance_collect(stuck))
        return bd_fail(err, BD_UNAVAILABLE, too_slow);
    BD_AUTO(bd_glance) glance = calloc(1, sizeof *glance);
    if (!glance)
        return bd_no_memory(err);
    glance->config = bd_config_ref(config);
    glance->catalog.is_quiet = true;
    int error = pthread_create(&glance->thread, NULL, scan, glance);
    if (error)
        return bd_fail(err, BD_INTERNAL, "cannot start a thread: %s", strerror(error));

    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    if (pthread_timedjoin_np(glance->thread, NULL, &deadline) != 0) {
        *stuck = BD_TAKE(glance);
        bd_log(BD_LOG_WARNING, "%s, so the index shows only the models that are known", too_slow);
        return bd_fail(err, BD_UNAVAILABLE, too_slow);
    }
    *err = glance->error;
    BD_TRY(err->status);
    *out = glance->catalog;
    glance->catalog = (bd_catalog){0};
    return BD_OK;
}
