"""How a safetensors model's files are found, watched and refused."""

import json
import shutil
import struct
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save, save_file

from support.reloading import Reloading
from support.repositories import REQUEST, added_by, adder, index, lay_out
from tools.harness import InferError, assert_same_bits, encode_request, run_batchd
from tools.harness.checkpoints import checkpoints

BERT = checkpoints()["bert-sequence"]
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
QUERY = "bert.encoder.layer.1.attention.self.query.weight"
SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]


def write_shards(folder, weights=None):
    weights = weights or BERT.weights()
    (BERT.write(folder) / WEIGHTS).unlink()
    places = {name: SHARDS[".layer.1." in name or "classifier" in name] for name in weights}
    for shard in SHARDS:
        save_file({name: weights[name] for name in weights if places[name] == shard}, folder / shard)
    (folder / INDEX).write_text(json.dumps({"metadata": {"total_size": 0}, "weight_map": places}))
    return folder


def shifted(amount):
    """Weights whose logits are higher by that much."""
    weights = BERT.weights()
    return weights | {"classifier.bias": weights["classifier.bias"] + amount}


def assert_answers(server, model, shift=0):
    logits = server.infer(model, BERT.request())["logits"]
    np.testing.assert_allclose(logits, BERT.answer() + shift, rtol=0, atol=1e-4)


def test_every_layout_of_a_repository_is_found(serve, tmp_path):
    BERT.write(tmp_path / "plain")
    BERT.write(tmp_path / "module/0_Transformer")
    write_shards(tmp_path / "sharded")
    BERT.write(tmp_path / "numbered/2", shifted(1))
    BERT.write(tmp_path / "numbered/10")
    (BERT.write(tmp_path / "one-config/3") / "config.json").rename(tmp_path / "one-config/config.json")
    windows = "\ufeff" + json.dumps(BERT.config, indent=2).replace("\n", "\r\n")
    lay_out(BERT.write(tmp_path / "from windows"), {"config.json": windows})
    server = serve(tmp_path)

    for model in ("plain", "module", "sharded", "numbered", "one-config", "from windows"):
        assert_answers(server, model)


def test_shards_may_be_links_into_the_hubs_cache(serve, tmp_path):
    snapshot = write_shards(tmp_path / "models--org--tiny/snapshots" / ("0" * 40))
    (snapshot / "../../blobs").mkdir()
    for number, file in enumerate(list(snapshot.iterdir())):
        file.rename(snapshot / f"../../blobs/{number}")
        file.symlink_to(f"../../blobs/{number}")

    assert_answers(serve(snapshot), "tiny")


@pytest.mark.parametrize("path", ["model.onnx", "onnx/model.onnx"])
def test_a_folder_that_has_an_onnx_file_keeps_using_it(serve, tmp_path, path):
    lay_out(BERT.write(tmp_path / "m"), {path: adder(1)})

    assert serve(tmp_path).client.post("/v2/models/m/infer", REQUEST).outputs()["y"].tolist() == [[2, 5, 3]]


def test_the_commands_take_a_folder(tmp_path):
    folder = BERT.write(tmp_path / "m")
    request, _ = encode_request(BERT.request(), binary=False)

    assert run_batchd("check", folder).returncode == 0
    assert "per member" not in (steps := run_batchd("inspect", folder).stdout)
    assert "[1,1,40]  bert.encoder.layer.1.intermediate.dense" in steps  # on the first token alone
    (output,) = json.loads(run_batchd("run", folder, "-", stdin=request.decode()).stdout)["outputs"]
    np.testing.assert_allclose(output["data"], BERT.answer().ravel(), rtol=0, atol=1e-4)


def test_an_embedder_whose_config_still_names_a_masked_lm_has_no_head(serve, tmp_path):
    case = checkpoints()["mpnet"]
    server = serve(case.write(tmp_path / "m", architectures=["MPNetForMaskedLM"]))

    assert list(server.infer("m", case.request())) == ["last_hidden_state"]


