"""A stack of folds must train each as if it were alone."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import trees

from mer_core import DualBranch, OffApexnet, Ststnet, TrainingSet, evaluate, open_dataset
from mer_core.lab import planning
from mer_core.lab.fast.layers import with_own_dropout
from mer_core.lab.fast.stacking import fit_stack
from mer_core.lab.run import tasks
from mer_core.lab.run.execution import Execution

METHODS = {
    "dual-branch": (DualBranch(size=32, halve_after=1), (8, 32, 32)),
    "ststnet": (Ststnet(), (3, 28, 28)),
    "off-apexnet": (OffApexnet(), (3, 28, 28)),
}


def ragged_folds(shape):
    """In batches of four, their epochs end at different steps and on batches of different lengths."""
    rng = np.random.default_rng(0)
    rows = [rng.permutation(12)[:size] for size in (10, 7, 8, 10)]
    folds = [TrainingSet(each, np.arange(len(each)) % 3, 3, seed) for seed, each in enumerate(rows)]
    return rng.random((12, *shape), np.float32), folds


@pytest.fixture
def float64():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("name", METHODS)
def test_stacked_folds_equal_single_ones(name, float64):
    """In float64, with plain layers. A bias before a batch-norm has a gradient of pure rounding noise, which
    in float32 is above Adam's epsilon, so Adam takes full steps on it. They differ between processors.
    """
    method, shape = METHODS[name]
    method, (pool, folds) = method.but(epochs=2, batch_size=4), ragged_folds(shape)
    pool = pool.astype(float)
    *_, stacked = fit_stack(method, pool, folds, "cpu")
    for fold, together in zip(folds, stacked, strict=True):
        *_, alone = method.fit(replace(fold, inputs=pool[fold.inputs], speed_up=with_own_dropout), "cpu")
        np.testing.assert_allclose(together(pool), alone(pool), atol=1e-7)
        for key, value in alone.weights().items():
            np.testing.assert_allclose(together.weights()[key], value, atol=1e-7, err_msg=key)


def test_a_fold_is_untouched_by_the_clips_that_only_its_stack_mates_train_on():
    method, (pool, folds) = Ststnet(epochs=2, batch_size=4), ragged_folds((3, 28, 28))
    changed = pool.copy()
    changed[np.setdiff1d(np.arange(12), folds[0].inputs)] *= -3
    before, after = (list(fit_stack(method, each, folds, "cpu"))[-1] for each in (pool, changed))
    np.testing.assert_equal(after[0].weights(), before[0].weights())
    assert not np.allclose(after[3](pool), before[3](pool))


def test_a_stacked_run_gives_the_unstacked_predictions(tmp_path, monkeypatch):
    dataset, results = open_dataset(trees.table(tmp_path / "data")), {}
    for stack in (1, 4):
        monkeypatch.setenv("MER_CACHE", str(tmp_path / str(stack)))
        results[stack] = evaluate(DualBranch(size=16, epochs=2), dataset, seeds=2, stack=stack, workers=1)
    pd.testing.assert_frame_equal(results[4], results[1], atol=1e-4)
    assert sorted(json.loads(file.read_bytes())["stack"] for file in tmp_path.glob("4/folds/*")) == [
        2,
        2,
        4,
        4,
        4,
        4,
    ]


def test_a_stack_that_runs_out_of_memory_is_halved(tmp_path, monkeypatch):
    def with_room_for_two(method, pool, trainings, device):
        if len(trainings) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return fit_stack(method, pool, trainings, device)

    folds = planning.plan_folds(Ststnet(epochs=1), open_dataset(trees.table(tmp_path)), [0, 1], Execution())
    task = tasks.Task.of(folds)
    whole = tasks.work(task, "cpu", bool)
    monkeypatch.setattr("mer_core.lab.fast.stacking.fit_stack", with_room_for_two)
    parts = tasks.work(task, "cpu", bool)
    assert [record["stack"] for record, _ in parts] == [1, 2, 2, 1, 2, 2]
    np.testing.assert_allclose(
        *([record["probabilities"] for record, _ in run] for run in (parts, whole)), atol=1e-4
    )
