/* src/config/address.h: HOST:PORT and unix:PATH. */
#pragma once

#include <sys/un.h>

#include "base/status.h"

typedef struct bd_address {
    char path[sizeof((struct sockaddr_un){0}.sun_path)]; /* empty unless it is a Unix socket */
    char host[256];                                      /* an IPv6 address has lost its brackets */
    char port[6];
} bd_address;

/* Looks nothing up. */
BD_MUST_USE bd_status bd_address_parse(const char *text, bd_address *out, bd_error *err);
