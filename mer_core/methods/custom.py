"""Your own network or scikit-learn estimator as a method."""

import runpy
import sys
from collections.abc import Callable, Iterator
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import field_serializer, field_validator

from mer_core.errors import UserError, unknown
from mer_core.methods.base import Inputs, Method, Predictor, TrainingSet
from mer_core.methods.clip_inputs import Flow
from mer_core.methods.learners import NetworkMethod, fit_estimator
from mer_core.methods.objects import describe

if TYPE_CHECKING:
    from torch import Tensor, nn, optim


class Custom(NetworkMethod):
    name: ClassVar[str] = "custom"

    model: Any  # an estimator, or a class or function that makes an nn.Module from the number of classes
    sees: Inputs = Flow()
    augment: Callable | None = None  # of a training batch of inputs
    loss: Callable | None = None  # of logits and targets
    optimiser: Callable | None = None  # of the parameters

    @field_validator("model")
    @classmethod
    def _can_be_made_afresh(cls, model: Any) -> Any:
        if hasattr(model, "state_dict") and not isinstance(model, type):
            raise ValueError(
                "give the network's class, or a function of the number of classes: each fold needs a new one"
            )
        if isinstance(model, type) and hasattr(model, "get_params"):
            return model()
        if not callable(model) and not hasattr(model, "get_params"):
            raise ValueError("give a scikit-learn estimator, or the class of an nn.Module")
        return model

    @field_serializer("model", "augment", "loss", "optimiser")
    def _by_content(self, thing: Any) -> str | None:
        return None if thing is None else sha256(repr(describe(thing)).encode()).hexdigest()[:32]

    @field_serializer("sees")
    def _by_settings(self, sees: Inputs) -> str:
        return repr(sees)

    @property
    def inputs(self) -> Inputs:
        return self.sees

    @property
    def _is_estimator(self) -> bool:
        return hasattr(self.model, "get_params")

    @property
    def rounds(self) -> int:
        return 1 if self._is_estimator else self.epochs

    def network(self, classes: int) -> "nn.Module":
        return self.model(classes)

    def make_optimiser(self, network: "nn.Module") -> "optim.Optimizer":
        return self.optimiser(network.parameters()) if self.optimiser else super().make_optimiser(network)

    def batch_loss(
        self, network: Callable, inputs: "Tensor", targets: "Tensor", weights: "Tensor"
    ) -> "Tensor":
        inputs = self.augment(inputs) if self.augment else inputs
        return (
            self.loss(network(inputs), targets)
            if self.loss
            else super().batch_loss(network, inputs, targets, weights)
        )

    def fit(self, training: TrainingSet, device: str) -> Iterator[Predictor]:
        import random

        import numpy as np

        random.seed(training.seed)  # the user's code may draw from these too
        np.random.seed(training.seed % 2**32)
        return (
            iter([fit_estimator(self.model, training)])
            if self._is_estimator
            else super().fit(training, device)
        )


def method_from_file(choice: str) -> Method:
    """`my.py:name`, where name is a method, an estimator or a network's class. This runs the file."""
    path, _, name = choice.rpartition(":")
    if not (file := Path(path)).is_file():
        raise UserError(f"{path} does not exist")
    sys.path.append(str(file.absolute().parent))  # for the modules beside it
    names = runpy.run_path(str(file), run_name="user_method")
    if name not in names:
        raise UserError(
            unknown(f"name in {file.name}", name, [key for key in names if not key.startswith("_")])
        )
    return names[name] if isinstance(names[name], Method) else Custom(model=names[name])
