"""From the options that commands share to params and a method."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import chdir
from typing import Any

from mer_core.errors import UserError
from mer_core.lab.data.entries import parse_box
from mer_core.lab.data.reading import Reading
from mer_core.lab.notebook_params import like
from mer_core.lab.notebooks import Notebook
from mer_core.lab.params import Params, default_choice, load_params, parse_assignments, split_assignment
from mer_core.lab.run.custom import Custom, method_from_file, model_arguments
from mer_core.lab.selection import Best
from mer_core.methods.base import Method
from mer_core.methods.registry import method_named

_NOT_FOR_ONE_METHOD = {
    *("dual_branch", "directed", "madfn", "au_only", "flow_transfer", "baselines"),
    *("pretrain_on", "choose", "demo", "recording", "notebook"),
}


def read_params(
    default: str,
    params: str | None,
    assignments: Sequence[str],
    boxes: Sequence[str],
    method: str | None = None,
    declared: Collection[str] = (),
    from_cell: Mapping[str, Any] | None = None,
    **options: Any,
) -> Params:
    """Named options override `--set`, and that overrides a notebook's cell and the params file."""
    if malformed := [text for text in boxes if "=" not in text]:
        raise UserError(f"--box needs CLIP=X,Y,W,H, not '{malformed[0]}'")
    options["boxes"] = {clip: parse_box(box) for clip, _, box in (text.rpartition("=") for text in boxes)}
    given = {
        name: value for name, value in options.items() if not (value is False or value in (None, (), {}))
    }
    reading = {name: given.pop(name) for name in Reading.model_fields if name in given}
    overrides = parse_assignments(assignments, method, declared), given, {"reading": reading}
    return load_params(params or default, from_cell or {}, *overrides, declared=declared)


def report_params(notebooks: Sequence[Notebook], **given: Any) -> Params:
    """Return a report's params. With no data from outside, it is on that which its notebooks name."""
    declared = {name for notebook in notebooks for name in notebook.parameters} - {"params"}
    params = read_params(default_choice(given["data"]), declared=declared, **given)
    naming = [notebook for notebook in notebooks if notebook.parameters.get("data")]
    if params.data or not naming:
        return params
    first, *others = map(_data_in_cell, notebooks)
    if not first or any(other != first for other in others):
        raise UserError(
            f"a report is on one set of data, and {naming[0].name} names its own: "
            "give --data, or report it alone with its data as a plain list"
        )
    return read_params(default_choice(first), declared=declared, from_cell=first, **given)


def _data_in_cell(notebook: Notebook) -> dict[str, Any]:
    """Return the data that a parameters cell names in plain values, and how it is to be read."""
    values = {name: notebook.parameters.get(name) for name in ("data", "reading")}
    if ... in values.values():
        return {}
    with chdir(notebook.file.parent):
        params = load_params(None, values).with_absolute_paths()
    return params.model_dump(include=set(values), exclude_defaults=True)


def _changed(method: Method, name: str, value: Any) -> Method:
    """A model's own arguments have no declared types, so text takes the type of the argument's default."""
    if name not in type(method).model_fields and isinstance(method, Custom):
        default = model_arguments(method.model).get(name)
        value = like(default if isinstance(default, list | tuple) else None, value, name)
    return method.but(**{name: value})


def method_and_params(
    method: str, assignments: Sequence[str], epochs: int | None = None, **options: Any
) -> tuple[Method, Params]:
    """Return a built-in method under the params, or the user's own with its share of the settings."""
    assignments = [*assignments, *([] if epochs is None else [f"epochs={epochs}"])]
    if ":" not in method:
        params = read_params("paper", method=method_named(method).name, assignments=assignments, **options)
        _refuse_unused(assignments, params.method(method))
        return params.method(method), params
    own, rest = method_from_file(method), []
    own_names = {*type(own).model_fields, *(model_arguments(own.model) if isinstance(own, Custom) else ())}
    for text in assignments:
        name, value = split_assignment(text)
        if name not in own_names and ("." in name or name in {*Params.model_fields, *Reading.model_fields}):
            rest.append(text)
        else:
            own = _changed(own, name, value)
    _refuse_unused(rest, own)
    return own, read_params("paper", method=method, assignments=rest, **options)


def _refuse_unused(assignments: Sequence[str], method: Method) -> None:
    """One command runs one method, so a `--set` for another, or for a notebook, can have no effect."""
    own = "madfn" if method.name == "madfn-units" else method.name.replace("-", "_")
    used = set(Params.model_fields) - _NOT_FOR_ONE_METHOD
    if not method.is_own:
        used |= {own, f"baselines.{own}"}
    if method.pretraining:
        used.add("pretrain_on")
    for section, values in parse_assignments(assignments, method.name).items():
        places = [f"baselines.{name}" for name in values] if section == "baselines" else [section]
        if unused := [place for place in places if place not in used]:
            raise UserError(f"--set {unused[0]} has no effect on {method.title}")


def refuse_repeats(assignments: Sequence[str], epochs: int | None, choices: Sequence[str]) -> None:
    """Of two options for one setting, only one could take effect."""
    fixed = {name.rpartition(".")[2] for name, _ in map(split_assignment, assignments)}
    chosen = {name for name, _ in map(split_assignment, choices)}
    direct = set() if epochs is None else {"epochs"}
    if twice := (fixed & chosen) | (direct & (fixed | chosen)):
        raise UserError(f"{min(twice)} is given by two options: keep one")


def with_choices(method: Method, choices: Sequence[str], choose_epoch: bool) -> Method | Best:
    candidates = [method]
    for name, values in map(split_assignment, choices):
        if not isinstance(values, list):
            raise UserError(f"--choose needs a list, as in '{name}=[1, 2]'")
        candidates = [_changed(candidate, name, value) for candidate in candidates for value in values]
    return Best(candidates=tuple(candidates), epochs=choose_epoch) if choices or choose_epoch else method
