#include "core/memory/block_cache.h"

#include <malloc.h>
#include <pthread.h>
#include <stdalign.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"

enum {
    HUGE_PAGE_BYTES = 4 << 20,
    /* A block from the cache may have a fifth of its pages resident and unused. That is left alone while no
     * more than this part of the limit is in use. */
    PLENTY_PARTS = 8,
    /* malloc keeps what is freed in the middle of its heap, until this part of the limit has been. */
    UNTRIMMED_PARTS = 64,
    WORTH_TRIMMING = 256 << 10,
};

_Static_assert(sizeof(nd_buffer) <= ND_BLOCK_HEADER, "the header precedes the data");

/* Each class keeps its own figures under its own lock, so threads meet only over equal sizes. */
typedef struct shelf {
    alignas(ND_BLOCK_HEADER) pthread_mutex_t lock;
    nd_buffer *cached; /* the most recently used first */
    uint64_t hits, misses;
    size_t live_bytes, live_blocks;
} shelf;

static shelf shelves[ND_CLASS_COUNT] = {[0 ... ND_CLASS_COUNT - 1] = {.lock = PTHREAD_MUTEX_INITIALIZER}};
static alignas(ND_BLOCK_HEADER) atomic_size_t cached_bytes;
static atomic_size_t untrimmed_bytes; /* freed to malloc since it last gave pages back */
alignas(ND_BLOCK_HEADER) struct nd_cache_settings nd_cache_settings = {ND_CACHE_ALL, ND_DEFAULT_CACHE_BYTES,
                                                                       ND_DEFAULT_BLOCK_BYTES};
static _Atomic(const nd_usage *) shared_usage;
static _Atomic uint32_t sweep_count;
static _Atomic uint64_t successes_to_allow, failures_to_inject;

const char *const nd_allocation_names[ND_ALLOCATION_COUNT] = {"cache_all", "cache_host", "direct"};

static bool count_down(_Atomic uint64_t *counter)
{
    uint64_t left = atomic_load(counter);
    while (left && !atomic_compare_exchange_weak(counter, &left, left - 1))
        ;
    return left != 0;
}

static nd_buffer *ask_system(int size_class, size_t bytes)
{
    size_t size = ND_BLOCK_HEADER + nd_class_bytes(size_class);
    if (!count_down(&successes_to_allow) && count_down(&failures_to_inject))
        return NULL;
    if (!nd_class_is_mapped(size_class))
        return aligned_alloc(ND_BLOCK_HEADER, size);
    void *block = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED)
        return NULL;
    if (bytes >= HUGE_PAGE_BYTES)
        madvise(block, bytes, MADV_HUGEPAGE);
    return block;
}

static void return_to_system(nd_buffer *block)
{
    size_t size = ND_BLOCK_HEADER + nd_class_bytes(block->size_class);
    if (nd_class_is_mapped(block->size_class)) {
        munmap(block, size);
    } else {
        atomic_fetch_add_explicit(&untrimmed_bytes, size, memory_order_relaxed);
        free(block);
    }
}

static void trim_heap(void)
{
    untrimmed_bytes = 0;
    malloc_trim(0);
}

/* For blocks that have been taken off their shelf. They count until they are gone, or another thread would
 * take their room meanwhile. */
static void evict(nd_buffer *first)
{
    for (nd_buffer *block = first, *next; block; block = next) {
        next = block->next;
        size_t bytes = nd_class_bytes(block->size_class);
        return_to_system(block);
        cached_bytes -= bytes;
    }
}

static nd_buffer *take_one_off(shelf *from)
{
    pthread_mutex_lock(&from->lock);
    nd_buffer *block = from->cached;
    if (block)
        from->cached = BD_TAKE(block->next);
    pthread_mutex_unlock(&from->lock);
    return block;
}

/* Resident memory is about to grow, by bytes that the usage already counts. The largest blocks go first, as
 * they make room in the fewest system calls. */
static void make_room(void)
{
    const nd_usage *usage = shared_usage;
    if (!usage)
        return;
    size_t limit = usage->limit, used = usage->used, room = limit - BD_MIN(used, limit);
    for (int size_class = ND_CLASS_COUNT - 1; size_class >= 0 && cached_bytes > room; size_class--)
        for (nd_buffer *block; cached_bytes > room && (block = take_one_off(&shelves[size_class]));)
            evict(block);
    if (untrimmed_bytes > BD_MAX(limit / UNTRIMMED_PARTS, WORTH_TRIMMING))
        trim_heap();
}

bool nd_memory_is_scarce(size_t more)
{
    const nd_usage *usage = shared_usage;
    return usage && usage->used + more > usage->limit / PLENTY_PARTS;
}

void nd_block_drop_pages(nd_buffer *block, size_t begin, size_t end)
{
    size_t page = (size_t)getpagesize();
    begin = (ND_BLOCK_HEADER + begin + page - 1) / page * page;
    end = (ND_BLOCK_HEADER + end) / page * page;
    if (nd_class_is_mapped(block->size_class) && begin < end)
        madvise((char *)block + begin, end - begin, MADV_DONTNEED);
}

