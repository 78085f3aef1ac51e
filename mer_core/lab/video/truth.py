"""True intervals, from a user's table or a benchmark's sheet, and the field's scores against them.

A hit has an IoU of 0.5 or more, and F1 is pooled over the videos.
"""

import math
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from mer_core.errors import UserError, unknown
from mer_core.lab.data.entries import parse_frame
from mer_core.lab.data.footage import VIDEO_SUFFIXES
from mer_core.lab.data.names import bare, is_blank, loose, parse_number, plain, subject_key
from mer_core.lab.data.sheets import ANNOTATIONS, NoHeader, Row, Sheet, grids, read_sheets
from mer_core.lab.video.spotting import Spotting

_COLUMNS = {
    "video": ("video", "path", "file", "filename", "recording"),
    "onset": ANNOTATIONS["onset"],
    "offset": ANNOTATIONS["offset"],
    "kind": ("kind", "type"),
    "subject": ANNOTATIONS["subject"],
}
_KINDS = ("micro", "macro")
_FRAMES_AFTER_APEX = 20  # CAS(ME)² gives no offset for 44 events; published scores take this in its place


class Interval(NamedTuple):
    onset: int  # inclusive
    offset: int
    kind: str = "micro"


@dataclass(frozen=True)
class Benchmark:
    title: str
    fps: float
    video_name: str  # a regular expression, whose group is the name that the sheet knows
    reported_micro_f1: float  # of the training-free winner of MEGC2021


CASME_SQ = Benchmark("CAS(ME)²", 30, r"(\d+_\d{4})[a-z]*", 0.197)
SAMM_LV = Benchmark("SAMM-LV", 200, r"(\d+_\d+)", 0.216)


@dataclass(frozen=True)
class BenchmarkTruth:
    """A benchmark's sheet. It has no row for a video without movement."""

    benchmark: Benchmark
    intervals: dict[str, list[Interval]]  # by the video's name in the sheet
    has_kinds = True

    def name_of(self, video: Path) -> str | None:
        """Return the name under which the sheet would list a video."""
        stem = video.stem if video.suffix.lower() in VIDEO_SUFFIXES else video.name
        found = re.fullmatch(self.benchmark.video_name, stem, re.IGNORECASE)
        return loose(found[1]) if found else None

    def videos_under(self, path: Path) -> list[Path]:
        """Return the benchmark's videos in a folder. A path that holds none stands for itself."""
        return list(self._search(path)) or [path]

    def _search(self, path: Path) -> Iterator[Path]:
        if self.name_of(path):
            yield path
        elif path.is_dir():
            for each in sorted(os.scandir(path), key=lambda each: each.name):
                if each.is_dir() or each.name.lower().endswith(VIDEO_SUFFIXES):
                    yield from self._search(Path(each.path))

    def of_videos(self, videos: Sequence[Path]) -> list[list[Interval]]:
        """Return each video's true intervals."""
        named: dict[str, Path] = {}
        for video in videos:
            if not (name := self.name_of(video)):
                raise UserError(f"{video} holds no video that is named like those of {self.benchmark.title}")
            if name in named:
                raise UserError(f"{named[name]} and {video} are the same video: give the one that you mean")
            named[name] = video
        return [self.intervals.get(name, []) for name in named]

    def left_out(self, videos: Sequence[Path]) -> list[str]:
        """Return the sheet's videos that are not among these."""
        return sorted(self.intervals.keys() - set(map(self.name_of, videos)))


class TruthRow(NamedTuple):
    line: int
    video: str
    subject: str  # empty if the row names none
    interval: Interval | None  # None says that the video holds no movement


