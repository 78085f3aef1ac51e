"""Spreadsheets as people save them: find the header, and give each row's cells by meaning."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from mer_core.errors import UserError
from mer_core.lab.data.names import Cells, as_values, bare, without_decimals

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
SHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", *TEXT_SUFFIXES)
MAX_BYTES = 20_000_000
_HEADER_WITHIN = 100  # rows
_NEARLY = 0.8  # difflib's ratio; one letter too many, too few or wrong in five

Columns = Mapping[str, Sequence[str]]  # meaning -> its titles, best first. Only letters and digits count.
Row = dict[str, str]  # meaning -> text; an empty cell has no entry

ANNOTATIONS: Columns = {
    "subject": ("subject", "subjectid", "sub", "participant"),
    "label": ("label", "estimatedemotion", "emotion", "class"),
    "onset": ("onset", "onsetframe"),
    "apex": ("apex", "apexframe"),
    "offset": ("offset", "offsetframe"),
    "units": ("action units", "action unit", "units", "aus", "au"),
    "fps": ("fps", "framerate"),
}


class NoHeader(UserError):
    """The file can be read, but it is a sheet of something else."""


def is_sheet(name: str) -> bool:
    return name.lower().endswith(SHEET_SUFFIXES) and not name.startswith((".", "~$"))


@dataclass(frozen=True)
class Sheet:
    tab: str
    rows: dict[int, Row]  # by line, as a spreadsheet numbers them
    used: dict[str, int]  # the meanings that it has, and their places
    unused: dict[str, int]  # the other columns' titles and places
    grid: list[list[str]] = field(repr=False)

    def column(self, place: int) -> list[str]:
        return ["".join(self.grid[line - 1][place : place + 1]) for line in self.rows]  # a row may end early

    def other_columns(self) -> dict[int, Cells]:
        """Return each row's cells in the other columns, by line."""
        columns = {title: as_values(self.column(place)) for title, place in self.unused.items()}
        return {
            line: Cells({title: values[at] for title, values in columns.items()})
            for at, line in enumerate(self.rows)
        }


def refuse_slips(file: str, columns: Columns, used: Collection[str], unused: Iterable[str]) -> None:
    """Refuse a title that is nearly that of a missing column. Ignoring it would change the result."""
    missing = {bare(title): title for name, titles in columns.items() if name not in used for title in titles}
    for title in unused:
        shuffled = [name for name in missing if sorted(name) == sorted(bare(title))]
        if near := shuffled or get_close_matches(bare(title), missing, n=1, cutoff=_NEARLY):
            raise UserError(
                f"{file} has an unknown column '{title}': did you mean '{missing[near[0]]}'? "
                "Correct it, or give it a quite different name"
            )


def _trimmed(cell: object) -> str:
    text = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
    text = text.strip().strip("\u200b\ufeff")
    return re.sub(r"^'(?=[=+\-@])", "", text)  # the mark with which a cell is kept from being a formula


def _text(cell: object) -> str:
    return without_decimals(_trimmed(cell))


def read_sheets(
    path: Path,
    columns: Columns,
    required: Collection[str],
    max_bytes: int = MAX_BYTES,
    as_written: bool = False,
) -> list[Sheet]:
    """Return every tab of a file that has the required columns. There is at least one.

    The text 1.0 is read as 1, unless it is wanted `as_written`.
    """
    if path.stat().st_size > max_bytes:
        raise UserError(f"{path.name} is past the limit of {max_bytes // 10**6} MB for a sheet")
    sheets, closest, header = [], set[str](), list[str]()
    for tab, grid in grids(path, _trimmed if as_written else _text):
        for line, cells in enumerate(grid[:_HEADER_WITHIN], 1):
            places = _places(cells, columns)
            if places.keys() >= set(required):
                sheets.append(_sheet(path, tab, grid, line, places))
                break
            if len(found := places.keys() & set(required)) > len(closest):
                closest, header = found, list(filter(None, cells))
    if not sheets:
        titles = {name: columns[name][0] if len(columns[name]) == 1 else name for name in required}
        missing = ", ".join(f"'{title}'" for name, title in titles.items() if name not in closest)
        has = f", and it has {', '.join(header[:20])}" if header else ""
        raise NoHeader(
            f"{path.name} has no column {missing}: its header needs {', '.join(titles.values())}{has}"
        )
    return sheets[:1] if path.suffix.lower() in TEXT_SUFFIXES else sheets


def grids(path: Path, read_cell: Callable[[object], str] = _text) -> Iterator[tuple[str, list[list[str]]]]:
    """Yield a workbook's tabs, or a text file as split by each separator."""
    try:
        if path.suffix.lower() in TEXT_SUFFIXES:
            text = path.read_text(encoding="utf-8-sig")
            if "\0" in text:  # UTF-16 without its mark
                raise UnicodeError
            for separator in ",;\t|":
                lines = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
                yield separator, [list(map(read_cell, cells)) for cells in lines]
        else:
            with path.open("rb") as stream:
                book = CalamineWorkbook.from_filelike(stream)
            for tab in book.sheet_names:
                grid = book.get_sheet_by_name(tab, load_merged_cells=False).to_python(skip_empty_area=False)
                yield tab, [list(map(read_cell, cells)) for cells in grid]
    except UnicodeError:
        raise UserError(f"{path.name} is not UTF-8 text: save it as 'CSV UTF-8' or as xlsx") from None
    except (CalamineError, csv.Error) as error:
        raise UserError(f"{path.name} cannot be read as a sheet: {error}") from None


def _places(cells: list[str], columns: Columns) -> dict[str, int]:
    titles = [bare(cell) for cell in cells]
    found = {
        meaning: [titles.index(name) for name in map(bare, names) if name in titles]
        for meaning, names in columns.items()
    }
    return {meaning: places[0] for meaning, places in found.items() if places}


def _sheet(path: Path, tab: str, grid: list[list[str]], header_line: int, places: dict[str, int]) -> Sheet:
    header = grid[header_line - 1]
    titles = [bare(cell) for cell in header]
    if twice := [header[place] for place in places.values() if titles.count(titles[place]) > 1]:
        raise UserError(f"{path.name} has two columns called '{twice[0]}': rename or remove one")
    rows = {}
    for line, cells in enumerate(grid[header_line:], header_line + 1):
        if path.suffix.lower() in TEXT_SUFFIXES and any(cells[len(header) :]):
            raise UserError(
                f"{path.name}, line {line}, has more cells than the header: quote any that hold '{tab}'"
            )
        row = {
            meaning: cells[place] for meaning, place in places.items() if place < len(cells) and cells[place]
        }
        if row and cells != header:
            rows[line] = row
    unused: dict[str, int] = {}
    for place, title in enumerate(header):
        if title and place not in places.values():
            unused[f"{title} (column {place + 1})" if title in unused else title] = place
    return Sheet(tab, rows, places, unused, grid)
