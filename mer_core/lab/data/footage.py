"""A clip's frames on disk: a folder of numbered images, or a video file.

A video's header often has a wrong frame count and rate, so both come from the frames' timestamps.
"""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from io import FileIO
from pathlib import Path
from typing import Any, NamedTuple, Self

import av
import cv2
import numpy as np
import simplejpeg
from PIL import Image

from mer_core.clips import Clip, Frames
from mer_core.errors import UserError
from mer_core.lab.files import writing_to

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".pgm", ".webp")
MAX_SIDE = 4096  # pixels

cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)  # we name damaged files ourselves


def check_size(width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE:
        raise UserError(
            f"{width}×{height} frames are past the limit of {MAX_SIDE} pixels a side: scale them down"
        )


def numbered_images(folder: Path) -> dict[int, str]:
    """Return each frame's file name by its number, which is the last one in the name."""
    frames: dict[int, str] = {}
    for name in sorted(file.name for file in os.scandir(folder)):
        digits = re.findall(r"\d+", name.rpartition(".")[0])
        if digits and name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith("."):
            if (number := int(digits[-1])) in frames:
                raise UserError(f"{frames[number]} and {name} are both frame {number}: remove one")
            frames[number] = name
    if not frames:
        raise UserError(f"the folder {folder.name} holds no numbered images")
    return dict(sorted(frames.items()))


def image_size(file: Path) -> tuple[int, int] | None:
    """Return the width and height from the header alone, or None if the file is damaged."""
    try:
        with Image.open(file) as image:
            return image.size
    except Image.DecompressionBombError:
        raise UserError(f"its frames are far past the limit of {MAX_SIDE} pixels a side") from None
    except OSError:
        return None


def read_image(file: str, colour: bool) -> np.ndarray | None:
    """Return a grey or RGB picture of 8 or 16 bits, or None if the file is damaged."""
    with FileIO(file) as stream:  # imread cannot open non-ASCII paths on Windows
        content = stream.readall()
    if content.startswith(b"\xff\xd8"):
        try:
            # OpenCV paints over a damaged JPEG, and does not say so.
            check_size(*simplejpeg.decode_jpeg_header(content)[1::-1])
            frame = simplejpeg.decode_jpeg(content, "RGB" if colour else "GRAY")
            if b"Exif" not in content[:64]:  # else it may ask to be turned, which OpenCV does
                return frame if colour else frame[..., 0]
        except UserError:
            raise
        except ValueError as error:
            if not re.search(r"\b\d extraneous bytes", str(error)):  # some cameras pad sound files
                return None
    mode = (cv2.IMREAD_COLOR if colour else cv2.IMREAD_GRAYSCALE) | cv2.IMREAD_ANYDEPTH
    picture = cv2.imdecode(np.frombuffer(content, np.uint8), mode) if content else None
    if picture is None:
        return None
    if picture.dtype not in (np.uint8, np.uint16):
        raise UserError(f"{Path(file).name} holds {picture.dtype} pixels: save the frames with 8 or 16 bits")
    check_size(*picture.shape[1::-1])
    return cv2.cvtColor(picture, cv2.COLOR_BGR2RGB) if colour else picture


def write_image(file: Path, picture: np.ndarray) -> None:
    """Write a grey or BGR picture in the format that the file's suffix names."""
    with writing_to(file):
        file.write_bytes(cv2.imencode(file.suffix, picture)[1].tobytes())


VIDEO_SUFFIXES = (
    *(".avi", ".mp4", ".mov", ".mkv", ".m4v", ".mpg", ".mpeg", ".webm", ".wmv"),
    *(".mts", ".m2ts", ".ts", ".dv", ".flv", ".3gp", ".mxf"),
)
_SLACK = 3  # frames by which a sound file may fall short of the length that it states
_RESTART = 0.5  # seconds by which the clock must go back to have started again


class Display(NamedTuple):
    """What a player does to the stored pictures, in this order."""

    stretch: float = 1  # of the width, for pixels that are not square
    transposes: bool = False
    across: int = 1  # -1 swaps left and right
    down: int = 1  # -1 swaps top and bottom


def _display(frame: Any, stream: Any) -> Display:
    """A file's display matrix turns and mirrors. Its angle alone would take a mirror for half a turn."""
    stretch = float(stream.sample_aspect_ratio or 1)
    stretch = stretch if abs(stretch - 1) > 0.01 else 1
    if (note := frame.side_data.get("DISPLAYMATRIX")) is None:
        return Display(stretch)
    a, b, _, c, d, *_ = np.frombuffer(note, np.int32).tolist()  # (x, y) is shown at (ax + cy, bx + dy)
    transposes = abs(b) > abs(a)
    across, down = (c, b) if transposes else (a, d)
    return Display(stretch, transposes, -1 if across < 0 else 1, -1 if down < 0 else 1)


@contextmanager
def opened_video(path: Path) -> Iterator[tuple[Any, Any]]:
    """Give the container and its video stream."""
    try:
        # A playlist could name other files or addresses, so only this one file may be opened.
        container = av.open(f"file:{path}", options={"protocol_whitelist": "file"})
    except av.FFmpegError:
        raise UserError(f"{path.name} is not a readable video: it is cut short, or of another kind") from None
    with container:
        if not container.streams.video:
            raise UserError(f"{path.name} holds no video")
        stream = container.streams.video[0]
        if stream.codec_context is None:
            raise UserError(f"{path.name} has a codec that cannot be read: convert it to H.264")
        check_size(stream.codec_context.width, stream.codec_context.height)
        stream.codec_context.thread_count = 1  # clips are decoded side by side
        yield container, stream


def decoded_frames(path: Path) -> Iterator[Any]:
    """Yield PyAV's frames in the order in which a player shows them. Each has its Display as `opaque`."""
    with opened_video(path) as (container, stream):
        count, display = 0, None
        for packet in container.demux(stream):
            try:
                frames = packet.decode()
            except av.FFmpegError:
                if not count:  # a stream that was cut between two key frames starts with such packets
                    continue
                raise UserError(f"{path.name} is damaged after frame {count}") from None
            for frame in frames:
                if frame.is_corrupt:
                    raise UserError(f"{path.name} is damaged at frame {count + 1}")
                count += 1
                frame.opaque = display = display or _display(frame, stream)
                yield frame


def upright_picture(frame: Any, colour: bool) -> np.ndarray:
    """Return a frame as it is meant to be seen, upright and with square pixels: grey, or RGB.

    Grey and RGB of 16 bits stay uint16, because cameras often fill only the lower bits.
    """
    layout, display = frame.format, frame.opaque
    if layout.name.startswith("gray16"):
        pixels = frame.to_ndarray(format="gray16le")
        pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB) if colour else pixels
    else:
        is_deep = layout.is_rgb and layout.components[0].bits == 16
        pixels = frame.to_ndarray(format="rgb48le" if is_deep else "rgb24", threads=1)
        pixels = pixels if colour else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    if display.stretch != 1:
        pixels = cv2.resize(pixels, (round(frame.width * display.stretch), frame.height))
    if display.transposes:
        pixels = pixels.swapaxes(0, 1)
    return np.ascontiguousarray(pixels[:: display.down, :: display.across])


