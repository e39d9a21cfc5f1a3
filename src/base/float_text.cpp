#include "base/float_text.h"

#include <algorithm>
#include <charconv>
#include <cstdint>

namespace
{

/* from_chars reports overflow and underflow alike. The place of the first digit tells them apart. */
bool is_below_one(const char *text, const char *end)
{
    const char *mark = std::find_if(text, end, [](char c) { return c == 'e' || c == 'E'; });
    const char *point = std::find(text, mark, '.');
    const char *first = std::find_if(text, mark, [](char c) { return c >= '1' && c <= '9'; });
    int32_t exponent = 0;
    if (mark != end && std::from_chars(mark + (mark[1] == '+' ? 2 : 1), end, exponent).ec != std::errc())
        return mark[1] == '-';
    return (point - first) + exponent <= 0;
}

template <typename T> const char *parse(const char *text, const char *end, T *out)
{
    std::from_chars_result result = std::from_chars(text, end, *out);
    if (result.ec == std::errc())
        return result.ptr;
    if (result.ec != std::errc::result_out_of_range || !is_below_one(text, result.ptr))
        return nullptr;
    *out = *text == '-' ? -T(0) : T(0);
    return result.ptr;
}

template <typename T> size_t format(T value, char *out)
{
    return static_cast<size_t>(std::to_chars(out, out + BD_FLOAT_TEXT_SIZE, value).ptr - out);
}

} // namespace

const char *bd_parse_f32(const char *text, const char *end, float *out)
{
    return parse(text, end, out);
}

const char *bd_parse_f64(const char *text, const char *end, double *out)
{
    return parse(text, end, out);
}

size_t bd_format_f32(float value, char out[BD_FLOAT_TEXT_SIZE])
{
    return format(value, out);
}

size_t bd_format_f64(double value, char out[BD_FLOAT_TEXT_SIZE])
{
    return format(value, out);
}
