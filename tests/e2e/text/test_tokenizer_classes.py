"""A folder's tokenizer is the one that transformers builds from it.

tools/export/tokenizer_classes.py records that library's answers.
"""

import json

import pytest

from support import SUPPORT
from support.tokenizing import CHECKSUM, TAGGER, checksum, decode, tokenize
from tools.harness import Server
from tools.harness.text import edit_folder, rerank

FOLDERS = SUPPORT / "tokenizer_classes"
ASKED, *RECORDED = map(json.loads, (FOLDERS / "answers.jsonl").read_text().splitlines())
NAMES = [case["name"] for case in RECORDED]
CONFIG = "tokenizer_config.json"


def as_saved_on_windows(folder, name):
    return {name: b"\xef\xbb\xbf" + (FOLDERS / folder / name).read_bytes().replace(b"\n", b"\r\n")}


# Each changes a recorded case.
SAVED = {
    "vocab.txt": as_saved_on_windows("wordpiece", "vocab.txt"),
    "RoBERTa, vocab.json": as_saved_on_windows("bytes", "vocab.json")
    | as_saved_on_windows("bytes", "merges.txt"),
}
REFUSALS = {
    "vocab.txt: line 2 is not UTF-8": ("vocab.txt", {"vocab.txt": b"[UNK]\ncaf\xe9\n"}),
    'vocab.txt: its unk_token "[UNK]" is not': ("vocab.txt", {"vocab.txt": b""}),
    'merges.txt: its merge 1 needs "xyz"': ("RoBERTa, vocab.json", {"merges.txt": b"xyz a\n"}),
    "spm.model: it is not a whole SentencePiece model": (
        "DeBERTa, SentencePiece",
        {"spm.model": (FOLDERS / "unigram/spm.model").read_bytes()[:500]},
    ),
    "cannot build GemmaTokenizer from its other files; in Python": (
        "Gemma 3",
        {"tokenizer.json": None, "tokenizer.model": FOLDERS / "unigram/spm.model"},
    ),
    "its model is BPE, but the class BertTokenizer needs WordPiece": (
        "RoBERTa",
        {CONFIG: {"tokenizer_class": "BertTokenizer"}},
    ),
    '"tokenizer_class": "LlamaTokenizer"': ("Gemma 3", {CONFIG: {"tokenizer_class": "LlamaTokenizer"}}),
}


def write_case(folder, name, model, changes=None):
    case = RECORDED[NAMES.index(name)]
    config = {"config.json": model.get("config.json", {}) | case["edits"]["config.json"]}
    edit_folder(FOLDERS / case["folder"], folder, case["edits"] | model | config | (changes or {}))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for index, name in enumerate(NAMES):
        write_case(folder / f"tags{index}", name, TAGGER)
        write_case(folder / f"pairs{index}", name, {"model.onnx": CHECKSUM})
    for index, (name, changes) in enumerate(SAVED.items()):
        write_case(folder / f"saved{index}", name, TAGGER, changes)
    for index, (name, changes) in enumerate(REFUSALS.values()):
        write_case(folder / f"refusal{index}", name, TAGGER, changes)
    with Server(folder) as started:
        yield started


def recorded_tokens(name):
    return [list(map(tuple, tokens)) for tokens in RECORDED[NAMES.index(name)]["tokens"]]


@pytest.mark.parametrize("index", range(len(NAMES)), ids=NAMES)
def test_the_tokens_are_those_of_transformers(server, index):
    case, (query, document) = RECORDED[index], ASKED["pair"]

    (empty,) = server.client.post(f"/models/tags{index}/tokenize", {"inputs": ""}).checked().json()
    (pair,) = rerank(server.client, query, [document], model=f"pairs{index}", raw_scores=True)

    assert tokenize(server, f"tags{index}", ASKED["texts"]) == recorded_tokens(case["name"])
    assert [token["id"] for token in empty] == case["empty"]
    assert pair == checksum(*case["pair"])
    assert decode(server, f"tags{index}", ASKED["decoded"]) == case["decoded"]


@pytest.mark.parametrize(("index", "name"), list(enumerate(SAVED)))
def test_a_byte_order_mark_and_crlf_change_nothing(server, index, name):
    assert tokenize(server, f"saved{index}", ASKED["texts"]) == recorded_tokens(name)


@pytest.mark.parametrize(("index", "cause"), list(enumerate(REFUSALS)))
def test_what_cannot_be_read_is_refused_by_name(server, index, cause):
    reply = server.client.post(f"/models/refusal{index}/tokenize", {"inputs": "a"})

    assert reply.status == 422
    assert cause in reply.json()["error"]
