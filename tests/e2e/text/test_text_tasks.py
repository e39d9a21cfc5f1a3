"""Each module and task gives what sentence-transformers or transformers gives, or is refused by name.

tools/export/text_tasks.py records those libraries' answers.
"""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save

from support import SUPPORT
from tools.harness import InferError, Server
from tools.harness.text import edit_folder, write_folder

FOLDERS = SUPPORT / "text_tasks"
RECORDED = {
    case["name"]: case for case in map(json.loads, (FOLDERS / "answers.jsonl").read_text().splitlines())
}
WEIGHTS = {"onnx": "model.onnx", "safetensors": "model.safetensors"}
DENSE, DENSE_CONFIG = "narrow_Dense/model.safetensors", "narrow_Dense/config.json"
CONFIG = "config.json"


def formats(case):
    return [
        form
        for form, file in WEIGHTS.items()
        if (FOLDERS / case["folder"] / file).exists() and file not in case["edits"]
    ]


RUNS = [(name, form) for name, case in RECORDED.items() for form in formats(case)]


def copy(case, path, form="onnx", edits=None):
    edit_folder(FOLDERS / case["folder"], path, case["edits"] | (edits or {}))
    (path / WEIGHTS["safetensors" if form == "onnx" else "onnx"]).unlink(missing_ok=True)
    return path


def ask(server, model, case, **fields):
    return server.client.post(f"/models/{model}/{case['route']}", case["request"] | fields).checked().json()


def near(answer):
    if isinstance(answer, dict):
        return {key: near(value) for key, value in answer.items()}
    if isinstance(answer, list):
        return [near(item) for item in answer]
    return pytest.approx(answer, abs=2e-5) if isinstance(answer, float) else answer


def weights(file, edit):
    """The bytes of one of the encoder's safetensors files, with other tensors. None removes one."""
    tensors = load_file(FOLDERS / "encoder" / file) | edit
    return save({name: tensor for name, tensor in tensors.items() if tensor is not None})


def listed(*paths):
    kinds = {"": "Transformer"} | {path: path.split("_")[-1] for path in paths}
    return {
        "modules.json": [
            {"path": path, "type": f"sentence_transformers.models.{kind}"} for path, kind in kinds.items()
        ]
    }


def labels(names):
    return {CONFIG: {"id2label": names}}


