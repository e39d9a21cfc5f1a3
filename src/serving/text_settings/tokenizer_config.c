#include "serving/text_settings/tokenizer_config.h"

#include "serving/text_settings/sentencepiece.h"

#define VOCAB_LINES "vocab.txt"
#define VOCAB_JSON "vocab.json"
#define MERGES "merges.txt"

enum {
    LARGEST_TOKENIZER = 256 << 20,
    LARGEST_SENTENCEPIECE = 32 << 20,
    LAYER_COUNT = 3,
};

static const char *const named_keys[BD_NAMED_TOKENS + 1] = {
    "bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"};
static const char *const sentencepiece_files[] = {"sentencepiece.bpe.model", "spm.model", "spiece.model",
                                                  "tokenizer.model"};

typedef struct loader {
    const cJSON *layers[LAYER_COUNT]; /* of keys; the first wins */
    const cJSON *decoder;             /* added_tokens_decoder */
    const cJSON *numbered;            /* added_tokens.json, which counts only if there is no decoder */
    bd_bytes specials, tokens;        /* arrays of bd_added_token */
    bd_bytes text, merges;            /* of the files */
    bd_bytes controls;                /* see bd_sentencepiece_convert */
    bd_tokenizer_format format;
    bool has_sentencepiece;
    bd_class_arguments arguments;
    bd_tokenizer_options options;
} loader;

static void release(loader *self)
{
    bd_bytes_release(&self->specials);
    bd_bytes_release(&self->tokens);
    bd_bytes_release(&self->text);
    bd_bytes_release(&self->merges);
    bd_bytes_release(&self->controls);
}

static const cJSON *layer_of(const loader *self, const char *key)
{
    for (size_t i = 0; i < LAYER_COUNT; i++)
        if (bd_json_member(self->layers[i], key))
            return self->layers[i];
    return NULL;
}

static const cJSON *get(const loader *self, const char *key)
{
    return bd_json_member(layer_of(self, key), key);
}

static bd_status read_override(const loader *self, const char *key, bd_override *out, bd_error *err)
{
    bool is_on = false;
    BD_TRY(bd_settings_flag(layer_of(self, key), key, &is_on, err));
    if (get(self, key))
        *out = is_on ? BD_OVERRIDE_ON : BD_OVERRIDE_OFF;
    return BD_OK;
}

static bd_status read_arguments(loader *self, bd_error *err)
{
    bd_class_arguments *arguments = &self->arguments;
    if (!arguments->class->ignores_do_lower_case)
        BD_TRY(read_override(self, "do_lower_case", &arguments->lowers, err));
    BD_TRY(read_override(self, "strip_accents", &arguments->strips_accents, err));
    BD_TRY(read_override(self, "tokenize_chinese_chars", &arguments->isolates_chinese, err));
    BD_TRY(read_override(self, "add_prefix_space", &arguments->adds_prefix_space, err));
    BD_TRY(read_override(self, "trim_offsets", &arguments->trims_offsets, err));
    BD_TRY(read_override(self, "split_by_punct", &arguments->splits_punctuation, err));
    arguments->unknown_id = 1;
    if (get(self, "unk_id"))
        BD_TRY(bd_json_whole(get(self, "unk_id"), "unk_id", &arguments->unknown_id, err));
    /* Beside a tokenizer.json, these two count only as sentence-transformers' arguments. */
    loader given = {{self->layers[0]}};
    const loader *source = self->format == BD_TOKENIZER_JSON ? &given : self;
    BD_TRY(read_override(source, "add_bos_token", &arguments->adds_bos, err));
    return read_override(source, "add_eos_token", &arguments->adds_eos, err);
}

static bd_status read_switches(loader *self, bd_error *err)
{
    bd_tokenizer_options *options = &self->options;
    static const char splits[] = "split_special_tokens";
    BD_TRY(bd_settings_flag(layer_of(self, splits), splits, &options->splits_special_tokens, err));
    const cJSON *side = get(self, "truncation_side");
    if (side && !(cJSON_IsString(side) && bd_is_listed(side->valuestring, BD_NAMES("left", "right"))))
        return bd_fail(err, BD_INVALID, "expected left or right for \"truncation_side\"");
    if (side)
        options->truncates_left = strcmp(side->valuestring, "left") == 0 ? BD_OVERRIDE_ON : BD_OVERRIDE_OFF;
    const cJSON *inputs = get(self, "model_input_names");
    options->omits_type_ids = inputs || !self->arguments.class->gives_type_ids;
    BD_JSON_EACH (input, inputs)
        if (cJSON_IsString(input) && strcmp(input->valuestring, "token_type_ids") == 0)
            options->omits_type_ids = false;
    return BD_OK;
}

