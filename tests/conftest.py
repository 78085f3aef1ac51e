import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import settings

from mer_core.lab.cli import main
from mer_core.lab.data.demo import Demo, write_demo

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
collect_ignore = [] if shutil.which("nvidia-smi") else ["test_cuda.py"]


@pytest.fixture(scope="session", autouse=True)
def private_store(tmp_path_factory):
    os.environ["MER_CACHE"] = str(tmp_path_factory.mktemp("store"))


@pytest.fixture
def empty_store(tmp_path, monkeypatch):
    monkeypatch.setenv("MER_CACHE", str(tmp_path / "store"))
    return tmp_path / "store"


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    write_demo(folder, Demo())
    return folder


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "tools/textbook.py").exists():
        pytest.skip("the reference data and tools are not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def mer():
    def run(*arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return run
