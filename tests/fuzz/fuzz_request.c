/* The infer request, from its bytes to its reply. An input is a byte for the format, a byte for the model,
 * and the body. In the formats of HTTP, a zero byte parts the JSON from the binary tensors.
 * Aims at: src/serving/format/json_writer.c src/server/codec/rest_* src/server/codec/tensor_json.c
 * Aims at: src/serving/infer/tensor_binary.c src/serving/infer/infer.c
 * Aims at: src/serving/infer/top_classes.c src/server/codec/compression.c src/base/json
 * Aims at: src/server/grpc/message.c src/server/grpc/tensors.c
 * Aims at: src/serving/infer/tensor_shared.c */
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "fuzz.h"
#include "server/codec/compression.h"
#include "server/codec/rest.h"
#include "server/codec/rest_shared.h"
#include "server/grpc/message.h"
#include "server/grpc/tensors.h"
#include "serving/infer/tensor_binary.h"
#include "serving/loader/kinds.h"
#include "serving/served_model/served_model.h"

enum {
    REST,
    GRPC,
    COMPRESSED_REST,
    FORMAT_COUNT,
    HEAD_SIZE = 2,
    MEMORY = 1 << 20,
    MARGIN = 8, /* of the object, on each side of its region */
    OBJECT_SIZE = 4096,
};

static bd_version *versions[32];
static size_t version_count;

static bd_region_scope regions;
static int object;

/* The one region, "r". No input registers another, since its key could name any object of this machine. */
static void register_region(void)
{
    char key[64];
    bd_error err;
    snprintf(key, sizeof key, "/batchd-fuzz-%d", getpid());
    object = shm_open(key, O_RDWR | O_CREAT | O_EXCL, 0600);
    require(object >= 0 && ftruncate(object, OBJECT_SIZE) == 0, "%s", key);
    require_ok(bd_regions_new(&regions.all, &err), err);
    bd_region_info info = {bd_string("r"), bd_string(key), MARGIN, OBJECT_SIZE - 2 * MARGIN};
    require_ok(bd_region_register(regions, &info, &err), err);
    shm_unlink(key);
}

/* Nothing may be written outside it. Leaves it all zeros for the next input. */
static void check_region(void)
{
    static const char zeros[OBJECT_SIZE];
    char found[OBJECT_SIZE + 1];
    require(pread(object, found, sizeof found, 0) == OBJECT_SIZE, "the object has changed its size");
    require(!memcmp(found, zeros, MARGIN) && !memcmp(found + OBJECT_SIZE - MARGIN, zeros, MARGIN),
            "a write has left the region");
    require(pwrite(object, zeros, sizeof zeros, 0) == OBJECT_SIZE, "the object cannot be cleared");
}

static void read_registration(nd_string text)
{
    BD_AUTO_BYTES body = {0};
    bd_error err;
    bd_bytes_add(&body, text.bytes, text.size);
    bd_rest_shares_much(bd_view(&body));
    require(fuzz_equal(text, fuzz_view(&body)), "a look at the sizes has changed the body");
    if (bd_rest_read_region(bd_view(&body), &(bd_region_info){0}, &err) != BD_OK)
        fuzz_check_refusal(&err);
}

int LLVMFuzzerInitialize(BD_UNUSED int *argc, BD_UNUSED char ***argv)
{
    glob_t found;
    bd_error err;
    require(glob("models/*", 0, NULL, &found) == 0 && found.gl_pathc <= BD_COUNT(versions), "run ./dev fuzz");
    for (; version_count < found.gl_pathc; version_count++) {
        char *path = found.gl_pathv[version_count];
        BD_AUTO_MANIFEST manifest = {0};
        bd_source source = {.name = basename(path), .path = path, .is_folder = true};
        require_ok(bd_manifest_read(&manifest, &source, NULL, &err), err);
        bd_load_options options = {&manifest, manifest.versions.items, .request_bytes = MEMORY};
        require_ok(bd_version_load(&options, &versions[version_count], &err), err);
    }
    globfree(&found);
    register_region();
    return 0;
}

static bool are_same(const nd_array *a, const nd_array *b)
{
    BD_AUTO_BYTES first = {0};
    BD_AUTO_BYTES second = {0};
    bd_binary_write(&first, a);
    bd_binary_write(&second, b);
    return nd_shape_equal(&a->shape, &b->shape) && fuzz_equal(fuzz_view(&first), fuzz_view(&second));
}

/* What was read, once written out again, must read back the same. JSON keeps no NaN's payload. */
static void check_round_trip(const bd_infer *infer, bool is_binary)
{
    BD_AUTO_BYTES body = {0};
    BD_AUTO_INFER again = {0};
    size_t json_size;
    bd_error err;
    if (bd_rest_write_request(infer->signature, infer->inputs, is_binary ? BD_DATA_BINARY : BD_DATA_JSON,
                              &body, &json_size, &err) != BD_OK) {
        require(!is_binary && strstr(err.message, "not UTF-8"), "%s", err.message);
        return;
    }
    bool has_nan = !is_binary && fuzz_contains(fuzz_view(&body), "NaN");
    require_ok(bd_infer_init(&again, infer->signature, NULL, &err), err);
    require_ok(bd_rest_read_request(&again, &body, json_size, &err), err);
    for (size_t i = 0; !has_nan && i < infer->signature->input_count; i++)
        require(are_same(&infer->inputs[i], &again.inputs[i]), "input %zu, binary %d", i, is_binary);
}

