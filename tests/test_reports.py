"""Every notebook runs here, on the demo and on a user's own clips."""

import base64
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path
from urllib.parse import unquote

import cv2
import nbformat
import numpy as np
import pandas as pd
import pypdfium2
import pytest
import trees
from jupyter_client.manager import run_kernel
from nbclient import NotebookClient
from PIL import Image, ImageSequence
from playwright.sync_api import sync_playwright

from mer_core import load_params, read_runs, score_table
from mer_core.lab.data.demo import Movement, draw_face, film_recording, write_video
from mer_core.lab.notebooks import bundled
from mer_core.lab.params import parse_assignments
from mer_core.lab.report.provenance import mer_options

pytestmark = pytest.mark.slow
EVERY_NOTEBOOK = sorted(bundled("notebooks").glob("*.ipynb"))
NOTEBOOKS = [file for file in EVERY_NOTEBOOK if "speed" not in file.name]
AWKWARD = ("<script>x</script>", "=1+1", "a_b&c%", "$x^$", "[é 高\\input{x}")


def run_mer(*arguments, status=0, cwd=None):
    command = [sys.executable, "-c", "from mer_core.lab.cli import main; main()", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=900, cwd=cwd)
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
    folder = tmp_path_factory.mktemp("smoke") / "report"
    run_mer("report", "--params", "smoke", "--out", folder, "--zip")
    return folder


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"{names[0]} is not installed")


def text_of(file):
    return file.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """Every page from a user's own clips and recording, with awkward names, and subject 1 in pure green."""
    root = tmp_path_factory.mktemp("private")
    table = trees.table(root / "data", subjects=5, labels=AWKWARD)
    header, *rows = trees.read_rows(table)
    trees.write_sheet(table, [[*header, "clip"], *([*row, row[0]] for row in rows)])
    for file in table.parent.glob("take1-*/*.png"):
        cv2.imwrite(str(file), cv2.imread(str(file)) * np.array([0, 1, 0], np.uint8))
    rng, video = np.random.default_rng(1), root / "talk.avi"
    frames = film_recording(draw_face(rng), [Movement(30, 42, (1, 2), 0.02)], 3, 30, (360, 400), rng)
    write_video(video, frames, 30, (360, 400))
    given = ("--data", table, "--params", "smoke", "--set", f"recording.path={video}")
    shown = ("--set", "show_subjects=clips/01", "--set", "recording.show_face=true")
    run_mer("report", "datasets", "recording", *given, *shown, "--out", root / "shown")
    assert (
        "other data or params"
        in run_mer("report", "complexity", *given, "--out", root / "shown", status=2).stderr
    )
    run_mer("report", *given, "--out", root / "out")
    return root / "out"


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda file: file.stem)
def test_each_page_is_listed_self_contained_and_marked_synthetic(smoke, notebook):
    page = (smoke / f"{notebook.stem}.html").read_text(encoding="utf-8")
    assert f'href="{notebook.stem}.html"' in (smoke / "index.html").read_text(encoding="utf-8")
    assert "(synthetic data)</title>" in page and ("<table" in page or "<img" in page)
    assert "<script" not in page and f"<code>mer report {notebook.stem} --params smoke</code>" in page
    assert f"torch {version('torch')}" in page
    assert re.search(r'(?s)</h1>\s*<p>[^<]*</p><section class="answer[^>]*><p>\w', page) and "$$" not in page
    for kind, count in {
        "csv": page.count("<table"),
        "tex": page.count("<table"),
        "pdf": page.count("image/png") + page.count("image/jpeg"),
    }.items():
        count += len(list(smoke.glob(f"predictions/{notebook.stem}-*.{kind}")))
        assert len(list(smoke.glob(f"*/{notebook.stem}-*.{kind}"))) == page.count(f'.{kind}"') == count


def test_a_plain_pyplot_figure_is_shown_after_one_of_ours(smoke):
    assert (smoke / "figures/02-network-taps.pdf").exists()
    assert (smoke / "figures/02-magnification-correlations.pdf").exists()


