/* src/server/http/routes.h: which handler answers which URL. */
#pragma once

#include "server/http/exchange.h"

/* Gives a whole request its reply, or starts its call and sets exchange->is_pending. */
void bd_route(bd_exchange *exchange, const bd_http_head *head);
