"""The params of a running notebook, from its parameters cell and from what papermill has passed in."""

from collections.abc import MutableMapping
from typing import Any

import yaml

from mer_core.errors import UserError
from mer_core.notebooks import assignments_in
from mer_core.params import Params, default_choice, load_params

_PASSED_IN = "# Parameters\n"  # how papermill's own cell starts


def notebook_params(namespace: MutableMapping[str, Any]) -> Params:
    """Return the params, and set the notebook's own parameters to the values that the params give them.

    papermill only warns of an unknown name, so the names that it passes are read from its cell's source.
    """
    cells = list(namespace.get("In", []))
    at = max((at for at, cell in enumerate(cells) if (cell + "\n").startswith(_PASSED_IN)), default=0)
    declared = {name: value for cell in cells[: at or None] for name, value in assignments_in(cell).items()}
    # A person's own cell may start with the same line. It is then the first to assign anything.
    passed = assignments_in(cells[at]) if at and declared else {}
    declared = declared or {name: value for cell in cells for name, value in assignments_in(cell).items()}

    names = ["params", *(name for name in Params.model_fields if name != "name"), *passed]
    values = {name: namespace[name] for name in names if namespace.get(name) is not None}
    # A file that papermill passes whole has a `name`, and holds all that differs from the typed defaults.
    choice = values.pop("params", None) or (None if "name" in values else default_choice(values.get("data")))
    params = load_params(choice, values, declared=declared)
    for name in params.notebook.keys() & declared.keys():
        namespace[name] = like(declared[name], params.notebook[name], name)
    return params


def like(default: Any, value: Any, name: str) -> Any:
    """Convert a value that may have come as text to the kind of the parameter's default."""
    if isinstance(default, str):
        return str(value)
    if isinstance(value, str):
        value = _parsed(value, keep_text=isinstance(default, list | tuple))
    if isinstance(default, list | tuple):
        items = value if isinstance(value, list | tuple) else [value]
        return type(default)(like(default[0] if default else None, item, name) for item in items)
    if isinstance(value, list):
        return [like(None, item, name) for item in value]
    if isinstance(value, dict):
        return {key: like(None, item, name) for key, item in value.items()}
    if isinstance(default, bool) and not isinstance(value, bool):
        raise UserError(f"{name} must be true or false, not {value!r}")
    if isinstance(default, int | float) and not isinstance(value, int | float):
        raise UserError(f"{name} must be a number, not {value!r}")
    return value


def _parsed(text: str, keep_text: bool) -> Any:
    try:
        if keep_text:  # the items are converted one by one
            return yaml.load(text, yaml.BaseLoader)
        for number in (int, float):  # YAML takes 1e-3 for text, and 011 for 9
            try:
                return number(text)
            except ValueError:
                continue
        return yaml.safe_load(text)
    except yaml.YAMLError:
        return text
