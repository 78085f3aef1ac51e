"""Each dataset as its download lies on disk."""

import shutil

import numpy as np
import pytest
import trees
from trees import (
    CASME2_HEADER,
    CASME2_ROWS,
    by_id,
    look,
    summary,
    uncropped,
    write_frames,
    write_sheet,
    write_video,
)

from mer_core import UserError, open_dataset


def test_cropped_casme2(tmp_path):
    dataset = open_dataset(trees.casme2(tmp_path))
    assert [
        (clip.id, clip.label, clip.fps, clip.annotated_apex(), len(clip.footage)) for clip in dataset
    ] == [
        ("casme2/01/EP02_01f", "positive", 200, 5, 12),
        ("casme2/01/EP03_02", "negative", 200, 4, 10),
        ("casme2/02/EP02_01f", "surprise", 200, 4, 10),
        ("casme2/02/EP09f", "negative", 200, 4, 10),
        ("casme2/03/EP01_2", "positive", 200, 4, 10),
    ]
    assert str(dataset.sources[0]) == "cropped, from CASME2-coding.xlsx, protocol megc"


@pytest.mark.parametrize(
    "level",
    [
        ".",
        "a [b] 微表情",
        "a [b] 微表情/CASME2",
        "a [b] 微表情/CASME2/Cropped",
        "a [b] 微表情/CASME2/CASME2-coding.xlsx",
    ],
)
def test_any_level_near_the_top_will_do_and_nothing_is_written(tmp_path, level):
    root = trees.casme2(tmp_path / "a [b] 微表情/CASME2")
    (root / "Cropped/sub01/shortcut.lnk").write_text("stray")
    (root / "Cropped/sub01/EP03_02/._reg_img11.jpg").write_text("stray")
    (root / "Cropped/sub01/EP03_02/Thumbs.db").write_text("stray")
    write_sheet(
        root / "CASME2-ObjectiveClasses.xlsx",
        [["Subject", "Filename", "Objective Class"], ["01", "EP02_01f", 1]],
    )
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert len(open_dataset(tmp_path / level)) == 5
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_folders_match_in_any_case_and_padding(tmp_path):
    expected = summary(open_dataset(trees.casme2(tmp_path)))
    (tmp_path / "Cropped/sub03/EP01_2").rename(tmp_path / "Cropped/sub03/ep1_02")
    (tmp_path / "Cropped/sub03").rename(tmp_path / "Cropped/SUB3")
    (tmp_path / "Cropped").rename(tmp_path / "faces")
    assert summary(open_dataset(tmp_path)) == expected


@pytest.mark.parametrize("variant", ["raw, onset to offset", "whole recordings", "compressed videos"])
def test_uncropped_casme2_is_cut_by_the_sheet_and_cropped(tmp_path, variant):
    write_sheet(tmp_path / "sheet.xlsx", [CASME2_HEADER, [1, "EP02_01f", "", 4, 6, 9, "", 12, "happiness"]])
    frames = (
        uncropped("a", "raw", 12) // 2 + 10 * np.arange(12, dtype=np.uint8)[:, None, None, None]
    )  # a clock
    if variant == "compressed videos":
        write_video(tmp_path / "CASME2_compressed/sub01/EP02_01f.avi", frames, fps=25)
    elif variant == "whole recordings":
        write_frames(tmp_path / "CASME2-RAW/sub01/EP02_01f", frames, 1, "img{}.jpg")
    else:
        write_frames(tmp_path / "CASME2_RAW_selected/sub01/EP02_01f", frames[3:9], 4, "img{}.jpg")
    dataset = open_dataset(tmp_path)
    clip = dataset[0]
    assert (dataset.sources[0].variant, clip.fps, clip.annotated_apex()) == (variant, 200, 2)
    np.testing.assert_allclose(
        [frame.mean() for frame in clip.footage.read(colour=True)], frames[3:9].mean(axis=(1, 2, 3)), atol=3
    )
    assert abs(clip.windows[0, 1]) == pytest.approx(80, abs=6)


def test_cropped_casme2_is_preferred_and_another_variant_can_be_named(tmp_path):
    trees.casme2(tmp_path, CASME2_ROWS[1:2])
    write_frames(tmp_path / "CASME2_RAW_selected/sub01/EP03_02", uncropped("a", "", 10), 11, "img{}.jpg")
    assert open_dataset(tmp_path).sources[0].variant == "cropped"
    assert open_dataset(tmp_path / "CASME2_RAW_selected").sources[0].variant == "raw, onset to offset"


