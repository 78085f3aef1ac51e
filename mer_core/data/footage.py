"""A clip's frames, wherever they lie: in a folder of numbered images, in a video file, or in memory."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from io import FileIO
from pathlib import Path

import cv2
import numpy as np

from mer_core.data import images, videos
from mer_core.errors import UserError

MAX_FRAMES = 2000
_NOWHERE = Path("memory")


@dataclass(frozen=True)
class Footage:
    path: Path
    numbers: tuple[int, ...] | range  # of the frames in use, ascending; a video's first frame is 1
    names: tuple[str, ...] = ()  # the image file of each number; none for a video
    stated_fps: float | None = None
    times: np.ndarray | None = field(default=None, repr=False, compare=False)  # of a video's every frame
    held: tuple[np.ndarray, ...] = field(default=(), repr=False, compare=False)  # decoded: grey, or RGB

    @classmethod
    def of(cls, frames: Iterable[np.ndarray]) -> Footage:
        """Make footage of frames that lie in no file."""
        held = tuple(frames)
        return cls(_NOWHERE, tuple(range(1, len(held) + 1)), held=held)

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def fps(self) -> float | None:
        """A video's mean rate over the frames in use. The stated rate is more exact, if it agrees."""
        first, last = self.numbers[0], self.numbers[-1]
        if self.times is None or not (seconds := self.times[last - 1] - self.times[first - 1]):
            return self.stated_fps
        if self.stated_fps and abs((last - first) / self.stated_fps - seconds) < 0.002:
            return self.stated_fps
        return round(float((last - first) / seconds), 3)

    def between(self, first: int, last: int) -> Footage:
        if isinstance(self.numbers, range):
            start, stop = max(first, self.numbers.start), min(last + 1, self.numbers.stop)
            return replace(self, numbers=range(start, stop))
        return self.only(at for at, number in enumerate(self.numbers) if first <= number <= last)

    def only(self, positions: Iterable[int]) -> Footage:
        kept = list(positions)
        names = tuple(self.names[at] for at in kept) if self.names else ()
        held = tuple(self.held[at] for at in kept) if self.held else ()
        return replace(self, numbers=tuple(self.numbers[at] for at in kept), names=names, held=held)

    def holding(self, most_bytes: int) -> Footage:
        """Return the footage with its grey frames decoded once and for all, if they fit."""
        frames = self.read()
        if (first := next(frames, None)) is None or first.nbytes * len(self) > most_bytes:
            return self
        return replace(self, held=(first, *frames))

    def files(self) -> list[str]:
        """Return its files as text, because making a Path takes a tenth as long as decoding a frame."""
        return [f"{self.path}{os.sep}{name}" for name in self.names] or [str(self.path)]

    def digest(self) -> str:
        """Return a name for the content, wherever it lies."""
        content = hashlib.sha256(b"" if self.names else str(list(self.numbers)).encode())
        for file in self.files():
            with FileIO(file) as stream:
                while block := stream.read(1 << 16):
                    content.update(block)
        return content.hexdigest()[:32]

    def read(self, colour: bool = False) -> Iterator[np.ndarray]:
        """Return uint8 frames: grey (H, W) or RGB (H, W, 3). Damaged images are all named at the end."""
        if self.held and colour == (self.held[0].ndim == 3):
            return iter(self.held)
        if self.path is _NOWHERE:
            change = cv2.COLOR_GRAY2RGB if colour else cv2.COLOR_RGB2GRAY
            return (cv2.cvtColor(frame, change) for frame in self.held)
        return (
            frame if frame.dtype == np.uint8 else self._to_8_bits(frame) for frame in self._decode(colour)
        )

    def _to_8_bits(self, frame: np.ndarray) -> np.ndarray:
        bits = _bits_in_use(self.path, self.path.stat().st_mtime_ns)
        return np.minimum(frame >> (bits - 8), 255).astype(np.uint8)

    def _decode(self, colour: bool) -> Iterator[np.ndarray]:
        return self._decode_images(colour) if self.names else self._decode_video(colour)

    def _decode_images(self, colour: bool) -> Iterator[np.ndarray]:
        unreadable = []
        for name, file in zip(self.names, self.files(), strict=True):
            if (frame := images.read_image(file, colour)) is None:
                unreadable.append(name)
            else:
                yield frame
        if unreadable:
            raise UserError(f"unreadable frames: {', '.join(unreadable)}")

    def _decode_video(self, colour: bool) -> Iterator[np.ndarray]:
        if not self.numbers:
            return
        wanted = self.numbers if isinstance(self.numbers, range) else set(self.numbers)
        number = 0
        for number, frame in enumerate(videos.decoded(self.path), 1):  # seeking is not exact in most codecs
            if number in wanted:
                yield videos.picture(frame, colour)
            if number == self.numbers[-1]:
                return
        raise UserError(f"{self.path.name} breaks off after {number} of {self.numbers[-1]} frames")

    def check_limits(self) -> None:
        """Refuse oversized footage from its headers, before anything is decoded."""
        if len(self) > MAX_FRAMES:
            raise UserError(
                f"{len(self):,} frames are past the limit of {MAX_FRAMES:,}: "
                "cut the clip by giving its onset and offset, or search it with `mer spot`"
            )
        if self.names and (size := images.image_size(self.path / self.names[0])):
            images.check_size(*size)


@cache
def _bits_in_use(path: Path, modified: int) -> int:
    """High-speed cameras put 10 to 14 bits into 16-bit files. One scale serves a whole recording."""
    brightest = max(int(frame.max()) for frame in open_footage(path)._decode(colour=True))
    return next(bits for bits in (8, 10, 12, 14, 16) if brightest < 2**bits)


def open_footage(path: Path) -> Footage:
    """List a folder's frames, or a video's."""
    if not path.exists():
        raise UserError(f"{path} does not exist")
    if path.is_dir():
        frames = images.numbered_images(path)
        return Footage(path, tuple(frames), tuple(frames.values()))
    if not path.stat().st_size:
        raise UserError(f"{path.name} is an empty file")
    times, stated_fps = videos.frame_times(path)
    return Footage(path, range(1, len(times) + 1), stated_fps=stated_fps, times=times)
