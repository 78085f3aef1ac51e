"""The parts of `mer report` that need no full report."""

from pathlib import Path, PurePosixPath, PureWindowsPath

import nbformat
import pytest
import trees
from jupyter_core.paths import jupyter_path

from mer_core import Study
from mer_core.lab.report.pages import _exporter, scrubber


def test_one_notebook_becomes_a_page(mer, tmp_path):
    mer("report", "confusion", "--params", "smoke", "--out", tmp_path)
    page = (tmp_path / "06-confusion.html").read_text(encoding="utf-8")
    assert "Synthetic data." in page and "Figure 8. Synthetic demo in SMIC-HS layout" in page
    (tmp_path / "06-confusion.html").write_text(edited := page + "My remark", encoding="utf-8")
    assert "was edited" in mer("report", "confusion", "--params", "smoke", "--out", tmp_path, status=2).stderr
    assert (tmp_path / "06-confusion.html").read_text(encoding="utf-8") == edited


def test_pages_are_written_with_an_nbconvert_that_the_environment_borrows(monkeypatch):
    home = next(Path(each) for each in jupyter_path() if Path(each, "nbconvert/templates/base").is_dir())
    monkeypatch.setattr("sys.base_prefix", str(home.parent.parent))
    monkeypatch.setattr("nbconvert.exporters.templateexporter.jupyter_path", list)
    monkeypatch.setattr("nbconvert.HTMLExporter.template_data_paths", [])  # taken from Jupyter at import
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell("*borrowed*")])
    assert "<em>borrowed</em>" in _exporter.__wrapped__().from_notebook_node(notebook)[0]


def test_a_cell_that_hangs_is_named(mer, tmp_path, monkeypatch):
    monkeypatch.setattr("mer_core.lab.batch.QUIET_SECONDS", 0.5)
    cell = nbformat.v4.new_code_cell("import time; time.sleep(2)")
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), tmp_path / "slow.ipynb")
    result = mer("report", tmp_path / "slow.ipynb", "--params", "smoke", "--out", tmp_path / "out")
    assert "slow: still in the cell “import time; time.sleep(2)”" in result.stderr


@pytest.mark.parametrize(
    ("private", "text"),
    [
        (PureWindowsPath("D:/Ward 7/clips"), r"D:\Ward 7\clips\ann\1.png"),
        (PureWindowsPath("D:/Ward 7/clips"), r"d:\\ward 7\\clips"),
        (PureWindowsPath("D:/Ward 7/clips"), "D:/Ward 7/other.csv"),
        (PureWindowsPath(r"\\server\share\ward"), r"\\server\share\ward\a.mp4"),
        (PurePosixPath("/mnt/病房 7/clips"), "/mnt/病房 7/clips/ann"),
    ],
)
def test_no_spelling_of_a_data_path_is_left(private, text):
    assert scrubber([private])(f"read '{text}' now") == "read '…' now"


def test_own_subjects_and_clips_get_neutral_ids_unless_the_params_allow_names(tmp_path):
    header, *rows = trees.read_rows(table := trees.table(tmp_path))
    trees.write_sheet(table, [header, *([path, f"Name {subject}", *rest] for path, subject, *rest in rows)])
    values = {"params": "smoke", "data": [table], "show_subjects": ["clips/name 2"]}
    study = Study.from_notebook(values)
    assert {clip.id for clip in study.datasets[0]} == {f"clips/P0{a}/clip0{b}" for a in "123" for b in "12"}
    assert {clip.footage.path.name[:5] for clip in study.datasets[0] if study.faces.may_show(clip)} == {
        "take2"
    }
    assert Study.from_notebook(values | {"show_names": True}).datasets[0][0].id == "clips/Name 01/take1-0"
