"""Operators that join, cut and match strings."""

import random

import numpy as np
import pytest
from onnx import TensorProto, helper

from tools.harness import Case, InferError, Oracle, assert_close, model_from_text, run_batchd


def texts(*requests):
    return [{"x": np.array(request, object)} for request in requests]


def one_node(op_type, outputs, domain="", **attributes):
    """`outputs` are the types of y0, y1 and so on. The input x may have any shape."""
    declared = [helper.make_tensor_value_info(f"y{i}", kind, None) for i, kind in enumerate(outputs)]
    node = helper.make_node(op_type, ["x"], [y.name for y in declared], domain=domain, **attributes)
    x = helper.make_tensor_value_info("x", TensorProto.STRING, None)
    imports = [helper.make_opsetid("", 20), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(
        helper.make_graph([node], "g", [x], declared), opset_imports=imports, ir_version=10
    )


def splitter(**attributes):
    return one_node("StringSplit", [TensorProto.STRING, TensorProto.INT64], **attributes)


def matcher(pattern):
    return one_node("RegexFullMatch", [TensorProto.BOOL], pattern=pattern)


def tokenizer(mark=0, mincharnum=1, **attributes):
    attributes |= {"mark": mark, "mincharnum": mincharnum, "pad_value": "#"}
    return one_node("Tokenizer", [TensorProto.STRING], "com.microsoft", **attributes)


SENTENCES = texts(
    ["the cat, the other cat-the x_1!", "", " naïve  東京\tcat ٣4 "],
    [["a,,b,", "ab abab aab"], [",", "Straße\vÉTÉ\nend\n"]],
    ["", ""],
    ["  "],
)
WORDS = [
    "",
    "a",
    "ab",
    "abc",
    "é",
    "É",
    "٣",
    "7",
    "_",
    " ",
    "\v",
    "\n",
    "a\n",
    "a\nb",
    "K",
    "-",
    "]",
    "[",
    ":",
]
WORDS += ["a{,2}", "aa", "a.b", "λ", "東京", "\0", "a b", "\x85", "me@example.com"]
PATTERNS = [
    *[r"a\b? ?b", "^*a$+"],
    *[
        r"\w+",
        r"\W",
        r"\d",
        r"\D",
        r"\s",
        r"\S",
        r"[\s]",
        r"[^\S]",
        r"[\S]+",
        r"\v",
        r"\bé",
        r"a\b.*",
        r"a\B.",
    ],
    *["a$", "a$\n", "(?m)a$\n^", "(?m)a$\n^b", "a.b", "(?s)a.b", ".", "", "a|ab|abc", "a*?", "(?U)a+b?"],
    *["(?i)é|k", "(?i:A)b", r"\pL+", r"\p{Lu}", r"\PL", r"\p{Greek}", r"[\p{^Han}]", r"\pN", r"\p{Any}"],
    *["[[:alpha:]]+", "[[:^digit:]]", "[:a:]", "[]a]", "[^]a]", "[[]", r"[\d-z]", r"[a\]]", "a{,2}", "a{2}"],
    *[
        r"\Qa.b\E",
        r"\Qa.b",
        r"\141",
        r"\0",
        r"\x61\x{62}",
        r"\Aa\z",
        "(?P<n>a)(?<m>b)",
        r"\w+@\w+\.(com|org)",
    ],
]
CONCAT = "(string[N,1] x, string[M] z) => (string[N,M] y) { y = StringConcat(x, z) }"

CASES = [
    Case(
        "concat",
        model_from_text(CONCAT),
        [
            {"x": np.array(x, object), "z": np.array(z, object)}
            for x, z in [([["a"], [""]], ["é", "", "東京"]), ([["long " * 50]], ["!"]), ([["a"]], [])]
        ],
    ),
    Case("split", splitter(), SENTENCES),
    Case("split_twice", splitter(maxsplit=2), SENTENCES),
    Case("split_never", splitter(maxsplit=0, delimiter=""), SENTENCES),
    Case("split_commas", splitter(delimiter=","), SENTENCES),
    Case("split_word_once", splitter(delimiter="ab", maxsplit=1), SENTENCES),
    *(Case(f"match_{i}", matcher(p), texts(WORDS, [["a"], ["7"]])) for i, p in enumerate(PATTERNS)),
    Case("characters", tokenizer(tokenexp="."), SENTENCES),
    Case("marked_characters", tokenizer(mark=1, separators=[""]), SENTENCES),
    Case("words", tokenizer(tokenexp=r"\b\w\w+\b"), SENTENCES),
    Case("letters", tokenizer(mark=1, mincharnum=3, tokenexp=r"\pL+"), SENTENCES),
    Case("longest", tokenizer(tokenexp="a|ab|(ab)+|t.*?e"), SENTENCES),
    Case("longest_of_atoms", tokenizer(tokenexp=r"n|n\x61ï[u-w]|t|t\150e|c|ca\w,{1}"), SENTENCES),
    Case("longest_with_flags", tokenizer(tokenexp=r"t|(?i:TH)|c|c\Qat\E"), SENTENCES),
    Case("start", tokenizer(tokenexp=r"^\S"), SENTENCES),
    Case("separators", tokenizer(separators=[" ", "[,!]", "a|ab"]), SENTENCES),
    Case("long_pieces", tokenizer(mark=1, mincharnum=2, separators=[r"\s+", "^."]), SENTENCES),
]


def test_gives_onnxruntimes_answers_alone_and_together(suite, case):
    suite.check(case)


def random_pattern(generator, depth=2):
    def item():
        if depth and generator.random() < 0.3:
            return f"({random_pattern(generator, depth - 1)})"
        return generator.choice(["a", "b", "é", ".", "[ab]", r"\w", r"\S", " "])

    def branch():
        repeats = ["", "", "", "?", "+", "*", "+?", "{1,2}"]
        return "".join(item() + generator.choice(repeats) for _ in range(generator.randint(1, 3)))

    return "|".join(branch() for _ in range(generator.randint(1, 2)))


def test_random_patterns_find_what_re2_finds(serve):
    generator = random.Random(0)
    patterns = [random_pattern(generator, 1) for _ in range(60)]
    models = {f"t{i}": tokenizer(tokenexp=f"[aé ](?:{p})") for i, p in enumerate(patterns)}
    models |= {f"m{i}": matcher(p) for i, p in enumerate(patterns)}
    (request,) = texts(["".join(generator.choices("aabé x-", k=i % 7)) for i in range(70)])
    server = serve(models)
    for name, model in models.items():
        assert_close(server.infer(name, request), Oracle(model)(request))


@pytest.mark.parametrize(
    ("model", "text"),
    [
        (matcher("(a+)+[bc]"), "a" * 60),
        (matcher("(a|a)" * 40 + "[bc]"), "a" * 41),
        (tokenizer(tokenexp=r"(\w+\s?)+[.!]"), "word " * 30),
        (tokenizer(separators=["[a-z]+[0-9]"]), "a" * 200_000),
    ],
    ids=["nested", "choices", "tokens", "quadratic"],
)
def test_endless_backtracking_fails_only_its_own_request(serve, model, text):
    server = serve({"m": model}, {"model.m.max_delay": "10s", "model.m.max_batch_size": 2})
    bad, good = texts([text], ["ab."])

    replies = server.infer_at_once("m", [bad, good])

    with pytest.raises(InferError, match=r"400: .*regular expression takes too many steps"):
        replies[0].checked()
    assert_close(replies[1].outputs(), Oracle(model)(good))


def test_a_long_text_is_within_the_steps(serve):
    models = {"tokens": tokenizer(tokenexp=r"\w+(?:'\w+)?|\S"), "whole": matcher(r"(?:[\w']+[ ,]+)*")}
    (request,) = texts(["it's a long text, " * 20_000])
    server = serve(models)
    for name, model in models.items():
        assert_close(server.infer(name, request), Oracle(model)(request))


@pytest.mark.parametrize("pattern", ["(?i)ab", "(?si:a)b", "[aA]b"])
def test_a_caseless_letter_is_not_sought_to_the_end_for_each_token(serve, pattern):
    """Doing so would take many minutes. Each match is too short to be a token, so the reply is small."""
    server = serve({"m": tokenizer(tokenexp=pattern, mincharnum=3)})
    (request,) = texts(["ab" * 1_000_000 + " " * 8_000_000])

    assert server.infer("m", request)["y0"].shape == (1, 0)


@pytest.mark.parametrize(
    "pattern", ["(?=a)a", r"(a)\1", "a++", "a)(b", "(a", "[a", "\\", r"\C", "(*ANY)", r"\p"]
)
def test_other_syntax_is_refused_at_load(tmp_path, pattern):
    (tmp_path / "m.onnx").write_bytes(matcher(pattern).SerializeToString())
    result = run_batchd("check", tmp_path / "m.onnx")
    assert result.returncode == 1
    assert "regular expression" in result.stderr + result.stdout


def test_text_that_is_not_utf8_matches_nothing_and_has_no_tokens(serve):
    server = serve({"match": matcher(".*"), "tokens": tokenizer(tokenexp=".")})
    (request,) = texts([b"fine", b"\xc3"])

    assert server.infer("match", request)["y0"].tolist() == [True, False]
    with pytest.raises(InferError, match=r"400: .*string 1 is not valid UTF-8"):
        server.infer("tokens", request)


def test_results_stay_inside_the_allowance(serve):
    models = {"concat": model_from_text(CONCAT), "split": splitter(), "tokens": tokenizer(tokenexp=".")}
    server = serve(models | {"match": matcher("(a|b)*")}, {"server.max_memory": "64MiB"})
    (ragged,) = texts(["a " * 10_000, *[""] * 10_000])
    requests = {
        "concat": {"x": np.full((100, 1), "a" * 10_000, object), "z": np.full(1000, "b", object)},
        "split": ragged,
        "tokens": ragged,
        "match": texts(["ab" * 1_000_000])[0],
    }
    for name, request in requests.items():
        with pytest.raises(InferError, match=r"413: .*memory"):
            server.infer(name, request)
