"""Tiny models of the families that people export, kept in tests/e2e/support/exports.

tests/e2e/support/export_requests.py makes up their requests from the names and shapes of their inputs.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from tools.harness import ROOT

FOLDER = ROOT / "tests/e2e/support/exports"

Recipes = dict[str, Callable[[Path], object]]


def randomised(model: Any) -> Any:
    """Fresh models have zero biases, unit scales and faint layers, which would hide a wrong operator."""
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if not tensor.is_floating_point():
                continue
            if tensor.squeeze().ndim > 1:
                tensor.normal_(std=1.2 * (tensor.numel() / len(tensor)) ** -0.5)
            elif name.endswith(("weight", "running_var", "gamma", "scale", "lambda1")):
                tensor.uniform_(0.6, 1.4)
            else:
                tensor.normal_(std=0.2)
    return model.eval()
