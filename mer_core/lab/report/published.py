"""Published scores, and when one may stand beside a measured score. Nothing here was measured by us."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from mer_core.errors import UserError, unknown
from mer_core.lab.data.catalogue import dataset_name, dataset_title
from mer_core.lab.data.dataset import benchmark_of
from mer_core.lab.data.names import bare, class_name, is_blank, parse_number, plain
from mer_core.lab.data.sheets import read_sheets, refuse_slips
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
    return table


def _part_name(text: str) -> str:
    return WHOLE if plain(text) in ("", "full", "all", WHOLE) else dataset_name(text) or text


def _one_source(source: str | Path | pd.DataFrame) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        titles = {bare(title): name for name, own in _COLUMNS.items() for title in own}
        table = source.rename(columns=lambda title: titles.get(bare(str(title)), title))
        refuse_slips("the reported table", _COLUMNS, table.columns, map(str, table.columns))
        _refuse_wide("the reported table", map(str, table.columns.difference(list(_COLUMNS))))
        return _checked(table.reset_index(drop=True), "the reported table")
    if len(shipped := _shipped()[_shipped()["table"] == plain(str(source))]):
        return shipped
    if not (file := Path(source).expanduser()).is_file():
        raise UserError(unknown("file or published table", str(source), set(_shipped()["table"])))
    sheet, *others = read_sheets(file, _COLUMNS, ["method"])
    if others:
        raise UserError(f"{file} has figures in both '{sheet.tab}' and '{others[0].tab}': keep one tab")
    if not sheet.rows:
        raise UserError(f"{file} has no rows")
    refuse_slips(str(file), _COLUMNS, sheet.used, sheet.unused)
    _refuse_wide(str(file), sheet.unused)
    return _checked(pd.DataFrame.from_dict(sheet.rows, orient="index").assign(table=file.name), str(file))


def _refuse_wide(source: str, unused: Iterable[str]) -> None:
    """A paper's table has columns such as "SMIC UF1", whose figures would be lost."""
    if scores := [title for title in unused if METRICS.keys() & set(re.split(r"[\W_]", plain(title)))]:
        raise UserError(
            f"{source} has figures under '{scores[0]}': give each dataset a row, and name it under `dataset`"
        )


def _checked(table: pd.DataFrame, source: str) -> pd.DataFrame:
    """Return a user's figures in percent. A table whose figures are all at most 1 holds fractions."""
    table = table.reindex(columns=_shipped().columns)
    for column in table.columns.difference(list(METRICS)):
        table[column] = ["" if pd.isna(cell) else str(cell).strip() for cell in table[column]]
    if len(gaps := table.index[table["method"] == ""]):
        raise UserError(f"{source}, row {gaps[0]}, names no method")

    def score(cell: object) -> float:
        if pd.isna(cell) or is_blank(str(cell)):
            return math.nan
        if not 0 <= (number := parse_number(plain(str(cell)).rstrip("% "))) <= 100:
            raise UserError(f"{source}: '{cell}' is not a score")
        return number

    def how_chosen(epoch: str) -> str:
        if re.fullmatch(r"test(subject|set|fold)?s?", bare(epoch)):
            return LEAKED
        if re.search(r"(?<![a-z])test", plain(epoch)):  # such a row might be set in bold
            raise UserError(
                f"{source}: if the epoch '{epoch}' was picked on the test data, write '{LEAKED}'. "
                "If not, describe it without the word 'test'"
            )
        return "" if is_blank(epoch) else epoch

    figures = table[list(METRICS)].map(score)
    if len(empty := table["method"][figures.isna().all(axis=1)]):
        raise UserError(f"{source} gives no accuracy, uar or uf1 for {empty.iloc[0]}")
    if (figures > 1).any(axis=None) and (figures <= 1).any(axis=None):
        raise UserError(f"{source} mixes fractions and percentages")
    table[list(METRICS)] = figures if (figures > 1).any(axis=None) else 100 * figures
    table = table.assign(dataset=table["dataset"].map(_part_name), epoch=table["epoch"].map(how_chosen))
    table["method"] = table.groupby(["table", table["method"].map(plain)])["method"].transform("first")
    for (_, method), epochs in table.groupby(["table", "method"])["epoch"]:
        if {LEAKED, ""} <= set(epochs):
            raise UserError(f"{source} gives {method} the epoch '{LEAKED}' in some rows: fill in all of them")
    if len(twice := table["method"][table.duplicated(["table", "method", "dataset", "protocol", "epoch"])]):
        raise UserError(f"{source} lists {twice.iloc[0]} twice for one dataset")
    return table


