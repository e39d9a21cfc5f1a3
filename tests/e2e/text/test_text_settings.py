"""Each setting of a folder gives what sentence-transformers gives, or is refused by name.

tools/export/text_settings.py records that library's answers.
"""

import json
import signal

import numpy as np
import pytest

from support import SUPPORT
from support.wire import wait_until
from tools.harness import InferError, Server
from tools.harness.text import edit_folder, embed, rerank, write_folder

FOLDERS = SUPPORT / "text_settings"
RECORDED = [json.loads(line) for line in (FOLDERS / "answers.jsonl").read_text().splitlines()]
MODEL, ENCODER = "config_sentence_transformers.json", "sentence_bert_config.json"
TOKENIZER, POOLING = "tokenizer_config.json", "1_Pooling/config.json"


def case_named(folder, name):
    return next(case for case in RECORDED if (case["folder"], case["name"]) == (folder, name))


def ask(server, model, request):
    fields = request | {"model": model}
    if "input" in fields:
        return embed(server.client, fields.pop("input"), **fields)
    return rerank(server.client, **fields)


def assert_near(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-5)


def modules(*types):
    kinds = ["Transformer", "Pooling"]
    own = [f"sentence_transformers.models.{kind}" for kind in kinds]
    return [{"path": ["", "1_Pooling", "2_Last"][i], "type": each} for i, each in enumerate([*own, *types])]


def call(**keys):
    return {ENCODER: {"processing_kwargs": {"text": keys}}}


