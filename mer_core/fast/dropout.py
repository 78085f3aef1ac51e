"""Dropout that draws the same noise whether its network trains alone or in a stack."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn


class Dropout(nn.Module):
    def __init__(self, rate: float, whole_maps: bool = False) -> None:
        super().__init__()
        self.rate, self.whole_maps = rate, whole_maps
        self.generators: Sequence[torch.Generator] = ()  # under vmap, one for each network

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return x
        shape = (*x.shape[:2], 1, 1) if self.whole_maps else x.shape
        if not self.generators:
            return x * self._noise(shape, x.device, None)
        return x * _OnePerNetwork.apply(
            x.detach(), lambda: [self._noise(shape, x.device, each) for each in self.generators]
        )

    def _noise(self, shape: Sequence[int], device: torch.device, generator: torch.Generator | None) -> Tensor:
        channels_last = (shape[0], *shape[2:], shape[1])  # as our feature maps lie in memory
        # A random number's eight bytes are eight coins. Apple's GPUs cannot draw from this range.
        if self.rate == 0.5 and device.type != "mps":
            words = torch.empty(math.prod(shape) // 8 + 1, dtype=torch.int64, device=device)
            coins = words.random_(-(2**63), None, generator=generator).view(torch.uint8) & 1
            kept = coins[: math.prod(shape)].view(channels_last).float()
        else:
            kept = torch.empty(channels_last, device=device).bernoulli_(1 - self.rate, generator=generator)
        return kept.div_(1 - self.rate).movedim(-1, 1)


class _OnePerNetwork(torch.autograd.Function):
    """vmap's own random numbers would depend on which other networks are in the stack."""

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        """Noise has no gradient."""

    @staticmethod
    def vmap(info: Any, in_dims: Any, x: Tensor, draw: Callable[[], list[Tensor]]) -> tuple[Tensor, int]:
        return torch.stack(draw()), 0
