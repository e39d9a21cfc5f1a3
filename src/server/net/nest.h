/* src/server/net/nest.h: pages for the state that a library gives each connection. That is mostly zeros, so
 * an idle connection packs the rest away and gives the pages back. The library is none the wiser, since they
 * return at the same addresses. A nest is all zeros at first, and is for one thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    BD_QUIET_MS = 200 /* before a connection packs */
};

typedef struct bd_nest {
    uint8_t *pages;
    uint8_t *packed; /* NULL unless it is packed */
    uint32_t size, used;
    bool is_sealed; /* its user sets this to have no more blocks given out */
} bd_nest;

/* False if there is no memory. */
bool bd_nest_map(bd_nest *nest, size_t size);

/* A block that lasts as long as the nest, or NULL if there is no room. */
void *bd_nest_take(bd_nest *nest, size_t size);

/* How much of the blocks lies from `pointer` on; 0 if that is outside them. */
size_t bd_nest_room_from(const bd_nest *nest, const void *pointer);

/* The blocks may not be touched from one until the other. Packing may do nothing. */
void bd_nest_pack(bd_nest *nest);
void bd_nest_unpack(bd_nest *nest);

/* Once it is unpacked. */
void bd_nest_release(bd_nest *nest);
