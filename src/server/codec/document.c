#include "server/codec/document.h"

#include "server/codec/wire.h"
#include "serving/format/json_writer.h"

enum {
    LONGEST_MESSAGE = 64 << 10
};

/* Writes what stands before a value in JSON. For protobuf, returns the value's field, if there is one. */
static const ProtobufCFieldDescriptor *begin_value(const bd_document *parent, const char *key)
{
    if (parent->is_protobuf && !key)
        return parent->field;
    if (parent->is_protobuf)
        return parent->schema ? protobuf_c_message_descriptor_get_field_by_name(parent->schema, key) : NULL;
    if (parent->closer && parent->out->size > parent->start)
        bd_bytes_text(parent->out, ",");
    if (parent->closer && key) {
        bd_json_write_string(parent->out, bd_string(key));
        bd_bytes_text(parent->out, ":");
    }
    return NULL;
}

static bd_document begin_child(const bd_document *parent, const char *key, const char brackets[2])
{
    const ProtobufCFieldDescriptor *field = begin_value(parent, key);
    if (!parent->is_protobuf)
        bd_bytes_add(parent->out, brackets, 1);
    return (bd_document){parent->out, parent->is_protobuf, NULL, field, parent->out->size, brackets[1]};
}

bd_document bd_document_object(const bd_document *parent, const char *key)
{
    bd_document object = begin_child(parent, key, "{}");
    if (object.field) {
        object.schema = object.field->descriptor;
        object.start = bd_wire_open(object.out, object.field->id);
    } else if (!parent->closer) {
        object.schema = parent->schema;
    }
    return object;
}

bd_document bd_document_list(const bd_document *parent, const char *key)
{
    return begin_child(parent, key, "[]");
}

void bd_document_close(const bd_document *document)
{
    if (!document->is_protobuf)
        bd_bytes_add(document->out, &document->closer, 1);
    else if (document->field && document->closer == '}')
        bd_wire_close(document->out, document->start);
}

void bd_document_string(const bd_document *parent, const char *key, nd_string string)
{
    const ProtobufCFieldDescriptor *field = begin_value(parent, key);
    if (field)
        bd_wire_text(parent->out, field->id, string);
    else if (!parent->is_protobuf)
        bd_json_write_string(parent->out, string);
}

/* Writes the number for protobuf. For JSON it returns true, and the caller spells it. */
static bool begin_number(const bd_document *parent, const char *key, uint64_t value)
{
    const ProtobufCFieldDescriptor *field = begin_value(parent, key);
    if (field)
        bd_wire_number(parent->out, field->id, value);
    return !parent->is_protobuf;
}

void bd_document_bool(const bd_document *parent, const char *key, bool value)
{
    if (begin_number(parent, key, value))
        bd_bytes_text(parent->out, value ? "true" : "false");
}

void bd_document_unsigned(const bd_document *parent, const char *key, uint64_t value)
{
    if (begin_number(parent, key, value))
        bd_bytes_unsigned(parent->out, value);
}

void bd_document_signed(const bd_document *parent, const char *key, int64_t value)
{
    if (begin_number(parent, key, (uint64_t)value))
        bd_bytes_signed(parent->out, value);
}

void bd_document_float(const bd_document *parent, const char *key, float value)
{
    const ProtobufCFieldDescriptor *field = begin_value(parent, key);
    if (field)
        bd_wire_float(parent->out, field->id, value);
    else if (!parent->is_protobuf)
        bd_bytes_format(parent->out, "%.9g", (double)value);
}

void bd_document_data(const bd_document *parent, const char *key, const nd_array *array)
{
    begin_value(parent, key);
    if (!parent->is_protobuf)
        bd_json_write_data(parent->out, array);
}

bd_status bd_document_finish(const bd_document *root, bd_error *err)
{
    bd_document_close(root);
    if (!root->out->has_failed)
        return BD_OK;
    bd_bytes_release(root->out);
    return bd_no_memory(err);
}

bd_status bd_document_read(nd_string text, cJSON **out, bd_error *err)
{
    if (text.size > LONGEST_MESSAGE)
        return bd_fail(err, BD_TOO_LARGE, "a control message may have %d bytes", LONGEST_MESSAGE);
    if (text.size == 0)
        text = bd_string("{}"); /* it has no string to overwrite */

    bd_json json = bd_json_open((char *)text.bytes, text.size, err);
    if (bd_json_peek(&json) != '{')
        bd_json_expected(&json, "an object");
    BD_AUTO(cJSON) root = bd_json_tree(&json);
    BD_TRY(bd_json_close(&json));
    if (json.tree_has_nan)
        return bd_fail(err, BD_INVALID, "expected strict JSON, without NaN or Infinity");
    *out = BD_TAKE(root);
    return BD_OK;
}
