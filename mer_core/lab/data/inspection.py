"""What only decoding a clip can tell: whether it is whole and real, and where the face is."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from mer_core.clips import Box, Clip
from mer_core.errors import UserError
from mer_core.face.crop import face_windows
from mer_core.lab.data.footage import footage_of

_BLACK = 0.2  # of the brightest frame's mean
_VIDEO_BLACK = 20  # grey level; video codecs store black as 16
_FADED = 0.9  # of the usual mean
_MOST_HELD_BYTES = 10**8


class NoCrop(UserError):
    """The face cannot be located, which the user can put right with a box."""


def inspect_clip(clip: Clip) -> dict[str, Any]:
    """Decode a clip into a record that JSON can hold. Raises UserError if the clip cannot be used."""
    footage = footage_of(clip)
    if not (clip.box or clip.cropped):
        footage = footage.holding(_MOST_HELD_BYTES)  # the search for the face reads it again
    prints, means, peaks, shapes = [], [], [], set()
    for frame in footage.read():
        sample = frame[::4, ::4].copy()
        prints.append(hashlib.sha256(sample.data).hexdigest()[:16])
        means.append(cv2.mean(sample)[0])
        peaks.append(sample.max())
        shapes.add(frame.shape)
    lit = lit_positions(np.array(means), np.array(peaks))
    if len(lit) < 2:
        raise UserError("it has fewer than two frames that are not black")
    windows, kept = None, lit
    if clip.box:
        x, y, width, height = require_inside(clip.box, *min(shapes))
        windows = np.tile([complex(x, y), width, 1j * height], (len(lit), 1))
    elif not clip.cropped:
        try:
            windows = face_windows(footage.only(lit).read())
        except UserError as error:
            raise NoCrop(f"{error}. If the frames are already cropped give --cropped") from None
        followed = np.isfinite(windows[:, 0])
        windows, kept = windows[followed], list(compress(lit, followed))
        if len(kept) < 2:
            raise NoCrop("the face is in only one of its frames")
    return {
        "black": len(means) - len(lit),
        "faceless": len(lit) - len(kept),
        "kept": kept,
        "prints": sorted({prints[at] for at in lit}),
        "windows": None if windows is None else windows.view(float).round(3).tolist(),
    }


def require_inside(box: Box, rows: int, columns: int) -> Box:
    x, y, width, height = box
    if min(width, height) < 8 or min(x, y) < 0 or x + width > columns or y + height > rows:
        raise UserError(f"its box does not fit its {columns}×{rows} frames")
    return box


def as_inspected(clip: Clip, record: dict[str, Any]) -> Clip:
    """Return the clip with its crop, and without the frames that are black or lack the face."""
    footage = clip.require_footage().only(record["kept"])
    left_out = set(clip.require_footage().numbers) - set(footage.numbers)
    has_apex = (
        clip.apex and footage.numbers[0] < clip.apex <= footage.numbers[-1] and clip.apex not in left_out
    )
    return replace(
        clip,
        footage=footage,
        apex=clip.apex if has_apex else None,
        faceless=record["faceless"],
        prints=frozenset(record["prints"]),
        windows=None if record["windows"] is None else np.array(record["windows"]).view(complex),
    )


def lit_positions(means: np.ndarray, peaks: np.ndarray) -> list[int]:
    """All frames but the black ones and the fades next to them, which would pass for the largest motion."""
    dark = (means < _BLACK * means.max()) | (peaks <= _VIDEO_BLACK)
    if dark.any() and not dark.all():
        dim = means < _FADED * np.median(means[~dark])
        for at in range(1, len(dark)):
            dark[at] |= dark[at - 1] and dim[at]
            dark[-1 - at] |= dark[-at] and dim[-1 - at]
    return np.flatnonzero(~dark).tolist()


_MANIFEST = "SYNTHETIC.txt"
_NOTICE = "These clips were drawn by `mer demo`. They show no real person. Their digests follow."


def write_manifest(folder: Path, digests: Iterable[str]) -> None:
    (folder / _MANIFEST).write_text("\n".join([_NOTICE, *digests, ""]), encoding="utf-8")


def is_generated(clip_path: Path, digest: Callable[[], str]) -> bool:
    """It goes by content, so real frames in a demo folder stay real.

    The digest is asked for only near a manifest: a long recording's takes a while.
    """
    manifests = (folder / _MANIFEST for folder in clip_path.absolute().parents[:7])
    return any(file.is_file() and digest().encode() in file.read_bytes() for file in manifests)
