/* What an HTTP/2 client sends after its preface. Replies must be well framed, and a call that succeeds
 * must get the same messages wherever the input was cut.
 * Aims at: src/server/grpc src/server/net/connection.c src/server/net/reading.c */
#include <nghttp2/nghttp2.h>

#include "conversation.h"

enum {
    FRAME_HEAD = 9,
    MESSAGE_PREFIX = 5,
    STREAMS_COMPARED = 32,
    NO_STATUS = -1,
};

typedef struct frame {
    uint8_t type, flags;
    uint32_t stream;
    nd_string payload;
} frame;

typedef struct call {
    bd_bytes data;
    int status;
    unsigned digest; /* of its messages, in any order */
} call;

static size_t big_endian(const char *bytes, size_t size)
{
    size_t value = 0;
    for (size_t i = 0; i < size; i++)
        value = value << 8 | (uint8_t)bytes[i];
    return value;
}

static void put_big_endian(uint8_t *bytes, size_t size, size_t value)
{
    for (; size--; value >>= 8)
        bytes[size] = (uint8_t)value;
}

static bool take_frame(nd_string *rest, frame *out)
{
    if (rest->size < FRAME_HEAD || big_endian(rest->bytes, 3) > rest->size - FRAME_HEAD)
        return false;
    const char *head = rest->bytes;
    *out = (frame){(uint8_t)head[3],
                   (uint8_t)head[4],
                   (uint32_t)big_endian(head + 5, 4),
                   {head + FRAME_HEAD, big_endian(head, 3)}};
    *rest = fuzz_after(*rest, FRAME_HEAD + out->payload.size);
    return true;
}

static int read_status(nghttp2_hd_inflater *inflater, nd_string block)
{
    int status = NO_STATUS, flags = 0;
    while (!(flags & NGHTTP2_HD_INFLATE_FINAL)) {
        nghttp2_nv field;
        ssize_t taken =
            nghttp2_hd_inflate_hd2(inflater, &field, &flags, (const uint8_t *)block.bytes, block.size, true);
        require(taken >= 0, "%s", nghttp2_strerror((int)taken));
        block = fuzz_after(block, (size_t)taken);
        if (!(flags & NGHTTP2_HD_INFLATE_EMIT))
            continue;
        require(nghttp2_check_header_value(field.value, field.valuelen), "%s", field.value);
        if (strcmp((const char *)field.name, "grpc-status") == 0)
            status = (int)strtol((const char *)field.value, NULL, 10);
    }
    nghttp2_hd_inflate_end_headers(inflater);
    return status;
}

static unsigned digest_messages(nd_string rest)
{
    unsigned digest = 0;
    while (rest.size) {
        size_t size = rest.size < MESSAGE_PREFIX ? SIZE_MAX : MESSAGE_PREFIX + big_endian(rest.bytes + 1, 4);
        require(size <= rest.size && (uint8_t)rest.bytes[0] <= 1, "a message is cut short");
        digest += fuzz_hash((nd_string){rest.bytes, size});
        rest = fuzz_after(rest, size);
    }
    return digest;
}

static void read_calls(nd_string rest, call *calls)
{
    nghttp2_hd_inflater *inflater;
    require(nghttp2_hd_inflate_new(&inflater) == 0, "no memory");
    /* The table may grow as far as the input's settings say. */
    nghttp2_hd_inflate_change_table_size(inflater, UINT32_MAX);
    for (size_t i = 0; i < STREAMS_COMPARED; i++)
        calls[i] = (call){.status = NO_STATUS};
    for (frame next; take_frame(&rest, &next);) {
        int status = next.type == NGHTTP2_HEADERS ? read_status(inflater, next.payload) : NO_STATUS;
        if (next.stream >= STREAMS_COMPARED || (next.type != NGHTTP2_HEADERS && next.type != NGHTTP2_DATA))
            continue;
        call *to = &calls[next.stream];
        require(to->status == NO_STATUS, "stream %u goes on after its status", next.stream);
        require((status != NO_STATUS) == (next.flags & NGHTTP2_FLAG_END_STREAM), "stream %u", next.stream);
        if (next.type == NGHTTP2_DATA)
            bd_bytes_add(&to->data, next.payload.bytes, next.payload.size);
        to->status = status;
        if (status == 0)
            to->digest = digest_messages(fuzz_view(&to->data));
    }
    require(rest.size == 0, "a frame is cut short");
    nghttp2_hd_inflate_del(inflater);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    BD_AUTO_BYTES input = {0};
    BD_AUTO_BYTES whole = {0};
    BD_AUTO_BYTES split = {0};
    bd_bytes_text(&input, NGHTTP2_CLIENT_MAGIC);
    bd_bytes_add(&input, data, size);
    fuzz_converse(fuzz_view(&input), &whole, &split);

    call expected[STREAMS_COMPARED], got[STREAMS_COMPARED];
    read_calls(fuzz_view(&whole), expected);
    read_calls(fuzz_view(&split), got);
    bool is_steady =
        !fuzz_contains(fuzz_view(&input), "Statistics") && !fuzz_contains(fuzz_view(&input), "timeout");
    for (size_t i = 0; i < STREAMS_COMPARED; i++) {
        if (is_steady && expected[i].status != NO_STATUS && got[i].status != NO_STATUS)
            require(expected[i].status == got[i].status && expected[i].digest == got[i].digest,
                    "stream %zu: status %d whole, %d split", i, expected[i].status, got[i].status);
        bd_bytes_release(&expected[i].data);
        bd_bytes_release(&got[i].data);
    }
    return 0;
}

static size_t mutate_payload(const frame *old, uint8_t *payload, size_t room, unsigned *state)
{
    size_t size = old->payload.size;
    if (old->type != NGHTTP2_DATA || size <= MESSAGE_PREFIX || fuzz_pick(state, 4) == 0)
        return LLVMFuzzerMutate(payload, size, room);
    size =
        fuzz_mutate_protobuf(payload + MESSAGE_PREFIX, size - MESSAGE_PREFIX, room - MESSAGE_PREFIX, state);
    put_big_endian(payload + 1, 4, size);
    return MESSAGE_PREFIX + size;
}

/* Mostly it drops, copies or changes one whole frame, so that those behind it are still read. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed)
{
    nd_string rest = {(const char *)data, size};
    frame old;
    if (!take_frame(&rest, &old))
        return LLVMFuzzerMutate(data, size, room);
    frame other = old;
    size_t count = 1;
    for (frame next; take_frame(&rest, &next);) {
        old = fuzz_pick(&seed, ++count) ? old : next;
        other = fuzz_pick(&seed, count) ? other : next;
    }
    size_t choice = fuzz_pick(&seed, 8);
    if (size + FRAME_HEAD + other.payload.size > room || choice < 2)
        return LLVMFuzzerMutate(data, size, room);

    uint8_t *head = (uint8_t *)old.payload.bytes - FRAME_HEAD, *end = head + FRAME_HEAD + old.payload.size;
    BD_AUTO_BYTES tail = {0};
    if (choice == 2)
        bd_bytes_add(&tail, other.payload.bytes - FRAME_HEAD, FRAME_HEAD + other.payload.size);
    bd_bytes_add(&tail, end, (size_t)(data + size - end));
    if (choice == 3) {
        end = head;
    } else if (choice > 3) {
        size_t changed = mutate_payload(&old, head + FRAME_HEAD, old.payload.size + room - size, &seed);
        put_big_endian(head, 3, changed);
        end = head + FRAME_HEAD + changed;
    }
    return (size_t)((uint8_t *)mempcpy(end, fuzz_view(&tail).bytes, tail.size) - data);
}
