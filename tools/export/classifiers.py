"""Tiny classifiers and their own libraries' answers, kept in tests/e2e/support/classifiers.

Run `python -m tools.export.classifiers` in the export environment.
tests/e2e/operators/test_classifiers.py serves them.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import catboost
import lightgbm
import numpy as np
import xgboost
from skl2onnx import to_onnx
from sklearn import ensemble, linear_model, svm, tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.multiclass import OneVsOneClassifier

from tools.export.exporters import export_booster
from tools.harness import ROOT, normal
from tools.harness.tensors import Array

FOLDER = ROOT / "tests/e2e/support/classifiers"
FEATURES = 3

_x = normal(60, FEATURES)
_score = _x[:, 0] + _x[:, 1] * _x[:, 2] / 2
TWO = (_score > 0).astype(np.int64)
MOSTLY_ONES = ((_x[:, 0] > 0) | (np.arange(len(_x)) % 3 > 0)).astype(np.int64)
THREE = np.digitize(_score, [-0.5, 0.5])
NAMES = np.array(["no", "yes"])[TWO]
QUERIES = normal(16, FEATURES, seed=1)

_few = {"n_estimators": 3, "max_depth": 2}
_stump = {"n_estimators": 1, "max_depth": 1}
_lightgbm = {"verbose": -1, "min_child_samples": 5}
_catboost = {"verbose": False, "allow_writing_files": False}


def recipes() -> Iterator[tuple[str, Any, Array]]:
    """A name that ends in `raw` is exported with its margins in place of probabilities."""
    # Every leaf of these is positive, and some margins lie between 0 and 0.5.
    yield (
        "xgboost_positive_leaves",
        xgboost.XGBClassifier(base_score=0.1, learning_rate=0.25, reg_lambda=0, **_stump),
        MOSTLY_ONES,
    )
    yield "lightgbm_positive_leaves", lightgbm.LGBMClassifier(**_stump, **_lightgbm), (_score > -0.3) * 1
    for name in ["boosting_positive_leaves", "boosting_positive_leaves_raw"]:
        yield name, ensemble.GradientBoostingClassifier(init="zero", **_stump), MOSTLY_ONES
    for kind, targets in [("two", TWO), ("three", THREE)]:
        models = {
            "xgboost": xgboost.XGBClassifier(**_few),
            "lightgbm": lightgbm.LGBMClassifier(**_few, **_lightgbm),
            "catboost": catboost.CatBoostClassifier(**_few, **_catboost),
            "tree": tree.DecisionTreeClassifier(max_depth=2),
            "forest": ensemble.RandomForestClassifier(**_few),
            "boosting": ensemble.GradientBoostingClassifier(**_few),
            "boosting_raw": ensemble.GradientBoostingClassifier(**_few),
            "histogram": ensemble.HistGradientBoostingClassifier(max_iter=3),
            "adaboost": ensemble.AdaBoostClassifier(n_estimators=3),
            "logistic": linear_model.LogisticRegression(),
            "logistic_raw": linear_model.LogisticRegression(),
            "ridge": linear_model.RidgeClassifier(),
            "linear_svc": svm.LinearSVC(),
            "svc": svm.SVC(),
            "svc_platt": svm.SVC(probability=True),
            "svc_calibrated": CalibratedClassifierCV(svm.SVC(), ensemble=False),
            "svc_one_vs_one": OneVsOneClassifier(svm.SVC()),
        }
        for name, model in models.items():
            yield f"{kind}_{name}", model, targets
    yield "xgboost_hinge", xgboost.XGBClassifier(objective="binary:hinge", **_few), TWO
    yield "xgboost_softmax", xgboost.XGBClassifier(objective="multi:softprob", num_class=2, **_few), TWO
    yield "xgboost_forest", xgboost.XGBRFClassifier(**_few), TWO
    yield "lightgbm_names", lightgbm.LGBMClassifier(**_few, **_lightgbm), NAMES
    yield (
        "catboost_softmax",
        catboost.CatBoostClassifier(loss_function="MultiClass", **_few, **_catboost),
        TWO,
    )
    yield (
        "catboost_from_average",
        catboost.CatBoostClassifier(boost_from_average=True, **_few, **_catboost),
        MOSTLY_ONES,
    )
    yield "boosting_names", ensemble.GradientBoostingClassifier(**_few), NAMES
    yield "one_class", ensemble.RandomForestClassifier(**_few), TWO * 0 + 7


def export(model: Any, is_raw: bool, path: Path) -> None:
    if isinstance(model, catboost.CatBoost):
        model.save_model(str(path), format="onnx")
    elif isinstance(model, xgboost.XGBModel | lightgbm.LGBMModel):
        export_booster(model, FEATURES, path)
    else:
        options = {"raw_scores": True} if is_raw else None
        exported = to_onnx(model, _x[:1], path.stem, target_opset={"": 21, "ai.onnx.ml": 3}, options=options)
        path.write_bytes(exported.SerializeToString())


def scores_of(model: Any, is_raw: bool) -> Array:
    """A binary classifier's margins are one column."""
    has_probabilities = hasattr(model, "predict_proba") and not is_raw
    scores = model.predict_proba(QUERIES) if has_probabilities else model.decision_function(QUERIES)
    return np.asarray(scores, np.float64).reshape(len(QUERIES), -1)


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    answers = {}
    for name, model, targets in recipes():
        np.random.seed(0)
        is_raw = name.endswith("_raw")
        export(model.fit(_x, targets), is_raw, FOLDER / f"{name}.onnx")
        labels = model.predict(QUERIES)
        if labels.shape == (len(QUERIES), 2):  # XGBoost marks the class of a two-class softmax
            labels = labels.argmax(axis=1)
        answers[name] = {
            "labels": labels.ravel().tolist(),
            "scores": scores_of(model, is_raw).round(6).tolist(),
        }
    lines = ",\n".join(f'"{name}": {json.dumps(answer)}' for name, answer in answers.items())
    (FOLDER / "answers.json").write_text(f'{{"x": {QUERIES.tolist()}, "models": {{\n{lines}\n}}}}\n')


if __name__ == "__main__":
    main()
