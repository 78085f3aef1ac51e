"""Movements in a tracked face: skin that leaves its place and comes back."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from scipy.ndimage import gaussian_filter1d, label, maximum_filter1d

from mer_core.lab.video.tracking import DEPTHS, POINTS, REGIONS, TrackedFrame

THRESHOLD = 4.5  # in standard deviations of a point's own noise
_POOLED = 4  # points, whose scores make a frame's. Skin moves together, and noise does not.
LONGEST_MICRO = 0.7  # seconds; the usual limit is 0.5, and our estimate of a length errs both ways
_SHORTEST = 0.1  # seconds
_BLOCK, _CONTEXT = 20, 5  # seconds that are judged at a time, and that are looked at on either side
_LEAST_RETURN = 0.35  # of the way that the skin came: what stays is no expression
_EYE_CHANGE = 0.015  # pupil distances by which the eyes' picture must seem to move in a blink or a glance
_FULL_BLINK = 0.025  # the same; less than this may also come from the brows or cheeks moving
_CLOSED = 0.045  # the same, for as long as the lids are down
_BLINK_DRAG = 1.5  # the most that a blink seems to move the brows or the cheeks, in changes of the eyes
_ABOVE_NEIGHBOURS = 1.5
_RAISED = 0.006  # a blink pulls the brows down, so one that rises by this much does so by itself
_NEAR_EYES = ~np.isin(REGIONS, ["mouth", "chin"])
_AT_LIDS = abs(abs(POINTS.real) + 1j * POINTS.imag - 0.5) < 0.33  # the lids lie in these points' windows
_HEAD_DRAG = 0.3  # the most that a turning head seems to move the skin, as a share of its own way
_DISTANCES = abs(POINTS[:, None] - POINTS)
_NEIGHBOURS = np.argsort(_DISTANCES, axis=1)[:, 1:4]


@dataclass(frozen=True)
class _Scale:
    reach: float  # seconds: a frame is compared with those this far before and after it
    smoothing: float  # seconds
    longest_flank: float  # seconds
    smallest: float  # pupil distances; 0.003 is a third of a pixel at CASME II's resolution


_BRIEF, _SLOW = _Scale(0.2, 0.035, 0.6, 0.002), _Scale(1.2, 0.08, 2.5, 0.008)


@dataclass(frozen=True)
class Pulse:
    onset: int  # positions in the recording, from 0
    apex: int
    offset: int
    score: float
    region: str
    is_brief: bool


@dataclass(frozen=True)
class Stretch:
    """Some seconds through which the face was followed."""

    start: int
    scores: np.ndarray  # of each frame
    pulses: list[Pulse]
    blink_seconds: list[float]  # how long each change of the eyes lasted


def find_pulses(
    readings: Iterable[TrackedFrame | None], fps: float, threshold: float = THRESHOLD
) -> Iterator[Stretch]:
    """Judge one block of time after another. Nothing is compared across a loss of the face."""
    block, context = round(_BLOCK * fps), round(_CONTEXT * fps)
    for _, run in groupby(enumerate(readings), lambda pair: pair[1] is None):
        held: list[TrackedFrame] = []
        judged = position = 0
        for position, reading in run:
            if reading:
                held.append(reading)
            if len(held) == judged + block + context:
                yield _judge(held, position + 1 - len(held), range(judged, judged + block), fps, threshold)
                held, judged = held[-2 * context :], context
        if held:
            yield _judge(held, position + 1 - len(held), range(judged, len(held)), fps, threshold)


def _judge(
    readings: Sequence[TrackedFrame], start: int, part: range, fps: float, threshold: float
) -> Stretch:
    """Judge a `part` of the readings, of which the first is at the position `start`."""
    skin = np.array([each.skin for each in readings])  # (T, points), complex
    head = np.array([each.head for each in readings])
    eyes = np.array([each.eyes for each in readings], np.float32)
    eye_changes = _eye_changes(eyes, max(1, round(0.1 * fps)))
    candidates, highest = [], np.zeros(len(skin))
    for scale in (_BRIEF, _SLOW):
        smooth = gaussian_filter1d(skin, scale.smoothing * fps, axis=0, mode="nearest")
        scores, found = _candidates(smooth, head, eye_changes, scale, fps, threshold)
        candidates += found
        highest = np.maximum(highest, scores)

    taken, pulses = np.zeros(len(skin), bool), []
    for _, pulse in sorted(candidates, key=lambda candidate: -candidate[0]):
        if not taken[pulse.onset : pulse.offset + 1].any():
            taken[pulse.onset : pulse.offset + 1] = True
            if pulse.apex in part:
                times = start + pulse.onset, start + pulse.apex, start + pulse.offset
                pulses.append(Pulse(*times, pulse.score, pulse.region, pulse.is_brief))
    closed, count = label(_distance_from(np.median(eyes, axis=0), eyes)[part] > _CLOSED)
    blink_seconds = (np.bincount(closed)[1 : count + 1] / fps).tolist()
    return Stretch(
        start + part.start, highest[part], sorted(pulses, key=lambda each: each.onset), blink_seconds
    )


def _candidates(
    skin: np.ndarray, head: np.ndarray, eye_changes: np.ndarray, scale: _Scale, fps: float, threshold: float
) -> tuple[np.ndarray, list[tuple[float, Pulse]]]:
    """Return every frame's score, and each pulse with its claim to its frames."""
    reach, longest = max(1, round(scale.reach * fps)), round(scale.longest_flank * fps)
    padded = np.pad(skin, ((reach, reach), (0, 0)), mode="edge")
    rise, fall = skin - padded[: -2 * reach], skin - padded[2 * reach :]
    by_point, ways, found = _scores(rise, fall, scale.smallest), rise + fall, []
    by_point[np.ix_(eye_changes > _FULL_BLINK, _AT_LIDS)] = 0
    by_point = _with_neighbours(by_point, ways)
    scores = np.sqrt(np.square(np.sort(by_point, axis=1)[:, -_POOLED:]).mean(axis=1))
    for apex in np.flatnonzero(
        (scores >= threshold) & (scores == maximum_filter1d(scores, 2 * reach))
    ).tolist():
        moving = by_point[apex] >= by_point[apex].max() / 2
        point = int(np.argmax(abs(ways[apex]) * moving))
        # How far the moving points have gone along their ways, on the scale of the one that goes farthest.
        pattern = ways[apex] * moving
        along = (skin @ pattern.conjugate()).real * abs(pattern[point]) / np.square(abs(pattern)).sum()
        before, up = _flank(along[apex::-1][: longest + 1])
        after, down = _flank(along[apex:][: longest + 1])
        onset, offset = max(0, round(apex - before)), min(len(skin) - 1, round(apex + after))
        size, seconds = max(up, down), (before + after) / fps
        is_brief = bool(seconds <= LONGEST_MICRO)
        if size < scale.smallest or min(up, down) < _LEAST_RETURN * size or seconds < _SHORTEST:
            continue
        shifts = skin[apex] - skin[[onset, offset]].mean(axis=0)
        # Unlike a camera that moves, a blink, a glance and a head that turns all change the eyes' picture.
        eye_change = eye_changes[onset : offset + 1].max() if is_brief else eye_changes[apex]
        head_way = abs(head[onset : offset + 1] - head[apex]).max()
        is_dragged = eye_change > _EYE_CHANGE and _is_dragged(shifts, point, size, eye_change, head_way)
        if (is_brief and scale is _SLOW) or is_dragged or _is_turn(shifts, point):
            continue
        pulse = Pulse(onset, apex, offset, float(scores[apex]), str(REGIONS[point]), is_brief)
        # A brief movement on top of a slow drift looks slow at the longer scale, so its size is halved.
        found.append((size / 2 if scale is _SLOW else size, pulse))
    return scores, found


