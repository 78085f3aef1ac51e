"""Inputs of the user's own: a function of a clip, or several inputs together."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pydantic import field_serializer

from mer_core.data.clips import Clip
from mer_core.errors import UserError
from mer_core.methods.base import Inputs
from mer_core.methods.inputs import record
from mer_core.run.own_code import own_key


class Function(Inputs):
    function: Callable

    @field_serializer("function")
    def _by_content(self, function: Callable) -> str:
        return own_key(function)

    @property
    def needs_frames(self) -> bool:
        return False  # it may read `clip.precomputed`

    @property
    def is_stored(self) -> bool:
        return False

    def __call__(self, clip: Clip) -> np.ndarray:
        array = np.asarray(self.function(clip))
        if array.dtype.kind not in "buif" or not array.size or not np.isfinite(array).all():
            name = getattr(self.function, "__name__", "the function")
            raise UserError(f"{name} must return an array of finite numbers")
        return np.atleast_1d(array).astype(np.float32)


class Stored(Function):
    """A slow function of a clip, whose arrays are stored as those of our own inputs are.

    You promise that they depend only on the function's code and values, and on the clip's frames, rate, apex
    and subject. So it must not read other files, or the clip's path.

    Parameters
    ----------
    function : function
        From a Clip to an array.
    """

    def __init__(self, /, function: Callable) -> None:
        super().__init__(function=function)

    @property
    def is_stored(self) -> bool:
        return True


class Several(Inputs):
    parts: tuple[Inputs, ...]

    @field_serializer("parts")
    def _by_settings(self, parts: tuple[Inputs, ...]) -> list[Any]:
        return [[own_key(type(part)), part.model_dump(mode="json")] for part in parts]

    @property
    def needs_frames(self) -> bool:
        return any(part.needs_frames for part in self.parts)

    @property
    def reads_annotated_units(self) -> bool:
        return any(part.reads_annotated_units for part in self.parts)

    def __call__(self, clip: Clip) -> np.ndarray:
        return joined([part(clip) for part in self.parts])


def joined(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return record({f"input{number}": array for number, array in enumerate(arrays)})


def as_inputs(sees: Any) -> Inputs:
    if isinstance(sees, list | tuple) and sees:
        return Several(parts=tuple(map(as_inputs, sees))) if len(sees) > 1 else as_inputs(sees[0])
    if isinstance(sees, type) and issubclass(sees, Inputs):
        return sees()
    if isinstance(sees, Inputs):
        return sees
    if not callable(sees):
        raise ValueError("give an input such as Flow(), a function of a clip, or a list of them")
    return Function(function=sees)
