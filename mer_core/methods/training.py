"""The one training loop."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from mer_core.methods.base import Weights

Batch = TypeVar("Batch")
Schedule = Callable[[float], float]  # epochs done so far, to a factor on the learning rate


def as_weights(tensors: Mapping[str, Tensor]) -> Weights:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def as_tensors(weights: Weights, prefix: str = "") -> dict[str, Tensor]:
    return {
        name.removeprefix(prefix): torch.tensor(array)
        for name, array in weights.items()
        if name.startswith(prefix)
    }


def arguments(inputs: np.ndarray, device: torch.device | str) -> list[Tensor]:
    """A network's arguments: one per field of a record array, or else the array itself."""
    fields = [inputs[name] for name in inputs.dtype.names] if inputs.dtype.names else [inputs]
    return [torch.as_tensor(field.copy() if inputs.dtype.names else field).to(device) for field in fields]


def autocast(device: torch.device, mixed_precision: bool) -> torch.autocast:
    """bfloat16 on a CUDA device if asked for; it needs no loss scaling."""
    on_gpu = device.type == "cuda"
    return torch.autocast("cuda" if on_gpu else "cpu", torch.bfloat16, enabled=mixed_precision and on_gpu)


@dataclass(frozen=True)
class NetworkPredictor:
    network: nn.Module

    @torch.no_grad()
    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        self.network.eval()
        device = next(self.network.parameters()).device
        logits = [self.network(*arguments(inputs[at : at + 32], device)) for at in range(0, len(inputs), 32)]
        return torch.cat(logits).softmax(dim=1).cpu().numpy()

    def weights(self) -> Weights:
        return as_weights(self.network.state_dict())

    def load(self, weights: Weights) -> Self:
        self.network.load_state_dict(as_tensors(weights))
        self.network.eval()
        return self


def adamw(rates: Sequence[tuple[nn.Module, float]]) -> torch.optim.AdamW:
    """Each parameter gets the rate of the first module that holds it. Only matrices decay."""
    rate_of = {parameter: rate for module, rate in reversed(rates) for parameter in module.parameters()}
    groups = defaultdict(list)
    for parameter, rate in rate_of.items():
        groups[rate, 0.05 if parameter.ndim > 1 else 0.0].append(parameter)
    options = [
        {"params": params, "lr": rate, "weight_decay": decay} for (rate, decay), params in groups.items()
    ]
    return torch.optim.AdamW(options, betas=(0.9, 0.95), fused=True)


def warm_cosine(epochs: int) -> Schedule:
    """Up over the first tenth, then down along a cosine."""
    return lambda done: min(1, 0.01 + 10 * done / epochs) * (1 + math.cos(math.pi * done / epochs)) / 2


def shuffled_batches(samples: int, batch_size: int, seed: int) -> Iterator[Sequence[Tensor]]:
    """Each epoch's batches of sample numbers, from a stream of their own: variants see the same ones."""
    shuffler = torch.Generator().manual_seed(seed)
    while True:
        yield torch.randperm(samples, generator=shuffler).split(batch_size)


def train(
    network: nn.Module,
    loss: Callable[[Batch], Tensor],
    batches: Iterable[Sequence[Batch]],
    optimiser: torch.optim.Optimizer,
    schedule: Schedule,
    epochs: range,
    mixed_precision: bool = False,
) -> Iterator[int]:
    """Minimise `loss` of each epoch's batches, yielding its number as it ends. `epochs` may start late."""
    device = next(network.parameters()).device
    for epoch, steps in islice(enumerate(batches), epochs.start, epochs.stop):
        network.train()
        for step, batch in enumerate(steps):
            for group in optimiser.param_groups:
                group["lr"] = group.setdefault("peak_lr", group["lr"]) * schedule(epoch + step / len(steps))
            optimiser.zero_grad()
            with autocast(device, mixed_precision):
                value = loss(batch)
            value.backward()
            optimiser.step()
        yield epoch
