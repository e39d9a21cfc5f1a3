"""Networks for images, video and point clouds, after the papers that they are named for."""

from functools import partial
from itertools import pairwise
from typing import Any

import timm
import torch
from torch import nn
from torch.nn import functional
from torchvision.models.video import resnet as video

from tools.export.broad.recipes import Recipe, recipe


def block(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> Any:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2), nn.BatchNorm2d(outputs), nn.ReLU()
    )


class Crnn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        pools = [(2, 2), (2, 2), (2, 1), (2, 1)]
        stages = zip(pairwise([1, 32, 64, 128, 256]), pools, strict=True)
        self.features = nn.Sequential(*(nn.Sequential(block(*c), nn.MaxPool2d(pool)) for c, pool in stages))
        self.lstm = nn.LSTM(512, 128, 2, bidirectional=True)
        self.letters = nn.Linear(256, 97)

    def forward(self, x: Any) -> Any:
        columns = self.features(x).flatten(1, 2).permute(2, 0, 1)
        return self.letters(self.lstm(columns)[0]).transpose(0, 1).log_softmax(2)


class Depth(nn.Module):
    """Monodepth2's decoder."""

    def __init__(self) -> None:
        super().__init__()
        conv = partial(nn.Conv2d, kernel_size=3, padding=1, padding_mode="reflect")
        widths = list(pairwise([3, 16, 32, 64, 128]))
        self.down = nn.ModuleList(nn.Sequential(block(a, b, stride=2), block(b, b)) for a, b in widths)
        self.narrow = nn.ModuleList(conv(b, a) for a, b in widths[:0:-1])
        self.merge = nn.ModuleList(conv(2 * a, a) for a, _ in widths[:0:-1])
        self.disparity = conv(16, 1)

    def forward(self, x: Any) -> Any:
        skips = [x := stage(x) for stage in self.down]
        for narrow, merge, skip in zip(self.narrow, self.merge, skips[-2::-1], strict=True):
            x = functional.interpolate(functional.elu(narrow(x)), scale_factor=2)
            x = functional.elu(merge(torch.cat([x, skip], 1)))
        return functional.interpolate(self.disparity(x).sigmoid(), scale_factor=2, mode="bilinear")


class Esrgan(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        conv = partial(nn.Conv2d, kernel_size=3, padding=1)
        self.first, self.last = conv(3, 32), conv(32, 48)
        self.blocks = nn.ModuleList(
            nn.ModuleList(conv(32 + 16 * i, 16 if i < 4 else 32) for i in range(5)) for _ in range(3)
        )

    def forward(self, image: Any) -> Any:
        x = self.first(image)
        for *growing, closing in self.blocks:
            features = [x]
            for conv in growing:
                features.append(functional.leaky_relu(conv(torch.cat(features, 1)), 0.2))
            x = closing(torch.cat(features, 1)) * 0.2 + x
        return functional.pixel_shuffle(self.last(x), 4) + functional.interpolate(image, scale_factor=4)


class TimedBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Sequential(nn.GroupNorm(16, width), nn.SiLU(), nn.Conv2d(width, outputs, 3, padding=1))
            for width in (inputs, outputs)
        )
        self.time = nn.Linear(128, outputs)
        self.skip = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x: Any, time: Any) -> Any:
        return self.second(self.first(x) + self.time(functional.silu(time))[:, :, None, None]) + self.skip(x)


