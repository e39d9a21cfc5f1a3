/* src/serving/served_model/contract.h: what a version offers its clients: the model's inputs and outputs as
 * its config names, shapes and labels them. Once made, it is safe from any thread. */
#pragma once

#include "serving/catalog/manifest.h"
#include "serving/infer/infer.h"
#include "serving/infer/top_classes.h"

/* Maps a port of the contract to the model's. */
typedef struct bd_binding {
    size_t index; /* in the model's signature */
    bool is_reshaped;
    nd_shape inner; /* the model's side of a reshape, with the batch axis */
    bd_labels labels;
} bd_binding;

/* All zeros is accepted by bd_contract_release. */
typedef struct bd_contract {
    bd_tree tree;            /* shares the manifest's */
    bd_model_config *config; /* with what it left out filled in */
    const bd_signature *model;
    bd_signature signature; /* the inputs in the model's order, and the outputs that the config lists */
    bd_binding *inputs, *outputs;
    bool is_plain;       /* there is no config, so the signature is the model's */
    bool has_batch_axis; /* for classification */
} bd_contract;

/* Borrows `model`. Settings that have no effect are logged if `warns`. */
BD_MUST_USE bd_status bd_contract_make(bd_contract *contract, const bd_manifest *manifest,
                                       const bd_signature *model, bool warns, bd_error *err);
void bd_contract_release(bd_contract *contract);

/* The `is_input` of bd_import_options, for a bd_model_config that has a list of inputs. */
bool bd_config_lists_input(const void *config, const char *name);

/* Gives the inputs of a sealed `infer` the shapes that the model takes. */
BD_MUST_USE bd_status bd_contract_admit(const bd_contract *contract, bd_infer *infer, bd_error *err);

/* Gives the wanted outputs the form that was promised or asked for. */
BD_MUST_USE bd_status bd_contract_present(const bd_contract *contract, bd_infer *infer, bd_error *err);

/* By Inference__DataType; ND_DTYPE_COUNT for TYPE_INVALID. */
extern const nd_dtype bd_config_dtypes[];

/* `dims`, behind a batch axis of `rows` unless that is 0. */
BD_MUST_USE bd_status bd_config_shape(int64_t rows, const int64_t *dims, size_t count, nd_shape *out,
                                      bd_error *err);
