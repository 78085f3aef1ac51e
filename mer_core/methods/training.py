"""The one training loop."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import nn

from mer_core.methods.base import TrainingSet


@dataclass(frozen=True)
class NetworkPredictor:
    network: nn.Module

    @torch.no_grad()
    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        self.network.eval()
        batches = torch.as_tensor(inputs).to(next(self.network.parameters()).device).split(32)
        return torch.cat([self.network(batch).softmax(dim=1) for batch in batches]).cpu().numpy()

    def weights(self) -> dict[str, np.ndarray]:
        return {name: tensor.cpu().numpy().copy() for name, tensor in self.network.state_dict().items()}

    def load(self, weights: dict[str, np.ndarray]) -> Self:
        self.network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        self.network.eval()
        return self


def train(
    network: nn.Module,
    training: TrainingSet,
    optimiser: torch.optim.Optimizer,
    schedule: torch.optim.lr_scheduler.LRScheduler,
    epochs: int,
    batch_size: int,
) -> Iterator[NetworkPredictor]:
    """Minimise cross-entropy, yielding the network as it stands after each epoch."""
    device = next(network.parameters()).device
    inputs, targets = (
        torch.as_tensor(training.inputs).to(device),
        torch.as_tensor(training.targets).to(device),
    )
    shuffler = torch.Generator().manual_seed(
        training.seed
    )  # its own stream, so variants see the same batches
    for _ in range(epochs):
        network.train()
        for batch in torch.randperm(len(targets), generator=shuffler).to(device).split(batch_size):
            optimiser.zero_grad()
            nn.functional.cross_entropy(network(inputs[batch]), targets[batch]).backward()
            optimiser.step()
        schedule.step()
        yield NetworkPredictor(network)
