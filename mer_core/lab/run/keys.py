"""Keys that change whenever a result could, and not for a comment or the wording of a message."""

import ast
import hashlib
import json
import re
from collections.abc import Callable
from functools import cache
from importlib.util import resolve_name
from pathlib import Path

import mer_core
from mer_core.errors import UserError

_ROOT = Path(mer_core.__file__).parent.parent
_FILES = {".".join(file.relative_to(_ROOT).with_suffix("").parts): file for file in mer_core._SOURCES}
_AT_IMPORT = {module: mer_core._SOURCES[file] for module, file in _FILES.items()}
_IN_WORKERS = r"mer_core\.(?!lab\.)|mer_core\.lab\.(data|fast|run)\."
_NO_NUMBERS = {"mer_core.errors", "mer_core.lab.files", "mer_core.lab.run.own_code"}
_FITS = r"mer_core\.(training|loso|models\..*|methods\.(?!inputs).*|lab\.fast\.(?!accumulation).*)"


def key_of(*parts: object) -> str:
    """Return a key for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


@cache
def imports_in(source: bytes, package: str = "") -> frozenset[str]:
    """Return every name that a module imports, anywhere in it."""
    imports: set[str] = set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import():
                imports.update(alias.name for alias in node.names)
            case ast.ImportFrom() if package or not node.level:
                module = resolve_name("." * node.level + (node.module or ""), package)
                imports.update([module, *(f"{module}.{alias.name}" for alias in node.names)])
    return frozenset(imports)


@cache
def essence(source: bytes) -> str:
    """Return a key for source code without its comments, docstrings, layout and error messages."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            node.body = node.body[1:]
        if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call):
            node.exc.args = []
    return key_of(ast.unparse(tree))


def code_key(*modules: str, follow: Callable[[str], bool] = bool) -> str:
    """Return a key for these modules of ours, and for those that they import and that `follow` accepts."""
    code: dict[str, str] = {}
    waiting = list(modules)
    while waiting:
        if (module := waiting.pop()) in code:
            continue
        source = _FILES[module].read_bytes()
        code[module] = essence(source)
        if code[module] != essence(_AT_IMPORT[module]):
            raise UserError(f"{module} was edited after it was imported: restart Python or the kernel")
        waiting += filter(follow, (imports_in(source) & _FILES.keys()) - _NO_NUMBERS)
    return key_of(sorted(code.values()))


def _our_modules(kind: type) -> list[str]:
    return [base.__module__ for base in kind.__mro__ if base.__module__ in _FILES]


def input_code_key(kind: type) -> str:
    """Return a key for the code that computes an input: the decoders, the crop and the input itself."""
    return code_key(
        "mer_core.methods.inputs",
        "mer_core.lab.data.footage",
        "mer_core.lab.fast.accumulation",
        *_our_modules(kind),
    )


def fit_code_key(kind: type) -> str:
    """Return a key for the code that fits a method, and that assembles its training set.

    A fit's key holds its inputs by their content, so the code that made them does not count.
    """

    def fits(module: str) -> bool:
        return bool(re.fullmatch(_FITS, module))

    return code_key("mer_core.loso", "mer_core.lab.run.tasks", *filter(fits, _our_modules(kind)), follow=fits)


@cache
def version_key() -> str:
    """Return a key for all the code that a worker runs, as this process imported it."""
    sources = [_AT_IMPORT[name] for name in sorted(_FILES) if re.match(_IN_WORKERS, name)]
    return key_of([hashlib.sha256(source.replace(b"\r", b"")).hexdigest() for source in sources])
