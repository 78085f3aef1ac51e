"""When two spellings name the same subject, clip or class."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from mer_core.data.catalogue import CATALOGUE
from mer_core.data.clips import SYNTHETIC


def plain(text: str) -> str:
    """Without letter case, stray spaces or compatibility characters."""
    return " ".join(unicodedata.normalize("NFKC", text).lower().split())


def class_name(text: str) -> str:
    """`Happy`, `happy ` and `happy.` are one class."""
    return plain(text).rstrip(".,; ") or plain(text)


def bare(text: str) -> str:
    """Letters and digits alone: how column titles are compared."""
    return re.sub(r"[\W_]", "", plain(text))


def loose(text: str) -> str:
    """Also without zero padding: EP01_02 matches ep1_2."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", plain(text))


def subject_key(text: str) -> str:
    """1, 01, 1.0, s1, sub01 and spNO.1 all give '1'."""
    number = re.fullmatch(r"(?:subject|sub|spno|s)?[ ._-]?(\d+)(?:[.,]0+)?", plain(text))
    return str(int(number[1])) if number else loose(text)


def subject_name(dataset: str, text: str) -> str:
    """A catalogued dataset's subject, padded as its authors pad it."""
    return subject_key(text).zfill(CATALOGUE[dataset].subject_digits)


def usual_spellings(subjects: Iterable[str]) -> dict[str, str]:
    """Each way a table spells a subject, to the way it most often does."""
    counts = Counter(subjects)
    usual = {subject_key(text): text for text in sorted(counts, key=lambda text: (counts[text], text))}
    return {text: usual[subject_key(text)] for text in counts}


def dataset_name(text: str) -> str | None:
    """The catalogue's name for 'CASME II', 'casme2' and the like, if it has one."""
    wanted = bare(text.removesuffix(SYNTHETIC))
    return next((name for name, facts in CATALOGUE.items() if wanted in (name, bare(facts.title))), None)


def names_clip(pattern: str, dataset: str, subject: str, clip: str) -> bool:
    """Whether `dataset/subject/clip`, `subject/clip` or `clip` names this one. `*` is any clip."""
    *owners, last = pattern.replace("\\", "/").split("/", 2)
    return (
        (last == "*" or loose(last) == loose(clip))
        and (len(owners) < 1 or subject_key(owners[-1]) == subject_key(subject))
        and (len(owners) < 2 or plain(owners[0]) == plain(dataset))
    )
