#include <inttypes.h>
#include <stdio.h>

#include "server/codec/document.h"
#include "serving/format/tree.h"

/* NOLINTBEGIN(misc-no-recursion): as deep as the schema */
static void write_value(const bd_document *parent, const char *key, const ProtobufCFieldDescriptor *field,
                        const void *value)
{
    if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        bd_document object = bd_document_object(parent, key);
        bd_tree_write(*(ProtobufCMessage *const *)value, &object);
        bd_document_close(&object);
    } else if (field->type == PROTOBUF_C_TYPE_STRING) {
        bd_document_text(parent, key, *(char *const *)value);
    } else if (field->type == PROTOBUF_C_TYPE_ENUM && !parent->is_protobuf) {
        bd_document_text(parent, key,
                         protobuf_c_enum_descriptor_get_value(field->descriptor, *(const int *)value)->name);
    } else if (field->type == PROTOBUF_C_TYPE_BOOL) {
        bd_document_bool(parent, key, *(const protobuf_c_boolean *)value);
    } else if (field->type == PROTOBUF_C_TYPE_FLOAT) {
        bd_document_float(parent, key, *(const float *)value);
    } else if (field->type == PROTOBUF_C_TYPE_INT64) {
        bd_document_signed(parent, key, *(const int64_t *)value);
    } else {
        bd_document_unsigned(parent, key,
                             bd_field_size(field) == 8 ? *(const uint64_t *)value : *(const uint32_t *)value);
    }
}

static void write_json_entry(const bd_document *map, const ProtobufCMessage *entry)
{
    const ProtobufCFieldDescriptor *key = entry->descriptor->fields, *value = key + 1;
    const void *name = (const char *)entry + key->offset;
    char number[24];
    if (key->type != PROTOBUF_C_TYPE_STRING)
        snprintf(number, sizeof number, "%" PRIu64, *(const uint64_t *)name);
    write_value(map, key->type == PROTOBUF_C_TYPE_STRING ? *(char *const *)name : number, value,
                (const char *)entry + value->offset);
}

static void write_list(const bd_document *object, const ProtobufCFieldDescriptor *field, const char *items,
                       size_t count)
{
    bool is_json_map = bd_field_is_map(field) && !object->is_protobuf;
    bd_document list =
        is_json_map ? bd_document_object(object, field->name) : bd_document_list(object, field->name);
    for (size_t i = 0; i < count; i++, items += bd_field_size(field)) {
        if (is_json_map)
            write_json_entry(&list, *(ProtobufCMessage *const *)items);
        else
            write_value(&list, NULL, field, items);
    }
    bd_document_close(&list);
}

void bd_tree_write(const ProtobufCMessage *message, const bd_document *object)
{
    const char *base = (const char *)message;
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        const void *value = base + field->offset, *quantifier = base + field->quantifier_offset;
        if (field->label == PROTOBUF_C_LABEL_REPEATED)
            write_list(object, field, *(char *const *)value, *(const size_t *)quantifier);
        else if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF
                     ? *(const uint32_t *)quantifier == field->id
                     : field->type != PROTOBUF_C_TYPE_MESSAGE || *(void *const *)value)
            write_value(object, field->name, field, value);
    }
}
/* NOLINTEND(misc-no-recursion) */
