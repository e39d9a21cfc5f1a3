#include "config/address.h"

#include <stdlib.h>
#include <string.h>

static bd_status parse_path(const char *path, bd_address *out, bd_error *err)
{
    if (!*path)
        return bd_fail(err, BD_INVALID, "expected a path after \"unix:\"");
    if (strlen(path) >= sizeof out->path)
        return bd_fail(err, BD_INVALID, "a socket path may have %zu bytes, so this one is too long: %s",
                       sizeof out->path - 1, path);
    memcpy(out->path, path, strlen(path));
    return BD_OK;
}

bd_status bd_address_parse(const char *text, bd_address *out, bd_error *err)
{
    *out = (bd_address){0};
    if (strncasecmp(text, "unix:", strlen("unix:")) == 0)
        return parse_path(text + strlen("unix:"), out, err);

    const char *colon = strrchr(text, ':'), *port = colon ? colon + 1 : "";
    size_t host_size = colon ? (size_t)(colon - text) : 0, port_size = strlen(port);
    size_t brackets = host_size > 2 && text[0] == '[' && colon[-1] == ']';
    host_size -= 2 * brackets;
    if (host_size == 0 || host_size >= sizeof out->host ||
        strcspn(text + brackets, brackets ? "[]/ " : ":[]/ ") < host_size)
        return bd_fail(
            err, BD_INVALID,
            "expected HOST:PORT or unix:PATH, such as 127.0.0.1:8000 or [::1]:8000, but got \"%s\"", text);
    if (port_size == 0 || port_size >= sizeof out->port || strspn(port, "0123456789") < port_size ||
        strtol(port, NULL, 10) > 65535)
        return bd_fail(err, BD_INVALID, "expected a port from 0 to 65535 in \"%s\"", text);
    memcpy(out->host, text + brackets, host_size);
    memcpy(out->port, port, port_size);
    return BD_OK;
}