static bd_status read_rest(bd_infer *infer, nd_string text, bd_error *err)
{
    BD_AUTO_BYTES body = {0};
    size_t json_size = strnlen(text.bytes, text.size);
    bd_bytes_add(&body, text.bytes, json_size);
    if (json_size < text.size)
        bd_bytes_add(&body, text.bytes + json_size + 1, text.size - json_size - 1);
    bd_status status =
        bd_rest_read_request(infer, &body, json_size < text.size ? json_size : BD_ALL_JSON, err);

    /* Beyond JSON, it takes only a byte order mark and the bare names of floats that are not finite. */
    nd_string json = {text.bytes, json_size};
    if (status != BD_OK || json_size == 0 || fuzz_contains(json, "NaN") || fuzz_contains(json, "Infinity"))
        return status;
    require(fuzz_is_json(fuzz_after(json, bd_has_prefix(json, "\xef\xbb\xbf") ? 3 : 0)), "%.*s", SHOW(json));
    return BD_OK;
}

static bd_status read_request(bd_infer *infer, int format, nd_string body, bd_error *err)
{
    if (format == REST) {
        read_registration(body);
        return read_rest(infer, body, err);
    }
    if (format == COMPRESSED_REST) {
        BD_AUTO_BYTES inflated = {0};
        BD_TRY(bd_inflate(infer->memory, body, MEMORY / 8, &inflated, err));
        return read_rest(infer, fuzz_view(&inflated), err);
    }
    bd_message message = {0};
    bd_status status =
        bd_message_read(&message, &inference__infer_request__descriptor, body, infer->memory, err);
    if (status == BD_OK)
        status = bd_grpc_read_request(infer, (const Inference__InferRequest *)message.root, err);
    bd_message_release(&message);
    return status;
}

static void check_grpc_reply(const bd_infer *infer)
{
    BD_AUTO_BYTES wire = {0};
    bd_grpc_write_reply(infer, "model", "1", false, &wire);
    Inference__InferResponse *reply =
        inference__infer_response__unpack(NULL, wire.size, (uint8_t *)wire.data);
    require(reply && reply->n_outputs == infer->wanted_count, "%zu bytes", wire.size);
    require(fuzz_equal(bd_field_text(reply->id), fuzz_view(&infer->id)), "the id has changed");
    for (size_t i = 0; i < infer->wanted_count; i++)
        require(reply->raw_output_contents[i].len ==
                    (infer->wanted[i].shared.region
                         ? 0
                         : bd_binary_size(&infer->outputs[infer->wanted[i].index])),
                "output %zu", i);
    inference__infer_response__free_unpacked(reply, NULL);
}

static bd_status answer(const bd_served_model *served, bd_infer *infer, int format, nd_string body,
                        bd_error *err)
{
    BD_TRY(read_request(infer, format, body, err));
    check_round_trip(infer, true);
    check_round_trip(infer, false);
    BD_TRY(bd_served_model_run(served, infer, err));
    BD_TRY(bd_shared_deliver(infer, err));
    check_grpc_reply(infer);

    BD_AUTO_BYTES reply = {0};
    size_t json_size;
    BD_TRY(bd_rest_write_reply(infer, "model", "1", &reply, &json_size, err));
    nd_string json = {reply.data, BD_MIN(json_size, reply.size)};
    require(fuzz_is_json(json), "%.*s", SHOW(json));
    if (format != COMPRESSED_REST)
        return BD_OK;
    BD_AUTO_BYTES packed = {0};
    BD_AUTO_BYTES unpacked = {0};
    require_ok(bd_deflate(json, body.size % 2 ? BD_GZIP : BD_DEFLATE, &packed, err), *err);
    require_ok(bd_inflate(NULL, fuzz_view(&packed), json.size, &unpacked, err), *err);
    require(fuzz_equal(json, fuzz_view(&unpacked)), "%.*s", SHOW(json));
    return BD_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < HEAD_SIZE)
        return 0;
    const bd_served_model *served = bd_version_model(versions[data[1] % version_count]);
    nd_string body = {(const char *)data + HEAD_SIZE, size - HEAD_SIZE};
    bd_budget budget = BD_BUDGET(MEMORY);
    bd_reservation memory = {&budget};
    BD_AUTO_INFER infer = {0};
    bd_error err;
    require_ok(bd_infer_init(&infer, &served->contract.signature, &memory, &err), err);
    infer.regions = regions;
    if (answer(served, &infer, data[0] % FORMAT_COUNT, body, &err) != BD_OK)
        fuzz_check_refusal(&err);
    check_region();
    require(budget.usage.used == (size_t)memory.bytes, "%zu against %zu", (size_t)budget.usage.used,
            (size_t)memory.bytes);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
    if (size <= HEAD_SIZE || size > room || data[0] % FORMAT_COUNT != GRPC)
        return LLVMFuzzerMutate(data, size, room);
    return HEAD_SIZE + fuzz_mutate_protobuf(data + HEAD_SIZE, size - HEAD_SIZE, room - HEAD_SIZE, &seed);
}
