/* src/serving/loader/download.h: fetches one model from the hub on a thread of its own, so that the loader
 * goes on with the others. */
#pragma once

#include "fetch/copy.h"

typedef struct bd_download bd_download;

typedef struct bd_download_hook {
    void (*has_ended)(void *context); /* on the download's thread */
    void *context;
} bd_download_hook;

/* Copies *copy. On BD_OK the caller owns *out. */
BD_MUST_USE bd_status bd_download_start(const bd_hf_copy *copy, bd_download_hook hook, bd_download **out,
                                        bd_error *err);

/* NULL while it runs. */
const bd_error *bd_download_outcome(const bd_download *download);

/* Cancels it, which takes up to a second. Accepts NULL. */
void bd_download_free(bd_download *download);

/* How many in this process have not been freed. Safe from any thread. */
size_t bd_download_count(void);
