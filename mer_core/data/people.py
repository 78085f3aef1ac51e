"""Who is one person. A wrong answer puts a held-out subject into training, so none is given silently."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from mer_core.data.catalogue import CATALOGUE, Description, dataset_name, people_of
from mer_core.data.findings import Finding
from mer_core.data.names import plain, subject_key


def subject_name(description: Description, text: str) -> str:
    """Return a subject's name, padded with zeros as the dataset's authors pad it."""
    key = subject_key(re.sub(f"(?:{description.session})$", "", plain(text), flags=re.IGNORECASE))
    return key.zfill(description.subject_digits) if key.isdigit() else key


def person_key(dataset: str, subject: str) -> tuple[str, str]:
    """Return what is equal for all spellings of a dataset and of its subject, and for all its cameras."""
    if known := dataset_name(dataset):
        return people_of(known), subject_key(subject_name(CATALOGUE[known], subject))
    return plain(dataset), subject_key(subject)


def merged_spellings(dataset: str, subjects: Sequence[str]) -> list[Finding]:
    """Return a finding for each person whom these texts spell in several ways."""
    spellings = defaultdict(set)
    for text in subjects:
        spellings[subject_key(text)].add(text)
    return [
        Finding(
            dataset,
            f"a subject is spelt {' and '.join(map(repr, sorted(texts)))}",
            "taken as one person",
            "If they are two, rename one",
        )
        for texts in spellings.values()
        if len(texts) > 1
    ]


def identify(
    default: str, datasets: Sequence[str], subjects: Sequence[str]
) -> tuple[list[tuple[str, str]], list[Finding]]:
    """Return each row's dataset and subject, from its two cells. `default` is for an empty dataset cell."""
    first_spelling: dict[str, str] = {}
    names = []
    for text in datasets:
        own = first_spelling.setdefault(plain(text), text.strip().replace("/", "-"))
        names.append(dataset_name(text) or own or default)

    counts = Counter(zip(names, subjects, strict=True))
    rarest_first = sorted(counts, key=lambda pair: (counts[pair], pair))
    usual = {(name, subject_key(text)): text for name, text in rarest_first}
    people = [
        (name, subject_name(CATALOGUE[name], text) if name in CATALOGUE else usual[name, subject_key(text)])
        for name, text in zip(names, subjects, strict=True)
    ]
    findings = []
    for name in dict.fromkeys(names):
        findings += merged_spellings(name, [text for dataset, text in counts if dataset == name])
    return people, findings
