"""A clip's frames on disk: a folder of numbered images, or a video file. They may be held in memory."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from io import FileIO
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from mer_core.errors import UserError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".pgm", ".webp")
VIDEO_SUFFIXES = (".avi", ".mp4", ".mov", ".mkv", ".m4v", ".mpg", ".mpeg", ".webm", ".wmv")
MAX_FRAMES = 2000
MAX_SIDE = 4096  # pixels
_LENGTH_TOLERANCE = 0.1  # some containers only estimate their length
_NOWHERE = Path("memory")

os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # we report damaged files ourselves, by clip
cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


@dataclass(frozen=True)
class Footage:
    path: Path
    numbers: tuple[int, ...] | range  # of the frames in use, ascending; a video's first frame is 1
    names: tuple[str, ...] = ()  # the image file of each number; none for a video
    fps: float | None = None  # as a video's container states it
    held: tuple[np.ndarray, ...] = field(default=(), repr=False, compare=False)  # decoded: grey, or RGB

    @classmethod
    def of(cls, frames: Iterable[np.ndarray]) -> "Footage":
        """Frames that lie in no file."""
        held = tuple(frames)
        return cls(_NOWHERE, tuple(range(1, len(held) + 1)), held=held)

    def __len__(self) -> int:
        return len(self.numbers)

    def between(self, first: int, last: int) -> "Footage":
        if isinstance(self.numbers, range):
            return replace(
                self, numbers=range(max(first, self.numbers.start), min(last + 1, self.numbers.stop))
            )
        return self.only(at for at, number in enumerate(self.numbers) if first <= number <= last)

    def only(self, positions: Iterable[int]) -> "Footage":
        kept = list(positions)
        names = tuple(self.names[at] for at in kept) if self.names else ()
        held = tuple(self.held[at] for at in kept) if self.held else ()
        return replace(self, numbers=tuple(self.numbers[at] for at in kept), names=names, held=held)

    def holding(self, most_bytes: int) -> "Footage":
        """With its grey frames decoded once and for all, if they fit."""
        frames = self.read()
        if (first := next(frames, None)) is None or first.nbytes * len(self) > most_bytes:
            return self
        return replace(self, held=(first, *frames))

    def files(self) -> list[str]:
        """As text: making a Path takes a tenth as long as decoding a small frame."""
        return [f"{self.path}{os.sep}{name}" for name in self.names] or [str(self.path)]

    def digest(self) -> str:
        """Names the content, wherever it lies."""
        content = hashlib.sha256(b"" if self.names else str(list(self.numbers)).encode())
        for file in self.files():
            with FileIO(file) as stream:
                while block := stream.read(1 << 16):
                    content.update(block)
        return content.hexdigest()[:32]

    def read(self, colour: bool = False) -> Iterator[np.ndarray]:
        """Grey (H, W) or RGB (H, W, 3) frames. Unreadable images are named together, at the end."""
        if self.held and colour == (self.held[0].ndim == 3):
            return iter(self.held)
        if self.path is _NOWHERE:
            change = cv2.COLOR_GRAY2RGB if colour else cv2.COLOR_RGB2GRAY
            return (cv2.cvtColor(frame, change) for frame in self.held)
        return self._read_images(colour) if self.names else self._read_video(colour)

    def _read_images(self, colour: bool) -> Iterator[np.ndarray]:
        unreadable = []
        for name, file in zip(self.names, self.files(), strict=True):
            with FileIO(file) as stream:  # imread cannot open non-ASCII paths on Windows
                encoded = np.frombuffer(stream.readall(), np.uint8)
            mode = cv2.IMREAD_COLOR if colour else cv2.IMREAD_GRAYSCALE
            if not encoded.size or (frame := cv2.imdecode(encoded, mode)) is None:
                unreadable.append(name)
            else:
                _check_size(*frame.shape[1::-1])
                yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB) if colour else frame
        if unreadable:
            raise UserError(f"unreadable frames: {', '.join(unreadable)}")

    def _read_video(self, colour: bool) -> Iterator[np.ndarray]:
        wanted = self.numbers if isinstance(self.numbers, range) else set(self.numbers)
        with _capture(self.path) as video:
            for number in range(1, self.numbers[-1] + 1):  # seeking is not frame-exact in most codecs
                if not video.grab():
                    return
                if number in wanted:
                    yield cv2.cvtColor(
                        video.retrieve()[1], cv2.COLOR_BGR2RGB if colour else cv2.COLOR_BGR2GRAY
                    )

    def check_limits(self) -> None:
        """Refuse oversized footage from its headers, before anything is decoded."""
        if len(self) > MAX_FRAMES:
            raise UserError(
                f"{len(self):,} frames are past the limit of {MAX_FRAMES:,}: "
                "cut the clip by giving its onset and offset, or search it with `mer spot`"
            )
        if self.names:
            try:
                with Image.open(self.path / self.names[0]) as image:
                    _check_size(*image.size)
            except Image.DecompressionBombError:
                raise UserError(f"its frames are far past the limit of {MAX_SIDE} pixels a side") from None
            except OSError:
                pass  # named with any other unreadable frames when they are decoded

    def check_whole(self, decoded: int) -> None:
        if decoded < (1 - _LENGTH_TOLERANCE) * len(self):
            raise UserError(f"the video breaks off after {decoded} of {len(self)} frames")


def _check_size(width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE:
        raise UserError(
            f"{width}×{height} frames are past the limit of {MAX_SIDE} pixels a side: scale them down"
        )


@contextmanager
def _capture(path: Path) -> Iterator[cv2.VideoCapture]:
    video = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
    try:
        if not video.isOpened():
            raise UserError(f"{path.name} is not a readable video: it is cut short, or of another kind")
        video.set(
            cv2.CAP_PROP_ORIENTATION_AUTO, 1
        )  # phones store sideways pictures, with a note to turn them
        yield video
    finally:
        video.release()


def open_footage(path: Path) -> Footage:
    """List a folder's frames, or read a video's header."""
    if not path.exists():
        raise UserError(f"{path} does not exist")
    if path.is_dir():
        return _open_folder(path)
    if not path.stat().st_size:
        raise UserError(f"{path.name} is an empty file")
    with _capture(path) as video:
        _check_size(int(video.get(cv2.CAP_PROP_FRAME_WIDTH)), int(video.get(cv2.CAP_PROP_FRAME_HEIGHT)))
        count = int(video.get(cv2.CAP_PROP_FRAME_COUNT))
        if count <= 0:  # streamed recordings do not state their length
            count = sum(1 for _ in iter(video.grab, False))
        return Footage(path, range(1, count + 1), fps=video.get(cv2.CAP_PROP_FPS) or None)


def _open_folder(folder: Path) -> Footage:
    frames: dict[int, str] = {}
    for name in sorted(file.name for file in os.scandir(folder)):
        digits = re.findall(r"\d+", name.rpartition(".")[0])
        if digits and name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith("."):
            if (number := int(digits[-1])) in frames:
                raise UserError(f"{frames[number]} and {name} are both frame {number}: remove one")
            frames[number] = name
    if not frames:
        raise UserError(f"the folder {folder.name} holds no numbered images")
    numbers, names = zip(*sorted(frames.items()), strict=True)
    return Footage(folder, numbers, names)
