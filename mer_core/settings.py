"""Frozen, validated settings that refuse a mistyped name."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self, get_args, get_origin

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, ValidationInfo, field_validator

from mer_core.errors import UserError, unknown


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, validate_default=True, defer_build=True)

    def __init__(self, /, **values: Any) -> None:
        fields = type(self).model_fields
        if typos := [unknown("setting", name, fields) for name in values if name not in fields]:
            raise UserError("; ".join(typos))
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise UserError("; ".join(map(_explain, error.errors()))) from None

    @field_validator("*", mode="before")
    @classmethod
    def _one_is_a_list_of_one(cls, value: Any, info: ValidationInfo) -> Any:
        kind = cls.model_fields[str(info.field_name)].annotation
        is_list = get_origin(kind) is tuple and get_args(kind)[-1] is ...
        return [value] if is_list and isinstance(value, str | int | float | Path) else value

    def but(self, **changes: Any) -> Self:
        """Return the same settings with some changed."""
        given = {name: value for name, value in self if name in self.model_fields_set}
        return type(self)(**given | changes)

    def changes(self) -> dict[str, tuple[Any, Any]]:
        """Return the value and the default of each setting that differs from its default."""
        default = type(self)()
        pairs = {name: (value, getattr(default, name)) for name, value in self}
        return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}

    def shared_with[Kind: Settings](self, kind: type[Kind]) -> Kind:
        """Return settings of another kind, with our values for the names that both have."""
        return kind(**{name: value for name, value in self if name in kind.model_fields})


def _explain(problem: Any) -> str:
    place = ".".join(map(str, problem["loc"]))
    if problem["type"] == "missing":
        return f"{place} must be given"
    if problem["type"] == "value_error":
        return ": ".join(filter(None, [place, str(problem["ctx"]["error"])]))
    return f"{place}: {problem['msg'].lower()}, not {problem['input']!r}"


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text for Settings to convert. YAML's own guess turns subject 011 into 9."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        names = [key.value for key, _ in node.value]
        if twice := [name for name in names if names.count(name) > 1]:
            raise yaml.MarkedYAMLError(problem=f"'{twice[0]}' is given twice", problem_mark=node.start_mark)
        for key, value in node.value:
            if ":" in key.value and not value.value:  # {a:1} is a name without a value
                problem = f"'{key.value}' needs a space after its colon"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        mapping = super().construct_mapping(node, deep)
        return {name: value for name, value in mapping.items() if value != ""}

    def construct_scalar(self, node: Any) -> Any:
        return None if not node.style and node.value in ("null", "Null", "NULL", "~") else node.value


def without_nulls(values: Mapping[str, Any]) -> dict[str, Any]:
    """null stands for a setting's default."""
    return {
        name: without_nulls(value) if isinstance(value, Mapping) else value
        for name, value in values.items()
        if value is not None
    }


def parse_yaml(text: str, origin: str) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        raise UserError(f"{origin} is not valid YAML: {' '.join(str(error).split())}") from None


def read_yaml(path: Path, keep_nulls: bool = False) -> dict[str, Any]:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    values = parse_yaml(text, str(path)) or {}
    if not isinstance(values, dict):
        raise UserError(f"{path} must hold lines of the form 'name: value'")
    return values if keep_nulls else without_nulls(values)
