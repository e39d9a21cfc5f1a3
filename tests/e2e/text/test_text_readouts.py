"""What reading a model's output costs and counts, and what becomes of a NaN in it."""

import re
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save

from support.text_models import WIDTH, classifier, encoder, files, reference
from tools.harness import InferError, Server, normal
from tools.harness.text import write_folder

VOCABULARY = 30522
BAD, BAD_ID = "bad", 2919
TOKENS = "logits = MatMul(hidden, head)"
MEAN = "mean = ReduceMean<keepdims=0>(hidden, one)\nlogits = MatMul(mean, head)"


def poisoned(outputs="float[B,N,W] hidden", steps="", **constants):
    """Only the token BAD has a NaN, in its last element."""
    table = normal(VOCABULARY, WIDTH)
    table[BAD_ID, -1] = np.nan
    return encoder(outputs, steps, table=table, **constants)


def tagger(model):
    return files(model, config={"architectures": ["BertForTokenClassification"]})


def with_modules(model, *kinds, **others):
    modules = [{"path": kind, "type": f"sentence_transformers.models.{kind}"} for kind in kinds]
    return files(model, modules=modules, **others) | {f"{kind}/config.json": {} for kind in kinds}


def splade(model, strategy="max"):
    return with_modules(model, "SpladePooling") | {
        "SpladePooling/config.json": {"pooling_strategy": strategy}
    }


def dense(model, width, activation="Tanh"):
    config = {
        "in_features": WIDTH,
        "out_features": width,
        "bias": False,
        "activation_function": f"torch.nn.{activation}",
    }
    weights = save({"linear.weight": normal(width, WIDTH)})
    return with_modules(model, "Pooling", "Dense") | {
        "Dense/config.json": config,
        "Dense/model.safetensors": weights,
    }


def nan_cases():
    logits = poisoned("float[B,N,L] logits", TOKENS, head=normal(WIDTH, 5))
    cut = {"similarity_fn_name": "dot", "truncate_dim": 2}
    return {
        "max": (
            "embed",
            with_modules(poisoned(), "Pooling") | {"Pooling/config.json": {"pooling_mode": "max"}},
        ),
        "cut": ("embed", with_modules(poisoned(), "Pooling", "Normalize", config_sentence_transformers=cut)),
        "relu": ("embed", dense(poisoned(), 4, "ReLU")),
        "tokens": ("embed_all", files(poisoned())),
        "splade_max": ("embed_sparse", splade(logits)),
        "splade_sum": ("embed_sparse", splade(logits, "sum")),
        "entities": ("predict", tagger(logits)),
        "classify": ("predict", files(poisoned("float[B,L] logits", MEAN, head=normal(WIDTH, 2)))),
        "rerank": ("rerank", files(poisoned("float[B,L] logits", MEAN, head=normal(WIDTH, 1)))),
    }


def ask(server, model, route, texts, **fields):
    inputs = [[text] for text in texts] if route == "predict" else texts
    request = {"query": "a", "texts": texts} if route == "rerank" else {"inputs": inputs}
    return server.client.post(f"/models/{model}/{route}", request | fields).checked().json()


def metric(server, name, model=None):
    labels = re.escape(f'{{model="{model}",version="1"}}') if model else ""
    return int(
        re.search(f"^{name}{labels} (\\d+)$", server.client.get("/metrics").body.decode(), re.MULTILINE)[1]
    )


def test_a_nan_fails_the_request_and_names_its_text(serve, tmp_path):
    cases = nan_cases()
    for name, (_, contents) in cases.items():
        write_folder(tmp_path / name, contents)
    server = serve(tmp_path)

    for name, (route, _) in cases.items():
        assert len(ask(server, name, route, ["good", "fine"])) == 2
        with pytest.raises(InferError, match=r"500: .*\[1\]: the model's answer holds NaN"):
            ask(server, name, route, ["good", f"a {BAD} word"])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    short = {"sentence_bert_config": {"max_seq_length": 8}}
    untyped = encoder("float[B,L] logits", MEAN, inputs="int64[B,N] input_ids", head=normal(WIDTH, 2))
    models = {
        "counted": files(encoder(), **short),
        "pairs": files(classifier(), **short),
        "untyped": files(untyped),
        "wide": files(encoder("float[B,N,W] wide", "wide = MatMul(hidden, up)", up=normal(WIDTH, 512))),
        "splade": splade(encoder("float[B,N,L] logits", TOKENS, head=normal(WIDTH, VOCABULARY))),
        "tagger": tagger(encoder("float[B,N,L] logits", TOKENS, head=normal(WIDTH, 3))),
    }
    for name, contents in models.items():
        write_folder(repository / name, contents)
    with Server(repository, {"server.max_memory": "16MiB"}) as started:
        yield started


