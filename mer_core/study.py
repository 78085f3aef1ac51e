"""What a notebook works with: its params, its datasets, and the runs on them."""

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from mer_core.data.clips import Clip
from mer_core.data.dataset import Dataset, combine
from mer_core.data.demo.writer import write_demo
from mer_core.data.reading import Reading, read_datasets
from mer_core.errors import DryRun, UserError
from mer_core.evaluation.fingerprint import code_key, key_of
from mer_core.evaluation.folds import Fit, Fold, fit_on, leave_one_out, shares_people
from mer_core.evaluation.inputs import prepare
from mer_core.evaluation.results import ORACLE, predictions
from mer_core.evaluation.runner import Run
from mer_core.evaluation.selection import Best, choose
from mer_core.evaluation.store import stored_folder
from mer_core.evaluation.survey import survey
from mer_core.methods.base import Method, Pretraining
from mer_core.params import OTHERS, Params, notebook_params
from mer_core.reporting.faces import FEWEST_IN_AVERAGE, FacePolicy, Gallery, Portrait
from mer_core.reporting.templating import render

_PAPERS = {
    "dual-branch": ("casme2", "smic"),
    "madfn": ("smic", "casme2", "samm"),
}  # and the datasets they use
_LIGHT_BYTES = 20e6  # weights this small are kept for every fold


