"""Flaws that real copies have."""

import copy
import shutil

import numpy as np
import pytest
import trees
from trees import (
    CASME2_HEADER,
    CASME2_ROWS,
    blotches,
    by_id,
    look,
    problems,
    summary,
    write_frames,
    write_sheet,
    write_video,
)

from mer_core import DualBranch, UserError, open_dataset
from mer_core.lab.data.entries import parse_fps, parse_frame, parse_units

CLIP = "casme2/01/EP03_02"


@pytest.fixture
def root(tmp_path):
    return trees.casme2(tmp_path)


def rewrite(root, column, value):
    rows = copy.deepcopy(CASME2_ROWS)
    rows[1][CASME2_HEADER.index(column)] = value
    write_sheet(root / "CASME2-coding.xlsx", [CASME2_HEADER, *rows])


@pytest.mark.parametrize("name", ["labels.xlsx", "labels.xls", "labels.csv"])
@pytest.mark.parametrize("subject", [int, float, "{:.1f}".format, "sub{:02.0f}".format])
def test_a_renamed_or_resaved_sheet_gives_the_same_clips(root, name, subject):
    expected = summary(open_dataset(root))
    (root / "CASME2-coding.xlsx").unlink()
    rows = [[subject(float(row[0])), *row[1:-1], f" {row[-1].title()} "] for row in CASME2_ROWS]
    write_sheet(
        root / name,
        [["CASME II"], [], [title.upper() for title in CASME2_HEADER], [], *rows],
        ";",
        "utf-8-sig",
    )
    assert summary(open_dataset(root)) == expected


def test_both_sheet_versions_give_the_same_megc_clips_and_are_named(tmp_path):
    datasets = [
        open_dataset(
            trees.casme2(tmp_path / label, [*CASME2_ROWS, ["24", "EP07_01", "", 1, 5, 10, "", "1", label]])
        )
        for label in ("sadness", "surprise")
    ]
    assert summary(datasets[0]) == summary(datasets[1])
    assert [dataset.sources[0].sheet[-14:] for dataset in datasets] == ["(2014 version)", "(2019 version)"]


@pytest.mark.parametrize(
    ("cell", "units"),
    {
        "4": (4,),
        "4+L10": (4, 10),
        "?": None,
        "#N/A": None,
        "to do": None,
        "AU0": (),
        "None": (),
        "AU1(3)+AU2 (4)": (1, 2),
        "6:2.5, 12L:1": (6, 12),
        "AU4AU7": (4, 7),
        "4，11": (4, 11),
        "R20B": (20,),
        "A1B+A2C": (1, 2),
        "T23": (23,),
        "B18+25": (18, 25),
        "4A/B": (4,),
        "A/L12": (12,),
        "12L": (12,),
        "4D+ref(6)+7C+43E": (4, 6, 7, 43),
        "(R6 or R12)+R15": (6, 12, 15),
        "R14A or 17A or 24A": (14, 17, 24),
        "R14+17+soft focus": (14, 17),
        "12+15 ": (12, 15),
        "4,7": (4, 7),
    }.items(),
)
def test_action_unit_cells(root, cell, units):
    rewrite(root, "Action Units", cell)
    assert parse_units(cell) == by_id(open_dataset(root))[CLIP].units == units


@pytest.mark.parametrize("cell", ["4.7", "12-3", "12(7)", "412", "2026-04-07"])
def test_an_ambiguous_action_unit_cell_stops_the_run(root, cell):
    rewrite(root, "Action Units", cell)
    assert f"{CLIP}: its action units '{cell}' are not a FACS code" in look(root).faults()


def test_exported_clips_keep_not_coded_apart_from_no_unit(root, mer, tmp_path_factory):
    for cell, units in [("?", None), ("0", ())]:
        rewrite(root, "Action Units", cell)
        mer("inputs", root, "--method", "flow-svm", "--out", out := tmp_path_factory.mktemp("export"))
        assert by_id(open_dataset(out / "clips.csv"))[CLIP].units == units


