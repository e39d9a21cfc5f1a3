/* src/serving/infer/tensor_shared.h: tensors that travel in shared memory, laid out as in tensor_binary.h. */
#pragma once

#include "serving/infer/infer.h"

#define BD_SHARED_PREFIX "shared_memory_"
#define BD_SHARED_REGION BD_SHARED_PREFIX "region"
#define BD_SHARED_OFFSET BD_SHARED_PREFIX "offset"
#define BD_SHARED_SIZE BD_SHARED_PREFIX "byte_size"

enum {
    BD_SHARED_LIGHT_SIZE = 256 << 10 /* what a loop copies by itself, in about a hundred microseconds */
};

/* What a tensor's parameters say. All zeros if they say nothing of shared memory. */
typedef struct bd_shared_place {
    nd_string region;
    uint64_t offset, size;
    bool is_given; /* any of the three */
    bool has_size;
} bd_shared_place;

/* For any other parameter that begins with BD_SHARED_PREFIX: a slip would quietly give other bytes. */
BD_MUST_USE bd_status bd_shared_refuse_key(nd_string key, bd_error *err);

/* Fills a slot of `infer` with a copy of its own. */
BD_MUST_USE bd_status bd_shared_read(bd_infer *infer, nd_array *slot, const bd_shared_place *place,
                                     bd_error *err);

/* Sends the output that was added last to that place. */
BD_MUST_USE bd_status bd_shared_redirect(bd_infer *infer, const bd_shared_place *place, bd_error *err);

/* Writes the outputs that were sent to regions; none, if one is too large for its place. */
BD_MUST_USE bd_status bd_shared_deliver(const bd_infer *infer, bd_error *err);
