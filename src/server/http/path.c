#include "server/http/path.h"

#include <ctype.h>

const char BD_PATH_MODEL[] = "{model}", BD_PATH_PREFIX[] = "{prefix}", BD_PATH_REGION[] = "{region}",
           BD_PATH_REST[] = "{rest}";

/* In place. A stray '%' stands for itself. */
static nd_string percent_decode(char *text, size_t size)
{
    size_t decoded = 0;
    for (size_t i = 0; i < size; i++) {
        char character = text[i];
        if (character == '%' && size - i > 2 && isxdigit((unsigned char)text[i + 1]) &&
            isxdigit((unsigned char)text[i + 2])) {
            character = (char)strtol((char[]){text[i + 1], text[i + 2], '\0'}, NULL, 16);
            i += 2;
        }
        text[decoded++] = character;
    }
    return (nd_string){text, decoded};
}

nd_string bd_path_of(const bd_http_head *head)
{
    const char *query = memchr(head->target, '?', head->target_size), *at = head->target,
               *end = query ? query : at + head->target_size;
    for (int slashes = *at == '/' ? 0 : 3; slashes && at<end; at += slashes> 0)
        slashes -= *at == '/';
    return (nd_string){at, (size_t)(end - at)};
}

void bd_path_split(const bd_http_head *head, const bd_repository *repository, bd_path *out)
{
    nd_string whole = bd_path_of(head);
    bool has_escapes = memchr(whole.bytes, '%', whole.size);
    out->count = 0;
    out->repository = repository;
    out->prefers_hub_ids = false;
    for (char *at = (char *)whole.bytes, *end = at + whole.size;
         at < end && out->count < BD_COUNT(out->segments);) {
        const char *slash = memchr(at, '/', (size_t)(end - at));
        size_t length = (size_t)((slash ? slash : end) - at);
        if (length)
            out->segments[out->count++] = has_escapes ? percent_decode(at, length) : (nd_string){at, length};
        at += length + (slash != NULL);
    }
}

/* Whether segment[0] and segment[1] are to be read as ORG/NAME, which then is path->model. */
static bool take_hub_id(bd_path *path, const nd_string *segment)
{
    bool is_a_name = bd_repository_entry(path->repository, segment[0]);
    size_t size = segment[0].size + 1 + segment[1].size;
    if ((is_a_name && !path->prefers_hub_ids) || size > sizeof path->hub_id)
        return false;
    memcpy(path->hub_id, segment[0].bytes, segment[0].size);
    path->hub_id[segment[0].size] = '/';
    memcpy(path->hub_id + segment[0].size + 1, segment[1].bytes, segment[1].size);
    nd_string id = {path->hub_id, size};
    if (!bd_repository_resolve(path->repository, id) && (is_a_name || !path->prefers_hub_ids))
        return false;
    path->model = id;
    return true;
}

/* Returns the segment after the name. */
static const nd_string *take_name(bd_path *path, const nd_string *segment, const nd_string *end)
{
    path->model = *segment;
    return segment + (end - segment > 1 && take_hub_id(path, segment) ? 2 : 1);
}

bool bd_path_matches(bd_path *path, const char *const *pattern)
{
    path->model = path->version = path->region = (nd_string){0};
    const nd_string *segment = path->segments, *end = segment + path->count;
    for (; *pattern && *pattern != BD_PATH_REST; pattern++) {
        if (*pattern == BD_PATH_PREFIX) {
            if (end - segment > 1 && bd_string_is(*segment, "models"))
                segment = take_name(path, segment + 1, end);
        } else if (*pattern == BD_PATH_MODEL && segment < end) {
            segment = take_name(path, segment, end);
            if (end - segment > 1 && bd_string_is(*segment, "versions")) {
                path->version = segment[1];
                segment += 2;
            }
        } else if (*pattern == BD_PATH_REGION && segment < end) {
            path->region = *segment++;
        } else if (segment == end || !bd_string_is(*segment++, *pattern)) {
            return false;
        }
    }
    return *pattern || segment == end;
}