def test_files_that_end_before_the_offset_are_kept_and_listed(root):
    rewrite(root, "OffsetFrame", 34)
    dataset = open_dataset(root)
    assert len(by_id(dataset)[CLIP].footage) == 10
    assert "11 to 34, and the files run from 11 to 20; kept" in problems(dataset, CLIP)


@pytest.mark.parametrize("apex", ["/", 300, 11])
def test_an_impossible_apex_is_estimated_and_leaves_apex_free_methods_alone(root, apex):
    inputs = DualBranch(size=16).inputs
    expected = inputs(by_id(open_dataset(root))[CLIP])
    rewrite(root, "ApexFrame", apex)
    dataset = open_dataset(root)
    clip = by_id(dataset)[CLIP]
    assert clip.apex is None and 0 < clip.apex_position() < 10
    assert "estimated" in problems(dataset, CLIP)
    np.testing.assert_array_equal(inputs(clip), expected)


def test_a_sheet_without_an_apex_column(root):
    write_sheet(root / "CASME2-coding.xlsx", [row[:4] + row[5:] for row in [CASME2_HEADER, *CASME2_ROWS]])
    assert "5 of its 5 clips have no annotated apex" in problems(open_dataset(root), "casme2")


def test_frames_come_in_numeric_order_whatever_their_padding_and_size(root):
    folder = root / "Cropped/sub01/EP02_01f"
    shutil.rmtree(folder)
    for number in range(95, 107):
        frame = np.full((1, 31 + number % 3, 27), number, np.uint8)
        write_frames(folder, frame, number, "reg_img{:05}.png" if number % 2 else "reg_img{}.PNG")
    assert open_dataset(root)[0].frames(16)[:, 0, 0].tolist() == list(range(95, 107))


def test_a_gap_in_the_frames_is_kept_and_listed(root):
    (root / "Cropped/sub01/EP03_02/reg_img13.jpg").unlink()
    dataset = open_dataset(root)
    assert "gaps (1 missing); kept" in problems(dataset, CLIP)
    assert by_id(dataset)[CLIP].annotated_apex() == 3


def test_a_folder_without_a_row_is_listed_and_shifts_no_label(root):
    expected = summary(open_dataset(root))
    write_frames(root / "Cropped/sub01/EP01_01", blotches("extra", 5), 1, "reg_img{}.jpg")
    dataset = open_dataset(root)
    assert summary(dataset) == expected
    assert "no row in the sheet; left out" in problems(dataset, "casme2/01/EP01_01")


def test_missing_folders_and_unreadable_frames_are_all_named_and_can_be_excluded(root):
    open_dataset(root)  # a stored survey must not hide later damage
    shutil.rmtree(root / "Cropped/sub03")
    folder = root / "Cropped/sub01/EP03_02"
    (folder / "reg_img11.jpg").write_bytes(b"")
    (folder / "reg_img17.jpg").write_bytes((folder / "reg_img17.jpg").read_bytes()[:700])
    with pytest.raises(UserError) as refusal:
        open_dataset(root)
    assert "casme2/03/EP01_2: the sheet lists it, but it has no folder" in str(refusal.value)
    assert f"{CLIP}: unreadable frames: reg_img11.jpg, reg_img17.jpg" in str(refusal.value)
    dataset = open_dataset(root, exclude=[CLIP, "sub3/*"])
    assert len(dataset) == 3 and dataset.sources[0].excluded == 2
    assert dataset.title == "CASME II (incomplete protocol)"


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("casme2/01/EP03_20", f"did you mean '{CLIP}'"), ("EP02_01f", "names clips of both")],
)
def test_an_exclusion_must_name_one_clip(root, pattern, message):
    with pytest.raises(UserError, match=message):
        open_dataset(root, exclude=[pattern])


def test_fear_is_left_out_of_five_class_and_counted(root):
    rewrite(root, "Estimated Emotion", "fear")
    dataset = open_dataset(root, "five-class")
    assert dataset.classes == {"happiness": 2, "repression": 1, "surprise": 1}
    assert "has no class for 1 fear" in problems(dataset, "casme2")
    assert open_dataset(root, "all").classes["fear"] == 1


