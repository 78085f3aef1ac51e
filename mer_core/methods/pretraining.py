"""MADFN's pre-training: rebuild every frame from a quarter of its patches, then the onset from the apex."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from mer_core import deferred
from mer_core.methods.backbones import ImagePath
from mer_core.methods.base import Pretraining, Snapshot, Weights
from mer_core.methods.inputs import ApexAndFrames, HeadSettings


class ReconstructionSettings(HeadSettings, ImagePath):
    frames_per_clip: PositiveInt | None = None  # in the first stage; all of them by default
    frame_epochs: NonNegativeInt = 5
    onset_epochs: NonNegativeInt = 50
    pretraining_rate: PositiveFloat = 1e-4
    pretraining_batch_size: PositiveInt = 32


class Reconstruction(ReconstructionSettings, Pretraining):
    name: ClassVar[str] = "reconstruction"

    @property
    def inputs(self) -> ApexAndFrames:
        return ApexAndFrames(size=self.size, count=self.frames_per_clip, head=self.head)

    @property
    def rounds(self) -> int:
        return self.frame_epochs + self.onset_epochs

    @property
    def _decoder(self) -> tuple[int, int]:
        """Width and depth: light beside a large encoder."""
        return min(256, self.vit.width), min(4, self.vit.depth)

    @property
    def weight_bytes(self) -> int:
        return 4 * self.vit.parameters

    def flops(self, inputs: Sequence[np.ndarray]) -> float:
        width, depth = self._decoder
        images = self.frame_epochs * sum(len(clip) - 1 for clip in inputs) + self.onset_epochs * len(inputs)
        return images * (self.encoder_flops + 6 * 12 * depth * width**2 * self.patches)

    def network(self, load_imagenet: bool = False) -> Any:
        return deferred.autoencoder.MaskedAutoencoder(self.encoder(load_imagenet), *self._decoder)

    def restore(self, weights: Weights) -> Any:
        return deferred.training.NetworkPredictor(self.network()).load(weights).network

    def fit(
        self, inputs: Sequence[np.ndarray], seed: int, device: str, checkpoint: Weights | None = None
    ) -> Iterator[Snapshot]:
        return deferred.pretraining_loop.pretrain(self, inputs, seed, device, checkpoint)
