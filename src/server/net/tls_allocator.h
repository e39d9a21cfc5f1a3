/* src/server/net/tls_allocator.h: puts an SSL object, 7 KiB, in a nest. What it points to stays on the heap,
 * since OpenSSL does not say which of its blocks are shared between connections. */
#pragma once

#include <openssl/types.h>

#include "server/net/nest.h"

/* SSL_new. It may map *nest, and borrows it. */
SSL *bd_ssl_new_in_nest(bd_nest *nest, SSL_CTX *context);

/* SSL_free, once the nest is unpacked. */
void bd_ssl_free_in_nest(bd_nest *nest, SSL *ssl);
