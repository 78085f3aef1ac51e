"""What a sheet's cells hold: nothing, a number or text."""

import math
from collections.abc import Sequence
from typing import Any

from mer_core.data.names import bare, plain
from mer_core.errors import UserError, unknown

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
        return self[title] if title in self else default  # noqa: SIM401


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
