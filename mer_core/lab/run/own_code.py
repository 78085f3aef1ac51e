"""The user's own code: a key that changes with any edit to it, and a way to run just that code in a worker.

Objects that exist already are described as they are in memory, and each fit gets its own copy. Modules that
a function imports only when it runs are keyed on their files, and are imported afresh for each fit.
"""

import dis
import functools
import hashlib
import importlib
import io
import pickle
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from mer_core.errors import UserError
from mer_core.lab.run.keys import essence, imports_in, key_of

_LIBRARY_FOLDERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[2]),  # our own code has keys of its own
)
_BOOKKEEPING = (
    *("__module__", "__doc__", "__dict__", "__weakref__", "__firstlineno__", "__slotnames__", "_abc_impl"),
    *("__pydantic", "__signature__", "__class_vars__", "__private_attributes__", "__annotat", "__hash__"),
)
# A saved model may know its inputs by a key in which these had other names.
_AS_IN_MODEL_FILES = {
    **{
        f"mer_core.lab.run.custom.{name}": f"mer_core.methods.custom_inputs.{name}"
        for name in ("Function", "Stored", "Several")
    },
    "mer_core.clips.Clip": "mer_core.data.clips.Clip",
    "mer_core.lab.video.model.load_model": "mer_core.video.model.load_model",
}
_CachedFunction = type(functools.cache(bool))
_UNCOPYABLE = (io.IOBase, threading.Thread, threading.Lock, type(threading.RLock()))  # and they learn nothing


class Seen(frozenset[str]):
    """Marks of the clips and people that a trained network has seen. It travels with the network."""


_WATCHERS: list[set[str]] = []  # not a context variable, since inputs are made on other threads


@contextmanager
def watching_loaded_models() -> Iterator[set[str]]:
    """Collect what the models have seen that the user's code loads by itself."""
    _WATCHERS.append(seen := set[str]())
    try:
        yield seen
    finally:
        _WATCHERS.pop()


def note_loaded(seen: Iterable[str]) -> None:
    for watcher in _WATCHERS:
        watcher.update(seen)


def is_plain(value: Any) -> bool:
    """Return whether JSON gives a value back as it is, apart from tuples."""
    if isinstance(value, dict):
        return all(isinstance(name, str) and is_plain(each) for name, each in value.items())
    if isinstance(value, list | tuple):
        return all(map(is_plain, value))
    return isinstance(value, bool | int | float | str | None)


def is_own_place(place: str | None) -> bool:
    if not place or not Path(place).is_absolute():
        return False
    return "-packages" not in place and not any(map(Path(place).is_relative_to, _LIBRARY_FOLDERS))


def _is_library(name: str | None) -> bool:
    module = sys.modules.get(name or "")
    if module is None or name == "__main__":
        return False
    # A folder without __init__.py is a package that has a path and no file.
    places = [getattr(module, "__file__", None), *vars(module).get("__path__", ())]
    return not any(map(is_own_place, places))


class OwnCode:
    """All the code of the user's that a thing can reach."""

    def __init__(self, thing: Any) -> None:
        self.modules: set[str] = set()  # that hold its objects
        self.late_imports: dict[str, str] = {}  # each module's name, and the key of its source
        self.seen: set[str] = set()  # by the trained networks that it holds
        self.loads_models = False
        self._described: dict[int, tuple[int, Any]] = {}
        self.key = key_of(self._describe(thing), self.late_imports)

    def _describe(self, thing: Any) -> Any:
        """Return something that JSON can hold. Library code counts by name, and the user's by content."""
        if thing is None or isinstance(thing, bool | int | float | complex | str | Path) or thing is Ellipsis:
            return repr(thing)
        if isinstance(thing, bytes | bytearray):
            return hashlib.sha256(thing).hexdigest()
        if isinstance(thing, tuple):
            return list(map(self._describe, thing))
        if isinstance(thing, Seen):
            self.seen |= thing
            return "seen"
        if isinstance(thing, set | frozenset):
            return sorted(map(self._describe, thing), key=str)
        if isinstance(thing, type | FunctionType) and _is_library(thing.__module__):
            self.loads_models |= thing.__name__ == "load_model"
            name = f"{thing.__module__}.{thing.__qualname__}"
            return _AS_IN_MODEL_FILES.get(name, name)
        if isinstance(thing, ModuleType) and _is_library(thing.__name__):
            return thing.__name__
        if id(thing) in self._described:
            return f"object {self._described[id(thing)][0]}"
        self._described[id(thing)] = len(self._described), thing  # kept alive, so that its id stays its own
        return self._describe(self._parts(thing))

    def _parts(self, thing: Any) -> Any:
        match thing:
            case list():
                return tuple(thing)
            case dict():
                return tuple(thing.items())
            case ModuleType():
                self.modules.add(thing.__name__)
                return {name: value for name, value in vars(thing).items() if not name.startswith("__")}
            case type():
                self.modules.add(thing.__module__)
                members = {
                    name: each for name, each in vars(thing).items() if not name.startswith(_BOOKKEEPING)
                }
                return thing.__bases__, members
            case FunctionType():
                return self._function_parts(thing)
            case CodeType():
                self.loads_models |= "load_model" in thing.co_names
                return (
                    thing.co_code,
                    thing.co_consts,
                    thing.co_names,
                    thing.co_varnames,
                    thing.co_exceptiontable,
                )
            case staticmethod() | classmethod():
                return (thing.__func__,)
            case property():
                return thing.fget, thing.fset
            case functools.cached_property():
                return (thing.func,)
            case BaseModel():
                fields = type(thing).model_fields
                return type(thing), {name: value for name, value in thing if _counts(fields[name], value)}
        if isinstance(thing, _CachedFunction):
            return (thing.__wrapped__,)
        if type(thing).__module__.startswith("torch") and hasattr(thing, "detach"):
            return (thing.detach().cpu().numpy(),)
        try:
            recipe = thing.__reduce_ex__(4)
        except TypeError, pickle.PicklingError:
            return repr(thing)  # at worst it holds an address, and trains again
        if isinstance(recipe, str):  # pickled by name, as compiled functions are
            return recipe, getattr(thing, "__wrapped__", None)
        return tuple(list(part) if hasattr(part, "__next__") else part for part in recipe)

    def _function_parts(self, function: FunctionType) -> tuple[Any, ...]:
        self.modules.add(function.__module__)
        codes = list(_nested(function.__code__))
        for code in codes:
            for name in _imported_by(code, function.__globals__.get("__package__") or ""):
                self._add_late_import(name)
        steps = [step for code in codes for step in dis.get_instructions(code)]
        read = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        names = sorted(read & function.__globals__.keys())
        used = {name: function.__globals__[name] for name in names if not name.startswith("__")}
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        return (
            function.__code__,
            function.__defaults__,
            function.__kwdefaults__,
            vars(function),
            enclosed,
            used,
        )

    def _add_late_import(self, name: str) -> None:
        if name in self.late_imports or (source := _own_source(name)) is None:
            return
        self.late_imports[name] = essence(source[0])
        self.loads_models |= b"load_model" in source[0]
        for other in [name.rpartition(".")[0], *sorted(imports_in(*source))]:
            self._add_late_import(other)


