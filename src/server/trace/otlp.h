/* src/server/trace/otlp.h: finished calls as OpenTelemetry's spans, in protobuf. */
#pragma once

#include "serving/call/trace.h"
#include "serving/catalog/files.h"
#include "serving/format/bytes.h"

/* All that a call's spans tell. Of what its client sent, it has only the parent's ids. */
typedef struct bd_trace_record {
    bd_call_trace trace;
    uint64_t end_ns;
    bd_status status;
    int http_code; /* 0 for gRPC */
    char model[128], version[BD_NUMBER_SIZE];
} bd_trace_record;

size_t bd_trace_record_spans(const bd_trace_record *record);

/* Writes an ExportTraceServiceRequest, with new ids. The caller checks out->has_failed. */
void bd_otlp_write(const bd_trace_record *records, size_t count, const char *service_name, bd_bytes *out);
