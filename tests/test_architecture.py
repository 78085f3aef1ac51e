"""The shape of the package: who may import whom, and what its users are promised."""

import ast
import graphlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

import mer_core
from mer_core import deferred
from mer_core.run.keys import imports_in

PACKAGE = Path(mer_core.__file__).parent
SOURCES = {
    ".".join(file.relative_to(PACKAGE).with_suffix("").parts): file.read_bytes()
    for file in PACKAGE.rglob("[!_]*.py")
    if "starters" not in file.parts
}
BASICS = {"errors", "settings", "files", "deferred"}
SCIENCE = {"magnification", "accumulation", "face"}
METRICS = {"metrics", "grouping", "statistics"}
EVALUATION = {"selection", "results", "variants", "loso"}
# Beside itself and BASICS. A name stands for a module, or for all in a folder.
MAY_IMPORT = {
    **dict.fromkeys(BASICS - {"deferred"}, ()),
    **dict.fromkeys(["magnification", "face", "models", "grouping", "bundled"], ()),
    "accumulation": {"magnification", "face", "fast.accumulation"},
    "data": {"face", "grouping"},
    "fast": {"models", "methods.base", "methods.training"},
    "methods": {*SCIENCE, "data.clips", "models", "fast", "run.own_code"},
    "run": {"data", "methods.base", "methods.custom_inputs", "methods.training"},
    **dict.fromkeys(["metrics", "statistics"], METRICS),
    **dict.fromkeys(EVALUATION, (*METRICS, *EVALUATION, "data", "methods", "run", "video.model")),
    "video": {*SCIENCE, "data", "methods", "run", "results", "report.formats", "report.explanations"},
    "opening": {"data", "run", "methods.inputs"},
    "notebooks": {"bundled"},
    "params": {"bundled", "notebooks", "data", "methods", "run"},
    "notebook_params": {"notebooks", "params"},
}
NEVER_IMPORT = {
    "report": {"study", "corpus", "reports", "options", "cli", "loso"},
    **dict.fromkeys(["corpus", "options"], ("study", "reports", "cli")),
    "study": {"reports", "options", "cli"},
    "reports": {"cli"},
    **dict.fromkeys(["cli", "deferred"], ()),
}


def is_under(name, parents):
    return any(name == parent or name.startswith(f"{parent}.") for parent in parents)


def ours(source):
    late = re.findall(r'Module\("(.*?)"\)', source.decode())
    return {name.removeprefix("mer_core.") for name in [*imports_in(source), *late]} & SOURCES.keys()


def test_the_checks_themselves_can_fail():
    source = (
        b"def late():\n    import torch.nn\n    from mer_core.methods import baselines\n    deferred.training"
    )
    assert ours(source) == {"methods.baselines", "methods.training"}
    assert any(is_under(name, ["torch"]) for name in imports_in(source))
    assert not is_under("methods.baselines", ["methods.base"])


@pytest.mark.parametrize("module", SOURCES)
def test_imports_run_one_way_and_none_is_inside_a_function(module):
    part, source = module.partition(".")[0], SOURCES[module]
    if part in NEVER_IMPORT:
        assert not [name for name in ours(source) if is_under(name, NEVER_IMPORT[part])]
    else:
        assert not [name for name in ours(source) if not is_under(name, {part, *BASICS, *MAY_IMPORT[part]})]
    if part in {"data", *SCIENCE, *METRICS}:
        assert not [name for name in imports_in(source) if is_under(name, ["torch"])]
    functions = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)]
    assert not [
        node for each in functions for node in ast.walk(each) if isinstance(node, ast.Import | ast.ImportFrom)
    ]


def test_there_is_no_import_cycle():
    """A use of `deferred` counts as an import of the module that it stands for."""
    graph = {module: ours(source) for module, source in SOURCES.items()} | {"deferred": set()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(SOURCES)


def test_every_deferred_name_is_declared_and_used():
    used = {
        name for source in SOURCES.values() for name in re.findall(r"deferred\.([a-z_]+)", source.decode())
    }
    assert used == deferred.MODULES.keys()


@pytest.mark.parametrize(
    ("module", "heavy"), [("cli", "numpy torch pydantic"), ("study", "torch sklearn numba")]
)
def test_nothing_slow_is_imported_before_it_is_needed(module, heavy):
    program = f"import sys, mer_core.{module}; print({set(heavy.split())} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


@pytest.mark.parametrize("name", dir(mer_core))
def test_every_public_name_is_documented_with_its_parameters(name):
    thing = getattr(mer_core, name)
    assert thing.__doc__ and f"`{name}" in (PACKAGE.parent / "docs/api.md").read_text(encoding="utf-8")
    if inspect.isfunction(thing):
        assert not [each for each in inspect.signature(thing).parameters if each not in thing.__doc__]


def test_notebooks_import_only_public_names():
    for file in PACKAGE.parent.glob("notebooks/*.ipynb"):
        code = "\n".join(cell.source for cell in nbformat.read(file, 4).cells if cell.cell_type == "code")
        names = {name.removeprefix("mer_core.") for name in imports_in(code.encode()) if "mer_core." in name}
        assert names and names <= set(dir(mer_core)), file.name
