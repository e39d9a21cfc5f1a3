/* src/serving/infer/infer.h: an infer request and its answer, whatever protocol they came by. A codec
 * fills one through these calls, which check it against the model. One thread at a time. */
#pragma once

#include "batching/budget.h"
#include "core/array/context.h"
#include "model/graph/signature.h"
#include "serving/format/bytes.h"
#include "serving/regions/regions.h"

typedef struct bd_wanted_output {
    size_t index; /* in the signature */
    bool is_binary;
    uint64_t class_count; /* if not 0, the output is replaced by that many of its best classes */
    struct {
        bd_region *region; /* a reference; NULL if the output goes in the reply */
        uint64_t offset, size;
    } shared;
} bd_wanted_output;

enum {
    BD_LONGEST_SEQUENCE_ID = 128 /* as in Triton */
};

/* What a request says of its sequence. All zeros names none. It may be copied. */
typedef struct bd_sequence_tag {
    uint64_t number;  /* the id, or 0 */
    size_t text_size; /* of an id that is a string; more than `text` holds if that is too long */
    char text[BD_LONGEST_SEQUENCE_ID];
    bool is_start, is_end;
} bd_sequence_tag;

static inline void bd_sequence_tag_set_text(bd_sequence_tag *tag, nd_string id)
{
    tag->number = 0;
    tag->text_size = id.size;
    if (id.size && id.size <= sizeof tag->text)
        memcpy(tag->text, id.bytes, id.size);
}

/* All zeros is accepted by bd_infer_release. It does not point into the bytes that it was read from,
 * unless it holds a reference to their buffer. */
typedef struct bd_infer {
    const bd_signature *signature;
    nd_array *inputs, *outputs; /* in the signature's order */
    bd_wanted_output *wanted;   /* in the order of the reply */
    size_t wanted_count;
    bd_bytes id;
    uint64_t priority, timeout_ns; /* 0 if not given */
    nd_random_source random;       /* with the parameter `seed` */
    bd_sequence_tag sequence;      /* only a stateful model reads it */
    bool is_bare;                  /* every input was given a leading 1 */

    bd_reservation *memory;  /* grows by its inputs; the caller gives that back */
    bd_region_scope regions; /* that its tensors may lie in */
    nd_buffer *table;
} bd_infer;

/* `memory` may be NULL. The caller releases *infer whatever happens. */
BD_MUST_USE bd_status bd_infer_init(bd_infer *infer, const bd_signature *signature, bd_reservation *memory,
                                    bd_error *err);
void bd_infer_release(bd_infer *infer);

/* `BD_AUTO_INFER infer = {0};` is released when it leaves scope. */
#define BD_AUTO_INFER __attribute__((cleanup(bd_infer_release))) bd_infer

/* Declares an input. *slot has its type and shape, and the codec gives it its elements. The codec also
 * puts the input's name before any message. */
BD_MUST_USE bd_status bd_infer_add_input(bd_infer *infer, nd_string name, nd_string datatype,
                                         const nd_shape *shape, nd_array **slot, bd_error *err);

/* Grows a request's reservation, which may be NULL, by what is decoded from its body. */
BD_MUST_USE bd_status bd_reserve(bd_reservation *memory, size_t bytes, bd_error *err);

/* Copies it. */
BD_MUST_USE bd_status bd_infer_set_id(bd_infer *infer, nd_string id, bd_error *err);

/* Gives a step of an ensemble the parameters of the whole request, but for its timeout. */
void bd_infer_inherit(bd_infer *step, const bd_infer *whole);

/* The memory that its inputs and its id keep resident. */
size_t bd_infer_footprint(const bd_infer *infer);

/* About how large its reply will be, given the size of all the model's outputs; 0 if that does not tell. */
size_t bd_infer_guess_reply(const bd_infer *infer, size_t output_bytes);

/* Gives a slot uninitialised elements, if the budget has room. */
BD_MUST_USE bd_status bd_infer_allocate(bd_infer *infer, nd_array *slot, bd_error *err);

/* Makes a slot of strings own their bytes. */
BD_MUST_USE bd_status bd_infer_keep_strings(bd_infer *infer, nd_array *slot, bd_error *err);

BD_MUST_USE bd_status bd_infer_add_output(bd_infer *infer, nd_string name, bool is_binary,
                                          uint64_t class_count, bd_error *err);

/* Checks that every input is there or may be left out, and gives each the shape that the model takes. If no
 * output was added, all are wanted, in binary if `is_binary`. */
BD_MUST_USE bd_status bd_infer_seal(bd_infer *infer, bool is_binary, bd_error *err);

/* `kind` is "input" or "output", for the message. */
BD_MUST_USE bd_status bd_port_find(const bd_port *ports, size_t count, nd_string name, const char *kind,
                                   size_t *index, bd_error *err);

/* Checks a dense input against a port, and gives it the port's rank. */
BD_MUST_USE bd_status bd_fit_shape(const bd_port *port, bool is_bare, nd_array *input, bd_error *err);

/* For a dense array, and a shape with as many elements. */
static inline void bd_set_shape(nd_array *array, const nd_shape *shape)
{
    nd_buffer *buffer = array->buffer;
    *array = nd_borrow(array->data, array->dtype, shape);
    array->buffer = buffer;
}
