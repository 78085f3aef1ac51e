"""Saved runs and other tools' predictions as one set of results."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from mer_core.data.catalogue import SYNTHETIC, dataset_name
from mer_core.data.cells import parse_number
from mer_core.data.dataset import benchmark_of
from mer_core.data.names import class_name, loose, plain, subject_key
from mer_core.data.people import merged_spellings
from mer_core.data.sheets import ANNOTATIONS, read_sheets
from mer_core.errors import UserError, unknown

_REQUIRED = ("subject", "clip", "label", "predicted")
_FLAGS = ("synthetic", "incomplete", "oracle", "ours", "as_published")
_COLUMNS = {
    "dataset": ("dataset",),
    "subject": ANNOTATIONS["subject"],
    "clip": ("clip", "filename", "video"),
    "seed": ("seed",),
    "label": ("label", "truth", "ytrue", "gt", "target"),
    "predicted": ("predicted", "prediction", "pred", "ypred"),
    "held_out": ("heldout", "holdout"),
    "fold": ("fold",),
    "folds": ("folds",),
    "brief": ("brief",),
    "our_choices": ("ourchoices",),
    **{name: (name.replace("_", ""),) for name in _FLAGS},
}


def read_runs(paths: Sequence[str | Path]) -> pd.DataFrame:
    """Read saved runs and other tools' predictions of the same clips as results.

    Parameters
    ----------
    paths : list of paths
        Each is a folder from `mer evaluate --out`, or a table with the columns subject, clip, label and
        predicted. Its name becomes the variant's.

    Returns
    -------
    DataFrame
    """
    tables = [_read(Path(path)) for path in paths]
    names = [table["variant"].iloc[0] for table in tables]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(f"two runs are called {twice[0]}: rename one")
    basis = next((table for table in tables if table["dataset"].any()), tables[0])
    results = pd.concat([_aligned(table, basis) for table in tables], ignore_index=True)
    # All runs hold the same clips, so what one of them knows about the data holds for all.
    synthetic, incomplete = bool(results["synthetic"].any()), bool(results["incomplete"].any())
    clips = results.drop_duplicates(["dataset", "subject", "clip"])
    return results.assign(
        data="all clips (incomplete protocol)" if incomplete else "all clips",
        synthetic=synthetic,
        incomplete=incomplete,
        benchmark=benchmark_of(list(zip(clips["dataset"], clips["subject"], clips["label"], strict=True))),
    )


def _read(path: Path) -> pd.DataFrame:
    file = path / "predictions.csv" if path.is_dir() else path
    if not file.is_file():
        raise UserError(f"{file} does not exist")
    rows = read_sheets(file, _COLUMNS, _REQUIRED, max_bytes=500_000_000)[0].rows
    table = pd.DataFrame.from_dict(rows, orient="index").reindex(columns=list(_COLUMNS)).astype(object)
    if len(gaps := table.index[table[list(_REQUIRED)].isna().any(axis=1)]) or table.empty:
        where = f"{file}, line {gaps[0]}," if len(gaps) else str(file)
        raise UserError(f"{where} lacks one of {', '.join(_REQUIRED)}")
    is_ours, about = file.name == "predictions.csv", dict[str, Any]()
    if is_ours and file.with_name("metrics.json").exists():
        about = json.loads(file.with_name("metrics.json").read_bytes())
    name = file.resolve().parent.name if is_ours else file.stem
    table = table.fillna({"seed": "0", "dataset": "", "held_out": about.get("hold_out", "")})
    for flag in _FLAGS:
        default = about.get(flag, flag == "as_published")
        table[flag] = [
            default if pd.isna(cell) else plain(cell) in ("true", "yes", "1") for cell in table[flag]
        ]
    for column in ("folds", "brief"):
        table[column] = table[column].fillna("0").map(parse_number)
        if len(wrong := table.index[~(table[column] >= 0)]):
            raise UserError(f"{file}, line {wrong[0]}: under {column} there must be a number, or nothing")
    table["held_out"] = table["held_out"].map(plain).where(table["folds"] == 0, "group")
    if (table["held_out"] == "group").any() and (table["fold"].isna() | (table["folds"] == 0)).any():
        raise UserError(f"{file} held out groups: give each row its fold, and their number under folds")
    table["synthetic"] |= table["dataset"].str.endswith(SYNTHETIC)
    for dataset, own in table.groupby("dataset"):
        for finding in merged_spellings(f"{name} {dataset}".strip(), own["subject"].unique().tolist()):
            print(finding, file=sys.stderr)

    def converted(column: str, convert: Any) -> pd.Series:
        return table[column].map({text: convert(text) for text in table[column].unique()})

    return table.assign(
        variant=name,
        dataset=converted("dataset", lambda text: dataset_name(text) or text.removesuffix(SYNTHETIC)),
        subject=converted("subject", subject_key),
        clip=converted("clip", loose),
        label=converted("label", class_name),
        predicted=converted("predicted", class_name),
    )


def _aligned(table: pd.DataFrame, first: pd.DataFrame) -> pd.DataFrame:
    """Put a table into the first one's terms. A paired test needs the very same clips and classes."""
    name, other = table["variant"].iloc[0], first["variant"].iloc[0]
    key = ["subject", "clip", *(["dataset"] if table["dataset"].any() and first["dataset"].any() else [])]
    if len(twice := table[table.duplicated([*key, "seed"])]):
        clip = twice.iloc[0]
        raise UserError(f"{name} predicts subject {clip['subject']}'s {clip['clip']} twice in one seed")
    truth = first.drop_duplicates(key)[["dataset", "subject", "clip", "label"]].rename(
        columns={"label": "class"}
    )
    joined = table.drop(columns=[] if "dataset" in key else ["dataset"]).merge(truth, on=key)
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
    classes = dict(zip(pairs["label"], pairs["class"], strict=True))
    swapped = any(
        label != given and label in classes.values()
        for label, given in classes.items()
        if not label.isdigit()
    )
    if pairs["label"].duplicated().any() or pairs["class"].duplicated().any() or swapped:
        raise UserError(f"{name} and {other} give the same clips different true labels")
    for stranger in sorted(set(joined["predicted"]) - classes.keys()):
        raise UserError(
            f"{name} predicts an {unknown('class', stranger, classes)}\n"
            "Spell the classes alike in both columns"
        )
    return joined.assign(label=joined["class"], predicted=joined["predicted"].map(classes)).drop(
        columns="class"
    )
