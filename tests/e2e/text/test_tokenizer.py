"""WordPiece's ids against Hugging Face's, through models that answer with what they are given."""

import json
import random
from itertools import product

import numpy as np
import pytest
from tokenizers import AddedToken, Tokenizer, normalizers, processors

from support.text_models import bert_tokenizer
from support.tokenizing import AWKWARD, CHECKSUM, LIMIT, characters, checksum, random_texts
from tools.harness import Server, model_from_text
from tools.harness.text import embed, load_tokenizer, quotations, rerank, tutorial_paragraphs, write_folder

VOCABULARIES = ["uncased", "cased", "multilingual-cased"]
PLAIN = {"model.ids.normalize": False, "model.pairs.normalize": False}

ECHO = model_from_text(
    """(int64[1,N] input_ids) => (float[1,512] sentence_embedding) {
        joined = Concat<axis=1>(input_ids, filler)
        cut = Slice(joined, start, end, axis)
        sentence_embedding = Cast<to=1>(cut)
    }""",
    {"filler": np.full((1, LIMIT), -1), "start": [0], "end": [LIMIT], "axis": [1]},
)


class Subject:
    """A tokenizer.json, as batchd reads it and as `tokenizers` does."""

    def __init__(self, folder, file, limit=LIMIT):
        shared = {"tokenizer.json": file, "sentence_bert_config.json": {"max_seq_length": limit}}
        write_folder(folder / "ids", shared | {"model.onnx": ECHO, "config.json": {"type_vocab_size": 1}})
        write_folder(folder / "pairs", shared | {"model.onnx": CHECKSUM})
        self.reference = load_tokenizer(folder / "ids/tokenizer.json", limit)
        self.server = Server(folder, PLAIN | {"server.max_texts": 100_000})

    def ids(self, texts):
        return [row[row >= 0].astype(int).tolist() for row in embed(self.server.client, texts)]

    def check(self, texts):
        expected = [encoding.ids for encoding in self.reference.encode_batch_fast(texts)]
        for text, ours, theirs in zip(texts, self.ids(texts), expected, strict=True):
            assert ours == theirs, ascii(text)

    def check_pairs(self, query, documents):
        encodings = self.reference.encode_batch([(query, document) for document in documents])
        expected = [checksum(encoding.ids, encoding.type_ids) for encoding in encodings]
        np.testing.assert_array_equal(rerank(self.server.client, query, documents), expected, ascii(query))


@pytest.fixture(scope="module", params=VOCABULARIES)
def subject(request, tmp_path_factory):
    made = Subject(tmp_path_factory.mktemp("tokenizer"), bert_tokenizer(request.param))
    with made.server:
        yield made


@pytest.fixture
def altered(tmp_path):
    """Checks bert-base-cased after a change to it, on texts that hold the `extra` fragments."""

    def check(change, extra=(), limit=LIMIT):
        tokenizer = Tokenizer.from_file(str(bert_tokenizer("cased")))
        change(tokenizer)
        made = Subject(tmp_path, tokenizer.to_str().encode(), limit)
        texts = random_texts(600, extra)
        with made.server:
            made.check([*texts, "".join(texts).replace(" ", "")[:5000]])
            for query in texts[:8]:
                made.check_pairs(query, texts[:60])

    return check


def test_awkward_fragments_alone_and_in_pairs(subject):
    subject.check(["", " ", *AWKWARD, *map("".join, product(AWKWARD, repeat=2))])


def test_random_unicode(subject):
    subject.check(random_texts(3000))


@pytest.mark.heavy
def test_real_prose(subject):
    texts = quotations() + tutorial_paragraphs()[::3]
    assert len(texts) > 2500

    subject.check(texts)


@pytest.mark.heavy
@pytest.mark.slow
def test_every_code_point(subject):
    everything = [character for group in characters().values() for character in group]

    subject.check(["a" + "b a".join(everything[at : at + 64]) for at in range(0, len(everything), 64)])