def test_the_metrics_count_the_tokens_and_the_cut_texts_of_answered_requests(server):
    def counts(model):
        return [metric(server, f"batchd_text_{name}_total", model) for name in ["tokens", "truncated"]]

    ask(server, "counted", "embed", ["a", "a " * 6, "a " * 7], truncate=True)
    ask(server, "counted", "embed_all", ["a " * 900], truncate=True, truncation_direction="left")
    ask(server, "counted", "tokenize", ["a " * 900])
    with pytest.raises(InferError, match="too long"):
        ask(server, "counted", "embed", ["a", "a " * 7], truncate=False)
    documents = {"model": "pairs", "query": "a", "documents": ["a a", "a a a"], "max_tokens_per_doc": 2}
    server.client.post("/v1/rerank", documents).checked()

    assert counts("counted") == [3 + 8 + 8 + 8, 2]
    assert counts("pairs") == [6 + 6, 1]


@pytest.mark.parametrize(
    ("model", "route", "fitting", "too_many"),
    [
        ("wide", "embed_all", ["a " * 200], ["a " * 200] * 20),
        ("splade", "embed_sparse", ["a"] * 4, ["a"] * 40),
        ("counted", "tokenize", ["a " * 5000], ["a " * 200_000]),
        ("counted", "tokenize", ["." * 5000], ["." * 3_000_000]),
        ("tagger", "predict", ["a" * 100_000], ["a" * 5_000_000]),  # one unknown token, which is spelt out
    ],
)
def test_an_answer_counts_against_max_memory(server, model, route, fitting, too_many):
    with pytest.raises(InferError, match="413: .*max_memory"):
        ask(server, model, route, too_many)

    assert all(ask(server, model, route, fitting))
    assert metric(server, "batchd_work_memory_bytes") < 1 << 20


def test_a_text_of_many_tokens_is_tokenized_whole(server):
    text = " ".join(f"wörd{i}" for i in range(1000))
    expected = reference(encoder(), limit=10**6).tokenizer.encode(text, add_special_tokens=False)

    (tokens,) = ask(server, "counted", "tokenize", [text], add_special_tokens=False)

    assert [token["id"] for token in tokens] == expected.ids
    assert [token["text"] for token in tokens] == [text[start:end] for start, end in expected.offsets]


def test_a_classifier_that_was_exported_without_token_types_takes_only_single_texts(server):
    assert len(ask(server, "untyped", "predict", ["a"])[0]) == 2
    with pytest.raises(InferError, match="cannot read a pair: .*no token_type_ids input"):
        server.client.post("/models/untyped/predict", {"inputs": ["a", "b"]}).checked()


def test_a_costly_module_after_a_tiny_model_does_not_run_on_the_loop(serve, tmp_path):
    contents = dense(encoder(), 100_000, "Mish") | {"config_sentence_transformers.json": {"truncate_dim": 1}}
    server = serve(write_folder(tmp_path / "m", contents))
    threads = Path(f"/proc/{server.process.pid}/task")

    def cpu_ticks():
        fields = {
            int(each.name): (each / "stat").read_text().rsplit(")", 1)[1].split()
            for each in threads.iterdir()
        }
        ticks = {thread: int(each[11]) + int(each[12]) for thread, each in fields.items()}
        return np.array([ticks[server.process.pid], sum(ticks.values())])

    before = cpu_ticks()
    while (used := cpu_ticks() - before)[1] < 50:
        ask(server, "m", "embed", ["a"])

    assert used[0] < used[1] / 2
