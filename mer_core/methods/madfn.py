"""MADFN: a masked vision transformer on the apex frame, fused with action units."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from mer_core import deferred
from mer_core.methods.base import Method, Predictor, TrainingSet, Weights
from mer_core.methods.inputs import ApexAndUnits, Units, UnitSettings
from mer_core.methods.pretraining import Reconstruction, ReconstructionSettings

if TYPE_CHECKING:
    from torch import Tensor, optim


class MadfnUnits(UnitSettings, Method):
    """MADFN without the image: its own path for action units, its loss and its training.

    What the transformer adds is the gap between MADFN and this. Get it as `madfn.without_image`.
    """

    name: ClassVar[str] = "madfn-units"
    left_open: ClassVar[frozenset[str]] = frozenset(
        {"units", "sides", "head", "focal_gamma", "epochs", "batch_size", "head_rate"}
    )

    focal_gamma: NonNegativeFloat = 2
    # The paper gives none of these.
    balanced: bool = False
    epochs: PositiveInt = 30
    batch_size: PositiveInt = 16
    head_rate: PositiveFloat = 3e-3  # of the heads, the unit embedding and the mask's scorer

    @property
    def inputs(self) -> Any:
        return self.shared_with(Units)

    @property
    def unit_count(self) -> int:
        return self.shared_with(Units).length

    def network(self, classes: int = 3) -> Any:
        return deferred.madfn.unit_network(self.unit_count, classes)

    def make_optimiser(self, network: Any) -> optim.Optimizer:
        return deferred.training.adamw([(network, self.head_rate)])

    def rate_factor(self, epochs_done: float) -> float:
        return deferred.training.warm_cosine(self.epochs)(epochs_done)

    def batch_loss(
        self, network: Callable, inputs: Sequence[Tensor], targets: Tensor, class_weights: Tensor
    ) -> Tensor:
        weights = class_weights if self.balanced else None
        return deferred.madfn.focal_loss(network(*inputs), targets, self.focal_gamma, weights)

    def starting_network(self, training: TrainingSet) -> Any:
        return self.network(training.classes)

    def predictor(self, network: Any, figures: Tensor | None = None) -> Any:
        return deferred.training.NetworkPredictor(network, figures)

    def fit(self, training: TrainingSet, device: str) -> Iterator[Predictor]:
        deferred.torch.manual_seed(training.seed)
        return deferred.training.fit_network(
            self, self.starting_network(training).to(device), training, device
        )

    def restore(self, weights: Weights, classes: int) -> Predictor:
        return self.predictor(self.network(classes)).load(weights)

    @property
    def rounds(self) -> int:
        return self.epochs

    def flops(self, inputs: Sequence[np.ndarray]) -> float:
        return 1e6 * self.epochs * len(inputs)


class Madfn(ReconstructionSettings, MadfnUnits):
    """A masked vision transformer on the apex frame, fused with action units.

    The architecture's defaults are the paper's. The training settings are ours, because the paper gives
    none. docs/params.md lists them all.

    Parameters
    ----------
    backbone : str
        "L/16", another size, or the name of a timm ViT.
    mask : "learned", "block", "grid", "random" or "none"
    fusion : "audf-e", "audf", "concatenate", "sum", "multiply" or "none"
    units : "estimated" or "annotated"
        Annotated units make it an oracle.
    frame_epochs, onset_epochs, epochs : int
        Of the two stages of pre-training, and of fitting.
    balanced : bool
        Whether each class weighs the same in the loss.
    """

    name: ClassVar[str] = "madfn"
    varied_in_paper: ClassVar[frozenset[str]] = frozenset({"backbone", "mask", "fusion"})
    left_open: ClassVar[frozenset[str]] = MadfnUnits.left_open | {
        *("imagenet", "literal", "encoder_rate", "gate_rate", "blend_rate"),
        *("frames_per_clip", "frame_epochs", "onset_epochs", "pretraining_rate", "pretraining_batch_size"),
    }

    fusion: Literal["none", "concatenate", "sum", "multiply", "audf", "audf-e"] = "audf-e"
    renorm: bool = True  # eq. 16, in AUDF and AUDF-E alike
    literal: bool = False  # eq. 16 as printed, and gates that do not start at zero
    encoder_rate: PositiveFloat = 5e-5
    # The gates and eq. 16's blend start at zero. Adam moves them by about their rate at each step.
    gate_rate: PositiveFloat = 1e-3
    blend_rate: PositiveFloat = 1e-2

    @property
    def inputs(self) -> ApexAndUnits:
        units = None if self.fusion == "none" else self.shared_with(Units)
        return ApexAndUnits(size=self.size, units=units, head=self.head)

    @property
    def reconstruction(self) -> Reconstruction:
        return self.shared_with(Reconstruction)

    @property
    def pretraining(self) -> Reconstruction | None:
        """With no mask there is nothing to fill in."""
        return self.reconstruction if self.reconstruction.rounds and self.mask != "none" else None

    @property
    def as_published(self) -> bool:
        """The paper gives no epochs, but it does have both stages of pre-training."""
        return super().as_published and (self.mask == "none" or bool(self.frame_epochs and self.onset_epochs))

    @property
    def without_image(self) -> MadfnUnits:
        return self.shared_with(MadfnUnits)

    def network(self, classes: int = 3, load_imagenet: bool = False) -> Any:
        encoder, units = self.encoder(load_imagenet), self.unit_count
        return deferred.madfn.MadfnNetwork(encoder, classes, units, self.fusion, self.literal, self.renorm)

    def starting_network(self, training: TrainingSet) -> Any:
        network = self.network(training.classes, load_imagenet=not training.pretrained)
        if training.pretrained:
            network.encoder.load_state_dict(deferred.training.as_tensors(training.pretrained, "encoder."))
        elif self.from_scratch:
            network.encoder.centre_on(deferred.torch.as_tensor(training.inputs["image"].copy()))
        return network

    def make_optimiser(self, network: Any) -> optim.Optimizer:
        blends = [each for name, each in network.fusers.named_parameters() if name.endswith("blend")]
        return deferred.training.adamw(
            [
                (network.encoder.vit, self.encoder_rate),
                (deferred.torch.nn.ParameterList(blends), self.blend_rate),
                (network.fusers, self.gate_rate),
                (network, self.head_rate),
            ]
        )

    @property
    def weight_bytes(self) -> int:
        return int(4.4 * self.vit.parameters)

    def flops(self, inputs: Sequence[np.ndarray]) -> float:
        return self.epochs * len(inputs) * self.encoder_flops
