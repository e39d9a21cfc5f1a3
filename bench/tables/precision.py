"""What `precision = bf16` gains in speed, and what it costs in error."""

from collections.abc import Callable
from functools import partial

from bench import workloads
from bench.load import LoadedServer
from bench.measure import Row, alternate
from bench.report import cosine, figure, ratio
from bench.rival import turn_length
from bench.workloads import Workload
from tools.export import exported
from tools.harness import Oracle, assert_close

COLUMNS = ["Model", "bf16, requests/s", "fp32", "Ratio", "Error", "Least cosine"]
_MOST_ERROR = 0.1


def measure(make: Callable[[], Workload]) -> list[str]:
    workload = make()
    with LoadedServer(workload, {"engine.precision": "bf16"}) as narrow, LoadedServer(workload) as wide:
        if "stay float32" in narrow.log:
            return ["this CPU has no bf16", "", "", "", ""]
        count = turn_length(workload, wide.requests_per_second)
        speed = alternate(
            partial(narrow.requests_per_second, count), partial(wide.requests_per_second, count), "", 5
        )
        answers = [reply.outputs() for reply in narrow.infer_at_once(workload.name, workload.requests)]
    pairs = list(zip(answers, map(Oracle(workload.model), workload.requests), strict=True))
    error = max(assert_close(answer, expected, _MOST_ERROR) for answer, expected in pairs)
    least = min(cosine([answer], [expected]) for answer, expected in pairs)
    return [figure(speed.ours), figure(speed.theirs), ratio(speed.ratio), f"{error:.0e}", f"{least:.5f}"]


def on_images(name: str) -> Workload:
    return Workload(name, exported(name), workloads.images(8, 224), connections=8)


def on_sentences(name: str) -> Workload:
    return Workload(name, exported(name), workloads.sentences(32))


_MODELS: dict[str, Callable[[], Workload]] = {
    "all-MiniLM-L6-v2": workloads.encoder,
    "bert-base-NER": partial(on_sentences, "bert_ner"),
    "dinov2-small": partial(on_images, "dinov2_small"),
    "ResNet-50": partial(on_images, "resnet50"),
    "ResNet-18": workloads.resnet,
}
ROWS = [Row(name, "", partial(measure, make)) for name, make in _MODELS.items()]
