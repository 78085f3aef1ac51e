"""Which of the given datasets a notebook or a command works on."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mer_core.data.catalogue import CATALOGUE, dataset_title, people_of
from mer_core.data.clips import Clip
from mer_core.data.dataset import COMPOSITE, Dataset, combine
from mer_core.data.demo.recording import write_recording
from mer_core.data.demo.writer import write_demo
from mer_core.data.layouts import recognise
from mer_core.data.reading import Reading
from mer_core.errors import Skipped, UserError
from mer_core.loso import check_folds
from mer_core.opening import examine
from mer_core.params import OTHERS, WHOLE_CLIPS, Params, Recording
from mer_core.report.faces import FacePolicy, find_people, identity
from mer_core.report.neutral_ids import with_neutral_ids
from mer_core.run.keys import code_key, key_of
from mer_core.run.store import stored_folder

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
