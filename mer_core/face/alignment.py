"""Taking the head's motion out of a clip, so that only the expression is left.

Over a third of a second the head's motion is close to an affine map of the picture. An expression moves
only part of the face. So we fit the affine map that most of the face agrees with, and ignore the rest.
"""

import cv2
import numpy as np

_CELLS = 14  # a side. Each cell of the face has one vote on the head's motion.
_SIZES = (28, 56, 112)  # pixels a side, from coarse to fine
_REWEIGHTINGS = 4


def affine_terms(side: int) -> np.ndarray:
    """Return 1, x and y at the centre of each cell of a square grid, (side², 3). x and y lie in −1..1."""
    y, x = (np.indices((side, side)) + 0.5) * 2 / side - 1
    return np.stack([np.ones(side * side), x.ravel(), y.ravel()], axis=1)


def agreement(misfit: np.ndarray) -> np.ndarray:
    """Return a weight for each squared misfit along the last axis: near 0 for those far above the median."""
    typical = np.median(misfit, axis=-1, keepdims=True) + 1e-12
    return 1 / (1 + misfit / typical) ** 2


def head_motion(terms: np.ndarray, shifts: np.ndarray, usable: np.ndarray | float = 1) -> np.ndarray:
    """Return the affine motion that most points share, at each point.

    `terms` holds each point's 1, x and y, (points, 3). `shifts` and the result are (points, 2).
    """
    head = np.median(shifts, axis=0)
    for _ in range(_REWEIGHTINGS):
        weighted = terms.T * usable * agreement(((shifts - head) ** 2).sum(axis=1))
        head = terms @ np.linalg.solve(weighted @ terms, weighted @ shifts)
    return head


def without_head(flow: np.ndarray) -> np.ndarray:
    """Subtract the head's motion from a square flow field, (side, side, 2)."""
    side = 2 * _CELLS
    cells = cv2.resize(flow, (side, side), interpolation=cv2.INTER_AREA).reshape(-1, 2)
    affine = np.linalg.lstsq(affine_terms(side), head_motion(affine_terms(side), cells), rcond=None)[0]
    return flow - (affine_terms(len(flow)) @ affine).reshape(flow.shape).astype(flow.dtype)


def _warp(frame: np.ndarray, motion: np.ndarray, interpolation: int = cv2.INTER_LINEAR) -> np.ndarray:
    """Undo one frame's motion, (2, 3): the shift at a place is `motion @ (1, x, y)` frame widths."""
    side = len(frame)
    (right, xx, xy), (down, yx, yy) = motion.tolist()
    matrix = np.array(
        [
            [1 + 2 * xx, 2 * xy, side * right + (1 - side) * (xx + xy)],
            [2 * yx, 1 + 2 * yy, side * down + (1 - side) * (yx + yy)],
        ]
    )
    flags = interpolation | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(frame, matrix, (side, side), flags=flags, borderMode=cv2.BORDER_REPLICATE)


def _cell_means(images: np.ndarray) -> np.ndarray:
    """(count, side, side) to (count, cells)."""
    tall = images.reshape(-1, images.shape[2])
    means = cv2.resize(tall, (_CELLS, len(images) * _CELLS), interpolation=cv2.INTER_AREA)
    return means.reshape(len(images), -1)


def _refine(frames: np.ndarray, motions: np.ndarray) -> np.ndarray:
    """Improve each frame's motion by one Lucas–Kanade step, in which cells that disagree count less."""
    first, side = frames[0], frames.shape[1]
    slopes = np.stack(np.gradient(first)[::-1]) * side  # grey levels per frame width, along x and y
    rim = side // 28
    slopes[:, :rim] = slopes[:, -rim:] = slopes[:, :, :rim] = slopes[:, :, -rim:] = 0
    changes = first - np.stack([_warp(frame, motion) for frame, motion in zip(frames, motions, strict=True)])

    # A cell's own shift s solves texture @ s = pull.
    texture = _cell_means((slopes[:, None] * slopes).reshape(4, side, side)).T.reshape(-1, 2, 2)
    pull = np.stack([_cell_means(changes * slope) for slope in slopes], axis=2)  # (T, cells, 2)
    # Dividing by the texture gives cells about equal votes. Else the brows would outvote the skin.
    strength = texture.trace(axis1=1, axis2=2)
    strength = strength + np.median(strength) + 1e-6
    texture, pull = texture / strength[:, None, None], pull / strength[:, None]

    terms = affine_terms(_CELLS)
    to_shift = np.einsum("ij,ck->cijk", np.eye(2), terms).reshape(-1, 2, 6)  # a motion to a cell's shift
    to_pull = texture @ to_shift
    normal = (to_shift.swapaxes(1, 2) @ to_pull).reshape(-1, 36)
    misfit = pull
    for _ in range(_REWEIGHTINGS):
        weights = agreement(misfit[..., 0] ** 2 + misfit[..., 1] ** 2)
        matrices = (weights @ normal).reshape(-1, 6, 6) + 1e-6 * np.eye(6)
        targets = (weights[..., None] * pull).reshape(len(frames), -1) @ to_shift.reshape(-1, 6)
        steps = np.linalg.solve(matrices, targets[..., None])[..., 0]
        misfit = pull - (steps @ to_pull.reshape(-1, 6).T).reshape(pull.shape)
    return motions + steps.reshape(-1, 2, 3)


def head_motions(frames: np.ndarray) -> np.ndarray:
    """Return the head's motion since the first of these square grey frames, (T, 2, 3). See `_warp`."""
    finest = (_SIZES[-1],) * 2
    resized = (cv2.resize(frame, finest, interpolation=cv2.INTER_AREA) for frame in frames)
    pyramid: list[list[np.ndarray]] = [[frame.astype(np.float32) for frame in resized]]
    for _ in _SIZES[1:]:
        pyramid.append([cv2.pyrDown(frame) for frame in pyramid[-1]])
    fine, middle, coarse = map(np.stack, pyramid)
    motions = np.zeros((len(frames), 2, 3))
    for level in (coarse, coarse, middle, middle, fine, fine):
        motions = _refine(level, motions)
    return motions


def align(frames: np.ndarray) -> np.ndarray:
    """Hold the head still where it is in the first frame, to a fraction of a pixel.

    Parameters
    ----------
    frames : array of shape (T, size, size), uint8
        Grey crops of a face.

    Returns
    -------
    array of the same shape and type
    """
    motions = head_motions(frames)
    # Linear interpolation would blur each frame by another amount, which magnification would amplify.
    return np.stack(
        [_warp(frame, motion, cv2.INTER_CUBIC) for frame, motion in zip(frames, motions, strict=True)]
    )