def test_two_copies_are_not_guessed_between(tmp_path):
    shutil.copytree(trees.casme2(tmp_path) / "Cropped", tmp_path / "Cropped-old")
    with pytest.raises(UserError, match=r"Cropped and .*Cropped-old hold the same dataset"):
        open_dataset(tmp_path)


def test_two_different_sheets_are_both_named_and_one_can_be_chosen(tmp_path):
    trees.casme2(tmp_path)
    write_sheet(tmp_path / "copy.csv", [CASME2_HEADER, *CASME2_ROWS])
    assert len(open_dataset(tmp_path)) == 5
    other = write_sheet(tmp_path / "other.xlsx", [CASME2_HEADER, *CASME2_ROWS[:4]])
    with pytest.raises(UserError, match=r"CASME2-coding\.xlsx and .*other\.xlsx .* --sheet"):
        open_dataset(tmp_path)
    assert len(open_dataset(tmp_path, sheets=[other])) == len(open_dataset(other)) == 4


def test_a_given_sheet_that_cannot_be_read_says_why_though_another_would_do(tmp_path):
    sheet = write_sheet(tmp_path / "mine.csv", [CASME2_HEADER, *CASME2_ROWS], encoding="utf-16")
    with pytest.raises(UserError, match=r"mine\.csv is not UTF-8"):
        open_dataset(trees.casme2(tmp_path / "casme2"), sheets=[sheet])


def test_a_missing_sheet_says_how_to_give_it(tmp_path):
    (trees.casme2(tmp_path / "a/b/c") / "CASME2-coding.xlsx").unlink()
    with pytest.raises(UserError, match=r"holds CASME II, but its coding sheet .* --sheet"):
        open_dataset(tmp_path)


@pytest.mark.parametrize(
    ("camera", "name", "fps"), [("HS", "smic", 100), ("VIS", "smic-vis", 25), ("NIR", "smic-nir", 25)]
)
def test_each_smic_camera(tmp_path, camera, name, fps):
    for each in ("HS", "VIS", "NIR"):
        trees.smic(tmp_path, each)
    dataset = open_dataset(tmp_path / "SMIC_all_cropped" / camera)
    assert [(clip.id, clip.label, clip.fps) for clip in dataset] == [
        (f"{name}/01/s1_ne_01", "negative", fps),
        (f"{name}/01/s1_sur_01", "surprise", fps),
        (f"{name}/11/s11_po_01", "positive", fps),
    ]
    assert open_dataset(tmp_path).sources[0].variant == "HS cropped"


def test_a_sheet_gives_some_smic_clips_an_apex(tmp_path):
    rows = [["Subject", "Clip", "Label", "Apex"], ["s1", "s1_ne_01", "Negative", 999_999]]
    dataset = open_dataset(trees.smic(tmp_path), sheets=[write_sheet(tmp_path / "apexes.csv", rows)])
    assert [clip.annotated_apex() for clip in dataset] == [4, None, None]


def test_raw_smic_is_cropped(tmp_path):
    write_frames(
        tmp_path / "SMIC_all_raw/HS/s1/micro/negative/s1_ne_01", uncropped("a", "", 5), 559_740, "image{}.bmp"
    )
    dataset = open_dataset(tmp_path)
    assert (dataset.sources[0].variant, dataset[0].windows.shape) == ("HS raw", (5, 3))


def test_smic_without_its_camera_folder_needs_a_frame_rate(tmp_path):
    (trees.smic(tmp_path) / "SMIC_all_cropped/HS").rename(tmp_path / "SMIC_all_cropped/mine")
    with pytest.raises(UserError, match="--fps 100"):
        open_dataset(tmp_path)
    assert open_dataset(tmp_path, fps=100)[0].dataset == "smic"


def test_two_smic_cameras_are_the_same_people(tmp_path):
    with pytest.raises(UserError, match="given twice"):
        open_dataset([trees.smic(tmp_path / "a"), trees.smic(tmp_path / "b", "VIS")])