def test_a_repository_skips_other_programs_checkpoints(serve, tmp_path):
    BERT.write(tmp_path / "ours")
    BERT.write(tmp_path / "llama", model_type="llama")
    (BERT.write(tmp_path / "bare") / "config.json").unlink()
    BERT.write(tmp_path / "scripted/1")
    lay_out(tmp_path / "scripted", {"1/model.py": "", "config.pbtxt": 'input { name: "text" }'})
    server = serve(tmp_path)

    assert {entry["name"] for entry in index(server) if entry.get("state") == "READY"} == {"ours"}
    with pytest.raises(InferError, match=r'404: .*"model_type" is "llama"'):
        server.infer("llama", BERT.request())


@pytest.mark.parametrize("model_type", ["bert", "whisper"])
def test_named_exports_beside_their_checkpoint_are_a_repository(serve, tmp_path, model_type):
    folder = BERT.write(tmp_path / "m", model_type=model_type)
    lay_out(folder, {"tokenizer_config.json": "{}", "encoder.onnx": adder(1), "model.onnx": adder(2)})
    server = serve(folder)

    assert [added_by(server.client, name)[1] for name in ("encoder", "model")] == [1, 2]


def test_a_change_to_a_shard_or_to_a_shared_config_is_noticed(tmp_path):
    version = write_shards(tmp_path / "models/tiny/1")
    config = (version / "config.json").rename(version.parent / "config.json")
    with Reloading(tmp_path) as server:
        assert "tiny" not in server.reload()

        shutil.copy(write_shards(tmp_path / "new", shifted(1)) / SHARDS[1], version)
        server.reload()
        assert_answers(server, "tiny", shift=1)

        config.write_text(json.dumps(BERT.config | {"architectures": ["BertModel"]}))
        server.reload()
        assert list(server.infer("tiny", BERT.request())) == ["last_hidden_state"]


def test_a_file_that_is_overwritten_or_cut_short_changes_no_answer(tmp_path):
    path = BERT.write(tmp_path / "models/tiny") / WEIGHTS
    with Reloading(tmp_path) as server:
        before = server.infer("tiny", BERT.request())

        for content in (bytes(path.stat().st_size), save(shifted(1))[:-9], b""):
            path.write_bytes(content)
            assert_same_bits(server.infer("tiny", BERT.request()), before)
            assert "what was loaded before goes on serving" in server.reload()
            assert_same_bits(server.infer("tiny", BERT.request()), before)


def refusal(folder):
    result = run_batchd("check", folder)
    assert result.returncode == 1, result.stderr
    return result.stderr


def with_header(edit):
    """The weights, with the JSON of their header passed through `edit`."""
    (size,) = struct.unpack("<Q", GOOD[:8])
    header = edit(GOOD[8 : 8 + size].decode()).encode()
    return struct.pack("<Q", len(header)) + header + GOOD[8 + size :]


def with_entry(**changes):
    def edit(text):
        header = json.loads(text)
        return json.dumps(header | {QUERY: header[QUERY] | changes})

    return with_header(edit)


def without(name):
    return save({key: values for key, values in BERT.weights().items() if key != name})


GOOD = save(BERT.weights())
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 90868376\n"
AGAIN = "download or copy it again"
BAD_WEIGHTS = {
    "empty": (b"", "is empty", AGAIN),
    "cut in the size": (GOOD[:5], "is truncated", AGAIN),
    "cut in the header": (GOOD[:200], "ends within its header", AGAIN),
    "cut in the data": (GOOD[:-1], f"has {len(GOOD) - 1} bytes, but its header describes {len(GOOD)}", AGAIN),
    "too long": (GOOD + b"\0", "is inconsistent", AGAIN),
    "a pointer": (POINTER, "a git-lfs pointer", "git lfs pull"),
    "a web page": (b"<!DOCTYPE html><html></html>", "is not a safetensors file", AGAIN),
    "a renamed pickle": (b"PK\3\4\0\0\x08\x08" + bytes(99), "a pickled checkpoint", "save_pretrained"),
    "a huge header": (struct.pack("<Q", 1 << 30) + b"{}", "header has 1073741824 bytes", "limit is 16777216"),
    "bad JSON": (with_header(lambda text: text.replace(":", ";", 1)), "a damaged header", AGAIN),
    "no offsets": (with_entry(data_offsets=[]), "two rising data_offsets", AGAIN),
    "a negative size": (with_entry(shape=[-24, -24]), "a size", AGAIN),
    "a size that overflows": (with_entry(shape=[2**62, 2**62]), "is inconsistent", AGAIN),
    "a wrong size": (with_entry(shape=[24, 25]), "[24,25], but has 2304 bytes", AGAIN),
    "an overlap": (with_entry(data_offsets=[0, 2304]), "overlaps", AGAIN),
    "a name twice": (with_header(lambda text: text.replace("layer.1", "layer.0")), "twice", "save the model"),
    "integers": (with_entry(dtype="I32"), f'"{QUERY}" is of type I32', "F32, F16 or BF16"),
    "8-bit floats": (with_entry(dtype="F8_E4M3", shape=[24, 96]), "is of type F8_E4M3", "F32, F16 or BF16"),
    "a missing weight": (without(QUERY), f'"{QUERY}" is missing', "use the config.json that was saved"),
    "a missing head": (without("classifier.weight"), '"classifier.weight" is missing', "config.json"),
    "a misshapen weight": (
        with_entry(shape=[12, 48]),
        f'"{QUERY}" has the shape [12,48]',
        "makes it [24,24]",
    ),
}


