"""Two shallow networks on 28 × 28 flow, (N, 3, 28, 28) as u, v and strain."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class OffApexNet(nn.Module):
    """A stream each for u and v, joined by two wide layers."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.streams = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(1, 6, 5, padding=2),
                nn.ReLU(),
                nn.MaxPool2d(2),
                nn.Conv2d(6, 16, 5, padding=2),
                nn.ReLU(),
                nn.MaxPool2d(2),
                nn.Flatten(),
            )
            for _ in "uv"
        )
        self.head = nn.Sequential(
            nn.Linear(2 * 16 * 7 * 7, 1024),
            nn.ReLU(),
            nn.Linear(1024, 1024),
            nn.ReLU(),
            nn.Dropout(0.5),
            nn.Linear(1024, classes),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.head(
            torch.cat([stream(x[:, at : at + 1]) for at, stream in enumerate(self.streams)], dim=1)
        )


class StstNet(nn.Module):
    """Its three streams of 3, 5 and 8 filters treat each filter alike, so they are one layer of 16."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, 3 + 5 + 8, 3, padding=1)
        self.norm = nn.BatchNorm2d(16)
        self.head = nn.Sequential(nn.Dropout(0.5), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(400, classes))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(F.max_pool2d(self.norm(self.conv(x).relu()), 3, padding=1))
