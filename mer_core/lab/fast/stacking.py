"""Training many small networks as one, since a single fold cannot fill a GPU.

Each keeps its own weights, batch-norm statistics, Adam state, batches and dropout noise. Nothing is
padded: at each step, the networks whose batches are equally long run together under vmap.
"""

import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mer_core.lab.fast.layers import Dropout, with_own_dropout
from mer_core.methods.base import TrainingSet
from mer_core.training import NetworkPredictor, loss_and_figures, shuffled_batches, train, weigh_classes


class _Stack(nn.ModuleList):
    def __init__(self, method: Any, trainings: Sequence[TrainingSet], device: str) -> None:
        super().__init__()
        self.method, self.generators = method, []
        for training in trainings:
            torch.manual_seed(training.seed)
            self.append(method.network(training.classes).to(device))
            self.generators.append(_generator_from_here(training.seed, device))
        template = with_own_dropout(copy.deepcopy(self[0]))  # lends its layers to the stacked weights
        self.template = [template]  # in a list, so that its own weights are not trained
        self.sums = torch.zeros(len(self), 2, device=device)  # of this epoch's losses and right answers
        self.dropouts = [module for module in template.modules() if isinstance(module, Dropout)]
        self.weights = [dict(network.named_parameters()) for network in self]
        self.statistics = [dict(network.named_buffers()) for network in self]

    def loss(self, members: list[int], inputs: Tensor, targets: Tensor, class_weights: Tensor) -> Tensor:
        """Return the sum of these networks' losses. Each tensor has a row per member."""

        def stacked(states: Sequence[Mapping[str, Tensor]]) -> dict[str, Tensor]:
            return {name: torch.stack([states[member][name] for member in members]) for name in states[0]}

        def one_loss(state: dict[str, Tensor], images: Tensor, *rest: Tensor) -> tuple[Tensor, Tensor]:
            (template,) = self.template
            run = partial(torch.func.functional_call, template, state)
            return loss_and_figures(self.method, template, run, [images], *rest)

        for dropout in self.dropouts:
            dropout.generators = [self.generators[member] for member in members]
        statistics = stacked(self.statistics)
        states = stacked(self.weights) | statistics
        losses, figures = torch.vmap(one_loss)(states, inputs, targets, class_weights)
        self.sums[members] += figures
        for name, updated in statistics.items():
            torch._foreach_copy_([self.statistics[member][name] for member in members], updated.unbind())
        return losses.sum()


def _generator_from_here(seed: int, device: str) -> torch.Generator:
    """Return the stream that a network would go on to draw from if it trained alone."""
    if device == "cpu":
        return torch.Generator().set_state(torch.get_rng_state())
    return torch.Generator(device).manual_seed(seed)


def fit_stack(
    method: Any, pool: np.ndarray, trainings: Sequence[TrainingSet], device: str
) -> Iterator[list[NetworkPredictor]]:
    stack, inputs = _Stack(method, trainings, device), torch.as_tensor(pool).to(device)
    samples = [torch.as_tensor(np.stack([each.inputs, each.targets], axis=1)) for each in trainings]
    class_weights = torch.stack([weigh_classes(each, method.balanced) for each in trainings]).to(device)

    def loss(batches: Sequence[Tensor | None]) -> Tensor:
        by_length: dict[int, dict[int, Tensor]] = defaultdict(dict)
        for member, batch in enumerate(batches):
            if batch is not None:  # else its epoch is over: with no gradient, Adam leaves it alone
                by_length[len(batch)][member] = samples[member][batch]
        losses = []
        for group in by_length.values():
            rows, targets = (
                torch.stack(list(group.values())).to(device, non_blocking=inputs.is_cuda).unbind(2)
            )
            members = torch.tensor(list(group)).to(device, non_blocking=inputs.is_cuda)
            losses.append(stack.loss(list(group), inputs[rows], targets, class_weights[members]))
        return torch.stack(losses).sum()

    streams = [shuffled_batches(len(each.targets), method.batch_size, each.seed) for each in trainings]
    steps = (list(zip_longest(*epoch)) for epoch in zip(*streams, strict=True))
    for _ in train(
        stack, loss, steps, method.make_optimiser(stack), method.rate_factor, range(method.epochs)
    ):
        yield [
            method.predictor(network, sums / len(training.targets))
            for network, sums, training in zip(stack, stack.sums, trainings, strict=True)
        ]
        stack.sums.zero_()
