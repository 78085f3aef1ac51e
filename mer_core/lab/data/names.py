"""What a name or a cell stands for, however it is spelt."""

import math
import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import Any

from mer_core.errors import UserError, unknown


def plain(text: str) -> str:
    """Return the text without letter case, stray spaces or compatibility characters."""
    return " ".join(unicodedata.normalize("NFKC", text).lower().split())


def class_name(text: str) -> str:
    """`Happy`, `happy ` and `happy.` are one class."""
    return plain(text).rstrip(".,; ") or plain(text)


def bare(text: str) -> str:
    """Return the letters and digits alone. Column titles are compared so."""
    return re.sub(r"[\W_]", "", plain(text))


def loose(text: str) -> str:
    """Return the plain text without zero padding, so that EP01_02 matches ep1_2."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", plain(text))


def without_decimals(text: str) -> str:
    """Return 7 for 7.0, as a whole number comes back from a spreadsheet or from pandas."""
    return re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", text)


@cache
def subject_key(text: str) -> str:
    """1, 01, 1.0, s1, sub01 and spNO.1 all give '1'. "Anna Li" and anna_li both give 'annali'."""
    number = re.fullmatch(r"(?:subject|sub|spno|s)?[ ._-]?(\d+)(?:[.,]0+)?", plain(text))
    if number:
        return str(int(number[1]))
    return re.sub(r"(?<=[^\W\d_])[ ._-]+(?=[^\W_])", "", loose(text))  # only after a letter: 1-12 is not 11-2


def names_clip(pattern: str, dataset: str, subject: str, clip: str) -> bool:
    """Whether `dataset/subject/clip`, `subject/clip` or `clip` names this one. `*` is any clip."""
    *owners, last = pattern.replace("\\", "/").split("/", 2)
    return (
        (last == "*" or loose(last) == loose(clip))
        and (len(owners) < 1 or subject_key(owners[-1]) == subject_key(subject))
        and (len(owners) < 2 or plain(owners[0]) == plain(dataset))
    )


_BLANK = {"", "/", "\\", "-", "–", "—", "?", "na", "n/a", "#n/a", "nan", "none", "null"}

Value = float | str | None


class Cells(dict[str, Value]):
    """A clip's cells in its sheet's other columns. A title is found in any letter case and spacing."""

    def _own_spelling(self, title: object) -> str | None:
        return next((own for own in self if bare(own) == bare(str(title))), None)

    def __missing__(self, title: str) -> Value:
        if own := self._own_spelling(title):
            return self[own]
        if not self:
            raise UserError(f"there is no column '{title}': this clip has no sheet with other columns")
        raise UserError(unknown("column", title, self))

    def __contains__(self, title: object) -> bool:
        return self._own_spelling(title) is not None

    def get(self, title: str, default: Any = None) -> Any:
        return self[title] if title in self else default


def is_blank(cell: str) -> bool:
    return cell.lower() in _BLANK


def is_missing(cell: str) -> bool:
    """Return whether a name or a label is missing. A class may well be called "none"."""
    return is_blank(cell.strip()) and plain(cell) != "none"


def parse_number(cell: str) -> float:
    """With a decimal point or comma; NaN for anything else."""
    try:
        return float(plain(cell).replace(",", "."))
    except ValueError:
        return math.nan


def as_values(column: Sequence[str]) -> list[Value]:
    """Return a column as numbers if all of its cells are, and else as text. An empty cell is None."""
    filled = {cell for cell in column if not is_missing(cell)}
    # Python reads 1_2 as twelve.
    are_numbers = all(math.isfinite(parse_number(cell)) and "_" not in cell for cell in filled)
    return [(parse_number(cell) if are_numbers else cell) if cell in filled else None for cell in column]
