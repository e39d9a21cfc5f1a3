"""Hugging Face models' folders as they are downloaded, and the settings in them."""

import json

import numpy as np
import pytest

from support.text_models import WIDTH, bert_tokenizer, classifier, encoder, files, reference
from tools.harness import InferError, assert_close, hub, normal, run_batchd
from tools.harness.text import embed, rerank, unit, write_folder

TEXTS = ["One", "Two Words", "and then Some more of them"]
REVISION = "0123456789abcdef0123456789abcdef01234567"
MEAN = "mean = ReduceMean<keepdims=0>(hidden, one)\n"


@pytest.fixture
def folder(serve, tmp_path):
    """Serves the files as the model "m", with its keys."""
    return lambda contents, **keys: serve(
        write_folder(tmp_path / "m", contents), {f"model.m.{key}": value for key, value in keys.items()}
    )


@pytest.fixture(scope="module")
def plain():
    return reference(encoder())


def assert_near(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def modules(*kinds):
    return [
        {"path": f"{place}_{kind}", "type": f"sentence_transformers.models.{kind}"}
        for place, kind in enumerate(["Transformer", *kinds])
    ]


def test_a_snapshot_in_the_hubs_cache_is_named_after_its_model(serve, tmp_path, plain):
    cache = tmp_path / "models--someone--tiny-v1.5"
    blobs = write_folder(cache / "blobs", {"a": encoder(), "b": encoder(seed=1)})
    links = {"onnx/model.onnx": blobs / "a", "onnx/model_O4.onnx": blobs / "b", "onnx/a.onnx": blobs / "b"}
    server = serve(write_folder(cache / "snapshots" / REVISION, links | {"tokenizer.json": bert_tokenizer()}))

    for name in ["tiny-v1.5", "someone/tiny-v1.5"]:
        assert_near(embed(server.client, TEXTS, model=name), plain.embed(TEXTS))
    assert_close(server.infer("tiny-v1.5", plain.inputs("x")), plain.oracle(plain.inputs("x")))
    assert [model["id"] for model in server.client.get("/v1/models").json()["data"]] == ["tiny-v1.5"]


def test_a_snapshot_is_named_by_its_hash_only_if_a_section_gives_its_path(serve, tmp_path):
    snapshot = write_folder(tmp_path / "models--someone--tiny/snapshots" / REVISION, files(encoder()))

    refused = run_batchd("check", snapshot, "--set", f"model.{REVISION}.queue_limit=9")
    server = serve(None, {f"model.{REVISION}.path": snapshot})

    assert refused.returncode == 1
    assert f"[model {REVISION}] has no path" in refused.stderr
    assert server.client.get(f"/v2/models/{REVISION}").json()["name"] == REVISION


def test_a_config_chooses_among_the_variants(folder, plain):
    config = b'default_model_filename: "model_O4.onnx"'
    variants = {"onnx/model.onnx": encoder(seed=1), "onnx/model_O4.onnx": encoder(), "config.pbtxt": config}

    server = folder(variants | {"tokenizer.json": bert_tokenizer()})

    assert_near(embed(server.client, TEXTS), plain.embed(TEXTS))


def test_a_repository_serves_several_and_needs_a_name(serve, tmp_path, plain):
    write_folder(tmp_path / "flat", files(encoder(seed=1)))
    write_folder(tmp_path / "shared", {"3/model.onnx": encoder(), "tokenizer.json": bert_tokenizer()})
    write_folder(tmp_path / "own/2", files(encoder()))
    server = serve(tmp_path)

    assert_near(embed(server.client, TEXTS, model="flat"), reference(encoder(seed=1)).embed(TEXTS))
    for name in ["shared", "own"]:
        assert_near(embed(server.client, TEXTS, model=name), plain.embed(TEXTS))
    with pytest.raises(InferError, match='400: .*3 models serve this route, and "model" is missing'):
        embed(server.client, TEXTS)


@pytest.mark.parametrize("model_file", ["model.onnx", "1/model.onnx"])
def test_a_changed_tokenizer_or_setting_is_loaded_again(serve, tmp_path, plain, model_file):
    path = write_folder(tmp_path / "m", {model_file: encoder(), "tokenizer.json": bert_tokenizer("cased")})
    server = serve(tmp_path, {"server.allow_control": True})

    def after(changes):
        write_folder(path, changes)
        server.client.post("/v2/repository/models/m/load").checked()
        return embed(server.client, TEXTS)

    assert_near(after({"tokenizer.json": bert_tokenizer()}), plain.embed(TEXTS))
    first_tokens = unit(np.stack([plain(text)[0] for text in TEXTS]))
    assert_near(after({"1_Pooling/config.json": {"pooling_mode": "cls"}}), first_tokens)


POOLINGS = {
    "cls": lambda tokens: tokens[0],
    "max": lambda tokens: tokens.max(axis=0),
    "mean": lambda tokens: tokens.mean(axis=0),
    "root": lambda tokens: tokens.sum(axis=0) / np.sqrt(len(tokens)),
    "weighted": lambda tokens: np.average(tokens, axis=0, weights=range(1, len(tokens) + 1)),
    "last": lambda tokens: tokens[-1],
}


@pytest.mark.parametrize(
    ("settings", "keys", "expected"),
    [
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, {}, "cls"),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_max_tokens": True}, {}, "max mean"),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, {}, "root"),
        ({"pooling_mode_weightedmean_tokens": True}, {}, "weighted"),
        ({"pooling_mode_lasttoken": True}, {}, "last"),
        ({"pooling_mode": "max", "pooling_mode_mean_tokens": True}, {}, "max"),
        ({"pooling_mode": ["cls", "mean"]}, {}, "cls mean"),
        *(({"pooling_mode": "lasttoken"}, {"pooling": name}, name) for name in ["mean", "cls", "max"]),
        ({"pooling_mode": "cls"}, {"pooling": "last"}, "last"),
    ],
)
def test_pooling_follows_the_folder_unless_a_key_overrides_it(folder, plain, settings, keys, expected):
    contents = files(encoder(), modules=modules("Normalize", "Pooling")) | {"2_Pooling/config.json": settings}

    server = folder(contents, normalize=False, **keys)

    vectors = np.stack(
        [np.hstack([POOLINGS[name](plain(text)) for name in expected.split()]) for text in TEXTS]
    )
    assert_near(embed(server.client, TEXTS), vectors)
    assert_near(embed(server.client, TEXTS, dimensions=vectors.shape[1] - 3), vectors[:, :-3])


