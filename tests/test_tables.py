"""Tables of the user's own clips."""

import pytest
import trees
from trees import blotches, look, read_rows, summary, write_frames, write_sheet, write_video

from mer_core import UserError, evaluate, open_dataset


@pytest.fixture
def table(tmp_path):
    return trees.table(tmp_path / "my data (微表情)")


@pytest.mark.parametrize(
    ("suffix", "separator"),
    [(".csv", ","), (".csv", ";"), (".csv", "\t"), (".tsv", "\t"), (".xlsx", ""), (".xls", "")],
)
def test_an_untidy_table_gives_the_same_clips(table, suffix, separator):
    expected = summary(open_dataset(table))
    header, *rows = read_rows(table)
    untidy = [
        ["Pilot study, day 1; subject list"],
        [],
        ["", *(f" {title.title()} " for title in header), ""],
        *(
            ["", f".\\{path}", f" {subject}", f"{label.upper()}. ", "30,0", "TRUE", ""]
            for path, subject, label, *_ in reversed(rows)
        ),
        [""] * 7,
    ]
    assert (
        summary(open_dataset(write_sheet(table.with_suffix(suffix), untidy, separator, "utf-8-sig")))
        == expected
    )


def test_a_folder_with_one_table_is_that_table(table):
    assert summary(open_dataset(table.parent)) == summary(open_dataset(table))


def test_spellings_of_one_subject_are_one_person(table):
    rows = read_rows(table)
    for row, subject in zip(rows[1:], ["1", "01", "1.0", "sub01", "Ann", "ann "], strict=True):
        row[1] = subject
    dataset = open_dataset(write_sheet(table, rows))
    assert len(dataset.subjects) == 2
    assert "taken as one person" in trees.problems(dataset, "clips")


def test_a_dataset_column_keeps_only_published_datasets_apart_by_itself(table):
    header, *rows = read_rows(table)
    for names, people in [(("lab", "Lab "), 3), (("lab", "SAMM"), 6), (("CASME2", "CAS(ME)²"), 6)]:
        write_sheet(table, [[*header, "dataset"], *([*row, names[at % 2]] for at, row in enumerate(rows))])
        assert len(open_dataset(table).subjects) == people


@pytest.mark.parametrize(
    ("title", "meant"), [("Datset", "dataset"), ("Onsett", "onset"), ("apxe", "apex"), ("bbox", "box")]
)
def test_a_mistyped_column_is_refused_and_another_is_kept(table, title, meant):
    header, *rows = read_rows(table)
    write_sheet(table, [[*header, title], *([*row, 2] for row in rows)])
    with pytest.raises(UserError, match=f"unknown column '{title}': did you mean '{meant}'"):
        open_dataset(table)
    write_sheet(table, [[*header, "Age"], *([*row, 31] for row in rows)])
    assert open_dataset(table)[0].columns == {"Age": 31}


def test_a_sheet_of_another_kind_is_answered_with_its_columns_and_the_way_to_describe_it(tmp_path):
    sheet = write_sheet(tmp_path / "codes.csv", [["Subject", "Take", "Class"], [1, "a", "joy"]])
    for path in (sheet, tmp_path):
        with pytest.raises(UserError, match=r"(?s)it has Subject, Take, Class.*dataset\.yaml"):
            open_dataset(path)


def test_the_user_says_whether_two_tables_hold_the_same_people(tmp_path):
    first = trees.table(tmp_path / "a", subjects=1)
    write_frames(tmp_path / "b/x", blotches("x", 4))
    second = write_sheet(tmp_path / "b/clips.csv", [read_rows(first)[0], ["x", "01", "sad", 30, "yes"]])
    with pytest.raises(UserError, match=r"both have subjects called '01'.* --subjects same"):
        open_dataset([first, second])
    assert len(open_dataset([first, second], subjects="different").subjects) == 2
    assert len(open_dataset([first, second], subjects="same").subjects) == 1


def test_clips_cut_from_one_video(tmp_path):
    write_video(tmp_path / "long.avi", blotches("long", 30), fps=50)
    rows = [
        ["path", "subject", "label", "Onset", "Apex Frame", "Offset", "Action Units", "FPS"],
        ["long.avi", "a", "x", 1, 4, 10, "4+7", ""],
        ["long.avi", "a", "y", 21, "", "", "", "29,97"],
    ]
    dataset = open_dataset(write_sheet(tmp_path / "own.csv", rows), cropped=True)
    assert [
        (clip.name, clip.fps, clip.footage.numbers[0], len(clip.frames(16)), clip.apex, clip.units)
        for clip in dataset
    ] == [
        ("long_1", 50, 1, 10, 4, (4, 7)),
        ("long_21", 29.97, 21, 10, None, None),
    ]


def test_namesakes_in_different_folders_are_different_clips(tmp_path):
    for label in "xy":
        write_frames(tmp_path / label / "1", blotches(label, 4))
    rows = [["path", "subject", "label"], ["x/1", "a", "x"], ["y/1", "a", "y"]]
    assert [
        clip.name for clip in open_dataset(write_sheet(tmp_path / "own.csv", rows), cropped=True, fps=30)
    ] == ["1_x", "1_y"]


def test_every_bad_row_is_named_in_one_pass(table):
    rows = read_rows(table)
    rows[1][0], rows[2][1], rows[3][3], rows[4][3], rows[5][4] = "gone", "", "fast", "", "maybe"
    faults = look(write_sheet(table, [*rows, rows[6]])).faults()
    for message in [
        "gone does not exist",
        "line 3: it has no subject",
        "fps 'fast'",
        "give --fps",
        "'maybe'",
        "listed twice",
    ]:
        assert message in faults


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"path,label\na,b", "no column 'subject'"),
        (b"", "no column 'path'"),
        (b"path,subject,label\n", "it has no clips"),
        (b"path,subject,label,Label\na,b,c,d", "two columns called"),
        (b"path,subject,label\na,b,c,d", "line 2, has more cells"),
        ("path,subject,label\n甲,乙,丙".encode("gbk"), "not UTF-8"),
    ],
)
def test_an_unusable_table_names_the_cause(tmp_path, content, message):
    (tmp_path / "own.csv").write_bytes(content)
    with pytest.raises(UserError, match=message):
        open_dataset(tmp_path / "own.csv")


def test_a_damaged_workbook_is_a_clear_error(tmp_path):
    (tmp_path / "own.xlsx").write_bytes(b"PK nonsense")
    with pytest.raises(UserError, match="cannot be read as a sheet"):
        open_dataset(tmp_path / "own.xlsx")


def test_a_named_protocol_does_not_silently_drop_unknown_labels(table):
    with pytest.raises(UserError, match="megc protocol is not defined"):
        open_dataset(table, "megc")


def test_a_folders_table_in_another_encoding_is_named_as_the_cause(tmp_path):
    (tmp_path / "own.csv").write_text("path,subject,label\n甲,乙,丙", encoding="utf-16")
    with pytest.raises(UserError, match=r"own\.csv is not UTF-8"):
        open_dataset(tmp_path)


def test_a_selection_and_a_relabelling_are_datasets_that_say_what_they_are(table):
    dataset = open_dataset(table).select(lambda clip: clip.subject != "03", "two people")
    renamed = dataset.relabel(lambda clip: clip.label[0])
    results = evaluate("flow-svm", renamed)
    assert set(results["label"]) == {"h", "s"} and len(results) == 4
    assert set(results["data"]) == {"clips, two people, relabelled as h, s"}
    with pytest.raises(UserError, match="no clip of clips"):
        dataset.select(lambda clip: False)