TANH = "Dense with Tanh"
REFUSALS = {
    "narrow_Dense: its weights are only in pytorch_model.bin.* save it again": (
        TANH,
        {DENSE: None, "narrow_Dense/pytorch_model.bin": b"\x80\x02"},
    ),
    "narrow_Dense: it has no model.safetensors": (TANH, {DENSE: None}),
    "the Dense module in modules.json has no config.json": (TANH, {DENSE_CONFIG: None}),
    "narrow_Dense: model.safetensors: ": (TANH, {DENSE: (FOLDERS / "encoder" / DENSE).read_bytes()[:-1]}),
    "narrow_Dense: .*linear.bias": (TANH, {DENSE: weights(DENSE, {"linear.bias": None})}),
    "narrow_Dense: .*linear.weight": (TANH, {DENSE_CONFIG: {"out_features": 6}}),
    '"bias" is false in config.json': (TANH, {DENSE_CONFIG: {"bias": False}}),
    'a whole number for "in_features"': (TANH, {DENSE_CONFIG: {"in_features": None}}),
    '"activation_function": "torch.nn.PReLU"': (
        TANH,
        {DENSE_CONFIG: {"activation_function": "torch.nn.PReLU"}},
    ),
    '"activation_function": "own.Tanh"': (TANH, {DENSE_CONFIG: {"activation_function": "own.Tanh"}}),
    '"init_weight"': (TANH, {DENSE_CONFIG: {"init_weight": [1]}}),
    "a Dense module takes vectors of 8 elements, but gets 16": (
        TANH,
        listed("1_Pooling", "wide_Dense", "narrow_Dense"),
    ),
    "a Dense module before any pooling": (TANH, listed("narrow_Dense", "1_Pooling")),
    'its last module gives "other"': (TANH, {DENSE_CONFIG: {"module_output_name": "other"}}),
    'it reads "other"': (TANH, {DENSE_CONFIG: {"module_input_name": "other"}}),
    "leads out of the model's folder": (TANH, listed("1_Pooling", "../run0/narrow_Dense")),
    "a Router module": (TANH, listed("1_Pooling", "2_Router")),
    "needs a masked language model's logits": (
        TANH,
        listed("1_SpladePooling") | {"1_SpladePooling/config.json": {}},
    ),
    '"pooling_strategy": "mean"': (
        "MLMTransformer",
        {"1_SpladePooling/config.json": {"pooling_strategy": "mean"}},
    ),
    "2 labels in id2label, but the model gives 3 scores": ("labels", labels({"0": "a", "1": "b"})),
    'id2label: expected each of the keys 0 to 2 once, but got "3"': (
        "labels",
        labels({"1": "a", "2": "b", "3": "c"}),
    ),
    '"problem_type": "ranking"': ("labels", {CONFIG: {"problem_type": "ranking"}}),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    repository, keys = tmp_path_factory.mktemp("models"), {}
    for index, (name, form) in enumerate(RUNS):
        copy(RECORDED[name], repository / f"run{index}", form)
        keys |= {f"model.run{index}.{key}": value for key, value in RECORDED[name]["keys"].items()}
    for index, (name, edits) in enumerate(REFUSALS.values()):
        copy(RECORDED[name], repository / f"refusal{index}", edits=edits)
    with Server(repository, keys) as started:
        yield started


def model_of(name):
    return f"run{RUNS.index((name, 'onnx'))}"


@pytest.mark.parametrize("index", range(len(RUNS)), ids=[f"{name}: {form}" for name, form in RUNS])
def test_the_answer_is_that_of_the_library_and_has_the_same_bits_alone(server, index):
    case = RECORDED[RUNS[index][0]]

    together = ask(server, f"run{index}", case)

    assert together == near(case["answer"])
    if "inputs" in case["request"]:
        alone = [ask(server, f"run{index}", case, inputs=[each])[0] for each in case["request"]["inputs"]]
        assert alone == together


@pytest.mark.parametrize(("index", "cause"), list(enumerate(REFUSALS)))
def test_what_cannot_be_followed_is_refused_by_name(server, index, cause):
    with pytest.raises(InferError, match=f"takes tensors but not text: .*{cause}"):
        ask(server, f"refusal{index}", RECORDED[REFUSALS[cause][0]])


@pytest.mark.parametrize(
    ("name", "facts", "line"),
    [
        (
            "two Dense and Normalize",
            {"task": "embed", "modules": ["Dense", "Dense"], "dimensions": 3},
            'pooling mean; modules ["Dense","Dense"]; 3 dimensions, normalized',
        ),
        (
            "token vectors through layers",
            {"token_modules": ["Dense", "Normalize"], "dimensions": 8},
            'pooling mean; modules for tokens ["Dense","Normalize"]; 8 dimensions',
        ),
        (
            "labels",
            {
                "tasks": ["classify", "tokenize"],
                "scores": "softmax",
                "labels": ["negative", "neutral", "positive"],
                "guessed": [],
            },
            "classifies texts of up to 24 tokens; "
            'scores by softmax for 3 labels ["negative","neutral","positive"];',
        ),
        ("no id2label", {"guessed": ["labels"]}, '["LABEL_0","LABEL_1","LABEL_2"] (a guess)'),
        (
            "odd tags",
            {"tasks": ["entities", "tokenize"], "labels": ["I-O", "S-A-B", 'say "é"\n', "B-", "I-"]},
            "finds entities in texts of up to 24 tokens; "
            'scores by softmax for 5 labels ["I-O","S-A-B","say \\"é\\"\\n",',
        ),
        (
            "pooling = splade",
            {"tasks": ["sparse", "tokenize"], "pooling": "splade", "normalize": False},
            "gives sparse vectors for texts of up to 24 tokens; pooling splade; 86 dimensions",
        ),
        ("position_ids", {"max_length": 31}, "embeds texts of up to 31 tokens"),
    ],
)
def test_the_list_and_the_log_say_what_a_model_does(server, name, facts, line):
    entry = server.client.get(f"/v1/models/{model_of(name)}").checked().json()

    assert {key: entry[key] for key in facts} == facts
    assert line in next(
        each for each in server.log.splitlines() if f'"{model_of(name)}": ' in each and "texts of" in each
    )


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"inputs": ["a", ""]}, r"inputs\[1\]: it adds no token to its prompt"),
        ({"inputs": ["a", " "], "prompt_name": ""}, r"inputs\[1\]: it has no tokens"),
        ({"inputs": [[5, 6]], "prompt_name": ""}, "the ids may be another tokenizer's"),
    ],
)
def test_what_a_model_without_special_tokens_cannot_read(server, fields, cause):
    name = "include_prompt with no special tokens"

    with pytest.raises(InferError, match=cause):
        ask(server, model_of(name), RECORDED[name], **fields)


