#include "serving/text_settings/tokenizer_classes.h"

#include <stdarg.h>
#include <stdio.h>

#include "serving/format/json_writer.h"

/* A tokenizer.json whose parts are being replaced. */
struct bd_rebuilding {
    const bd_class_arguments *arguments;
    cJSON *root;
    const char *tokens[BD_NAMED_TOKENS]; /* as JSON */
    bool has_failed;                     /* for lack of memory */
};

/* Takes `item`, and appends it with a NULL key. */
static void put(bd_rebuilding *self, cJSON *parent, const char *key, cJSON *item)
{
    if (key ? cJSON_AddItemToObject(parent, key, item) : cJSON_AddItemToArray(parent, item))
        return;
    cJSON_Delete(item);
    self->has_failed = true;
}

BD_PRINTF(2, 3) static cJSON *parse(bd_rebuilding *self, const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(&text, format, arguments);
    va_end(arguments);
    if (size < 0) {
        self->has_failed = true;
        return NULL;
    }
    bd_json json = bd_json_open(text, (size_t)size, &(bd_error){0});
    cJSON *tree = bd_json_tree(&json);
    self->has_failed |= json.status != BD_OK;
    free(text);
    return tree;
}

/* Of two members with one key, the later counts. */
#define SET(self, key, ...) put(self, (self)->root, key, parse(self, __VA_ARGS__))

static const char *flag(bd_override override, bool otherwise)
{
    return bd_overridden(override, otherwise) ? "true" : "false";
}

static bool has_type(const cJSON *part, const char *type)
{
    return strcmp(bd_json_text(part, "type"), type) == 0;
}

/* The file's normalizer, or the first in its Sequence, that has the type. */
static const cJSON *find_normalizer(const bd_rebuilding *self, const char *type)
{
    const cJSON *whole = bd_json_member(self->root, "normalizer");
    BD_JSON_EACH (part, bd_json_member(whole, "normalizers"))
        if (has_type(part, type))
            return part;
    return has_type(whole, type) ? whole : NULL;
}

static void set_normalizers(bd_rebuilding *self, cJSON *const *parts, size_t count)
{
    cJSON *sequence = parse(self, "{\"type\": \"Sequence\", \"normalizers\": []}");
    for (size_t i = 0; i < count; i++)
        if (parts[i])
            put(self, cJSON_GetObjectItemCaseSensitive(sequence, "normalizers"), NULL, parts[i]);
    put(self, self->root, "normalizer", sequence);
}

/* Accepts NULL. */
static cJSON *copy(bd_rebuilding *self, const cJSON *item)
{
    cJSON *made = cJSON_Duplicate(item, true);
    self->has_failed |= item && !made;
    return made;
}

static void set_bert_templates(bd_rebuilding *self)
{
    SET(self, "post_processor", "{\"type\": \"BertProcessing\", \"cls\": [%s], \"sep\": [%s]}",
        self->tokens[BD_CLS_TOKEN], self->tokens[BD_SEP_TOKEN]);
}

static void set_roberta_templates(bd_rebuilding *self, bd_named_token first, bd_named_token last,
                                  const char *trims, const char *has_prefix)
{
    SET(self, "post_processor",
        "{\"type\": \"RobertaProcessing\", \"cls\": [%s], \"sep\": [%s], \"trim_offsets\": %s, "
        "\"add_prefix_space\": %s}",
        self->tokens[first], self->tokens[last], trims, has_prefix);
}

/* Each text gets the tokens around it. */
static void set_plain_templates(bd_rebuilding *self, bool adds_bos, bool adds_eos, int second_type)
{
    static const char piece[] = "{\"%s\": {\"id\": %s, \"type_id\": %d}}";
    cJSON *processor = parse(self, "{\"type\": \"TemplateProcessing\", \"single\": [], \"pair\": []}");
    for (int i = 0; i < 3; i++) {
        cJSON *list = cJSON_GetObjectItemCaseSensitive(processor, i ? "pair" : "single");
        int type = i == 2 ? second_type : 0;
        if (adds_bos && self->arguments->tokens[BD_BOS_TOKEN])
            put(self, list, NULL, parse(self, piece, "SpecialToken", self->tokens[BD_BOS_TOKEN], type));
        put(self, list, NULL, parse(self, piece, "Sequence", i == 2 ? "\"B\"" : "\"A\"", type));
        if (adds_eos && self->arguments->tokens[BD_EOS_TOKEN])
            put(self, list, NULL, parse(self, piece, "SpecialToken", self->tokens[BD_EOS_TOKEN], type));
    }
    put(self, self->root, "post_processor", processor);
}

