"""Brief movements in a tracked face: skin that leaves its place and comes back."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d

from mer_core.motion.tracking import REGIONS, Reading

THRESHOLD = 6.0  # in standard deviations of a point's own unrest
_SMALLEST = 0.003  # pupil distances: a third of a pixel at CASME II's resolution
_SHORTEST, _LONGEST = 0.08, 0.7  # seconds; the usual limit is 0.5, and our estimate of it errs both ways
_SMOOTHING, _REACH = 0.02, 0.25  # seconds: a frame is compared with those this far before and after
_BLOCK, _CONTEXT = 20, 2  # seconds judged at a time, and looked at on either side
_LEAST_RETURN = 0.35  # of the way that it came: what stays is no micro-expression
_HEAD_SPILL = np.where(REGIONS == "nose", 0.25, 0.08)  # of the head's own movement; the nose stands out most
# How far each point's score counts. On smooth cheeks, a codec's blocks can pass for movement.
_TRUST = np.array([{"eyes": 0, "anchors": 0, "cheeks": 0.6}.get(region, 1) for region in REGIONS])
_EYES, _BELOW_BLINKS = REGIONS == "eyes", np.isin(REGIONS, ["mouth", "chin"])


@dataclass(frozen=True)
class Pulse:
    onset: int  # positions in the recording, from 0
    apex: int
    offset: int
    score: float
    region: str


@dataclass(frozen=True)
class Stretch:
    """Some seconds through which the face was followed."""

    start: int
    unrest: np.ndarray  # per frame: the highest score of any point but the eyes
    pulses: list[Pulse]


def find_pulses(
    readings: Iterable[Reading | None], fps: float, threshold: float = THRESHOLD
) -> Iterator[Stretch]:
    """Holds one block at a time. Nothing is compared across a frame in which the face was lost."""
    block, context = round(_BLOCK * fps), round(_CONTEXT * fps)
    for _, run in groupby(enumerate(readings), lambda pair: pair[1] is None):
        held: list[Reading] = []
        judged = position = 0
        for position, reading in run:
            if reading:
                held.append(reading)
            if len(held) == judged + block + context:
                yield _judge(held, position + 1 - len(held), range(judged, judged + block), fps, threshold)
                held, judged = held[-2 * context :], context
        if held:
            yield _judge(held, position + 1 - len(held), range(judged, len(held)), fps, threshold)


def _judge(readings: Sequence[Reading], start: int, part: range, fps: float, threshold: float) -> Stretch:
    """`part` of the readings, of which the first is at the position `start`."""
    skin, head = (
        gaussian_filter1d(np.array(series), _SMOOTHING * fps, axis=0, mode="nearest")
        for series in ([each.skin for each in readings], [each.head for each in readings])
    )  # (T, points) complex
    reach, longest = max(1, round(_REACH * fps)), round(_LONGEST * fps)
    rise, fall = _rise_and_fall(skin, reach)
    scores, nods = _scores(rise, fall), abs(np.add(*_rise_and_fall(head, reach))).max(axis=1) / 2
    peaks = (scores >= threshold) & (scores == maximum_filter1d(scores, reach, axis=0))
    taken, pulses = np.zeros(len(skin), bool), []
    for apex, point in sorted(np.argwhere(peaks).tolist(), key=lambda at: -scores[*at]):
        way = rise[apex, point] + fall[apex, point]
        along = (skin[:, point] * way.conjugate()).real / abs(way)
        (before, up), (after, down) = (
            _flank(along[apex::-1][: longest + 1]),
            _flank(along[apex:][: longest + 1]),
        )
        onset, offset = max(0, round(apex - before)), min(len(skin) - 1, round(apex + after))
        if (
            max(up, down) < max(_SMALLEST, _HEAD_SPILL[point] * nods[apex])
            or _is_blink(skin[apex] - skin[[onset, offset]].mean(axis=0), point)
            or taken[onset : offset + 1].any()
        ):
            continue
        taken[onset : offset + 1] = True  # by a long one too, so that no part of it passes for brief
        is_brief = _SHORTEST <= (before + after) / fps <= _LONGEST
        if apex in part and is_brief and min(up, down) >= _LEAST_RETURN * max(up, down):
            times = start + onset, start + apex, start + offset
            pulses.append(Pulse(*times, float(scores[apex, point]), str(REGIONS[point])))
    return Stretch(start + part.start, scores[part].max(axis=1), sorted(pulses, key=lambda each: each.onset))


def _is_blink(shifts: np.ndarray, point: int) -> bool:
    """The lids came down, and this point no farther than they can drag it. Sideways it may slip any way."""
    lids = shifts[_EYES].imag.max()
    return not _BELOW_BLINKS[point] and lids > _SMALLEST and -lids / 3 < shifts[point].imag < lids


def _rise_and_fall(series: np.ndarray, reach: int) -> tuple[np.ndarray, np.ndarray]:
    padded = np.pad(series, ((reach, reach), (0, 0)), mode="edge")
    return series - padded[: -2 * reach], series - padded[2 * reach :]


def _scores(rise: np.ndarray, fall: np.ndarray) -> np.ndarray:
    """(T, points): the lesser of the way out and the way back. Drift and steps have only one of them."""
    out, back = (np.stack([each.real, each.imag]) for each in (rise, fall))
    # Per axis, since an edge such as a brow is followed far better across than along.
    unrest = 1.48 * np.median(abs(out + back) / 2, axis=1, keepdims=True) + _SMALLEST / 30
    out, back = out / unrest, back / unrest
    way = (out + back) / (np.linalg.norm(out + back, axis=0) + 1e-9)
    return np.minimum((out * way).sum(axis=0), (back * way).sum(axis=0)).clip(min=0) * _TRUST


def _flank(profile: np.ndarray) -> tuple[float, float]:
    """Of one side of a peak, from the apex on: twice the frames to half height, and the depth."""
    if not (depth := profile[0] - profile.min()):
        return 0, 0
    half = profile[0] - depth / 2
    past = int(np.argmax(profile <= half))
    return 2 * (past - (half - profile[past]) / (profile[past - 1] - profile[past])), depth
