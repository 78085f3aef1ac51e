"""A face crop that is framed like CASME II's, follows a moving head and holds still on a still one.

A *window* is three complex numbers in frame pixels: the crop's top left corner, its top edge and its
left edge. A clip has one per frame.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from mer_core.errors import UserError
from mer_core.face.detection import (
    Faces,
    evenly_lit,
    find_close_faces,
    find_faces,
    resample,
    search_size,
    with_darker_faces,
)

CROP_WIDTH, CROP_HEIGHT = 231, 282  # a typical CASME II crop, two pupil distances wide
CENTRE_BELOW_PUPILS = 0.42  # in pupil distances, as are the next three
_STILL = 0.03  # a head that stays this close to its mean position gets one fixed window
_SLACK = 0.004  # a moving head drags its window only past this, so its pauses hold still too
_NEW_KEY_FRAME = 0.1
_SEARCHES = 5  # frames in which the face is looked for
_RIVAL = 0.6  # of the largest face's size, from which a second face leaves it unclear whose clip it is
# Points to track, in pupil distances from between the pupils: brow to nose, without the mobile mouth.
_GRID = (np.linspace(-0.7, 0.7, 8) + 1j * np.linspace(-0.5, 0.7, 7)[:, None]).ravel()


Move = tuple[complex, complex]  # the (a, b) with which `a * point + b` carries the head somewhere
_LOST = (complex("nan+nanj"),) * 2


class _Seen(NamedTuple):
    frame: np.ndarray  # evenly lit
    points: np.ndarray  # where the tracked points lie in it


def cut_out(frame: np.ndarray, window: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return the part of a frame inside a window, as `size` (width, height) pixels."""
    corner, across, down = window[0], window[1] / size[0], window[2] / size[1]
    return resample(frame, corner + (across + down - 1 - 1j) / 2, across, down, size)


def crop_size(window: np.ndarray) -> tuple[int, int]:
    """Return a size at which a window loses no detail."""
    zoom = max(1, CROP_WIDTH / abs(window[1]))
    return round(abs(window[1]) * zoom), round(abs(window[2]) * zoom)


