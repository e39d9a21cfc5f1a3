"""Each family, head and setting of a safetensors model gives what transformers gives."""

import numpy as np
import pytest

from tools.harness import InferError, Server, assert_same_bits, run_batchd
from tools.harness.checkpoints import checkpoints, spread

CHECKPOINTS = checkpoints()
CASES = list(CHECKPOINTS.values())
TOGETHER = {"batching.max_delay": "100s", "batching.max_batch_size": 4}


def only(outputs):
    (output,) = outputs.values()
    return output


def assert_near(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4, equal_nan=False)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("families")
    for case in CASES:
        case.write(folder / case.name)
    return folder


@pytest.fixture(scope="module")
def server(repository):
    with Server(repository) as server:
        yield server


@pytest.fixture(scope="module")
def batching_server(repository):
    with Server(repository, TOGETHER) as server:
        yield server


def test_a_padded_batch_gives_transformers_answer(server, case):
    outputs = server.infer(case.name, case.request())

    has_head = "For" in case.config["architectures"][0]
    assert list(outputs) == ["logits" if has_head else "last_hidden_state"]
    assert np.isfinite(only(outputs)).all()
    assert_near(case.sample(only(outputs)), case.answer())


# Padding on the left moves the positions, and dynamic scaling counts the padding too.
@pytest.mark.parametrize(
    "case",
    [case for case in CASES if not case.pads_left and "dynamic" not in case.name],
    ids=lambda c: c.name,
)
def test_so_do_texts_without_padding(server, case):
    outputs = [only(server.infer(case.name, text)) for text in case.texts()]

    rows = [output if output.ndim == 2 else spread(output[0]) for output in outputs]
    assert_near(np.concatenate(rows), case.answer())


def test_a_request_gets_the_same_bits_alone_and_together(server, batching_server, case):
    requests = [*case.texts(), case.request()]

    replies = batching_server.infer_at_once(case.name, requests)

    assert batching_server.client.stats(case.name)["execution_count"] == 1
    for request, reply in zip(requests, replies, strict=True):
        assert_same_bits(reply.outputs(), server.infer(case.name, request))


@pytest.mark.parametrize("isa", ["baseline", "avx2"])
def test_narrower_kernels_agree(serve, tmp_path, isa):
    names = ["deberta-long", "mpnet-long", "modernbert-long", "gemma3_text"]
    for name in names:
        CHECKPOINTS[name].write(tmp_path / name)
    if run_batchd("check", tmp_path, f"--set=engine.isa={isa}").returncode == 2:
        pytest.skip(f"there are no {isa} kernels for this CPU")
    server = serve(tmp_path, {"engine.isa": isa})

    for case in map(CHECKPOINTS.get, names):
        assert_near(case.sample(only(server.infer(case.name, case.request()))), case.answer())


def nomics_own_config(**changes):
    sizes = {"vocab_size": 40, "n_embd": 24, "n_inner": 40, "n_layer": 2, "n_head": 2, "n_positions": 64}
    variant = {"activation_function": "swiglu", "rotary_emb_fraction": 1.0, "prenorm": False}
    code = {"model_type": "nomic_bert", "auto_map": {"AutoModel": "modeling_hf_nomic_bert.NomicBertModel"}}
    return sizes | variant | code | changes


RESPELT = {
    "nomic_bert": nomics_own_config(rotary_emb_base=1000, rotary_scaling_factor=None),
    "nomic-dynamic": nomics_own_config(
        rotary_emb_base=300, rotary_scaling_factor=2, max_trained_positions=12
    ),
    "qwen3-left": CHECKPOINTS["qwen3-left"].config
    | {"pad_token_id": None},  # the mask then tells the padding
    "bert-tokens": CHECKPOINTS["bert-tokens"].config | {"id2label": None, "num_labels": 3},
}


@pytest.mark.parametrize("name", RESPELT)
def test_another_spelling_of_the_config_gives_the_same(serve, tmp_path, name):
    case = CHECKPOINTS[name]
    server = serve(case.write(tmp_path / "m", **dict.fromkeys(case.config) | RESPELT[name]))

    assert_near(case.sample(only(server.infer("m", case.request()))), case.answer())


def tokens(length, rows=1):
    return {"input_ids": np.full((rows, length), 5), "attention_mask": np.ones((rows, length), np.int64)}


@pytest.mark.parametrize(("name", "most"), [("distilbert", 512), ("roberta", 510), ("camembert", 511)])
def test_a_text_past_the_table_of_positions_is_refused(server, name, most):
    assert only(server.infer(name, tokens(most))).shape == (1, most, 24)

    with pytest.raises(
        InferError, match=f"400: .*has {most + 1} tokens, but the model has positions for {most}"
    ):
        server.infer(name, tokens(most + 1))


BAD_REQUESTS = {
    "no tokens": (tokens(0), "at least one token"),
    "a shorter mask": (tokens(5) | {"attention_mask": np.ones((1, 4), np.int64)}, r"attention_mask.*\[1,4\]"),
    "more masks": (tokens(5) | {"attention_mask": np.ones((2, 5), np.int64)}, r"attention_mask.*\[2,5\]"),
    "an unknown id": (tokens(5) | {"input_ids": np.full((1, 5), 40)}, "index 40 is out of range"),
}


@pytest.mark.parametrize("name", ["mpnet", "deberta-v2-sequence", "qwen3-sequence"])
@pytest.mark.parametrize(("inputs", "words"), BAD_REQUESTS.values(), ids=BAD_REQUESTS)
def test_a_bad_request_is_refused(server, name, inputs, words):
    with pytest.raises(InferError, match=f"400: .*{words}"):
        server.infer(name, inputs)


@pytest.mark.parametrize("name", ["mpnet", "deberta-v2-sequence", "modernbert-sequence", "qwen3-sequence"])
def test_no_rows_and_a_row_of_only_padding_are_harmless(server, name):
    assert len(only(server.infer(name, tokens(5, rows=0)))) == 0
    assert np.isfinite(
        only(server.infer(name, tokens(5) | {"attention_mask": np.zeros((1, 5), np.int64)}))
    ).all()
