#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>

static const struct {
    int http, grpc;
} statuses[] = {
#define BD_STATUS_ROW(name, http, grpc) {http, grpc},
    BD_STATUS_LIST(BD_STATUS_ROW)
#undef BD_STATUS_ROW
};

int bd_status_http(bd_status status)
{
    return statuses[status].http;
}

int bd_status_grpc(bd_status status)
{
    return statuses[status].grpc;
}

void bd_error_set(bd_error *err, bd_status status, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
    err->status = status;
}

bd_status bd_error_prefix(bd_error *err, const char *format, ...)
{
    /* The place gets at most half of the room, so that a long name cannot push the cause out. */
    char place[BD_MESSAGE_SIZE / 2];
    va_list args;
    va_start(args, format);
    vsnprintf(place, sizeof place, format, args);
    va_end(args);

    bd_error cause = *err;
    return bd_fail(err, cause.status, "%s: %s", place, cause.message);
}