def face_windows(frames: Iterable[np.ndarray]) -> np.ndarray:
    """Return a window for each frame, (T, 3), around the one face in a grey clip. NaN where it is lost."""
    shrunk = [search_size(frame) for frame in frames]
    small, zoom = [frame for frame, _ in shrunk], shrunk[0][1]
    if len({frame.shape for frame in small}) > 1:
        raise UserError("its frames differ in size")
    sightings = _sightings(small)
    start, pupils = sightings[len(sightings) // 2]
    backwards, forwards = _follow(small[start::-1], pupils), _follow(small[start:], pupils)
    moves = np.array([*reversed(backwards[1:]), *forwards])  # (T, 2)
    followed = np.isfinite(moves[:, 0])
    if 2 * followed.sum() < len(moves):
        raise UserError(f"the face is gone in {(~followed).sum()} of its {len(moves)} frames")
    # Carried back to one frame, the sightings outvote each other's errors.
    votes = np.array([(seen - moves[at, 1]) / moves[at, 0] for at, seen in sightings if followed[at]])
    pupils = np.median(votes.real, axis=0) + 1j * np.median(votes.imag, axis=0)
    path = moves[:, :1] * pupils + moves[:, 1:]
    path[followed] = _steady(path[followed])
    left, right = (zoom * (path + 0.5 + 0.5j)).T
    span = right - left
    top, side = 2 * span, 2j * span * CROP_HEIGHT / CROP_WIDTH
    centre = (left + right) / 2 + 1j * span * CENTRE_BELOW_PUPILS
    return np.stack([centre - (top + side) / 2, top, side], axis=1)


def _sightings(frames: Sequence[np.ndarray]) -> list[tuple[int, np.ndarray]]:
    """(position, pupils) in a few frames across the clip; those with visible eyes, if there are any."""
    found = _search(frames, _SEARCHES, find_faces)
    if not _with_eyes(found):
        closer = _search(frames, 2 * _SEARCHES, find_close_faces)
        found = closer if _with_eyes(closer) else found or closer
    if not found:
        raise UserError("no face was found")
    is_crowded = sum(map(_has_rival, found.values())) > len(found) / 2
    if is_crowded or all(_has_dark_rival(frames[at], found[at]) for at in (min(found), max(found))):
        raise UserError("it shows a second large face")
    return _with_eyes(found) or [(at, faces[0][0]) for at, faces in found.items()]


def _search(frames: Sequence[np.ndarray], count: int, find: Callable[..., Faces]) -> dict[int, Faces]:
    """Return the faces in up to `count` evenly spaced frames, by position."""
    found, least_span = {}, 0.0
    for at in np.unique(np.linspace(0, len(frames) - 1, count).round().astype(int)).tolist():
        if faces := find(frames[at], least_span=least_span):
            found[at] = faces
            (left, right), eyes_seen = faces[0]
            if eyes_seen:  # a much smaller face is no rival. It is detected at sizes around its own.
                least_span = 0.75 * _RIVAL * abs(right - left)
    return found


def _with_eyes(found: dict[int, Faces]) -> list[tuple[int, np.ndarray]]:
    return [(at, faces[0][0]) for at, faces in found.items() if faces[0][1]]


def _has_rival(faces: Faces) -> bool:
    (main, _), *others = faces
    span = abs(main[1] - main[0])
    return any(
        abs(it[1] - it[0]) > _RIVAL * span and abs(it.mean() - main.mean()) > 1.5 * span for it, _ in others
    )


def _has_dark_rival(frame: np.ndarray, faces: Faces) -> bool:
    (left, right), _ = faces[0]
    return _has_rival(with_darker_faces(frame, faces[:1], least_span=0.75 * _RIVAL * abs(right - left)))


def _follow(frames: Sequence[np.ndarray], pupils: np.ndarray) -> list[Move]:
    """Return the head's move from the first frame to each. A frame in which it is lost gets NaN.

    Frames are matched to a key frame, not to their neighbour, so that noise does not add up.
    """
    grid = pupils.mean() + (pupils[1] - pupils[0]) * _GRID
    span = abs(pupils[1] - pupils[0])
    patch = max(9, int(span / 4))

    def xy(points: np.ndarray) -> np.ndarray:
        return points.astype(np.complex64).view(np.float32).reshape(-1, 2)

    def match(known: _Seen, frame: np.ndarray, guess: np.ndarray) -> Move | None:
        matches, matched, _ = cv2.calcOpticalFlowPyrLK(
            known.frame,
            frame,
            xy(known.points),
            xy(guess),
            winSize=(patch, patch),
            flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        )
        if (kept := matched.ravel() == 1).sum() < 3:
            return None
        matrix, agreeing = cv2.estimateAffinePartial2D(
            xy(grid)[kept], matches[kept], ransacReprojThreshold=span / 10
        )
        if matrix is None or agreeing.sum() < len(grid) / 3:
            return None
        return complex(*matrix[:, 0]), complex(*matrix[:, 2])

    moves = [(1 + 0j, 0j)]
    key = latest = _Seen(evenly_lit(frames[0], 4 * patch), grid)
    for frame in frames[1:]:
        lit = evenly_lit(frame, 4 * patch)
        move = match(key, lit, latest.points)
        if not move and latest is not key:  # the light or the pose has changed since the key frame
            key = latest
            move = match(key, lit, latest.points)
        moves.append(move or _LOST)
        if move:
            latest = _Seen(lit, move[0] * grid + move[1])
            if abs(latest.points - key.points).max() > _NEW_KEY_FRAME * span:
                key = latest
        elif (points := _found_again(frame, latest.points)) is not None:
            key = latest = _Seen(lit, points)
    return moves


def _found_again(frame: np.ndarray, last_seen: np.ndarray) -> np.ndarray | None:
    """Return the tracked points, shifted onto the nearest face of about their size if there is one.

    They keep their size and tilt, which one blurred frame would tell badly.
    """
    span = abs(last_seen[1] - last_seen[0]) / abs(_GRID[1] - _GRID[0])
    faces = find_close_faces(frame, accept_doubtful=False, least_span=0.75 * _RIVAL * span)
    shifts = [
        (left + right) / 2 + (right - left) * _GRID.mean() - last_seen.mean()
        for (left, right), _ in faces
        if _RIVAL < abs(right - left) / span < 1 / _RIVAL
    ]
    return last_seen + min(shifts, key=abs) if shifts else None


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