class Diffusion(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.down = nn.Conv2d(4, 64, 3, padding=1), nn.Conv2d(64, 64, 3, 2, 1)
        self.blocks = nn.ModuleList(TimedBlock(*c) for c in [(64, 64), (64, 128), (128, 128), (192, 64)])
        self.norm, self.attention = nn.GroupNorm(16, 128), nn.MultiheadAttention(128, 4, batch_first=True)
        self.last = nn.Sequential(nn.GroupNorm(16, 64), nn.SiLU(), nn.Conv2d(64, 4, 3, padding=1))

    def forward(self, x: Any, step: Any) -> Any:
        angles = step * torch.logspace(0, -3, 64)
        time = torch.cat([angles.sin(), angles.cos()], 1)
        skip = self.blocks[0](self.first(x), time)
        x = self.blocks[1](self.down(skip), time)
        tokens = self.norm(x).flatten(2).transpose(1, 2)
        x = x + self.attention(tokens, tokens, tokens, need_weights=False)[0].transpose(1, 2).reshape(x.shape)
        x = functional.interpolate(self.blocks[2](x, time), scale_factor=2)
        return self.last(self.blocks[3](torch.cat([x, skip], 1), time))


class Siamese(nn.Module):
    """SiamRPN++'s head: the template's features are a depthwise kernel for the scene's."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(*(block(*c, stride=2) for c in pairwise([3, 24, 48, 96])))
        self.head = nn.Sequential(block(96, 96, 1), nn.Conv2d(96, 2, 1))

    def forward(self, scene: Any, template: Any) -> Any:
        kernels = self.features(template)[:1].transpose(0, 1)
        return self.head(functional.conv2d(self.features(scene), kernels, groups=96)).softmax(1)


def video_network() -> Any:
    stages = [video.BasicBlock(64, 64, video.Conv2Plus1D) for _ in range(2)]
    head = [nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(64, 400)]
    return nn.Sequential(video.R2Plus1dStem(), stages[0], nn.MaxPool3d(2), stages[1], *head)


def per_point(*widths: int) -> Any:
    layers = ((nn.Conv1d(a, b, 1), nn.BatchNorm1d(b), nn.ReLU()) for a, b in pairwise(widths))
    return nn.Sequential(*(module for layer in layers for module in layer))


class PointNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pose, self.features = per_point(3, 64, 128, 256), per_point(3, 64, 128, 1024)
        self.rotation = nn.Linear(256, 9)
        self.classes = nn.Sequential(nn.Linear(1024, 256), nn.ReLU(), nn.Linear(256, 40))

    def forward(self, x: Any) -> Any:
        rotation = self.rotation(self.pose(x).max(2)[0]).view(-1, 3, 3) + torch.eye(3)
        x = torch.bmm(x.transpose(1, 2), rotation).transpose(1, 2)
        return self.classes(self.features(x).max(2)[0])


class Dgcnn(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.edges = nn.ModuleList(block(2 * a, b, 1) for a, b in pairwise([3, 32, 64]))
        self.features, self.classes = per_point(64, 256), nn.Linear(512, 40)

    def forward(self, x: Any) -> Any:
        squares = (x**2).sum(1, keepdim=True)
        nearness = 2 * x.transpose(1, 2) @ x - squares - squares.transpose(1, 2)
        nearest = nearness.topk(16)[1].flatten(1)[:, None]
        for edge in self.edges:
            others = x.gather(2, nearest.expand(-1, x.shape[1], -1)).view(*x.shape, 16)
            own = x[..., None].expand_as(others)
            x = edge(torch.cat([others - own, own], 1)).max(3)[0]
        x = self.features(x)
        return self.classes(torch.cat([x.max(2)[0], x.mean(2)], 1))


def from_timm(name: str, side: int, dynamo: bool = False, **options: Any) -> Recipe:
    return recipe(partial(timm.create_model, name, **options), dynamo, x=(3, side, side))


RECIPES: dict[str, Recipe] = {
    "crnn": recipe(Crnn, x=(1, 32, 256)),
    "depth": recipe(Depth, x=(3, 192, 320)),
    "hrnet": from_timm("hrnet_w18_small", 160),
    "esrgan": recipe(Esrgan, dynamo=True, x=(3, 64, 64)),
    "mixer": from_timm("mixer_s32_224", 224),
    "res2net": from_timm("res2net50_14w_8s", 128, layers=[1, 2, 2, 1]),
    "inception_next": from_timm("inception_next_atto", 160),
    "xcit": from_timm("xcit_nano_12_p16_224", 224, depth=6),
    "diffusion": recipe(Diffusion, dynamo=True, x=(4, 32, 32), step=(1,)),
    "siamese": recipe(Siamese, scene=(3, 255, 255), template=(3, 55, 55)),
    "video": recipe(video_network, x=(3, 8, 48, 48)),
    "pointnet": recipe(PointNet, x=(3, 1024)),
    "dgcnn": recipe(Dgcnn, x=(3, 512)),
}
