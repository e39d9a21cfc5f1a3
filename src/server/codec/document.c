#include "server/codec/document.h"

#include "base/util.h"
#include "server/codec/json_reader.h"
#include "server/codec/json_writer.h"

enum {
    LONGEST_MESSAGE = 64 << 10
};

cJSON *bd_document_add(bd_document *document, cJSON *parent, const char *key, cJSON *item)
{
    if (item && !document->root && !document->has_failed)
        return document->root = item;
    if (item && parent &&
        (key ? cJSON_AddItemToObjectCS(parent, key, item) : cJSON_AddItemToArray(parent, item)))
        return item;
    cJSON_Delete(item);
    document->has_failed = true;
    return NULL;
}

/* Releases `json`. */
static cJSON *raw_item(bd_bytes *json)
{
    bd_bytes_add(json, "", 1);
    cJSON *item = json->has_failed ? NULL : cJSON_CreateRaw(json->data);
    bd_bytes_release(json);
    return item;
}

cJSON *bd_item_text(const char *text)
{
    bd_bytes json = {0};
    bd_json_write_string(&json, bd_string(text));
    return raw_item(&json);
}

cJSON *bd_item_count(uint64_t count)
{
    bd_bytes json = {0};
    bd_bytes_unsigned(&json, count);
    return raw_item(&json);
}

cJSON *bd_item_shape(const nd_shape *shape)
{
    bd_bytes json = {0};
    bd_json_write_shape(&json, shape);
    return raw_item(&json);
}

cJSON *bd_item_data(const nd_array *array)
{
    bd_bytes json = {0};
    bd_json_write_data(&json, array);
    return raw_item(&json);
}

bd_status bd_document_write(bd_document *document, bd_bytes *out, bd_error *err)
{
    char *text = document->has_failed ? NULL : cJSON_PrintUnformatted(document->root);
    cJSON_Delete(BD_TAKE(document->root));
    if (!text)
        return bd_no_memory(err);
    bd_bytes_text(out, text);
    cJSON_free(text);
    return out->has_failed ? bd_no_memory(err) : BD_OK;
}

bd_status bd_document_read(nd_string text, cJSON **out, bd_error *err)
{
    if (text.size > LONGEST_MESSAGE)
        return bd_fail(err, BD_TOO_LARGE, "a control message may have %d bytes", LONGEST_MESSAGE);
    if (text.size == 0)
        text = bd_string("{}");

    /* cJSON lets trailing junk pass, and cannot say what is wrong. Skipping writes nothing. */
    bd_json json = bd_json_open((char *)text.bytes, text.size, err);
    if (bd_json_peek(&json) != '{')
        bd_json_expected(&json, "an object");
    const char *start = json.at;
    bd_json_skip(&json);
    BD_TRY(bd_json_close(&json));
    *out = cJSON_ParseWithLength(start, (size_t)(json.end - start));
    return *out ? BD_OK : bd_fail(err, BD_INVALID, "expected strict JSON, without NaN or Infinity");
}