/* The file's post-processor holds unless an argument speaks of these tokens. */
static void keep_templates(bd_rebuilding *self)
{
    const bd_class_arguments *arguments = self->arguments;
    if (arguments->adds_bos != BD_NO_OVERRIDE || arguments->adds_eos != BD_NO_OVERRIDE)
        set_plain_templates(self, arguments->adds_bos == BD_OVERRIDE_ON,
                            arguments->adds_eos == BD_OVERRIDE_ON, 1);
}

/* `base` has the defaults, which are all off without one. */
static void set_bert_normalizer(bd_rebuilding *self, const cJSON *base, bool has_base)
{
    const bd_class_arguments *arguments = self->arguments;
    bool lowers = bd_overridden(arguments->lowers, bd_json_flag(base, "lowercase", has_base));
    SET(self, "normalizer",
        "{\"type\": \"BertNormalizer\", \"clean_text\": %s, \"handle_chinese_chars\": %s, \"lowercase\": %s, "
        "\"strip_accents\": %s}",
        flag(BD_NO_OVERRIDE, bd_json_flag(base, "clean_text", has_base)),
        flag(arguments->isolates_chinese, bd_json_flag(base, "handle_chinese_chars", has_base)),
        flag(BD_NO_OVERRIDE, lowers),
        flag(arguments->strips_accents, bd_json_flag(base, "strip_accents", lowers)));
}

static void rebuild_bert(bd_rebuilding *self)
{
    SET(self, "model",
        "{\"type\": \"WordPiece\", \"vocab\": {}, \"unk_token\": %s, \"continuing_subword_prefix\": \"##\", "
        "\"max_input_chars_per_word\": 100}",
        self->tokens[BD_UNK_TOKEN]);
    set_bert_normalizer(self, NULL, true);
    SET(self, "pre_tokenizer", "{\"type\": \"BertPreTokenizer\"}");
    SET(self, "decoder", "{\"type\": \"WordPiece\", \"prefix\": \"##\"}");
    set_bert_templates(self);
}

static void rebuild_mpnet(bd_rebuilding *self)
{
    rebuild_bert(self);
    set_roberta_templates(self, BD_CLS_TOKEN, BD_SEP_TOKEN, "true", "false");
}

static void rebuild_gpt2(bd_rebuilding *self)
{
    SET(self, "model", "{\"type\": \"BPE\", \"vocab\": {}}");
    SET(self, "normalizer", "null");
    SET(self, "pre_tokenizer", "{\"type\": \"ByteLevel\", \"add_prefix_space\": %s}",
        flag(self->arguments->adds_prefix_space, false));
    SET(self, "decoder", "{\"type\": \"ByteLevel\"}");
    keep_templates(self);
}

static void rebuild_roberta(bd_rebuilding *self)
{
    rebuild_gpt2(self);
    set_roberta_templates(self, BD_CLS_TOKEN, BD_SEP_TOKEN, flag(self->arguments->trims_offsets, true),
                          flag(self->arguments->adds_prefix_space, false));
}

static void rebuild_qwen2(bd_rebuilding *self)
{
    static const char word[] =
        "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\\\r\\\\n\\\\p{L}\\\\p{N}]?\\\\p{L}+|\\\\p{N}|"
        " ?[^\\\\s\\\\p{L}\\\\p{N}]+[\\\\r\\\\n]*|\\\\s*[\\\\r\\\\n]+|\\\\s+(?!\\\\S)|\\\\s+";
    rebuild_gpt2(self);
    SET(self, "normalizer", "{\"type\": \"NFC\"}");
    SET(self, "pre_tokenizer",
        "{\"type\": \"Sequence\", \"pretokenizers\": [{\"type\": \"Split\", \"pattern\": {\"Regex\": "
        "\"%s\"}},"
        " {\"type\": \"ByteLevel\", \"add_prefix_space\": %s, \"use_regex\": false}]}",
        word, flag(self->arguments->adds_prefix_space, false));
}

