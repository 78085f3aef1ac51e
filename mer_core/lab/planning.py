"""From what a user asks for to the fits that answer it: each variant on each dataset, fold by fold."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from mer_core.errors import UserError, unknown
from mer_core.lab import Skipped
from mer_core.lab.data.catalogue import dataset_name
from mer_core.lab.data.dataset import Dataset, combine
from mer_core.lab.data.people import shares_people
from mer_core.lab.run.execution import Execution
from mer_core.lab.run.fits import Fit, fit_on, samples_of
from mer_core.lab.run.keys import key_of
from mer_core.lab.selection import Best, candidates_of
from mer_core.lab.video.model import marks_of
from mer_core.loso import held_out_people
from mer_core.methods.base import Method
from mer_core.methods.baselines import AuOnly
from mer_core.methods.registry import method_named

Variant = Method | Best | str
FRAMES = "a dataset with frames, and only precomputed inputs were given"  # what a run may lack


Folds = int | Mapping[str, int] | None  # for all datasets, or for some by name. None is LOSO.


class Run(NamedTuple):
    """One variant on one dataset."""

    name: str
    method: Method | Best
    dataset: Dataset
    folds: int | None = None  # groups of subjects, in place of LOSO
    train_on: Dataset | None = None  # in place of folds
    training_people: int = 0  # in each fold; 0 is all


def as_method(method: Any) -> Method:
    if isinstance(method, str):
        return method_named(method)()
    if isinstance(method, type) and issubclass(method, Method):
        return method()
    if not isinstance(method, Method):
        raise UserError(f"{method!r} is not a method: wrap a network or an estimator as Custom(model=...)")
    return method


def require_dataset(data: object) -> None:
    if not isinstance(data, Dataset):
        raise UserError(f"give a dataset from open_dataset or Dataset.of(clips), not a {type(data).__name__}")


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
    for dataset in datasets:
        require_dataset(dataset)
    _check_together(datasets)
    runs = [
        Run(name, method, with_classes_of(method, dataset)) for dataset in datasets for name, method in named
    ]
    if not (possible := [run for run in runs if not lacks(run.method, run.dataset)]):
        raise Skipped(lacks(runs[0].method, runs[0].dataset))
    left_out = defaultdict(list)
    for name, method, dataset, *_ in runs:
        if lacking := lacks(method, dataset):
            left_out[dataset.title, lacking].append(name)
    for (title, lacking), names in left_out.items():
        if len(names) == 1:
            print(f"{names[0]} is left out on {title}: it needs {lacking}", file=sys.stderr)
        else:
            print(f"{'; '.join(names)} are left out on {title}: they need {lacking}", file=sys.stderr)
    return possible


def with_classes_of(method: Method | Best, dataset: Dataset) -> Dataset:
    """Return the dataset under the method's own classes, if it has any."""
    require_dataset(dataset)
    classes, *others = (candidate.class_of_label for candidate in candidates_of(method))
    if any(other != classes for other in others):
        raise UserError(f"the candidates of {method.title} do not have the same classes")
    if not classes or dataset.classes.keys() <= set(classes.values()):
        return dataset
    names = sorted(set(classes.values()))
    if strangers := sorted(dataset.classes.keys() - classes.keys()):
        raise UserError(
            f"{method.title} has no class for {', '.join(strangers)} of {dataset.title}: "
            f"with a protocol, map each label to {' or '.join(names)}, or leave it out"
        )
    return dataset.relabel(lambda clip: classes[clip.label], "as " + " / ".join(names))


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
    _require_unseen(method, whole, dataset)
    planned = [replace(whole.holding_out(people), number=at) for at, people in enumerate(groups)]
    if dataset.pretrains_across_sources:
        planned = list(map(_pretrained_on_other_sources, planned))
    return [fold.seeded(seed) for seed in seeds for fold in planned]


def _require_unseen(method: Method, fit: Fit, tested: Dataset) -> None:
    if fit.seen and (met := {clip.person for clip in tested if marks_of(clip) & fit.seen}):
        raise UserError(
            f"{method.title} starts from a model that was trained on {len(met)} of the test subjects, such "
            f"as {min(met)}: train that model on other people"
        )


def as_transfer(run: Run, train_on: Dataset) -> Run:
    """Return the run as one that trains on other data, which must have other people and the same classes."""
    if not isinstance(train_on, Dataset):
        raise UserError("train_on needs one dataset, from open_dataset or combine")
    if run.folds:
        raise UserError("train_on trains once, so folds would have no effect")
    tested, train_on = run.dataset, with_classes_of(run.method, train_on.require_sound())
    if lacking := lacks(run.method, train_on):
        raise UserError(f"{run.name} cannot train on {train_on.title}: it needs {lacking}")
    if tested.pretraining and tested.pretraining != train_on.pretraining:
        raise UserError("with train_on, call pretrained_on on the data that is trained on")
    if shares_people(tested, [*train_on, *train_on.pretraining]):
        raise UserError(
            f"{train_on.title} holds subjects or footage of {tested.title}: train on other people"
        )
    combine([train_on, tested]).require_sound()  # which refuses namesakes that may be one person
    if train_on.classes.keys() != tested.classes.keys() or len(tested.classes) < 2:
        raise UserError(
            f"{train_on.title} has the classes {', '.join(train_on.classes)}, and {tested.title} has "
            f"{', '.join(tested.classes)}: give both the same two or more with a protocol, such as megc"
        )
    return run._replace(train_on=train_on)


def plan_transfer(
    method: Method, dataset: Dataset, train_on: Dataset, seeds: Iterable[int], execution: Execution
) -> list[Fit]:
    """Return for each seed one fit to `train_on`, which predicts the whole dataset."""
    whole = fit_to_all(method, train_on, execution)
    _require_unseen(method, whole, dataset)
    held_out = samples_of(method, dataset.clips, execution)
    if held_out[0].inputs.shape != whole.training[0].inputs.shape:
        raise UserError(f"the inputs of {dataset.title} and {train_on.title} differ in shape")
    return [replace(whole, held_out=held_out).seeded(seed) for seed in seeds]


def with_fewer_people(fold: Fit, count: int) -> Fit:
    """Return the fold with `count` of its training people. Those of a smaller count are always among them.

    They are drawn by the seed and their clips' content, so labels and names have no say.
    """
    ranks: dict[str, str] = {}
    for sample in fold.training:
        ranks.setdefault(sample.clip.person, key_of(fold.seed, sample.clip.digest))
    if count > len(ranks):
        raise UserError(f"training_people is {count}, and {fold.name} has only {len(ranks)} to train on")
    left_out = sorted(ranks, key=ranks.__getitem__)[count:]
    return replace(fold.holding_out(left_out), held_out=fold.held_out)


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
