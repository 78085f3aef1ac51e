"""The magnification paper's method. The defaults are the published settings."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from mer_core.methods.accumulation_inputs import Accumulation, AccumulationSettings
from mer_core.methods.base import TrainingSet
from mer_core.methods.learners import NetworkMethod

if TYPE_CHECKING:  # torch takes seconds to import, and a full store needs none of it
    from torch import Tensor

    from mer_core.models.dual_branch import DualBranchNetwork

Rate = Annotated[float, Field(ge=0, lt=1)]


class DualBranch(AccumulationSettings, NetworkMethod):
    name: ClassVar[str] = "dual-branch"
    storable: ClassVar[bool] = True
    stackable: ClassVar[bool] = True

    branches: PositiveInt = 2  # the levels are dealt to them in order
    stm: bool = True
    cbam: bool = True
    epochs: PositiveInt = 110
    learning_rate: PositiveFloat = 1e-3
    halve_after: PositiveInt = 50  # epochs, after which the learning rate is halved once
    # The paper does not give these three.
    batch_size: PositiveInt = 16
    feature_dropout: Rate = 0.2
    classifier_dropout: Rate = 0.3

    @model_validator(mode="after")
    def _levels_divide(self) -> Self:
        if len(self.alphas) % self.branches:
            raise ValueError(f"{len(self.alphas)} alphas cannot be shared evenly by {self.branches} branches")
        return self

    @property
    def inputs(self) -> Accumulation:
        return Accumulation(**{name: getattr(self, name) for name in Accumulation.model_fields})

    @property
    def alphas_by_branch(self) -> list[np.ndarray]:
        return np.split(np.array(self.alphas), self.branches)

    @property
    def weight_bytes(self) -> int:
        return 4 * self.branches * (70_000 + 32 * self.size**2)

    def flops(self, inputs: Sequence[np.ndarray]) -> float:
        return self.epochs * len(inputs) * self.branches * 31_000 * self.size**2

    def network(self, classes: int = 3) -> "DualBranchNetwork":
        from mer_core.models.dual_branch import DualBranchNetwork

        shape = self.model_dump(
            include={"size", "branches", "stm", "cbam", "feature_dropout", "classifier_dropout"}
        )
        return DualBranchNetwork(classes, levels=len(self.alphas), **shape)

    def schedule(self, epochs_done: float) -> float:
        return 1 if epochs_done < self.halve_after else 0.5

    def class_weights(self, training: TrainingSet) -> "Tensor":
        return super().class_weights(training).fill_(1)  # the paper does not balance its classes
