"""Nothing of the user's is replaced, and nothing of ours is left behind."""

import subprocess
import sys
from pathlib import Path

import pytest
import trees

from mer_core.lab.files import draft_of, write_atomically
from mer_core.lab.report import videos as spotted_files

MODEL = Path(__file__).parent / "samples/models-3/directed.mer"
CLIP = "data/take1-0 --fps 100 --cropped"


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trees.table(tmp_path / "data")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (f"spot {CLIP} --csv out/events.csv", "events.csv"),
        (f"spot {CLIP} --eaf out/events.eaf", "events.eaf"),
        ("magnify data/take1-0 --fps 30 --alpha 5 --out out/video.mp4", "video.mp4"),
        (f"predict MODEL {CLIP} --pictures out", "1-take1-0.png"),
        ("train data --method flow-svm --workers 0 --out out/model.mer", "model.mer"),
        ("evaluate data --method flow-svm --workers 0 --out out", "predictions.csv"),
        ("check data --contact-sheet out/crops.html", "crops.html"),
        pytest.param("export MODEL out/model.onnx", "model.onnx", marks=pytest.mark.slow),
    ],
)
def test_a_file_is_replaced_until_it_is_edited(mer, command, name):
    arguments, file = [MODEL if word == "MODEL" else word for word in command.split()], Path("out", name)
    mer(*arguments)
    mer(*arguments)
    file.write_bytes(edited := file.read_bytes() + b"\n")
    refusal = mer(*arguments, status=2)
    assert name in refusal.stderr and not refusal.stdout and file.read_bytes() == edited


def test_our_file_stays_ours_when_moved_but_gives_way_only_to_its_own_kind(mer):
    mer("spot", *CLIP.split(), "--csv", "events.csv")
    Path("events.csv").rename("moved")
    mer("spot", *CLIP.split(), "--csv", "moved")
    assert "did not write it" in mer("spot", *CLIP.split(), "--eaf", "moved", status=2).stderr


def test_a_file_that_is_saved_during_the_search_is_kept(mer, monkeypatch):
    search = spotted_files.spot

    def search_while_the_user_saves(*arguments, **options):
        Path("events.csv").write_text("mine")
        return search(*arguments, **options)

    monkeypatch.setattr(spotted_files, "spot", search_while_the_user_saves)
    mer("spot", *CLIP.split(), "--csv", "events.csv", status=2)
    assert Path("events.csv").read_text() == "mine"


def test_a_place_that_cannot_be_written_to_is_refused_before_the_search(mer):
    Path("notes").touch()
    refusal = mer("spot", *CLIP.split(), "--csv", "notes/events.csv", status=2)
    assert "cannot write" in refusal.stderr and not refusal.stdout


def test_a_run_that_is_killed_while_encoding_leaves_no_video():
    program = (
        "import os; from mer_core.lab.video import magnified; "
        "magnified._side_by_side = lambda *_: os._exit(9); "
        "magnified.magnify_video('data/take1-0', 'out/video.mp4', 5, fps=30, beside=True)"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 9
    assert list(Path("out").iterdir()) == []


def test_a_rerun_removes_its_own_files_drafts_and_no_others():
    left, in_use = draft_of(Path("a.mp4")), draft_of(Path("b.mp4"))
    left.touch()
    in_use.touch()
    write_atomically(Path("a.mp4"), b"video")
    assert (left.exists(), in_use.exists()) == (False, True)
