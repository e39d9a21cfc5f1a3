"""The recipes for PyTorch's two exporters, and the one in ONNX text."""

from pathlib import Path

import torch

from tools.harness import Server, assert_close, normal
from tools.harness.recipes import recipe


def check_resnet(model):
    x = normal(3, 3, 224, 224)
    with Server(Path("resnet18.onnx")) as server, torch.no_grad():
        assert_close(server.infer("resnet18", {"x": x}), {"y": model(torch.from_numpy(x)).numpy()})


def test_both_exporters_give_timms_answers(run):
    names = run(recipe("docs/models.md", "timm.create_model"))
    check_resnet(names["model"])
    Path("resnet18.onnx").unlink()
    Path("resnet18.onnx.data").unlink()

    run(recipe("docs/models.md", "dynamic_axes={"), **names)
    check_resnet(names["model"])


def test_the_model_of_an_extra_operator_gives_pytorchs_answers(run):
    a, b = normal(5, 384), normal(5, 384, seed=1)

    run(recipe("docs/extra-operators.md", "CosineSimilarity"))

    expected = torch.cosine_similarity(torch.from_numpy(a), torch.from_numpy(b)).numpy()
    with Server(Path("score.onnx")) as server:
        assert_close(server.infer("score", {"a": a, "b": b}), {"similarity": expected})
