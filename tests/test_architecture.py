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
