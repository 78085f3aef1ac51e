"""Every notebook runs here, on the demo and on a user's own clips."""

import base64
import os
import re
import subprocess
import sys
from pathlib import Path

import cv2
import nbformat
import numpy as np
import pytest
import trees
from jupyter_client.manager import run_kernel
from nbclient import NotebookClient

from mer_core.bundled import bundled
from mer_core.params import Params
from mer_core.reporting import galleries
from mer_core.reporting.batch import shipped_notebooks
from mer_core.reporting.faces import Portrait

NOTEBOOKS = shipped_notebooks()
AWKWARD_LABELS = ("<script>x</script>", "$x^$")


def run_mer(*arguments, status=0):
    command = [sys.executable, "-c", "from mer_core.cli import main; main()", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert result.returncode == status, result.stderr
    return result


def outputs(notebook, kind):
    cells = nbformat.read(notebook, as_version=4).cells if isinstance(notebook, Path) else notebook.cells
    return [
        output.data[kind]
        for cell in cells
        for output in cell.get("outputs", [])
        if kind in output.get("data", {})
    ]


@pytest.fixture(scope="module")
def smoke(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smoke")
    run_mer("report", "--params", "smoke", "--out", folder)
    return folder


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda file: file.stem)
def test_each_page_is_listed_self_contained_and_marked_synthetic(smoke, notebook):
    page = (smoke / f"{notebook.stem}.html").read_text(encoding="utf-8")
    assert f'href="{notebook.stem}.html"' in (smoke / "index.html").read_text(encoding="utf-8")
    assert "Synthetic data." in page and ("<table" in page or "<img" in page)
    assert "<script" not in page and not re.search(r'(src|href)="(?!data:|index\.html)', page)


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda file: file.stem)
def test_notebooks_are_committed_clean_and_declare_every_param(notebook):
    cells = nbformat.read(notebook, as_version=4).cells
    assert not any(cell.get("outputs") for cell in cells)
    (parameters,) = [cell.source for cell in cells if "parameters" in cell.metadata.get("tags", [])]
    assert set(re.findall(r"^(\w+) = None", parameters, re.MULTILINE)) == {"params", *Params.model_fields}


def test_a_second_run_trains_nothing_and_keeps_the_other_pages(smoke):
    def stored():
        return {file: file.stat().st_mtime_ns for file in Path(os.environ["MER_CACHE"]).glob("folds/*")}

    before = stored()
    run_mer("report", "module-ablation", "grad-cam", "--params", "smoke", "--out", smoke)
    assert stored() == before
    assert (smoke / "index.html").read_text(encoding="utf-8").count("<li><a") == len(NOTEBOOKS)


def test_a_dry_run_estimates_and_writes_nothing(tmp_path, empty_store):
    result = run_mer("report", "madfn-results", "--params", "smoke", "--dry-run", "--out", tmp_path / "out")
    assert "To train: 72 folds and 9 pre-trainings, in about" in result.stderr
    assert not (tmp_path / "out").exists() and not (empty_store / "folds").exists()


def test_plain_papermill_and_run_all_give_the_reports_numbers(smoke, tmp_path, empty_store):
    notebook = NOTEBOOKS[0]
    expected = outputs(smoke / "executed" / notebook.name, "text/html")
    command = [
        sys.executable,
        "-m",
        "papermill",
        notebook,
        tmp_path / "out.ipynb",
        "-f",
        bundled("params") / "smoke.yaml",
    ]
    assert (
        "unknown parameter" not in subprocess.run(command, check=True, capture_output=True, text=True).stderr
    )
    assert outputs(tmp_path / "out.ipynb", "text/html") == expected
    opened = nbformat.read(notebook, as_version=4)
    opened.cells[1].source = opened.cells[1].source.replace("params = None", 'params = "smoke"', 1)
    assert outputs(NotebookClient(opened, timeout=300).execute(), "text/html") == expected


def test_a_report_has_no_slider(smoke):
    assert not outputs(smoke / "executed" / NOTEBOOKS[2].name, "application/vnd.jupyter.widget-view+json")


@pytest.mark.parametrize("allow_stdin", [True, False])
def test_a_kernel_is_live_when_it_can_ask_for_input(allow_stdin):
    """JupyterLab allows that, and papermill does not."""
    code = "from mer_core.evaluation.progress import is_live; print(is_live())"
    messages = []
    with run_kernel() as client:
        client.execute_interactive(code, allow_stdin=allow_stdin, output_hook=messages.append, timeout=120)
    assert "".join(message["content"].get("text", "") for message in messages).strip() == str(allow_stdin)


