/* The body that /v1/rerank and /v2/rerank share. */
#include "server/codec/text/fields.h"

static nd_string read_document(bd_json *json, size_t index)
{
    if (bd_json_peek(json) != '{')
        return bd_json_string(json, "a string or an object in \"documents\"");
    nd_string text = {0};
    unsigned seen = 0;
    for (bd_json_enter(json, '{', "an object"); bd_json_next(json, '}');) {
        int key = bd_json_key(json, BD_NAMES("text", "image"), &seen);
        if (key == 0)
            text = bd_json_string(json, "a string for a document's \"text\"");
        else if (key == 1 && bd_json_peek(json) != 'n')
            bd_json_fail(json, BD_INVALID, "documents[%zu] has an \"image\", and batchd ranks only text",
                         index);
        else
            bd_json_skip(json);
    }
    if (!text.bytes)
        bd_json_fail(json, BD_INVALID, "documents[%zu] has no \"text\"", index);
    return text;
}

static void read_documents(bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    for (bd_field_enter_list(json, field); bd_json_next(json, ']');)
        bd_field_add_text(request, json, field, (bd_text){read_document(json, request->count)});
}

static void read_raw_scores(bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    bd_field_switch(json, field, &request->normalizes, !bd_field_bool(json, field));
}

static void read_rank_fields(BD_UNUSED bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    for (bd_field_enter_list(json, field); bd_json_next(json, ']');)
        if (!bd_string_is(bd_field_item(json, field), "text"))
            bd_json_fail(json, BD_INVALID, "\"%s\" may name only \"text\"", field->name);
}

static void read_max_chunks(BD_UNUSED bd_text_request *request, bd_json *json, const bd_text_field *field)
{
    if (bd_field_count(json, field) > 1)
        bd_json_fail(json, BD_INVALID, "batchd supports only 1 for \"%s\"", field->name);
}

const bd_text_field bd_rerank_fields[] = {
    {"model", bd_read_string, BD_AT(model)},
    {"query", bd_read_string, BD_AT(query.source), .is_required = true},
    {"documents", read_documents, .is_required = true},
    {"truncate", bd_read_truncate},
    {"truncation", bd_read_truncate},
    {"truncation_direction", bd_read_direction},
    {"max_tokens_per_doc", bd_read_count, BD_AT(max_tokens_per_doc)},
    {"max_doc_length", bd_read_count, BD_AT(max_tokens_per_doc)},
    {"prompt_name", bd_read_string, BD_AT(prompt_name)},
    {"normalize", bd_read_switch, BD_AT(normalizes)},
    {"raw_scores", read_raw_scores},
    {"top_n", bd_read_count, BD_AT(top_n)},
    {"top_k", bd_read_count, BD_AT(top_n)},
    {"return_documents", bd_read_return_documents},
    {"return_text", bd_read_return_documents},
    {"rank_fields", read_rank_fields},
    {"max_chunks_per_doc", read_max_chunks},

    {"add_special_tokens", bd_read_fixed, .only = "true"},
    {"return_embeddings", bd_read_fixed, .only = "false"},
    {"instruction", bd_read_fixed},
    {"prompt", bd_read_fixed},
    {"relevant_spans", bd_read_fixed},
    {"texts", bd_read_fixed},
    {"truncate_prompt_tokens", bd_read_fixed},
    {0},
};
