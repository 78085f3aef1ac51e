"""Keys that change whenever a result could, and not for a comment."""

import ast
import hashlib
import json
import sys
from functools import cache
from pathlib import Path

from mer_core.errors import UserError

_PACKAGE = Path(__file__).parent.parent
_SCIENCE = ("data", "motion", "models", "methods", "evaluation")  # the rest only shows results
_FILES = {
    ".".join(file.relative_to(_PACKAGE.parent).with_suffix("").parts): file
    for part in _SCIENCE
    for file in (_PACKAGE / part).rglob("[!_]*.py")
}
_AT_IMPORT = {module: file.read_bytes() for module, file in _FILES.items()}


def key_of(*parts: object) -> str:
    """A key for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


@cache
def essence(source: bytes) -> tuple[str, frozenset[str]]:
    """Source without comments, docstrings or layout, and the modules that it imports."""
    tree = ast.parse(source)
    imports: set[str] = set()
    for node in ast.walk(tree):
        if (
            isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef)
            and ast.get_docstring(node) is not None
        ):
            node.body = node.body[1:]
        if isinstance(node, ast.Import):
            imports.update(alias.name for alias in node.names)
        if isinstance(node, ast.ImportFrom):
            imports.update([str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names)])
    return ast.unparse(tree), frozenset(imports)


def code_key(*modules: str) -> str:
    """A key for the code of these modules and of every module of ours that they import."""
    code: dict[str, str] = {}
    waiting = list(modules)
    while waiting:
        if (module := waiting.pop()) not in code:
            code[module], imports = _read(module)
            waiting += imports & _FILES.keys()
    return key_of(sorted(code.values()))


@cache
def version_key() -> str:
    """A key for all the code that a worker runs, as this process imported it."""
    return key_of([essence(_AT_IMPORT[module])[0] for module in sorted(_FILES)])


def class_key(kind: type) -> str:
    """`code_key` of a class and its bases."""
    return code_key(
        *(base.__module__ for base in kind.__mro__ if hasattr(base, "but") and base.__name__ != "Settings")
    )


def _read(module: str) -> tuple[str, frozenset[str]]:
    if not (file := getattr(sys.modules.get(module), "__file__", None) or _FILES.get(module)):
        raise UserError("a method must be defined in a file, so that its results can be keyed on its code")
    current = essence(source := Path(file).read_bytes())
    if current != essence(_AT_IMPORT.setdefault(module, source)):
        raise UserError(f"{module} was edited after it was imported: restart Python or the kernel")
    return current
