/* src/server/grpc/methods.h: which handler answers which gRPC method. */
#pragma once

#include "server/grpc/exchange.h"

/* `path` is /SERVICE/METHOD. BD_UNSUPPORTED if there is no such method. */
BD_MUST_USE bd_status bd_grpc_find_method(nd_string path, const bd_grpc_method **out, bd_error *err);

/* Whether it is a health check, which needs no key. */
bool bd_grpc_is_health(nd_string path);
