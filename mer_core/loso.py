"""Leave-one-subject-out (LOSO) evaluation, and training on all clips.

A fold trains on everybody but one subject, and then predicts that subject's clips. The fit never receives
them, so nothing about a test subject can steer training, an epoch or a threshold.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from mer_core import results
from mer_core.data.dataset import Dataset
from mer_core.errors import DryRun, UserError, unknown
from mer_core.methods.base import Method
from mer_core.run import estimates
from mer_core.run.backlog import unfinished
from mer_core.run.execution import Execution
from mer_core.run.fits import Fit, fit_on
from mer_core.run.scheduler import run
from mer_core.selection import candidates_of, inner_folds, winners
from mer_core.variants import Variant, as_method, pair_up
from mer_core.video.model import Model


def fit_to_all(method: Method, dataset: Dataset, execution: Execution) -> Fit:
    """Return the fit to a whole dataset, with the pre-training that it starts from."""
    fit = fit_on(method, dataset.require_sound().clips, execution)
    if not method.pretraining:
        return fit
    return replace(fit, parent=fit_on(method.pretraining, dataset.pretraining or dataset.clips, execution))


def folds(
    method: Method, dataset: Dataset, seeds: Iterable[int], execution: Execution, hold_out: str = "subject"
) -> list[Fit]:
    """Return one fold for each seed and each subject, or each source dataset."""
    if hold_out not in ("subject", "dataset"):
        raise UserError(unknown("unit to hold out", hold_out, ["subject", "dataset"]))
    groups = defaultdict(set)
    for clip in dataset.require_sound():
        groups[clip.person if hold_out == "subject" else clip.dataset].add(clip.person)
    if len(groups) < 2 or len(dataset.classes) < 2:
        raise UserError(
            f"leaving one {hold_out} out needs two {hold_out}s and two classes, unlike {dataset!r}"
        )
    whole = fit_to_all(method, dataset, execution)
    planned = [whole.holding_out(people) for _, people in sorted(groups.items())]
    if dataset.pretrains_across_sources:
        planned = list(map(_pretrained_on_other_sources, planned))
    return [fold.seeded(seed) for seed in seeds for fold in planned]


def _pretrained_on_other_sources(fold: Fit) -> Fit:
    """Leave the test subject's whole dataset out of pre-training, so that all its folds share one."""
    if not fold.parent:
        return fold
    source = fold.held_out[0].clip.dataset
    parent = fold.parent.holding_out(
        {each.clip.person for each in fold.training if each.clip.dataset == source}
    )
    return replace(fold, parent=parent) if parent.training else fold


def evaluate(
    methods: Variant | Iterable[Variant] | Mapping[str, Variant],
    data: Dataset | Iterable[Dataset],
    seeds: int | Iterable[int] = 1,
    hold_out: str = "subject",
    every_epoch: bool = False,
    keep_weights: Callable[[str, Fit], bool] | None = None,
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
    **execution
        workers, device, scheduler, stack and dry_run, as in docs/params.md.

    Returns
    -------
    DataFrame
        The results: a row for each variant, clip and seed. docs/api.md lists the columns.
    """
    how = Execution(**execution)
    seeds = list(range(seeds) if isinstance(seeds, int) else dict.fromkeys(map(int, seeds)))
    if not seeds:
        raise UserError("seeds must be a positive count or a list of seeds")

    def folds_of(name: str, method: Method, dataset: Dataset) -> list[Fit]:
        planned = folds(method, dataset, seeds, how, hold_out)
        kept = [method.storable and bool(keep_weights and keep_weights(name, fold)) for fold in planned]
        return [
            replace(fold, keep_weights=keep, every_epoch=every_epoch)
            for fold, keep in zip(planned, kept, strict=True)
        ]

    # Each run is a variant on a dataset. It has a list of folds for each candidate, of which most have one.
    runs, candidates = pair_up(methods, data), []
    inner: dict[Fit, list[Fit]] = {}
    for name, method, dataset in runs:
        candidates.append([folds_of(name, option, dataset) for option in candidates_of(method)])
        inner |= {fold: inner_folds(fold, method) for own in candidates[-1] for fold in own}
    all_inner = [fold for own in inner.values() for fold in own]

    if how.dry_run:
        _stop(
            [*all_inner, *(fold for first, *_ in candidates for fold in first)],
            how,
            results.guesses(runs, hold_out),
        )
    run(all_inner, how)
    chosen = []
    for (name, method, dataset), options in zip(runs, candidates, strict=True):
        chosen.append(winners(method, options, inner))
        if choices := Counter(fold.chosen for fold in chosen[-1] if fold.chosen).most_common():
            print(
                f"{dataset.title}: for {name}, inner folds chose",
                "; ".join(f"{each} in {count} folds" for each, count in choices),
            )
    trained = run([fold for own in chosen for fold in own], how)
    return results.collect(runs, chosen, hold_out, every_epoch, trained)


def train(method: Method | str, dataset: Dataset, seed: int = 0, **execution: Any) -> Model:
    """Fit a method to a whole dataset. It has then seen every clip, so judge it with `evaluate`.

    Parameters
    ----------
    method : Method, or a built-in method's name
    dataset : Dataset
    seed : int
    **execution
        As in `evaluate`.

    Returns
    -------
    Model
    """
    how, method = Execution(**execution), as_method(method)
    if len(dataset.require_sound().classes) < 2:
        raise UserError(f"training needs two classes, unlike {dataset!r}")
    (model,) = _models([fit_to_all(method, dataset, how).seeded(seed)], dataset, how)
    return model


def fold_models(
    method: Method | str,
    dataset: Dataset,
    subjects: Collection[str] | None = None,
    seed: int = 0,
    **execution: Any,
) -> list[Model]:
    """Return the model of each LOSO fold. Each has the clips that it never saw as `held_out`.

    Parameters
    ----------
    method : Method, or a built-in method's name
    dataset : Dataset
    subjects : list of str
        The folds that are wanted, as "dataset/subject". By default, all.
    seed : int
    **execution
        As in `evaluate`.

    Returns
    -------
    list of Model
    """
    how, wanted = Execution(**execution), set(dataset.subjects if subjects is None else subjects)
    for stranger in sorted(wanted - set(dataset.subjects)):
        raise UserError(unknown("subject", stranger, dataset.subjects))
    planned = folds(as_method(method), dataset, [seed], how)
    return _models([fold for fold in planned if fold.held_out[0].clip.person in wanted], dataset, how)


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
    run(fits, execution)


def _stop(fits: list[Fit], execution: Execution, guesses: pd.DataFrame | None = None) -> None:
    costs = estimates.costs(unfinished(fits), execution)
    raise DryRun(f"To train: {estimates.in_words(costs)}", costs, guesses)
