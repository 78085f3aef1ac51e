"""What a notebook works with: its params, its datasets, and the runs on them."""

import sys
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from mer_core.clips import Clip
from mer_core.errors import UserError
from mer_core.lab import DryRun, Skipped
from mer_core.lab.data.catalogue import CATALOGUE, dataset_title, people_of
from mer_core.lab.data.dataset import COMPOSITE, Dataset, combine
from mer_core.lab.data.demo import write_demo, write_recording
from mer_core.lab.data.described import recognise
from mer_core.lab.data.footage import open_footage
from mer_core.lab.data.inspection import as_inspected, inspect_clip, is_generated
from mer_core.lab.data.reading import Reading
from mer_core.lab.evaluation import evaluate, finish, fold_models, train
from mer_core.lab.notebook_params import notebook_params
from mer_core.lab.notebooks import project_folder
from mer_core.lab.params import OTHERS, WHOLE_CLIPS, Params, Recording
from mer_core.lab.planning import FRAMES, Variant, as_method, check_folds, folds_for, lacks, pretrains
from mer_core.lab.report import attachments
from mer_core.lab.report.attachments import render
from mer_core.lab.report.faces import (
    FEWEST_IN_AVERAGE,
    FacePolicy,
    Gallery,
    NeutralRows,
    Pictures,
    find_people,
    identity,
    with_neutral_ids,
)
from mer_core.lab.report.provenance import overrides
from mer_core.lab.report.tables import csv_text
from mer_core.lab.run.fits import Fit, fit_on
from mer_core.lab.run.inputs import prepare
from mer_core.lab.run.keys import code_key, key_of
from mer_core.lab.run.opening import examine
from mer_core.lab.run.store import stored_folder
from mer_core.lab.selection import Best, candidates_of
from mer_core.lab.video.model import Model
from mer_core.methods.base import Inputs, Method, Pretraining

PAPERS = {"dual-branch": ("casme2", "smic"), "madfn": COMPOSITE}  # and their datasets


