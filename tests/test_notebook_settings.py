"""A notebook's settings, in a live kernel, under papermill and under `mer report`."""

import json
import os
import subprocess
import sys

import cv2
import nbformat
import numpy as np
import pytest
import trees
from jupyter_client.manager import start_new_kernel
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from mer_core import Study, load_params
from mer_core.lab.notebooks import bundled, read_notebook

pytestmark = pytest.mark.slow
FIRST = "%precision 3\nparams = None\ndata = None\nseeds = None\nwidth = 8"
ANALYSIS = "seeds = 13\nwidth = 3"
START = "from mer_core import Study\nstudy = Study.from_notebook(globals(), paper=None)"


def write_notebook(file, *cells, parameters=FIRST):
    first = new_code_cell(parameters, metadata={"tags": ["parameters"]})
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    file.parent.mkdir(exist_ok=True)
    nbformat.write(new_notebook(cells=[first, new_code_cell(START), *cells], metadata=kernel), file)
    return file


@pytest.fixture
def lab(tmp_path):
    """Runs cells as JupyterLab does, and gives what the last one printed or raised."""
    file = write_notebook(tmp_path / "mine.ipynb", new_code_cell("print(width)"), new_code_cell(ANALYSIS))
    manager, client = start_new_kernel(cwd=tmp_path, env=os.environ | {"JPY_SESSION_NAME": str(file)})

    def run(*cells):
        for cell in cells:
            said = []
            client.execute_interactive(cell, output_hook=lambda message: said.append(message["content"]))  # noqa: B023
            if errors := [each["evalue"] for each in said if "evalue" in each]:
                return errors[0]
        return "".join(each["text"] for each in said if each.get("name") == "stdout").strip()

    yield run
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_settings_are_those_of_the_parameters_cell_as_it_last_ran(lab, tmp_path):
    trees.table(tmp_path / "data")
    show = "print(study.params.name, study.params.seeds, study.params.dual_branch.epochs, width)"
    edited = 'params = "smoke"\ndata = ["data/clips.csv"]\nseeds = 1 + 2\nwidth = 16'
    assert lab(edited + "\ndual_branch = {'epochs': 7}", START, show) == "smoke 3 7 16"
    assert "<code>dual_branch.epochs=7</code>" in lab("print(study._repr_html_())")

    epochs = load_params("smoke").dual_branch.epochs
    assert lab(edited.replace("seeds = 1 + 2", ""), START, show) == f"smoke 1 {epochs} 16"
    later = "import torch\ndevice = torch.device('cpu')", "data = [1, 2]", "params = sum([3, 4])"
    assert lab(*later, START, show) == f"smoke 1 {epochs} 16"

    assert lab(ANALYSIS, START, "print(study.params.name, study.params.seeds)") == "smoke 1"
    assert lab("%%time\n" + edited.replace("1 + 2", "8"), START, show) == f"smoke 8 {epochs} 16"
    assert "`name` is taken" in lab(edited + "\nname = 'x'", START)

    for right, wrong in [("seeds", "seed"), ("params", "parms"), ("width", "widht")]:
        assert f"'{wrong}': did you mean '{right}'" in lab(edited.replace(right, wrong), START)
    assert "seeds: input should be" in lab(edited.replace("1 + 2", "'many'"), START)


def test_papermill_takes_nested_settings_and_reads_a_file_as_mer_does(tmp_path):
    table = str(trees.table(tmp_path / "data"))
    record = new_code_cell("open('params.json', 'w').write(study.params.model_dump_json() * bool(width))")
    write_notebook(tmp_path / "mine.ipynb", record)

    def papermill(*options):
        command = [sys.executable, "-m", "papermill", "mine.ipynb", "out.ipynb", *options]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
        return json.loads((tmp_path / "params.json").read_text())

    found = papermill("-p", "data", f"[{table}]", "-p", "epochs", "3", "-p", "madfn", "{mask: grid}")
    assert (found["name"], found["directed"]["epochs"], found["madfn"]["mask"]) == ("quick", 3, "grid")
    (file := tmp_path / "mine.yaml").write_text(f"data: [{table}]\nseeds: 2\n")
    assert papermill("-f", "mine.yaml") | {"name": "mine"} == load_params(file).model_dump(mode="json")