void nd_block_avoid_huge_pages(nd_buffer *block, size_t end)
{
    if (nd_class_is_mapped(block->size_class))
        madvise(block, ND_BLOCK_HEADER + end, MADV_NOHUGEPAGE);
}

static nd_buffer *take_cached(int size_class, size_t bytes)
{
    shelf *from = &shelves[size_class];
    pthread_mutex_lock(&from->lock);
    nd_buffer *block = from->cached;
    if (block) {
        from->cached = block->next;
        from->hits++;
        from->live_blocks++;
        from->live_bytes += bytes;
        atomic_fetch_sub_explicit(&cached_bytes, nd_class_bytes(size_class), memory_order_relaxed);
    }
    pthread_mutex_unlock(&from->lock);
    return block;
}

static nd_buffer *take_new(int size_class, size_t bytes)
{
    make_room();
    nd_buffer *block = ask_system(size_class, bytes);
    if (!block) {
        nd_allocator_trim();
        block = ask_system(size_class, bytes);
    }
    if (!block)
        return NULL;
    *block = (nd_buffer){.data = (char *)block + ND_BLOCK_HEADER, .size_class = size_class};
    ASAN_POISON_MEMORY_REGION(block->data, nd_class_bytes(size_class));

    shelf *from = &shelves[size_class];
    pthread_mutex_lock(&from->lock);
    from->misses++;
    from->live_blocks++;
    from->live_bytes += bytes;
    pthread_mutex_unlock(&from->lock);
    return block;
}

/* A mapped block may have fewer pages than this use will touch, or more. */
static void use(nd_buffer *block, size_t bytes)
{
    if (bytes > block->touched_bytes) {
        if (block->touched_bytes > 0)
            make_room();
        block->touched_bytes = bytes;
    } else if (block->touched_bytes - bytes > bytes / 32 && nd_memory_is_scarce(0)) {
        nd_block_drop_pages(block, bytes, nd_class_bytes(block->size_class));
        block->touched_bytes = bytes;
    }
}

nd_buffer *nd_block_take(int size_class, size_t bytes)
{
    nd_buffer *block = take_cached(size_class, bytes);
    if (!block && !(block = take_new(size_class, bytes)))
        return NULL;
    if (nd_class_is_mapped(size_class))
        use(block, bytes);
    block->bytes = bytes;
    ASAN_UNPOISON_MEMORY_REGION(block->data, bytes);
    return block;
}

void nd_block_set_bytes(nd_buffer *block, size_t bytes)
{
    shelf *own = &shelves[block->size_class];
    pthread_mutex_lock(&own->lock);
    own->live_bytes += bytes - block->bytes;
    pthread_mutex_unlock(&own->lock);
    if (nd_class_is_mapped(block->size_class))
        use(block, bytes);
    block->bytes = bytes;
    ASAN_UNPOISON_MEMORY_REGION(block->data, bytes);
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

void nd_block_give_back(nd_buffer *block, bool may_keep)
{
    ASAN_POISON_MEMORY_REGION(block->data, nd_class_bytes(block->size_class));
    shelf *to = &shelves[block->size_class];
    pthread_mutex_lock(&to->lock);
    to->live_blocks--;
    to->live_bytes -= block->bytes;
    bool is_kept = may_keep && reserve_in_cache(nd_class_bytes(block->size_class));
    if (is_kept) {
        block->last_sweep = atomic_load_explicit(&sweep_count, memory_order_relaxed);
        block->next = to->cached;
        to->cached = block;
    }
    pthread_mutex_unlock(&to->lock);
    if (!is_kept)
        return_to_system(block);
}

/* Takes off a shelf the blocks that have lain there through `sweeps` sweeps or more. */
static nd_buffer *take_off_older(shelf *from, uint32_t sweeps)
{
    pthread_mutex_lock(&from->lock);
    nd_buffer **link = &from->cached;
    while (*link && sweep_count - (*link)->last_sweep < sweeps)
        link = &(*link)->next;
    nd_buffer *older = BD_TAKE(*link);
    pthread_mutex_unlock(&from->lock);
    return older;
}

void nd_allocator_trim(void)
{
    for (shelf *each = shelves; each < shelves + ND_CLASS_COUNT; each++)
        evict(take_off_older(each, 0));
    if (nd_cache_settings.trim_devices)
        nd_cache_settings.trim_devices();
    trim_heap();
}

void nd_allocator_sweep(size_t freed_bytes)
{
    sweep_count++;
    for (shelf *each = shelves; each < shelves + ND_CLASS_COUNT; each++)
        evict(take_off_older(each, 2));
    untrimmed_bytes += freed_bytes;
    if (untrimmed_bytes > WORTH_TRIMMING)
        trim_heap();
}

bool nd_allocator_wants_sweep(void)
{
    return cached_bytes > 0 || untrimmed_bytes > WORTH_TRIMMING;
}

void nd_allocator_share(const nd_usage *usage)
{
    shared_usage = usage;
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
