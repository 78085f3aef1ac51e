"""Local workers and a real Dask cluster on loopback: the same predictions, whatever is killed."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import psutil
import pytest
import trees

import mer_core
from mer_core import Custom, DualBranch, UserError, evaluate, load_params, open_dataset
from mer_core.lab.run import execution as dask_client

pytestmark = pytest.mark.slow
TINY = DualBranch(size=16, epochs=2)
MER = [sys.executable, "-c", "from mer_core.lab.cli import main; main()"]

# An estimator that notes each fit in a file, and can be told to kill its own process once.
NOTING = """
import os, time
from pathlib import Path
from sklearn.dummy import DummyClassifier

class Noting(DummyClassifier):
    def fit(self, x, y):
        if x.min() >= 0:  # the noise on which a method is tried for its key
            return super().fit(x, y)
        with open({log!r}, "a") as log:
            print(os.getpid(), os.getppid(), file=log)
        time.sleep(0.5)
        try:
            os.remove({log!r} + ".kill")
        except FileNotFoundError:
            return super().fit(x, y)
        os._exit(1)
"""


@pytest.fixture
def table(tmp_path):
    return trees.table(tmp_path / "data", subjects=6)


@pytest.fixture
def noting(table, tmp_path, empty_store):
    """The command that evaluates that estimator, and its log."""
    log = tmp_path / "fits"
    (tmp_path / "my.py").write_text(NOTING.format(log=str(log)))
    return [*MER, "evaluate", table, "--method", f"{tmp_path / 'my.py'}:Noting"], log


@contextmanager
def running(*arguments, folder, **environment):
    """A dask command with a store of its own, as on another machine."""
    folder.mkdir(exist_ok=True)
    environment = os.environ | {"MER_CACHE": str(folder / "store")} | environment
    command = [sys.executable, "-m", "dask", *map(str, arguments), "--host", "127.0.0.1", "--no-dashboard"]
    with subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL) as process:
        try:
            yield
        finally:
            for each in [*psutil.Process(process.pid).children(recursive=True), process]:
                each.kill()


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    file = folder / "scheduler.json"
    listening = ("--port", 0, "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file)
    with running("scheduler", *listening, folder=folder):
        until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        with running("worker", address, "--nworkers", 2, "--nthreads", 2, folder=folder):
            until(lambda: len(dask_client.client_of(address).nthreads()) == 2)
            yield address
            assert not list(folder.glob("store/*/*"))
            dask_client.client_of(address).close()


@pytest.mark.parametrize("name", ["dual-branch", "madfn", "flow-svm"])
def test_one_worker_two_and_a_cluster_give_identical_predictions(
    name, scheduler, table, tmp_path, monkeypatch
):
    results = []
    for number, how in enumerate([{"workers": 2}, {"scheduler": scheduler}, {"workers": 1}]):
        monkeypatch.setenv("MER_CACHE", str(tmp_path / str(number)))
        results.append(evaluate(load_params("smoke").method(name), open_dataset(table), **how))
    for other in results[1:]:
        pd.testing.assert_frame_equal(other, results[0], check_exact=True)


def test_inputs_go_to_each_worker_once(scheduler, table, empty_store, monkeypatch):
    client, sent = dask_client.client_of(scheduler), []
    scatter = client.scatter

    def watched(parcel, workers, **options):
        sent.extend((workers[0], key) for key in getattr(parcel, "arrays", ()))
        return scatter(parcel, workers=workers, **options)

    monkeypatch.setattr(client, "scatter", watched)
    evaluate(TINY, open_dataset(table), seeds=3, scheduler=scheduler)
    assert len(sent) == len(set(sent)) == 2 * 12
    assert client.run(lambda dask_worker: dask_worker.state.transfer_incoming_count_total) == dict.fromkeys(
        client.nthreads(), 0
    )


@pytest.mark.parametrize("where", ["here", "cluster"])
def test_a_killed_worker_costs_only_its_own_fold(where, noting, request):
    command, log = noting
    options = (
        ["--scheduler", request.getfixturevalue("scheduler")] if where == "cluster" else ["--workers", "2"]
    )
    Path(f"{log}.kill").touch()
    result = subprocess.run([*command, *options], capture_output=True, text=True, timeout=200)
    assert result.returncode == 0 and "starts again" in result.stderr, result.stderr
    fitted_by = [int(line.split()[0]) for line in log.read_text().splitlines()]
    assert len(fitted_by) == 6 + 1
    assert where == "cluster" or not any(map(psutil.pid_exists, fitted_by))


def test_a_fit_that_always_runs_out_of_memory_ends_in_a_message(table, empty_store):
    def greedy(classes):
        raise MemoryError

    with pytest.raises(UserError, match="lost its worker 3 times"):
        evaluate(Custom(model=greedy), open_dataset(table), workers=1)


def test_a_cluster_stops_training_for_a_run_that_was_killed(scheduler, table, empty_store):
    client = dask_client.client_of(scheduler)

    def training():
        return any(client.run(lambda dask_worker: len(dask_worker.active_threads)).values())

    command = [*MER, "evaluate", table, "--method", "ststnet", "--epochs", "200000", "--scheduler", scheduler]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("To train"))
        until(training)
        process.kill()
    until(lambda: not training())


def test_a_worker_with_other_code_is_refused(scheduler, table, tmp_path, empty_store):
    package = shutil.copytree(Path(mer_core.__file__).parent, tmp_path / "other/mer_core")
    with (package / "methods/training.py").open("a") as source:
        source.write("EDITED = True\n")
    client = dask_client.client_of(scheduler)
    until(lambda: len(client.nthreads()) == 2)
    with running("worker", scheduler, "--no-nanny", folder=package.parent):
        until(lambda: len(client.nthreads()) == 3)
        with pytest.raises(UserError, match="lacks this version of mer_core"):
            evaluate(TINY, open_dataset(table), scheduler=scheduler)
    assert not list(empty_store.glob("folds/*"))


def test_runs_at_the_same_time_share_the_folds(noting):
    command, log = noting
    runs = [
        subprocess.Popen([*command, "--workers", "1", "--seeds", "2"], stdout=subprocess.PIPE) for _ in "ab"
    ]
    tables = [run.communicate(timeout=200)[0].splitlines()[-5:] for run in runs]
    assert [run.returncode for run in runs] == [0, 0] and tables[0] == tables[1]
    asked_by = [int(line.split()[1]) for line in log.read_text().splitlines()]
    assert len(asked_by) == 12 and set(asked_by) == {run.pid for run in runs}