def test_an_output_that_is_pooled_already_is_preferred_and_covers_any_module(folder, plain):
    outputs = "float[B,N,W] token_embeddings, float[B,D] sentence_embedding"
    steps = MEAN + "token_embeddings = Identity(hidden)\nsentence_embedding = MatMul(mean, dense)"
    model = encoder(outputs, steps, dense=normal(WIDTH, 5))
    contents = files(model, modules=modules("Pooling", "Dense"))

    assert_near(embed(folder(contents).client, TEXTS), unit(plain.embed(TEXTS) @ normal(WIDTH, 5)))
    assert_near(embed(folder(contents, pooling="mean").client, TEXTS), plain.embed(TEXTS))


def test_the_folders_modules_are_preferred_to_an_exported_pooling(folder, plain):
    outputs = "float[B,D] sentence_embedding, float[B,N,W] token_embeddings"
    model = encoder(
        outputs, MEAN + "token_embeddings = Identity(hidden)\nsentence_embedding = Identity(mean)"
    )

    server = folder(
        files(model, modules=modules("Pooling")) | {"1_Pooling/config.json": {"pooling_mode": "max"}}
    )

    assert_near(embed(server.client, TEXTS), unit(np.stack([plain(text).max(axis=0) for text in TEXTS])))


@pytest.mark.parametrize(
    ("output", "pooling", "cause"),
    [
        ("sentence_embedding", {"include_prompt": False}, "sets include_prompt to false"),
        ("pooler_output", {}, "its Pooling module needs last_hidden_state"),
    ],
)
def test_an_exported_pooling_that_is_not_the_folders_is_refused(folder, output, pooling, cause):
    model = encoder(f"float[B,W] {output}", MEAN + f"{output} = Identity(mean)")
    contents = files(
        model, modules=modules("Pooling"), config_sentence_transformers={"prompts": {"query": "q: "}}
    )

    with pytest.raises(InferError, match=f"400: .*{cause}"):
        embed(folder(contents | {"1_Pooling/config.json": pooling}).client, "x", model="m")


