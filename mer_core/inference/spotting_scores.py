"""Scoring spotted intervals as the field does: a hit is IoU ≥ 0.5, and F1 is pooled over videos."""

from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from mer_core.data.entries import parse_frame
from mer_core.data.footage import VIDEO_SUFFIXES
from mer_core.data.names import plain
from mer_core.data.sheets import ANNOTATIONS, read_sheets
from mer_core.errors import UserError

Span = tuple[int, int]  # onset and offset, inclusive

_COLUMNS = {
    "video": ("video", "path", "file", "filename", "recording"),
    "onset": ANNOTATIONS["onset"],
    "offset": ANNOTATIONS["offset"],
}


def read_truth(table: Path, videos: Sequence[Path]) -> list[list[Span]]:
    """Each video's true intervals. A video with none has a row without frames, so that a typo shows."""
    sheet, *others = read_sheets(table, _COLUMNS, _COLUMNS)
    if others:
        raise UserError(
            f"{table.name} lists intervals in both '{sheet.tab}' and '{others[0].tab}': keep one tab"
        )
    truths: dict[int, list[Span]] = {}
    places = [_parts(video.absolute().as_posix()) for video in videos]
    for line, row in sheet.rows.items():
        try:
            if "video" not in row:
                raise UserError("it names no video")
            name, onset, offset = _parts(row["video"]), parse_frame(row, "onset"), parse_frame(row, "offset")
            named = [at for at, place in enumerate(places) if place[-len(name) :] == name]
            if len(named) > 1:
                raise UserError(f"'{row['video']}' names two of the videos: add its folder")
            if (onset is None) != (offset is None) or (onset or 0) > (offset or 0):
                raise UserError("it needs an onset and a later offset, or neither")
            for at in named:
                spans = truths.setdefault(at, [])
                if (onset, offset) in spans:
                    raise UserError("its interval is listed twice")
                spans += [] if onset is None or offset is None else [(onset, offset)]
        except UserError as error:
            raise UserError(f"{table.name}, line {line}: {error}") from None
    if unlisted := [video.name for at, video in enumerate(videos) if at not in truths]:
        raise UserError(
            f"{table.name} has no row for {unlisted[0]}: if it holds no movement, add one without frames"
        )
    return [truths[at] for at in range(len(videos))]


def _parts(name: str) -> tuple[str, ...]:
    path = PurePosixPath(plain(name).replace("\\", "/"))
    return (path.with_suffix("") if path.suffix in VIDEO_SUFFIXES else path).parts


def _is_hit(a: Span, b: Span) -> bool:
    return 2 * (min(a[1], b[1]) - max(a[0], b[0]) + 1) >= max(a[1], b[1]) - min(a[0], b[0]) + 1


def spotting_scores(videos: Iterable[tuple[Sequence[Span], Sequence[Span]]]) -> dict[str, float]:
    """Of each video's true and spotted intervals. Neither kind counts in more than one hit."""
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
