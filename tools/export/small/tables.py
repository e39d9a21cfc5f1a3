"""scikit-learn and the boosting libraries, on six features. Models named `missing` are sent NaNs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import catboost
import lightgbm
import numpy as np
import pandas
import xgboost
from skl2onnx import to_onnx
from sklearn import compose, decomposition, ensemble, impute, linear_model, svm
from sklearn import preprocessing as prep
from sklearn.calibration import CalibratedClassifierCV
from sklearn.cluster import KMeans
from sklearn.feature_selection import SelectKBest
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline

from tools.export.exporters import export_booster
from tools.export.small import Recipes
from tools.harness import normal
from tools.harness.tensors import Array

FEATURES = 6

_x = normal(300, FEATURES)
_scores = _x @ normal(FEATURES, 3) + _x[:, :3] * _x[:, 3:]
VALUES = _scores[:, 0]
TWO_CLASSES = (VALUES > 0).astype(np.int64)
THREE_CLASSES = _scores.argmax(axis=1)
NAMES = np.array(["low", "médium", "high"])[THREE_CLASSES]


def features_for(path: Path) -> Array:
    return np.where(normal(*_x.shape, seed=1) > 1, np.nan, _x) if "missing" in path.stem else _x


def pipeline(targets: Array | None, *steps: Any, dtype: type = np.float32) -> Callable[[Path], None]:
    def export(path: Path) -> None:
        x: Array = features_for(path).astype(dtype)
        model = make_pipeline(*steps).fit(x, targets)
        options = {"zipmap": False} if dtype is np.float64 else None  # ZipMap takes only float32
        exported = to_onnx(model, x[:1], path.stem, target_opset={"": 21, "ai.onnx.ml": 3}, options=options)
        path.write_bytes(exported.SerializeToString())

    return export


def columns(path: Path) -> None:
    """One input per column, with strings and integers among them."""
    frame = pandas.DataFrame({"age": features_for(path)[:, 0], "seats": THREE_CLASSES + TWO_CLASSES})
    frame["city"] = pandas.Series(np.random.choice(["Oslo", "São Paulo", "東京"], len(frame)), dtype=object)
    frame["plan"] = pandas.Series(np.random.choice(["free", "pro"], len(frame)), dtype=object)
    transformer = compose.make_column_transformer(
        (make_pipeline(impute.SimpleImputer(), prep.StandardScaler()), ["age"]),
        (prep.OneHotEncoder(handle_unknown="ignore"), ["city", "seats"]),
        (prep.OrdinalEncoder(), ["plan"]),
    )
    model = make_pipeline(transformer, linear_model.LogisticRegression()).fit(frame, NAMES)
    path.write_bytes(to_onnx(model, frame[:1], name=path.stem).SerializeToString())


def booster(model: Any, targets: Array, path: Path) -> None:
    model.fit(features_for(path), targets)
    if isinstance(model, catboost.CatBoost):
        model.save_model(str(path), format="onnx")
    else:
        export_booster(model, FEATURES, path)


_few = {"n_estimators": 8, "max_depth": 4}
_lightgbm = {**_few, "verbose": -1}
_catboost = {**_few, "verbose": False, "allow_writing_files": False}

RECIPES: Recipes = {
    "sk_columns_missing": columns,
    "sk_logistic": pipeline(TWO_CLASSES, prep.MinMaxScaler(), linear_model.LogisticRegression()),
    "sk_logistic_float64": pipeline(
        THREE_CLASSES, prep.RobustScaler(), linear_model.LogisticRegression(), dtype=np.float64
    ),
    "sk_polynomial_ridge": pipeline(
        _scores, decomposition.PCA(4), prep.PolynomialFeatures(), linear_model.Ridge()
    ),
    "sk_binned_sgd": pipeline(
        THREE_CLASSES, prep.KBinsDiscretizer(3, encode="onehot-dense"), linear_model.SGDClassifier("log_loss")
    ),
    "sk_ridge_classifier": pipeline(
        THREE_CLASSES, SelectKBest(k=4), prep.Normalizer(), linear_model.RidgeClassifier()
    ),
    "sk_svc": pipeline(NAMES, svm.SVC(kernel="poly")),
    "sk_svc_probabilities": pipeline(TWO_CLASSES, svm.SVC(probability=True)),
    "sk_svr": pipeline(VALUES, svm.SVR()),
    "sk_one_class_svm": pipeline(None, svm.OneClassSVM()),
    "sk_mlp_missing": pipeline(
        VALUES, impute.SimpleImputer(), MLPRegressor(hidden_layer_sizes=[12, 8], activation="tanh")
    ),
    "sk_naive_bayes": pipeline(THREE_CLASSES, GaussianNB()),
    "sk_neighbours": pipeline(THREE_CLASSES, KNeighborsClassifier()),
    "sk_kmeans": pipeline(None, KMeans(4)),
    "sk_calibrated": pipeline(TWO_CLASSES, CalibratedClassifierCV(svm.LinearSVC(), cv=2)),
    "sk_random_forest": pipeline(NAMES, ensemble.RandomForestClassifier(**_few)),
    "sk_extra_trees_outputs": pipeline(_scores, ensemble.ExtraTreesRegressor(**_few)),
    "sk_gradient_boosting": pipeline(THREE_CLASSES, ensemble.GradientBoostingClassifier(**_few)),
    "sk_histogram_missing": pipeline(VALUES, ensemble.HistGradientBoostingRegressor(max_iter=8)),
    "sk_adaboost": pipeline(THREE_CLASSES, ensemble.AdaBoostClassifier(n_estimators=4)),
    "sk_isolation_forest": pipeline(None, ensemble.IsolationForest(n_estimators=3, max_samples=32)),
    "xgboost_binary_missing": partial(booster, xgboost.XGBClassifier(**_few), TWO_CLASSES),
    "xgboost_multiclass": partial(booster, xgboost.XGBClassifier(**_few), THREE_CLASSES),
    "xgboost_poisson": partial(booster, xgboost.XGBRegressor(objective="count:poisson", **_few), VALUES**2),
    "lightgbm_binary": partial(booster, lightgbm.LGBMClassifier(**_lightgbm), TWO_CLASSES),
    "lightgbm_multiclass_missing": partial(booster, lightgbm.LGBMClassifier(**_lightgbm), NAMES),
    "lightgbm_regressor": partial(booster, lightgbm.LGBMRegressor(**_lightgbm), VALUES),
    "catboost_binary_missing": partial(booster, catboost.CatBoostClassifier(**_catboost), TWO_CLASSES),
    "catboost_multiclass": partial(booster, catboost.CatBoostClassifier(**_catboost), THREE_CLASSES),
    "catboost_regressor": partial(booster, catboost.CatBoostRegressor(**_catboost), VALUES),
}
