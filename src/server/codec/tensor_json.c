
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "core/ops/create.h"
#include "server/codec/rest.h"
#include "serving/format/halves.h"

typedef struct reader {
    bd_json *json;
    nd_dtype dtype;
    char *elements; /* FP16 and BF16 are read as FP32 */
    size_t element_size;
    size_t capacity, count; /* elements past the capacity are only counted */
} reader;

static void reject_float(const reader *r)
{
    char what[64];
    snprintf(what, sizeof what, "a number that fits %s", nd_dtype_name(r->dtype));
    bd_json_expected(r->json, what);
}

static double read_non_finite(const reader *r)
{
    bd_json *json = r->json;
    if (bd_json_take(json, "null") || bd_json_take(json, "NaN") || bd_json_take(json, "\"NaN\""))
        return NAN;
    if (bd_json_take(json, "Infinity") || bd_json_take(json, "\"Infinity\""))
        return INFINITY;
    if (!bd_json_take(json, "-Infinity") && !bd_json_take(json, "\"-Infinity\""))
        reject_float(r);
    return -INFINITY;
}

static void read_half(const reader *r, float *out)
{
    /* From these on a value rounds to infinity. */
    float limit = r->dtype == ND_F16 ? 65520.0F : 0x1.ffp127F;
    char *start = r->json->at;
    if (!bd_json_f32(r->json, out)) {
        *out = (float)read_non_finite(r);
    } else if (fabsf(*out) >= limit) {
        r->json->at = start;
        reject_float(r);
    }
}

static void read_integer(const reader *r, void *out)
{
    bool is_signed = ND_TYPE(r->dtype) & ND_SIGNED, is_negative;
    uint64_t highest = UINT64_MAX >> (64 - 8 * r->element_size + is_signed);
    uint64_t lowest = is_signed ? highest + 1 : 0, magnitude;
    char *start = r->json->at;
    if (bd_json_integer(r->json, &is_negative, &magnitude) && magnitude <= (is_negative ? lowest : highest)) {
        memcpy(out, &(uint64_t){is_negative ? 0 - magnitude : magnitude}, r->element_size);
        return;
    }
    char what[96];
    snprintf(what, sizeof what, "an integer that fits %s (%s%" PRIu64 " to %" PRIu64 ")",
             nd_dtype_name(r->dtype), is_signed ? "-" : "", lowest, highest);
    r->json->at = start;
    bd_json_expected(r->json, what);
}

static inline void read_element(reader *r)
{
    if (r->count++ >= r->capacity) {
        bd_json_skip(r->json);
        return;
    }
    void *out = r->elements + (r->count - 1) * r->element_size;
    if (r->dtype == ND_F32) {
        if (!bd_json_f32(r->json, out))
            *(float *)out = (float)read_non_finite(r);
    } else if (r->dtype == ND_F64) {
        if (!bd_json_f64(r->json, out))
            *(double *)out = read_non_finite(r);
    } else if (r->dtype == ND_BOOL) {
        *(uint8_t *)out = bd_json_bool(r->json, "true or false for BOOL");
    } else if (r->dtype == ND_STRING) {
        *(nd_string *)out = bd_json_string(r->json, "a string for BYTES");
    } else if (bd_is_half(r->dtype)) {
        read_half(r, out);
    } else {
        read_integer(r, out);
    }
}

static void read_list(reader *r)
{
    bd_json_enter(r->json, '[', "a list");
    while (bd_json_next(r->json, ']')) {
        if (r->dtype == ND_F32 && r->count < r->capacity)
            r->count += bd_json_f32_run(r->json, (float *)r->elements + r->count, r->capacity - r->count);
        if (bd_json_peek(r->json) == '[')
            read_list(r);
        else
            read_element(r);
    }
}

static bd_status read_tensor(bd_infer *infer, nd_array *slot, bd_json *json)
{
    size_t expected = (size_t)nd_count(slot);
    ND_AUTO wide = {0};
    reader r = {.json = json, .dtype = slot->dtype};

    /* An element and its comma take two bytes, so a shape that the text cannot fill gets no memory. */
    if (expected <= (size_t)(json->end - json->at + 1) / 2) {
        BD_TRY(bd_infer_allocate(infer, slot, json->err));
        if (bd_is_half(slot->dtype))
            BD_TRY(nd_empty(ND_F32, &slot->shape, ND_C, &wide, ND_HOST(json->err)));
        const nd_array *target = wide.buffer ? &wide : slot;
        r = (reader){json, slot->dtype, target->data, nd_dtype_size(target->dtype), expected, 0};
    }
    if (bd_json_peek(json) == '[')
        read_list(&r);
    else
        read_element(&r);

    BD_TRY(json->status);
    if (r.count != expected)
        return bd_fail(json->err, BD_INVALID, "expected %zu values for shape %s, but \"data\" has %zu",
                       expected, nd_shape_text(&slot->shape).text, r.count);
    if (slot->dtype == ND_STRING)
        return bd_infer_keep_strings(infer, slot, json->err);
    return wide.buffer ? bd_cast_quietly(&wide, slot, json->err) : BD_OK;
}

void bd_rest_read_data(bd_infer *infer, nd_array *slot, bd_json *json)
{
    BD_JSON_TRY(json, read_tensor(infer, slot, json));
}
