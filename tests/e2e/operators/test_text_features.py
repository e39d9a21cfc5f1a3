"""The operators that scikit-learn's text vectorizers are exported as."""

import numpy as np
import pytest

from tools.harness import Case, InferError, Oracle, assert_close, model_from_text

TOKENIZER = 'com.microsoft.Tokenizer<mark=0, mincharnum={}, pad_value="#", tokenexp="{}">'
GRAMS = """TfIdfVectorizer<mode="{}", min_gram_length={}, max_gram_length=3, max_skip_count={},
    ngram_counts=[0, 3, 7], ngram_indexes=[5, 0, 2, 1, 4, 3], weights=[0.5, 2.0, 3.0, 4.0, 5.0, 6.0], {}>"""
WORDS = 'pool_strings=["the", "cat", "x_1", "the", "cat", "cat", "the", "the", "cat", "the"]'
NUMBERS = "pool_int64s=[1, 2, 3, 1, 2, 2, 1, 1, 2, 1]"


def texts(*requests):
    return [{"x": np.array(request, object)} for request in requests]


SENTENCES = texts(
    ["the cat, the other cat-the x_1!", "", "naïve 東京 cat"],
    ["a cat the cat the"],
    ["?!", ""],
    ["the the cat cat the"],
)
IDS = [
    {"x": np.random.default_rng(0).integers(0, 4, shape, np.int32)} for shape in [(2, 30), (1, 30), (3, 1)]
]


def counted(mode, min_length, skip):
    node = GRAMS.format(mode, min_length, skip, NUMBERS)
    return Case(f"ids_{mode}", model_from_text(f"(int32[N,?] x) => (float[N,6] y) {{ y = {node}(x) }}"), IDS)


PIPELINE = f"""(string[N] x) => (string[N,?] words, float[N,6] y) {{
    words = {TOKENIZER.format(1, "[a-zA-Z0-9_]+")}(x)  y = {GRAMS.format("TF", 1, 0, WORDS)}(words)
}}"""
LONG_WORDS = f"(string[N] x) => (string[N,?] y) {{ y = {TOKENIZER.format(3, '[a-z-]+')}(x) }}"

CASES = [
    Case("pipeline", model_from_text(PIPELINE), SENTENCES),
    Case("long_words", model_from_text(LONG_WORDS), SENTENCES),
    counted("TF", 2, 2),
    counted("IDF", 1, 0),
    counted("TFIDF", 1, 5),
]


def test_gives_onnxruntimes_answers_alone_and_together(suite, case):
    suite.check(case)


def normalizer(attributes):
    return model_from_text(
        f'(string[N] x) => (string[?] y) {{ y = StringNormalizer<locale="C.UTF-8", {attributes}>(x) }}'
    )


@pytest.mark.parametrize(
    "attributes",
    [
        'case_change_action="LOWER"',
        'case_change_action="UPPER", stopwords=["THE", "école"]',
        'is_case_sensitive=1, stopwords=["The", "école"]',
    ],
)
def test_normalizes_as_onnxruntime_does(serve, attributes):
    model = normalizer(attributes)
    server = serve({"m": model})
    for request in texts(["The", "ÉCOLE", "Ⱥɐ Привет 東京 𐐀", "the"], ["The"]):
        assert_close(server.infer("m", request), Oracle(model)(request))


def test_a_turkish_locale_keeps_the_dot_of_an_i(serve):
    def turkish(change):
        node = f'StringNormalizer<locale="tr_TR.UTF-8", case_change_action="{change}">(x)'
        return model_from_text(f"(string[N] x) => (string[?] y) {{ y = {node} }}")

    server = serve({"lower": turkish("LOWER"), "upper": turkish("UPPER")})

    assert server.infer("lower", *texts(["DİYARBAKIR", "III"]))["y"].tolist() == ["diyarbakır", "ııı"]
    assert server.infer("upper", *texts(["diyarbakır"]))["y"].tolist() == ["DİYARBAKIR"]


def test_text_that_is_not_utf8_is_refused(serve):
    server = serve({"m": normalizer('case_change_action="LOWER"')})
    with pytest.raises(InferError, match=r"400: .*string 1 is not valid UTF-8"):
        server.infer("m", *texts([b"fine", b"\xc3"]))
