/* src/fetch/pull.h: downloads a model from the hub into the cache. Safe from any thread, and beside other
 * processes that do the same. */
#pragma once

#include "fetch/client.h"
#include "fetch/copy.h"

/* Asks which commit the revision stands for now, verifies the files that the cache has of it, and downloads
 * the others. Only then does the revision lead to that commit. The message names the address. */
BD_MUST_USE bd_status bd_hf_pull(const bd_hf_address *address, const bd_fetch_options *options,
                                 bd_error *err);

/* Pulls for a copy that needs it. One that could serve as it is waits for no retry. */
BD_MUST_USE bd_status bd_hf_complete(const bd_hf_copy *copy, const atomic_bool *is_cancelled, bd_error *err);
