"""Networks for speech, after the papers that they are named for."""

from itertools import pairwise
from typing import Any

import torch
import transformers
from torch import nn
from torch.nn import functional

from tools.export.broad.recipes import FirstOutput, Recipe, recipe


def tdnn(inputs: int, outputs: int, size: int = 1, dilation: int = 1) -> Any:
    padding = {"padding": size // 2 * dilation, "padding_mode": "reflect"} if size > 1 else {}
    conv = nn.Conv1d(inputs, outputs, size, dilation=dilation, **padding)
    return nn.Sequential(conv, nn.ReLU(), nn.BatchNorm1d(outputs))


class EcapaBlock(nn.Module):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.first, self.last = tdnn(width, width), tdnn(width, width)
        self.scales = nn.ModuleList(tdnn(width // 8, width // 8, 3, dilation) for _ in range(7))
        self.gate = nn.Sequential(nn.Conv1d(width, 64, 1), nn.ReLU(), nn.Conv1d(64, width, 1), nn.Sigmoid())

    def forward(self, x: Any) -> Any:
        parts = list(self.first(x).chunk(8, 1))
        for i, scale in enumerate(self.scales, 1):
            parts[i] = scale(parts[i] + parts[i - 1] if i > 1 else parts[i])
        y = self.last(torch.cat(parts, 1))
        return x + y * self.gate(y.mean(2, keepdim=True))


class Ecapa(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.merge = tdnn(80, 256, 5), tdnn(768, 768)
        self.blocks = nn.ModuleList(EcapaBlock(256, dilation) for dilation in (2, 3, 4))
        self.weights = nn.Sequential(tdnn(768, 128), nn.Tanh(), nn.Conv1d(128, 768, 1), nn.Softmax(2))
        self.embedding = nn.Linear(1536, 192)

    def forward(self, x: Any) -> Any:
        x = self.first(x.transpose(1, 2))
        x = self.merge(torch.cat([x := block(x) for block in self.blocks], 1))
        weights = self.weights(x)
        mean = (weights * x).sum(2)
        deviation = (weights * (x - mean[..., None]).pow(2)).sum(2).clamp(1e-12).sqrt()
        return self.embedding(torch.cat([mean, deviation], 1))


class Denoiser(nn.Module):
    """A convolutional recurrent network that masks a spectrogram."""

    def __init__(self) -> None:
        super().__init__()
        widths = list(pairwise([2, 16, 32, 32]))
        shape: dict[str, Any] = {"kernel_size": (1, 5), "stride": (1, 2), "padding": (0, 2), "groups": 2}
        self.down = nn.ModuleList(
            nn.Sequential(nn.Conv2d(a, b, **shape), nn.BatchNorm2d(b), nn.PReLU()) for a, b in widths
        )
        self.up = nn.ModuleList(
            nn.Sequential(nn.ConvTranspose2d(b, a, **shape), nn.BatchNorm2d(a), nn.PReLU())
            for a, b in reversed(widths)
        )
        self.gru, self.project = nn.GRU(32 * 33, 128, 2, batch_first=True), nn.Linear(128, 32 * 33)

    def forward(self, spectrum: Any) -> Any:
        x = spectrum
        skips = [x := down(x) for down in self.down]
        x = self.project(self.gru(x.transpose(1, 2).flatten(2))[0]).unflatten(2, (32, 33)).transpose(1, 2)
        for up, skip in zip(self.up, reversed(skips), strict=True):
            x = up(x + skip)
        return spectrum * x.tanh()


class HifiGan(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Conv1d(80, 128, 7, padding=3), nn.Conv1d(16, 1, 7, padding=3)
        stages = [(64, 8), (32, 8), (16, 4)]
        self.up = nn.ModuleList(nn.ConvTranspose1d(2 * c, c, 2 * rate, rate, rate // 2) for c, rate in stages)
        self.fields = nn.ModuleList(
            nn.ModuleList(nn.Conv1d(c, c, size, dilation=d, padding=size // 2 * d) for size, d in pairs)
            for c, _ in stages
            for pairs in [[(3, 1), (3, 2)], [(5, 2), (5, 6)], [(7, 3), (7, 12)]]
        )

    def forward(self, x: Any) -> Any:
        def through(convs: Any, x: Any) -> Any:
            for conv in convs:
                x = x + conv(functional.leaky_relu(x, 0.1))
            return x

        x = self.first(x)
        for i, up in enumerate(self.up):
            x = up(functional.leaky_relu(x, 0.1))
            a, b, c = (through(convs, x) for convs in self.fields[3 * i : 3 * i + 3])
            x = (a + b + c) / 3
        return self.last(functional.leaky_relu(x)).tanh()


_ENCODER: dict[str, Any] = {
    "vocab_size": 32,
    "hidden_size": 256,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "intermediate_size": 1024,
}


def wav2vec2() -> Any:
    return FirstOutput(
        transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(conv_dim=[128] * 7, **_ENCODER))
    )


def conformer() -> Any:
    """Transformer-XL's attention, as in NeMo, behind one convolution that cuts the samples into frames."""
    config = transformers.Wav2Vec2ConformerConfig(
        conv_dim=[80], conv_kernel=[400], conv_stride=[320], hidden_act="swish", **_ENCODER
    )
    config.max_source_positions = 256
    return FirstOutput(transformers.Wav2Vec2ConformerForCTC(config))


RECIPES: dict[str, Recipe] = {
    "wav2vec2": recipe(wav2vec2, x=(32000,)),
    "ecapa": recipe(Ecapa, x=(200, 80)),
    "conformer": recipe(conformer, x=(48000,)),
    "hifigan": recipe(HifiGan, x=(80, 64)),
    "denoiser": recipe(Denoiser, x=(2, 100, 257)),
}
