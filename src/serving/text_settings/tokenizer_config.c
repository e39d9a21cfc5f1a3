#include "serving/text_settings/tokenizer_config.h"

#include <stdio.h>

enum {
    LARGEST_TOKENIZER = 256 << 20,
    LAYER_COUNT = 3,
};

/* In the order in which transformers adds them. */
enum {
    BOS,
    EOS,
    UNK,
    SEP,
    PAD,
    CLS,
    MASK,
    NAMED_COUNT
};

static const char *const named_keys[NAMED_COUNT + 1] = {"bos_token", "eos_token", "unk_token", "sep_token",
                                                        "pad_token", "cls_token", "mask_token"};
static const char *const bert_tokens[NAMED_COUNT] = {NULL,    NULL,    "[UNK]", "[SEP]",
                                                     "[PAD]", "[CLS]", "[MASK]"};
static const char *const mpnet_tokens[NAMED_COUNT] = {"<s>",   "</s>", "[UNK]", "</s>",
                                                      "<pad>", "<s>",  "<mask>"};

typedef struct tokenizer_class {
    const char *const *names; /* without "Fast" */
    bd_pipeline pipeline;
    bool gives_type_ids;
    bool ignores_do_lower_case;
} tokenizer_class;

static const tokenizer_class classes[] = {
    {BD_NAMES("BertTokenizer", "ElectraTokenizer", "LayoutLMTokenizer", "LxmertTokenizer",
              "MobileBertTokenizer", "SqueezeBertTokenizer"),
     BD_PIPELINE_BERT, true},
    {BD_NAMES("DistilBertTokenizer"), BD_PIPELINE_BERT},
    {BD_NAMES("MPNetTokenizer"), BD_PIPELINE_MPNET},
    {BD_NAMES("DPRContextEncoderTokenizer", "DPRQuestionEncoderTokenizer"), BD_PIPELINE_BERT, true, true},
    {BD_NAMES("ConvBertTokenizer"), BD_PIPELINE_OF_FILE, true},
    {BD_NAMES("PreTrainedTokenizer", "TokenizersBackend"), BD_PIPELINE_OF_FILE},
};

/* Where the folder does not tell the class, only the keys that it has are laid over tokenizer.json. */
static const tokenizer_class unnamed_class = {.gives_type_ids = true};

typedef struct loader {
    const cJSON *layers[LAYER_COUNT]; /* of keys; the first wins */
    const cJSON *decoder;             /* added_tokens_decoder */
    const cJSON *numbered;            /* added_tokens.json, which counts only if there is no decoder */
    bd_bytes specials, tokens;        /* arrays of bd_added_token */
    bd_tokenizer_options options;
} loader;

