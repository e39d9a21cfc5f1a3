"""The rarer operators of classical models: distances, hashes, maps, and features of several tensors."""

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http

from tools.harness import (
    Case,
    InferError,
    Oracle,
    assert_close,
    assert_same_bits,
    model_from_text,
    normal,
    run_batchd,
)


def distances(kind, dtype, metric, points):
    text = f'({kind}[N,7] x) => ({kind}[N,?] y) {{ y = com.microsoft.CDist<metric="{metric}">(x, points) }}'
    model = model_from_text(text, {"points": normal(points, 7, seed=1).astype(dtype)})
    return Case(
        f"{metric}_{kind}_{points}", model, [{"x": normal(rows, 7).astype(dtype)} for rows in (1, 6, 3)]
    )


def hashes(kind, values, positive):
    text = f"""({kind}[N] x) => ({"uint32" if positive else "int32"}[N] y) {{
        y = com.microsoft.MurmurHash3<positive={positive}, seed={42 * positive}>(x) }}"""
    return Case(f"hash_{kind}", model_from_text(text), [{"x": values}, {"x": values[:2]}])


def first_label_encoder(kinds, values):
    node = 'ai.onnx.ml.LabelEncoder<classes_strings=["a", "é"], default_int64=-5, default_string="?">(x)'
    model = model_from_text(f"({kinds[0]}[N] x) => ({kinds[1]}[N] y) {{ y = {node} }}")
    model.opset_import[1].version = 1
    return Case(f"classes_from_{kinds[0]}", model, [{"x": values}, {"x": values[:1]}])


FEATURES = """(float[N,3] x, float[N,1,2] z) => (float[N,7] y) {
    y = ai.onnx.ml.FeatureVectorizer<inputdimensions=[2, 3, 2]>(x, z, z) }"""
BOTH_GIVEN = "(float[N,3] x, float[M,3] z) => (float[N,M] y) { y = com.microsoft.CDist(x, z) }"
REPEATED_WEIGHTS = """(float[N,1] x) => (float[N,1] y) { y = ai.onnx.ml.TreeEnsembleRegressor<n_targets=1,
    nodes_treeids=[0, 0, 0], nodes_nodeids=[0, 1, 2], nodes_featureids=[0, 0, 0],
    nodes_values=[0.0, 0.0, 0.0],
    nodes_modes=["BRANCH_LEQ", "LEAF", "LEAF"], nodes_truenodeids=[1, 0, 0], nodes_falsenodeids=[2, 0, 0],
    target_treeids=[0, 0, 0, 0], target_nodeids=[1, 1, 2, 2], target_ids=[0, 0, 0, 0],
    target_weights=[1.0, 1.0, 2.0, 5.0]>(x) }"""
NEAREST = """(float[N,?] x) => (float[N,5] a, int64[N,5] b, float[N,5] c, int64[N,5] d) {
    a, b = TopK<largest=0>(x, k)  c, d = TopK(x, k) }"""

LINEAR_MACHINES = """(float[N,2] x) => (
    int64[N] label, float[N,3] scores, float[N,1] value, float[N,1] side) {
    label, scores = ai.onnx.ml.SVMClassifier<classlabels_ints=[4, 5, 6], rho=[0.5], post_transform="SOFTMAX",
        coefficients=[1.0, 2.0, -1.0, 0.5, 0.0, -3.0], kernel_params=[0.0, 0.0, 0.0]>(x)
    value = ai.onnx.ml.SVMRegressor<coefficients=[1.0, 2.0], rho=[0.5], n_supports=0, one_class=0,
        kernel_params=[0.0, 0.0, 0.0]>(x)
    side = ai.onnx.ml.SVMRegressor<coefficients=[1.0, 2.0], rho=[0.5], n_supports=0, one_class=1,
        kernel_params=[0.0, 0.0, 0.0]>(x) }"""

