/* src/core/buffer.c: buffers, and the cache of size classes that they come from. */
#include "core/buffer.h"

#include <malloc.h>
#include <pthread.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "base/util.h"
#include "core/block.h"

/* Under AddressSanitizer every block comes from malloc, and only the bytes asked for may be touched. */
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define IS_SANITIZED true
#else
#define IS_SANITIZED false
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)0)
#endif

enum {
    ALIGNMENT = 64, /* also the room for a block's header, which precedes its data */
    MAPPED_BYTES = 64 << 10,
    HUGE_PAGE_BYTES = 4 << 20,
};

/* Each class keeps its own figures under its own lock, so threads meet only over equal sizes. */
typedef struct shelf {
    alignas(ALIGNMENT) pthread_mutex_t lock;
    nd_buffer *cached;
    uint64_t hits, misses;
    size_t live_bytes, live_blocks;
} shelf;

static shelf shelves[ND_CLASS_COUNT] = {[0 ... ND_CLASS_COUNT - 1] = {.lock = PTHREAD_MUTEX_INITIALIZER}};
static alignas(ALIGNMENT) atomic_size_t cached_bytes;
alignas(ALIGNMENT) struct nd_cache_settings nd_cache_settings = {ND_CACHE_ALL, ND_DEFAULT_CACHE_BYTES,
                                                                 ND_DEFAULT_BLOCK_BYTES};
static _Atomic uint64_t successes_to_allow, failures_to_inject;

const char *const nd_allocation_names[ND_ALLOCATION_COUNT] = {"cache_all", "cache_host", "direct"};

/* A large block is mapped, so what its class adds to the size is never resident. */
static bool is_mapped(size_t capacity)
{
    return capacity >= MAPPED_BYTES && !IS_SANITIZED;
}

static bool count_down(_Atomic uint64_t *counter)
{
    uint64_t left = atomic_load(counter);
    while (left && !atomic_compare_exchange_weak(counter, &left, left - 1))
        ;
    return left != 0;
}

static nd_buffer *ask_system(size_t capacity, size_t bytes)
{
    if (!count_down(&successes_to_allow) && count_down(&failures_to_inject))
        return NULL;
    if (!is_mapped(capacity))
        return aligned_alloc(ALIGNMENT, ALIGNMENT + capacity);
    void *block =
        mmap(NULL, ALIGNMENT + capacity, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED)
        return NULL;
    if (bytes >= HUGE_PAGE_BYTES)
        madvise(block, bytes, MADV_HUGEPAGE);
    return block;
}

static void return_to_system(nd_buffer *block)
{
    size_t capacity = nd_class_bytes(block->size_class);
    if (is_mapped(capacity))
        munmap(block, ALIGNMENT + capacity);
    else
        free(block);
}

static nd_buffer *take_cached(shelf *from, size_t bytes)
{
    pthread_mutex_lock(&from->lock);
    nd_buffer *block = from->cached;
    if (block) {
        from->cached = block->next;
        from->hits++;
        from->live_blocks++;
        from->live_bytes += bytes;
        atomic_fetch_sub_explicit(&cached_bytes, nd_class_bytes(block->size_class), memory_order_relaxed);
    }
    pthread_mutex_unlock(&from->lock);
    return block;
}

static nd_buffer *take_new(int size_class, size_t bytes)
{
    size_t capacity = nd_class_bytes(size_class);
    nd_buffer *block = ask_system(capacity, bytes);
    if (!block) {
        nd_allocator_trim();
        block = ask_system(capacity, bytes);
    }
    if (!block)
        return NULL;
    *block = (nd_buffer){.data = (char *)block + ALIGNMENT, .size_class = size_class};
    ASAN_POISON_MEMORY_REGION(block->data, capacity);

    shelf *from = &shelves[size_class];
    pthread_mutex_lock(&from->lock);
    from->misses++;
    from->live_blocks++;
    from->live_bytes += bytes;
    pthread_mutex_unlock(&from->lock);
    return block;
}

static bool reserve_in_cache(size_t capacity)
{
    if (nd_cache_settings.model == ND_DIRECT || capacity > nd_cache_settings.block_cap)
        return false;
    size_t cached = atomic_load_explicit(&cached_bytes, memory_order_relaxed);
    while (cached + capacity <= nd_cache_settings.cache_cap)
        if (atomic_compare_exchange_weak(&cached_bytes, &cached, cached + capacity))
            return true;
    return false;
}

