"""All that reads, stores, schedules, speeds up and prints. The science imports nothing from here."""

from importlib import import_module
from typing import Any

from mer_core.errors import UserError


class DryRun(UserError):
    """A dry run has said what it would train, and goes no further."""

    def __init__(self, message: str = "This is a dry run.", costs: Any = None, guesses: Any = None) -> None:
        super().__init__(message)
        self.costs, self.guesses = costs or {}, guesses


class Skipped(UserError):
    """Raise it in a notebook that cannot use the given data. The report then says what the page needs.

    Parameters
    ----------
    lacking : str
        It completes the sentence "it needs …".
    """

    def __init__(self, lacking: str) -> None:
        super().__init__(f"it needs {lacking}")


def optional_library(name: str, extra: str) -> Any:
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise UserError(f'this needs {error.name}: in the checkout, run pip install ".[{extra}]"') from None
