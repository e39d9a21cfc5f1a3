"""/predict for an image model: its clients, its choice of model, and bad requests."""

import base64
import json
import os
import shutil
import signal
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest
from huggingface_hub import InferenceClient
from PIL import Image

from support import SUPPORT
from support.image_files import bad_files, blank_png, good_files, unsupported_files
from support.repositories import adder, lay_out
from support.wire import inference_count, wait_until
from tools.harness import InferError, Oracle, Server, model_from_text, normal
from tools.harness.images import picture, saved, upright, write_classifier

LABELS = 9
SETTINGS = {"image_processor_type": "ViTImageProcessor", "size": 16}
PHOTO = saved(picture(300, 200), "JPEG", 6)
ENCODED = base64.b64encode(PHOTO).decode()


def network(kind="float", labels=LABELS):
    return model_from_text(
        f"""({kind}[N,3,16,16] pixel_values) => (float[N,{labels}] logits) {{
            x = Cast<to=1>(pixel_values)
            maps = Conv(x, filters)
            flat = Flatten(maps)
            logits = MatMul(flat, w)
        }}""",
        {"filters": normal(4, 3, 3, 3) / 5, "w": normal(4 * 14 * 14, labels) / 5},
    )


def expected_logits(labels=LABELS):
    pixels = np.asarray(upright(PHOTO).resize((16, 16), Image.Resampling.BILINEAR), np.float32)
    return Oracle(network(labels=labels))({"pixel_values": pixels.transpose(2, 0, 1)[None] / 127.5 - 1})[
        "logits"
    ][0]


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def assert_best(answer, scores, count=5):
    best = np.argsort(-scores)[:count]
    assert [each["label"] for each in answer] == list(map(str, best))
    np.testing.assert_allclose([each["score"] for each in answer], scores[best], atol=2e-3)


def classifier(folder, **config):
    return write_classifier(folder, network(), SETTINGS, LABELS, **config)


def predict(server, body=PHOTO, path="/predict"):
    return server.client.post(path, body).checked().json()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(classifier(tmp_path_factory.mktemp("models") / "pets").parent, tcp=True) as running:
        yield running


def curl(server, path, *flags):
    command = ["curl", "--silent", "--noproxy", "*", *flags, f"http://{server.address}{path}"]
    return json.loads(subprocess.run(command, input=PHOTO, capture_output=True, check=True).stdout)


@pytest.mark.parametrize("path", ["/predict", "/", "/models/pets/predict", "/models/pets"])
def test_curl_gets_the_five_best_labels(server, path):
    assert_best(curl(server, path, "--data-binary", "@-"), softmax(expected_logits()))


def test_the_content_type_does_not_matter(server):
    for kind in ("image/png", "application/json", ""):
        assert curl(server, "/predict", "--data-binary", "@-", "-H", f"Content-Type: {kind}") == predict(
            server
        )


def test_curls_other_ways_to_send_a_file_are_told_the_right_one(server):
    for flags in (["-d", "@-"], ["-F", "image=@-"]):
        assert "--data-binary" in curl(server, "/predict", *flags)["error"]


def test_huggingface_hubs_client(server):
    client = InferenceClient(f"http://{server.address}")

    assert_best(client.image_classification(PHOTO), softmax(expected_logits()))
    assert_best(client.image_classification(PHOTO, top_k=99), softmax(expected_logits()), LABELS)
    assert_best(
        client.image_classification(PHOTO, top_k=2, function_to_apply="sigmoid"),
        sigmoid(expected_logits()),
        2,
    )


def test_base64_as_people_write_it(server):
    forms = [
        f"data:image/jpeg;base64,{ENCODED}",
        base64.encodebytes(PHOTO).decode().replace("\n", "\r\n"),
        base64.urlsafe_b64encode(PHOTO).decode().rstrip("="),
    ]
    for text in forms:
        body = json.dumps({"options": {"x": [1]}, "inputs": text, "parameters": None}).replace("/", "\\/")
        assert predict(server, b"\xef\xbb\xbf " + body.encode()) == predict(server)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"", "no bytes"),
        ({}, "inputs"),
        ({"inputs": [ENCODED]}, "one image"),
        ({"inputs": "a cat?"}, "takes images"),
        ({"inputs": "https://example.invalid/cat.jpg"}, "fetches none"),
        ({"inputs": ENCODED, "parameters": {"top_k": 0}}, "top_k"),
        ({"inputs": ENCODED, "parameters": {"function_to_apply": "tanh"}}, "function_to_apply"),
        ({"inputs": ENCODED, "parameters": {"candidate_labels": ["a"]}}, "candidate_labels"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_is_refused(server, body, message):
    with pytest.raises(InferError, match=f"400: .*{message}"):
        predict(server, body)


def test_bad_files_and_other_formats_are_refused(server):
    others = [(file, 400, f"{name} is not supported") for name, file in unsupported_files().items()]
    for file, status, message in [*bad_files().values(), *others]:
        with pytest.raises(InferError, match=f"{status}: .*{message}"):
            predict(server, file)


@pytest.mark.parametrize(
    ("kind", "labels", "problem", "function"),
    [
        ("float", LABELS, "multi_label_classification", sigmoid),
        ("float", LABELS, "regression", np.asarray),
        ("float", 1, None, sigmoid),
        ("float16", LABELS, None, softmax),
    ],
)
def test_the_model_decides_what_a_score_is(serve, tmp_path, kind, labels, problem, function):
    folder = write_classifier(tmp_path / "m", network(kind, labels), SETTINGS, labels, problem_type=problem)

    assert_best(predict(serve(folder)), function(expected_logits(labels)))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"config.json": '{"id2label": {"0": "cat"}}'}, "1 labels in id2label"),
        ({"preprocessor_config.json": "{"}, "preprocessor_config.json"),
        ({"preprocessor_config.json": json.dumps(SETTINGS | {"size": 17})}, "does not take what"),
        ({"model.onnx": adder(1)}, "no image classifier"),
    ],
)
def test_a_folder_that_cannot_classify_still_loads(serve, tmp_path, files, message):
    server = serve(lay_out(classifier(tmp_path / "m"), files))

    with pytest.raises(InferError, match=f"400: .*takes no images: .*{message}"):
        predict(server)


