"""Every CUDA path, on a real card. These tests are collected only on a machine that has nvidia-smi."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import trees
from test_devices import METHODS
from test_stacking import METHODS as STACKABLE
from test_stacking import float64, ragged_folds  # noqa: F401
from test_workers import running, until

from mer_core import (
    Custom,
    DualBranch,
    TrainingSet,
    UserError,
    evaluate,
    fold_models,
    load_params,
    open_dataset,
    scores,
)
from mer_core.lab.fast.layers import sped_up
from mer_core.lab.fast.stacking import fit_stack
from mer_core.lab.run import execution as dask_client

pytestmark = pytest.mark.slow
HERE = {"device": "cuda", "workers": 0}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return open_dataset(trees.table(tmp_path_factory.mktemp("data"), subjects=4))


@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)
def test_a_model_from_the_card_predicts_the_same_on_the_cpu(method, dataset, empty_store):
    models = fold_models(method, dataset, **HERE)
    results = evaluate(method, dataset, **HERE)
    assert all(torch.cuda.get_device_name() in each for each in results.attrs["notes"].trained_with)
    on_the_cpu = {clip.name: model.predict(clip)["sad"] for model in models for clip in model.held_out}
    np.testing.assert_allclose(results["clip"].map(on_the_cpu), results["p_sad"], atol=1e-3)


@pytest.mark.parametrize("name", ["dual-branch", "directed", "ststnet", "off-apexnet", "madfn"])
def test_a_second_run_on_the_card_gives_the_same_predictions(name, dataset, tmp_path, monkeypatch):
    results, method = [], load_params("smoke").method(name).but(epochs=4, batch_size=4)
    for run in "ab":
        monkeypatch.setenv("MER_CACHE", str(tmp_path / run))
        results.append(evaluate(method, dataset, **HERE))
    pd.testing.assert_frame_equal(*results, check_exact=True)


def test_training_follows_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    method = DualBranch(size=32, epochs=3, batch_size=8, feature_dropout=0, classifier_dropout=0)
    training = TrainingSet(
        np.random.default_rng(0).random((28, 8, 32, 32), np.float32),
        np.arange(28) % 3,
        3,
        0,
        speed_up=sped_up,
    )
    losses = [[each.figures[0].item() for each in method.fit(training, device)] for device in ("cpu", "cuda")]
    np.testing.assert_allclose(*losses, rtol=5e-3)


@pytest.mark.parametrize("name", STACKABLE)
def test_stacked_folds_equal_single_ones(name, float64):  # noqa: F811
    method, shape = STACKABLE[name]
    method, (pool, folds) = method.but(epochs=2, batch_size=4), ragged_folds(shape)
    pool = pool.astype(float)
    *_, stacked = fit_stack(method, pool, folds, "cuda")
    for fold, together in zip(folds, stacked, strict=True):
        *_, alone = method.fit(replace(fold, inputs=pool[fold.inputs], speed_up=sped_up), "cuda")
        np.testing.assert_allclose(together(pool), alone(pool), atol=1e-7)


def test_pretraining_resumes_where_it_stopped():
    stage = load_params("smoke").madfn.but(frame_epochs=2, onset_epochs=2).reconstruction
    clips = list(np.random.default_rng(0).integers(0, 256, (6, 2, 3, 16, 16), np.uint8))
    checkpoints = [snapshot.checkpoint() for snapshot in stage.fit(clips, 0, "cuda")]
    *_, resumed = stage.fit(clips, 0, "cuda", checkpoints[0])
    for name, weights in resumed.weights().items():
        np.testing.assert_allclose(weights, checkpoints[-1][f"network.{name}"], atol=1e-6, err_msg=name)


def test_a_worker_learns_on_the_card_and_the_caller_never_holds_it(tmp_path, empty_store):
    program = (
        "import sys, torch, mer_core;"
        "methods = [mer_core.DualBranch(size=32, epochs=30), mer_core.load_params('smoke').madfn];"
        "results = mer_core.evaluate(methods, mer_core.open_dataset(sys.argv[1]));"
        "print(mer_core.scores(results)['uf1'].iloc[0], torch._C._cuda_hasPrimaryContext(0))"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, trees.table(tmp_path / "data", 4)])
    assert printed.split() == [b"1.0", b"False"]
    assert {json.loads(file.read_bytes())["device"] for file in empty_store.glob("folds/*")} == {"cuda:0"}


def test_a_network_too_large_for_the_card_ends_in_a_message(dataset, empty_store):
    def greedy(network, inputs, targets):
        return torch.empty(2**40, device=targets.device).sum()

    def network(classes):
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.LazyLinear(classes))

    with pytest.raises(UserError, match="lack of memory"):
        evaluate(Custom(model=network, step=greedy), dataset, device="cuda")


def test_a_cluster_trains_on_its_card(dataset, tmp_path, empty_store):
    file = tmp_path / "scheduler.json"
    listening = ("--port", 0, "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file)
    with running("scheduler", *listening, folder=tmp_path):
        until(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        with running("worker", address, "--nthreads", 1, folder=tmp_path):
            methods = [DualBranch(size=32, epochs=30), load_params("smoke").madfn]
            results = evaluate(methods, dataset, scheduler=address)
            dask_client.client_of(address).close()
    assert scores(results)["uf1"].iloc[0] == 1
    assert all(torch.cuda.get_device_name() in each for each in results.attrs["notes"].trained_with)
