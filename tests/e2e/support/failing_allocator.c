/* Preloaded into batchd, it fails allocations on demand, those of libraries included, and counts the blocks
 * that are live. The test steers it through the shared file $FAILING_ALLOCATOR. */
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* As mixture.py has it. */
typedef struct panel {
    _Atomic int64_t successes, failures; /* still to come, in this order */
    _Atomic int64_t live;
    _Atomic int64_t only_growth; /* leaves all but realloc alone */
} panel;

static panel at_start, *shared = &at_start;

/* NEXT(name) is the function that this file hides: the sanitizer's, or else glibc's. dlsym cannot be asked,
 * because it allocates while the sanitizer starts. */
#define DECLARE_NEXT(name) extern __typeof__(name) __libc_##name, __interceptor_##name __attribute__((weak))
#define NEXT(name) (__interceptor_##name ? __interceptor_##name : __libc_##name)
DECLARE_NEXT(malloc);
DECLARE_NEXT(calloc);
DECLARE_NEXT(memalign);
DECLARE_NEXT(realloc);
DECLARE_NEXT(free);

__attribute__((constructor)) static void share_panel(void)
{
    const char *path = getenv("FAILING_ALLOCATOR");
    int file = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared == MAP_FAILED)
        abort();
    close(file);
}

static bool count_down(_Atomic int64_t *counter)
{
    int64_t left = *counter;
    while (left && !atomic_compare_exchange_weak(counter, &left, left - 1))
        continue;
    return left;
}

static bool must_fail_to_grow(void)
{
    if (!shared->failures || count_down(&shared->successes) || !count_down(&shared->failures))
        return false;
    errno = ENOMEM;
    return true;
}

static bool must_fail(void)
{
    return !shared->only_growth && must_fail_to_grow();
}

static void *counted(void *block)
{
    shared->live += block != NULL;
    return block;
}

void *malloc(size_t size)
{
    return must_fail() ? NULL : counted(NEXT(malloc)(size));
}

void *calloc(size_t count, size_t size)
{
    return must_fail() ? NULL : counted(NEXT(calloc)(count, size));
}

void *aligned_alloc(size_t alignment, size_t size)
{
    return must_fail() ? NULL : counted(NEXT(memalign)(alignment, size));
}

int posix_memalign(void **block, size_t alignment, size_t size)
{
    *block = aligned_alloc(alignment, size);
    return *block ? 0 : ENOMEM;
}

void *realloc(void *block, size_t size)
{
    if (size && must_fail_to_grow())
        return NULL;
    void *moved = counted(NEXT(realloc)(block, size));
    shared->live -= block && (moved || !size);
    return moved;
}

void free(void *block)
{
    shared->live -= block != NULL;
    NEXT(free)(block);
}

void *mmap(void *address, size_t size, int protection, int flags, int file, off_t offset)
{
    void *pages =
        must_fail() ? MAP_FAILED : (void *)syscall(SYS_mmap, address, size, protection, flags, file, offset);
    shared->live += pages != MAP_FAILED;
    return pages;
}

void *mmap64(void *, size_t, int, int, int, off64_t) __attribute__((alias("mmap")));

int munmap(void *address, size_t size)
{
    shared->live--;
    return (int)syscall(SYS_munmap, address, size);
}