def test_the_zips_predictions_rebuild_a_table(smoke, tmp_path):
    with zipfile.ZipFile(smoke.with_suffix(".zip")) as archive:
        file = archive.extract("report/predictions/05-module-ablation-1.csv", tmp_path)
    rebuilt = score_table(read_runs(file))[0].numbers
    shown = pd.read_csv(smoke / "tables/05-module-ablation-table-3.csv", index_col="row")
    pd.testing.assert_frame_equal(rebuilt[["uf1", "uf1_low"]], shown[["uf1", "uf1_low"]], check_names=False)


@pytest.mark.parametrize("report", ["smoke", "own"])
def test_in_a_browser_nothing_is_fetched_broken_or_too_wide(report, request):
    folder, problems = request.getfixturevalue(report), []
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=program("chromium", "google-chrome"), args=quiet)
        page = browser.new_context(offline=True, viewport={"width": 375, "height": 700}).new_page()
        page.on(
            "request",
            lambda sent: sent.url.startswith((folder.as_uri(), "data:")) or problems.append(sent.url),
        )
        for event in ("console", "pageerror", "requestfailed", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        for file in folder.glob("*.html"):
            page.goto(file.as_uri())
            links = page.evaluate("[...document.links].map(link => link.getAttribute('href'))")
            assert links and all((folder / unquote(link)).is_file() for link in links)
            assert page.evaluate("[...document.images].every(image => image.naturalWidth && image.alt)")
            assert page.evaluate("document.documentElement.scrollWidth") <= 375, file.name
            assert page.evaluate("document.scripts.length") == 0
        page.goto((folder / "06-confusion.html").as_uri())
        assert report == "smoke" or all(label in page.inner_text("main") for label in AWKWARD)
    assert not problems


def test_the_index_opens_on_headlines_and_maps_both_papers(smoke):
    index = text_of(smoke / "index.html")
    assert (
        index.index("What was found")
        < index.index("UF1 with its 95% interval, on synthetic data")
        < index.index("Tables and figures")
    )
    assert index.index("The papers' claims") < index.index("What was found")
    assert set(re.findall(r'class="verdict \w+">(.*?)<', index)) == {"no verdict on synthetic data"}
    mapped = re.findall(r"<tr><th>(\w+ \d)</th><td><a ", index)
    tables, figures = ([f"{kind} {number}" for number in range(10)] for kind in ("Table", "Figure"))
    assert mapped == [*tables[1:7], *figures[1:], *tables[1:], *figures[1:9]]
    page, visited = NOTEBOOKS[0].stem, []
    while page:
        visited.append(page)
        page = next(iter(re.findall(r'rel="next" href="(.*?)\.html', text_of(smoke / f"{page}.html"))), None)
    assert visited == [notebook.stem for notebook in NOTEBOOKS]


def test_the_zip_holds_all_but_the_executed_notebooks(smoke):
    with zipfile.ZipFile(smoke.with_suffix(".zip")) as archive:
        packed = {Path(name).relative_to("report") for name in archive.namelist()}
    files = set(smoke.rglob("*.*")) - {smoke / "contents.json", *smoke.glob("executed/*")}
    assert packed == {file.relative_to(smoke) for file in files}


def test_a_csv_holds_plain_numbers_and_says_that_they_are_synthetic(smoke):
    table = pd.read_csv(smoke / "tables/05-module-ablation-table-3.csv", index_col="row")
    assert re.search(
        rf"<td>{table.loc['neither', 'uf1']:.1f}†? <small>", text_of(smoke / "05-module-ablation.html")
    )
    assert table["table"].str.startswith("Table 3. Synthetic demo").all()
    assert table.filter(regex="^(accuracy|uar|uf1|p$)").dtypes.eq(float).all()
    reported = pd.read_csv(smoke / "tables/05-module-ablation-table-3-3.csv", index_col="row")
    assert reported.loc["neither", "Reported on CASME II: UF1"] == 58.07


def test_a_page_lists_only_the_settings_that_it_used(smoke):
    used = [
        re.findall(r"<p><b>([a-z-]+)\.</b>", text_of(smoke / f"{name}.html"))
        for name in ("06-confusion", "20-audit")
    ]
    assert used == [["dual-branch"], ["ststnet"]]


def test_the_speed_notebook_runs_only_when_named(smoke, tmp_path):
    assert not list(smoke.glob("*speed*"))
    run_mer("report", "speed", "--params", "smoke", "--out", tmp_path)
    names = {file.stem.removeprefix("30-speed-") for file in tmp_path.glob("tables/*.csv")}
    assert names == {"inputs", "dual-branch", "ststnet"}


@pytest.mark.parametrize("notebook", EVERY_NOTEBOOK, ids=lambda file: file.stem)
def test_notebooks_are_committed_clean(notebook):
    assert not any(cell.get("outputs") for cell in nbformat.read(notebook, as_version=4).cells)


def test_a_second_run_trains_nothing_and_keeps_the_other_pages(smoke):
    def stored():
        return {file: file.stat().st_mtime_ns for file in Path(os.environ["MER_CACHE"]).glob("folds/*")}

    before = stored()
    run_mer("report", "module-ablation", "grad-cam", "--params", "smoke", "--out", smoke)
    assert stored() == before
    assert (smoke / "index.html").read_text(encoding="utf-8").count("<li><a") == len(NOTEBOOKS)


def test_a_dry_run_counts_all_that_a_real_run_then_trains_and_writes_nothing(tmp_path, empty_store):
    names = (
        "madfn-results",
        "madfn-masks",
        "madfn-pretraining",
        "audit",
        "your-method",
        "recording",
        "robustness",
    )
    command = ("report", *names, "--params", "smoke", "--out", tmp_path / "out")
    total = run_mer(*command, "--dry-run").stdout.splitlines()[-1]
    assert not (tmp_path / "out").exists() and not list(empty_store.glob("folds/*"))
    run_mer(*command)
    trained = len(list(empty_store.glob("folds/*")))
    counted = int(re.fullmatch(r"To train in all: (\d+) folds and \d+ pre-trainings, in about .*", total)[1])
    assert trained <= counted <= 1.1 * trained  # two inputs may turn out to be equal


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
    subprocess.run(command, check=True, capture_output=True)
    assert outputs(tmp_path / "out.ipynb", "text/html") == expected
    opened = nbformat.read(notebook, as_version=4)
    opened.cells[1].source = opened.cells[1].source.replace("params = None", 'params = "smoke"', 1)
    assert outputs(NotebookClient(opened, timeout=300).execute(), "text/html") == expected


def test_a_report_has_no_slider(smoke):
    assert not outputs(smoke / "executed" / NOTEBOOKS[2].name, "application/vnd.jupyter.widget-view+json")


@pytest.mark.parametrize("allow_stdin", [True, False])
def test_a_kernel_is_live_when_it_can_ask_for_input(allow_stdin):
    """JupyterLab allows that, and papermill does not."""
    code = "from mer_core import is_live; print(is_live())"
    messages = []
    with run_kernel() as client:
        client.execute_interactive(code, allow_stdin=allow_stdin, output_hook=messages.append, timeout=120)
    assert "".join(message["content"].get("text", "") for message in messages).strip() == str(allow_stdin)


def images_in(folder):
    """RGB pictures by the suffix of their file: all that is embedded in any page, notebook or PDF."""
    found = defaultdict(list)
    for file in folder.rglob("*.*"):
        assert file.suffix in (".html", ".ipynb", ".json", ".csv", ".tex", ".pdf")
        if file.suffix == ".pdf":
            pictures = [
                each.get_bitmap().to_pil()
                for each in pypdfium2.PdfDocument(file)[0].get_objects()
                if isinstance(each, pypdfium2.PdfImage)
            ]
        else:
            encoded = re.findall(r"[A-Za-z0-9+/]{500,}=*", text_of(file))
            pictures = [Image.open(io.BytesIO(base64.b64decode(data))) for data in encoded]
        found[file.suffix] += pictures
    return found


def test_no_file_of_a_default_report_shows_an_individual(own):
    def shows_subject_1(picture):
        frames = np.array([np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(picture)])
        red, green, blue = np.moveaxis(frames, 3, 0)
        return ((green > 50) & (red < 5) & (blue < 5)).sum(axis=(1, 2)).max() > 500

    def showing(folder):
        pictures = [(suffix, each) for suffix, found in images_in(folder).items() for each in found]
        assert len(pictures) > 3
        return {(suffix, "subject") for suffix, each in pictures if shows_subject_1(each)} | {
            (suffix, "recording") for suffix, each in pictures if each.format == "GIF"
        }

    pages = {(suffix, who) for suffix in (".html", ".ipynb") for who in ("subject", "recording")}
    assert showing(own.with_name("shown")) == pages | {(".pdf", "subject")}
    assert not showing(own)
    assert "animation is withheld" in text_of(own / "22-recording.html")


def test_every_face_in_a_default_report_is_a_mean_of_five_or_withheld(own):
    """Grey pictures cannot be told by a tint, but each row of faces says whom it shows."""
    texts = [pypdfium2.PdfDocument(file)[0].get_textpage().get_text_range() for file in own.glob("figures/*")]
    assert sum("mean of" in text for text in texts) >= 8
    assert not any(re.search(r"subject\s+\d|mean of\s+[0-4]\s", text) for text in texts)


def test_no_file_holds_a_local_path(own):
    assert len(list(own.glob("*.html"))) == len(NOTEBOOKS) - 2  # with the index, less the three skipped
    for file in own.rglob("*.*"):
        content = file.read_bytes()
        for place in (own.parent, sys.prefix, Path.cwd(), os.environ["MER_CACHE"]):
            assert str(place).encode() not in content
        assert not re.search(rb"Synthetic data\.|talk\.avi|take\d-\d", content), file.name


def test_awkward_labels_stay_text_in_csv_and_plots(own):
    cells = {cell for file in own.glob("tables/*.csv") for row in trees.read_rows(file) for cell in row}
    assert {"'=1+1", *AWKWARD} - cells == {"=1+1"}
    assert not [cell for cell in cells if re.match(r"[=+@]|-[^\d]", cell)]
    plot = pypdfium2.PdfDocument(own / "figures/06-confusion-figure-8.pdf")[0].get_textpage().get_text_range()
    assert all(label in plot for label in AWKWARD[:4])


def test_every_latex_table_compiles_with_its_labels_as_text(smoke, own, tmp_path):
    tables = [
        text_of(file) + r"\clearpage" for folder in (smoke, own) for file in folder.glob("tables/*.tex")
    ]
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "all.tex").write_text("\n".join([preamble, *tables, r"\end{document}"]), encoding="utf-8")
    result = subprocess.run(
        [program("pdflatex"), "-halt-on-error", "all.tex"], cwd=tmp_path, capture_output=True
    )
    assert result.returncode == 0, result.stdout[-2000:]
    assert not re.search(rb"Overfull \\hbox \(\d\d", result.stdout)
    text = "".join(
        page.get_textpage().get_text_range() for page in pypdfium2.PdfDocument(tmp_path / "all.pdf")
    )
    assert all(
        part in text.replace(" ", "") for part in ("<script>x</script>", "=1+1", "b&c%", "$x", "input{x}")
    )


