"""From the options that commands share to params and a method."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mer_core.data.entries import parse_box
from mer_core.data.reading import Reading
from mer_core.errors import UserError
from mer_core.methods import method_named
from mer_core.methods.base import Method
from mer_core.params import Params, load_params, parse_assignments, split_assignment


def read_params(
    default: str,
    params: str | None,
    assignments: Sequence[str],
    boxes: Sequence[str],
    method: str | None = None,
    **options: Any,
) -> Params:
    """Named options go over `--set`, and `--set` over the params file."""
    if malformed := [text for text in boxes if "=" not in text]:
        raise UserError(f"--box needs CLIP=X,Y,W,H, not '{malformed[0]}'")
    options["boxes"] = {clip: parse_box(box) for clip, _, box in (text.rpartition("=") for text in boxes)}
    given = {
        name: value
        for name, value in options.items()
        if value is not None and value is not False and value not in ((), {})
    }
    reading = {name: given.pop(name) for name in Reading.model_fields if name in given}
    return load_params(params or default, parse_assignments(assignments, method), given, {"reading": reading})


def method_and_params(
    method: str, assignments: Sequence[str], epochs: int | None = None, **options: Any
) -> tuple[Method, Params]:
    """A built-in method under the params, or the user's own with the bare settings that are its own."""
    assignments = [*assignments, *([] if epochs is None else [f"epochs={epochs}"])]
    if ":" not in method:
        params = read_params("paper", method=method_named(method).name, assignments=assignments, **options)
        return params.method(method), params
    from mer_core.methods.custom import method_from_file

    own = method_from_file(method)
    changes = {
        name: value for name, value in map(split_assignment, assignments) if name in type(own).model_fields
    }
    rest = [text for text in assignments if split_assignment(text)[0] not in changes]
    return own.but(**changes), read_params("paper", method=method, assignments=rest, **options)


def outside_data(out: Path, folders: Sequence[Path]) -> Path:
    for folder in folders:
        if out.resolve().is_relative_to(folder.expanduser().resolve()):
            raise UserError(
                f"{out} lies inside {folder}, and datasets are never written to: choose another place"
            )
    return out
