"""Seeded random graphs with ragged requests."""

from support.random_graphs import grown_graph
from tools.harness import Case, model_from_nodes

GRAPHS = 150


def random_case(seed):
    graph = grown_graph(seed)
    requests = [graph.request() for _ in range(graph.random.randint(2, 9))]
    return Case(f"graph{seed}", model_from_nodes(graph.nodes, requests[0], graph.constants), requests)


CASES = [random_case(seed) for seed in range(GRAPHS)]
