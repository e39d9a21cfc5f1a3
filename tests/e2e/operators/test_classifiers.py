"""Labels and scores against the libraries that trained the models, and against the definitions.

onnxruntime is no judge of these. tools/export/classifiers.py makes the models and records the answers.
"""

import json
from statistics import NormalDist

import numpy as np
import onnx
import pytest
from onnx import helper

from support import SUPPORT
from tools.harness import Case, model_from_nodes

FOLDER = SUPPORT / "classifiers"
RECORD = json.loads((FOLDER / "answers.json").read_text())


def exported(name):
    path = FOLDER / f"{name}.onnx"
    return Case(name, path, [{onnx.load(path).graph.input[0].name: np.array(RECORD["x"], np.float32)}])


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)


TRANSFORMS = {
    "NONE": lambda scores: scores,
    "LOGISTIC": lambda scores: 1 / (1 + np.exp(-scores)),
    "SOFTMAX": softmax,
    "SOFTMAX_ZERO": lambda scores: softmax(np.where(scores == 0, -np.inf, scores)),
    "PROBIT": np.vectorize(NormalDist().inv_cdf),
}
# Each model below gives these raw scores, one for each row.
SCORES = np.array([1e-6, 0.1, 0.4, 0.4999, 0.6, 0.9, 0.999], np.float32)
CLASSES = np.array([5, 9, 7])


def one_node(name, op, x, **attributes):
    inputs = {"x": np.asarray(x, np.float32).reshape(len(x), -1)}
    outputs = ["label", "scores"] if op.endswith("Classifier") else ["scores"]
    model = model_from_nodes([], inputs)
    model.graph.node.append(helper.make_node(op, ["x"], outputs, domain="ai.onnx.ml", **attributes))
    model.graph.output.extend(onnx.ValueInfoProto(name=output) for output in outputs)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    return Case(name, model, [inputs])


def stumps(prefix, thresholds, weights, target=0):
    """Each tree gives its weight where feature 0 equals its threshold."""
    count = len(weights)
    return {
        "nodes_treeids": np.repeat(range(count), 3).tolist(),
        "nodes_nodeids": [0, 1, 2] * count,
        "nodes_featureids": [0] * 3 * count,
        "nodes_modes": ["BRANCH_EQ", "LEAF", "LEAF"] * count,
        "nodes_values": np.repeat(thresholds, 3).astype(float).tolist(),
        "nodes_truenodeids": [1, 0, 0] * count,
        "nodes_falsenodeids": [2, 0, 0] * count,
        f"{prefix}_treeids": list(range(count)),
        f"{prefix}_nodeids": [1] * count,
        f"{prefix}_ids": [target] * count,
        f"{prefix}_weights": list(map(float, weights)),
    }


def defined(transform):
    """Cases, each with the scores that it has before the transform."""
    s = SCORES.astype(np.float64)[:, None]
    margins, probabilities = np.hstack([-s, s]), np.hstack([1 - s, s])
    single = probabilities if transform == "PROBIT" else margins
    vector = {"kernel_type": "LINEAR", "kernel_params": [0.0] * 3, "rho": [0.0]}

    def make(name, op, x=SCORES, **attributes):
        return one_node(f"{name}_{transform}", op, x, post_transform=transform, **attributes)

    for target in (0, 1):
        trees = stumps("class", SCORES, SCORES, target)
        case = make(f"trees_{target}", "TreeEnsembleClassifier", classlabels_int64s=[5, 9], **trees)
        yield case, probabilities if transform == "NONE" else single
    yield (
        make("linear", "LinearClassifier", classlabels_ints=[5, 9], coefficients=[1.0], intercepts=[0.0]),
        single,
    )
    yield make("tree_regressor", "TreeEnsembleRegressor", n_targets=1, **stumps("target", SCORES, SCORES)), s
    yield make("linear_regressor", "LinearRegressor", coefficients=[1.0]), s
    yield make("svr", "SVMRegressor", n_supports=1, support_vectors=[1.0], coefficients=[1.0], **vector), s
    if transform != "PROBIT":
        three = np.array([[0, -1, -2], [-3, 0, -1], [1, 2, 0]], np.float64)
        identity = {"coefficients": np.eye(3).ravel().tolist(), "intercepts": [0.0] * 3}
        yield make("three", "LinearClassifier", three, classlabels_ints=CLASSES.tolist(), **identity), three
    if transform not in {"NONE", "PROBIT"}:
        machine = {"vectors_per_class": [1, 1], "support_vectors": [1.0, 0.0], "coefficients": [1.0, -1.0]}
        yield make("svc", "SVMClassifier", classlabels_ints=[5, 9], **machine, **vector), -margins


def even_vote(trees):
    lists = stumps("class", np.arange(trees) % 2, [1 / trees] * trees)
    return one_node(f"vote_{trees}", "TreeEnsembleClassifier", [1], classlabels_int64s=[5, 9], **lists)


EXPORTED = [exported(name) for name in RECORD["models"]]
DEFINED = [(case, apply(raw)) for name, apply in TRANSFORMS.items() for case, raw in defined(name)]
VOTES = [even_vote(trees) for trees in (30, 50, 100, 150, 500)]
CASES = [*EXPORTED, *(case for case, _ in DEFINED), *VOTES]


@pytest.mark.parametrize("case", EXPORTED, ids=lambda case: case.name)
def test_an_export_answers_as_its_library_does(suite, case):
    expected = RECORD["models"][case.name]

    labels, scores = suite.alone(case)[0].values()

    assert labels.ravel().tolist() == expected["labels"]
    if len(expected["scores"][0]) == 1:  # a margin; SVMClassifier has it in its first column
        scores = scores[:, :1] if case.name == "two_svc" else scores.reshape(len(labels), -1)[:, -1:]
    np.testing.assert_allclose(scores, expected["scores"], atol=2e-5)


@pytest.mark.parametrize(("case", "expected"), DEFINED, ids=[case.name for case, _ in DEFINED])
def test_scores_are_transformed_and_the_label_has_the_highest(suite, case, expected):
    (answer,) = suite.alone(case)

    # The first column of a probit loses the digits of 1 - 1e-6 that float32 lacks.
    np.testing.assert_allclose(answer["scores"][1:], expected[1:], atol=1e-6)
    np.testing.assert_allclose(answer["scores"][0, -1], expected[0, -1], atol=1e-6)
    if "label" in answer:
        assert answer["label"].tolist() == CLASSES[expected.argmax(axis=1)].tolist()


@pytest.mark.parametrize("case", VOTES, ids=lambda case: case.name)
def test_an_even_vote_goes_to_the_first_class_as_in_scikit_learn(suite, case):
    (answer,) = suite.alone(case)

    assert (answer["label"].tolist(), answer["scores"].tolist()) == ([5], [[0.5, 0.5]])
