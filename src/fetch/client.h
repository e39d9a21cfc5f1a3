/* src/fetch/client.h: asks the hub for one repository's files. It uses one route,
 * /ORG/NAME/resolve/REVISION/FILE, which every mirror has. For one thread at a time. */
#pragma once

#include <stdatomic.h>

#include "base/util.h"
#include "fetch/reply.h"

typedef struct bd_hf_client bd_hf_client;

typedef struct bd_fetch_options {
    const atomic_bool *is_cancelled; /* may be NULL; noticed within about a second */
    bool tries_once;                 /* not even a passing fault is tried again */
} bd_fetch_options;

/* Borrows *address. On BD_OK the caller owns *out. */
BD_MUST_USE bd_status bd_hf_client_new(const bd_hf_address *address, const bd_fetch_options *options,
                                       bd_hf_client **out, bd_error *err);

/* Accepts NULL. */
void bd_hf_client_free(bd_hf_client *client);
BD_DEFINE_AUTO(bd_hf_client)

/* Fills in *file from its name, with an empty checksum if there is no such file. The first reply that names a
 * commit fixes it for all later requests. */
BD_MUST_USE bd_status bd_hf_client_describe(bd_hf_client *client, bd_hf_file *file, bd_error *err);

/* Empty until then. */
const char *bd_hf_client_commit(const bd_hf_client *client);

/* For messages. */
const char *bd_hf_client_host(const bd_hf_client *client);

/* Appends what the open file at `path` still lacks of *file. What has arrived stays there on failure. */
BD_MUST_USE bd_status bd_hf_client_download(bd_hf_client *client, const bd_hf_file *file, int fd,
                                            const char *path, bd_error *err);

/* Sleeps, or fails with BD_CANCELLED. */
BD_MUST_USE bd_status bd_hf_client_wait(const bd_hf_client *client, uint64_t ms, bd_error *err);
