"""Mistakes that the user can put right."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """A mistake that the user can put right. Its message names the cause, so it needs no traceback."""

    def _render_traceback_(self) -> list[str]:  # IPython's hook
        return [str(self)]


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Return a message for a name that does not exist, with the nearest one that does."""
    choices = {choice.lower(): choice for choice in sorted(known)}
    if nearest := get_close_matches(name.lower(), choices, n=1):
        hint = f"did you mean '{choices[nearest[0]]}'?"
    else:
        listed = [*choices.values()]
        hint = "choose from " + ", ".join(listed if len(listed) <= 20 else [*listed[:20], "…"])
    return f"unknown {kind} '{name}': {hint}"
