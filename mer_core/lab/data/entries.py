"""From what a sheet claims about a clip to the clip itself, noting each difference."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from mer_core.clips import Box, Clip
from mer_core.errors import UserError
from mer_core.lab.data.dataset import Source
from mer_core.lab.data.footage import Footage, open_footage
from mer_core.lab.data.names import is_blank, parse_number, plain
from mer_core.lab.data.people import Finding
from mer_core.lab.data.sheets import Row

_YES, _NO = {"true", "yes", "y", "1"}, {"false", "no", "n", "0"}
# 0 to 5 after a unit and its letter, as in 12(2), 12L[2] or 12:2.5
_INTENSITY = re.compile(r"(?<=\d)[a-z]?\s*(?:[(\[]\s*[0-5](?:\.\d+)?\s*[)\]]|[:=]\s*[0-5](?:\.\d+)?(?!\d))")


@dataclass(frozen=True)
class ListedClip:
    """A clip as listed, before its files are looked at."""

    clip: Clip
    frames: Path | Footage | None = None
    cells: Row = field(default_factory=dict)  # onset, apex, offset, units, fps, cropped, box
    holds: str = "either"  # "clip", "renumbered clip", or a "recording" that the sheet must cut
    fault: str = "the sheet lists it, but it has no folder or video"  # if it has no frames

    def within(self, holds: str, cropped: bool) -> ListedClip:
        """Return the entry with what is known of its whole copy of the dataset."""
        return replace(self, clip=replace(self.clip, cropped=cropped), holds=holds)


@dataclass(frozen=True, eq=False)
class Listing:
    source: Source
    entries: list[ListedClip]
    findings: list[Finding] = field(default_factory=list)
    sheets: list[Path] = field(default_factory=list)  # the coding sheets that were used


def with_distinct_names(entries: Sequence[ListedClip]) -> list[ListedClip]:
    """Tell a subject's clips of one name apart: by their onsets, their folders or their files' suffixes."""
    names, marks = [entry.clip.name for entry in entries], []
    for entry in entries:
        file = entry.frames if isinstance(entry.frames, Path) else Path()
        marks.append(
            (entry.cells.get("onset", ""), file.parent.name, file.parent.parent.name, file.suffix[1:])
        )
    for mark in zip(*marks, strict=True):
        namesakes = defaultdict(list)
        for at, entry in enumerate(entries):
            namesakes[entry.clip.person, names[at]].append(at)
        for group in namesakes.values():
            if len({mark[at] for at in group}) > 1:
                for at in group:
                    names[at] += f"_{mark[at]}"
    return [
        replace(each, clip=replace(each.clip, name=name)) for each, name in zip(entries, names, strict=True)
    ]


def parse_units(cell: str) -> tuple[int, ...] | None:
    """Return the units in a FACS code, without sides and intensities: '4+L10' and 'AU4(2)+10B' are (4, 10).

    A cell without a number, such as '?', is not coded, and gives None. FACS writes 0 for no unit at all.
    """
    code = re.sub(r"\.0\b", "", _INTENSITY.sub("", plain(cell)))
    if code in ("none", "neutral", "()", "[]"):
        return ()
    if not (units := {int(number) for number in re.findall(r"\d+", code)}):
        return None
    between_numbers = re.findall(r"(?<=\d)\D+(?=\d)", code)
    are_parted = all(re.search(r"[+,;/&|、\s]|au", text) for text in between_numbers)
    if not are_parted or max(units) > 99:
        raise UserError(f"its action units '{cell}' are not a FACS code such as 4+L10B")
    return tuple(sorted(units - {0}))


def _frame_number(cell: str) -> int | None:
    maybe_thousands = re.fullmatch(r"\d+[.,]\d{3}", cell)
    return int(parse_number(cell)) if parse_number(cell).is_integer() and not maybe_thousands else None


def parse_frame(cells: Row, column: str) -> int | None:
    if is_blank(cell := cells.get(column, "")):
        return None
    if (number := _frame_number(cell)) is None:
        raise UserError(f"its {column} '{cell}' is not a frame number in plain digits")
    return number


def parse_fps(cell: str) -> float | None:
    if is_blank(cell):
        return None
    fps = parse_number(re.sub(r"(?i)fps$|hz$", "", cell))
    if not 0 < fps < math.inf or re.fullmatch(r"\d[.,]\d{3}", cell):  # is 1,000 one or a thousand?
        raise UserError(f"its fps '{cell}' is not a positive number without a thousands separator")
    return fps


def parse_box(cell: str) -> Box | None:
    if is_blank(cell):
        return None
    if len(numbers := re.findall(r"-?\d+(?:\.\d+)?", cell)) != 4:
        raise UserError(f"its box '{cell}' is not four numbers: x, y, width, height")
    x, y, width, height = map(float, numbers)
    return x, y, width, height


def parse_yes(cell: str, column: str) -> bool | None:
    if is_blank(cell := cell.lower()):
        return None
    if cell not in _YES | _NO:
        raise UserError(f"'{cell}' under {column} is neither yes nor no")
    return cell in _YES


def resolve(entry: ListedClip) -> tuple[Clip, list[Finding]]:
    """Find an entry's frames and hold them against its cells. Raises UserError if it is unusable."""
    clip, cells = entry.clip, entry.cells
    if entry.frames is None:
        raise UserError(entry.fault)
    whole = open_footage(entry.frames) if isinstance(entry.frames, Path) else entry.frames
    footage, shift, findings = _cut(entry, whole)
    footage.check_limits()
    if len(footage) < 2:
        raise UserError("it has fewer than two frames")
    if missing := footage.numbers[-1] - footage.numbers[0] + 1 - len(footage):
        problem = f"its frame numbers have gaps ({missing} missing)"
        findings.append(
            Finding(clip.id, problem, "kept with the frames present", "Restore them or exclude the clip")
        )
    if not (fps := parse_fps(cells.get("fps", "")) or clip.fps or footage.fps):
        raise UserError(
            "a folder of frames does not tell its frame rate: give --fps, or a table an fps column"
        )
    if (apex := _frame_number(cells.get("apex", ""))) is not None:
        apex += shift
    if apex is None or not footage.numbers[0] < apex <= footage.numbers[-1]:
        if "apex" in cells:
            first, last = footage.numbers[0] - shift, footage.numbers[-1] - shift
            problem = f"its apex '{cells['apex']}' is not a frame after {first} and up to {last}"
            findings.append(
                Finding(clip.id, problem, "estimated for methods that need one", "Correct it in the sheet")
            )
        apex = None
    cropped, box = parse_yes(cells.get("cropped", ""), "cropped"), clip.box or parse_box(cells.get("box", ""))
    if (units := parse_units(cells.get("units", ""))) is None and "units" in cells:
        problem = f"its action units '{cells['units']}' name no unit"
        findings.append(Finding(clip.id, problem, "taken as not coded", "Write 0 if it shows none"))
    if cropped is False and clip.cropped:
        problem = "its row says that it is not cropped, and --cropped says that it is"
        findings.append(Finding(clip.id, problem, "the row is followed", "Change one of them"))
    is_cropped = box is None and (clip.cropped if cropped is None else cropped)
    clip = replace(clip, fps=fps, apex=apex, units=units, footage=footage, cropped=is_cropped, box=box)
    return clip, findings


