"""The params of a running notebook: its parameters cell and then papermill's cell, each as it last ran.

A kernel knows only the text of the cells that it has run, so the two are found there. No other cell and no
leftover variable has a say.
"""

import ast
import os
from collections.abc import Collection, Mapping, MutableMapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import psutil
import yaml

from mer_core.errors import UserError, unknown
from mer_core.lab.files import parse_yaml
from mer_core.lab.notebooks import (
    RUNNING_NOTEBOOK,
    Notebook,
    assignments_in,
    names_read,
    read_notebook,
    statements_in,
)
from mer_core.lab.params import Params, default_choice, load_params, nest

_PASSED_IN = "# Parameters\n"  # how papermill's own cell starts
_SETTINGS = {"params", *Params.model_fields} - {"name"}
_FILE_OPTIONS = ("-f", "--parameters_file")


def notebook_params(namespace: MutableMapping[str, Any]) -> Params:
    """Return the params, and set the notebook's own parameters to the values that the params give them."""
    if "In" in namespace:
        own_cell, passed_cell = _cells(namespace["In"])
        declared, passed = _values(own_cell, namespace), _values(passed_cell, namespace)
        if "name" in declared:
            raise UserError("`name` is taken for the name of the params: rename it in the parameters cell")
        _refuse_unused(declared.keys() - _SETTINGS, own_cell)
    else:  # a script has no cells
        declared, passed = {name: namespace[name] for name in _SETTINGS & namespace.keys()}, {}

    values = {name: value for name, value in declared.items() if name in _SETTINGS and value is not None}
    own_choice = values.pop("params", None)
    # A whole file names the params that it builds on, or else holds all that differs from the typed defaults.
    from_mer = "name" in passed
    is_file = from_mer or any(word.startswith(_FILE_OPTIONS) for word in _papermill_command())
    choice = passed.pop("params", None)
    if not choice and not is_file:
        choice = own_choice or default_choice((values | passed).get("data"))
    # A file may also hold the parameters of other notebooks.
    as_named = {*declared, *passed} if is_file else declared
    overrides = [nest(name, _from_text(name, value), None, as_named) for name, value in passed.items()]
    params = load_params(choice, values, *overrides, declared=declared)
    for name in params.notebook.keys() & declared.keys():
        namespace[name] = params.notebook[name] = like(declared[name], params.notebook[name], name)
    return params


def _cells(history: Sequence[str]) -> tuple[str, str]:
    """Return the latest parameters cell, and papermill's cell if that has run since."""
    own = passed = previous = ""
    running = _running_notebook()
    later_cells = running.later_cells if running else set()  # whatever they assign
    for cell in history:
        if not assignments_in(cell) or cell.strip() in later_cells:
            continue
        if own and cell.startswith(_PASSED_IN) and (previous == own or not own.startswith(_PASSED_IN)):
            passed = cell
        elif _takes_the_place_of(assignments_in(cell), assignments_in(own)):
            own, passed = cell, ""
        previous = cell
    return own, passed


def _takes_the_place_of(cell: Mapping[str, Any], earlier: Mapping[str, Any]) -> bool:
    """It names the params, or sets several of the earlier one's names, unlike `data = ...` further down."""
    if not earlier.keys() & _SETTINGS:
        return not earlier or bool(cell.keys() & _SETTINGS)
    names_the_params = "params" in cell and isinstance(cell["params"], str | None)
    return names_the_params or len(cell.keys() & earlier.keys()) >= min(2, len(earlier))


def _values(cell: str, namespace: Mapping[str, Any]) -> dict[str, Any]:
    """Run a cell again beside the notebook, since later cells may have reused its names."""
    names = assignments_in(cell)
    scratch = dict(namespace)
    exec(compile(ast.Module(statements_in(cell), []), "the parameters cell", "exec"), scratch)
    return {name: scratch.get(name) for name in names}


def _refuse_unused(names: Collection[str], cell: str) -> None:
    """Only the notebook's file shows what its later cells use. Without it, near misses are refused."""
    saved = _saved_notebooks(assignments_in(cell))
    used = names_read(cell).union(*(notebook.names_read for notebook in saved))
    known = _SETTINGS.union(*(notebook.parameters.keys() & used for notebook in saved))
    unused = [name for name in sorted(set(names) - used) if saved or get_close_matches(name, known, 1, 0.85)]
    if unused:
        raise UserError(
            f"nothing uses a name in the parameters cell: {unknown('setting', unused[0], known)} "
            "(if a new cell uses it, save the notebook first)"
        )


def _running_notebook() -> Notebook | None:
    file = Path(os.environ.get(RUNNING_NOTEBOOK, ""))
    return read_notebook(file) if file.suffix == ".ipynb" and file.is_file() else None


def _saved_notebooks(parameters: Mapping[str, Any]) -> list[Notebook]:
    """Return the running notebook as Jupyter names it, or else those at hand that have these parameters."""
    if running := _running_notebook():
        return [running]
    files = [*map(Path, _papermill_command()), *Path().glob("*.ipynb")]
    notebooks = [read_notebook(file) for file in files if file.suffix == ".ipynb" and file.is_file()]
    return [notebook for notebook in notebooks if notebook.parameters.keys() == parameters.keys()]


def _papermill_command() -> list[str]:
    """Return the words of the papermill command that started this kernel, if one did."""
    parent = psutil.Process().parent()
    words = parent.cmdline() if parent and parent.username() == psutil.Process().username() else []
    return words if any(Path(word).stem == "papermill" for word in words[:3]) else []


def _from_text(name: str, value: Any) -> Any:
    """`papermill -p` passes a list or a section as text."""
    is_nested = isinstance(value, str) and value.startswith(("[", "{"))
    return parse_yaml(value, f"the value of {name}") if is_nested else value


def like(default: Any, value: Any, name: str) -> Any:
    """Convert a value that may have come as text to the kind of the parameter's default."""
    if value is None:
        return None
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
