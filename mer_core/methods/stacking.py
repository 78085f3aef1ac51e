"""Training many small networks as one, since a single fold cannot fill a GPU.

Each keeps its own weights, batch-norm statistics, Adam state, batches and dropout noise. Nothing is
padded: at each step, the networks whose batches are equally long run together under vmap.
"""

import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from mer_core.methods.base import TrainingSet
from mer_core.methods.training import NetworkPredictor, shuffled_batches, train
from mer_core.models.dropout import Dropout
from mer_core.models.fused import unfused

if TYPE_CHECKING:
    from mer_core.methods.learners import NetworkMethod


class _Stack(nn.ModuleList):
    def __init__(self, method: "NetworkMethod", trainings: Sequence[TrainingSet], device: str) -> None:
        super().__init__()
        self.method, self.generators = method, []
        for training in trainings:
            torch.manual_seed(training.seed)
            self.append(method.network(training.classes).to(device))
            self.generators.append(_generator_from_here(training.seed, device))
        template = unfused(copy.deepcopy(self[0]))  # lends its layers to the stacked weights
        self.run = lambda state, inputs: torch.func.functional_call(template, state, inputs)
        self.dropouts = [module for module in template.modules() if isinstance(module, Dropout)]
        self.weights = [dict(network.named_parameters()) for network in self]
        self.statistics = [dict(network.named_buffers()) for network in self]

    def loss(self, members: list[int], inputs: Tensor, targets: Tensor, class_weights: Tensor) -> Tensor:
        """The sum of these networks' losses. Each tensor has a row per member."""

        def stacked(states: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
            return {name: torch.stack([states[member][name] for member in members]) for name in states[0]}

        def one_loss(state: dict[str, Tensor], *batch: Tensor) -> Tensor:
            return self.method.batch_loss(lambda inputs: self.run(state, inputs), *batch)

        for dropout in self.dropouts:
            dropout.generators = [self.generators[member] for member in members]
        statistics = stacked(self.statistics)
        losses = torch.vmap(one_loss)(stacked(self.weights) | statistics, inputs, targets, class_weights)
        for name, updated in statistics.items():
            torch._foreach_copy_([self.statistics[member][name] for member in members], updated.unbind())
        return losses.sum()


def _generator_from_here(seed: int, device: str) -> torch.Generator:
    """The stream that a network would go on to draw from if it trained alone."""
    if device == "cpu":
        return torch.Generator().set_state(torch.get_rng_state())
    return torch.Generator(device).manual_seed(seed)


def fit_stack(
    method: "NetworkMethod", pool: np.ndarray, trainings: Sequence[TrainingSet], device: str
) -> Iterator[list[NetworkPredictor]]:
    stack, inputs = _Stack(method, trainings, device), torch.as_tensor(pool).to(device)
    samples = [torch.as_tensor(np.stack([each.inputs, each.targets], axis=1)) for each in trainings]
    class_weights = torch.stack([method.class_weights(each) for each in trainings]).to(device)

    def loss(batches: Sequence[Tensor | None]) -> Tensor:
        by_length: dict[int, dict[int, Tensor]] = defaultdict(dict)
        for member, batch in enumerate(batches):
            if batch is not None:  # else its epoch is over: with no gradient, Adam leaves it alone
                by_length[len(batch)][member] = samples[member][batch]
        losses = []
        for group in by_length.values():
            rows, targets = torch.stack(list(group.values())).to(device, non_blocking=True).unbind(2)
            members = torch.tensor(list(group)).to(device, non_blocking=True)
            losses.append(stack.loss(list(group), inputs[rows], targets, class_weights[members]))
        return torch.stack(losses).sum()

    streams = [shuffled_batches(len(each.targets), method.batch_size, each.seed) for each in trainings]
    steps = (list(zip_longest(*epoch)) for epoch in zip(*streams, strict=True))
    for _ in train(stack, loss, steps, method.make_optimiser(stack), method.schedule, range(method.epochs)):
        yield [NetworkPredictor(network) for network in stack]
