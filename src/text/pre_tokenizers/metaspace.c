/* SentencePiece's: a space becomes a visible character, which begins a word. */
#include "text/pre_tokenizers/split.h"

static bd_status read_metaspace(bd_builder *builder, const cJSON *json)
{
    nd_string mark;
    BD_TRY(bd_read_text(json, "replacement", true, &mark, builder->err));
    const char *scheme = bd_json_text(json, "prepend_scheme");
    if (!bd_is_listed(scheme, BD_NAMES("", "always", "first", "never")))
        return bd_fail(builder->err, BD_UNSUPPORTED, "batchd cannot follow \"prepend_scheme\": \"%s\"",
                       bd_quote(bd_string(scheme)).text);
    BD_TRY(bd_add_replacement(builder, (bd_pattern){bd_string(" ")}, mark));
    if (strcmp(scheme, "never") != 0 && bd_json_flag(json, "add_prefix_space", true))
        BD_TRY(bd_add_prefix(builder, mark,
                             strcmp(scheme, "first") == 0 ? BD_PREFIX_FIRST_LACKING : BD_PREFIX_LACKING));
    return bd_json_flag(json, "split", true) ? bd_add_split(builder, (bd_pattern){mark}, BD_MERGED_WITH_NEXT)
                                             : BD_OK;
}

const bd_component_type bd_metaspace[] = {{BD_PRE_TOKENIZER, "Metaspace", read_metaspace}, {0}};
