"""Whose face and name a report may show. An accumulation image or an overlay counts as a face."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mer_core.clips import Clip
from mer_core.errors import UserError, unknown
from mer_core.lab.data.catalogue import CATALOGUE
from mer_core.lab.data.dataset import Dataset
from mer_core.lab.data.people import Finding, person_key, subject_name
from mer_core.lab.results import RUN
from mer_core.lab.run.execution import Execution
from mer_core.lab.run.inputs import map_clips

FEWEST_IN_AVERAGE = 5  # subjects

Identity = tuple[str, str]  # a dataset and a subject, however they are spelt
Pictures = Callable[[Clip], np.ndarray] | Mapping[Clip, np.ndarray]


@dataclass(frozen=True)
class GalleryRow:
    label: str
    who: str
    images: Any  # (columns, H, W) or (columns, H, W, 3); None if they are withheld
    credit: str = ""
    caption: str = ""


Gallery = dict[str, list[GalleryRow]]  # by dataset title


def identity(person: str) -> Identity:
    dataset, slash, subject = person.partition("/")
    if not slash:
        raise UserError(f"write the subject '{person}' with its dataset, as in casme2/01")
    return person_key(dataset, subject)


def find_people(setting: str, names: Sequence[str], datasets: Iterable[Dataset]) -> set[Identity]:
    """Return the people whom a setting names. A name that matches nobody is an error."""
    known = {identity(person): person for dataset in datasets for person in dataset.listed_people}
    found = set()
    for name in names:
        dataset, subject = identity(name)
        # A licensed dataset may be absent from this run, and a licence may name a subject who has no clips.
        is_possible = dataset in CATALOGUE and subject.isdigit()
        if setting != "barred_subjects" and any(dataset == other for other, _ in known):
            is_possible = False
        if (dataset, subject) not in known and not is_possible:
            hint = "\nWrite several as [samm/011, samm/012]" if "/" in subject else ""
            raise UserError(f"{setting}: {unknown('subject', name, known.values())}{hint}")
        found.add((dataset, subject))
    return found


class FacePolicy:
    def __init__(self, datasets: Sequence[Dataset], show: Sequence[str], barred: Sequence[str]) -> None:
        self._terms = dict(CATALOGUE)  # by dataset. A description of the user's adds to them.
        for source in (source for each in datasets for source in each.sources):
            for name in {person_key(each, "")[0] for each in source.datasets}:
                if description := source.description:
                    self._terms[name] = self._terms.get(name, description).under_terms_of([description])
        self._barred = find_people("barred_subjects", barred, datasets)
        declared = {dataset for dataset, _ in self._barred}
        for name, terms in self._terms.items():
            self._barred |= {person_key(name, subject_name(terms, subject)) for subject in terms.barred}
        self._shown = find_people("show_subjects", show, datasets) - self._barred
        for name in {dataset for dataset, _ in self._shown} & self._terms.keys() - declared:
            if self._terms[name].barred_in_licence:
                raise UserError(
                    f"the licence of {self._terms[name].title} may bar subjects from being shown: "
                    "name them in barred_subjects before showing any"
                )

    def rename(self, new_names: Mapping[str, str]) -> None:
        """Follow people to their neutral ids."""
        moves = {identity(old): identity(new) for old, new in new_names.items()}
        renamed = {dataset for dataset, _ in moves}

        def moved(people: set[Identity]) -> set[Identity]:
            stay = {
                each
                for each in people
                if each not in moves and (each[0] in CATALOGUE or each[0] not in renamed)
            }
            return stay | {moves[each] for each in people & moves.keys()}

        self._barred, self._shown = moved(self._barred), moved(self._shown)

    def may_show(self, clip: Clip) -> bool:
        return clip.generated or identity(clip.person) in self._shown

    def bars(self, clip: Clip) -> bool:
        return not clip.generated and identity(clip.person) in self._barred

    def credit_for(self, clip: Clip) -> str:
        """Return the mark that a licence wants on this face."""
        description = self._terms.get(identity(clip.person)[0])
        return description.credit if description and not clip.generated else ""

    def subjects_to_picture(self, dataset: Dataset, count: int) -> list[str]:
        """Return first the subjects who may be shown, and then those with the most classes."""
        merit = {
            person: (
                self.may_show(clips[0]),
                len({clip.label for clip in clips}),
                min(each.digest for each in clips),
            )
            for person, clips in self._by_person(dataset).items()
        }
        return sorted(merit, key=merit.__getitem__, reverse=True)[:count]

    def _by_person(self, clips: Iterable[Clip]) -> dict[str, list[Clip]]:
        by_person = defaultdict(list)
        for clip in clips:
            if not self.bars(clip):
                by_person[clip.person].append(clip)
        return by_person

    def gallery_rows(
        self,
        dataset: Dataset,
        pictures: Pictures,
        examples: int,
        clips_each: int | None,
        captions: Mapping[Clip, str],
        execution: Execution,
    ) -> list[GalleryRow]:
        """Return for each class the clips that may be shown, or else an average of enough subjects.

        With the pictures of only some clips there are few subjects, so an average takes all classes.
        """
        if not dataset.has_frames:
            return [GalleryRow("all classes", "precomputed, so no frames", None)]
        clips = [clip for clip in dataset if callable(pictures) or clip in pictures]
        draw = pictures if callable(pictures) else pictures.__getitem__
        groups = {
            label: [clip for clip in clips if clip.label == label]
            for label in sorted({c.label for c in clips})
        }
        if len(clips) < len(dataset) and not any(map(self.may_show, clips)):
            groups = {"all classes": clips}
        rows = []
        for turn, (label, group) in enumerate(groups.items()):
            by_person = [own[:clips_each] for own in self._by_person(group).values()]
            if visible := [own[0] for own in by_person if self.may_show(own[0])]:
                for at in range(min(examples, len(visible))):
                    clip = visible[(turn * examples + at) % len(visible)]  # other faces for each class
                    who, credit = f"subject {clip.subject}", self.credit_for(clip)
                    rows.append(GalleryRow(label, who, draw(clip), credit, captions.get(clip, "")))
            elif len(by_person) >= FEWEST_IN_AVERAGE:
                averaged = [clip for own in by_person for clip in own]
                drawn = dict(zip(averaged, map_clips(draw, averaged, "Drawing", execution), strict=True))
                # Each subject weighs the same, or one with many clips would show through.
                mean = np.mean([np.mean([drawn[clip] for clip in own], axis=0) for own in by_person], axis=0)
                commonest = Counter(captions[clip] for clip in averaged if clip in captions).most_common(1)
                caption = "".join(f"{text} in {count} of {len(averaged)}" for text, count in commonest)
                rows.append(GalleryRow(label, f"mean of {len(by_person)} subjects", mean, caption=caption))
            else:
                rows.append(GalleryRow(label, f"withheld: fewer than {FEWEST_IN_AVERAGE} subjects", None))
        return rows


def with_neutral_ids(datasets: Sequence[Dataset]) -> tuple[list[Dataset], dict[str, str]]:
    """Return the datasets renamed, and each renamed person's new id.

    Ids follow the order of the clips' content, so not even the alphabet tells who is who.
    """
    subjects: dict[str, str] = {}
    clips: dict[Clip, Clip] = {}
    counts = Counter[str]()
    for dataset in datasets:
        is_licensed = all(source.name in CATALOGUE and source.description for source in dataset.sources)
        for clip in sorted(dataset, key=lambda clip: clip.digest):
            if is_licensed or clip.generated:
                continue
            has_public_id = clip.dataset in CATALOGUE and clip.subject.isdigit()
            if not has_public_id and clip.person not in subjects:
                counts[clip.dataset] += 1
                subjects[clip.person] = f"P{counts[clip.dataset]:02}"
            counts[clip.person] += 1
            subject = subjects.get(clip.person, clip.subject)
            clips[clip] = replace(clip, subject=subject, name=f"clip{counts[clip.person]:02}")
    ids = {old.id: new.id for old, new in clips.items()}

    def renamed(dataset: Dataset) -> Dataset:
        if not any(clip in clips for clip in dataset):
            return dataset
        own = sorted((clips.get(clip, clip) for clip in dataset), key=lambda clip: clip.id)
        findings = tuple(_without_names(finding, ids) for finding in dataset.findings)
        # Namesakes were checked under their real names, and now every dataset has a P01.
        sources = tuple(replace(source, told_apart=True) for source in dataset.sources)
        return replace(dataset, clips=tuple(own), sources=sources, findings=findings, people_left_out=())

    people = {old.person: new.person for old, new in clips.items() if old.person in subjects}
    return list(map(renamed, datasets)), people


def _without_names(finding: Finding, ids: dict[str, str]) -> Finding:
    dataset, slash, _ = finding.clip.partition("/")
    where = ids.get(finding.clip, f"a clip of {dataset}" if slash else dataset)
    problem = re.sub(r"['\"].*", "…", finding.problem) if "subject" in finding.problem else finding.problem
    return replace(finding, clip=where, problem=problem)


class NeutralRows:
    """Results as a report passes them on. A licensed dataset's labels never go out under its clips' names."""

    def __init__(self, datasets: Sequence[Dataset], show_names: bool, are_neutral: bool) -> None:
        self._show_names, self._people = show_names, dict[tuple[str, str], str]()
        self._clips: dict[tuple[str, str, str], tuple[str, str]] = {}  # each clip's shown subject and name
        self._counts = Counter[object]()
        for clip in sorted((clip for dataset in datasets for clip in dataset), key=lambda clip: clip.digest):
            is_open = CATALOGUE[clip.dataset].public if clip.dataset in CATALOGUE else are_neutral
            if clip.generated or is_open:
                self._clips[clip.dataset, clip.subject, clip.name] = clip.subject, clip.name
            else:
                self._ids(clip.dataset, clip.subject, clip.name)

    def _ids(self, dataset: str, subject: str, clip: str) -> tuple[str, str]:
        if (dataset, subject, clip) not in self._clips:
            if (dataset, subject) not in self._people:
                self._counts[dataset] += 1
                self._people[dataset, subject] = (
                    f"X{self._counts[dataset]:02}"  # S01 would be read as subject 01
                )
            self._counts[dataset, subject] += 1
            name = f"clip{self._counts[dataset, subject]:02}"
            self._clips[dataset, subject, clip] = self._people[dataset, subject], name
        return self._clips[dataset, subject, clip]

    def __call__(self, results: pd.DataFrame) -> pd.DataFrame:
        rows = results.round({column: 5 for column in results if column.startswith("p_")})
        if not self._show_names:
            rows = rows.sort_values("digest", kind="stable")
            rows[["subject", "clip"]] = list(
                map(self._ids, rows["dataset"], rows["subject"], rows["clip"], strict=True)
            )
            # The order of the rows, and the numbers of LOSO's folds, would follow the real names.
            rows["run"] = results.groupby(RUN, sort=False).ngroup()
            rows = rows.sort_values(["run", "seed", "dataset", "subject", "clip"], kind="stable")
            by_person = rows.groupby(["dataset", "subject"]).ngroup()
            rows["fold"] = rows["fold"].where(rows["held_out"] != "subject", by_person)
        return rows.drop(columns=["digest", "run"], errors="ignore")
