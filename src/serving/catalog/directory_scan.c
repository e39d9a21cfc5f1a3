#include "serving/catalog/directory_scan.h"

#include <string.h>

#include "base/lock.h"
#include "base/log.h"

typedef struct scan {
    pthread_t thread;
    bd_config *config;
    bd_catalog catalog;
    bd_error error;
} scan;

static void scan_free(scan *self)
{
    if (!self)
        return;
    bd_catalog_release(&self->catalog);
    bd_config_unref(self->config);
    free(self);
}
BD_DEFINE_AUTO(scan)

static void *run(void *context)
{
    scan *self = context;
    self->error.status = bd_catalog_scan(&self->catalog, self->config, &self->error);
    return NULL;
}

bool bd_directory_scanner_is_stuck(bd_directory_scanner *scanner)
{
    if (scanner->stuck && pthread_tryjoin_np(scanner->stuck->thread, NULL) == 0)
        scan_free(BD_TAKE(scanner->stuck));
    return scanner->stuck;
}

bd_status bd_directory_scan(bd_directory_scanner *scanner, const bd_config *config, bd_catalog *out,
                            bd_error *err)
{
    static const char too_slow[] = "the model folders take more than a second to list";
    BD_LOCK(&scanner->lock);
    if (bd_directory_scanner_is_stuck(scanner))
        return bd_fail(err, BD_UNAVAILABLE, too_slow);
    BD_AUTO(scan) self = calloc(1, sizeof *self);
    if (!self)
        return bd_no_memory(err);
    self->config = bd_config_ref(config);
    self->catalog.is_quiet = true;
    int error = pthread_create(&self->thread, NULL, run, self);
    if (error)
        return bd_fail(err, BD_INTERNAL, "cannot start a thread: %s", strerror(error));

    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    if (pthread_timedjoin_np(self->thread, NULL, &deadline) != 0) {
        scanner->stuck = BD_TAKE(self);
        bd_log(BD_LOG_WARNING, "%s, so the index shows only the models that are known", too_slow);
        return bd_fail(err, BD_UNAVAILABLE, too_slow);
    }
    *err = self->error;
    BD_TRY(err->status);
    *out = self->catalog;
    self->catalog = (bd_catalog){0};
    return BD_OK;
}
