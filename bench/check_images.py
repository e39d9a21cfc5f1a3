"""Checks published image classifiers against transformers' pipeline, from the file to the scores."""

import json
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from bench.report import Table
from tools.export import exported
from tools.harness import ROOT, Server
from tools.harness.hub import CACHE

MODELS = {"hub_resnet50": "microsoft/resnet-50", "hub_vit": "google/vit-base-patch16-224"}
TOLERANCE = 0.01


def check_model(name: str) -> list[str]:
    with tempfile.TemporaryDirectory(prefix="batchd-") as folder, Server(exported(name).parent) as server:
        command = [str(CACHE / "python/export/bin/python"), "-m", "bench.image_peer", MODELS[name], folder]
        expected = json.loads(subprocess.check_output(command, cwd=ROOT))
        pairs = [
            pair
            for path, theirs in expected.items()
            for pair in zip(
                server.client.post("/predict", Path(path).read_bytes()).checked().json(), theirs, strict=True
            )
        ]
    error = max(abs(ours["score"] - theirs["score"]) for ours, theirs in pairs)
    alike = sum(ours["label"] == theirs["label"] for ours, theirs in pairs)
    if error > TOLERANCE or alike < 0.9 * len(pairs):  # close scores may change places
        raise SystemExit(
            f"{MODELS[name]}: {alike} of {len(pairs)} labels agree, and a score is {error:.3f} off"
        )
    return [MODELS[name], str(len(expected)), f"{alike} of {len(pairs)}", f"{error:.4f}"]


def check(names: Sequence[str]) -> Table:
    rows = [check_model(name) for name in names]
    table = Table(
        "image_models", ["Model", "Files", "Labels in the same place", "Largest difference of a score"]
    )
    for row in rows:
        table.add_row(row)
    table.add_caption("The five best labels of each file, against transformers' pipeline.")
    return table
