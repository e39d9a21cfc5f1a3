"""A recipe writes a model and returns a request for it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tools.export.exporters import export_torch
from tools.export.small import randomised
from tools.harness import Tensors

Recipe = Callable[[Path], Tensors]

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


def recipe(build: Callable[[], Any], dynamo: bool = False, rows: int = 1, **shapes: Any) -> Recipe:
    """Each input is given as the shape of a row, or as a function that draws a number of rows. Batch
    norms measure their statistics, so that activations keep a realistic size."""

    def draw(count: int) -> dict[str, Any]:
        return {name: s(count) if callable(s) else torch.randn(count, *s) for name, s in shapes.items()}

    def export(path: Path) -> Tensors:
        model = randomised(build())
        norms = [module for module in model.modules() if isinstance(module, _BATCH_NORMS)]
        for norm in norms:
            norm.train().momentum = 1.0
        if norms:
            with torch.no_grad():
                model(*draw(4).values())
        for norm in norms:
            norm.running_var += 0.5  # a channel that hardly varies would magnify rounding errors
        export_torch(model, {name: (x, {0: "batch"}) for name, x in draw(2).items()}, path, dynamo)
        return {name: x.numpy() for name, x in draw(rows).items()}

    return export


def integers(limit: int, *shape: int) -> Callable[[int], Any]:
    return lambda rows: torch.randint(limit, (rows, *shape))


class FirstOutput(nn.Module):
    """Of a transformers model."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Any, mask: Any = None) -> Any:
        return (self.model(x) if mask is None else self.model(x, attention_mask=mask))[0]
