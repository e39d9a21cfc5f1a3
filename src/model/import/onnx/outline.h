/* src/model/import/onnx/outline.h: a model file without its bulk.
 *
 * protobuf-c needs its whole input in memory and copies every field, which would hold the weights twice
 * before any is used. It is given an outline instead: the same messages, without the fields that the schema
 * lacks, and with the values of tensors and list attributes replaced by `spans`, where lists.h finds them. */
#pragma once

#include "model/import/onnx/wire.h"

typedef struct bd_outline {
    uint8_t *bytes; /* the caller frees them whatever happens */
    size_t size, capacity;
} bd_outline;

/* *out begins as zeros. It also limits how deep messages nest, which protobuf-c does not. */
BD_MUST_USE bd_status bd_onnx_outline(bd_wire *wire, bd_outline *out, bd_error *err);