def test_a_report_runs_a_notebook_from_its_own_folder_in_a_fresh_kernel(mer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trees.table(tmp_path / "data")
    code = "import sys, beside\nprint('answer', beside.ANSWER * width, 'seaborn' in sys.modules)"
    file = write_notebook(tmp_path / "own/mine.ipynb", new_markdown_cell("![](rig.png)"), new_code_cell(code))
    (tmp_path / "own/beside.py").write_text("ANSWER = 6")
    cv2.imwrite("own/rig.png", np.zeros((4, 4), np.uint8))
    options = "--params", "smoke", "--data", "data/clips.csv", "--set", "width=7", "--out", "out"
    mer("report", "confusion", file, *options)
    page = (tmp_path / "out/mine.html").read_text(encoding="utf-8")
    assert "answer 42 False" in page and 'src="data:image/png' in page


def test_a_report_is_on_the_data_of_the_cell_and_null_goes_over_the_cell(mer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trees.table(tmp_path / "own/data")
    cell = "params = None\ndata = ['data/clips.csv']\ndual_branch = {'width': 3}\nsizes = {'a': 1, 'b': 2}"
    code = new_code_cell("print('answer', study.params.name, study.params.dual_branch.width, len(sizes))")
    file = write_notebook(tmp_path / "own/mine.ipynb", code, parameters=cell)
    mer("report", file, "--set", "dual_branch.width=null", "--out", "out")
    assert "answer quick 1" in (tmp_path / "out/mine.html").read_text(encoding="utf-8")
    assert "ynthetic" not in (tmp_path / "out/index.html").read_text(encoding="utf-8").partition("<body")[2]
    assert "mine names its own" in mer("report", "confusion", file, status=2).output
    assert "give all of sizes" in mer("report", file, "--set", "sizes.a=5", status=2).output


def test_a_methods_name_stands_for_the_params_method_in_every_call_of_a_study(tmp_path):
    given = {"data": [trees.table(tmp_path)], "workers": 0, "baselines": {"ststnet": {"epochs": 3}}}
    study = Study(load_params("smoke", given))
    (dataset,) = study.datasets
    models = [study.train("ststnet", dataset), *study.fold_models("ststnet", dataset)]
    assert [len(model.history) for model in models] == [3] * 4
    assert study.inputs("dual-branch", dataset).shape[-1] == study.params.dual_branch.size


def test_a_method_that_was_left_out_does_not_mark_the_rows_of_others(tmp_path):
    inputs = np.random.default_rng(0).random((8, 3, 28, 28), np.float32)
    np.savez(tmp_path / "flow.npz", x=inputs, label=np.arange(8) % 2, subject=np.arange(8) // 4 + 10)
    data = [trees.table(tmp_path / "filmed"), tmp_path / "flow.npz"]
    given = {"data": data, "workers": 0, "dual_branch": {"size": 16, "epochs": 1}}
    results = Study(load_params(None, given)).evaluate(["dual-branch", "bi-woof"])
    assert results.groupby("data")["as_published"].any().to_dict() == {"clips": False, "flow": True}


@pytest.mark.parametrize(
    "options", ["--epochs 2 --set epochs=3", "--set epochs=3 --choose epochs=[1,2]"], ids=["set", "choose"]
)
def test_two_options_for_one_setting_are_refused(mer, options):
    said = mer("evaluate", "data", "--method", "ststnet", *options.split(), status=2).output
    assert "epochs is given by two options" in said


def test_an_edited_copy_of_a_shipped_notebook_shares_no_kernel(tmp_path):
    shipped = bundled("notebooks") / "06-confusion.ipynb"
    (copy := tmp_path / shipped.name).write_bytes(shipped.read_bytes().replace(b"study", b"mine"))
    assert read_notebook(shipped).shares_kernel and not read_notebook(copy).shares_kernel
