#include "server/net/tls_allocator.h"

#include <openssl/ssl.h>

#include "base/util.h"

enum {
    LEAST_SSL_SIZE = 4 << 10 /* nothing else that SSL_new allocates comes near */
};

/* OpenSSL passes no context to its allocator. */
static _Thread_local bd_nest *filling, *emptying;

static void *allocate(size_t size, BD_UNUSED const char *file, BD_UNUSED int line)
{
    bd_nest *nest = BD_TAKE(filling); /* the object is the first block */
    if (nest && size >= LEAST_SSL_SIZE)
        return bd_nest_map(nest, size) ? bd_nest_take(nest, size) : NULL;
    return size ? malloc(size) : NULL;
}

static void release(void *block, BD_UNUSED const char *file, BD_UNUSED int line)
{
    if (!emptying || block != emptying->pages)
        free(block);
}

/* OpenSSL refuses once it has allocated anything, and the nests then stay empty. */
__attribute__((constructor)) static void install_allocator(void)
{
    CRYPTO_set_mem_functions(allocate, NULL, release);
}

SSL *bd_ssl_new_in_nest(bd_nest *nest, SSL_CTX *context)
{
    filling = emptying = nest; /* it frees the object if it fails halfway */
    SSL *ssl = SSL_new(context);
    filling = emptying = NULL;
    return ssl;
}

void bd_ssl_free_in_nest(bd_nest *nest, SSL *ssl)
{
    emptying = nest;
    SSL_free(ssl);
    emptying = NULL;
}
