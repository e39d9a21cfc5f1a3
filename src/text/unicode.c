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

/* Those that are not printable in Latin-1 follow it, in their order. */
int32_t bd_byte_to_character(uint8_t byte)
{
    if (byte <= ' ')
        return 0x100 + byte;
    if (byte >= 0x7f && byte <= 0xa0)
        return 0x121 + byte - 0x7f;
    return byte == 0xad ? 0x143 : byte;
}

int bd_character_to_byte(int32_t code)
{
    int byte = code < 0x100 ? code : code < 0x121 ? code - 0x100 : code < 0x143 ? code - 0x121 + 0x7f : 0xad;
    return bd_byte_to_character((uint8_t)byte) == code ? byte : -1;
}

bool bd_is_space(int32_t code)
{
    if (code <= 0x85)
        return code == ' ' || (code >= '\t' && code <= '\r') || code == 0x85;
    return bd_category_is(utf8proc_category(code), UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

const bd_recent_range bd_recent_characters[] = {{0x897, 0x897, "Mn"},
                                                {0xcf3, 0xcf3, "Mc"},
                                                {0xece, 0xece, "Mn"},
                                                {0x1b4e, 0x1b4f, "Po"},
                                                {0x1b7f, 0x1b7f, "Po"},
                                                {0x1c89, 0x1c89, "Lu"},
                                                {0x1c8a, 0x1c8a, "Ll"},
                                                {0x2427, 0x2429, "So"},
                                                {0x2ffc, 0x2fff, "So"},
                                                {0x31e4, 0x31e5, "So"},
                                                {0x31ef, 0x31ef, "So"},
                                                {0xa7cb, 0xa7cc, "Lu"},
                                                {0xa7cd, 0xa7cd, "Ll"},
                                                {0xa7da, 0xa7da, "Lu"},
                                                {0xa7db, 0xa7db, "Ll"},
                                                {0xa7dc, 0xa7dc, "Lu"},
                                                {0x105c0, 0x105f3, "Lo"},
                                                {0x10d40, 0x10d49, "Nd"},
                                                {0x10d4a, 0x10d4d, "Lo"},
                                                {0x10d4e, 0x10d4e, "Lm"},
                                                {0x10d4f, 0x10d4f, "Lo"},
                                                {0x10d50, 0x10d65, "Lu"},
                                                {0x10d69, 0x10d6d, "Mn"},
                                                {0x10d6e, 0x10d6e, "Pd"},
                                                {0x10d6f, 0x10d6f, "Lm"},
                                                {0x10d70, 0x10d85, "Ll"},
                                                {0x10d8e, 0x10d8f, "Sm"},
                                                {0x10ec2, 0x10ec4, "Lo"},
                                                {0x10efc, 0x10eff, "Mn"},
                                                {0x1123f, 0x11240, "Lo"},
                                                {0x11241, 0x11241, "Mn"},
                                                {0x11380, 0x11389, "Lo"},
                                                {0x1138b, 0x1138b, "Lo"},
                                                {0x1138e, 0x1138e, "Lo"},
                                                {0x11390, 0x113b5, "Lo"},
                                                {0x113b7, 0x113b7, "Lo"},
                                                {0x113b8, 0x113ba, "Mc"},
                                                {0x113bb, 0x113c0, "Mn"},
                                                {0x113c2, 0x113c2, "Mc"},
                                                {0x113c5, 0x113c5, "Mc"},
                                                {0x113c7, 0x113ca, "Mc"},
                                                {0x113cc, 0x113cd, "Mc"},
                                                {0x113ce, 0x113ce, "Mn"},
                                                {0x113cf, 0x113cf, "Mc"},
                                                {0x113d0, 0x113d0, "Mn"},
                                                {0x113d1, 0x113d1, "Lo"},
                                                {0x113d2, 0x113d2, "Mn"},
                                                {0x113d3, 0x113d3, "Lo"},
                                                {0x113d4, 0x113d5, "Po"},
                                                {0x113d7, 0x113d8, "Po"},
                                                {0x113e1, 0x113e2, "Mn"},
                                                {0x116d0, 0x116e3, "Nd"},
                                                {0x11b00, 0x11b09, "Po"},
                                                {0x11bc0, 0x11be0, "Lo"},
                                                {0x11be1, 0x11be1, "Po"},
                                                {0x11bf0, 0x11bf9, "Nd"},
                                                {0x11f00, 0x11f01, "Mn"},
                                                {0x11f02, 0x11f02, "Lo"},
                                                {0x11f03, 0x11f03, "Mc"},
                                                {0x11f04, 0x11f10, "Lo"},
                                                {0x11f12, 0x11f33, "Lo"},
                                                {0x11f34, 0x11f35, "Mc"},
                                                {0x11f36, 0x11f3a, "Mn"},
                                                {0x11f3e, 0x11f3f, "Mc"},
                                                {0x11f40, 0x11f40, "Mn"},
                                                {0x11f41, 0x11f41, "Mc"},
                                                {0x11f42, 0x11f42, "Mn"},
                                                {0x11f43, 0x11f4f, "Po"},
                                                {0x11f50, 0x11f59, "Nd"},
                                                {0x11f5a, 0x11f5a, "Mn"},
                                                {0x1342f, 0x1342f, "Lo"},
                                                {0x13439, 0x1343f, "Cf"},
                                                {0x13440, 0x13440, "Mn"},
                                                {0x13441, 0x13446, "Lo"},
                                                {0x13447, 0x13455, "Mn"},
                                                {0x13460, 0x143fa, "Lo"},
                                                {0x16100, 0x1611d, "Lo"},
                                                {0x1611e, 0x16129, "Mn"},
                                                {0x1612a, 0x1612c, "Mc"},
                                                {0x1612d, 0x1612f, "Mn"},
                                                {0x16130, 0x16139, "Nd"},
                                                {0x16d40, 0x16d42, "Lm"},
                                                {0x16d43, 0x16d6a, "Lo"},
                                                {0x16d6b, 0x16d6c, "Lm"},
                                                {0x16d6d, 0x16d6f, "Po"},
                                                {0x16d70, 0x16d79, "Nd"},
                                                {0x18cff, 0x18cff, "Lo"},
                                                {0x1b132, 0x1b132, "Lo"},
                                                {0x1b155, 0x1b155, "Lo"},
                                                {0x1cc00, 0x1ccef, "So"},
                                                {0x1ccf0, 0x1ccf9, "Nd"},
                                                {0x1cd00, 0x1ceb3, "So"},
                                                {0x1d2c0, 0x1d2d3, "No"},
                                                {0x1df25, 0x1df2a, "Ll"},
                                                {0x1e030, 0x1e06d, "Lm"},
                                                {0x1e08f, 0x1e08f, "Mn"},
                                                {0x1e4d0, 0x1e4ea, "Lo"},
                                                {0x1e4eb, 0x1e4eb, "Lm"},
                                                {0x1e4ec, 0x1e4ef, "Mn"},
                                                {0x1e4f0, 0x1e4f9, "Nd"},
                                                {0x1e5d0, 0x1e5ed, "Lo"},
                                                {0x1e5ee, 0x1e5ef, "Mn"},
                                                {0x1e5f0, 0x1e5f0, "Lo"},
                                                {0x1e5f1, 0x1e5fa, "Nd"},
                                                {0x1e5ff, 0x1e5ff, "Po"},
                                                {0x1f6dc, 0x1f6dc, "So"},
                                                {0x1f774, 0x1f776, "So"},
                                                {0x1f77b, 0x1f77f, "So"},
                                                {0x1f7d9, 0x1f7d9, "So"},
                                                {0x1f8b2, 0x1f8bb, "So"},
                                                {0x1f8c0, 0x1f8c1, "So"},
                                                {0x1fa75, 0x1fa77, "So"},
                                                {0x1fa87, 0x1fa89, "So"},
                                                {0x1fa8f, 0x1fa8f, "So"},
                                                {0x1faad, 0x1faaf, "So"},
                                                {0x1fabb, 0x1fabf, "So"},
                                                {0x1fac6, 0x1fac6, "So"},
                                                {0x1face, 0x1facf, "So"},
                                                {0x1fada, 0x1fadc, "So"},
                                                {0x1fadf, 0x1fadf, "So"},
                                                {0x1fae8, 0x1fae9, "So"},
                                                {0x1faf7, 0x1faf8, "So"},
                                                {0x1fbcb, 0x1fbef, "So"},
                                                {0x2b739, 0x2b739, "Lo"},
                                                {0x2ebf0, 0x2ee5d, "Lo"},
                                                {0x31350, 0x323af, "Lo"},
                                                {0}};

const char *bd_recent_category(int32_t code)
{
    if (utf8proc_category(code) == UTF8PROC_CATEGORY_CN)
        for (const bd_recent_range *range = bd_recent_characters; range->first && code >= range->first;
             range++)
            if (code <= range->last)
                return range->category;
    return utf8proc_category_string(code);
}

bool bd_is_word_character(int32_t code)
{
    /* The joiners, and the letters in circles and squares. */
    static const bd_code_range others[] = {
        {0x200c, 0x200d}, {0x24b6, 0x24e9}, {0x1f130, 0x1f149}, {0x1f150, 0x1f169}, {0x1f170, 0x1f189}};
    const char *name = bd_recent_category(code);
    return *name == 'L' || *name == 'M' || (*name == 'N' && name[1] != 'o') || strcmp(name, "Pc") == 0 ||
           bd_is_among(code, others, BD_COUNT(others));
}

bool bd_is_numeric(int32_t code)
{
    static const bd_code_range of_unicode_17[] = {{0x11de0, 0x11de9}, {0x16ff4, 0x16ff6}};
    return *bd_recent_category(code) == 'N' || bd_is_among(code, of_unicode_17, BD_COUNT(of_unicode_17));
}

bool bd_is_mark(int32_t code)
{
    static const bd_code_range later_marks[] = {
        {0x7fd, 0x7fd},     {0x897, 0x8d3},     {0x9fe, 0x9fe},     {0xafa, 0xaff},     {0xb55, 0xb55},
        {0xc04, 0xc3c},     {0xcf3, 0xd00},     {0xd3b, 0xd3c},     {0xd81, 0xd81},     {0xeba, 0xeba},
        {0xece, 0xece},     {0x1715, 0x1715},   {0x180f, 0x180f},   {0x1abf, 0x1ace},   {0x1cf7, 0x1cf7},
        {0x1df6, 0x1dfa},   {0xa82c, 0xa82c},   {0xa8ff, 0xa8ff},   {0x10d24, 0x10f85}, {0x11070, 0x11074},
        {0x110c2, 0x110c2}, {0x11145, 0x11146}, {0x111c9, 0x111c9}, {0x111ce, 0x111cf}, {0x11241, 0x11241},
        {0x1133b, 0x1133b}, {0x113b8, 0x113e2}, {0x1145e, 0x1145e}, {0x1182c, 0x11a99}, {0x11d31, 0x1612f},
        {0x16f4f, 0x16f4f}, {0x16f7f, 0x16f87}, {0x16fe4, 0x16ff1}, {0x1cf00, 0x1cf46}, {0x1e08f, 0x1e5ef}};
    return code == 0x1cf2 || code == 0x1cf3 ||
           (bd_category_is(utf8proc_category(code), UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME) &&
            !bd_is_among(code, later_marks, BD_COUNT(later_marks)));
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

/* Nothing in these has a decomposition there. */
static const bd_code_range later_decompositions[] = {
    {0x32ff, 0x32ff},   {0xa7f1, 0xa7f4},   {0xab69, 0xab69},   {0x105c9, 0x107ba},
    {0x11383, 0x113c8}, {0x11938, 0x11938}, {0x16121, 0x16d6a}, {0x1ccd6, 0x1ccf9},
    {0x1e030, 0x1e06d}, {0x1f16c, 0x1f16c}, {0x1fbf0, 0x1fbf9}};

size_t bd_decompose(int32_t code, bool is_compatible, int32_t parts[BD_LONGEST_DECOMPOSITION])
{
    parts[0] = code;
    if (bd_is_among(code, later_decompositions, BD_COUNT(later_decompositions)))
        return 1;
    utf8proc_ssize_t count =
        utf8proc_decompose_char(code, parts, BD_LONGEST_DECOMPOSITION,
                                UTF8PROC_DECOMPOSE | (is_compatible ? UTF8PROC_COMPAT : 0), NULL);
    return count < 1 ? 1 : BD_MIN((size_t)count, BD_LONGEST_DECOMPOSITION);
}

int32_t bd_compose(int32_t first, int32_t second)
{
    int32_t pair[] = {first, second};
    if (second == 0x11a7) /* utf8proc takes this vowel for an empty final consonant */
        return 0;
    bool is_composed = utf8proc_normalize_utf32(pair, 2, UTF8PROC_COMPOSE | UTF8PROC_STABLE) == 1;
    return is_composed && !bd_is_among(*pair, later_decompositions, BD_COUNT(later_decompositions)) ? *pair
                                                                                                    : 0;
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
