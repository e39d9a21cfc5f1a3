#include "server/trace/collector.h"

#include <stdio.h>

#include "fetch/libcurl.h"

enum {
    TIMEOUT_S = 10 /* as OpenTelemetry's exporters have it */
};

struct bd_collector {
    const bd_libcurl *curl;
    CURL *handle;
    struct curl_slist headers[2];
};

static size_t discard(BD_UNUSED char *bytes, BD_UNUSED size_t one, size_t size, BD_UNUSED void *context)
{
    return size;
}

/* The endpoint may be a receiver's address or the whole URL. NULL if there is no memory. */
static char *traces_url(const char *endpoint)
{
    static const char path[] = "/v1/traces";
    size_t size = strlen(endpoint), path_size = strlen(path);
    while (endpoint[size - 1] == '/')
        size--;
    bool is_whole = size > path_size && memcmp(endpoint + size - path_size, path, path_size) == 0;
    char *url;
    return asprintf(&url, "%.*s%s", (int)size, endpoint, is_whole ? "" : path) < 0 ? NULL : url;
}

#define SET(option, value)                                                                                   \
    (collector->curl->easy_setopt(collector->handle, CURLOPT_##option, (value)) == CURLE_OK)

bd_status bd_collector_new(const char *endpoint, bd_collector **out, bd_error *err)
{
    BD_AUTO_FREE char *url = traces_url(endpoint);
    BD_AUTO(bd_collector) collector = calloc(1, sizeof *collector);
    if (!url || !collector)
        return bd_no_memory(err);
    BD_TRY(bd_libcurl_load(&collector->curl, err));
    collector->handle = collector->curl->easy_init();
    collector->headers[0] =
        (struct curl_slist){"Content-Type: application/x-protobuf", &collector->headers[1]};
    collector->headers[1] = (struct curl_slist){"Expect:"};
    if (!collector->handle || !SET(URL, url) || !SET(PROTOCOLS_STR, "http,https") || !SET(NOSIGNAL, 1L) ||
        !SET(TIMEOUT, (long)TIMEOUT_S) || !SET(USERAGENT, "batchd/" BD_VERSION) ||
        !SET(HTTPHEADER, collector->headers) || !SET(WRITEFUNCTION, discard))
        return bd_fail(err, BD_INTERNAL, "cannot set up libcurl, of which batchd needs version 7.85");
    *out = BD_TAKE(collector);
    return BD_OK;
}

void bd_collector_free(bd_collector *collector)
{
    if (collector && collector->handle)
        collector->curl->easy_cleanup(collector->handle);
    free(collector);
}

/* No message holds the URL, which may hold a password. */
bd_status bd_collector_post(bd_collector *collector, nd_string body, bd_error *err)
{
    if (!SET(POSTFIELDSIZE_LARGE, (curl_off_t)body.size) || !SET(POSTFIELDS, body.bytes))
        return bd_no_memory(err);
    long code = 0;
    CURLcode result = collector->curl->easy_perform(collector->handle);
    if (result != CURLE_OK)
        return bd_fail(err, BD_UNAVAILABLE, "%s", collector->curl->easy_strerror(result));
    collector->curl->easy_getinfo(collector->handle, CURLINFO_RESPONSE_CODE, &code);
    if (code / 100 == 2)
        return BD_OK;
    bool may_pass = code == 429 || (code >= 502 && code <= 504);
    return bd_fail(err, may_pass ? BD_UNAVAILABLE : BD_INVALID, "it answered with status %ld", code);
}
