"""The two sources that need no licence: their layouts, and fetching them from a local repository."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
import trees

from mer_core import Study, UserError, load_params, open_dataset
from mer_core.lab.data import fetching

HEADER = ["Subject", "Gender", "PEDFE_code", "Type", "Emotion", "Hit rate Emotion (%)"]
CODES = ["1_dg_1", "1_fs_1", "4_dg_1", "4_fs_1", "5_dg_1", "5_fs_1", "36_ss_2", "36_ss_3"]
EMOTIONS = {"d": "Disgust", "f": "Happiness", "s": "Surprise"}
IMAGES = "datasets/STSNet_whole_norm_u_v_os"


def pedfe(root):
    """Drawn clips in the public copy's layout, with its missing clip, its repeated one and its excerpt."""
    rows = []
    for code in CODES:
        subject, (emotion, kind), _ = code.split("_")
        rows.append([subject, "F", code, {"g": "Genuine", "s": "Posed"}[kind], EMOTIONS[emotion], "78.50"])
        if code != "5_dg_1":
            frames = trees.blotches(code.replace("ss_3", "ss_2"), 8, (32, 32))
            trees.write_video(root / f"data/PEDFE_set_clips/{code}.avi", frames)
    trees.write_sheet(root / "data/Supplemental_Material_T1.csv", [HEADER, *rows])
    trees.write_sheet(root / "data/ST1_demo.csv", [HEADER, *rows[:2]])
    trees.write_sheet(root / "data/combined_results.csv", [["PEDFE_code", "mean_fear"], ["1_fs_1", 0.25]])
    return root


def flow(root):
    rows = [
        ["casme2", "sub01", "EP02_01f", 1],
        ["smic", "s01", "s01_ne_01", 0],
        ["samm", "006", "006_1_2", "2.00E+00"],
    ]
    (root / IMAGES).mkdir(parents=True)
    for _, subject, clip, _ in rows:
        for other in ("", "_1"):
            image = trees.blotches(clip + other, 3, (28, 28)).T
            cv2.imwrite(str(root / IMAGES / f"{subject}_{clip}{other} .png"), image[..., ::-1])
    header = ["dataset", "sub", "filename_o", "label"]
    trees.write_sheet(root / "combined_3_class2_for_optical_flow.csv", [header, *rows])
    return root


@pytest.mark.parametrize(
    ("protocol", "names"),
    [
        (None, ["1_dg_1", "1_fs_1", "5_fs_1"]),
        ("Confirm", ["4_dg_1", "4_fs_1", "36_ss_2"]),
        ("all", ["1_dg_1", "1_fs_1", "4_dg_1", "4_fs_1", "5_fs_1", "36_ss_2"]),
    ],
)
def test_pedfes_protocols(tmp_path, protocol, names):
    assert [clip.name for clip in open_dataset(pedfe(tmp_path), protocol, cropped=True)] == names


def test_pedfes_clips_keep_both_sheets_columns(tmp_path):
    first, second, _ = open_dataset(pedfe(tmp_path), cropped=True)
    assert (second.id, second.label, second.fps) == ("pedfe/01/1_fs_1", "happiness", 30)
    assert second.columns == {"Gender": "F", "Type": "Posed", "Hit rate Emotion (%)": 78.5, "mean_fear": 0.25}
    assert first.columns["mean_fear"] is None


@pytest.mark.parametrize(
    ("sheet", "old", "new", "message"),
    [
        ("Supplemental_Material_T1", "5,F,5_fs_1", "2,F,5_fs_1", "pedfe/02/5_fs_1: the sheet lists it"),
        (
            "Supplemental_Material_T1",
            "5_fs_1,Posed,Happiness",
            "5_fs_1,Posed,Fear",
            "fear, and its path says happiness",
        ),
        ("combined_results", "0.25", "0.25\n1_fs_1,0.5", "line 3, gives 1_fs_1 other values"),
        ("combined_results", "1_fs_1", "1_fs_1.avi", "names no clip"),
    ],
)
def test_a_sheet_at_odds_with_the_clips_stops_the_run(tmp_path, sheet, old, new, message):
    file = pedfe(tmp_path) / f"data/{sheet}.csv"
    file.write_text(file.read_text().replace(old, new))
    with pytest.raises(UserError, match=message):
        open_dataset(tmp_path, cropped=True)


def test_a_copy_without_the_other_people_says_so_once(tmp_path):
    for file in pedfe(tmp_path).glob("data/*/[34]*.avi"):
        file.unlink()
    assert len(open_dataset(tmp_path, cropped=True)) == 3
    with pytest.raises(
        UserError, match=r"is:\n  pedfe: none of the 3 clips of the protocol confirm is there[^\n]*$"
    ):
        open_dataset(tmp_path, "confirm", cropped=True)


