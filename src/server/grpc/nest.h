/* src/server/grpc/nest.h: the memory that an nghttp2 session is born with. That is 26 KiB, nearly all zeros,
 * so an idle connection packs the rest away and gives the pages back. nghttp2 is none the wiser, since they
 * return at the same addresses. */
#pragma once

#include <nghttp2/nghttp2.h>
#include <stdbool.h>

typedef struct bd_nest {
    char *pages;
    size_t size, used;
    bool is_filling;
    struct bd_packed_line *packed; /* NULL unless it is packed */
    size_t packed_count;
} bd_nest;

/* A server's session, which borrows *nest, all zeros at first. NULL if there is no memory. */
nghttp2_session *bd_nest_new_session(bd_nest *nest, const nghttp2_session_callbacks *callbacks, void *context,
                                     const nghttp2_option *options);

/* The session may not be touched from one until the other. `spent` is a part of the nest that need not be
 * kept, or anything outside it. Packing may do nothing. */
void bd_nest_pack(bd_nest *nest, void *spent, size_t spent_size);
void bd_nest_unpack(bd_nest *nest);

/* Once it is unpacked, and the session deleted. */
void bd_nest_release(bd_nest *nest);
