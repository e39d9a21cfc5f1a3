"""The operators of ai.onnx.ml against onnxruntime, and each stacked against alone."""

from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tools.harness import Case, InferError, Oracle, assert_close, model_from_nodes, model_from_text, normal

TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
TESTS = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"]


def tables(dtype="f4", missing=False):
    """Halves, so that features often equal a threshold. One request spans two blocks of rows."""
    made = [np.round(normal(rows, 5) * 2) / 2 for rows in (3, 1, 70)]
    for x in made if missing else []:
        x[normal(*x.shape, seed=1) > 0.9] = np.nan
    return [{"x": x.astype(dtype)} for x in made]


def case(name, op, requests, constants=None, **attributes):
    outputs = ["label", "scores"] if op.endswith("Classifier") else ["y"]
    node = helper.make_node(op, ["x", *(constants or {})], outputs, domain="ai.onnx.ml", **attributes)
    model = model_from_nodes([], requests[0], constants)
    model.graph.node.append(node)
    model.graph.output.extend(onnx.ValueInfoProto(name=output) for output in outputs)
    model.opset_import.append(
        helper.make_opsetid("ai.onnx.ml", 5 if op in {"TreeEnsemble", "LabelEncoder"} else 3)
    )
    # onnxruntime's probit is an approximation, good to 2e-3.
    return Case(name, model, requests, 2e-3 if attributes.get("post_transform") == "PROBIT" else 1e-4)


def floats(*shape, seed=0):
    return normal(*shape, seed=seed).ravel().tolist()


def forest(prefix, targets, tests=TESTS, low=-1.0, high=1.0, trees=11):
    """Random trees, some far deeper than others, whose leaves weigh each of `targets`."""
    chance = np.random.default_rng(0)
    lists = defaultdict(list)
    for tree in range(trees):
        depths = [0]
        for node, depth in enumerate(depths):
            is_leaf = depth >= 14 or (depth > 1 and chance.random() < 0.5)
            children = (0, 0) if is_leaf else (len(depths), len(depths) + 1)
            depths += [] if is_leaf else [depth + 1] * 2
            row = {
                "treeids": tree,
                "nodeids": node,
                "modes": "LEAF" if is_leaf else str(chance.choice(tests)),
                "featureids": chance.integers(5),
                "values": chance.integers(-3, 4) / 2,
                "truenodeids": children[0],
                "falsenodeids": children[1],
                "missing_value_tracks_true": chance.integers(2),
            }
            for key, value in row.items():
                lists[f"nodes_{key}"].append(value)
            for target in targets if is_leaf else []:
                weight = {
                    "treeids": tree,
                    "nodeids": node,
                    "ids": target,
                    "weights": chance.uniform(low, high),
                }
                for key, value in weight.items():
                    lists[f"{prefix}_{key}"].append(value)
    return lists


def regressor(name, requests, targets=1, tests=TESTS, **attributes):
    lists = forest("target", range(targets), tests)
    return case(name, "TreeEnsembleRegressor", requests, n_targets=targets, **lists, **attributes)


def tree_cases():
    holed = tables(missing=True)
    for test in TESTS:
        yield regressor(f"trees_{test}", holed, tests=[test])
    for aggregate in ["SUM", "AVERAGE", "MIN", "MAX"]:
        yield regressor(f"trees_{aggregate}", holed, aggregate_function=aggregate, base_values=[0.5])
        yield regressor(f"trees_{aggregate}_3", holed, 3, aggregate_function=aggregate, base_values=floats(3))
    yield regressor("trees_f64", tables("f8", missing=True))

    op = "TreeEnsembleClassifier"
    shares = {"low": 0, "high": 1 / 11}
    for transform in TRANSFORMS:
        lists = forest("class", range(3), **shares)
        yield case(
            f"trees_{transform}",
            op,
            holed,
            classlabels_strings=["a", "", "東京"],
            post_transform=transform,
            **lists,
        )
    yield case("trees_vote", op, holed, classlabels_int64s=[5, 9], **forest("class", [0], **shares))
    yield case("trees_i64", op, tables("i8"), classlabels_strings=["no", "yes"], **forest("class", [0]))
    yield case(
        "trees_boosted",
        op,
        holed,
        classlabels_int64s=[5, 9],
        post_transform="LOGISTIC",
        base_values=[0.3],
        **forest("class", [0]),
    )