@dataclass(frozen=True)
class OwnTruth:
    """A table of the user's. Every row must find its video, and every video a row, so that a typo shows."""

    table: Path
    rows: list[TruthRow]
    has_kinds: bool

    def of_videos(
        self, videos: Sequence[Path], frames: Sequence[Sequence[int]] | None = None
    ) -> list[list[Interval]]:
        """Return each video's true intervals. `frames` holds each one's frame numbers, if known."""
        truths = []
        for at, rows in enumerate(self._rows_by_video(videos)):
            intervals: set[Interval] = set()
            for row in rows:
                with _naming(self.table, row.line):
                    if row.interval in intervals:
                        raise UserError("its interval is listed twice")
                    if row.interval:
                        _require_within(row.interval, frames[at] if frames else (), videos[at])
                        intervals.add(row.interval)
            truths.append(sorted(intervals))
        return truths

    def _rows_by_video(self, videos: Sequence[Path]) -> list[list[TruthRow]]:
        rows_by_name = defaultdict(list)
        for row in self.rows:
            rows_by_name[row.video, row.subject].append(row)
        subjects = {subject_key(row.subject) for row in self.rows if row.subject}
        places = [_parts(video.absolute().as_posix()) for video in videos]
        owners = [_subjects_in(place, subjects) for place in places]

        by_video: list[list[TruthRow]] = [[] for _ in videos]
        strays = []
        for (name, subject), rows in rows_by_name.items():
            theirs = [
                at for at, own in enumerate(owners) if not (subject and own) or subject_key(subject) in own
            ]
            named = _ending_in(_parts(name), {at: places[at] for at in theirs})
            if len(named) > 1:
                raise UserError(
                    f"{self.table.name}, line {rows[0].line}: '{name}' names two of the videos, "
                    f"{videos[named[0]]} and {videos[named[1]]}: add its folder, and give each video once"
                )
            if named:
                by_video[named[0]] += rows
            else:
                owner = f" of subject {subject}" if subject else ""
                strays.append(f"'{name}'{owner} in line {rows[0].line}")

        problems = []
        if strays:
            problems.append(
                f"has rows that match none of the videos given: {_listed(strays)}. "
                "Correct or remove them, or give those videos too"
            )
        if unlisted := [str(video) for video, rows in zip(videos, by_video, strict=True) if not rows]:
            problems.append(
                f"has no row for {_listed(unlisted)}. Without movement, it needs one without frames"
            )
        for video, rows in zip(videos, by_video, strict=True):
            if len(named_by := {subject_key(row.subject): row.subject for row in rows if row.subject}) > 1:
                problems.append(
                    f"gives {video} to the subjects {_listed(list(named_by.values()))}. "
                    "Put each video into a folder that is named after its subject"
                )
        if problems:
            raise UserError(f"{self.table.name} " + ". It also ".join(problems))
        return by_video


Truth = OwnTruth | BenchmarkTruth


@contextmanager
def _naming(table: Path, line: int) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"{table.name}, line {line}: {error}") from None


