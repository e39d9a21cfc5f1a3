/* A plane is walked as one run of elements, in blocks that may cross its rows. So short rows cost no more
 * calls than long ones. */
#include "core/ops/strip.h"

#include <assert.h>
#include <string.h>

#include "base/util.h"
#include "core/ops/kernels/elementwise.h"
#include "core/ops/types.h"

enum {
    LINE = 64,
    ROOM = 40 << 10,
    LONGEST_BLOCK = 1024,
    SPREAD_BLOCK = 64, /* of an output with a line for each element, which then stays in the cache */
    ALIGNED_FROM = 4096,
};

/* How a place reaches a kernel. */
typedef enum access {
    DENSE,    /* as it lies */
    ONE,      /* one element for the whole plane */
    PERIODIC, /* every row is the same short one, which is laid out once, over and over */
    BY_ROW,   /* as it lies or as one element, but for blocks that cross rows */
    COPIED,
} access;

typedef struct block {
    int64_t row, column, count;
    int64_t length; /* of the plane's rows */
} block;

static char *address_of(const nd_place *place, int64_t row, int64_t column)
{
    return place->data + (row * place->pitch + column * place->step) * place->size;
}

#define DEFINE_MOVE(size, type)                                                                              \
    static void move_##size(const nd_place *to, const nd_place *from, int64_t rows, int64_t length)          \
    {                                                                                                        \
        const nd_place out = *to, x = *from;                                                                 \
        for (int64_t row = 0; row < rows; row++) {                                                           \
            type *target = (type *)out.data + row * out.pitch; /* NOLINT(bugprone-macro-parentheses) */      \
            const type *source = (const type *)x.data + row * x.pitch;                                       \
            if (out.step == 1 && x.step == 1 && length >= 8)                                                 \
                memcpy(target, source, (size_t)length *(size));                                              \
            else                                                                                             \
                _Pragma("GCC unroll 2") for (int64_t i = 0; i < length; i++) target[i * out.step] =          \
                    source[i * x.step];                                                                      \
        }                                                                                                    \
    }
ND_EACH_SIZE(DEFINE_MOVE) // NOLINT(clang-analyzer-core.uninitialized.Assign): a kernel filled the buffer

/* Floats that have a cache line each wait on memory alone. So that it never rests, the way in asks for half
 * of the next block's lines, and the way out for the others. */
static inline __attribute__((always_inline)) void move_spread(const nd_place *place, nd_bits4 *buffer,
                                                              bool is_inward)
{
    nd_bits4 *apart = (nd_bits4 *)place->data;
    const int64_t step = place->step;
    uintptr_t ahead = (uintptr_t)apart +
                      (uintptr_t)(step * (is_inward ? SPREAD_BLOCK : SPREAD_BLOCK * 3 / 2)) * sizeof *apart;
#pragma GCC unroll 8
    for (int64_t i = 0; i < SPREAD_BLOCK; i += 2, ahead += (uintptr_t)step * sizeof *apart) {
        __builtin_prefetch((const void *)ahead); // NOLINT(performance-no-int-to-ptr)
        for (int64_t at = i; at < i + 2; at++)
            *(is_inward ? &buffer[at] : &apart[at * step]) = is_inward ? apart[at * step] : buffer[at];
    }
}

/* Copies a block into a dense buffer, which has a line to spare, or back. */
static void transfer(const nd_place *place, block part, char *buffer, bool is_inward)
{
#define LIST_MOVE(size, type) [size] = move_##size,
    static void (*const moves[])(const nd_place *, const nd_place *, int64_t,
                                 int64_t) = {ND_EACH_SIZE(LIST_MOVE)};
    while (part.count > 0) {
        int64_t length = BD_MIN(part.length - part.column, part.count);
        int64_t rows = length == part.length && part.count > length ? part.count / length : 1;
        nd_place apart = {address_of(place, part.row, part.column), place->step, place->pitch, place->size};
        nd_place dense = {buffer, 1, length, place->size};
        bool is_spread = place->size == sizeof(float) && rows == 1 && length == SPREAD_BLOCK;
        if (is_inward && place->size == sizeof(float) && (place->step == 0 || place->step == 1))
            nd_elementwise_kernels()->pack(&apart, rows, length, (float *)buffer);
        else if (!is_inward && place->size == sizeof(float) && place->step == 1)
            nd_elementwise_kernels()->unpack((const float *)buffer, rows, length, &apart);
        else if (is_spread && is_inward)
            move_spread(&apart, (nd_bits4 *)buffer, true);
        else if (is_spread)
            move_spread(&apart, (nd_bits4 *)buffer, false);
        else
            moves[place->size](is_inward ? &dense : &apart, is_inward ? &apart : &dense, rows, length);
        buffer += rows * length * place->size;
        part = (block){part.row + rows, 0, part.count - rows * length, part.length};
    }
}

/* Repeats the first `filled` bytes of a buffer. */
static void repeat(char *buffer, int64_t filled, int64_t bytes)
{
    for (; filled < bytes; filled *= 2)
        memcpy(buffer + filled, buffer, (size_t)BD_MIN(filled, bytes - filled));
}

static void fill_grain(const char *element, int64_t size, char *buffer)
{
    nd_place one = {(char *)element, 0, 0, size};
    transfer(&one, (block){0, 0, ND_GRAIN, ND_GRAIN}, buffer, true);
}

static access access_of(const nd_place *place, int64_t rows, int64_t length, int64_t longest)
{
    if (place->step == 1 && (rows == 1 || place->pitch == length))
        return DENSE;
    bool has_one_row = rows == 1 || place->pitch == 0;
    if (place->step == 0 && has_one_row)
        return ONE;
    if (length >= longest)
        return place->step == 0 || place->step == 1 ? BY_ROW : COPIED;
    return rows > 1 && has_one_row ? PERIODIC : COPIED;
}

