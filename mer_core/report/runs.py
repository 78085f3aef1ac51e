"""A run's folder: its predictions, its scores, and how its training went."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from mer_core.data.dataset import Dataset
from mer_core.errors import UserError
from mer_core.files import require_ours, write_atomically
from mer_core.methods.au_only import AuOnly
from mer_core.methods.base import Method
from mer_core.metrics import METRICS, scores, tally
from mer_core.report.formats import csv_bytes, csv_text
from mer_core.run.store import FORMAT
from mer_core.selection import Best
from mer_core.statistics import intervals, is_above_chance, seed_spread

_MARKS = {
    "predictions.csv": b"dataset,subject,clip,seed,label,predicted,p_",
    "metrics.json": b'"seed_spread"',
    "training.csv": b"fold,seed,epoch,loss,accuracy,variant",
}


def require_run_folder(folder: Path) -> None:
    for name, mark in _MARKS.items():
        require_ours(folder / name, mark)


def saved_facts(predictions: Path) -> dict[str, Any]:
    """Return what our metrics.json says of the predictions beside it. Another tool's says nothing."""
    file = predictions.with_name("metrics.json")
    if predictions.name != "predictions.csv" or not file.is_file():
        return {}
    if _MARKS[file.name] not in (content := file.read_bytes()):
        return {}
    try:
        record = json.loads(content)
        facts = {name: record[name] for name in ("data", "synthetic", "incomplete", "oracle")}
        return facts | {"held_out": record["hold_out"]}
    except ValueError, KeyError, TypeError:
        raise UserError(f"{file} is damaged: remove it, or evaluate again") from None


def _record(rows: pd.DataFrame, method: Method | Best, dataset: Dataset) -> dict[str, Any]:
    counts, facts = tally(rows), rows.iloc[0]
    spread = seed_spread(counts)
    chosen = rows[rows["chosen"] != ""].drop_duplicates(["dataset", "subject", "seed"])
    return {
        "format": FORMAT,
        "clips": len(dataset),
        **scores(rows),
        "intervals": dict(zip(METRICS, intervals(counts).tolist(), strict=True)),
        "seed_spread": None if spread is None else dict(zip(METRICS, spread.tolist(), strict=True)),
        "above_chance": is_above_chance(counts),
        "by_dataset": {name: scores(own) for name, own in rows.groupby("dataset")},
        "subjects": len(dataset.subjects),
        "seeds": rows["seed"].nunique(),
        "data": dataset.title,
        "sources": {source.name: str(source) for source in dataset.sources},
        "synthetic": dataset.synthetic,
        "incomplete": dataset.incomplete,
        "hold_out": facts["held_out"],
        "folds": int(facts["folds"]),
        "brief": float(facts["brief"]),
        "method": facts["variant"],
        "oracle": method.oracle,
        "settings": method.model_dump(mode="json", fallback=repr),
        "chosen": chosen[["dataset", "subject", "seed", "chosen"]].to_dict("records"),
    }


def write_run(results: pd.DataFrame, method: Method | Best, dataset: Dataset, folder: Path) -> None:
    """`results` holds the method's rows, and then its control's if it has one."""
    rows, *control = (own for _, own in results.groupby("variant", sort=False))
    record = _record(rows, method, dataset)
    if control:
        record["control"] = _record(control[0], AuOnly(), dataset)
    require_run_folder(folder)
    write_atomically(folder / "predictions.csv", csv_bytes(csv_text(rows.dropna(axis=1, how="all"))))
    write_atomically(folder / "metrics.json", json.dumps(record, indent=2).encode())
    if len(curves := results.attrs["notes"].curves[0]):
        write_atomically(folder / "training.csv", csv_bytes(csv_text(curves)))
    else:
        (folder / "training.csv").unlink(missing_ok=True)
