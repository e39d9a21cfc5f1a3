"""Models of many kinds with seeded random weights, for `./dev bench broad`."""

import subprocess
from pathlib import Path

from tools.export import EXPORTS
from tools.harness import ROOT

FOLDER = EXPORTS / "broad"

KINDS = {
    "crnn": "OCR: convolutions, then LSTMs",
    "depth": "depth: a decoder with reflected pads",
    "hrnet": "pose: parallel resolutions",
    "esrgan": "super-resolution: dense blocks",
    "mixer": "MLP-Mixer",
    "res2net": "split and joined channels",
    "inception_next": "banded depthwise kernels",
    "xcit": "attention across channels",
    "diffusion": "a conditioned U-Net with attention",
    "siamese": "tracking: computed kernels",
    "video": "(2+1)-D convolutions",
    "pointnet": "point clouds",
    "dgcnn": "point clouds: nearest neighbours",
    "wav2vec2": "speech from samples",
    "ecapa": "speaker embeddings",
    "conformer": "speech: relative positions",
    "hifigan": "a vocoder",
    "denoiser": "speech enhancement: GRUs",
    "gpt2": "a decoder's prefill",
    "t5": "an encoder with position biases",
    "deberta": "disentangled attention",
    "patchtst": "forecasting",
    "deepfm": "click prediction",
    "sklearn": "scaling, PCA and an SVM",
    "mobilenet_v2_int8": "static int8",
    "gpt2_int8": "dynamic int8",
    "depth_fp16": "float16",
}


def exported_with_request(name: str) -> tuple[Path, Path]:
    """All that are missing are exported on first use, since the exporters are slow to start."""
    if not (FOLDER / name).exists():
        missing = [name for name in KINDS if not (FOLDER / name).exists()]
        subprocess.run([ROOT / "dev", "export", "broad", *missing], check=True, stdout=2)
    return FOLDER / name / "model.onnx", FOLDER / name / "request.npz"
