"""Quicker twins of the plain layers. They keep the same weights, so a saved model does not know of them."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mer_core.lab.fast.fused import conv_norm_gelu_pool, conv_relu_norm_pool
from mer_core.lab.fast.mixing import mix
from mer_core.models.dual_branch import Mixer, Stage
from mer_core.models.flow_networks import StstNet


class _Mixer(Mixer):
    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        if x.is_cpu and not x.requires_grad:
            return mix(x, self.conv, self.norm)
        # A one-channel Conv3d has a very slow backward pass. The same map is a tridiagonal matrix.
        ones = x.new_ones(x.shape[1])
        taps = zip((-1, 0, 1), self.conv.weight.flatten(), strict=True)
        matrix = torch.stack([tap * ones[abs(offset) :].diag(offset) for offset, tap in taps]).sum(0)
        nhwc = x.movedim(1, -1).contiguous()  # as the stages want it, so that no gradient has to be turned
        mixed = self.norm((nhwc @ matrix.T)[:, None])[:, 0]
        return (nhwc + mixed.relu()).movedim(-1, 1)


class _Stage(Stage):
    def forward(self, x: Tensor) -> Tensor:
        if self.training and x.is_cpu:
            return conv_norm_gelu_pool(x, self.conv, self.norm)
        return super().forward(x.contiguous(memory_format=torch.channels_last))


class _StstNet(StstNet):
    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and x.is_cpu):
            return super().forward(x)
        dropout, linear = self.head[0], self.head[-1]
        assert isinstance(linear, nn.Linear)
        # Averaging 2 × 2 cells is spreading each weight over them, and the weights are far fewer.
        weight = F.interpolate(linear.weight.view(-1, 16, 5, 5) / 4, scale_factor=2)
        pooled = dropout(conv_relu_norm_pool(x, self.conv, self.norm))
        return F.linear(pooled.movedim(1, -1).flatten(1), weight.movedim(1, -1).flatten(1), linear.bias)


_TWINS: dict[type, Any] = {Mixer: _Mixer, Stage: _Stage, StstNet: _StstNet}


def with_own_dropout(network: nn.Module) -> nn.Module:
    """Give a network the dropout that draws the same noise alone and in a stack."""
    for parent in list(network.modules()):
        for name, layer in parent.named_children():
            if isinstance(layer, nn.Dropout | nn.Dropout2d):
                setattr(parent, name, Dropout(layer.p, whole_maps=isinstance(layer, nn.Dropout2d)))
    return network


def sped_up(network: nn.Module) -> nn.Module:
    """Turn each of a network's layers into its quicker twin, if it has one."""
    for layer in with_own_dropout(network).modules():
        layer.__class__ = _TWINS.get(type(layer), type(layer))
        if isinstance(layer, nn.Conv2d):  # else every step would turn the weights to suit the images
            layer.to(memory_format=torch.channels_last)
    return network


class Dropout(nn.Module):
    """It draws the same noise whether its network trains alone or in a stack."""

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
