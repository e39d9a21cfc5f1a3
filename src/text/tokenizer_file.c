#include <stdio.h>

#include "text/component.h"

extern const bd_component_type bd_wordpiece[], bd_bpe[], bd_unigram[], bd_character_normalizers[],
    bd_unicode_forms[], bd_editing_normalizers[], bd_precompiled[], bd_splitters[], bd_byte_level[],
    bd_metaspace[], bd_post_processors[];

static const bd_component_type *const component_types[] = {
    bd_wordpiece,       bd_bpe,
    bd_unigram,         bd_character_normalizers,
    bd_unicode_forms,   bd_editing_normalizers,
    bd_precompiled,     bd_splitters,
    bd_byte_level,      bd_metaspace,
    bd_post_processors,
};

/* Its key in the file, and that of its list in a Sequence. */
static const char *const keys[][2] = {
    [BD_MODEL] = {"model"},
    [BD_NORMALIZER] = {"normalizer", "normalizers"},
    [BD_PRE_TOKENIZER] = {"pre_tokenizer", "pretokenizers"},
    [BD_POST_PROCESSOR] = {"post_processor", "processors"},
};

bd_status bd_add_filter(bd_builder *builder, const bd_filter_type *type, void *settings)
{
    bd_tokenizer *tokenizer = builder->tokenizer;
    bool is_full = tokenizer->filter_count == BD_MOST_FILTERS;
    void *copy = is_full ? NULL : malloc(type->settings_size);
    if (!copy) {
        if (type->release)
            type->release(settings);
        return is_full ? bd_fail(builder->err, BD_UNSUPPORTED,
                                 "it has more normalizers and pre-tokenizers than batchd supports")
                       : bd_no_memory(builder->err);
    }
    tokenizer->filters[tokenizer->filter_count++] =
        (bd_filter){type, memcpy(copy, settings, type->settings_size)};
    return BD_OK;
}

bd_status bd_read_text(const cJSON *json, const char *key, bool is_character, nd_string *out, bd_error *err)
{
    *out = bd_string(bd_json_text(json, key));
    if (!cJSON_IsString(bd_json_member(json, key)) ||
        (is_character && (!out->size || bd_first_character(*out).size != out->size)))
        return bd_fail(err, BD_INVALID, "expected %s for \"%s\" in its %s",
                       is_character ? "one character" : "a string", key, bd_json_text(json, "type"));
    return BD_OK;
}

static const char *type_name(const cJSON *part)
{
    if (!part)
        return "null";
    if (*bd_json_text(part, "type"))
        return bd_json_text(part, "type");
    /* Old files leave the model's type to be told by its members. */
    if (!bd_json_member(part, "vocab"))
        return "of no known kind";
    if (bd_json_member(part, "merges"))
        return "BPE";
    if (cJSON_IsArray(bd_json_member(part, "vocab")))
        return "Unigram";
    return bd_json_member(part, "continuing_subword_prefix") ? "WordPiece" : "WordLevel";
}

/* NOLINTNEXTLINE(misc-no-recursion): BD_JSON_MAX_DEPTH bounds it */
static bd_status read_part(bd_builder *builder, bd_component component, const cJSON *json)
{
    const char *name = type_name(json);
    if (component != BD_MODEL && strcmp(name, "Sequence") == 0) {
        const cJSON *parts = bd_json_member(json, keys[component][1]);
        if (!cJSON_IsArray(parts))
            return bd_fail(builder->err, BD_INVALID, "expected a list for \"%s\"", keys[component][1]);
        BD_JSON_EACH (part, parts)
            BD_TRY(read_part(builder, component, part));
        return BD_OK;
    }
    char names[256] = "";
    for (size_t i = 0; i < BD_COUNT(component_types); i++) {
        for (const bd_component_type *type = component_types[i]; type->name && type->component == component;
             type++) {
            if (strcmp(name, type->name) == 0)
                return type->read(builder, json);
            snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", *names ? ", " : "",
                     type->name);
        }
    }
    return bd_fail(builder->err, BD_UNSUPPORTED, "its %s is %s, and batchd supports %s", keys[component][0],
                   bd_quote(bd_string(name)).text, names);
}

static bd_status read_component(bd_builder *builder, bd_component component)
{
    const cJSON *json = bd_json_member(builder->tokenizer->root, keys[component][0]);
    return json || component == BD_MODEL ? read_part(builder, component, json) : BD_OK;
}

static bd_status read_templates(bd_builder *builder)
{
    bd_template *templates = builder->tokenizer->templates;
    templates[BD_RAW_IDS] = templates[BD_SINGLE_TEXT] = (bd_template){{{BD_FIRST_TEXT}}, 1};
    templates[BD_TEXT_PAIR] = (bd_template){{{BD_FIRST_TEXT}, {BD_SECOND_TEXT, 1}}, 2};
    BD_TRY(read_component(builder, BD_POST_PROCESSOR));
    for (bd_sequence_kind kind = 0; kind < BD_SEQUENCE_KINDS && builder->options->omits_type_ids; kind++)
        for (size_t i = 0; i < templates[kind].count; i++)
            templates[kind].pieces[i].type_id = 0;
    return BD_OK;
}

static bd_status build(bd_builder *builder, const bd_tokenizer_files *files)
{
    bd_tokenizer *tokenizer = builder->tokenizer;
    const bd_tokenizer_options *options = builder->options;
    BD_TRY(bd_vocab_read(builder, files));
    cJSON *root = tokenizer->root;
    if (options->edit && cJSON_IsObject(bd_json_member(root, "model")))
        BD_TRY(options->edit(options->editor, root, builder->err));
    const char *direction = bd_json_text(bd_json_member(root, "truncation"), "direction");
    tokenizer->truncates_left = bd_overridden(options->truncates_left, strcmp(direction, "Left") == 0);

    BD_TRY(bd_added_tokens_begin(builder));
    BD_TRY(read_component(builder, BD_NORMALIZER));
    BD_TRY(bd_added_tokens_read(builder, bd_json_member(root, "added_tokens")));
    cJSON_DeleteItemFromObjectCaseSensitive(root, "added_tokens");
    BD_TRY(read_component(builder, BD_PRE_TOKENIZER));
    tokenizer->unknown_id = -1;
    BD_TRY(read_component(builder, BD_MODEL));
    const bd_token *unknown =
        options->unknown_token ? bd_find_token(tokenizer, options->unknown_token) : NULL;
    if (unknown)
        tokenizer->unknown_id = unknown->id;
    return read_templates(builder);
}

bd_status bd_tokenizer_read(const bd_tokenizer_files *files, const bd_tokenizer_options *options,
                            bd_tokenizer **out, bd_error *err)
{
    BD_AUTO(bd_tokenizer) tokenizer = calloc(1, sizeof *tokenizer);
    if (!tokenizer)
        return bd_no_memory(err);
    bd_builder builder = {tokenizer, options, .err = err};
    bd_status status = build(&builder, files);
    free(builder.scores);
    if (status == BD_OK)
        *out = BD_TAKE(tokenizer);
    return status;
}

void bd_tokenizer_free(bd_tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    for (bd_filter *filter = tokenizer->filters; filter < tokenizer->filters + tokenizer->filter_count;
         filter++) {
        if (filter->type->release)
            filter->type->release(filter->settings);
        free(filter->settings);
    }
    bd_vocab_release(&tokenizer->added_tokens);
    bd_vocab_release(&tokenizer->added_spellings);
    bd_vocab_release(&tokenizer->vocabulary);
    cJSON_Delete(tokenizer->root);
    free(tokenizer);
}
