"""Every test here has a hub and a cache of its own, and none of the user's settings for them."""

import os
import re

import pytest

from tools.harness.mock_hub import MockHub


@pytest.fixture(autouse=True)
def hub(request, tmp_path, monkeypatch):
    for name in list(os.environ):
        if re.match(r"(?i)hf_|hugging_?face|transformers_|xdg_cache|\w+_proxy$|ssl_cert|\w+_ca_bundle", name):
            monkeypatch.delenv(name)
    with MockHub(mirror=getattr(request, "param", None) == "mirror") as mock:
        monkeypatch.setenv("HOME", str(tmp_path / "home"))
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("HF_ENDPOINT", mock.url)
        yield mock
