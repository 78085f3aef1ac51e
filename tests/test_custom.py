"""A user's own method, from a cell or a file."""

import importlib
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import trees
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mer_core import (
    Custom,
    UserError,
    empty_store,
    evaluate,
    fold_models,
    learning_curves,
    load_model,
    open_dataset,
    scores,
    train,
)
from mer_core.lab.run.own_code import own_key

CELL = """
import torch
from torch import nn
from mer_core import Custom

WIDTH = 8

def activation():
    return nn.ReLU() if "relu" in {"relu", "a", "b"} else None

class Net(nn.Module):
    def __init__(self, classes):
        super().__init__()
        hidden = [nn.LazyLinear(WIDTH), activation()]
        self.layers = nn.Sequential(nn.Flatten(), *hidden, nn.Linear(WIDTH, classes))

    def forward(self, x):
        return self.layers(x)

mine = Custom(model=Net, epochs=6, augment=lambda x: x * 1.0, loss=nn.CrossEntropyLoss(torch.ones(3)),
              optimiser=lambda parameters: torch.optim.Adam(parameters, 0.003))
"""


def run_cell(source):
    exec(source, names := {"__name__": "a_cell"})
    return names["mine"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("WIDTH = 8", "WIDTH = 9"),
        ("nn.ReLU()", "nn.Tanh()"),
        ("layers(x)", "layers(-x)"),
        ("1.0", "2.0"),
        ("ones(3)", "rand(3)"),
        ("0.003", "0.1"),
    ],
)
def test_any_edit_that_matters_changes_the_key(old, new):
    assert own_key(run_cell(CELL.replace(old, new))) != own_key(run_cell(CELL))


def test_the_key_ignores_comments_neighbours_and_the_process():
    expected = run_cell(CELL).model_dump()["model"]
    assert run_cell("# a remark\nunrelated = 1\n" + CELL).model_dump()["model"] == expected
    assert (
        subprocess.check_output(
            [sys.executable, "-c", CELL + "print(mine.model_dump()['model'])"], text=True
        ).strip()
        == expected
    )


def test_a_cells_network_trains_in_workers_with_its_own_parts(demo):
    dataset = open_dataset(demo / "smic")
    results = evaluate(run_cell(CELL), dataset)
    assert scores(results)["uar"] > 0.6
    for old, new in [("x * 1.0", "x * 0.5"), ("torch.ones(3)", "torch.arange(1.0, 4)"), ("0.003", "0.001")]:
        assert not evaluate(run_cell(CELL.replace(old, new)), dataset).equals(results)


def test_an_estimator_is_seeded_and_keyed_on_its_parameters(demo, tmp_path, monkeypatch):
    def forest(trees):
        return Custom(model=make_pipeline(StandardScaler(), RandomForestClassifier(trees)))

    assert forest(5).model_dump() == forest(5).model_dump() != forest(6).model_dump()
    first = evaluate(forest(5), open_dataset(demo / "smic"))
    monkeypatch.setenv("MER_CACHE", str(tmp_path))
    pd.testing.assert_frame_equal(evaluate(forest(5), open_dataset(demo / "smic")), first)


@pytest.mark.slow
def test_a_method_from_a_file_and_the_module_beside_it(mer, demo, tmp_path):
    (tmp_path / "my.py").write_text(
        CELL.replace("WIDTH = 8", "import my_sizes").replace("WIDTH", "my_sizes.width()")
    )
    (tmp_path / "my_sizes.py").write_text("def width():\n    return 8\n")
    command = ("evaluate", demo / "smic", "--method", f"{tmp_path / 'my.py'}:Net", "--epochs", "2")

    def output():
        return subprocess.check_output(
            [sys.executable, "-c", "from mer_core.lab.cli import main; main()", *map(str, command)], text=True
        )

    assert "6 to train" in output() and "0 to train" in output()
    (tmp_path / "my_sizes.py").write_text("def width():\n    return 12\n")
    assert "6 to train" in output()
    assert (
        "did you mean 'mine'"
        in mer("evaluate", demo / "smic", "--method", f"{tmp_path / 'my.py'}:mien", status=2).stderr
    )


def test_a_network_that_is_already_made_is_refused():
    with pytest.raises(UserError, match="each fold needs a new one"):
        Custom(model=torch.nn.Linear(2, 2))


HELPER = "import functools\n{decorator}\ndef width():\n    return {width}\n"


