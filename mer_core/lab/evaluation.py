"""`evaluate` and `train`: the folds of `loso.py` for many variants and datasets, stored and in parallel."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from mer_core.errors import UserError, unknown
from mer_core.lab import DryRun, Skipped
from mer_core.lab.data.catalogue import dataset_name
from mer_core.lab.data.dataset import Dataset, combine
from mer_core.lab.results import Notes
from mer_core.lab.run.execution import Execution
from mer_core.lab.run.fits import Fit, curves_of, fit_on
from mer_core.lab.run.inputs import one_run
from mer_core.lab.run.scheduler import costs_in_words, estimate_costs, train_missing, unfinished
from mer_core.lab.selection import Best, candidates_of, inner_folds, winners
from mer_core.lab.video.model import Model, marks_of
from mer_core.loso import held_out_people
from mer_core.methods.base import Method
from mer_core.methods.baselines import AuOnly
from mer_core.methods.registry import method_named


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


Variant = Method | Best | str
FRAMES = "a dataset with frames, and only precomputed inputs were given"  # what a run may lack


def as_method(method: Any) -> Method:
    if isinstance(method, str):
        return method_named(method)()
    if isinstance(method, type) and issubclass(method, Method):
        return method()
    if not isinstance(method, Method):
        raise UserError(f"{method!r} is not a method: wrap a network or an estimator as Custom(model=...)")
    return method


def pair_up(methods: Any, data: Dataset | Iterable[Dataset]) -> list[Run]:
    """Return each variant on each dataset that it can use. Each oracle is joined by its control."""
    named = _named(methods)
    methods = [candidate for _, method in named for candidate in candidates_of(method)]
    if (
        any(each.oracle and not isinstance(each, AuOnly) for each in methods)
        and AuOnly() not in dict(named).values()
    ):
        named.append((AuOnly().title, AuOnly()))
    datasets = [data] if isinstance(data, Dataset) else list(data)
    if not named or not datasets:
        raise UserError("give at least one method and one dataset")
    _check_together(datasets)
    runs = [Run(name, method, dataset) for dataset in datasets for name, method in named]
    if not (possible := [run for run in runs if not lacks(run.method, run.dataset)]):
        raise Skipped(lacks(runs[0].method, runs[0].dataset))
    left_out = defaultdict(list)
    for name, method, dataset, _ in runs:
        if lacking := lacks(method, dataset):
            left_out[dataset.title, lacking].append(name)
    for (title, lacking), names in left_out.items():
        if len(names) == 1:
            print(f"{names[0]} is left out on {title}: it needs {lacking}", file=sys.stderr)
        else:
            print(f"{'; '.join(names)} are left out on {title}: they need {lacking}", file=sys.stderr)
    return possible


def _named(methods: Any) -> list[tuple[str, Method | Best]]:
    def one(method: Any) -> Method | Best:
        return method if isinstance(method, Best) else as_method(method)

    if isinstance(methods, Mapping):
        return [(str(name), one(method)) for name, method in methods.items()]
    named = [
        (each.title, each) for each in map(one, methods if isinstance(methods, list | tuple) else [methods])
    ]
    names = [name for name, _ in named]
    if twice := [name for name in names if names.count(name) > 1]:
        raise UserError(f"two methods are called {twice[0]}: give a dict from names to methods")
    return named


def _check_together(datasets: list[Dataset]) -> None:
    titles = [dataset.title for dataset in datasets]
    if twice := [title for title in titles if titles.count(title) > 1]:
        raise UserError(f"{twice[0]} is given twice")
    for dataset in datasets:
        dataset.require_sound()
    # A composite may stand beside its parts, and a selection beside its whole.
    distinct = {(clip.id, clip.digest): clip for dataset in datasets for clip in dataset}
    if len(datasets) > 1 and len({clip.dataset for clip in distinct.values()}) > 1:
        # Each is evaluated by itself, so a subject's namesake in another does no harm.
        sources = tuple(replace(source, told_apart=True) for source in combine(datasets).sources)
        Dataset(tuple(distinct.values()), sources).require_sound()


def lacks(method: Method | Best, dataset: Dataset) -> str:
    """Return what a dataset lacks for a method, or nothing if it can be used."""
    if not dataset.has_frames and any(each.inputs.needs_frames for each in candidates_of(method)):
        return FRAMES
    coded = {clip.dataset for clip in dataset if clip.units is not None}
    if method.oracle and any(clip.dataset not in coded for clip in dataset):
        return "annotated action units, and some clips have none: use units=estimated"
    return ""


Folds = int | Mapping[str, int] | None  # for all datasets, or for some by name. None is LOSO.


def fit_to_all(method: Method, dataset: Dataset, execution: Execution) -> Fit:
    """Return the fit to a whole dataset, with the pre-training that it starts from."""
    fit = fit_on(method, dataset.require_sound().clips, execution)
    if not method.pretraining:
        return fit
    return replace(fit, parent=fit_on(method.pretraining, dataset.pretraining or dataset.clips, execution))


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
            placeholder_results(runs, hold_out),
        )
    train_missing(all_inner, how)
    chosen = []
    for (name, method, dataset, _), options in zip(runs, candidates, strict=True):
        chosen.append(winners(method, options, inner))
        if choices := Counter(fold.chosen for fold in chosen[-1] if fold.chosen).most_common():
            print(
                f"{dataset.title}: for {name}, inner folds chose",
                "; ".join(f"{each} in {count} folds" for each, count in choices),
            )
    trained = train_missing([fold for own in chosen for fold in own], how)
    return collect_results(runs, chosen, hold_out, every_epoch, trained)


def train(method: Method | str, dataset: Dataset, seed: int = 0, **execution: Any) -> Model:
    """Fit a method to a whole dataset. It has then seen every clip, so judge it with `evaluate`.

    Parameters
    ----------
    **execution
        As in `evaluate`.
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
    subjects : list of str
        Whose folds are wanted, as "dataset/subject". By default, all.
    folds : int
        As in `evaluate`.
    **execution
        As in `evaluate`.
    """
    how, wanted = Execution(**execution), set(dataset.subjects if subjects is None else subjects)
    if strangers := sorted(wanted - set(dataset.subjects)):
        raise UserError("; ".join(unknown("subject", name, dataset.subjects) for name in strangers))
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
    train_missing(fits, execution)


def _stop(fits: list[Fit], execution: Execution, guesses: pd.DataFrame | None = None) -> None:
    costs = estimate_costs(unfinished(fits), execution)
    raise DryRun(f"To train: {costs_in_words(costs)}", costs, guesses)
