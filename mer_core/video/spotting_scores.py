"""Scoring spotted intervals as the field does: a hit has an IoU of 0.5 or more, and F1 is pooled."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from mer_core.video.spotting import Spotting
from mer_core.video.truth import BenchmarkTruth, Interval, OwnTruth, Truth, read_truth

Spans = Sequence[tuple[Any, ...]]  # each starts with its onset and offset, which are inclusive


def _is_hit(a: tuple[Any, ...], b: tuple[Any, ...]) -> bool:
    return 2 * (min(a[1], b[1]) - max(a[0], b[0]) + 1) >= max(a[1], b[1]) - min(a[0], b[0]) + 1


def spotting_scores(videos: Iterable[tuple[Spans, Spans]]) -> dict[str, Any]:
    """Score each video's true intervals against its spotted ones. No interval counts in two hits."""
    hits = true = spotted = 0
    for truths, found in videos:
        unused = sorted(found)
        for truth in sorted(truths):
            if match := next((span for span in unused if _is_hit(truth, span)), None):
                unused.remove(match)
                hits += 1
        true, spotted = true + len(truths), spotted + len(found)
    return {
        "hits": hits,
        "false_alarms": spotted - hits,
        "misses": true - hits,
        "precision": hits / max(spotted, 1),
        "recall": hits / max(true, 1),
        "f1": 2 * hits / max(true + spotted, 1),
    }


def scores_by_kind(
    truth: Truth, videos: Sequence[Path], spotted: Sequence[Sequence[Interval]]
) -> dict[str, Any]:
    """A table without kinds lists brief movements. With kinds, all count together, and then each alone."""
    pairs = list(zip(truth.of_videos(videos), spotted, strict=True))
    by_kind = {
        kind: spotting_scores(
            ([each for each in true if each.kind == kind], [each for each in found if each.kind == kind])
            for true, found in pairs
        )
        for kind in ("micro", "macro")
    }
    scores = spotting_scores(pairs) | by_kind if truth.has_kinds else by_kind["micro"]
    if isinstance(truth, BenchmarkTruth):
        scores["videos_left_out"] = truth.left_out(videos)
    return scores


def score_spotting(table: str | Path, results: Sequence[Spotting]) -> dict[str, Any]:
    """Score what `spot` found against a table of true intervals.

    Parameters
    ----------
    table : path
        A table with the columns video, onset and offset, or the sheet of CAS(ME)² or SAMM-LV.
    results : list
        What `spot` returned for each video.

    Returns
    -------
    dict
        hits, false_alarms, misses, precision, recall and f1. If the table tells micro from macro, the same
        figures for each kind are under its name. For a benchmark, videos_left_out names its other videos.
    """
    spotted = [[Interval(each.onset, each.offset, each.kind) for each in found.events] for found in results]
    truth, videos = read_truth(Path(table).expanduser()), [found.footage.path for found in results]
    if isinstance(truth, OwnTruth):
        truth.of_videos(videos, [found.footage.numbers for found in results])
    return scores_by_kind(truth, videos, spotted)
