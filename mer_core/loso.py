"""Leave-one-subject-out (LOSO) evaluation, and training on all clips.

A fold trains on everybody but one subject, and then predicts that subject's clips. The fit never receives
them, so nothing about a test subject can steer training, an epoch or a threshold. Where the subjects are
too many for that, a fold holds out a group of them.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import pandas as pd

from mer_core import results
from mer_core.data.catalogue import dataset_name
from mer_core.data.dataset import Dataset
from mer_core.errors import DryRun, UserError, unknown
from mer_core.methods.base import Method
from mer_core.results import Run
from mer_core.run import estimates
from mer_core.run.backlog import unfinished
from mer_core.run.execution import Execution
from mer_core.run.fits import Fit, fit_on
from mer_core.run.inputs import one_run
from mer_core.run.scheduler import run
from mer_core.selection import Best, candidates_of, inner_folds, winners
from mer_core.variants import Variant, as_method, pair_up
from mer_core.video.model import Model, marks_of

Folds = int | Mapping[str, int] | None  # for all datasets, or for some by name. None is LOSO.


def fit_to_all(method: Method, dataset: Dataset, execution: Execution) -> Fit:
    """Return the fit to a whole dataset, with the pre-training that it starts from."""
    fit = fit_on(method, dataset.require_sound().clips, execution)
    if not method.pretraining:
        return fit
    return replace(fit, parent=fit_on(method.pretraining, dataset.pretraining or dataset.clips, execution))


def even_groups(sizes: Sequence[int], count: int) -> list[int]:
    """Return a group for each subject: from the largest down, each joins the one with the fewest clips."""
    clips, groups = [0] * count, [0] * len(sizes)
    for subject in sorted(range(len(sizes)), key=lambda subject: -sizes[subject]):
        groups[subject] = clips.index(min(clips))
        clips[groups[subject]] += sizes[subject]
    return groups


def held_out_people(dataset: Dataset, hold_out: str = "subject", folds: int | None = None) -> list[set[str]]:
    """Return the people whom each fold holds out: one subject, one of so many groups, or one dataset."""
    if hold_out not in ("subject", "dataset"):
        raise UserError(unknown("unit to hold out", hold_out, ["subject", "dataset"]))
    if folds is not None:
        if hold_out == "dataset":
            raise UserError("folds are groups of subjects, so they cannot go with holding out datasets")
        return _in_groups(dataset, folds)
    people = defaultdict(set)
    for clip in dataset:
        people[clip.person if hold_out == "subject" else clip.dataset].add(clip.person)
    return [people[name] for name in sorted(people)]


def _in_groups(dataset: Dataset, folds: int) -> list[set[str]]:
    """Neither labels nor names have a say: subjects with equally many clips go by their clips' content."""
    sizes = Counter(clip.person for clip in sorted(dataset, key=lambda clip: clip.digest))
    if not isinstance(folds, Integral) or not 2 <= folds <= len(sizes):
        raise UserError(
            f"{dataset.title} has {len(sizes)} subjects, so folds must be a whole number from 2 to that, "
            f"not {folds!r}"
        )
    groups: list[set[str]] = [set() for _ in range(folds)]
    for person, group in zip(sizes, even_groups(list(sizes.values()), folds), strict=True):
        groups[group].add(person)
    return groups


def plan_folds(
    method: Method,
    dataset: Dataset,
    seeds: Iterable[int],
    execution: Execution,
    hold_out: str = "subject",
    folds: int | None = None,
) -> list[Fit]:
    """Return a fit for each seed and each fold."""
    groups = held_out_people(dataset.require_sound(), hold_out, folds)
    if len(groups) < 2 or len(dataset.classes) < 2:
        raise UserError(
            f"leaving one {hold_out} out needs two {hold_out}s and two classes, unlike {dataset!r}"
        )
    whole = fit_to_all(method, dataset, execution)
    if whole.seen and (met := {clip.person for clip in dataset if marks_of(clip) & whole.seen}):
        raise UserError(
            f"{method.title} starts from a model that was trained on {len(met)} of the test subjects, such "
            f"as {min(met)}: train that model on other people"
        )
    planned = [replace(whole.holding_out(people), number=at) for at, people in enumerate(groups)]
    if dataset.pretrains_across_sources:
        planned = list(map(_pretrained_on_other_sources, planned))
    return [fold.seeded(seed) for seed in seeds for fold in planned]