/* Its pre-tokenizer cuts at spaces, of which the normalizer leaves none. */
static void rebuild_gemma(bd_rebuilding *self)
{
    SET(self, "model",
        "{\"type\": \"BPE\", \"vocab\": {}, \"unk_token\": %s, \"fuse_unk\": true, \"byte_fallback\": true}",
        self->tokens[BD_UNK_TOKEN]);
    SET(self, "normalizer", "{\"type\": \"Replace\", \"pattern\": {\"String\": \" \"}, \"content\": \"▁\"}");
    SET(self, "pre_tokenizer", "null");
    SET(self, "decoder",
        "{\"type\": \"Sequence\", \"decoders\": [{\"type\": \"Replace\", \"pattern\": {\"String\": \"▁\"}, "
        "\"content\": \" \"},"
        " {\"type\": \"ByteFallback\"}, {\"type\": \"Fuse\"}]}");
    keep_templates(self);
}

/* `first` is a pre-tokenizer and a comma, or nothing. */
static void set_unigram(bd_rebuilding *self, const char *unknown_token, int unknown_id, const char *first,
                        const char *scheme)
{
    static const char metaspace[] = "\"type\": \"Metaspace\", \"replacement\": \"▁\", \"prepend_scheme\"";
    SET(self, "model", "{\"type\": \"Unigram\", \"unk_token\": %s, \"unk_id\": %d}", unknown_token,
        unknown_id);
    SET(self, "pre_tokenizer", "{\"type\": \"Sequence\", \"pretokenizers\": [%s {%s: \"%s\"}]}", first,
        metaspace, scheme);
    SET(self, "decoder", "{%s: \"%s\"}", metaspace, scheme);
}

static void set_sentencepiece(bd_rebuilding *self, const char *unknown_token, int unknown_id, bool has_prefix)
{
    set_unigram(self, unknown_token, unknown_id, "{\"type\": \"WhitespaceSplit\"},",
                has_prefix ? "always" : "never");
    set_normalizers(self, (cJSON *[]){copy(self, find_normalizer(self, "Precompiled"))}, 1);
}

static void rebuild_xlm_roberta(bd_rebuilding *self)
{
    set_sentencepiece(self, "null", 3, bd_overridden(self->arguments->adds_prefix_space, true));
    set_roberta_templates(self, BD_BOS_TOKEN, BD_EOS_TOKEN, "false", "false");
}

static void rebuild_camembert(bd_rebuilding *self)
{
    set_sentencepiece(self, self->tokens[BD_UNK_TOKEN], 0,
                      bd_overridden(self->arguments->adds_prefix_space, true));
    set_roberta_templates(self, BD_BOS_TOKEN, BD_EOS_TOKEN, "false", "false");
}

static void rebuild_t5(bd_rebuilding *self)
{
    set_sentencepiece(self, "null", 2, true);
    set_plain_templates(self, false, true, 0);
}

static void rebuild_deberta_v2(bd_rebuilding *self)
{
    static const char replace[] =
        "{\"type\": \"Replace\", \"pattern\": {\"Regex\": \"%s\"}, \"content\": \" \"}";
    const bd_class_arguments *arguments = self->arguments;
    const cJSON *map = find_normalizer(self, "Precompiled");
    cJSON *normalizers[] = {
        arguments->lowers == BD_OVERRIDE_ON ? parse(self, "{\"type\": \"Lowercase\"}") : NULL,
        map ? copy(self, map) : parse(self, replace, "\\\\s{2,}|[\\\\n\\\\r\\\\t]"),
        map ? NULL : parse(self, "{\"type\": \"NFC\"}"),
        parse(self, "{\"type\": \"Strip\", \"strip_left\": false}"),
        map ? parse(self, replace, " {2,}") : NULL,
    };
    set_normalizers(self, normalizers, BD_COUNT(normalizers));
    set_unigram(self, self->tokens[BD_UNK_TOKEN], arguments->unknown_id,
                arguments->splits_punctuation == BD_OVERRIDE_ON ? "{\"type\": \"Punctuation\"}," : "",
                bd_overridden(arguments->adds_prefix_space, true) ? "always" : "first");
    set_bert_templates(self);
}

