"""Many models on one server, each checked against onnxruntime and together against alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tools.harness.client import Reply
from tools.harness.oracle import Oracle, assert_close, assert_same_bits
from tools.harness.server import Model, Server
from tools.harness.tensors import Tensors


@dataclass(frozen=True)
class Case:
    """A model and requests for it, whose first key is the model's first input."""

    name: str
    model: Model
    requests: Sequence[Tensors]
    tolerance: float = 1e-4


def count_rows(inputs: Tensors) -> int:
    first = next(iter(inputs.values()))
    return int(first.shape[0]) if first.ndim else 1


class Suite(Server):
    """Serves each case twice: as NAME, and as NAME-together, which waits until all its rows are queued.

    A model that is refused fails only its own checks.
    """

    def __init__(self, cases: Sequence[Case], settings: Mapping[str, object] | None = None) -> None:
        assert len({case.name for case in cases}) == len(cases), "two cases have the same name"
        models: dict[str, Model] = {}
        gathering: dict[str, object] = {"server.strict_readiness": False}
        for case in cases:
            together = f"{case.name}-together"
            models[case.name] = models[together] = case.model
            gathering[f"model.{together}.max_delay"] = "10s"
            gathering[f"model.{together}.max_batch_size"] = max(1, sum(map(count_rows, case.requests)))
        super().__init__(models, gathering | dict(settings or {}))

    def alone(self, case: Case) -> list[Tensors]:
        if self.client.get(f"/v2/models/{case.name}/ready").status != 200:
            lines = [line for line in self.log.splitlines() if f"/{case.name}/" in line]
            raise AssertionError("\n".join([f"{case.name} did not load:", *lines]))
        return [self.infer(case.name, inputs) for inputs in case.requests]

    def together(self, case: Case) -> list[Reply]:
        """The replies of all the requests, which are shown to have run as one batch."""
        name = f"{case.name}-together"
        # A request with no rows would miss a batch that is already full, so those go first.
        order = sorted(range(len(case.requests)), key=lambda i: count_rows(case.requests[i]) > 0)
        before = self.client.stats(name)["execution_count"]
        replies = self.infer_at_once(name, [case.requests[i] for i in order])
        batches = self.client.stats(name)["execution_count"] - before
        assert batches == 1, f"the requests ran as {batches} batches: {[r.status for r in replies]}"
        return [replies[order.index(i)] for i in range(len(order))]

    def check_against_onnxruntime(self, case: Case) -> None:
        oracle = Oracle(case.model)
        for inputs, answer in zip(case.requests, self.alone(case), strict=True):
            assert_close(answer, oracle(inputs), case.tolerance)

    def check_together_against_alone(self, case: Case) -> None:
        for answer, reply in zip(self.alone(case), self.together(case), strict=True):
            assert_same_bits(reply.outputs(), answer)

    def check(self, case: Case) -> None:
        self.check_against_onnxruntime(case)
        self.check_together_against_alone(case)
