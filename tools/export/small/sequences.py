"""Models written in plain PyTorch: recurrent ones, bags of embeddings and others over tokens."""

from collections.abc import Callable
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tools.export.exporters import Axes, export_torch
from tools.export.small import Recipes, randomised


class Recurrent(nn.Module):
    def __init__(self, cell: Any, **options: Any) -> None:
        super().__init__()
        self.embed = nn.Embedding(64, 10)
        self.cell = cell(10, 12, batch_first=True, **options)
        self.head = nn.Linear(24 if self.cell.bidirectional else 12, 3)

    def forward(self, input_ids: Any) -> Any:
        return self.head(self.cell(self.embed(input_ids))[0])


class Packed(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(64, 10)
        self.cell = nn.LSTM(10, 12, batch_first=True, bidirectional=True)

    def forward(self, input_ids: Any, lengths: Any) -> Any:
        packed = nn.utils.rnn.pack_padded_sequence(self.embed(input_ids), lengths, True, enforce_sorted=False)
        return nn.utils.rnn.pad_packed_sequence(self.cell(packed)[0], True)[0]


class Bags(nn.Module):
    def __init__(self, mode: str) -> None:
        super().__init__()
        self.bag = nn.EmbeddingBag(64, 10, mode=mode)
        self.head = nn.Linear(10, 3)

    def forward(self, input_ids: Any) -> Any:
        return self.head(self.bag(input_ids)).sigmoid()


class OffsetBags(Bags):
    def forward(self, items: Any, offsets: Any) -> Any:  # type: ignore[override]
        return self.head(self.bag(items, offsets)).sigmoid()


class TextConvolution(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(64, 10)
        self.filters = nn.ModuleList(nn.Conv1d(10, 6, width, padding="same") for width in (2, 3, 5))

    def forward(self, input_ids: Any) -> Any:
        channels = self.embed(input_ids).transpose(1, 2)
        return torch.cat([f(channels).relu().amax(dim=2) for f in self.filters], dim=1)


class SentenceEncoder(nn.Module):
    """torch.nn's own transformer, with masked mean pooling and a normalised result."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(64, 16)
        self.layer = nn.TransformerEncoderLayer(16, 2, 24, batch_first=True, norm_first=True)

    def forward(self, input_ids: Any, attention_mask: Any) -> Any:
        states = self.layer(self.embed(input_ids), src_key_padding_mask=attention_mask == 0)
        weights = attention_mask.unsqueeze(-1).float()
        return nn.functional.normalize((states * weights).sum(1) / weights.sum(1).clamp(min=1e-9))


class LegacyBert(nn.Module):
    """BERT as transformers 4 spelled it, which is the spelling that onnxruntime's optimiser fuses."""

    def __init__(self) -> None:
        super().__init__()
        self.words, self.positions, self.types = (nn.Embedding(count, 24) for count in (64, 48, 2))
        self.query, self.key, self.value, self.output = (nn.Linear(24, 24) for _ in range(4))
        self.up, self.down = nn.Linear(24, 40), nn.Linear(40, 24)
        self.norms = nn.ModuleList(nn.LayerNorm(24) for _ in range(3))
        self.register_buffer("position_ids", torch.arange(48).unsqueeze(0))

    def attend(self, states: Any, mask: Any) -> Any:
        def heads(x: Any) -> Any:
            return x.view(*x.size()[:-1], 2, 12).permute(0, 2, 1, 3)

        scores = heads(self.query(states)) @ heads(self.key(states)).transpose(-1, -2) / 12**0.5 + mask
        context = (scores.softmax(-1) @ heads(self.value(states))).permute(0, 2, 1, 3).contiguous()
        return self.output(context.view(*context.size()[:-2], 24))

    def forward(self, input_ids: Any, attention_mask: Any, token_type_ids: Any) -> Any:
        mask = (1.0 - attention_mask[:, None, None, :].float()) * torch.finfo(torch.float32).min
        positions = self.positions(self.position_ids[:, : input_ids.size(1)])
        states = self.norms[0](self.words(input_ids) + self.types(token_type_ids) + positions)
        states = self.norms[1](self.attend(states, mask) + states)
        return self.norms[2](self.down(nn.functional.gelu(self.up(states))) + states)


def export(build: Callable[[], Any], path: Path, dynamo: bool, **options: Any) -> None:
    by_token = {0: "batch", 1: "tokens"}
    examples: dict[str, tuple[Any, Axes]] = {
        "input_ids": (torch.randint(64, (3, 7)), by_token),
        "attention_mask": (torch.ones(3, 7, dtype=torch.int64), by_token),
        "token_type_ids": (torch.zeros(3, 7, dtype=torch.int64), by_token),
        "lengths": (torch.tensor([4, 7, 2]), {0: "batch"}),
        "items": (torch.randint(64, (9,)), {0: "items"}),
        "offsets": (torch.tensor([0, 2, 6]), {0: "batch"}),
    }
    model = randomised(build())
    inputs = {name: examples[name] for name in signature(model.forward).parameters}
    export_torch(model, inputs, path, dynamo, **options)


ts = partial(export, dynamo=False)
dynamo = partial(export, dynamo=True)

RECIPES: Recipes = {
    "lstm_ts": partial(ts, partial(Recurrent, nn.LSTM, num_layers=2, bidirectional=True)),
    "lstm_dynamo": partial(dynamo, partial(Recurrent, nn.LSTM)),
    "lstm_packed_ts": partial(ts, Packed),
    "gru_ts": partial(ts, partial(Recurrent, nn.GRU, bidirectional=True)),
    "rnn_ts": partial(ts, partial(Recurrent, nn.RNN, nonlinearity="relu")),
    "bag_mean_ts": partial(ts, partial(Bags, "mean")),
    "bag_offsets_max_ts": partial(ts, partial(OffsetBags, "max")),
    "bag_offsets_sum_dynamo": partial(dynamo, partial(OffsetBags, "sum")),
    "text_cnn_ts": partial(ts, TextConvolution),
    "sentence_encoder_dynamo": partial(dynamo, SentenceEncoder),
    "legacy_bert_ts_opset12": partial(ts, LegacyBert, opset_version=12),
}
