"""One expression by one subject."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from mer_core.data.footage import Footage
from mer_core.errors import UserError
from mer_core.motion.apex import FLOW_SIZE, estimate_apex
from mer_core.motion.crop import crop_size, cut_out

SYNTHETIC = " (synthetic)"  # follows the dataset's name wherever a generated clip is written down

Box = tuple[float, float, float, float]  # x, y, width, height in pixels


@dataclass(frozen=True, eq=False)
class Clip:
    dataset: str
    subject: str
    name: str
    label: str
    fps: float = 0  # 0 for precomputed inputs
    apex: int | None = None  # a frame number, where a possible one is annotated
    units: tuple[int, ...] | None = None  # annotated action units
    footage: Footage | None = field(default=None, repr=False)
    precomputed: np.ndarray | None = field(default=None, repr=False)  # in place of footage
    cropped: bool = field(default=True, repr=False)  # whether the footage shows the face alone
    box: Box | None = field(default=None, repr=False)  # the user's own crop
    # Known once the footage has been surveyed:
    digest: str = field(default="", repr=False)
    windows: np.ndarray | None = field(default=None, repr=False)  # where to crop; see motion.crop
    generated: bool = field(default=False, repr=False)  # drawn by the demo

    @property
    def id(self) -> str:
        return f"{self.dataset}/{self.subject}/{self.name}"

    @property
    def person(self) -> str:
        """Subject 01 of two datasets is two people."""
        return f"{self.dataset}/{self.subject}"

    @property
    def origin(self) -> str:
        """The dataset as results name it, so that no synthetic score passes for a real one."""
        return self.dataset + SYNTHETIC * self.generated

    def unlabelled(self) -> "Clip":
        return replace(self, label="", name="")  # SMIC's clip names hold the label

    def require_footage(self) -> Footage:
        if self.footage is None:
            raise UserError("it holds precomputed inputs, and this needs frames")
        return self.footage

    def crops(self, colour: bool = False) -> Iterator[np.ndarray]:
        """The face in each frame, at its own resolution: grey, or RGB."""
        frames = self.require_footage().read(colour)
        if self.cropped:
            return frames
        if self.windows is None:
            raise UserError("its face has not been located: open the dataset with open_dataset")
        size = crop_size(self.windows[0])
        return (cut_out(frame, window, size) for frame, window in zip(frames, self.windows, strict=True))

    def frames(self, size: int, colour: bool = False) -> np.ndarray:
        """The face as (T, size, size) grey or (T, size, size, 3) RGB, uint8."""
        return np.stack(
            [cv2.resize(crop, (size, size), interpolation=cv2.INTER_AREA) for crop in self.crops(colour)]
        )

    def annotated_apex(self) -> int | None:
        """The annotated apex as a position in `frames()`."""
        return None if self.apex is None else bisect_left(self.require_footage().numbers, self.apex)

    def apex_position(self) -> int:
        """The apex as a position in `frames()`: annotated, or else estimated from the motion."""
        return self.annotated_apex() or estimate_apex(self.frames(FLOW_SIZE))

    def with_apex(self) -> "Clip":
        """With its apex settled, so that it is estimated only once."""
        return replace(self, apex=self.require_footage().numbers[self.apex_position()])
