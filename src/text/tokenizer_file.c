#include <stdio.h>

#include "text/component.h"

extern const bd_component_type bd_wordpiece, bd_bert_normalizer, bd_bert_pre_tokenizer, bd_template_processor;

/* BERT's come first, for the pipelines that are not the file's. */
static const bd_component_type *const component_types[] = {
    &bd_wordpiece,
    &bd_bert_normalizer,
    &bd_bert_pre_tokenizer,
    &bd_template_processor,
};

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

static bd_status read_component(bd_tokenizer *tokenizer, bd_component component, const cJSON *root,
                                const bd_tokenizer_options *options, bd_error *err)
{
    static const char *const keys[BD_COMPONENT_COUNT] = {"model", "normalizer", "pre_tokenizer",
                                                         "post_processor"};
    bool is_of_file = component == BD_MODEL || options->pipeline == BD_PIPELINE_OF_FILE;
    const cJSON *json = is_of_file ? bd_json_member(root, keys[component]) : NULL;
    char names[256] = "";
    for (size_t i = 0; i < BD_COUNT(component_types); i++) {
        const bd_component_type *type = component_types[i];
        if (type->component != component)
            continue;
        if (!is_of_file || bd_is_listed(type_name(json), type->names)) {
            if (!(tokenizer->settings[component] = calloc(1, BD_MAX(type->settings_size, 1))))
                return bd_no_memory(err);
            tokenizer->types[component] = type;
            return type->read ? type->read(tokenizer, json, options, err) : BD_OK;
        }
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", *names ? ", " : "",
                 type->names[0]);
    }
    return bd_fail(err, BD_UNSUPPORTED, "its %s is %s, and batchd supports %s", keys[component],
                   type_name(json), names);
}

static bd_status read_components(bd_tokenizer *tokenizer, const cJSON *root,
                                 const bd_tokenizer_options *options, bd_error *err)
{
    const char *direction = bd_json_text(bd_json_member(root, "truncation"), "direction");
    tokenizer->truncates_left = bd_overridden(options->truncates_left, strcmp(direction, "Left") == 0);
    tokenizer->templates[BD_RAW_IDS] = (bd_template){{{BD_FIRST_TEXT}}, 1};
    const cJSON *vocab = bd_json_member(bd_json_member(root, "model"), "vocab");
    if (cJSON_IsObject(vocab) && vocab->child) /* see read_token */
        return bd_json_whole(vocab->child, vocab->child->string, &(int32_t){0}, err);
    for (bd_component component = 0; component < BD_POST_PROCESSOR; component++)
        BD_TRY(read_component(tokenizer, component, root, options, err));
    const cJSON *added = options->drops_added_tokens ? NULL : bd_json_member(root, "added_tokens");
    BD_TRY(bd_added_tokens_read(tokenizer, added, options, err));
    return read_component(tokenizer, BD_POST_PROCESSOR, root, options, err);
}

/* An entry with no valid id goes into the tree, to be refused once the JSON is known to be valid. */
static void read_token(bd_tokenizer *tokenizer, bd_json *json, cJSON *vocab, const char *text)
{
    BD_AUTO(cJSON) item = bd_json_tree(json);
    int32_t id;
    if (json->status != BD_OK || bd_json_whole(item, text, &id, json->err) != BD_OK) {
        bd_json_tree_add(json, vocab, text, BD_TAKE(item));
        return;
    }
    tokenizer->next_id++;
    tokenizer->size = BD_MAX(tokenizer->size, (size_t)id + 1);
    BD_JSON_TRY(json, bd_vocab_add(&tokenizer->vocabulary, bd_string(text), id, 0, json->err));
}

/* As bd_json_tree, but the object at the NULL-ended `path`, which is most of the file, goes straight into the
 * vocabulary and stays empty in the tree. NOLINTNEXTLINE(misc-no-recursion) */
static cJSON *read_tree(bd_tokenizer *tokenizer, bd_json *json, const char *const *path)
{
    if (bd_json_peek(json) != '{')
        return bd_json_tree(json);
    cJSON *object = cJSON_CreateObject();
    if (!object)
        bd_json_fail(json, BD_NO_MEMORY, "out of memory");
    for (bd_json_enter(json, '{', "an object"); bd_json_next(json, '}');) {
        const char *key = bd_json_tree_key(json);
        if (*path)
            bd_json_tree_add(json, object, key,
                             strcmp(key, *path) == 0 ? read_tree(tokenizer, json, path + 1)
                                                     : bd_json_tree(json));
        else
            read_token(tokenizer, json, object, key);
    }
    return object;
}

bd_status bd_tokenizer_read(char *text, size_t size, const bd_tokenizer_options *options, bd_tokenizer **out,
                            bd_error *err)
{
    BD_AUTO(bd_tokenizer) tokenizer = calloc(1, sizeof *tokenizer);
    if (!tokenizer)
        return bd_no_memory(err);
    bd_json json = bd_json_open(text, size, err);
    BD_AUTO(cJSON) root = read_tree(tokenizer, &json, BD_NAMES("model", "vocab"));
    if (bd_json_close(&json) != BD_OK)
        return json.status == BD_INVALID ? bd_error_prefix(err, "it is not valid JSON") : json.status;
    BD_TRY(read_components(tokenizer, root, options, err));
    if (json.tree_has_zero)
        return bd_fail(err, BD_UNSUPPORTED,
                       "it has a token with U+0000 in it, which batchd does not support");
    *out = BD_TAKE(tokenizer);
    return BD_OK;
}

size_t bd_tokenizer_size(const bd_tokenizer *tokenizer)
{
    return tokenizer->size;
}

bool bd_tokenizer_truncates_left(const bd_tokenizer *tokenizer)
{
    return tokenizer->truncates_left;
}

void bd_tokenizer_free(bd_tokenizer *tokenizer)
{
    if (!tokenizer)
        return;
    bd_vocab_release(&tokenizer->raw_tokens);
    bd_vocab_release(&tokenizer->normalized_tokens);
    bd_vocab_release(&tokenizer->added_tokens);
    bd_vocab_release(&tokenizer->vocabulary);
    for (bd_component component = 0; component < BD_COMPONENT_COUNT; component++) {
        if (tokenizer->types[component] && tokenizer->types[component]->release)
            tokenizer->types[component]->release(tokenizer->settings[component]);
        free(tokenizer->settings[component]);
    }
    free(tokenizer);
}