@pytest.mark.parametrize("protocol", ["megc", "all"])
def test_a_mistyped_label_is_neither_left_out_nor_a_class_of_its_own(root, protocol):
    rewrite(root, "Estimated Emotion", "disgsut")
    with pytest.raises(
        UserError, match=f"{CLIP}: its emotion column has an unknown label 'disgsut': did you mean 'disgust'"
    ):
        open_dataset(root, protocol)


def test_numbers_are_read_in_any_plain_form_and_never_guessed():
    assert [parse_fps(cell) for cell in ("29,97", "2.997E+01", "29.970", "200 fps", "")] == [
        29.97,
        29.97,
        29.97,
        200,
        None,
    ]
    assert [parse_frame({"onset": cell}, "onset") for cell in ("41", "4.1E+01", "/")] == [41, 41, None]
    for cell in ("1,000", "1.234", "inf", "about 3"):
        with pytest.raises(UserError):
            parse_fps(cell)
        with pytest.raises(UserError):
            parse_frame({"onset": cell}, "onset")


def test_a_row_listed_twice_is_refused(root):
    write_sheet(root / "CASME2-coding.xlsx", [CASME2_HEADER, *CASME2_ROWS, [1, *CASME2_ROWS[1][1:]]])
    assert "listed twice" in problems(look(root), CLIP)


def test_the_same_footage_under_two_subjects_is_refused_even_if_trimmed_and_converted(tmp_path):
    frames = blotches("one", 10)
    write_frames(tmp_path / "a", frames)
    write_frames(tmp_path / "b", frames[2:8], 50, "f{}.bmp")
    table = write_sheet(tmp_path / "own.csv", [["path", "subject", "label"], ["a", 1, "x"], ["b", 2, "x"]])
    with pytest.raises(UserError, match="own/2/b: it shows the same footage as own/1/a"):
        open_dataset(table, cropped=True, fps=30)


def test_a_protocol_file(root, tmp_path):
    file = tmp_path / "two.yaml"
    file.write_text(
        "labels:\n  Happiness: good\n  disgust: bad\n  repression: bad\n  anger: bad\n"
        "exclude: [03/EP01_2, samm/006/006_1_2]"
    )
    dataset = open_dataset(root, file)
    assert (dataset.classes, dataset.sources[0].protocol) == ({"bad": 2, "good": 1}, "two.yaml")
    for text, message in [
        ("labels: {hapiness: a}", "'happiness'"),
        ("lables: {a: b}", "'labels'"),
        ("exclude: [09/EP1]", "unknown clip"),
    ]:
        file.write_text(text)
        with pytest.raises(UserError, match=message):
            open_dataset(root, file)


def own(tmp_path, *cells, header=()):
    return look(
        write_sheet(tmp_path / "own.csv", [["subject", "label", "path", *header], ["a", "x", *cells]]),
        cropped=True,
        fps=30,
    )


def test_limits_are_met_before_any_decoding(tmp_path, monkeypatch):
    write_video(tmp_path / "long.avi", blotches("long", 2001, (16, 16)))
    assert len(own(tmp_path, "long.avi", 2, 2001, header=["onset", "offset"])[0].footage) == 2000
    monkeypatch.setattr("mer_core.lab.data.footage.Footage.read", None)
    assert "2,001 frames are past the limit of 2,000: cut the clip" in own(tmp_path, "long.avi").faults()
    write_frames(tmp_path / "wide", blotches("wide", 2, (4100, 8)))
    assert "4100×8 frames are past the limit" in own(tmp_path, "wide").faults()


def test_damaged_videos_are_named(tmp_path):
    whole = write_video(tmp_path / "take.avi", blotches("take", 60, (64, 64))).read_bytes()
    for content, message in [
        (b"", "an empty file"),
        (b"?", "not a readable video"),
        (whole[: len(whole) // 2], "breaks off after"),
    ]:
        (tmp_path / "take.avi").write_bytes(content)
        assert message in problems(own(tmp_path, "take.avi"), "own/a/take")
    write_video(tmp_path / "take.avi", blotches("take", 1))
    assert "fewer than two frames" in own(tmp_path, "take.avi").faults()
