/* src/server/net/tls_context.h: the certificates and rules that TLS connections share. Any thread. */
#pragma once

#include <openssl/types.h>

#include "base/status.h"

/* A server's, from a PEM file that holds its chain. On BD_OK the caller owns *out, and gives it its key. */
BD_MUST_USE bd_status bd_tls_server_context(const char *certificate, SSL_CTX **out, bd_error *err);
BD_MUST_USE bd_status bd_tls_use_key(SSL_CTX *context, const char *path, bd_error *err);

/* A client's, which trusts the system's authorities, or those of SSL_CERT_FILE and SSL_CERT_DIR. */
BD_MUST_USE bd_status bd_tls_client_context(SSL_CTX **out, bd_error *err);

/* Takes the cause of OpenSSL's last failure on this thread, as a lasting phrase. */
const char *bd_tls_reason(void);
