"""The shape of the package: who may import whom, and what its users are promised."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

import mer_core
from mer_core.lab.run.keys import imports_in

PACKAGE = Path(mer_core.__file__).parent


def module_name(file):
    return ".".join(file.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__")


SOURCES = {
    module_name(file): file.read_bytes()
    for file in PACKAGE.rglob("*.py")
    if "starters" not in file.parts and file != PACKAGE / "__init__.py"
}
SCIENCE = sorted(name for name in SOURCES if name.split(".")[0] != "lab")
# A part of the lab may import only itself, the parts before it, and the science.
LAB = [
    *("files", "notebooks", "fast", "data", "run", "results", "selection", "video", "planning", "evaluation"),
    *("params", "notebook_params", "report", "study", "options", "batch", "cli"),
]
SCIENCE_LIBRARIES = {"numpy", "scipy", "pandas", "cv2", "sklearn", "torch", "timm", "huggingface_hub"}


def ours(source):
    return {
        name.removeprefix("mer_core.") for name in imports_in(source) if "mer_core." in name
    } & SOURCES.keys()


def rank(module):
    """-1 for the science, and for the lab's own `__init__`."""
    top, *below = module.split(".")
    return LAB.index(below[0]) if top == "lab" and below else -1


def test_the_checks_themselves_can_fail():
    source = b"def late():\n    import statistics\n    from mer_core.methods import baselines"
    assert ours(source) == {"methods", "methods.baselines"}
    assert rank("methods.base") < rank("lab.notebooks") < rank("lab.run.store") < rank("lab.notebook_params")


@pytest.mark.parametrize("module", SCIENCE)
def test_the_science_needs_no_lab_and_few_libraries(module):
    assert ours(SOURCES[module]) <= set(SCIENCE)
    libraries = {name.split(".")[0] for name in imports_in(SOURCES[module])} - sys.stdlib_module_names
    assert libraries <= {*SCIENCE_LIBRARIES, "pydantic", "cachetools", "mer_core"}


@pytest.mark.parametrize("module", sorted(SOURCES.keys() - set(SCIENCE)))
def test_the_labs_imports_run_one_way(module):
    assert not [name for name in ours(SOURCES[module]) if rank(name) > rank(module)]


def test_there_is_no_import_cycle():
    graph = {module: ours(source) for module, source in SOURCES.items()}
    graph["lab.fast"] = set()  # a package that imports a module of its own, and only when it is called
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(SOURCES)


@pytest.mark.parametrize(
    ("module", "heavy"), [("cli", "numpy torch pydantic"), ("study", "torch sklearn numba")]
)
def test_nothing_slow_is_imported_before_it_is_needed(module, heavy):
    program = f"import sys, mer_core.lab.{module}; print({set(heavy.split())} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


@pytest.mark.parametrize("name", mer_core.__all__)
def test_every_public_name_is_documented(name):
    assert getattr(mer_core, name).__doc__
    assert f"`{name}" in (PACKAGE.parent / "docs/api.md").read_text(encoding="utf-8")


def test_editors_see_the_names_that_python_gives():
    stub = ast.parse((PACKAGE / "__init__.pyi").read_bytes())
    (listed,) = [ast.literal_eval(node.value) for node in stub.body if isinstance(node, ast.Assign)]
    assert sorted(listed) == sorted(mer_core.__all__)


def test_notebooks_import_only_public_names():
    for file in PACKAGE.parent.glob("notebooks/*.ipynb"):
        code = "\n".join(cell.source for cell in nbformat.read(file, 4).cells if cell.cell_type == "code")
        names = {name.removeprefix("mer_core.") for name in imports_in(code.encode()) if "mer_core." in name}
        assert names and names <= set(mer_core.__all__), file.name