@pytest.mark.heavy
@pytest.mark.slow
def test_every_code_point_where_none_can_hide_in_an_unknown_word(tmp_path):
    """Unassigned ones too, as `tokenizers` may know them. The two marks show whether one is reordered."""
    alphabet = [chr(code) for code in (*range(1, 0xD800), *range(0xF900, 0x20000), *range(0xE0000, 0xE0200))]
    file = json.loads(bert_tokenizer("uncased").read_text())
    vocabulary = file["model"]["vocab"]
    for character in alphabet:
        vocabulary.setdefault(character, len(vocabulary))
        vocabulary.setdefault(f"##{character}", len(vocabulary))
    words = [f"a\U0001d16d{character}\U0001d165" for character in alphabet]

    made = Subject(tmp_path, json.dumps(file).encode())
    with made.server:
        made.check([" ".join(words[at : at + 64]) for at in range(0, len(words), 64)])


def test_long_texts_and_pairs_are_cut_alike(subject):
    prose = " ".join(quotations())
    texts = [prose[length : 2 * length] for length in (0, 20, 900, 1000, 1100, 1900, 2100, 2500, 9000, 9100)]
    texts += ["[SEP]" * 600, "x " * 254, "x " * 255, "x " * 510, "x " * 511, "x " * 511 + "unaffable"]

    subject.check(texts)
    for query in texts:
        subject.check_pairs(query, texts)


@pytest.mark.heavy
def test_megabytes_that_make_few_tokens(subject):
    """Were any of these quadratic, it would outlast the client."""
    for piece in ["a", "\u0301", "\u0301\u0316", "\U0001d16d\U0001d165", " ", "\x00", "[SE", "語"]:
        assert subject.ids([f"one {piece * 500_000} two"]) == subject.ids([f"one {piece * 1000} two"])
        subject.check([f"one {piece * 1000} two"])


@pytest.mark.parametrize("switches", list(product([False, True], repeat=4)), ids=str)
@pytest.mark.slow
def test_the_normalizers_switches(altered, switches):
    altered(lambda tokenizer: setattr(tokenizer, "normalizer", normalizers.BertNormalizer(*switches)))


def test_no_normalizer(altered):
    altered(lambda tokenizer: setattr(tokenizer, "normalizer", None))


@pytest.mark.parametrize("seed", range(6))
def test_added_tokens(altered, seed):
    generator = random.Random(seed)
    contents = [
        "<e>",
        "<e>x",
        "New York",
        "Né",
        "the",
        "中国",
        " lead",
        "trail ",
        "a-b",
        "ing",
        "xx",
        "y" * 300,
    ]
    flags = "single_word", "lstrip", "rstrip", "normalized"
    tokens = [AddedToken(text, **{flag: generator.random() < 0.5 for flag in flags}) for text in contents]

    def change(tokenizer):
        tokenizer.normalizer = normalizers.BertNormalizer(lowercase=seed % 2 == 0)
        tokenizer.add_tokens(tokens)

    altered(change, [*contents, "NEW\u00a0YORK", "ne\u0301", "x", "<", "\u24b6", "\u200d"])


@pytest.mark.parametrize(
    "processor",
    [
        processors.BertProcessing(("[SEP]", 102), ("[CLS]", 101)),
        processors.RobertaProcessing(("[SEP]", 102), ("[CLS]", 101)),
        processors.TemplateProcessing(
            "$A:1 Q", "Q:2 $B:0 E $A:3", [("E", 7), {"id": "Q", "ids": [5, 6], "tokens": ["q", "r"]}]
        ),
    ],
    ids=lambda processor: type(processor).__name__,
)
@pytest.mark.parametrize("limit", [15, 16])
def test_post_processors_at_odd_and_even_limits(altered, processor, limit):
    altered(lambda tokenizer: setattr(tokenizer, "post_processor", processor), limit=limit)


def test_another_prefix_and_longest_word(tmp_path):
    file = json.loads(bert_tokenizer("cased").read_text().replace('"##', '"@@@'))
    file["model"]["max_input_chars_per_word"] = 7
    made = Subject(tmp_path, file)

    with made.server:
        made.check(random_texts(300))
