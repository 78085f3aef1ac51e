"""Tables as a notebook shows them, and as CSV and LaTeX, in which every cell stays text."""

import html
import re
import unicodedata
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import pandas as pd

from mer_core.errors import UserError
from mer_core.lab.report import attachments
from mer_core.lab.report.attachments import render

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
            attachments.attach_files({"csv": self.to_csv(), "tex": self.to_latex()})
            if attachments.files_wanted()
            else {}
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
        # LaTeX numbers a table itself, so the number that it has in a paper moves to the end.
        caption = re.sub(
            r"^(Table \d+)(?:\. |, )(.)(.*)",
            lambda m: f"{m[2].upper()}{m[3]} (as the paper's {m[1]})",
            self.caption,
        )
        caption = ". ".join(filter(None, [caption, self.note]))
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


_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: f"${character}$" for character in "<>|"},
    **{character: f"{{{character}}}" for character in "[*"},  # else they would belong to the \\ before them
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{
        "±": r"$\pm$",
        "×": r"$\times$",
        "α": r"$\alpha$",
        "³": "$^3$",
        "–": "--",
        "†": r"\dag{}",
        "²": "$^2$",
        "…": r"\ldots{}",
        "“": "``",
        "”": "''",
    },
}
_ACCENTS = set("\u0300\u0301\u0302\u0303\u0308")  # those that LaTeX's default fonts can put on any letter


def csv_text(table: pd.DataFrame) -> str:
    """Return a table as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(cell: Any) -> Any:
        if isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell) and not re.fullmatch(r"-?[\d.]+", cell):
            return f"'{cell}"
        return cell

    return table.map(as_text).rename(columns=as_text).to_csv(index=False, lineterminator="\n")


def csv_bytes(text: str) -> bytes:
    """Excel reads a CSV as UTF-8 only if it starts with a byte order mark. Plain ASCII needs none."""
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")


def latex_text(cell: object) -> str:
    return "".join(map(_latex_character, " ".join(str(cell).split())))


def _latex_character(character: str) -> str:
    if character in _LATEX or " " <= character <= "~":
        return _LATEX.get(character, character)
    code = f"(U+{ord(character):04X})"
    if not character.isprintable():
        return code
    letter, *marks = list(unicodedata.normalize("NFD", character))
    if ord(character) < 256 and letter.isascii() and set(marks) <= _ACCENTS:
        return character
    return rf"\ifdefined\Umathchar {character}\else{code}\fi{{}}"  # XeLaTeX and LuaLaTeX know every letter


def _latex_key(key: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_:.,/+-]+", key):
        raise UserError(f"'{key}' cannot be a LaTeX label or citation key: use letters, digits and _:.-")
    return key


def latex_table(
    frame: pd.DataFrame,
    caption: str,
    index: bool,
    label: str,
    bold: Collection[tuple[int, int]],
    cites: Mapping[str, str],
) -> str:
    """Typeset cells that are text. It needs booktabs, and shrinks to the page if graphicx is loaded."""
    names = [name or "" for name in frame.index.names] if index else []

    def line(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    lines = [r"\toprule"]
    if frame.columns.nlevels > 1:
        blocks = groupby(frame.columns.get_level_values(0))
        spans = [rf"\multicolumn{{{len(list(own))}}}{{c}}{{{latex_text(name)}}}" for name, own in blocks]
        lines.append(line([""] * len(names) + spans))
    lines += [line([*map(latex_text, [*names, *frame.columns.get_level_values(-1)])]), r"\midrule"]
    for row, (name, *cells) in enumerate(frame.itertuples()):
        heads = list(map(latex_text, name if isinstance(name, tuple) else [name])) if index else []
        if cites.get(name):
            heads[-1] += rf"~\cite{{{_latex_key(cites[name])}}}"
        texts = [
            rf"\textbf{{{text}}}" if (row, at) in bold else text
            for at, text in enumerate(map(latex_text, cells))
        ]
        lines.append(line([*heads, *texts]))
    columns = "l" * len(names) + ("r" if index else "l") * frame.shape[1]
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            r"\caption{" + latex_text(caption) + "}" + (rf"\label{{{_latex_key(label)}}}" if label else ""),
            r"\providecommand{\resizebox}[3]{#3}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns or 'l'}}}",
            *lines,
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table}",
            "",
        ]
    )
