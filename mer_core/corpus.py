"""Which of the given datasets a notebook or command works on."""

from collections.abc import Sequence
from pathlib import Path

from mer_core.data.catalogue import CATALOGUE
from mer_core.data.clips import Clip
from mer_core.data.dataset import Dataset, combine
from mer_core.data.demo.writer import write_demo
from mer_core.data.reading import Reading, read_datasets
from mer_core.errors import UserError
from mer_core.evaluation.fingerprint import code_key, key_of
from mer_core.evaluation.folds import shares_people
from mer_core.evaluation.store import stored_folder
from mer_core.evaluation.survey import survey
from mer_core.params import OTHERS, Params

PAPERS = {"dual-branch": ("casme2", "smic"), "madfn": ("smic", "casme2", "samm")}  # and their datasets


class Corpus:
    def __init__(self, params: Params, protocol: str | None, hold_frames: bool) -> None:
        """Opens and checks the data, so that every mistake shows before any training."""
        self._params, self._hold_frames = params, hold_frames
        self.given = self._open(params.data or [self._demo_folder()], params.reading, protocol)
        paths = [path for path in params.pretrain_on if path != OTHERS]
        outside = self._open(
            paths, Reading(cropped=params.reading.cropped is True, fps=params.reading.fps), None
        )
        self._outside = [clip for dataset in outside for clip in dataset]

    def _open(self, paths: Sequence[Path | str], reading: Reading, protocol: str | None) -> list[Dataset]:
        datasets = [
            survey(each, self._params, self._hold_frames) for each in read_datasets(paths, reading, protocol)
        ]
        if faults := [dataset.faults() for dataset in datasets if dataset.faults()]:
            raise UserError("\n".join(faults))
        titles = [dataset.title for dataset in datasets]
        if twice := [title for title in titles if titles.count(title) > 1]:
            raise UserError(f"{twice[0]} is given twice")
        return datasets

    def _demo_folder(self) -> Path:
        key = key_of(code_key(write_demo.__module__), self._params.demo.model_dump())
        return stored_folder(f"demo/{key}", lambda folder: write_demo(folder, self._params.demo))

    def datasets(self, paper: str | None, composite: bool) -> list[Dataset]:
        """Of the licensed datasets a paper takes its own or, with none of those given, the rest."""
        if not paper:
            return [combine(self.given)] if composite else self.given
        used = [dataset for name in PAPERS[paper] for dataset in self.given if dataset.reported_as == name]
        rest = [dataset for dataset in self.given if not (used and dataset.reported_as)]
        return [*([combine(used)] if composite and used else used), *rest]

    def lacks(self, names: Sequence[str]) -> list[str]:
        """The titles of those of these licensed datasets that were not given."""
        given = {dataset.reported_as for dataset in self.given}
        return [CATALOGUE[name].title for name in names if name not in given]

    def pretraining_clips(self, dataset: Dataset) -> list[Clip]:
        """Other people's clips to pre-train on once; none if each fold pre-trains on its own subjects."""
        # Only the licensed datasets are known to have filmed different people.
        if OTHERS not in self._params.pretrain_on or not dataset.reported_as:
            return self._outside
        others = [other for other in self.given if other.reported_as and not shares_people(other, dataset)]
        return self._outside + [clip for other in others for clip in other]