CASES = [
    Case(
        "folded_machines",
        model_from_text(LINEAR_MACHINES.replace(">(x)", ">(c)"), {"c": normal(9, 2)}),
        [{"x": normal(9, 2)}],
    ),
    Case("no_support_vectors", model_from_text(LINEAR_MACHINES), [{"x": normal(n, 2)} for n in (9, 1)]),
    Case(
        "decision_leaf",
        model_from_text(REPEATED_WEIGHTS),
        [{"x": np.float32([[-1], [1]])}, {"x": normal(3, 1)}],
    ),
    Case(
        "nearest_doubles",
        model_from_text(NEAREST.replace("float", "double"), {"k": np.int64([5])}),
        [{"x": normal(n, 333).round(1).astype(float) + 9} for n in (4, 1)],
    ),
    Case(
        "nearest",
        model_from_text(NEAREST, {"k": np.int64([5])}),
        [{"x": normal(n, 333).round(1) + 9} for n in (4, 1)],
    ),
    distances("float", np.float32, "euclidean", 150),
    distances("float", np.float32, "sqeuclidean", 1),
    distances("double", np.float64, "euclidean", 37),
    distances("double", np.float64, "sqeuclidean", 64),
    Case(
        "given_points",
        model_from_text(BOTH_GIVEN.replace("CDist", 'CDist<metric="sqeuclidean">')),
        [{"x": normal(rows, 3), "z": normal(70 - rows, 3)} for rows in (2, 5)],
    ),
    hashes("string", np.array(["", "a", "ab", "abc", "abcd", "naïve 東京"], object), 0),
    hashes("int32", np.int32([0, -1, 7]), 1),
    hashes("int64", np.int64([0, -1, 1 << 40]), 0),
    hashes("double", np.float64([0, -0.0, 1.5]), 1),
    Case(
        "features", model_from_text(FEATURES), [{"x": normal(n, 3), "z": normal(n, 1, 2)} for n in (2, 1, 3)]
    ),
    first_label_encoder(("string", "int64"), np.array(["é", "b", "a"], object)),
    first_label_encoder(("int64", "string"), np.int64([1, 2, 0, -1])),
]


def test_gives_onnxruntimes_answers_alone_and_together(suite, case):
    suite.check(case)


def test_a_point_is_at_no_distance_from_itself(serve):
    points = normal(5, 3) + 1000
    distance = serve({"m": model_from_text(BOTH_GIVEN)}).infer("m", {"x": points, "z": points})["y"]
    assert not distance.diagonal().any()


def test_a_listed_sequence_is_served_as_numbered_outputs(serve):
    text = "(float[N] x) => (seq(float[N]) p, float[N] y) { y = Neg(x)  p = SequenceConstruct(y, x) }"
    x = normal(3)
    assert_same_bits(serve({"m": model_from_text(text)}).infer("m", {"x": x}), {"p.0": -x, "p.1": x, "y": -x})


def map_model(key, value, result, node):
    return model_from_text(f"(map({key}, {value}) m) => ({result}[?,?] y) {{ y = ai.onnx.ml.{node}(m) }}")


WORD_COUNTS = map_model("string", "float", "float", 'DictVectorizer<string_vocabulary=["b", "é", "a", "b"]>')
NUMBERS = [{3: 1.5, 0: -2.75, 9: 4.0}, {1: 8.0}]
DIGITS = [{3: "15", 0: "-2.75", 9: " 4"}, {1: "8"}]
MAPS = {
    "words": (WORD_COUNTS, np.float32, [{"a": 1, "b": 2, "other": 3}, {"é": 0.5}]),
    "numbers": (
        map_model("int64", "float", "float", "DictVectorizer<int64_vocabulary=[9, 1]>"),
        np.float32,
        NUMBERS,
    ),
    "strings": (
        map_model("int64", "string", "string", "DictVectorizer<int64_vocabulary=[9, 1]>"),
        object,
        DIGITS,
    ),
} | {
    f"{source}_{target}_{form}": (
        map_model(
            "int64", source, target, f'CastMap<cast_to="TO_{target.upper()}", map_form="{form}", max_map=5>'
        ),
        *((np.float32, NUMBERS) if source == "float" else (object, DIGITS)),
    )
    for source in ("float", "string")
    for target in ("float", "int64", "string")
    for form in ("DENSE", "SPARSE")
}