def _listed(names: list[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def _require_within(interval: Interval, frames: Sequence[int], video: Path) -> None:
    if frames and (interval.onset < frames[0] or interval.offset > frames[-1]):
        raise UserError(
            f"frames {interval.onset} to {interval.offset} are not in {video}, "
            f"which runs from frame {frames[0]} to {frames[-1]}"
        )


def _parts(name: str) -> tuple[str, ...]:
    return tuple(part for part in PurePosixPath(plain(name).replace("\\", "/")).parts if part != "..")


def _without_suffix(parts: tuple[str, ...]) -> tuple[str, ...]:
    path = PurePosixPath(*parts)
    return (path.with_suffix("") if path.suffix in VIDEO_SUFFIXES else path).parts


def _ending_in(name: tuple[str, ...], places: dict[int, tuple[str, ...]]) -> list[int]:
    """Return which paths end in a name. The suffix counts only where it tells two videos apart."""
    stem = _without_suffix(name)
    alike = [at for at, place in places.items() if _without_suffix(place)[-len(stem) :] == stem]
    exact = [at for at in alike if places[at][-1] == name[-1] != stem[-1]]
    return exact or alike


def _subjects_in(place: tuple[str, ...], known: set[str]) -> set[str]:
    """Return the subjects that a video's folders name: the table's own, and any spelt like s2 or sub02."""
    keys = {folder: subject_key(folder) for folder in place[:-1]}
    return {key for folder, key in keys.items() if key in known or (key.isdigit() and folder[0].isalpha())}


def _kind(cell: str) -> str:
    for kind in _KINDS:
        if plain(cell).startswith(kind):
            return kind
    raise UserError(f"it has the {unknown('kind', cell, _KINDS)}")


def read_truth(table: Path) -> Truth:
    if not table.is_file():
        raise UserError(f"there is no table {table}")
    try:
        sheet, *others = read_sheets(table, _COLUMNS, ("video", "onset", "offset"))
    except NoHeader:
        if truth := _read_casme_sq(table):
            return truth
        raise
    if others:
        raise UserError(
            f"{table.name} lists intervals in both '{sheet.tab}' and '{others[0].tab}': keep one tab"
        )
    if "inducementcode" in map(bare, sheet.unused):  # no other sheet has this column
        return _read_samm_lv(table, sheet)
    _refuse_mistyped_columns(table, sheet)
    has_kinds = any("kind" in row for row in sheet.rows.values())
    rows = []
    for line, row in sheet.rows.items():
        with _naming(table, line):
            subject = "" if is_blank(row.get("subject", "")) else row["subject"]
            rows.append(TruthRow(line, _video(row), subject, _interval(row, has_kinds)))
    return OwnTruth(table, rows, has_kinds)


def _refuse_mistyped_columns(table: Path, sheet: Sheet) -> None:
    """Other columns are the coder's notes, unless one seems to be an optional column that is missing."""
    absent = [name for name in ("kind", "subject") if not any(name in row for row in sheet.rows.values())]
    for title, place in sheet.unused.items():
        cells = {plain("".join(sheet.grid[line - 1][place : place + 1])) for line in sheet.rows} - {""}
        holds_kinds = cells and all(cell.startswith(_KINDS) for cell in cells)
        for name in absent:
            if get_close_matches(bare(title), [name], cutoff=0.75) or (name == "kind" and holds_kinds):
                raise UserError(f"{table.name} has the column '{title}': call it '{name}', or remove it")


def _video(row: Row) -> str:
    if not _parts(row.get("video", "")):
        raise UserError("it names no video")
    return row["video"]


def _interval(row: Row, has_kinds: bool) -> Interval | None:
    onset, offset = parse_frame(row, "onset"), parse_frame(row, "offset")
    if onset is None and offset is None:
        return None
    if onset is None or offset is None or onset > offset:
        raise UserError("it needs an onset and a later offset, or neither")
    return Interval(onset, offset, _kind(row.get("kind", "")) if has_kinds else "micro")


def _read_samm_lv(table: Path, sheet: Sheet) -> BenchmarkTruth:
    """Its rows name a video and an event, as in 006_1_2, and some frames are fractions."""
    intervals = defaultdict(list)
    for line, row in sheet.rows.items():
        with _naming(table, line):
            if not (name := re.fullmatch(r"(\d+_\d+)_\d+", _video(row))):
                raise UserError(f"'{row['video']}' is not a name as in SAMM-LV's sheet, such as 006_1_2")
            numbers = {column: parse_number(row.get(column, "")) for column in ("onset", "offset")}
            rounded = {column: str(round(each)) for column, each in numbers.items() if math.isfinite(each)}
            if interval := _interval(row | rounded, has_kinds=True):
                intervals[loose(name[1])].append(interval)
    return BenchmarkTruth(SAMM_LV, dict(intervals))


def _is_casme_sq_event(row: list[str]) -> bool:
    return len(row) > 7 and plain(row[7]) in ("micro-expression", "macro-expression")


def _read_casme_sq(table: Path) -> BenchmarkTruth | None:
    """Its sheet has no header. Two more tabs tell which subject and video each row's numbers stand for."""
    tabs = [[row for row in grid if any(row)] for _, grid in grids(table)]
    if not (events := next((tab for tab in tabs if tab and _is_casme_sq_event(tab[0])), None)):
        return None
    rows = [row for tab in tabs for row in tab]
    subjects = {row[2]: row[0] for row in rows if len(row) > 2 and re.fullmatch(r"s\d+", row[1])}
    codes = {row[1]: row[0] for row in rows if len(row) > 1 and re.fullmatch(r"[a-z]+\d", row[1])}
    if not (subjects and codes):
        raise UserError(
            f"{table.name} does not say which video holds each event: give the xlsx with its three tabs"
        )
    intervals = defaultdict(list)
    for subject, event, onset, apex, offset, _, _, kind, *_ in events:
        if subject not in subjects or (video := event.partition("_")[0]) not in codes:
            raise UserError(f"{table.name} does not say which video holds subject {subject}'s {event}")
        if not all(frame.isdecimal() for frame in (onset, apex, offset)):
            raise UserError(f"{table.name}: the frames of subject {subject}'s {event} are not whole numbers")
        last = int(offset) or int(apex) + _FRAMES_AFTER_APEX
        name = loose(f"{subjects[subject]}_{codes[video]}")
        intervals[name].append(Interval(int(onset), last, _kind(kind)))
    return BenchmarkTruth(CASME_SQ, dict(intervals))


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
