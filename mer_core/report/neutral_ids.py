"""Neutral ids for the user's own subjects and clips, whose names may be real people's."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from mer_core.data.catalogue import CATALOGUE
from mer_core.data.clips import Clip
from mer_core.data.dataset import Dataset
from mer_core.data.findings import Finding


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
