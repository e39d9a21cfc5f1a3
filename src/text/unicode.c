#include "text/unicode.h"

#include "base/util.h"

bd_character bd_first_character(nd_string text)
{
    if (text.size == 0)
        return (bd_character){0};
    if ((signed char)text.bytes[0] >= 0)
        return (bd_character){text.bytes[0], 1};
    int32_t code;
    utf8proc_ssize_t size = utf8proc_iterate((const uint8_t *)text.bytes, (utf8proc_ssize_t)text.size, &code);
    return size > 0 ? (bd_character){code, (size_t)size} : (bd_character){BD_REPLACEMENT_CHARACTER, 1};
}

bd_character bd_last_character(nd_string text)
{
    for (size_t size = BD_MIN(text.size, 4); size > 0; size--) {
        bd_character last = bd_first_character(bd_text_after(text, text.size - size));
        if (last.size == size)
            return last;
    }
    return (bd_character){0};
}

bool bd_is_space(int32_t code)
{
    return (code >= '\t' && code <= '\r') || code == 0x85 ||
           bd_category_is(utf8proc_category(code), UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool bd_is_word_character(int32_t code)
{
    /* The joiners, and the letters in circles and squares. */
    static const bd_code_range others[] = {
        {0x200c, 0x200d}, {0x24b6, 0x24e9}, {0x1f130, 0x1f149}, {0x1f150, 0x1f169}, {0x1f170, 0x1f189}};
    return bd_category_is(utf8proc_category(code), UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_NL) ||
           utf8proc_category(code) == UTF8PROC_CATEGORY_PC || bd_is_among(code, others, BD_COUNT(others));
}

bool bd_is_among(int32_t code, const bd_code_range *ranges, size_t count)
{
    for (size_t i = 0; i < count && code >= ranges[i].first; i++)
        if (code <= ranges[i].last)
            return true;
    return false;
}

/* Nothing in these is punctuation, a nonspacing mark or a format character to `tokenizers`. */
static const bd_code_range later_categories[] = {
    {0x61d, 0x61d},     {0x7fd, 0x7fd},     {0x890, 0x8e2},     {0x9fd, 0x9fe},     {0xa76, 0xa76},
    {0xafa, 0xaff},     {0xb55, 0xb55},     {0xc04, 0xc3c},     {0xc77, 0xc77},     {0xc84, 0xc84},
    {0xd00, 0xd00},     {0xd3b, 0xd3c},     {0xd81, 0xd81},     {0xeba, 0xeba},     {0xece, 0xece},
    {0x180f, 0x1886},   {0x1abf, 0x1ace},   {0x1b7d, 0x1b7e},   {0x1df6, 0x1dfb},   {0x2e43, 0x2e5d},
    {0xa82c, 0xa82c},   {0xa8c5, 0xa8c5},   {0xa8ff, 0xa8ff},   {0xa9bd, 0xa9bd},   {0x10d24, 0x10f89},
    {0x11070, 0x11074}, {0x110c2, 0x110cd}, {0x111cf, 0x111cf}, {0x1123e, 0x11241}, {0x1133b, 0x1133b},
    {0x11438, 0x1145e}, {0x11660, 0x1166c}, {0x116b9, 0x116b9}, {0x1182f, 0x11fff}, {0x12ff1, 0x13455},
    {0x16e97, 0x16f4f}, {0x16fe2, 0x16fe4}, {0x1cf00, 0x1cf46}, {0x1e000, 0x1e4ef}, {0x1e944, 0x1e95f}};

/* Nothing in these has a combining class there. */
static const bd_code_range later_classes[] = {
    {0x7fd, 0x7fd},     {0x898, 0x8d3},     {0x9fe, 0x9fe},     {0xc3c, 0xc3c},     {0xd3b, 0xd3c},
    {0xeba, 0xeba},     {0x1715, 0x1715},   {0x1abf, 0x1ace},   {0x1df6, 0x1dfa},   {0xa82c, 0xa82c},
    {0x10d24, 0x10f85}, {0x11070, 0x11070}, {0x1133b, 0x1133b}, {0x1145e, 0x1145e}, {0x11839, 0x11a99},
    {0x11d42, 0x11f42}, {0x16ff0, 0x16ff1}, {0x1e08f, 0x1e4ef}};

utf8proc_category_t bd_category(int32_t code)
{
    if (code == 0x166d || code == 0x111c9)
        return UTF8PROC_CATEGORY_PO;
    if (code == 0x1734 || code == 0x1171e)
        return UTF8PROC_CATEGORY_MN;
    utf8proc_category_t category = utf8proc_category(code);
    bool matters = category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_CF ||
                   bd_category_is(category, UTF8PROC_CATEGORY_PC, UTF8PROC_CATEGORY_PO);
    return matters && bd_is_among(code, later_categories, BD_COUNT(later_categories)) ? UTF8PROC_CATEGORY_CN
                                                                                      : category;
}

int bd_combining_class(int32_t code)
{
    int number = utf8proc_get_property(code)->combining_class;
    return number && bd_is_among(code, later_classes, BD_COUNT(later_classes)) ? 0 : number;
}

size_t bd_decompose(int32_t code, int32_t parts[BD_LONGEST_DECOMPOSITION])
{
    parts[0] = code;
    if (code == 0x11938)
        return 1;
    utf8proc_ssize_t count =
        utf8proc_decompose_char(code, parts, BD_LONGEST_DECOMPOSITION, UTF8PROC_DECOMPOSE, NULL);
    return count < 0 ? 0 : BD_MIN((size_t)count, BD_LONGEST_DECOMPOSITION);
}

int32_t bd_to_lower(int32_t code)
{
    /* The capitals that came after Unicode 15. */
    static const struct {
        int32_t first, last, lower;
    } later[] = {{0x1c89, 0x1c89, 0x1c8a},   {0xa7cb, 0xa7cb, 0x264},  {0xa7cc, 0xa7cc, 0xa7cd},
                 {0xa7ce, 0xa7ce, 0xa7cf},   {0xa7d2, 0xa7d2, 0xa7d3}, {0xa7d4, 0xa7d4, 0xa7d5},
                 {0xa7da, 0xa7da, 0xa7db},   {0xa7dc, 0xa7dc, 0x19b},  {0x10d50, 0x10d65, 0x10d70},
                 {0x16ea0, 0x16eb8, 0x16ebb}};
    for (size_t i = 0; i < BD_COUNT(later) && code >= later[i].first; i++)
        if (code <= later[i].last)
            return later[i].lower + code - later[i].first;
    return utf8proc_tolower(code);
}