@pytest.mark.parametrize("control", ["none", "on_demand"])
def test_images_and_texts_each_find_their_model(serve, tmp_path, control):
    classifier(tmp_path / "pets")
    shutil.copytree(SUPPORT / "text_tasks/classifier", tmp_path / "words")
    server = serve(tmp_path, {"server.model_control": control} if control == "on_demand" else {})

    assert predict(server, {"inputs": ENCODED}) == predict(server)
    assert predict(server, {"inputs": "a cat"}) == predict(
        server, {"inputs": "a cat"}, "/models/words/predict"
    )
    with pytest.raises(InferError, match='422: model "words" takes no images'):
        predict(server, path="/models/words/predict")


@pytest.mark.parametrize(("file", "name"), [("model.onnx", "model"), ("onnx/model.onnx", "onnx")])
def test_a_folder_that_is_served_by_itself_names_its_model_as_a_repository_does(
    serve, server, tmp_path, file, name
):
    (classifier(tmp_path) / "model.onnx").unlink()
    alone = serve(lay_out(tmp_path, {file: network(), "model_quantized.onnx": network()}))

    assert predict(alone) == predict(alone, path=f"/models/{name}/predict") == predict(server)
    assert alone.infer(name, {"pixel_values": normal(2, 3, 16, 16)})["logits"].shape == (2, LABELS)


def test_one_of_several_must_be_named(serve, tmp_path):
    classifier(tmp_path / "a")
    classifier(tmp_path / "b" / "1")
    server = serve(tmp_path)

    assert predict(server, path="/models/a") == predict(server, path="/models/b")
    with pytest.raises(InferError, match=r"400: 2 models .*/models/NAME"):
        predict(server)
    with pytest.raises(InferError, match="404"):
        predict(server, path="/models/c")


def test_a_reload_follows_new_settings_and_survives_damaged_ones(serve, tmp_path):
    folder = classifier(tmp_path / "m")
    server = serve(folder)
    answers = [predict(server)]

    for count, text in enumerate([json.dumps(SETTINGS | {"resample": 0}), "{"], 1):
        (folder / "preprocessor_config.json").write_text(text)
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda count=count: server.log.count("reload finished") == count)
        answers.append(predict(server))

    assert answers[0] != answers[1] == answers[2]


@pytest.mark.threaded
def test_images_share_a_batch_with_the_bits_that_they_get_alone(serve, server, tmp_path):
    patient = serve(classifier(tmp_path / "pets").parent, {"batching.max_delay": "500ms"})
    files = [*list(good_files().values())[::4], bad_files()["jpeg_with_hole"][0]]

    with ExitStack() as stack:
        clients = [stack.enter_context(patient.connect()) for _ in files]
        for client, file in zip(clients, files, strict=True):
            client.request("POST", "/predict", file)
        replies = [client.receive() for client in clients]

    assert [reply.body for reply in replies] == [server.client.post("/predict", file).body for file in files]
    assert [reply.status for reply in replies] == [200] * (len(files) - 1) + [400]
    assert patient.client.stats("pets")["execution_count"] < len(files) - 1


def test_only_what_decoding_holds_at_once_counts_against_the_memory(serve, tmp_path):
    server = serve(classifier(tmp_path / "pets").parent, {"server.max_memory": "32MiB"})

    assert len(predict(server, blank_png(4000, 4000))) == 5
    with pytest.raises(InferError, match=r"413: an image of 4000 by 4000 pixels.*max_memory"):
        predict(server, blank_png(4000, 4000, interlace=1))


@pytest.mark.threaded
def test_others_are_answered_while_a_huge_image_is_decoded_and_that_ends_with_its_client(serve, tmp_path):
    server = serve(
        classifier(tmp_path / "pets").parent, prefix=["taskset", "-c", min(os.sched_getaffinity(0))]
    )
    predict(server)

    with server.connect() as leaving:
        leaving.request("POST", "/predict", blank_png(16320, 12240))
        assert [len(predict(server)) for _ in range(3)] == [5] * 3

    wait_until(lambda: inference_count(server, "fail", "pets") == 1)
    assert inference_count(server, "success", "pets") == 4


def test_an_image_whose_shape_the_model_cannot_take_is_refused_before_it_is_resized(serve, tmp_path):
    settings = SETTINGS | {"size": {"shortest_edge": 16}}
    folder = write_classifier(tmp_path / "m", network(), settings, LABELS)
    server = serve(folder.parent, {"server.max_memory": "32MiB"})

    with pytest.raises(InferError, match=r"400: .*1 by 60000 pixels: .*got \[1,3,960000,16\]"):
        predict(server, blank_png(1, 60000))