static void give_back(nd_buffer *block)
{
    ASAN_POISON_MEMORY_REGION(block->data, nd_class_bytes(block->size_class));
    shelf *to = &shelves[block->size_class];
    pthread_mutex_lock(&to->lock);
    to->live_blocks--;
    to->live_bytes -= block->bytes;
    bool is_kept = reserve_in_cache(nd_class_bytes(block->size_class));
    if (is_kept) {
        block->next = to->cached;
        to->cached = block;
    }
    pthread_mutex_unlock(&to->lock);
    if (!is_kept)
        return_to_system(block);
}

bd_status nd_buffer_new(size_t bytes, nd_buffer **out, bd_error *err)
{
    int size_class = nd_class_of(bytes);
    nd_buffer *block = NULL;
    if (size_class < ND_CLASS_COUNT) {
        block = take_cached(&shelves[size_class], bytes);
        if (!block)
            block = take_new(size_class, bytes);
    }
    if (!block)
        return bd_fail(err, BD_NO_MEMORY, "out of memory for %zu bytes", bytes);
    atomic_init(&block->references, 1);
    block->bytes = bytes;
    ASAN_UNPOISON_MEMORY_REGION(block->data, bytes);
    *out = block;
    return BD_OK;
}

bd_status nd_buffer_adopt(void *data, void (*release)(void *data), nd_buffer **out, bd_error *err)
{
    nd_buffer *buffer = malloc(sizeof *buffer);
    if (!buffer)
        return bd_no_memory(err);
    *buffer = (nd_buffer){.references = 1, .data = data, .release = release};
    *out = buffer;
    return BD_OK;
}

void *nd_buffer_data(const nd_buffer *buffer)
{
    return buffer->data;
}

size_t nd_buffer_capacity(const nd_buffer *buffer)
{
    return buffer->release || IS_SANITIZED ? buffer->bytes : nd_class_bytes(buffer->size_class);
}

bool nd_buffer_is_unique(const nd_buffer *buffer)
{
    return atomic_load_explicit(&buffer->references, memory_order_acquire) == 1;
}

nd_buffer *nd_buffer_retain(nd_buffer *buffer)
{
    if (buffer)
        atomic_fetch_add_explicit(&buffer->references, 1, memory_order_relaxed);
    return buffer;
}

void nd_buffer_release(nd_buffer *buffer)
{
    if (!buffer)
        return;
    if (!nd_buffer_is_unique(buffer) &&
        atomic_fetch_sub_explicit(&buffer->references, 1, memory_order_acq_rel) != 1)
        return;
    if (buffer->release) {
        buffer->release(buffer->data);
        free(buffer);
    } else if (buffer->device) {
        nd_heap_take_back(buffer);
    } else {
        give_back(buffer);
    }
}

void nd_allocator_trim(void)
{
    for (int size_class = 0; size_class < ND_CLASS_COUNT; size_class++) {
        pthread_mutex_lock(&shelves[size_class].lock);
        nd_buffer *block = BD_TAKE(shelves[size_class].cached);
        pthread_mutex_unlock(&shelves[size_class].lock);
        while (block) {
            nd_buffer *next = block->next;
            cached_bytes -= nd_class_bytes(size_class);
            return_to_system(block);
            block = next;
        }
    }
    nd_heaps_trim();
    malloc_trim(0);
}

void nd_allocator_set_model(nd_allocation model)
{
    nd_cache_settings.model = model;
    nd_allocator_trim();
}

void nd_allocator_set_caps(size_t cache_bytes, size_t block_bytes)
{
    nd_cache_settings.cache_cap = cache_bytes;
    nd_cache_settings.block_cap = block_bytes;
    nd_allocator_trim();
}

nd_allocator_stats nd_allocator_read_stats(void)
{
    nd_allocator_stats stats = {.cached_bytes = cached_bytes};
    for (shelf *each = shelves; each < shelves + ND_CLASS_COUNT; each++) {
        pthread_mutex_lock(&each->lock);
        stats.hits += each->hits;
        stats.misses += each->misses;
        stats.live_bytes += each->live_bytes;
        stats.live_blocks += each->live_blocks;
        pthread_mutex_unlock(&each->lock);
    }
    return stats;
}

void nd_allocator_inject_failures(uint64_t successes, uint64_t failures)
{
    successes_to_allow = successes;
    failures_to_inject = failures;
}
