/* src/model/import/common/hash.h: uthash for items from malloc, with failed allocations reported. */
#pragma once

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#include "base/status.h"
#include "base/util.h"

/* Yields a status. The table takes the item, or on failure it is freed. The key is borrowed. */
#define BD_HASH_ADD(table, key, key_size, item, err)                                                         \
    ({                                                                                                       \
        HASH_ADD_KEYPTR(hh, table, key, key_size, item);                                                     \
        (item)->hh.tbl ? BD_OK : (free(item), bd_no_memory(err));                                            \
    })

/* Frees the table and its items. */
#define BD_HASH_FREE(table)                                                                                  \
    do {                                                                                                     \
        __typeof__(table) item_ = (table), next_;                                                            \
        HASH_CLEAR(hh, table);                                                                               \
        for (; item_; item_ = next_) {                                                                       \
            next_ = item_->hh.next;                                                                          \
            free(item_);                                                                                     \
        }                                                                                                    \
    } while (0)
