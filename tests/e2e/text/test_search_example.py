"""The README's command for text, with real models from the hub, and the example that uses it."""

import re
import subprocess
import sys

import pytest

from tools.harness import BATCHD, ROOT, Server, hub
from tools.harness.text import embed, quotations, rerank

pytestmark = [pytest.mark.slow, pytest.mark.heavy]

BERLIN = "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers."
QUESTION = "How many people live in Berlin?"


def models_of(page):
    return re.search(r"(?m)^build/batchd serve (hf://.*)", (ROOT / page).read_text())[1].split()


@pytest.fixture(scope="module")
def server():
    models, prefix = models_of("README.md"), ["env", f"HF_HUB_CACHE={hub.HUB_CACHE}"]
    subprocess.run([*prefix, BATCHD, "pull", *models], check=True, timeout=1200)
    with Server(None, arguments=models, prefix=prefix, tcp=True) as started:
        yield started


def test_a_sentence_lies_nearest_to_its_translation(server):
    english, german, other = embed(server.client, [QUESTION, "Wie viele Menschen leben in Berlin?", "Hello"])

    assert english @ german > 0.95 > 0.3 > english @ other


def test_the_cross_encoder_gives_the_logit_on_its_model_card(server):
    assert rerank(server.client, QUESTION, [BERLIN], raw_scores=True) == pytest.approx([8.607138], abs=1e-4)


def test_the_search_example_finds_the_answer(server, tmp_path):
    assert models_of("examples/search/README.md") == models_of("README.md")
    file = tmp_path / "notes.txt"
    file.write_text("\n\n".join([*quotations()[:30], "Berlin is well known for its museums.", BERLIN]))
    script = ROOT / "examples/search/search.py"

    printed = subprocess.check_output(
        [sys.executable, script, "--url", f"http://{server.address}/v1", QUESTION, file],
        text=True,
        timeout=120,
    )

    assert printed.splitlines()[0] == f"1.000  {BERLIN}"
    assert len(printed.splitlines()) == 3