def frame_times(path: Path) -> tuple[np.ndarray, float | None]:
    """Return the second at which a player shows each frame, and the rate that the file states.

    A player's clock starts with the file's earliest stream, which may be the sound.
    """
    first = next(decoded_frames(path), None)
    with opened_video(path) as (container, stream):
        packets = [(each.pts, each.dts, each.is_discard) for each in container.demux(stream) if each.size]
        rate = stream.guessed_rate if not stream.average_rate else stream.average_rate
        stated_seconds, tick = _stated_seconds(container, stream), float(stream.time_base)
        reorders = stream.codec_context.has_b_frames and container.format.name == "avi"
        start = container.start_time
    if first is None:
        raise UserError(f"{path.name} holds no frame that can be decoded")
    if (np.diff([read_at for _, read_at, _ in packets if read_at is not None]) * tick < -_RESTART).any():
        raise UserError(
            f"the clock of {path.name} starts again, as in files that were joined end to end: "
            "give the parts, or mend it with `ffmpeg -i IN -c copy OUT`"
        )
    stamps = [stamp for stamp, _, hidden in packets if not hidden]
    if first.interlaced_frame or first.pts is None or None in stamps or reorders:
        # Packets are not frames here, or do not tell their times.
        stamps = [frame.pts for frame in decoded_frames(path)]
        if None in stamps or reorders:
            return np.arange(len(stamps)) / float(rate or 25), float(rate) if rate else None
    times = np.array(sorted(stamp - first.pts for stamp in stamps if stamp >= first.pts)) * tick
    step = times[-1] / max(1, len(times) - 1)
    if len(times) > 1 and stated_seconds - times[-1] > _SLACK * step + max(0.1, np.diff(times).max()):
        raise UserError(
            f"{path.name} breaks off after {times[-1] + step:.1f} of the {stated_seconds:.1f} seconds "
            "that it should last"
        )
    delay = 0 if start is None else max(0, round(first.pts * tick - start / av.time_base, 5))
    return times + delay, float(rate) if rate else None