static void add_special(loader *self, bd_added_token token)
{
    if (self->arguments.class->resets_special_tokens)
        token = (bd_added_token){token.content, .is_special = true};
    else
        token.is_fallback = true;
    bd_bytes_add(&self->specials, &token, token.content ? sizeof token : 0);
}

static bd_status read_special(loader *self, const cJSON *item, const char *key, bd_error *err)
{
    bd_added_token token = bd_added_token_read(item, true);
    if (!token.content)
        return bd_fail(err, BD_INVALID, "expected a token for \"%s\"", key);
    add_special(self, token);
    return BD_OK;
}

/* A null in tokenizer_config.json takes the class's default away. */
static bd_status read_named_tokens(loader *self, bd_error *err)
{
    const bd_tokenizer_class *class = self->arguments.class;
    for (bd_named_token i = 0; i < BD_NAMED_TOKENS; i++) {
        const cJSON *item = get(self, named_keys[i]);
        bool has_default = class->tokens && !cJSON_GetObjectItemCaseSensitive(self->layers[2], named_keys[i]);
        bd_added_token token = {has_default ? class->tokens[i] : NULL, .is_special = true};
        if (item && !(token = bd_added_token_read(item, true)).content)
            return bd_fail(err, BD_INVALID, "expected a token for \"%s\"", named_keys[i]);
        token.strips_left |= i == BD_MASK_TOKEN && class->strips_left_of_mask && !cJSON_IsObject(item);
        add_special(self, token);
        self->arguments.tokens[i] = token.content;
    }
    self->options.unknown_token = self->arguments.tokens[BD_UNK_TOKEN];
    return BD_OK;
}

/* Any other key that ends in _token names one too. */
static bd_status read_extra_tokens(loader *self, bd_error *err)
{
    for (size_t i = LAYER_COUNT; i-- > 0;) {
        BD_JSON_EACH (item, self->layers[i]) {
            const char *suffix = strrchr(item->string, '_');
            if (suffix && strcmp(suffix, "_token") == 0 && !bd_is_listed(item->string, named_keys) &&
                bd_added_token_read(item, true).content && item == get(self, item->string))
                BD_TRY(read_special(self, item, item->string, err));
        }
    }
    const char *key = "extra_special_tokens";
    if (!bd_json_first(get(self, key)))
        key = "additional_special_tokens";
    BD_JSON_EACH (item, get(self, key))
        BD_TRY(read_special(self, item, key, err));
    if (get(self, key))
        return BD_OK;
    for (size_t at = 0; at < self->controls.size; at += strlen(self->controls.data + at) + 1)
        add_special(self, (bd_added_token){self->controls.data + at, .is_special = true});
    for (const char *const *content = self->arguments.class->extra_tokens;
         content && *content && !self->has_sentencepiece; content++)
        add_special(self, (bd_added_token){*content, .is_special = true});
    return BD_OK;
}

static bool is_special(const loader *self, const char *content)
{
    const bd_added_token *specials = (const bd_added_token *)self->specials.data;
    for (size_t i = 0; i < self->specials.size / sizeof *specials; i++)
        if (strcmp(specials[i].content, content) == 0)
            return true;
    return false;
}

typedef struct numbered_token {
    double id;
    bd_added_token token;
} numbered_token;

static int compare_ids(const void *first, const void *second)
{
    const numbered_token *a = first, *b = second;
    return (a->id > b->id) - (a->id < b->id);
}

/* They are added in the order of their ids. */
static bd_status read_numbered_tokens(loader *self, bd_error *err)
{
    const cJSON *items = self->decoder ? self->decoder : self->numbered;
    BD_AUTO_FREE numbered_token *sorted = calloc((size_t)cJSON_GetArraySize(items) + 1, sizeof *sorted);
    if (!sorted)
        return bd_no_memory(err);
    size_t count = 0;
    BD_JSON_EACH (item, items) {
        if (self->decoder) {
            sorted[count] =
                (numbered_token){(double)strtol(item->string, NULL, 10), bd_added_token_read(item, false)};
        } else {
            bool special = is_special(self, item->string);
            sorted[count] =
                (numbered_token){item->valuedouble, {item->string, special, !special, .is_fallback = true}};
        }
        if (!sorted[count++].token.content)
            return bd_fail(err, BD_INVALID,
                           "expected a \"content\" in each token of \"added_tokens_decoder\"");
    }
    qsort(sorted, count, sizeof *sorted, compare_ids);
    for (size_t i = 0; i < count; i++)
        bd_bytes_add(&self->tokens, &sorted[i].token, sizeof sorted[i].token);
    return BD_OK;
}

