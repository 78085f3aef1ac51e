"""A user's own method, from a cell or a file."""

import subprocess
import sys

import pandas as pd
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mer_core import Custom, UserError, evaluate, open_dataset, scores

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
    assert run_cell(CELL.replace(old, new)).model_dump() != run_cell(CELL).model_dump()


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


def test_a_method_from_a_file_and_the_module_beside_it(mer, demo, tmp_path):
    (tmp_path / "my.py").write_text(
        CELL.replace("WIDTH = 8", "import my_sizes").replace("WIDTH", "my_sizes.width()")
    )
    (tmp_path / "my_sizes.py").write_text("def width():\n    return 8\n")
    command = ("evaluate", demo / "smic", "--method", f"{tmp_path / 'my.py'}:Net", "--epochs", "2")

    def output():
        return subprocess.check_output(
            [sys.executable, "-c", "from mer_core.cli import main; main()", *map(str, command)], text=True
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
