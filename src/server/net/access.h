/* src/server/net/access.h: the keys, certificate and kind of access log that a config asks for. */
#pragma once

#include "config/config.h"
#include "server/net/api_keys.h"
#include "server/net/tls.h"

/* Never changed: a reload makes another. */
typedef struct bd_access {
    bd_api_keys *keys; /* NULL lets everyone in */
    SSL_CTX *tls;      /* for TCP clients; NULL for plain text */
    uint64_t log_format;
    atomic_size_t references;
} bd_access;

/* Reads the files that `config` names, on any thread. On BD_OK *out is a reference. */
BD_MUST_USE bd_status bd_access_new(const bd_config *config, bd_access **out, bd_error *err);

/* Both accept NULL. Connections keep the certificate that they began with. */
bd_access *bd_access_ref(const bd_access *access);
void bd_access_unref(bd_access *access);
BD_DEFINE_AUTO_UNREF(bd_access)
