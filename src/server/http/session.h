/* src/server/http/session.h: HTTP/1.1 on one connection. Pipelined requests run side by side, and are
 * answered in order. */
#pragma once

#include "server/net/connection.h"

/* Its context is a bd_service. */
extern const bd_protocol bd_http_protocol;
