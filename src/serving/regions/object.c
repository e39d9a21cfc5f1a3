#include "serving/regions/object.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/threads/yield.h"

enum {
    PIECE_BYTES = 1 << 20
};

static bool fits(uint64_t offset, uint64_t size, uint64_t whole)
{
    return offset <= whole && size <= whole - offset;
}

bd_status bd_object_check_key(nd_string key, bd_error *err)
{
    nd_string name = key;
    while (bd_has_prefix(name, "/"))
        name = (nd_string){name.bytes + 1, name.size - 1};
    if (name.size == 0 || memchr(name.bytes, '/', name.size) || memchr(name.bytes, '\0', name.size) ||
        bd_string_is(name, ".") || bd_string_is(name, ".."))
        return bd_fail(err, BD_INVALID,
                       "expected a key as shm_open takes it, such as \"/tensors\": a name and not a path, "
                       "but got \"%s\"",
                       bd_quote(key).text);
    if (bd_has_prefix(name, "sem."))
        return bd_fail(err, BD_INVALID, "keys that begin with \"sem.\" name semaphores; choose another");
    return BD_OK;
}

static bd_status refuse_kind(const bd_region *region, bd_error *err)
{
    return bd_fail(err, BD_INVALID,
                   "\"%s\" is a link or a special file, but expected an object made by shm_open",
                   bd_quote(region->info.key).text);
}

static bd_status explain_open(const bd_region *region, int number, bd_error *err)
{
    if (number == ELOOP || number == EISDIR || number == EINVAL || number == ENXIO)
        return refuse_kind(region, err);
    bool is_exhausted = number == EMFILE || number == ENFILE || number == ENOMEM;
    return bd_fail(err, is_exhausted ? BD_OVERLOADED : BD_INVALID, "cannot open the object \"%s\": %s%s",
                   bd_quote(region->info.key).text, strerror(number),
                   number == ENOENT   ? "; the client must create it, in the /dev/shm that batchd sees"
                   : number == EACCES ? "; batchd's user must be allowed to read and write it"
                                      : "");
}

bd_status bd_object_open(bd_region *region, bd_error *err)
{
    /* A pipe or a lease would otherwise keep the call waiting. */
    region->descriptor = shm_open(region->info.key.bytes, O_RDWR | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY, 0);
    struct stat object;
    if (region->descriptor < 0 || fstat(region->descriptor, &object) != 0)
        return explain_open(region, errno, err);
    if (!S_ISREG(object.st_mode) || object.st_nlink > 1)
        return refuse_kind(region, err);
    if (!fits(region->info.offset, region->info.size, (uint64_t)object.st_size))
        return bd_fail(err, BD_INVALID,
                       "%" PRIu64 " bytes at offset %" PRIu64 " do not fit the object \"%s\", which has %jd",
                       region->info.size, region->info.offset, bd_quote(region->info.key).text,
                       (intmax_t)object.st_size);
    region->device = object.st_dev;
    region->inode = object.st_ino;
    return BD_OK;
}

bd_status bd_region_check_range(const bd_region *region, uint64_t offset, uint64_t size, bd_error *err)
{
    if (fits(offset, size, region->info.size))
        return BD_OK;
    return bd_fail(err, BD_INVALID,
                   "%" PRIu64 " bytes at offset %" PRIu64
                   " do not fit the shared memory region \"%s\", which has %" PRIu64,
                   size, offset, bd_quote(region->info.name).text, region->info.size);
}

/* `result` is what the system call gave: 0 past the object's end. */
static bd_status explain_copy(const bd_region *region, ssize_t result, bd_error *err)
{
    int number = errno;
    if (result == 0)
        return bd_fail(err, BD_INVALID, "the shared memory region \"%s\" has shrunk since it was registered",
                       bd_quote(region->info.name).text);
    return bd_fail(err, number == ENOSPC || number == ENOMEM ? BD_OVERLOADED : BD_INVALID,
                   "cannot use the shared memory region \"%s\": %s", bd_quote(region->info.name).text,
                   number == ENOSPC ? "/dev/shm is full" : strerror(number));
}

bd_status bd_region_read(const bd_region *region, uint64_t offset, char *out, size_t size, bd_error *err)
{
    uint64_t start = region->info.offset + offset;
    for (size_t done = 0; done < size; nd_yield()) {
        ssize_t result = TEMP_FAILURE_RETRY(
            pread(region->descriptor, out + done, BD_MIN(size - done, PIECE_BYTES), (off_t)(start + done)));
        if (result <= 0)
            return explain_copy(region, result, err);
        done += (size_t)result;
    }
    return BD_OK;
}

/* pwrite would extend an object that has shrunk, so its size is looked at before each piece. One that shrinks
 * between the two calls grows back, though never past the region's end. */
bd_status bd_region_write(const bd_region *region, uint64_t offset, nd_string bytes, bd_error *err)
{
    uint64_t start = region->info.offset + offset;
    for (size_t done = 0; done < bytes.size; nd_yield()) {
        struct stat object;
        ssize_t result = fstat(region->descriptor, &object);
        if (result == 0 && fits(start, bytes.size, (uint64_t)object.st_size))
            result =
                TEMP_FAILURE_RETRY(pwrite(region->descriptor, bytes.bytes + done,
                                          BD_MIN(bytes.size - done, PIECE_BYTES), (off_t)(start + done)));
        if (result <= 0)
            return explain_copy(region, result, err);
        done += (size_t)result;
    }
    return BD_OK;
}