def _scores(rise: np.ndarray, fall: np.ndarray, smallest: float) -> np.ndarray:
    """Return the lesser of the way out and the way back, (T, points). Drift and steps have only one."""
    out, back = (np.stack([each.real, each.imag]) for each in (rise, fall))
    # It is taken along each axis, since an edge such as a brow is followed far better across than along.
    noise = 1.48 * np.median(abs(out + back) / 2, axis=1, keepdims=True) + smallest / 30
    out, back = out / noise, back / noise
    way = (out + back) / (np.linalg.norm(out + back, axis=0) + 1e-9)
    return np.minimum((out * way).sum(axis=0), (back * way).sum(axis=0)).clip(min=0)


def _flank(profile: np.ndarray) -> tuple[float, float]:
    """Measure one side of a peak, from the apex on: twice the frames to half of its height, and its depth."""
    if not (depth := profile[0] - profile.min()):
        return 0, 0
    half = profile[0] - depth / 2
    past = int(np.argmax(profile <= half))
    return 2 * (past - (half - profile[past]) / (profile[past - 1] - profile[past])), depth


def _with_neighbours(scores: np.ndarray, ways: np.ndarray) -> np.ndarray:
    """Skin takes its neighbours along. A point that moves alone has slipped on noise or a codec's block.

    So each point's score, (T, points), is held to that of its best neighbour which goes the same way.
    """
    directions = ways / (abs(ways) + 1e-12)
    alike = (directions[:, _NEIGHBOURS] * directions[..., None].conjugate()).real.clip(min=0)
    return np.minimum(scores, _ABOVE_NEIGHBOURS * (alike * scores[:, _NEIGHBOURS]).max(axis=2))


