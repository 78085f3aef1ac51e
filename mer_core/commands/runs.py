"""evaluate, compare and train."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from mer_core.commands.options import method_and_params, outside_data
from mer_core.data.dataset import Dataset
from mer_core.errors import UserError
from mer_core.evaluation.backlog import unfinished
from mer_core.evaluation.results import predictions
from mer_core.evaluation.selection import Best, with_controls
from mer_core.inference.model import load_model
from mer_core.methods.base import Method
from mer_core.params import Params, split_assignment
from mer_core.reporting.compare import compare_runs
from mer_core.reporting.exports import run_record, write_run
from mer_core.reporting.formats import csv_text, latex_table
from mer_core.reporting.score_tables import tables_by_dataset
from mer_core.study import Study


def _opened(params: Params, out: Path | None) -> tuple[Study, Dataset]:
    params.find_device()
    if out and outside_data(out, params.data) and not params.dry_run:
        out.mkdir(parents=True, exist_ok=True)  # now, not after an hour of training
    study = Study(params, composite=True)
    (dataset,) = study.datasets
    print(dataset, *(f"  {source.title}: {source}" for source in dataset.sources), sep="\n", flush=True)
    if dataset.findings:
        print(f"  findings: {len(dataset.findings)}, which `mer check` lists")
    return study, dataset


def _candidates(method: Method, choices: Sequence[str]) -> tuple[Method, ...]:
    candidates = [method]
    for name, values in map(split_assignment, choices):
        if not isinstance(values, list):
            raise UserError(f"--choose needs a list, as in '{name}=[1, 2]'")
        candidates = [candidate.but(**{name: value}) for candidate in candidates for value in values]
    return tuple(candidates)


def evaluate(
    choices: Sequence[str], choose_epoch: bool, hold_out: str, out: Path | None, **options: Any
) -> int:
    method, params = method_and_params(**options)
    chosen = (
        Best(candidates=_candidates(method, choices), epochs=choose_epoch)
        if choices or choose_epoch
        else method
    )
    study, dataset = _opened(params, out)
    runs = with_controls({chosen.name: chosen})
    plans = [study.plan(each, dataset, hold_out=hold_out) for each in runs.values()]
    print(f"{method.name}: {len(plans[0])} folds, {len(unfinished(plans[0]))} to train", flush=True)
    study.train([fold for folds in plans for fold in folds])
    results = [predictions(folds) for folds in plans]
    named = pd.concat(rows.assign(variant=name) for rows, name in zip(results, runs, strict=True))
    print(tables_by_dataset(named, dataset.title, next(iter(runs))))
    if out:
        record, *control = (
            run_record(rows, each, dataset) | {"hold_out": hold_out}
            for rows, each in zip(results, runs.values(), strict=True)
        )
        write_run(results[0], record | ({"control": control[0]} if control else {}), out)
    return 0


def compare(runs: Sequence[Path], reported: Sequence[Path], layout: str | None) -> int:
    tables = compare_runs(runs, reported)
    if layout == "csv":
        print(csv_text(pd.concat(tables.frames, names=["table", "method"]).reset_index()))
    elif layout == "latex":
        for caption, frame in tables.frames.items():
            print(latex_table(frame.rename_axis("Method"), caption, tables.notes[caption]))
    else:
        print(tables)
    return 0


def train(out: Path, seed: int, **options: Any) -> int:
    method, params = method_and_params(**options)
    if outside_data(out, params.data).exists():
        try:
            load_model(out)
        except UserError:
            raise UserError(f"{out} exists and is not a model: give another name") from None
    study, dataset = _opened(params, out.parent)
    model = study.model(method, dataset, seed)
    model.save(out)
    print(f"{model}\nWrote {out}")
    return 0
