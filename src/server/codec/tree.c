#include "server/codec/tree.h"

#include "base/util.h"
#include "server/codec/json_writer.h"

typedef struct bd_tree_block {
    struct bd_tree_block *next;
    bd_text_place place;
    max_align_t data[];
} block;

void *bd_tree_allocate(bd_tree *tree, size_t size)
{
    block *fresh = calloc(1, sizeof *fresh + size);
    if (!fresh)
        return NULL;
    fresh->next = tree->blocks;
    tree->blocks = fresh;
    return fresh->data;
}

void *bd_tree_new_message(bd_tree *tree, const ProtobufCMessageDescriptor *schema)
{
    void *message = bd_tree_allocate(tree, schema->sizeof_message);
    if (message)
        protobuf_c_message_init(schema, message);
    return message;
}

bd_text_place *bd_tree_place(const void *item)
{
    return &((block *)((const char *)item - offsetof(block, data)))->place;
}

bd_status bd_tree_blame(const bd_tree *tree, const void *item, bd_error *err)
{
    const bd_text_place *place = bd_tree_place(item);
    return place->line ? bd_error_prefix(err, "%s:%d:%d", tree->origin, place->line, place->column)
                       : bd_error_prefix(err, "%s", tree->origin);
}

void bd_tree_release(bd_tree *tree)
{
    for (block *next; tree->blocks; tree->blocks = next) {
        next = tree->blocks->next;
        free(tree->blocks);
    }
    *tree = (bd_tree){0};
}

size_t bd_field_size(const ProtobufCFieldDescriptor *field)
{
    if (field->type == PROTOBUF_C_TYPE_STRING || field->type == PROTOBUF_C_TYPE_MESSAGE)
        return sizeof(void *);
    return field->type == PROTOBUF_C_TYPE_INT64 || field->type == PROTOBUF_C_TYPE_UINT64 ? 8 : 4;
}

/* A map is a list of messages of a key and a value. */
bool bd_field_is_map(const ProtobufCFieldDescriptor *field)
{
    const ProtobufCMessageDescriptor *entry = field->descriptor;
    return field->type == PROTOBUF_C_TYPE_MESSAGE && entry->n_fields == 2 &&
           strcmp(entry->fields[0].name, "key") == 0;
}

static int compare_keys(const ProtobufCMessage *a, const ProtobufCMessage *b)
{
    const ProtobufCFieldDescriptor *key = a->descriptor->fields;
    const void *first = (const char *)a + key->offset, *second = (const char *)b + key->offset;
    if (key->type == PROTOBUF_C_TYPE_STRING)
        return strcmp(*(char *const *)first, *(char *const *)second);
    uint64_t x = *(const uint64_t *)first, y = *(const uint64_t *)second;
    return (x > y) - (x < y);
}

/* By key, and then as they stood in the text. */
static int compare_entries(const void *first, const void *second)
{
    const ProtobufCMessage *a = *(ProtobufCMessage *const *)first, *b = *(ProtobufCMessage *const *)second;
    const bd_text_place *x = bd_tree_place(a), *y = bd_tree_place(b);
    int order = compare_keys(a, b);
    return order ? order : x->line != y->line ? x->line - y->line : x->column - y->column;
}

static bool settle_map(bd_tree *tree, ProtobufCMessage **entries, size_t *count)
{
    const ProtobufCFieldDescriptor *field = entries[0]->descriptor->fields + 1;
    qsort(entries, *count, sizeof(ProtobufCMessage *), compare_entries);
    size_t kept = 0;
    for (size_t i = 0; i < *count; i++) {
        void **value = (void **)((char *)entries[i] + field->offset);
        if (!*value && !(*value = bd_tree_new_message(tree, field->descriptor)))
            return false;
        if (i + 1 == *count || compare_keys(entries[i], entries[i + 1]) != 0)
            entries[kept++] = entries[i];
    }
    *count = kept;
    return true;
}

bool bd_tree_settle_maps(bd_tree *tree, ProtobufCMessage *message)
{
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        size_t *count = (size_t *)((char *)message + field->quantifier_offset);
        if (bd_field_is_map(field) && *count &&
            !settle_map(tree, *(ProtobufCMessage ***)((char *)message + field->offset), count))
            return false;
    }
    return true;
}

/* NOLINTBEGIN(misc-no-recursion): as deep as the schema */
static void write_value(const ProtobufCFieldDescriptor *field, const void *value, bd_bytes *out)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_MESSAGE:
        bd_tree_write_json(*(ProtobufCMessage *const *)value, out);
        break;
    case PROTOBUF_C_TYPE_STRING:
        bd_json_write_string(out, bd_string(*(char *const *)value));
        break;
    case PROTOBUF_C_TYPE_ENUM:
        bd_json_write_string(
            out,
            bd_string(protobuf_c_enum_descriptor_get_value(field->descriptor, *(const int *)value)->name));
        break;
    case PROTOBUF_C_TYPE_BOOL:
        bd_bytes_text(out, *(const protobuf_c_boolean *)value ? "true" : "false");
        break;
    case PROTOBUF_C_TYPE_UINT64:
        bd_bytes_unsigned(out, *(const uint64_t *)value);
        break;
    case PROTOBUF_C_TYPE_UINT32:
        bd_bytes_unsigned(out, *(const uint32_t *)value);
        break;
    default:
        bd_bytes_signed(out, bd_field_size(field) == 8 ? *(const int64_t *)value : *(const int32_t *)value);
    }
}

static void write_entry(const ProtobufCMessage *entry, bd_bytes *out)
{
    const ProtobufCFieldDescriptor *key = entry->descriptor->fields, *value = key + 1;
    const char *quote = key->type == PROTOBUF_C_TYPE_STRING ? "" : "\"";
    bd_bytes_text(out, quote);
    write_value(key, (const char *)entry + key->offset, out);
    bd_bytes_text(out, quote);
    bd_bytes_text(out, ":");
    write_value(value, (const char *)entry + value->offset, out);
}

static void write_list(const ProtobufCFieldDescriptor *field, const char *items, size_t count, bd_bytes *out)
{
    bool is_map = bd_field_is_map(field);
    bd_bytes_text(out, is_map ? "{" : "[");
    for (size_t i = 0; i < count; i++, items += bd_field_size(field)) {
        bd_bytes_text(out, i ? "," : "");
        if (is_map)
            write_entry(*(ProtobufCMessage *const *)items, out);
        else
            write_value(field, items, out);
    }
    bd_bytes_text(out, is_map ? "}" : "]");
}

void bd_tree_write_json(const ProtobufCMessage *message, bd_bytes *out)
{
    const char *separator = "\"", *base = (const char *)message;
    bd_bytes_text(out, "{");
    for (unsigned i = 0; i < message->descriptor->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
        const void *value = base + field->offset;
        bool is_list = field->label == PROTOBUF_C_LABEL_REPEATED;
        if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF
                ? *(const uint32_t *)(base + field->quantifier_offset) != field->id
                : !is_list && field->type == PROTOBUF_C_TYPE_MESSAGE && !*(void *const *)value)
            continue;
        bd_bytes_text(out, separator);
        bd_bytes_text(out, field->name);
        bd_bytes_text(out, "\":");
        separator = ",\"";
        if (is_list)
            write_list(field, *(char *const *)value, *(const size_t *)(base + field->quantifier_offset), out);
        else
            write_value(field, value, out);
    }
    bd_bytes_text(out, "}");
}
/* NOLINTEND(misc-no-recursion) */
