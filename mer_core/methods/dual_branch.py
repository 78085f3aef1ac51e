"""The magnification paper's method, and our variant of it."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from mer_core import deferred
from mer_core.methods.inputs import Accumulation, AccumulationSettings, DirectedAccumulation
from mer_core.methods.networks import NetworkMethod

if TYPE_CHECKING:
    from torch import Tensor

Rate = Annotated[float, Field(ge=0, lt=1)]


class Branched(NetworkMethod):
    """The paper's network and its training, on any stack of images."""

    has_quick_layers: ClassVar[bool] = True

    size: int
    branches: PositiveInt = 2  # the channels are dealt to them in order
    stm: bool = True
    shared_mixer: bool = True  # else each branch has a mixer of its own
    cbam: bool = True
    epochs: PositiveInt = 110
    # The paper does not give these.
    batch_size: PositiveInt = 16
    feature_dropout: Rate = 0.2
    classifier_dropout: Rate = 0.3
    balanced: bool = False
    augment: bool = False  # mirror and shift the training images

    @property
    @abstractmethod
    def channel_names(self) -> list[str]: ...

    @property
    def mirrored_channels(self) -> list[int]:
        return list(range(len(self.channel_names)))

    @property
    def branch_names(self) -> list[str]:
        return [f"branch {number + 1}" for number in range(self.branches)]

    @model_validator(mode="after")
    def _channels_divide(self) -> Self:
        if (count := len(self.channel_names)) % self.branches:
            raise ValueError(f"{count} levels cannot be shared evenly by {self.branches} branches")
        return self

    def network(self, classes: int = 3) -> Any:
        shape = {"size", "branches", "stm", "shared_mixer", "cbam", "feature_dropout", "classifier_dropout"}
        levels = len(self.channel_names)
        return deferred.dual_branch.DualBranchNetwork(classes, levels, **self.model_dump(include=shape))

    def batch_loss(
        self, network: Callable, inputs: Sequence[Tensor], targets: Tensor, class_weights: Tensor
    ) -> Tensor:
        if self.augment:
            reach = max(1, self.size // 28)
            inputs = [deferred.training.mirror_and_shift(inputs[0], self.mirrored_channels, reach)]
        return super().batch_loss(network, inputs, targets, class_weights)

    @property
    def stackable(self) -> bool:
        return not self.augment  # whose random numbers would depend on the other networks in a stack

    @property
    def weight_bytes(self) -> int:
        return 4 * self.branches * (70_000 + 32 * self.size**2)

    def flops(self, inputs: Sequence[np.ndarray]) -> float:
        return self.epochs * len(inputs) * self.branches * 31_000 * self.size**2


class DualBranch(AccumulationSettings, Branched):
    """A light CNN on the accumulation images of a clip at eight magnifications.

    The defaults are the published settings. docs/params.md lists them all.

    Parameters
    ----------
    size, alphas, band, gains, pair_threshold, align
        Of its input, `Accumulation`.
    branches : int
    stm, shared_mixer, cbam : bool
        The mixer, whether the branches share it, and the attention block.
    epochs, halve_after, batch_size, learning_rate, feature_dropout, classifier_dropout, balanced, augment
        Of its training.
    """

    name: ClassVar[str] = "dual-branch"
    varied_in_paper: ClassVar[frozenset[str]] = frozenset(
        {"alphas", "branches", "stm", "shared_mixer", "cbam"}
    )

    halve_after: PositiveInt = 50  # epochs, after which the learning rate is halved once

    def rate_factor(self, epochs_done: float) -> float:
        return 1 if epochs_done < self.halve_after else 0.5

    @property
    def inputs(self) -> Accumulation:
        return self.shared_with(Accumulation)

    @property
    def channel_names(self) -> list[str]:
        return [f"α = {alpha:g}" for alpha in self.alphas]

    @property
    def branch_names(self) -> list[str]:
        return [f"α {own[0]:g} to {own[-1]:g}" for own in np.split(np.array(self.alphas), self.branches)]


class Directed(Branched):
    """Our variant of `DualBranch`: the same network on accumulations that keep their direction.

    It needs no apex either, and it aligns the frames.

    Parameters
    ----------
    size : int
        Of its input, `DirectedAccumulation`.
    branches, stm, shared_mixer, cbam, epochs, batch_size, learning_rate, balanced, augment
        As in `DualBranch`.
    """

    name: ClassVar[str] = "directed"
    ours: ClassVar[bool] = True

    size: int = Field(default=16, ge=16, le=112)
    epochs: PositiveInt = 30
    balanced: bool = True
    augment: bool = True

    def rate_factor(self, epochs_done: float) -> float:
        """It falls to zero, so that the last epoch is no matter of luck."""
        return 0.5 + 0.5 * math.cos(math.pi * int(epochs_done) / self.epochs)

    @property
    def inputs(self) -> DirectedAccumulation:
        return DirectedAccumulation(size=self.size)

    @property
    def channel_names(self) -> list[str]:
        return [
            f"{way}, {window}" for window in ("fine", "coarse") for way in ("left", "right", "up", "down")
        ]

    @property
    def mirrored_channels(self) -> list[int]:
        return [1, 0, 2, 3, 5, 4, 6, 7]

    @property
    def branch_names(self) -> list[str]:
        return ["fine", "coarse"] if self.branches == 2 else super().branch_names