def _stated_seconds(container: Any, stream: Any) -> float:
    """The picture's own length. The container's is that of its longest stream, which may be the sound."""
    if container.format.name == "avi":
        return float(stream.frames * stream.time_base)
    if clock := stream.metadata.get("DURATION"):  # Matroska's, which counts from the container's start
        hours, minutes, seconds = map(float, clock.split(":"))
        return 3600 * hours + 60 * minutes + seconds - float((stream.start_time or 0) * stream.time_base)
    return float((stream.duration or 0) * stream.time_base) if "mp4" in container.format.name else 0


MAX_FRAMES = 2000
_NOWHERE = Path("memory")


@dataclass(frozen=True, kw_only=True)
class Footage(Frames):
    """Frames that are decoded when they are asked for, unless they are `held`."""

    path: Path = _NOWHERE
    names: tuple[str, ...] = ()  # the image file of each number; none for a video
    stated_fps: float | None = None
    times: np.ndarray | None = field(default=None, repr=False, compare=False)  # of a video's every frame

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
        return self.only([at for at, number in enumerate(self.numbers) if first <= number <= last])

    def only(self, positions: Sequence[int]) -> Self:
        names = tuple(self.names[at] for at in positions) if self.names else ()
        return replace(super().only(positions), names=names)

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
        if self.path is _NOWHERE or (self.held and colour == (self.held[0].ndim == 3)):
            return super().read(colour)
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
            if (frame := read_image(file, colour)) is None:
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
        for number, frame in enumerate(decoded_frames(self.path), 1):  # seeking is not exact in most codecs
            if number in wanted:
                yield upright_picture(frame, colour)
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
        if self.names and (size := image_size(self.path / self.names[0])):
            check_size(*size)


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
        frames = numbered_images(path)
        return Footage(path=path, numbers=tuple(frames), names=tuple(frames.values()))
    if not path.stat().st_size:
        raise UserError(f"{path.name} is an empty file")
    times, stated_fps = frame_times(path)
    return Footage(path=path, numbers=range(1, len(times) + 1), stated_fps=stated_fps, times=times)


def footage_of(clip: Clip) -> Footage:
    """Return a clip's frames as footage, even if they lie in no file."""
    frames = clip.require_footage()
    return frames if isinstance(frames, Footage) else Footage(numbers=frames.numbers, held=frames.held)
