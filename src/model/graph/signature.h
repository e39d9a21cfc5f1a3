/* src/model/graph/signature.h: a model's inputs and outputs as its file declares them. */
#pragma once

#include "core/array/array.h"

/* The shape of an optional that holds nothing. */
#define BD_NO_ELEMENT (&(nd_shape){.rank = ND_MAX_RANK})

static inline bool bd_has_no_element(const nd_array *a)
{
    return nd_shape_equal(&a->shape, BD_NO_ELEMENT);
}

typedef struct bd_port {
    char *name;
    nd_dtype dtype;
    nd_shape shape;    /* an extent of -1 is free, and so is a rank of -1 */
    nd_array classes;  /* of a ZipMap output: the label of each column (ND_I64 or ND_STRING); else no array */
    nd_array fallback; /* of an input that a request may leave out: what the model then gets; else no array */
    bool is_optional;  /* ONNX's type of that name: it may have the shape BD_NO_ELEMENT */
} bd_port;

static inline bool bd_is_left_out(const bd_port *port, const nd_array *input)
{
    return port->fallback.buffer && input->buffer == port->fallback.buffer;
}

typedef struct bd_signature {
    bd_port *inputs, *outputs;
    size_t input_count, output_count;
    /* The last so many inputs have defaults. They are not listed with the others, for the sake of clients
     * that make up every listed input. */
    size_t unlisted_count;
    bool has_fixed_inputs; /* the file lists further inputs, which were taken as constants */
    bool is_random;        /* so a request may give a seed */
} bd_signature;

static inline size_t bd_listed_inputs(const bd_signature *signature)
{
    return signature->input_count - signature->unlisted_count;
}

/* Frees what it points at. Accepts all zeros. */
void bd_signature_release(bd_signature *signature);
