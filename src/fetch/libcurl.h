/* src/fetch/libcurl.h: libcurl, loaded when first needed. It brings some twenty further libraries, which
 * would otherwise slow every start and stay in every server's memory. Safe from any thread. */
#pragma once

#include <curl/curl.h>

#include "base/status.h"

#define BD_LIBCURL_FUNCTIONS(X)                                                                              \
    X(global_init)                                                                                           \
    X(easy_init) X(easy_setopt) X(easy_perform) X(easy_getinfo) X(easy_strerror) X(easy_cleanup)

typedef struct bd_libcurl {
/* NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is declared */
#define BD_LIBCURL_FIELD(name) __typeof__(curl_##name) *name;
    BD_LIBCURL_FUNCTIONS(BD_LIBCURL_FIELD)
#undef BD_LIBCURL_FIELD
} bd_libcurl;

/* *out lasts as long as the process. */
BD_MUST_USE bd_status bd_libcurl_load(const bd_libcurl **out, bd_error *err);
