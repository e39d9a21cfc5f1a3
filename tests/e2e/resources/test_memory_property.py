"""Resident memory stays within `max_memory` at the largest request that each export or random graph takes."""

import contextlib
import itertools

import numpy as np
import onnx
import pytest

from support.export_requests import EXPORTS, make_input
from support.memory_checks import MIB, Watched
from support.random_graphs import grown_graph
from tools.harness import Server, model_from_nodes, normal

pytestmark = [pytest.mark.heavy, pytest.mark.slow]

LIMIT = 24 * MIB
GRAPHS = range(1000, 1060)


def export_of_size(path):
    ports = onnx.load(path, load_external_data=False).graph.input
    random = np.random.default_rng(0)
    return lambda rows: {port.name: make_input(path.stem, port, rows, 9, random) for port in ports}


def graph_of_size(graph, seed):
    """Half of the graphs grow in rows and half in length, where they have both."""
    free = sorted({d for d in graph.inputs["x"] if isinstance(d, str)})
    grown = free[seed % len(free)]

    def request(size):
        extents = {"N": 2, "L": 4, grown: size}
        inputs = {k: normal(*(extents.get(d, d) for d in shape)) for k, shape in graph.inputs.items()}
        return inputs | {"limit": np.array(1, np.float32)}

    return request


def collect():
    models = {path.stem: (path, export_of_size(path)) for path in EXPORTS}
    for seed in GRAPHS:
        graph = grown_graph(seed)
        of_size = graph_of_size(graph, seed)
        models[f"graph{seed}"] = model_from_nodes(graph.nodes, of_size(2), graph.constants), of_size
    return models


MODELS = collect()


@pytest.fixture(scope="module")
def watched():
    """Idle is after one small request to each model, which maps the code that it runs."""
    models = {name: model for name, (model, _) in MODELS.items()}
    with Server(models, {"server.max_memory": LIMIT, "server.threads": 2}) as server:
        for name, (_, of_size) in MODELS.items():
            server.infer(name, of_size(2))
        yield Watched(server, LIMIT)


def send(client, name, inputs, **options):
    """A body that is refused early may not be taken whole."""
    with contextlib.suppress(BrokenPipeError, ConnectionResetError):
        client.send_infer(name, inputs, **options)


def is_taken(server, name, inputs):
    with server.connect() as client:
        send(client, name, inputs)
        reply = client.receive()
    assert reply.status in {200, 413}, reply.body
    return reply.status == 200


def largest_taken(server, name, of_size):
    """To within a tenth. A model whose inputs have a fixed size takes that."""
    if all(a.shape == b.shape for a, b in zip(of_size(2).values(), of_size(3).values(), strict=True)):
        return 2
    refused = next(8**n for n in itertools.count(1) if not is_taken(server, name, of_size(8**n)))
    taken = refused // 8
    while refused > max(1.1 * taken, taken + 1):
        middle = max(round((taken * refused) ** 0.5), taken + 1)
        if is_taken(server, name, of_size(middle)):
            taken = middle
        else:
            refused = middle
    return taken


@pytest.mark.parametrize("name", MODELS)
def test_the_largest_request_and_a_crowd_stay_within_max_memory(watched, name):
    server, of_size = watched.server, MODELS[name][1]
    watched.forget_peak()

    size = largest_taken(server, name, of_size)
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(server.connect()) for _ in range(4)]
        for i, client in enumerate(clients):
            send(client, name, of_size(max(size // 4, 2)), binary=i > 0)
        statuses = [client.receive().status for client in clients]

    watched.assert_within_limit()
    assert 200 in statuses
    assert set(statuses) <= {200, 413, 503}