class Corpus:
    def __init__(self, params: Params, protocol: str | None, neutral_ids: bool) -> None:
        """Open all the data and check it together, so that every mistake shows before any training."""
        self._params = params
        given = examine(params.data or [self._demo_folder()], params.reading, params, protocol=protocol)
        combine(given).require_sound()
        outside = self._open_outside(given)
        self.faces = FacePolicy([*given, *outside], params.show_subjects, params.barred_subjects)
        new_ids: dict[str, str] = {}
        kept = find_people("keep.folds", params.keep.folds, given)
        kept_folds = {person for each in given for person in each.subjects if identity(person) in kept}
        if neutral_ids:
            renamed, new_ids = with_neutral_ids([*given, *outside])
            given, outside = renamed[: len(given)], renamed[len(given) :]
            self.faces.rename(new_ids)
        self.kept_folds = {new_ids.get(person, person) for person in kept_folds}
        self.given, self.outside = given, [clip for dataset in outside for clip in dataset]
        self.neutral_rows = NeutralRows(given, params.show_names, are_neutral=neutral_ids)
        self._chosen: dict[tuple[str | None, bool], list[Dataset]] = {}
        check_folds(given, params.folds)
        if set(params.brief) != {WHOLE_CLIPS} and not any(dataset.has_frames for dataset in given):
            raise UserError("brief cuts frames, and only precomputed inputs were given")

    def _open_outside(self, given: Sequence[Dataset]) -> list[Dataset]:
        """Open the datasets of `pretrain_on`, which must hold other people."""
        reading = self._params.reading
        if not (paths := [path for path in self._params.pretrain_on if path != OTHERS]):
            return []
        options = Reading(cropped=reading.cropped is True, fps=reading.fps, subjects=reading.subjects)
        outside = examine(paths, options, self._params, fps_is_shared=True)
        combine(given).pretrained_on(combine(outside).require_sound())
        return outside

    def _demo_folder(self) -> Path:
        key = key_of(code_key(write_demo.__module__), self._params.demo.model_dump())
        return stored_folder("demo", key, lambda folder: write_demo(folder, self._params.demo))

    def datasets(self, paper: str | None, composite: bool) -> list[Dataset]:
        """Return the datasets that a paper's notebooks run on, each with the clips that it pre-trains on.

        A paper takes its own licensed datasets, or the other licensed ones if none of its own is given.
        It always takes public data and the user's own. Without a paper, all datasets count. One with frames
        comes at each length that `brief` gives.
        """
        if (paper, composite) not in self._chosen:
            whole = map(self._with_pretraining, self._uncut(paper, composite))
            self._chosen[paper, composite] = [each for dataset in whole for each in self._cuts(dataset)]
        return list(self._chosen[paper, composite])

    def _cuts(self, dataset: Dataset) -> list[Dataset]:
        if not any(clip.footage for clip in dataset):
            return [dataset]
        lengths = dict.fromkeys(self._params.brief)
        return [dataset if seconds == WHOLE_CLIPS else dataset.brief(float(seconds)) for seconds in lengths]

    def _uncut(self, paper: str | None, composite: bool) -> list[Dataset]:
        datasets = self.given
        if paper:
            licensed = [dataset for dataset in self.given if _is_licensed(dataset)]
            used = [dataset for name in PAPERS[paper] for dataset in licensed if _known_name(dataset) == name]
            own = [dataset for dataset in self.given if dataset not in licensed]
            datasets = [*([combine(used)] if composite and used else used or licensed), *own]
        elif composite:
            datasets = [combine(datasets)]
        if paper and composite:
            datasets = [each for each in datasets if len({clip.dataset for clip in each}) > 1]
            if not datasets:
                raise Skipped("at least two of SMIC-HS, CASME II and SAMM")
        return datasets

    def lacks(self, names: Sequence[str]) -> list[str]:
        """Return the titles of those of these licensed datasets that were not given."""
        given = {clip.dataset for dataset in self.given for clip in dataset}
        return [dataset_title(name) for name in names if name not in given]

    def _with_pretraining(self, dataset: Dataset) -> Dataset:
        # Only the catalogue's datasets are known to have filmed different people.
        filmed = {people_of(clip.dataset) for clip in dataset}
        if OTHERS not in self._params.pretrain_on or not filmed <= CATALOGUE.keys():
            return dataset.pretrained_on(self.outside) if self.outside else dataset
        others = [each for each in self.given if people_of(_known_name(each)) not in {"", *filmed}]
        if clips := self.outside + [clip for other in others for clip in other]:
            return dataset.pretrained_on(clips)
        return replace(dataset, pretrains_across_sources=True)

    def recording(self) -> Recording:
        """Return the params of the long recording. With no data at all, it is the demo's."""
        settings, seed = self._params.recording, self._params.demo.seed
        if settings.path:
            return settings
        if settings.truth:
            raise UserError("recording.truth needs recording.path, the video that it describes")
        if self._params.data:
            raise Skipped("a long video, given with --set recording.path=FILE")
        key = key_of(code_key(write_recording.__module__), seed)
        folder = stored_folder("demo", key, lambda folder: write_recording(folder, seed))
        return settings.but(path=folder / "recording.avi", truth=folder / "truth.csv", show_face=True)

    def may_show_recording(self) -> tuple[bool, str]:
        """Return whether its face may be shown, and with what mark. A licensed one goes by its subject."""
        settings = self.recording()
        known = recognise(Path(str(settings.path)).expanduser().absolute())
        clips = [Clip(name, folder.subject or "unknown", "", "") for name, folder in known.items()]
        if not clips:
            return settings.show_face, ""
        return self.faces.may_show(clips[0]), self.faces.credit_for(clips[0])


def _is_licensed(dataset: Dataset) -> bool:
    return bool(name := _known_name(dataset)) and not CATALOGUE[name].public


def _known_name(dataset: Dataset) -> str:
    (source,) = dataset.sources
    return source.name if source.description and source.name in CATALOGUE else ""


_LIGHT_BYTES = 20e6  # weights this small are kept for every fold
_OPENED: dict[object, Corpus] = {}  # the notebooks that share a kernel of `mer report` read the data once


@dataclass(frozen=True)
class Pretrained:
    """Pre-training on some people, to be tried on others."""

    dataset: Dataset
    held_out: list[Clip]
    trained_on: list[Clip]
    networks: list[Any]  # one for each stage

    @property
    def may_be_shown(self) -> bool:
        """A decoder that learned from only a few real people paints their faces."""
        people = {clip.person for clip in self.trained_on}
        return all(clip.generated for clip in self.trained_on) or len(people) >= FEWEST_IN_AVERAGE


