"""Each component of tokenizer.json against Hugging Face's `tokenizers`: ids, offsets and decoding."""

import json
import random
from functools import cache
from itertools import product

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as n
from tokenizers import pre_tokenizers as p

from support import SUPPORT
from support.tokenizing import AWKWARD, TAGGER, assert_tokens_equal, decode, random_texts, tokenize
from tools.harness import InferError, Server
from tools.harness.text import quotations, write_folder

BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
BEHAVIORS = ["removed", "isolated", "merged_with_previous", "merged_with_next", "contiguous"]
LLAMA = (
    r"(?i:'s|'t|'re)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
EXPRESSIONS = [
    *[LLAMA, r"\w+|\d", r"\W\D", r"[\w-]{2,3}?", r"\b\w", r"\B[^\S\n]", r"^.|.$", r"\A..|.\z"],
    *[r"(?<=[a-m]{3})\P{L}", r"\p{Han}+|\p{^Ll}\p{Lu}", r"[\u00e0-\x{ff}\x41\v]", r"(?i)(?:th|e)+"],
]
ADDED = ["<e>", "<e>x", "New York", "Né", "the", "中国", " lead", "trail ", "  ", "ing", "y" * 300]
EXTRA = [
    *ADDED,
    "▁",
    "'S",
    "\n",
    "\u180e",
    "\u200b",
    "1234",
    "...",
    "aaaaaaa",
    "\u1100\u1161\u11a8",
    "Ａ\u0301",
]


@cache
def texts():
    """Some are many times as long as what a filter takes at once."""
    short = random_texts(70, EXTRA)
    runs = [f"one{piece * 700}two" for piece in [" ", "\n ", "a", "\u0301\u0316", "\x01", "語", "🇫", "<e>"]]
    joined = "".join(short)
    return ["", *AWKWARD, *EXTRA, *short, *runs, joined[:4000], joined.replace(" ", "")[:3000]]


def assemble(model, **parts):
    tokenizer = Tokenizer(model)
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    return tokenizer


def speller(normalizer=None, pre_tokenizer=None):
    """It has a token for each byte, and puts one before each word."""
    model = models.BPE({token: id_ for id_, token in enumerate(["§", *BYTES])}, [], byte_fallback=True)
    words = p.Sequence([pre_tokenizer, p.Metaspace("§", split=False)]) if pre_tokenizer else None
    return assemble(model, normalizer=normalizer, pre_tokenizer=words)


@cache
def trained(kind, spelling, **options):
    """The model's JSON. Byte-level BPE lacks no byte, and the others lack most of Unicode."""
    splitters = {"bytes": p.ByteLevel(), "metaspace": p.Metaspace(), "plain": p.Whitespace()}
    tokenizer = assemble(
        models.BPE() if kind == "BPE" else models.Unigram(), pre_tokenizer=splitters[spelling]
    )
    options |= {"vocab_size": 700, "show_progress": False, "special_tokens": ["<unk>", *BYTES[:0xE5]]}
    if spelling == "bytes":
        options |= {"vocab_size": 900, "initial_alphabet": p.ByteLevel.alphabet()}
    trainer = (
        trainers.BpeTrainer(**options)
        if kind == "BPE"
        else trainers.UnigramTrainer(**options, unk_token="<unk>")
    )
    tokenizer.train_from_iterator([*quotations()[::4], *["a" * 16, "." * 9, "the"] * 30], trainer)
    return json.loads(tokenizer.to_str())["model"]


def with_model(model, changes=None, **parts):
    file = json.loads(assemble(models.BPE(), **parts).to_str())
    return file | {"model": model | (changes or {})}


def byte_level(processor, add_prefix_space=False, use_regex=True, **changes):
    splitter = p.ByteLevel(add_prefix_space=add_prefix_space, use_regex=use_regex)
    parts = {"pre_tokenizer": splitter, "post_processor": processor, "decoder": decoders.ByteLevel()}
    return with_model(trained("BPE", "bytes"), changes, **parts)


def sentencepiece(kind, split=True, **changes):
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    decoder = decoders.Metaspace() if split else decoders.Sequence(steps)
    return with_model(
        trained(kind, "metaspace"), changes, pre_tokenizer=p.Metaspace(split=split), decoder=decoder
    )


def old_merges():
    return byte_level(None, merges=[" ".join(pair) for pair in trained("BPE", "bytes")["merges"]])


def without_some_merges():
    return byte_level(None, ignore_merges=True, merges=trained("BPE", "bytes")["merges"][:100])


def affixed(decoder, **options):
    model = trained("BPE", "plain", **options)
    return with_model(model, {"unk_token": "<unk>"}, pre_tokenizer=p.Whitespace(), decoder=decoder)


def with_added_tokens(seed):
    generator = random.Random(seed)
    tokenizer = Tokenizer.from_str(json.dumps(byte_level(processors.ByteLevel(trim_offsets=seed % 2 == 0))))
    tokenizer.normalizer = n.Sequence([n.NFKC(), n.Lowercase()])
    for text in ADDED:
        # `tokenizers` panics where one token strips the spaces that another begins with.
        flags = {flag: generator.random() < 0.5 for flag in ["single_word", "normalized", "lstrip", "rstrip"]}
        tokenizer.add_tokens([AddedToken(text, **flags | ({"lstrip": False} if text[0] == " " else {}))])
    return tokenizer


def character_map():
    file = json.loads((SUPPORT / "tokenizer_classes/unigram/tokenizer.json").read_text())
    return json.loads(speller().to_str()) | {"normalizer": file["normalizer"]}


def roberta(**options):
    return processors.RobertaProcessing(("</s>", 2), ("<s>", 1), **options)


NORMALIZERS = {
    **{kind.__name__: kind() for kind in [n.NFC, n.NFD, n.NFKC, n.NFKD, n.Lowercase, n.StripAccents, n.Nmt]},
    "BertNormalizer": n.BertNormalizer(),
    "Strip left": n.Strip(right=False),
    "Strip right": n.Strip(left=False),
    "Prepend": n.Prepend("▁x"),
    "Replace": n.Replace("aaa", "é."),
    "Replace by nothing": n.Replace(Regex(r"\s{2,}|[\n\r\t]"), ""),
    "Sequence": n.Sequence([n.NFKD(), n.StripAccents(), n.Sequence([n.Lowercase(), n.Strip()]), n.NFC()]),
}
PRE_TOKENIZERS = {
    **{kind.__name__: kind() for kind in [p.Whitespace, p.WhitespaceSplit, p.BertPreTokenizer, p.Digits]},
    "single digits": p.Digits(individual_digits=True),
    "CharDelimiterSplit": p.CharDelimiterSplit("▁"),
    "Punctuation": p.Punctuation("merged_with_next"),
    **{
        f"Metaspace {scheme}": p.Sequence([p.Digits(), p.Metaspace(prepend_scheme=scheme)])
        for scheme in ["always", "first", "never"]
    },
    **{
        f"{behavior} {invert}": p.Split(Regex(r"\s|a{1,2}"), behavior, invert)
        for behavior, invert in product(BEHAVIORS, [False, True])
    },
    **{f"expression {index}": p.Split(Regex(source), "isolated") for index, source in enumerate(EXPRESSIONS)},
}
MODELS = {
    "byte-level": lambda: byte_level(None),
    "byte-level, one word": lambda: byte_level(None, use_regex=False),
    "merges as strings": old_merges,
    "ignore_merges": without_some_merges,
    "trimmed": lambda: byte_level(roberta(add_prefix_space=False)),
    "trimmed, with a prefix": lambda: byte_level(roberta(), add_prefix_space=True),
    "trimmed twice": lambda: byte_level(processors.Sequence([processors.ByteLevel(), roberta()])),
    "BPE, dropping": lambda: sentencepiece("BPE"),
    "BPE, unknown": lambda: sentencepiece("BPE", unk_token="<unk>"),
    "BPE, fused": lambda: sentencepiece("BPE", split=False, unk_token="<unk>", fuse_unk=True),
    "BPE, bytes": lambda: sentencepiece("BPE", split=False, unk_token="<unk>", byte_fallback=True),
    "prefix": lambda: affixed(decoders.WordPiece(), continuing_subword_prefix="##"),
    "suffix": lambda: affixed(decoders.BPEDecoder(), end_of_word_suffix="</w>"),
    "Unigram": lambda: sentencepiece("Unigram"),
    "Unigram, one word": lambda: sentencepiece("Unigram", split=False),
    "Unigram, bytes": lambda: sentencepiece("Unigram", split=False, byte_fallback=True),
}
CASES = {
    **{name: lambda part=part: speller(normalizer=part) for name, part in NORMALIZERS.items()},
    "Precompiled": character_map,
    **{name: lambda part=part: speller(pre_tokenizer=part) for name, part in PRE_TOKENIZERS.items()},
    **MODELS,
    **{f"added tokens {seed}": lambda seed=seed: with_added_tokens(seed) for seed in range(4)},
}


def split_at(source):
    return {"pre_tokenizer": {"type": "Split", "pattern": {"Regex": source}, "behavior": "Isolated"}}


def bpe(**changes):
    return {"model": {"type": "BPE", "vocab": {"a": 0, "b": 1}, "merges": []} | changes}


REFUSALS = {
    "its normalizer is ByteLevel, and batchd supports": {"normalizer": {"type": "ByteLevel"}},
    "its pre_tokenizer is UnicodeScripts": {"pre_tokenizer": {"type": "UnicodeScripts"}},
    "more normalizers": {"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}] * 60}},
    "precompiled_charsmap is damaged": {
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": "AAAB"}
    },
    'one character for "replacement"': {"pre_tokenizer": {"type": "Metaspace", "replacement": "ab"}},
    'own at "&&': split_at("[a-z&&b]"),
    'own at "{2}+"': split_at("a{2}+"),
    'own at "\\h"': split_at(r"\h"),
    'own at "(?m': split_at("(?m:.)"),
    "can match the empty string": split_at("a*"),
    "more than 7 characters back": split_at("(?<=a{9})b"),
    "missing closing parenthesis": split_at("(a"),
    'merge 1 needs "ab"': bpe(merges=["a b"]),
    "two tokens in its merge 1": bpe(merges=[["a"]]),
    '"dropout"': bpe(dropout=0.1),
    'unk_token "?" is not': bpe(unk_token="?"),
    'a whole number for "a"': bpe(vocab={"a": -1}),
    "unk_id 1 is not": {"model": {"vocab": [["a", 0]], "unk_id": 1}},
    "a token and its score": {"model": {"vocab": [["a"]]}},
}
UNFIT = {
    "too many steps": bpe() | split_at("(a+)+\\d"),
    "no token for U.0021": {"model": {"vocab": [["a", 0]]}},
}


@cache
def file_of(name):
    made = CASES[name]()
    return made.to_str() if isinstance(made, Tokenizer) else json.dumps(made)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizers")
    for index, name in enumerate(CASES):
        write_folder(folder / f"case{index}", TAGGER | {"tokenizer.json": file_of(name).encode()})
    for index, parts in enumerate([*REFUSALS.values(), *UNFIT.values()]):
        write_folder(folder / f"refusal{index}", TAGGER | {"tokenizer.json": bpe() | parts})
    with Server(folder) as started:
        yield started


def model_of(name):
    return f"case{list(CASES).index(name)}"


@pytest.mark.parametrize("name", CASES)
def test_ids_and_offsets(server, name):
    assert_tokens_equal(server, model_of(name), Tokenizer.from_str(file_of(name)), texts())


@pytest.mark.parametrize(
    "name",
    ["byte-level", "BPE, unknown", "BPE, bytes", "prefix", "suffix", "Unigram, bytes", "added tokens 1"],
)
def test_decoding(server, name):
    """As transformers' pipeline does, with an unknown token's text in its place."""
    reference = Tokenizer.from_str(file_of(name))
    for text in ["Café 😀 don't , do not .", " é\n語é x", "New York Né", *(text for text in AWKWARD[11:32])]:
        encoding = reference.encode(text)
        spans = zip(encoding.ids, encoding.offsets, strict=True)
        tokens = [reference.id_to_token(id_) if id_ else text[start:end] for id_, (start, end) in spans]

        assert decode(server, model_of(name), text) == reference.decoder.decode(tokens)


@pytest.mark.parametrize(("index", "cause"), list(enumerate(REFUSALS)))
def test_what_cannot_be_followed_is_refused_by_name(server, index, cause):
    reply = server.client.post(f"/models/refusal{index}/tokenize", {"inputs": "a"})

    assert reply.status == 422
    assert cause in reply.json()["error"]


@pytest.mark.parametrize(("index", "cause"), list(enumerate(UNFIT, len(REFUSALS))))
def test_a_text_that_a_tokenizer_cannot_take_is_refused(server, index, cause):
    assert tokenize(server, f"refusal{index}", ["a"]) == [[(0, 0, 1)]]
    with pytest.raises(InferError, match=cause):
        tokenize(server, f"refusal{index}", ["a" * 40 + "!"])


@pytest.mark.heavy
@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "NFC",
        "NFKD",
        "Lowercase",
        "StripAccents",
        "Whitespace",
        "single digits",
        "Precompiled",
        "expression 1",
    ],
)
def test_every_code_point(server, name):
    """Unassigned ones too, as `tokenizers` may know them."""
    codes = [
        *range(0x3400),
        *range(0x9F00, 0xAD00),
        *range(0xF900, 0x20000),
        *range(0x2B700, 0x2B800),
        *range(0x2EB00, 0x30000),
        *range(0x32000, 0x32400),
        *range(0xE0000, 0xE0200),
    ]
    words = [f"ª{chr(code)}" for code in codes]
    lines = [" ".join(words[at : at + 256]) for at in range(0, len(words), 256)]
    reference = Tokenizer.from_str(file_of(name))

    for at in range(0, len(lines), 64):
        assert_tokens_equal(server, model_of(name), reference, lines[at : at + 64])