def test_a_folder_may_have_only_a_vocabulary(serve, tmp_path):
    case = RECORDED["entities of tagger"]
    ids = json.loads((FOLDERS / "tagger/tokenizer.json").read_text())["model"]["vocab"]
    edits = {"tokenizer.json": None, "vocab.txt": "\n".join(sorted(ids, key=ids.get)).encode()}

    path = copy(case, tmp_path / "m", edits=edits)

    assert ask(serve(path), "m", case) == near(case["answer"])


def test_the_key_pooling_skips_the_modules(serve, tmp_path):
    plain = RECORDED["token layers after the pooling"]

    server = serve(copy(RECORDED[TANH], tmp_path / "m", edits={DENSE: None}), {"model.m.pooling": "mean"})

    assert ask(server, "m", plain) == near(plain["answer"])


def test_a_chat_template_stops_only_the_tasks_that_would_apply_it(serve, tmp_path):
    template = {"chat_template.jinja": b"{{ messages }}"}
    classifier, ranker = RECORDED["labels"], RECORDED["a cross-encoder"]
    copy(classifier, tmp_path / "classifier", "safetensors", template)
    copy(ranker, tmp_path / "ranker", "safetensors", template)
    for name, edits in {"plain": {}, "keyed": template, "bare": template}.items():
        edit_folder(FOLDERS / "encoder", tmp_path / name, edits | {"modules.json": None})
    texts = {"route": "embed", "request": {"inputs": "Where is Oslo?"}}

    server = serve(tmp_path, {"model.keyed.pooling": "mean"})

    assert ask(server, "classifier", classifier) == near(classifier["answer"])
    assert ask(server, "keyed", texts) == ask(server, "plain", texts)
    with pytest.raises(InferError, match=r"chat_template.* set the key pooling"):
        ask(server, "bare", texts)
    with pytest.raises(InferError, match=r"chat_template.* remove the template"):
        ask(server, "ranker", ranker)


def test_the_key_pooling_leaves_out_a_classifiers_head(serve, tmp_path):
    headless = RECORDED["modules leave out a classifier's head"]

    server = serve(copy(RECORDED["labels"], tmp_path / "m", "safetensors"), {"model.m.pooling": "mean"})

    assert ask(server, "m", headless) == near(headless["answer"])


def test_changed_weights_of_a_module_are_loaded_again_unless_they_are_damaged(serve, tmp_path):
    case = RECORDED[TANH]
    path = copy(case, tmp_path / "m")
    (path / "1").mkdir()
    (path / "model.onnx").rename(path / "1/model.onnx")
    server = serve(tmp_path, {"server.allow_control": True})
    negated = {name: -tensor for name, tensor in load_file(path / DENSE).items()}

    write_folder(path, {DENSE: save(negated)})
    server.client.post("/v2/repository/models/m/load").checked()
    write_folder(path, {DENSE: save(negated)[:-4]})
    refused = server.client.post("/v2/repository/models/m/load")

    assert b"narrow_Dense" in refused.body
    assert ask(server, "m", case) == near((-np.array(case["answer"])).tolist())


def test_a_tokenizer_may_lie_only_in_the_transformers_folder(serve, tmp_path):
    case = RECORDED[TANH]
    modules = listed("1_Pooling", "narrow_Dense")
    modules["modules.json"][0]["path"] = "0_Transformer"
    path = copy(case, tmp_path / "m", edits=modules)
    (path / "0_Transformer").mkdir()
    for name in ["tokenizer.json", "tokenizer_config.json"]:
        (path / name).rename(path / "0_Transformer" / name)

    assert ask(serve(path), "m", case) == near(case["answer"])
