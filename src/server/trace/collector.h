/* src/server/trace/collector.h: posts spans to an OTLP/HTTP receiver. One thread at a time. */
#pragma once

#include "base/status.h"
#include "base/text.h"
#include "base/util.h"

typedef struct bd_collector bd_collector;

/* Loads libcurl, and connects only later. On BD_OK the caller owns *out. */
BD_MUST_USE bd_status bd_collector_new(const char *endpoint, bd_collector **out, bd_error *err);

/* Accepts NULL. */
void bd_collector_free(bd_collector *collector);
BD_DEFINE_AUTO(bd_collector)

/* Waits up to ten seconds. BD_UNAVAILABLE if another try may help. */
BD_MUST_USE bd_status bd_collector_post(bd_collector *collector, nd_string body, bd_error *err);
