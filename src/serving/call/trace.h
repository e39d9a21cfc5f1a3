/* src/serving/call/trace.h: what a call notes for its spans. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What a request's headers say of its caller's trace. Begins as all zeros. */
typedef struct bd_trace_parent {
    uint8_t trace_id[16], span_id[8];
    bool is_given, is_valid, is_sampled;
} bd_trace_parent;

/* Each stage's start, and then its end. */
typedef enum bd_mark {
    BD_MARK_DECODING,
    BD_MARK_DECODED,
    BD_MARK_QUEUED,
    BD_MARK_DEQUEUED,
    BD_MARK_RUNNING,
    BD_MARK_RAN,
    BD_MARK_ENCODING,
    BD_MARK_ENCODED,
    BD_MARK_COUNT,
} bd_mark;

/* Times are bd_now_ns's, and 0 for what has not happened. */
typedef struct bd_call_trace {
    struct bd_tracer *tracer; /* NULL for a call that is not traced */
    uint64_t start_ns;
    bd_trace_parent parent;
    const char *operation; /* a literal; NULL unless it asks a model for an answer */
    uint64_t marks[BD_MARK_COUNT];
    uint64_t paused_ns;   /* of its batch */
    size_t batch_members; /* 0 if it may have been in several */
    size_t text_count, cache_hits;
} bd_call_trace;