def tree_ensemble(dtype):
    def tensor(values, kind=dtype):
        return numpy_helper.from_array(np.array(values, kind))

    return case(
        f"tree_ensemble_{dtype}",
        "TreeEnsemble",
        [{"x": request["x"].round()} for request in tables(dtype)],  # onnxruntime truncates for a set
        n_targets=2,
        tree_roots=[0, 3],
        nodes_modes=tensor([0, 6, 6, 3], "u1"),
        nodes_featureids=[0, 1, 2, 4],
        nodes_splits=tensor([0, 0, 0, 0.5]),
        nodes_truenodeids=[1, 0, 2, 4],
        nodes_trueleafs=[0, 1, 1, 1],
        nodes_falsenodeids=[2, 1, 3, 5],
        nodes_falseleafs=[0, 1, 1, 1],
        membership_values=tensor([-1, 2, 1, np.nan, 0, np.nan]),
        leaf_targetids=[0, 1, 0, 1, 1, 0],
        leaf_weights=tensor(floats(6)),
    )


def linear_cases():
    op = "LinearClassifier"
    for transform in TRANSFORMS[:4]:
        yield case(
            f"linear_{transform}",
            op,
            tables(missing=True),
            classlabels_ints=[7, 3, 5],
            coefficients=floats(3, 5),
            intercepts=floats(3),
            post_transform=transform,
        )
    yield case(
        "linear_binary",
        op,
        tables("f8"),
        classlabels_strings=["no", "yes"],
        coefficients=floats(5),
        intercepts=[0.1],
        post_transform="LOGISTIC",
    )
    yield case(
        "linear_regressor",
        "LinearRegressor",
        tables(),
        targets=2,
        coefficients=floats(2, 5),
        intercepts=floats(2),
    )
    lone_rows = [{"x": normal(5)}, {"x": normal(5, seed=1)}]
    yield case(
        "linear_rank_1",
        "LinearRegressor",
        lone_rows,
        targets=2,
        coefficients=floats(2, 5),
        intercepts=floats(2),
    )
    yield case("linear_without_intercept", "LinearRegressor", tables(), targets=1, coefficients=floats(5))


def svm_cases():
    vectors = {"support_vectors": floats(21, 5), "kernel_params": [0.2, 0.5, 3.0]}
    single = {"coefficients": floats(21), "rho": [0.1], **vectors}
    for kernel in ["LINEAR", "POLY", "RBF", "SIGMOID"]:
        yield case(f"svr_{kernel}", "SVMRegressor", tables(), kernel_type=kernel, n_supports=21, **single)
    yield case(
        "svm_one_class", "SVMRegressor", tables(), kernel_type="RBF", n_supports=21, one_class=1, **single
    )

    op = "SVMClassifier"
    two = {"classlabels_ints": [5, 9], "vectors_per_class": [9, 12], "kernel_type": "RBF", **single}
    four = {
        "classlabels_strings": list("abcd"),
        "vectors_per_class": [5, 4, 9, 3],
        "kernel_type": "RBF",
        "coefficients": floats(3, 21),
        "rho": floats(6),
        **vectors,
    }
    yield case("svc_binary", op, tables(), **two)
    yield case("svc_binary_i64", op, tables("i8"), **two)
    yield case("svc_binary_probabilities", op, tables(), prob_a=[-2.0], prob_b=[0.2], **two)
    yield case("svc_pairs", op, tables("f8"), **four)
    yield case("svc_probabilities", op, tables(), prob_a=floats(6, seed=1), prob_b=floats(6, seed=2), **four)


WORDS = [{"x": np.array(rows, object)} for rows in ([["a", "東京"], ["", "unknown"]], [["ab", "a"]])]
KEYS = ["東京", "", "a", "ab"]


