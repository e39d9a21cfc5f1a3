"""Texts that are hard to tokenize, and models that show what a tokenizer makes of them."""

import random
import sys
import unicodedata
from functools import cache

import numpy as np

from tools.harness import model_from_text
from tools.harness.text import quotations

LIMIT = 512

# Every token continues one entity, whose word is so the decoding of them all.
TAGGER = {
    "model.onnx": model_from_text(
        """(int64[1,N] input_ids) => (float[1,N,2] logits) {
            numbers = Cast<to=1>(input_ids)
            column = Unsqueeze(numbers, last)
            zeros = Mul(column, nothing)
            logits = Add(zeros, scores)
        }""",
        {"last": [2], "nothing": np.float32([0, 0]), "scores": np.float32([0, 1])},
    ),
    "config.json": {
        "architectures": ["ModelForTokenClassification"],
        "id2label": {"0": "O", "1": "I-X"},
        "type_vocab_size": 1,
    },
}

# A pair gets one number, so this gives a checksum of its ids and type ids that a float holds exactly.
WEIGHTS = np.random.default_rng(0).integers(1, 1 << 24, (1, LIMIT))
MODULUS = (1 << 24) - 3
CHECKSUM = model_from_text(
    """(int64[1,N] input_ids, int64[1,N] token_type_ids) => (float[1,1] logits) {
        shifted = Mul(token_type_ids, shift)
        both = Add(input_ids, shifted)
        shape = Shape(both)
        used = Slice(weights, start, shape)
        terms = Mul(both, used)
        sum = ReduceSum(terms)
        rest = Mod(sum, modulus)
        logits = Cast<to=1>(rest)
    }""",
    {"shift": 1 << 20, "weights": WEIGHTS, "start": [0, 0], "modulus": MODULUS},
)


def checksum(ids, type_ids):
    return (np.array(ids) + (np.array(type_ids) << 20)) @ WEIGHTS[0, : len(ids)] % MODULUS


@cache
def characters():
    """By category. Of the unassigned code points, only those that Unicode promises never to assign."""
    groups = {"Cn": list("\ufdd0\ufffe\uffff\U0001fffe\U0010ffff")}
    for code in range(sys.maxunicode + 1):
        category = unicodedata.category(chr(code))
        if category not in {"Cs", "Cn"}:
            groups.setdefault(category, []).append(chr(code))
    return groups


AWKWARD = [
    *["[CLS]", "[SEP]", "[MASK]", "[UNK]", "[PAD]", "[mask]", "[SE", "[[SEP]]", "[unused1]", "##ing", "##"],
    *["Café", "Cafe\u0301", "İstanbul", "ΟΔΥΣΣΕΥΣ", "STRAẞE", "ǅ", "ﬁn", "Ångström", "Việt", "ᾯ", "\u212b"],
    *["東京", "\uf900", "한국어", "ガギ", "ไม้", "हिन्दी", "مُحَمَّد", "😀", "👩‍👩‍👧", "🇫🇷", "❤️", "\U0002b820"],
    *[
        "\x00",
        "\ufffd",
        "\x85",
        "\x0b",
        "\x1f",
        "\u00ad",
        "\u200b",
        "\ufeff",
        "\r\n",
        "\t",
        "\u00a0",
        "\u2028",
    ],
    *["\U0001d16d\U0001d165", "\u302e\u0301\u1b44", "\u034f", "\U0001d160", "≠", "\u1fef", "\u037e"],
    *["a" * 99, "a" * 100, "a" * 101, "é" * 100, "e\u0301" * 60, "unaffable", "don't", "3.14", "_", "$"],
]


def random_texts(count, extra=(), seed=0):
    generator = random.Random(seed)
    groups = list(characters().values())
    words = " ".join(quotations()).split()
    pools = [words, words, AWKWARD, [" "], [" "], *[extra] * (3 * bool(extra))]

    def fragment():
        return generator.choice(generator.choice(groups if generator.random() < 0.3 else pools))

    return ["".join(fragment() for _ in range(int(generator.expovariate(0.04)))) for _ in range(count)]


def tokenize(server, model, texts):
    """The id, start and end of each token of each text, counted in characters, as Python's libraries do."""
    reply = server.client.post(f"/models/{model}/tokenize", {"inputs": texts, "add_special_tokens": False})
    rows = []
    for text, tokens in zip(texts, reply.checked().json(), strict=True):
        places = np.cumsum([0, *(np.frombuffer(text.encode(), np.uint8) & 0xC0 != 0x80)]).tolist()
        rows.append([(token["id"], places[token["start"]], places[token["stop"]]) for token in tokens])
    return rows


def assert_tokens_equal(server, model, reference, texts):
    encodings = reference.encode_batch(texts, add_special_tokens=False)
    for text, ours, theirs in zip(texts, tokenize(server, model, texts), encodings, strict=True):
        expected = [(id_, *span) for id_, span in zip(theirs.ids, theirs.offsets, strict=True)]
        assert ours == expected, ascii(text)


def decode(server, model, text):
    """What a TAGGER joins the text's tokens to."""
    (entity,) = server.client.post(f"/models/{model}/predict", {"inputs": text}).checked().json()
    return entity["word"]
