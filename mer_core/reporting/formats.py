"""Tables as CSV and LaTeX, in which every cell stays text."""

import re
import unicodedata
from itertools import groupby
from typing import Any

import pandas as pd

_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: f"${character}$" for character in "<>|"},
    **{character: f"{{{character}}}" for character in "[*"},  # else they would belong to the \\ before them
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"±": r"$\pm$", "×": r"$\times$", "α": r"$\alpha$", "³": "$^3$", "–": "--", "“": "``", "”": "''"},
}
_ACCENTS = set("\u0300\u0301\u0302\u0303\u0308")  # those that LaTeX's default fonts can put on any letter


def csv_text(table: pd.DataFrame) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(cell: Any) -> Any:
        is_formula = (
            isinstance(cell, str) and re.match(r"\s*[=+\-@]", cell) and not re.fullmatch(r"-?[\d.]+", cell)
        )
        return f"'{cell}" if is_formula else cell

    return table.map(as_text).rename(columns=as_text).to_csv(index=False, lineterminator="\n")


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


def latex_table(frame: pd.DataFrame, caption: str, note: str = "", index: bool = True) -> str:
    """Of cells that are text already. It needs booktabs, and shrinks to the page if graphicx is loaded."""
    names = [name or "" for name in frame.index.names] * index

    def line(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    lines = [r"\toprule"]
    if frame.columns.nlevels > 1:
        blocks = groupby(frame.columns.get_level_values(0))
        spans = [rf"\multicolumn{{{len(list(own))}}}{{c}}{{{latex_text(name)}}}" for name, own in blocks]
        lines.append(line([""] * len(names) + spans))
    lines += [line([*map(latex_text, [*names, *frame.columns.get_level_values(-1)])]), r"\midrule"]
    for label, *cells in frame.itertuples():
        labels = (label if isinstance(label, tuple) else [label]) if index else []
        lines.append(line([*map(latex_text, [*labels, *cells])]))
    columns = "l" * len(names) + ("r" if index else "l") * frame.shape[1]
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            r"\caption{" + latex_text(f"{caption}. {note}") + "}",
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
