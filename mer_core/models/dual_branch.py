"""The magnification paper's network: a shared mixer along α, then one shallow CNN for each range of α."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Mixer(nn.Module):
    """The temporal mixer (STM). It blends each magnification level with its two neighbours."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv3d(1, 1, (3, 1, 1), padding=(1, 0, 0), bias=False)
        self.norm = nn.BatchNorm3d(1)

    def forward(self, x: Tensor) -> Tensor:  # (N, levels, H, W) in and out
        return x + self.norm(self.conv(x[:, None]))[:, 0].relu()


class Stage(nn.Module):
    """Convolution, batch-norm, GELU and 2×2 max-pooling."""

    def __init__(self, channels_in: int, channels_out: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels_in, channels_out, 3, padding=1)
        self.norm = nn.BatchNorm2d(channels_out)

    def forward(self, x: Tensor) -> Tensor:
        return F.max_pool2d(F.gelu(self.norm(self.conv(x))), 2)


class Attention(nn.Module):
    """CBAM. Mean and max are summed before each gate, because only that gives the paper's 8,241 weights."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channel = nn.Sequential(
            nn.Linear(channels, channels // 4, bias=False),
            nn.ReLU(),
            nn.Linear(channels // 4, channels, bias=False),
        )
        self.spatial = nn.Conv2d(1, 1, 7, padding=3, bias=False)

    def forward(self, x: Tensor) -> Tensor:  # (N, C, H, W) in and out
        per_channel = x.mean((2, 3)) + F.max_pool2d(x, x.shape[2:]).flatten(1)
        x = x * self.channel(per_channel).sigmoid()[:, :, None, None]
        per_pixel = x.mean(1, keepdim=True) + x.max(1, keepdim=True).values
        return x * self.spatial(per_pixel).sigmoid()


class Branch(nn.Module):
    """(N, levels, size, size) to (N, 64) features. `width` scales these and the channels, in fours."""

    def __init__(self, levels: int, size: int, width: float, mixer: bool, cbam: bool, dropout: float) -> None:
        super().__init__()
        first, second, third, self.features = (4 * round(width * each / 4) for each in (12, 48, 128, 64))
        self.mixer = Mixer() if mixer else nn.Identity()
        self.stages = nn.Sequential(Stage(levels, first), Stage(first, second), Stage(second, third))
        self.attention = Attention(third) if cbam else nn.Identity()
        self.pool = nn.Sequential(nn.MaxPool2d(2), nn.Dropout2d(dropout))
        self.project = nn.Sequential(
            nn.Flatten(), nn.Linear(third * (size // 16) ** 2, self.features), nn.GELU()
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.project(self.pool(self.attention(self.stages(self.mixer(x)))))


class DualBranchNetwork(nn.Module):
    """Accumulation images, (N, levels, size, size) in 0..1, to logits, (N, classes)."""

    def __init__(
        self,
        classes: int,
        levels: int,
        *,
        size: int,
        branches: int,
        width: float,
        stm: bool,
        shared_mixer: bool,
        cbam: bool,
        feature_dropout: float,
        classifier_dropout: float,
    ) -> None:
        super().__init__()
        self.mixer = Mixer() if stm and shared_mixer else nn.Identity()
        own_mixer = stm and not shared_mixer
        each = [
            Branch(levels // branches, size, width, own_mixer, cbam, feature_dropout) for _ in range(branches)
        ]
        self.branches = nn.ModuleList(each)
        features = sum(branch.features for branch in each)
        self.classifier = nn.Sequential(nn.Dropout(classifier_dropout), nn.Linear(features, classes))

    def forward(self, x: Tensor) -> Tensor:
        ranges = self.mixer(x).chunk(len(self.branches), dim=1)  # low α first
        features = [branch(levels) for branch, levels in zip(self.branches, ranges, strict=True)]
        return self.classifier(torch.cat(features, dim=1))
