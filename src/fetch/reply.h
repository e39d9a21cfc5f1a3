/* src/fetch/reply.h: reads the heads of the hub's replies to one request, through its redirects. A value that
 * is malformed is left out, so a commit or a checksum here is always safe as a file's name. */
#pragma once

#include <stdint.h>

#include "fetch/address.h"

enum {
    BD_HF_UNKNOWN = -1 /* of a number that no header gave */
};

typedef struct bd_hf_reply {
    /* Of the latest head. */
    int status;
    int64_t length, range_start, range_total, retry_after_s;
    char etag[BD_HF_HASH_SIZE];
    char error_code[32], error_message[200];

    /* Of the first head to give them. The hub says these as it redirects, and the storage behind it does not.
     */
    char commit[BD_HF_HASH_SIZE], linked_etag[BD_HF_HASH_SIZE];
    int64_t linked_size;
} bd_hf_reply;

void bd_hf_reply_init(bd_hf_reply *reply);

/* Takes a status line or a header, with its line end. Returns whether it was the empty line after a head. */
bool bd_hf_reply_read(bd_hf_reply *reply, nd_string line);

/* A file of a repository. */
typedef struct bd_hf_file {
    char name[BD_HF_NAME_SIZE];
    char checksum[BD_HF_HASH_SIZE]; /* also the name of its blob */
    int64_t size;                   /* may be BD_HF_UNKNOWN */
} bd_hf_file;

/* Sets the checksum, which is empty if the replies gave none, and the size. */
void bd_hf_reply_describe(const bd_hf_reply *reply, bd_hf_file *file);