@pytest.mark.parametrize("notes", [0, 13])
def test_samm(tmp_path, notes):
    header = [
        "Subject",
        "Filename",
        "Inducement Code",
        "Onset Frame",
        "Apex Frame",
        "Offset Frame",
        "Action Units",
        "Estimated Emotion",
    ]
    rows = [
        ["006", "006_1_2", 1, 5562, 5564, 5566, "4D+ref(6)", "Anger"],
        [7, "007_6_1", 6, 497, 900, 501, 12, "Happiness"],
        [7, "007_7_1", 7, 1, 2, 3, 24, "Other"],
    ]
    write_sheet(tmp_path / "codes.xlsx", [*[["A note"]] * notes, header, *rows])
    write_frames(tmp_path / "SAMM/006/006_1_2", uncropped("a", "", 5)[..., 1], 5562, "006_{:05}.jpg")
    write_frames(tmp_path / "SAMM/007/007_6_1", uncropped("b", "", 5)[..., 1], 497, "007_{:04}.jpg")
    assert [
        (clip.id, clip.label, clip.apex, clip.units, len(clip.windows)) for clip in open_dataset(tmp_path)
    ] == [
        ("samm/006/006_1_2", "negative", 5564, (4, 6), 5),
        ("samm/007/007_6_1", "positive", None, (12,), 5),
    ]


@pytest.mark.parametrize("whole", [False, True])
def test_casme3(tmp_path, whole):
    rows = [
        ["Subject", "Filename", "Onset", "Apex", "Offset", "AU", "Objective class", "emotion"],
        ["spNO.1", "j", "2", "4", "6", "4", "III", "Others"],
        ["spNO.1", "J", "8", "8", "12", "R12", "I", "others"],
        ["spNO.1", "j", "14", "15", "0", "18", "VII", "happy"],
    ]
    write_sheet(tmp_path / "cas(me)3_part_A.xlsx", rows)
    frames = uncropped("a", "", 20)
    if whole:
        write_frames(tmp_path / "part_A/spNO.1/j/color", frames, 0, "{}.jpg")
        write_frames(tmp_path / "part_A/spNO.1/j/depth", frames[:2], 0)
    else:
        for onset in (2, 8, 14):
            write_frames(tmp_path / f"frame/spNO.1_j_{onset}", frames[onset : onset + 5], onset, "{}.jpg")
    dataset = look(tmp_path)
    clips = by_id(dataset)
    assert [
        (clips[name].label, clips[name].fps, list(clips[name].footage.numbers), clips[name].apex)
        for name in ("casme3/001/j_2", "casme3/001/j_8")
    ] == [
        ("others", 30, [2, 3, 4, 5, 6], 4),
        ("others", 30, [8, 9, 10, 11, 12], None),
    ]
    # An impossible offset cannot cut a recording, but a clip's own folder needs no cutting.
    assert "frames 14 to 0" in trees.problems(dataset, "casme3/001/j_14")
    assert bool(dataset.faults()) == whole


def test_a_composite_keeps_subject_01_of_two_datasets_apart(tmp_path):
    paths = [trees.casme2(tmp_path / "a"), trees.smic(tmp_path / "b")]
    assert open_dataset(paths).subjects == ["casme2/01", "casme2/02", "casme2/03", "smic/01", "smic/11"]
    assert summary(open_dataset(tmp_path)) == summary(open_dataset(paths))


def test_precomputed_inputs(tmp_path):
    x = np.random.default_rng(0).random((3, 4, 4))
    arrays = {
        "x": x,
        "label": ["Happy", "happy ", "sad"],
        "subject": ["sub01", "s01", "1"],
        "dataset": ["casme2", "smic", "casme2"],
    }
    np.savez(tmp_path / "flow.npz", **arrays)
    dataset = open_dataset(tmp_path / "flow.npz")
    assert (dataset.subjects, dataset.classes) == (["casme2/01", "smic/01"], {"happy": 2, "sad": 1})
    np.testing.assert_array_equal(by_id(dataset)["smic/01/2"].precomputed, x[1])
    for change, message in [
        ({"label": ["a"]}, "one value for each"),
        ({"x": x * np.nan}, "finite"),
        ({"label": np.array(["a", "b", None])}, "plain arrays"),
        ({"x": x[[0, 0, 2]]}, "same footage"),
    ]:
        np.savez(tmp_path / "flow.npz", **arrays | change)
        with pytest.raises(UserError, match=message):
            open_dataset(tmp_path / "flow.npz")


def test_a_folder_of_something_else_says_what_was_expected(tmp_path):
    with pytest.raises(UserError, match=r"no dataset was found .* sub01/EP02_01f"):
        open_dataset(tmp_path)
