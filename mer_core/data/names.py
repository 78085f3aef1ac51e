"""When two spellings name the same subject, clip or class."""

import re
import unicodedata
from functools import cache


def plain(text: str) -> str:
    """Return the text without letter case, stray spaces or compatibility characters."""
    return " ".join(unicodedata.normalize("NFKC", text).lower().split())


def class_name(text: str) -> str:
    """`Happy`, `happy ` and `happy.` are one class."""
    return plain(text).rstrip(".,; ") or plain(text)


def bare(text: str) -> str:
    """Return the letters and digits alone. Column titles are compared so."""
    return re.sub(r"[\W_]", "", plain(text))


def loose(text: str) -> str:
    """Return the plain text without zero padding, so that EP01_02 matches ep1_2."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", plain(text))


def without_decimals(text: str) -> str:
    """Return 7 for 7.0, as a whole number comes back from a spreadsheet or from pandas."""
    return re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", text)


@cache
def subject_key(text: str) -> str:
    """1, 01, 1.0, s1, sub01 and spNO.1 all give '1'. "Anna Li" and anna_li both give 'annali'."""
    number = re.fullmatch(r"(?:subject|sub|spno|s)?[ ._-]?(\d+)(?:[.,]0+)?", plain(text))
    if number:
        return str(int(number[1]))
    return re.sub(r"(?<=[^\W\d_])[ ._-]+(?=[^\W_])", "", loose(text))  # only after a letter: 1-12 is not 11-2


def names_clip(pattern: str, dataset: str, subject: str, clip: str) -> bool:
    """Whether `dataset/subject/clip`, `subject/clip` or `clip` names this one. `*` is any clip."""
    *owners, last = pattern.replace("\\", "/").split("/", 2)
    return (
        (last == "*" or loose(last) == loose(clip))
        and (len(owners) < 1 or subject_key(owners[-1]) == subject_key(subject))
        and (len(owners) < 2 or plain(owners[0]) == plain(dataset))
    )
