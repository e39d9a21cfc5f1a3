"""examples/images: an ensemble from an image file to a label."""

import json
import subprocess

import numpy as np
import pytest
from PIL import Image

from tools.harness import ROOT, InferError, Server
from tools.harness.images import saved

EXAMPLE = ROOT / "examples/images"


@pytest.fixture(scope="module")
def server():
    with Server(EXAMPLE / "models", tcp=True) as running:
        yield running


def test_the_script_reads_the_sample(server):
    answer = json.loads(subprocess.check_output([EXAMPLE / "ask.sh", EXAMPLE / "seven.jpg", server.address]))

    assert {output["name"]: output["data"] for output in answer["outputs"]}["label"] == [7]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_held_out_digits_are_read_from_their_files(server, kind):
    table = np.loadtxt(ROOT / "examples/digits/held_out.csv", delimiter=",")[:40]
    greys = (255 - table[:, 1:].reshape(-1, 8, 8) * 255 / 16).astype(np.uint8)
    files = [saved(Image.fromarray(grey).resize((64, 80), Image.Resampling.NEAREST), kind) for grey in greys]

    replies = server.infer_at_once("read_digit", [{"file": np.frombuffer(file, np.uint8)} for file in files])

    assert np.mean([reply.outputs()["label"][0] for reply in replies] == table[:, 0]) >= 0.9


def test_a_truncated_file_is_blamed_on_its_step(server):
    with pytest.raises(InferError, match=r"400: .*pixels.*truncated"):
        server.infer("read_digit", {"file": np.fromfile(EXAMPLE / "seven.jpg", np.uint8)[:-9]})
