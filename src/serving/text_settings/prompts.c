#include "serving/text_settings/prompts.h"

#include "serving/format/json_writer.h"
#include "serving/text_settings/settings_file.h"

/* sentence-transformers' names, in the order in which it tries them, then Cohere's and Jina's. */
static const char *const role_words[BD_ROLE_COUNT][6] = {
    [BD_ROLE_QUERY] = {"query", "search_query", "retrieval.query"},
    [BD_ROLE_DOCUMENT] = {"document", "passage", "corpus", "search_document", "retrieval.passage"},
};

static const bd_prompt *named(const bd_prompts *prompts, nd_string name)
{
    for (size_t i = 0; i < prompts->count; i++)
        if (bd_string_is(name, prompts->items[i].name))
            return &prompts->items[i];
    return NULL;
}

bd_status bd_prompts_read(bd_prompts *prompts, const cJSON *object, bd_error *err)
{
    *prompts = (bd_prompts){calloc((size_t)cJSON_GetArraySize(object) + 1, sizeof(bd_prompt))};
    if (!prompts->items)
        return bd_no_memory(err);
    BD_JSON_EACH (item, object) {
        if (named(prompts, bd_string(item->string)))
            continue;
        const char *text = "";
        BD_TRY(bd_settings_string(object, item->string, &text, err));
        bd_prompt *prompt = &prompts->items[prompts->count++];
        *prompt = (bd_prompt){strdup(item->string), strdup(text)};
        if (!prompt->name || !prompt->text)
            return bd_no_memory(err);
    }
    return BD_OK;
}

bd_status bd_prompts_find(const bd_prompts *prompts, nd_string name, const bd_prompt **out, bd_error *err)
{
    *out = named(prompts, name);
    if (*out || !name.size || bd_string_is(name, "query") || bd_string_is(name, "document"))
        return BD_OK;
    BD_AUTO_BYTES names = {0};
    for (size_t i = 0; i < prompts->count; i++) {
        bd_bytes_text(&names, i ? ", " : "");
        bd_json_write_string(&names, bd_string(prompts->items[i].name));
    }
    return bd_fail(err, BD_INVALID, "the model has no prompt named \"%s\"; it has %s", bd_quote(name).text,
                   names.size ? bd_quote(bd_view(&names)).text : "none");
}

bd_text_role bd_text_role_named(nd_string word)
{
    for (bd_text_role role = 0; role < BD_ROLE_COUNT; role++)
        for (const char *const *known = role_words[role]; *known; known++)
            if (bd_string_is(word, *known))
                return role;
    return BD_ROLE_NONE;
}

bd_status bd_prompts_find_for(const bd_prompts *prompts, nd_string word, const bd_prompt **out, bd_error *err)
{
    bd_text_role role = bd_text_role_named(word);
    if (role == BD_ROLE_NONE)
        return bd_prompts_find(prompts, word, out, err);
    *out = named(prompts, word);
    for (const char *const *name = role_words[role]; *name && !*out; name++)
        *out = named(prompts, bd_string(*name));
    return BD_OK;
}

void bd_prompts_write(const bd_prompts *prompts, bd_bytes *out)
{
    bd_bytes_text(out, "{");
    for (size_t i = 0; i < prompts->count; i++) {
        bd_bytes_text(out, i ? "," : "");
        bd_json_write_string(out, bd_string(prompts->items[i].name));
        bd_bytes_text(out, ":");
        bd_json_write_string(out, bd_string(prompts->items[i].text));
    }
    bd_bytes_text(out, "}");
}

void bd_prompts_release(bd_prompts *prompts)
{
    for (size_t i = 0; i < prompts->count; i++) {
        free(prompts->items[i].name);
        free(prompts->items[i].text);
    }
    free(prompts->items);
    *prompts = (bd_prompts){0};
}
