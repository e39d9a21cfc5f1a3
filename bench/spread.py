"""Judges a quantised model's answers. A last-bit difference can flip a rounding step, and later layers
spread it, so the yardstick is how far onnxruntime lies from itself with its optimiser off."""

from collections.abc import Sequence
from dataclasses import dataclass

from bench.report import cosine
from tools.harness import Oracle, Tensors
from tools.harness.server import Model

# Distances are one minus the cosine over all the answers together.
_TIMES_THE_SPREAD = 2
_LEAST_LIMIT = 1e-8  # a relative error of 1e-4, as a float model is allowed
_GREATEST_LIMIT = 5e-3  # however far onnxruntime lies from itself


@dataclass(frozen=True)
class Distances:
    """From onnxruntime's optimised answers."""

    ours: float
    unoptimised: float

    @property
    def is_within_spread(self) -> bool:
        return self.ours <= min(max(_TIMES_THE_SPREAD * self.unoptimised, _LEAST_LIMIT), _GREATEST_LIMIT)


class Yardstick:
    """Call it with the answers to its requests."""

    def __init__(self, model: Model, requests: Sequence[Tensors]) -> None:
        self.expected = list(map(Oracle(model), requests))
        self.spread = 1 - cosine(list(map(Oracle(model, optimise=False), requests)), self.expected)

    def __call__(self, answers: Sequence[Tensors]) -> Distances:
        return Distances(1 - cosine(answers, self.expected), self.spread)