def _counts(field: FieldInfo, value: Any) -> bool:
    return not (field.exclude or (field.exclude_if and field.exclude_if(value)))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _imported_by(code: CodeType, package: str) -> Iterator[str]:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for at, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            level, members = steps[at - 2].argval, steps[at - 1].argval
            module = resolve_name("." * level + step.argval, package)
            yield from [module, *(f"{module}.{member}" for member in members or ())]
    if {"import_module", "__import__"} & set(code.co_names):
        yield from (constant for constant in code.co_consts if isinstance(constant, str))


def _own_source(name: str) -> tuple[bytes, str] | None:
    """Return the source and the package of a module of the user's, without importing anything."""
    top, *below = name.split(".")
    try:
        spec = find_spec(top) if top.isidentifier() else None
    except ImportError, ValueError:
        return None
    if not spec or not any(map(is_own_place, [spec.origin, *(spec.submodule_search_locations or ())])):
        return None
    for part in below:
        if not (spec := PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))):
            return None
    source = Path(spec.origin).read_bytes() if spec.origin and spec.origin.endswith(".py") else b""
    return source, name if spec.submodule_search_locations else name.rpartition(".")[0]


def own_key(thing: Any) -> str:
    return OwnCode(thing).key


class _Pickler(cloudpickle.Pickler):
    shared: list[Any] | None = None  # if given, it collects what cannot be copied

    def persistent_id(self, thing: Any) -> int | None:
        if self.shared is None or not isinstance(thing, _UNCOPYABLE):
            return None
        self.shared.append(thing)
        return len(self.shared) - 1

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, _CachedFunction) and not _is_library(thing.__module__):
            return functools.cache, (thing.__wrapped__,)  # else it would be looked up by name
        recipe = super().reducer_override(thing)
        if isinstance(thing, type) and recipe is not NotImplemented and len(recipe) > 2:
            # By this id, cloudpickle would fill in a class that it knows, and make no new one.
            make, (*definition, _tracking_id, extra), *rest = recipe
            return make, (*definition, None, extra), *rest
        return recipe


def pack(thing: Any, code: OwnCode, shared: list[Any] | None = None) -> bytes:
    """Pickle a thing with the user's code as it is now, so that no worker runs an older import of it."""
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in code.modules - registered - {"__main__"} if name in sys.modules]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    pickler = _Pickler(content := io.BytesIO())
    pickler.shared = shared
    try:
        pickler.dump(thing)
    except (TypeError, pickle.PicklingError) as error:
        raise UserError(
            f"each fold needs its own copy of your method, and a part cannot be copied ({error}): "
            "make that part inside the method"
        ) from None
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
    return content.getvalue()


def copy_of[Thing](thing: Thing, code: OwnCode) -> Thing:
    """Return a copy as a worker would get it, except that open files and locks are shared."""
    shared: list[Any] = []

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, position: int) -> Any:
            return shared[position]

    return Unpickler(io.BytesIO(pack(thing, code, shared))).load()


@contextmanager
def imported_afresh(late_imports: Mapping[str, str]) -> Iterator[None]:
    """Within it, these modules are read from their files, which must still be as they were keyed."""
    if late_imports:
        importlib.invalidate_caches()
    for name, expected in late_imports.items():
        if (source := _own_source(name)) and essence(source[0]) != expected:
            raise UserError(f"{name} was edited during this run, or differs on a worker: start again")
    set_aside = {name: sys.modules.pop(name) for name in late_imports if name in sys.modules}
    try:
        for name, module in set_aside.items():
            _require_as_in_its_file(module, importlib.import_module(name))
        yield
    finally:
        for name in late_imports:
            sys.modules.pop(name, None)
        sys.modules.update(set_aside)


def _require_as_in_its_file(module: ModuleType, afresh: ModuleType) -> None:
    """A value that was set from outside, as by `config.dropout = 0.3`, would be lost."""
    for name, value in vars(module).items():
        if name.startswith("_") or not is_plain(value):
            continue
        if repr(value) != repr(vars(afresh).get(name, value)):
            raise UserError(
                f"{module.__name__}.{name} is not what its file says, and a function of yours imports that "
                "module from the file: import it outside the function, or reload it"
            )
