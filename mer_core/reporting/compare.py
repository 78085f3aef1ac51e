"""One table from saved runs, other tools' predictions and reported figures."""

import json
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from mer_core.data.clips import SYNTHETIC
from mer_core.data.entries import is_blank
from mer_core.data.names import class_name, dataset_name, loose, subject_key
from mer_core.data.sheets import ANNOTATIONS, read_sheets
from mer_core.errors import UserError
from mer_core.evaluation.metrics import METRICS
from mer_core.evaluation.results import ORACLE
from mer_core.reporting.score_tables import tables_by_dataset
from mer_core.reporting.tables import Tables

_PREDICTIONS = {
    "dataset": ("dataset",),
    "subject": ANNOTATIONS["subject"],
    "clip": ("clip", "filename", "video"),
    "seed": ("seed",),
    "label": ("label", "truth", "ytrue", "gt", "target"),
    "predicted": ("predicted", "prediction", "pred", "ypred"),
}
_FIGURES = {
    "method": ("method",),
    "dataset": ("dataset",),
    "accuracy": ("accuracy", "acc"),
    "uar": ("uar",),
    "uf1": ("uf1",),
}
_WHOLE = "all clips"


def _read(file: Path, columns: dict, required: Sequence[str]) -> pd.DataFrame:
    rows = read_sheets(file, columns, required, max_bytes=500_000_000)[0].rows
    table = pd.DataFrame.from_dict(rows, orient="index").reindex(columns=list(columns))
    if len(gaps := table.index[table[list(required)].isna().any(axis=1)]) or table.empty:
        raise UserError(
            f"{file}{f', line {gaps[0]},' if len(gaps) else ''} lacks one of {', '.join(required)}"
        )
    return table.astype(object)


def _read_predictions(path: Path) -> pd.DataFrame:
    file, about = (
        (path / "predictions.csv", path / "metrics.json")
        if path.is_dir()
        else (path, path.with_name("metrics.json"))
    )
    ours = file.name == "predictions.csv"
    oracle = ours and about.exists() and json.loads(about.read_bytes()).get("oracle")
    table = _read(file, _PREDICTIONS, ("subject", "clip", "label", "predicted")).fillna(
        {"seed": "0", "dataset": ""}
    )
    return table.assign(
        variant=(file.resolve().parent.name if ours else file.stem) + ORACLE * bool(oracle),
        subject=table["subject"].map(subject_key),
        clip=table["clip"].map(loose),
        label=table["label"].map(class_name),
        predicted=table["predicted"].map(class_name),
    )


def _aligned(table: pd.DataFrame, first: pd.DataFrame) -> pd.DataFrame:
    """In the first file's terms. A paired test needs the very same clips, with the same classes."""
    name, other = table["variant"].iloc[0], first["variant"].iloc[0]
    key = ["subject", "clip", *(["source"] if table["dataset"].any() and first["dataset"].any() else [])]
    table, first = (
        each.assign(source=[dataset_name(text) or text for text in each["dataset"]])
        for each in (table, first)
    )
    if (twice := table[table.duplicated([*key, "seed"])]).size:
        raise UserError(
            f"{name} predicts subject {twice['subject'].iloc[0]}'s {twice['clip'].iloc[0]} twice in one seed"
        )
    truth = first.drop_duplicates(key)[[*key, "dataset", "label"]].rename(columns={"label": "class"})
    joined = table.drop(columns="dataset").merge(truth, on=key)
    if (sizes := table.groupby("seed").size()).nunique() > 1:
        raise UserError(
            f"{name}'s seed {sizes.idxmin()} has {sizes.min()} clips, and another has {sizes.max()}"
        )
    if len(joined) != len(table) or (joined.groupby("seed").size() != len(truth)).any():
        shared, own = (len(each.drop_duplicates(key)) for each in (joined, table))
        raise UserError(
            f"{name} and {other} must hold the same clips in every seed: "
            f"they hold {own} and {len(truth)}, and share {shared}"
        )
    pairs = joined[["label", "class"]].drop_duplicates()  # another tool may number its classes
    if pairs["label"].duplicated().any() or pairs["class"].duplicated().any():
        raise UserError(f"{name} and {other} give the same clips different true labels")
    names = dict(zip(pairs["label"], pairs["class"], strict=True))
    if not joined["predicted"].isin(list(names)).any():
        raise UserError(f"{name} never predicts one of its labels: spell the classes alike in both columns")
    return joined.assign(
        label=joined["class"], predicted=[names.get(each, each) for each in joined["predicted"]]
    )


def _read_reported(file: Path) -> pd.DataFrame:
    """In percent. A table whose figures are all at most 1 holds fractions."""
    table = _read(file, _FIGURES, ["method"])
    try:
        figures = table[list(METRICS)].map(
            lambda cell: float("nan" if is_blank(str(cell)) else str(cell).rstrip("% ").replace(",", "."))
        )
    except ValueError as error:
        raise UserError(f"{file}: {error}") from None
    if len(empty := table["method"][figures.isna().all(axis=1)]):
        raise UserError(f"{file} gives no accuracy, uar or uf1 for {empty.iloc[0]}")
    if (figures > 1).any(axis=None) and (figures <= 1).any(axis=None):
        raise UserError(f"{file} mixes fractions and percentages")
    figures = (figures * (1 if (figures > 1).any(axis=None) else 100)).map(
        "{:.1f}".format, na_action="ignore"
    )
    parts = [dataset_name(text) or text for text in table["dataset"].fillna(_WHOLE)]
    return figures.rename(columns=METRICS).assign(part=parts).set_index(table["method"] + " (reported)")


def compare_runs(paths: Sequence[Path], reported: Sequence[Path]) -> Tables:
    """The whole, then each source dataset. Every row is tested against the first."""
    tables = [_read_predictions(path) for path in paths]
    names = [table["variant"].iloc[0] for table in tables]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(f"two runs are called {twice[0]}: rename one")
    basis = next((table for table in tables if table["dataset"].any()), tables[0])
    results = pd.concat([_aligned(table, basis) for table in tables], ignore_index=True)
    synthetic = results["dataset"].str.endswith(SYNTHETIC).any()
    compared = tables_by_dataset(results, _WHOLE + SYNTHETIC * bool(synthetic), names[0])
    sources = [dataset_name(title) or title for title in sorted(results["dataset"].unique())]
    parts = [[_WHOLE], *([source] for source in sources)] if len(sources) > 1 else [[_WHOLE, *sources]]
    for figures in map(_read_reported, reported):
        if strangers := set(figures["part"]) - {_WHOLE, *sources}:
            raise UserError(
                f"the runs do not hold the reported {min(strangers)}; for the whole, leave dataset empty"
            )
        for (caption, frame), part in zip(compared.frames.items(), parts, strict=True):
            compared.frames[caption] = pd.concat(
                [frame, figures[figures["part"].isin(part)].drop(columns="part")]
            ).fillna("")
    return compared
