/* src/server/http/routes.h: which handler answers which URL. */
#pragma once

#include "server/control/control.h"
#include "server/http/exchange.h"
#include "serving/tasks/text_call.h"

/* Gives a whole request its reply, or starts its call and sets exchange->is_pending. */
void bd_route(bd_exchange *exchange, const bd_http_head *head);

/* Notes what the request line says, which is all that an early error has to go by. */
void bd_route_preview(bd_exchange *exchange, const bd_http_head *head);

/* Whether it is a health check, which needs no key. */
bool bd_route_is_open(const bd_http_head *head);

/* Tells the call which model an infer request is for, before its body arrives. */
void bd_route_expect_model(bd_exchange *exchange, const bd_http_head *head);

/* For OpenAI's embeddings and Cohere's rerank, whose bodies name the model. */
extern const bd_text_api bd_v1_text_api;

/* All the models that take text, or the one that is named. */
bd_control_handler bd_get_text_models;
