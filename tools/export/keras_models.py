"""`./dev export keras_models [NAME]...`: tiny Keras models through tf2onnx, for the tests."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf2onnx
from keras import layers

FOLDER = Path(__file__).parents[2] / "tests/e2e/support/exports"


def chain(x: Any, *steps: Any) -> Any:
    return keras.Sequential([x, *steps])


def cnn() -> Any:
    return chain(
        keras.Input((16, 16, 3), name="x"),
        layers.Rescaling(0.5, -1),
        layers.Conv2D(8, 3, strides=2, padding="same"),
        layers.BatchNormalization(),
        layers.ReLU(6),
        layers.SeparableConv2D(8, 3, padding="same", activation="swish"),
        layers.Conv2DTranspose(6, 3, strides=2, padding="same", activation="elu"),
        layers.MaxPooling2D(),
        layers.UpSampling2D(interpolation="bilinear"),
        layers.GlobalAveragePooling2D(),
        layers.Dense(4, activation="softmax"),
    )


def masked_rnn() -> Any:
    ids, mask = (keras.Input((None,), dtype="int64", name=name) for name in ("input_ids", "attention_mask"))
    x = layers.Embedding(64, 6, mask_zero=True)(ids * mask)
    x = layers.LSTM(5, return_sequences=True)(x)
    return keras.Model([ids, mask], layers.Dense(3)(layers.GRU(4, go_backwards=True)(x)))


def audio() -> Any:
    return chain(
        keras.Input((120, 1), name="x"),
        layers.STFTSpectrogram("magnitude", frame_length=24, frame_step=8, fft_length=32),
        layers.Conv1D(8, 3, padding="causal", dilation_rate=2, activation="relu"),
        layers.LayerNormalization(),
        layers.Conv1DTranspose(4, 4, strides=2),
        layers.GlobalMaxPooling1D(),
        layers.Dense(3),
    )


RECIPES: dict[str, Callable[[], Any]] = {
    "keras_cnn": cnn,
    "keras_masked_rnn": masked_rnn,
    "keras_audio": audio,
}


def export(model: Any, path: Path) -> None:
    """Fresh models have zero biases and unit scales, which would hide a wrong operator."""
    for weight in model.weights:
        if len(weight.shape) == 1 and "float" in weight.dtype:
            weight.assign(weight + np.random.uniform(-0.3, 0.3, weight.shape))
    ports = [tf.TensorSpec(port.shape, port.dtype, port.name) for port in model.inputs]
    function = tf.function(lambda *inputs: model(list(inputs) if len(inputs) > 1 else inputs[0]))
    tf2onnx.convert.from_function(function, ports, opset=17, output_path=str(path))


def main() -> None:
    for name in sys.argv[1:] or RECIPES:
        keras.utils.set_random_seed(0)
        export(RECIPES[name](), FOLDER / f"{name}.onnx")
        print("exported", name, flush=True)


if __name__ == "__main__":
    main()
