/* src/serving/format/tree.h: a protobuf message that is read from protobuf's text format or from
 * JSON. The schema is proto3, without floats or bytes, its int32 fields are sizes,
 * and its maps lead from strings or uint64 to messages. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "serving/format/bytes.h"

/* Owns a message and all that it points at. All zeros is empty. */
typedef struct bd_tree {
    void *root;
    const char *origin; /* the name of the text, for messages */
    struct bd_tree_block *blocks;
} bd_tree;

/* Text that starts with a brace is JSON. Errors read "ORIGIN:LINE:COLUMN: problem". A field that the schema
 * lacks is skipped, and logged if `warns`. The caller releases *tree whatever happens. */
BD_MUST_USE bd_status bd_tree_read(bd_tree *tree, const ProtobufCMessageDescriptor *schema, nd_string text,
                                   const char *origin, bool warns, bd_error *err);

/* Zeros, and a message with its defaults. Both last as long as the tree. NULL if there is no memory. */
void *bd_tree_allocate(bd_tree *tree, size_t size);
void *bd_tree_new_message(bd_tree *tree, const ProtobufCMessageDescriptor *schema);

/* Puts the place where one of the tree's messages, or strings that are not empty, began before the error.
 * Returns its status. */
bd_status bd_tree_blame(const bd_tree *tree, const void *item, bd_error *err);

void bd_tree_release(bd_tree *tree);

#define BD_AUTO_TREE __attribute__((cleanup(bd_tree_release))) bd_tree

/* For the reader and the writer. */
typedef struct bd_text_place {
    int line, column; /* from 1; 0 for what was not read from text */
} bd_text_place;
bd_text_place *bd_tree_place(const void *item);
size_t bd_field_size(const ProtobufCFieldDescriptor *field);
bool bd_field_is_map(const ProtobufCFieldDescriptor *field);

/* Gives a message's maps the meaning that protobuf does: a key keeps only its last entry, and a missing
 * value is the default. False if there is no memory. */
bool bd_tree_settle_maps(bd_tree *tree, ProtobufCMessage *message);
