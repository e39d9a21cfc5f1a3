"""Each framework's exporter, called with its defaults as a user would."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnxmltools
import torch
from onnxmltools.convert.common.data_types import FloatTensorType

Axes = Mapping[int, str]


def export_torch(
    model: Any,
    inputs: Mapping[str, tuple[Any, Axes]],
    path: Path,
    dynamo: bool,
    outputs: Sequence[str] = ("y",),
    **options: Any,
) -> None:
    """`inputs` has an example and the free axes for each leading argument of the model's `forward`."""
    if dynamo:
        options["dynamic_shapes"] = [axes for _, axes in inputs.values()]
    else:
        options["dynamic_axes"] = {name: axes for name, (_, axes) in inputs.items()}
    torch.onnx.export(
        model.eval(),
        tuple(example for example, _ in inputs.values()),
        path,
        input_names=list(inputs),
        output_names=list(outputs),
        dynamo=dynamo,
        verbose=False,
        **options,
    )


def export_image_model(model: Any, side: int, path: Path, dynamo: bool, **options: Any) -> None:
    export_torch(model, {"x": (torch.randn(2, 3, side, side), {0: "batch"})}, path, dynamo, **options)


class _ByKeyword(torch.nn.Module):
    """The order of a transformers model's arguments differs from family to family."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any, attention_mask: Any, token_type_ids: Any = None) -> Any:
        types = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        return self.model(input_ids=input_ids, attention_mask=attention_mask, **types)[0]


def export_text_model(model: Any, path: Path, dynamo: bool, **options: Any) -> None:
    # Tracing would drop a mask that hides nothing.
    mask = torch.ones(2, 7, dtype=torch.int64)
    mask[1, 5:] = 0
    examples = {"input_ids": torch.randint(5, 50, (2, 7)), "attention_mask": mask}
    if "token_type_ids" in inspect.signature(model.forward).parameters:
        examples["token_type_ids"] = torch.zeros_like(mask)
    inputs = {name: (example, {0: "batch", 1: "tokens"}) for name, example in examples.items()}
    export_torch(_ByKeyword(model), inputs, path, dynamo, **options)


def export_booster(model: Any, features: int, path: Path) -> None:
    """An XGBoost or LightGBM model, through its scikit-learn interface."""
    is_xgboost = type(model).__module__.startswith("xgboost")
    convert = onnxmltools.convert_xgboost if is_xgboost else onnxmltools.convert_lightgbm
    exported = convert(model, initial_types=[("x", FloatTensorType([None, features]))])
    path.write_bytes(exported.SerializeToString())
