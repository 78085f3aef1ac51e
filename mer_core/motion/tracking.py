"""Following the skin of a face through a recording of any length, one frame at a time.

Points are complex numbers, in pupil distances from between the pupils unless they are called pixels.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from mer_core.motion.face import evenly_lit, find_faces, resample, search_size

_HALF_FACE = {
    # These only help to find the head's motion. Mid-brow, a blink sends a point sliding along the brow.
    "anchors": [0.35 - 0.62j, 0.52 - 0.38j, 0.05j, 0.35j],
    "brows": [0.24 - 0.3j, 0.8 - 0.32j],
    "eyes": [0.5 - 0.03j],
    "nose": [0.26 + 0.62j],
    "cheeks": [0.5 + 0.36j, 0.8 + 0.4j, 0.62 + 0.68j],
    "mouth": [0.18 + 0.95j, 0.44 + 1.1j, 0.16 + 1.25j],
    "chin": [0.2 + 1.55j],
}
_PLACES = {
    side: region for region, half in _HALF_FACE.items() for at in half for side in (at, -at.conjugate())
}
POINTS, REGIONS = np.array(list(_PLACES)), np.array(list(_PLACES.values()))

_SPAN = 96  # pixels between the pupils on the canvas, which holds the face upright
_CORNER, _CANVAS = -1.2 - 1j, (230, 288)
_WINDOW = 25  # canvas pixels around a point
_AFFINE = np.stack([np.ones(len(POINTS)), POINTS.real, POINTS.imag], axis=1)
_KEY_SECONDS, _KEY_SHIFT = 0.5, 0.05  # frames are matched to a key frame, which is renewed after either
_SEARCH_SECONDS, _CHECK_SECONDS = 0.5, 3
_ADRIFT = 0.12  # how far the detector must disagree with the tracker to overrule it
_JUMP = 0.025  # no face moves half of its points so far between two frames, once the head is taken out


@dataclass(frozen=True)
class Reading:
    """Both have an arbitrary origin, which holds until the face is lost."""

    skin: np.ndarray  # (POINTS,): where each point has moved, apart from the head
    head: np.ndarray  # (POINTS,): where the head alone has taken it


class SkinTracker:
    def __init__(self, fps: float) -> None:
        self._fps = fps
        self._pupils: np.ndarray | None = None  # pixels, in the key frame; None while the face is lost
        self._wait = 0  # frames until the detector next runs
        self._misses = 0
        self._age = 0  # frames since the key frame
        self._origin = Reading(0 * POINTS, 0 * POINTS)

    def __call__(self, frame: np.ndarray) -> Reading | None:
        """Of the next grey frame; None if its face is not the one that was being followed."""
        self._wait -= 1
        if self._pupils is None:
            self._search(frame)
            return None
        if frame.shape != self._shape or not (moved := self._follow(_canvas(frame, self._pupils))):
            self._pupils, self._wait = None, 0
            return None
        reading = Reading(self._origin.skin + moved.skin, self._origin.head + moved.head)
        self._moved, self._age = moved, self._age + 1
        if self._age >= _KEY_SECONDS * self._fps or abs(moved.head).max() > _KEY_SHIFT:
            turn, shift = np.polyfit(POINTS, POINTS + moved.head, 1)
            self._origin = reading
            self._set_key(
                frame, self._checked(frame, _in_pixels(turn * np.array([-0.5, 0.5]) + shift, self._pupils))
            )
        return reading

    def _search(self, frame: np.ndarray) -> None:
        if self._wait <= 0:
            small, zoom = search_size(frame)
            faces = find_faces(small, doubtful_too=False)
            self._wait = round(self._fps * (_CHECK_SECONDS if faces else _SEARCH_SECONDS))
            self._misses = 0
            self._set_key(frame, zoom * faces[0][0] if faces else None)

    def _checked(self, frame: np.ndarray, pupils: np.ndarray) -> np.ndarray | None:
        """Now and then, ask the detector whether the tracker is still on a face."""
        if self._wait > 0:
            return pupils
        corner, span = -1.8 - 1.4j, 44
        faces = find_faces(_canvas(frame, pupils, corner, span, (160, 160), even=False))
        self._misses = 0 if faces else self._misses + 1
        self._wait = round(self._fps * (_CHECK_SECONDS if faces else _SEARCH_SECONDS))
        if faces and faces[0][1] and abs((seen := corner + faces[0][0] / span) - [-0.5, 0.5]).max() > _ADRIFT:
            return _in_pixels(seen, pupils)
        return pupils if self._misses < 3 else None

    def _set_key(self, frame: np.ndarray, pupils: np.ndarray | None) -> None:
        self._pupils, self._shape, self._age = pupils, frame.shape, 0
        if pupils is not None:
            self._key, self._moved = _canvas(frame, pupils), Reading(0 * POINTS, 0 * POINTS)

    def _follow(self, canvas: np.ndarray) -> Reading | None:
        """Since the key frame."""
        start, guess = (
            (_SPAN * (points - _CORNER)).astype(np.complex64).view(np.float32).reshape(-1, 2)
            for points in (POINTS, POINTS + self._moved.head)
        )
        ends, matched, _ = cv2.calcOpticalFlowPyrLK(
            self._key,
            canvas,
            start,
            guess,
            winSize=(_WINDOW, _WINDOW),
            maxLevel=2,
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        if (seen := matched.ravel() == 1).mean() < 0.7:
            return None
        shifts = (ends - start).view(np.complex64).ravel() / _SPAN
        head = _head_motion(shifts, seen & (REGIONS != "eyes"))
        skin = np.where(seen, shifts - head, self._moved.skin)
        return Reading(skin, head) if np.median(abs(skin - self._moved.skin)) < _JUMP else None


def _head_motion(shifts: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """The affine motion that most points share."""
    head = np.median(shifts.real) + 1j * np.median(shifts.imag)
    for _ in range(4):
        misfit = abs(shifts - head)
        weighted = _AFFINE.T * usable / (1 + (misfit / (np.median(misfit) + 1e-4)) ** 2) ** 2
        head = _AFFINE @ np.linalg.solve(weighted @ _AFFINE, weighted @ shifts)
    return head


def _in_pixels(points: np.ndarray, pupils: np.ndarray) -> np.ndarray:
    return pupils.mean() + (pupils[1] - pupils[0]) * points


def _canvas(
    frame: np.ndarray,
    pupils: np.ndarray,
    corner: complex = _CORNER,
    span: int = _SPAN,
    size: tuple[int, int] = _CANVAS,
    even: bool = True,
) -> np.ndarray:
    while abs(pupils[1] - pupils[0]) > 1.6 * span:  # sampling alone would alias
        frame, pupils = cv2.pyrDown(frame), pupils / 2
    step = (pupils[1] - pupils[0]) / span
    upright = resample(frame, pupils.mean() + span * step * corner, step, 1j * step, size)
    return evenly_lit(upright, 2 * _WINDOW) if even else upright
