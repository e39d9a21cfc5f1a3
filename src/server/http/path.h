/* src/server/http/path.h: a URL's path, and the patterns that routes match it with. */
#pragma once

#include "server/http/parser.h"
#include "serving/repository/repository.h"

enum {
    BD_MOST_SEGMENTS = 8,
};

/* A pattern is a NULL-ended list of words and of these. */
extern const char BD_PATH_MODEL[];  /* a name, with or without /versions/N */
extern const char BD_PATH_PREFIX[]; /* /models and a name, or nothing */
extern const char BD_PATH_REGION[]; /* any one segment */
extern const char BD_PATH_REST[];   /* anything */

typedef struct bd_path {
    nd_string segments[BD_MOST_SEGMENTS + 1];
    size_t count;
    const bd_repository *repository; /* tells a hub id, which takes two segments, from a name and a word */
    bool prefers_hub_ids;            /* for a second try */

    /* Of the last match. Empty if it has none. */
    nd_string model, version, region;
    char hub_id[256];
} bd_path;

/* Leaves out the query, and the scheme and host that a proxy's client sends. */
nd_string bd_path_of(const bd_http_head *head);

/* Decodes it in place, and leaves out empty segments. */
void bd_path_split(const bd_http_head *head, const bd_repository *repository, bd_path *out);

bool bd_path_matches(bd_path *path, const char *const *pattern);