REFUSALS = {
    'default_prompt_name: the model has no prompt named "other"': {MODEL: {"default_prompt_name": "other"}},
    'prompts: expected a string for "query"': {MODEL: {"prompts": {"query": ["a"]}}},
    'expected an object for "prompts"': {MODEL: {"prompts": ["query: "]}},
    '"similarity_fn_name": "maxsim"': {MODEL: {"similarity_fn_name": "maxsim"}},
    '"truncate_dim": -2': {MODEL: {"truncate_dim": -2}},
    "the model_type SparseEncoder": {MODEL: {"model_type": "SparseEncoder"}},
    "the model_type CrossEncoder": {MODEL: {"model_type": "CrossEncoder"}},
    f'{ENCODER}: batchd cannot follow "max_seq_len": 9': {ENCODER: {"max_seq_len": 9}},
    '"query_expansion"': {ENCODER: {"query_expansion": {"length": 32}}},
    '"tokenizer_name_or_path"': {ENCODER: {"tokenizer_name_or_path": "other"}},
    '"transformer_task": "text-generation"': {ENCODER: {"transformer_task": "text-generation"}},
    '"max_active_dims": 0': {MODEL: {"max_active_dims": 0}},
    '"method_output_name"': {
        ENCODER: {"modality_config": {"text": {"method_output_name": ["hidden_states", 0]}}}
    },
    'modality_config: batchd cannot follow "message"': {ENCODER: {"modality_config": {"message": {}}}},
    'config_kwargs: batchd cannot follow "num_hidden_layers"': {
        ENCODER: {"config_kwargs": {"num_hidden_layers": 0}}
    },
    'true or false for "do_lower_case"': {ENCODER: {"do_lower_case": "false"}},
    'processing_kwargs.text: batchd cannot follow "add_special_tokens"': call(add_special_tokens=False),
    '"is_split_into_words"': call(is_split_into_words=True),
    '"truncation": "middle"': call(truncation="middle"),
    "padding_side is left": call(padding="max_length") | {TOKENIZER: {"padding_side": "left"}},
    '"tokenizer_class": "BertJapaneseTokenizer"': {TOKENIZER: {"tokenizer_class": "BertJapaneseTokenizer"}},
    '"auto_map"': {TOKENIZER: {"auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}}},
    'left or right for "truncation_side"': {TOKENIZER: {"truncation_side": "start"}},
    "a chat_template": {TOKENIZER: {"chat_template": "{{ messages }}"}, "modules.json": None},
    f'{POOLING}: batchd cannot follow "pooling_mode_median"': {POOLING: {"pooling_mode_median": True}},
    "a own_code.Normalize module": {"modules.json": modules("own_code.Normalize")},
    '"module_output_name": "token_embeddings"': {
        "modules.json": modules("sentence_transformers.models.Normalize"),
        "2_Last/config.json": {"module_output_name": "token_embeddings"},
    },
    "it is not valid JSON: expected an object": {MODEL: []},
    "it is not valid JSON: expected the end": {MODEL: b'{"prompts": {}}, "truncate_dim": 4}'},
}
TANH = "torch.nn.modules.activation.Tanh"
UNACTIVATED = {MODEL: {"activation_fn": None}}
ACTIVATIONS = [
    {MODEL: {"activation_fn": TANH}},
    UNACTIVATED | {"config.json": {"sentence_transformers": {"activation_fn": TANH}}},
    UNACTIVATED | {"config.json": {"sbert_ce_default_activation_function": TANH}},
]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository = tmp_path_factory.mktemp("models")
    for index, case in enumerate(RECORDED):
        edit_folder(FOLDERS / case["folder"], repository / f"case{index}", case["edits"])
    for index, edits in enumerate(REFUSALS.values()):
        edit_folder(FOLDERS / "encoder", repository / f"refusal{index}", edits)
    with Server(repository) as started:
        yield started


@pytest.fixture
def folder(serve, tmp_path):
    """Serves one of the two folders, edited, as the model "m" with its keys."""

    def start(kind, edits, **keys):
        path = edit_folder(FOLDERS / kind, tmp_path / str(len(list(tmp_path.iterdir()))) / "m", edits)
        return serve(path, {f"model.m.{key}": value for key, value in keys.items()})

    return start


@pytest.mark.parametrize(
    "index", range(len(RECORDED)), ids=[f"{case['folder']}: {case['name']}" for case in RECORDED]
)
def test_the_answer_is_that_of_sentence_transformers(server, index):
    assert_near(ask(server, f"case{index}", RECORDED[index]["request"]), RECORDED[index]["answer"])


@pytest.mark.parametrize(("index", "cause"), list(enumerate(REFUSALS)))
def test_what_cannot_be_followed_is_refused_by_name(server, index, cause):
    reply = server.client.post("/v1/embeddings", {"input": "a", "model": f"refusal{index}"})

    assert reply.status == 400
    assert cause in reply.json()["error"]["message"]


@pytest.mark.parametrize("edits", ACTIVATIONS)
def test_an_unusual_activation_is_refused_until_the_key_normalize_replaces_it(folder, edits):
    case = case_named("cross_encoder", "sigmoid")

    with pytest.raises(InferError, match=f"400: .*its activation_fn is {TANH}"):
        ask(folder("cross_encoder", edits), "m", case["request"])
    assert_near(ask(folder("cross_encoder", edits, normalize=True), "m", case["request"]), case["answer"])


@pytest.mark.parametrize(
    ("kind", "truncation", "request_", "cause"),
    [
        ("encoder", False, {"input": "a " * 47}, "at most 48 tokens, and its folder turns truncation off"),
        ("cross_encoder", "only_second", {"query": "a " * 21, "documents": ["a"]}, "only_second"),
        ("cross_encoder", "only_first", {"query": "a", "documents": ["a " * 21]}, "only_first"),
    ],
)
def test_a_text_that_the_folder_does_not_let_be_cut_is_refused(folder, kind, truncation, request_, cause):
    with pytest.raises(InferError, match=f"400: .*too long.*{cause}"):
        ask(folder(kind, call(truncation=truncation)), "m", request_)


def test_a_key_that_sentence_transformers_ignores_too_is_logged(folder):
    server, case = folder("encoder", {MODEL: {"query_prefix": "a "}}), case_named("encoder", "plain")

    assert_near(ask(server, "m", case["request"]), case["answer"])
    assert '"query_prefix" has no effect' in server.log


def test_the_transformers_files_may_lie_in_a_folder_of_their_own(folder):
    listed = modules()
    listed[0]["path"] = "0_Transformer"
    case = case_named("encoder", "max_seq_length")

    server = folder("encoder", {"modules.json": listed, f"0_Transformer/{ENCODER}": {"max_seq_length": 11}})

    assert_near(ask(server, "m", case["request"]), case["answer"])


def test_a_cased_tokenizer_stays_cased_without_its_config(folder):
    normalizer = {"type": "BertNormalizer", "lowercase": False}
    case = case_named("encoder", "do_lower_case")
    edits = {"tokenizer.json": {"normalizer": normalizer}, TOKENIZER: None, ENCODER: {"max_seq_length": 24}}

    assert_near(ask(folder("encoder", edits), "m", case["request"]), case["answer"])


@pytest.mark.parametrize("kind", ["encoder", "cross_encoder"])
def test_the_keys_win_over_the_folder(folder, kind):
    shorter, prompted = case_named(kind, "max_seq_length"), case_named(kind, "prompt_name")
    request = case_named(kind, "plain")["request"]

    assert_near(ask(folder(kind, call(max_length=30), max_length=11), "m", request), shorter["answer"])
    assert_near(ask(folder(kind, prompted["edits"], prompt_name="glued"), "m", request), prompted["answer"])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"max_length": 49}, "max_length is 49, but the model takes at most 48 tokens"),
        ({"max_length": 2}, "leaves no room"),
        ({"prompt_name": "other"}, 'prompt_name: the model has no prompt named "other"; it has .*"query"'),
    ],
)
def test_a_key_that_the_model_cannot_follow_is_refused(folder, keys, cause):
    with pytest.raises(InferError, match=f"400: .*{cause}"):
        embed(folder("encoder", {}, **keys).client, "a", model="m")