/* Old files leave it to be told by the model's members. */
static const char *model_type(const cJSON *root)
{
    const cJSON *model = bd_json_member(root, "model");
    if (*bd_json_text(model, "type"))
        return bd_json_text(model, "type");
    return cJSON_IsArray(bd_json_member(model, "vocab")) ? "Unigram"
           : bd_json_member(model, "merges")             ? "BPE"
                                                         : "WordPiece";
}

static void lay_over_file(bd_rebuilding *self)
{
    const cJSON *normalizer = bd_json_member(self->root, "normalizer");
    if (strcmp(model_type(self->root), "WordPiece") == 0 &&
        (!normalizer || has_type(normalizer, "BertNormalizer")))
        set_bert_normalizer(self, normalizer, normalizer);
}

const bd_tokenizer_class bd_unnamed_tokenizer_class = {.rebuild = lay_over_file, .gives_type_ids = true};

static const char *const bert[BD_NAMED_TOKENS] = {NULL, NULL, "[UNK]", "[SEP]", "[PAD]", "[CLS]", "[MASK]"};
static const char *const deberta[BD_NAMED_TOKENS] = {"[CLS]", "[SEP]", "[UNK]", "[SEP]",
                                                     "[PAD]", "[CLS]", "[MASK]"};
static const char *const mpnet[BD_NAMED_TOKENS] = {"<s>", "</s>", "[UNK]", "</s>", "<pad>", "<s>", "<mask>"};
static const char *const roberta[BD_NAMED_TOKENS] = {"<s>",   "</s>", "<unk>", "</s>",
                                                     "<pad>", "<s>",  "<mask>"};
static const char *const t5[BD_NAMED_TOKENS] = {NULL, "</s>", "<unk>", NULL, "<pad>"};
static const char *const gemma[BD_NAMED_TOKENS] = {"<bos>", "<eos>", "<unk>", NULL, "<pad>", NULL, "<mask>"};
static const char *const gpt2[BD_NAMED_TOKENS] = {"<|endoftext|>", "<|endoftext|>", "<|endoftext|>"};
static const char *const qwen2[BD_NAMED_TOKENS] = {NULL, "<|endoftext|>", "<|endoftext|>", NULL,
                                                   "<|endoftext|>"};
static const char *const none[] = {NULL};

