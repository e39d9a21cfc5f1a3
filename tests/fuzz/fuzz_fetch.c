/* What the hub sends: the heads of a reply, then modules.json, config.json and an index of shards, parted by
 * zero bytes. Each line is also tried as an address. Nothing is downloaded.
 * Aims at: src/fetch/address.c src/fetch/choice.c src/fetch/faults.c src/fetch/reply.c */
#include <ctype.h>
#include <unistd.h>

#include "fetch/choice.h"
#include "fetch/faults.h"
#include "fuzz.h"

static const char *const given[] = {"modules.json", "config.json", "model.safetensors.index.json", NULL};

static void check_stays_inside(const char *name)
{
    char path[BD_HF_NAME_SIZE + 2];
    snprintf(path, sizeof path, "/%s/", name);
    require(!strstr(path, "/../") && !strstr(path, "//") && !strchr(path, '\n'), "%s", name);
}

static void check_hash(const char *hash)
{
    size_t size = strlen(hash);
    require(size == 0 || size == 40 || size == 64, "%s", hash);
    for (size_t i = 0; i < size; i++)
        require(isxdigit((unsigned char)hash[i]), "%s", hash);
}

static void check_address(nd_string line)
{
    BD_AUTO_FREE char *text = strndup(line.bytes, line.size);
    bd_hf_address address, again;
    bd_error err;
    if (bd_hf_address_parse(text, &address, &err) != BD_OK) {
        fuzz_check_refusal(&err);
        return;
    }
    check_stays_inside(address.id);
    check_stays_inside(address.revision);
    require_ok(bd_hf_address_parse(address.text, &again, &err), err);
    require(strcmp(address.id, again.id) == 0 && strcmp(address.revision, again.revision) == 0, "%s", text);
}

static void check_reply(nd_string text)
{
    static const bd_hf_hub hub = {.host = "hub", .token = "hf_secret"};
    bd_hf_reply reply;
    bd_hf_reply_init(&reply);
    while (text.size) {
        const char *end = memchr(text.bytes, '\n', text.size);
        size_t size = end ? (size_t)(end + 1 - text.bytes) : text.size;
        BD_AUTO_FREE char *line = malloc(size); /* so that a read past its end shows */
        bd_hf_reply_read(&reply, (nd_string){memcpy(line, text.bytes, size), size});
        check_address((nd_string){line, size - !!end});
        text = fuzz_after(text, size);
    }
    bd_hf_file file;
    bd_hf_reply_describe(&reply, &file);
    check_hash(file.checksum);
    check_hash(reply.commit);
    require(file.size >= BD_HF_UNKNOWN && reply.range_start >= BD_HF_UNKNOWN, "%d", reply.status);
    bd_fault fault = {0};
    bd_fault_from_reply(&fault, &hub, &(bd_hf_address){"a/b", "main"}, "file", &reply);
    fuzz_check_refusal(&fault.error);
    require(!strstr(fault.error.message, hub.token), "%s", fault.error.message);
}

static bd_status look(void *context, const char *name, bd_presence *out, BD_UNUSED bd_error *err)
{
    check_stays_inside(name);
    size_t pick = fuzz_pick(context, 40);
    *out = pick <= BD_FILE_UNKNOWN ? (bd_presence)pick : pick % 2 ? BD_FILE_PRESENT : BD_FILE_ABSENT;
    if (bd_is_listed(name, given) && pick > 8)
        *out = BD_FILE_PRESENT;
    return BD_OK;
}

static bd_status take(BD_UNUSED void *context, const char *name, BD_UNUSED bd_error *err)
{
    check_stays_inside(name);
    return BD_OK;
}

static void check_choice(nd_string rest, unsigned state)
{
    bd_hf_cache cache = {.root = "scratch", .commit = "commit"};
    snprintf(cache.repository, sizeof cache.repository, "hub%d", getpid());
    bd_error err;
    for (const char *const *name = given; *name; name++) {
        char path[PATH_MAX];
        int fd;
        nd_string text = bd_string_cut(&rest, '\0');
        require_ok(bd_hf_cache_create(bd_hf_cache_file(&cache, *name, path), &fd, &err), err);
        require(write(fd, text.bytes, text.size) >= 0 && ftruncate(fd, (off_t)text.size) == 0, "%s", path);
        close(fd);
    }
    bd_choice choice;
    if (bd_choose_files(&(bd_file_source){&cache, look, take, &state}, &choice, &err) == BD_OK)
        check_stays_inside(choice.weights);
    else
        fuzz_check_refusal(&err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    nd_string text = {size ? (const char *)data : "", size}, rest = text;
    check_reply(bd_string_cut(&rest, '\0'));
    if (rest.size)
        check_choice(rest, fuzz_hash(text));
    return 0;
}