def _pretrained_on_other_sources(fold: Fit) -> Fit:
    """Leave the test subjects' whole datasets out of pre-training, so that many folds share one."""
    if not fold.parent:
        return fold
    sources = {sample.clip.dataset for sample in fold.held_out}
    parent = fold.parent.holding_out(
        {each.clip.person for each in fold.training if each.clip.dataset in sources}
    )
    return replace(fold, parent=parent) if parent.training else fold


def folds_for(dataset: Dataset, folds: Folds) -> int | None:
    """Return one dataset's number of folds. A composite takes the smallest that is given for its parts."""
    if not isinstance(folds, Mapping):
        return folds
    return min((count for name, count in folds.items() if dataset.is_called(name)), default=None)


def check_folds(datasets: Sequence[Dataset], folds: Folds) -> None:
    """Refuse folds that fit none of these datasets. A known dataset need not be among them."""
    for name in folds if isinstance(folds, Mapping) else ():
        if not dataset_name(name) and not any(dataset.is_called(name) for dataset in datasets):
            known = [source.name for dataset in datasets for source in dataset.sources]
            raise UserError(f"folds: {unknown('dataset', name, known)}")


def pretrains(methods: Iterable[Method | Best]) -> bool:
    return any(candidate.pretraining for method in methods for candidate in candidates_of(method))


def check_pretraining(datasets: Iterable[Dataset], methods: Sequence[Method | Best]) -> None:
    """Refuse clips to pre-train on that no method would use."""
    if any(dataset.pretraining for dataset in datasets) and not pretrains(methods):
        titles = ", ".join(dict.fromkeys(method.title for method in methods))
        raise UserError(f"pretrained_on has no effect on {titles}: only MADFN with a mask pre-trains")


@one_run()
def evaluate(
    methods: Variant | Iterable[Variant] | Mapping[str, Variant],
    data: Dataset | Iterable[Dataset],
    seeds: int | Iterable[int] = 1,
    hold_out: str = "subject",
    every_epoch: bool = False,
    keep_weights: Callable[[str, Fit], bool] | None = None,
    folds: Folds = None,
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
        planned = plan_folds(method, run.dataset, seeds, how, hold_out, run.folds)
        kept = [method.storable and bool(keep_weights and keep_weights(run.name, fold)) for fold in planned]
        return [
            replace(fold, keep_weights=keep, every_epoch=every_epoch)
            for fold, keep in zip(planned, kept, strict=True)
        ]

    runs = [each._replace(folds=folds_for(each.dataset, folds)) for each in pair_up(methods, data)]
    check_folds([each.dataset for each in runs], folds)
    check_pretraining([each.dataset for each in runs], [each.method for each in runs])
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
            results.guesses(runs, hold_out),
        )
    run(all_inner, how)
    chosen = []
    for (name, method, dataset, _), options in zip(runs, candidates, strict=True):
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
    method : Method, or a built-in method's name
    dataset : Dataset
    subjects : list of str
        Whose folds are wanted, as "dataset/subject". By default, all.
    seed : int
    folds : int
        As in `evaluate`.
    **execution
        As in `evaluate`.

    Returns
    -------
    list of Model
    """
    how, wanted = Execution(**execution), set(dataset.subjects if subjects is None else subjects)
    for stranger in sorted(wanted - set(dataset.subjects)):
        raise UserError(unknown("subject", stranger, dataset.subjects))
    check_pretraining([dataset], [as_method(method)])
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
    run(fits, execution)


def _stop(fits: list[Fit], execution: Execution, guesses: pd.DataFrame | None = None) -> None:
    costs = estimates.costs(unfinished(fits), execution)
    raise DryRun(f"To train: {estimates.in_words(costs)}", costs, guesses)