static bd_status read_options(loader *self, bd_error *err)
{
    bd_tokenizer_options *options = &self->options;
    options->edit = bd_tokenizer_class_apply;
    options->editor = &self->arguments;
    options->reads_exact_scores = self->arguments.class->model;
    self->arguments.drops_added_tokens = self->decoder && self->arguments.class->model;
    BD_TRY(read_arguments(self, err));
    BD_TRY(read_switches(self, err));
    return read_named_tokens(self, err);
}

static bd_status list_added_tokens(loader *self, bd_error *err)
{
    bd_tokenizer_options *options = &self->options;
    BD_TRY(read_extra_tokens(self, err));
    BD_TRY(read_numbered_tokens(self, err));
    bd_bytes_add(&self->tokens, self->specials.data, self->specials.size);
    options->added_tokens = (const bd_added_token *)self->tokens.data;
    options->added_token_count = self->tokens.size / sizeof(bd_added_token);
    return self->tokens.has_failed || self->specials.has_failed ? bd_no_memory(err) : BD_OK;
}

/* These bring in other code or other files. */
static bd_status check_keys(const loader *self, const char *class, bd_error *err)
{
    if (*class && !bd_tokenizer_class_find(class))
        return bd_fail(err, BD_UNSUPPORTED, "batchd cannot follow \"tokenizer_class\": \"%s\"",
                       bd_quote(bd_string(class)).text);
    const char *const *keys =
        BD_NAMES("fast_tokenizer_files", "fix_mistral_regex", "gguf_file", "init_inputs", "tokenizer_type");
    for (const char *const *key = keys; *key; key++) {
        const cJSON *item = get(self, *key);
        if (item && (item->child || cJSON_IsString(item) || cJSON_IsTrue(item)))
            return bd_settings_refuse(item, err);
    }
    const cJSON *code = get(self, "auto_map");
    return cJSON_IsArray(code) || bd_json_member(code, "AutoTokenizer") ? bd_settings_refuse(code, err)
                                                                        : BD_OK;
}

/* The first of them that the folder has, or NULL. */
static const char *sentencepiece_file(const char *folder)
{
    for (size_t i = 0; i < BD_COUNT(sentencepiece_files); i++)
        if (bd_files_may_exist(folder, sentencepiece_files[i]))
            return sentencepiece_files[i];
    return NULL;
}

static bool has_model(const bd_tokenizer_class *class, const char *type)
{
    return class && class->model && strcmp(class->model, type) == 0;
}

/* Sets the class and the format, and names the vocabulary's file. */
static bd_status choose_files(loader *self, const char *folder, const char *name, const char **file,
                              bd_error *err)
{
    const bd_tokenizer_class *class = bd_tokenizer_class_find(name);
    if (bd_files_may_exist(folder, *file = BD_TOKENIZER_FILE)) {
        /* Without tokenizer_config.json, a class's defaults would put a cased model's text in lower case. */
        self->arguments.class = class && self->layers[2] ? class : &bd_unnamed_tokenizer_class;
        return BD_OK;
    }
    if (check_keys(self, name, err) != BD_OK)
        return bd_error_prefix(err, BD_TOKENIZER_SETTINGS);
    self->arguments.class = class ? class : bd_tokenizer_class_find("BertTokenizer");
    if (has_model(self->arguments.class, "WordPiece") && bd_files_may_exist(folder, *file = VOCAB_LINES))
        self->format = BD_VOCAB_LINES;
    else if (has_model(class, "BPE") && bd_files_may_exist(folder, *file = VOCAB_JSON))
        self->format = BD_VOCAB_AND_MERGES;
    else if (class && class->sentencepiece_file &&
             bd_files_may_exist(folder, *file = class->sentencepiece_file))
        self->has_sentencepiece = true;
    else
        return bd_fail(
            err, BD_UNSUPPORTED,
            "it has no " BD_TOKENIZER_FILE ", and batchd cannot build %s from its other files; in Python, "
            "transformers.AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER) writes one",
            class ? class->names[0] : "a tokenizer of no known \"tokenizer_class\"");
    return BD_OK;
}

