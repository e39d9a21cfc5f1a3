#include "serving/infer/tensor_shared.h"

#include <inttypes.h>

#include "serving/infer/tensor_binary.h"
#include "serving/regions/object.h"

bd_status bd_shared_refuse_key(nd_string key, bd_error *err)
{
    return bd_fail(err, BD_INVALID,
                   "unknown parameter \"%s\"; expected " BD_SHARED_REGION ", " BD_SHARED_SIZE
                   " or " BD_SHARED_OFFSET,
                   bd_quote(key).text);
}

/* The caller drops *out whatever happens. */
static bd_status find_place(const bd_infer *infer, const bd_shared_place *place, bd_region **out,
                            bd_error *err)
{
    BD_TRY(bd_regions_check_allowed(infer->regions.all, err));
    if (!place->region.size || !place->has_size)
        return bd_fail(err, BD_INVALID, "shared memory needs the parameter \"%s\"",
                       place->region.size ? BD_SHARED_SIZE : BD_SHARED_REGION);
    BD_TRY(bd_region_find(infer->regions, place->region, out, err));
    return bd_region_check_range(*out, place->offset, place->size, err);
}

bd_status bd_shared_read(bd_infer *infer, nd_array *slot, const bd_shared_place *place, bd_error *err)
{
    BD_AUTO(bd_region) region = NULL;
    BD_TRY(find_place(infer, place, &region, err));
    if (slot->dtype != ND_STRING && place->size != bd_binary_size(slot))
        return bd_fail(
            err, BD_INVALID, "expected a \"" BD_SHARED_SIZE "\" of %zu for %s %s, but got %" PRIu64,
            bd_binary_size(slot), nd_dtype_name(slot->dtype), nd_shape_text(&slot->shape).text, place->size);
    nd_buffer *copy;
    BD_TRY(bd_reserve(infer->memory, place->size, err));
    BD_TRY(nd_buffer_new(place->size, &copy, err));
    bd_status status = bd_region_read(region, place->offset, nd_buffer_data(copy), place->size, err);
    if (status == BD_OK)
        status = bd_binary_read(infer, slot, (nd_string){nd_buffer_data(copy), place->size}, copy, err);
    nd_buffer_release(copy);
    return status;
}

bd_status bd_shared_redirect(bd_infer *infer, const bd_shared_place *place, bd_error *err)
{
    bd_wanted_output *wanted = &infer->wanted[infer->wanted_count - 1];
    wanted->is_binary = false;
    wanted->shared.offset = place->offset;
    wanted->shared.size = place->size;
    return find_place(infer, place, &wanted->shared.region, err);
}

static bd_status check_room(const bd_wanted_output *wanted, const nd_array *output, bd_error *err)
{
    size_t size = bd_binary_size(output);
    if (size <= wanted->shared.size)
        return BD_OK;
    return bd_fail(err, BD_INVALID, "%s %s takes %zu bytes, but its \"" BD_SHARED_SIZE "\" is %" PRIu64,
                   nd_dtype_name(output->dtype), nd_shape_text(&output->shape).text, size,
                   wanted->shared.size);
}

static bd_status write_output(const bd_wanted_output *wanted, const nd_array *output, bd_error *err)
{
    BD_AUTO_BYTES strings = {0};
    nd_string bytes = {output->data, bd_binary_size(output)};
    if (output->dtype == ND_STRING) {
        bd_binary_write(&strings, output);
        if (strings.has_failed)
            return bd_no_memory(err);
        bytes = bd_view(&strings);
    }
    return bd_region_write(wanted->shared.region, wanted->shared.offset, bytes, err);
}

static bd_status for_each_shared(const bd_infer *infer,
                                 bd_status (*act)(const bd_wanted_output *, const nd_array *, bd_error *),
                                 bd_error *err)
{
    for (size_t i = 0; i < infer->wanted_count; i++) {
        const bd_wanted_output *wanted = &infer->wanted[i];
        if (wanted->shared.region && act(wanted, &infer->outputs[wanted->index], err) != BD_OK)
            return bd_error_prefix(err, "output \"%s\"", infer->signature->outputs[wanted->index].name);
    }
    return BD_OK;
}

bd_status bd_shared_deliver(const bd_infer *infer, bd_error *err)
{
    BD_TRY(for_each_shared(infer, check_room, err));
    return for_each_shared(infer, write_output, err);
}