def is_renumbered(cells: Row, footage: Footage) -> bool:
    """Return whether the files are just the frames from onset to offset, counted anew from 0 or 1."""
    onset, offset = (_frame_number(cells.get(column, "")) for column in ("onset", "offset"))
    if onset is None or offset is None or not len(footage):
        return False
    first, last = footage.numbers[0], footage.numbers[-1]
    return first <= 1 and first < onset and last - first == offset - onset


def _cut(entry: ListedClip, footage: Footage) -> tuple[Footage, int, list[Finding]]:
    """Return the frames from onset to offset, and what to add to the sheet's numbers to get the files'."""
    onset, offset = (parse_frame(entry.cells, column) for column in ("onset", "offset"))
    if not len(footage) or (onset is None and offset is None and entry.holds != "recording"):
        return footage, 0, []
    first, last = footage.numbers[0], footage.numbers[-1]
    start, end = first if onset is None else onset, last if offset is None else offset
    stated = f"it is given as frames {entry.cells.get('onset', '?')} to {entry.cells.get('offset', '?')}"
    problem = f"{stated}, and the files run from {first} to {last}"
    remedy = "Correct the sheet or exclude the clip"

    if is_renumbered(entry.cells, footage):
        known = entry.holds == "renumbered clip"  # the dataset's variant says so, once for all clips
        finding = Finding(entry.clip.id, problem, "taken as the same frames, counted anew", remedy)
        return footage, first - start, [] if known else [finding]
    if first <= 1 and first < start and last < end:
        if entry.holds != "renumbered clip":
            raise UserError(f"{problem}, so they are renumbered, resampled or cut short")
        finding = Finding(entry.clip.id, problem, "kept with the frames present, counted anew", remedy)
        return footage, first - start, [finding]

    cut = footage.between(start, end)
    if len(cut) < 2 or (entry.holds == "recording" and None in (onset, offset)):
        if not entry.holds.endswith("clip"):
            raise UserError(problem)
        cut = footage
    elif first <= start and end <= last:
        return cut, 0, []
    return cut, 0, [Finding(entry.clip.id, problem, "kept with the frames present", remedy)]
