/* src/cli/bench/messages.h: builds whole HTTP requests beforehand, so that sending one is one write. */
#pragma once

#include "cli/bench/client.h"

/* The owner sets the first three fields, and leaves the rest at zero. */
typedef struct bd_messages {
    const bd_target *target;
    const char *model_path; /* /v2/models/NAME, escaped */
    bool is_binary;         /* tensors go as raw bytes, both ways */

    bd_bytes *items;
    size_t count;
} bd_messages;

/* Adds the v2 JSON requests in a file, which follow one another or make up a list. "-" is standard
 * input. Unless they are to be binary they go as they stand, right or wrong. */
BD_MUST_USE bd_status bd_messages_add_file(bd_messages *messages, const char *path, bd_error *err);

/* Adds a request made up from the model's metadata, with `extent` for each free axis but the first. */
BD_MUST_USE bd_status bd_messages_add_sample(bd_messages *messages, const bd_bytes *metadata, int64_t extent,
                                             bd_error *err);

void bd_messages_release(bd_messages *messages);
