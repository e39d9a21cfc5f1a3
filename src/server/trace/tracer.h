/* src/server/trace/tracer.h: chooses the calls to trace, and sends their spans from a thread of its own. What
 * that thread cannot keep up with is dropped, so no call ever waits for it. Safe from any thread. A tracer
 * may be NULL, which traces nothing. */
#pragma once

#include "serving/call/call.h"

typedef struct bd_tracer bd_tracer;

/* *out is NULL without an otlp_endpoint. Otherwise the caller owns it, on BD_OK. */
BD_MUST_USE bd_status bd_tracer_start(const bd_config *config, bd_tracer **out, bd_error *err);

/* For a call whose request begins to arrive. */
void bd_tracer_begin(bd_tracer *tracer, bd_call *call, const bd_trace_parent *parent);

/* From its codec's `finish`. `http_code` is 0 for gRPC. */
void bd_tracer_end(const bd_call *call, int http_code);

typedef struct bd_span_counts {
    uint64_t sent, dropped;
} bd_span_counts;

bd_span_counts bd_tracer_counts(const bd_tracer *tracer);

/* Once no call is left: sends what it still has, and frees it. False if that takes over two seconds. Its
 * thread is then still in libcurl, so the process must exit without cleaning up. */
bool bd_tracer_stop(bd_tracer *tracer);
