/* src/base/status.h: an error is a status plus a sentence that the user can act on. */
#pragma once

#define BD_MUST_USE __attribute__((warn_unused_result))
#define BD_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

/* Name, HTTP code, gRPC code. */
#define BD_STATUS_LIST(X)                                                                                    \
    X(OK, 200, 0)                                                                                            \
    X(INVALID, 400, 3)          /* the caller's input is wrong */                                            \
    X(UNAUTHENTICATED, 401, 16) /* it lacks a valid key */                                                   \
    X(FORBIDDEN, 403, 7)        /* the configuration does not allow it */                                    \
    X(NOT_FOUND, 404, 5)        /* no such model, route or file */                                           \
    X(TOO_LARGE, 413, 8)        /* past a stated limit; a retry cannot help */                               \
    X(CANCELLED, 499, 1)        /* the client left */                                                        \
    X(INTERNAL, 500, 13)        /* the system or batchd itself failed */                                     \
    X(PANIC, 500, 13)           /* a panic mode found a NaN or an infinity */                                \
    X(UNSUPPORTED, 501, 12)     /* valid, but batchd does not do it */                                       \
    X(OVERLOADED, 503, 14)      /* a queue or the memory budget is full; a retry can help */                 \
    X(NO_MEMORY, 503, 14)       /* an allocation failed */                                                   \
    X(EXPIRED, 503, 14)         /* the request's time in the queue ran out */                                \
    X(UNAVAILABLE, 503, 14)     /* not loaded, or shutting down */

typedef enum bd_status {
#define BD_STATUS_ENUM(name, http, grpc) BD_##name,
    BD_STATUS_LIST(BD_STATUS_ENUM)
#undef BD_STATUS_ENUM
} bd_status;

enum {
    BD_MESSAGE_SIZE = 1024
};

/* Written only on failure. The message may quote users' bytes: escape it where it is shown. */
typedef struct bd_error {
    bd_status status;
    char message[BD_MESSAGE_SIZE];
} bd_error;

int bd_status_http(bd_status status);
int bd_status_grpc(bd_status status);

void bd_error_set(bd_error *err, bd_status status, const char *format, ...) BD_PRINTF(3, 4);

/* Fills *err and yields `status`. A macro, so that static analysis sees which status comes back. */
#define bd_fail(err, status, ...) (bd_error_set((err), (status), __VA_ARGS__), (status))
#define bd_no_memory(err) bd_fail((err), BD_NO_MEMORY, "out of memory")

/* Puts "PLACE: " before the message and returns the status that *err holds. */
bd_status bd_error_prefix(bd_error *err, const char *format, ...) BD_PRINTF(2, 3);

/* Returns from the calling function if `call` fails. */
#define BD_TRY(call)                                                                                         \
    do {                                                                                                     \
        bd_status try_status_ = (call);                                                                      \
        if (try_status_ != BD_OK)                                                                            \
            return try_status_;                                                                              \
    } while (0)
