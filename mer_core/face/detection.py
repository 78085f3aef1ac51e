"""Finding a face and its pupils in one grey frame, with the Haar cascades that ship inside OpenCV.

Points are complex numbers x + iy, so that a shift, turn and zoom is `a * point + b`.
"""

import sys
import threading
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from mer_core.errors import UserError

_CASCADE_FOLDERS = (  # of the wheel, of conda, and of conda on Windows. A venv may stand on conda.
    f"{Path(cv2.__file__).parent}/data",
    f"{sys.base_prefix}/share/opencv4/haarcascades",
    f"{sys.base_prefix}/Library/etc/haarcascades",
)
_TILTS = np.exp(1j * np.radians([0, -15, 15]))  # the cascade itself tolerates about 10°
_PUPILS_IN_BOX = np.array([0.30 + 0.385j, 0.70 + 0.385j])  # where they usually lie, in box widths
_PUPILS_IN_EYES = np.array([0.046 - 0.014j, 1.004 - 0.016j])  # along the line between the eye boxes' centres
_SURE = 20  # votes with which a face counts even though its eyes were not seen
_SEARCH_SIDE = 640  # pixels
_PATCH = 192  # pixels across the face box while looking for eyes

Faces = list[tuple[np.ndarray, bool]]


@lru_cache(maxsize=256)
def _cascade(name: str, thread: int) -> cv2.CascadeClassifier:
    """One per thread, because a cascade holds the image it is scanning."""
    for file in (Path(folder, f"haarcascade_{name}.xml") for folder in _CASCADE_FOLDERS):
        if file.is_file():
            # On Windows, OpenCV cannot open a file under a folder whose name is not ASCII.
            storage = cv2.FileStorage(
                file.read_text("utf-8"), cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY
            )
            cascade = cv2.CascadeClassifier()
            cascade.read(storage.getFirstTopLevelNode())
            return cascade
    raise UserError("this OpenCV has no face detector: install opencv-python-headless 4.x")


def _detect(name: str, image: np.ndarray, votes: int, smallest: int, largest: int) -> list[tuple]:
    """(x, y, width, votes) of each detection."""
    boxes, counts = _cascade(name, threading.get_ident()).detectMultiScale2(
        image, 1.1, votes, minSize=(smallest, smallest), maxSize=(largest, largest)
    )
    return [(x, y, width, count) for (x, y, width, _), count in zip(boxes, counts, strict=True)]


def resample(
    image: np.ndarray, corner: complex, across: complex, down: complex, size: tuple[int, int]
) -> np.ndarray:
    """Return an image of `size` (width, height) whose pixel (x, y) lies at `corner + x·across + y·down`."""
    matrix = np.array([[across.real, down.real, corner.real], [across.imag, down.imag, corner.imag]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(image, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)


def _pupils_near(frame: np.ndarray, guess: np.ndarray) -> np.ndarray | None:
    """Look for both eyes in an upright patch around the guess."""
    expected = _PUPILS_IN_BOX * _PATCH
    step = (guess[1] - guess[0]) / (expected[1] - expected[0])
    corner = guess[0] - step * expected[0]
    sharp = cv2.GaussianBlur(frame, (0, 0), abs(step) / 2) if abs(step) > 1.5 else frame
    patch = resample(sharp, corner, step, 1j * step, (_PATCH, _PATCH * 2 // 3))
    eyes = [
        (complex(x + width / 2, y + width / 2), votes)
        for x, y, width, votes in _detect("eye", patch, 2, _PATCH // 7, _PATCH // 3)
    ]
    found = []
    for place in expected:
        near = [eye for eye in eyes if abs(eye[0] - place) < 0.11 * _PATCH]
        if not near:
            return None
        found.append(max(near, key=lambda eye: eye[1])[0])
    return corner + step * (found[0] + (found[1] - found[0]) * _PUPILS_IN_EYES)


def search_size(frame: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the frame shrunk for detection, and by what factor."""
    zoom = max(1, max(frame.shape) / _SEARCH_SIDE)
    return cv2.resize(frame, None, fx=1 / zoom, fy=1 / zoom, interpolation=cv2.INTER_AREA), zoom


def evenly_lit(frame: np.ndarray, reach: int) -> np.ndarray:
    """Divide a frame by its local brightness, for tracking, because lamps flicker at high frame rates."""
    return cv2.divide(frame, cv2.blur(frame, (reach, reach)), scale=128)


def find_faces(frame: np.ndarray, accept_doubtful: bool = True, least_span: float = 0) -> Faces:
    """Return each face's two pupils, image-left first, and whether the eyes were seen or only inferred.

    The largest face comes first. Faces under a tenth of the frame's shorter side are not looked for, nor
    those with less than `least_span` pixels between the pupils. Small faces take most of the search.
    """
    height, width = frame.shape
    middle = complex(width, height) / 2
    smallest = max(24, min(frame.shape) // 10, int(least_span / abs(_PUPILS_IN_BOX[1] - _PUPILS_IN_BOX[0])))
    for tilt in _TILTS:
        corner = middle - tilt * middle
        upright = resample(frame, corner, tilt, 1j * tilt, (width, height))
        boxes = _detect("frontalface_alt2", upright, 4, smallest, max(frame.shape))
        faces, doubtful = [], []
        for x, y, side, votes in sorted(boxes, key=lambda box: -box[2]):
            guess = corner + tilt * (complex(x, y) + side * _PUPILS_IN_BOX)
            if (pupils := _pupils_near(frame, guess)) is not None:
                again = _pupils_near(frame, pupils)  # now upright, so more exact
                faces.append((pupils if again is None else again, True))
            elif votes >= _SURE:
                faces.append((guess, False))
            else:
                doubtful.append((guess, False))
        if boxes:
            return doubtful[:1] if accept_doubtful and not faces else faces
    return []


def find_close_faces(frame: np.ndarray, accept_doubtful: bool = True, least_span: float = 0) -> Faces:
    """As `find_faces`, with a margin around the frame. The cascade's box must hold the whole forehead."""
    margin = min(frame.shape) // 4
    padded = cv2.copyMakeBorder(frame, margin, margin, margin, margin, cv2.BORDER_REPLICATE)
    faces = find_faces(padded, accept_doubtful, least_span)
    return [(pupils - margin * (1 + 1j), eyes_seen) for pupils, eyes_seen in faces]


def with_darker_faces(frame: np.ndarray, faces: Faces, least_span: float = 0) -> Faces:
    """Return these faces of a frame, and then those that show only once its light is made even.

    The cascade passes over faint contrast, so beside a bright face it misses a dark one.
    """
    pixels = frame.astype(np.float32)
    light = cv2.blur(pixels + 3, (min(frame.shape) // 2 + 1,) * 2)
    even = cv2.convertScaleAbs(cv2.divide(cv2.GaussianBlur(pixels, (0, 0), 1), light), alpha=90)

    def is_new(pupils: np.ndarray) -> bool:
        return all(abs(pupils.mean() - known.mean()) > abs(known[1] - known[0]) for known, _ in faces)

    return faces + [face for face in find_faces(even, False, least_span) if is_new(face[0])]
