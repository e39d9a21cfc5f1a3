/* src/server/grpc/session.h: HTTP/2 on one connection, each of whose streams is a gRPC call. */
#pragma once

#include "server/net/connection.h"

/* Its context is a bd_service. */
extern const bd_protocol bd_grpc_protocol;