def test_notebooks_without_their_data_are_skipped_and_the_demo_does_not_stand_in(tmp_path):
    x, out = np.random.default_rng(0).random((9, 28, 28, 3)), tmp_path / "out"
    np.savez(tmp_path / "flow.npz", x=x, label=list("abc" * 3), subject=np.repeat([1, 2, 3], 3))
    names = ("datasets", "grad-cam", "module-ablation", "comparison", "madfn-composite", "recording")
    run_mer("report", *names, "--data", tmp_path / "flow.npz", "--params", "smoke", "--out", out)
    assert sorted(file.stem for file in out.glob("*.html")) == ["01-datasets", "09-comparison", "index"]
    index = text_of(out / "index.html")
    assert all(
        f"skipped:</strong> it needs {what}" in index
        for what in ("a dataset with frames", "at least two", "a long video")
    )
    assert (
        "ynthetic" not in index.partition("</style>")[2]
        and "Not given, so not measured: SMIC-HS, CASME II, SAMM" in index
    )


def test_a_table_whose_own_dataset_is_missing_is_skipped_in_the_map(tmp_path):
    given = ("--data", trees.smic(tmp_path / "data"), "--params", "smoke", "--out", tmp_path / "out")
    run_mer("report", "madfn-results", *given)
    rows = re.findall(r"<tr><th>Table \d</th><td>(.*)", text_of(tmp_path / "out/index.html"))
    assert rows[0].startswith("<a ") and "it needs CASME II" in rows[1] and "it needs SAMM" in rows[2]


