"""Tables as a notebook shows them, and as CSV and LaTeX."""

import html
import re
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from mer_core.report import attachments
from mer_core.report.formats import csv_text, latex_table
from mer_core.report.templating import render

_BOLD = "\ue000"  # marks a cell while pandas writes the HTML; it is no character of any script


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """A DataFrame with a caption. A report saves it as CSV and LaTeX, as it does any DataFrame.

    Parameters
    ----------
    frame : DataFrame
        What is shown. An index that only counts the rows is left out.
    caption, note : str
        The text above it and below it.
    numbers : DataFrame
        What the CSV holds, if the shown cells are not plain numbers.
    label : str
        Its LaTeX label.
    bold : set of (row, column)
        The positions of the cells to set in bold.
    cites : dict
        A citation key for each row that has one.
    """

    frame: pd.DataFrame
    caption: str = ""
    note: str = ""
    numbers: pd.DataFrame | None = None
    label: str = ""
    bold: frozenset[tuple[int, int]] = frozenset()
    cites: dict[str, str] = field(default_factory=dict)

    @property
    def _has_row_names(self) -> bool:
        return not isinstance(self.frame.index, pd.RangeIndex) or self.frame.index.name is not None

    def _cells(self) -> pd.DataFrame:
        def text(cell: Any) -> str:
            if pd.api.types.is_scalar(cell) and pd.isna(cell):
                return "–"
            if isinstance(cell, float):
                return f"{cell:.2f}" if cell == 0 or abs(cell) >= 0.1 else f"{cell:.2g}"
            return f"{cell:,}" if isinstance(cell, int) and abs(cell) > 9999 else str(cell)

        return self.frame.astype(object).map(text)

    def _repr_html_(self) -> str:
        cells = self._cells()
        for row, column in self.bold:
            cells.iloc[row, column] = _BOLD + cells.iloc[row, column]
        with pd.option_context("display.max_colwidth", None):
            table = cells.to_html(index=self._has_row_names, border=0, justify="left")
        table = re.sub(r" (\(\d+–\d+\))</td>", r" <small>\1</small></td>", table)
        table = re.sub(f"{_BOLD}(.*?)</td>", r"<b>\1</b></td>", table)
        is_prose = any(len(html.unescape(cell)) > 45 for cell in cells.to_numpy().ravel())
        return render("table.html", table=table, caption=self.caption, note=self.note, is_prose=is_prose)

    def _repr_mimebundle_(self, **_: object) -> dict:
        return (
            attachments.files({"csv": self.to_csv(), "tex": self.to_latex()}) if attachments.wanted() else {}
        )

    def flat(self) -> pd.DataFrame:
        """Return the plain values under one row of titles. Each row carries the caption."""
        frame = self.frame if self.numbers is None else self.numbers
        titles = [": ".join(map(str, each)) if isinstance(each, tuple) else str(each) for each in frame]
        flat = frame.set_axis(titles, axis=1)
        if self._has_row_names:
            names = [
                name or default
                for name, default in zip(frame.index.names[::-1], ["row", "group", *"cdefgh"], strict=False)
            ]
            flat = flat.reset_index(names=names[::-1], allow_duplicates=True)
        if self.caption:
            flat.insert(flat.shape[1], "table", self.caption, allow_duplicates=True)
        return flat

    def to_csv(self) -> str:
        return csv_text(self.flat())

    def to_latex(self) -> str:
        caption = ". ".join(filter(None, [self.caption, self.note]))
        return latex_table(self._cells(), caption, self._has_row_names, self.label, self.bold, self.cites)

    def __repr__(self) -> str:
        cells = self._cells()
        for row, column in self.bold:
            cells.iloc[row, column] = f"*{cells.iloc[row, column]}*"
        with pd.option_context("display.max_colwidth", None):
            text = cells.to_string(index=self._has_row_names)
        return "\n".join(filter(None, [self.caption, text, self.note]))


class Tables(list[Table]):
    """Several tables, which a notebook shows one after the other."""

    def _ipython_display_(self) -> None:
        attachments.show(*self)

    def to_latex(self) -> str:
        return "\n".join(table.to_latex() for table in self)

    def to_csv(self) -> str:
        return csv_text(pd.concat([table.flat() for table in self]))

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self))


def numbered(number: str, caption: str) -> str:
    """Start a caption with its number in a paper, such as "Table 3", if it has one."""
    return f"{number}. {caption}" if number else caption
