/* src/server/grpc/exchange.h: one gRPC message and its reply. For the event loop's thread. */
#pragma once

#include "server/codec/compression.h"
#include "server/grpc/message.h"
#include "server/loop/loop.h"
#include "server/net/access_log.h"

enum {
    BD_GRPC_PREFIX_SIZE = 5, /* whether a message is compressed, then its length */
    BD_GRPC_LIGHT_SIZE =
        64 << 10,                /* what the loop decodes by itself, in at most a few hundred microseconds */
    BD_GRPC_KEYLESS_SIZE = 1024, /* of a health check without a key, so that no stranger can take up memory */
};

typedef struct bd_grpc_exchange bd_grpc_exchange;

typedef struct bd_grpc_method {
    const char *path;
    const ProtobufCMessageDescriptor *request;

    /* Writes the reply, or begins a call with bd_grpc_exchange_await. */
    bd_status (*run)(bd_grpc_exchange *exchange, bd_error *err);
    bool is_streamed;
} bd_grpc_method;

typedef enum bd_grpc_stage {
    BD_GRPC_RECEIVING,
    BD_GRPC_UNPACKING,
    BD_GRPC_CALLING,
    BD_GRPC_ANSWERED,
} bd_grpc_stage;

/* Once it is answered, call.reply is a whole message unless call.request.error has a failure. A streamed
 * method puts its failures in the message, if there is memory for that. */
struct bd_grpc_exchange {
    bd_call call; /* first, so that a codec can cast it back */
    const bd_grpc_method *method;
    bd_grpc_stage stage;
    bd_encoding encoding;
    bd_encoding reply_encoding; /* unless it is short */
    bool is_keyless;
    bd_message request;
    size_t request_size; /* inflated */
    bd_bytes id;         /* of a streamed request, to go with its failure */

    bool is_offered;               /* its reply is waiting for the client */
    void (*answered)(void *owner); /* NULL once it is abandoned */
    void *owner;
    bd_access_entry *entry; /* the owner's, set by it */
    bd_grpc_exchange *prev, *next;
    nd_buffer *memory;
};

/* NULL if there is no memory. `answered` is called when one that was started has its reply, perhaps from
 * inside bd_grpc_exchange_start. */
bd_grpc_exchange *bd_grpc_exchange_new(bd_loop *loop, bd_account *account, const bd_grpc_method *method,
                                       void (*answered)(void *owner), void *owner);

/* Frees it, now or when its work has ended. Work that still waits is dropped. */
void bd_grpc_exchange_abandon(bd_grpc_exchange *exchange);

/* Takes the message in call.body. */
void bd_grpc_exchange_start(bd_grpc_exchange *exchange);

/* Answers one that has not been started. */
void bd_grpc_exchange_fail(bd_grpc_exchange *exchange, const bd_error *err);

/* For a method: the call that it is about to begin. */
bd_call *bd_grpc_exchange_await(bd_grpc_exchange *exchange);

/* For a method: makes call.reply ready for the fields of the reply, and returns it. */
bd_bytes *bd_grpc_exchange_begin_reply(bd_grpc_exchange *exchange);
