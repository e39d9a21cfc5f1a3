/* A Hugging Face model: its config, an index, a header and a whole file, with zero bytes between them.
 * Without the last, weights are made up to follow the header, so that small inputs make models that run.
 *
 * Aims at: src/model/import/hub src/model/ops/nn/positions.c src/model/ops/nn/self_attention.c */
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fuzz.h"
#include "model/import/hub/safetensors.h"

enum {
    MOST_WEIGHT_BYTES = 256 << 10
};

static nd_string take_part(nd_string *rest)
{
    nd_string part = {rest->bytes, rest->size ? strnlen(rest->bytes, rest->size) : 0};
    *rest = fuzz_after(*rest, BD_MIN(part.size + 1, rest->size));
    return part;
}

/* In a header that is right, this is where the last tensor ends. */
static size_t largest_number(nd_string header)
{
    size_t largest = 0, number = 0;
    for (size_t i = 0; i < header.size; i++) {
        unsigned digit = (unsigned char)header.bytes[i] - (unsigned)'0';
        number = digit < 10 ? BD_MIN(10 * number + digit, MOST_WEIGHT_BYTES) : 0;
        largest = BD_MAX(largest, number);
    }
    return largest;
}

static void make_up_file(nd_string header, bd_bytes *file)
{
    uint64_t header_size = header.size;
    size_t size = largest_number(header);
    require(bd_bytes_room(file, sizeof header_size + header.size + size), "no memory");
    char *at = mempcpy(mempcpy(file->data, &header_size, sizeof header_size), header.bytes, header.size);
    /* As any of the float types, these are below 2. */
    for (size_t i = 0; i < size; i++)
        at[i] = (char)(i % 2 ? 0x3e | (i % 7 < 3) << 7 : i * i / 5);
    file->size = (size_t)(at + size - file->data);
}

static void write_file(const char *name, nd_string content, char path[PATH_MAX])
{
    int size = snprintf(path, PATH_MAX, "scratch/model-%d", getpid());
    mkdir(path, 0700);
    snprintf(path + size, PATH_MAX - (size_t)size, "/%s", name);
    FILE *file = fopen(path, "wbe");
    require(file && fwrite(content.bytes, 1, content.size, file) == content.size && fclose(file) == 0, "%s",
            path);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    nd_string input = {size ? (const char *)data : "", size}, rest = input;
    nd_string config = take_part(&rest), index = take_part(&rest), header = take_part(&rest);
    bd_bytes made_up = {0};
    if (rest.size == 0)
        make_up_file(header, &made_up);
    char path[PATH_MAX];
    write_file("config.json", config, path);
    write_file(BD_SAFETENSORS_FILE, rest.size ? rest : fuzz_view(&made_up), path);
    bd_bytes_release(&made_up);
    if (index.size)
        write_file(BD_SAFETENSORS_INDEX, index, path);
    fuzz_model(path, input);
    return 0;
}
