"""Models downloaded from the Hugging Face hub, kept in the project's cache folder."""

import os
from pathlib import Path

from huggingface_hub import hf_hub_download, try_to_load_from_cache

CACHE = Path(os.environ.get("BATCHD_CACHE", Path.home() / ".cache/batchd"))
HUB_CACHE = CACHE / "hub"


def download(repository: str, file: str) -> Path:
    cached = try_to_load_from_cache(repository, file, cache_dir=HUB_CACHE)
    return Path(cached if isinstance(cached, str) else hf_hub_download(repository, file, cache_dir=HUB_CACHE))


def minilm(file: str = "model.onnx") -> Path:
    return download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}")
