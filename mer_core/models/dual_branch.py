"""The magnification paper's network: a shared mixer along α, then one shallow CNN per α range."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mer_core.models.dropout import Dropout
from mer_core.models.fused import Fusable, conv_norm_gelu_pool


class SharedMixer(Fusable):
    """STM: blends each magnification level with its two neighbours, as a residual."""

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv3d(1, 1, (3, 1, 1), padding=(1, 0, 0), bias=False)
        self.norm = nn.BatchNorm3d(1)

    def forward(self, x: Tensor) -> Tensor:  # (N, levels, H, W) in and out
        if self.fused and self.training:
            # A one-channel Conv3d has a very slow backward pass; the same map is a tridiagonal matrix.
            ones = x.new_ones(x.shape[1])
            taps = zip((-1, 0, 1), self.conv.weight.flatten(), strict=True)
            matrix = torch.stack([tap * ones[abs(offset) :].diag(offset) for offset, tap in taps]).sum(0)
            mixed = (matrix @ x.flatten(2)).view_as(x)[:, None]
        else:
            mixed = self.conv(x[:, None])
        return x + self.norm(mixed)[:, 0].relu()


class Stage(Fusable):
    """Convolution, batch-norm, GELU and 2×2 max-pooling."""

    def __init__(self, channels_in: int, channels_out: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(channels_in, channels_out, 3, padding=1)
        self.norm = nn.BatchNorm2d(channels_out)

    def forward(self, x: Tensor) -> Tensor:
        if self.fused and self.training and x.is_cpu:
            return conv_norm_gelu_pool(x, self.conv, self.norm)
        x = x.contiguous(memory_format=torch.channels_last) if self.fused else x
        return F.max_pool2d(F.gelu(self.norm(self.conv(x))), 2)


class Attention(nn.Module):
    """CBAM. Mean and max are summed before each gate: only that gives the paper's 8,241 parameters."""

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
    """(N, levels, size, size) to (N, 64) features."""

    def __init__(self, levels: int, size: int, cbam: bool, dropout: float) -> None:
        super().__init__()
        self.stages = nn.Sequential(Stage(levels, 12), Stage(12, 48), Stage(48, 128))
        self.attention = Attention(128) if cbam else nn.Identity()
        self.pool = nn.Sequential(nn.MaxPool2d(2), Dropout(dropout, whole_maps=True))
        self.project = nn.Sequential(nn.Flatten(), nn.Linear(128 * (size // 16) ** 2, 64), nn.GELU())

    def forward(self, x: Tensor) -> Tensor:
        return self.project(self.pool(self.attention(self.stages(x))))


class DualBranchNetwork(nn.Module):
    """Accumulation images (N, levels, size, size) in 0..1 to logits (N, classes)."""

    def __init__(
        self,
        classes: int = 3,
        *,
        levels: int = 8,
        size: int = 112,
        branches: int = 2,
        stm: bool = True,
        cbam: bool = True,
        feature_dropout: float = 0.2,
        classifier_dropout: float = 0.3,
    ) -> None:
        super().__init__()
        self.mixer = SharedMixer() if stm else nn.Identity()
        self.branches = nn.ModuleList(
            Branch(levels // branches, size, cbam, feature_dropout) for _ in range(branches)
        )
        self.classifier = nn.Sequential(Dropout(classifier_dropout), nn.Linear(64 * branches, classes))

    def forward(self, x: Tensor) -> Tensor:
        ranges = self.mixer(x).chunk(len(self.branches), dim=1)  # low α first
        features = [branch(levels) for branch, levels in zip(self.branches, ranges, strict=True)]
        return self.classifier(torch.cat(features, dim=1))