@pytest.mark.parametrize(
    ("config", "has_types"),
    [
        ({"model_type": "bert", "type_vocab_size": 2}, True),
        ({}, True),
        ({"model_type": "bert", "type_vocab_size": 1}, False),
        ({"model_type": "distilbert"}, False),
    ],
)
def test_a_cross_encoder_with_token_types_needs_the_input(folder, config, has_types):
    steps = MEAN + "logits = MatMul(mean, head)"
    model = encoder("float[B,1] logits", steps, inputs="int64[B,N] input_ids", head=normal(WIDTH, 1))

    reply = folder(files(model, config=config)).client.post(
        "/v1/rerank", {"model": "m", "query": "x", "documents": ["y"]}
    )

    assert reply.status == (400 if has_types else 200)
    assert (b"no token_type_ids input" in reply.body) == has_types


def test_berts_pooler_is_passed_over(folder, plain):
    steps = MEAN + "pooler_output = Tanh(mean)\nlast_hidden_state = Identity(hidden)"
    model = encoder("float[B,W] pooler_output, float[B,N,W] last_hidden_state", steps)

    assert_near(embed(folder(files(model)).client, TEXTS), plain.embed(TEXTS))


def test_a_model_of_narrow_types_and_ids_alone(folder):
    model = encoder("float16[B,N,W] half", "half = Cast<to=10>(hidden)", inputs="int32[B,N] input_ids")
    expected = reference(model)
    ids = [expected.inputs(text)["input_ids"].astype(np.int32) for text in TEXTS]

    vectors = embed(folder(files(model)).client, TEXTS)

    tokens = [expected.oracle({"input_ids": row})["half"][0].astype(np.float32) for row in ids]
    assert_near(vectors, unit(np.stack([each.mean(axis=0) for each in tokens])))


def test_a_cross_encoder_gives_its_logit_if_normalize_is_off(folder):
    server, expected = folder(files(classifier()), normalize=False), reference(classifier())

    assert_near(rerank(server.client, "query", TEXTS), [expected("query", text)[0] for text in TEXTS])


def test_do_lower_case_lowers_text_for_a_cased_vocabulary(folder):
    contents = files(encoder(), tokenizer=bert_tokenizer("cased"))
    lowered = embed(folder(contents).client, ["crème brûlée", "creme brulee", "Crème BRÛLÉE"])

    server = folder(contents | {"sentence_bert_config.json": {"do_lower_case": True}})

    np.testing.assert_array_equal(embed(server.client, "Crème BRÛLÉE")[0], lowered[0])
    assert len(np.unique(lowered, axis=0)) == 3


@pytest.mark.parametrize(
    ("settings", "positions", "limit"),
    [
        (
            {"sentence_bert_config": {"max_seq_length": 50}, "tokenizer_config": {"model_max_length": 20}},
            99,
            50,
        ),
        ({"sentence_bert_config": {"max_seq_length": 50}, "config": {"max_position_embeddings": 40}}, 99, 40),
        (
            {"sentence_bert_config": {"max_seq_length": None}, "tokenizer_config": {"model_max_length": 20}},
            99,
            20,
        ),
        (
            {"tokenizer_config": {"model_max_length": 10**30}, "config": {"max_position_embeddings": 600}},
            700,
            600,
        ),
        ({"config": {"max_position_embeddings": 66, "model_type": "mpnet"}}, 99, 64),
        (
            {
                "config": {
                    "max_position_embeddings": 66,
                    "model_type": "camembert",
                    "tokenizer_class": "BertTokenizer",
                }
            },
            99,
            64,
        ),
        ({"config": {"max_position_embeddings": 66, "model_type": "xmod", "pad_token_id": 4}}, 99, 61),
        ({"tokenizer": "sentence-transformers/all-MiniLM-L6-v2"}, 700, 512),  # it cuts and pads to 128
        ({}, 77, 77),
    ],
)
def test_the_length_limit(folder, settings, positions, limit):
    if "tokenizer" in settings:
        settings = {"tokenizer": hub.download(settings["tokenizer"], "tokenizer.json")}
    server = folder(files(encoder(positions=positions), **settings))

    reply = server.client.post("/v1/embeddings", {"input": ["x " * 1000, "x"]}).checked()

    assert reply.json()["usage"]["total_tokens"] == limit + 3