static const bd_tokenizer_class classes[] = {
    {BD_NAMES("BertTokenizer", "ElectraTokenizer", "LayoutLMTokenizer", "LxmertTokenizer",
              "MobileBertTokenizer", "SqueezeBertTokenizer"),
     BD_NAMES("bert", "convbert", "electra", "ernie", "layoutlm", "megatron-bert", "mobilebert", "nomic_bert",
              "squeezebert"),
     "WordPiece", rebuild_bert, bert, .gives_type_ids = true},
    {BD_NAMES("DistilBertTokenizer"), BD_NAMES("distilbert"), "WordPiece", rebuild_bert, bert},
    {BD_NAMES("DPRContextEncoderTokenizer", "DPRQuestionEncoderTokenizer"), none, "WordPiece", rebuild_bert,
     bert, .gives_type_ids = true, .ignores_do_lower_case = true},
    {BD_NAMES("MPNetTokenizer"), BD_NAMES("mpnet"), "WordPiece", rebuild_mpnet, mpnet,
     .strips_left_of_mask = true},
    {BD_NAMES("RobertaTokenizer"), BD_NAMES("roberta"), "BPE", rebuild_roberta, roberta},
    {BD_NAMES("GPT2Tokenizer"), BD_NAMES("gpt2"), "BPE", rebuild_gpt2, gpt2},
    {BD_NAMES("Qwen2Tokenizer"), BD_NAMES("qwen2", "qwen3"), "BPE", rebuild_qwen2, qwen2,
     .resets_special_tokens = true},
    {BD_NAMES("GemmaTokenizer"), BD_NAMES("gemma3", "gemma3_text"), "BPE", rebuild_gemma, gemma},
    {BD_NAMES("XLMRobertaTokenizer"), BD_NAMES("xlm-roberta"), "Unigram", rebuild_xlm_roberta, roberta, NULL,
     "sentencepiece.bpe.model", BD_ORDER_OF_XLM_ROBERTA},
    {BD_NAMES("CamembertTokenizer"), BD_NAMES("camembert"), "Unigram", rebuild_camembert, roberta,
     BD_NAMES("<s>NOTUSED", "</s>NOTUSED", "<unk>NOTUSED"), "sentencepiece.bpe.model", BD_ORDER_OF_CAMEMBERT,
     .strips_left_of_mask = true},
    {BD_NAMES("DebertaV2Tokenizer"), BD_NAMES("deberta-v2"), "Unigram", rebuild_deberta_v2, deberta, NULL,
     "spm.model", .gives_type_ids = true},
    {BD_NAMES("T5Tokenizer"), BD_NAMES("t5"), "Unigram", rebuild_t5, t5},
    {BD_NAMES("ConvBertTokenizer"), none, NULL, keep_templates, .gives_type_ids = true},
    {BD_NAMES("TokenizersBackend", "PreTrainedTokenizer"), BD_NAMES("modernbert"), NULL, keep_templates},
};

const char *bd_tokenizer_class_name(const cJSON *tokenizer_config, const cJSON *model_config)
{
    const char *type = bd_json_text(model_config, "model_type"),
               *name = bd_json_text(tokenizer_config, "tokenizer_class");
    if (!*name)
        name = bd_json_text(model_config, "tokenizer_class");
    if (*name &&
        !bd_is_listed(type, BD_NAMES("modernbert", "qwen2"))) /* AutoTokenizer distrusts their files */
        return name;
    for (size_t i = 0; i < BD_COUNT(classes); i++)
        if (bd_is_listed(type, classes[i].model_types))
            return classes[i].names[0];
    return strcmp(type, "funnel") == 0     ? "FunnelTokenizer"
           : strcmp(type, "roformer") == 0 ? "RoFormerTokenizer"
                                           : "";
}

const bd_tokenizer_class *bd_tokenizer_class_find(const char *name)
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

bd_status bd_tokenizer_class_apply(const void *arguments, cJSON *root, bd_error *err)
{
    bd_rebuilding self = {arguments, root};
    const bd_tokenizer_class *class = self.arguments->class;
    if (class->model && strcmp(model_type(root), class->model) != 0)
        return bd_fail(err, BD_UNSUPPORTED,
                       "its model is %s, but the class %s needs %s; to take the file as it is, set "
                       "\"tokenizer_class\" to \"TokenizersBackend\" in tokenizer_config.json",
                       bd_quote(bd_string(model_type(root))).text, class->names[0], class->model);
    BD_AUTO_BYTES quoted = {0};
    size_t starts[BD_NAMED_TOKENS];
    for (size_t i = 0; i < BD_NAMED_TOKENS; i++) {
        starts[i] = quoted.size;
        bd_json_write_string(&quoted, bd_string(self.arguments->tokens[i] ? self.arguments->tokens[i] : ""));
        bd_bytes_add(&quoted, "", 1);
    }
    if (quoted.has_failed)
        return bd_no_memory(err);
    for (size_t i = 0; i < BD_NAMED_TOKENS; i++)
        self.tokens[i] = quoted.data + starts[i];
    class->rebuild(&self);
    if (self.arguments->drops_added_tokens)
        SET(&self, "added_tokens", "null");
    if (self.arguments->lowers_first && !find_normalizer(&self, "Lowercase"))
        set_normalizers(&self,
                        (cJSON *[]){parse(&self, "{\"type\": \"Lowercase\"}"),
                                    copy(&self, bd_json_member(root, "normalizer"))},
                        2);
    return self.has_failed ? bd_no_memory(err) : BD_OK;
}
