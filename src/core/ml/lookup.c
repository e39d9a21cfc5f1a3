#include "core/ml/lookup.h"

#include <math.h>
#include <string.h>

#include "base/util.h"

/* Sorted and searched, so that no input is slower than another. */
typedef struct entry {
    int64_t number;    /* an integer, a float's bits, or a string's size */
    const char *bytes; /* NULL but for strings */
    int64_t position;
} entry;

struct nd_lookup {
    bool has_float_keys;
    size_t count;
    entry entries[];
};

static bool read_float(double x, bool has_float_keys, entry *out)
{
    if (has_float_keys) {
        x = isnan(x) ? NAN : x + 0.0; /* one NaN and one zero */
        memcpy(&out->number, &x, sizeof x);
        return true;
    }
    bool fits = x >= -0x1p63 && x < 0x1p63;
    out->number = fits ? (int64_t)x : 0;
    return fits;
}

/* False if no key can equal it. */
static bool read_element(const nd_array *x, int64_t index, bool has_float_keys, entry *out)
{
    *out = (entry){.position = index};
    switch (x->dtype) {
    case ND_F32:
        return read_float(((const float *)x->data)[index], has_float_keys, out);
    case ND_F64:
        return read_float(((const double *)x->data)[index], has_float_keys, out);
    case ND_I16:
        out->number = ((const int16_t *)x->data)[index];
        return true;
    case ND_I32:
        out->number = ((const int32_t *)x->data)[index];
        return true;
    case ND_I64:
        out->number = ((const int64_t *)x->data)[index];
        return true;
    case ND_STRING:
        out->number = (int64_t)((const nd_string *)x->data)[index].size;
        out->bytes = out->number ? ((const nd_string *)x->data)[index].bytes : NULL;
        return true;
    default:
        return false;
    }
}

static int compare_keys(const void *left, const void *right)
{
    const entry *a = left;
    const entry *b = right;
    if (a->number != b->number)
        return a->number < b->number ? -1 : 1;
    return a->bytes && b->bytes ? memcmp(a->bytes, b->bytes, (size_t)a->number) : 0;
}

static int compare_entries(const void *left, const void *right)
{
    int order = compare_keys(left, right);
    return order ? order : ((const entry *)left)->position < ((const entry *)right)->position ? -1 : 1;
}

bd_status nd_lookup_new(const nd_array *keys, nd_lookup **out, bd_error *err)
{
    if (!(ND_TYPE(keys->dtype) & ND_LOOKUP_TYPES))
        return bd_fail(err, BD_UNSUPPORTED, "keys of type %s are not supported", nd_dtype_name(keys->dtype));
    size_t count = (size_t)nd_count(keys);
    nd_lookup *lookup = calloc(1, sizeof *lookup + count * sizeof(entry));
    if (!lookup)
        return bd_no_memory(err);
    lookup->has_float_keys = ND_TYPE(keys->dtype) & ND_FLOATS;
    entry *entries = lookup->entries;
    for (size_t i = 0; i < count; i++)
        read_element(keys, (int64_t)i, lookup->has_float_keys, &entries[i]);
    qsort(entries, count, sizeof(entry), compare_entries);
    for (size_t i = 0; i < count; i++)
        if (i + 1 == count || compare_keys(&entries[i], &entries[i + 1]) != 0)
            entries[lookup->count++] = entries[i];
    *out = lookup;
    return BD_OK;
}

void nd_lookup_free(nd_lookup *lookup)
{
    free(lookup);
}

int64_t nd_lookup_find(const nd_lookup *lookup, const nd_array *x, int64_t index)
{
    entry wanted;
    if (!read_element(x, index, lookup->has_float_keys, &wanted))
        return -1;
    const entry *found = bsearch(&wanted, lookup->entries, lookup->count, sizeof(entry), compare_keys);
    return found ? found->position : -1;
}
