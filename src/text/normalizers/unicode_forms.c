/* NFC, NFD, NFKC and NFKD, a cluster at a time: a character and those that may combine with it. */
#include "text/normalizers/normalizers.h"

typedef struct settings {
    bool composes, is_compatible;
} settings;

/* As in `tokenizers`, parts do not carry their spans with them. Once they are sorted and composed, each takes
 * as many of the cluster's characters as it stands for, in turn, and has the span of the first. */
typedef struct part {
    int32_t code;
    uint32_t order;
    uint8_t combining_class;
    uint8_t characters;
} part;

/* Whether nothing before it can combine with it or change places with it. */
static bool begins_cluster(int32_t code)
{
    bool is_jamo = code >= 0x1160 && code <= 0x11ff;
    return code < 0x300 ||
           !(is_jamo || bd_category_is(utf8proc_category(code), UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME));
}

/* Puts the cluster at `start` into the stream's scratch, and returns the number of parts. 0 on failure. */
static size_t decompose(bd_stream *in, size_t start, size_t *end)
{
    size_t count = 0;
    for (*end = start; *end < in->size;) {
        bd_character next = bd_stream_character(in, *end);
        int32_t codes[BD_LONGEST_DECOMPOSITION];
        size_t more = bd_decompose(next.code, ((const settings *)in->settings)->is_compatible, codes);
        if (count && begins_cluster(*codes))
            break;
        part *parts = bd_scratch(in, (count + more) * sizeof *parts);
        if (!parts)
            return 0;
        for (size_t i = 0; i < more; i++, count++)
            parts[count] = (part){codes[i], (uint32_t)count, (uint8_t)bd_combining_class(codes[i]), i == 0};
        *end += next.size;
    }
    return count;
}

static int compare_marks(const void *first, const void *second)
{
    const part *a = first, *b = second;
    return a->combining_class != b->combining_class ? a->combining_class - b->combining_class
                                                    : (a->order > b->order) - (a->order < b->order);
}

static void sort_marks(part *parts, size_t count)
{
    for (size_t start = 0, end = 0; start < count; start = ++end) {
        while (end < count && parts[end].combining_class)
            end++;
        if (end - start > 1)
            qsort(parts + start, end - start, sizeof *parts, compare_marks);
    }
}

/* Returns the new count. */
static size_t compose(part *parts, size_t count)
{
    size_t kept = 0;
    part *starter = NULL;
    for (size_t i = 0; i < count; i++) {
        bool is_reachable = starter && (starter == &parts[kept - 1] ||
                                        parts[kept - 1].combining_class < parts[i].combining_class);
        int32_t composed = is_reachable ? bd_compose(starter->code, parts[i].code) : 0;
        if (composed) {
            starter->code = composed;
            starter->characters += parts[i].characters;
            continue;
        }
        if (!parts[i].combining_class)
            starter = &parts[kept];
        parts[kept++] = parts[i];
    }
    return kept;
}

static void write_parts(bd_stream *in, const part *parts, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        bool is_extra = !parts[i].characters;
        bd_write_character(in, parts[i].code,
                           is_extra && !in->at ? (bd_span){0} : bd_span_at(in, in->at - is_extra));
        for (size_t taken = 0; taken < parts[i].characters; taken++)
            in->at += bd_stream_character(in, in->at).size;
    }
}

static void normalize(bd_stream *in, bool is_end)
{
    while (in->at < in->size) {
        size_t start = in->at, end;
        while (start + 1 < in->size && (signed char)(in->bytes[start] | in->bytes[start + 1]) >= 0)
            start++;
        bd_pass(in, start);
        size_t count = decompose(in, start, &end);
        if (!count || (end == in->size && !is_end))
            return;
        sort_marks(in->scratch, count);
        write_parts(in, in->scratch,
                    ((const settings *)in->settings)->composes ? compose(in->scratch, count) : count);
    }
}

bd_status bd_add_unicode_form(bd_builder *builder, bool composes, bool is_compatible)
{
    static const bd_filter_type type = {normalize, sizeof(settings)};
    return bd_add_filter(builder, &type, &(settings){composes, is_compatible});
}

static bd_status read_form(bd_builder *builder, const cJSON *json)
{
    const char *name = bd_json_text(json, "type");
    return bd_add_unicode_form(builder, strchr(name, 'C'), strchr(name, 'K'));
}

const bd_component_type bd_unicode_forms[] = {
    {BD_NORMALIZER, "NFC", read_form},
    {BD_NORMALIZER, "NFD", read_form},
    {BD_NORMALIZER, "NFKC", read_form},
    {BD_NORMALIZER, "NFKD", read_form},
    {0},
};
