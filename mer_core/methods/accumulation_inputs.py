"""Accumulation images as a method's input."""

from typing import Annotated, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from mer_core.data.clips import Clip
from mer_core.methods.base import Inputs
from mer_core.motion.accumulation import PAIR_THRESHOLD, accumulation_images
from mer_core.motion.magnification import ALPHAS, BAND, GAINS
from mer_core.settings import Settings


class AccumulationSettings(Settings):
    size: int = Field(default=112, ge=16, le=1024)  # pixels a side
    alphas: tuple[Annotated[float, Field(ge=1)], ...] = Field(default=ALPHAS, min_length=1)
    band: tuple[NonNegativeFloat, PositiveFloat] = BAND  # Hz
    gains: tuple[NonNegativeFloat, ...] = Field(
        default=GAINS, min_length=1
    )  # per pyramid level, finest first
    pair_threshold: float = Field(default=PAIR_THRESHOLD, ge=0, le=1)

    @model_validator(mode="after")
    def _band_ascends(self) -> Self:
        if self.band[0] >= self.band[1]:
            raise ValueError("band must run from the lower frequency to the higher")
        return self


class Accumulation(AccumulationSettings, Inputs):
    def __call__(self, clip: Clip) -> np.ndarray:
        """(levels, size, size) in 0..1."""
        frames = clip.frames(self.size)
        return (
            accumulation_images(frames, clip.fps, self.alphas, self.band, self.gains, self.pair_threshold)
            / 255
        )
