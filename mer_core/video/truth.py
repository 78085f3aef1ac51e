"""True intervals: from a table of the user's own, or from the sheets of CAS(ME)² and SAMM-LV as they come."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from mer_core.data.cells import parse_number
from mer_core.data.entries import parse_frame
from mer_core.data.names import loose, plain
from mer_core.data.sheets import ANNOTATIONS, Sheet, grids, read_sheets
from mer_core.data.videos import VIDEO_SUFFIXES
from mer_core.errors import UserError, unknown

_COLUMNS = {
    "video": ("video", "path", "file", "filename", "recording"),
    "onset": ANNOTATIONS["onset"],
    "offset": ANNOTATIONS["offset"],
    "kind": ("kind", "type"),
    "subject": ("subject",),
}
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
class Truth:
    table: Path
    intervals: dict[str, list[Interval]]  # by the video's name in the table
    has_kinds: bool
    benchmark: Benchmark | None = None

    def name_of(self, video: Path) -> str | None:
        """Return the name under which a benchmark's sheet would list a video."""
        assert self.benchmark
        stem = video.stem if video.suffix.lower() in VIDEO_SUFFIXES else video.name
        found = re.fullmatch(self.benchmark.video_name, stem, re.IGNORECASE)
        return loose(found[1]) if found else None

    def find_videos(self, paths: Sequence[Path]) -> list[Path]:
        """Return the videos. For a benchmark, a folder stands for all of its videos that lie under it."""
        if not self.benchmark:
            return list(paths)
        found: dict[str, Path] = {}
        for path in paths:
            if not (videos := self._videos_under(path)):
                raise UserError(f"{path} holds no video that is named like those of {self.benchmark.title}")
            for video in videos:
                if (other := found.setdefault(str(self.name_of(video)), video)) != video:
                    raise UserError(f"{other} and {video} are the same video: give the folder that you mean")
        return list(found.values())

    def _videos_under(self, path: Path) -> list[Path]:
        if self.name_of(path):
            return [path]
        inside = sorted(os.scandir(path), key=lambda each: each.name) if path.is_dir() else []
        wanted = (each for each in inside if each.is_dir() or each.name.lower().endswith(VIDEO_SUFFIXES))
        return [video for each in wanted for video in self._videos_under(Path(each.path))]

    def of_videos(self, videos: Sequence[Path]) -> list[list[Interval]]:
        """Return each video's true intervals. In an own table each needs a row, so that a typo shows."""
        if self.benchmark:
            return [self.intervals.get(self.name_of(video) or "", []) for video in videos]
        places = [_parts(video.absolute().as_posix()) for video in videos]
        truths: dict[int, list[Interval]] = defaultdict(list)
        for name, intervals in self.intervals.items():
            named = [at for at, place in enumerate(places) if place[-len(_parts(name)) :] == _parts(name)]
            if len(named) > 1:
                raise UserError(f"{self.table.name}: '{name}' names two of the videos: add its folder")
            for at in named:
                truths[at] += intervals
        for video in (video for at, video in enumerate(videos) if at not in truths):
            raise UserError(
                f"{self.table.name} has no row for the {unknown('video', video.name, self.intervals)}\n"
                "If it holds no movement, add a row without frames"
            )
        return [truths[at] for at in range(len(videos))]


def _parts(name: str) -> tuple[str, ...]:
    path = PurePosixPath(plain(name).replace("\\", "/"))
    return (path.with_suffix("") if path.suffix in VIDEO_SUFFIXES else path).parts


def _kind(cell: str) -> str:
    for kind in ("micro", "macro"):
        if plain(cell).startswith(kind):
            return kind
    raise UserError(f"its {unknown('type', cell, ['micro', 'macro'])}")


def read_truth(table: Path) -> Truth:
    tabs = [[row for row in grid if any(row)] for _, grid in grids(table)]
    for tab in tabs:
        if events := [
            row for row in tab if len(row) > 7 and re.fullmatch(r"m[ia]cro-expression", plain(row[7]))
        ]:
            return _read_casme_sq(table, events, tabs)
    sheet, *others = read_sheets(table, _COLUMNS, ("video", "onset", "offset"))
    if others:
        raise UserError(
            f"{table.name} lists intervals in both '{sheet.tab}' and '{others[0].tab}': keep one tab"
        )
    return _read_rows(table, sheet)


def _read_rows(table: Path, sheet: Sheet) -> Truth:
    rows = sheet.rows.values()
    has_kinds = any("kind" in row for row in rows)
    is_samm_lv = has_kinds and all(
        re.fullmatch(r"\d+_\d+_\d+", row.get("video", "")) and "subject" in row for row in rows
    )
    intervals: dict[str, list[Interval]] = {}
    for line, row in sheet.rows.items():
        try:
            if "video" not in row:
                raise UserError("it names no video")
            name = row["video"]
            if is_samm_lv:  # its rows name a video and an event, and some frames are fractions
                name = loose(name.rpartition("_")[0])
                numbers = {column: parse_number(row.get(column, "")) for column in ("onset", "offset")}
                row = row | {
                    column: str(round(each)) for column, each in numbers.items() if math.isfinite(each)
                }
            onset, offset = parse_frame(row, "onset"), parse_frame(row, "offset")
            own = intervals.setdefault(name, [])
            if onset is None and offset is None:
                continue
            if onset is None or offset is None or onset > offset:
                raise UserError("it needs an onset and a later offset, or neither")
            interval = Interval(onset, offset, _kind(row.get("kind", "")) if has_kinds else "micro")
            if interval in own and not is_samm_lv:
                raise UserError("its interval is listed twice")
            own.append(interval)
        except UserError as error:
            raise UserError(f"{table.name}, line {line}: {error}") from None
    return Truth(table, intervals, has_kinds, SAMM_LV if is_samm_lv else None)


def _read_casme_sq(table: Path, events: list[list[str]], tabs: list[list[list[str]]]) -> Truth:
    """Its sheet has no header. Two more tabs tell which subject and video each row's numbers stand for."""
    rows = [row for tab in tabs for row in tab]
    subjects = {row[2]: row[0] for row in rows if len(row) > 2 and re.fullmatch(r"s\d+", row[1])}
    codes = {row[1]: row[0] for row in rows if len(row) > 1 and re.fullmatch(r"[a-z]+\d", row[1])}
    intervals = defaultdict(list)
    for subject, event, onset, apex, offset, _, _, kind, *_ in events:
        if subject not in subjects or (video := event.partition("_")[0]) not in codes:
            raise UserError(
                f"{table.name} does not say which video holds {event}: give the xlsx with its three tabs"
            )
        if not (onset + apex + offset).isdigit():
            raise UserError(f"{table.name}: the frames of subject {subject}'s {event} are not whole numbers")
        last = int(offset) or int(apex) + _FRAMES_AFTER_APEX
        intervals[loose(f"{subjects[subject]}_{codes[video]}")].append(
            Interval(int(onset), last, _kind(kind))
        )
    return Truth(table, dict(intervals), True, CASME_SQ)
