#include "fetch/libcurl.h"

#include <dlfcn.h>

#include "base/lock.h"

static bd_status load(bd_libcurl *curl, bd_error *err)
{
    void *library = dlopen("libcurl.so.4", RTLD_NOW);
    bool is_whole = library;
#define FIND(name) is_whole = is_whole && (curl->name = dlsym(library, "curl_" #name));
    BD_LIBCURL_FUNCTIONS(FIND)
#undef FIND
    if (!is_whole)
        return bd_fail(err, BD_UNSUPPORTED, "downloads and traces need libcurl, so install libcurl4: %s",
                       dlerror());
    CURLcode code = curl->global_init(CURL_GLOBAL_DEFAULT);
    if (code != CURLE_OK)
        return bd_fail(err, BD_INTERNAL, "cannot start libcurl: %s", curl->easy_strerror(code));
    return BD_OK;
}

bd_status bd_libcurl_load(const bd_libcurl **out, bd_error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bd_libcurl curl;
    static bool is_loaded;
    BD_LOCK(&lock);
    if (!is_loaded)
        BD_TRY(load(&curl, err));
    is_loaded = true;
    *out = &curl;
    return BD_OK;
}
