"""From finished folds to the results: one long DataFrame, with a row for each variant, clip and seed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from mer_core.data.clips import Clip
from mer_core.data.dataset import Dataset
from mer_core.errors import UserError
from mer_core.methods.base import Method
from mer_core.run.fits import Fit
from mer_core.selection import Best


class Run(NamedTuple):
    """One variant on one dataset."""

    name: str
    method: Method | Best
    dataset: Dataset
    folds: int | None = None  # groups of subjects, in place of LOSO


def _facts(run: Run, hold_out: str) -> dict[str, Any]:
    name, method, dataset, folds = run
    return {
        "variant": name,
        "data": dataset.title,
        "protocol": dataset.protocol,
        "held_out": "group" if folds else hold_out,
        "folds": folds or 0,
        "brief": float(dataset.brief_seconds),
        "synthetic": dataset.synthetic,
        "incomplete": dataset.incomplete,
        "oracle": method.oracle,
        "ours": method.ours,
        "benchmark": dataset.benchmark,
        "as_published": method.as_published,
        "our_choices": method.our_choices,
    }


def _row(clip: Clip, seed: int, predicted: str) -> dict[str, Any]:
    names = {"dataset": clip.dataset, "subject": clip.subject, "clip": clip.name}
    return names | {"seed": seed, "label": clip.label, "predicted": predicted}


def _predictions(folds: Sequence[Fit], records: Sequence[dict[str, Any]], every_epoch: bool) -> pd.DataFrame:
    classes = sorted({sample.clip.label for fold in folds for sample in fold.held_out})
    rows = []
    for fold, record in zip(folds, records, strict=True):
        counted = record["probabilities"] if fold.epoch is None else record["by_epoch"][fold.epoch]
        chosen = ", ".join(filter(None, [fold.chosen, record.get("chosen")]))
        for epoch, predictions in enumerate(record["by_epoch"] if every_epoch else [counted], 1):
            for sample, probabilities in zip(fold.held_out, predictions, strict=True):
                by_class = dict(zip(fold.classes, probabilities, strict=True))
                row = _row(sample.clip, fold.seed, max(by_class, key=by_class.__getitem__))
                row |= {f"p_{name}": by_class.get(name, 0.0) for name in classes}
                row |= {"digest": sample.clip.digest, "fold": fold.number, "chosen": chosen, "epoch": epoch}
                rows.append(row)
    table = pd.DataFrame(rows).sort_values(["seed", "dataset", "subject", "clip", "epoch"])
    return table if every_epoch else table.drop(columns="epoch")


def _fold_name(fold: Fit) -> str:
    if len(fold.people) < 2:
        return "".join(fold.people)
    datasets = {sample.clip.dataset for sample in fold.held_out}
    is_whole_dataset = datasets.isdisjoint(sample.clip.dataset for sample in fold.training)
    return " + ".join(sorted(datasets)) if is_whole_dataset else f"group {fold.number}"


def curves_of(folds: Sequence[Fit], records: Sequence[dict[str, Any]]) -> pd.DataFrame:
    """Return the loss and the accuracy on the training clips, for each fold and epoch."""
    rows = []
    for fold, record in zip(folds, records, strict=True):
        held_out = _fold_name(fold)
        for epoch, (loss, accuracy) in enumerate(record.get("history", []), 1):
            rows.append((held_out, fold.seed, epoch, loss, accuracy))
    return pd.DataFrame(rows, columns=["fold", "seed", "epoch", "loss", "accuracy"])


class Notes:
    """What `evaluate` knows besides the predictions. It is `results.attrs["notes"]`."""

    def __init__(self, trained: int) -> None:
        self.trained = trained  # the folds that the store lacked
        self.folds = 0
        self.trained_with: set[str] = set()
        self.curves: list[pd.DataFrame] = []

    def __deepcopy__(self, memo: object) -> Notes:
        return self  # pandas would copy it at every step


def collect(
    runs: Sequence[Run], folds: Sequence[Sequence[Fit]], hold_out: str, every_epoch: bool, trained: int
) -> pd.DataFrame:
    tables, notes = [], Notes(trained)
    for run, own in zip(runs, folds, strict=True):
        records, facts = [fold.record() for fold in own], _facts(run, hold_out)
        tables.append(_predictions(own, records, every_epoch).assign(**facts))
        about = {name: facts[name] for name in ("variant", "data", "synthetic")}
        notes.curves.append(curves_of(own, records).assign(**about))
        notes.trained_with |= {
            f"{each['hardware']} with torch {each['versions']['torch']}" for each in records
        }
        notes.folds += len(own)
    results = pd.concat(tables, ignore_index=True)
    results.attrs["notes"] = notes
    return results


def learning_curves(results: pd.DataFrame) -> pd.DataFrame:
    """Return each fold's loss and accuracy on its training clips, epoch by epoch.

    Parameters
    ----------
    results : DataFrame
        As `evaluate` returned it.

    Returns
    -------
    DataFrame
        Its columns are fold, seed, epoch, loss, accuracy, variant, data and synthetic.
    """
    curves = [each for each in results.attrs["notes"].curves if len(each)] if "notes" in results.attrs else []
    if not curves:
        raise UserError("learning curves need the results of a network, just as `evaluate` returned them")
    return pd.concat(curves, ignore_index=True)


def guesses(runs: Sequence[Run], hold_out: str) -> pd.DataFrame:
    """Return rows in the shape of the results. A dry run of a notebook goes on with them, and shows none."""
    rows = []
    for run in runs:
        facts, fold_of = _facts(run, hold_out), {person: at for at, person in enumerate(run.dataset.subjects)}
        for clip in run.dataset:
            rows.append(_row(clip, 0, clip.label) | {"fold": fold_of[clip.person], "epoch": 1} | facts)
    return pd.DataFrame(rows)