def test_files_saved_on_windows(folder):
    def saved(content):
        return ("\ufeff" + json.dumps(content, indent=1, ensure_ascii=False).replace("\n", "\r\n")).encode()

    tokenizer = saved(json.loads(bert_tokenizer().read_text()))
    server = folder(files(encoder(), tokenizer=tokenizer, sentence_bert_config=saved({"max_seq_length": 5})))

    assert_near(embed(server.client, TEXTS), reference(encoder(), 5).embed(TEXTS))


def tokenizer_with(**parts):
    file = json.loads(bert_tokenizer().read_text())
    return files(encoder(), tokenizer=file | parts | {"model": file["model"] | parts.get("model", {})})


UNUSABLE = {
    "its model is WordLevel": lambda: tokenizer_with(model={"type": "WordLevel"}),
    "is not in the vocabulary": lambda: tokenizer_with(model={"unk_token": "<unk>"}),
    "added token 30522 is longer": lambda: tokenizer_with(added_tokens=[{"content": "x" * 9000}]),
    "U.0000": lambda: tokenizer_with(added_tokens=[{"content": "a\0b"}]),
    "tokenizer.json: it is not valid JSON": lambda: files(encoder(), tokenizer=b'{"model": {'),
    "tokenizer.json: .*git lfs pull": lambda: files(
        encoder(), tokenizer=b"version https://git-lfs.github.com"
    ),
    "tokenizer.json: .*UTF-16": lambda: files(encoder(), tokenizer="{}".encode("utf-16")),
    "modules.json: it is not valid JSON": lambda: files(encoder(), modules=b""),
    "a CNN module, which batchd cannot run": lambda: files(encoder(), modules=modules("CNN")),
    'cannot follow "pooling_mode": "median"': lambda: (
        files(encoder()) | {"1_Pooling/config.json": {"pooling_mode": "median"}}
    ),
    "Pooling module in modules.json has no config": lambda: files(encoder(), modules=modules("Pooling")),
    'a number for "max_seq_length"': lambda: files(encoder(), sentence_bert_config={"max_seq_length": "n/a"}),
    'output "logits" has logits for each token.* set pooling = splade': lambda: files(
        encoder("float[B,N,W] logits", "logits = Tanh(hidden)"), config={"architectures": ["BertForMaskedLM"]}
    ),
    "leaves no room": lambda: files(encoder(), sentence_bert_config={"max_seq_length": 2}),
    '"start_logits" .* neither a vector for the text nor one for each token': lambda: files(
        encoder("float[B,N] start_logits", "start_logits = ReduceMean<keepdims=0>(hidden, two)", two=[2])
    ),
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_what_cannot_take_text_says_why_and_still_takes_tensors(folder, plain, cause):
    contents = UNUSABLE[cause]()
    server, inputs = folder(contents), plain.inputs("x")

    with pytest.raises(InferError, match=f"400: .*takes tensors but not text: .*{cause}"):
        embed(server.client, "x", model="m")
    assert "takes tensors but not text" in server.log
    assert server.client.get("/v1/models").json()["data"] == []
    assert_close(server.infer("m", inputs), reference(contents["model.onnx"]).oracle(inputs))


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ("int64[B,N] input_ids, int64[B] task", 'it takes "task"'),
        ("int64[1,128] input_ids", r"expected shape \[1, ?128\]"),
    ],
)
def test_inputs_that_a_tokenizer_cannot_fill(folder, inputs, cause):
    with pytest.raises(InferError, match=f"400: .*{cause}"):
        embed(folder(files(encoder(inputs=inputs))).client, "x", model="m")


def test_a_damaged_tokenizer_does_not_replace_one_that_works(serve, tmp_path, plain):
    server = serve(write_folder(tmp_path / "m", files(encoder())), {"server.allow_control": True})
    write_folder(tmp_path / "m", {"tokenizer.json": bert_tokenizer().read_bytes()[:9000]})

    with pytest.raises(InferError, match="tokenizer.json: it is not valid JSON"):
        server.client.post("/v2/repository/models/m/load").checked()

    assert_near(embed(server.client, TEXTS), plain.embed(TEXTS))


def test_a_text_gets_the_defaults_of_further_inputs(folder):
    inputs = "float[8] shift, int64[B,N] input_ids, int64[B,N] attention_mask, int64[B,N] token_type_ids"
    model = encoder("float[B,N,W] moved", "moved = Add(hidden, shift)", inputs, shift=normal(WIDTH))
    assert_near(embed(folder(files(model)).client, TEXTS), reference(model).embed(TEXTS))