@pytest.mark.parametrize(
    "changes",
    [
        {"seeds": 3, "dual_branch": {"alphas": [1, 9], "cbam": False}, "show_subjects": ["casme2/01"]},
        {"madfn": {"frames_per_clip": None, "backbone": "S/16", "encoder_rate": 1e-5}},
        {"reading": {"boxes": {"a/b/it's 1.5": [1, 2, 30, 40]}, "exclude": ["011/x: y"], "cropped": True}},
    ],
)
def test_a_pages_command_gives_its_params(changes):
    params = load_params("quick", changes, {"show_names": True})
    words = shlex.split(shlex.join(mer_options(params)))
    again = load_params(words[1], parse_assignments(words[3::2]))
    assert again.but(name=params.name, keep=params.keep) == params


def test_a_project_runs_its_own_notebooks_and_params(tmp_path):
    run_mer("init", tmp_path / "study")
    assert "not empty" in run_mer("init", tmp_path / "study", status=2).stderr
    for file in tmp_path.glob("study/notebooks/*"):
        file.write_text(text_of(file).replace("What is in the data? (", "Our datasets ("), encoding="utf-8")
        if "datasets" not in file.name:
            file.unlink()
    (tmp_path / "study/params/demo.yaml").write_text("params: smoke\nseeds: 7\n")
    run_mer("report", cwd=tmp_path / "study")
    page = text_of(tmp_path / "study/reports/demo/01-datasets.html")
    assert "Our datasets" in page and "7 seeds" in page


