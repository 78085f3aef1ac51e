"""Mistakes that the user can put right."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class UserError(ValueError):
    """A mistake that the user can put right. Its message names the cause, so it needs no traceback."""

    def _render_traceback_(self) -> list[str]:  # IPython's hook
        return [str(self)]


class DryRun(UserError):
    """A dry run has said what it would train, and goes no further."""

    def __init__(self, message: str = "This is a dry run.", costs: Any = None, guesses: Any = None) -> None:
        super().__init__(message)
        self.costs, self.guesses = costs or {}, guesses


class Stopped(KeyboardInterrupt):
    """The user has stopped a run."""

    def _render_traceback_(self) -> list[str]:
        return ["Stopped. Finished folds are kept, so running again goes on from here."]


class CannotWrite(UserError):
    """The disk's fault, and no clip's."""


class Skipped(UserError):
    """Raise it in a notebook that cannot use the given data. The report then says what the page needs.

    Parameters
    ----------
    lacking : str
        It completes the sentence "it needs …".
    """

    def __init__(self, lacking: str) -> None:
        super().__init__(f"it needs {lacking}")


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Return a message for a name that does not exist, with the nearest one that does."""
    choices = {choice.lower(): choice for choice in sorted(known)}
    if nearest := get_close_matches(name.lower(), choices, n=1):
        hint = f"did you mean '{choices[nearest[0]]}'?"
    else:
        listed = [*choices.values()]
        hint = "choose from " + ", ".join(listed if len(listed) <= 20 else [*listed[:20], "…"])
    return f"unknown {kind} '{name}': {hint}"
