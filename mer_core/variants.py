"""From what a user asks to evaluate to the runs that are made: each a named method on a dataset."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from mer_core.data.dataset import Dataset, combine
from mer_core.errors import Skipped, UserError
from mer_core.methods.au_only import AuOnly
from mer_core.methods.base import Method
from mer_core.methods.registry import method_named
from mer_core.results import Run
from mer_core.selection import Best, candidates_of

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
    for name in (name for name in names if names.count(name) > 1):
        raise UserError(f"two methods are called {name}: give a dict from names to methods")
    return named


def _check_together(datasets: list[Dataset]) -> None:
    titles = [dataset.title for dataset in datasets]
    for title in (title for title in titles if titles.count(title) > 1):
        raise UserError(f"{title} is given twice")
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