typedef struct operand {
    char *buffer;
    access access;
    char *data; /* of the block in hand */
    int64_t step;
} operand;

static void bring(operand *o, const nd_place *place, const block *part, bool is_output)
{
    bool is_whole = part->count >= ND_GRAIN;
    bool lies_in_row = o->access == BY_ROW && part->column + part->count <= part->length;
    o->data = o->buffer;
    o->step = o->access != ONE && !(lies_in_row && place->step == 0);
    if (o->access == PERIODIC) {
        o->data += part->column * place->size;
    } else if (o->step == 0) {
        if (o->access != ONE)
            fill_grain(address_of(place, part->row, 0), place->size, o->buffer);
    } else if (is_whole && (o->access == DENSE || lies_in_row)) {
        o->data = address_of(place, part->row, part->column);
    } else if (!is_output) {
        if (!is_whole)
            memset(o->buffer, 0, (size_t)(ND_GRAIN * place->size));
        if (o->access == DENSE)
            memcpy(o->buffer, address_of(place, part->row, part->column),
                   (size_t)(part->count * place->size));
        else
            transfer(place, *part, o->buffer, true);
    }
}

static void run_block(const nd_program *program, const nd_place *places, operand *operands, const block *part)
{
    for (int i = 0; i < program->place_count; i++)
        bring(&operands[i], &places[i], part, i == 0);
    for (int i = 0; i < program->instruction_count; i++) {
        const nd_instruction *next = &program->instructions[i];
        const operand *x = &operands[next->in[0]], *y = &operands[next->in[1]], *z = &operands[next->in[2]];
        next->kernel(&(nd_strip){part->count,
                                 operands[next->out].data,
                                 {x->data, y->data, z->data},
                                 {x->step, y->step, z->step},
                                 next->alpha,
                                 next->beta});
    }
    if (operands[0].data != operands[0].buffer)
        return;
    if (operands[0].access == DENSE)
        memcpy(address_of(&places[0], part->row, part->column), operands[0].buffer,
               (size_t)(part->count * places[0].size));
    else
        transfer(&places[0], *part, operands[0].buffer, false);
}

/* The longest block that the room holds. A place may take two, a grain and a line. */
static int64_t longest_block(const nd_program *program, const nd_place *places)
{
    int64_t sizes = 0;
    for (int i = 0; i < program->place_count; i++)
        sizes += places[i].size;
    int64_t room =
        ROOM - sizes * ND_GRAIN - (int64_t)(program->place_count + program->temporary_count) * 2 * LINE;
    int64_t each = 2 * sizes + program->temporary_count * program->temporary_size;
    int64_t most = labs(places[0].step) * places[0].size >= LINE ? SPREAD_BLOCK : LONGEST_BLOCK;
    return each * most <= room ? most : room / each / ND_GRAIN * ND_GRAIN;
}

static char *take_room(char **room, int64_t bytes)
{
    char *taken = *room;
    *room += (bytes + 2 * (int64_t)LINE - 1) / LINE * LINE;
    return taken;
}

void nd_program_run(const nd_program *program, const nd_place *places, int64_t rows, int64_t length)
{
    _Alignas(LINE) char room[ROOM];
    char *unused = room;
    operand operands[ND_MAX_PLACES + ND_MAX_TEMPORARIES];
    assert(program->place_count > 0);
    int64_t total = rows * length, longest = longest_block(program, places);
    bool has_rows = false, needs_room = program->temporary_count > 0;
    for (int i = 0; i < program->place_count; i++) {
        const nd_place *place = &places[i];
        access how = access_of(place, rows, length, longest);
        how = i == 0 && (how == ONE || how == PERIODIC) ? COPIED : how;
        int64_t held = how == PERIODIC ? length + BD_MIN(longest, total) : how == COPIED ? longest : 0;
        operands[i] = (operand){take_room(&unused, (held + ND_GRAIN) * place->size), how};
        if (how == ONE)
            fill_grain(place->data, place->size, operands[i].buffer);
        if (how == PERIODIC) {
            transfer(place, (block){0, 0, length, length}, operands[i].buffer, true);
            repeat(operands[i].buffer, length * place->size, (held + ND_GRAIN) * place->size);
        }
        has_rows |= how == BY_ROW;
        needs_room |= held > 0;
    }
    for (int i = 0; i < program->temporary_count; i++)
        operands[ND_MAX_PLACES + i] =
            (operand){.data = take_room(&unused, longest * program->temporary_size), .step = 1};

    /* A long run first does a few elements, so that no later store straddles two cache lines. */
    int64_t head = 0;
    if (operands[0].access == DENSE && total >= ALIGNED_FROM)
        head = (int64_t)(-(uintptr_t)places[0].data % LINE) / places[0].size % ND_GRAIN;
    block part = {.length = length};
    for (int64_t left = total; left > 0; left -= part.count, head = 0) {
        int64_t most = BD_MIN(left, needs_room ? longest : left);
        if (has_rows) /* then only one grain crosses from a row to the next */
            most = BD_MIN(most, BD_MAX(length - part.column, ND_GRAIN));
        part.count = head ? head : most < ND_GRAIN ? most : most / ND_GRAIN * ND_GRAIN;
        run_block(program, places, operands, &part);
        part.column += part.count;
        if (part.column >= length && left > part.count) {
            part.row += part.column / length;
            part.column %= length;
        }
    }
}
