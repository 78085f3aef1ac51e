"""Describing a user's classes, functions and estimators by content, so that editing one changes its key."""

import hashlib
import sys
import sysconfig
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

_LIBRARY_FOLDERS = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), sys.base_prefix)
_BOOKKEEPING = {
    "__module__",
    "__doc__",
    "__dict__",
    "__weakref__",
    "__firstlineno__",
    "__slotnames__",
    "_abc_impl",
}


def _is_library(module_name: str | None) -> bool:
    module = sys.modules.get(module_name or "")
    if module is None or module_name == "__main__":
        return False
    file = getattr(module, "__file__", None)
    return file is None or file.startswith(_LIBRARY_FOLDERS) or "site-packages" in file


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(each) for each in code.co_consts if isinstance(each, CodeType)))


def describe(thing: Any, within: tuple[Any, ...] = ()) -> Any:
    """Something that JSON can hold. Library code counts by name, and the user's own by all that it uses."""
    if thing is None or isinstance(thing, bool | int | float | complex | str) or thing is Ellipsis:
        return repr(thing)
    if any(thing is each for each in within):
        return "itself"
    inner = partial(describe, within=(*within, thing))
    match thing:
        case bytes() | bytearray():
            return hashlib.sha256(thing).hexdigest()
        case list() | tuple():
            return list(map(inner, thing))
        case set() | frozenset():
            return sorted(map(inner, thing), key=str)
        case dict():
            return [[inner(key), inner(value)] for key, value in thing.items()]
        case ModuleType() if _is_library(thing.__name__):
            return thing.__name__
        case ModuleType():
            return inner({name: value for name, value in vars(thing).items() if not name.startswith("__")})
        case type() | FunctionType() if _is_library(thing.__module__):
            return f"{thing.__module__}.{thing.__qualname__}"
        case type():
            return inner(
                [
                    thing.__bases__,
                    {name: value for name, value in vars(thing).items() if name not in _BOOKKEEPING},
                ]
            )
        case FunctionType():
            used = {
                name: thing.__globals__[name]
                for name in sorted(_names(thing.__code__))
                if name in thing.__globals__
            }
            enclosed = [cell.cell_contents for cell in thing.__closure__ or ()]
            return inner([thing.__code__, thing.__defaults__, thing.__kwdefaults__, enclosed, used])
        case CodeType():
            return inner(
                [thing.co_code, thing.co_consts, thing.co_names, thing.co_varnames, thing.co_exceptiontable]
            )
        case staticmethod() | classmethod():
            return inner(thing.__func__)
        case property():
            return inner([thing.fget, thing.fset])
        case Path():
            return str(thing)
    if type(thing).__module__.startswith("torch") and hasattr(thing, "detach"):
        return inner(thing.detach().cpu().numpy())
    try:
        recipe = thing.__reduce_ex__(4)
    except TypeError:
        return repr(thing)  # at worst it holds an address, and trains again
    return inner(
        [list(part) if hasattr(part, "__next__") else part for part in recipe]
        if isinstance(recipe, tuple)
        else recipe
    )
