"""Where the passes meet: on values that are outputs too, have several readers or lie in a subgraph."""

from dataclasses import replace

import numpy as np
import pytest

from support.image_graphs import ImageGraph, run
from tools.harness import Suite, assert_same_bits

GRAPHS = {f"seed{seed}": ImageGraph(seed, is_large=seed % 10 == 0) for seed in range(40)}


@pytest.fixture(scope="module")
def cases():
    return {name: graph.case(name) for name, graph in GRAPHS.items()}


@pytest.fixture(scope="module")
def server(cases):
    with Suite(list(cases.values()), {"server.threads": 3}) as suite:
        yield suite


@pytest.mark.parametrize("name", GRAPHS)
def test_close_to_onnxruntime_and_the_same_together(server, cases, name):
    """A rounding may go either way, and later layers spread that, so a quantised graph may have a few off."""
    case = cases[name]
    for answer, expected in zip(server.alone(case), run(case.model, case.requests), strict=True):
        for port, want in zip(case.model.graph.output, expected, strict=True):
            assert answer[port.name].shape == want.shape
            errors = np.abs(answer[port.name].astype(float) - want)
            is_off = ~(errors <= 2e-4 * np.abs(want.astype(float)).max(initial=1))
            assert is_off.sum() <= want.size * 0.1 * GRAPHS[name].is_quantized, GRAPHS[name].text
    server.check_together_against_alone(case)


def test_a_neighbours_nan_stays_with_it(server, cases):
    for case in cases.values():
        first, *others = case.requests
        if first["x"].dtype == np.float32:
            replies = server.together(replace(case, requests=[{"x": first["x"] * np.nan}, *others]))
            for reply, alone in zip(replies[1:], server.alone(case)[1:], strict=True):
                assert_same_bits(reply.outputs(), alone)
