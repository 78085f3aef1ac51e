from pathlib import Path

import pytest

import mer_core
from mer_core.evaluation.fingerprint import essence

MAY_IMPORT = {
    "motion": {"errors"},
    "models": set(),
    "data": {"errors", "settings", "motion"},
    "methods": {"errors", "settings", "motion", "models", "data"},
    "evaluation": {"errors", "settings", "data", "methods.base", "methods.grouping"},
    "inference": {"errors", "settings", "motion", "models", "data", "methods", "evaluation"},
}


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_imports_run_one_way(part):
    allowed = tuple(f"mer_core.{name}" for name in {part, *MAY_IMPORT[part]})
    files = (Path(mer_core.__file__).parent / part).rglob("*.py")
    imports = {name for file in files for name in essence(file.read_bytes())[1]}
    assert imports and not {
        name for name in imports if name.startswith("mer_core") and not name.startswith(allowed)
    }
    assert part not in ("motion", "data") or "torch" not in imports


def test_only_the_command_line_imports_the_commands_and_nothing_the_benchmark():
    package = Path(mer_core.__file__).parent
    for file in package.rglob("*.py"):
        imports = essence(file.read_bytes())[1]
        for part in {"commands", "benchmark", "cli"} - {file.parent.name}:
            assert not [name for name in imports if name.startswith(f"mer_core.{part}")], file
