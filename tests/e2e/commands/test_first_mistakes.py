"""What a new user gets wrong first, and whether the message says what to do."""

import pytest

from support.wire import NEGATE
from tools.harness import InferError, normal, run_batchd
from tools.harness.text import embed, rerank, write_folder


@pytest.mark.parametrize(
    ("names", "hint"),
    [
        ([], "the server has no models"),
        (["negate"], "the only model is negate"),
        (["negate", "other"], "the repository index lists the models"),
    ],
)
def test_an_unknown_model_leads_to_the_known_ones(serve, tmp_path, names, hint):
    server = serve(dict.fromkeys(names, NEGATE) or tmp_path)

    with pytest.raises(InferError, match=f'404: .*"negate.onnx" is not found; {hint}'):
        server.client.infer("negate.onnx", {"x": normal(1, 2)})


def test_a_text_route_without_a_model_says_what_it_needs(serve):
    server = serve({"negate": NEGATE})

    with pytest.raises(InferError, match="400: .*an embedding model with its tokenizer"):
        embed(server.client, ["Hello"])
    with pytest.raises(InferError, match="400: .*a cross-encoder with its tokenizer"):
        rerank(server.client, "Hello", ["Hello"])


def test_a_hub_folder_without_weights_says_so(tmp_path):
    folder = write_folder(tmp_path / "bert", {"tokenizer.json": {}})

    alone, in_repository = run_batchd("check", folder), run_batchd("check", tmp_path)

    assert alone.returncode == 1
    assert "or onnx/model.onnx; download the weights too" in alone.stderr
    assert "bert: skipped, as it has a tokenizer" in in_repository.stderr


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("api_key", "api_key_file?"),
        ("tls_cert", "tls_certificate?"),
        ("tls_keyfile", "tls_key?"),
        ("model", "models?"),
        ("timeout_ms", "timeout in [batching]?"),
    ],
)
def test_a_key_cut_short_or_run_on_is_recognised(typed, meant):
    assert f"did you mean {meant}" in run_batchd("check", "--set", f"server.{typed}=x").stderr
