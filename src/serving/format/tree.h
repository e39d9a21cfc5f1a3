/* src/serving/format/tree.h: a protobuf message that is read from protobuf's text format or from
 * JSON. The schema is proto3, without doubles or bytes, its int32 fields are sizes,
 * and its maps lead from strings or uint64 to messages or strings. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "serving/format/bytes.h"

enum {
    BD_MOST_WARNINGS = 100
};

/* Owns a message and all that it points at. All zeros is empty. */
typedef struct bd_tree {
    void *root;
    const char *origin; /* the name of the text, for messages */
    struct bd_tree_block *blocks;
    const char *warnings[BD_MOST_WARNINGS]; /* of the fields that the schema lacks, which are skipped */
    size_t warning_count;
} bd_tree;

/* Text that starts with a brace is JSON. Errors read "ORIGIN:LINE:COLUMN: problem". The caller releases *tree
 * whatever happens. */
BD_MUST_USE bd_status bd_tree_read(bd_tree *tree, const ProtobufCMessageDescriptor *schema, nd_string text,
                                   const char *origin, bd_error *err);

/* Another owner of what it holds by now, which neither may change. Each is released, on any thread. */
bd_tree bd_tree_share(const bd_tree *tree);

/* Zeros, a message with its defaults, and shallow copies. All last as long as the tree. NULL if there is no
 * memory. */
void *bd_tree_allocate(bd_tree *tree, size_t size);
void *bd_tree_new_message(bd_tree *tree, const ProtobufCMessageDescriptor *schema);
void *bd_tree_copy_message(bd_tree *tree, const ProtobufCMessage *message);
char *bd_tree_copy_text(bd_tree *tree, const char *text);

/* Puts the place where one of the tree's messages, or strings that are not empty, began before the error.
 * Returns its status. */
bd_status bd_tree_locate(const bd_tree *tree, const void *item, bd_error *err);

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
