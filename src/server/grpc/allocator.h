/* src/server/grpc/allocator.h: puts the memory that an nghttp2 session is born with, 26 KiB, in a nest. */
#pragma once

#include <nghttp2/nghttp2.h>

#include "server/net/nest.h"

/* A server's session, which maps *nest and borrows it. NULL if there is no memory. */
nghttp2_session *bd_http2_new_in_nest(bd_nest *nest, const nghttp2_session_callbacks *callbacks,
                                      void *context, const nghttp2_option *options);
