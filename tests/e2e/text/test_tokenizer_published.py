"""Published BPE and Unigram tokenizers against Hugging Face's `tokenizers`."""

import pytest
from tokenizers import Tokenizer

from support.tokenizing import AWKWARD, TAGGER, assert_tokens_equal, random_texts, tokenize
from tools.harness import Server, hub
from tools.harness.text import quotations, tutorial_paragraphs, write_folder

pytestmark = pytest.mark.heavy

XLM_ROBERTA, ROBERTA = "FacebookAI/xlm-roberta-base", "FacebookAI/roberta-base"
REPOSITORIES = {
    "roberta": ROBERTA,
    "xlm": XLM_ROBERTA,
    "modernbert": "nomic-ai/modernbert-embed-base",
    "gpt2": "openai-community/gpt2",
    "t5": "google-t5/t5-small",
    "minilm": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}
NAMES = [
    name if index < 3 else pytest.param(name, marks=pytest.mark.slow)
    for index, name in enumerate(REPOSITORIES)
]
EXTRA = ["<mask>", "<s>", "<|endoftext|>", "<extra_id_1>", "  ", "\n", "'s", "▁", ".....", "0000", "\u200b"]


@pytest.fixture(scope="module", params=NAMES)
def subject(request, tmp_path_factory):
    file = hub.download(REPOSITORIES[request.param], "tokenizer.json")
    reference = Tokenizer.from_file(str(file))
    reference.no_truncation()
    reference.no_padding()
    folder = write_folder(tmp_path_factory.mktemp("published") / "m", TAGGER | {"tokenizer.json": file})
    with Server(folder, {"server.max_texts": 100_000}) as server:
        yield server, reference


def test_prose_and_random_unicode(subject):
    server, reference = subject
    texts = [*AWKWARD, *random_texts(600, EXTRA), *quotations()[::4], *tutorial_paragraphs()[::25]]

    assert_tokens_equal(server, "m", reference, [*texts, "".join(texts[:200]).replace(" ", "")])


@pytest.mark.slow
@pytest.mark.parametrize("piece", ["a", " ", "\n ", "\u0301\u0316", "\x01", "語"], ids=ascii)
def test_a_long_run(subject, piece):
    """Were any of these quadratic, it would outlast the client."""
    server, reference = subject

    assert_tokens_equal(server, "m", reference, [f"one {piece * 2000} two"])
    reply = server.client.post("/predict", {"inputs": f"one {piece * 500_000} two", "truncate": True})
    assert reply.checked().json()[0]["word"].strip().startswith("one")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("repository", "model_type", "names"),
    [
        (ROBERTA, "roberta", ["vocab.json", "merges.txt"]),
        (XLM_ROBERTA, "xlm-roberta", ["sentencepiece.bpe.model"]),
    ],
)
def test_the_older_files_give_what_tokenizer_json_gives(serve, tmp_path, repository, model_type, names):
    shared = TAGGER | {
        "config.json": TAGGER["config.json"] | {"model_type": model_type},
        "tokenizer_config.json": {},
    }
    for model, files in {"old": names, "new": ["tokenizer.json"]}.items():
        write_folder(
            tmp_path / "models" / model, shared | {name: hub.download(repository, name) for name in files}
        )
    server, texts = serve(tmp_path / "models"), random_texts(200) + tutorial_paragraphs()[::200]

    assert tokenize(server, "old", texts) == tokenize(server, "new", texts)


def test_a_word_that_needs_more_than_max_memory_is_refused(serve, tmp_path):
    folder = write_folder(
        tmp_path / "m", TAGGER | {"tokenizer.json": hub.download(ROBERTA, "tokenizer.json")}
    )
    server = serve(folder, {"server.max_memory": "64M"})

    def status(text):
        return server.client.post("/predict", {"inputs": text, "truncate": True}).status

    assert status("a" * 4_000_000) == 413
    assert status("a " * 2_000_000) == 200