def feature_cases():
    for dtype in ["f4", "f8", "i8"]:
        yield case(f"scaler_{dtype}", "Scaler", tables(dtype), offset=floats(5), scale=floats(5, seed=1))
        yield case(f"one_hot_{dtype}", "OneHotEncoder", tables(dtype, dtype != "i8"), cats_int64s=[1, -1, 0])
    yield case("scaler_shared", "Scaler", tables(), offset=[1.0], scale=[2.0])
    yield case(
        "imputer",
        "Imputer",
        tables(missing=True),
        imputed_value_floats=floats(5),
        replaced_value_float=np.nan,
    )
    yield case("imputer_i64", "Imputer", tables("i8"), imputed_value_int64s=[9], replaced_value_int64=-1)
    yield case("binarizer", "Binarizer", tables(), threshold=0.5)
    signs = [{"x": np.array([[0, 0, 0, 0, 0], [-1, -2, -3, -4, -5]], "f4")}, *tables()]
    for norm in ["MAX", "L1", "L2"]:
        yield case(f"normalizer_{norm}", "Normalizer", signs, norm=norm)
    yield case("extractor", "ArrayFeatureExtractor", tables(), {"columns": np.array([4, 0, 0])})
    yield case("extractor_strings", "ArrayFeatureExtractor", WORDS, {"columns": np.array([1])})
    yield case("one_hot_strings", "OneHotEncoder", WORDS, cats_strings=KEYS)
    yield case(
        "encode_strings",
        "LabelEncoder",
        WORDS,
        keys_strings=KEYS,
        values_int64s=[4, 3, 2, 1],
        default_int64=-7,
    )
    yield case(
        "encode_floats",
        "LabelEncoder",
        tables(missing=True),
        keys_floats=[0.0, np.nan, -0.5],
        values_strings=KEYS[:3],
        default_string="?",
    )
    yield case(
        "encode_integers",
        "LabelEncoder",
        tables("i8"),
        keys_int64s=[1, -1],
        values_floats=[0.5, 2.5],
        default_float=9.0,
    )
    yield case(
        "map_strings",
        "CategoryMapper",
        WORDS,
        cats_strings=KEYS,
        cats_int64s=[4, 3, 2, 1],
        default_int64=-1,
        default_string="?",
    )


ZIP_MAP = """(float[N,5] x) => (seq(map(string, float)) y) {
    p = Softmax(x)  y = ai.onnx.ml.ZipMap<classlabels_strings=["a", "b", "c", "d", "東京"]>(p)
}"""

CASES = [
    *tree_cases(),
    tree_ensemble("f4"),
    tree_ensemble("f8"),
    *linear_cases(),
    *svm_cases(),
    *feature_cases(),
    Case("zip_map", model_from_text(ZIP_MAP), tables()),
    case("strict", "OneHotEncoder", WORDS[1:], cats_strings=KEYS, zeros=0),
]


def test_gives_onnxruntimes_answers_alone_and_together(suite, case):
    suite.check(case)


def test_zip_map_publishes_its_classes(suite):
    (output,) = suite.client.get("/v2/models/zip_map").json()["outputs"]
    assert output == {
        "name": "y",
        "datatype": "FP32",
        "shape": [-1, 5],
        "classes": ["a", "b", "c", "d", "東京"],
    }


@pytest.mark.parametrize(
    ("model", "inputs", "cause"),
    [
        ("trees_SUM", {"x": normal(2, 4)}, "4 features, but the model takes at least 5"),
        ("linear_regressor", {"x": normal(2, 6)}, "6 features, but the model takes 5"),
        ("svr_RBF", {"x": normal(2, 0)}, "0 features"),
        ("scaler_f4", {"x": normal(2, 1)}, "1 features, but the model takes 5"),
        ("extractor", {"x": normal(2, 4)}, "index 4 is out of range"),
        ("strict", WORDS[0], "'unknown' is not a known category"),
    ],
)
def test_a_row_that_does_not_fit_is_refused(suite, model, inputs, cause):
    with pytest.raises(InferError, match=f"400: .*{cause}"):
        suite.infer(model, inputs)


def test_two_classes_with_weights_of_their_own_keep_their_labels_and_base_values(serve):
    """As XGBoost and CatBoost mean them. onnxruntime gets both wrong, so its regressor gives the scores."""
    request = tables()[2]
    base = [0.25, -0.25]
    scores = Oracle(regressor("scores", [request], 2, base_values=base).model)(request)["y"]
    lists = forest("class", range(2))
    model = case(
        "m", "TreeEnsembleClassifier", [request], classlabels_int64s=[5, 9], base_values=base, **lists
    ).model
    expected = {"label": np.array([5, 9])[scores.argmax(1)], "scores": scores}
    assert_close(serve({"m": model}).infer("m", request), expected)


def test_no_rows_give_no_answers(suite):
    answer = suite.infer("trees_vote", {"x": normal(0, 5)})
    assert (answer["label"].shape, answer["scores"].shape) == ((0,), (0, 2))
