"""What methods see of a clip. No input depends on a label, so one array serves all folds."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

import cv2
import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, field_serializer, model_validator

from mer_core.accumulation import PAIR_THRESHOLD, accumulation_images, directed_images, movement_and_edges
from mer_core.clips import ALIGNED_SIZE, Clip, aligned_frames, remembered
from mer_core.errors import UserError
from mer_core.face.descriptors import bi_woof, lbp_top
from mer_core.face.flow import FLOW_SIZE, FlowFunction, Head, around_apex, mean_flow, with_strain
from mer_core.face.units import estimate_units, unit_names
from mer_core.magnification import ALPHAS, BAND, GAINS
from mer_core.methods.base import Inputs
from mer_core.settings import Settings

_FACS_CODES = 100  # every code has at most two digits


def record(fields: Mapping[str, np.ndarray]) -> np.ndarray:
    """Join arrays of any shapes into one input. A network gets each as an argument of its own."""
    return np.array(tuple(fields.values()), [(name, each.dtype, each.shape) for name, each in fields.items()])


@remembered(most_bytes=2e8)  # an ablation takes many inputs from the same small frames
def _small_aligned_frames(clip: Clip, size: int) -> np.ndarray:
    return np.stack([_resized(frame, size) for frame in aligned_frames(clip, ALIGNED_SIZE)])


class MovementStart(Inputs):
    """The position at which a brief clip is cut."""

    @property
    def uses_apex(self) -> bool:
        return False

    def __call__(self, clip: Clip) -> np.ndarray:
        return np.array([clip.movement_start()])


class AccumulationSettings(Settings):
    size: int = Field(default=112, ge=16, le=1024)  # pixels a side
    alphas: tuple[Annotated[float, Field(ge=1)], ...] = Field(default=ALPHAS, min_length=1)
    band: tuple[NonNegativeFloat, PositiveFloat] = BAND  # Hz
    gains: tuple[NonNegativeFloat, ...] = Field(default=GAINS, min_length=1)  # by level, finest first
    pair_threshold: float = Field(default=PAIR_THRESHOLD, ge=0, le=1)
    align: bool = False  # the paper does not

    @model_validator(mode="after")
    def _band_ascends(self) -> Self:
        if self.band[0] >= self.band[1]:
            raise ValueError("band must run from the lower frequency to the higher")
        return self


class Accumulation(AccumulationSettings, Inputs):
    """The paper's accumulation images: (levels, size, size) in 0..1.

    Parameters
    ----------
    alphas, band, gains, pair_threshold
        As in `accumulation_images`.
    align : bool
        Whether the head is held still first.
    """

    @property
    def uses_apex(self) -> bool:
        return False

    def __call__(self, clip: Clip) -> np.ndarray:
        if self.align:
            frames = (_small_aligned_frames if self.size < ALIGNED_SIZE else aligned_frames)(clip, self.size)
        else:
            frames = clip.frames(self.size)
        images = accumulation_images(
            frames, clip.fps, self.alphas, self.band, self.gains, self.pair_threshold
        )
        return images / 255


class DirectedAccumulation(Inputs):
    """Accumulations that keep their direction: (8, size, size) in 0..1.

    The channels are left, right, up and down in a narrow window, and then in a wide one.
    """

    size: int = Field(default=16, ge=16, le=112)

    @property
    def uses_apex(self) -> bool:
        return False

    def __call__(self, clip: Clip) -> np.ndarray:
        return directed_images(aligned_frames(clip, ALIGNED_SIZE), self.size)


class MovementAndEdges(DirectedAccumulation):
    """The input of `directed`: (8, size, size) in 0..1.

    The channels are the movement to the left, right, up and down, and then the face's edges at the peak in
    four directions.
    """

    def __call__(self, clip: Clip) -> np.ndarray:
        return movement_and_edges(aligned_frames(clip, ALIGNED_SIZE), self.size)


class HeadSettings(Settings):
    head: Head = "affine"  # how the head's motion is taken out of flow, and out of the search for the apex


class FlowSettings(HeadSettings):
    flow_function: FlowFunction | None = Field(default=None, exclude_if=lambda function: function is None)

    @field_serializer("flow_function")
    def _by_name(self, function: FlowFunction) -> str:
        return getattr(function, "__name__", type(function).__name__).strip("<>")


def apex_flow(clip: Clip, head: Head, function: FlowFunction | None = None) -> np.ndarray:
    """Return the flow from the onset to the frames around the apex, (128, 128, 2)."""
    if function:  # which may have changed since it last ran, so nothing is remembered
        return _flow_to(clip, clip.apex_position(head), head, function)
    return _remembered_flow_to(clip, clip.apex_position(head), head)


def _flow_to(clip: Clip, apex: int, head: Head, function: FlowFunction | None = None) -> np.ndarray:
    return mean_flow(clip.frames(FLOW_SIZE, at=around_apex(apex, clip.length, head)), head, function)


_remembered_flow_to = remembered(most_bytes=2e8)(_flow_to)


class Flow(FlowSettings, Inputs):
    """Horizontal and vertical optical flow from onset to apex, and its strain: (3, size, size).

    Precomputed inputs of three channels are taken to be just that.

    Parameters
    ----------
    standardised : bool
        Whether each channel of a clip gets mean 0 and standard deviation 1.
    head : "affine" or "shift"
        How the head's motion is taken out.
    flow_function : function
        In place of OpenCV's DIS: from two grey frames to (H, W, 2), in pixels to the right and down.
    """

    size: int = Field(default=28, ge=8, le=1024)
    standardised: bool = True

    @property
    def needs_frames(self) -> bool:
        return self.flow_function is not None

    def __call__(self, clip: Clip) -> np.ndarray:
        if (field := clip.precomputed) is None or self.flow_function:
            field = with_strain(apex_flow(clip, self.head, self.flow_function))
        elif field.ndim != 3 or 3 not in (field.shape[0], field.shape[2]):
            raise UserError(
                f"its precomputed input is {field.shape}, and flow is u, v and strain as three channels"
            )
        elif field.shape[2] != 3:
            field = np.moveaxis(field, 0, 2)
        small = _resized(field.astype(np.float32), self.size)
        if self.standardised:
            small = (small - small.mean(axis=(0, 1))) / (small.std(axis=(0, 1)) + 1e-6)
        return np.moveaxis(small, 2, 0).copy()


class _Frames(Inputs):
    size: int = Field(default=64, ge=8, le=1024)
    colour: bool = False

    def _at(self, clip: Clip, positions: np.ndarray | list[int]) -> np.ndarray:
        """(channels, frames, size, size) in 0..1."""
        frames = clip.frames(self.size, self.colour, positions).astype(np.float32) / 255
        return np.moveaxis(frames, 3, 0).copy() if self.colour else frames[None]


class KeyFrames(_Frames):
    """The onset, apex and offset as channels: (3 or 9, size, size) in 0..1."""

    def __call__(self, clip: Clip) -> np.ndarray:
        return np.concatenate(self._at(clip, [0, clip.apex_position(), -1]).swapaxes(0, 1))


class FirstFrame(_Frames):
    """The first frame alone, as a control that sees no movement: (1 or 3, size, size) in 0..1."""

    @property
    def uses_apex(self) -> bool:
        return False

    def __call__(self, clip: Clip) -> np.ndarray:
        return self._at(clip, [0])[:, 0]


class Resampled(_Frames):
    """The frames nearest to evenly spaced times: (1 or 3, length, size, size) in 0..1."""

    length: int = Field(default=16, ge=2, le=2000)

    def __call__(self, clip: Clip) -> np.ndarray:
        return self._at(clip, _evenly(clip, self.length))


class LbpHistograms(Inputs):
    blocks: int

    def __call__(self, clip: Clip) -> np.ndarray:
        return np.sqrt(lbp_top(Resampled(size=112, length=10)(clip)[0], self.blocks), dtype=np.float32)


class FlowHistograms(FlowSettings, Inputs):
    blocks: int

    @property
    def needs_frames(self) -> bool:
        return self.flow_function is not None

    def __call__(self, clip: Clip) -> np.ndarray:
        field = self.shared_with(Flow).but(size=60, standardised=False)(clip)
        field[:2] -= np.median(field[:2], axis=(1, 2), keepdims=True)  # stored flow need not be 0 at rest
        histograms = bi_woof(field, self.blocks, directions=8).clip(min=0)
        return np.sqrt(histograms / (histograms.sum() + 1e-12), dtype=np.float32)


class UnitSettings(HeadSettings):
    units: Literal["estimated", "annotated"] = "estimated"
    sides: bool = True  # estimate fifteen units on each half of the face; else twelve on the whole


class Units(UnitSettings, Inputs):
    """A clip's action units (AUs) as a vector.

    Parameters
    ----------
    units : "estimated" or "annotated"
        Estimated units are signed strengths from the clip's own motion. Annotated ones are 0 or 1 for each
        FACS code, and make the method an oracle.
    sides : bool
        Whether the two halves of the face are estimated apart.
    """

    @property
    def length(self) -> int:
        return _FACS_CODES if self.units == "annotated" else len(unit_names(self.sides))

    @property
    def needs_frames(self) -> bool:
        return self.units == "estimated"

    @property
    def reads_annotated_units(self) -> bool:
        return self.units == "annotated"

    def __call__(self, clip: Clip) -> np.ndarray:
        if self.units == "estimated":
            return estimate_units(apex_flow(clip, self.head), self.sides)
        units = (0,) if clip.units is None else clip.units  # no unit has the code 0, so it marks "not coded"
        return np.isin(np.arange(_FACS_CODES), units).astype(np.float32)


class ApexAndUnits(HeadSettings, Inputs):
    """MADFN's input: `image`, the apex frame as (3, size, size) uint8, and `units`."""

    size: int
    units: Units | None

    @property
    def reads_annotated_units(self) -> bool:
        return self.units is not None and self.units.reads_annotated_units

    def __call__(self, clip: Clip) -> np.ndarray:
        (image,) = clip.frames(self.size, colour=True, at=[clip.apex_position(self.head)])
        units = self.units(clip) if self.units else np.zeros(1, np.float32)
        return record({"image": image.transpose(2, 0, 1), "units": units})


class ApexAndFrames(HeadSettings, Inputs):
    """Pre-training's input, (1 + frames, 3, size, size) uint8: the apex, then frames from the onset on."""

    size: int
    count: int | None

    @property
    def has_one_shape(self) -> bool:
        return False

    def __call__(self, clip: Clip) -> np.ndarray:
        positions = [
            clip.apex_position(self.head),
            *_evenly(clip, min(clip.length, self.count or clip.length)),
        ]
        return clip.frames(self.size, colour=True, at=positions).transpose(0, 3, 1, 2).copy()


def _evenly(clip: Clip, count: int) -> list[int]:
    return np.linspace(0, clip.length - 1, count).round().astype(int).tolist()


def _resized(image: np.ndarray, size: int) -> np.ndarray:
    return cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA)
