"""Fitting any scikit-learn estimator, or any network, as a method."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from mer_core.methods.base import Method, Predictor, TrainingSet, Weights

if TYPE_CHECKING:
    from torch import Tensor, nn, optim


@dataclass(frozen=True)
class EstimatorPredictor:
    """Where an estimator has no probabilities, the softmax of its scores stands in for them."""

    estimator: Any

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        from scipy.special import softmax

        flat = inputs.reshape(len(inputs), -1)
        if hasattr(self.estimator, "predict_proba"):
            return self.estimator.predict_proba(flat)
        if not hasattr(self.estimator, "decision_function"):
            return np.eye(len(self.estimator.classes_))[self.estimator.predict(flat)]
        margins = self.estimator.decision_function(flat)
        return softmax(margins if margins.ndim == 2 else np.outer(margins, [0, 1]), axis=1)


def fit_estimator(estimator: Any, training: TrainingSet) -> EstimatorPredictor:
    """A fresh copy, seeded wherever it is not, on flattened inputs."""
    from sklearn.base import clone
    from sklearn.dummy import DummyClassifier

    fresh = clone(estimator) if training.classes > 1 else DummyClassifier()
    unseeded = [
        name for name, value in fresh.get_params().items() if name.endswith("random_state") and value is None
    ]
    fresh.set_params(**dict.fromkeys(unseeded, training.seed % 2**32))
    return EstimatorPredictor(fresh.fit(training.inputs.reshape(len(training.inputs), -1), training.targets))


class NetworkMethod(Method):
    """Adam on class-balanced cross-entropy, unless a subclass says otherwise."""

    epochs: PositiveInt = 40
    batch_size: PositiveInt = 32
    learning_rate: PositiveFloat = 1e-3

    @abstractmethod
    def network(self, classes: int) -> "nn.Module": ...

    def make_optimiser(self, network: "nn.Module") -> "optim.Optimizer":
        import torch

        return torch.optim.Adam(network.parameters(), self.learning_rate, fused=True)

    def schedule(self, epochs_done: float) -> float:
        """A factor on the learning rate. In a stack it may change only between epochs."""
        return 1

    def class_weights(self, training: TrainingSet) -> "Tensor":
        import torch

        return 1 / torch.as_tensor(training.targets).bincount(minlength=training.classes).clamp(min=1)

    def batch_loss(
        self, network: Callable, inputs: "Tensor", targets: "Tensor", weights: "Tensor"
    ) -> "Tensor":
        import torch

        return torch.nn.functional.cross_entropy(network(inputs), targets, weights)

    @property
    def rounds(self) -> int:
        return self.epochs

    def flops(self, inputs: Sequence[np.ndarray]) -> float:
        return 1e7 * self.epochs * len(inputs)

    def fit(self, training: TrainingSet, device: str) -> Iterator[Predictor]:
        import torch

        from mer_core.methods.training import NetworkPredictor, shuffled_batches, train

        torch.manual_seed(training.seed)
        network, weights = self.network(training.classes).to(device), self.class_weights(training).to(device)
        inputs, targets = (torch.as_tensor(array).to(device) for array in (training.inputs, training.targets))
        predictor = NetworkPredictor(network)
        predictor(training.inputs[:1])  # lazy layers take their sizes before the optimiser sees them

        def loss(batch: torch.Tensor) -> torch.Tensor:
            return self.batch_loss(network, inputs.index_select(0, batch.to(device)), targets[batch], weights)

        batches = shuffled_batches(len(targets), self.batch_size, training.seed)
        for _ in train(
            network, loss, batches, self.make_optimiser(network), self.schedule, range(self.epochs)
        ):
            yield predictor

    def fit_stack(
        self, pool: np.ndarray, trainings: Sequence[TrainingSet], device: str
    ) -> Iterator[Sequence[Predictor]]:
        from mer_core.methods.stacking import fit_stack

        return fit_stack(self, pool, trainings, device)

    def restore(self, weights: Weights, classes: int) -> Predictor:
        from mer_core.methods.training import NetworkPredictor

        return NetworkPredictor(self.network(classes)).load(weights)
