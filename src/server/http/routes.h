/* src/server/http/routes.h: which handler answers which URL. */
#pragma once

#include "server/control/control.h"
#include "server/http/exchange.h"

/* Gives a whole request its reply, or starts its call and sets exchange->is_pending. */
void bd_route(bd_exchange *exchange, const bd_http_head *head);

/* Notes what the request line says, which is all that an early error has to go by. */
void bd_route_preview(bd_exchange *exchange, const bd_http_head *head);

/* Whether it is a health check, which needs no key. */
bool bd_route_is_open(const bd_http_head *head);

/* Tells the call which model the URL names, before its body arrives. */
void bd_route_expect_model(bd_exchange *exchange, const bd_http_head *head);

/* text_routes.c: what each API says of the model that is named, or of the only one, or of all. */
bd_control_handler bd_get_text_models, bd_get_tei_info, bd_get_tei_health;
bd_control_handler bd_get_ollama_models, bd_get_ollama_loaded, bd_get_ollama_version, bd_post_ollama_show;
