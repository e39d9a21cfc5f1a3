"""Exports real-size models into the cache: `./dev export real_size [NAME]...`."""

import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import timm
import torch
import torchvision
import transformers
import xgboost
from huggingface_hub import hf_hub_download

from tools.export import EXPORTS
from tools.export.detectors import export_detector
from tools.export.exporters import export_booster, export_image_model, export_text_model, export_torch
from tools.harness.hub import HUB_CACHE


def pretrained_timm(name: str, path: Path, dynamo: bool) -> None:
    export_image_model(timm.create_model(name, pretrained=True, cache_dir=HUB_CACHE), 224, path, dynamo)


def mobilenet_v3(path: Path) -> None:
    """Random weights, with batch statistics measured so that the activations keep a realistic size."""
    model = timm.create_model("mobilenetv3_large_100", bn_momentum=1.0)
    model(torch.randn(4, 3, 224, 224))
    export_image_model(model, 224, path, dynamo=True)


def dinov2(path: Path) -> None:
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small", cache_dir=HUB_CACHE)
    export_image_model(model, 224, path, dynamo=True, outputs=["last_hidden_state", "pooler_output"])


def image_classifier(name: str, path: Path) -> None:
    """In optimum's layout, with the two settings files as they are published."""
    model = transformers.AutoModelForImageClassification.from_pretrained(name, cache_dir=HUB_CACHE)
    example = (torch.randn(2, 3, 224, 224), {0: "batch_size"})
    export_torch(model, {"pixel_values": example}, path, dynamo=False, outputs=["logits"])
    for file in ("config.json", "preprocessor_config.json"):
        shutil.copyfile(hf_hub_download(name, file, cache_dir=HUB_CACHE), path.with_name(file))


def detector(name: str, path: Path, **options: int) -> None:
    """Random weights, on images of half the usual side."""
    sizes = {"min_size": 400, "max_size": 666, "rpn_post_nms_top_n_test": 300}
    export_detector(torchvision.models.get_model(name, weights_backbone=None, **sizes, **options), 400, path)


def text(task: str, name: str, path: Path, dynamo: bool) -> None:
    """An empty `task` is the model without a head."""
    model_class = getattr(transformers, f"AutoModelFor{task}" if task else "AutoModel")
    export_text_model(model_class.from_pretrained(name, cache_dir=HUB_CACHE), path, dynamo)


def boosted(kind: type, trees: int, path: Path, **options: int) -> None:
    """A classifier of 30 features. Noisy labels make the trees grow to their full depth."""
    random = np.random.default_rng(0)
    x = random.standard_normal((20_000, 30), np.float32)
    score = np.sin(x @ random.standard_normal((30, 8)) / 3).sum(axis=1) + x[:, 0] * x[:, 1]
    y = score + random.standard_normal(len(x)) > 0
    export_booster(kind(n_estimators=trees, n_jobs=1, **options).fit(x, y.astype(int)), 30, path)


MODELS: dict[str, Callable[[Path], None]] = {
    "resnet18": partial(pretrained_timm, "resnet18.a1_in1k", dynamo=True),
    "xgboost_300": partial(boosted, xgboost.XGBClassifier, 300, max_depth=6),
    "xgboost_500": partial(boosted, xgboost.XGBClassifier, 500),
    "lightgbm_500": partial(boosted, lightgbm.LGBMClassifier, 500, verbose=-1),
    "distilbert_sst2": partial(
        text,
        "SequenceClassification",
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        dynamo=True,
    ),
    "bert_ner": partial(text, "TokenClassification", "dslim/bert-base-NER", dynamo=False),
    "ms_marco": partial(text, "SequenceClassification", "cross-encoder/ms-marco-MiniLM-L6-v2", dynamo=True),
    "all_minilm": partial(text, "", "sentence-transformers/all-MiniLM-L6-v2", dynamo=True),
    "all_mpnet": partial(text, "", "sentence-transformers/all-mpnet-base-v2", dynamo=True),
    "modernbert_embed": partial(text, "", "nomic-ai/modernbert-embed-base", dynamo=True),
    "resnet50": partial(pretrained_timm, "resnet50.a1_in1k", dynamo=False),
    "hub_resnet50": partial(image_classifier, "microsoft/resnet-50"),
    "hub_vit": partial(image_classifier, "google/vit-base-patch16-224"),
    "dinov2_small": dinov2,
    "mobilenet_v3": mobilenet_v3,
    "faster_rcnn": partial(detector, "fasterrcnn_resnet50_fpn", box_detections_per_img=20),
    "mask_rcnn": partial(detector, "maskrcnn_resnet50_fpn", box_detections_per_img=10),
}


def main() -> None:
    EXPORTS.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[1:] or MODELS:
        torch.manual_seed(0)
        # An export that is interrupted must not look finished.
        with tempfile.TemporaryDirectory(dir=EXPORTS) as scratch:
            folder = Path(scratch) / name
            folder.mkdir()
            MODELS[name](folder / "model.onnx")
            shutil.rmtree(EXPORTS / name, ignore_errors=True)
            print("exported", folder.rename(EXPORTS / name), flush=True)


main()
