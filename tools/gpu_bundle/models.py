"""The benchmark's models in plain PyTorch: all-MiniLM-L6-v2 with its pooling, and ResNet-18."""

# PyTorch is not installed where mypy runs.
# mypy: disallow-subclassing-any=False

from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.nn import functional

WIDTH, HEADS, VOCABULARY = 384, 12, 30522


class EncoderLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.mix = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.expand, self.shrink = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.first_norm, self.second_norm = (nn.LayerNorm(WIDTH, 1e-12) for _ in range(2))

    def forward(self, x: Any, mask: Any) -> Any:
        rows, tokens = x.shape[:2]
        q, k, v = (
            part(x).view(rows, tokens, HEADS, WIDTH // HEADS).transpose(1, 2)
            for part in (self.query, self.key, self.value)
        )
        attended = functional.scaled_dot_product_attention(q, k, v, mask)
        x = self.first_norm(x + self.mix(attended.transpose(1, 2).reshape(rows, tokens, WIDTH)))
        return self.second_norm(x + self.shrink(functional.gelu(self.expand(x))))


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(512, WIDTH)
        self.norm = nn.LayerNorm(WIDTH, 1e-12)
        self.layers = nn.ModuleList(EncoderLayer() for _ in range(6))

    def forward(self, input_ids: Any, attention_mask: Any) -> Any:
        places = torch.arange(input_ids.shape[1], device=input_ids.device)
        x = self.norm(self.words(input_ids) + self.positions(places))
        kept = attention_mask.float()
        mask = (1 - kept[:, None, None, :]) * torch.finfo(torch.float32).min
        for layer in self.layers:
            x = layer(x, mask)
        return (x * kept[:, :, None]).sum(1) / kept.sum(1, keepdim=True)


def _convolution(channels: int, out_channels: int, size: int, stride: int) -> Any:
    return nn.Sequential(
        nn.Conv2d(channels, out_channels, size, stride, size // 2, bias=False), nn.BatchNorm2d(out_channels)
    )


class Block(nn.Module):
    def __init__(self, channels: int, out_channels: int) -> None:
        super().__init__()
        stride = out_channels // channels
        self.first = _convolution(channels, out_channels, 3, stride)
        self.second = _convolution(out_channels, out_channels, 3, 1)
        self.shortcut = _convolution(channels, out_channels, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: Any) -> Any:
        return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()


def resnet() -> Any:
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [_convolution(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)]
    return nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head)


def weights_of(model: Any) -> Iterator[tuple[str, Any]]:
    """In the order in which they follow one another in the file beside the graph."""
    return ((name, value) for name, value in model.state_dict().items() if value.is_floating_point())


def with_random_weights(name: str) -> Any:
    """No two weights are equal, since the exporter would keep only one of them."""
    torch.manual_seed(0)
    model = {"encoder": Encoder, "resnet": resnet}[name]().eval()
    for _, value in weights_of(model):
        if value.dim() == 1:
            value.add_(0.1 * torch.rand_like(value))
        elif value.dim() == 4:
            nn.init.kaiming_normal_(value)
    return model