/* The named tokens must be known. */
static bd_status read_files(loader *self, const char *folder, const char *file, bd_error *err)
{
    if (self->has_sentencepiece) {
        BD_AUTO_BYTES model = {0};
        BD_TRY(bd_files_read(folder, file, LARGEST_SENTENCEPIECE, &model, err));
        if (bd_sentencepiece_convert(bd_view(&model), &self->arguments, &self->text, &self->controls, err) !=
            BD_OK)
            return bd_error_prefix(err, "%s", file);
        return BD_OK;
    }
    BD_TRY(bd_files_read_text(folder, file, LARGEST_TOKENIZER, &self->text, err));
    return self->format == BD_VOCAB_AND_MERGES
               ? bd_files_read_text(folder, MERGES, LARGEST_TOKENIZER, &self->merges, err)
               : BD_OK;
}

bd_status bd_tokenizer_load(const char *folder, const bd_tokenizer_sources *sources, bd_tokenizer **out,
                            bd_error *err)
{
    __attribute__((cleanup(release))) loader self = {.arguments.lowers_first = sources->lowers_first};
    if (bd_settings_object(sources->config, "added_tokens_decoder", &self.decoder, err) != BD_OK)
        return bd_error_prefix(err, BD_TOKENIZER_SETTINGS);
    BD_AUTO(cJSON) specials = NULL;
    BD_AUTO(cJSON) numbered = NULL;
    if (!self.decoder) {
        BD_TRY(bd_settings_read(folder, BD_SPECIAL_TOKENS_FILE, cJSON_Object, &specials, err));
        BD_TRY(bd_settings_read(folder, BD_ADDED_TOKENS_FILE, cJSON_Object, &numbered, err));
    }
    self.numbered = numbered;
    self.layers[0] = sources->arguments;
    self.layers[1] = specials;
    self.layers[2] = sources->config;

    const char *name = bd_tokenizer_class_name(sources->config, sources->model), *file;
    BD_TRY(choose_files(&self, folder, name, &file, err));
    if (read_options(&self, err) != BD_OK)
        return bd_error_prefix(err, BD_TOKENIZER_SETTINGS);
    BD_TRY(read_files(&self, folder, file, err));
    if (list_added_tokens(&self, err) != BD_OK)
        return bd_error_prefix(err, BD_TOKENIZER_SETTINGS);
    BD_AUTO(bd_tokenizer) tokenizer = NULL;
    bd_tokenizer_files files = {self.format, self.text.size ? self.text.data : "", self.text.size,
                                bd_view(&self.merges)};
    if (bd_tokenizer_read(&files, &self.options, &tokenizer, err) != BD_OK)
        return bd_error_prefix(err, "%s%s", file, self.format == BD_VOCAB_AND_MERGES ? " and " MERGES : "");
    if (check_keys(&self, name, err) != BD_OK) /* last, as the kind of tokenizer is the plainer reason */
        return bd_error_prefix(err, BD_TOKENIZER_SETTINGS);
    *out = BD_TAKE(tokenizer);
    return BD_OK;
}

bool bd_tokenizer_exists(const char *folder)
{
    return bd_files_may_exist(folder, BD_TOKENIZER_FILE) || bd_files_may_exist(folder, VOCAB_LINES) ||
           (bd_files_may_exist(folder, VOCAB_JSON) && bd_files_may_exist(folder, MERGES)) ||
           sentencepiece_file(folder);
}

uint64_t bd_tokenizer_stamp(const char *folder)
{
    const char *const *names = BD_NAMES(BD_TOKENIZER_FILE, BD_TOKENIZER_SETTINGS, BD_SPECIAL_TOKENS_FILE,
                                        BD_ADDED_TOKENS_FILE, VOCAB_LINES, VOCAB_JSON, MERGES);
    uint64_t stamp = 0;
    for (; *names; names++)
        stamp += bd_files_stamp(folder, *names);
    for (size_t i = 0; i < BD_COUNT(sentencepiece_files); i++)
        stamp += bd_files_stamp(folder, sentencepiece_files[i]);
    return stamp;
}
