/* src/fetch/address.h: hf://ORG/NAME[@REVISION], and which names may become paths in the cache. Safe from any
 * thread. */
#pragma once

#include "base/status.h"
#include "base/text.h"

enum {
    BD_HF_ID_SIZE = 2 * 96 + 2, /* each of these with its zero */
    BD_HF_REVISION_SIZE = 201,
    BD_HF_NAME_SIZE = 512,
    BD_HF_HASH_SIZE = 65,
};

typedef struct bd_hf_address {
    char id[BD_HF_ID_SIZE];                                          /* ORG/NAME */
    char revision[BD_HF_REVISION_SIZE];                              /* a branch, a tag or a commit */
    char text[sizeof "hf://" + BD_HF_ID_SIZE + BD_HF_REVISION_SIZE]; /* the same however it was spelled */
} bd_hf_address;

/* Whether it is meant as one, and not as a path. */
static inline bool bd_hf_is_address(const char *text)
{
    return strncasecmp(text, "hf://", strlen("hf://")) == 0;
}

/* The message names `text`. */
BD_MUST_USE bd_status bd_hf_address_parse(const char *text, bd_hf_address *out, bd_error *err);

/* Whether it is an ORG/NAME that the hub allows. */
bool bd_hf_is_id(nd_string text);

/* Whether it is a SHA-1 or SHA-256 in lower-case hex, as commits and the names of blobs are. */
bool bd_hf_is_hash(const char *text);

/* Joins the two in `out`, leaving out empty and "." parts. False if the result is too long, holds a control
 * character or a backslash, or could lead out of the folder that it starts from. */
bool bd_hf_join(const char *folder, const char *name, char out[BD_HF_NAME_SIZE]);