def reported_for(results: pd.DataFrame, source: Reported) -> pd.DataFrame:
    """Return published scores with the results' spelling of each dataset, and a `name` for each row."""
    table = published(source)
    spellings = {plain(name): name for name in [*table["dataset"], *results["dataset"].unique()]}
    table["dataset"] = [spellings[plain(name)] for name in table["dataset"]]
    table["name"] = [_row_name(row.method, row.epoch) for row in table.itertuples()]
    table = table.drop_duplicates(["name", "dataset", "protocol", *METRICS])
    disputed = table["name"].isin(table["name"][table.duplicated(["name", "dataset"])])
    table.loc[disputed, "name"] = [f"{row.name}, in {row.table}" for row in table[disputed].itertuples()]
    if len(twice := table[table.duplicated(["name", "dataset"])]):
        raise UserError(f"{twice['method'].iloc[0]} is reported twice for one dataset, with other figures")
    return table


def about(rows: pd.DataFrame, results: pd.DataFrame, reported: pd.DataFrame) -> pd.DataFrame:
    """Return the reported rows that are about these measured rows, or about one of their datasets.

    A shipped row names its protocol. A user's row is about all clips that the results have of its dataset,
    so it never stands beside a group of them, and a figure for the whole never beside one of several runs.
    """
    datasets, protocol = set(rows["dataset"]), rows["benchmark"].iloc[0].partition("/")[2]
    here, everywhere = (
        each.filter(["dataset", "subject", "clip"]).drop_duplicates() for each in (rows, results)
    )
    sizes = everywhere["dataset"].value_counts()
    complete = {name for name, size in here["dataset"].value_counts().items() if size == sizes[name]}

    def fits(row: Any) -> bool:
        if row.protocol:
            return row.protocol == protocol and (
                len(datasets) > 1 if row.dataset == WHOLE else row.dataset in datasets
            )
        if row.dataset != WHOLE:
            return row.dataset in complete
        # The method's other rows tell what its whole holds.
        parts = set(reported.loc[reported["name"] == row.name, "dataset"]) - {WHOLE}
        is_other_whole = not parts <= datasets or len(parts) == len(datasets) == 1
        return len(here) == len(everywhere) and (datasets == {""} or not is_other_whole)

    return reported.loc[[row.Index for row in reported.itertuples() if fits(row)]]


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
    if rows["training_people"].any():
        return "the measured run trained on only some of the people"
    if rows["brief"].any():
        return "the measured clips were cut brief"
    if benchmarks and not (rows["benchmark"].isin(benchmarks).all() and _has_all_its_clips(rows)):
        return "the measured clips or classes are not those of the publication"
    if not rows["as_published"].all():
        return "a measured method departs from its published settings"
    return ""


def benchmark_in(rows: pd.DataFrame) -> str:
    """Return the published benchmark that has the counts of these rows, which hold each clip once."""
    clips = zip(rows["dataset"], rows["subject"], rows["label"].map(class_name), strict=True)
    return benchmark_of(list(clips))


def _has_all_its_clips(rows: pd.DataFrame) -> bool:
    """Results that were filtered or relabelled still carry the name of the benchmark that was run."""
    for _, own in rows.groupby(["variant", "seed"]):
        if benchmark_in(own).partition("/")[0] != own["benchmark"].iloc[0].partition("/")[0]:
            return False
    return True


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


def _row_name(method: str, epoch: str) -> str:
    """Return a reported method's name, marked by how its epoch was chosen."""
    return (
        f"{method}, epoch picked on the test subject"
        if epoch == LEAKED
        else ", ".join(filter(None, [method, epoch]))
    )


def notes_on(reported: pd.DataFrame) -> str:
    return " ".join(dict.fromkeys(filter(None, reported["note"])))
