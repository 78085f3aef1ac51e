"""A face crop that is framed like CASME II's, follows a moving head and holds still on a still one.

A *window* is three complex numbers in frame pixels: the crop's top left corner, its top edge and its
left edge. A clip has one per frame.
"""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from mer_core.errors import UserError
from mer_core.face.detection import evenly_lit, find_faces, resample, search_size

CROP_WIDTH, CROP_HEIGHT = 231, 282  # a typical CASME II crop, two pupil distances wide
CENTRE_BELOW_PUPILS = 0.42  # in pupil distances, as are the next three
_STILL = 0.03  # a head that stays this close to its mean position gets one fixed window
_SLACK = 0.004  # a moving head drags its window only past this, so its pauses hold still too
_NEW_KEY_FRAME = 0.1
_SEARCHES = 5  # frames in which the face is looked for
_RIVAL = 0.6  # of the largest face's size, from which a second face leaves it unclear whose clip it is
# Points to track, in pupil distances from between the pupils: brow to nose, without the mobile mouth.
_GRID = (np.linspace(-0.7, 0.7, 8) + 1j * np.linspace(-0.5, 0.7, 7)[:, None]).ravel()


def cut_out(frame: np.ndarray, window: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return the part of a frame inside a window, as `size` (width, height) pixels."""
    corner, across, down = window[0], window[1] / size[0], window[2] / size[1]
    return resample(frame, corner + (across + down - 1 - 1j) / 2, across, down, size)


def crop_size(window: np.ndarray) -> tuple[int, int]:
    """Return a size at which a window loses no detail."""
    zoom = max(1, CROP_WIDTH / abs(window[1]))
    return round(abs(window[1]) * zoom), round(abs(window[2]) * zoom)


def face_windows(frames: Iterable[np.ndarray]) -> np.ndarray:
    """Return a window for each frame, (T, 3), around the one face in a grey clip."""
    small, (zoom, *_) = zip(*map(search_size, frames), strict=True)
    if len({frame.shape for frame in small}) > 1:
        raise UserError("its frames differ in size")
    sightings = _sightings(small)
    start, pupils = sightings[len(sightings) // 2]
    moves = np.array([*_follow(small[start::-1], pupils)[:0:-1], *_follow(small[start:], pupils)])  # (T, 2)
    # Carried back to one frame, the sightings outvote each other's errors.
    votes = np.array([(seen - moves[at, 1]) / moves[at, 0] for at, seen in sightings])
    pupils = np.median(votes.real, axis=0) + 1j * np.median(votes.imag, axis=0)
    left, right = (zoom * (_steady(moves[:, :1] * pupils + moves[:, 1:]) + 0.5 + 0.5j)).T
    span = right - left
    top, side = 2 * span, 2j * span * CROP_HEIGHT / CROP_WIDTH
    centre = (left + right) / 2 + 1j * span * CENTRE_BELOW_PUPILS
    return np.stack([centre - (top + side) / 2, top, side], axis=1)


def _sightings(frames: Sequence[np.ndarray]) -> list[tuple[int, np.ndarray]]:
    """(position, pupils) in a few frames across the clip; those with visible eyes, if there are any."""
    positions = np.unique(np.linspace(0, len(frames) - 1, _SEARCHES).round().astype(int))
    found, least_span = {}, 0.0
    for at in positions.tolist():
        if faces := find_faces(frames[at], least_span=least_span):
            found[at] = faces
            (left, right), eyes_seen = faces[0]
            if eyes_seen:  # a much smaller face is no rival. It is detected at sizes around its own.
                least_span = 0.75 * _RIVAL * abs(right - left)
    if not found:
        raise UserError("no face was found")
    if sum(map(_has_rival, found.values())) > len(found) / 2:
        raise UserError("it shows a second large face")
    with_eyes = [(at, faces[0][0]) for at, faces in found.items() if faces[0][1]]
    return with_eyes or [(at, faces[0][0]) for at, faces in found.items()]


def _has_rival(faces: list[tuple[np.ndarray, bool]]) -> bool:
    (main, _), *others = faces
    span = abs(main[1] - main[0])
    return any(
        abs(it[1] - it[0]) > _RIVAL * span and abs(it.mean() - main.mean()) > 1.5 * span for it, _ in others
    )


def _follow(frames: Sequence[np.ndarray], pupils: np.ndarray) -> list[tuple[complex, complex]]:
    """Per frame, the (a, b) with which `a * point + b` carries the head there from the first frame.

    Frames are matched to a key frame, not to their neighbour, so that noise does not add up.
    """
    grid = pupils.mean() + (pupils[1] - pupils[0]) * _GRID
    span = abs(pupils[1] - pupils[0])
    patch = max(9, int(span / 4))

    def xy(points: np.ndarray) -> np.ndarray:
        return points.astype(np.complex64).view(np.float32).reshape(-1, 2)

    lit = (evenly_lit(frame, 4 * patch) for frame in frames)
    moves, key_frame, key_points, points = [(1 + 0j, 0j)], next(lit), grid, grid
    for frame in lit:
        matches, matched, _ = cv2.calcOpticalFlowPyrLK(
            key_frame,
            frame,
            xy(key_points),
            xy(points),
            winSize=(patch, patch),
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        kept = matched.ravel() == 1
        matrix, agreeing = None, np.zeros(0)
        if kept.sum() > 2:
            matrix, agreeing = cv2.estimateAffinePartial2D(
                xy(grid)[kept], matches[kept], ransacReprojThreshold=span / 10
            )
        if matrix is None or agreeing.sum() < len(grid) / 3:
            raise UserError("the face is lost part-way, at a cut or behind something")
        a, b = complex(*matrix[:, 0]), complex(*matrix[:, 2])
        moves.append((a, b))
        points = a * grid + b
        if abs(points - key_points).max() > _NEW_KEY_FRAME * span:
            key_frame, key_points = frame, points
    return moves


def _steady(pupils: np.ndarray) -> np.ndarray:
    """Take the tracker's noise out of (T, 2) pupil positions: magnification would amplify it."""
    mean = pupils.mean(axis=0)
    span = abs(mean[1] - mean[0])
    if abs(pupils - mean).max() < _STILL * span:
        return np.tile(mean, (len(pupils), 1))
    steady = pupils.copy()
    for t in range(1, len(pupils)):
        pull = pupils[t] - steady[t - 1]
        steady[t] = steady[t - 1] + pull * (1 - _SLACK * span / max(abs(pull).max(), _SLACK * span))
    return steady
