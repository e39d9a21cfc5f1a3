/* src/server/codec/tree_writer.h: writes the message of a bd_tree as a document. */
#pragma once

#include "server/codec/document.h"

/* Writes its fields: defaults too, JSON's enums by name, and absent messages and alternatives not at all. */
void bd_tree_write(const ProtobufCMessage *message, const bd_document *object);
