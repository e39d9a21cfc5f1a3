/* src/server/control/control.h: the calls that describe the server and its models, whatever the protocol.
 * Loading and unloading are in serving/loader/loader.h. */
#pragma once

#include "server/codec/document.h"
#include "server/loop/loop.h"

typedef struct bd_control_request {
    bd_loop *loop;
    nd_string model, version; /* empty if the call names none */
    nd_string region;         /* likewise */
    nd_string body;           /* JSON, or empty */
    bd_bytes *reply;
    const ProtobufCMessageDescriptor *schema; /* of the reply for gRPC; NULL for JSON */
    bool is_keyless;                          /* it lacks a key, and was let in only to check health */

    /* A handler that needs a model to be loaded sets *awaited, writes nothing, and fails. */
    const bd_entry **awaited;
    const bd_error *failure; /* NULL, or why that load did not come about */
} bd_control_request;

/* Runs on the event loop, and writes `reply`. The two that tell readiness write it even as they fail with
 * BD_UNAVAILABLE; the others write nothing if they fail. */
typedef bd_status bd_control_handler(const bd_control_request *request, bd_error *err);

/* deferred.c. Before a handler looks for a model: fails if `entry`, which may be NULL, has yet to load. */
BD_MUST_USE bd_status bd_control_need(const bd_control_request *request, const bd_entry *entry,
                                      bd_error *err);

/* Begins a call that loads *request->awaited, and then runs the handler again, with that model's own name. */
void bd_call_describe(bd_call *call, bd_control_handler *handler, const bd_control_request *request);

/* metadata.c */
bd_control_handler bd_get_live, bd_get_ready, bd_get_server;
bd_control_handler bd_get_model, bd_get_model_ready, bd_get_model_config;

/* statistics.c: of the model that is named. Those of all that are loaded take a call, as they may be many. */
bd_control_handler bd_get_stats;
void bd_call_all_stats(bd_call *call, const ProtobufCMessageDescriptor *schema);

/* profiling.c */
bd_control_handler bd_get_profile, bd_post_profile;

/* index.c: begins a call, since it looks at the disk. `schema` is as above. */
void bd_call_index(bd_call *call, const ProtobufCMessageDescriptor *schema, bool only_ready);