class Study:
    def __init__(
        self, params: Params, paper: str | None = None, protocol: str | None = None, composite: bool = False
    ) -> None:
        """Opens and checks the data, so that every mistake shows before any training.

        Of the licensed datasets, a `paper` takes those that it uses, under `protocol` unless the params
        name another. With none of those given, it takes the rest.
        """
        self.params, self.papers = params, [paper] if paper else list(_PAPERS)
        self._given = self._open(params.data or [self._demo_folder()], params.reading, protocol)
        self.faces = FacePolicy(self._given, params.show_subjects, params.barred_subjects)
        if paper:
            used = [
                dataset for name in _PAPERS[paper] for dataset in self._given if dataset.reported_as == name
            ]
            rest = [dataset for dataset in self._given if not (used and dataset.reported_as)]
            self.datasets = [*([combine(used)] if composite and used else used), *rest]
        else:
            self.datasets = [combine(self._given)] if composite else self._given
        paths = [path for path in params.pretrain_on if path != OTHERS]
        self._outside = [
            clip
            for dataset in self._open(
                paths, Reading(cropped=params.reading.cropped is True, fps=params.reading.fps), None
            )
            for clip in dataset
        ]

    @classmethod
    def from_notebook(
        cls, namespace: Mapping[str, Any], paper: str | None = "dual-branch", **options: Any
    ) -> Self:
        return cls(notebook_params(namespace), paper, **options)

    def _open(self, paths: Sequence[Path | str], reading: Reading, protocol: str | None) -> list[Dataset]:
        datasets = [survey(dataset, self.params) for dataset in read_datasets(paths, reading, protocol)]
        if faults := [dataset.faults() for dataset in datasets if dataset.faults()]:
            raise UserError("\n".join(faults))
        titles = [dataset.title for dataset in datasets]
        if twice := [title for title in titles if titles.count(title) > 1]:
            raise UserError(f"{twice[0]} is given twice")
        return datasets

    def _demo_folder(self) -> Path:
        key = key_of(code_key(write_demo.__module__), self.params.demo.model_dump())
        return stored_folder(f"demo/{key}", lambda folder: write_demo(folder, self.params.demo))

    @cached_property
    def filmed(self) -> list[Dataset]:
        """The datasets that have frames, unlike precomputed inputs."""
        if not (datasets := [dataset for dataset in self.datasets if dataset[0].footage]):
            raise UserError("this notebook needs frames, and only precomputed inputs were given")
        return datasets

    def usable_by(self, method: Method | Best) -> list[Dataset]:
        """Precomputed inputs suit only some methods, and an oracle needs annotated action units."""
        candidates = method.candidates if isinstance(method, Best) else [method]
        needs_frames = any(candidate.inputs.needs_frames for candidate in candidates)
        return [
            dataset
            for dataset in self.datasets
            if all(
                (clip.footage or not needs_frames) and (clip.units is not None or not method.oracle)
                for clip in dataset
            )
        ]

    def pretraining_clips(self, dataset: Dataset) -> list[Clip]:
        """Other people's clips to pre-train on once; none if each fold pre-trains on its own subjects."""
        clips = list(self._outside)
        # Only the licensed datasets are known to have filmed different people.
        if OTHERS in self.params.pretrain_on and dataset.reported_as:
            others = [
                other for other in self._given if other.reported_as and not shares_people(other, dataset)
            ]
            clips += [clip for other in others for clip in other]
        return clips

    def _kept_subjects(self, method: Method, dataset: Dataset) -> list[str]:
        if named := self.params.keep.folds:
            return [person for person in dataset.subjects if self.faces.names(named, person)]
        return (
            dataset.subjects
            if method.weight_bytes < _LIGHT_BYTES
            else self.faces.sitters(dataset, FEWEST_IN_AVERAGE)
        )

    def plan(
        self, method: Method | Best, dataset: Dataset, name: str = "", hold_out: str = "subject"
    ) -> list[Fold]:
        """A variant's folds, keeping the weights that the params ask for. `Best` trains its inner ones."""

        def folds_of(candidate: Method) -> list[Fold]:
            is_own = any(candidate == value for _, value in self.params)
            wanted = {name, candidate.name if is_own else name} & set(self.params.keep.variants)
            kept = self._kept_subjects(candidate, dataset) if wanted else []
            seeds, others = range(self.params.seeds), self.pretraining_clips(dataset)
            return leave_one_out(candidate, dataset, seeds, self.params, kept, others, hold_out)

        return choose(method, folds_of, self.train)

    def train(self, folds: Sequence[Fold], wanted: Sequence[Fit[Pretraining]] = ()) -> None:
        run = Run(folds, self.params, self.params.keep.pretraining, wanted)
        if self.params.dry_run:
            print(run.estimate(), file=sys.stderr)
            raise DryRun
        run.start()

    def evaluate(self, variants: Mapping[str, Method | Best]) -> pd.DataFrame:
        """Leave-one-subject-out predictions of each variant on each dataset: a row per clip and seed.

        `run_on` is the dataset's title, and `reported_as` the name under which papers report on it.
        An oracle is named as one, is joined by its control, and runs only where units are annotated.
        """
        controls = {
            each.name: each
            for method in variants.values()
            if (each := method.control) and each not in variants.values()
        }
        named = {
            name.removesuffix(ORACLE) + ORACLE if method.oracle else name: method
            for name, method in [*variants.items(), *controls.items()]
        }
        runs = [
            (name, dataset, self.plan(method, dataset, name))
            for dataset in self.datasets
            for name, method in named.items()
            if any(dataset is usable for usable in self.usable_by(method))
        ]
        if not runs:
            raise UserError(
                "this needs frames, or annotated action units, that none of the given datasets has"
            )
        self.train([fold for *_, folds in runs for fold in folds])
        tables = [
            predictions(folds).assign(variant=name, run_on=dataset.title, reported_as=dataset.reported_as)
            for name, dataset, folds in runs
        ]
        return pd.concat(tables, ignore_index=True)

    def fold_models(self, method: Method) -> list[Fold]:
        """The first seed's folds whose weights the params keep, trained."""
        folds = []
        for dataset in self.filmed:
            kept = self._kept_subjects(method, dataset)
            planned = leave_one_out(method, dataset, [0], self.params, kept, self.pretraining_clips(dataset))
            folds += [fold for fold in planned if fold.keep_weights]
        self.train(folds)
        return folds

    def pretrain_apart(
        self, stages: Sequence[Pretraining]
    ) -> list[tuple[str, list[Clip], list[Fit[Pretraining]]]]:
        """Per dataset: its title, a few held-out subjects' clips, and each stage trained without them."""
        splits = []
        for dataset in self.filmed:
            held_out = self.faces.sitters(
                dataset, min(FEWEST_IN_AVERAGE, len(dataset.subjects) // (3 if dataset.synthetic else 2)) or 1
            )
            # A decoder can echo the faces that it was trained on, so barred ones stay out.
            rest = [clip for clip in dataset if clip.person not in held_out and not self.faces.bars(clip)]
            if held_out and rest:
                fits = [
                    fit_on(stage, self.pretraining_clips(dataset) or rest, self.params) for stage in stages
                ]
                splits.append((dataset.title, [clip for clip in dataset if clip.person in held_out], fits))
        self.train([], [fit for *_, fits in splits for fit in fits])
        return splits

    def inputs(self, method: Method) -> dict[str, np.ndarray]:
        """Each dataset's title to the method's inputs, (clips, ...)."""
        return {
            dataset.title: np.stack(
                [sample.inputs for sample in prepare(method.inputs, dataset.clips, self.params)]
            )
            for dataset in self.filmed
        }

    def portray(
        self,
        picture: Callable[[Clip], np.ndarray] | Mapping[Clip, np.ndarray],
        examples: int = 1,
        clips_each: int | None = None,
    ) -> Gallery:
        """A picture of each class of each dataset, as far as the face policy lets it be seen.

        That is `examples` clips of subjects who may be shown, or else an average that takes at most
        `clips_each` clips from a subject. `picture` draws any clip, or holds the pictures of some.
        """
        gallery = {}
        for dataset in self.datasets:
            if not dataset[0].footage:
                gallery[dataset.title] = [Portrait("all classes", "precomputed, so no frames", None)]
                continue
            clips: Collection[Clip] = [clip for clip in dataset if callable(picture) or clip in picture]
            draw = picture if callable(picture) else picture.__getitem__
            by_class = len(clips) == len(dataset)
            gallery[dataset.title] = self.faces.portray(
                clips, draw, examples, clips_each, self.params, by_class
            )
        return gallery

    def _repr_html_(self) -> str:
        pools = {
            dataset.title: sorted({clip.origin for clip in self.pretraining_clips(dataset)})
            for dataset in self.datasets
        }
        methods = [self.params.method(paper) for paper in self.papers]
        return render(
            "study.html",
            params=self.params,
            datasets=self.datasets,
            shown=self.faces.shown,
            methods=methods,
            pools=pools,
        )

    def __repr__(self) -> str:
        return "\n".join([f"Params: {self.params.name}", *map(repr, self.datasets)])
