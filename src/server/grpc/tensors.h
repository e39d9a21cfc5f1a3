/* src/server/grpc/tensors.h: infer requests and replies as gRPC carries them. */
#pragma once

#include <inference.pb-c.h>

#include "serving/infer/infer.h"

/* Fills and seals `infer` from the root of a bd_message, whose large tensors it shares. */
BD_MUST_USE bd_status bd_grpc_read_request(bd_infer *infer, const Inference__InferRequest *request,
                                           bd_error *err);

/* Appends a ModelInferResponse, or a ModelStreamInferResponse that holds one. */
void bd_grpc_write_reply(const bd_infer *infer, const char *model, const char *version, bool is_streamed,
                         bd_bytes *out);

/* Appends a ModelStreamInferResponse. */
void bd_grpc_write_failure(const char *message, nd_string id, bd_bytes *out);

/* The request's timeout in nanoseconds, or 0. */
uint64_t bd_grpc_find_timeout(const Inference__InferRequest *request);

/* *tag starts as all zeros. */
BD_MUST_USE bd_status bd_grpc_find_sequence(const Inference__InferRequest *request, bd_sequence_tag *tag,
                                            bd_error *err);
/* Whether it asks for more copying to and from shared memory than a loop should do. */
bool bd_grpc_shares_much(const Inference__InferRequest *request);
