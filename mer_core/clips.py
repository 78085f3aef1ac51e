"""What a method is given: one expression's frames, their rate, and its apex."""

import hashlib
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import wraps
from numbers import Real
from threading import Lock
from typing import Any, NoReturn, Self

import cv2
import numpy as np
from cachetools import LRUCache, cached

from mer_core.errors import UserError
from mer_core.face.alignment import align
from mer_core.face.crop import crop_size, cut_out
from mer_core.face.flow import APEX_SIZE, Head, estimate_apex, movement_start

Box = tuple[float, float, float, float]  # x, y, width, height in pixels
ALIGNED_SIZE = 112  # pixels a side; smaller frames show too little to align on
_LEAD_SECONDS = 1 / 15  # by which a brief clip starts ahead of the movement: two frames of ordinary video


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a view through which an array that others share cannot be changed."""
    view = array.view()
    view.setflags(write=False)
    return view


@dataclass(frozen=True, kw_only=True)
class Frames:
    """A clip's frames in memory. The lab's `Footage` extends it to frames in files."""

    numbers: tuple[int, ...] | range  # of the frames in use, ascending; the first of an array or a video is 1
    held: tuple[np.ndarray, ...] = field(default=(), repr=False, compare=False)  # grey, or RGB

    @classmethod
    def of(cls, frames: np.ndarray) -> Self:
        if (
            frames.dtype != np.uint8
            or frames.ndim < 3
            or frames.shape[3:] not in ((), (3,))
            or not frames.size
        ):
            raise UserError(
                f"give uint8 frames as (T, H, W) or (T, H, W, 3), not {frames.dtype} {frames.shape}"
            )
        return cls(numbers=tuple(range(1, len(frames) + 1)), held=tuple(np.ascontiguousarray(frames)))

    def __len__(self) -> int:
        return len(self.numbers)

    def only(self, positions: Sequence[int]) -> Self:
        held = tuple(self.held[at] for at in positions) if self.held else ()
        return replace(self, numbers=tuple(self.numbers[at] for at in positions), held=held)

    def read(self, colour: bool = False) -> Iterator[np.ndarray]:
        """Return uint8 frames: grey (H, W) or RGB (H, W, 3)."""
        if colour == (self.held[0].ndim == 3):
            return iter(self.held)
        change = cv2.COLOR_GRAY2RGB if colour else cv2.COLOR_RGB2GRAY
        return (cv2.cvtColor(frame, change) for frame in self.held)


def _as_name(value: object, what: str) -> str:
    """1, 1.0 and "01" are one name, and so are "Happy" and "happy". Else a person would be in two folds."""
    if isinstance(value, Real) and float(value).is_integer():
        value = str(int(float(value)))
    if not isinstance(value, str) or not value.strip():
        raise UserError(f"a clip's {what} must be text or a whole number, not {value!r}")
    name = value.strip().lower()
    return str(int(name)) if name.isdecimal() else name


class _WithheldUnits:
    """Stands in for annotated units that a method has not asked for, so that they never pass for none."""

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise UserError(
            "annotated action units all but give the label away, so a function gets `clip.units` only beside "
            'Units(units="annotated") in `sees`, which marks the method as an oracle'
        )

    __bool__ = __len__ = __iter__ = __contains__ = __getitem__ = __array__ = _refuse


@dataclass(frozen=True, eq=False)
class Clip:
    """One expression by one subject. Get one from a `Dataset`, or from `Clip.of(frames, ...)`.

    Attributes
    ----------
    dataset, subject, name : str
        Together they make its `id`.
    label : str
        Its class.
    fps : float
        Frames a second; 0 for precomputed inputs.
    apex : int or None
        The annotated apex, as a frame number of its files.
    units : tuple of int or None
        The annotated action units (AUs).
    columns : dict
        Its cells in the sheet's other columns, by title: numbers, text, or None for an empty one.
    """

    dataset: str
    subject: str
    name: str
    label: str
    fps: float = 0
    apex: int | None = None
    units: tuple[int, ...] | None = None
    columns: dict[str, Any] = field(default_factory=dict, repr=False)
    footage: Frames | None = field(default=None, repr=False)
    precomputed: np.ndarray | None = field(default=None, repr=False)  # in place of footage
    cropped: bool = field(default=True, repr=False)  # whether the footage shows the face alone
    box: Box | None = field(default=None, repr=False)  # the user's own crop
    # Known once the footage has been decoded:
    digest: str = field(default="", repr=False)  # of its files' content
    prints: frozenset[str] = field(default=frozenset(), repr=False)  # of each frame's pixels
    windows: np.ndarray | None = field(default=None, repr=False)  # where to crop; see face.crop
    generated: bool = field(default=False, repr=False)  # drawn by the demo
    brief: float = field(default=0, repr=False)  # the seconds to which it was cut, if it was
    faceless: int = field(default=0, repr=False)  # frames that were left out, since the face was lost
    apex_error: float = field(default=0, repr=False)  # a signed share of its length; see `with_wrong_apex`
    # Set by `warped`: (T, 2, 3), a map of each crop onto itself.
    warps: np.ndarray | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        for name in ("precomputed", "windows", "warps"):
            if (array := getattr(self, name)) is not None:
                object.__setattr__(self, name, read_only(np.asarray(array)))

    @classmethod
    def of(
        cls, frames: np.ndarray, fps: float, subject: str | int, label: str | int, apex: int | None = None
    ) -> Clip:
        """Make a clip of a cropped face: uint8 frames, (T, H, W) grey or (T, H, W, 3) RGB.

        `apex` is a position in the frames. Without it, methods that need an apex estimate one.
        """
        frames = np.array(frames)  # a copy, so that the digest stays true
        footage = Frames.of(frames)
        if len(frames) < 2 or not isinstance(fps, Real) or not 0 < float(fps) < np.inf:
            raise UserError("a clip needs at least two frames, and a positive frame rate")
        if apex is not None and apex not in range(1, len(frames)):
            raise UserError(f"the apex must be a position from 1 to {len(frames) - 1}, not {apex}")
        digest = hashlib.sha256(str(frames.shape).encode() + frames.tobytes()).hexdigest()[:32]
        apex = None if apex is None else footage.numbers[int(apex)]
        subject, label = _as_name(subject, "subject"), _as_name(label, "label")
        return cls("arrays", subject, digest[:8], label, fps, apex, footage=footage, digest=digest)

    @property
    def id(self) -> str:
        return f"{self.dataset}/{self.subject}/{self.name}"

    @property
    def person(self) -> str:
        """Its subject with its dataset. Subject 01 of two datasets is two people."""
        return f"{self.dataset}/{self.subject}"

    def unlabelled(self, with_units: bool) -> Clip:
        """Return the clip as a method may see it. Its name and its other columns may tell the label too."""
        units: Any = self.units if with_units or self.units is None else _WithheldUnits()
        precomputed = None if self.precomputed is None else self.precomputed.copy()  # torch ignores read-only
        return replace(
            self, label="", name="", columns=type(self.columns)(), units=units, precomputed=precomputed
        )

    def require_footage(self) -> Frames:
        if self.footage is None:
            raise UserError("it holds precomputed inputs, and this needs frames")
        return self.footage

    @property
    def length(self) -> int:
        """The number of its frames."""
        return len(self.require_footage())

    def only(self, positions: list[int]) -> Clip:
        """Return the clip cut to these positions, which must ascend."""
        return replace(
            self,
            footage=self.require_footage().only(positions),
            windows=None if self.windows is None else self.windows[positions],
            warps=None if self.warps is None else self.warps[positions],
        )

    def movement_start(self) -> int:
        """Return the position at which the face is clearly on the move, as the pixels alone show it."""
        return movement_start(aligned_frames(self, ALIGNED_SIZE))

    def cut_at(self, start: int, seconds: float) -> Clip:
        """Return `seconds` of the clip, from just before the position `start`."""
        count = max(2, round(seconds * self.fps))
        lead = round(min(_LEAD_SECONDS, seconds / 3) * self.fps)
        first = max(0, min(start - lead, self.length - count))
        cut = self.only(list(range(self.length))[first : first + count])
        numbers = cut.require_footage().numbers
        has_apex = self.apex is not None and numbers[0] < self.apex <= numbers[-1]
        return replace(cut, brief=seconds, apex=self.apex if has_apex else None)

    def crops(self, colour: bool = False) -> Iterator[np.ndarray]:
        """Return the face in each frame at its own resolution: grey, or RGB."""
        crops: Iterator[np.ndarray] = map(read_only, self.require_footage().read(colour))
        if not self.cropped:
            if self.windows is None:
                raise UserError("its face has not been located: open the dataset with open_dataset")
            size = crop_size(self.windows[0])
            crops = (cut_out(frame, window, size) for frame, window in zip(crops, self.windows, strict=True))
        return crops if self.warps is None else map(_warp, crops, self.warps, strict=True)

    def frames(self, size: int, colour: bool = False, at: list[int] | np.ndarray | None = None) -> np.ndarray:
        """Return the face as uint8 frames: (T, size, size) grey, or (T, size, size, 3) RGB.

        `at` names the positions that are wanted, which spares decoding the others.
        """
        if at is not None:
            positions, order = np.unique(np.arange(self.length)[at], return_inverse=True)
            return self.only(positions.tolist()).frames(size, colour)[order]
        resized = [
            cv2.resize(crop, (size, size), interpolation=cv2.INTER_AREA) for crop in self.crops(colour)
        ]
        return np.stack(resized)

    def annotated_apex(self) -> int | None:
        """Return the annotated apex as a position in `frames()`."""
        return None if self.apex is None else bisect_left(self.require_footage().numbers, self.apex)

    def apex_position(self, head: Head = "affine") -> int:
        """Return the apex as a position in `frames()`: annotated, or else estimated from the motion."""
        apex = self.annotated_apex() or int(_estimated_apex(self, head))
        return int(np.clip(apex + round(self.apex_error * self.length), 1, self.length - 1))

    def with_apex(self, position: int) -> Clip:
        """Return the clip with its apex at this position, kept between the second frame and the last."""
        numbers = self.require_footage().numbers
        return replace(self, apex=numbers[int(np.clip(position, 1, len(numbers) - 1))], apex_error=0)

    def with_wrong_apex(self, share: float) -> Clip:
        """Return the clip with its apex moved by this share of its length. Its content decides which way."""
        direction = np.random.default_rng(int(self.digest[:8], 16)).choice([-1, 1])
        return replace(self, apex_error=float(direction * share))

    def warped(self, warps: np.ndarray) -> Clip:
        """Return the clip with each crop moved by its own affine map.

        `warps` is (T, 2, 3). It takes a point (x, y, 1), measured from the crop's centre in crop widths,
        to its shift in crop widths.
        """
        if np.shape(warps) != (self.length, 2, 3):
            raise UserError(f"warps must have the shape ({self.length}, 2, 3), not {np.shape(warps)}")
        return replace(self, warps=np.asarray(warps, float) + (0 if self.warps is None else self.warps))

    @property
    def has_known_content(self) -> bool:
        """Whether `content_key` covers all that it shows. A subclass may show anything."""
        return bool(self.digest) and type(self) is Clip

    def _content(self) -> str | None:
        if not self.digest:
            return None
        geometry = b"".join(each.tobytes() for each in (self.windows, self.warps) if each is not None)
        return (
            self.digest
            + hashlib.sha256(geometry + str(list(self.require_footage().numbers)).encode()).hexdigest()
        )

    def content_key(self, with_apex: bool) -> list[object]:
        """Return all that an input can depend on."""
        if self.footage is None:
            array = np.asarray(self.precomputed)
            return [hashlib.sha256(array.tobytes()).hexdigest(), array.shape, str(array.dtype)]
        return [
            self._content(),
            self.cropped,
            self.fps,
            (self.annotated_apex(), self.apex_error) if with_apex else None,
        ]


def remembered(most_bytes: float) -> Callable[[Callable[..., np.ndarray]], Callable[..., np.ndarray]]:
    """Keep the latest results of a function of a clip and some options, for the several inputs that use them.

    The arrays are shared, and so read-only. A clip whose content is not known is worked out each time.
    """

    def remembering(compute: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
        def key(clip: Clip, *options: object) -> tuple:
            return *clip.content_key(with_apex=False), *options

        @cached(LRUCache(most_bytes, lambda array: array.nbytes), key, Lock())
        def recall(clip: Clip, *options: object) -> np.ndarray:
            return read_only(compute(clip, *options))

        return wraps(compute)(
            lambda clip, *options: (recall if clip.has_known_content else compute)(clip, *options)
        )

    return remembering


@remembered(most_bytes=4e8)  # enough for CASME II, SMIC and SAMM together
def aligned_frames(clip: Clip, size: int) -> np.ndarray:
    return align(clip.frames(size))


@remembered(most_bytes=1e6)
def _estimated_apex(clip: Clip, head: Head) -> np.ndarray:
    return np.array(estimate_apex(clip.frames(APEX_SIZE), head))


def _warp(crop: np.ndarray, warp: np.ndarray) -> np.ndarray:
    height, width = crop.shape[:2]
    centre = np.array([width - 1, height - 1]) / 2
    matrix = np.column_stack([np.eye(2) + warp[:, :2], width * warp[:, 2] - warp[:, :2] @ centre])
    return cv2.warpAffine(
        crop, matrix, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
