"""Published scores, and when one may stand beside a measured score. Nothing here was measured by us."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

import pandas as pd

from mer_core.data.catalogue import dataset_name, dataset_title
from mer_core.data.cells import is_blank
from mer_core.data.names import plain
from mer_core.data.sheets import read_sheets
from mer_core.errors import UserError, unknown
from mer_core.metrics import METRICS

WHOLE = "composite"  # in the column `dataset`: all clips of a run
LEAKED = "test subject"  # in the column `epoch`
_COLUMNS = {
    "method": ("method",),
    "dataset": ("dataset",),
    "accuracy": ("accuracy", "acc"),
    "uar": ("uar",),
    "uf1": ("uf1",),
    "epoch": ("epoch",),
    "cite": ("cite", "citation", "citekey"),
}

type Reported = str | Path | pd.DataFrame | Iterable[str | Path | pd.DataFrame] | None


@cache
def _shipped() -> pd.DataFrame:
    return pd.read_csv(Path(__file__).with_suffix(".csv"))


def published(source: Reported) -> pd.DataFrame:
    """Return published scores in percent, with a row for each method and dataset.

    Parameters
    ----------
    source : str, path, DataFrame, or a list of them
        The name of a shipped table, such as "dual-branch-table-3", or a table of your own.

    Returns
    -------
    DataFrame
        Its columns are table, dataset, protocol, method, accuracy, uar, uf1, epoch, cite and note.
    """
    sources = [source] if isinstance(source, str | Path | pd.DataFrame) else list(source or ())
    table = pd.concat([_shipped()[:0], *map(_one_source, sources)], ignore_index=True)
    texts = table.columns.difference(list(METRICS))
    table[texts] = table[texts].astype(object).fillna("")
    return table.assign(dataset=[_part_name(text) for text in table["dataset"]])


def _part_name(text: str) -> str:
    return WHOLE if plain(text) in ("", "full", "all", WHOLE) else dataset_name(text) or text


def _one_source(source: str | Path | pd.DataFrame) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return source
    if str(source) in set(_shipped()["table"]):
        return _shipped()[_shipped()["table"] == str(source)]
    if not Path(source).is_file():
        raise UserError(unknown("file or published table", str(source), set(_shipped()["table"])))
    return _read(Path(source))


def _read(file: Path) -> pd.DataFrame:
    """A table whose figures are all at most 1 holds fractions."""
    rows = read_sheets(file, _COLUMNS, ["method"])[0].rows
    table = pd.DataFrame.from_dict(rows, orient="index").reindex(columns=list(_COLUMNS))
    if len(gaps := table.index[table["method"].isna()]) or table.empty:
        raise UserError(f"{file}, line {gaps[0]}, names no method" if len(gaps) else f"{file} has no rows")

    def number(cell: object) -> float:
        try:
            return float("nan" if is_blank(str(cell)) else str(cell).rstrip("% ").replace(",", "."))
        except ValueError:
            raise UserError(f"{file}: '{cell}' is not a score") from None

    figures = table[list(METRICS)].map(number)
    if len(empty := table["method"][figures.isna().all(axis=1)]):
        raise UserError(f"{file} gives no accuracy, uar or uf1 for {empty.iloc[0]}")
    if (figures > 1).any(axis=None) and (figures <= 1).any(axis=None):
        raise UserError(f"{file} mixes fractions and percentages")
    if len(twice := table["method"][table.duplicated(["method", "dataset"])]):
        raise UserError(f"{file} lists {twice.iloc[0]} twice for one dataset")
    table[list(METRICS)] = figures if (figures > 1).any(axis=None) else 100 * figures
    return table


def part_title(dataset: str) -> str:
    return "the composite" if dataset == WHOLE else dataset_title(dataset)


def why_apart(rows: pd.DataFrame, reported: pd.DataFrame) -> str:
    """Return why these measured rows may not stand beside the reported ones, or nothing if they may.

    Rows without a protocol are the user's own, who vouches that they are for the run's clips.
    """
    benchmarks = {f"{row.dataset}/{row.protocol}" for row in reported.itertuples() if row.protocol}
    if rows["synthetic"].any():
        return "the measured data is synthetic"
    if rows["incomplete"].any():
        return "the measured protocol is incomplete"
    if (rows["held_out"] == "dataset").any():
        return "the measured run held out datasets and not subjects"
    if (rows["held_out"] == "group").any():
        return "the measured run held out groups of subjects and not one at a time"
    if rows["brief"].any():
        return "the measured clips were cut brief"
    if benchmarks and not rows["benchmark"].isin(benchmarks).all():
        return "the measured clips or classes are not those of the publication"
    if not rows["as_published"].all():
        return "a measured method departs from its published settings"
    return ""


def choices_note(variants: Mapping[str, pd.DataFrame]) -> str:
    """Return what we chose for the measured rows that stand beside reported ones."""
    names = defaultdict(list)
    for name, rows in variants.items():
        if choices := rows["our_choices"].iloc[0]:
            names[choices].append(f"“{name}”")
    chosen = [f"For {', '.join(own)} we chose {choices}." for choices, own in names.items()]
    return (
        " ".join(["A measured row is its paper's only as far as that paper says.", *chosen]) if chosen else ""
    )


def row_name(method: str, epoch: str) -> str:
    """Return a reported method's name, marked by how its epoch was chosen."""
    return (
        f"{method}, epoch picked on the test subject"
        if epoch == LEAKED
        else ", ".join(filter(None, [method, epoch]))
    )


def notes_on(reported: pd.DataFrame) -> str:
    return " ".join(dict.fromkeys(filter(None, reported["note"])))
