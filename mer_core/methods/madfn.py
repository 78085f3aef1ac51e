"""MADFN: a masked ViT on the apex frame, fused with action units. The defaults are the paper's."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from mer_core.data.clips import Clip
from mer_core.methods.au_only import AuOnly
from mer_core.methods.base import Inputs, Method, TrainingSet, Weights
from mer_core.methods.reconstruction import Reconstruction, ReconstructionSettings
from mer_core.methods.units import UnitInputs, UnitSource

if TYPE_CHECKING:
    from mer_core.methods.training import NetworkPredictor
    from mer_core.models.madfn import MadfnNetwork


class ApexInputs(Inputs):
    size: int
    units: UnitSource | None

    def record(self, image: np.ndarray, units: np.ndarray) -> np.ndarray:
        return np.array(
            (image, units), [("image", np.uint8, image.shape), ("units", np.float32, units.shape)]
        )

    def __call__(self, clip: Clip) -> np.ndarray:
        """A record of `image`, (3, size, size) uint8, and `units`."""
        clip = clip.with_apex()
        image = clip.frames(self.size, colour=True)[clip.apex_position()].transpose(2, 0, 1)
        return self.record(image, UnitInputs(units=self.units)(clip) if self.units else np.zeros(1))


class Madfn(ReconstructionSettings, Method):
    name: ClassVar[str] = "madfn"
    storable: ClassVar[bool] = True

    fusion: Literal["none", "concatenate", "sum", "multiply", "audf", "audf-e"] = "audf-e"
    units: UnitSource = "estimated"
    literal: bool = False  # eq. 16 as printed, and gates that do not start at zero
    focal_gamma: NonNegativeFloat = 2
    # The paper gives none of these.
    epochs: PositiveInt = 30
    batch_size: PositiveInt = 16
    encoder_rate: PositiveFloat = 5e-5
    head_rate: PositiveFloat = 3e-3  # also of the unit embedding and the mask's scorer

    @property
    def inputs(self) -> ApexInputs:
        return ApexInputs(size=self.size, units=None if self.fusion == "none" else self.units)

    @property
    def reconstruction(self) -> Reconstruction:
        return Reconstruction(**{name: getattr(self, name) for name in Reconstruction.model_fields})

    @property
    def pretraining(self) -> Reconstruction | None:
        """With no mask there is nothing to fill in."""
        return self.reconstruction if self.reconstruction.rounds and self.mask != "none" else None

    @property
    def oracle(self) -> bool:
        return self.inputs.units == "annotated"

    @property
    def control(self) -> AuOnly | None:
        return AuOnly() if self.oracle else None

    @property
    def rounds(self) -> int:
        return self.epochs

    @property
    def weight_bytes(self) -> int:
        return int(4.4 * self.vit.parameters)

    def flops(self, inputs: Sequence[np.ndarray]) -> float:
        return self.epochs * len(inputs) * self.encoder_flops

    def network(self, classes: int = 3, load_imagenet: bool = False) -> "MadfnNetwork":
        from mer_core.models.madfn import MadfnNetwork

        units = UnitInputs(units=self.units).length
        return MadfnNetwork(self.encoder(load_imagenet), classes, units, self.fusion, self.literal)

    def fit(self, training: TrainingSet, device: str) -> Iterator["NetworkPredictor"]:
        import torch

        from mer_core.methods.training import (
            NetworkPredictor,
            adamw,
            arguments,
            as_tensors,
            shuffled_batches,
            train,
            warm_cosine,
        )
        from mer_core.models.madfn import focal_loss

        torch.manual_seed(training.seed)
        network = self.network(training.classes, load_imagenet=not training.pretrained).to(device)
        (images, units), targets = (
            arguments(training.inputs, device),
            torch.tensor(training.targets).to(device),
        )
        if training.pretrained:
            network.encoder.load_state_dict(as_tensors(training.pretrained, "encoder."))
        elif self.from_scratch:
            network.encoder.centre_on(images)

        def loss(batch: torch.Tensor) -> torch.Tensor:
            return focal_loss(network(images[batch], units[batch]), targets[batch], self.focal_gamma)

        rates = [
            (network.encoder.vit, self.encoder_rate),
            (network.fusers, self.encoder_rate),
            (network, self.head_rate),
        ]
        batches = shuffled_batches(len(targets), self.batch_size, training.seed)
        schedule, epochs = warm_cosine(self.epochs), range(self.epochs)
        for _ in train(network, loss, batches, adamw(rates), schedule, epochs, self.mixed_precision):
            yield NetworkPredictor(network)

    def restore(self, weights: Weights, classes: int) -> "NetworkPredictor":
        from mer_core.methods.training import NetworkPredictor

        return NetworkPredictor(self.network(classes)).load(weights)
