#include "serving/loader/download.h"

#include <pthread.h>

#include "fetch/pull.h"

struct bd_download {
    bd_hf_copy copy;
    bd_download_hook hook;
    pthread_t thread;
    atomic_bool is_cancelled, has_ended;
    bd_error outcome;
};

static atomic_size_t count;

static void *run(void *context)
{
    bd_download *self = context;
    self->outcome.status = bd_hf_complete(&self->copy, &self->is_cancelled, &self->outcome);
    self->has_ended = true;
    self->hook.has_ended(self->hook.context);
    return NULL;
}

bd_status bd_download_start(const bd_hf_copy *copy, bd_download_hook hook, bd_download **out, bd_error *err)
{
    BD_AUTO_FREE bd_download *self = malloc(sizeof *self);
    if (!self)
        return bd_no_memory(err);
    *self = (bd_download){*copy, hook};
    int error = pthread_create(&self->thread, NULL, run, self);
    if (error)
        return bd_fail(err, BD_INTERNAL, "cannot start a thread: %s", strerror(error));
    count++;
    *out = BD_TAKE(self);
    return BD_OK;
}

const bd_error *bd_download_outcome(const bd_download *download)
{
    return download->has_ended ? &download->outcome : NULL;
}

void bd_download_free(bd_download *download)
{
    if (!download)
        return;
    download->is_cancelled = true;
    pthread_join(download->thread, NULL);
    free(download);
    count--;
}

size_t bd_download_count(void)
{
    return count;
}
