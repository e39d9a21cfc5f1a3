"""Trains the example classifier and writes the files beside this script: `./dev export digits`."""

import json
from pathlib import Path

import numpy as np
from skl2onnx import to_onnx
from skl2onnx.common.data_types import FloatTensorType
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

HERE = Path(__file__).parent


def main() -> None:
    images, labels = load_digits(return_X_y=True)
    train_images, test_images, train_labels, test_labels = train_test_split(
        images.astype(np.float32), labels, test_size=0.2, random_state=0, stratify=labels
    )
    classifier = make_pipeline(StandardScaler(), MLPClassifier([64], max_iter=500, random_state=0))
    classifier.fit(train_images, train_labels)
    print(f"accuracy on {len(test_labels)} held-out images: {classifier.score(test_images, test_labels):.1%}")

    inputs = [("pixels", FloatTensorType([None, 64]))]
    model = to_onnx(classifier, name="digits", initial_types=inputs, options={"zipmap": False})
    (HERE / "digits.onnx").write_bytes(model.SerializeToString())
    np.savetxt(HERE / "held_out.csv", np.column_stack([test_labels, test_images]), "%d", ",")

    seven = test_images[test_labels == 7][0].astype(int).tolist()
    request = {"inputs": [{"name": "pixels", "shape": [1, 64], "datatype": "FP32", "data": seven}]}
    (HERE / "seven.json").write_text(json.dumps(request, separators=(",", ":")) + "\n")


main()
