"""Inputs for the baselines and for your own methods."""

from typing import ClassVar

import cv2
import numpy as np
from pydantic import Field

from mer_core.data.clips import Clip
from mer_core.errors import UserError
from mer_core.methods.base import Inputs
from mer_core.motion.flow import UNIT_FLOW_SIZE, apex_flow, with_strain


class Flow(Inputs):
    """(3, size, size): horizontal and vertical flow from onset to apex, and its strain.

    Precomputed inputs of three channels are taken to be just that.
    """

    needs_frames: ClassVar[bool] = False

    size: int = Field(default=28, ge=8, le=1024)
    standardised: bool = True  # per clip and channel

    def __call__(self, clip: Clip) -> np.ndarray:
        if (field := clip.precomputed) is None:
            field = with_strain(apex_flow(clip.frames(UNIT_FLOW_SIZE), clip.apex_position()))
        elif field.ndim != 3 or 3 not in (field.shape[0], field.shape[2]):
            raise UserError(
                f"its precomputed input is {field.shape}, and flow is u, v and strain as three channels"
            )
        elif field.shape[2] != 3:
            field = np.moveaxis(field, 0, 2)
        small = cv2.resize(field.astype(np.float32), (self.size, self.size), interpolation=cv2.INTER_AREA)
        if self.standardised:
            small = (small - small.mean(axis=(0, 1))) / (small.std(axis=(0, 1)) + 1e-6)
        return np.moveaxis(small, 2, 0).copy()


class _Frames(Inputs):
    size: int = Field(default=64, ge=8, le=1024)
    colour: bool = False

    def _at(self, clip: Clip, positions: np.ndarray | list[int]) -> np.ndarray:
        """(channels, frames, size, size) in 0..1."""
        frames = clip.frames(self.size, self.colour)[positions].astype(np.float32) / 255
        return np.moveaxis(frames, 3, 0).copy() if self.colour else frames[None]


class KeyFrames(_Frames):
    """(3 or 9, size, size) in 0..1: the onset, apex and offset as channels, each grey or RGB."""

    def __call__(self, clip: Clip) -> np.ndarray:
        return np.concatenate(self._at(clip, [0, clip.apex_position(), -1]).swapaxes(0, 1))


class Resampled(_Frames):
    """(1 or 3, length, size, size) in 0..1: the frames nearest to evenly spaced times."""

    length: int = Field(default=16, ge=2, le=2000)

    def __call__(self, clip: Clip) -> np.ndarray:
        return self._at(
            clip, np.linspace(0, len(clip.require_footage()) - 1, self.length).round().astype(int)
        )
