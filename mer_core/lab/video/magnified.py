"""Writing a magnified video of any length, in constant memory.

The temporal filter needs a whole clip. So the video is cut into windows that overlap by half. Each is
filtered as `magnification.py` filters a clip, and fades into the next. Frames are handled as Y, U and V
planes, which is the same as handling red, green and blue, because every step is linear.
"""

import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from fractions import Fraction
from itertools import compress, islice
from pathlib import Path
from typing import IO, Any

import av
import cv2
import numpy as np
from pydantic import Field, PositiveFloat

from mer_core.errors import UserError
from mer_core.face.crop import CENTRE_BELOW_PUPILS
from mer_core.lab.data.footage import Display, Footage, decoded_frames, open_footage
from mer_core.lab.files import require_ours, write_atomically, writing_to
from mer_core.lab.run.execution import progress_bar, serial_libraries
from mer_core.lab.video.clips import Filming, Timing, timing_of
from mer_core.lab.video.tracking import SkinTracker, upright_face
from mer_core.magnification import BAND, GAINS, band_basis, weigh_bands

_MARK = "Magnified by mer magnify"
_PERIODS = 3  # of the lowest frequency, in a window
_MOST_BYTES = 4e9  # that a window may take
_TICK = Fraction(1, 90_000)  # seconds
_FACE_SPAN, _FACE_SIZE = 160, (400, 480)  # pixels between the pupils, and of the picture
_WAITING = 8  # frames that may wait for the encoder
_CONTAINERS = {".mp4": "mp4", ".mov": "mov", ".mkv": "matroska"}


class _Magnifying(Filming):
    alpha: float = Field(ge=0, le=10_000)
    band: tuple[PositiveFloat, PositiveFloat]


def magnify_video(
    video: str | Path,
    out: str | Path,
    alpha: float,
    band: tuple[float, float] = BAND,
    face: bool = False,
    beside: bool = False,
    fps: float | None = None,
) -> int:
    """Write a video in which small movements are larger, as H.264 with the source's timing and no sound.

    Parameters
    ----------
    video : path
        A video, or a folder of frames.
    out : path
        It ends in .mp4, .mov or .mkv.
    alpha : float
        The magnification factor.
    band : (float, float)
        The frequencies to amplify, in Hz.
    face : bool
        Whether to follow the face, hold it still, and write it alone.
    beside : bool
        Whether to show the original on the left.
    fps : float
        The rate at which it was filmed, if the file does not tell it or is slow motion.

    Returns
    -------
    int
        The number of frames written.
    """
    given, out = _Magnifying(alpha=alpha, band=band, fps=fps), Path(out).expanduser()
    if given.band[0] >= given.band[1]:
        raise UserError("the band must run from a frequency above 0 to a higher one")
    if out.suffix.lower() not in _CONTAINERS:
        raise UserError("give a name that ends in .mp4, .mov or .mkv")
    footage = open_footage(Path(video).expanduser())
    if out.resolve() == footage.path.resolve():
        raise UserError("give another name than that of the video itself")
    require_ours(out, _MARK.encode())
    timing = timing_of(footage, given.fps)
    rows, columns = _FACE_SIZE if face else next(footage.read()).shape
    half = _half_window(timing, given.band, rows * columns)

    pictures = map(_as_planes, _faces(footage, timing.fps)) if face else _planes_of(footage)
    pairs = _magnified(timing.evenly(pictures), given.alpha, given.band, timing.fps, half)
    shown = (_side_by_side(*pair) if beside else pair[1] for pair in compress(pairs, timing.is_filmed()))
    with writing_to(out):
        out.parent.mkdir(parents=True, exist_ok=True)
        # This file has no name, so the system removes it however the run ends.
        with serial_libraries(), tempfile.TemporaryFile(dir=out.parent) as unfinished:
            _encode(shown, footage, timing, unfinished, _CONTAINERS[out.suffix.lower()])
            unfinished.seek(0)
            write_atomically(require_ours(out, _MARK.encode()), unfinished)
    return len(footage)


def _half_window(timing: Timing, band: tuple[float, float], pixels: int) -> int:
    """Return half the length of a window, or refuse a job that could not be finished."""
    count = int(timing.steps.sum())
    half = round(min(count, max(16, _PERIODS * timing.fps / band[0] / 2)))
    longest = min(count, 2 * half)
    needed = 6 * longest * pixels + 16 * longest**2  # bytes for the pictures and motions, and for the filter
    if needed > _MOST_BYTES:
        raise UserError(
            f"this would take {needed / 1e9:.1f} GB, past the limit of {_MOST_BYTES / 1e9:g}: "
            "raise the band's lower edge, or scale the video down"
        )
    last = min(count, half + 1 + (count - 1) % half)
    for length in (longest, last):
        band_basis(length, timing.fps, band)  # it refuses a band that holds no frequency
    return half


def _as_planes(rgb: np.ndarray) -> np.ndarray:
    """Return (1.5 × height, width): Y, and under it U and V at half the size. H.264 needs even sides."""
    padded: Any = cv2.copyMakeBorder(rgb, 0, -len(rgb) % 2, 0, rgb.shape[1] % 2, cv2.BORDER_REPLICATE)
    return av.VideoFrame.from_ndarray(padded, "rgb24").to_ndarray(format="yuv420p", dst_colorspace="ITU709")


def _planes_of(footage: Footage) -> Iterator[np.ndarray]:
    if footage.names or not _needs_no_conversion(next(decoded_frames(footage.path))):
        yield from map(_as_planes, footage.read(colour=True))
        return
    frames = decoded_frames(footage.path)
    for count in range(len(footage)):
        if (frame := next(frames, None)) is None:
            raise UserError(f"{footage.path.name} breaks off after {count} of {len(footage)} frames")
        yield frame.to_ndarray(format="yuv420p")


