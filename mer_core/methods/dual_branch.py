"""The magnification paper's method, and our variant of it."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from mer_core.methods.inputs import Accumulation, AccumulationSettings, DirectedAccumulation, MovementAndEdges
from mer_core.methods.networks import NetworkMethod

if TYPE_CHECKING:
    from torch import Tensor

Rate = Annotated[float, Field(ge=0, lt=1)]


class Branched(NetworkMethod):
    """The paper's network and its training, on any stack of images."""

    size: int
    branches: PositiveInt = 2  # the channels are dealt to them in order
    width: float = Field(default=1, ge=0.25, le=8)  # a factor on each layer's channels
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
        from mer_core.models.dual_branch import DualBranchNetwork

        shape = {
            "size",
            "branches",
            "width",
            "stm",
            "shared_mixer",
            "cbam",
            "feature_dropout",
            "classifier_dropout",
        }
        levels = len(self.channel_names)
        return DualBranchNetwork(classes, levels, **self.model_dump(include=shape))

    def batch_loss(
        self, network: Callable, inputs: Sequence[Tensor], targets: Tensor, class_weights: Tensor
    ) -> Tensor:
        return super().batch_loss(network, [self._augmented(*inputs)], targets, class_weights)

    def _augmented(self, images: Tensor) -> Tensor:
        from mer_core.training import mirror_and_shift

        if not self.augment:
            return images
        return mirror_and_shift(images, self.mirrored_channels, max(1, self.size // 28))

    @property
    def weight_bytes(self) -> int:
        return int(4 * self.branches * self.width**2 * (70_000 + 32 * self.size**2))

    def flops(self, inputs: Sequence[np.ndarray]) -> float:
        return self.epochs * len(inputs) * self.branches * self.width**2 * 31_000 * self.size**2


class DualBranch(AccumulationSettings, Branched):
    """A light CNN on the accumulation images of a clip at eight magnifications.

    The defaults are the published settings. docs/params.md lists them all.

    Parameters
    ----------
    size, alphas, band, gains, pair_threshold, align
        Of its input, `Accumulation`.
    width : float
        A factor on each layer's channels. One branch of width √2 is as large as two.
    stm, shared_mixer, cbam : bool
        The mixer, whether the branches share it, and the attention block.
    epochs, halve_after, batch_size, learning_rate, feature_dropout, classifier_dropout, balanced, augment
        The settings of training, which docs/params.md explains.
    """

    name: ClassVar[str] = "dual-branch"
    varied_in_paper: ClassVar[frozenset[str]] = frozenset(
        {"alphas", "branches", "stm", "shared_mixer", "cbam"}
    )
    left_open: ClassVar[frozenset[str]] = frozenset(
        {"gains", "batch_size", "feature_dropout", "classifier_dropout"}
    )

    halve_after: PositiveInt = 50  # epochs, after which the learning rate is halved once

    def rate_factor(self, epochs_done: float) -> float:
        return 1 if epochs_done < self.halve_after else 0.5

    @property
    def our_choices(self) -> str:
        return super().our_choices + (
            "" if self.shared_mixer else ", and unlike the paper a mixer per branch"
        )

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
    """Our variant of `DualBranch`: the same network on the direction of the movement, and the face's edges.

    It needs no apex either, and it aligns the frames.

    Parameters
    ----------
    size : int
        Of its input.
    edges : bool
        Whether it sees `MovementAndEdges`. Else it sees the movement alone, as `DirectedAccumulation`.
    mixup : float
        How strongly training blends pairs of clips. 0 is not at all.
    both_ways : bool
        Whether a prediction is the mean over a clip and its mirror image.
    branches, width, stm, shared_mixer, cbam, epochs, batch_size, learning_rate, balanced, augment
        As in `DualBranch`.
    """

    name: ClassVar[str] = "directed"
    ours: ClassVar[bool] = True

    size: int = Field(default=16, ge=16, le=112)
    edges: bool = True
    epochs: PositiveInt = 30
    balanced: bool = True
    augment: bool = True
    mixup: NonNegativeFloat = 0.4  # of the beta distribution from which the shares are drawn
    both_ways: bool = True

    def rate_factor(self, epochs_done: float) -> float:
        """It falls to zero, so that the last epoch is no matter of luck."""
        return 0.5 + 0.5 * math.cos(math.pi * int(epochs_done) / self.epochs)

    def batch_loss(
        self, network: Callable, inputs: Sequence[Tensor], targets: Tensor, class_weights: Tensor
    ) -> Tensor:
        from mer_core.training import mixup_loss

        if not self.mixup:
            return super().batch_loss(network, inputs, targets, class_weights)
        return mixup_loss(network, self._augmented(*inputs), targets, class_weights, self.mixup)

    def predictor(self, network: Any, figures: Tensor | None = None) -> Any:
        from mer_core.training import NetworkPredictor

        return NetworkPredictor(network, figures, self.mirrored_channels if self.both_ways else ())

    @property
    def inputs(self) -> DirectedAccumulation:
        return (MovementAndEdges if self.edges else DirectedAccumulation)(size=self.size)

    @property
    def channel_names(self) -> list[str]:
        ways = ["left", "right", "up", "down"]
        if self.edges:
            return [*ways, "edges /", "edges \\", "edges |", "edges –"]
        return [f"{way}, {window}" for window in ("fine", "coarse") for way in ways]

    @property
    def mirrored_channels(self) -> list[int]:
        return [1, 0, 2, 3, 5, 4, 6, 7]

    @property
    def branch_names(self) -> list[str]:
        if self.branches != 2:
            return super().branch_names
        return ["movement", "edges"] if self.edges else ["fine", "coarse"]
