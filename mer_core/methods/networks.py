"""A method that trains a neural network."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from mer_core import deferred
from mer_core.methods.base import Method, Predictor, TrainingSet, Weights

if TYPE_CHECKING:
    from torch import Tensor, nn, optim


class NetworkMethod(Method):
    """Trains a network with Adam on cross-entropy. A subclass gives `inputs` and `network(classes)`.

    It may also change `make_optimiser`, `rate_factor` and `batch_loss`.

    Parameters
    ----------
    epochs, batch_size : int
    learning_rate : float
    balanced : bool
        Whether each class weighs the same in the loss, however few clips it has.
    """

    has_quick_layers: ClassVar[bool] = False  # in fast/layers.py

    epochs: PositiveInt = 40
    batch_size: PositiveInt = 32
    learning_rate: PositiveFloat = 1e-3
    balanced: bool = True

    @abstractmethod
    def network(self, classes: int) -> nn.Module:
        """Return a new network, with one output for each class."""

    def make_optimiser(self, network: nn.Module) -> optim.Optimizer:
        return deferred.torch.optim.Adam(network.parameters(), self.learning_rate, fused=True)

    def rate_factor(self, epochs_done: float) -> float:
        """Return the factor on the learning rate. In a stack it may change only between epochs."""
        return 1

    def batch_loss(
        self, network: Callable, inputs: Sequence[Tensor], targets: Tensor, class_weights: Tensor
    ) -> Tensor:
        return deferred.torch.nn.functional.cross_entropy(network(*inputs), targets, class_weights)

    def predictor(self, network: nn.Module, figures: Tensor | None = None) -> Any:
        """Return what gives this network's probabilities. `figures` are its latest loss and accuracy."""
        return deferred.training.NetworkPredictor(network, figures)

    def fit(self, training: TrainingSet, device: str) -> Iterator[Predictor]:
        deferred.torch.manual_seed(training.seed)
        network = self.network(training.classes).to(device)
        if self.has_quick_layers:
            network = deferred.fast_layers.sped_up(network)
        return deferred.training.fit_network(self, network, training, device)

    def fit_stack(
        self, pool: np.ndarray, trainings: Sequence[TrainingSet], device: str
    ) -> Iterator[Sequence[Predictor]]:
        return deferred.stacking.fit_stack(self, pool, trainings, device)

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
