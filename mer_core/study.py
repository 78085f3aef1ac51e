"""What a notebook works with: its params, its datasets, and the runs on them."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from mer_core.data.clips import Clip
from mer_core.data.dataset import Dataset
from mer_core.data.demo.writer import write_demo
from mer_core.data.reading import read_datasets
from mer_core.errors import UserError
from mer_core.evaluation import runner
from mer_core.evaluation.fingerprint import code_key, key_of
from mer_core.evaluation.folds import Fold, leave_one_subject_out
from mer_core.evaluation.inputs import prepare
from mer_core.evaluation.store import stored_folder
from mer_core.evaluation.survey import survey
from mer_core.methods.base import Method
from mer_core.params import Params, notebook_params
from mer_core.reporting.faces import FacePolicy, Gallery
from mer_core.reporting.templating import render


class Study:
    def __init__(self, params: Params) -> None:
        """Opens and checks the data, so that every mistake shows before any training."""
        self.params = params
        self.datasets = self._open_datasets()
        self.faces = FacePolicy(self.datasets, params.show_subjects, params.barred_subjects)

    @classmethod
    def from_notebook(cls, namespace: Mapping[str, Any]) -> Self:
        return cls(notebook_params(namespace))

    def _open_datasets(self) -> list[Dataset]:
        found = read_datasets(self.params.data or [self._demo_folder()], self.params.reading)
        datasets = [survey(dataset, self.params) for dataset in found]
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

    def plan(self, method: Method, dataset: Dataset) -> list[Fold]:
        """The params' own method keeps its weights, so that Grad-CAM need not train it again."""
        is_main = method in dict(self.params).values()
        return leave_one_subject_out(
            method, dataset, range(self.params.seeds), self.params, keep_weights=is_main
        )

    def evaluate(self, variants: Mapping[str, Method]) -> pd.DataFrame:
        """Leave-one-subject-out predictions of each variant on each dataset: a row per clip and seed.

        `run_on` is the dataset's title, and `reported_as` the name under which papers report on it.
        """
        runs = [
            (name, dataset, self.plan(method, dataset))
            for dataset in self.filmed
            for name, method in variants.items()
        ]
        runner.run([fold for *_, folds in runs for fold in folds], self.params)
        tables = [
            runner.predictions(folds).assign(
                variant=name, run_on=dataset.title, reported_as=dataset.reported_as
            )
            for name, dataset, folds in runs
        ]
        return pd.concat(tables, ignore_index=True)

    def fold_models(self, method: Method) -> list[Fold]:
        """The first seed's folds on every dataset, trained and with their weights kept."""
        folds = [
            fold
            for dataset in self.filmed
            for fold in leave_one_subject_out(method, dataset, [0], self.params, keep_weights=True)
        ]
        runner.run(folds, self.params)
        return folds

    def inputs(self, method: Method) -> dict[str, np.ndarray]:
        """Each dataset's title to the method's inputs, (clips, ...)."""
        return {
            dataset.title: np.stack(
                [sample.inputs for sample in prepare(method.inputs, dataset.clips, self.params)]
            )
            for dataset in self.filmed
        }

    def portray(
        self, picture: Callable[[Clip], np.ndarray], examples: int = 1, clips_each: int | None = None
    ) -> Gallery:
        """`picture` of each class of each dataset, as far as the face policy lets it be seen.

        That is `examples` clips of subjects who may be shown, or else an average that takes at most
        `clips_each` clips from a subject.
        """
        return {
            dataset.title: self.faces.portray(dataset, picture, examples, clips_each, self.params)
            for dataset in self.filmed
        }

    def _repr_html_(self) -> str:
        return render("study.html", params=self.params, datasets=self.datasets, shown=self.faces.shown)

    def __repr__(self) -> str:
        return "\n".join([f"Params: {self.params.name}", *map(repr, self.datasets)])
