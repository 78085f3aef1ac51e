"""What a notebook hands to `mer report` beside what it shows: files for a manuscript, and notes."""

import os

VARIABLE = "MER_REPORT"  # set in the kernels of `mer report`; elsewhere the files are not worth making
FILES = "application/vnd.mer.files+json"  # per table or figure of an output, its content by suffix
TRAINING = "application/vnd.mer.training+json"


def wanted() -> bool:
    return VARIABLE in os.environ


def note_training(descriptions: list[str]) -> None:
    from IPython.display import display

    display({TRAINING: {"with": descriptions}}, raw=True)
