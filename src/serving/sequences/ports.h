/* src/serving/sequences/ports.h: which inputs and outputs of a stateful model are the server's to fill and to
 * keep, and what that leaves for its clients. Once made, it is safe from any thread. */
#pragma once

#include "serving/served_model/contract.h"

typedef struct bd_control_port {
    size_t input; /* in the model's contract */
    Inference__SequenceControl__Kind kind;
    nd_array values[2]; /* for false and true. For the id, the first has only its type and shape */
} bd_control_port;

typedef struct bd_state_port {
    size_t input, output; /* in the model's contract */
    bd_port form;         /* that each new value must have */
    nd_array initial;
} bd_state_port;

/* All zeros is accepted by bd_sequence_ports_release. */
typedef struct bd_sequence_ports {
    bd_control_port *controls;
    bd_state_port *states;
    size_t control_count, state_count;
    size_t initial_bytes;

    /* What clients see, and where each of its ports is in the model's contract. */
    bd_model_config *config;
    bd_signature signature;
    size_t *inputs, *outputs;
} bd_sequence_ports;

/* Replaces the root of a tree with the config of a stateless model that does one step: it also lists the
 * controls and the states, and its dynamic_batching stands for the strategy. */
BD_MUST_USE bd_status bd_config_for_one_step(bd_tree *tree, bd_error *err);

/* `contract` was made from that config, and `manifest` has the original. The ports borrow the contract. */
BD_MUST_USE bd_status bd_sequence_ports_make(bd_sequence_ports *ports, bd_contract *contract,
                                             const bd_manifest *manifest, size_t most_bytes, bd_error *err);
void bd_sequence_ports_release(bd_sequence_ports *ports);

/* Turns an `infer` that was sealed against ports->signature into one for `full`, the contract's, which lacks
 * only the controls and the states. */
BD_MUST_USE bd_status bd_sequence_ports_widen(const bd_sequence_ports *ports, const bd_signature *full,
                                              bd_infer *infer, bd_error *err);

/* Adds those. `states` is NULL for the initial ones. */
BD_MUST_USE bd_status bd_sequence_ports_fill(const bd_sequence_ports *ports, const nd_array *states,
                                             bd_infer *infer, bd_error *err);