@pytest.mark.parametrize(("content", "cause", "advice"), BAD_WEIGHTS.values(), ids=BAD_WEIGHTS)
def test_bad_weights_are_refused_with_the_cause_and_the_way_out(tmp_path, content, cause, advice):
    message = refusal(lay_out(BERT.write(tmp_path), {WEIGHTS: content}))

    assert (WEIGHTS in message, cause in message, advice in message) == (True, True, True), message


def index_of(*shards):
    return json.dumps({"weight_map": {f"w{number}": shard for number, shard in enumerate(shards)}})


BAD_SHARDS = {
    "missing": ({INDEX: index_of(*SHARDS, "third")}, 'shard "third": is missing; download every file'),
    "left out": ({INDEX: index_of(SHARDS[0])}, f'"{QUERY}" is missing'),
    "truncated": ({SHARDS[1]: GOOD[:-1]}, f'shard "{SHARDS[1]}": is truncated'),
    "a pointer": ({SHARDS[1]: POINTER}, "git lfs pull"),
    "repeating another": ({SHARDS[1]: GOOD}, "is there twice"),
    "above the folder": ({INDEX: index_of("../outside")}, "is outside the model's folder"),
    "linked from elsewhere": ({INDEX: index_of("link")}, "is outside the model's folder"),
    "absolute": ({INDEX: index_of("/outside")}, "must be a path relative to the model's folder"),
    "with a zero byte": ({INDEX: index_of(SHARDS[0] + "\0")}, "is not the name of a shard"),
    "none": ({INDEX: "{}"}, "names no shard"),
    "too many": ({INDEX: index_of(*map(str, range(257)))}, "more than 256 shards"),
}


@pytest.mark.parametrize(("files", "words"), BAD_SHARDS.values(), ids=BAD_SHARDS)
def test_a_bad_shard_is_refused(tmp_path, files, words):
    folder = lay_out(write_shards(tmp_path / "m"), files | {"../outside": GOOD})
    (folder / "link").symlink_to("../outside")

    assert words in refusal(folder)


@pytest.mark.parametrize("name", ["pytorch_model.bin", "pytorch_model.bin.index.json"])
def test_a_folder_with_only_pickled_weights_says_how_to_convert_them(tmp_path, name):
    message = refusal(lay_out(tmp_path, {"config.json": json.dumps(BERT.config), name: b"PK\3\4"}))

    assert "its only weights are pickled" in message
    assert "save_pretrained" in message


BAD_CONFIG_FILES = {
    "missing": (None, "config.json: is missing; the weights alone"),
    "cut short": ('{"model_type": "bert"', "config.json: "),
    "a list": ("[]", "config.json: expected an object"),
    "a pointer": (POINTER, "config.json: is a git-lfs pointer"),
    "of no family": ("{}", 'no "model_type"'),
    "of an unknown family": ('{"model_type": "t5"}', "qwen3, roberta, xlm-roberta; export the model to ONNX"),
}


