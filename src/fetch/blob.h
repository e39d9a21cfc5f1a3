/* src/fetch/blob.h: brings one file into the cache. */
#pragma once

#include "fetch/cache.h"
#include "fetch/client.h"

/* Afterwards the snapshot holds the file, and its checksum has been verified. It downloads only what the
 * cache lacks, and adds that many bytes to *fetched. `label` is for the log. */
BD_MUST_USE bd_status bd_hf_blob_fetch(bd_hf_client *client, const bd_hf_cache *cache, const bd_hf_file *file,
                                       const char *label, int64_t *fetched, bd_error *err);
