/* config.pbtxt and its JSON form: read, written, and checked against a model. Nothing that it names is
 * opened.
 * Aims at: src/serving/format/tree* src/server/codec/tree_writer.c
 * Aims at: src/serving/served_model/contract.c src/serving/served_model/queueing.c
 * Aims at: src/serving/ensemble/pipeline.c */
#include "fuzz.h"
#include "model/model.h"
#include "server/codec/document.h"
#include "serving/ensemble/pipeline.h"
#include "serving/served_model/queueing.h"

static bd_model *model;
static bd_config *defaults;

int LLVMFuzzerInitialize(BD_UNUSED int *argc, BD_UNUSED char ***argv)
{
    bd_error err;
    require_ok(bd_model_load("models/configured/model.onnx", &(bd_model_options){0}, &model, &err), err);
    require_ok(bd_config_new(&defaults, &err), err);
    return 0;
}

static void write_json(const ProtobufCMessage *config, bd_bytes *out)
{
    bd_document root = bd_document_object(BD_DOCUMENT(out, NULL), NULL);
    bd_tree_write(config, &root);
    bd_document_close(&root);
}

/* Clients send the config route's JSON back in load calls, so it must mean the same again. */
static void check_round_trip(const bd_tree *tree)
{
    const ProtobufCMessage *config = tree->root;
    BD_AUTO_BYTES json = {0};
    BD_AUTO_BYTES again = {0};
    BD_AUTO_TREE copy = {0};
    bd_error err;
    write_json(config, &json);
    nd_string text = fuzz_view(&json);
    require(fuzz_is_json(text), "%.*s", SHOW(text));
    require(bd_tree_read(&copy, config->descriptor, text, "copy", &err) == BD_OK, "%s\n%.*s", err.message,
            SHOW(text));
    write_json(copy.root, &again);
    bool has_bad_bytes = fuzz_contains(text, "\\ufffd"); /* which come back as that character, unescaped */
    require(has_bad_bytes || fuzz_equal(text, fuzz_view(&again)), "%.*s\n%.*s", SHOW(text),
            SHOW(fuzz_view(&again)));
}

static bool names_labels(const bd_model_config *config)
{
    for (size_t i = 0; i < config->n_output; i++)
        if (*config->output[i]->label_filename)
            return true;
    return false;
}

static bd_status check(nd_string text, bd_contract *contract, bd_error *err)
{
    BD_AUTO_MANIFEST manifest = {.name = "configured", .has_config = text.size > 0};
    BD_TRY(bd_tree_read(&manifest.config, &inference__model_config__descriptor, text, "config.pbtxt", err));
    check_round_trip(&manifest.config);
    if (bd_config_is_ensemble(manifest.config.root)) {
        __attribute__((cleanup(bd_pipeline_release))) bd_pipeline pipeline = {0};
        return bd_pipeline_make(&pipeline, &manifest, err);
    }
    if (names_labels(manifest.config.root))
        return BD_OK;
    bd_queueing queueing;
    BD_TRY(bd_contract_make(contract, &manifest, bd_model_signature(model), true, err));
    BD_TRY(bd_queueing_make(&queueing, contract, defaults, true, err));
    check_round_trip(&contract->tree);
    for (uint64_t priority = 0; priority < 4; priority++)
        bd_queueing_admit(&queueing, &(bd_infer){.priority = priority, .timeout_ns = priority % 2});
    return BD_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    bd_contract contract = {0};
    bd_error err;
    if (check((nd_string){(const char *)data, size}, &contract, &err) != BD_OK) {
        fuzz_check_refusal(&err);
        require(bd_has_prefix(bd_string(err.message), "config.pbtxt:"), "%s", err.message);
    }
    bd_contract_release(&contract);
    return 0;
}
