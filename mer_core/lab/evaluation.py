"""`evaluate` and `train`: the folds of `loso.py` for many variants and datasets, stored and in parallel."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import pandas as pd

from mer_core.errors import UserError, unknown
from mer_core.lab import DryRun
from mer_core.lab.data.dataset import Dataset
from mer_core.lab.planning import (
    Folds,
    Run,
    Variant,
    as_method,
    as_transfer,
    check_folds,
    check_pretraining,
    fit_to_all,
    folds_for,
    pair_up,
    plan_folds,
    plan_transfer,
    require_dataset,
    with_classes_of,
    with_fewer_people,
)
from mer_core.lab.results import Notes
from mer_core.lab.run.execution import Execution
from mer_core.lab.run.fits import Fit, curves_of
from mer_core.lab.run.inputs import one_run
from mer_core.lab.run.scheduler import costs_in_words, estimate_costs, train_missing, unfinished
from mer_core.lab.selection import candidates_of, inner_folds, winners
from mer_core.lab.video.model import Model
from mer_core.methods.base import Method


def _facts(run: Run, hold_out: str) -> dict[str, Any]:
    method, dataset, folds = run.method, run.dataset, run.folds
    facts = {
        "variant": run.name,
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
        "trained_on": "",
        "training_people": run.training_people,
    }
    if run.train_on:
        classes = run.train_on.classes
        majority = max(classes, key=classes.__getitem__)
        facts |= {"held_out": "dataset", "trained_on": run.train_on.title, "majority": majority}
    return facts


def _predictions(folds: Sequence[Fit], records: Sequence[dict[str, Any]], every_epoch: bool) -> pd.DataFrame:
    classes = sorted({sample.clip.label for fold in folds for sample in fold.held_out})
    rows = []
    for fold, record in zip(folds, records, strict=True):
        counted = record["probabilities"] if fold.epoch is None else record["by_epoch"][fold.epoch]
        chosen = ", ".join(filter(None, [fold.chosen, record.get("chosen")]))
        for epoch, predictions in enumerate(record["by_epoch"] if every_epoch else [counted], 1):
            for sample, row in zip(fold.held_out, fold.predictions(predictions, classes), strict=True):
                rows.append(
                    row
                    | {"digest": sample.clip.digest, "fold": fold.number, "chosen": chosen, "epoch": epoch}
                )
    table = pd.DataFrame(rows).sort_values(["seed", "dataset", "subject", "clip", "epoch"])
    return table if every_epoch else table.drop(columns="epoch")


def collect_results(
    runs: Sequence[Run], folds: Sequence[Sequence[Fit]], hold_out: str, every_epoch: bool, trained: int
) -> pd.DataFrame:
    tables, notes = [], Notes(trained)
    for run, own in zip(runs, folds, strict=True):
        records, facts = [fold.record() for fold in own], _facts(run, hold_out)
        tables.append(_predictions(own, records, every_epoch).assign(**facts))
        about = {name: facts[name] for name in ("variant", "data", "synthetic")}
        if run.training_people:
            about["training_people"] = run.training_people
        notes.curves.append(curves_of(own, records).assign(**about))
        notes.trained_with |= {
            f"{each['hardware']} with torch {each['versions']['torch']}" for each in records
        }
        notes.folds += len(own)
    results = pd.concat(tables, ignore_index=True)
    results.attrs["notes"] = notes
    return results


def placeholder_results(runs: Sequence[Run], hold_out: str) -> pd.DataFrame:
    """Return rows in the shape of the results. A dry run of a notebook goes on with them, and shows none."""
    rows = []
    for run in runs:
        facts, fold_of = _facts(run, hold_out), {person: at for at, person in enumerate(run.dataset.subjects)}
        for clip in run.dataset:
            row = {"dataset": clip.dataset, "subject": clip.subject, "clip": clip.name, "seed": 0, "epoch": 1}
            rows.append(
                row | {"label": clip.label, "predicted": clip.label, "fold": fold_of[clip.person]} | facts
            )
    return pd.DataFrame(rows)


@one_run()
def evaluate(
    methods: Variant | Iterable[Variant] | Mapping[str, Variant],
    data: Dataset | Iterable[Dataset],
    seeds: int | Iterable[int] = 1,
    hold_out: str = "subject",
    every_epoch: bool = False,
    keep_weights: Callable[[str, Fit], bool] | None = None,
    folds: Folds = None,
    train_on: Dataset | None = None,
    training_people: int | Iterable[int] | None = None,
    **execution: Any,
) -> pd.DataFrame:
    """Predict every clip with a model that never saw its subject.

    Parameters
    ----------
    methods : Method, Best, a built-in method's name, or a list or dict of them
        A dict's keys name the variants. An oracle is joined by its control.
    data : Dataset, or a list of them
        Each is evaluated by itself, with the methods that can use it.
    seeds : int or list of int
        How many times to repeat the run, or with which seeds.
    hold_out : "subject" or "dataset"
        "dataset" is the cross-dataset protocol.
    every_epoch : bool
        Give the predictions after every epoch, with a column `epoch`. Else only the last epoch counts.
    keep_weights : function
        From a variant's name and a fold to whether its weights stay in the store. `Study` sets it.
    folds : int or dict
        Hold the subjects out in so many groups, in place of one at a time. A dict gives it by dataset.
    train_on : Dataset
        Train once on these other people, in place of folds, and predict all of `data`.
    training_people : int or list of int
        Train each fold on only so many of its people. A list gives a learning curve.
    **execution
        workers, device, scheduler, stack and dry_run, as in docs/params.md.

    Returns
    -------
    DataFrame
        The results: a row for each variant, clip and seed. docs/api.md lists the columns.
    """
    how, hold_out = Execution(**execution), hold_out.lower()
    seeds = list(range(seeds) if isinstance(seeds, int) else dict.fromkeys(map(int, seeds)))
    if not seeds:
        raise UserError("seeds must be a positive count or a list of seeds")

    def folds_of(run: Run, method: Method) -> list[Fit]:
        if run.train_on:
            planned = plan_transfer(method, run.dataset, run.train_on, seeds, how)
        else:
            planned = plan_folds(method, run.dataset, seeds, how, hold_out, run.folds)
        if run.training_people:
            planned = [with_fewer_people(fold, run.training_people) for fold in planned]
        kept = [method.storable and bool(keep_weights and keep_weights(run.name, fold)) for fold in planned]
        return [
            replace(fold, keep_weights=keep, every_epoch=every_epoch)
            for fold, keep in zip(planned, kept, strict=True)
        ]

    runs = [each._replace(folds=folds_for(each.dataset, folds)) for each in pair_up(methods, data)]
    check_folds([each.dataset for each in runs], folds)
    if train_on is not None:
        runs = [as_transfer(each, train_on) for each in runs]
    if training_people is not None:
        runs = [each._replace(training_people=size) for each in runs for size in _sizes(training_people)]
    check_pretraining([each.train_on or each.dataset for each in runs], [each.method for each in runs])
    # Each run is a variant on a dataset. It has a list of folds for each candidate, of which most have one.
    candidates, inner = [], dict[Fit, list[Fit]]()
    for each in runs:
        candidates.append([folds_of(each, option) for option in candidates_of(each.method)])
        inner |= {fold: inner_folds(fold, each.method) for own in candidates[-1] for fold in own}
    all_inner = [fold for own in inner.values() for fold in own]
    if how.dry_run:
        _stop(
            [*all_inner, *(fold for first, *_ in candidates for fold in first)],
            how,
            placeholder_results(runs, hold_out),
        )
    train_missing(all_inner, how)
    chosen = []
    for (name, method, dataset, *_), options in zip(runs, candidates, strict=True):
        chosen.append(winners(method, options, inner))
        if choices := Counter(fold.chosen for fold in chosen[-1] if fold.chosen).most_common():
            print(
                f"{dataset.title}: for {name}, inner folds chose",
                "; ".join(f"{each} in {count} folds" for each, count in choices),
            )
    trained = train_missing([fold for own in chosen for fold in own], how)
    return collect_results(runs, chosen, hold_out, every_epoch, trained)


def _sizes(training_people: Any) -> list[int]:
    sizes = list(training_people) if isinstance(training_people, Iterable) else [training_people]
    if not sizes or not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
        raise UserError(
            f"training_people must be a positive count or a list of them, not {training_people!r}"
        )
    return list(dict.fromkeys(map(int, sizes)))


def train(method: Method | str, dataset: Dataset, seed: int = 0, **execution: Any) -> Model:
    """Fit a method to a whole dataset. It has then seen every clip, so judge it with `evaluate`.

    Parameters
    ----------
    **execution
        As in `evaluate`.
    """
    how, method = Execution(**execution), as_method(method)
    dataset = with_classes_of(method, dataset)
    if len(dataset.require_sound().classes) < 2:
        raise UserError(f"training needs two classes, unlike {dataset!r}")
    check_pretraining([dataset], [method])
    (model,) = _models([fit_to_all(method, dataset, how).seeded(seed)], dataset, how)
    return model


def fold_models(
    method: Method | str,
    dataset: Dataset,
    subjects: Collection[str] | None = None,
    seed: int = 0,
    folds: int | None = None,
    **execution: Any,
) -> list[Model]:
    """Return the model of each fold. Each has the clips that it never saw as `held_out`.

    Parameters
    ----------
    subjects : list of str
        Whose folds are wanted, as "dataset/subject". By default, all.
    folds : int
        As in `evaluate`.
    **execution
        As in `evaluate`.
    """
    require_dataset(dataset)
    how, wanted = Execution(**execution), set(dataset.subjects if subjects is None else subjects)
    if strangers := sorted(wanted - set(dataset.subjects)):
        raise UserError("; ".join(unknown("subject", name, dataset.subjects) for name in strangers))
    check_pretraining([dataset], [as_method(method)])
    dataset = with_classes_of(as_method(method), dataset)
    planned = plan_folds(as_method(method), dataset, [seed], how, folds=folds)
    return _models([fold for fold in planned if fold.people & wanted], dataset, how)


def _models(fits: list[Fit], dataset: Dataset, execution: Execution) -> list[Model]:
    if not all(isinstance(fit.stage, Method) and fit.stage.storable for fit in fits):
        raise UserError("only networks and built-in methods give a model: an estimator is not plain arrays")
    fits = [replace(fit, keep_weights=True) for fit in fits]
    finish(fits, execution)
    return [Model.of(fit, dataset) for fit in fits]


def finish(fits: list[Fit], execution: Execution) -> None:
    """Train these fits, or in a dry run say what that would take."""
    if execution.dry_run:
        _stop(fits, execution)
    train_missing(fits, execution)


def _stop(fits: list[Fit], execution: Execution, guesses: pd.DataFrame | None = None) -> None:
    costs = estimate_costs(unfinished(fits), execution)
    raise DryRun(f"To train: {costs_in_words(costs)}", costs, guesses)
