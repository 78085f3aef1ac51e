"""Tables as CSV and LaTeX, in which every cell stays text."""

import re
import unicodedata
from collections.abc import Collection, Mapping
from itertools import groupby
from typing import Any

import pandas as pd

from mer_core.errors import UserError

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
