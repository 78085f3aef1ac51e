"""Whose face a report may show. An accumulation image or an overlay counts as a face."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mer_core.data.catalogue import CATALOGUE
from mer_core.data.clips import Clip
from mer_core.data.dataset import Dataset
from mer_core.data.names import plain, subject_key
from mer_core.errors import UserError, unknown
from mer_core.evaluation.execution import Execution
from mer_core.evaluation.inputs import map_clips

FEWEST_IN_AVERAGE = 5  # subjects


@dataclass(frozen=True)
class Portrait:
    label: str
    who: str
    images: np.ndarray | None  # (columns, H, W) or (columns, H, W, 3); None if withheld
    credit: str = ""


Gallery = dict[str, list[Portrait]]  # by dataset title


def _identity(person: str) -> tuple[str, str]:
    dataset, slash, subject = person.partition("/")
    if not slash:
        raise UserError(f"write the subject '{person}' with its dataset, as in casme2/01")
    return plain(dataset), subject_key(subject)


def credit_for(clip: Clip) -> str:
    """The mark that a licence wants on this face."""
    return CATALOGUE[clip.dataset].credit if clip.dataset in CATALOGUE and not clip.generated else ""


class FacePolicy:
    def __init__(self, datasets: Iterable[Dataset], show: Sequence[str], barred: Sequence[str]) -> None:
        people = {_identity(person): person for dataset in datasets for person in dataset.subjects}
        self._barred = {_identity(person) for person in barred}
        declared = {dataset for dataset, _ in self._barred}
        if strangers := sorted(declared - {*CATALOGUE, *(dataset for dataset, _ in people)}):
            raise UserError(
                f"barred_subjects: {unknown('dataset', strangers[0], {*CATALOGUE, *dict(people.keys())})}"
            )
        self._barred |= {
            (name, str(subject)) for name, facts in CATALOGUE.items() for subject in facts.barred or ()
        }
        self._shown = {_identity(person) for person in show} - self._barred
        for dataset, subject in sorted(self._shown):
            # A licensed dataset's subjects depend on the protocol, which differs between notebooks.
            if (dataset, subject) not in people and dataset not in CATALOGUE:
                raise UserError(
                    f"show_subjects: {unknown('subject', f'{dataset}/{subject}', people.values())}"
                )
            if dataset in CATALOGUE and CATALOGUE[dataset].barred is None and dataset not in declared:
                raise UserError(
                    f"the licence of {CATALOGUE[dataset].title} bars some subjects, "
                    "listed in a sheet that came with it: name them in barred_subjects before showing any"
                )
        self.shown = sorted(people[identity] for identity in self._shown & people.keys())

    def may_show(self, clip: Clip) -> bool:
        return clip.generated or _identity(clip.person) in self._shown

    def bars(self, clip: Clip) -> bool:
        return not clip.generated and _identity(clip.person) in self._barred

    @staticmethod
    def names(people: Iterable[str], person: str) -> bool:
        return _identity(person) in map(_identity, people)

    def sitters(self, dataset: Dataset, count: int) -> list[str]:
        """Subjects to make pictures of: first those who may be shown, then those with the most classes."""
        by_person = self._by_person(dataset)
        merit = {
            person: (self.may_show(clips[0]), len({clip.label for clip in clips}))
            for person, clips in by_person.items()
        }
        return sorted(merit, key=merit.__getitem__, reverse=True)[:count]

    def _by_person(self, clips: Iterable[Clip]) -> dict[str, list[Clip]]:
        by_person = defaultdict(list)
        for clip in clips:
            if not self.bars(clip):
                by_person[clip.person].append(clip)
        return by_person

    def portray(
        self,
        dataset: Dataset,
        picture: Callable[[Clip], np.ndarray] | Mapping[Clip, np.ndarray],
        examples: int,
        clips_each: int | None,
        execution: Execution,
    ) -> list[Portrait]:
        """Per class: clips that may be shown, else an average over enough subjects, else nothing.

        With the pictures of only some clips there are few subjects, so an average takes all classes.
        """
        if dataset[0].precomputed is not None:
            return [Portrait("all classes", "precomputed, so no frames", None)]
        clips = [clip for clip in dataset if callable(picture) or clip in picture]
        draw = picture if callable(picture) else picture.__getitem__
        groups = {
            label: [clip for clip in clips if clip.label == label]
            for label in sorted({clip.label for clip in clips})
        }
        if len(clips) < len(dataset) and not any(map(self.may_show, clips)):
            groups = {"all classes": list(clips)}
        portraits = []
        for turn, (label, group) in enumerate(groups.items()):
            by_person = self._by_person(group).values()
            if visible := [own[0] for own in by_person if self.may_show(own[0])]:
                for at in range(min(examples, len(visible))):
                    clip = visible[(turn * examples + at) % len(visible)]  # other faces for each class
                    portraits.append(Portrait(label, f"subject {clip.subject}", draw(clip), credit_for(clip)))
            elif len(by_person) >= FEWEST_IN_AVERAGE:
                # Each subject weighs the same, or one with many clips would show through.
                means = [
                    np.mean(map_clips(draw, own[:clips_each], "Drawing", execution), axis=0)
                    for own in by_person
                ]
                portraits.append(Portrait(label, f"mean of {len(means)} subjects", np.mean(means, axis=0)))
            else:
                portraits.append(Portrait(label, f"withheld: fewer than {FEWEST_IN_AVERAGE} subjects", None))
        return portraits