def _is_dragged(shifts: np.ndarray, point: int, size: float, eye_change: float, head_way: float) -> bool:
    """Return whether a blink, a glance or a turn of the head explains a movement of this size."""
    if (shifts[POINTS.imag < -0.3].imag < -_RAISED).mean() > 0.5:
        return size < _HEAD_DRAG * head_way
    if eye_change < _FULL_BLINK:
        return bool(_NEAR_EYES[point]) and size < max(eye_change, _HEAD_DRAG * head_way)
    if _NEAR_EYES[point]:
        return bool(_AT_LIDS[point]) or size < max(_BLINK_DRAG * eye_change, _HEAD_DRAG * head_way)
    return size < eye_change  # a blink misleads the fit of the head's motion, and so moves every point


def _is_turn(shifts: np.ndarray, point: int) -> bool:
    """A head that turns or nods moves each point by its depth, which an affine fit cannot take out."""
    terms = np.stack([np.ones(len(POINTS)), POINTS.real, POINTS.imag, DEPTHS], axis=1)
    left = shifts - terms @ np.linalg.lstsq(terms, shifts, rcond=None)[0]
    return bool(
        abs(left[point]) < 0.4 * abs(shifts[point]) or np.linalg.norm(left) < 0.6 * np.linalg.norm(shifts)
    )


def _distance_from(reference: np.ndarray, pictures: np.ndarray) -> np.ndarray:
    """Return how far the eyes would have to move to change so much, in pupil distances."""
    slope = (
        np.sqrt(np.mean(np.square(np.gradient(pictures[:: max(1, len(pictures) // 16)], axis=(1, 2))))) + 1
    )
    return np.sqrt(np.square(pictures - reference).mean(axis=(1, 2))) / slope / 48


def _eye_changes(eyes: np.ndarray, reach: int) -> np.ndarray:
    """Return for each frame how much the eyes change from just before it to just after it."""
    earlier = eyes[np.maximum(0, np.arange(len(eyes)) - reach)]
    return maximum_filter1d(_distance_from(earlier, eyes), 2 * reach + 1)