@pytest.mark.parametrize("how", ["at the top", "in a function", "from a bare folder", "under a cache"])
def test_an_edited_helper_retrains_and_a_living_worker_runs_the_new_code(how, tmp_path, monkeypatch):
    package = how.replace(" ", "_")
    module = f"{package}.sizes" if how == "from a bare folder" else package
    file = tmp_path / f"{module.replace('.', '/')}.py"
    file.parent.mkdir(exist_ok=True)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    source = CELL.replace("WIDTH = 8", "").replace("WIDTH", f"{module}.width()").replace("ones(3)", "ones(2)")
    if how == "in a function":
        source = source.replace("        hidden =", f"        import {module}\n        hidden =")
    else:
        source = f"import {module}\n{source}"
    dataset, widths = open_dataset(trees.table(tmp_path / "data")), []
    for width in (4, 16):
        file.write_text(HELPER.format(decorator="@functools.cache" * (how == "under a cache"), width=width))
        importlib.invalidate_caches()
        importlib.reload(importlib.import_module(module))
        widths.append(len(train(run_cell(source), dataset, workers=1).weights["layers.1.bias"]))
    assert widths == [4, 16]


TWO_STREAMS = """
import torch
from torch import nn
from mer_core import Custom, Flow

def profile(clip):
    assert not clip.label
    return Flow()(clip).mean(axis=2)[0]

class TwoStreams(nn.Module):
    def __init__(self, classes, width=4):
        super().__init__()
        self.image, self.rows, self.head = nn.LazyLinear(width), nn.Linear(28, width), nn.LazyLinear(classes)
    def forward(self, flow, rows):
        return self.head(torch.cat([self.image(flow.flatten(1)), self.rows(rows)], dim=1))

def mixup(network, inputs, targets):
    logits = network(*[0.8 * each + 0.2 * each.flip(0) for each in inputs])
    loss = nn.CrossEntropyLoss()
    return 0.8 * loss(logits, targets) + 0.2 * loss(logits, targets.flip(0))

mine = Custom(model=TwoStreams, sees=[Flow(), profile], schedule=lambda done: 1 - done, step=mixup, epochs=4)
"""


def test_a_users_network_comes_back_saves_without_code_and_predicts_video(demo, tmp_path):
    method, dataset = run_cell(TWO_STREAMS).but(width=3), open_dataset(demo / "smic")
    model = train(method, dataset)
    assert type(model.network) is method.model and model.network.rows.out_features == 3
    model.save(file := tmp_path / "mine.mer")
    with pytest.raises(UserError, match="give the method too"):
        load_model(file)
    options = {"video": dataset[0].footage.path, "fps": 100, "cropped": True}
    assert load_model(file, run_cell(TWO_STREAMS)).predict(**options) == model.predict(**options)

    results = evaluate(method, dataset)
    (fold,) = fold_models(method, dataset, ["smic/02"])
    expected = results.query("subject == '02'").filter(regex="^p_").to_numpy()
    found = fold.network(*fold.tensors(fold.held_out_inputs)).softmax(1).detach()
    np.testing.assert_allclose(found[np.argsort([clip.name for clip in fold.held_out])], expected, atol=1e-5)
    curves = learning_curves(results).groupby("epoch")["loss"].agg(["size", "mean"])
    assert curves["size"].tolist() == [6] * 4 and curves["mean"].is_monotonic_decreasing
    assert set(results["variant"]) == {"TwoStreams"}
    with pytest.raises(UserError, match="did you mean 'width'"):
        method.but(widht=2)


def test_a_subclass_from_a_cell_runs_and_prints_in_the_calling_process(tmp_path, capsys):
    source = """
from torch import nn
from mer_core import Flow, NetworkMethod

class Linear(NetworkMethod):
    @property
    def inputs(self):
        return Flow()
    def network(self, classes):
        print("made here")
        return nn.Sequential(nn.Flatten(), nn.Linear(3 * 28 * 28, classes))

mine = Linear(epochs=2)
"""
    dataset = open_dataset(trees.table(tmp_path))
    here = evaluate(run_cell(source), dataset, workers=0)
    assert capsys.readouterr().out.count("made here") == 1 + 3 and set(here["variant"]) == {"Linear"}
    with empty_store():
        pd.testing.assert_frame_equal(evaluate(run_cell(source), dataset), here)


def test_a_divergence_names_its_fold_and_epoch(tmp_path):
    method = run_cell(TWO_STREAMS).but(schedule=lambda done: 1 if done < 0.25 else float("inf"))
    with pytest.raises(UserError, match=r"diverged in epoch 3 of the fold that holds out clips/0\d"):
        evaluate(method, open_dataset(trees.table(tmp_path)))