def _needs_no_conversion(frame: Any) -> bool:
    is_plain = frame.opaque == Display() and not (frame.width % 2 or frame.height % 2)
    is_hd = frame.colorspace == 1 or (frame.colorspace == 2 and frame.height >= 720)  # 2 is "unknown"
    return is_plain and is_hd and frame.format.name == "yuv420p" and frame.color_range != 2


def _faces(footage: Footage, fps: float) -> Iterator[np.ndarray]:
    """Yield the face held still. While it is lost, the picture stays where it was last seen."""
    tracker, pupils = SkinTracker(fps), None
    for frame in footage.read():
        tracker(frame)
        if (pupils := tracker.pupils) is not None:
            break
    if pupils is None:
        raise UserError(
            "no face was found: it must look at the camera, and fill a tenth of the picture's height"
        )
    tracker, corner = SkinTracker(fps), 1j * CENTRE_BELOW_PUPILS - complex(*_FACE_SIZE) / _FACE_SPAN / 2
    for frame in footage.read(colour=True):
        tracker(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY))
        pupils = pupils if tracker.pupils is None else tracker.pupils
        yield upright_face(frame, pupils, corner, _FACE_SPAN, _FACE_SIZE)


def _split(picture: np.ndarray) -> list[np.ndarray]:
    height, width = len(picture) * 2 // 3, picture.shape[1]
    return [picture[:height], *picture[height:].reshape(2, height // 2, width // 2)]


def _side_by_side(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    planes = [np.hstack(pair).ravel() for pair in zip(_split(left), _split(right), strict=True)]
    return np.concatenate(planes).reshape(len(left), -1)


def _magnified(
    pictures: Iterable[np.ndarray], alpha: float, band: tuple[float, float], fps: float, half: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each picture with its magnified twin.

    The finest band is not amplified, so the motion is found at half the size, which U and V have already.
    """
    pictures = iter(pictures)
    held = list(islice(pictures, 2 * half))
    shape, height = held[0].shape, len(held[0]) * 2 // 3

    def weighed(picture: np.ndarray) -> np.ndarray:
        if picture.shape != shape:
            raise UserError("its frames differ in size")
        luma, *chroma = _split(picture)
        planes = [cv2.pyrDown(luma.astype(np.float32)), *(plane.astype(np.float32) for plane in chroma)]
        return np.stack([weigh_bands(plane, GAINS[1:]) for plane in planes]).ravel()

    def finished(motions: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for motion in motions.reshape(len(motions), 3, height // 2, -1):
            picture = held.pop(0)
            changes = np.concatenate([cv2.pyrUp(motion[0]), motion[1:].reshape(-1, shape[1])])
            yield picture, cv2.add(picture, changes, dtype=cv2.CV_8U)

    window = np.empty((len(held), shape[0] * shape[1] // 2), np.float32)
    for row, picture in zip(window, held, strict=False):
        row[:] = weighed(picture)
    fade_in = np.sin(np.pi / 2 * (np.arange(half, dtype=np.float32)[:, None] + 0.5) / half) ** 2
    carried = None  # the previous window's share in this one's first half
    while True:
        length, upcoming = len(held), list(islice(pictures, half))
        basis = band_basis(length, fps, band)
        shares = np.float32(alpha - 1) * basis.T @ basis
        if carried is not None:
            shares[:half] *= fade_in
        motions = shares[:half] @ window[:length]
        if carried is not None:
            motions += carried
        yield from finished(motions)
        if not upcoming:
            yield from finished(shares[half:] @ window[:length]) if length > half else ()
            return
        carried = np.matmul((1 - fade_in) * shares[half:], window, out=motions)
        window[:half] = window[half:]
        for row, picture in zip(window[half:], upcoming, strict=False):
            row[:] = weighed(picture)
        held += upcoming


def _encode(
    pictures: Iterator[np.ndarray], footage: Footage, timing: Timing, file: IO[bytes], container_format: str
) -> None:
    # Frames may share a timestamp in the source. In MP4 each needs a later one than the last.
    ticks = np.rint((timing.seconds - timing.seconds[0]) * _TICK.denominator).astype(np.int64)
    positions = np.arange(len(ticks))
    ticks = np.maximum.accumulate(ticks - positions) + positions
    with av.open(file, "w", container_format) as container, ThreadPoolExecutor(1) as encoder:
        container.metadata["comment"] = _MARK
        rate = Fraction(footage.fps or timing.fps).limit_denominator(1001)
        stream: Any = container.add_stream("libx264", rate, {"crf": "18", "preset": "superfast"})
        codec = stream.codec_context
        codec.time_base = _TICK
        codec.colorspace, codec.color_range = 1, 1  # BT.709, and video levels
        if not footage.names:  # the pixels keep their meaning, as in HDR, so the file must say it again
            source = next(decoded_frames(footage.path))
            codec.color_trc, codec.color_primaries = source.color_trc, source.color_primaries

        def write(picture: np.ndarray, tick: int) -> None:
            frame = av.VideoFrame.from_ndarray(picture, "yuv420p")
            frame.pts, frame.time_base = tick, _TICK
            container.mux(stream.encode(frame))

        waiting: deque[Future] = deque()
        with progress_bar("Magnifying", len(ticks)) as bar:
            for number, (picture, tick) in enumerate(zip(pictures, ticks.tolist(), strict=False)):
                if number == 0:
                    codec.height, codec.width = len(picture) * 2 // 3, picture.shape[1]
                waiting.append(encoder.submit(write, picture, tick))
                if len(waiting) > _WAITING:
                    waiting.popleft().result()
                bar.update()
        for each in waiting:
            each.result()
        container.mux(stream.encode())