def test_the_wheel_carries_its_notebooks_params_and_templates(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, "--target", tmp_path, Path(__file__).parents[1]], check=True, capture_output=True)
    where = subprocess.check_output(
        [sys.executable, "-c", "import mer_core; print(mer_core.__file__)"], cwd=tmp_path
    )
    assert where.decode().startswith(str(tmp_path))
    run_mer("report", "datasets", "--params", "smoke", cwd=tmp_path)
    assert "<img" in text_of(tmp_path / "reports/smoke/01-datasets.html")
    assert len(list(tmp_path.glob("mer_core/lab/shipped/notebooks/*"))) == len(EVERY_NOTEBOOK)


def test_a_failed_notebook_is_shown_as_failed_and_stops_no_other(tmp_path):
    def report(first_cell, status):
        for name, source in [("first", first_cell), ("second", "import sys; print('<b>', sys.prefix)")]:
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
    (tmp_path / "broken.ipynb").write_text("{")
    assert "broken failed: UserError: it cannot be read" in report("1", status=2).stderr
    (tmp_path / "broken.ipynb").unlink()
    assert "first failed: DeadKernel" in report("import os; os._exit(1)", status=1).stderr
    assert "first failed: ZeroDivisionError" in report("1 / 0", status=1).stderr
    assert sorted(page.name for page in (tmp_path / "out").glob("*.html")) == ["index.html", "second.html"]
    assert 'first <strong class="failed">' in (tmp_path / "out/index.html").read_text(encoding="utf-8")
    assert "<pre>&lt;b&gt; …" in (tmp_path / "out/second.html").read_text(encoding="utf-8")


def notebook_of(file, *cells):
    made = [nbformat.v4.new_code_cell(source, metadata={"tags": tags}) for source, *tags in cells]
    nbformat.write(nbformat.v4.new_notebook(cells=made), file)
    return file


