#include "serving/format/tree.h"

#include <stdatomic.h>
#include <stdlib.h>

typedef struct bd_tree_block {
    struct bd_tree_block *next;
    atomic_size_t other_owners; /* of this block and all behind it */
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

void *bd_tree_copy_message(bd_tree *tree, const ProtobufCMessage *message)
{
    void *copy = bd_tree_allocate(tree, message->descriptor->sizeof_message);
    if (!copy)
        return NULL;
    *bd_tree_place(copy) = *bd_tree_place(message);
    return memcpy(copy, message, message->descriptor->sizeof_message);
}

char *bd_tree_copy_text(bd_tree *tree, const char *text)
{
    char *copy = bd_tree_allocate(tree, strlen(text) + 1);
    return copy ? memcpy(copy, text, strlen(text) + 1) : NULL;
}

bd_tree bd_tree_share(const bd_tree *tree)
{
    tree->blocks->other_owners++;
    return *tree;
}

bd_text_place *bd_tree_place(const void *item)
{
    return &((block *)((const char *)item - offsetof(block, data)))->place;
}

bd_status bd_tree_locate(const bd_tree *tree, const void *item, bd_error *err)
{
    const bd_text_place *place = bd_tree_place(item);
    return place->line ? bd_error_prefix(err, "%s:%d:%d", tree->origin, place->line, place->column)
                       : bd_error_prefix(err, "%s", tree->origin);
}

void bd_tree_release(bd_tree *tree)
{
    for (block *next; tree->blocks && tree->blocks->other_owners-- == 0; tree->blocks = next) {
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