def test_the_live_slider_shows_each_alphas_own_pictures(monkeypatch):
    """In this process: under nbclient, whose stand-in for widgets talks back, a kernel can stall."""
    shown = []
    monkeypatch.setattr(galleries, "is_live", lambda: True)
    monkeypatch.setattr("ipywidgets.interact", lambda show, alpha: shown.extend([show, alpha]))
    portraits = [Portrait("happy", "subject 01", np.arange(6).reshape(6, 1, 1) / 10)]
    galleries.alpha_slider(lambda _: {"data": portraits}, range(1, 4), ["onset", "apex"])
    show, slider = shown
    assert (slider.description, slider.options) == ("α", (1, 2, 3))
    assert [axes.images[0].get_array().item() for axes in show(2).figure.axes] == [0.2, 0.3]


def images_in(folder):
    texts = [file.read_text(encoding="utf-8") for file in folder.rglob("*.*")]
    encoded = [data for text in texts for data in re.findall(r"iVBORw0KGgo[\w+/=]+", text)]
    return [
        cv2.imdecode(np.frombuffer(base64.b64decode(data), np.uint8), cv2.IMREAD_COLOR) for data in encoded
    ]


def test_own_clips_give_every_page_with_no_individual_path_or_markup(tmp_path):
    """Subject 1 is tinted pure green, so any colour picture of them alone gives itself away."""
    table, out = trees.table(tmp_path / "private", subjects=5, labels=AWKWARD_LABELS), tmp_path / "out"
    for file in table.parent.glob("take1-*/*.png"):
        cv2.imwrite(str(file), cv2.imread(str(file)) * np.array([0, 1, 0], np.uint8))

    def shows_subject_1():
        return any(
            ((image[..., 1] > 50) & (image[..., [0, 2]].max(axis=2) < 5)).sum() > 500
            for image in images_in(out)
        )

    options = ("--data", table, "--params", "smoke", "--out", out)
    run_mer("report", "datasets", *options, "--set", "show_subjects=clips/01")
    assert shows_subject_1()
    run_mer("report", "complexity", *options)
    assert not list(out.rglob("01-*"))  # the page made under other params has gone
    run_mer("report", *options)
    assert len(list(out.glob("*.html"))) == len(NOTEBOOKS) + 1
    assert images_in(out) and not shows_subject_1()
    for file in out.rglob("*.*"):
        text = file.read_text(encoding="utf-8")
        assert str(tmp_path) not in text and sys.prefix not in text and "Synthetic data." not in text
        assert file.suffix != ".html" or "<script" not in text
    assert "&lt;script&gt;x" in (out / "01-datasets.html").read_text(encoding="utf-8")


def test_precomputed_flow_gets_the_pages_that_need_no_frames(tmp_path):
    x = np.random.default_rng(0).random((9, 28, 28, 3))
    np.savez(tmp_path / "flow.npz", x=x, label=list("abc" * 3), subject=np.repeat([1, 2, 3], 3))
    run_mer(
        "report",
        "datasets",
        "audit",
        "--data",
        tmp_path / "flow.npz",
        "--params",
        "smoke",
        "--out",
        tmp_path / "out",
    )
    assert "precomputed inputs" in (tmp_path / "out/01-datasets.html").read_text(encoding="utf-8")


def test_notebooks_draw_faces_only_through_the_policy():
    for notebook in NOTEBOOKS:
        code = "\n".join(
            cell.source for cell in nbformat.read(notebook, as_version=4).cells if cell.cell_type == "code"
        )
        assert not re.search(r"imshow|matplotlib|\.frames\(|\.crops\(|Portrait", code)


def test_a_failed_notebook_is_shown_as_failed_and_stops_no_other(tmp_path):
    def report(first_cell, status):
        for name, source in [("first", first_cell), ("second", "print('<b>')")]:
            nbformat.write(
                nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)], metadata=metadata),
                tmp_path / f"{name}.ipynb",
            )
        return run_mer(
            "report",
            *sorted(tmp_path.glob("*.ipynb")),
            "--params",
            "smoke",
            "--out",
            tmp_path / "out",
            status=status,
        )

    metadata = nbformat.read(NOTEBOOKS[0], as_version=4).metadata
    report("1", status=0)
    assert "first failed: ZeroDivisionError" in report("1 / 0", status=1).stderr
    assert sorted(page.name for page in (tmp_path / "out").glob("*.html")) == ["index.html", "second.html"]
    assert 'first <strong class="failed">' in (tmp_path / "out/index.html").read_text(encoding="utf-8")
    assert "<pre>&lt;b&gt;" in (tmp_path / "out/second.html").read_text(encoding="utf-8")
