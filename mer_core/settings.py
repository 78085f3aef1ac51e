"""Frozen, validated settings that refuse a mistyped name."""

from functools import wraps
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any, Self, get_args, get_origin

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
        """Return the same settings with some changed, as in `method.but(epochs=5)`.

        The signature lists the settings with their defaults, and docs/params.md explains them.
        """
        given = {name: value for name, value in self if name in self.model_fields_set}
        return type(self)(**given | changes)

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        """Give each of our classes a `but` whose signature an editor can show and complete."""

        @wraps(Settings.but)
        def but(self: Settings, **changes: Any) -> Any:
            return Settings.but(self, **changes)

        if cls.__module__.startswith("mer_core."):
            listed = [Parameter("self", Parameter.POSITIONAL_ONLY)]
            for name, field in cls.model_fields.items():
                default = (
                    Parameter.empty if field.is_required() else field.get_default(call_default_factory=True)
                )
                listed.append(Parameter(name, Parameter.KEYWORD_ONLY, default=default))
            but.__signature__ = Signature(listed)  # type: ignore[attr-defined]
            but.__module__, but.__qualname__ = cls.__module__, f"{cls.__qualname__}.but"
            cls.but = but  # type: ignore[method-assign]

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
