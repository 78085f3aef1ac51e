"""Following the skin of a face through a recording of any length, one frame at a time.

Points are complex numbers, in pupil distances from between the pupils unless they are called pixels.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from mer_core.clips import Box
from mer_core.face.alignment import head_motion
from mer_core.face.crop import CENTRE_BELOW_PUPILS
from mer_core.face.detection import find_faces, resample, search_size, with_darker_faces

_HALF_FACE = {
    "forehead": [0.2 - 0.7j, 0.55 - 0.7j],
    "brows": [-0.25j, 0.22 - 0.42j, 0.26 - 0.24j, 0.5 - 0.44j, 0.78 - 0.36j],
    "nose": [0.05j, 0.35j, 0.6j, 0.18 + 0.3j, 0.26 + 0.6j],
    "cheeks": [
        0.35 + 0.22j,
        0.62 + 0.22j,
        0.9 + 0.1j,
        0.9 + 0.95j,
        0.48 + 0.36j,
        0.78 + 0.38j,
        0.52 + 0.66j,
        0.78 + 0.7j,
    ],
    "mouth": [0.92j, 0.22 + 0.92j, 0.44 + 0.92j, 0.22 + 1.14j, 0.44 + 1.12j, 0.64 + 1.05j, 1.26j],
    "chin": [0.6 + 1.35j, 0.3 + 1.34j, 0.18 + 1.52j],
}
_PLACES = {
    side: region for region, half in _HALF_FACE.items() for at in half for side in (at, -at.conjugate())
}
POINTS, REGIONS = np.array(list(_PLACES)), np.array(list(_PLACES.values()))
# How far each point stands out of the face's plane. A head that turns moves it in proportion to that.
DEPTHS = 0.3 * np.exp(-((POINTS.real / 0.22) ** 2) - ((POINTS.imag - 0.5) / 0.35) ** 2) - 0.4 * POINTS.real**2
_AFFINE = np.stack([np.ones(len(POINTS)), POINTS.real, POINTS.imag], axis=1)

_SPAN = 96  # pixels between the pupils on the canvas, which holds the face upright
_CORNER, _CANVAS = -1.2 - 1j, (230, 288)
_WINDOW = 31  # canvas pixels around a point
_EYES = np.s_[86:106, 46:184]  # of the canvas
_KEY_SECONDS, _KEY_SHIFT = 2, 0.05  # frames are matched to a key frame, which is renewed after either
_MARGIN = _WINDOW / 2 / _SPAN  # a point so far from the edge has its whole window in the picture
_SEARCH_SECONDS, _CHECK_SECONDS = 0.5, 3
_ADRIFT = 0.12  # how far the detector must disagree with the tracker to overrule it
_JUMP = 0.012  # no face moves half of its points so far between two frames, once the head is taken out
_LAG = 0.008  # a head that has moved so far since the last frame is measured again, from its new place
_DAMPING = 0.3  # squared grey levels a pixel; with less texture than this, a point's movement is discounted


@dataclass(frozen=True)
class TrackedFrame:
    """`skin` and `head` have an arbitrary origin, which holds until the face is lost."""

    skin: np.ndarray  # (POINTS,): where each point has moved, apart from the head
    head: np.ndarray  # (POINTS,): where the head alone has taken it
    eyes: np.ndarray  # a small picture of them, in which blinks and gaze show


class SkinTracker:
    """Call it with each grey frame in turn.

    With a `box`, the face fills that part of the frame as it does a crop, and no detector is asked.
    """

    def __init__(self, fps: float, box: Box | None = None) -> None:
        self._fps, self._box = fps, box
        self.faces_seen = 0  # the most at once
        self.first_pupils: np.ndarray | None = None  # pixels
        self.pupils: np.ndarray | None = None  # pixels, in the latest frame; None while the face is lost
        self.regions_cut_off: set[str] = set()  # by the picture's edge, at any time
        self._wait = 0  # frames until the detector next runs
        self._misses = 0
        self._age = 0  # frames since the key frame
        self._skin_at_key, self._head_at_key = 0 * POINTS, 0 * POINTS

    def __call__(self, frame: np.ndarray) -> TrackedFrame | None:
        """Return nothing if this frame's face is not the one that was being followed."""
        self._wait -= 1
        if self.pupils is None:
            self._search(frame)
            return None
        # The canvas moves with the head, so that only small shifts are left to measure.
        for _ in range(2):
            canvas = _canvas(frame, self.pupils)
            if frame.shape != self._shape or not (moved := self._follow(canvas)):
                self.lose_face()
                return None
            skin, head = moved
            turn, shift = np.polyfit(POINTS, POINTS + head, 1)
            self.pupils = _in_pixels(turn * np.array([-0.5, 0.5]) + shift, self.pupils)
            if abs(shift) < _LAG:
                break
        self._skin = skin
        span = self._key_pupils[1] - self._key_pupils[0]
        since_key = (_in_pixels(POINTS, self.pupils) - _in_pixels(POINTS, self._key_pupils)) / span
        eyes = resample(canvas, _SPAN * (shift + turn * _CORNER - _CORNER), turn, 1j * turn, (184, 106))[
            _EYES
        ]
        reading = TrackedFrame(
            self._skin_at_key + self._skin, self._head_at_key + since_key, cv2.pyrDown(eyes)
        )

        self._age += 1
        if self._age >= _KEY_SECONDS * self._fps or abs(since_key).max() > _KEY_SHIFT or self._is_stale():
            self._skin_at_key, self._head_at_key = reading.skin, reading.head
            self._set_key(frame, self._checked(frame, self.pupils))
        return reading

    def lose_face(self) -> None:
        """Look for the face anew in the next frame, and compare nothing with the earlier ones."""
        self.pupils, self._wait = None, 0

    def _is_stale(self) -> bool:
        """A face that has changed much, as in speech, no longer matches its key frame."""
        return bool(np.percentile(abs(self._skin), 90) > _KEY_SHIFT / 2)

    def _search(self, frame: np.ndarray) -> None:
        if self._box:
            x, y, width, height = self._box
            middle = complex(x + width / 2, y + height / 2 - CENTRE_BELOW_PUPILS * width / 2)
            self._set_key(frame, middle + np.array([-width / 4, width / 4]) if frame.std() > 2 else None)
        elif self._wait <= 0:
            small, zoom = search_size(frame)
            faces = with_darker_faces(small, find_faces(small, accept_doubtful=False))
            faces.sort(key=lambda face: (face[1], abs(face[0][1] - face[0][0])), reverse=True)
            self.faces_seen = max(self.faces_seen, len(faces))
            self._wait = round(self._fps * (_CHECK_SECONDS if faces else _SEARCH_SECONDS))
            self._misses = 0
            seen = [zoom * pupils for pupils, _ in faces]
            if seen and self.first_pupils is not None and self.faces_seen > 1:  # stay with the same person
                seen.sort(key=lambda pupils: abs(pupils - self._key_pupils).sum())
            self._set_key(frame, seen[0] if seen else None)

    def _checked(self, frame: np.ndarray, pupils: np.ndarray) -> np.ndarray | None:
        """Now and then, ask the detector whether the tracker is still on a face."""
        if self._wait > 0 or self._box:
            return pupils
        corner, span = -1.8 - 1.4j, 44
        upright = upright_face(frame, pupils, corner, span, (160, 160))
        faces = find_faces(upright) or with_darker_faces(upright, [])
        self._misses = 0 if faces else self._misses + 1
        self._wait = round(self._fps * (_CHECK_SECONDS if faces else _SEARCH_SECONDS))
        if faces and faces[0][1] and abs((seen := corner + faces[0][0] / span) - [-0.5, 0.5]).max() > _ADRIFT:
            return _in_pixels(seen, pupils)
        return pupils if self._misses < 3 else None

    def _set_key(self, frame: np.ndarray, pupils: np.ndarray | None) -> None:
        self.pupils, self._shape, self._age = pupils, frame.shape, 0
        if pupils is None:
            return
        if self.first_pupils is None:
            self.first_pupils = pupils
        self._key_pupils, self._key, self._skin = pupils, _canvas(frame, pupils), 0 * POINTS
        # Past the picture's edge the canvas repeats the last pixels, which would seem to move with the head.
        rows, columns = frame.shape
        pixels = _in_pixels(POINTS, pupils)
        to_edge = np.min([pixels.real, columns - pixels.real, pixels.imag, rows - pixels.imag], axis=0)
        margin = 0 if self._box else _MARGIN  # a crop ends just past the outer points by design
        is_inside = to_edge > margin * abs(pupils[1] - pupils[0])
        self.regions_cut_off.update(REGIONS[~is_inside].tolist())
        self._trust = _trust(self._key) * is_inside[:, None, None]

    def _follow(self, canvas: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Return how far the skin and the head are from where they were in the key frame's canvas."""
        start = (_SPAN * (POINTS - _CORNER)).astype(np.complex64).view(np.float32).reshape(-1, 2)
        ends, matched, _ = cv2.calcOpticalFlowPyrLK(
            self._key, canvas, start, start.copy(), winSize=(_WINDOW, _WINDOW), maxLevel=2
        )
        if (seen := matched.ravel() == 1).mean() < 0.6:
            return None
        shifts = (ends - start).astype(float) / _SPAN
        head = head_motion(_AFFINE, shifts, seen * np.linalg.det(self._trust) + 1e-6)
        skin = np.where(seen, (self._trust @ (shifts - head)[..., None])[..., 0] @ [1, 1j], self._skin)
        has_jumped = np.median(abs(skin - self._skin)) > _JUMP or np.median(abs(shifts - head)) > 4 * _JUMP
        return None if has_jumped else (skin, head @ [1, 1j])


def _trust(key: np.ndarray) -> np.ndarray:
    """Return (POINTS, 2, 2) matrices that keep the part of a shift that each point's texture can show.

    Smooth or black skin shows none, and the edge of a brow shows only movement across it.
    """
    slope_y, slope_x = np.gradient(cv2.GaussianBlur(key.astype(np.float32), (0, 0), 1))
    products = np.dstack([slope_x**2, slope_x * slope_y, slope_x * slope_y, slope_y**2])
    pixels = _SPAN * (POINTS - _CORNER)
    rows, columns = pixels.imag.round().astype(int), pixels.real.round().astype(int)
    texture = cv2.blur(products, (_WINDOW, _WINDOW))[rows, columns].reshape(-1, 2, 2).astype(float)
    damping = _DAMPING + 0.03 * texture.trace(axis1=1, axis2=2)
    return texture @ np.linalg.inv(texture + damping[:, None, None] * np.eye(2))


def _in_pixels(points: np.ndarray, pupils: np.ndarray) -> np.ndarray:
    return pupils.mean() + (pupils[1] - pupils[0]) * points


def upright_face(
    frame: np.ndarray, pupils: np.ndarray, corner: complex, span: float, size: tuple[int, int]
) -> np.ndarray:
    """Return a picture of `size` from the point `corner` on, with `span` pixels between the pupils."""
    while abs(pupils[1] - pupils[0]) > 2.2 * span:  # sampling alone would alias
        frame, pupils = cv2.pyrDown(frame), pupils / 2
    step = (pupils[1] - pupils[0]) / span
    return resample(frame, pupils.mean() + span * step * corner, step, 1j * step, size)


def _canvas(frame: np.ndarray, pupils: np.ndarray) -> np.ndarray:
    """Lamps flicker, so it is divided by its local brightness. The floor keeps dark noise small."""
    upright = cv2.GaussianBlur(
        upright_face(frame, pupils, _CORNER, _SPAN, _CANVAS).astype(np.float32), (0, 0), 0.7
    )
    brightness = cv2.blur(upright, (2 * _WINDOW,) * 2)
    floor = 0.3 * float(brightness[_CANVAS[1] // 2].mean()) + 4
    return cv2.convertScaleAbs((upright + floor) / (brightness + floor), alpha=140)
