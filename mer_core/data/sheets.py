"""Spreadsheets as people save them: find the header, and give each row's cells by meaning."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from python_calamine import CalamineError, CalamineWorkbook

from mer_core.data.cells import Cells, as_values
from mer_core.data.names import bare
from mer_core.errors import UserError

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
SHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", *TEXT_SUFFIXES)
MAX_BYTES = 20_000_000
_HEADER_WITHIN = 100  # rows

Columns = Mapping[str, Sequence[str]]  # meaning -> its titles, best first, in letters and digits alone
Row = dict[str, str]  # meaning -> text; an empty cell has no entry

ANNOTATIONS: Columns = {
    "subject": ("subject", "subjectid", "sub", "participant"),
    "label": ("label", "estimatedemotion", "emotion", "class"),
    "onset": ("onset", "onsetframe"),
    "apex": ("apex", "apexframe"),
    "offset": ("offset", "offsetframe"),
    "units": ("actionunits", "actionunit", "units", "aus", "au"),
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
    unused: dict[str, int]  # the other columns' titles and places
    grid: list[list[str]] = field(repr=False)

    def other_columns(self) -> dict[int, Cells]:
        """Return each row's cells in the other columns, by line."""
        columns = {}
        for title, place in self.unused.items():
            cells = (self.grid[line - 1][place : place + 1] for line in self.rows)  # a row may end early
            columns[title] = as_values(["".join(cell) for cell in cells])
        return {
            line: Cells({title: values[at] for title, values in columns.items()})
            for at, line in enumerate(self.rows)
        }


def read_sheets(
    path: Path, columns: Columns, required: Collection[str], max_bytes: int = MAX_BYTES
) -> list[Sheet]:
    """Return every tab of a file that has the required columns. There is at least one."""
    if path.stat().st_size > max_bytes:
        raise UserError(f"{path.name} is past the limit of {max_bytes // 10**6} MB for a sheet")
    sheets, closest = [], set[str]()
    for tab, grid in grids(path):
        for line, cells in enumerate(grid[:_HEADER_WITHIN], 1):
            places = _places(cells, columns)
            if places.keys() >= set(required):
                sheets.append(_sheet(path, tab, grid, line, places))
                break
            closest = max(closest, places.keys() & set(required), key=len)
    if not sheets:
        missing = ", ".join(f"'{name}'" for name in required if name not in closest)
        raise NoHeader(f"{path.name} has no column {missing}: its header needs {', '.join(required)}")
    return sheets[:1] if path.suffix.lower() in TEXT_SUFFIXES else sheets


def grids(path: Path) -> Iterator[tuple[str, list[list[str]]]]:
    """Yield a workbook's tabs, or a text file as split by each separator."""
    try:
        if path.suffix.lower() in TEXT_SUFFIXES:
            text = path.read_text(encoding="utf-8-sig")
            if "\0" in text:  # UTF-16 without its mark
                raise UnicodeError
            for separator in ",;\t|":
                lines = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
                yield separator, [[_text(cell) for cell in cells] for cells in lines]
        else:
            with path.open("rb") as stream:
                book = CalamineWorkbook.from_filelike(stream)
            for tab in book.sheet_names:
                grid = book.get_sheet_by_name(tab, load_merged_cells=False).to_python(skip_empty_area=False)
                yield tab, [[_text(cell) for cell in cells] for cells in grid]
    except UnicodeError:
        raise UserError(f"{path.name} is not UTF-8 text: save it as 'CSV UTF-8' or as xlsx") from None
    except (CalamineError, csv.Error) as error:
        raise UserError(f"{path.name} cannot be read as a sheet: {error}") from None


def _text(cell: object) -> str:
    text = re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", str(cell).strip().strip("\u200b\ufeff"))
    return re.sub(r"^'(?=[=+\-@])", "", text)  # the mark with which a cell is kept from being a formula


def _places(cells: list[str], columns: Columns) -> dict[str, int]:
    titles = [bare(cell) for cell in cells]
    found = {
        meaning: [titles.index(name) for name in names if name in titles]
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
    return Sheet(tab, rows, unused, grid)
