"""all-MiniLM-L6-v2 at its real size, from the hub's unchanged file."""

import numpy as np
import onnx
import pytest

from bench.workloads import sentences
from tools.harness import Case, InferError, Suite, assert_same_bits


@pytest.fixture(scope="module")
def encoder(minilm):
    requests = sentences(6)
    padded = {name: np.repeat(tensor, 2, axis=0) for name, tensor in requests[0].items()}
    padded["attention_mask"][1, 4:] = 0
    return Case("minilm", minilm, [*requests, padded])


@pytest.fixture(scope="module")
def server(encoder):
    with Suite([encoder], {"server.allow_control": True}) as suite:
        yield suite


def test_answers_are_onnxruntimes(server, encoder):
    server.check_against_onnxruntime(encoder)


def test_sentences_of_different_lengths_share_a_batch_and_keep_their_bits(server, encoder):
    assert len({inputs["input_ids"].shape[1] for inputs in encoder.requests}) == 6

    server.check_together_against_alone(encoder)


def test_each_product_with_constant_weights_is_one_call_for_a_ragged_batch(server, encoder):
    graph = onnx.load(encoder.model).graph
    weights = {tensor.name for tensor in graph.initializer}
    products = [node.name for node in graph.node if node.op_type == "MatMul" and node.input[1] in weights]
    server.client.post("/v2/profile", {"mode": "methods", "reset": True}).checked()

    server.together(encoder)

    sites = server.client.get("/v2/profile").checked().json()["sites"]
    server.client.post("/v2/profile", {"mode": "disabled"}).checked()
    counts = {site["node"]: (site["calls"], site["members"]) for site in sites}
    assert len(products) == 36
    assert {name: counts.get(name) for name in products} == dict.fromkeys(
        products, (1, len(encoder.requests))
    )


@pytest.mark.threaded
def test_threads_that_share_a_lone_request_do_not_change_a_bit(serve, minilm):
    (inputs,) = sentences(1)

    answers = [serve({"m": minilm}, {"server.threads": count}).infer("m", inputs) for count in (1, 3)]

    assert_same_bits(*answers)


def test_a_token_outside_the_vocabulary_fails_only_its_own_request(server, encoder):
    bad = encoder.requests[0] | {"input_ids": np.full_like(encoder.requests[0]["input_ids"], 30522)}

    failed, *replies = server.together(Case(encoder.name, encoder.model, [bad, *encoder.requests[1:]]))

    with pytest.raises(InferError, match="400: .*30522"):
        failed.outputs()
    for reply, answer in zip(replies, server.alone(encoder)[1:], strict=True):
        assert_same_bits(reply.outputs(), answer)