@pytest.mark.parametrize(("content", "words"), BAD_CONFIG_FILES.values(), ids=BAD_CONFIG_FILES)
def test_a_bad_config_file_is_refused(tmp_path, content, words):
    (BERT.write(tmp_path) / "config.json").rename(tmp_path / "tokenizer_config.json")

    assert words in refusal(lay_out(tmp_path, {"config.json": content} if content else {}))


NOT_IMPLEMENTED = [
    ("bert", "position_embedding_type", "relative_key"),
    ("xlm-roberta", "position_embedding_type", "rotary"),
    ("bert", "hidden_act", "mish"),
    ("bert", "is_decoder", True),
    ("bert", "is_causal", True),
    ("bert", "add_cross_attention", True),
    ("bert", "pruned_heads", {"0": [1]}),
    ("qwen2", "auto_map", {"AutoModel": "modeling_qwen.Qwen2Model"}),
    ("qwen2", "quantization_config", {"quant_method": "fp8"}),
    ("qwen2", "partial_rotary_factor", 0.5),
    ("qwen3", "rope_scaling", {"rope_type": "yarn", "factor": 4.0}),
    ("qwen3", "layer_types", ["full_attention", "linear_attention"]),
    ("qwen3", "per_layer_config", {"1": {"head_dim": 4}}),
    ("gemma3_text", "attn_logit_softcapping", 50),
    ("gemma3_text", "rope_parameters", {"rope_theta": 100}),
    ("modernbert", "classifier_pooling", "max"),
    ("nomic_bert", "moe_every_n_layers", 2),
    ("nomic_bert", "prenorm", True),
    ("deberta-v2", "position_buckets", 7),
    ("deberta-v2", "conv_kernel_size", 2),
]


@pytest.mark.parametrize(("name", "key", "value"), NOT_IMPLEMENTED)
def test_a_value_that_is_not_implemented_is_refused_by_name(tmp_path, name, key, value):
    message = refusal(checkpoints()[name].write(tmp_path, **{key: value}))

    assert (f'"{key}"' in message, "export the model to ONNX" in message) == (True, True), message


WRONG_VALUES = [
    ("bert", {"hidden_size": "24"}, '"hidden_size" is "24"; expected a whole number'),
    ("bert", {"num_attention_heads": 0}, '"num_attention_heads" is 0'),
    ("bert", {"num_attention_heads": 5}, "does not divide into 5 heads"),
    ("bert", {"num_hidden_layers": 257}, "the limit is 256"),
    ("bert", {"layer_norm_eps": float("nan")}, '"layer_norm_eps" is'),
    ("roberta", {"pad_token_id": None}, '"pad_token_id"'),
    ("qwen2", {"num_key_value_heads": 3}, "4 heads cannot share 3"),
    ("qwen2", {"layer_types": ["sliding_attention"] * 2}, "give no window"),
    ("qwen2", {"architectures": ["Qwen2ForMaskedLM"]}, "has no head ForMaskedLM"),
    ("modernbert", {"layer_types": ["full_attention"]}, "an entry for each layer"),
    ("modernbert", {"norm_bias": "false"}, "expected true or false"),
]


@pytest.mark.parametrize(("name", "changes", "words"), WRONG_VALUES)
def test_a_wrong_value_is_refused(tmp_path, name, changes, words):
    assert words in refusal(checkpoints()[name].write(tmp_path, **changes))


def test_tensors_that_the_model_does_not_read_may_have_any_type(serve, tmp_path):
    spare = {"bert.embeddings.position_ids": np.arange(512)[None], "empty": np.zeros((0, 3), np.uint8)}

    assert_answers(serve(BERT.write(tmp_path / "m", BERT.weights() | spare)), "m")


@pytest.mark.parametrize("dtype", ["F16", "BF16"])
def test_16_bit_weights_give_the_bits_of_their_widened_values(serve, tmp_path, dtype):
    narrow = replace(BERT, dtype=dtype).weights()
    narrow[QUERY][0] *= 1e-5  # subnormal, in F16
    BERT.write(tmp_path / "narrow", narrow)
    BERT.write(tmp_path / "wide", {name: values.astype(np.float32) for name, values in narrow.items()})
    server = serve(tmp_path)

    assert_same_bits(server.infer("narrow", BERT.request()), server.infer("wide", BERT.request()))
