/* src/server/http/routes.h: which handler answers which URL. */
#pragma once

#include "server/http/exchange.h"

/* What a handler gets. It runs on the event loop, and writes JSON to `reply`. If it fails and has
 * written nothing, the reply is the error. */
typedef struct bd_route_request {
    bd_service *service;
    nd_string model, version; /* from the URL; empty if it has none */
    nd_string body;
    bd_bytes *reply;
} bd_route_request;

typedef bd_status bd_route_handler(const bd_route_request *request, bd_error *err);

/* Gives a whole request its reply, or starts its infer call and sets exchange->is_inferring. */
void bd_route(bd_exchange *exchange, const bd_http_head *head);