class Study:
    """A notebook's params and datasets. It fills them in for `evaluate`, `train` and `fold_models`.

    Parameters
    ----------
    paper : "dual-branch", "madfn" or None
        Of the licensed datasets given, a paper takes only its own. None takes all.
    protocol : str
        The protocol for CASME II, SMIC and SAMM, unless the params name one.
    composite : bool
        Whether to join the datasets into one.
    neutral_ids : bool
        Whether your own subjects and clips get neutral ids.

    Attributes
    ----------
    params : Params
    datasets : list of Dataset
    """

    def __init__(
        self,
        params: Params,
        paper: str | None = None,
        protocol: str | None = None,
        composite: bool = False,
        neutral_ids: bool = False,
    ) -> None:
        self.params, self._paper = params, paper
        opened = _OPENED if attachments.mode else {}
        key = params.model_dump_json(exclude={"dry_run", "notebook"}), protocol, neutral_ids
        if key not in opened:
            opened[key] = Corpus(params, protocol, neutral_ids)
        self.corpus = opened[key]
        self.faces = self.corpus.faces
        self.datasets = self.corpus.datasets(paper, composite)

    @classmethod
    def from_notebook(
        cls, namespace: MutableMapping[str, Any], paper: str | None = "dual-branch", **options: Any
    ) -> Self:
        """Start a notebook: read its parameters cell, and open and check its data.

        Parameters
        ----------
        namespace : dict
            The notebook's `globals()`.
        paper : "dual-branch", "madfn" or None
            Of the licensed datasets given, a paper takes only its own. None takes all.
        **options
            `protocol`, for CASME II, SMIC and SAMM unless the params name one, and `composite=True`, which
            joins the datasets into one.
        """
        from mer_core.lab.report.figures import set_up

        params = notebook_params(namespace)
        if (folder := project_folder()) and str(folder) not in sys.path:
            sys.path.append(str(folder))  # for a method file beside the notebooks' folder
        if "get_ipython" in namespace:
            set_up(namespace["get_ipython"]())
        return cls(params, paper, neutral_ids=not params.show_names, **options)

    @property
    def with_frames(self) -> list[Dataset]:
        """The datasets that have frames. If there is none, the notebook is skipped."""
        if not (datasets := [dataset for dataset in self.datasets if dataset.has_frames]):
            raise Skipped(FRAMES)
        return datasets

    @property
    def with_whole_clips(self) -> list[Dataset]:
        """Those of `with_frames` that are not cut brief. If all are cut, it is all of them."""
        return [dataset for dataset in self.with_frames if not dataset.brief_seconds] or self.with_frames

    @property
    def without_micro_expressions(self) -> list[str]:
        """The titles of the sources whose faces are known to show larger expressions."""
        descriptions = [source.description for dataset in self.datasets for source in dataset.sources]
        return sorted({each.title for each in descriptions if each and not each.micro_expressions})

    def evaluate(
        self,
        variants: Variant | Iterable[Variant] | Mapping[str, Variant],
        datasets: Dataset | Iterable[Dataset] | None = None,
        **options: Any,
    ) -> pd.DataFrame:
        """Predict every clip with a model that never saw its subject, and return a row for each.

        Parameters
        ----------
        variants : a method, a built-in method's name, or a list or dict of them
            A name stands for that method under the params. A dict's keys name the rows of tables.
        datasets : Dataset, or a list of them
            By default `study.datasets`. Each is evaluated by itself.
        **options
            `seeds`, `folds` and `workers` come from the params unless they are given here. The others are
            `hold_out`, `every_epoch`, `train_on` and `training_people`, as in `mer_core.evaluate`.
        """
        if isinstance(variants, Mapping):
            variants = {name: self._resolved(each) for name, each in variants.items()}
            methods = list(variants.values())
        else:
            listed = variants if isinstance(variants, list | tuple) else [variants]
            variants = methods = list(map(self._resolved, listed))
        datasets = [self._as_used_by(methods, dataset) for dataset in self._listed(datasets)]
        folds = self.params.folds
        if isinstance(folds, dict):  # it may also name datasets that only other notebooks use
            folds = {name: count for name, count in folds.items() if any(d.is_called(name) for d in datasets)}
        if isinstance(train_on := options.get("train_on"), Dataset):
            # The params' `pretrain_on` may take the other datasets given, which here are the tested ones.
            tested = {clip.person for dataset in datasets for clip in dataset}
            train_on = self._as_used_by(methods, train_on)
            others = tuple(clip for clip in train_on.pretraining if clip.person not in tested)
            options["train_on"], folds = replace(train_on, pretraining=others), None
            datasets = [replace(dataset, pretraining=()) for dataset in datasets]
        options = {
            "seeds": self.params.seeds,
            "folds": folds,
            "keep_weights": self._keeps,
            **self.params.execution(),
            **options,
        }
        results = self._planning(lambda: evaluate(variants, datasets, **options))
        candidates = [each for method in methods for each in candidates_of(method)]
        for dataset in datasets:
            ran = [each for each in candidates if isinstance(each, Method) and not lacks(each, dataset)]
            if any(method.changes().keys() - method.left_open for method in self._note(*ran)):
                # A row's name stands for other settings than in the paper.
                results.loc[results["data"] == dataset.title, "as_published"] = False
        if notes := results.attrs.get("notes"):
            attachments.note(trained=sorted(notes.trained_with))
        if attachments.files_wanted():
            attachments.note(predictions=[csv_text(self.corpus.neutral_rows(results))])
        return results

    def train(self, method: Method | str, dataset: Dataset, seed: int = 0) -> Model:
        """Call `mer_core.train` with our workers. A name stands for that method under our params."""
        method = as_method(self._resolved(method))
        self._note(method)
        dataset = self._as_used_by([method], dataset)
        return self._planning(lambda: train(method, dataset, seed, **self.params.execution()))

    def fold_models(
        self, method: Method | str, datasets: Dataset | Iterable[Dataset] | None = None
    ) -> list[Model]:
        """Return the first seed's fold models on each dataset: all of them, or of a large model five."""
        method, datasets = as_method(self._resolved(method)), self._listed(datasets) or self.datasets
        self._note(method)
        if not (usable := [dataset for dataset in datasets if not lacks(method, dataset)]):
            raise Skipped(lacks(method, datasets[0]))
        execution = self.params.execution()
        return self._for_each(
            usable,
            lambda dataset: fold_models(
                method,
                self._as_used_by([method], dataset),
                self._kept_subjects(method, dataset),
                folds=folds_for(dataset, self.params.folds),
                **execution,
            ),
        )

    def pretrain(self, stages: Sequence[Pretraining]) -> list[Pretrained]:
        """Hold a few subjects of each dataset out, and run each stage of pre-training without them."""
        self._note(self.params.madfn)

        def on(dataset: Dataset) -> list[Pretrained]:
            share = len(dataset.subjects) // (3 if dataset.synthetic else 2)
            people = self.faces.subjects_to_picture(dataset, min(FEWEST_IN_AVERAGE, share) or 1)
            pool = dataset.require_sound().pretraining or dataset.clips
            # A decoder can echo the faces that it was trained on, so barred ones stay out.
            clips = [clip for clip in pool if clip.person not in people and not self.faces.bars(clip)]
            if not people or not clips:
                return []
            fits = [fit_on(stage, clips, self.params) for stage in stages]
            finish(fits, self.params)
            networks = [stage.restore(fit.weights()) for stage, fit in zip(stages, fits, strict=True)]
            return [Pretrained(dataset, [clip for clip in dataset if clip.person in people], clips, networks)]

        return self._for_each(self.with_frames, on)

    def inputs(self, inputs: Inputs | Method | str, clips: Iterable[Clip]) -> np.ndarray:
        """Return the inputs of these clips, (clips, ...). They are computed once, and then stored."""
        self.stop_if_dry_run()
        if isinstance(wanted := self._resolved(inputs), Method):
            self._note(wanted)
            wanted = wanted.inputs
        return np.stack([sample.inputs for sample in prepare(wanted, list(clips), self.params)])

    def read_afresh(self, clip: Clip) -> Clip:
        """Decode a clip and find its face again, with nothing from the store or memory. It is for timings."""
        self.stop_if_dry_run()
        unread = replace(clip, footage=replace(clip.require_footage(), held=()), digest="")
        return as_inspected(unread, inspect_clip(unread))

    def gallery(
        self,
        pictures: Pictures,
        examples: int = 1,
        clips_each: int | None = None,
        captions: Mapping[Clip, str] | None = None,
        datasets: Iterable[Dataset] | None = None,
    ) -> Gallery:
        """Return pictures of each class of each dataset, as far as the face policy lets them be seen.

        `pictures` is a function of a clip, or a dict for some clips, that gives (columns, H, W) in 0..1. A
        class gets `examples` clips of subjects who may be shown. Else it gets an average, which takes at most
        `clips_each` clips from a subject. `captions` holds a few words for some clips.
        """
        self.stop_if_dry_run()
        return {
            dataset.title: self.faces.gallery_rows(
                dataset, pictures, examples, clips_each, captions or {}, self.params
            )
            for dataset in datasets or [each for each in self.datasets if each.has_frames] or self.datasets
        }

    @property
    def recording(self) -> Recording:
        """The params' long recording. With no data at all, it is the demo's."""
        recording = self.corpus.recording()
        path = Path(str(recording.path)).expanduser()
        # The page is about the recording, whatever the datasets are.
        attachments.note(synthetic=[is_generated(path, lambda: open_footage(path).digest())])
        return recording

    def may_show_recording(self) -> tuple[bool, str]:
        """Return whether the recording's face may be shown, and the mark that it must then carry."""
        return self.corpus.may_show_recording()

    def stop_if_dry_run(self) -> None:
        """End a cell whose work a dry run should not do."""
        if self.params.dry_run:
            raise DryRun

    def _resolved(self, variant: Any) -> Any:
        return self.params.method(variant) if isinstance(variant, str) else variant

    def _listed(self, datasets: Dataset | Iterable[Dataset] | None) -> list[Dataset]:
        if datasets is None:
            return self.datasets
        return [datasets] if isinstance(datasets, Dataset) else list(datasets)

    def _as_used_by(self, variants: Sequence[Variant], dataset: Dataset) -> Dataset:
        """Return the dataset without the params' `pretrain_on`, unless one of these methods pre-trains."""
        # A composite keeps only the clips on which all of its parts pre-train.
        is_from_params = any(set(dataset.pretraining) <= set(each.pretraining) for each in self.datasets)
        methods = [each if isinstance(each, Best) else as_method(each) for each in variants]
        return replace(dataset, pretraining=()) if is_from_params and not pretrains(methods) else dataset

    def _kept_subjects(self, method: Method, dataset: Dataset) -> list[str]:
        if self.params.keep.folds:
            return [person for person in dataset.subjects if person in self.corpus.kept_folds]
        if method.weight_bytes < _LIGHT_BYTES:
            return dataset.subjects
        return self.faces.subjects_to_picture(dataset, FEWEST_IN_AVERAGE)

    def _keeps(self, variant: str, fold: Fit) -> bool:
        method = fold.stage
        names = {variant, method.name} if method in self.params.methods().values() else {variant}
        if fold.seed != 0 or not names & set(self.params.keep.variants) or not isinstance(method, Method):
            return False
        whole = tuple(sample.clip for sample in [*fold.training, *fold.held_out])
        return not fold.people.isdisjoint(self._kept_subjects(method, replace(self.datasets[0], clips=whole)))

    def _note(self, *used: Method) -> list[Method]:
        """Tell the page's footer which of the params' methods were used, and return them."""
        own = [each for each in self.params.methods().values() if any(type(each) is type(m) for m in used)]
        attachments.note(settings=[render("settings.html", method=each, study=self) for each in own])
        return own

    def _planning(self, work: Callable[[], Any]) -> Any:
        """While `mer report` counts the work of a notebook, hand the count over and go on where possible."""
        try:
            return work()
        except DryRun as stop:
            attachments.note(costs=list(stop.costs.items()))
            if attachments.mode == "plan" and stop.guesses is not None:
                return stop.guesses
            raise

    def _for_each(self, datasets: Sequence[Dataset], work: Callable[[Dataset], list]) -> list:
        """Join the lists that `work` gives. A dry run counts every dataset before it stops."""
        joined, stops = [], []
        for dataset in datasets:
            try:
                joined += self._planning(lambda: work(dataset))  # noqa: B023
            except DryRun as stop:
                stops.append(str(stop))
        if stops:
            raise DryRun("\n".join(stops))
        return joined

    def _repr_html_(self) -> str:
        shown = sorted(
            {c.person for each in self.datasets for c in each if self.faces.may_show(c) and not c.generated}
        )
        lacking = self.corpus.lacks(PAPERS[self._paper or "madfn"])
        folds = [folds_for(dataset, self.params.folds) for dataset in self.datasets]
        sources = [source for dataset in self.datasets for source in dataset.sources]
        citations = [source.description.citation for source in sources if source.description]
        return render(
            "study.html",
            params=self.params,
            overrides=overrides(self.params),
            datasets=self.datasets,
            folds=folds,
            citations=list(dict.fromkeys(filter(None, citations))),
            not_micro=self.without_micro_expressions,
            lacking=lacking,
            shown=shown,
        )

    def __repr__(self) -> str:
        return "\n".join([f"Params: {self.params.name}", *map(repr, self.datasets)])
