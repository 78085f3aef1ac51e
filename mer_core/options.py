"""From the options that commands share to params and a method."""

from collections.abc import Collection, Sequence
from typing import Any

from mer_core.data.entries import parse_box
from mer_core.data.reading import Reading
from mer_core.errors import UserError
from mer_core.methods.base import Method
from mer_core.methods.custom import Custom, method_from_file, model_arguments
from mer_core.methods.registry import method_named
from mer_core.notebook_params import like
from mer_core.params import Params, load_params, parse_assignments, split_assignment
from mer_core.selection import Best

_NOT_FOR_ONE_METHOD = {
    *("dual_branch", "directed", "madfn", "au_only", "baselines"),
    *("pretrain_on", "choose", "demo", "recording", "notebook"),
}


def read_params(
    default: str,
    params: str | None,
    assignments: Sequence[str],
    boxes: Sequence[str],
    method: str | None = None,
    declared: Collection[str] = (),
    **options: Any,
) -> Params:
    """Named options override `--set`, and `--set` overrides the params file."""
    if malformed := [text for text in boxes if "=" not in text]:
        raise UserError(f"--box needs CLIP=X,Y,W,H, not '{malformed[0]}'")
    options["boxes"] = {clip: parse_box(box) for clip, _, box in (text.rpartition("=") for text in boxes)}
    given = {
        name: value for name, value in options.items() if not (value is False or value in (None, (), {}))
    }
    reading = {name: given.pop(name) for name in Reading.model_fields if name in given}
    overrides = parse_assignments(assignments, method, declared), given, {"reading": reading}
    return load_params(params or default, *overrides, declared=declared)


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
    used = {*Params.model_fields} - _NOT_FOR_ONE_METHOD | (
        set() if method.is_own else {own, f"baselines.{own}"}
    )
    used |= {"pretrain_on"} if method.pretraining else set()
    for section, values in parse_assignments(assignments, method.name).items():
        places = [f"baselines.{name}" for name in values] if section == "baselines" else [section]
        if unused := [place for place in places if place not in used]:
            raise UserError(f"--set {unused[0]} has no effect on {method.title}")


def with_choices(method: Method, choices: Sequence[str], choose_epoch: bool) -> Method | Best:
    candidates = [method]
    for name, values in map(split_assignment, choices):
        if not isinstance(values, list):
            raise UserError(f"--choose needs a list, as in '{name}=[1, 2]'")
        candidates = [_changed(candidate, name, value) for candidate in candidates for value in values]
    return Best(candidates=tuple(candidates), epochs=choose_epoch) if choices or choose_epoch else method
