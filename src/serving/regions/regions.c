#include "serving/regions/regions.h"

#include <sys/resource.h>
#include <unistd.h>

#include "base/lock.h"
#include "serving/regions/object.h"

enum {
    MOST_REGIONS = 4096,
    FILES_DIVISOR = 4,
};

struct bd_regions {
    pthread_mutex_t lock;
    size_t limit;
    atomic_size_t open_count; /* also those that are unregistered, but still used by a request */
    size_t count;
    bd_region *sorted[]; /* by owner, then by name */
};

bd_status bd_regions_new(bd_regions **out, bd_error *err)
{
    struct rlimit files = {0};
    getrlimit(RLIMIT_NOFILE, &files);
    size_t limit = BD_MIN(files.rlim_max / FILES_DIVISOR, MOST_REGIONS);
    bd_regions *regions = calloc(1, sizeof *regions + limit * sizeof(bd_region *));
    if (!regions)
        return bd_no_memory(err);
    pthread_mutex_init(&regions->lock, NULL);
    regions->limit = limit;
    *out = regions;
    return BD_OK;
}

void bd_regions_free(bd_regions *regions)
{
    if (!regions)
        return;
    while (regions->count)
        bd_region_unref(regions->sorted[--regions->count]);
    pthread_mutex_destroy(&regions->lock);
    free(regions);
}

size_t bd_regions_limit(const bd_regions *regions)
{
    return regions ? regions->limit : 0;
}

bd_status bd_regions_check_allowed(const bd_regions *regions, bd_error *err)
{
    return regions ? BD_OK
                   : bd_fail(err, BD_UNSUPPORTED,
                             "shared memory needs allow_shared_memory = true in [server]; without it, send "
                             "tensors in the request");
}

static int compare(const bd_region *region, uint64_t owner, nd_string name)
{
    if (region->scope.owner != owner)
        return region->scope.owner < owner ? -1 : 1;
    nd_string own = region->info.name;
    int order = name.size ? memcmp(own.bytes, name.bytes, BD_MIN(own.size, name.size)) : 0;
    return order ? order : (own.size > name.size) - (own.size < name.size);
}

/* Where the name is or would be. These two need the lock. */
static size_t place_of(bd_region_scope scope, nd_string name)
{
    size_t low = 0;
    for (size_t high = scope.all->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (compare(scope.all->sorted[middle], scope.owner, name) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The region at a place if it is the caller's and has that name, or any name for an empty one; or NULL. */
static bd_region *match_at(bd_region_scope scope, size_t place, nd_string name)
{
    bd_region *region = place < scope.all->count ? scope.all->sorted[place] : NULL;
    if (!region || region->scope.owner != scope.owner)
        return NULL;
    return !name.size || compare(region, scope.owner, name) == 0 ? region : NULL;
}

/* Takes the reference if it succeeds. */
static bd_status insert(bd_region *region, bd_error *err)
{
    bd_regions *all = region->scope.all;
    BD_LOCK(&all->lock);
    size_t place = place_of(region->scope, region->info.name);
    if (match_at(region->scope, place, region->info.name))
        return bd_fail(err, BD_INVALID, "it is already registered; unregister it first");
    for (size_t i = 0; i < all->count; i++) {
        const bd_region *other = all->sorted[i];
        if (other->scope.owner != region->scope.owner && other->device == region->device &&
            other->inode == region->inode)
            return bd_fail(err, BD_FORBIDDEN, "the object \"%s\" is registered with another API key",
                           bd_quote(region->info.key).text);
    }
    memmove(all->sorted + place + 1, all->sorted + place, (all->count++ - place) * sizeof(bd_region *));
    all->sorted[place] = region;
    return BD_OK;
}

static bd_status add(bd_region_scope scope, const bd_region_info *info, bd_error *err)
{
    if (info->name.size == 0)
        return bd_fail(err, BD_INVALID, "expected a name that is not empty");
    BD_TRY(bd_object_check_key(info->key, err));
    bd_region *region = malloc(sizeof *region + info->name.size + info->key.size + 1);
    if (!region)
        return bd_no_memory(err);
    *region = (bd_region){*info, scope, .descriptor = -1, .references = 1};
    region->info.name.bytes = memcpy(region->text, info->name.bytes, info->name.size);
    region->info.key.bytes = memcpy(region->text + info->name.size, info->key.bytes, info->key.size);
    region->text[info->name.size + info->key.size] = '\0';

    bd_status status = scope.all->open_count++ < scope.all->limit
                           ? bd_object_open(region, err)
                           : bd_fail(err, BD_OVERLOADED,
                                     "the server has %zu regions, which is its limit; unregister some, or "
                                     "put several tensors in one",
                                     scope.all->limit);
    if (status == BD_OK)
        status = insert(region, err);
    if (status != BD_OK)
        bd_region_unref(region);
    return status;
}

bd_status bd_region_register(bd_region_scope scope, const bd_region_info *info, bd_error *err)
{
    return add(scope, info, err) == BD_OK
               ? BD_OK
               : bd_error_prefix(err, "shared memory region \"%s\"", bd_quote(info->name).text);
}

static bd_region *take_first(bd_region_scope scope, nd_string name)
{
    bd_regions *all = scope.all;
    BD_LOCK(&all->lock);
    size_t place = place_of(scope, name);
    bd_region *region = match_at(scope, place, name);
    if (region)
        memmove(all->sorted + place, all->sorted + place + 1, (--all->count - place) * sizeof(bd_region *));
    return region;
}

/* One by one, so that each is closed with the lock let go. */
void bd_region_unregister(bd_region_scope scope, nd_string name)
{
    bd_region *region;
    for (size_t left = name.size ? 1 : scope.all->limit; left && (region = take_first(scope, name)); left--)
        bd_region_unref(region);
}

void bd_regions_each(bd_region_scope scope, void (*visit)(const bd_region_info *info, void *context),
                     void *context)
{
    const nd_string any = {0};
    BD_LOCK(&scope.all->lock);
    for (size_t place = place_of(scope, any); match_at(scope, place, any); place++)
        visit(&scope.all->sorted[place]->info, context);
}

bd_status bd_region_find(bd_region_scope scope, nd_string name, bd_region **out, bd_error *err)
{
    BD_LOCK(&scope.all->lock);
    bd_region *region = name.size ? match_at(scope, place_of(scope, name), name) : NULL;
    if (!region)
        return bd_fail(err, BD_NOT_FOUND, "there is no shared memory region \"%s\"; register it first",
                       bd_quote(name).text);
    region->references++;
    *out = region;
    return BD_OK;
}

void bd_region_unref(bd_region *region)
{
    if (!region || --region->references > 0)
        return;
    if (region->descriptor >= 0)
        close(region->descriptor);
    region->scope.all->open_count--;
    free(region);
}