def test_the_keys_follow_a_reload_and_a_bad_one_changes_nothing(tmp_path):
    prompted, shorter = case_named("encoder", "prompt_name"), case_named("encoder", "max_seq_length")
    plain, config = case_named("encoder", "plain"), tmp_path / "batchd.conf"
    edit_folder(FOLDERS / "encoder", tmp_path / "m", case_named("encoder", "prompts alone")["edits"])
    section = "[model m]\npath = m\n"
    config.write_text(section)
    steps = {
        "prompt_name = glued": prompted,
        "max_length = 11": shorter,
        "prompt_name = other": shorter,
        "": plain,
    }

    with Server(None, arguments=["-c", config]) as server:
        for reloads, (line, case) in enumerate(steps.items(), 1):
            config.write_text(section + line)
            server.process.send_signal(signal.SIGHUP)
            wait_until(lambda reloads=reloads: server.log.count("reload finished") == reloads)

            assert_near(ask(server, "m", plain["request"]), case["answer"])


@pytest.mark.parametrize("name", ["default_prompt_name", "added_tokens.json", "special_tokens_map.json"])
def test_a_changed_file_beside_numbered_versions_is_loaded_again(serve, tmp_path, name):
    files = {"model.onnx": None, "1/model.onnx": FOLDERS / "encoder/model.onnx"}
    path, case = edit_folder(FOLDERS / "encoder", tmp_path / "m", files), case_named("encoder", name)
    server = serve(tmp_path, {"server.allow_control": True})

    write_folder(path, case["edits"])
    server.client.post("/v2/repository/models/m/load").checked()

    assert_near(ask(server, "m", case["request"]), case["answer"])


def described(server):
    entry = server.client.get("/v1/models/m").checked().json()
    return {key: value for key, value in entry.items() if key not in {"id", "object", "created", "owned_by"}}


def test_the_list_and_the_log_show_the_settings(folder):
    prompts = {"query": 'say "é":\n', "document": ""}
    edits = {
        MODEL: {
            "prompts": prompts,
            "default_prompt_name": "query",
            "truncate_dim": 12,
            "similarity_fn_name": "dot",
        },
        ENCODER: {"query_length": 9},
        POOLING: {"pooling_mode": ["max", "cls"]},
    }

    server = folder("encoder", edits)

    assert described(server) == {
        "task": "embed",
        "tasks": ["embed", "token_vectors", "tokenize"],
        "max_length": 24,
        "query_length": 9,
        "pooling": "max+cls",
        "dimensions": 12,
        "normalize": False,
        "prompts": prompts,
        "prompt_name": "query",
        "guessed": [],
    }
    assert (
        "embeds texts of up to 24 tokens, queries of 9; pooling max+cls; 12 dimensions, not normalized; "
        'prompt_name "query"; prompts {"query":"say \\"é\\":\\n","document":""}\n'
    ) in server.log


def test_the_list_and_the_log_show_what_is_a_guess(folder):
    bare = dict.fromkeys([MODEL, ENCODER, POOLING, "modules.json"])

    guessing, told = folder("encoder", bare), folder("encoder", bare, max_length=20, pooling="cls")

    assert described(guessing)["guessed"] == ["max_length", "pooling", "prompts"]
    assert (
        "up to 24 tokens (a guess); pooling mean (a guess); 8 dimensions, normalized; no prompts (a guess)\n"
    ) in guessing.log
    assert described(told).items() >= {"max_length": 20, "pooling": "cls"}.items()
    assert described(told)["guessed"] == ["prompts"]


def test_the_list_and_the_log_show_a_cross_encoder(folder):
    server = folder("cross_encoder", {})

    shown = {"task": "rerank", "max_length": 24, "normalize": True, "prompts": {}, "prompt_name": None}
    assert described(server) == shown | {"tasks": ["rerank", "classify", "tokenize"], "guessed": []}
    assert (
        "reranks texts of up to 24 tokens; scores are the sigmoid of its output; no prompts\n" in server.log
    )