static void release(loader *self)
{
    bd_bytes_release(&self->specials);
    bd_bytes_release(&self->tokens);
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

/* What AutoTokenizer takes where no file names a class; "" if batchd does not know. */
static const char *class_for_model(const char *type)
{
    static const char *const others[][2] = {{"distilbert", "DistilBertTokenizer"},
                                            {"funnel", "FunnelTokenizer"},
                                            {"mpnet", "MPNetTokenizer"},
                                            {"roformer", "RoFormerTokenizer"}};
    for (size_t i = 0; i < BD_COUNT(others); i++)
        if (strcmp(type, others[i][0]) == 0)
            return others[i][1];
    const char *const *berts = BD_NAMES("bert", "convbert", "electra", "ernie", "layoutlm", "megatron-bert",
                                        "mobilebert", "nomic_bert", "squeezebert");
    return bd_is_listed(type, berts) ? "BertTokenizer" : "";
}

static const char *class_name(const bd_tokenizer_sources *sources)
{
    const char *name = bd_json_text(sources->config, "tokenizer_class");
    if (!*name)
        name = bd_json_text(sources->model, "tokenizer_class");
    return *name ? name : class_for_model(bd_json_text(sources->model, "model_type"));
}

static const tokenizer_class *find_class(const char *name)
{
    char plain[64];
    size_t size = strlen(name), suffix = strlen("Fast");
    bool is_fast = size > suffix && strcmp(name + size - suffix, "Fast") == 0;
    snprintf(plain, sizeof plain, "%.*s", (int)(is_fast ? size - suffix : size), name);
    for (size_t i = 0; i < BD_COUNT(classes); i++)
        if (bd_is_listed(plain, classes[i].names))
            return &classes[i];
    return NULL;
}

static bd_status read_override(const loader *self, const char *key, bd_override *out, bd_error *err)
{
    bool is_on = false;
    BD_TRY(bd_settings_flag(layer_of(self, key), key, &is_on, err));
    if (get(self, key))
        *out = is_on ? BD_OVERRIDE_ON : BD_OVERRIDE_OFF;
    return BD_OK;
}

static bd_status read_switches(loader *self, const tokenizer_class *class, bd_error *err)
{
    bd_tokenizer_options *options = &self->options;
    if (class->pipeline != BD_PIPELINE_OF_FILE || class == &unnamed_class) {
        if (!class->ignores_do_lower_case)
            BD_TRY(read_override(self, "do_lower_case", &options->lowers, err));
        BD_TRY(read_override(self, "strip_accents", &options->strips_accents, err));
        BD_TRY(read_override(self, "tokenize_chinese_chars", &options->isolates_chinese, err));
    }
    static const char splits[] = "split_special_tokens";
    BD_TRY(bd_settings_flag(layer_of(self, splits), splits, &options->splits_special_tokens, err));
    const cJSON *side = get(self, "truncation_side");
    if (side && !(cJSON_IsString(side) && bd_is_listed(side->valuestring, BD_NAMES("left", "right"))))
        return bd_fail(err, BD_INVALID, "expected left or right for \"truncation_side\"");
    if (side)
        options->truncates_left = strcmp(side->valuestring, "left") == 0 ? BD_OVERRIDE_ON : BD_OVERRIDE_OFF;
    const cJSON *inputs = get(self, "model_input_names");
    options->omits_type_ids = inputs || !class->gives_type_ids;
    BD_JSON_EACH (input, inputs)
        if (cJSON_IsString(input) && strcmp(input->valuestring, "token_type_ids") == 0)
            options->omits_type_ids = false;
    return BD_OK;
}

static bd_status add_special(loader *self, const cJSON *item, const char *key, bd_error *err)
{
    bd_added_token token = bd_added_token_read(item, true);
    if (!token.content)
        return bd_fail(err, BD_INVALID, "expected a token for \"%s\"", key);
    token.is_fallback = true;
    bd_bytes_add(&self->specials, &token, sizeof token);
    return BD_OK;
}

static bd_status read_named_tokens(loader *self, bd_error *err)
{
    bd_tokenizer_options *options = &self->options;
    bool is_mpnet = options->pipeline == BD_PIPELINE_MPNET;
    const char *contents[NAMED_COUNT] = {0};
    for (size_t i = 0; i < NAMED_COUNT; i++) {
        const cJSON *item = get(self, named_keys[i]);
        if (item) {
            BD_TRY(add_special(self, item, named_keys[i], err));
            contents[i] = bd_added_token_read(item, true).content;
        } else if (options->pipeline != BD_PIPELINE_OF_FILE) {
            contents[i] = (is_mpnet ? mpnet_tokens : bert_tokens)[i];
            bd_added_token token = {contents[i], .is_special = true, .is_fallback = true};
            bd_bytes_add(&self->specials, &token, token.content ? sizeof token : 0);
        }
    }
    options->unknown_token = contents[UNK];
    options->cls_token = contents[CLS];
    options->sep_token = contents[SEP];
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
                BD_TRY(add_special(self, item, item->string, err));
        }
    }
    const char *key = "extra_special_tokens";
    if (!bd_json_first(get(self, key)))
        key = "additional_special_tokens";
    BD_JSON_EACH (item, get(self, key))
        BD_TRY(add_special(self, item, key, err));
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

static bd_status read_options(loader *self, const tokenizer_class *class, bd_error *err)
{
    bd_tokenizer_options *options = &self->options;
    options->pipeline = class->pipeline;
    options->drops_added_tokens = self->decoder && class->pipeline != BD_PIPELINE_OF_FILE;
    BD_TRY(read_switches(self, class, err));
    BD_TRY(read_named_tokens(self, err));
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
    if (*class && !find_class(class))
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

bd_status bd_tokenizer_load(const char *folder, const bd_tokenizer_sources *sources, bd_tokenizer **out,
                            bd_error *err)
{
    __attribute__((cleanup(release))) loader self = {.options.lowers_first = sources->lowers_first};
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

    /* Without tokenizer_config.json, a class's defaults would put a cased model's text in lower case. */
    const char *name = class_name(sources);
    const tokenizer_class *class = sources->config ? find_class(name) : NULL;
    if (read_options(&self, class ? class : &unnamed_class, err) != BD_OK)
        return bd_error_prefix(err, BD_TOKENIZER_SETTINGS);
    BD_AUTO_BYTES json = {0};
    BD_TRY(bd_files_read_text(folder, BD_TOKENIZER_FILE, LARGEST_TOKENIZER, &json, err));
    BD_AUTO(bd_tokenizer) tokenizer = NULL;
    if (bd_tokenizer_read(json.size ? json.data : "", json.size, &self.options, &tokenizer, err) != BD_OK)
        return bd_error_prefix(err, BD_TOKENIZER_FILE);
    if (check_keys(&self, name, err) != BD_OK) /* last, as the kind of tokenizer is the plainer reason */
        return bd_error_prefix(err, BD_TOKENIZER_SETTINGS);
    *out = BD_TAKE(tokenizer);
    return BD_OK;
}

bool bd_tokenizer_exists(const char *folder)
{
    return bd_files_stat(folder, BD_TOKENIZER_FILE, NULL, NULL) == 0;
}

uint64_t bd_tokenizer_stamp(const char *folder)
{
    const char *const *names = BD_NAMES(BD_TOKENIZER_FILE, BD_TOKENIZER_SETTINGS, BD_SPECIAL_TOKENS_FILE,
                                        BD_ADDED_TOKENS_FILE, "vocab.txt", "vocab.json", "merges.txt");
    uint64_t stamp = 0;
    for (; *names; names++)
        stamp += bd_files_stamp(folder, *names);
    return stamp;
}