def test_whatever_a_cell_shows_is_on_the_page_and_has_its_files(tmp_path):
    notebook = notebook_of(
        tmp_path / "mine.ipynb",
        [
            "import io, pandas, matplotlib.pyplot as plt, PIL.Image\n"
            "from IPython.display import SVG, Image, Latex"
        ],
        ["pandas.DataFrame({'größe': [1.5]})", "name:sizes"],
        ["plt.plot([1, 2]);", "name:../line"],
        ["SVG('<svg xmlns=\"http://www.w3.org/2000/svg\"/>')"],
        ["PIL.Image.new('L', (4, 4)).save(file := io.BytesIO(), 'JPEG')\nImage(file.getvalue())"],
        ["Latex('$e^x$')"],
    )
    run_mer("report", notebook, "--params", "smoke", "--out", out := tmp_path / "out")
    assert all(
        part in text_of(out / "mine.html") for part in ("image/svg+xml", "image/jpeg", "image/png", "$e^x$")
    )
    assert {file.name for file in out.glob("*s/*")} == {
        "mine-sizes.csv",
        "mine-sizes.tex",
        "mine-..-line.pdf",
    }
    assert (
        (out / "tables/mine-sizes.csv").read_bytes().startswith("\ufeffgröße".encode())
    )  # as Excel wants it


def test_a_report_on_other_params_goes_beside_the_earlier_one(tmp_path):
    notebook = notebook_of(tmp_path / "mine.ipynb", ["1"])
    for seeds in (1, 2, 1):
        run_mer("report", notebook, "--params", "smoke", "--set", f"seeds={seeds}", cwd=tmp_path)
    assert sorted(file.parent.name for file in tmp_path.glob("reports/*/mine.html")) == ["smoke", "smoke-2"]


def test_a_researchers_study_from_a_new_folder_to_a_compiled_table(demo, tmp_path):
    """It follows docs/own-methods.md, and takes its code from there."""
    blocks = re.findall(
        r"```python\n(.*?)```", text_of(Path(__file__).parents[1] / "docs/own-methods.md"), re.DOTALL
    )
    method, ablation = (
        next(each for each in blocks if mark in each) for mark in ("class TwoStream", "for width in")
    )
    run_mer("init", project := tmp_path / "study")
    (project / "two_stream.py").write_text(method, encoding="utf-8")
    data = [demo / name for name in ("smic", "casme2", "samm")]
    run_mer(
        "evaluate", *data, "--method", "two_stream.py:mine", "--set", "width=3", "--out", "three", cwd=project
    )

    blank = nbformat.read(project / "notebooks/40-my-study.ipynb", 4)
    blank.cells[1].source += "\nwidths = [8]"
    blank.cells[-1].source = ablation
    nbformat.write(blank, project / "notebooks/41-widths.ipynb")
    run_mer("report", "widths", "--set", "widths=[3,5]", cwd=project)
    table = pd.read_csv(project / "reports/demo/tables/41-widths-scores.csv", index_col="row")
    assert list(table.index) == ["width 3", "width 5"]
    compared = run_mer("compare", "three", "--paper-table", "--csv", cwd=project).stdout
    assert pd.read_csv(io.StringIO(compared))["Full: UF1"].item() == table.loc["width 3", "Full: UF1"]

    blank.cells[-1].source = method + ablation.replace("from two_stream import mine", "")  # now from a cell
    nbformat.write(blank, project / "cell.ipynb")
    papermill = [sys.executable, "-m", "papermill", "cell.ipynb", "done.ipynb", "-p", "widths", "[3]"]
    subprocess.run(papermill, cwd=project, check=True, capture_output=True)
    assert f"{table.loc['width 3', 'Full: UF1']:.1f}" in outputs(project / "done.ipynb", "text/html")[-2]

    latex = text_of(project / "reports/demo/tables/41-widths-scores.tex")
    document = rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{latex}\end{{document}}"
    (project / "paper.tex").write_text(document, encoding="utf-8")
    subprocess.run(
        [program("pdflatex"), "-halt-on-error", "paper.tex"], cwd=project, check=True, capture_output=True
    )
    text = pypdfium2.PdfDocument(project / "paper.pdf")[0].get_textpage().get_text_range()
    assert re.search(r"Full SMIC CASME II SAMM\s+(UF1 UAR\s+){4}width 3", text)
