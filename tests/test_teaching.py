"""Answers, effect plots, loops, and what a page makes of a notebook's own text."""

import base64
import inspect
import io
import re
from dataclasses import replace

import jedi
import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pandas as pd
import pytest
import trees
from PIL import Image, ImageSequence

from mer_core import (
    Answer,
    Claim,
    DualBranch,
    Ledger,
    Study,
    Table,
    UserError,
    load_params,
    paper_table,
    plot_effects,
    plot_gallery,
    plot_motion,
    score_table,
)
from mer_core.lab.notebooks import read_notebook
from mer_core.lab.report.pages import make_page


@pytest.fixture
def results():
    """Of twenty subjects, "poor" guesses, and "close" makes a few more mistakes than "full"."""
    rng = np.random.default_rng(0)
    clips = pd.DataFrame({"subject": np.arange(200) // 10, "clip": range(200), "label": ["a", "b"] * 100})
    wrong = {"full": 0.1, "close": 0.12, "poor": 0.5}
    other = clips["label"].map({"a": "b", "b": "a"})
    return pd.concat(
        clips.assign(variant=name, predicted=clips["label"].where(rng.random(200) > share, other))
        for name, share in wrong.items()
    )


def test_an_answer_and_a_plot_of_effects_give_the_tables_figures(results):
    numbers = score_table(results, against="full")[0].numbers
    gap, margin = numbers.loc["poor", ["uf1_gap", "uf1_gap_margin"]]
    assert repr(Answer.of_gaps(results, "full")) == (
        f"all clips: “full” scores UF1 {numbers.loc['full', 'uf1']:.1f}. "
        f"“poor” is {-gap:.1f} lower; no other gap is detectable."
    )
    (figure,) = plot_effects(results, "full")
    (interval,) = figure.axes[0].containers[1].lines[2][0].get_segments()
    np.testing.assert_allclose(interval[:, 0], [gap - margin, gap + margin], atol=1e-3)
    assert "&lt;b&gt;" in Answer("<b>")._repr_html_()


def test_a_ledgers_answer_names_each_verdict_with_its_data():
    def claim(says, *limits):
        rows = [(data, 0, low, high, False) for data, (low, high) in zip("XY", limits, strict=True)]
        return Claim(says, "", pd.DataFrame(rows, columns=["data", "effect", "low", "high", "synthetic"]))

    claims = [claim("A", (1, 2), (-1, 2)), claim("B", (-3, -1), (-3, -1)), claim("C", (-1, 1), (-1, 9))]
    claims[2] = replace(claims[2], reported={"SMIC": 5})
    assert Ledger("", claims).answer().sentences == [
        "Tested on X; and on Y.",
        "Supported on X: “A”.",
        "Contradicted on both: “B”.",
        "Too few people to say: “C”.",
        "Any effect is smaller than reported on X: “C”.",
    ]


@pytest.mark.parametrize(("subjects", "shown"), [(5, []), (5, ["clips/01"]), (3, [])])
def test_every_frame_of_a_loop_follows_the_face_policy(tmp_path, subjects, shown):
    study = Study(load_params("smoke", {"data": [trees.table(tmp_path, subjects)], "show_subjects": shown}))

    def turns_green(clip):
        pictures = np.full((1, 3, 8, 8, 3), 0.5)
        pictures[:, 2] = [0, 1, 0] if clip.subject == "01" else 0.3
        return pictures

    (html,) = plot_motion(study.gallery(turns_green), ["x"])
    still, video = (
        Image.open(io.BytesIO(base64.b64decode(each))) for each in re.findall(r'base64,(.*?)"', html)
    )
    frames = [
        np.array(frame.convert("RGB")) for each in (video, still) for frame in ImageSequence.Iterator(each)
    ]
    is_green = [((frame[..., 1] > 200) & (frame[..., 0] < 40)).sum() > 500 for frame in frames]
    assert is_green[-2:] == [bool(shown)] * 2 and not is_green[0]
    assert (video.n_frames > 1) == (subjects == 5)


def test_pyplot_saves_a_gallery(tmp_path):
    study = Study(load_params("smoke"))
    plot_gallery(study.gallery(lambda clip: clip.frames(32, at=[0]) / 255), ["onset"])
    plt.savefig(tmp_path / "gallery.png")
    plt.close("all")
    assert (np.array(Image.open(tmp_path / "gallery.png").convert("L")) < 200).mean() > 0.1


def test_a_page_keeps_maths_attached_pictures_colours_and_parameters(tmp_path, capsys):
    Image.new("RGB", (4, 4)).save(picture := io.BytesIO(), "PNG")
    encoded, cells = base64.b64encode(picture.getvalue()).decode(), nbformat.v4
    text = cells.new_markdown_cell("$x^2$ and\n\n$$\\frac{a}{b}$$\n\n![dot](attachment:dot.png)")
    text.source += ' <img src="attachment:a%20dot.png"> ![gone](attachment:gone.png)'
    text.source += "\n\n" + r"$$\begin{aligned} a &= b \\ c &= d \end{aligned}$$"
    text.attachments = {name: {"image/png": encoded} for name in ("dot.png", "a dot.png")}
    code = cells.new_code_cell("width = 8", outputs=[cells.new_output("stream", text="\x1b[31m<red>\x1b[0m")])
    bar = {"application/vnd.jupyter.widget-view+json": {"model_id": "1"}, "text/plain": "0.00/46.8M"}
    code.outputs.append(cells.new_output("display_data", bar))
    text.metadata.tags, code.metadata.tags = [], ["parameters"]
    nbformat.write(notebook := cells.new_notebook(cells=[text, code]), file := tmp_path / "mine.ipynb")
    about = {"command": "", "has_placeholders": False, "made": "", "hardware": "", "versions": {}}
    page = make_page(notebook, read_notebook(file), about, False).files["mine.html"].decode()
    for part in ("<msup>", "<mfrac>", encoded, 'class="ansi-red-fg">&lt;red&gt;', "width</span>"):
        assert part in page
    assert "0.00/46.8M" not in page and page.count(encoded) == 2 and page.count("<mtr>") == 2
    assert "the picture gone.png was not found" in capsys.readouterr().err


def test_latex_numbers_a_table_only_once():
    latex = Table(pd.DataFrame({"a": [1]}), "Table 3. Scores", "A note.").to_latex()
    assert r"\caption{Scores (as the paper's Table 3). A note.}" in latex


def test_reported_figures_apart_keep_the_measured_order_of_columns(results):
    _, apart = paper_table(results.assign(synthetic=True), reported="madfn-table-4")
    parts = [name.removeprefix("Reported on ") for name in apart.frame.columns.unique(0)]
    assert parts == ["the composite", "SMIC-HS", "CASME II", "SAMM"]
    assert list(apart.frame.columns.unique(1))[:2] == ["UF1", "UAR"]


def test_an_editor_lists_and_completes_a_methods_settings():
    paper = DualBranch()
    assert inspect.signature(paper.but).parameters["epochs"].default == 110
    assert "cbam=" in [each.name for each in jedi.Interpreter("paper.but(cb", [{"paper": paper}]).complete()]


def test_an_answer_rounds_once_and_names_ties(results):
    for seed in range(30):
        some = results.query("variant == 'full'").sample(150, random_state=seed)
        low, high = score_table(some)[0].numbers.loc["full", ["uf1_low", "uf1_high"]]
        assert f"interval {low:.0f} to {high:.0f};" in repr(Answer.of_scores(some))
    assert "no variant to compare" in repr(Answer.of_gaps(some, "full"))
    poor = score_table(results)[0].numbers.loc["poor", "uf1"]
    assert repr(Answer.of_scores(results, beside="poor")).endswith(f"). poor scores {poor:.1f}.")
    tied = pd.concat([some, some.assign(variant="twin")])
    assert repr(Answer.of_scores(tied)).endswith("It shares that score with twin.")


def test_pyplot_saves_the_still_of_a_loop(tmp_path):
    study = Study(load_params("smoke"))
    flash = np.zeros((1, 3, 8, 8, 3))
    flash[:, 1] = [0, 1, 0]
    plot_motion(study.gallery(lambda clip: flash), ["x"])
    plt.savefig(tmp_path / "still.png")
    plt.close("all")
    still = np.array(Image.open(tmp_path / "still.png").convert("RGB"))
    assert (still == [0, 255, 0]).all(axis=2).mean() > 0.1
    with pytest.raises(UserError, match="moments"):
        plot_motion(study.gallery(lambda clip: flash[:, 0, ..., 0]), ["x"])
