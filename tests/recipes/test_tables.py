"""The recipes for scikit-learn and the boosting libraries."""

from pathlib import Path

import catboost
import lightgbm
import numpy as np
import pandas
import pytest
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from tools.harness import Server, normal
from tools.harness.recipes import recipe

X = normal(400, 30)
SCORES = X[:, :3] + X[:, 3:6] * X[:, 6:9]
TARGETS = {"two classes": (SCORES[:, 0] > 0).astype(int), "three classes": SCORES.argmax(axis=1)}


def answers(name, inputs, **options):
    """`inputs` are by name, or else the model's only one."""
    with Server(Path(f"{name}.onnx")) as server:
        if not isinstance(inputs, dict):
            inputs = {server.client.get(f"/v2/models/{name}").json()["inputs"][0]["name"]: inputs}
        return list(server.infer(name, inputs, **options).values())


def check_classifier(answer, model, x):
    labels, probabilities = answer
    np.testing.assert_allclose(probabilities, model.predict_proba(x), atol=1e-5)
    np.testing.assert_array_equal(labels, np.ravel(model.predict(x)))


@pytest.mark.parametrize("targets", TARGETS)
@pytest.mark.parametrize("last", [LogisticRegression(), RandomForestClassifier(9, random_state=0)], ids=str)
def test_a_pipeline_gives_scikit_learns_answers(run, last, targets):
    x, unseen = X.astype(float), normal(200, 30, seed=1)
    pipeline = make_pipeline(StandardScaler(), last).fit(x, TARGETS[targets])

    run(recipe("docs/models.md", "import skl2onnx"), pipeline=pipeline, x=x)

    check_classifier(answers("pipeline", unseen), pipeline, unseen)


def test_each_column_of_a_frame_becomes_an_input(run):
    cities = np.array(["Oslo", "São Paulo", "東京"], object)[TARGETS["three classes"]]
    frame = pandas.DataFrame({"age": X[:, 0].astype(float), "seats": np.arange(len(X)) % 5, "city": cities})
    columns = make_column_transformer((StandardScaler(), ["age", "seats"]), (OneHotEncoder(), ["city"]))
    pipeline = make_pipeline(columns, LogisticRegression()).fit(frame, TARGETS["two classes"])
    of_arrays = LogisticRegression().fit(X, TARGETS["two classes"])
    names = run(recipe("docs/models.md", "import skl2onnx"), pipeline=of_arrays, x=X)

    run(recipe("docs/models.md", "frame[:1]"), **names | {"pipeline": pipeline, "frame": frame})

    inputs = {name: frame[[name]].to_numpy(object if name == "city" else np.float32) for name in frame}
    check_classifier(answers("pipeline", inputs), pipeline, frame)


def with_gaps(x):
    return np.where(normal(*x.shape, seed=2) > 1, np.nan, x)


@pytest.mark.parametrize("trees", [2, 30])
@pytest.mark.parametrize("targets", [*TARGETS, "values"])
def test_boosted_trees_give_their_librarys_answers_with_values_missing(run, targets, trees):
    kind = "Regressor" if targets == "values" else "Classifier"
    models = {
        "xgboost": getattr(xgboost, f"XGB{kind}")(n_estimators=trees, n_jobs=1),
        "lightgbm": getattr(lightgbm, f"LGBM{kind}")(n_estimators=trees, n_jobs=1, verbose=-1),
        "catboost": getattr(catboost, f"CatBoost{kind}")(n_estimators=trees, thread_count=1, verbose=False),
    }
    for model in models.values():
        model.fit(with_gaps(X), TARGETS.get(targets, SCORES[:, 0]))
    unseen = with_gaps(normal(200, 30, seed=1))

    boosters = {"booster": models["xgboost"], "gbm": models["lightgbm"], "cat": models["catboost"]}
    run(recipe("docs/models.md", "convert_xgboost"), **boosters)

    for name, model in models.items():
        answer = answers(name, unseen, binary=False)
        if targets == "values":
            np.testing.assert_allclose(answer[0].ravel(), model.predict(unseen), atol=1e-5, err_msg=name)
        else:
            check_classifier(answer, model, unseen)
