"""Mistakes that the user can put right."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path


class UserError(ValueError):
    """Its message names the cause and the remedy, so it is shown without a traceback."""

    def _render_traceback_(self) -> list[str]:  # IPython's hook
        return [str(self)]


class DryRun(UserError):
    def __init__(self) -> None:
        super().__init__("this is a dry run, which stops before any training")


class CannotWrite(UserError):
    """The disk's fault, and no clip's."""


class Skipped(UserError):
    def __init__(self, lacking: str) -> None:
        super().__init__(f"it needs {lacking}")


def require_empty(folder: Path) -> None:
    if folder.exists() and any(folder.iterdir()):
        raise UserError(f"{folder} is not empty: give a new folder")


@contextmanager
def requiring(extra: str) -> Iterator[None]:
    """Around the import of a library that only one of our extras installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(f'this needs {error.name}: in the checkout, run pip install ".[{extra}]"') from None


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """A message for a name that does not exist, with the nearest one that does."""
    choices = {choice.lower(): choice for choice in sorted(known)}
    if nearest := get_close_matches(name.lower(), choices, n=1):
        hint = f"did you mean '{choices[nearest[0]]}'?"
    else:
        hint = f"choose from {', '.join([*choices.values()][:20])}{', …' * (len(choices) > 20)}"
    return f"unknown {kind} '{name}': {hint}"
