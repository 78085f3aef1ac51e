"""Video files. A header's frame count and rate are often wrong, so both come from the frames' timestamps."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import av
import cv2
import numpy as np

from mer_core.data.images import check_size
from mer_core.errors import UserError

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
def opened(path: Path) -> Iterator[tuple[Any, Any]]:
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


def decoded(path: Path) -> Iterator[Any]:
    """Yield PyAV's frames in the order in which a player shows them. Each has its Display as `opaque`."""
    with opened(path) as (container, stream):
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


def picture(frame: Any, colour: bool) -> np.ndarray:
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
    first = next(decoded(path), None)
    with opened(path) as (container, stream):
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
        stamps = [frame.pts for frame in decoded(path)]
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