@pytest.mark.parametrize("path", [".", "datasets", IMAGES, "combined_3_class2_for_optical_flow.csv"])
def test_the_flow_folder_is_read_from_any_of_its_parts(tmp_path, path):
    dataset = open_dataset(flow(tmp_path) / path)
    assert [(clip.id, clip.label) for clip in dataset] == [
        ("casme2/01/EP02_01f", "positive"),
        ("samm/006/006_1_2", "surprise"),
        ("smic/01/s01_ne_01", "negative"),
    ]
    np.testing.assert_array_equal(dataset[1].precomputed, trees.blotches("006_1_2", 3, (28, 28)).T)
    assert dataset.incomplete


def test_a_missing_or_damaged_flow_stops_the_run_until_it_is_excluded(tmp_path):
    (flow(tmp_path) / IMAGES / "006_006_1_2 .png").unlink()
    (tmp_path / IMAGES / "s01_s01_ne_01 .png").write_bytes(b"half")
    with pytest.raises(UserError, match=r"(?s)006_1_2: the sheet lists it.*ne_01 \.png is damaged"):
        open_dataset(tmp_path)
    assert len(open_dataset(tmp_path, exclude=["006_1_2", "s01_ne_01"])) == 1


def test_both_in_one_folder_beside_a_licensed_dataset_and_with_pedfes_own_protocol(tmp_path):
    pedfe(tmp_path / "public/pedfe"), flow(tmp_path / "public/flow")
    reading = {"cropped": "pedfe", "protocol": "confirm"}
    study = Study(load_params("smoke", {"data": [tmp_path / "public"], "reading": reading}), "madfn")
    assert [(each.sources[0].title, each.protocol) for each in study.datasets] == [
        ("PEDFE", "confirm"),
        ("MEGC2019 flow", "megc"),
    ]
    values = {"data": [trees.casme2(tmp_path / "casme2"), tmp_path / "public/pedfe"], "reading": reading}
    assert len(Study(load_params("smoke", values), "dual-branch").datasets) == 2


def git(folder, *arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *arguments]
    return subprocess.check_output(command, cwd=folder, text=True).strip()


@pytest.fixture(params=["pedfe", "flow"])
def source(request, tmp_path, monkeypatch):
    """A local repository whose pinned commit is not its latest."""
    root = {"pedfe": pedfe, "flow": flow}[request.param](tmp_path / "remote")
    (root / "train.py").write_text("# its code")
    git(root, "init", "--quiet"), git(root, "add", "."), git(root, "commit", "--quiet", "-m", "Add data")
    pinned = git(root, "rev-parse", "HEAD")
    git(root, "rm", "-r", "--quiet", "."), git(root, "commit", "--quiet", "-m", "Remove it")
    local = replace(fetching.SOURCES[request.param], address=root.as_uri(), commit=pinned)
    monkeypatch.setitem(fetching.SOURCES, request.param, local)
    return request.param


def test_a_fetch_takes_the_pinned_data_once(source, mer, tmp_path):
    folder = tmp_path / "a b/copy"
    mer("fetch", source, folder)
    assert len(open_dataset(folder, cropped=source == "pedfe")) == 3 and not list(folder.glob("*.py"))
    shutil.rmtree(tmp_path / "remote")
    assert "Already fetched" in mer("fetch", source, folder).stdout
    assert list(folder.parent.iterdir()) == [folder]


@pytest.mark.parametrize("fault", [{"commit": "1" * 40}, {"paths": ("absent",)}])
def test_a_failed_fetch_leaves_nothing_and_says_where_the_authors_copy_is(source, fault, mer, tmp_path):
    fetching.SOURCES[source] = replace(fetching.SOURCES[source], **fault)
    assert "own copy" in mer("fetch", source, tmp_path / "public/copy", status=2).stderr
    assert not list((tmp_path / "public").iterdir())


def test_a_fetch_never_writes_into_a_folder_of_the_users(source, mer, tmp_path):
    notes = trees.write_sheet(tmp_path / "mine/notes.csv", [["mine"]])
    assert "not empty" in mer("fetch", source, notes.parent, status=2).stderr
    assert list(notes.parent.iterdir()) == [notes]


def test_make_fetches_only_what_is_not_at_hand_and_only_for_the_study():
    def planned(*arguments):
        return subprocess.check_output(
            ["make", "--dry-run", *arguments], cwd=Path(__file__).parents[1], text=True
        )

    assert planned("study").count("mer fetch") == 2 and "fetch" not in planned("reports")
    commands = planned("study", "PEDFE=my clips")
    assert "fetch pedfe" not in commands and '--data "my clips" --data "public/flow"' in commands
