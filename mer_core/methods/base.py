"""What every method is: frozen settings, inputs from one clip, a fit, and probabilities."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from mer_core.clips import Clip
from mer_core.errors import UserError
from mer_core.settings import Settings

Weights = dict[str, np.ndarray]
Predictor = Callable[[np.ndarray], np.ndarray]  # (clips, ...) inputs to (clips, classes) probabilities


class Inputs(Settings):
    """Turns one unlabelled clip into an array. Methods with equal Inputs can share the arrays."""

    @property
    def needs_frames(self) -> bool:
        """Else it takes precomputed inputs too."""
        return True

    @property
    def reads_annotated_units(self) -> bool:
        """Else the clip comes without them."""
        return False

    @property
    def uses_apex(self) -> bool:
        """Else its arrays hold for any apex."""
        return True

    @property
    def has_one_shape(self) -> bool:
        """Whether every clip's array must have the same shape."""
        return True

    @abstractmethod
    def __call__(self, clip: Clip) -> np.ndarray: ...

    def of(self, clip: Clip) -> np.ndarray:
        """Return a clip's input, computed without sight of its label."""
        return self(clip.unlabelled(with_units=self.reads_annotated_units))


def _unchanged[Network](network: Network) -> Network:
    return network


class Snapshot(Protocol):
    def weights(self) -> Weights: ...

    def checkpoint(self) -> Weights:
        """Return all that is needed to go on from here."""


@dataclass(frozen=True)
class TrainingSet:
    """All that a fit is told. It holds nothing of the held-out subject.

    Attributes
    ----------
    inputs : array of shape (clips, ...)
    targets : array of shape (clips,), each in 0..classes − 1
    classes : int
    seed : int
    pretrained : dict or None
        The weights from the method's pre-training.
    subjects : array of shape (clips,)
        A number for each clip's subject, for inner folds.
    extra_targets : array of shape (clips, ...), or None
        What else the network is to learn. It is NaN for a clip that has none.
    """

    inputs: np.ndarray
    targets: np.ndarray
    classes: int
    seed: int
    pretrained: Weights | None = None
    subjects: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    extra_targets: np.ndarray | None = None
    speed_up: Callable[[Any], Any] = _unchanged  # the lab swaps a new network's layers for quicker twins


class Stage(Settings):
    """Anything that is fitted to clips: a method, or its pre-training."""

    name: ClassVar[str]
    mixed_precision: ClassVar[bool] = False  # on a CUDA device that has bfloat16

    @property
    @abstractmethod
    def inputs(self) -> Inputs: ...

    @property
    def uses_device(self) -> bool:
        """Else it runs on the CPU, whichever device is chosen."""
        return False

    @property
    def rounds(self) -> int:
        """How many times `fit` yields."""
        return 1

    @property
    def weight_bytes(self) -> int:
        """Roughly, for the estimate of disk space."""
        return 0

    def flops(self, inputs: Sequence[np.ndarray]) -> float:
        """Return roughly what a whole fit takes, for the estimate of time."""
        return 1e7 * len(inputs)

    def without_downloads(self) -> Self:
        """Return a stage that takes as long to train, and downloads nothing."""
        return self


class Pretraining(Stage):
    """A label-free parent of fits. Variants whose pre-training is equal share it."""

    @abstractmethod
    def fit(
        self, inputs: Sequence[np.ndarray], seed: int, device: str, checkpoint: Weights | None = None
    ) -> Iterator[Snapshot]:
        """Yield after each epoch. If there is a checkpoint, go on from it."""

    @abstractmethod
    def restore(self, weights: Weights) -> Any:
        """Return the network that has these weights."""


class Method(Stage):
    """The base of all methods. A subclass gives `inputs` and `fit`; its fields are its settings.

    `method.but(name=value)` returns the same method with some settings changed.
    """

    name: ClassVar[str] = "custom"
    ours: ClassVar[bool] = False  # designed by us, and in neither paper
    varied_in_paper: ClassVar[frozenset[str]] = frozenset()  # the settings that its paper's tables vary
    left_open: ClassVar[frozenset[str]] = frozenset()  # those that its paper does not give, so we choose
    class_of_label: ClassVar[Mapping[str, str]] = {}  # if it has classes of its own

    @property
    def title(self) -> str:
        """What its rows in a table are called."""
        return type(self).__name__ if "name" not in vars(type(self)) else self.name

    def settings(self) -> dict[str, Any]:
        """Return its settings as JSON can hold them."""
        return self.model_dump(mode="json", fallback=repr)

    @property
    def as_published(self) -> bool:
        """Whether it follows its paper as far as the paper says. `our_choices` names the rest."""
        return self.is_own or self.changes().keys() <= self.varied_in_paper | self.left_open

    @property
    def our_choices(self) -> str:
        """The settings that no paper gave it, with their values."""
        if self.is_own or self.ours:
            return ""
        chosen = [f"{name} {value}" for name, value in self.settings().items() if name in self.left_open]
        return ", ".join(chosen).replace("None", "all") or "the code and all settings"

    @property
    def is_own(self) -> bool:
        """Whether it runs the user's code."""
        return not type(self).__module__.startswith("mer_core.")

    @property
    def storable(self) -> bool:
        """Whether its predictor has `weights()`, which `restore` takes back."""
        return type(self).restore is not Method.restore

    @property
    def pretraining(self) -> Pretraining | None:
        return None

    @property
    def oracle(self) -> bool:
        """Whether it reads annotated action units, which all but give the label away."""
        return self.inputs.reads_annotated_units

    @abstractmethod
    def fit(self, training: TrainingSet, device: str) -> Iterator[Predictor]:
        """Yield the predictor after each epoch. The last one is evaluated."""

    def restore(self, weights: Weights, classes: int) -> Predictor:
        """Return the predictor whose `weights()` these were."""
        raise UserError(f"{self.title} cannot be restored from arrays")
