"""A method that trains a neural network."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from mer_core.methods.base import Method, Predictor, TrainingSet, Weights

if TYPE_CHECKING:
    from torch import Tensor, nn, optim


class NetworkMethod(Method):
    """Trains a network with Adam on cross-entropy. A subclass gives `inputs` and `network(classes)`.

    It may also change `make_optimiser`, `rate_factor` and `batch_loss`.

    Parameters
    ----------
    balanced : bool
        Whether each class weighs the same in the loss, however few clips it has.
    """

    epochs: PositiveInt = 40
    batch_size: PositiveInt = 32
    learning_rate: PositiveFloat = 1e-3
    balanced: bool = True

    @abstractmethod
    def network(self, classes: int) -> nn.Module:
        """Return a new network, with one output for each class."""

    def starting_network(self, training: TrainingSet) -> nn.Module:
        return self.network(training.classes)

    def make_optimiser(self, network: nn.Module) -> optim.Optimizer:
        import torch

        return torch.optim.Adam(network.parameters(), self.learning_rate, fused=True)

    def rate_factor(self, epochs_done: float) -> float:
        """Return the factor on the learning rate. In a stack it may change only between epochs."""
        return 1

    def batch_loss(
        self, network: Callable, inputs: Sequence[Tensor], targets: Tensor, class_weights: Tensor
    ) -> Tensor:
        import torch

        return torch.nn.functional.cross_entropy(network(*inputs), targets, class_weights)

    def predictor(self, network: nn.Module, figures: Tensor | None = None) -> Any:
        """Return what gives this network's probabilities. `figures` are its latest loss and accuracy."""
        from mer_core.training import NetworkPredictor

        return NetworkPredictor(network, figures)

    def fit(self, training: TrainingSet, device: str) -> Iterator[Predictor]:
        import torch

        from mer_core.training import fit_network

        torch.manual_seed(training.seed)
        network = self.starting_network(training).to(device)
        return fit_network(self, training.speed_up(network), training, device)

    def restore(self, weights: Weights, classes: int) -> Predictor:
        network = self.network(classes)
        if self.is_own and set(network.modules()) & set(self.network(classes).modules()):
            network = copy.deepcopy(network)  # it holds a part of the user's, which must keep its weights
        return self.predictor(network).load(weights)

    @property
    def uses_device(self) -> bool:
        return True

    @property
    def rounds(self) -> int:
        return self.epochs

    def flops(self, inputs: Sequence[np.ndarray]) -> float:
        return 1e7 * self.epochs * len(inputs)
