/* src/server/net/api_keys.h: bearer keys. Only their digests are kept, and no message quotes one. */
#pragma once

#include "base/util.h"
#include "serving/format/bytes.h"

enum {
    BD_DIGEST_SIZE = 32
};

typedef struct bd_api_keys bd_api_keys;

/* A file of one key a line, with at least one. On BD_OK the caller owns *out. */
BD_MUST_USE bd_status bd_api_keys_read(const char *path, bd_api_keys **out, bd_error *err);

/* Accepts NULL. */
void bd_api_keys_free(bd_api_keys *keys);
BD_DEFINE_AUTO(bd_api_keys)

/* A request's key; all zeros is none. It can be checked against keys read later. */
typedef struct bd_credential {
    uint8_t digest[BD_DIGEST_SIZE];
    bool is_given, has_failed;
} bd_credential;

/* From the value of an Authorization header. `keys` may be NULL, and only makes it quicker. */
bd_credential bd_api_keys_credential(const bd_api_keys *keys, nd_string authorization);

/* BD_UNAUTHENTICATED unless it is one of the keys. Its time depends only on how many there are. */
BD_MUST_USE bd_status bd_api_keys_check(const bd_api_keys *keys, const bd_credential *credential,
                                        bd_error *err);
