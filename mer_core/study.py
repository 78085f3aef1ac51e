"""What a notebook works with: its params, its datasets, and the runs on them."""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from mer_core.corpus import PAPERS, Corpus
from mer_core.data.clips import Clip
from mer_core.data.dataset import Dataset
from mer_core.errors import DryRun, Skipped
from mer_core.evaluation.folds import Fit, Fold, fit_on, leave_one_out, whole_fold
from mer_core.evaluation.inputs import prepare
from mer_core.evaluation.results import predictions, trained_with
from mer_core.evaluation.runner import Run
from mer_core.evaluation.selection import Best, choose, with_controls
from mer_core.inference.model import Model
from mer_core.methods.base import Method, Pretraining
from mer_core.params import Params, notebook_params
from mer_core.reporting import attachments
from mer_core.reporting.faces import FEWEST_IN_AVERAGE, FacePolicy, Gallery
from mer_core.reporting.templating import render

_LIGHT_BYTES = 20e6  # weights this small are kept for every fold
_NEEDS_FRAMES = "a dataset with frames, and only precomputed inputs were given"


class Study:
    def __init__(
        self,
        params: Params,
        paper: str | None = None,
        protocol: str | None = None,
        composite: bool = False,
        hold_frames: bool = True,
    ) -> None:
        """A `paper` takes its own datasets, under `protocol` unless the params name another."""
        self.params, self._papers = params, [paper] if paper else list(PAPERS)
        self.corpus = Corpus(params, protocol, hold_frames)
        self.datasets = self.corpus.datasets(paper, composite)
        self.faces = FacePolicy(self.corpus.given, params.show_subjects, params.barred_subjects)
        if paper and composite:
            self.datasets = [each for each in self.datasets if len({clip.dataset for clip in each}) > 1]
            if not self.datasets:
                raise Skipped("at least two of SMIC-HS, CASME II and SAMM")

    @classmethod
    def from_notebook(
        cls, namespace: Mapping[str, Any], paper: str | None = "dual-branch", **options: Any
    ) -> Self:
        return cls(notebook_params(namespace), paper, **options)

    @cached_property
    def filmed(self) -> list[Dataset]:
        """The datasets that have frames, unlike precomputed inputs."""
        if not (datasets := [dataset for dataset in self.datasets if dataset[0].footage]):
            raise Skipped(_NEEDS_FRAMES)
        return datasets

    def usable_by(self, method: Method | Best) -> list[Dataset]:
        return [dataset for dataset in self.datasets if _suits(method, dataset)]

    def _kept_subjects(self, method: Method, dataset: Dataset) -> list[str]:
        if named := self.params.keep.folds:
            return [person for person in dataset.subjects if self.faces.names(named, person)]
        light = method.weight_bytes < _LIGHT_BYTES
        return dataset.subjects if light else self.faces.sitters(dataset, FEWEST_IN_AVERAGE)

    def _folds(self, method: Method, dataset: Dataset, keep: bool, hold_out: str = "subject") -> list[Fold]:
        kept, others = (
            self._kept_subjects(method, dataset) if keep else [],
            self.corpus.pretraining_clips(dataset),
        )
        return leave_one_out(method, dataset, range(self.params.seeds), self.params, kept, others, hold_out)

    def plan(
        self, method: Method | Best, dataset: Dataset, name: str = "", hold_out: str = "subject"
    ) -> list[Fold]:
        """A variant's folds, keeping the weights that the params ask for. `Best` trains its inner ones."""

        def folds_of(candidate: Method) -> list[Fold]:
            is_own = any(candidate == value for _, value in self.params)
            keep = {name, candidate.name if is_own else name} & set(self.params.keep.variants)
            return self._folds(candidate, dataset, bool(keep), hold_out)

        return choose(method, folds_of, self.train)

    def train(self, folds: Sequence[Fold], wanted: Sequence[Fit[Pretraining]] = ()) -> None:
        run = Run(folds, self.params, self.params.keep.pretraining, wanted)
        if self.params.dry_run:
            print(run.estimate(), file=sys.stderr)
            raise DryRun
        run.start()
        if attachments.wanted():
            attachments.note_training(trained_with(folds))

    def evaluate(self, variants: Mapping[str, Method | Best]) -> pd.DataFrame:
        """Leave-one-subject-out predictions of each variant on each dataset: a row per clip and seed.

        `run_on` is the dataset's title, and `reported_as` the name under which papers report on it.
        An oracle is named as one, is joined by its control, and runs only where units are annotated.
        """
        runs = [
            (name, dataset, self.plan(method, dataset, name))
            for dataset in self.datasets
            for name, method in with_controls(variants).items()
            if _suits(method, dataset)
        ]
        if not runs:
            raise Skipped("annotated action units" if self.datasets[0][0].footage else _NEEDS_FRAMES)
        self.train([fold for *_, folds in runs for fold in folds])
        tables = [
            predictions(folds).assign(variant=name, run_on=dataset.title, reported_as=dataset.reported_as)
            for name, dataset, folds in runs
        ]
        return pd.concat(tables, ignore_index=True)

    def fold_models(self, method: Method) -> list[Fold]:
        """The first seed's folds whose weights the params keep, trained."""
        folds = [
            fold for each in self.filmed for fold in self._folds(method, each, True) if fold.keep_weights
        ]
        self.train(folds)
        return folds

    def model(self, method: Method, dataset: Dataset, seed: int = 0) -> Model:
        """Fitted to the whole dataset, for use on other video."""
        fold = whole_fold(method, dataset, seed, self.params, self.corpus.pretraining_clips(dataset))
        self.train([fold])
        return Model.of(fold.fit, dataset)

    def pretrain_apart(
        self, stages: Sequence[Pretraining]
    ) -> list[tuple[str, list[Clip], list[Fit[Pretraining]]]]:
        """Per dataset: its title, a few held-out subjects' clips, and each stage trained without them."""
        splits = []
        for dataset in self.filmed:
            share = len(dataset.subjects) // (3 if dataset.synthetic else 2)
            held_out = self.faces.sitters(dataset, min(FEWEST_IN_AVERAGE, share) or 1)
            # A decoder can echo the faces that it was trained on, so barred ones stay out.
            rest = [clip for clip in dataset if clip.person not in held_out and not self.faces.bars(clip)]
            if held_out and rest:
                clips = self.corpus.pretraining_clips(dataset) or rest
                fits = [fit_on(stage, clips, self.params) for stage in stages]
                splits.append((dataset.title, [clip for clip in dataset if clip.person in held_out], fits))
        self.train([], [fit for *_, fits in splits for fit in fits])
        return splits

    def inputs(self, method: Method) -> dict[str, np.ndarray]:
        """Each dataset's title to the method's inputs, (clips, ...)."""
        return {
            dataset.title: np.stack(
                [each.inputs for each in prepare(method.inputs, dataset.clips, self.params)]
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
        return {
            dataset.title: self.faces.portray(dataset, picture, examples, clips_each, self.params)
            for dataset in self.datasets
        }

    def _repr_html_(self) -> str:
        pools = {
            dataset.title: sorted({clip.origin for clip in self.corpus.pretraining_clips(dataset)})
            for dataset in self.datasets
        }
        return render(
            "study.html",
            params=self.params,
            datasets=self.datasets,
            lacking=self.corpus.lacks(PAPERS[self._papers[-1]]),
            shown=self.faces.shown,
            methods=[self.params.method(paper) for paper in self._papers],
            pools=pools,
        )

    def __repr__(self) -> str:
        return "\n".join([f"Params: {self.params.name}", *map(repr, self.datasets)])


def _suits(method: Method | Best, dataset: Dataset) -> bool:
    """Precomputed inputs suit only some methods, and an oracle needs annotated action units."""
    candidates = method.candidates if isinstance(method, Best) else [method]
    if any(each.inputs.needs_frames for each in candidates) and not all(clip.footage for clip in dataset):
        return False
    return not method.oracle or all(clip.units is not None for clip in dataset)
