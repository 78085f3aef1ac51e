"""What can be known about GPUs without one. Meta tensors have a device and a shape, and no values."""

import numpy as np
import pytest
import torch
import trees

from mer_core import Custom, FlowSvm, Madfn, TrainingSet, evaluate, load_params, open_dataset, training
from mer_core.lab.fast.layers import sped_up
from mer_core.lab.fast.stacking import fit_stack
from mer_core.lab.run import execution
from mer_core.lab.run.execution import Execution
from mer_core.methods.inputs import record

SMOKE = load_params("smoke")
DEVICE = "meta"


class OneDevice(torch.utils._python_dispatch.TorchDispatchMode):
    """Refuse tensors of two devices in one operation, as CUDA does unless one is a number or an index."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        tensors = [
            each for each in torch.utils._pytree.tree_leaves([args, kwargs]) if isinstance(each, torch.Tensor)
        ]
        if not tensors:
            return operation(*args, **kwargs or {})
        name = operation.overloadpacket.__name__
        if name in ("index", "index_put_", "index_put") and tensors[0].is_meta:
            tensors = [each for each in tensors if each.is_floating_point()]
        if name not in ("copy_", "_to_copy") and len({each.device for each in tensors if each.ndim}) > 1:
            raise RuntimeError(f"{name} got tensors of two devices")
        if name == "_local_scalar_dense" and tensors[0].is_meta:
            return 1
        if name == "_to_copy" and tensors[0].is_meta and kwargs.get("device") == torch.device("cpu"):
            return torch.zeros(tensors[0].shape, dtype=kwargs.get("dtype") or tensors[0].dtype)
        return operation(*args, **kwargs or {})


@pytest.fixture
def elsewhere(monkeypatch):
    """The meta device stands in for a GPU. It has neither fused optimisers nor generators."""
    for name in ("Adam", "AdamW"):
        kind = getattr(torch.optim, name)
        monkeypatch.setattr(torch.optim, name, lambda *a, kind=kind, fused=None, **k: kind(*a, **k))
    monkeypatch.setattr(
        "mer_core.lab.fast.stacking._generator_from_here", lambda seed, device: torch.Generator()
    )
    with OneDevice():
        yield


def inputs_for(method):
    if isinstance(method, Madfn):
        return np.stack(
            [record({"image": np.zeros((3, 16, 16), np.uint8), "units": np.zeros(30, np.float32)})] * 6
        )
    shapes = {"dual-branch": (8, 32, 32), "directed": (8, 16, 16), "madfn-units": (30,)}
    return np.zeros((6, *shapes.get(method.name, (3, 28, 28))), np.float32)


def fit_and_predict(method):
    inputs = inputs_for(method)
    *_, predictor = method.fit(TrainingSet(inputs, np.arange(6) % 3, 3, 0, speed_up=sped_up), DEVICE)
    assert next(predictor.network.parameters()).is_meta and predictor.weights()
    return predictor(inputs).shape


METHODS = [
    *(SMOKE.method(name) for name in ("dual-branch", "directed", "ststnet", "off-apexnet", "madfn-units")),
    *(SMOKE.madfn.but(mask=mask, balanced=True) for mask in ("none", "block", "grid", "random", "learned")),
    *(SMOKE.madfn.but(fusion=fusion) for fusion in ("none", "concatenate", "sum", "multiply", "audf")),
]


@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)
def test_every_network_trains_and_predicts_on_another_device(method, elsewhere):
    assert fit_and_predict(method) == (6, 3)


@pytest.mark.parametrize("name", ["dual-branch", "ststnet", "off-apexnet"])
def test_a_stack_trains_on_another_device(name, elsewhere):
    folds = [TrainingSet(np.arange(size), np.arange(size) % 3, 3, size) for size in (5, 6)]
    *_, predictors = fit_stack(SMOKE.method(name), inputs := inputs_for(SMOKE.method(name)), folds, DEVICE)
    assert [predictor(inputs).shape for predictor in predictors] == [(6, 3)] * 2


def test_pretraining_runs_on_another_device(elsewhere):
    *_, snapshot = SMOKE.madfn.reconstruction.fit([np.zeros((2, 3, 16, 16), np.uint8)] * 4, 0, DEVICE)
    assert next(snapshot.network.parameters()).is_meta and snapshot.checkpoint()["done"] == [2]


def test_a_planted_mismatch_is_caught(elsewhere):
    def network(classes):
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 28 * 28, classes))

    assert fit_and_predict(Custom(model=network, epochs=1)) == (6, 3)
    with pytest.raises(RuntimeError, match="two devices"):
        fit_and_predict(Custom(model=network, epochs=1, loss=torch.nn.CrossEntropyLoss(torch.ones(3))))


@pytest.fixture
def three_cards(monkeypatch):
    """torch lists three GPUs, and has no kernels for the second."""
    monkeypatch.setattr(execution, "_has_nvidia_gpu", lambda: True)
    cards = {"cuda:0": "", "cuda:1": "no kernel image", "cuda:2": ""}
    monkeypatch.setattr(execution, "_problems", lambda choice: cards)
    monkeypatch.setattr(execution, "local_device", execution.local_device.__wrapped__)


def test_each_usable_gpu_gets_a_worker(three_cards):
    assert Execution().local_slots(Execution().find_device(), 0) == ["cuda:0", "cuda:2"]
    assert Execution(workers=3).local_slots("cuda", 0) == ["cuda:0", "cuda:2", "cuda:0"]


def test_an_svm_runs_on_the_cpus_and_is_recorded_so(three_cards, tmp_path, empty_store):
    results = evaluate(FlowSvm(), open_dataset(trees.table(tmp_path / "data")))
    assert all(" CPU " in each for each in results.attrs["notes"].trained_with)


def test_a_gpu_that_torch_cannot_use_is_mentioned(monkeypatch, capsys):
    monkeypatch.setattr(execution, "_has_nvidia_gpu", lambda: True)
    monkeypatch.setattr(execution, "_problems", lambda choice: {"cuda:0": "no kernel image"})
    assert execution.local_device.__wrapped__("auto") == "cpu"
    assert "training will use the CPU: no kernel image" in capsys.readouterr().err


@pytest.mark.parametrize(("capability", "expected"), [((7, 5), False), ((8, 0), True)])
def test_bfloat16_is_not_forced_on_cards_that_emulate_it(monkeypatch, capability, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert training.has_bfloat16("cuda") == expected