# onnxruntime's Python binding cannot send a map of strings.
FROM_DIGITS = {
    "strings": [[" 4", ""], ["", "8"]],
    "string_float_DENSE": [[-2.75, 15, 4], [8]],
    "string_float_SPARSE": [[-2.75, 0, 0, 15, 0], [0, 8, 0, 0, 0]],
    "string_int64_DENSE": [[-2, 15, 4], [8]],
    "string_int64_SPARSE": [[-2, 0, 0, 15, 0], [0, 8, 0, 0, 0]],
    "string_string_DENSE": [["-2.75", "15", " 4"], ["8"]],
    "string_string_SPARSE": [["-2.75", "0.f", "0.f", "15", "0.f"], ["0.f", "8", "0.f", "0.f", "0.f"]],
}


def as_tensors(maps, dtype):
    keys = np.array([list(each) for each in maps])
    values = np.array([list(each.values()) for each in maps], dtype)
    return {"m.keys": keys.astype(object) if keys.dtype.kind == "U" else keys, "m.values": values}


def test_maps_give_onnxruntimes_answers_alone_and_together(serve):
    models = {name: model for name, (model, _, _) in MAPS.items()}
    alone = serve(models)
    together = serve(models, {"batching.max_delay": "10s", "batching.max_batch_size": 2})
    for name, (model, dtype, maps) in MAPS.items():
        requests = [as_tensors([each], dtype) for each in maps]
        for each, request, reply in zip(maps, requests, together.infer_at_once(name, requests), strict=True):
            answer = alone.infer(name, request)
            if name in FROM_DIGITS:
                assert answer["y"].tolist() == [FROM_DIGITS[name][maps.index(each)]]
            else:
                assert_close(answer, {"y": Oracle(model).session.run(None, {"m": each})[0]}, 0)
            assert_same_bits(reply.outputs(), answer)


@pytest.mark.parametrize("triton", [tritonclient.http, tritonclient.grpc])
def test_tritonclient_sends_several_maps(serve, triton):
    server = serve({"m": WORD_COUNTS}, tcp=True)
    keys = triton.InferInput("m.keys", [2, 2], "BYTES")
    values = triton.InferInput("m.values", [2, 2], "FP32")
    keys.set_data_from_numpy(np.array([["a", "é"], ["b", ""]], object))
    values.set_data_from_numpy(np.float32([[1, 2], [3, 0]]))

    with triton.InferenceServerClient(server.address) as client:
        assert client.infer("m", [keys, values]).as_numpy("y").tolist() == [[0, 2, 1, 0], [3, 0, 0, 3]]


def test_one_map_in_json_needs_no_batch_axis(serve):
    request = {"m.keys": np.array(["a", "a"], object), "m.values": np.float32([1, 2])}
    assert serve({"m": WORD_COUNTS}).infer("m", request, binary=False)["y"].tolist() == [0, 0, 2, 0]


@pytest.mark.parametrize(
    ("keys", "values", "message"),
    [
        ([1, 2], ["1"], "a value for each key"),
        ([1, 1], ["1", "2"], "key 1 is given twice"),
        ([-1], ["1"], "key -1 is negative"),
        ([1], ["x"], "'x' is not a number"),
    ],
)
def test_a_bad_map_is_refused(serve, keys, values, message):
    server = serve({"m": MAPS["string_float_SPARSE"][0]})
    with pytest.raises(InferError, match=f"400: .*{message}"):
        server.infer("m", {"m.keys": np.int64([keys]), "m.values": np.array([values], object)})


def test_another_reader_of_a_map_is_refused_at_load(tmp_path):
    model = model_from_text("(map(int64, float) m) => (int64[?] y) { y = Shape(m) }")
    (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
    result = run_batchd("check", tmp_path / "m.onnx")
    assert "input 'm' is a map, and only DictVectorizer and CastMap" in result.stderr + result.stdout
