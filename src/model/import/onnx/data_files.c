#include "model/import/onnx/data_files.h"

#include <argz.h>
#include <limits.h>
#include <string.h>

#include "model/import/onnx/decode.h"
#include "model/import/onnx/file.h"

#define LOCATION_KEY "location"

typedef struct search {
    bd_wire *wire;
    char *locations;
    size_t size;
    size_t last; /* where the latest begins: most tensors lie in the file of the one before */
} search;

/* Text that is too long for a path reads as empty. */
static bd_status read_text(bd_wire *wire, bd_span span, char out[PATH_MAX], bd_error *err)
{
    if (bd_span_size(span) >= PATH_MAX)
        span.end = span.begin;
    out[bd_span_size(span)] = '\0';
    return bd_wire_copy(wire, span, out, err);
}

/* Not inlined, or its buffers would be in every frame of the recursion. */
__attribute__((noinline)) static bd_status take_entry(search *s, bd_span entry, bd_error *err)
{
    enum {
        KEY = 1,
        VALUE = 2
    };
    char key[PATH_MAX], value[PATH_MAX];
    *key = *value = '\0';
    while (bd_span_size(entry) > 0) {
        bd_wire_field field;
        BD_TRY(bd_wire_take_field(s->wire, &entry, &field, err));
        if (field.number == KEY || field.number == VALUE)
            BD_TRY(read_text(s->wire, field.payload, field.number == KEY ? key : value, err));
    }
    if (strcmp(key, LOCATION_KEY) != 0 || !*value || (s->size && strcmp(s->locations + s->last, value) == 0))
        return BD_OK;
    s->last = s->size;
    return argz_add(&s->locations, &s->size, value) == 0 ? BD_OK : bd_no_memory(err);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static bd_status search_message(search *s, const ProtobufCMessageDescriptor *descriptor, bd_span message,
                                int depth, bd_error *err)
{
    /* The schema has such entries only in a tensor's external_data. */
    if (descriptor == &onnx__string_string_entry_proto__descriptor)
        return take_entry(s, message, err);
    while (depth <= BD_ONNX_MAX_MESSAGE_DEPTH && bd_span_size(message) > 0) {
        bd_wire_field field;
        BD_TRY(bd_wire_take_field(s->wire, &message, &field, err));
        if (bd_span_size(field.payload) == 0)
            continue;
        const ProtobufCFieldDescriptor *known =
            protobuf_c_message_descriptor_get_field(descriptor, field.number);
        if (known && known->type == PROTOBUF_C_TYPE_MESSAGE)
            BD_TRY(search_message(s, known->descriptor, field.payload, depth + 1, err));
    }
    return BD_OK;
}

bd_status bd_onnx_list_data_files(const char *path, char **locations, size_t *size, bd_error *err)
{
    __attribute__((cleanup(bd_onnx_files_release))) bd_onnx_files files = {.model.fd = -1};
    BD_TRY(bd_onnx_files_open(&files, path, err));
    search s = {.wire = &files.model};
    bd_span whole = {0, files.model.size};
    if (search_message(&s, &onnx__model_proto__descriptor, whole, 0, err) == BD_NO_MEMORY) {
        free(s.locations);
        return BD_NO_MEMORY;
    }
    *locations = s.locations;
    *size = s.size;
    return BD_OK;
}
